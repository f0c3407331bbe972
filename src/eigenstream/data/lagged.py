"""Each row of some trajectories beside the one that comes a fixed number of rows later."""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, pairwise, repeat
from typing import Any

import scipy

from eigenstream.blocks import Rows, is_sparse, joined
from eigenstream.data.labelled.field import Field
from eigenstream.data.reading import RowCursor, at_most
from eigenstream.data.source import Source
from eigenstream.data.views.base import View, made_from
from eigenstream.data.views.chain import ChainSource
from eigenstream.data.views.rows import ChosenRows
from eigenstream.errors import InputError


class Lagged(View):
    """Each row that has one `lag` later in the same trajectory, and beside it that later row.

    `trajectories` has the first and the end row of each. With `both=False` the later row is left
    off, which gives the weights of the pairs. The first pair has the number `first`.
    """

    def __init__(
        self,
        source: Source,
        trajectories: Sequence[tuple[int, int]],
        lag: int,
        both: bool = True,
        first: int = 0,
    ) -> None:
        super().__init__(source)
        self._lag, self._both = lag, both
        self._trajectories = [(start, stop) for start, stop in trajectories if stop - start > lag]
        counts = (stop - start - lag for start, stop in self._trajectories)
        self._edges = list(accumulate(counts, initial=first))
        self._describe(n_rows=self._edges[-1], chunks=None, array=None)
        if both:
            entries = source.info.entries and 2 * source.info.entries
            shape = (2 * source.width,)
            self._describe(row_shape=shape, feature_names=None, grid=None, entries=entries)

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        ranges = list(self._ranges(start, stop))
        if not self._both:
            ranges = [(low, high - self._lag) for low, high in ranges]
        if not ranges:
            return
        # One read serves them all, since a stored chunk may hold many trajectories.
        at = ranges[0][0]
        cursor = RowCursor(self.source.read(at, ranges[-1][1], block_rows))
        for low, high in ranges:
            cursor.skip(low - at)
            blocks, at = cursor.slices(high - low), high
            yield from _pairs(blocks, self._lag, block_rows) if self._both else blocks
        # A reader that reaches its end may keep its place in the file for the next task.
        cursor.skip(1)

    def read_bytes(self, block_rows: int) -> int:
        own = self.waiting_bytes + 3 * block_rows * self.info.copied_row_bytes if self._both else 0
        return self.source.read_bytes(block_rows) + own

    @property
    def waiting_bytes(self) -> int:
        """The memory of the rows that wait for their partners. Each is half of a pair."""
        return self._lag // 2 * self.info.copied_row_bytes if self._trajectories else 0

    box = Source.box

    def boundary(self, row: int) -> int:
        if row >= self.n_rows:
            return self.n_rows
        i, stored = self._place(row)
        return min(row + self.source.boundary(stored) - stored, self._edges[i + 1])

    def window(self, start: int, stop: int) -> Any:
        ranges = list(self._ranges(start, stop))
        if not ranges:
            return self
        view = partial(Lagged, trajectories=ranges, lag=self._lag, both=self._both, first=start)
        return made_from(view, self.source.window(ranges[0][0], ranges[-1][1]))

    def locate(self, row: int) -> str:
        return self.source.locate(self._place(min(row, self.n_rows - 1))[1])

    def _place(self, pair: int) -> tuple[int, int]:
        """Return the trajectory of a pair, and the number of its first row in the source."""
        i = bisect_right(self._edges, pair) - 1
        return i, self._trajectories[i][0] + pair - self._edges[i]

    def _ranges(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Yield, for each trajectory, the rows of the source that these pairs are made of."""
        for i in range(bisect_right(self._edges, start) - 1, bisect_left(self._edges, stop)):
            first, last = self._edges[i : i + 2]
            shift = self._trajectories[i][0] - first
            yield max(start, first) + shift, min(stop, last) + shift + self._lag


def _pairs(chunks: Iterator[Rows], lag: int, block_rows: int) -> Iterator[Rows]:
    """Yield the pairs of one run of rows, which are read once. Only `lag` are held."""
    held: deque[Rows] = deque()
    waiting, at = RowCursor(held.popleft() for _ in repeat(None)), 0
    for block in at_most(chunks, block_rows):
        count = block.shape[0]
        later = block[min(max(lag - at, 0), count) :]
        # How many of the earlier rows are in this block too.
        own = max(later.shape[0] - min(at, lag), 0)
        if later.shape[0]:
            earlier = list(waiting.slices(later.shape[0] - own))
            yield _beside([*earlier, block[:own]] if own else earlier, later)
        # The reader reuses its buffer, so what is left of this block must be copied.
        held.append(block[own:].copy())
        at += count


def _beside(earlier: list[Rows], later: Rows) -> Rows:
    if any(map(is_sparse, (*earlier, later))):
        *stacked, later = map(scipy.sparse.csr_array, (*earlier, later))
        return scipy.sparse.hstack([scipy.sparse.vstack(stacked), later], format="csr")
    return joined([joined(earlier), later], axis=1)


def trajectories_of(source: Source) -> list[tuple[int, int]]:
    """Return the first and the end row of each trajectory in a counted source.

    Each file, or item of a list, starts one. Of several sample axes the last is time, and the
    others separate the trajectories.
    """
    return list(pairwise(_edges(source)))


def _edges(source: Source) -> list[int]:
    if isinstance(source, ChainSource):
        parts = zip(source.edges, source.parts, strict=False)
        return [0, *(first + edge for first, part in parts for edge in _edges(part)[1:])]
    if isinstance(source, ChosenRows):
        return [bisect_left(source.numbers, edge) for edge in _edges(source.source)]
    if isinstance(source, Field) and len(source.samples) > 1 and source.n_rows:
        return list(range(0, source.n_rows + 1, source.samples[_time_axis(source)]))
    if isinstance(source, View) and source.n_rows == source.source.n_rows:
        return _edges(source.source)
    return [0, source.n_rows]


def _time_axis(field: Field) -> str:
    """Return the last sample axis, unless the names say that time runs along another."""
    *others, last = field.samples
    times = [axis for axis in others if axis.lower() in ("time", "frame")]
    if times and not any(word in last.lower() for word in ("time", "frame", "step", "lead")):
        order = [*(axis for axis in field.samples if axis != times[0]), times[0]]
        raise InputError(
            f"{field.name}: pairs of rows are taken along the last sample axis, which is {last} "
            f"and not {times[0]}. Give samples={order!r} (--samples {','.join(order)})."
        )
    return last

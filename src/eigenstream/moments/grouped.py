"""A summary for each group of rows, from one pass.

`GroupedReduction` does that for any reduction. Sums have a faster way, in which groups, or the
classes of each group, stand in for classes: one call of the kernel then serves a whole block.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import is_dataclass, replace
from typing import Any

import numpy as np

from eigenstream.blocks import Array, Block, Indices
from eigenstream.errors import in_bytes
from eigenstream.moments.accumulator import SumsAccumulator, SumsReduction
from eigenstream.moments.labels import Numbering, union
from eigenstream.moments.reduction import Accumulator, Cost, Outgrown, Reduction
from eigenstream.moments.scatter import FullScatter
from eigenstream.moments.sums import Sums
from eigenstream.records import record

# What Python's own objects take for one group, which matters when rows are narrow.
_OVERHEAD = 2048
# Past these, a matrix for each class of each group costs more than the calls that it saves.
_MOST_CLASSES = 32
_MOST_CELL_BYTES = 2**26


def by_group(reduction: Reduction[Any]) -> "Reduction[Grouped | GroupedSums]":
    """Return the pass that does `reduction` apart for each value of a block's `groups`."""
    if type(reduction) is SumsReduction and not reduction.labelled:
        return GroupedSumsReduction(reduction.precision)
    return GroupedReduction(reduction)


@record("grouped")
class Grouped:
    """The summary of each group."""

    keys: Array
    """Sorted."""
    parts: tuple[Any, ...]
    room: int
    """The bytes that they may take together."""

    def __add__(self, other: "Grouped") -> "Grouped":
        keys, ours, theirs = union(self.keys, other.keys)
        parts = dict(zip(ours.tolist(), self.parts, strict=True))
        for at, part in zip(theirs.tolist(), other.parts, strict=True):
            parts[at] = parts[at] + part if at in parts else part
        room = max(self.room, other.room)
        _require_room(len(keys), sum(map(_bytes_of, parts.values())), room)
        return Grouped(keys, tuple(parts[at] for at in range(len(keys))), room)


@record("grouped-job")
class GroupedReduction:
    """The pass that makes `Grouped`."""

    inner: Reduction[Any]

    def cost(self, width: int) -> Cost:
        one = self.inner.cost(width)
        return replace(
            one,
            per_row=one.per_row + 8 * width + 64,
            # Each group of a block pays for a summary and a merge.
            block_rows=max(4 * one.block_rows, min(2**22 // width, 2**17)),
            summary=_of_several(one.summary),
            accumulator=one.accumulator + 2 * one.summary,
            on_device=None,
        )

    def start(self, width: int, headroom: int) -> "GroupedAccumulator":
        if type(self.inner) is SumsReduction and self.inner.labelled:
            return CellsAccumulator(self.inner, width, headroom)
        return GroupedAccumulator(self.inner, width, headroom)


class GroupedAccumulator:
    """Has one group's accumulator open at a time, since each has buffers of its own."""

    def __init__(self, inner: Reduction[Any], width: int, headroom: int) -> None:
        self._inner, self._width, self._headroom = inner, width, headroom
        self._cost = inner.cost(width)
        # A factor of few rows is charged to the accumulator, and the groups share it out.
        self._room = headroom + (self._cost.summary or self._cost.accumulator)
        self._numbering = Numbering()
        self._parts: dict[int, Any] = {}
        self._bytes = 0
        self._open: tuple[int, Accumulator[Any]] | None = None

    def add(self, block: Block) -> None:
        assert block.groups is not None
        self._add(block, self._numbering.encode(block.groups))

    def _add(self, block: Block, numbers: Indices) -> None:
        for number, at in _members(numbers, self._cost.block_rows):
            if self._open is None or self._open[0] != number:
                self._close()
                self._open = number, self._inner.start(self._width, self._headroom)
            self._open[1].add(_some_of(block, at))

    def finish(self) -> Grouped:
        self._close()
        parts = tuple(self._parts[number] for number in self._numbering.numbers.tolist())
        return Grouped(self._numbering.classes, parts, self._room)

    def _close(self) -> None:
        if self._open is None:
            return
        number, part, self._open = self._open[0], self._open[1].finish(), None
        self._keep(number, part)

    def _keep(self, number: int, part: Any) -> None:
        if (earlier := self._parts.get(number)) is not None:
            self._bytes -= _bytes_of(earlier)
            part = earlier + part
        self._parts[number] = part
        self._bytes += _bytes_of(part)
        _require_room(len(self._parts), self._bytes, self._room)


class CellsAccumulator(GroupedAccumulator):
    """Sums each class of each group, a cell, as a class of its own, while the cells are few."""

    def __init__(self, inner: SumsReduction, width: int, headroom: int) -> None:
        super().__init__(inner, width, headroom)
        self._per_class, self._labels = inner.per_class, Numbering()
        self._cells: SumsAccumulator | None = replace(inner, per_class=True).start(width, headroom)
        self._rows = Counter[int]()

    def _add(self, block: Block, numbers: Indices) -> None:
        if self._cells is not None:
            assert block.labels is not None
            labels = self._labels.encode(block.labels)
            size = len(self._numbering) * len(self._labels) * _group_bytes(self._width)
            # The matrices are copied twice on their way to the groups.
            fits = size <= min(self._headroom // 3, _MOST_CELL_BYTES)
            if fits and len(self._labels) <= _MOST_CLASSES:
                self._cells.add(replace(block, labels=numbers * _MOST_CLASSES + labels))
                self._rows.update(dict(enumerate(np.bincount(numbers).tolist())))
                return
            self._share_out()
        super()._add(block, numbers)

    def finish(self) -> Grouped:
        self._share_out()
        return super().finish()

    def _share_out(self) -> None:
        """Give each group the sums of its cells."""
        if self._cells is None:
            return
        cells, self._cells = self._cells.finish(), None
        assert cells.classes is not None and cells.class_scatters is not None
        groups, labels = np.divmod(cells.classes, _MOST_CLASSES)
        ranks = np.argsort(self._labels.numbers)[labels]
        for number, rows in self._rows.items():
            at = np.flatnonzero(groups == number)
            at = at[np.argsort(ranks[at])]
            own, means = cells.class_scatters[at], (cells.origins[at], cells.offsets[at])
            scatters = FullScatter(own.sum(axis=0)), own if self._per_class else None
            classes = self._labels.classes[ranks[at]]
            self._keep(number, Sums(classes, cells.counts[at], *means, *scatters, rows))


@record("runs-job")
class RunsReduction:
    """The pass that makes `Grouped` for runs of consecutive rows, whose keys count from 0."""

    inner: Reduction[Any]
    runs: int
    rows: int | None
    """If their number is not known, one task reads them all, and makes up to twice the runs."""

    def cost(self, width: int) -> Cost:
        one = self.inner.cost(width)
        return replace(one, accumulator=one.accumulator + one.summary, on_device=None)

    def start(self, width: int, headroom: int) -> "RunsAccumulator":
        return RunsAccumulator(self, width, headroom)


class RunsAccumulator(GroupedAccumulator):
    def __init__(self, reduction: RunsReduction, width: int, headroom: int) -> None:
        super().__init__(reduction.inner, width, headroom)
        self._runs, self._rows = reduction.runs, reduction.rows
        self._length = 1

    def add(self, block: Block) -> None:
        numbers = block.row_numbers
        if self._rows is not None:
            self._add(block, numbers * min(self._runs, self._rows) // self._rows)
            return
        while numbers[-1] >= 2 * self._runs * self._length:
            self._close()
            longer: dict[int, Any] = {}
            for run, part in self._parts.items():
                longer[run // 2] = longer[run // 2] + part if run // 2 in longer else part
            self._parts, self._length = longer, 2 * self._length
            self._bytes = sum(map(_bytes_of, longer.values()))
        self._add(block, numbers // self._length)

    def finish(self) -> Grouped:
        self._close()
        return Grouped(
            np.array(list(self._parts), np.int64), tuple(self._parts.values()), self._room
        )


def _members(numbers: Indices, most: int) -> Iterator[tuple[int, Indices | slice]]:
    """Yield each group with up to `most` of its rows: as a slice, which copies none, if it can."""
    order = np.argsort(numbers, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
        for first in range(0, len(rows), most):
            at = rows[first : first + most]
            yield int(numbers[at[0]]), slice(at[0], at[-1] + 1) if at[-1] - at[0] < len(at) else at


def _some_of(block: Block, at: Indices | slice) -> Block:
    labels, weights = (None if it is None else it[at] for it in (block.labels, block.weights))
    return Block(block.rows[at], labels, weights, 0, block.row_numbers[at])


@record("grouped-sums")
class GroupedSums:
    """The sums of each group, held as those of classes so that they merge all at once."""

    sums: Sums
    rows: Array
    """How many rows each group has, whatever their weight."""
    room: int

    @property
    def keys(self) -> Array:
        assert self.sums.classes is not None
        return self.sums.classes

    @property
    def parts(self) -> tuple[Sums, ...]:
        sums, scatters = self.sums, self.sums.class_scatters
        assert scatters is not None
        means = zip(sums.counts[:, None], sums.origins[:, None], sums.offsets[:, None], strict=True)
        return tuple(
            Sums(None, *mean, FullScatter(scatter), None, rows)
            for mean, scatter, rows in zip(means, scatters, self.rows.tolist(), strict=True)
        )

    def __add__(self, other: "GroupedSums") -> "GroupedSums":
        keys, ours, theirs = union(self.keys, other.keys)
        room = max(self.room, other.room)
        _require_room(len(keys), len(keys) * _group_bytes(self.sums.width), room)
        rows = np.zeros(len(keys), np.int64)
        rows[ours] = self.rows
        rows[theirs] += other.rows
        return GroupedSums(self.sums + other.sums, rows, room)


@record("grouped-sums-job")
class GroupedSumsReduction:
    """The pass that makes `GroupedSums`."""

    precision: str

    @property
    def as_classes(self) -> SumsReduction:
        return SumsReduction(True, True, self.precision)

    def cost(self, width: int) -> Cost:
        cost = self.as_classes.cost(width)
        # Each group of a block pays to load its matrix, but gathers its rows best from the cache.
        rows, summary = 4 * cost.block_rows, _of_several(cost.summary)
        return replace(cost, block_rows=rows, long_block_rows=0, summary=summary)

    def start(self, width: int, headroom: int) -> "GroupedSumsAccumulator":
        return GroupedSumsAccumulator(self.as_classes.start(width, headroom), width, headroom)


class GroupedSumsAccumulator:
    def __init__(self, sums: SumsAccumulator, width: int, room: int) -> None:
        self._sums, self._each, self._room = sums, _group_bytes(width), room
        self._numbering, self._rows = Numbering(), np.zeros(0, np.int64)

    def add(self, block: Block) -> None:
        assert block.groups is not None
        numbers = self._numbering.encode(block.groups)
        count = len(self._numbering)
        _require_room(count, count * self._each, self._room)
        rows = np.bincount(numbers, minlength=count)
        rows[: len(self._rows)] += self._rows
        self._rows = rows
        self._sums.add(replace(block, labels=numbers))

    def check(self) -> bool:
        return self._sums.check()

    def finish(self) -> GroupedSums:
        sums, order = self._sums.finish(), self._numbering.numbers
        del self._sums
        if (np.diff(order) < 0).any():
            by_class = ("counts", "origins", "offsets", "class_scatters")
            sums = replace(sums, **{name: getattr(sums, name)[order] for name in by_class})
        sums = replace(sums, classes=self._numbering.classes)
        return GroupedSums(sums, self._rows[order], self._room)


def _of_several(summary: int) -> int:
    """Return the size to plan for. Narrow groups come in numbers, which calls for fewer tasks."""
    return max(summary, min(32 * summary, 2**20))


def _group_bytes(width: int) -> int:
    return 8 * width * (width + 2) + _OVERHEAD


def _bytes_of(summary: Any) -> int:
    def arrays(value: Any) -> int:
        if is_dataclass(value):
            return sum(map(arrays, vars(value).values()))
        return sum(map(arrays, value)) if isinstance(value, tuple) else getattr(value, "nbytes", 0)

    return arrays(summary) + _OVERHEAD


def _require_room(count: int, taken: int, room: int) -> None:
    if taken > room:
        each = -(-taken // count)
        raise Outgrown(
            f"The rows fall into at least {count:,} groups. Each takes {in_bytes(each)}, and the "
            f"memory budget has room for {room // each:,}. Use fewer groups, take some at a time "
            "with rows= (--rows), or raise the budget with memory= (--memory)."
        )

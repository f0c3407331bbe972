"""Some of the rows of a source."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from eigenstream.blocks import Array, Indices, Rows
from eigenstream.data.dask import DaskSource
from eigenstream.data.data import read_column, require_same_length
from eigenstream.data.reading import block_ranges
from eigenstream.data.source import Source
from eigenstream.data.views.base import View, made_from
from eigenstream.errors import InputError
from eigenstream.records import digest

# To read through this many bytes of rows that are not wanted costs less than to start a new read.
_SKIP_BYTES = 2**18


class ChosenRows(View):
    """The rows that have these increasing `numbers`. The first of them is row `first` here."""

    copies = 2

    def __init__(self, source: Source, numbers: Indices | range, first: int = 0) -> None:
        super().__init__(source)
        self.numbers, self._first, whole = numbers, first, source.info
        share = len(numbers) / max(source.n_rows, 1)
        self._describe(
            n_rows=first + len(numbers),
            chunk_rows=max(math.ceil(whole.chunk_rows * share), 1),
            held_row_bytes=math.ceil(whole.held_row_bytes / (share or 1)),
            chunks=None,
            array=None,
        )

    def over(self, source: Source) -> Source:
        return chosen_rows(source, self.numbers)

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        for run in self._runs(self.numbers[start - self._first : stop - self._first]):
            at = int(run[0])
            for block in self.source.read(at, int(run[-1]) + 1, block_rows):
                count = block.shape[0]
                wanted = run[bisect_left(run, at) : bisect_left(run, at + count)]
                if len(wanted) == count:
                    yield block
                else:
                    for low, high in block_ranges(0, len(wanted), block_rows):
                        yield block[np.asarray(wanted[low:high]) - at]
                at += count

    box = Source.box
    in_own_form = Source.in_own_form

    def boundary(self, row: int) -> int:
        if row <= self._first or row >= self.n_rows:
            return min(row, self.n_rows)
        edge = self.source.boundary(int(self.numbers[row - self._first - 1]) + 1)
        return self._first + bisect_left(self.numbers, edge)

    def window(self, start: int, stop: int) -> Any:
        numbers = self.numbers[start - self._first : stop - self._first]
        if not len(numbers):
            return self
        inner = self.source.window(int(numbers[0]), int(numbers[-1]) + 1)
        return made_from(partial(ChosenRows, numbers=numbers, first=start), inner)

    def follow(self, values: Source) -> Source:
        values = self.source.follow(values.with_counts())
        return self.over(values) if values.n_rows == self.source.n_rows else values

    def sibling(self, name: str) -> Source:
        return self._same_rows_of(self.source.sibling(name))

    def row_ids(self) -> dict[str, Source]:
        return {name: self._same_rows_of(ids) for name, ids in self.source.row_ids().items()}

    def locate(self, row: int) -> str:
        return self.source.locate(int(self.numbers[min(row, self.n_rows - 1) - self._first]))

    def _same_rows_of(self, values: Source) -> Source:
        values = values.with_counts()
        require_same_length(self.source, values)
        return self.over(values)

    def _runs(self, numbers: Indices | range) -> Iterator[Indices | range]:
        """Yield the numbers in runs, between which there are whole chunks that need no reading."""
        source, first, at = self.source, 0, 0
        least = max(_SKIP_BYTES // (source.info.row_bytes or 1), 1)
        if source.info.chunk_rows == 1 and isinstance(numbers, range) and numbers.step <= least:
            at = len(numbers)
        while at < len(numbers) - 1:
            end = source.boundary(int(numbers[at]) + 1)
            reach = end + least if source.info.chunk_rows == 1 else source.boundary(end + 1)
            following = bisect_left(numbers, reach, at) - 1
            if following > at and numbers[following] >= end:
                at = following
            else:
                at = max(following, at) + 1
                yield numbers[first:at]
                first = at
        if first < len(numbers):
            yield numbers[first:]


class _ChosenLazyRows(ChosenRows):
    """Dask picks the rows out of its own blocks, and computes no other block."""

    def __init__(self, source: Source, numbers: Indices | range) -> None:
        super().__init__(source, numbers)
        is_range = isinstance(numbers, range)
        index = slice(numbers.start, numbers.stop, numbers.step) if is_range else numbers  # type: ignore[union-attr]
        self._rows = DaskSource(source.info.lazy[0][index], source.name)
        info = self._rows.info
        self._describe(
            lazy=info.lazy, chunk_rows=info.chunk_rows, held_row_bytes=info.held_row_bytes
        )

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        return self._rows.read(start, stop, block_rows)

    def boundary(self, row: int) -> int:
        return self._rows.boundary(row)

    def window(self, start: int, stop: int) -> Any:
        return self._rows.window(start, stop)


def chosen_rows(source: Source, numbers: Indices | range) -> Source:
    """Return the rows of a counted source that have these increasing numbers."""
    is_array = source.info.lazy and source.info.array is not None
    view = (_ChosenLazyRows if is_array else ChosenRows)(source, numbers)
    known = repr(numbers) if isinstance(numbers, range) else numbers
    view.stamp = source.stamp.with_options(rows=digest([source.stamp.options.get("rows"), known]))
    return view


def row_numbers(source: Source, rows: Any) -> Indices | range:
    """Return the numbers of the rows that a slice, a mask, numbers or a stored mask choose."""
    n = source.n_rows
    if isinstance(rows, Source):
        rows = _stored_mask(rows)
    try:
        if isinstance(rows, slice):
            rows = range(n)[rows]
            if rows.step > 0:
                return rows
        given = np.asanyarray(rows)
    except (TypeError, ValueError):
        raise _no_choice_of_rows(source, rows) from None
    if given.dtype.kind == "O" and all(isinstance(flag, bool | np.bool_) for flag in given.flat):
        given = given.astype(bool)
    if given.ndim != 1 or np.ma.is_masked(given) or (given.size and given.dtype.kind not in "biu"):
        raise _no_choice_of_rows(source, rows)
    if given.dtype.kind == "b":
        if len(given) != n:
            raise InputError(
                f"{source.name} has {n:,} rows and the mask has {len(given):,}. Give one flag each."
            )
        return np.flatnonzero(given)
    if given.size and not -n <= int(given.min()) <= int(given.max()) < n:
        raise InputError(f"{source.name} has rows 0 to {n - 1:,}, and the numbers go past them.")
    numbers = np.asarray(given, np.intp) % max(n, 1)
    if (np.diff(numbers) <= 0).any():
        raise InputError(
            f"{source.name} is read in its own order, so row numbers must increase. Give "
            "np.unique(rows), and labels for those rows. To cross-validate, use "
            "KFold(shuffle=True) or StratifiedKFold(shuffle=True), whose rows are in order."
        )
    return numbers


def _no_choice_of_rows(source: Source, rows: Any) -> InputError:
    return InputError(
        f"The rows of {source.name} are chosen by a slice, a boolean mask without missing "
        f"values, or a list of row numbers, and not by {rows!r:.60}."
    )


def _stored_mask(stored: Source) -> Array:
    stored = stored.with_counts()
    flags = read_column(stored)
    if flags.dtype.kind in "OU":
        words = {"true": 1, "false": 0, "1": 1, "0": 0}
        flags = np.array([words.get(str(flag).lower(), 2) for flag in flags.tolist()])
    # NetCDF and MATLAB have no booleans, and store a mask as 0 and 1.
    if np.ma.is_masked(flags) or not np.isin(flags, (0, 1)).all():
        raise InputError(f"{stored.name} is not all true or false. Name a boolean, or give a mask.")
    return np.asarray(flags, bool)

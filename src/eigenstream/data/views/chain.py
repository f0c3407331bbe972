"""Several sources, read one after another as if they were one."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from eigenstream.blocks import Array, Rows, joined
from eigenstream.data.data import require_same_length
from eigenstream.data.info import Info, common_chunks, gap_rules
from eigenstream.data.request import NoData
from eigenstream.data.source import Box, ColumnChoice, Source
from eigenstream.data.stamp import Stamp
from eigenstream.data.views.base import View, unwrapped
from eigenstream.data.views.columns import left_out, matched
from eigenstream.data.views.nodata import with_nodata
from eigenstream.errors import InputError
from eigenstream.prepare.columns import Columns
from eigenstream.prepare.units import Units, units_mismatch

_CHOOSE = ", or name some that all have, with columns= (--columns)"
_QUOTED = re.compile(r"(?<!\w)'[^']*'")


class ChainSource(Source):
    """The rows of `parts`, of which the first has the number `first`."""

    def __init__(self, parts: Sequence[Source], first: int = 0) -> None:
        self.parts = _without_empty_text(parts)
        infos = [part.info for part in self.parts]
        self.edges = list(accumulate((info.n_rows for info in infos), initial=first))
        head, types = infos[0], {info.dtype for info in infos}
        odd = [dtype for dtype in types if dtype.kind not in "biuf"]
        self.stamp = Stamp.joined(part.stamp for part in parts)
        self.info = Info(
            head.name + (f" and {len(parts) - 1:,} more" if len(parts) > 1 else ""),
            self.edges[-1],
            head.row_shape,
            odd[0] if odd else np.result_type(*types),
            head.feature_names,
            head.grid,
            units=_common_units(infos),
            variants=head.variants,
            categorical=any(info.categorical for info in infos) or head.categorical,
            calendar=head.calendar,
            entries=head.entries and max(info.entries or info.width for info in infos),
            gap_rule=gap_rules(infos),
            chunk_rows=max(info.chunk_rows for info in infos),
            chunks=common_chunks([info for info in infos if info.n_rows], head.row_shape),
            sequential=any(info.sequential for info in infos),
            local=any(info.local for info in infos),
        )

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        for i in self._overlapping(start, stop):
            first, last = self.edges[i : i + 2]
            low, high = max(start, first) - first, min(stop, last) - first
            yield from self._part(i).read(low, high, block_rows)

    def read_bytes(self, block_rows: int) -> int:
        return max(part.read_bytes(block_rows) for part in self.parts)

    def boundary(self, row: int) -> int:
        if row >= self.n_rows:
            return self.n_rows
        i = bisect_right(self.edges, row) - 1
        return self.edges[i] + self.parts[i].boundary(row - self.edges[i])

    def window(self, start: int, stop: int) -> Source:
        some = self._overlapping(start, stop)
        if not some:
            return self
        return ChainSource([self._part(i) for i in some], self.edges[some.start])

    def locate(self, row: int) -> str:
        i = min(bisect_right(self.edges, row), len(self.parts)) - 1
        return self.parts[i].locate(row - self.edges[i])

    def sibling(self, name: str) -> Source:
        found = [part.sibling(name) for part in self.parts]
        for part, values in zip(self.parts, found, strict=True):
            require_same_length(part, values)
        return ChainSource(found)

    def row_ids(self) -> dict[str, Source]:
        found = [part.row_ids() for part in self.parts]
        shared = [name for name in found[0] if all(name in ids for ids in found)]
        return {name: ChainSource([ids[name] for ids in found]) for name in shared}

    def select(self, choice: ColumnChoice) -> Source:
        rest = replace(choice, columns=None)
        return ChainSource([matched(part.select(rest), choice.columns) for part in self.parts])

    def with_nodata(self, nodata: NoData) -> Source:
        return ChainSource([with_nodata(part, nodata) for part in self.parts])

    def along_rows(self, values: Source) -> Source:
        if not isinstance(values, ChainSource) or len(values.parts) != len(self.parts):
            return values
        found = [part.along_rows(own) for part, own in zip(self.parts, values.parts, strict=True)]
        return values if found == values.parts else ChainSource(found)

    def box(self, box: Box) -> Array:
        start, stop, blocks = box[0].start, box[0].stop, []
        for i in self._overlapping(start, stop):
            first, last = self.edges[i : i + 2]
            if first < last:
                rows = slice(max(start, first) - first, min(stop, last) - first)
                blocks.append(self._part(i).box((rows, *box[1:])))
        return joined(blocks)

    def warnings(self) -> list[str]:
        warnings = [warning for part in self.parts for warning in part.warnings()]
        for i, part in enumerate(self.parts):
            if self._part(i).width < part.width:
                warnings += left_out(part, self.parts[0])
        return _one_of_each_kind(warnings, [part.name for part in self.parts])

    def column_values(self, name: str) -> Array:
        head, values = self.parts[0], self.parts[0].column_values(name)
        # The latitudes are part of the grid, on which the parts must agree.
        for i in range(1, len(self.parts)) if name != "latitude" else ():
            if self.parts[i].n_rows and _has_other_values(self._part(i), name, values):
                raise InputError(
                    f"{head.name} and {self.parts[i].name} do not have the same {name!r}. To "
                    "choose, give the values themselves, or their full path in one of the files."
                )
        return values

    def _overlapping(self, start: int, stop: int) -> range:
        return range(bisect_right(self.edges, start) - 1, bisect_left(self.edges, stop))

    def _part(self, i: int) -> Source:
        """Return a part with the columns of the first, or refuse one that does not have them."""
        head, part = self.parts[0], self.parts[i]
        if not part.n_rows:
            return part
        columns = Columns.of(head)
        if (part.feature_names, part.variants) != (head.feature_names, head.variants):
            part = matched(part, columns)
        reason = columns.mismatch(part)
        # `box` needs one shape, so flat rows may not stand for shaped ones here.
        if not reason and part.row_shape != head.row_shape and head.width != 1:
            reason = (
                f"rows have the shape {head.row_shape} in one and {part.row_shape} in the other"
            )
        if reason:
            raise InputError(
                f"{head.name} and {part.name} do not have the same columns: {reason}. Give files "
                f"that have the same columns{_CHOOSE if part.feature_names else ''}."
            )
        return part


def parts_of(source: Source, until: Callable[[View], bool]) -> list[Source]:
    """Return the source of each file that some rows come from, `unwrapped` as far as `until`."""
    source = unwrapped(source, until)
    if not isinstance(source, ChainSource):
        return [source]
    return [found for part in source.parts for found in parts_of(part, until)]


def _without_empty_text(parts: Sequence[Source]) -> list[Source]:
    """Return the parts less the columns that are empty in some, and no numbers in the others."""
    untyped = {name for part in parts for name in part.info.untyped}
    text = {name for part in parts if untyped for name in untyped - {*(part.feature_names or ())}}
    empty = ([name for name in part.info.untyped if name in text] for part in parts)
    return [
        part.select(ColumnChoice(without=names)) if names else part
        for part, names in zip(parts, empty, strict=True)
    ]


def _common_units(infos: list[Info]) -> Units:
    """Return the first units that are stated, or refuse parts whose units differ."""
    stated = [info for info in infos if any(info.units)]
    # Columns in another order are compared once they have been matched.
    for info in (it for it in stated[1:] if it.feature_names == stated[0].feature_names):
        if reason := units_mismatch(stated[0].units, info.units):
            raise InputError(f"{stated[0].name} and {info.name} cannot be read as one: {reason}.")
    return stated[0].units if stated else ()


def _one_of_each_kind(warnings: list[str], names: list[str]) -> list[str]:
    """Return the first of the warnings that differ only in names and numbers, with their count."""
    kinds: dict[str, list[str]] = {}
    files = {word for name in names for word in name.split()}
    for warning in warnings:
        words = (word.rstrip(".,:") for word in _QUOTED.sub("", warning).split())
        kind = " ".join(word for word in words if word.isalpha() and word not in files)
        kinds.setdefault(kind, []).append(warning)
    return [
        f"{first} There are {len(others):,} more such warnings." if others else first
        for first, *others in kinds.values()
    ]


def _has_other_values(source: Source, name: str, values: Array) -> bool:
    try:
        return not np.array_equal(source.column_values(name), values, values.dtype.kind == "f")
    except InputError:
        return False

"""The base of a source that wraps one other, and one that only adds warnings."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from eigenstream.blocks import Array, Rows
from eigenstream.data.request import NoData, is_a
from eigenstream.data.source import Box, ColumnChoice, Source


class View(Source):
    """Passes everything on to `source`. A subclass overrides only what it changes.

    One that changes the values or the rows also overrides `window`, and `box`.
    """

    def __init__(self, source: Source) -> None:
        self.source, self.info, self.stamp = source, source.info, source.stamp

    def over(self, source: Source) -> Source:
        """Return the same view of another source."""
        view = copy.copy(self)
        View.__init__(view, source)
        return view

    def with_counts(self) -> Source:
        return self._over_if_new(self.source.with_counts())

    def select(self, choice: ColumnChoice) -> Source:
        return self._over_if_new(self.source.select(choice))

    def with_nodata(self, nodata: NoData) -> Source | None:
        marked = self.source.with_nodata(nodata)
        return None if marked is None else self.over(marked)

    def along_rows(self, values: Source) -> Source:
        return self.source.along_rows(values)

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        return self.source.read(start, stop, block_rows)

    def read_bytes(self, block_rows: int) -> int:
        return self.source.read_bytes(block_rows)

    def box(self, box: Box) -> Array:
        return self.source.box(box)

    def boundary(self, row: int) -> int:
        return self.source.boundary(row)

    def window(self, start: int, stop: int) -> Any:
        return self.source.window(start, stop)

    def sibling(self, name: str) -> Source:
        return self.source.sibling(name)

    def row_ids(self) -> dict[str, Source]:
        return self.source.row_ids()

    def column_values(self, name: str) -> Array:
        return self.source.column_values(name)

    def warnings(self) -> list[str]:
        return self.source.warnings()

    def in_own_form(self, result: Any, names: Sequence[str] | None) -> Any:
        return self.source.in_own_form(result, names)

    def conversion(self) -> str:
        return self.source.conversion()

    def locate(self, row: int) -> str:
        return self.source.locate(row)

    def _over_if_new(self, source: Source) -> Source:
        return self if source is self.source else self.over(source)


def made_from(make: Callable[..., Source], *windows: Any) -> Any:
    """Return `make(*windows)`: at once, or as a Dask task if some window is one."""
    if not any(is_a(window, "dask.task_spec", "Task") for window in windows):
        return make(*windows)
    from dask.task_spec import Task

    return Task(None, make, *windows)


class _Noted(View):
    def __init__(self, source: Source, notes: tuple[str, ...]) -> None:
        super().__init__(source)
        self._notes = notes

    def warnings(self) -> list[str]:
        return [*super().warnings(), *self._notes]


def with_warnings(source: Source, *warnings: str) -> Source:
    """Return the same rows, with these warnings after their own."""
    return _Noted(source, warnings) if warnings else source

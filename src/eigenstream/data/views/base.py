"""The bases of sources that wrap one other."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from eigenstream.blocks import Array, Rows
from eigenstream.data.reading import at_most
from eigenstream.data.request import NoData, is_a
from eigenstream.data.source import Box, ColumnChoice, Source


class View(Source):
    """Passes everything on to `source`, whose `info` and `stamp` it starts from.

    A subclass overrides only what it changes. One that changes the rows also overrides `window`
    and `box`. One that changes their values is a `Converted`.
    """

    copies = 0
    """How many copies of a block a read holds, besides what the source's read does."""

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

    def follow(self, values: Source) -> Source:
        return self.source.follow(values)

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        return self.source.read(start, stop, block_rows)

    def read_bytes(self, block_rows: int) -> int:
        own = self.copies * block_rows * self.info.copied_row_bytes
        return self.source.read_bytes(block_rows) + own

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
        if source is self.source:
            return self
        view = self.over(source)
        view.stamp = self.stamp
        return view


class Converted(View):
    """The rows of `source`, with each block taken through `convert`.

    `remake` gives the same view of another source. It is sent with every task.
    """

    def __init__(self, source: Source, remake: Callable[[Source], Source]) -> None:
        super().__init__(source)
        self._remake = remake
        self._describe(chunks=None, array=None)

    @abstractmethod
    def convert(self, rows: Rows) -> Rows:
        """Return what a block of the source becomes, and leave that block as it is."""

    def over(self, source: Source) -> Source:
        return self._remake(source)

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        for rows in at_most(self.source.read(start, stop, block_rows), block_rows):
            yield self.convert(rows)

    def box(self, box: Box) -> Array:
        return Source.box(self, box)

    def window(self, start: int, stop: int) -> Any:
        return made_from(self._remake, self.source.window(start, stop))


def unwrapped(source: Source, until: Callable[[View], bool]) -> Source:
    """Return the outermost view that `until` accepts, or else the source under all the views."""
    while isinstance(source, View) and not until(source):
        source = source.source
    return source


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

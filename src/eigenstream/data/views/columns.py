"""Some of the columns of a source."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from eigenstream.blocks import Array, Indices, Rows, take_columns
from eigenstream.data.reading import at_most
from eigenstream.data.source import ColumnChoice, Source
from eigenstream.data.views.base import View, made_from
from eigenstream.errors import InputError
from eigenstream.prepare.columns import Columns
from eigenstream.prepare.selection import selected_columns
from eigenstream.prepare.steps import Prepare


class ChosenColumns(View):
    """The columns that have these numbers, in this order, under their own names or else `names`."""

    def __init__(
        self, source: Source, numbers: Indices, names: tuple[str, ...] | None = None
    ) -> None:
        super().__init__(source)
        self.numbers, chosen = numbers, Columns.of(source).take(numbers)
        self._describe(
            row_shape=chosen.row_shape,
            feature_names=names or chosen.feature_names,
            units=chosen.units,
            variants=chosen.variants,
            grid=None,
            chunks=None,
            array=None,
        )

    def over(self, source: Source) -> Source:
        view = ChosenColumns(source, self.numbers, self.feature_names)
        view.stamp = self.stamp
        return view

    def select(self, choice: ColumnChoice) -> Source:
        """Choose nothing, since `numbers` would be wrong if the source had other columns."""
        return self

    def needs(self, wanted: Array | None) -> Array:
        """Return which columns of the source it takes to give those that are wanted, or all."""
        needed = np.zeros(self.source.width, bool)
        needed[self.numbers if wanted is None else self.numbers[wanted]] = True
        return needed

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        for rows in at_most(self.source.read(start, stop, block_rows), block_rows):
            yield take_columns(rows, self.numbers)

    def read_bytes(self, block_rows: int) -> int:
        return super().read_bytes(block_rows) + 2 * block_rows * self.info.copied_row_bytes

    box = Source.box

    def window(self, start: int, stop: int) -> Any:
        return made_from(
            partial(ChosenColumns, numbers=self.numbers), self.source.window(start, stop)
        )

    def column_values(self, name: str) -> Array:
        return self.source.column_values(name)[self.numbers]


def named_columns(source: Source, names: Sequence[str]) -> Source:
    """Return the columns that have these names, in this order."""
    if source.feature_names is None:
        raise InputError(f"{source.name} has no column names. Use Prepare(select=...) or --select.")
    numbers = selected_columns(Prepare(select=list(map(str, names))), source)
    assert numbers is not None
    view = ChosenColumns(source, numbers)
    view.stamp = source.stamp.with_options(columns=tuple(names))
    return view

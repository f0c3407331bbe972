"""Some of the columns of a source: by number, by name, or as `Columns` finds a model's."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import scipy

from eigenstream.blocks import Array, Indices, Rows, is_sparse, take_columns
from eigenstream.data.source import ColumnChoice, Source
from eigenstream.data.views.base import Converted
from eigenstream.errors import InputError, listing
from eigenstream.prepare.columns import Columns
from eigenstream.prepare.selection import selected_columns
from eigenstream.prepare.steps import Prepare


class ChosenColumns(Converted):
    """The columns that have these numbers, in this order, under their own names or else `names`."""

    copies = 2

    def __init__(
        self, source: Source, numbers: Indices, names: tuple[str, ...] | None = None
    ) -> None:
        super().__init__(source, partial(ChosenColumns, numbers=numbers, names=names))
        self.numbers, chosen = numbers, Columns.of(source).take(numbers)
        self._describe(
            row_shape=chosen.row_shape,
            feature_names=names or chosen.feature_names,
            units=chosen.units,
            variants=chosen.variants,
            grid=None,
        )

    def convert(self, rows: Rows) -> Rows:
        return take_columns(rows, self.numbers)

    def select(self, choice: ColumnChoice) -> Source:
        """Choose nothing, since `numbers` would be wrong if the source had other columns."""
        return self

    def needs(self, wanted: Array | None) -> Array:
        """Return which columns of the source it takes to give those that are wanted, or all."""
        needed = np.zeros(self.source.width, bool)
        needed[self.numbers if wanted is None else self.numbers[wanted]] = True
        return needed

    def column_values(self, name: str) -> Array:
        return self.source.column_values(name)[self.numbers]


class Padded(ChosenColumns):
    """The columns that have these numbers. A −1 gives zeros, or NaN if it is among the `gaps`."""

    copies = 4

    def __init__(
        self, source: Source, numbers: Indices, names: tuple[str, ...] | None, gaps: Indices
    ) -> None:
        super().__init__(source, numbers[numbers >= 0])
        self._remake = partial(Padded, numbers=numbers, names=names, gaps=gaps)
        self._places, self._gaps = np.flatnonzero(numbers >= 0).astype(np.int32), gaps
        self._describe(row_shape=numbers.shape, feature_names=names, variants=None)
        if len(self.units) > 1:
            self._describe(units=())
        if len(gaps):
            entries = self.info.entries and self.info.entries + len(gaps)
            dtype = self.dtype if self.dtype.kind == "f" else np.dtype(np.float64)
            self._describe(entries=entries, dtype=dtype)

    def needs(self, wanted: Array | None) -> Array:
        return super().needs(None if wanted is None else wanted[self._places])

    def convert(self, rows: Rows) -> Rows:
        rows, shape = super().convert(rows), (rows.shape[0], self.width)
        if is_sparse(rows):
            padded = scipy.sparse.csr_array(
                (rows.data, self._places[rows.indices], rows.indptr), shape
            )
            return padded + self._sparse_gaps(shape) if len(self._gaps) else padded
        padded = (np.ma if np.ma.is_masked(rows) else np).zeros(shape, self.dtype)
        padded[:, self._places] = rows
        if len(self._gaps):
            padded[:, self._gaps] = np.nan
        return padded

    def column_values(self, name: str) -> Array:
        raise InputError(f"{self.name} lacks some columns, and so has no {name!r} for them.")

    def _sparse_gaps(self, shape: tuple[int, int]) -> Rows:
        columns, starts = np.tile(self._gaps, shape[0]), np.arange(shape[0] + 1) * len(self._gaps)
        values = np.full(len(columns), np.nan, self.dtype)
        return scipy.sparse.csr_array((values, columns, starts), shape)


def named_columns(source: Source, names: Sequence[str]) -> Source:
    """Return the columns that have these names, in this order."""
    if source.feature_names is None:
        raise InputError(f"{source.name} has no column names. Use Prepare(select=...) or --select.")
    numbers = selected_columns(Prepare(select=list(map(str, names))), source)
    assert numbers is not None
    view = ChosenColumns(source, numbers)
    view.stamp = source.stamp.with_options(columns=tuple(names))
    return view


def matched(source: Source, columns: Columns | None) -> Source:
    """Return the source with these columns, in their order, if both have names.

    No column that the user chose with `columns=` is left out: such a source stays as it is, for
    the caller to refuse.
    """
    if columns is None or (names := columns.feature_names) is None:
        return source
    # Tables and genotypes find the columns themselves, so as to read no others.
    source = source.select(ColumnChoice(columns))
    own = source.feature_names
    if own is None or own == names or (_are_positions(own) and _are_positions(names)):
        return source
    places = columns.places_in(own)
    if source.stamp.options.get("columns") and np.count_nonzero(places >= 0) < len(own):
        return source
    columns.require_found(places, own, source.name)
    if not columns.allow_absent:
        columns.require_most_of_total(places, source.name)
    if (places >= 0).all():
        return ChosenColumns(source, places, names)
    return Padded(source, places, names, np.flatnonzero(columns.allow_absent & (places < 0)))


def left_out(source: Source, first: Source) -> list[str]:
    """Return a warning of any columns of a later file or batch that the first does not have."""
    own, names = source.feature_names, first.feature_names
    if own is None or names is None or own == names:
        return []
    others = np.setdiff1d(range(len(own)), Columns.of(first).places_in(own))
    if not len(others):
        return []
    return [
        f"{source.name}: left out {listing(own[j] for j in others)} (not in {first.name}). "
        "Name the columns to use with columns= (--columns)."
    ]


def _are_positions(names: Sequence[str]) -> bool:
    """Return whether names are only the numbers that AnnData gives to columns that have none."""
    return all(name == str(j) for j, name in enumerate(names))

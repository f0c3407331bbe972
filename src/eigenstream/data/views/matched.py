"""A source with the columns that are expected, which `Columns` finds in it by name."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy

from eigenstream.blocks import Array, Indices, Rows, is_sparse
from eigenstream.data.source import ColumnChoice, Source
from eigenstream.data.views.base import made_from
from eigenstream.data.views.columns import ChosenColumns
from eigenstream.errors import InputError, listing
from eigenstream.prepare.columns import Columns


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


class Padded(ChosenColumns):
    """The columns that have these numbers. A −1 gives zeros, or NaN if it is among the `gaps`."""

    def __init__(
        self, source: Source, numbers: Indices, names: tuple[str, ...] | None, gaps: Indices
    ) -> None:
        super().__init__(source, numbers[numbers >= 0])
        self._all, self._gaps = numbers, gaps
        self._describe(row_shape=numbers.shape, feature_names=names, variants=None)
        if len(self.units) > 1:
            self._describe(units=())
        if len(gaps):
            entries = self.info.entries and self.info.entries + len(gaps)
            dtype = self.dtype if self.dtype.kind == "f" else np.dtype(np.float64)
            self._describe(entries=entries, dtype=dtype)

    def over(self, source: Source) -> Source:
        return Padded(source, self._all, self.feature_names, self._gaps)

    def needs(self, wanted: Array | None) -> Array:
        return super().needs(None if wanted is None else wanted[self._places])

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        for rows in super().read(start, stop, block_rows):
            shape = rows.shape[0], self.width
            if is_sparse(rows):
                parts = rows.data, self._places[rows.indices], rows.indptr
                padded = scipy.sparse.csr_array(parts, shape)
                yield padded + self._sparse_gaps(shape) if len(self._gaps) else padded
            else:
                padded = (np.ma if np.ma.is_masked(rows) else np).zeros(shape, self.dtype)
                padded[:, self._places] = rows
                if len(self._gaps):
                    padded[:, self._gaps] = np.nan
                yield padded

    def read_bytes(self, block_rows: int) -> int:
        return 2 * super().read_bytes(block_rows) - self.source.read_bytes(block_rows)

    def window(self, start: int, stop: int) -> Any:
        padded = partial(Padded, numbers=self._all, names=self.feature_names, gaps=self._gaps)
        return made_from(padded, self.source.window(start, stop))

    def column_values(self, name: str) -> Array:
        raise InputError(f"{self.name} lacks some columns, and so has no {name!r} for them.")

    @cached_property
    def _places(self) -> Array:
        return np.flatnonzero(self._all >= 0).astype(np.int32)

    def _sparse_gaps(self, shape: tuple[int, int]) -> Rows:
        columns, starts = np.tile(self._gaps, shape[0]), np.arange(shape[0] + 1) * len(self._gaps)
        values = np.full(len(columns), np.nan, self.dtype)
        return scipy.sparse.csr_array((values, columns, starts), shape)

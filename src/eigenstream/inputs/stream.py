"""Iterators of batches, which can be read only once."""

from collections.abc import Iterable, Iterator
from typing import Any

from eigenstream.data.data import Cursor, Data
from eigenstream.data.source import Source
from eigenstream.errors import InputError
from eigenstream.inputs.batches import refuse_shuffled, split_batch
from eigenstream.inputs.data import data_of, values_beside
from eigenstream.inputs.resolve import as_source


class Stream:
    """Batches of X, or of (X, y), with labels and weights for all of them given apart if need be.

    The current batch stays at hand, so a pass that stops in a batch can start again from it.
    """

    def __init__(
        self,
        batches: Iterable[Any],
        y: Any = None,
        weights: Any = None,
        names: tuple[str, ...] | None = None,
        labelled: bool = True,
        by: Any = None,
    ) -> None:
        self._batches, self._names, self._labelled = iter(batches), names, labelled
        self._origin = batches
        self._given: dict[str, Any] = {"y": y, "sample_weight": weights, "by": by}
        self._cursors: dict[str, Cursor] = {}
        self._number = -1
        self.rows_before = 0
        """The number of rows in the batches before the current one."""
        self.current: Data | None = self._next()
        while self.current is not None and not self.current.rows.n_rows:
            self.current = self._next()
        if self.current is None:
            raise InputError("The iterator gave no rows. If it has been used up, make a new one.")
        self.rows: Source = self.current.rows
        """The first batch, which tells what the columns are."""
        self.labels: Source | None = self.current.labels
        self.groups: Source | None = self.current.groups
        self._names = names or self.rows.feature_names

    def __iter__(self) -> Iterator[Data]:
        while self.current is not None:
            if (self.current.labels is None) != (self.labels is None):
                raise InputError(
                    f"{self.current.rows.name} differs from the first in having labels or not. "
                    "Give every batch as an (X, y) pair, or none."
                )
            yield self.current
            self.rows_before += self.current.rows.n_rows
            self.current = self._next()
        for cursor in self._cursors.values():
            cursor.finish()

    def _next(self) -> Data | None:
        for batch in self._batches:
            self._number += 1
            return batch_data(batch, self._number, self._names, self._labelled, self._apart)
        return None

    def _apart(self, rows: Source, role: str) -> Any:
        """Return this batch's share of the labels or weights that were given for all the rows."""
        given = self._given[role]
        if given is None or isinstance(given, int | float):
            return given
        if isinstance(given, str) and (rows.feature_names or rows.stamp.paths):
            return given
        if role not in self._cursors:
            refuse_shuffled(self._origin, role)
            source = values_beside(rows, given, role)
            assert source is not None
            self._cursors[role] = Cursor(source, 0, source.n_rows)
        return self._cursors[role].take(rows.n_rows)


def batch_data(
    batch: Any,
    number: int,
    names: tuple[str, ...] | None,
    labelled: bool = False,
    apart: Any = lambda rows, role: None,
) -> Data:
    """Return the sources of one batch, named for messages by its place in the stream."""
    if isinstance(batch, Data):
        return batch
    X, own = split_batch(batch)
    rows = as_source(X, name=f"batch {number:,}").with_counts()
    y = (apart(rows, "y") if own is None else own) if labelled else None
    return data_of(rows, y, apart(rows, "sample_weight"), names, apart(rows, "by"))

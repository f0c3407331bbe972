"""Iterators of batches, which can be read only once."""

from collections.abc import Iterable, Iterator
from typing import Any

from eigenstream.data.data import Cursor, Data
from eigenstream.data.source import Source
from eigenstream.data.views.columns import left_out
from eigenstream.errors import InputError, warn
from eigenstream.inputs.batches import batches_of, refuse_shuffled, split_batch
from eigenstream.inputs.data import data_of, values_beside, without_label_columns
from eigenstream.inputs.resolve import as_source, is_there
from eigenstream.prepare.columns import Columns


class Stream:
    """Batches of X, or of (X, y), with labels and weights for all of them given apart if need be.

    The current batch stays at hand, so a pass that stops in a batch can start again from it.
    """

    def __init__(
        self,
        batches: Iterable[Any],
        y: Any = None,
        weights: Any = None,
        columns: Columns | None = None,
        labelled: bool = True,
        by: Any = None,
    ) -> None:
        self._batches, self._columns, self._labelled = batches_of(batches), columns, labelled
        self._origin = batches
        self._given: dict[str, Any] = {"y": y, "sample_weight": weights, "by": by}
        self._cursors: dict[str, Cursor] = {}
        self._number = -1
        self._first: Source | None = None
        self._warns = columns is None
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
        self._columns = columns or Columns.of(self.rows)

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
            if isinstance(batch, Data):
                return batch
            rows, y = _batch_rows(batch, self._number), split_batch(batch)[1]
            if self._labelled:
                y = self._apart(rows, "y") if y is None else y
            else:
                # In a Pipeline, the labels of a later step must not leak into this one.
                name, y = self._given["y"], None
                rows = without_label_columns(rows, name) if isinstance(name, str) else rows
            weights, by = self._apart(rows, "sample_weight"), self._apart(rows, "by")
            data = data_of(rows, y, weights, self._columns, by)
            self._warn(rows, data.rows)
            return data
        return None

    def _warn(self, given: Source, used: Source) -> None:
        """Warn of what the first batch does, and once of columns that only later ones have."""
        if not given.n_rows:
            return
        if self._first is None:
            self._first = given
            for warning in used.warnings():
                warn(warning)
        for warning in left_out(given, self._first) if self._warns else ():
            self._warns = False
            warn(warning)

    def _apart(self, rows: Source, role: str) -> Any:
        """Return this batch's share of the labels or weights that were given for all the rows."""
        given = self._given[role]
        if given is None or isinstance(given, int | float):
            return given
        if role not in self._cursors:
            if isinstance(given, str) and _is_in_batch(rows, given):
                return given
            refuse_shuffled(self._origin, role)
            source = values_beside(rows, given, role)
            assert source is not None
            self._cursors[role] = Cursor(source, 0, source.n_rows)
        return self._cursors[role].take(rows.n_rows)


def _is_in_batch(rows: Source, name: str) -> bool:
    """Tell the name of something that each batch holds from the path of values for them all."""
    try:
        rows.sibling(name)
    except InputError:
        return not is_there(name)
    return True


def each_batch(stream: Any) -> Iterator[Source]:
    """Return the source of the X of each batch."""
    return (_batch_rows(batch, number) for number, batch in enumerate(batches_of(stream)))


def _batch_rows(batch: Any, number: int) -> Source:
    """Return the source of one batch's X, named for messages by its place in the stream."""
    return as_source(split_batch(batch)[0], name=f"batch {number:,}").with_counts()

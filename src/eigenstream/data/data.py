"""Rows together with their labels and weights, and reading such a column of values."""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import length_hint
from typing import Any

import numpy as np

from eigenstream.blocks import Array, Rows, joined
from eigenstream.data.reading import RowCursor
from eigenstream.data.source import Source
from eigenstream.errors import InputError

_LABEL_ROWS = 2**14
_LABEL_CHARACTERS = 2**19
_Part = tuple[int, Rows, list[Array | None]]


@dataclass(frozen=True)
class Data:
    """The sources of one fit, all of one length."""

    rows: Source
    labels: Source | None = None
    weights: Source | None = None
    groups: Source | None = None

    @property
    def sources(self) -> list[Source]:
        return [source for source in vars(self).values() if source is not None]

    @property
    def lazy_arrays(self) -> list[Any]:
        return [array for source in self.sources for array in source.info.lazy]

    def read_bytes(self, block_rows: int) -> int:
        """Return the most memory that one `read` holds at a time."""
        return self.rows.read_bytes(block_rows) + sum(map(cursor_bytes, self.sources[1:]))

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[_Part]:
        """Yield each block's first row number and its rows, then its labels, weights and groups."""
        cursors = [
            None if source is None else Cursor(source, start, stop)
            for source in (self.labels, self.weights, self.groups)
        ]
        for chunk in self.rows.read(start, stop, block_rows):
            length = chunk.shape[0]
            for at in range(0, length, block_rows):
                rows = chunk if length <= block_rows else chunk[at : at + block_rows]
                m = rows.shape[0]
                yield from _in_parts(start, rows, [_take(cursor, m) for cursor in cursors])
                start += m
        for cursor in filter(None, cursors):
            cursor.finish()

    def aligned(self) -> "Data":
        """Return the data with its sources `of_one_length`."""
        roles = [role for role, source in vars(self).items() if source is not None]
        return Data(**dict(zip(roles, of_one_length(self.sources), strict=True)))


class Cursor:
    """Hands out the values of a one-column source, which must have just as many as are taken."""

    def __init__(self, source: Source, start: int, stop: int) -> None:
        self._source = source
        self._cursor = RowCursor(block[:, 0] for block in source.read(start, stop, _LABEL_ROWS))

    def take(self, count: int) -> Array:
        """Return the next `count` values, valid until the next call."""
        values = self._cursor.take(count) if count else np.empty(0, self._source.dtype)
        if values is None or len(values) < count:
            raise InputError(f"{self._source.name} is shorter than X. Give one value for each row.")
        return values

    def close(self) -> None:
        self._cursor.close()

    def finish(self) -> None:
        """Refuse values that are left over."""
        if self._cursor.take(1) is not None:
            raise InputError(f"{self._source.name} is longer than X. Give one value for each row.")


def cursor_bytes(source: Source) -> int:
    """Return the most memory that a `Cursor` holds. Its values may be Python objects."""
    return source.read_bytes(_LABEL_ROWS) + 200 * _LABEL_ROWS


def read_column(source: Source, count: int | None = None) -> Array:
    """Return all the values of a one-column source, or only the first `count`."""
    count = source.n_rows if count is None else count
    return Cursor(source, 0, count).take(count)


def first_rows(source: Source, count: int) -> Array:
    """Return up to `count` rows. Of a lazy source only the first block with rows is computed."""
    blocks, total = [np.empty((0, source.width), source.dtype)], 0
    stop = min(count, source.n_rows) if source.info.counted else source.n_rows
    for block in source.read(0, stop, count):
        blocks.append(block[: count - total].copy())
        total += len(blocks[-1])
        if total and source.info.lazy:
            break
    return joined(blocks)


def _in_parts(start: int, rows: Rows, beside: list[Array | None]) -> Iterator[_Part]:
    """Yield a block in parts, so that its text labels stay small even if padded to the longest."""
    m = rows.shape[0]
    if m < 2 or all(it is None or m * _longest_text(it) <= _LABEL_CHARACTERS for it in beside):
        yield start, rows, beside
        return
    for part in (slice(0, m // 2), slice(m // 2, m)):
        some = [None if values is None else values[part] for values in beside]
        yield from _in_parts(start + part.start, rows[part], some)


def _longest_text(labels: Array) -> int:
    if labels.dtype.kind not in "OT":
        return 0
    return max(map(length_hint, labels.tolist()), default=0)


def _take(cursor: Cursor | None, count: int) -> Array | None:
    return None if cursor is None else cursor.take(count)


def of_one_length(sources: list[Source]) -> list[Source]:
    """Return sources that are to be read together, or refuse any whose length is not the first's.

    Dask arrays with equally many blocks of unknown length are not counted. Tasks check those.
    """
    if len({(source.info.counted, source.n_rows) for source in sources}) == 1:
        return sources
    rows, *others = (source.with_counts() for source in sources)
    for values in others:
        require_same_length(rows, values)
    return [rows, *others]


def require_same_length(rows: Source, values: Source) -> None:
    """Refuse labels, weights or ids that are not one for each row."""
    if rows.n_rows != values.n_rows:
        raise InputError(
            f"{rows.name} has {rows.n_rows:,} rows and {values.name} has {values.n_rows:,}: "
            "inconsistent numbers of samples. Give one value for each row."
        )

"""Hashes of a few rows, by which stored data is known again wherever it is and however it is kept.

A hash follows from a row's values and its columns' names, and not from their type or their order.
A pass hashes the wanted rows as it reads them, so that no chunk need be decoded for that alone.
"""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from eigenstream.blocks import Array, Indices, Rows, is_sparse
from eigenstream.data.data import Data, read_column
from eigenstream.data.reading import reading
from eigenstream.data.source import Box, Source
from eigenstream.data.views.rows import ChosenRows

_MOST_COLUMNS = 4096
_VALUES_AT_ONCE = 2**14


class RowHasher:
    """Hashes rows with the columns of a source. A row of only zeros and gaps gives 0."""

    def __init__(self, source: Source) -> None:
        names, width = source.feature_names, source.width
        # The name of a lone column of labels may be that of its file.
        named = names is not None and width > 1
        keys = _text_hashes(names or ()) if named else np.arange(1, width + 1, dtype=np.uint64)
        self._keys = _mixed(keys) | np.uint64(1)
        self._some: Indices | slice = slice(None)
        if width > _MOST_COLUMNS:
            self._some = np.sort(np.argpartition(self._keys, _MOST_COLUMNS)[:_MOST_COLUMNS])

    def __call__(self, rows: Rows, places: Indices) -> Array:
        """Return the hash of each of some rows of a block."""
        hashes = np.zeros(len(places), np.uint64)
        if is_sparse(rows):
            rows = rows[places]
            terms = _value_hashes(rows.data) * self._keys[rows.indices]
            np.add.at(hashes, np.repeat(np.arange(len(places)), np.diff(rows.indptr)), terms)
            return hashes
        step = max(_VALUES_AT_ONCE // len(self._keys), 1)
        for at in range(0, len(places), step):
            values = rows.reshape(len(rows), -1)[places[at : at + step]][:, self._some]
            hashes[at : at + step] = _value_hashes(values) @ self._keys[self._some]
        return hashes

    def read(self, source: Source, numbers: Indices) -> Array:
        """Return the hash of each of the rows that have these increasing numbers."""
        if not len(numbers):
            return np.empty(0, np.uint64)
        block_rows = min(max(2**22 // max(source.info.row_bytes, 1), 1), 1024)
        blocks = ChosenRows(source, numbers).read(0, len(numbers), block_rows)
        return np.concatenate([self(block, np.arange(block.shape[0])) for block in blocks])

    def read_tiles(self, source: Source, numbers: Indices, tiles: list[Box]) -> Array:
        """Return what `read` does, holding only one box of the columns at a time."""
        assert source.info.chunks is not None
        keys, hashes = np.zeros_like(self._keys), np.zeros(len(numbers), np.uint64)
        keys[self._some] = self._keys[self._some]
        keys, row_chunks = keys.reshape(source.row_shape), numbers // source.info.chunks[0]
        for row_chunk in np.unique(row_chunks):
            some = numbers[at := row_chunks == row_chunk]
            start, stop = int(some[0]), int(some[-1]) + 1
            for tile in (tile for tile in tiles if keys[tile].any()):
                with reading(source.name, start, stop):
                    values = source.box((slice(start, stop), *tile))[some - start]
                used = keys[tile] != 0
                hashes[at] += _value_hashes(values[:, used]) @ keys[tile][used]
        return hashes


@dataclass(frozen=True)
class WantedRows:
    """The rows that a pass is to hash. It can be sent to a worker."""

    numbers: Indices
    hasher: RowHasher

    def in_block(self, first: int, rows: Rows, *beside: Array | None) -> tuple[Array, ...]:
        """Return a table of any that a block holds: their numbers, rows, labels and weights."""
        low, high = self.numbers.searchsorted((first, first + rows.shape[0]))
        if low == high:
            return ()
        places, table = self.numbers[low:high] - first, np.zeros((4, high - low), np.uint64)
        table[0], table[1] = self.numbers[low:high], self.hasher(rows, places)
        for line, values in zip(table[2:], beside, strict=True):
            if values is not None:
                line[:] = _value_hashes(values[places])
        return (table,)


@dataclass
class Sample:
    """Where the passes over some rows leave the hashes that are wanted of them."""

    rows: Source
    wanted: WantedRows
    found: list[Array] = field(default_factory=list)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy in another process fills nothing, so the rows are read again here."""
        return type(None), ()


_SAMPLE: ContextVar[Sample | None] = ContextVar("sample", default=None)


@contextmanager
def sampling(sample: Sample | None) -> Iterator[None]:
    """Have the scans that begin within fill a sample, if they read its rows."""
    token = _SAMPLE.set(sample)
    try:
        yield
    finally:
        _SAMPLE.reset(token)


def sample_of(data: object) -> Sample | None:
    """Return the sample that a pass over this data is to fill, if there is one."""
    sample = _SAMPLE.get()
    return sample if sample and isinstance(data, Data) and data.rows is sample.rows else None


def table_of(found: list[Array]) -> Array:
    """Return the tables that a pass found as one, with each row once and in order."""
    table = np.concatenate([np.empty((4, 0), np.uint64), *found], axis=1)
    return table[:, np.unique(table[0], return_index=True)[1]]


def joined_table(samples: list[Sample], weights: Source | None) -> Array:
    """Return the table of a first input, with a second in the place of labels, and any weights."""
    table = table_of(samples[0].found)
    numbers = table[0].astype(np.intp)
    for second in samples[1:]:
        own = table_of(second.found)
        met = second.rows.width > 1 and np.array_equal(own[0], table[0])
        table[2] = own[1] if met else hashes_beside(second.rows, numbers)
    table[3] = 0 if weights is None else hashes_beside(weights, numbers)
    return table


def hashes_beside(values: Source, numbers: Indices) -> Array:
    """Return the hashes of some labels or weights, or of some rows of a second input."""
    if values.width > 1 or values.info.sparse or not len(numbers):
        return RowHasher(values).read(values, numbers)
    return _value_hashes(read_column(ChosenRows(values, numbers)))


def _value_hashes(values: Array) -> Array:
    if values.dtype.kind not in "biuf":
        return _text_hashes(map(str, values.ravel().tolist())).reshape(values.shape)
    # To add 0 makes a copy, and turns −0 into 0.
    numbers = np.add(np.ma.filled(values, 0), 0.0, dtype=np.float64, casting="unsafe")
    np.copyto(numbers, 0, where=np.isnan(numbers))
    return _mixed(numbers.view(np.uint64))


def _text_hashes(texts: Iterable[str]) -> Array:
    sums = (zlib.crc32(text.encode(errors="surrogatepass")) + 1 for text in texts)
    return np.fromiter(sums, np.uint64)


def _mixed(bits: Array) -> Array:
    """Change integers in place, so that each bit depends on all of them. 0 stays 0."""
    high = np.empty_like(bits)
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        bits ^= np.right_shift(bits, np.uint64(32), out=high)
        bits *= np.uint64(factor)
    bits ^= np.right_shift(bits, np.uint64(32), out=high)
    return bits

"""Sparse matrices in a file, as three one-column sources: values, indices and pointers.

CSR is read by ranges of rows. CSC has no such ranges, so it is read whole, or as its transpose.
"""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import scipy

from eigenstream.blocks import Array, Rows
from eigenstream.data.data import Cursor
from eigenstream.data.readers.absent_chunks import LostChunksError
from eigenstream.data.reading import RowCursor, block_ranges, reading
from eigenstream.data.source import Source
from eigenstream.data.sparse import CsrSource, SparseSource, csr_block
from eigenstream.errors import InputError

_BLOCK_VALUES = 2**14
_CHECKED_LINES = 64
_LEFT_OUT = "indptr leaves out some of the stored values"


class _Stored(CsrSource):
    padded = False
    """The format may keep room for more values after the last that it uses."""

    def __init__(
        self, name: str, shape: tuple[int, int], values: Source, indices: Source, pointers: Source
    ) -> None:
        self.parts = self.values, self.indices, self.pointers = values, indices, pointers
        local = any(part.info.local for part in self.parts)
        self.stamp = values.stamp.watching(indices.stamp, pointers.stamp)
        self._describe_matrix(name, shape, values.dtype, values.n_rows, local=local)

    def warnings(self) -> list[str]:
        absent = self.indices.warnings() + self.pointers.warnings()
        if absent and not self._has_valid_indices():
            raise LostChunksError(
                f"{absent[0].partition(', and will read')[0]}, and without that part the indices "
                f"of {self.name} repeat or are out of order. Copy or write the data again."
            )
        return self.values.warnings() + absent

    def _has_valid_indices(self) -> bool:
        """Return whether the pointers cover the values, and give each a place of its own.

        Indices that were lost all read as the fill value, so they repeat.
        """
        lines, length = self.pointers.n_rows - 1, max(self.n_rows, self.width)
        ends, indices = Cursor(self.pointers, 0, lines + 1), _Values(self.indices, 0, _BLOCK_VALUES)
        pointers = ends.take(1).astype(np.int64)
        for low, high in block_ranges(0, lines, _BLOCK_VALUES):
            pointers = np.append(pointers[-1], ends.take(high - low).astype(np.int64))
            counts = np.diff(pointers)
            if counts.min() < 0 or counts.max() > length or pointers[-1] > self.entries:
                return False
            for i, j in self._cuts(pointers, _CHECKED_LINES):
                places = indices.take(int(pointers[j] - pointers[i]))
                with self._reading(0, self.n_rows):
                    block = csr_block(
                        np.ones(len(places), bool), places, pointers[i : j + 1], length
                    )
                if block.nnz < len(places):
                    return False
        return self.padded or pointers[-1] == self.entries

    def _require_parts(self, lines: int) -> None:
        lengths = [part.n_rows for part in self.parts]
        whole = self.indices.dtype.kind in "iu" and self.pointers.dtype.kind in "iu"
        if lengths[1:] != [self.entries, lines + 1] or not whole or self.values.width != 1:
            raise InputError(
                f"{self.name} is damaged: its data, indices and indptr, of lengths {lengths}, do "
                f"not make a {self.n_rows:,} × {self.width:,} matrix. Write it again."
            )

    def _parts_bytes(self, step: int = _BLOCK_VALUES) -> int:
        return sum(part.read_bytes(step) for part in self.parts)

    @contextmanager
    def _reading(self, start: int, stop: int) -> Iterator[None]:
        """Name the matrix's rows in an error, where a part would name its own."""
        with reading(self.name, start, stop):
            try:
                yield
            except InputError as error:
                raise error.__cause__ or error from None


class StoredCsr(_Stored):
    """A matrix whose pointers say where each row starts."""

    def __init__(self, name: str, shape: tuple[int, int], *parts: Source) -> None:
        super().__init__(name, shape, *parts)
        self._require_parts(self.n_rows)

        chunk = max(self.values.info.chunk_rows, self.indices.info.chunk_rows)
        chunk_rows = max(min(chunk * self.n_rows // max(self.entries, 1), self.n_rows), 1)
        self._describe(chunk_rows=chunk_rows, sequential=self.values.info.sequential)

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        # The traceback of an error in one part would keep the other parts' file open.
        with ExitStack() as cursors:
            if start < stop:
                yield from self._blocks(start, stop, block_rows, cursors)

    def _blocks(self, start: int, stop: int, block_rows: int, cursors: ExitStack) -> Iterator[Rows]:
        with self._reading(start, stop):
            ends = cursors.enter_context(closing(Cursor(self.pointers, start, stop + 1)))
            pointers = ends.take(1).astype(np.int64)
        first = int(np.clip(pointers[0], 0, self.entries))
        step = self._values_at_once(block_rows)
        values, columns = (
            cursors.enter_context(closing(_Values(part, first, step))) for part in self.parts[:2]
        )
        for low, high in block_ranges(start, stop, block_rows):
            with self._reading(low, high):
                pointers = np.append(pointers[-1], ends.take(high - low).astype(np.int64))
                if (low == 0 and pointers[0]) or (
                    high == self.n_rows and pointers[-1] < self.entries and not self.padded
                ):
                    raise ValueError(_LEFT_OUT)
                for i, j in self._cuts(pointers, block_rows):
                    count = int(pointers[j] - pointers[i])
                    taken = values.take(count), columns.take(count)
                    yield csr_block(*taken, pointers[i : j + 1], self.width)

    def read_bytes(self, block_rows: int) -> int:
        step = self._values_at_once(block_rows)
        return self._parts_bytes(step) + 2 * self._block_bytes(block_rows)

    def _values_at_once(self, block_rows: int) -> int:
        """Return how many values to read at once: few enough to be copied while in cache."""
        half_a_block = block_rows * (self.info.entries or 1) // 2
        return min(max(half_a_block, _BLOCK_VALUES), 8 * _BLOCK_VALUES)


class _Values:
    """Hands out the numbers of a source from `first` on, in new arrays of any length."""

    def __init__(self, source: Source, first: int, step: int) -> None:
        self._cursor = RowCursor(source.read(first, source.n_rows, step))
        self._dtype = source.dtype

    def close(self) -> None:
        self._cursor.close()

    def take(self, count: int) -> Array:
        values, at = np.empty(count, self._dtype), 0
        for part in self._cursor.slices(count):
            values[at : at + len(part)] = part[:, 0]
            at += len(part)
        if at < count:
            raise ValueError("indptr goes past the stored values")
        return values


class StoredCsc(_Stored):
    """A matrix whose pointers say where each column starts."""

    def __init__(self, name: str, shape: tuple[int, int], *parts: Source, conversion: str) -> None:
        super().__init__(name, shape, *parts)
        self._require_parts(self.width)
        self._describe(chunk_rows=max(self.n_rows, 1), sequential=True)
        self._conversion = conversion
        self._index = np.dtype(np.int32 if max(self.entries, *shape) < 2**31 else np.int64)

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        if start < stop:
            yield from self._by_rows().read(start, stop, block_rows)

    def read_bytes(self, block_rows: int) -> int:
        copy = self.entries * (self.dtype.itemsize + self._index.itemsize)
        pointers = 2 * (self.n_rows + self.width) * self._index.itemsize
        return self._parts_bytes() + 2 * copy + pointers + self._block_bytes(block_rows)

    def stored_by_columns(self) -> Source:
        columns = StoredCsr(self.name, (self.width, self.n_rows), *self.parts)
        columns.padded = self.padded
        return columns

    def _by_rows(self) -> Source:
        with self._reading(0, self.n_rows):
            types = (self.dtype, self._index, self._index)
            parts = tuple(map(_whole, self.parts, types))
            if parts[2][-1] < self.entries and not self.padded:
                raise ValueError(_LEFT_OUT)
            return SparseSource(
                scipy.sparse.csc_array(parts, shape=(self.n_rows, self.width)), self.name
            )


def _whole(source: Source, dtype: np.dtype) -> Array:
    """Return all the values of a one-column source, which `dtype` must be able to hold."""
    values, at = np.empty(source.n_rows, dtype), 0
    for block in source.read(0, source.n_rows, _BLOCK_VALUES):
        part = values[at : at + len(block)]
        part[:] = block[:, 0]
        if dtype.itemsize < block.itemsize and not np.array_equal(part, block[:, 0]):
            raise ValueError("a sparse index lies outside the matrix")
        at += len(block)
    return values

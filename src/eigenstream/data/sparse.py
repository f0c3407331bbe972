"""Sparse matrices: the checked CSR blocks that every sparse source gives, and SciPy's objects."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy

from eigenstream.blocks import Array, Rows
from eigenstream.data.info import Info
from eigenstream.data.reading import block_ranges, reading
from eigenstream.data.source import Source
from eigenstream.errors import InputError


class CsrSource(Source):
    """Rows in compressed form, with `entries` stored values in all."""

    entries: int

    def _describe_matrix(
        self, name: str, shape: tuple[int, ...], dtype: np.dtype, entries: int, **facts: Any
    ) -> None:
        self.entries, each = entries, entries // max(shape[0], 1) + 1
        self.info = Info(name, shape[0], shape[1:], scipy_type(dtype), entries=each, **facts)

    def _most_entries(self, block_rows: int) -> int:
        """Return the most entries in a block. Rows much fuller than usual come in smaller ones."""
        return min(2 * block_rows * (self.info.entries or 1) + self.width, self.entries)

    def _block_bytes(self, block_rows: int) -> int:
        # The entries as they were read, their checked copy, and the block before.
        return 3 * (self._most_entries(block_rows) * (self.dtype.itemsize + 8) + 16 * block_rows)

    def _cuts(self, pointers: Array, block_rows: int) -> Iterator[tuple[int, int]]:
        """Yield the ranges of rows, counted within `pointers`, that each make one block."""
        require_pointers(pointers, self.entries)
        low, most = 0, self._most_entries(block_rows)
        while low < len(pointers) - 1:
            fitting = np.searchsorted(
                pointers, min(int(pointers[low]) + most, pointers[-1]), "right"
            )
            high = max(int(fitting) - 1, low + 1)
            yield low, high
            low = high


class SparseSource(CsrSource):
    """A SciPy matrix whose first row has the number `first`. Any but CSR is copied, once."""

    def __init__(self, matrix: Any, name: str = "X", first: int = 0) -> None:
        if matrix.ndim != 2:
            raise InputError(
                f"{name} is sparse with the shape {matrix.shape}. Reshape it to two axes."
            )
        if matrix.format == "csc":
            with reading(name, first, first + matrix.shape[0]):
                require_pointers(matrix.indptr, len(matrix.indices))
                require_indices(matrix.indices, matrix.shape[0])
        self.matrix, self.first = matrix.tocsr(), first
        entries = len(self.matrix.indices)
        self._describe_matrix(name, matrix.shape, matrix.dtype, entries, in_memory=True, local=True)
        self._describe(n_rows=first + matrix.shape[0])

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        matrix = self.matrix
        for low, high in block_ranges(start - self.first, stop - self.first, block_rows):
            pointers = matrix.indptr[low : high + 1]
            with reading(self.name, self.first + low, self.first + high):
                for i, j in self._cuts(pointers, block_rows):
                    part = slice(pointers[i], pointers[j])
                    values, columns = matrix.data[part], matrix.indices[part]
                    yield csr_block(values, columns, pointers[i : j + 1], self.width)

    def read_bytes(self, block_rows: int) -> int:
        return self._block_bytes(block_rows)


def csr_block(values: Array, columns: Array, pointers: Array, width: int) -> Rows:
    """Return rows as a CSR array with sorted columns and no duplicates, changing nothing given."""
    require_indices(columns, width)
    index = np.int32 if max(len(columns), width) < 2**31 else np.int64
    parts = (
        values.astype(scipy_type(values.dtype), copy=False),
        columns.astype(index, copy=False),
        (pointers - pointers[0]).astype(index, copy=False),
    )
    block = scipy.sparse.csr_array(parts, shape=(len(pointers) - 1, width))
    if not block.has_canonical_format:
        block = block.copy()
        block.sum_duplicates()
    return block


def scipy_type(stored: np.dtype) -> np.dtype:
    """Return the type that holds stored values in SciPy, which has no float16 or byte order."""
    native = stored.newbyteorder("=")
    return np.dtype(np.float32) if native == np.float16 else native


# SciPy checks neither of these, and its loops would read and write outside their arrays.
def require_pointers(pointers: Array, entries: int) -> None:
    if pointers[0] < 0 or pointers[-1] > entries or (pointers[1:] < pointers[:-1]).any():
        raise ValueError(f"indptr does not rise from 0 to the {entries:,} stored values")


def require_indices(indices: Array, length: int) -> None:
    if len(indices) and not 0 <= indices.min() <= indices.max() < length:
        raise ValueError(f"a sparse index lies outside 0 to {length - 1:,}")

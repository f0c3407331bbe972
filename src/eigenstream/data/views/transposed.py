"""The columns of an array as the rows of a source, so that a pass can read by columns.

A block is read as a box of all the rows, and a range of one axis of a row. That axis is the first,
unless one step along it is too large. Boxes cut no chunk, so each chunk is decoded once.
"""

import math
from collections.abc import Iterator

import numpy as np

from eigenstream.blocks import Rows
from eigenstream.data.dask import DaskSource
from eigenstream.data.info import Info
from eigenstream.data.memory import MemorySource
from eigenstream.data.reading import block_ranges, reading, whole_chunks
from eigenstream.data.source import Source

_BLOCK_BYTES = 2**22


def transposed(source: Source) -> Source | None:
    """Return a source whose rows are this one's columns, or None if it is read only by rows."""
    info = source.info
    if info.sparse or not info.n_rows:
        return None
    if info.lazy and info.array is not None:
        turned = info.array.transpose(*range(1, info.array.ndim), 0)
        return DaskSource(turned.reshape(-1, info.n_rows), info.name)
    if info.array is not None and (info.array.ndim == 2 or info.array.flags.c_contiguous):
        return MemorySource(info.array.reshape(info.n_rows, -1).T, info.name)
    return None if info.chunks is None else Transposed(source, info.chunks)


class Transposed(Source):
    """The transpose of `whole`, which is read box by box."""

    def __init__(self, whole: Source, chunks: tuple[int, ...]) -> None:
        self._whole, self._chunks, self.stamp = whole, chunks, whole.stamp
        shape, column = whole.row_shape, whole.n_rows * whole.dtype.itemsize
        for axis in range(len(shape)):
            self._axis, self._inner = axis, math.prod(shape[axis + 1 :])
            if min(chunks[axis + 1], shape[axis]) > 1 or self._inner * column <= _BLOCK_BYTES:
                break
        self._outer = shape[axis] * self._inner
        chunk_rows, local = min(chunks[axis + 1] * self._inner, self._outer), whole.info.local
        self.info = Info(
            whole.name,
            whole.width,
            (whole.n_rows,),
            whole.dtype,
            chunk_rows=chunk_rows,
            local=local,
        )

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        chunk, shape = self.info.chunk_rows, self._whole.row_shape
        step = whole_chunks(block_rows, chunk)
        rest = [slice(0, n) for n in shape[self._axis + 1 :]]
        for begin, end in block_ranges(start, stop, self._outer):
            at, base = begin // self._outer, begin - begin % self._outer
            outer = [slice(i, i + 1) for i in map(int, np.unravel_index(at, shape[: self._axis]))]
            for low, high in block_ranges(begin - base, end - base, step):
                first = low - low % chunk
                places = slice(first // self._inner, -(-high // self._inner))
                with reading(self.name, 0, self.width):
                    block = self._whole.box((slice(0, self.width), *outer, places, *rest))
                yield block.reshape(self.width, -1)[:, low - first : high - first].T

    def boundary(self, row: int) -> int:
        base = row - row % self._outer
        return min(base + min(super().boundary(row - base), self._outer), self.n_rows)

    def read_bytes(self, block_rows: int) -> int:
        columns = whole_chunks(block_rows, self.info.chunk_rows)
        in_place = self._whole.info.in_place and self._chunks[1:] == (columns,)
        # The block and the one before, and unless it is decoded in place, its chunks twice over.
        blocks = (2 if in_place else 4) * min(columns, 2 * self.n_rows) * self.info.row_bytes
        return blocks + 3 * math.prod(self._chunks) * self.dtype.itemsize

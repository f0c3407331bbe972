"""Reading whole rows from a grid of chunks, as Zarr and HDF5 store them.

Chunks are decoded straight into one reused buffer, each in its own layout. Where they split the
columns, rows are put together a block at a time, in cache: to scatter a narrow chunk across all its
rows would miss the cache on every row.
"""

import math
import mmap
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from eigenstream.blocks import Array
from eigenstream.data.reading import block_ranges, reading, whole_chunks
from eigenstream.data.source import Box

Slot = tuple[tuple[int, ...], Array]
"""The index of a chunk, and the contiguous array that is to receive it."""
Load = Callable[[list[Slot]], None]
LoadPart = Callable[[int, list[Slot]], None]
"""Fills each slot from an uncompressed chunk, after skipping so many of its bytes."""


@dataclass(frozen=True)
class ChunkGrid:
    """The shape of an array and of its chunks."""

    shape: tuple[int, ...]
    chunk: tuple[int, ...]
    dtype: np.dtype
    fortran: bool = False
    """The chunks, which must then have two axes, are stored column by column."""

    @property
    def counts(self) -> tuple[int, ...]:
        """The number of chunks along each axis."""
        return tuple(-(-n // c) for n, c in zip(self.shape, self.chunk, strict=True))

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunk) * self.dtype.itemsize

    @property
    def _row_bytes(self) -> int:
        return math.prod(self.counts[1:]) * self.chunk_bytes // self.chunk[0]

    def rows_at_once(self, block_rows: int) -> int:
        """Return how many rows are decoded together."""
        rows = whole_chunks(block_rows, self.chunk[0])
        return self.chunk[0] if self.fortran else min(rows, self.counts[0] * self.chunk[0])

    def read_bytes(self, block_rows: int) -> int:
        """Return the memory that `read` holds, besides what its loader does."""
        split = self.chunk[1:] != self.shape[1:] and not self.fortran
        return (self.rows_at_once(block_rows) + (2 * block_rows if split else 0)) * self._row_bytes

    def read(
        self, name: str, load: Load, start: int, stop: int, block_rows: int
    ) -> Iterator[Array]:
        """Yield blocks of rows, calling `load` to fill the slots of each batch of chunks."""
        if start == stop:
            return
        height, across, step = self.chunk[0], self.counts[1:], self.rows_at_once(block_rows)
        layout = self.chunk[::-1] if self.fortran else (step, *self.chunk[1:])
        stack = _buffer((*across, *layout), self.dtype)
        places = list(np.ndindex(across))
        for low, high in block_ranges(start, stop, step):
            base = low - low % height
            slots = [
                ((at // height, *place), stack[place][self._part(at - base)])
                for at in range(base, high, height)
                for place in places
            ]
            with reading(name, low, high):
                load(slots)
            for first in range(low, high, block_rows):
                yield self._rows(stack, slice(first - base, min(first + block_rows, high) - base))

    def box(self, name: str, load: Load, box: Box, load_part: LoadPart | None = None) -> Array:
        """Return the values in a box, decoding only the chunks that it touches.

        With `load_part`, a box within one row chunk takes only its own rows from each chunk.
        """
        corner = [part.start // size for part, size in zip(box, self.chunk, strict=True)]
        inside = [
            slice(part.start - first * size, part.stop - first * size)
            for part, first, size in zip(box, corner, self.chunk, strict=True)
        ]
        chunk, rows = self.chunk, box[0].stop - box[0].start
        if load_part is not None and 0 < rows < chunk[0] and inside[0].stop <= chunk[0]:
            load = partial(load_part, inside[0].start * self.chunk_bytes // chunk[0])
            chunk, inside[0] = (rows, *chunk[1:]), slice(0, rows)
        shape = [-(-part.stop // size) * size for part, size in zip(inside, chunk, strict=True)]

        def shifted(slots: list[Slot]) -> None:
            with reading(name, box[0].start, box[0].stop):
                load([(tuple(map(operator.add, index, corner)), slot) for index, slot in slots])

        narrow = replace(self, shape=tuple(shape), chunk=chunk)
        [values] = narrow.read(name, shifted, inside[0].start, inside[0].stop, shape[0])
        return values.reshape(-1, *shape[1:])[:, *inside[1:]]

    def _part(self, row: int) -> slice:
        return slice(None) if self.fortran else slice(row, row + self.chunk[0])

    def _rows(self, stack: Array, rows: slice) -> Array:
        if self.fortran:
            return stack.reshape(-1, self.chunk[0]).T[rows, : self.shape[1]]
        axes, m = len(self.shape) - 1, rows.stop - rows.start
        parts = stack[(slice(None),) * axes + (rows,)]
        if self.chunk[1:] == self.shape[1:]:
            return parts.reshape(m, -1)
        # Copying each chunk's part of a row as one item is several times faster.
        parts = parts.view(f"V{self.chunk[-1] * self.dtype.itemsize}")
        order = [axes, *(axis for i in range(axes) for axis in (i, axes + 1 + i))]
        padded = [n * c for n, c in zip(self.counts[1:], self.chunk[1:], strict=True)]
        joined = np.ascontiguousarray(parts.transpose(order)).view(self.dtype).reshape(m, *padded)
        return joined[(slice(None), *(slice(n) for n in self.shape[1:]))].reshape(m, -1)


def _buffer(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """Return an empty array. A large one goes back to the system as soon as it is freed.

    glibc would keep it for the thread, and then often take more beside it for the next task.
    """
    size = math.prod(shape) * dtype.itemsize
    if sys.platform != "linux" or dtype.kind not in "biuf" or not 2**24 < size <= 2**25:
        return np.empty(shape, dtype)
    pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with suppress(OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, dtype).reshape(shape)

"""Helpers for the code that reads rows."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import scipy

from eigenstream.blocks import Array, Rows, is_sparse, joined
from eigenstream.data.source import Box
from eigenstream.errors import InputError

# A box of an array in row order takes one read for each row, which should bring this much.
_READ_BYTES = 2**13


class RowCursor:
    """Hands out the rows of some blocks, any number at a time."""

    def __init__(self, blocks: Iterable[Rows]) -> None:
        self._blocks, self._at, self._length = iter(blocks), 0, 0
        self._block: Rows

    def slices(self, count: int) -> Iterator[Rows]:
        """Yield the next `count` rows, or all that are left, as a slice of each block in turn."""
        while count:
            if self._at == self._length:
                if (block := next(self._blocks, None)) is None:
                    return
                self._block, self._at, self._length = block, 0, block.shape[0]
                continue
            low, self._at = self._at, min(self._at + count, self._length)
            count -= self._at - low
            yield self._block[low : self._at]

    def skip(self, count: int) -> None:
        """Pass over the next `count` rows, or all that are left."""
        for _ in self.slices(count):
            pass

    def close(self) -> None:
        """Let go of the blocks, and so of any file that their reader holds open."""
        self._blocks = iter(())

    def take(self, count: int) -> Rows | None:
        """Return those rows as one block, valid until the next call, or None if there are none."""
        parts = []
        for part in self.slices(count):
            count -= part.shape[0]
            # A reader may reuse its buffer for the next block.
            parts.append(part.copy() if count else part)
        if len(parts) > 1 and any(map(is_sparse, parts)):
            return scipy.sparse.vstack([as_csr(part) for part in parts], format="csr")
        return joined(parts) if parts else None


def in_blocks_of(blocks: Iterable[Rows], rows: int) -> Iterator[Rows]:
    """Yield the same rows in blocks of exactly `rows`, but for the last."""
    cursor = RowCursor(blocks)
    while (block := cursor.take(rows)) is not None:
        yield block


def at_most(blocks: Iterable[Rows], rows: int) -> Iterator[Rows]:
    """Yield the same rows, with any block of more than `rows` cut up."""
    for block in blocks:
        for low, high in block_ranges(0, block.shape[0], rows):
            yield block[low:high]


def as_csr(block: Rows) -> Rows:
    """Return a block as a CSR array, in which a masked value is NaN."""
    if not is_sparse(block):
        block = np.ma.filled(block.astype(np.result_type(block.dtype, np.float32)), np.nan)
    return scipy.sparse.csr_array(block)


def block_ranges(start: int, stop: int, step: int) -> Iterator[tuple[int, int]]:
    """Yield the ranges that cover start..stop, cut at the multiples of `step`."""
    for at in range(start - start % step, stop if start < stop else 0, step):
        yield max(at, start), min(at + step, stop)


def whole_chunks(block_rows: int, chunk_rows: int) -> int:
    """Return how many rows to read at once: as many whole chunks as fit a block, or one."""
    return max(block_rows // chunk_rows, 1) * chunk_rows


@contextmanager
def reading(name: str, start: int, stop: int) -> Iterator[None]:
    """Turn whatever a library raises for damaged data into an error that names the rows."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        remedy = "Copy or write that part of the data again"
        if isinstance(error, ConnectionError | PermissionError):
            remedy = "Check the connection and the permissions, and run it again"
        raise InputError(
            f"{name}: rows {start:,} to {stop - 1:,} cannot be read "
            f"({str(error) or type(error).__name__}). {remedy}."
        ) from error


def boxes(start: int, stop: int, shape: tuple[int, ...]) -> Iterator[Box]:
    """Yield, in order, the fewest boxes that hold the items from `start` up to `stop`."""
    while start < stop:
        corner = [int(i) for i in np.unravel_index(start, shape)]
        for axis, at in enumerate(corner):
            inner = math.prod(shape[axis + 1 :])
            count = 0 if start % inner else min((stop - start) // inner, shape[axis] - at)
            if count:
                break
        outer = (slice(i, i + 1) for i in corner[:axis])
        yield (*outer, slice(at, at + count), *(slice(0, n) for n in shape[axis + 1 :]))
        start += count * inner


def in_boxes(blocks: Iterable[Array], shape: tuple[int, ...]) -> Iterator[tuple[Box, Array]]:
    """Yield rows that are counted by several axes as boxes of those axes, with their values."""
    at = 0
    for block in blocks:
        stop = at + len(block)
        for box in boxes(at, min(stop, math.prod(shape)), shape):
            count = math.prod(lengths(box))
            yield box, block[:count].reshape(*lengths(box), *block.shape[1:])
            block = block[count:]
        at = stop


def lengths(box: Box) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in box)


def contiguous_chunks(shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, ...]:
    """Return the smallest box that is worth a read of its own, in an array in row order."""
    places = max(_READ_BYTES // (math.prod(shape[2:]) * dtype.itemsize or 1), 1)
    return (1, places, *shape[2:])[: len(shape)]

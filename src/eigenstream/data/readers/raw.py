"""Arrays stored as plain bytes in one file, read straight into a reused buffer."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np

from eigenstream.blocks import Array, Rows
from eigenstream.data.info import Info
from eigenstream.data.readers.checksum import Checksum
from eigenstream.data.reading import block_ranges, contiguous_chunks, lengths, reading
from eigenstream.data.source import Box, Source
from eigenstream.data.stamp import Stamp
from eigenstream.io.location import Location

_REQUEST_BYTES = 2**23
_COLUMN_BYTES = 2**15
_CHUNK_BYTES = 2**25
# To read through a gap of up to this size costs less than to make another request.
_GAP_BYTES = 2**14
_BUFFER_BYTES = 2**21


class RawSource(Source):
    """An array that starts `offset` bytes into a file. It has a `name` if it is part of one."""

    def __init__(
        self,
        location: Location,
        offset: int,
        shape: tuple[int, ...],
        dtype: np.dtype,
        fortran: bool = False,
        name: str | None = None,
        checksum: Checksum | None = None,
    ) -> None:
        self._checksum = checksum
        self.location, self.offset, self.fortran = location, offset, fortran and len(shape) > 1
        self.stamp, chunks = Stamp.of(location, versioned=name is None), None
        if self.fortran:
            chunks = (1,) * len(shape)
        elif location.is_local:
            chunks = contiguous_chunks(shape, dtype)
        name, local = name or location.name, location.in_process
        self.info = Info(name, shape[0], shape[1:], dtype, chunks=chunks, local=local)

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        step = self._step(block_rows)
        buffer = np.empty(min(step, stop - start) * self.width, self.dtype)
        # To read ahead of one column would fetch bytes that the next seek throws away.
        with reading(self.name, start, stop), self._opened(ahead=not self.fortran) as file:
            for low, high in block_ranges(start, stop, step):
                with reading(self.name, low, high):
                    block = self._rows(file, low, buffer[: (high - low) * self.width])
                yield block

    def read_bytes(self, block_rows: int) -> int:
        # A store's client holds the bytes too, and to flatten Fortran rows of several axes copies.
        copies = (1 if self.location.is_local else 2) + (
            1 if self.fortran and self.row_shape[1:] else 0
        )
        return copies * self._step(block_rows) * self.info.row_bytes

    def box(self, box: Box) -> Array:
        order = -1 if self.fortran else 1
        shape, box = (self.n_rows, *self.row_shape)[::order], box[::order]
        strides = [math.prod(shape[i + 1 :]) * self.dtype.itemsize for i in range(len(shape))]
        with reading(self.name, 0, self.n_rows), self._opened() as file:
            values = read_box(file, self.offset, strides, self.dtype, box)
        return values.T if self.fortran else values

    @contextmanager
    def _opened(self, ahead: bool = True) -> Iterator[IO[bytes]]:
        with self.location.open(ahead) as file:
            yield file if self._checksum is None else self._checksum.watching(file, self.offset)

    def _step(self, block_rows: int) -> int:
        """Return the rows to read at once: more than a block where each request costs much."""
        row_bytes = max(self.info.row_bytes, 1)
        if self.fortran:
            rows = _CHUNK_BYTES // row_bytes
            if self.location.is_local:
                rows = min(rows, _COLUMN_BYTES // self.dtype.itemsize, 8 * block_rows)
            return max(block_rows, rows)
        return max(block_rows, 0 if self.location.is_local else _REQUEST_BYTES // row_bytes)

    def _rows(self, file: IO[bytes], first: int, buffer: Array) -> Array:
        if not self.fortran:
            read_into(file, self.offset + first * self.info.row_bytes, buffer)
            return buffer.reshape(-1, self.width)
        columns = buffer.reshape(self.width, -1)
        for j, column in enumerate(columns):
            read_into(file, self.offset + (j * self.n_rows + first) * self.dtype.itemsize, column)
        return columns.reshape(*self.row_shape[::-1], -1).T.reshape(-1, self.width)


def read_into(file: IO[bytes], offset: int, buffer: Array) -> None:
    """Fill a contiguous array from a file, which must not end first."""
    file.seek(offset)
    rest = buffer.view(np.uint8).data
    while len(rest):
        count = file.readinto(rest)  # type: ignore[attr-defined]
        if not count:
            raise EOFError("the file is cut short")
        rest = rest[count:]


def byte_span(shape: tuple[int, ...], strides: list[int], dtype: np.dtype) -> int:
    """Return how many bytes lie from the first value of an array to the end of its last."""
    return sum((n - 1) * step for n, step in zip(shape, strides, strict=True)) + dtype.itemsize


def _gather(file: IO[bytes], offset: int, strides: list[int], out: Array) -> None:
    """Fill `out` with values that lie `strides` bytes apart, in few requests of modest size."""
    span = byte_span(out.shape, strides, out.dtype)
    if span == out.nbytes:
        return read_into(file, offset, out.reshape(-1))
    part = byte_span(out.shape[1:], strides[1:], out.dtype)
    step = _BUFFER_BYTES // strides[0]
    if len(out) == 1 or step < 2 or strides[0] - part > _GAP_BYTES:
        for i in range(len(out)):
            _gather(file, offset + i * strides[0], strides[1:], out[i, ...])
        return None
    buffer = np.empty(min(span, step * strides[0]), np.uint8)
    for at in range(0, len(out), step):
        some = out[at : at + step]
        read_into(
            file, offset + at * strides[0], buffer[: byte_span(some.shape, strides, out.dtype)]
        )
        some[...] = np.ndarray(some.shape, out.dtype, buffer, strides=strides)
    return None


def read_box(file: IO[bytes], offset: int, strides: list[int], dtype: np.dtype, box: Box) -> Array:
    """Return a box of the array that starts at `offset`, and has these decreasing strides."""
    out = np.empty(lengths(box), dtype)
    corner = sum(part.start * step for part, step in zip(box, strides, strict=True))
    if out.size:
        _gather(file, offset + corner, strides, out)
    return out

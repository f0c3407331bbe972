"""The columns of an array as the rows of a source, so that the one fold can read by columns."""

import math
from collections.abc import Iterator

import numpy as np

from eigenstream.arrays import Array, Rows
from eigenstream.sources.base import Source, reading, spans, whole_bands
from eigenstream.sources.chain import ChainSource
from eigenstream.sources.dask import DaskSource
from eigenstream.sources.hdf5 import Hdf5Source
from eigenstream.sources.memory import MemorySource
from eigenstream.sources.npy import NpySource
from eigenstream.sources.raw import RawSource, read_into
from eigenstream.sources.zarr import ZarrSource

# A file in row order takes one read for each row, which should bring at least this much.
_READ_BYTES = 2**13


def transposed(source: Source) -> Source | None:
    """Return a source whose rows are this one's columns, or None if it is read only by rows."""
    if source.sparse or not source.n_rows:
        return None
    if type(source) is DaskSource:
        columns = np.moveaxis(source.as_given, 0, -1).reshape(-1, source.n_rows)
        return DaskSource(columns, source.name) if source.counted else None
    if type(source) is MemorySource and (source.array.ndim == 2 or source.array.flags.c_contiguous):
        return MemorySource(source.array.reshape(source.n_rows, -1).T, source.name)
    parts = source.parts if type(source) is ChainSource else [source]
    steps = [_step(part) for part in parts]
    alike = all(part.row_shape == source.row_shape for part in parts)
    return Transposed(source, parts, math.lcm(*steps)) if alike and all(steps) else None


class Transposed(Source):
    """Stored arrays, one above the other, that are read `step` places of the second axis apart."""

    def __init__(self, whole: Source, parts: list[Source], step: int) -> None:
        self._parts, self._inner = parts, math.prod(whole.row_shape[1:])
        self.name, self.dtype = whole.name, whole.dtype
        self.local, self.paths = whole.local, whole.paths
        self.n_rows, self.row_shape = whole.width, (whole.n_rows,)
        self.band_rows = min(step * self._inner, whole.width)

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        for low, high in spans(start, stop, whole_bands(block_rows, self.band_rows)):
            places = slice(low // self._inner, -(-high // self._inner))
            pieces = [_columns(part, places) for part in self._parts]
            columns = pieces.pop() if len(pieces) == 1 else np.concatenate(pieces)
            del pieces
            yield columns.reshape(self.width, -1)[:, low % self._inner :][:, : high - low].T

    def read_bytes(self, block_rows: int) -> int:
        # The band, the one before, and its chunks as stored and as decoded.
        return 4 * min(whole_bands(block_rows, self.band_rows), self.n_rows) * self.row_bytes


def _step(source: Source) -> int:
    """Return how many places of the second axis are stored together, or 0 if all are."""
    if type(source) is ZarrSource:
        return source.array.chunks[1] if source._edges is None else 0
    if type(source) is Hdf5Source:
        with source._file() as file:
            chunks = file[source.inner].chunks
        return chunks[1] if chunks else _file_step(source) * source.location.is_local
    if type(source) is NpySource and source.location.is_local:
        return int(len(source.row_shape) == 1) if source.fortran else _file_step(source)
    return 0


def _file_step(source: Source) -> int:
    return max(_READ_BYTES * source.row_shape[0] // source.row_bytes, 1)


def _columns(source: Source, places: slice) -> Array:
    """Return all the rows, for a range of the second axis."""
    with reading(source.name, 0, source.n_rows):
        if isinstance(source, ZarrSource):
            return source.array[:, places]
        if isinstance(source, Hdf5Source):
            with source._file() as file:
                return file[source.inner][:, places]
        assert isinstance(source, RawSource)
        return _from_file(source, places)


def _from_file(source: RawSource, places: slice) -> Array:
    n, count = source.n_rows, places.stop - places.start
    place_bytes = source.row_bytes // source.row_shape[0]
    with source.location.open() as file:
        if source.fortran:
            columns = np.empty(count * n, source.dtype)
            read_into(file, source.offset + places.start * n * place_bytes, columns)
            return columns.reshape(count, n).T
        rows = np.empty((n, count * place_bytes // source.dtype.itemsize), source.dtype)
        for i, row in enumerate(rows):
            read_into(file, source.offset + i * source.row_bytes + places.start * place_bytes, row)
        return rows

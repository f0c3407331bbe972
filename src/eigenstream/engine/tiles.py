"""Sources that give the rows of another without holding a whole row of its chunks.

A *tile* is a box of the columns, made of whole chunks. Only the tiles that are wanted are read,
and every other column is 0.
"""

import math
import uuid
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from eigenstream.blocks import Array, Indices, Rows
from eigenstream.data.dask import DaskSource
from eigenstream.data.info import Info
from eigenstream.data.reading import block_ranges, lengths, reading, whole_chunks
from eigenstream.data.source import Box, Source
from eigenstream.data.sparse import SparseSource
from eigenstream.data.views.base import View
from eigenstream.engine.graphs import task_name
from eigenstream.engine.progress import raise_if_stopped
from eigenstream.engine.scratch import Scratch
from eigenstream.errors import InputError


def tiles_of(info: Info, wanted: Array | None, most_chunks: int) -> list[Box]:
    """Return tiles that hold the wanted columns, each a run of chunks along one axis."""
    assert info.chunks is not None
    sizes, shape = info.chunks[1:], info.row_shape
    flags = np.ones(shape, bool) if wanted is None else wanted.reshape(shape)
    for axis, size in enumerate(sizes):
        flags = np.logical_or.reduceat(flags, np.arange(0, shape[axis], size), axis)
    along = max((axis for axis, count in enumerate(flags.shape) if count > 1), default=0)
    lines, tiles = np.moveaxis(flags, along, -1), []
    for place in np.ndindex(lines.shape[:-1]):
        edges = np.flatnonzero(np.diff(lines[place], prepend=False, append=False))
        for start, stop in edges.reshape(-1, 2).tolist():
            for run in block_ranges(start, stop, most_chunks):
                ranges = [(i, i + 1) for i in place]
                ranges.insert(along, run)
                ends = zip(ranges, sizes, shape, strict=True)
                tiles.append(tuple(slice(i * c, min(j * c, n)) for (i, j), c, n in ends))
    return tiles


class _Rechunked(View):
    """The rows of a source, in chunks of another number of rows."""

    def __init__(self, source: Source, chunk_rows: int) -> None:
        super().__init__(source)
        self._describe(chunk_rows=chunk_rows, sequential=False, chunks=None)

    box, boundary, window = Source.box, Source.boundary, Source.window  # type: ignore[assignment]


class Tiled(_Rechunked):
    """Rows put together from tiles. It takes whole stored chunks, unless `box` reads parts."""

    def __init__(self, source: Source, tiles: list[Box], chunk_rows: int) -> None:
        super().__init__(source, chunk_rows)
        assert source.info.chunks is not None
        self._tiles, self._chunk = tiles, source.info.chunks
        sizes = self._chunk[1:]
        padded = [np.prod(-(np.negative(lengths(tile)) // sizes) * sizes) for tile in tiles]
        self._tile_row_bytes = int(max(padded)) * self.dtype.itemsize
        self._row_bytes = int(sum(padded)) * self.dtype.itemsize

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        step = whole_chunks(block_rows, self.info.chunk_rows)
        buffer = np.zeros((min(block_rows, stop - start), *self.row_shape), self.dtype)
        # Parts are read from one row of chunks at a time.
        outer = self._chunk[0] if self.info.chunk_rows < self._chunk[0] else step
        for bounds in block_ranges(start, stop, outer):
            for low, high in block_ranges(*bounds, step):
                parts = self._parts(low, high)
                for i, j in block_ranges(0, high - low, block_rows):
                    yield self._rows(buffer[: j - i], parts, slice(i, j))
                del parts

    def read_bytes(self, block_rows: int) -> int:
        step = whole_chunks(block_rows, self.info.chunk_rows)
        # A masked array has a byte more for each value.
        held = step * self._row_bytes + min(block_rows, self.n_rows) * self.info.row_bytes
        held += held // self.dtype.itemsize * (not self.source.info.in_place)
        return held + self._decoding_bytes(step)

    def _decoding_bytes(self, rows: int) -> int:
        """Return what `box` holds for a tile: its chunks as stored, as decoded, and joined."""
        return (3 if self.source.info.in_place else 5) * rows * self._tile_row_bytes

    def _parts(self, start: int, stop: int) -> list[Array]:
        """Return some rows of each tile."""
        with reading(self.name, start, stop):
            return [self.source.box((slice(start, stop), *tile)) for tile in self._tiles]

    def _rows(self, values: Array, parts: list[Array], rows: slice) -> Array:
        mask = None
        for tile, part in zip(self._tiles, parts, strict=True):
            values[:, *tile] = part[rows]
            if np.ma.getmask(part) is not np.ma.nomask:
                mask = np.zeros(values.shape, bool) if mask is None else mask
                mask[:, *tile] = np.ma.getmaskarray(part)[rows]
        block = values if mask is None else np.ma.MaskedArray(values, mask)
        return block.reshape(len(values), self.width)


class Copied(Tiled):
    """Each stored chunk is decoded once, into a temporary file, from which parts are read."""

    def __init__(self, source: Source, tiles: list[Box], chunk_rows: int, scratch: Scratch) -> None:
        super().__init__(source, tiles, chunk_rows)
        self._scratch, self._token = scratch, uuid.uuid4().hex
        columns = sum(math.prod(lengths(tile)) for tile in tiles)
        scratch.size += self.n_rows * columns * self.dtype.itemsize

    def _decoding_bytes(self, rows: int) -> int:
        return super()._decoding_bytes(self._chunk[0])

    def _parts(self, start: int, stop: int) -> list[Array]:
        number, skip = divmod(start, self._chunk[0])
        keys = [(self._token, number, i) for i in range(len(self._tiles))]
        parts, read = [], self._scratch.read
        for tile, offsets in zip(self._tiles, self._scratch.once(keys, self._copy), strict=True):
            shape = (stop - start, *lengths(tile))
            first = skip * math.prod(shape[1:])
            values = read(offsets[0] + first * self.dtype.itemsize, shape, self.dtype)
            if offsets[1] is not None:
                values = np.ma.MaskedArray(values, read(offsets[1] + first, shape, np.dtype(bool)))
            parts.append(values)
        return parts

    def _copy(self, key: tuple[str, int, int]) -> tuple[int, int | None]:
        """Store one tile of a row of chunks, and return where its values and any mask start."""
        (_, number, i), append = key, self._scratch.append
        start, stop = number * self._chunk[0], min((number + 1) * self._chunk[0], self.n_rows)
        with reading(self.name, start, stop):
            values = self.source.box((slice(start, stop), *self._tiles[i]))
        mask = append(np.ma.getmaskarray(values)) if np.ma.is_masked(values) else None
        return append(np.ma.getdata(values).astype(self.dtype, copy=False)), mask


class SparseCopied(_Rechunked):
    """A sparse matrix that is stored by columns, read by rows through a temporary file.

    Each block of columns is stored with its entries sorted by row. A chunk of rows then takes one
    range of the file from each.
    """

    def __init__(self, source: Source, columns: Source, entries: int, scratch: Scratch) -> None:
        """`columns` is the transpose, and `entries` is about how many to hold at once."""
        assert source.info.entries and columns.info.entries
        # With fewer, the table of where each range lies would take more memory than that saves.
        entries = max(entries, int((columns.info.entries * source.width) ** (2 / 3) / 2))
        super().__init__(source, max(entries // source.info.entries, 1))
        self._columns, self._block_columns = columns, max(entries // columns.info.entries, 1)
        self._scratch, self._token = scratch, uuid.uuid4().hex
        index = np.int32 if max(self.n_rows, self.width) < 2**31 else np.int64
        self._entry = np.dtype([("row", index), ("column", index), ("value", self.dtype)])
        self._most = 2 * entries + self.width
        scratch.size += columns.info.entries * self.width * self._entry.itemsize

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        [(pointers, offsets)] = self._scratch.once([self._token], self._copy)
        for low, end in block_ranges(start, stop, self.info.chunk_rows):
            number = low // self.info.chunk_rows
            while low < end:
                # A chunk that is far fuller than usual is taken in several parts.
                fitting = np.searchsorted(pointers, pointers[low] + self._most, "right") - 1
                high = min(max(int(fitting), low + 1), end)
                rows = self._rows(offsets[:, number : number + 2], low, high)
                yield from SparseSource(rows, self.name, low).read(low, high, block_rows)
                low = high

    def read_bytes(self, block_rows: int) -> int:
        blocks = 2 * self.width // self._block_columns + 2
        tables = 12 * self.n_rows + 16 * blocks * (self.n_rows // self.info.chunk_rows + 2)
        # A block of columns holds at least a whole one.
        copying = self._columns.read_bytes(self._block_columns)
        copying += 2 * (self._most + self.n_rows) * self._entry.itemsize
        return tables + max(copying, 4 * self._most * self._entry.itemsize)

    def _copy(self, _: str) -> tuple[Indices, Indices]:
        """Return the entries before each row, and where each chunk of each block is stored."""
        pointers, first = np.zeros(self.n_rows + 1, np.intp), 0
        edges, offsets = np.r_[: self.n_rows : self.info.chunk_rows, self.n_rows], []
        for block in self._blocks():
            raise_if_stopped()
            rows = block.T.tocsr()
            entries = np.empty(rows.nnz, self._entry)
            entries["row"] = np.repeat(
                np.arange(self.n_rows, dtype=self._entry["row"]), np.diff(rows.indptr)
            )
            entries["column"], entries["value"] = rows.indices, rows.data
            entries["column"] += first
            start = self._scratch.append(entries)
            offsets.append(start + rows.indptr[edges].astype(np.intp) * self._entry.itemsize)
            pointers += rows.indptr
            first += block.shape[0]
        return pointers, np.array(offsets)

    def _blocks(self) -> Iterator[Rows]:
        with reading(self.name, 0, self.n_rows):
            try:
                yield from self._columns.read(0, self.width, self._block_columns)
            except InputError as error:
                # It would name the columns as rows.
                raise error.__cause__ or error from None

    def _rows(self, ranges: Indices, start: int, stop: int) -> Rows:
        parts = [np.empty(0, self._entry)]
        for begin, end in ranges.tolist():
            part = self._scratch.read(begin, ((end - begin) // self._entry.itemsize,), self._entry)
            if stop - start < self.info.chunk_rows:
                part = part[slice(*np.searchsorted(part["row"], (start, stop)))].copy()
            parts.append(part)
        entries = np.concatenate([part.view(np.uint8) for part in parts]).view(self._entry)
        del parts
        places = entries["row"] - start, entries["column"]
        return scipy.sparse.coo_array((entries["value"], places), shape=(stop - start, self.width))


class DaskTiles(View):
    """A Dask array whose blocks are computed one at a time, as if they were stored chunks."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._array = source.info.array
        self._describe(chunks=self._array.chunksize, array=None, lazy=(), held_row_bytes=0)

    def box(self, box: Box) -> Array:
        return self._array[box].compute(scheduler="synchronous")


def rechunked(source: Source, wanted: Array | None, most_chunks: int, chunk_rows: int) -> Source:
    """Return a source as a Dask array in blocks of whole rows, for a cluster to rechunk."""
    array = source.info.array if source.info.lazy else _as_dask(source, wanted, most_chunks)
    blocks = array.rechunk((chunk_rows, *source.row_shape), method="tasks")
    lazy = DaskSource(blocks, source.name)
    lazy.info, lazy.stamp = laid_out(source.info, lazy.info), source.stamp
    return lazy


def laid_out(info: Info, like: Info) -> Info:
    """Return a description of rows that are now read as those of another are."""
    names = ("chunk_rows", "sequential", "lazy", "held_row_bytes")
    return replace(info, chunks=None, array=None, **{name: getattr(like, name) for name in names})


def _as_dask(source: Source, wanted: Array | None, most_chunks: int) -> Any:
    from dask.array.core import Array as DaskArray
    from dask.task_spec import DataNode, Task, TaskRef

    info = source.info
    assert info.chunks is not None
    tiles = tiles_of(info, None, most_chunks if wanted is None else 1)
    axes = [sorted({(tile[i].start, tile[i].stop) for tile in tiles}) for i in range(len(tiles[0]))]
    axes.insert(0, list(block_ranges(0, source.n_rows, info.chunks[0])))
    name, shared = task_name("read"), task_name("source")
    tasks: dict[Hashable, Any] = {shared: DataNode(shared, source)}
    for index in np.ndindex(*map(len, axes)):
        key, box = (name, *index), tuple(slice(*at[i]) for at, i in zip(axes, index, strict=True))
        if wanted is None or wanted.reshape(source.row_shape)[box[1:]].any():
            tasks[key] = Task(key, _box_of, TaskRef(shared), box, _data_producer=True)
        else:
            tasks[key] = Task(key, np.zeros, lengths(box), source.dtype)
    chunks = tuple(tuple(stop - start for start, stop in axis) for axis in axes)
    return DaskArray(tasks, name, chunks, meta=np.empty((0,) * len(axes), source.dtype))


def _box_of(source: Source, box: Box) -> Array:
    with reading(source.name, box[0].start, box[0].stop):
        return source.box(box)

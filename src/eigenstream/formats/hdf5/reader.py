"""HDF5 datasets.

One lock covers all of h5py, so threads never decode in parallel through it. Contiguous data is
therefore read without it, and gzip chunks are only fetched through it, and inflated outside.
"""

import math
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import h5py
import numpy as np

from eigenstream.blocks import Array, Rows
from eigenstream.data.info import Info
from eigenstream.data.readers import codecs
from eigenstream.data.readers.absent_chunks import AbsentChunks, Chunked
from eigenstream.data.readers.chunks import ChunkGrid, Slot
from eigenstream.data.readers.raw import RawSource, read_into
from eigenstream.data.reading import block_ranges, reading, whole_chunks
from eigenstream.data.request import Request
from eigenstream.data.source import Box, Source
from eigenstream.data.stamp import Stamp
from eigenstream.errors import InputError
from eigenstream.formats.hdf5.extents import Extents
from eigenstream.formats.hdf5.files import find_dataset, hdf5_file, limit_text_cache, path_of
from eigenstream.formats.hdf5.storage import datasets_behind, files_behind, mapped_values, unmapped
from eigenstream.io.location import Location

_DEFLATE, _SHUFFLE = h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE
_FEW_CHUNKS = 1024
# h5py's lock. It is private, so if it moves, h5py decodes the chunks itself.
_LOCK: Any = getattr(getattr(h5py, "_objects", None), "phil", None)


class Hdf5Source(Chunked):
    """A dataset, found again at the path `inner` of a file, where it may be a link to another.

    `handle` is the user's own open dataset. It alone serves if there is no `location`.
    """

    def __init__(
        self, dataset: Any, location: Location | None, inner: str | None = None, handle: Any = None
    ) -> None:
        file, reachable = dataset.file, location is not None
        location = location or Location.of("X")
        home = path_of(file) if reachable and location.is_local else None
        self.home = home if home and home.url != location.url else location
        """The file that holds the dataset itself."""
        self.location = self.home if inner is None else location
        self.inner, self._handle = (inner or dataset.name or "").lstrip("/"), handle
        name = (self.location / self.inner).name if reachable else self.inner or "X"
        if not dataset.shape:
            raise InputError(f"{name} holds a single value, not rows.")
        self._filters, self._reachable = _filters(dataset), reachable
        self.raw: RawSource | None = None
        """Reads the values without h5py, if they are contiguous."""
        self.chunk_grid: ChunkGrid | None = None
        """The chunks, if `load` can decode them outside h5py's lock."""
        self._in_runs, self._is_virtual = False, dataset.is_virtual
        # A file that is open for writing is locked against other processes.
        writing = handle is not None and file.mode != "r"
        files = [location] if reachable else []
        if self.home is not location:
            files.append(self.home)
        files += files_behind(dataset, name, self.home)
        self.stamp = Stamp.of(*files, live=writing or file.swmr_mode)
        # An array type, such as "(6,)f8", holds further axes in each item.
        items = dataset.dtype.shape
        self.info = Info(
            name,
            dataset.shape[0],
            dataset.shape[1:] + items,
            dataset.dtype.base,
            chunk_rows=dataset.chunks[0] if dataset.chunks else 1,
            chunks=dataset.chunks and dataset.chunks + items,
            local=writing or not reachable or location.in_process or bool(dataset.external),
        )
        # Counting a few chunks now spares each of many small files a second opening.
        few = not dataset.chunks or (
            location.is_local and math.prod(_counts(dataset)) <= _FEW_CHUNKS
        )
        self._whole = few and _is_whole(dataset)
        if not _stored_as_numpy(dataset):
            return
        if _LOCK and dataset.chunks and self._filters in ([], [_DEFLATE], [_SHUFFLE, _DEFLATE]):
            self.chunk_grid = ChunkGrid(dataset.shape, dataset.chunks, self.dtype)
            self._describe(in_place=location.is_local)
            # Versions of HDF5 disagree on whether a chunk's offset counts a user block.
            plain = location.is_local and not (self._filters or file.userblock_size)
            self._describe(sliceable=plain and not (self.info.local or file.swmr_mode))
            self._in_runs = self.info.sliceable and dataset.ndim == 1 and not few
        elif reachable and dataset.id.get_storage_size() and dataset.id.get_offset() is not None:
            offset = dataset.id.get_offset()
            self.raw = RawSource(self.home, offset, dataset.shape, self.dtype, name=name)
            self._describe(chunks=self.raw.info.chunks)

    @classmethod
    def of(cls, dataset: Any) -> "Hdf5Source":
        """Return the source for a dataset that the user has open."""
        if not dataset:
            raise InputError("The HDF5 dataset's file is closed. Give its path, or keep it open.")
        if dataset.file.mode != "r":
            dataset.file.flush()
        return cls(dataset, path_of(dataset.file) if dataset.name else None, handle=dataset)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_handle": None}

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        if self.raw is not None:
            yield from self.raw.read(start, stop, block_rows)
            return
        if self._in_runs and self._extents is not None:
            yield from self._extents.read(self.name, self.home, start, stop, block_rows)
            return
        with self._file() as file:
            dataset = self.dataset_in(file)
            if self.chunk_grid is not None:
                load = partial(self.load, dataset, self.chunk_grid)
                yield from self.chunk_grid.read(self.name, load, start, stop, block_rows)
                return
            if self.dtype.hasobject and not self._handle:
                limit_text_cache(file)
            rows = whole_chunks(block_rows, self.info.chunk_rows)
            for low, high in block_ranges(start, stop, rows):
                with reading(self.name, low, high):
                    block = self._decoded(dataset, low, high)
                yield block.reshape(high - low, self.width)

    def read_bytes(self, block_rows: int) -> int:
        if self.chunk_grid is not None:
            return self.chunk_grid.read_bytes(block_rows) + 3 * self.chunk_grid.chunk_bytes
        if self.raw is not None:
            return self.raw.read_bytes(block_rows)
        return 4 * whole_chunks(block_rows, self.info.chunk_rows) * self.info.row_bytes

    def box(self, box: Box) -> Array:
        if self.raw is not None:
            return self.raw.box(box)
        with self._file() as file:
            dataset = self.dataset_in(file)
            if self.chunk_grid is None:
                return values_in(dataset, box)
            load, part = (
                partial(self.load, dataset, self.chunk_grid),
                partial(self._load_part, dataset),
            )
            return self.chunk_grid.box(self.name, load, box, part if self.info.sliceable else None)

    def sibling(self, name: str) -> Source:
        near = posixpath.join(posixpath.dirname(self.inner), name)
        with self._file() as file:
            inner = name if near not in file and name in file else near
            if self._handle and isinstance(file.get(inner), h5py.Dataset):
                return Hdf5Source.of(file[inner])
            dataset, inner = find_dataset(file, self.location, inner, Request(labels=True))
            return Hdf5Source(dataset, self.location, inner)

    def warnings(self) -> list[str]:
        found = super().warnings()
        if not self._is_virtual:
            return found
        with self._file() as file:
            dataset = self.dataset_in(file)
            for place, inner, all_used in datasets_behind(dataset, self.name, self.home):
                if not _is_whole(inner):
                    part = Hdf5Source(inner, place, inner.name, inner)
                    # Of a dataset that is used in part, it may be the rest that is absent.
                    part.matrix = self.matrix if all_used else None
                    found += part.warnings()
        return found

    def survey(self) -> tuple[str, Any] | None:
        if self._whole:
            return None
        with self._file() as file, reading(self.name, 0, self.n_rows):
            dataset = self.dataset_in(file)
            if dataset.is_virtual:
                absent = unmapped(dataset, self.first_axis)
            elif _is_whole(dataset):
                return None
            else:
                rows = self.info.chunk_rows if dataset.chunks else self.n_rows
                stored = ((corner[0] // rows, 1) for corner in _corners(dataset))
                gaps = AbsentChunks.of(_counts(dataset), stored)
                absent = gaps.describe(
                    lambda index: min(index * rows, self.n_rows), self.first_axis
                )
            return (absent, dataset.fillvalue) if absent else None

    def stored_values(self) -> Iterator[Array]:
        with self._file() as file:
            dataset = self.dataset_in(file)
            if dataset.is_virtual:
                yield from mapped_values(dataset)
            for corner in _corners(dataset):
                yield dataset[tuple(map(slice, corner, np.add(corner, dataset.chunks)))]

    def dataset_in(self, file: Any) -> Any:
        return self._handle or file[self.inner]

    def _decoded(self, dataset: Any, start: int, stop: int) -> Array:
        try:
            return dataset[start:stop]
        except OSError:
            plist = dataset.id.get_create_plist()
            for code, *_, label in map(plist.get_filter, range(plist.get_nfilters())):
                if not h5py.h5z.filter_avail(code):
                    name = label.decode(errors="replace").split(";")[0] or "unnamed"
                    raise InputError(
                        f"{self.name}: rows {start:,} to {stop - 1:,} need the HDF5 filter {code} "
                        f"({name}), which is not installed. Run pip install hdf5plugin wherever "
                        "the file is read, or set HDF5_PLUGIN_PATH."
                    ) from None
            raise

    @contextmanager
    def _file(self) -> Iterator[Any]:
        if self._handle:
            yield self._handle.file
        elif not self._reachable:
            raise InputError(f"The file of {self.name} is closed. Keep it open until it is read.")
        else:
            with hdf5_file(self.location) as file:
                yield file

    @cached_property
    def _extents(self) -> Extents | None:
        with self._file() as file, reading(self.name, 0, self.n_rows):
            return Extents.of(self.dataset_in(file))

    @cached_property
    def _offsets(self) -> dict[tuple[int, ...], int]:
        """Where each stored chunk starts in the file, by its index."""
        found: dict[tuple[int, ...], int] = {}
        with self._file() as file:
            sizes = (dataset := self.dataset_in(file)).chunks

            def note(chunk: Any) -> None:
                found[tuple(map(int.__floordiv__, chunk.chunk_offset, sizes))] = chunk.byte_offset

            dataset.id.chunk_iter(note)
        return found

    def _load_part(self, dataset: Any, skip: int, slots: list[Slot]) -> None:
        with self.home.open() as file:
            for index, slot in slots:
                if (offset := self._offsets.get(index)) is None:
                    slot[...] = dataset.fillvalue
                else:
                    read_into(file, offset + skip, slot.reshape(-1))

    def load(self, dataset: Any, grid: ChunkGrid, slots: list[Slot]) -> None:
        for index, slot in slots:
            corner = tuple(i * size for i, size in zip(index, grid.chunk, strict=True))
            skipped, stored = _stored_chunk(dataset, corner)
            # h5py tells an unwritten chunk, which it fills, from one that cannot be read. It also
            # knows whether a chunk at the edge was left unfiltered, of which the chunk has no mark.
            if stored is None or (self._filters and len(stored) == slot.nbytes):
                values = dataset[tuple(map(slice, corner, np.add(corner, grid.chunk)))]
                slot[tuple(map(slice, values.shape))] = values
                continue
            used = [code for i, code in enumerate(self._filters) if not skipped >> i & 1]
            out = slot.reshape(-1).view(np.uint8)
            (codecs.zlib if _DEFLATE in used else codecs.plain)(stored, out)
            if _SHUFFLE in used:
                codecs.unshuffle(out.copy(), out, self.dtype.itemsize)


def values_in(dataset: Any, box: Box) -> Array:
    """Return a box of a dataset, whose last axes may be those of an array type."""
    return dataset[box[: dataset.ndim]][..., *box[dataset.ndim :]]


def _stored_chunk(dataset: Any, corner: tuple[int, ...]) -> tuple[int, bytes | None]:
    """Return which filters a chunk skipped, and its bytes if they can be had."""
    try:
        with _LOCK:  # Before h5py 3.16, this call alone does not take it.
            return dataset.id.read_direct_chunk(corner)
    except (PermissionError, ConnectionError):
        raise
    except (OSError, RuntimeError):
        return 0, None


def _filters(dataset: Any) -> list[int]:
    plist = dataset.id.get_create_plist()
    return [plist.get_filter(i)[0] for i in range(plist.get_nfilters())]


def _counts(dataset: Any) -> tuple[int, ...]:
    """Return the number of chunks along each axis. A contiguous dataset is one chunk."""
    if not dataset.chunks:
        return (1,)
    return ChunkGrid(dataset.shape, dataset.chunks, dataset.dtype).counts


def _corners(dataset: Any) -> list[tuple[int, ...]]:
    """Return where each stored chunk starts."""
    corners = list[tuple[int, ...]]()
    if dataset.chunks:
        dataset.id.chunk_iter(lambda chunk: corners.append(chunk.chunk_offset))
    return corners


def _is_whole(dataset: Any) -> bool:
    """Return whether something was written to every chunk. A virtual dataset has none."""
    if dataset.chunks:
        return bool(dataset.id.get_num_chunks() >= math.prod(_counts(dataset)))
    return bool(not dataset.size or (dataset.id.get_storage_size() and not dataset.is_virtual))


def _stored_as_numpy(dataset: Any) -> bool:
    """Return whether the stored bytes are those of the NumPy type, with nothing to convert."""
    plain = dataset.dtype.kind in "biuf" and dataset.size and not dataset.is_virtual
    return bool(plain) and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True)

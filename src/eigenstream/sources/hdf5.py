"""HDF5 datasets.

One lock covers all of h5py, so threads never decode in parallel through it. Contiguous data is
therefore read without it, and gzip chunks are only fetched through it, and inflated outside.
"""

import posixpath
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import Any

import h5py
import numpy as np

from eigenstream.arrays import Rows
from eigenstream.errors import InputError
from eigenstream.sources import codecs
from eigenstream.sources.base import (
    Request,
    Source,
    no_such,
    only_array,
    reading,
    refuse_options,
    spans,
    whole_bands,
)
from eigenstream.sources.chunks import ChunkGrid, Slot
from eigenstream.sources.location import Location
from eigenstream.sources.raw import RawSource

_MAGIC = b"\x89HDF\r\n\x1a\n"
_DEFLATE, _SHUFFLE = h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE


@contextmanager
def hdf5_file(location: Location) -> Iterator[Any]:
    """Open an HDF5 file for reading, with the filters of hdf5plugin if that is installed."""
    with suppress(ImportError):
        import_module("hdf5plugin")
    with ExitStack() as stack:
        try:
            target = location.path if location.is_local else stack.enter_context(location.open())
            # Bands are read whole and once, so a chunk cache would only cost memory.
            file = stack.enter_context(h5py.File(target, "r", rdcc_nbytes=0))
        except OSError as error:
            locked = isinstance(error, BlockingIOError)
            remedy = (
                "Close it in the program that writes it" if locked else "Copy or write it again"
            )
            raise InputError(f"{location.name} cannot be opened ({error}). {remedy}.") from error
        yield file


class Hdf5Source(Source):
    """A dataset, found again by its file and name. `handle` is the user's own open dataset."""

    def __init__(self, dataset: Any, location: Location, handle: Any = None) -> None:
        self.location, self.inner, self._handle = location, dataset.name.lstrip("/"), handle
        self.name, self.paths = (location / self.inner).name, (location.url,)
        if not dataset.shape:
            raise InputError(f"{self.name} holds a single value, not rows.")
        self.n_rows, self.row_shape, self.dtype = dataset.shape[0], dataset.shape[1:], dataset.dtype
        self.band_rows = dataset.chunks[0] if dataset.chunks else 1
        plist = dataset.id.get_create_plist()
        self._filters = [plist.get_filter(i)[0] for i in range(plist.get_nfilters())]
        self._raw: RawSource | None = None
        self._grid: ChunkGrid | None = None
        on_disk = handle is None or (handle.file.driver == "sec2" and location.exists())
        # A file that is open for writing is locked against other processes.
        self.local = not on_disk or (handle is not None and handle.file.mode != "r")
        if not _stored_as_numpy(dataset):
            return
        if dataset.chunks and self._filters in ([], [_DEFLATE], [_SHUFFLE, _DEFLATE]):
            self._grid = ChunkGrid(dataset.shape, dataset.chunks, self.dtype)
        elif on_disk and dataset.id.get_storage_size() and dataset.id.get_offset() is not None:
            self._raw = RawSource(location, dataset.id.get_offset(), dataset.shape, self.dtype)
            self._raw.name = self.name

    @classmethod
    def of(cls, dataset: Any) -> "Hdf5Source":
        """Return the source for a dataset that the user has open."""
        if not dataset:
            raise InputError("The HDF5 dataset's file is closed. Give its path, or keep it open.")
        if dataset.file.mode != "r":
            dataset.file.flush()
        return cls(dataset, Location.of(dataset.file.filename), dataset)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_handle": None}

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        if self._raw is not None:
            yield from self._raw.read(start, stop, block_rows)
            return
        with self._file() as file:
            dataset = file[self.inner]
            if self._grid is not None:
                load = partial(self._load, dataset, self._grid)
                yield from self._grid.read(self.name, load, start, stop, block_rows)
                return
            for low, high in spans(start, stop, whole_bands(block_rows, self.band_rows)):
                with reading(self.name, low, high):
                    block = dataset[low:high]
                yield block.reshape(high - low, self.width)

    def read_bytes(self, block_rows: int) -> int:
        if self._grid is not None:
            return self._grid.read_bytes(block_rows) + 3 * self._grid.chunk_bytes
        if self._raw is not None:
            return self._raw.read_bytes(block_rows)
        return 4 * whole_bands(block_rows, self.band_rows) * self.row_bytes

    def beside(self, name: str) -> Source:
        near = posixpath.join(posixpath.dirname(self.inner), name)
        with self._file() as file:
            inner = name if near not in file and name in file else near
            if self._handle and isinstance(file.get(inner), h5py.Dataset):
                return Hdf5Source.of(file[inner])
            return _member(file, self.location, inner, Request(labels=True))

    @contextmanager
    def _file(self) -> Iterator[Any]:
        if self._handle:
            yield self._handle.file
        else:
            with hdf5_file(self.location) as file:
                yield file

    def _load(self, dataset: Any, grid: ChunkGrid, slots: list[Slot]) -> None:
        for index, slot in slots:
            corner = tuple(i * size for i, size in zip(index, grid.chunk, strict=True))
            try:
                skipped, stored = dataset.id.read_direct_chunk(corner)
            except (OSError, RuntimeError):
                if dataset.id.get_chunk_info_by_coord(corner).byte_offset is not None:
                    raise
                slot[...] = dataset.fillvalue
                continue
            used = [code for i, code in enumerate(self._filters) if not skipped >> i & 1]
            out = slot.reshape(-1).view(np.uint8)
            (codecs.zlib if _DEFLATE in used else codecs.plain)(stored, out)
            if _SHUFFLE in used:
                codecs.unshuffle(out.copy(), out, self.dtype.itemsize)


def _stored_as_numpy(dataset: Any) -> bool:
    """Return whether the stored bytes are those of the NumPy type, with nothing to convert."""
    plain = dataset.dtype.kind in "biuf" and dataset.size and not dataset.is_virtual
    return bool(plain) and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True)


def claims(location: Location, head: bytes | None) -> bool:
    return head is not None and any(head.startswith(_MAGIC, at) for at in (0, 512, 1024, 2048))


def from_object(data: Any, request: Request, name: str) -> Source | None:
    if not isinstance(data, h5py.Dataset):
        return None
    refuse_options(name, request)
    return Hdf5Source.of(data)


def open_file(location: Location, inner: str, request: Request) -> Source:
    """Return the dataset `inner` of a file, or its only matrix."""
    refuse_options(location.name, request)
    with hdf5_file(location) as file:
        return _member(file, location, inner, request)


def _member(file: Any, location: Location, inner: str, request: Request) -> Source:
    node = file.get(inner or "/")
    if not isinstance(node, h5py.Dataset | h5py.Group):
        raise no_such(location.name, inner, list(_shapes(file)))
    if isinstance(node, h5py.Group):
        node = node[only_array((location / inner).name, _shapes(node), request)]
    linked = node.file.filename != file.filename
    return Hdf5Source(node, Location.of(node.file.filename) if linked else location)


def _shapes(group: Any) -> dict[str, tuple[int, ...]]:
    shapes = {}

    def note(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset):
            shapes[name] = node.shape or ()

    group.visititems(note)
    return shapes

"""Zarr arrays, v2 and v3."""

import posixpath
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import zarr
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, StorePath

from eigenstream.arrays import Rows
from eigenstream.errors import InputError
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
from eigenstream.sources.location import Location
from eigenstream.sources.zarr_chunks import ChunkLoader, layout_of


class ZarrSource(Source):
    """An array, read by the fast path if that covers it and by zarr-python if not."""

    def __init__(self, array: Any, name: str) -> None:
        if not array.ndim:
            raise InputError(f"{name} holds a single value, not rows.")
        self.array, self.name, self.layout = array, name, layout_of(array)
        self.n_rows, self.row_shape = array.shape[0], array.shape[1:]
        self.dtype = np.dtype(array.dtype)
        self._edges = _irregular_edges(array)
        self.band_rows = array.chunks[0] if self._edges is None else int(np.diff(self._edges).max())
        root = _root_of(array.store)
        self.local = root is None or root.startswith("memory://")
        self.paths = () if root is None else (posixpath.join(root, array.path).rstrip("/"),)

    @classmethod
    def of(cls, array: Any) -> "ZarrSource":
        """Return the source for an open array, whose metadata may be stale and is read again."""
        root = _root_of(array.store)
        name = "X" if root is None else posixpath.join(root, array.path).rstrip("/")
        store = LocalStore(root, read_only=True) if type(array.store) is LocalStore else array.store
        fresh = _node(store, name, array.path)
        return cls(array if fresh is None else fresh, name)

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        if self.layout is None:
            return self._read_plainly(start, stop, block_rows)
        load = ChunkLoader(self.array, self.layout)
        return self.layout.grid.read(self.name, load, start, stop, block_rows)

    def read_bytes(self, block_rows: int) -> int:
        if self.layout is None:
            return 4 * whole_bands(block_rows, self.band_rows) * self.row_bytes
        grid = self.layout.grid
        on_disk = type(self.array.store) is LocalStore
        return grid.read_bytes(block_rows) * (2 - on_disk) + 2 * grid.chunk_bytes

    def boundary(self, row: int) -> int:
        if self._edges is None:
            return super().boundary(row)
        return int(self._edges[np.searchsorted(self._edges, min(row, self.n_rows))])

    def beside(self, name: str) -> Source:
        inner = posixpath.dirname(self.array.path)
        container = self.name.removesuffix(self.array.path).rstrip("/")
        if not self.array.path:
            return super().beside(name)
        return _member(self.array.store, container, posixpath.join(inner, name), Request(True))

    def _read_plainly(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        step = whole_bands(block_rows, self.band_rows)
        ranges = spans(start, stop, step)
        if self._edges is not None:
            ranges = pairwise(np.unique(np.clip(self._edges, start, stop)).tolist())
        for low, high in ranges:
            with reading(self.name, low, high):
                block = self.array[low:high]
            yield block.reshape(high - low, self.width)


def _irregular_edges(array: Any) -> Any:
    """Return the first row of each band, and the row count, if chunks vary in size."""
    grid = array.metadata.to_dict().get("chunk_grid", {"name": "regular"})
    regular = grid["name"] == "regular"
    return None if regular else np.array([0, *accumulate(array.read_chunk_sizes[0])])


def _root_of(store: Any) -> str | None:
    if isinstance(store, LocalStore):
        return str(store.root.resolve())
    return store.fs.unstrip_protocol(store.path) if isinstance(store, FsspecStore) else None


def is_store(location: Location) -> bool:
    """Return whether a folder is a Zarr array or group."""
    return any((location / name).exists() for name in ("zarr.json", ".zarray", ".zgroup"))


def store_at(location: Location, read_only: bool = True) -> Any:
    """Return the Zarr store at a location."""
    if location.is_local:
        return LocalStore(location.path, read_only=read_only)
    return FsspecStore.from_mapper(location.fs.get_mapper(location.path), read_only=read_only)


def claims(location: Location, head: bytes | None) -> bool:
    return head is None and is_store(location)


def from_object(data: Any, request: Request, name: str) -> Source | None:
    if not isinstance(data, zarr.Array):
        return None
    refuse_options(name, request)
    return ZarrSource.of(data)


def open_file(location: Location, inner: str, request: Request) -> Source:
    """Return the array `inner` of a store, or its only matrix."""
    refuse_options(location.name, request)
    return _member(store_at(location), location.name, inner, request)


def _member(store: Any, container: str, inner: str, request: Request) -> Source:
    node = _node(store, container, inner)
    if node is None:
        raise no_such(container, inner, list(_shapes(_node(store, container, ""))))
    name = posixpath.join(container, inner).rstrip("/")
    if isinstance(node, zarr.Group):
        child = only_array(name, _shapes(node), request)
        node, name = node[child], f"{name}/{child}"
    return ZarrSource(node, name)


def _node(store: Any, container: str, inner: str) -> Any:
    """Return an array or group from its own metadata: the consolidated copy may be stale."""
    path = StorePath(store, inner)
    try:
        try:
            return zarr.Array(sync(zarr.AsyncArray.open(path, zarr_format=None)))
        except (FileNotFoundError, zarr.errors.NodeTypeValidationError):
            opening = zarr.AsyncGroup.open(path, zarr_format=None, use_consolidated=False)
            return zarr.Group(sync(opening))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(
            f"{container}: the metadata of {inner or 'the store'} cannot be read ({error}). "
            "Copy or write the store again."
        ) from error


def _shapes(node: Any) -> dict[str, tuple[int, ...]]:
    if not isinstance(node, zarr.Group):
        return {}
    members = sorted(node.members(max_depth=None), key=lambda member: member[0])
    return {name: it.shape for name, it in members if isinstance(it, zarr.Array)}

"""MATLAB's .mat files. Version 7.3 is HDF5 with the axes reversed; older ones are read whole."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import h5py
import numpy as np

from eigenstream.blocks import Array, Rows
from eigenstream.data.info import Info
from eigenstream.data.memory import MemorySource
from eigenstream.data.readers.absent_chunks import as_matrix
from eigenstream.data.readers.chunks import ChunkGrid, Slot
from eigenstream.data.readers.raw import RawSource
from eigenstream.data.readers.stored_sparse import StoredCsc
from eigenstream.data.reading import block_ranges, reading, whole_chunks
from eigenstream.data.request import Request, no_such, only_array
from eigenstream.data.source import Box, Source
from eigenstream.data.stamp import Stamp
from eigenstream.errors import InputError
from eigenstream.formats.hdf5.files import hdf5_file
from eigenstream.formats.hdf5.reader import Hdf5Source
from eigenstream.formats.matlab import old
from eigenstream.formats.matlab.old import NUMBERS, TO_ROWS, require_usable, usable_shape
from eigenstream.io.location import Location

_VERSION_7_3 = b"\0\2IM"
# What the open file and the lists of its chunks take.
_FILE_BYTES = 2**18
_CELL_BYTES = 400


class _Beside:
    """Finds labels in the same file, and first in the same struct."""

    location: Location
    inner: str

    def sibling(self, name: str) -> Source:
        with hdf5_file(self.location) as file:
            near = posixpath.join(posixpath.dirname(self.inner), name)
            return _variable(
                file, self.location, near if near in file else name, Request(labels=True)
            )


class _Dense(_Beside, Source):
    """A dataset read in MATLAB's order, as an array of `shape`."""

    def __init__(self, dataset: Any, location: Location, shape: tuple[int, ...]) -> None:
        self.values = stored = Hdf5Source(dataset, location)
        stored.first_axis = "columns"
        self.location, self.inner, self.stamp = location, stored.inner, stored.stamp
        self.info = Info(stored.name, shape[0], shape[1:], stored.dtype)
        self._plain: Source | None = None
        self._grid: ChunkGrid | None = None
        if self.n_rows != dataset.shape[-1]:
            # A row of labels is stored as a column.
            self._plain = stored
        elif stored.raw is not None:
            self._plain = RawSource(location, stored.raw.offset, shape, self.dtype, True, self.name)
        elif stored.chunk_grid is not None and dataset.ndim == 2:
            self._grid = ChunkGrid(dataset.shape[::-1], dataset.chunks[::-1], self.dtype, True)
        chunk_rows = self._plain.info.chunk_rows if self._plain else (dataset.chunks or (1,))[-1]
        chunks = (dataset.chunks or (1,) * dataset.ndim)[::-1]
        self._describe(chunk_rows=chunk_rows, chunks=None if self._plain is stored else chunks)

    def box(self, box: Box) -> Array:
        return super().box(box) if self.info.chunks is None else self.values.box(box[::-1]).T

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        if self._plain is not None:
            yield from self._plain.read(start, stop, block_rows)
            return
        with hdf5_file(self.location) as file:
            dataset = self.values.dataset_in(file)
            if self._grid is not None:
                load = partial(self._load, dataset)
                yield from self._grid.read(self.name, load, start, stop, block_rows)
                return
            rows = whole_chunks(block_rows, self.info.chunk_rows)
            for low, high in block_ranges(start, stop, rows):
                with reading(self.name, low, high):
                    block = dataset[..., low:high].T
                yield block.reshape(high - low, self.width)

    def read_bytes(self, block_rows: int) -> int:
        if self._plain is not None:
            return self._plain.read_bytes(block_rows)
        if self._grid is not None:
            return self._grid.read_bytes(block_rows) + 3 * self._grid.chunk_bytes + _FILE_BYTES
        return 4 * whole_chunks(block_rows, self.info.chunk_rows) * self.info.row_bytes

    def warnings(self) -> list[str]:
        return self.values.warnings()

    def _load(self, dataset: Any, slots: list[Slot]) -> None:
        assert self.values.chunk_grid is not None
        self.values.load(dataset, self.values.chunk_grid, [(at[::-1], slot) for at, slot in slots])


class _Texts(Source):
    """Labels from the rows of a character matrix, or from a cell array."""

    def __init__(self, stored: _Dense) -> None:
        self._stored, self.stamp = stored, stored.stamp
        self.info = replace(stored.info, row_shape=(), dtype=np.dtype(object), chunks=None)

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        with hdf5_file(self._stored.location) as file:
            for block in self._stored.read(start, stop, block_rows):
                with reading(self.name, start, start + len(block)):
                    if block.dtype.hasobject:
                        labels = [_cell(file[reference]) for reference in block[:, 0]]
                    else:
                        labels = [_text(row).rstrip(" ") for row in block]
                yield np.array(labels, object)[:, None]
                start += len(block)

    def read_bytes(self, block_rows: int) -> int:
        return self._stored.read_bytes(block_rows) + _CELL_BYTES * max(
            block_rows, self.info.chunk_rows
        )


def _cell(node: Any) -> Any:
    """Return the text or the one number in a cell, or None if it is empty."""
    if _is_empty(node):
        return None
    kind = _class_of(node)
    if kind == "char" and node.shape[1:] == (1,):
        return _text(node[()])
    if kind in NUMBERS and node.size == 1:
        return node[()].item()
    raise InputError(f"A cell holds a {kind} array. Give one text or number in each cell.")


def _text(codes: Any) -> str:
    return codes.astype("<u2").tobytes().decode("utf-16-le", "backslashreplace")


class _Sparse(_Beside, StoredCsc):
    padded = True

    def __init__(self, group: Any, location: Location) -> None:
        self.location, self.inner = location, group.name.lstrip("/")
        # A matrix of zeros has neither values nor row numbers.
        empty = MemorySource(np.empty(0, np.int32))
        parts = [
            Hdf5Source(group[part], location) if part in group else empty
            for part in ("data", "ir", "jc")
        ]
        n, d = _shape_of(group)
        super().__init__((location / self.inner).name, (n, d), *parts, conversion=TO_ROWS)
        self.stamp = Stamp.of(location)


def claims(location: Location, head: bytes | None) -> bool:
    if head is None:
        return False
    # Version 4 has no mark of its own, and other HDF5 files are sometimes called .mat.
    marked = head.startswith(b"MATLAB ") and (head[126:128] in (b"IM", b"MI"))
    return marked or (location.suffix == ".mat" and 0 in head[:4])


def open_file(location: Location, inner: str, request: Request) -> Source:
    """Return the variable `inner`, which may be a field of a struct, or the only matrix."""
    with location.open() as stream:
        if stream.read(128)[124:] != _VERSION_7_3:
            return old.variable(location, inner, request)
    with hdf5_file(location) as file:
        return _variable(file, location, inner, request)


def _variable(file: Any, location: Location, inner: str, request: Request) -> Source:
    inner = inner.replace(".", "/")
    node = file.get(inner or "/")
    if node is None:
        raise no_such(location.name, inner, list(_variables(file)))
    if not inner or _class_of(node) == "struct":
        held = {
            key: usable_shape(_class_of(variable), _shape_of(variable))
            for key, variable in _variables(node).items()
        }
        node = node[only_array((location / inner).name, held, request)]
    kind, shape = _class_of(node), _shape_of(node)
    shape = require_usable((location / node.name.lstrip("/")).name, kind, shape, request)
    if kind == "sparse":
        return as_matrix(_Sparse(node, location), request)
    source = _Dense(node, location, shape)
    return _Texts(source) if kind in ("char", "cell") else as_matrix(source, request)


def _variables(group: Any) -> dict[str, Any]:
    """Return the variables by name, with each struct replaced by its fields."""
    found: dict[str, Any] = {}
    for key, node in group.items():
        if _class_of(node) == "struct" and isinstance(node, h5py.Group):
            found |= {f"{key}/{field}": variable for field, variable in _variables(node).items()}
        elif not key.startswith("#"):
            found[key] = node
    return found


def _class_of(node: Any) -> str:
    if isinstance(node, h5py.Dataset) and node.dtype.names == ("real", "imag"):
        return "complex"
    if "MATLAB_sparse" in node.attrs:
        return "complex" if "data" in node and node["data"].dtype.names else "sparse"
    # The fields of an array of structs are references, with no class of their own.
    return np.bytes_(node.attrs.get("MATLAB_class", "struct array")).decode()


def _shape_of(node: Any) -> tuple[int, ...]:
    """Return the size of a variable, as MATLAB gives it."""
    if "MATLAB_sparse" in node.attrs:
        return int(np.ravel(node.attrs["MATLAB_sparse"])[0]), len(node["jc"]) - 1
    return (0, 0) if _is_empty(node) else getattr(node, "shape", (1, 1))[::-1]


def _is_empty(node: Any) -> bool:
    # An empty array is stored as the list of its dimensions.
    return bool(node.attrs.get("MATLAB_empty", 0))

"""MATLAB files before version 7.3, which are read whole, and the rules that all versions share."""

import re
import struct
import zlib
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from scipy.io import loadmat, whosmat
from scipy.io.matlab import MatReadError, matfile_version
from scipy.sparse import issparse

from eigenstream.blocks import Array, Rows
from eigenstream.data.info import Info
from eigenstream.data.reading import block_ranges, reading
from eigenstream.data.request import Request, no_such, only_array
from eigenstream.data.source import Source
from eigenstream.data.sparse import SparseSource
from eigenstream.data.stamp import Stamp
from eigenstream.errors import InputError
from eigenstream.formats.damage import refusing_damage
from eigenstream.io.location import Location

_INTEGERS = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]
NUMBERS = {"double": "f8", "single": "f4", "logical": "u1"} | {name: name for name in _INTEGERS}
"""The NumPy type of each class of number."""

_USABLE = (*NUMBERS, "sparse", "char", "cell")
TO_ROWS = "Or save its rows in several files, and give them all, as in part*.mat/X."
_TO_HDF5 = "Or convert it in MATLAB, with save(file, name, '-v7.3')."
_DAMAGE = (MatReadError, ValueError, TypeError, LookupError, struct.error, zlib.error)
_COMPRESSED, _OPAQUE, _COMPLEX = 15, 17, 0x800
_CLASSES = {1: "cell", 2: "struct", 4: "char", 5: "sparse", 6: "double", 7: "single"}
_CLASSES |= dict(enumerate(_INTEGERS, 8))
# SciPy inflates 128 kB at a time, which can grow a thousandfold, and holds up to three such blocks.
_INFLATED_BYTES = 3 * 1032 * 2**17


def usable_shape(kind: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape of a variable as a matrix or as a vector, or () if it can be neither."""
    long = tuple(length for length in shape if length > 1)
    if 0 in shape or kind not in _USABLE:
        return ()
    if kind == "char":
        return shape[:1] if shape[0] > 1 else ()
    return () if kind == "cell" and len(long) != 1 else long


def require_usable(
    name: str, kind: str, shape: tuple[int, ...], request: Request
) -> tuple[int, ...]:
    """Return the shape to read a variable in, having refused one that cannot serve."""
    if kind not in _USABLE:
        remedy = {
            "complex": "Give the real and imaginary parts as separate columns",
            "struct": "Save its fields as variables, with save(file, '-struct', name)",
        }.get(kind, "Save a matrix of numbers, or labels as cellstr(labels)")
        raise InputError(f"{name} is a MATLAB {kind} value, which cannot be read. {remedy}.")
    if 0 in shape:
        raise InputError(f"{name} is empty. Give a variable that has rows.")
    if kind == "sparse" and request.labels:
        raise InputError(f"{name} is sparse. Save full(labels).")
    vector = len(shape) == 2 and 1 in shape
    if kind == "cell" and not vector:
        raise InputError(f"{name} is a cell matrix. Save cell2mat of it, or one cell for each row.")
    is_labels = kind == "cell" or (request.labels and kind != "char")
    return (max(shape),) if vector and is_labels else shape


class OldVariable(Source):
    """A variable that takes `stored` bytes once inflated."""

    def __init__(
        self, location: Location, key: str, kind: str, shape: tuple[int, ...], stored: int
    ) -> None:
        self._location, self._key, self._kind, self._stored = location, key, kind, stored
        self.stamp, sparse = Stamp.of(location), kind == "sparse"
        self.info = Info(
            (location / key).name,
            shape[0],
            () if kind == "char" else shape[1:],
            np.dtype("f8" if sparse else NUMBERS.get(kind, object)),
            entries=shape[1] if sparse else None,
            chunk_rows=shape[0],
            sequential=True,
        )
        self._conversion = TO_ROWS if sparse else _TO_HDF5

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        with reading(self.name, 0, self.n_rows), self._location.open() as file:
            # mat_dtype=True would make a second copy, and drop an imaginary part.
            value = loadmat(file, variable_names=[self._key], spmatrix=False)[self._key]
        if value.dtype.kind == "c":
            require_usable(self.name, "complex", value.shape, Request())
        if issparse(value):
            yield from SparseSource(value, self.name).read(start, stop, block_rows)
            return
        value = value.reshape(self.n_rows, *self.row_shape)
        for low, high in block_ranges(start, stop, block_rows):
            yield self._block(value[low:high]).reshape(high - low, self.width)

    def read_bytes(self, block_rows: int) -> int:
        copies = {"sparse": 5, "cell": 10, "char": 10}.get(self._kind, 1)
        inflating = min(3 * self._stored, _INFLATED_BYTES)
        block = 0 if self.info.sparse else 2 * min(block_rows, self.n_rows) * self.info.row_bytes
        return copies * self._stored + inflating + block

    def sibling(self, name: str) -> Source:
        return variable(self._location, name, Request(labels=True))

    def _block(self, values: Array) -> Array:
        if self._kind == "char":
            return np.strings.rstrip(values, " ").astype(object)
        if self._kind != "cell":
            # MATLAB stores whole numbers in the smallest type that holds them.
            return values.astype(self.dtype, copy=False)
        if any(cell.size > 1 or cell.dtype.kind not in "biufU" for cell in values):
            raise InputError(
                f"{self.name} has a cell with an array. Give one text or number in each."
            )
        return np.array([cell.item() if cell.size else None for cell in values], object)


def variable(location: Location, key: str, request: Request) -> Source:
    """Return the variable `key`, or the only one that can serve."""
    with refusing_damage(location.name, *_DAMAGE), location.open() as file:
        listed = {name: facts for name, *facts in _listed(file) if name}
    held = {name: usable_shape(kind, shape) for name, (kind, shape, _) in listed.items()}
    # A field of a struct is refused as the struct is.
    key = re.split("[./]", key or only_array(location.name, held, request))[0]
    if key not in listed:
        raise no_such(location.name, key, list(listed))
    kind, shape, stored = listed[key]
    shape = require_usable((location / key).name, kind, shape, request)
    return OldVariable(location, key, kind, shape, stored)


def _listed(file: IO[bytes]) -> Iterator[tuple[Any, ...]]:
    """Yield the name, class, shape and inflated size of each variable.

    SciPy's list serves for version 4. For later ones it has no sizes, which the memory plan needs.
    It also hides that an array is complex, that a logical one is sparse, or that the last is cut.
    """
    version, end = matfile_version(file)[0], file.seek(0, 2)
    if version == 0:
        for name, shape, kind in whosmat(file, chars_as_strings=False):
            yield name, kind, shape, end
        return
    at = file.seek(126) + 2
    order = "<" if file.read(2) == b"IM" else ">"
    while at < end:
        file.seek(at)
        head = file.read(1024)
        code, size = struct.unpack_from(f"{order}II", head)
        at += 8 + size
        if at > end:
            raise ValueError("its last variable is not all there")
        if code == _COMPRESSED:
            head = zlib.decompressobj().decompress(head[8:], 1024)
        yield _described(head, order)


def _described(head: bytes, order: str) -> tuple[str, str, tuple[int, ...], int]:
    """Return what the start of a variable says: a size, flags, the dimensions, then the name."""
    size, flags = struct.unpack_from(f"{order}4xI8xI", head)
    kind, at, parts = _CLASSES.get(flags & 0xFF, "object"), 24, []
    for _ in range(2):
        code, length = struct.unpack_from(f"{order}II", head, at)
        # Up to four bytes share eight with their type and length.
        start, length = (at + 4, code >> 16) if code >> 16 else (at + 8, length)
        parts.append(head[start : start + length])
        at = start + length + -(start + length) % 8
    if flags & 0xFF == _OPAQUE:
        return parts[0].decode(), kind, (1, 1), size
    shape = tuple(np.frombuffer(parts[0], f"{order}i4").tolist())
    return parts[1].decode(), "complex" if flags & _COMPLEX else kind, shape, size

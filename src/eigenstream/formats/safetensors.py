"""safetensors files, a slice of one tensor at a time. bfloat16 is read as float32."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from eigenstream.blocks import Array, Rows
from eigenstream.data.info import Info
from eigenstream.data.reading import block_ranges, lengths, reading
from eigenstream.data.request import Request, no_such, only_array
from eigenstream.data.source import Box, Source
from eigenstream.data.stamp import Stamp
from eigenstream.errors import InputError, require
from eigenstream.formats.damage import refusing_damage
from eigenstream.io.location import Location

_SLICE_BYTES = 2**22
_TYPES = {"BOOL": "?", "BF16": "f4", "F16": "f2", "F32": "f4", "F64": "f8"} | {
    f"{sign}{8 * size}": f"{sign.lower()}{size}" for sign in "IU" for size in (1, 2, 4, 8)
}


def claims(location: Location, head: bytes | None) -> bool:
    if not head:
        return False
    # The header is a JSON object, after its own length in eight bytes.
    return location.suffix == ".safetensors" or head[4:10] == b'\0\0\0\0{"'


def open_file(location: Location, inner: str, request: Request) -> Source:
    """Return the tensor `inner` of a file, or its only matrix."""
    if not location.is_local:
        raise InputError(
            f"{location.name} is a safetensors file, which can be read only from a disk. "
            "Download it first."
        )
    with _opened(location) as file:
        slices = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
        shapes = {name: tuple(tensor.get_shape()) for name, tensor in slices.items()}
        inner = inner or only_array(location.name, shapes, request)
        if inner not in shapes:
            raise no_such(location.name, inner, list(shapes))
        return SafetensorsSource(location, inner, shapes[inner], slices[inner].get_dtype())


class SafetensorsSource(Source):
    """One tensor. The library maps the file, so each slice closes it to give the pages back."""

    def __init__(self, location: Location, key: str, shape: tuple[int, ...], stored: str) -> None:
        name = (location / key).name
        if not shape:
            raise InputError(f"{name} holds a single value, not rows.")
        if stored not in _TYPES:
            raise InputError(f"{name} holds {stored} values. Save it as bfloat16 or float32.")
        self._location, self._key, self.stamp = location, key, Stamp.of(location)
        chunks = (1, *shape[1:])
        self.info = Info(name, shape[0], shape[1:], np.dtype(_TYPES[stored]), chunks=chunks)

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        whole = [slice(0, length) for length in self.row_shape]
        for low, high in block_ranges(start, stop, self._step(block_rows)):
            yield self.box((slice(low, high), *whole)).reshape(high - low, self.width)

    def read_bytes(self, block_rows: int) -> int:
        # The mapped pages, their copy, and the block before it, which its user still holds.
        return 3 * min(self._step(block_rows), self.n_rows) * self.info.row_bytes

    def box(self, box: Box) -> Array:
        out = np.empty(lengths(box), self.dtype)
        for low, high in block_ranges(box[0].start, box[0].stop if out.size else 0, self._step(1)):
            with reading(self.name, low, high), _opened(self._location) as file:
                values = file.get_slice(self._key)[low:high]
            out[low - box[0].start : high - box[0].start] = values[:, *box[1:]]
        return out

    def sibling(self, name: str) -> Source:
        return open_file(self._location, name, Request(labels=True))

    def _step(self, block_rows: int) -> int:
        return max(block_rows, _SLICE_BYTES // max(self.info.row_bytes, 1))


@contextmanager
def _opened(location: Location) -> Iterator[Any]:
    safetensors = require("safetensors", "safetensors")
    # It teaches NumPy the name of bfloat16.
    require("ml_dtypes", "safetensors")
    with refusing_damage(location.name, safetensors.SafetensorError):
        file = safetensors.safe_open(location.path, "numpy")
    with file:
        yield file

"""NetCDF 3, in its classic, 64-bit offset and 64-bit data forms.

The header says where each variable's bytes lie, and they are then read by range. The netCDF4
library cannot serve here: it takes only local files, one thread at a time, and gives zeros for the
end of a file that is cut short. SciPy's reader loads the whole of a remote file.
"""

import io
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from eigenstream.blocks import as_text
from eigenstream.data.labelled.variable import Reader, Variable, plain_value
from eigenstream.data.readers.raw import byte_span, read_box
from eigenstream.data.stamp import Stamp
from eigenstream.errors import InputError
from eigenstream.io.location import Location

T = TypeVar("T")

MAGIC = (b"CDF\x01", b"CDF\x02", b"CDF\x05")
_TYPES = dict(enumerate(["i1", "S1", "i2", "i4", "f4", "f8", "u1", "u2", "u4", "i8", "u8"], 1))


@dataclass(frozen=True)
class _Entry:
    """What the header says of one variable."""

    dims: tuple[str, ...]
    attrs: dict[str, Any]
    dtype: np.dtype
    offset: int


class Header:
    """The axes and variables of a file, which is refused if it does not hold them all."""

    def __init__(self, location: Location) -> None:
        self.location, self.stamp = location, Stamp.of(location)
        with location.open() as file:
            size = file.seek(0, 2)
            file.seek(0)
            try:
                parser = _Parser(io.BufferedReader(file) if location.is_local else file, size)  # type: ignore[type-var]
                records, self.sizes, self.entries = parser.header()
            except (EOFError, LookupError, ValueError) as error:
                raise InputError(
                    f"{location.name} has a NetCDF header that is damaged or cut short. "
                    "Copy or write the file again."
                ) from error
        self.unlimited = next((dim for dim, length in self.sizes.items() if not length), None)
        growing = [entry for entry in self.entries.values() if self.unlimited in entry.dims]
        slices = [self._bytes(entry.dims[1:], entry.dtype) for entry in growing]
        # Each record holds one slice of each such variable, padded unless there is only one.
        padding = sum(-length % 4 for length in slices) if len(slices) > 1 else 0
        self.record_bytes = sum(slices) + padding
        if growing and records < 0:
            records = (size - growing[0].offset) // self.record_bytes
        if self.unlimited is not None:
            self.sizes[self.unlimited] = max(records, 0)
        needed = max(map(self._end, self.entries.values()), default=0)
        if size < needed:
            raise InputError(
                f"{location.name} is cut short: it has {size:,} bytes, and its header describes "
                f"{needed:,}. Copy or write the file again."
            )

    def variable(self, name: str) -> Variable | None:
        return ClassicVariable(self, name) if name in self.entries else None

    def strides(self, entry: _Entry) -> list[int]:
        return [
            self.record_bytes if dim == self.unlimited else self._bytes(entry.dims[i:], entry.dtype)
            for i, dim in enumerate(entry.dims, 1)
        ]

    def _bytes(self, dims: tuple[str, ...], dtype: np.dtype) -> int:
        return math.prod(self.sizes[dim] for dim in dims) * dtype.itemsize

    def _end(self, entry: _Entry) -> int:
        shape = tuple(self.sizes[dim] for dim in entry.dims)
        return (
            entry.offset + byte_span(shape, self.strides(entry), entry.dtype) if all(shape) else 0
        )


class ClassicVariable(Variable):
    is_netcdf = True

    def __init__(self, header: Header, name: str) -> None:
        self._header, self._entry = header, header.entries[name]
        self.name, self.stamp = (header.location / name).name, header.stamp
        self.dims, self.attrs, self.dtype = self._entry.dims, self._entry.attrs, self._entry.dtype
        self.shape = tuple(header.sizes[dim] for dim in self.dims)

    @contextmanager
    def reader(self) -> Iterator[Reader]:
        strides = self._header.strides(self._entry)
        with self._header.location.open() as file:
            yield partial(read_box, file, self._entry.offset, strides, self.dtype)

    def sibling(self, name: str) -> Variable | None:
        return self._header.variable(name)

    def sibling_names(self) -> list[str]:
        return list(self._header.entries)


class _Parser:
    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file, self._size = file, size
        version = file.read(4)[3]
        self._count_bytes = 8 if version == 5 else 4
        self._offset_bytes = 8 if version > 1 else 4

    def header(self) -> tuple[int, dict[str, int], dict[str, _Entry]]:
        """Return the number of records, which is -1 if the file was streamed, and the rest."""
        records = int.from_bytes(self._take(self._count_bytes), signed=True)
        sizes = self._named(self._count)
        self._named(self._attribute)
        return records, sizes, self._named(lambda: self._entry(list(sizes)))

    def _entry(self, axes: list[str]) -> _Entry:
        dims = tuple(axes[self._count()] for _ in range(self._count()))
        attrs, dtype = self._named(self._attribute), self._type()
        self._count()
        return _Entry(dims, attrs, dtype, int.from_bytes(self._take(self._offset_bytes)))

    def _named(self, item: Callable[[], T]) -> dict[str, T]:
        self._take(4)
        return {self._name(): item() for _ in range(self._count())}

    def _name(self) -> str:
        name = as_text(self._take(self._count()))
        if not name:
            raise ValueError("a name is empty")
        return name

    def _attribute(self) -> Any:
        dtype = self._type()
        stored = self._take(self._count() * dtype.itemsize)
        if dtype.kind == "S":
            return plain_value(stored.rstrip(b"\0"))
        return plain_value(np.frombuffer(stored, dtype).astype(dtype.newbyteorder("=")))

    def _type(self) -> np.dtype:
        return np.dtype(f">{_TYPES[int.from_bytes(self._take(4))]}")

    def _count(self) -> int:
        return int.from_bytes(self._take(self._count_bytes))

    def _take(self, count: int) -> bytes:
        padded = count + -count % 4
        stored = self._file.read(padded) if padded <= self._size else b""
        if len(stored) < padded:
            raise EOFError
        return stored[:count]


def refuse_truncated(path: str) -> None:
    """Refuse a NetCDF 3 file that is cut short, which the NetCDF library pads with zeros."""
    if Path(path).is_file():
        location = Location.of(path)
        if location.head(4) in MAGIC:
            Header(location)

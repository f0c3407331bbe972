"""Arrays that are already in this process: NumPy's, memmaps, and PyTorch, JAX or CuPy tensors."""

import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np

from eigenstream.blocks import Array, Rows
from eigenstream.data.info import Info
from eigenstream.data.reading import block_ranges
from eigenstream.data.source import Box, Source
from eigenstream.data.stamp import Stamp
from eigenstream.devices.base import Device, Tensor, numpy_type, type_name
from eigenstream.devices.libraries import device_of, plain_tensor
from eigenstream.errors import InputError
from eigenstream.io.location import Location

_RELEASE_BYTES = 2**23


class NotNumbers(InputError, TypeError):
    """Objects that are not numbers, for which scikit-learn expects a `TypeError`."""


class MemorySource(Source):
    """An array whose first row has the number `first`."""

    def __init__(self, array: Array, name: str = "X", first: int = 0) -> None:
        if array.ndim == 0:
            raise InputError(
                f"{name} is {array.item()!r:.60}, which is not data. Give an array, a frame, "
                "a path or an iterator of batches."
            )
        self.array, self.first = array, first
        self.info = Info(
            name,
            first + len(array),
            array.shape[1:],
            array.dtype,
            chunks=(1,) * array.ndim,
            in_memory=True,
            local=True,
            array=array,
        )
        if (filename := getattr(array, "filename", None)) is not None:
            self.stamp = Stamp.of(Location.of(filename), live="+" in getattr(array, "mode", ""))

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        mapped = self._mapping()
        step = (
            max(block_rows, _RELEASE_BYTES // max(self.info.row_bytes, 1)) if mapped else block_rows
        )
        for low, high in block_ranges(start - self.first, stop - self.first, step):
            block = self.array[low:high]
            block = block if isinstance(block, np.ma.MaskedArray) else np.asarray(block)
            yield block.reshape(high - low, self.width)
            if mapped:
                # Pages that were read would otherwise count against this process.
                mapped.madvise(mmap.MADV_DONTNEED)

    def read_bytes(self, block_rows: int) -> int:
        return block_rows * self.info.row_bytes + (2 * _RELEASE_BYTES if self._mapping() else 0)

    def box(self, box: Box) -> Array:
        return self.array[box[0].start - self.first : box[0].stop - self.first, *box[1:]]

    def window(self, start: int, stop: int) -> Source:
        return MemorySource(self.array[start - self.first : stop - self.first], self.name, start)

    def _mapping(self) -> Any:
        """Return the file mapping behind the array, if its pages can be dropped without loss."""
        shared = isinstance(self.array, np.memmap) and self.array.mode != "c"
        return (
            getattr(self.array, "_mmap", None)
            if shared and hasattr(mmap, "MADV_DONTNEED")
            else None
        )


def as_numbers(array: Array, name: str) -> Array:
    """Return an array of objects as float64, with None as NaN. Other arrays stay as they are."""
    if array.dtype.kind != "O" or array.ndim == 0:
        return array
    for place, item in np.ndenumerate(array):
        if isinstance(item, str | bytes | complex):
            raise InputError(
                f"{name}: row {place[0]:,} holds {item!r}, which is not a real number. "
                "Convert it, or leave its column out."
            )
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise NotNumbers(f"{name} holds something that is not a number: {error}.") from error


class TensorSource(Source):
    """A tensor that NumPy cannot read as it is: one on a GPU, or of a type such as bfloat16."""

    def __init__(self, device: Device, tensor: Tensor, name: str) -> None:
        self.device, self.tensor = device, tensor
        n_rows, *row_shape = tensor.shape
        self.info = Info(
            name,
            n_rows,
            tuple(row_shape),
            numpy_type(tensor),
            chunks=(1,) * tensor.ndim,
            in_memory=True,
            local=True,
        )

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        for low, high in block_ranges(start, stop, block_rows):
            yield self.device.fetch(self.tensor[low:high, ...]).reshape(high - low, self.width)

    def read_bytes(self, block_rows: int) -> int:
        return 3 * min(block_rows, self.n_rows) * self.info.row_bytes

    def box(self, box: Box) -> Array:
        return self.device.fetch(self.tensor[box])

    def window(self, start: int, stop: int) -> Source:
        # Another thread has another stream, which would not wait for the values to be computed.
        self.device.fence()()
        return self


def tensor_source(data: Any, name: str, labels: bool) -> Source | None:
    """Return the source of a tensor, or None if the data is none. Labels go to the host."""
    if (device := device_of(data)) is None:
        return None
    tensor = plain_tensor(data, name)
    readable = device.is_host and numpy_type(tensor).name == type_name(tensor)
    if labels or readable or tensor.ndim < 2:
        return MemorySource(device.fetch(tensor), name)
    return TensorSource(device, tensor, name)


def as_numpy(data: Any, name: str) -> Any:
    """Return a tensor as a NumPy array, and anything else as it is."""
    return data if (device := device_of(data)) is None else device.fetch(plain_tensor(data, name))

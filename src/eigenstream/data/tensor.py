"""Tensors of PyTorch, JAX and CuPy, read on the host a block at a time."""

from collections.abc import Iterator
from typing import Any

from eigenstream.blocks import Array, Rows
from eigenstream.data.info import Info
from eigenstream.data.memory import MemorySource
from eigenstream.data.reading import block_ranges
from eigenstream.data.source import Box, Source
from eigenstream.devices.base import Device, Tensor, numpy_type, type_name
from eigenstream.devices.libraries import device_of, plain_tensor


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

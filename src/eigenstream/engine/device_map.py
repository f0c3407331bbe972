"""The result of a function of rows, for tensors on a device, as a tensor on that device.

A function that is written on the Array API is computed there, in float64. Any other function, and
any rows that have missing values or take the host's steps, go by way of the host.
"""

from collections.abc import Callable

import numpy as np

from eigenstream.blocks import Array, Rows
from eigenstream.data.on_device import RowsOnDevice
from eigenstream.devices.base import Device, Tensor
from eigenstream.moments.device_sums import device_block_rows


def map_on_device(
    rows: RowsOnDevice, function: Callable[[Rows], Tensor], dtype: np.dtype, values: int
) -> Tensor | None:
    """Return what a function gives for the rows, or None if that takes the host.

    `values` is how many it holds for each row.
    """
    device, source = rows.device, rows.source
    with device.active():
        if not (source.n_rows and _can_be_sent(dtype) and rows.all_finite()):
            return None
        blocks = source.read(0, source.n_rows, device_block_rows(values))
        xp, kind = device.xp, getattr(device.xp, dtype.name)
        return xp.concat([xp.astype(function(block), kind) for block in blocks])


def to_device(device: Device, result: Array) -> Tensor:
    """Return a result that was computed on the host as a tensor, unless no tensor can hold it."""
    if not (isinstance(result, np.ndarray) and _can_be_sent(result.dtype)):
        return result
    if np.ma.is_masked(result):
        return result
    if not device.has(result.dtype):
        narrow = np.asarray(result).astype("f4" if result.dtype.kind == "f" else "i4")
        if result.dtype.kind != "f" and not np.array_equal(narrow, result):
            return result
        result = narrow
    with device.active():
        sent = device.send(np.asarray(result))
        return device.xp.astype(sent, getattr(device.xp, result.dtype.name), copy=False)


def _can_be_sent(dtype: np.dtype) -> bool:
    """Return whether a type's values reach a device unchanged. Large uint64 labels would not."""
    return dtype.kind in "biuf" and dtype != np.uint64

"""A block of rows that is on a device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eigenstream.devices.base import Device, Tensor


@dataclass(frozen=True)
class DeviceRows:
    """Finite rows, which can be cut, chosen from and joined as a NumPy block can.

    They reach only a reduction whose cost is `on_device`. Nothing here waits for the device.
    """

    device: Device
    tensor: Tensor
    dtype: np.dtype
    """The type that the rows came in."""

    @classmethod
    def sent(cls, device: Device, rows: NDArray[Any]) -> "DeviceRows":
        return cls(device, device.send(rows), rows.dtype)

    @classmethod
    def joined(cls, parts: Sequence["DeviceRows"], axis: int) -> "DeviceRows":
        device, dtype = parts[0].device, np.result_type(*{part.dtype for part in parts})
        with device.active():
            return cls(device, device.xp.concat([it.doubles() for it in parts], axis=axis), dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "DeviceRows":
        """Return the rows of a slice, or of a mask or numbers that are on the host."""
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(self.shape[0])
            return replace(
                self, tensor=self.tensor[slice(start, stop) if start < stop else slice(0), :]
            )
        numbers = self.device.send(np.flatnonzero(rows) if rows.dtype == bool else rows)
        with self.device.active():
            return replace(self, tensor=self.device.xp.take(self.doubles(), numbers, axis=0))

    def copy(self) -> "DeviceRows":
        with self.device.active():
            xp = self.device.xp
            return replace(self, tensor=xp.astype(self.tensor, self.tensor.dtype, copy=True))

    def doubles(self) -> Tensor:
        """Return the values in float64. Call it while the device is `active`."""
        return self.device.xp.astype(self.tensor, self.device.xp.float64, copy=False)

    def on_host(self) -> NDArray[Any]:
        return self.device.fetch(self.tensor)

"""Reading tensors where they are.

Every source gives blocks on the host. `rows_on_device` finds the ones that are tensors on one
device, under views that only rearrange rows, and rebuilds those views to give `DeviceRows`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import singledispatch

import numpy as np

from eigenstream.blocks import Rows
from eigenstream.data.labelled.field import StoredField
from eigenstream.data.lagged import Lagged
from eigenstream.data.memory import TensorSource
from eigenstream.data.reading import block_ranges
from eigenstream.data.source import Source
from eigenstream.data.views.base import View
from eigenstream.data.views.chain import ChainSource
from eigenstream.data.views.rows import ChosenRows
from eigenstream.data.views.side_by_side import SideBySide
from eigenstream.devices.base import Device, Tensor, type_name
from eigenstream.devices.libraries import is_spread
from eigenstream.devices.rows import DeviceRows

# No sum of the squares of values up to this size overflows.
LARGEST = 1e100


@dataclass(frozen=True)
class RowsOnDevice:
    """A source of `DeviceRows`, and the tensors that it reads."""

    source: Source
    device: Device
    tensors: tuple[Tensor, ...]

    @property
    def is_usable(self) -> bool:
        """Whether the device can compute with the rows in float64."""
        return self.device.has(np.dtype(np.float64)) and not any(map(is_spread, self.tensors))

    def all_finite(self) -> bool:
        """Return whether every value is finite and of a safe size, which waits for the device.

        Otherwise the host should read the rows, to say which value is bad or to leave it out.
        """
        with self.device.active():
            ends = [end for tensor in self.tensors for end in _ends(self.device, tensor)]
            return not ends or bool(self.device.xp.all(abs(self.device.xp.stack(ends)) < LARGEST))


@singledispatch
def rows_on_device(source: Source) -> RowsOnDevice | None:
    """Return the rows as they are on their device, or None if they are not all on one."""
    return None


@rows_on_device.register
def _of_tensor(source: TensorSource) -> RowsOnDevice | None:
    return _flattened(source, source, range(source.tensor.ndim))


@rows_on_device.register
def _of_field(field: StoredField) -> RowsOnDevice | None:
    rows = field.variable.rows
    plain = isinstance(rows, TensorSource) and set(field.stamp.options) <= {"samples"}
    return _flattened(field, rows, field.axis_order) if plain else None  # type: ignore[arg-type]


@rows_on_device.register
def _of_view(view: View) -> RowsOnDevice | None:
    # A view that reads as its source does changes only how the rows are described.
    if type(view).read is not View.read and not isinstance(view, ChosenRows | Lagged):
        return None
    found = rows_on_device(view.source)
    return found and replace(found, source=_with(view, source=found.source))


@rows_on_device.register
def _of_chain(chain: ChainSource) -> RowsOnDevice | None:
    return _together(chain.parts, lambda parts: _with(chain, parts=parts))


@rows_on_device.register
def _of_sides(sides: SideBySide) -> RowsOnDevice | None:
    return _together(sides.parts, lambda parts: _with(sides, parts=parts))


class _OnDevice(Source):
    """The rows of a tensor whose axes, in the given order, are those of `like`."""

    def __init__(self, like: Source, device: Device, tensor: Tensor, axes: Sequence[int]) -> None:
        self.info, self.stamp = like.info, like.stamp
        self._device, self._tensor, self._axes = device, tensor, tuple(axes)

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        xp, shape = self._device.xp, (self.n_rows, self.width)
        with self._device.active():
            matrix = xp.reshape(xp.permute_dims(self._tensor, self._axes), shape)
        rows = DeviceRows(self._device, matrix, self.dtype)
        return (rows[low:high] for low, high in block_ranges(start, stop, block_rows))

    def read_bytes(self, block_rows: int) -> int:
        return 0


def _flattened(like: Source, rows: TensorSource, axes: Sequence[int]) -> RowsOnDevice | None:
    device, tensor = rows.device, rows.tensor
    if device.is_host:
        return None
    return RowsOnDevice(_OnDevice(like, device, tensor, axes), device, (tensor,))


def _together(
    parts: Sequence[Source], make: Callable[[list[Source]], Source]
) -> RowsOnDevice | None:
    found: list[RowsOnDevice] = []
    for part in parts:
        if (own := rows_on_device(part)) is None or (found and own.device != found[0].device):
            return None
        found.append(own)
    tensors = tuple(tensor for own in found for tensor in own.tensors)
    return RowsOnDevice(make([own.source for own in found]), found[0].device, tensors)


def _with(view: Source, **inner: object) -> Source:
    """Return a copy of a view that reads the same rows from other sources."""
    changed = object.__new__(type(view))
    vars(changed).update(vars(view), **inner)
    return changed


def _ends(device: Device, tensor: Tensor) -> list[Tensor]:
    """Return the least and the greatest value in float64, or nothing if no value can be bad."""
    xp, name = device.xp, type_name(tensor)
    if "float" not in name or 0 in tensor.shape:
        return []
    if name not in ("bfloat16", "float16", "float32", "float64"):
        tensor = xp.astype(tensor, xp.float32)
    return [xp.astype(end, xp.float64) for end in (xp.min(tensor), xp.max(tensor))]

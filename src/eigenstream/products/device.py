"""The products on a GPU, written once on the Array API.

Nothing is changed in place, which JAX could not do, and nothing but `fetch_gram` waits for the
device. Call them while it is `active`.
"""

import operator
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from eigenstream.blocks import Indices, Matrix
from eigenstream.devices.base import Device, Tensor
from eigenstream.products.blas import mirror

# The Array API has no symmetric product. Panels of the upper triangle spare up to half the work.
_PANEL = 1024
_GROUPS_AT_ONCE = 128

Triangle: TypeAlias = tuple[Tensor, ...]
"""A symmetric matrix, as panels of its rows that each start at the diagonal. Empty stands for 0."""


def plus_gram(upper: Triangle, rows: Tensor, sign: float = 1.0) -> Triangle:
    """Return upper + sign·rowsᵀrows, for float64 rows."""
    left = rows if sign == 1 else sign * rows
    panels = _slices(rows.shape[1], _PANEL)
    return _plus(upper, (left[:, panel].T @ rows[:, panel.start :] for panel in panels))


def plus_single_gram(device: Device, upper: Triangle, rows: Tensor) -> Triangle:
    """Return upper + rowsᵀrows, multiplied in float32 unless that would mean TF32."""
    if device.rounds_float32():
        return plus_gram(upper, rows)
    xp = device.xp
    # Columns of size 1 can neither overflow nor underflow, so the product needs no check.
    sizes = xp.max(xp.abs(rows), axis=0) + 1e-300
    narrow = xp.astype(rows / sizes, xp.float32)

    def product(panel: slice) -> Tensor:
        scaled = xp.astype(narrow[:, panel].T @ narrow[:, panel.start :], xp.float64)
        return scaled * xp.expand_dims(sizes[panel], axis=1) * sizes[panel.start :]

    return _plus(upper, map(product, _slices(rows.shape[1], _PANEL)))


def group_sums(device: Device, rows: Tensor, groups: Indices) -> Tensor:
    """Return the sum of each group's rows. `groups` is sorted, and leaves out no number."""
    xp, count = device.xp, int(groups[-1]) + 1
    if count == 1:
        return xp.sum(rows, axis=0, keepdims=True)
    numbers, own, sums = device.send(np.arange(count)[:, None]), device.send(groups), []
    for some in _slices(count, _GROUPS_AT_ONCE):
        part = slice(*np.searchsorted(groups, (some.start, some.stop)).tolist())
        sums.append(xp.astype(numbers[some, :] == own[part], xp.float64) @ rows[part, :])
    return xp.concat(sums)


def take_rows(device: Device, rows: Tensor, numbers: Indices) -> Tensor:
    """Return the rows that have these numbers."""
    if np.array_equal(numbers, np.arange(rows.shape[0])):
        return rows
    return device.xp.take(rows, device.send(numbers), axis=0)


def with_rows(device: Device, whole: Tensor, numbers: Indices, rows: Tensor) -> Tensor:
    """Return a copy of `whole` in which `rows` replace those that have these sorted numbers."""
    places = np.arange(whole.shape[0])
    if len(numbers) == len(places):
        return rows
    places[numbers] = len(places) + np.arange(len(numbers))
    return take_rows(device, device.xp.concat([whole, rows]), places)


def fetch_gram(device: Device, upper: Triangle, out: Matrix) -> Matrix:
    """Copy a symmetric matrix to the host, into `out`."""
    for panel, values in zip(_slices(len(out), _PANEL), upper, strict=True):
        out[panel, panel.start :] = device.fetch(values)
    return mirror(out)


def gram_bytes(width: int) -> int:
    """Return the most memory that a `Triangle` takes."""
    return 4 * width * (width + min(width, _PANEL))


def _plus(upper: Triangle, panels: Iterator[Tensor]) -> Triangle:
    return tuple(map(operator.add, upper, panels) if upper else panels)


def _slices(length: int, step: int) -> list[slice]:
    return [slice(at, min(at + step, length)) for at in range(0, length, step)]

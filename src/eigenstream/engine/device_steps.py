"""The steps of a `Prepare` that a device can take: those that refuse no finite row.

They are `normalize="l2"`, `select`, `most_variable`, `scale="std"` and `feature_weights`. To find
the row that another step refuses would take a second wait for the device, so the host takes those.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from eigenstream.blocks import Rows
from eigenstream.data.resident import Resident
from eigenstream.data.source import Source
from eigenstream.data.views.base import View
from eigenstream.devices.base import Device, Tensor
from eigenstream.devices.rows import DeviceRows
from eigenstream.prepare.preprocessor import Preprocessor
from eigenstream.prepare.steps import is_pending

# A larger factor could make the sums of sound values overflow.
_LARGEST_FACTOR = 1e10


def with_steps(rows: Resident, preprocessor: Preprocessor) -> Resident | None:
    """Return what a preprocessor makes of finite rows, or None if that takes the host."""
    steps = preprocessor.prepare
    if preprocessor.blank is not None or preprocessor.feature_map is not None or is_pending(steps):
        return None
    if steps is None:
        return rows
    unit_length = steps.normalize == "l2"
    if preprocessor.nonlinear_steps() != ["normalize"] * unit_length or steps.scale == "binomial":
        return None
    source = _Prepared(rows.source, preprocessor, unit_length)
    return replace(rows, source=source) if abs(source.factors).max() < _LARGEST_FACTOR else None


class _Prepared(View):
    def __init__(self, source: Source, preprocessor: Preprocessor, unit_length: bool) -> None:
        super().__init__(source)
        self.info = replace(source.info, row_shape=(preprocessor.width,), dtype=np.dtype("f8"))
        self.shifts, self.factors = preprocessor.linear_steps()
        self._columns = None if preprocessor.selected is None else preprocessor.used
        self._unit_length = unit_length

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        return map(self._prepared, self.source.read(start, stop, block_rows))

    def _prepared(self, rows: DeviceRows) -> DeviceRows:
        device = rows.device
        with device.active():
            values = rows.doubles()
            if self._unit_length:
                values = _at_unit_length(device, values)
            if self._columns is not None:
                values = device.xp.take(values, device.send(self._columns), axis=1)
            if self.shifts.any() or (self.factors != 1).any():
                values = (values - device.send(self.shifts)) * device.send(self.factors)
        return DeviceRows(device, values, self.dtype)


def _at_unit_length(device: Device, rows: Tensor) -> Tensor:
    """Return each row over its length. A row of zeros stays as it is."""
    xp = device.xp
    largest = xp.max(xp.abs(rows), axis=1, keepdims=True)
    empty = xp.astype(largest == 0, xp.float64)
    # The squares of tiny values would underflow.
    rows = rows / (largest + empty)
    return rows / xp.sqrt(xp.sum(rows * rows, axis=1, keepdims=True) + empty)

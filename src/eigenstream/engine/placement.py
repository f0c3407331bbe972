"""Which blocks are summed on a device: those that are on one, or that `options` sends to one."""

import itertools
import math
import os
import socket
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from eigenstream.blocks import Block, Rows, dense, is_sparse
from eigenstream.data.data import Data
from eigenstream.data.on_device import LARGEST, RowsOnDevice, rows_on_device
from eigenstream.data.source import Source
from eigenstream.data.views.base import View
from eigenstream.devices.base import Device, Tensor
from eigenstream.devices.libraries import cuda_device
from eigenstream.devices.rows import DeviceRows
from eigenstream.engine.graphs import Runner
from eigenstream.engine.limiter import this_worker
from eigenstream.engine.options import current
from eigenstream.engine.reader import BlockReader, Check, RowCounts
from eigenstream.moments.device_sums import device_block_rows
from eigenstream.prepare.preprocessor import Preprocessor
from eigenstream.prepare.steps import is_pending

# A task reads on while the device works, until it is this many blocks ahead.
_BLOCKS_AHEAD = 2
_HEAVIEST = 1e60
# A larger factor could make the sums of finite values overflow.
_LARGEST_FACTOR = 1e10


def pinned_row_bytes(width: int) -> int:
    """Return the host memory, for each row of a block, of the buffers that a task sends from."""
    # PyTorch and CuPy round the size of a pinned buffer up to a power of two.
    return (_BLOCKS_AHEAD + 1) * 2 * 8 * width


def prepared_on_device(rows: Source, preprocessor: Preprocessor) -> RowsOnDevice | None:
    """Return the prepared rows on their device, if they are on one that can do all they need."""
    found = rows_on_device(rows)
    return _with_steps(found, preprocessor) if found and found.is_usable else None


def has_no_gaps(rows: Source) -> bool:
    """Return True if the rows are on a device, and a check there finds every value finite."""
    found = rows_on_device(rows)
    return found is not None and found.is_usable and found.all_finite()


@dataclass(frozen=True)
class Placement:
    """The device that `options` names. Each process finds its own by that name."""

    name: str | Device = "cpu"
    ranks: Mapping[str, int] = field(default_factory=dict)
    """For each Dask worker, its number among those that see the same GPUs."""

    @classmethod
    def chosen(cls, runner: Runner | None = None) -> "Placement":
        name = current().device
        client = getattr(runner, "client", None)
        return cls(name, _ranks(client) if client and name == "cuda" else {})

    def free_bytes(self, runner: Runner) -> float:
        """Return the least memory that a process of the runner has free on its device."""
        if self.name == "cpu":
            return math.inf
        if (client := getattr(runner, "client", None)) is None:
            return _free_bytes(self)
        return min(client.run(_free_bytes, self).values(), default=math.inf)

    def device(self, worker: Any = None) -> Device | None:
        """Return the device that blocks on the host are sent to, if there is one."""
        if isinstance(self.name, Device):
            return self.name if self.name.has(np.dtype(np.float64)) else None
        if self.name == "cpu":
            return None
        worker = worker or this_worker()
        return cuda_device(self.name, None if worker is None else self.ranks.get(worker.address))


def _ranks(client: Any) -> dict[str, int]:
    """Number the workers that see the same GPUs. Those of dask-cuda each see their own first."""
    counts: defaultdict[tuple[str, str | None], Iterator[int]] = defaultdict(itertools.count)
    return {address: next(counts[gpus]) for address, gpus in sorted(client.run(_gpus).items())}


def _gpus() -> tuple[str, str | None]:
    return socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES")


def _free_bytes(placement: Placement, dask_worker: Any = None) -> float:
    device = placement.device(dask_worker)
    return math.inf if device is None else device.free_bytes()


class PlacedReader:
    """Gives the blocks of one task as `DeviceRows`, where they are on a device or should be."""

    def __init__(self, reader: BlockReader, device: Device | None) -> None:
        self._reader, self._device = reader, device
        self._fences: deque[Callable[[], Any]] = deque()

    def blocks(
        self,
        data: Data,
        start: int,
        stop: int,
        block_rows: int,
        first: int = 0,
        check: Check | None = None,
    ) -> Iterator[tuple[Block, RowCounts]]:
        """Do as `BlockReader.blocks` does. Rows that stay on a device come in its own blocks."""
        reader, found = self._reader, prepared_on_device(data.rows, self._reader.preprocessor)
        if found is not None and found.all_finite():
            block_rows = device_block_rows(data.rows.width)
            reader, data = replace(reader, raw=True), replace(data, rows=found.source)
        if found is None and self._device is None:
            return reader.blocks(data, start, stop, block_rows, first, check)
        blocks = reader.blocks(data, start, stop, block_rows, first)
        return ((self._placed(block), read) for block, read in blocks)

    def _placed(self, block: Block) -> Block:
        rows, weights = block.rows, block.weights
        if not len(block) or is_sparse(rows) or not (self._device or isinstance(rows, DeviceRows)):
            return block
        # What might overflow is added on the host, which says so at once.
        if (weights is not None and weights.max() > _HEAVIEST) or _is_huge(rows):
            return replace(block, rows=dense(rows))
        if self._device is None or isinstance(rows, DeviceRows):
            return block
        # Each block that the device has yet to take in holds a pinned buffer.
        self._fences.append(self._device.fence())
        if len(self._fences) > _BLOCKS_AHEAD:
            self._fences.popleft()()
        return replace(block, rows=DeviceRows.sent(self._device, rows))


def _is_huge(rows: Rows) -> bool:
    wide = isinstance(rows, np.ndarray) and rows.dtype.kind == "f" and rows.itemsize > 4
    return wide and max(rows.max(), -rows.min()) > LARGEST


def _with_steps(rows: RowsOnDevice, preprocessor: Preprocessor) -> RowsOnDevice | None:
    """Return what a preprocessor makes of finite rows, or None if that takes the host.

    A device takes the steps that refuse no finite row: `normalize="l2"`, `select`,
    `most_variable`, `scale="std"` and `feature_weights`. To find the row that another step refuses
    would take a second wait for the device.
    """
    steps = preprocessor.prepare
    if preprocessor.blank is not None or preprocessor.feature_map is not None or is_pending(steps):
        return None
    if steps is None:
        return rows
    unit_length = steps.normalize == "l2"
    allowed = ["normalize"] if unit_length else []
    if preprocessor.nonlinear_steps() != allowed or steps.scale == "binomial":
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

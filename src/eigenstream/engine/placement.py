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
from eigenstream.data.resident import LARGEST, Resident, resident
from eigenstream.data.source import Source
from eigenstream.devices.base import Device
from eigenstream.devices.libraries import cuda_device
from eigenstream.devices.rows import DeviceRows
from eigenstream.engine.device_steps import with_steps
from eigenstream.engine.limiter import this_worker
from eigenstream.engine.options import current
from eigenstream.engine.reader import BlockReader, RowCounts
from eigenstream.engine.runners import Runner
from eigenstream.moments.device_sums import device_block_rows
from eigenstream.prepare.preprocessor import Preprocessor

# A task reads on while the device works, until it is this many blocks ahead.
_BLOCKS_AHEAD = 2
_HEAVIEST = 1e60


def pinned_row_bytes(width: int) -> int:
    """Return the host memory, for each row of a block, of the buffers that a task sends from."""
    # PyTorch and CuPy round the size of a pinned buffer up to a power of two.
    return (_BLOCKS_AHEAD + 1) * 2 * 8 * width


def staying(rows: Source, preprocessor: Preprocessor) -> Resident | None:
    """Return the prepared rows on their device, if they are on one that can do all they need."""
    found = resident(rows)
    return with_steps(found, preprocessor) if found and found.is_usable else None


def has_no_gaps(rows: Source) -> bool:
    """Return True if the rows are on a device, and a check there finds every value finite."""
    found = resident(rows)
    return found is not None and found.is_usable and found.is_sound()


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
        self, data: Data, start: int, stop: int, block_rows: int, first: int = 0
    ) -> Iterator[tuple[Block, RowCounts]]:
        """Do as `BlockReader.blocks` does. Rows that stay on a device come in its own blocks."""
        reader, found = self._reader, staying(data.rows, self._reader.preprocessor)
        if found is not None and found.is_sound():
            block_rows = device_block_rows(data.rows.width)
            reader, data = replace(reader, raw=True), replace(data, rows=found.source)
        blocks = reader.blocks(data, start, stop, block_rows, first)
        if found is None and self._device is None:
            return blocks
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

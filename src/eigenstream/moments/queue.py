"""Sums that grow by small batches.

To add a few rows to a d×d matrix would cost far more than the rows, so batches wait until they fill
a block. Batches that are on a GPU are added there, and stay there until the sums are needed.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple, cast

import numpy as np

from eigenstream.blocks import Array, Block, Indices, is_sparse, values_of
from eigenstream.devices.rows import DeviceRows
from eigenstream.moments.accumulator import SumsReduction
from eigenstream.moments.decay import DecayingReduction, followed_by
from eigenstream.moments.device_sums import DeviceSums
from eigenstream.moments.labels import union
from eigenstream.moments.means import recentred
from eigenstream.moments.reduction import Reduction
from eigenstream.moments.sums import Sums
from eigenstream.moments.weight import Weight
from eigenstream.records import record

# A batch with a larger sum of squares is added at once, so that an overflow is its own error.
SAFE_SQUARES = 1e280
# A class that is forgotten below this weight goes to the host, which keeps it from underflowing.
_LIGHTEST = 1e-100
_WAITING_BYTES = 2**25
_WAITING_ROWS = 8192
_FEW_ROWS = 384
# A block of this many rows is not worth joining to another.
_JOINED_ROWS = 256


def queue_rows(width: int, budget: int) -> int:
    """Return how many rows may wait."""
    return min(min(_WAITING_BYTES, budget // 8) // (8 * width), _WAITING_ROWS)


class Waiting(NamedTuple):
    """An immutable linked list of blocks, so that a refused batch leaves no trace in it."""

    block: Block
    earlier: "Waiting | None"
    rows: int
    weight: float
    """The number and the weight of the rows in all the blocks."""
    reduction: Reduction[Sums]
    """What will add them up."""
    half_life: float | None = None

    def added_to(self, sums: Sums) -> Sums:
        """Return the sums of some rows and then of these."""
        blocks, reduction = list(self.blocks()), cast(Any, self.reduction)
        if self.half_life is None and _are_few(blocks, sums):
            return _plus_few_rows(sums, blocks[0].rows)
        if self.half_life is not None:
            reduction = DecayingReduction(reduction, self.half_life)
        accumulator = reduction.start(sums.width, 2**62)
        for block in blocks:
            accumulator.add(block)
        more = accumulator.finish()
        return followed_by(sums, more.summary if self.half_life else more, self.half_life)

    def blocks(self) -> Iterator[Block]:
        """Yield the rows in order, with small, alike blocks joined into larger ones."""
        blocks, link = [self.block], self.earlier
        while link is not None:
            blocks.append(link.block)
            link = link.earlier
        for _, run in groupby(reversed(blocks), _kind):
            yield _joined(list(run))


@record("running-sums")
class RunningSums:
    """The sums of all the rows so far, some of which may not have been added to the rest yet."""

    added: Sums
    waiting: Waiting | None = None
    on_device: DeviceSums | None = None
    new_classes: Array | None = None
    """The classes of all the rows, if some are not among those that were added."""

    @cached_property
    def sums(self) -> Sums:
        """The sums of all the rows, on the host."""
        sums = self.added if self.waiting is None else self.waiting.added_to(self.added)
        return sums if self.on_device is None else sums + self.on_device.on_host()

    @property
    def width(self) -> int:
        return self.added.width

    @property
    def waiting_rows(self) -> int:
        return 0 if self.waiting is None else self.waiting.rows

    @property
    def rows(self) -> int:
        return self.added.rows + self.waiting_rows + (self.on_device.rows if self.on_device else 0)

    @property
    def count(self) -> float:
        if self.waiting is not None and self.waiting.half_life is not None:
            return self.sums.count
        waiting = 0.0 if self.waiting is None else self.waiting.weight
        on_device = 0.0 if self.on_device is None else float(self.on_device.counts.sum())
        return self.added.count + waiting + on_device

    @property
    def classes(self) -> Array | None:
        return self.added.classes if self.new_classes is None else self.new_classes

    @property
    def is_added_up(self) -> bool:
        """Whether `sums` takes no work."""
        return (self.waiting is None and self.on_device is None) or "sums" in vars(self)

    @property
    def is_bounded(self) -> bool:
        """Whether more rows take no more memory. A factor grows with each."""
        if self.waiting is not None and isinstance(self.waiting.reduction, SumsReduction):
            return True
        return self.on_device is not None or self.added.factor is None

    def reduction(self, precision: str) -> SumsReduction:
        """Return the reduction whose sums can be added to these."""
        labelled, per_class = self.added.classes is not None, self.added.class_scatters is not None
        return SumsReduction(labelled, per_class, precision)

    def emptied(self) -> "RunningSums":
        """Return the sums of no rows, to which these can be added."""
        return RunningSums(self.reduction("double").empty(self.width))

    def current(self) -> "RunningSums":
        """Return the same value, without repeating an addition that `sums` has already made."""
        pending = self.waiting is not None or self.on_device is not None
        return RunningSums(self.sums) if pending and "sums" in vars(self) else self

    def with_block(
        self, block: Block, reduction: Reduction[Sums], half_life: float | None = None
    ) -> "RunningSums":
        """Return the sums with a block, which waits for `reduction` and so must never change."""
        rows = block.rows.shape[0]
        weight = rows if block.weights is None else float(block.weights.sum())
        if (earlier := self.waiting) is not None:
            rows, weight = rows + earlier.rows, weight + earlier.weight
        waiting = Waiting(block, earlier, rows, weight, reduction, half_life)
        classes = None if block.labels is None else self._classes_with(block)
        return RunningSums(self.added, waiting, self.on_device, classes)

    def is_due(self, room: int) -> bool:
        """Return whether the rows that wait should be added now."""
        waiting = self.waiting
        return waiting is not None and (waiting.rows >= room or _may_overflow(waiting.block))

    def flushed(self) -> "RunningSums":
        """Return the same value with no rows waiting."""
        return replace(self, added=replace(self, on_device=None).sums, waiting=None)

    def with_device_block(self, block: Block, precision: str, headroom: int) -> "RunningSums":
        """Return the sums with a block of `DeviceRows`, whose classes may take `headroom` bytes."""
        assert isinstance(block.rows, DeviceRows)
        classes = self._classes_with(block)
        sums = self.reduction(precision).plus_on_device(self.on_device, block, headroom)
        return replace(self, on_device=sums.fenced(), new_classes=classes)

    def __add__(self, other: "RunningSums") -> "RunningSums":
        return RunningSums(self.sums + other.sums)

    def select(self, columns: Indices) -> "RunningSums":
        return RunningSums(self.sums.select(columns))

    def scaled(self, factor: float) -> "RunningSums":
        held = self.on_device
        if held is None or held.counts.min() * factor < _LIGHTEST:
            return RunningSums(self.sums.scaled(factor))
        on_host = self.flushed().added.scaled(factor)
        return RunningSums(on_host, None, held.scaled(factor), self.new_classes)

    def for_storage(self) -> "RunningSums":
        """Return the sums as a model's file or pickle holds them, with no row among them."""
        return RunningSums(self.sums.for_storage())

    def _classes_with(self, block: Block) -> Array | None:
        """Return `new_classes` after a block, or refuse labels of another kind."""
        known, labels = self.classes, block.labels
        if known is None or labels is None:
            return None
        same_kind = len(known) and known.dtype.kind == labels.dtype.kind
        if same_kind and (known.take(known.searchsorted(labels), mode="clip") == labels).all():
            return self.new_classes
        return union(known, np.unique(labels))[0]


def copy_of(block: Block) -> Block:
    """Return a block that can wait, since it shares no buffer with a reader or the user."""
    parts: Any = block.rows, block.labels, block.weights
    return Block(*(None if part is None else part.copy() for part in parts))  # type: ignore[arg-type]


def _are_few(blocks: list[Block], sums: Sums) -> bool:
    """Return whether `_plus_few_rows` can add the blocks, in less time than an accumulator."""
    block = blocks[0]
    plain = block.labels is None and block.weights is None and not is_sparse(block.rows)
    if not (plain and len(blocks) == 1 and type(sums) is Sums and sums.factor is None):
        return False
    return len(block) <= min(_FEW_ROWS, sums.count)


@np.errstate(over="ignore", invalid="ignore")
def _plus_few_rows(sums: Sums, rows: Array) -> Sums:
    """Return the sums with some rows that weigh no more than they do, by one product.

    Chan's update adds the rows' own scatter and a term for the step between the two means. Rows
    that are centred on the right point between those means have both in their product.
    """
    count, total = sums.count, sums.count + len(rows)
    centred = rows.astype(np.float64)
    centred -= sums.origins
    centred -= sums.offsets
    step = np.full(len(rows), 1 / len(rows)) @ centred
    centred -= (1 - math.sqrt(count / total)) * step
    origins, offsets = recentred(sums.origins, sums.offsets + len(rows) / total * step)
    return replace(
        sums,
        counts=np.array([total]),
        origins=origins,
        offsets=offsets,
        scatter=sums.scatter.plus(None, centred),
        rows=sums.rows + len(rows),
        freedom=sums.freedom_with(Weight(len(rows))),
    )


@np.errstate(over="ignore", invalid="ignore")
def _may_overflow(block: Block) -> bool:
    values = values_of(block.rows)
    squares = np.vdot(values, values) if values.dtype == np.float64 else 1e80
    heaviest = 1.0 if block.weights is None else max(block.weights.max(), 1.0)
    return not max(squares, 1.0) * heaviest < SAFE_SQUARES


def _kind(block: Block) -> object:
    """Return a value that is equal for blocks that are worth joining, and can be joined."""
    rows, labels = block.rows, block.labels
    if not isinstance(rows, np.ndarray) or len(rows) >= _JOINED_ROWS:
        return object()
    return rows.dtype, None if labels is None else labels.dtype.kind, block.weights is None


def _joined(run: list[Block]) -> Block:
    if len(run) == 1:
        return run[0]
    fields = ([getattr(block, name) for block in run] for name in ("rows", "labels", "weights"))
    return Block(*(None if parts[0] is None else np.concatenate(parts) for parts in fields))  # type: ignore[arg-type]

"""Running sums that stay on a device, about shifts that move as they do on the host.

The weights of the classes are counted on the host, and they alone decide when a shift moves. So
adding a block never waits for the device. Each block gives a new value and leaves the old one as it
was, which lets a model keep its sums on the device from one `partial_fit` to the next.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from eigenstream.blocks import Array, Block, Indices, Vector
from eigenstream.devices.base import Device, Tensor
from eigenstream.devices.rows import DeviceRows
from eigenstream.moments.labels import union
from eigenstream.moments.means import recentred
from eigenstream.moments.scatter import FullScatter
from eigenstream.moments.sums import Sums
from eigenstream.moments.weight import Weight, Weighted
from eigenstream.products.device import (
    Triangle,
    fetch_gram,
    gram_bytes,
    group_sums,
    plus_gram,
    plus_single_gram,
    take_rows,
    with_rows,
)

GROWTH = 16
"""A class's shift moves to its mean when the class has grown this many times."""
_BLOCK_VALUES = 2**23
_LESS_MEMORY = (
    "Free some of its memory, give workers=1, or use the CPU: call .cpu() on tensors, or leave "
    "device= off."
)


def device_block_rows(width: int) -> int:
    """Return the most rows in a block. Their labels and weights take room on the host."""
    return min(max(_BLOCK_VALUES // width, 16), 2**15)


def device_bytes(width: int, classes: int = 1, per_class: bool = False) -> int:
    """Return the most memory that the sums of one task take on a device, while they add a block."""
    # The old sums and the new ones exist together, beside a product and the block's copies.
    grams = 2 * (classes if per_class else 1) + 2
    return grams * gram_bytes(width) + 64 * classes * width + 48 * max(_BLOCK_VALUES, 16 * width)


def require_device_room(device: Device, width: int, classes: int, per_class: bool) -> None:
    """Refuse sums that would not fit the free memory of a device."""
    what = f"The sums of {width:,} columns" + (f" and {classes:,} classes" if classes > 1 else "")
    device.require(device_bytes(width, classes, per_class), what, _LESS_MEMORY)


@dataclass(frozen=True)
class DeviceSums(Weighted):
    """The sums of some rows, with a row of `shifts` and `sums` for each of the sorted `classes`."""

    device: Device
    labelled: bool
    per_class: bool
    classes: Array
    counts: Vector
    limits: Vector
    """The weight of each class past which its shift moves."""
    shifts: Tensor
    sums: Tensor
    """Σ w(x−c), where c is the shift."""
    grams: tuple[Triangle, ...]
    """Σ w(x−c)(x−c)ᵀ, of each class or of all."""
    rows: int = 0
    freedom: float | None = None
    ready: Callable[[], Any] | None = None
    """Waits for the work that made these tensors, which may be on another thread's stream."""

    @classmethod
    def empty(cls, device: Device, width: int, labelled: bool, per_class: bool) -> "DeviceSums":
        nothing, grams = device.send(np.zeros((0, width))), () if per_class else ((),)
        by_class = np.zeros(0, np.int64), np.zeros(0), np.zeros(0), nothing, nothing
        return cls(device, labelled, per_class, *by_class, grams)

    def plus(self, block: Block, precision: str) -> "DeviceSums":
        """Return the sums with those of a block of `DeviceRows`."""
        rows, weights, device = block.rows, block.weights, self.device
        if rows.device != device:
            rows = DeviceRows.sent(device, rows.on_host())
        labels = block.labels if self.labelled else None
        seen, groups = np.unique(
            np.zeros(len(block), np.int64) if labels is None else labels, return_inverse=True
        )
        order = np.lexsort([groups] if weights is None else [-weights, groups])
        counts = np.bincount(groups, weights)
        self._wait()
        with device.active():
            grown, present = self._with_classes(seen)
            column = None if weights is None else device.send(weights[order, None])
            part = _Sorted(device, take_rows(device, rows.doubles(), order), groups[order], column)
            whole = weights is None and rows.dtype.kind in "iub"
            moved = grown._with_moved_shifts(part, present, counts, whole)
            added = moved._with_added(part, present, counts, precision == "single")
        freedom = self.freedom_with(Weight(float(counts.sum())))
        return replace(added, freedom=freedom, ready=None)

    @property
    def count(self) -> float:
        return float(self.counts.sum())

    def fenced(self) -> "DeviceSums":
        """Return the sums for keeping: whoever uses them next first waits for the work so far."""
        return replace(self, ready=self.device.fence())

    def _wait(self) -> None:
        if self.ready is not None:
            self.ready()

    def scaled(self, factor: float) -> "DeviceSums":
        """Return the sums that the same rows give with their weights times `factor`."""
        self._wait()
        with self.device.active():
            sums = self.sums * factor
            grams = tuple(tuple(panel * factor for panel in gram) for gram in self.grams)
        # The limits shrink too, so that the shifts follow rows that drift.
        counts, limits = self.counts * factor, self.limits * factor
        scaled = replace(self, counts=counts, limits=limits, sums=sums, grams=grams)
        return replace(scaled, freedom=self.decay(factor)[1]).fenced()

    @np.errstate(over="ignore", invalid="ignore")
    def on_host(self) -> Sums:
        """Return the finished sums. There must be some rows."""
        device, width = self.device, self.shifts.shape[1]
        self._wait()
        with device.active():
            grams = self._corrected(self.grams, np.arange(len(self.counts)), self.sums, -1.0)
            scatters = np.zeros((len(grams), width, width))
            for gram, scatter in zip(grams, scatters, strict=True):
                fetch_gram(device, gram, scatter)
            origins, sums = np.array(device.fetch(self.shifts)), device.fetch(self.sums)
        classes, offsets = self.classes if self.labelled else None, sums / self.counts[:, None]
        within, own = (scatters.sum(axis=0), scatters) if self.per_class else (scatters[0], None)
        means = self.counts.copy(), *recentred(origins, offsets)
        return Sums(classes, *means, FullScatter(within), own, self.rows, self.freedom)

    def _with_classes(self, seen: Array) -> tuple["DeviceSums", Indices]:
        """Return the sums with room for some classes, and the numbers of those."""
        classes, ours, present = union(self.classes, seen)
        if (k := len(classes)) == len(ours):
            return replace(self, classes=classes), present
        device, width, grams = self.device, self.shifts.shape[1], self.grams
        if self.per_class:
            known = dict(zip(ours.tolist(), grams, strict=True))
            grams = tuple(known.get(number, ()) for number in range(k))
        # What is free leaves out the sums so far, which the need counts.
        held = sum(map(bool, grams)) * gram_bytes(width) + 16 * len(ours) * width
        if device_bytes(width, k, self.per_class) - held > device.free_bytes():
            require_device_room(device, width, k, self.per_class)
        counts, limits = np.zeros((2, k))
        counts[ours], limits[ours] = self.counts, self.limits
        zeros = device.xp.zeros((k, width), dtype=device.xp.float64, device=device.handle)
        shifts, sums = (with_rows(device, zeros, ours, old) for old in (self.shifts, self.sums))
        by_class = classes, counts, limits, shifts, sums, grams
        return DeviceSums(device, self.labelled, self.per_class, *by_class, self.rows), present

    def _with_moved_shifts(
        self, part: "_Sorted", present: Indices, counts: Array, whole: bool
    ) -> "DeviceSums":
        """Move the shift of each class that this block takes past its limit to the class's mean."""
        totals = self.counts[present] + counts
        if not (due := totals > self.limits[present]).any():
            return self
        device, xp = self.device, self.device.xp
        moving, part, totals = present[due], part.of_groups(due), totals[due]
        before, sums = self.counts[moving], take_rows(device, self.sums, moving)
        new, known = np.flatnonzero(before == 0), np.flatnonzero(before)
        old = take_rows(device, self.shifts, moving)
        if len(new):
            firsts = take_rows(device, part.rows, np.searchsorted(part.groups, new))
            old = with_rows(device, old, new, firsts)
        steps = (sums + part.sums(part.less(old))) / device.send(totals[:, None])
        # Whole numbers stay whole, for exact products.
        shifts = old + (xp.round(steps) if whole else steps)
        moved, grams = sums - device.send(before[:, None]) * (shifts - old), self.grams
        if len(known):
            # With s the sum about a shift, the gram is the scatter plus ssᵀ/n.
            grams = self._corrected(grams, moving[known], take_rows(device, sums, known), -1.0)
            grams = self._corrected(grams, moving[known], take_rows(device, moved, known), 1.0)
        limits = self.limits.copy()
        limits[moving] = GROWTH * totals
        shifts = with_rows(device, self.shifts, moving, shifts)
        sums = with_rows(device, self.sums, moving, moved)
        return replace(self, limits=limits, shifts=shifts, sums=sums, grams=grams)

    def _with_added(
        self, part: "_Sorted", present: Indices, counts: Array, single: bool
    ) -> "DeviceSums":
        device, grams = self.device, list(self.grams)
        centred = part.less(take_rows(device, self.shifts, present))
        sums = take_rows(device, self.sums, present) + part.sums(centred)
        if part.weights is not None:
            centred = centred * device.xp.sqrt(part.weights)
        owners = present.tolist() if self.per_class else [0]
        edges = [*np.searchsorted(part.groups, range(len(owners))).tolist(), len(part.groups)]
        for i, (start, stop) in zip(owners, pairwise(edges), strict=True):
            own = centred[start:stop, :]
            grams[i] = (
                plus_single_gram(device, grams[i], own) if single else plus_gram(grams[i], own)
            )
        totals = self.counts.copy()
        totals[present] += counts
        sums, rows = with_rows(device, self.sums, present, sums), self.rows + len(part.groups)
        return replace(self, counts=totals, sums=sums, grams=tuple(grams), rows=rows)

    def _corrected(
        self, grams: tuple[Triangle, ...], numbers: Indices, sums: Tensor, sign: float
    ) -> tuple[Triangle, ...]:
        """Return the grams plus sign·ssᵀ/n, for these classes and their `sums`."""
        scaled = sums / self.device.send(np.sqrt(self.counts[numbers, None]))
        if not self.per_class:
            return (plus_gram(grams[0], scaled, sign),)
        changed = list(grams)
        for i, number in enumerate(numbers.tolist()):
            changed[number] = plus_gram(grams[number], scaled[i : i + 1, :], sign)
        return tuple(changed)


@dataclass(frozen=True)
class _Sorted:
    """Float64 rows in the order of their groups, with a column of their weights."""

    device: Device
    rows: Tensor
    groups: Indices
    weights: Tensor | None

    def of_groups(self, wanted: Array) -> "_Sorted":
        """Return the rows of the groups that a mask chooses, which are numbered anew."""
        device, at = self.device, np.flatnonzero(wanted[self.groups])
        weights = None if self.weights is None else take_rows(device, self.weights, at)
        groups = (np.cumsum(wanted) - 1)[self.groups[at]]
        return _Sorted(device, take_rows(device, self.rows, at), groups, weights)

    def less(self, shifts: Tensor) -> Tensor:
        """Return each row less the shift of its group."""
        one = shifts.shape[0] == 1
        return self.rows - (shifts if one else take_rows(self.device, shifts, self.groups))

    def sums(self, centred: Tensor) -> Tensor:
        """Return the weighted sum in each group of the rows that `less` gave."""
        weighted = centred if self.weights is None else centred * self.weights
        return group_sums(self.device, weighted, self.groups)

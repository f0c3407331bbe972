"""Adding blocks of rows into `Sums`.

Rows are centred on a shift near their class mean before they are multiplied, so nothing large
ever cancels. Shifts stay fixed from block to block, which lets one product serve all the classes
of a block. A shift moves to its class's mean only when that class has grown `GROWTH`-fold. It is
then always the mean of a fair part of the class, and the scatter about it is at most `GROWTH`
times the scatter about the true mean, in whatever order the rows come.
"""

import numpy as np

from eigenstream.blocks import Array, Block, Indices, Matrix, Rows, Vector, dense, is_sparse
from eigenstream.devices.rows import DeviceRows
from eigenstream.errors import in_bytes
from eigenstream.moments.device_sums import GROWTH, DeviceSums, device_bytes
from eigenstream.moments.labels import Numbering
from eigenstream.moments.means import recentred
from eigenstream.moments.reduction import SAFE_VALUE, Cost, Outgrown
from eigenstream.moments.scatter import FactoredScatter, FullScatter
from eigenstream.moments.sums import Sums
from eigenstream.products.base import Backends
from eigenstream.products.batch import Batch, middle_of
from eigenstream.products.blas import add_gram, mirror, panels
from eigenstream.products.dense import group_sums
from eigenstream.products.native import chosen_kernel, has_tile
from eigenstream.products.sparse import add_sparse_sums
from eigenstream.records import record


@record("sums-job")
class SumsReduction:
    """The pass that makes `Sums`."""

    labelled: bool = False
    per_class: bool = False
    precision: str = "double"

    def cost(self, width: int) -> Cost:
        matrix = 8 * width * width
        # Blocks that stay in cache centre fastest, but each also pays for its classes and, in
        # float32, for adding its product to the total.
        fewest = 4096 if self.labelled or self.precision == "single" else 2048
        # A tile cuts a block into strips itself. A narrow block must be long to take some time.
        long = min(2**28 // width**2, 2**22 // width, 2**17) if has_tile() else 0
        return Cost(
            summary=matrix + 24 * width,
            per_row=12 * width + 64,
            block_rows=min(max(fewest, 2**19 // width), 2**15),
            accumulator=matrix // 2 if self.precision == "single" else 0,
            on_device=device_bytes(width),
            long_block_rows=long,
        )

    def start(self, width: int, headroom: int) -> "SumsAccumulator":
        return SumsAccumulator(self, width, headroom)

    def empty(self, width: int) -> Sums:
        """Return the sums of no rows, which take no memory."""
        classes, means = np.empty(0, np.int64) if self.labelled else None, np.empty((0, width))
        own = np.empty((0, width, width)) if self.per_class else None
        return Sums(classes, np.empty(0), means, means, FactoredScatter(means), own, 0)

    def plus_on_device(self, sums: DeviceSums | None, block: Block, headroom: int) -> DeviceSums:
        """Return the sums on a device, if there are any yet, with a block of `DeviceRows`."""
        device, width = block.rows.device, block.rows.shape[1]
        sums = sums or DeviceSums.empty(device, width, self.labelled, self.per_class)
        sums = sums.plus(block, self.precision)
        _require_room(len(sums.classes), width, self.per_class, headroom)
        return sums


class SumsAccumulator:
    """The running sums of one task."""

    def __init__(self, reduction: SumsReduction, width: int, headroom: int) -> None:
        self._reduction, self._width, self._headroom = reduction, width, headroom
        self._numbering, self._backend = Numbering(), Backends(reduction.precision)
        self._rows = 0
        self._gram = np.zeros((width, width))
        self._class_grams: list[Matrix] = []
        self._latest_grams = [self._gram]
        # By class number, with room for classes to come. `_sums` are taken about `_shifts`.
        self._counts, self._limits = np.zeros(0), np.zeros(0)
        self._shifts, self._sums = np.zeros((0, width)), np.zeros((0, width))
        # The weight of the zeros in each class and column, once a sparse block has come.
        self._zeros: Matrix | None = None
        # Set while every block has been 8-bit: the sums are then exact integers about this shift.
        self._byte_shift: int | None = None
        self._on_device: DeviceSums | None = None
        self._largest_shift = 0.0

    @np.errstate(over="ignore", invalid="ignore", under="ignore")
    def add(self, block: Block) -> None:
        rows, weights = block.rows, block.weights
        if isinstance(rows, DeviceRows):
            self._on_device = self._reduction.plus_on_device(self._on_device, block, self._headroom)
            return
        if self._is_routine(block):
            self._backend.add([self._gram], Batch(rows, self._shifts, None, None, self._sums))
            self._counts[0] += len(rows)
            self._rows += len(rows)
            return
        present, groups, counts = self._classes_of(block)
        at = _compact(present)
        shift = self._exact_shift(rows, weights)
        if shift is not None:
            self._byte_shift, shifts = shift, np.full((1, self._width), float(shift))
        else:
            self._leave_bytes()
            if is_sparse(rows):
                self._count_zeros(rows, weights, present, groups, counts)
            self._move_shifts(rows, weights, present, groups, counts)
            shifts = self._shifts[at]
        sums = self._sums[at]
        self._latest_grams = self._grams_of(present)
        self._backend.add(self._latest_grams, Batch(rows, shifts, groups, weights, sums))
        if not isinstance(at, slice):
            self._sums[at] = sums
        self._counts[at] += counts
        self._rows += len(block)

    def check(self) -> bool:
        """Return True if the matrices that the latest block went to show that no value was bad."""
        squares = sum(gram.trace() for gram in self._latest_grams)
        return bool(self._largest_shift < SAFE_VALUE and squares < SAFE_VALUE**2)

    def finish(self) -> Sums:
        if self._on_device is None:
            return self._on_host()
        sums, self._on_device = self._on_device.on_host(), None
        return self._on_host() + sums if self._rows else sums

    @np.errstate(over="ignore", invalid="ignore")
    def _on_host(self) -> Sums:
        self._leave_bytes()
        self._backend.finish()
        del self._backend, self._zeros
        labelled = self._reduction.labelled
        order = self._numbering.numbers if labelled else np.arange(min(self._rows, 1))
        self._correct(order, self._sums, -1.0)
        counts = self._counts[order]
        self._shifts = self._shifts[order]
        self._sums = self._sums[order]
        self._sums /= counts[:, None]
        scatters = None
        if self._reduction.per_class:
            scatters = np.empty((len(order), self._width, self._width))
            for scatter, number in zip(scatters, order, strict=True):
                scatter[...] = mirror(self._class_grams[number])
                self._gram += scatter
        classes = self._numbering.classes if labelled else None
        for part in panels(len(order)):
            self._shifts[part], self._sums[part] = recentred(self._shifts[part], self._sums[part])
        within = FullScatter(mirror(self._gram))
        return Sums(classes, counts, self._shifts, self._sums, within, scatters, self._rows)

    def _is_routine(self, block: Block) -> bool:
        """Return whether a block is of the one class, dense and unweighted, and moves no shift."""
        if self._reduction.labelled or self._reduction.per_class or block.weights is not None:
            return False
        started = self._rows > 0 and self._byte_shift is None and not is_sparse(block.rows)
        return started and bool(self._counts[0] + len(block.rows) <= self._limits[0])

    def _classes_of(self, block: Block) -> tuple[Indices, Indices | None, Array]:
        """Return the block's class numbers, each row's place in those, and their weights."""
        m, weights = len(block), block.weights
        if block.labels is None or not self._reduction.labelled:
            self._make_room(1)
            weight = m if weights is None else weights.sum()
            return np.zeros(1, np.intp), None, np.array([weight])
        numbers = self._numbering.encode(block.labels)
        self._make_room(len(self._numbering))
        counts = np.bincount(numbers, weights)
        present = np.flatnonzero(counts)
        if 2 * len(present) > len(counts):
            # To take a few absent classes along is cheaper than to gather the others.
            return np.arange(len(counts)), numbers, counts
        return present, (np.cumsum(counts > 0) - 1)[numbers], counts[present]

    def _make_room(self, k: int) -> None:
        d, room = self._width, len(self._counts)
        _require_room(k, d, self._reduction.per_class, self._headroom)
        while self._reduction.per_class and len(self._class_grams) < k:
            self._class_grams.append(np.zeros((d, d)))
        if k > room:
            room += max(k - room, room // 4)
            self._counts = _lengthened(self._counts, room)
            self._limits = _lengthened(self._limits, room)
            self._shifts = _lengthened(self._shifts, room)
            self._sums = _lengthened(self._sums, room)

    def _grams_of(self, numbers: Indices) -> list[Matrix]:
        """Return the matrix of each of these classes, or the one that all share."""
        if not self._reduction.per_class:
            return [self._gram]
        return [self._class_grams[number] for number in numbers.tolist()]

    def _count_zeros(
        self,
        rows: Rows,
        weights: Vector | None,
        present: Indices,
        groups: Indices | None,
        counts: Array,
    ) -> None:
        zeros = np.zeros((0, self._width)) if self._zeros is None else self._zeros
        self._zeros = _lengthened(zeros, len(self._counts))
        filled = np.zeros((len(present), self._width))
        add_sparse_sums(chosen_kernel(), rows, groups, weights, filled, ones=True)
        self._zeros[_compact(present)] += counts[:, None] - filled

    def _move_shifts(
        self,
        rows: Rows,
        weights: Vector | None,
        present: Indices,
        groups: Indices | None,
        counts: Array,
    ) -> None:
        """Move the shift of each class that this block takes past its limit to the class's mean."""
        due = self._counts[present] + counts > self._limits[present]
        if not due.any():
            return
        # Any fixed share of a class's unweighted rows gives a good enough mean, at less cost.
        at, places = _sample(rows.shape[0], groups, due, GROWTH // 2 if weights is None else 1)
        if weights is not None:
            # A new class starts from its heaviest row: a light one may lie arbitrarily far away.
            at = at[np.lexsort([-weights[at], places])]
        moving = present[due]
        firsts, new = np.searchsorted(places, np.arange(len(moving))), self._counts[moving] == 0
        self._shifts[moving[new]] = dense(rows[at[firsts[new]]])
        some_weights = None if weights is None else weights[at]
        totals = self._counts[moving] + counts[due]
        old, counts = self._shifts[moving], self._counts[moving]
        basis = counts + np.bincount(places, some_weights)
        sums = self._sums[moving]
        _add_sums(Batch(rows[at], old, places, some_weights, sums))
        shifts = old + sums / basis[:, None]
        if self._reduction.precision == "single" and np.can_cast(rows.dtype, np.float32):
            shifts = shifts.astype(np.float32).astype(np.float64)
        if self._zeros is not None and is_sparse(rows):
            shifts[2 * self._zeros[moving] >= totals[:, None]] = 0
        if weights is None and _is_whole(rows):
            # Whole numbers stay whole, for exact products. No whole number is nearer to their
            # mean than this one, so it is within one deviation.
            shifts = np.where(old == np.rint(old), np.rint(shifts), shifts)

        # With s the sum about a shift, the gram is the scatter plus ssᵀ/n.
        self._correct(moving[~new], self._sums, -1.0)
        self._sums[moving] -= counts[:, None] * (shifts - old)
        self._correct(moving[~new], self._sums, 1.0)
        self._shifts[moving], self._limits[moving] = shifts, GROWTH * basis
        self._largest_shift = max(self._largest_shift, shifts.max(), -shifts.min())

    def _correct(self, numbers: Indices, sums: Matrix, sign: float) -> None:
        """Add sign·ssᵀ/n for each of the given classes."""
        for part in panels(len(numbers)):
            some = numbers[part]
            scaled = sums[some] / np.sqrt(self._counts[some])[:, None]
            if self._reduction.per_class:
                for number, row in zip(some, scaled, strict=True):
                    add_gram(self._class_grams[number], row[None], sign)
            else:
                add_gram(self._gram, scaled, sign)

    def _exact_shift(self, rows: Rows, weights: Vector | None) -> int | None:
        """Return the shift that makes signed bytes of this block, if all so far had the same."""
        if is_sparse(rows) or weights is not None or rows.dtype.itemsize != 1:
            return None
        shift = middle_of(rows.dtype)
        return shift if not self._rows or self._byte_shift == shift else None

    def _leave_bytes(self) -> None:
        """Move each shift to the whole number nearest its class mean, in exact integers."""
        if self._byte_shift is None:
            return
        seen = np.flatnonzero(self._counts)
        for part in panels(len(seen)):
            some = seen[part]
            sums, counts = self._sums[some], self._counts[some][:, None]
            steps = np.round(sums / counts)
            rests = sums - counts * steps
            grams = self._grams_of(some)
            # Each class takes two rows of a product off its own matrix, or off the shared one.
            lefts = np.stack([steps, rests], axis=1).reshape(len(grams), -1, self._width)
            rights = np.stack([sums, steps], axis=1).reshape(lefts.shape)
            for gram, left, right in zip(grams, lefts, rights, strict=True):
                for panel in panels(self._width):
                    gram[panel, panel.start :] -= left[:, panel].T @ right[:, panel.start :]
            self._shifts[some], self._sums[some] = self._byte_shift + steps, rests
        self._limits, self._byte_shift = GROWTH * self._counts, None


def _lengthened(array: Array, length: int) -> Array:
    """Return an array with zeros after its rows, up to this length."""
    if length == len(array):
        return array
    longer = np.zeros((length, *array.shape[1:]))
    longer[: len(array)] = array
    return longer


def _sample(count: int, groups: Indices | None, due: Array, step: int) -> tuple[Indices, Indices]:
    """Return every `step`th row of each group that is due, and its group's place among those."""
    if groups is None:
        at = np.arange(0, count, step)
        return at, np.zeros(len(at), np.intp)
    # NumPy sorts the narrowest integers in linear time.
    order = np.argsort(groups.astype(np.min_scalar_type(len(due))), kind="stable")
    sizes = np.bincount(groups, minlength=len(due))
    starts, taken = (np.cumsum(sizes) - sizes)[due], -(-sizes[due] // step)
    places = np.repeat(np.arange(len(taken)), taken)
    within = np.arange(len(places)) - (np.cumsum(taken) - taken)[places]
    return order[starts[places] + step * within], places


def _add_sums(batch: Batch) -> None:
    """Add to a batch's sums, and take no product."""
    rows, shifts, _, weights, sums = batch
    if (kernel := chosen_kernel()) is not None and not is_sparse(rows):
        kernel.add_columns(batch)
        return
    centred = shifts[batch.group_numbers]
    np.subtract(dense(rows), centred, out=centred)
    sums += group_sums(centred, batch.group_numbers, len(sums), weights)


def _is_whole(rows: Rows) -> bool:
    """Return whether a block is of an integer type, or sparse and holds only whole numbers."""
    if is_sparse(rows):
        return np.array_equal(rows.data, np.rint(rows.data))
    return rows.dtype.kind in "iu"


def _compact(numbers: Indices) -> Indices | slice:
    """Return sorted class numbers as a slice if they can be one, since a slice copies nothing."""
    first, last = numbers[0], numbers[-1]
    return slice(first, last + 1) if last - first < len(numbers) else numbers


def require_room_for(sums: Sums, headroom: int) -> None:
    """Refuse sums whose classes take more than `headroom` bytes."""
    _require_room(len(sums.counts), sums.width, sums.class_scatters is not None, headroom)


def _require_room(k: int, d: int, per_class: bool, headroom: int) -> None:
    each = 8 * (2 * d + 4 + (d * d if per_class else 0))
    if k > 2 + headroom // each:
        raise Outgrown(
            f"The labels have at least {k:,} classes. At {d:,} columns each takes "
            f"{in_bytes(each)}, and the memory budget has room for {2 + headroom // each:,}. "
            "Check that the labels are classes, or raise the budget with memory=."
        )

"""A uniform sample of bounded size, from all the rows.

Each row gets a key, a seeded hash of its number, and the sample holds the rows with the lowest
keys. So it is the same for any chunking, and the samples of parts merge to that of the whole.
"""

from functools import cached_property

import numpy as np
import scipy

from eigenstream.blocks import Array, Block, Indices, Rows, Vector, is_sparse
from eigenstream.errors import InputError, in_bytes
from eigenstream.moments.labels import common_type
from eigenstream.moments.reduction import Cost
from eigenstream.records import record


@record("stored-rows")
class StoredRows:
    """Dense or sparse rows, as the plain arrays that a record can hold."""

    values: Array
    width: int
    indices: Array | None = None
    pointers: Array | None = None

    @classmethod
    def of(cls, rows: Rows) -> "StoredRows":
        if not is_sparse(rows):
            return cls(rows, rows.shape[1])
        return cls(rows.data, rows.shape[1], rows.indices, rows.indptr)

    @cached_property
    def rows(self) -> Rows:
        if self.pointers is None:
            return self.values
        shape = (len(self.pointers) - 1, self.width)
        return scipy.sparse.csr_array((self.values, self.indices, self.pointers), shape=shape)


@record("sample-job")
class SampleReduction:
    """Draws `size` rows without replacement, or takes them all if there are no more."""

    size: int
    seed: int = 0
    per_class: int = 0
    """Keep this many of each class first. If `size` has no room for that, classes take turns."""
    sparse: bool = False
    """The blocks are sparse, so the sample's memory is known only as it grows."""

    def cost(self, width: int) -> Cost:
        row = 64 + (0 if self.sparse else 8 * width)
        block_rows = min(max(2**20 // width, 1024), 2**16)
        return Cost(self.size * row, 2 * row, block_rows, accumulator=2 * self.size * row)

    def start(self, width: int, headroom: int) -> "SampleAccumulator":
        return SampleAccumulator(self, width, headroom)

    def keys(self, numbers: Indices) -> Array:
        """Return the key of each row number. No two numbers share one."""
        return _mixed(numbers.astype(np.uint64) + _mixed(np.array([self.seed], np.uint64)))

    def chosen(self, numbers: Indices, labels: Array | None) -> Indices:
        """Return which of these rows a sample of them holds, as sorted positions."""
        order = np.argsort(self.keys(numbers))
        if self.per_class and labels is not None:
            by_class = np.argsort(labels[order], kind="stable")
            grouped, turns = labels[order[by_class]], np.empty_like(order)
            turns[by_class] = np.arange(len(order)) - np.searchsorted(grouped, grouped)
            order = order[np.argsort(np.minimum(turns, self.per_class), kind="stable")]
        return np.sort(order[: self.size])


@record("sample")
class Sample:
    """Some rows, in the order of the input. Weights are carried, and do not sway the draw."""

    reduction: SampleReduction
    stored: StoredRows
    numbers: Indices
    """The `Block.row_numbers` of the rows."""
    labels: Array | None = None
    weights: Vector | None = None
    count: float = 0.0
    """The total weight of all the rows that it was drawn from."""

    @property
    def rows(self) -> Rows:
        """The rows in float64: a CSR array if any block was one, and otherwise dense."""
        return self.stored.rows

    def __len__(self) -> int:
        return len(self.numbers)

    def __add__(self, other: "Sample") -> "Sample":
        return self.with_rows(other.rows, other.numbers, other.labels, other.weights, other.count)

    def with_rows(
        self,
        rows: Rows,
        numbers: Indices,
        labels: Array | None,
        weights: Vector | None,
        count: float,
    ) -> "Sample":
        """Return the sample once these later rows, which stand for `count`, have had their turn."""
        if not len(numbers):
            return self
        ours, numbers = len(self), np.concatenate([self.numbers, numbers])
        if labels is not None and self.labels is not None:
            kind = common_type(self.labels, labels)
            labels = np.concatenate([self.labels.astype(kind), labels.astype(kind)])
        if weights is not None or self.weights is not None:
            parts = ((self.weights, ours), (weights, len(numbers) - ours))
            weights = np.concatenate([np.ones(n) if part is None else part for part, n in parts])
        kept = self.reduction.chosen(numbers, labels)
        old, new, stored = kept[kept < ours], kept[kept >= ours] - ours, self.stored
        if len(new):
            stored = StoredRows.of(_stacked(self.rows[old], rows[new].astype(np.float64)))
        labels, weights = (None if part is None else part[kept] for part in (labels, weights))
        return Sample(self.reduction, stored, numbers[kept], labels, weights, self.count + count)


class SampleAccumulator:
    def __init__(self, reduction: SampleReduction, width: int, headroom: int) -> None:
        self._sample = Sample(reduction, StoredRows.of(np.empty((0, width))), np.empty(0, np.intp))
        self._room = reduction.cost(width).summary + headroom

    def add(self, block: Block) -> None:
        count = len(block) if block.weights is None else float(block.weights.sum())
        sample = self._sample = self._sample.with_rows(
            block.rows, block.row_numbers, block.labels, block.weights, count
        )
        if sample.reduction.sparse and (held := 2 * sample.stored.values.nbytes) > self._room:
            raise InputError(
                f"A sample of {len(sample):,} sparse rows takes {in_bytes(held)}, and the memory "
                f"budget leaves {in_bytes(self._room)} for it. Raise the budget, or draw fewer."
            )

    def finish(self) -> Sample:
        return self._sample


def _stacked(ours: Rows, theirs: Rows) -> Rows:
    if not is_sparse(ours) and not is_sparse(theirs):
        return np.concatenate([ours, theirs])
    return scipy.sparse.vstack(
        [scipy.sparse.csr_array(part) for part in (ours, theirs)], format="csr"
    )


def _mixed(values: Array) -> Array:
    """Return SplitMix64's output for each uint64, which is one to one."""
    values = (values + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values ^ (values >> np.uint64(31))

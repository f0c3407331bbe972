"""A pass that finds each column's mean over the values that are there."""

import numpy as np

from eigenstream.blocks import Array, Block, Indices, Rows, Vector, by_row, is_sparse
from eigenstream.moments.means import Mean, merged
from eigenstream.moments.reduction import Cost
from eigenstream.prepare.gaps import unmasked
from eigenstream.products.batch import Batch
from eigenstream.products.native import Kernel, chosen_kernel
from eigenstream.records import record


@record("nan-means")
class NanMeans:
    """The weight of the values in each column, and their mean as an origin and an offset."""

    counts: Vector
    origins: Vector
    offsets: Vector

    @staticmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(rows: Rows, weights: Vector) -> "NanMeans":
        """Return the means of one raw block."""
        return (_of_sparse if is_sparse(rows) else _of_dense)(rows, weights)

    @np.errstate(over="ignore", invalid="ignore")
    def __add__(self, other: "NanMeans") -> "NanMeans":
        ours, theirs = (Mean(it.counts, it.origins, it.offsets) for it in (self, other))
        return NanMeans(*merged(ours, theirs)[0])

    def means(self) -> Vector:
        return self.origins + self.offsets

    def empty(self) -> Indices:
        """Return the columns with no value at all."""
        return np.flatnonzero(self.counts == 0)


@record("nan-means-job")
class NanMeansReduction:
    """Takes raw blocks, gaps and all."""

    def cost(self, width: int) -> Cost:
        return Cost(summary=24 * width, per_row=28 * width, block_rows=max(2**21 // width, 256))

    def start(self, width: int, headroom: int) -> "NanMeansAccumulator":
        return NanMeansAccumulator(width)


class NanMeansAccumulator:
    def __init__(self, width: int) -> None:
        self._means = NanMeans(np.zeros(width), np.zeros(width), np.zeros(width))

    @np.errstate(over="ignore", invalid="ignore")
    def add(self, block: Block) -> None:
        weights = np.ones(len(block)) if block.weights is None else block.weights
        self._means += NanMeans.of(block.rows, weights)

    def finish(self) -> NanMeans:
        return self._means


def _sums_and_counts(kernel: Kernel, rows: Array, origins: Vector, weights: Vector) -> Array:
    found = np.zeros((2, len(origins)))
    kernel.add_columns(Batch(rows, origins[None], None, weights, found[:1]), counts=found[1])
    return found


def _by_kernel(kernel: Kernel, rows: Array, weights: Vector) -> NanMeans:
    first = rows[0].astype(np.float64)
    known = np.isfinite(first)
    origins = np.where(known, first, 0)
    sums, counts = _sums_and_counts(kernel, rows, origins, weights)
    # A column that starts with a gap was summed about 0, which would cost a large mean its digits.
    if len(again := np.flatnonzero(~known & (counts > 0))):
        origins[again] = sums[again] / counts[again]
        sums[again] = _sums_and_counts(kernel, rows.take(again, 1), origins[again], weights)[0]
    return NanMeans(counts, origins, _per(sums, counts))


def _of_dense(rows: Array, weights: Vector) -> NanMeans:
    if (kernel := chosen_kernel()) is not None and rows.size:
        return _by_kernel(kernel, unmasked(rows), weights)
    values = np.ma.filled(rows.astype(np.float64), np.nan)
    there = ~np.isnan(values)
    counts = weights @ there
    origins = np.nan_to_num(
        values[there.argmax(axis=0), np.arange(len(counts))], posinf=0, neginf=0
    )
    values -= origins
    values[~np.isfinite(values)] = 0
    return NanMeans(counts, origins, _per(weights @ values, counts))


def _of_sparse(rows: Rows, weights: Vector) -> NanMeans:
    """Only the columns that are stored in every row can have a large mean, or be empty."""
    width = rows.shape[1]
    full = np.flatnonzero(np.bincount(rows.indices, minlength=width) == len(weights))
    values, stored = rows.data.astype(np.float64), by_row(weights, rows)
    counts = weights.sum() - np.bincount(rows.indices, stored * np.isnan(values), width)
    values[~np.isfinite(values)] = 0
    offsets, origins = (
        _per(np.bincount(rows.indices, stored * values, width), counts),
        np.zeros(width),
    )
    part = _of_dense(rows[:, full].toarray(), weights)
    counts[full], origins[full], offsets[full] = part.counts, part.origins, part.offsets
    return NanMeans(counts, origins, offsets)


def _per(sums: Array, counts: Vector) -> Vector:
    return np.divide(sums, counts, out=np.zeros_like(counts), where=counts > 0)

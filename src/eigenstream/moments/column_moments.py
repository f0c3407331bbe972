"""Each column's mean and sum of squares: the diagonal of `Sums`, for data too wide for the rest."""

import copy
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from eigenstream.blocks import (
    LARGEST,
    Array,
    Block,
    Indices,
    Matrix,
    Rows,
    Vector,
    dense,
    is_sparse,
)
from eigenstream.errors import InputError
from eigenstream.moments.centring import Centring, centring_cost, strips
from eigenstream.moments.means import Mean, merged, ratio, recentred
from eigenstream.moments.reduction import SAFE_VALUE, Cost
from eigenstream.moments.sums import OVERFLOW
from eigenstream.moments.weight import Weighted
from eigenstream.products.batch import Batch
from eigenstream.products.native import Kernel, chosen_kernel
from eigenstream.records import record

_SAMPLE_ROWS = 256
# The origin, offset and squares of each column, and with gaps the weight of its values.
_Statistics: TypeAlias = tuple[Vector, Vector, Vector, Vector | None]


@record("column-moments")
class ColumnMoments(Weighted):
    """The total weight of some rows, their mean as an origin and an offset, and Σ w(x−μ)²."""

    count: float
    origin: Vector
    offset: Vector
    squares: Vector
    rows: int
    freedom: float | None = None
    present: Vector | None = None
    """If the rows have gaps: the weight of each column's values, which its moments are those of."""

    def __post_init__(self) -> None:
        if not (np.isfinite(self.squares).all() and np.isfinite(self.count)):
            raise InputError(OVERFLOW)

    @classmethod
    def empty(cls, width: int) -> "ColumnMoments":
        return cls(0.0, np.zeros(width), np.zeros(width), np.zeros(width), 0)

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(cls, rows: Rows, weights: Vector | None, gaps: bool = False) -> "ColumnMoments":
        """Return the moments of a block, in which some row has weight.

        With `gaps`, a dense block may have some. A bad value in it is then no error, but leaves
        the moments of its column with no meaning.
        """
        shares, present = np.ones(rows.shape[0]) if weights is None else weights, None
        if is_sparse(rows):
            origin, offset, squares = _of_sparse(rows, shares)
        elif (kernel := chosen_kernel()) is not None:
            origin, offset, squares, present = _by_kernel(kernel, rows, shares, gaps)
        elif gaps:
            origin, offset, squares, present = _with_gaps(rows, shares)
        else:
            origin, offset, squares = _of_dense(dense(rows), shares)
        count, weighed = float(shares.sum()), int(np.count_nonzero(shares))
        return cls(count, origin, offset, squares, weighed, present=present)

    @property
    def counts(self) -> Vector | float:
        """The weight of each column's values."""
        return self.count if self.present is None else self.present

    @property
    def variances(self) -> Vector:
        """Each column's variance, which is 0 if it has too few values for one."""
        freedom = self.degrees_of_freedom if self.present is None else self.present - 1
        return self.squares / np.where(freedom > 0, freedom, np.inf)

    def centring(self) -> Centring:
        """Return what subtracts the mean, and leaves sparse the columns whose mean is small."""
        mean = self.origin + self.offset
        origin = np.where(np.abs(mean) > np.sqrt(self.squares / self.count), mean, 0.0)
        return Centring(origin, (self.origin - origin) + self.offset)

    def link(self, other: "ColumnMoments") -> Vector:
        """Return the δ for which the scatter of both sets of rows is S₁ + S₂ + δδᵀ."""
        return merged(self._mean, other._mean)[1]

    def select(self, columns: Indices) -> "ColumnMoments":
        origin, offset, squares = (it[columns] for it in (self.origin, self.offset, self.squares))
        return replace(self, origin=origin, offset=offset, squares=squares)

    def scaled(self, factor: float) -> "ColumnMoments":
        if factor == 1 or not self.rows:
            return self
        factor, freedom = self.decay(factor)
        squares = self.squares * factor
        return replace(self, count=self.count * factor, squares=squares, freedom=freedom)

    @np.errstate(over="ignore", invalid="ignore")
    def __add__(self, other: "ColumnMoments") -> "ColumnMoments":
        if not (self.rows and other.rows):
            return self if self.rows else other
        mean, link = merged(self._mean, other._mean)
        squares, rows = self.squares + other.squares + link**2, self.rows + other.rows
        count, present = self.count + other.count, mean.count if np.ndim(mean.count) else None
        return ColumnMoments(count, *mean[1:], squares, rows, self.freedom_with(other), present)

    @property
    def _mean(self) -> Mean:
        return Mean(self.counts, self.origin, self.offset)


def centre(values: Matrix, weights: Vector) -> tuple[Vector, Vector, Vector]:
    """Take the mean off some rows in place, and return its origin and offset, and Σ w(x−μ)²."""
    origin = values[weights.argmax()].copy()
    values -= origin
    offset = (weights / weights.sum()) @ values
    values -= offset
    origin, offset = recentred(origin, offset)
    if (weights == 1).all():
        return origin, offset, np.einsum("ij,ij->j", values, values)
    return origin, offset, weights @ np.square(values)


def _by_kernel(kernel: Kernel, rows: Rows, weights: Vector, gaps: bool) -> _Statistics:
    """Take the sums about the mean of a few rows, and again if that was too far from the mean."""
    heaviest, step = int(weights.argmax()), max(len(weights) // _SAMPLE_ROWS, 4)
    origin = dense(rows[heaviest : heaviest + 1])[0].astype(np.float64)
    origin[~(np.abs(origin) <= LARGEST)] = 0

    def about_origin(some: slice) -> tuple[Vector, Vector, Vector, Vector]:
        sums, counts = np.zeros((2, len(origin)))
        batch = Batch(rows[some], origin[None], None, weights[some], sums[None])
        squares = kernel.add_columns(batch, counts if gaps else None)
        offset = ratio(sums, counts) if gaps else sums / weights[some].sum()
        return offset, sums * offset, squares, counts

    origin += about_origin(slice(heaviest % step, None, step))[0]
    offset, excess, squares, counts = about_origin(slice(None))
    # Within two deviations of the mean, at most four fifths of the squares cancel.
    if (excess > 0.8 * squares).any():
        origin += offset
        offset, excess, squares, counts = about_origin(slice(None))
    return *recentred(origin, offset), np.maximum(squares - excess, 0), counts if gaps else None


def _of_dense(rows: Array, weights: Vector) -> tuple[Vector, Vector, Vector]:
    found = [centre(rows[:, part].astype(np.float64), weights) for part in strips(*rows.shape)]
    origin, offset, squares = map(np.concatenate, zip(*found, strict=True))
    return origin, offset, squares


def _with_gaps(rows: Array, weights: Vector) -> _Statistics:
    values, gaps = rows.astype(np.float64), np.isnan(rows)
    np.putmask(values, ~(np.abs(values) <= LARGEST), 0)
    counts, origin = weights @ ~gaps, values[gaps.argmin(axis=0), np.arange(rows.shape[1])]
    values -= origin
    np.putmask(values, gaps, 0)
    offset = ratio(weights @ values, counts)
    values -= offset
    np.putmask(values, gaps, 0)
    return *recentred(origin, offset), weights @ np.square(values, out=values), counts


def _of_sparse(rows: Rows, weights: Vector) -> tuple[Vector, Vector, Vector]:
    """Plain sums serve the columns whose mean is small beside their deviation, as most are."""
    values = copy.copy(rows)
    values.data = rows.data.astype(np.float64, copy=False)
    sums = weights @ values
    values.data = np.square(values.data)
    raw, offset = weights @ values, sums / weights.sum()
    origin, squares = np.zeros(len(sums)), raw - sums * offset
    if len(large := np.flatnonzero(~(squares >= raw / 8))):
        origin[large], offset[large], squares[large] = _about_a_row(rows[:, large], weights)
    return origin, offset, squares


def _about_a_row(rows: Rows, weights: Vector) -> tuple[Vector, Vector, Vector]:
    (m, d), columns, count = rows.shape, rows.indices, weights.sum()
    origin = rows[[weights.argmax()]].toarray()[0].astype(np.float64)
    each = np.repeat(weights, np.diff(rows.indptr))
    # The weight of each column's zeros. In a full one it must be exactly 0: the mean may be huge.
    absent = np.maximum(count - np.bincount(columns, each, d), 0)
    absent[np.bincount(columns, minlength=d) == m] = 0
    centred = rows.data - origin[columns]
    offset = (np.bincount(columns, each * centred, d) - absent * origin) / count
    centred -= offset[columns]
    squares = np.bincount(columns, each * centred**2, d) + absent * (origin + offset) ** 2
    return *recentred(origin, offset), squares


@record("column-moments-job")
class ColumnMomentsReduction:
    """Makes `ColumnMoments`. `entries` is how full the rows are, if they are sparse."""

    entries: int | None

    def cost(self, width: int) -> Cost:
        cost = centring_cost(width, self.entries, summary=24 * width)
        if self.entries is not None or chosen_kernel() is None:
            return cost
        # A kernel copies no rows, so a block can be long.
        return replace(
            cost, per_row=64, block_rows=max(min(2**21 // width, 2**16), cost.block_rows)
        )

    def start(self, width: int, headroom: int) -> "ColumnMomentsAccumulator":
        return ColumnMomentsAccumulator(width)


class ColumnMomentsAccumulator:
    def __init__(self, width: int, gaps: bool = False) -> None:
        self._moments, self._gaps = ColumnMoments.empty(width), gaps
        self._overflow: InputError | None = None

    def add(self, block: Block) -> None:
        try:
            self._moments += ColumnMoments.of(block.rows, block.weights, self._gaps)
        except InputError as overflow:
            # The cause may be a bad value, which the reader will name once it has asked `check`.
            self._overflow = overflow

    def check(self) -> bool:
        """Return True if the moments show that no value was bad."""
        origin, squares = self._moments.origin, self._moments.squares
        small = np.abs(origin).max() < SAFE_VALUE and squares.max() < SAFE_VALUE**2
        return bool(small) and self._overflow is None

    def finish(self) -> ColumnMoments:
        if self._overflow is not None:
            raise self._overflow
        return self._moments

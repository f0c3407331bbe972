"""Each column's mean and sum of squares: the diagonal of `Sums`, for data too wide for the rest."""

import copy
from dataclasses import replace

import numpy as np

from eigenstream.blocks import Array, Block, Indices, Matrix, Rows, Vector, is_sparse
from eigenstream.errors import InputError
from eigenstream.moments.centring import Centring, centring_cost, strips
from eigenstream.moments.means import Mean, merged, recentred
from eigenstream.moments.reduction import Cost
from eigenstream.moments.sums import OVERFLOW
from eigenstream.moments.weight import Weighted
from eigenstream.products.native import Kernel, chosen_kernel
from eigenstream.records import record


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
    def of(cls, rows: Rows, weights: Vector | None) -> "ColumnMoments":
        """Return the moments of a block, in which some row has weight."""
        shares = np.ones(rows.shape[0]) if weights is None else weights
        measure = _of_sparse if is_sparse(rows) else _of_dense
        return cls(float(shares.sum()), *measure(rows, shares), int(np.count_nonzero(shares)))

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


def _by_kernel(kernel: Kernel, rows: Array, weights: Vector) -> tuple[Vector, Vector, Vector]:
    """Take the sums about a rough mean, so that little cancels."""
    # The mean of every fourth row is within two deviations of the true one, if all weigh the same.
    some = slice(None, None, 4 if (weights == weights[0]).all() else 1)
    origin = rows[weights.argmax()].astype(np.float64)
    origin += kernel.sum_columns(rows[some], origin, weights[some])[0] / weights[some].sum()
    sums, squares = kernel.sum_columns(rows, origin, weights)
    offset = sums / weights.sum()
    return *recentred(origin, offset), np.maximum(squares - sums * offset, 0)


def _of_dense(rows: Array, weights: Vector) -> tuple[Vector, Vector, Vector]:
    if (kernel := chosen_kernel()) is not None:
        return _by_kernel(kernel, rows, weights)
    found = [centre(rows[:, part].astype(np.float64), weights) for part in strips(*rows.shape)]
    origin, offset, squares = map(np.concatenate, zip(*found, strict=True))
    return origin, offset, squares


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
        return centring_cost(width, self.entries, summary=24 * width)

    def start(self, width: int, headroom: int) -> "ColumnMomentsAccumulator":
        return ColumnMomentsAccumulator(width)


class ColumnMomentsAccumulator:
    def __init__(self, width: int) -> None:
        self._moments = ColumnMoments.empty(width)

    def add(self, block: Block) -> None:
        self._moments += ColumnMoments.of(block.rows, block.weights)

    def finish(self) -> ColumnMoments:
        return self._moments

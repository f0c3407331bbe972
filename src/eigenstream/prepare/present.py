"""Learning the steps from the values that are there: each column from the rows that have it.

With gaps, every column has normal equations of its own. The category with the most levels is taken
out of them by centring within each level, so a mean for each day of the year leaves them small.
"""

from collections import Counter
from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy

from eigenstream.blocks import (
    EPSILON,
    Array,
    Block,
    Indices,
    Matrix,
    Rows,
    Vector,
    dense,
    values_of,
)
from eigenstream.moments.column_moments import ColumnMoments, ColumnMomentsAccumulator
from eigenstream.moments.means import ratio
from eigenstream.moments.reduction import Cost
from eigenstream.prepare.covariate_moments import CovariateMoments, design_matrix
from eigenstream.prepare.gaps import unmasked
from eigenstream.prepare.learned import ColumnFit, Regression
from eigenstream.records import record


def present_moments(rows: Rows, weights: Vector | None) -> ColumnMoments:
    """Return the moments of a block that may have gaps, in which every row has weight."""
    return ColumnMoments.of(rows, weights, bool(np.isnan(values_of(rows)).any()))


@record("present-moments-job")
class PresentMomentsReduction:
    """Makes `ColumnMoments` of raw, dense blocks, gaps and all."""

    def cost(self, width: int) -> Cost:
        return Cost(32 * width, 28 * width, max(2**21 // width, 256), accumulator=160 * width)

    def start(self, width: int, headroom: int) -> "PresentMomentsAccumulator":
        return PresentMomentsAccumulator(width, gaps=True)


class PresentMomentsAccumulator(ColumnMomentsAccumulator):
    def add(self, block: Block) -> None:
        super().add(replace(block, rows=unmasked(dense(block.rows))))


@record("normal-equations")
class NormalEquations:
    """For each column x, weighted sums over the rows that have it, with z the other terms."""

    design: Matrix
    """For each level the sums of 1 and z, and then those of zzᵀ."""
    cross: Matrix
    """For each level the sum of x, and then those of zx."""

    def __add__(self, other: "NormalEquations") -> "NormalEquations":
        return NormalEquations(self.design + other.design, self.cross + other.cross)


@record("normal-equations-job")
class NormalEquationsReduction:
    """The pass that fits the columns that have gaps, once an earlier one has found the terms."""

    moments: CovariateMoments

    def cost(self, width: int) -> Cost:
        levels, q = self.shape
        summary = 8 * len(self.gappy) * (levels * (2 + q) + q * q + q)
        shared = 8 * width * (2 * len(self.moments.terms) + 6)
        per_row = 28 * len(self.gappy) + 48 * (q + 2) ** 2
        return Cost(summary, per_row, max(2**21 // width, 64), 3 * summary, shared)

    def start(self, width: int, headroom: int) -> "NormalEquationsAccumulator":
        return NormalEquationsAccumulator(self)

    @cached_property
    def gappy(self) -> Indices:
        """The places of the columns that have gaps."""
        columns = self.moments.columns
        return np.flatnonzero(columns.counts != columns.count)

    @cached_property
    def is_level(self) -> Array:
        """Which terms are the levels of the category that has the most, if there is a category."""
        terms = self.moments.terms
        sizes = Counter(name for name, level in terms if level is not None)
        largest = max(sizes, key=sizes.__getitem__, default=None)
        return np.array([name == largest for name, _ in terms])

    @property
    def shape(self) -> tuple[int, int]:
        """The number of those levels, which is 1 for a bare intercept, and of the other terms."""
        return max(int(self.is_level.sum()), 1), int((~self.is_level).sum())

    def solved(self, sums: NormalEquations, whole: ColumnFit) -> tuple[ColumnFit, Vector]:
        """Return the fit, which is `whole` for columns without gaps, and the others' residuals."""
        (levels, q), moments, at = self.shape, self.moments, self.gappy
        by_level, raw = np.split(sums.design, [levels * (1 + q)])
        counts, z = np.split(by_level.reshape(levels, 1 + q, len(at)), [1], axis=1)
        (x, zx), raw = np.split(sums.cross, [levels]), raw.reshape(q, q, len(at))
        x_means, z_means = ratio(x, counts[:, 0]), ratio(z, counts)
        scatter = raw - np.einsum("gaj,gbj->abj", z, z_means)
        cross = zx - np.einsum("gaj,gj->aj", z, x_means)
        slopes = _shortest_solutions(scatter, cross, np.einsum("aaj->aj", raw))
        intercepts = x_means - np.einsum("gaj,aj->gj", z_means, slopes)
        # A level in which a column has no value gets the mean of the others.
        usual = ratio((counts[:, 0] * intercepts).sum(axis=0), counts[:, 0].sum(axis=0))
        intercepts = np.where(counts[:, 0] > 0, intercepts, usual)

        assert whole.regression is not None
        means, coefficients = whole.means.copy(), whole.regression.coefficients.copy()
        coefficients[np.ix_(~self.is_level, at)] = slopes
        if self.is_level.any():
            usual = moments.means[self.is_level] @ intercepts
            coefficients[np.ix_(self.is_level, at)] = intercepts - usual
        means[at] += usual
        explained = (x * x_means).sum(axis=0) + (slopes * cross).sum(axis=0)
        fit = ColumnFit(means, replace(whole.regression, coefficients=coefficients))
        return fit, np.maximum(moments.columns.squares[at] - explained, 0)


class NormalEquationsAccumulator:
    def __init__(self, reduction: NormalEquationsReduction) -> None:
        self._reduction, moments = reduction, reduction.moments
        self._regression = Regression(moments.terms, moments.means, moments.cross)
        self._means = (moments.columns.origin + moments.columns.offset)[reduction.gappy]
        (levels, q), width = reduction.shape, len(reduction.gappy)
        self._design = np.zeros((levels * (1 + q) + q * q, width))
        self._cross = np.zeros((levels + q, width))

    def add(self, block: Block) -> None:
        values = dense(block.rows[:, self._reduction.gappy]) - self._means
        gaps = np.isnan(values)
        np.putmask(values, gaps, 0)
        (levels, q), (level, z) = self._reduction.shape, self._terms_of(block)
        weights = np.ones(len(block)) if block.weights is None else block.weights
        there, weighted = (~gaps).astype(np.float64), z * weights[:, None]
        places = [level * (1 + q) + a for a in range(1 + q)]
        by_level = design_matrix([weights, *weighted.T], places, levels * (1 + q))
        products = (weighted[:, :, None] * z[:, None]).reshape(len(block), q * q)
        self._design[: levels * (1 + q)] += by_level.T @ there
        self._design[levels * (1 + q) :] += products.T @ there
        self._cross[:levels] += design_matrix([weights], [level], levels).T @ values
        self._cross[levels:] += weighted.T @ values

    def finish(self) -> NormalEquations:
        return NormalEquations(self._design, self._cross)

    def _terms_of(self, block: Block) -> tuple[Indices, Matrix]:
        """Return each row's level, and its other terms less their means."""
        regression, is_level = self._regression, self._reduction.is_level
        design = design_matrix(*regression.design(block.covariates or {}), len(is_level))
        indicators = np.array([level is not None for _, level in regression.terms])
        z = design[:, ~is_level].toarray() - (regression.means * indicators)[~is_level]
        if not is_level.any():
            return np.zeros(len(block), np.intp), z
        return scipy.sparse.csr_array(design[:, is_level]).indices.astype(np.intp), z


def _shortest_solutions(scatter: Array, cross: Matrix, sizes: Matrix) -> Matrix:
    """Solve one system for each column, which is the last axis, as `least_squares` solves one."""
    if not len(cross):
        return cross
    factors = ratio(np.ones(1), np.sqrt(sizes))
    values, vectors = np.linalg.eigh((scatter * factors * factors[:, None]).T)
    values[values < 1e3 * EPSILON * len(cross)] = 0
    along = ratio(np.einsum("jab,aj->jb", vectors, cross * factors), values)
    return factors * np.einsum("jab,jb->aj", vectors, along)

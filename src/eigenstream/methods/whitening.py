"""The within-class covariance that LDA solves against: cleaned, shrunk and whitened.

Rank is judged on the correlation scale, so the units of the columns do not matter.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from eigenstream.blocks import EPSILON, Array, Indices, Matrix, Vector
from eigenstream.errors import InputError, listing, warn
from eigenstream.methods.covariance import correlation_of
from eigenstream.methods.eigen import (
    NEEDS_DOUBLE,
    NOISE,
    SINGLE_PRECISION,
    above_rounding,
    are_few,
    beyond_chance,
    is_constant,
    leading_eigenpairs,
)
from eigenstream.methods.low_rank import mixed_axes, range_eigenpairs
from eigenstream.methods.shrinkage import oas, shrink
from eigenstream.moments.scatter import gram
from eigenstream.moments.sums import OVERFLOW, Sums
from eigenstream.products.blas import add_gram, mirror

# Within-class correlation eigenvalues up to this are null directions, as in scikit-learn, unless
# the classes differ along them.
_NULL = 1e-8
_SHRINK = 'Pass shrinkage="auto" (on KernelLDA, a number)'
ALL_CONSTANT = "Every column is constant, so no direction separates the classes."
_SEPARATES = (
    "{} is constant within each class but not between them, to within rounding, so it separates "
    "them alone. Check that it does not leak labels."
)
# The share of its total variance that a direction constant within each class is given.
_FLOOR = 1e-12


@dataclass(frozen=True)
class Whitening:
    """A covariance, and the factors of its part that is not null."""

    width: int
    covariance: Matrix
    """It is empty if the sums have a factor in place of their matrix."""
    shrinkage: float
    columns: Indices
    """The columns that are not constant. The factors cover only these."""
    deviations: Vector
    """What the columns are divided by, to be of like size."""
    vectors: Matrix
    """Columns: the eigenvectors that are kept, of the covariance of the divided columns."""
    values: Vector
    isotropic: Array | None = None
    """Which of the columns also vary outside `vectors`, by 1 each way. No class mean does."""
    flat: int = 0
    """How many of the first `vectors` vary between the classes alone, and were given a variance."""
    weak: tuple[Vector, Matrix] | None = None
    """The eigenpairs that were dropped, though they are more than rounding error."""

    def with_weak(self) -> "Whitening":
        """Return the whitening that keeps the weak directions too."""
        assert self.weak is not None
        values, vectors = self.weak
        at = [self.flat] * len(values)
        values = np.insert(self.values, at, values)
        vectors = np.insert(self.vectors, at, vectors, axis=1)
        return replace(self, values=values, vectors=vectors, weak=None)

    def matrix(self) -> Matrix:
        """Return the d×r matrix W with WᵀCW = I."""
        whitener = np.zeros((self.width, len(self.values)))
        whitener[self.columns] = self.vectors
        whitener /= np.sqrt(self.values)
        deviations = np.ones(self.width)
        deviations[self.columns] = self.deviations
        whitener /= deviations[:, None]
        return whitener

    def root(self) -> Matrix:
        """Return the d×r matrix R with RRᵀ = C, within the directions that are kept."""
        root = np.zeros((self.width, len(self.values)))
        root[self.columns] = self.vectors * np.sqrt(self.values) * self.deviations[:, None]
        return root

    def outside(self, centred: Matrix) -> Vector:
        """Return the part of each row's squared Mahalanobis length that `matrix` leaves out."""
        rows = centred[:, self.columns] / self.deviations
        rows -= (rows @ self.vectors) @ self.vectors.T
        return np.square(rows) @ np.asarray(self.isotropic)

    def along(self, basis: Matrix) -> Matrix:
        """Return the covariance in the coordinates of `basis()`."""
        if self.covariance.size:
            return basis.T @ self.covariance @ basis
        factor = self.vectors.T @ (basis[self.columns] * self.deviations[:, None])
        return gram(factor * np.sqrt(self.values)[:, None])

    def basis(self) -> Matrix:
        """Return a d×r orthonormal basis of the covariance's range."""
        basis = np.zeros((self.width, len(self.values)))
        if len(self.values) == len(self.columns):
            basis[self.columns, np.arange(len(self.columns))] = 1
        else:
            # With the largest columns first, and pivots, the small ones keep their digits.
            order = np.argsort(-self.deviations, kind="stable")
            spanning = self.vectors[order] * self.deviations[order, None]
            orthonormal = scipy.linalg.qr(spanning, mode="economic", pivoting=True)[0]
            basis[self.columns[order]] = orthonormal
        return basis


def whiten_within(
    sums: Sums,
    shrinkage: float | str | None,
    precision: str,
    names: Sequence[object],
    rounding: float = EPSILON,
    warn: Callable[[str], object] = warn,
) -> Whitening:
    """Return the whitening of S_w/n. `rounding` is the relative precision of the rows' type."""
    d, variation = sums.width, _Variation.of(sums, rounding)
    columns, perfect = variation.varying, np.flatnonzero(variation.floors)
    if len(perfect):
        warn(_SEPARATES.format(f"Column {listing(names[j] for j in perfect.tolist())}"))
    if sums.factor is not None and len(sums.factor) < len(columns):
        whitening, rank = _of_factor(sums, variation, shrinkage)
    else:
        whitening = _of_matrix(sums, variation, shrinkage)
        rank = len(whitening.values)
    values, vectors, intensity = whitening.values, whitening.vectors, whitening.shrinkage
    first = int(np.searchsorted(values, _NULL, "right"))
    null, freedom = len(columns) - rank + first, sums.rows - len(sums.counts)
    whitening = replace(whitening, vectors=vectors[:, first:], values=values[first:])
    if null and freedom < len(columns):
        warn(
            f"{sums.rows:,} rows are too few for {d:,} columns, so {null:,} direction(s) with no "
            f"within-class variance were dropped. {_SHRINK} to use them."
        )
    elif first:
        noise = values[-1] * NOISE[precision]
        means = variation.means[:, columns] / whitening.deviations @ vectors
        separating = _separating(sums, means / np.sqrt(np.maximum(values, noise)), first)
        real = int(np.searchsorted(values[:first], noise, "right"))
        whitening = replace(whitening, weak=(values[real:first], vectors[:, real:first]))
        if separating[real:].any():
            whitening = whitening.with_weak()
        if len(flat := np.flatnonzero(separating[:real])):
            if precision == "single":
                raise InputError(NEEDS_DOUBLE)
            sizes = np.abs(vectors[:, flat]).max(axis=1)
            involved = listing(names[j] for j in columns[sizes > 0.1 * sizes.max()].tolist())
            warn(_SEPARATES.format(f"A combination of columns {involved}"))
            floors = np.maximum(_FLOOR * np.square(means[:, flat]).sum(axis=0), noise)
            whitening = _with_flat(whitening, floors, vectors[:, flat])
    if not intensity and len(columns) <= freedom and are_few(freedom, len(whitening.values)):
        warn(
            f"{sums.rows:,} rows are too few for {d:,} columns: the discriminants will mostly fit "
            f"noise, and do badly on other rows. {_SHRINK}."
        )
    if precision == "single" and whitening.values[0] < SINGLE_PRECISION * values[-1]:
        warn(
            "The discriminants rest on within-class variances too small for single precision. "
            'Use precision="double", or shrinkage.'
        )
    return whitening


def within_covariance(sums: Sums, shrinkage: float | str | None, rounding: float) -> Matrix:
    """Return the d×d matrix that `whiten_within` whitens."""
    return _covariance(sums, _Variation.of(sums, rounding), shrinkage)[0]


def still_columns(sums: Sums, rounding: float) -> Indices:
    """Return the columns that only rounding makes vary within the classes."""
    return np.flatnonzero(_Variation.of(sums, rounding).variances == 0)


@dataclass(frozen=True)
class _Variation:
    """How each column varies."""

    means: Matrix
    """The centred class means, times the root of each class's share."""
    variances: Vector
    """Within the classes. It is 0 where only rounding varies."""
    varying: Indices
    floors: Vector
    """The variance given to a column that varies only between the classes, and 0 for others."""

    @classmethod
    def of(cls, sums: Sums, rounding: float) -> "_Variation":
        means = sums.deviations(*sums.centre())
        means *= np.sqrt(sums.counts / sums.count)[:, None]
        within, between = sums.squares() / sums.count, np.einsum("kj,kj->j", means, means)
        totals = within + between
        if not np.isfinite(totals).all():
            raise InputError(OVERFLOW)
        sizes = np.maximum(sums.origins.max(axis=0), -sums.origins.min(axis=0))
        # A last bit that follows the classes is no rounding error.
        constant = is_constant(totals, sizes, rounding) & (between < within)
        constant |= is_constant(totals, sizes)
        if constant.all():
            raise InputError(ALL_CONSTANT)
        still = is_constant(within, sizes) | constant
        floors = _FLOOR * totals * (still & ~constant)
        return cls(means, within * ~still, np.flatnonzero(~constant), floors)


def _covariance(
    sums: Sums, variation: _Variation, shrinkage: float | str | None
) -> tuple[Matrix, float]:
    covariance, still = sums.within / sums.count, variation.variances == 0
    covariance[still], covariance[:, still] = 0, 0
    intensity = shrink(covariance, shrinkage, sums.effective_count)
    np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), variation.floors))
    return covariance, intensity


def _of_matrix(sums: Sums, variation: _Variation, shrinkage: float | str | None) -> Whitening:
    covariance, intensity = _covariance(sums, variation, shrinkage)
    correlation, stds = correlation_of(covariance, variation.varying)
    rank = sums.width if intensity else sums.rows + int(np.count_nonzero(variation.floors))
    values, vectors = range_eigenpairs(correlation, rank)
    return Whitening(sums.width, covariance, intensity, variation.varying, stds, vectors, values)


def _of_factor(
    sums: Sums, variation: _Variation, shrinkage: float | str | None
) -> tuple[Whitening, int]:
    """Return the whitening of a factor within the span that LDA needs, and the covariance's rank.

    The covariance is (1−γ)·FᵀF/n + D, with a diagonal D. In units that make D the identity, it is
    the identity outside the span of F's rows. Only that span and the class means' then matter.
    """
    assert sums.factor is not None
    columns, variances = variation.varying, variation.variances[variation.varying]
    real, intensity, target = variances > 0, 0.0, variances
    rows = sums.factor[:, columns] if len(sums.factor) else np.zeros((1, len(columns)))
    rows *= real / np.sqrt(sums.count * np.where(real, variances, 1))
    if shrinkage == "auto":
        intensity = oas(float(np.square(gram(rows.T)).sum()), int(real.sum()), sums.effective_count)
    elif shrinkage:
        intensity, target = float(shrinkage), np.full(len(columns), variation.variances.mean())
    diagonal = np.maximum(intensity * target, variation.floors[columns])
    isotropic = diagonal > 0
    deviations = np.sqrt(np.where(isotropic, diagonal, variances))
    rows *= np.sqrt((1 - intensity) * variances) / deviations
    values, mixes = leading_eigenpairs(gram(rows.T), len(rows))
    values = values[above_rounding(values, len(columns)) > 0]
    axes = mixed_axes(mixes[: len(values)], rows)
    del rows
    rank = len(columns) if intensity else len(values) + int(isotropic.sum())
    if isotropic.any():
        # The unit vectors leave room for directions along which no class differs.
        units = np.zeros((min(len(sums.counts), int(isotropic.sum())), len(columns)))
        units[np.arange(len(units)), np.flatnonzero(isotropic)[: len(units)]] = 1
        others = np.vstack([units, variation.means[:, columns] / deviations])
        if intensity:
            axes = _orthonormal(np.vstack([axes, others]))
            values = 1 + np.pad(values, (0, len(axes) - len(values)))
        else:
            spanning = _orthonormal(others[:, isotropic])
            axes = np.pad(axes, ((0, len(spanning)), (0, 0)))
            axes[len(values) :, isotropic] = spanning
            values = np.append(values, np.ones(len(spanning)))
    order = np.argsort(values, kind="stable")
    factors = (deviations, axes[order].T, values[order], isotropic if isotropic.any() else None)
    return Whitening(sums.width, np.empty((0, 0)), intensity, columns, *factors), rank


def _orthonormal(rows: Matrix) -> Matrix:
    """Return orthonormal rows, the first of which span the first of `rows`, which is lost."""
    return scipy.linalg.qr(rows.T, overwrite_a=True, mode="economic", check_finite=False)[0].T


def _separating(sums: Sums, white_means: Matrix, n_weak: int) -> Array:
    """Return along which of the weakest directions the class means differ far beyond chance.

    A direction's sampling error lets in a share of the others' differences, so those are allowed
    for, as in Rao's test for additional information.
    """
    weak, others = white_means[:, :n_weak], white_means[:, n_weak:]
    contrasts, sizes, _ = np.linalg.svd(others, full_matrices=False)
    shared = contrasts.T @ weak
    between = np.square(weak - contrasts @ shared).sum(axis=0) + 1 / (1 + sizes**2) @ shared**2
    return beyond_chance(between, sums.rows, len(sums.counts))


def _with_flat(whitening: Whitening, floors: Vector, vectors: Matrix) -> Whitening:
    """Return the whitening with null directions added, which are given these variances."""
    if whitening.covariance.size:
        factor = np.zeros((len(floors), whitening.width))
        factor[:, whitening.columns] = (vectors * np.sqrt(floors)).T * whitening.deviations
        add_gram(whitening.covariance, factor)
        mirror(whitening.covariance)
    values, vectors = np.append(floors, whitening.values), np.hstack([vectors, whitening.vectors])
    return replace(whitening, values=values, vectors=vectors, flat=len(floors))

"""PCA from a `ColumnMoments` and leading directions that were found without a d×d matrix."""

from dataclasses import replace
from functools import cached_property
from numbers import Integral

import numpy as np
import scipy.linalg

from eigenstream.blocks import Array, Matrix, Vector
from eigenstream.errors import InputError
from eigenstream.methods.eigen import above_rounding, is_constant, padded
from eigenstream.methods.pca import Eigenpairs, PcaMethod
from eigenstream.methods.principal_axes import PrincipalAxes
from eigenstream.moments.centring import Centring
from eigenstream.moments.column_moments import ColumnMoments
from eigenstream.moments.sums import OVERFLOW
from eigenstream.wide.sketch import Sketch, gram_of, mixed

FEWER_COMPONENTS = "Or ask for fewer components."


class Standardizer:
    """How a method centres and scales rows of some moments into Z. It decomposes ZᵀZ/(n−1)."""

    def __init__(self, method: PcaMethod, moments: ColumnMoments) -> None:
        moments.require_variance()
        self.method, self.moments = method, moments
        self.mean = moments.origin + moments.offset
        variances = moments.squares / moments.degrees_of_freedom
        self.varies: Array = ~is_constant(variances, self.mean, method.resolution)
        self._variances = variances * self.varies
        self.scale = np.where(self.varies, np.sqrt(variances), 1) if method.standardize else None

    @cached_property
    def centring(self) -> Centring:
        factors = None if self.scale is None else 1 / self.scale
        if not self.method.center:
            return Centring(np.zeros_like(self.mean), np.zeros_like(self.mean), factors)
        if not self.varies.all():
            factors = self.varies * (1.0 if factors is None else factors)
        return self.moments.centring().scaled(factors)

    @cached_property
    @np.errstate(over="ignore")
    def diagonal(self) -> Vector:
        """The diagonal of ZᵀZ/(n−1)."""
        n, diagonal = self.moments.count, self._variances
        if not self.method.center:
            diagonal = diagonal + self.mean**2 * (n / self.moments.degrees_of_freedom)
        if self.scale is not None:
            diagonal = diagonal / self.scale**2
        if not np.isfinite(diagonal.sum() * n):
            raise InputError(OVERFLOW)
        return diagonal

    @cached_property
    def most(self) -> int:
        return self.method.most_components(self.moments, self.moments.rows, len(self.mean))

    def checked(self) -> "Standardizer":
        """Return this standardizer, having refused too many components and values that overflow."""
        _ = self.most, self.diagonal
        return self

    def axes(self, spectrum: Eigenpairs, precision: str = "double") -> PrincipalAxes:
        """Return the solution that has these eigenpairs."""
        origin, offset = self.moments.origin, self.moments.offset
        if not self.method.center:
            origin = offset = np.zeros_like(origin)
        total, centre = float(self.diagonal.sum()), (origin, offset, self.scale)
        moments, deviations = self.moments, np.sqrt(self._variances)
        return self.method.axes(spectrum, total, moments, self.most, centre, precision, deviations)


def orthonormal(loadings: Matrix) -> Matrix:
    """Return the nearly orthogonal columns of `loadings`, which is lost, as orthonormal rows."""
    if not loadings.shape[1]:
        return loadings.T
    return scipy.linalg.qr(loadings, overwrite_a=True, mode="economic", check_finite=False)[0].T


def refined(found: Eigenpairs, loadings: Matrix, n: float) -> Eigenpairs:
    """Return the best eigenpairs in the span of ZᵀU, whose values have the square of U's error."""
    if not loadings.shape[1]:
        return replace(found, vectors=loadings.T)
    axes, sizes, _ = scipy.linalg.svd(loadings, False, overwrite_a=True, check_finite=False)
    values = above_rounding(sizes**2 / (n - 1), len(loadings))
    return replace(found, values=padded(values, len(found.values)), vectors=axes.T[values > 0])


def solve_sketch(method: PcaMethod, sketch: Sketch) -> PrincipalAxes:
    """Return the principal axes of a sketch, with how far its variances may be below the true."""
    standardizer = Standardizer(method, sketch.moments).checked()
    n, width = sketch.count, sketch.width
    parts = sketch.parts if method.center else (*sketch.parts, np.sqrt(n) * standardizer.mean[None])
    parts, factors = parts or (np.zeros((1, width)),), standardizer.centring.factors
    freedom = sketch.moments.degrees_of_freedom
    found = method.spectrum(gram_of(parts, factors) / freedom, n, standardizer.most, width)
    directions = mixed(found.vectors, parts, width)
    if factors is not None:
        directions *= factors
    bound = np.max(sketch.lost * (1 if factors is None else factors**2)) / freedom
    axes = standardizer.axes(Eigenpairs(found.values, orthonormal(directions.T)))
    return replace(axes, error_bound=float(bound))


def count_for(solver: str, method: PcaMethod) -> int:
    """Return the number of components, for a solver that must know it from the start."""
    if not isinstance(method.n_components, Integral):
        raise InputError(
            f'solver="{solver}" finds only the leading components, so '
            f"n_components={method.n_components!r} cannot be used. Give a count."
        )
    return int(method.n_components)

"""PLS regression, from C_xx and C_xy alone: the kernel algorithm of Dayal and MacGregor (1997)."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from eigenstream.blocks import EPSILON, Matrix, Rows, Vector, namespace_of
from eigenstream.errors import InputError, warn
from eigenstream.methods.base import InputFacts, parameter
from eigenstream.methods.eigen import NOISE, with_zero_rows
from eigenstream.methods.sides import CrossMethod, Projection, require_count, with_paired_signs
from eigenstream.moments.sums import Sums
from eigenstream.products.projection import Affine
from eigenstream.records import record


@record("pls-factors")
class PlsFactors(Projection):
    """A solved PLS regression. Its matrices have a row for each component."""

    y: Projection
    x_weights: Matrix
    x_loadings: Matrix
    y_loadings: Matrix
    y_variance_ratio: Vector
    """The share of y's total variance that each component explains."""

    @cached_property
    def coefficients(self) -> Matrix:
        """A row for each target, which weighs the centred columns."""
        return self._to_targets.T @ self.affine.matrix.T

    def predict(self, rows: Rows) -> Matrix:
        return self._regression(rows) + namespace_of(rows)[1](self.y.mean)

    @property
    def _to_targets(self) -> Matrix:
        return self.y_loadings if self.y.scale is None else self.y_loadings * self.y.scale

    @cached_property
    def _regression(self) -> Affine:
        return self.centred_times(self.coefficients.T)


@record("pls-regression")
class PlsRegressionMethod(CrossMethod):
    standardize: bool = parameter(False, "Scale each column to variance 1 first.")

    name = "PLSRegression"
    figures = ("y_variance_ratio",)
    too_wide = "Or reduce X with PCA first, and give PLSRegression its scores."

    def bound_to(self, sides: Sequence[InputFacts]) -> Self:
        x, y = sides
        require_count(self.n_components, x.width, "X")
        if not y.width:
            raise InputError("y is missing in every row. Give a target that has values.")
        return replace(self, split=x.width, rounding=x.rounding, y_rounding=y.rounding)

    def solve_bytes(self, width: int) -> int:
        """Return the memory that `solve` needs, the sums included."""
        cross = self.split * (width - self.split)
        return 8 * (2 * width**2 + 8 * cross + 6 * width * int(self.n_components))

    def solve(self, sums: Sums, precision: str = "double", names: object = None) -> PlsFactors:
        """Return the components that NIPALS would reach if it ran until nothing changed."""
        k = int(self.n_components)
        x, y, cross = self.two_sides(sums, self.standardize)
        *of_x, of_y, variances = _factors(x.covariance, cross, k, NOISE[precision])
        if len(variances) < k:
            warn(
                f"After {len(variances)} component(s) nothing in X covaries with what is left of "
                f"y, so the last {k - len(variances)} column(s) of the scores are zeros. Keep "
                "fewer components."
            )
        weights, *others = (with_zero_rows(x.in_columns(part.T), k) for part in of_x)
        others.append(with_zero_rows(y.in_columns(of_y.T), k))
        rotations, loadings, y_loadings = (with_paired_signs(weights, it)[1] for it in others)
        explained = np.square(y_loadings).sum(axis=1) * np.pad(variances, (0, k - len(variances)))
        scales = (x.scale, y.scale) if self.standardize else (None, None)
        return PlsFactors(
            x.origin,
            x.offset,
            scales[0],
            rotations,
            Projection(y.origin, y.offset, scales[1], np.linalg.pinv(y_loadings).T),
            with_paired_signs(weights, weights)[0],
            loadings,
            y_loadings,
            explained / (np.trace(y.covariance) or 1.0),
        )


def _factors(
    covariance: Matrix, cross: Matrix, k: int, noise: float
) -> tuple[Matrix, Matrix, Matrix, Matrix, Vector]:
    """Return as rows up to k weights, rotations, loadings of X and of y; and the scores' variances.

    A weight applies to X less the earlier components, and its rotation gives that score from X.
    """
    (weights, rotations, loadings), variances = np.zeros((3, k, len(cross))), np.zeros(k)
    y_loadings, cross = np.zeros((k, cross.shape[1])), cross.copy()
    deviations, found = np.sqrt(covariance.diagonal()), 0
    # Rounding is judged column by column, so that a large one does not drown the others.
    units = np.where(deviations > 0, deviations, 1)[:, None]
    least = 32 * EPSILON * np.abs(cross / units).max(axis=0)
    while found < k and (np.abs(cross / units) > least).any():
        weight = rotation = np.linalg.svd(cross, full_matrices=False)[0][:, 0]
        # The second round takes out what rounding left of the earlier scores.
        for _ in range(2):
            rotation = rotation - (loadings[:found] @ rotation) @ rotations[:found]
        product = covariance @ rotation
        if (variance := rotation @ product) <= noise * np.square(deviations * rotation).sum():
            break
        weights[found], rotations[found], variances[found] = weight, rotation, variance
        loadings[found], y_loadings[found] = product / variance, rotation @ cross / variance
        cross -= np.outer(product, y_loadings[found])
        found += 1
    return (
        weights[:found],
        rotations[:found],
        loadings[:found],
        y_loadings[:found],
        variances[:found],
    )

"""A solved PCA for rows with gaps: each row is filled in, and then judged as any other.

There are two ways to fill. Least squares gives the point nearest the span of the components, whose
scores are not drawn towards 0 however much is missing. Probabilistic PCA gives the expected values,
whose error is least. docs/mathematics.md has both.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from eigenstream.blocks import Array, Matrix, Rows, Vector
from eigenstream.methods.gap_systems import GapSystems, Solved, system_values
from eigenstream.methods.principal_axes import PrincipalAxes
from eigenstream.prepare.gaps import all_finite
from eigenstream.products.masks import Mask
from eigenstream.records import record

# Least squares gives up on a score whose variance is under this share of that of its error.
_RIDGE = 0.2
# Noise below this share of a variance would make a system singular.
_LEAST_NOISE = 1e-13


class GappedRows(NamedTuple):
    """Rows less their mean and over their scale, with zeros in the gaps until those are filled."""

    values: Matrix
    gaps: Mask

    @classmethod
    def of(cls, rows: Array, mean: Vector, scale: Vector | None) -> "GappedRows":
        values, gaps = np.subtract(rows, mean, order="C"), Mask(np.isnan(rows, order="C"))
        if scale is not None:
            values /= scale
        values.ravel()[gaps.places] = 0
        return cls(values, gaps)

    def solve(self, systems: GapSystems, weights: Vector | None = None) -> tuple[Vector, Solved]:
        """Return the values for the gaps, in C order, and the solution that gives them."""
        solved = systems.solve(self.gaps, self.values @ systems.matrix.T, weights)
        return (solved.z @ systems.matrix).ravel().take(self.gaps.places), solved


def usable_noise(variances: Vector, noise: float, width: int) -> float:
    """Return a model's noise, or if it has none a value that changes its expectations little."""
    if noise:
        return noise
    # With every direction kept, the least variance serves, and changes nothing at all.
    whole = len(variances) == width and variances.all()
    return float(variances[variances > 0].min(initial=np.inf)) * (1 if whole else 1e-8)


def expectation(components: Matrix, variances: Vector, noise: float) -> GapSystems:
    """Return the systems for the expected values, whose I − WᵀW is the precision times `noise`."""
    noise = usable_noise(variances, noise, components.shape[1])
    real = variances > noise
    shares = 1 - np.maximum(noise / variances[real], _LEAST_NOISE)
    return GapSystems(components[real] * np.sqrt(shares)[:, None])


@record("axes-with-gaps")
class WithGaps:
    """Does what its solution does, for rows that may have gaps. A row with no value gives NaN."""

    solution: PrincipalAxes
    """What gives the scores, with any edits."""
    axes: PrincipalAxes
    """The orthogonal solution, as it was found."""

    @property
    def scratch(self) -> int:
        """How many float64 values it holds for each row."""
        k, d = self.axes.components.shape
        return 5 * d + system_values(k)

    def project(self, rows: Rows) -> Matrix:
        if _is_complete(rows):
            return self.solution.project(rows)
        centred = self._centred(rows)
        # This spares filling the rows for which least squares serves, as a rule nearly all.
        others = self._has_few(centred) | (centred.gaps.counts == 0)
        scores = np.empty((len(rows), self.solution.n_components))
        if not others.all():
            systems = self._least_squares
            solved = systems.solve(centred.gaps, centred.values @ systems.matrix.T)
            scores = solved.z @ self._scoring
        if others.any():
            scores[others] = self.solution.project(self.impute(rows[others]))
        return _unless_empty(scores, centred)

    def mahalanobis(self, rows: Rows) -> Vector:
        """Return T² by the covariance that scores from these columns have, so that it stays χ²."""
        if _is_complete(rows):
            return self.axes.mahalanobis(rows)
        centred, whitened = self._centred(rows), self.axes.whitened
        products = whitened(self._nearest(rows, centred)) * whitened(self._expected(rows, centred))
        return _unless_empty(np.maximum(products.sum(axis=1), 0), centred)

    def reconstruction_error(self, rows: Rows) -> Vector:
        """Return the error of the values that are there, plus the noise expected of each gap."""
        if _is_complete(rows):
            return self.axes.reconstruction_error(rows)
        centred, (k, d) = self._centred(rows), self.axes.components.shape
        errors = self.axes.reconstruction_error(self._nearest(rows, centred))
        return _unless_empty(errors + self._noise * np.minimum(centred.gaps.counts, d - k), centred)

    def log_likelihood(self, rows: Rows) -> Vector:
        """Return the log-density of the values that are there."""
        if _is_complete(rows):
            return self.axes.log_likelihood(rows)
        centred, (variances, noise) = self._centred(rows), self.axes.positive_spectrum()
        values, solved = centred.solve(expectation(self.axes.components, variances, noise))
        # The row's density is that of its values, times that of its gaps given those.
        gaps = centred.gaps.counts * np.log(2 * np.pi * noise) - solved.log_determinants
        if self.axes.scale is not None:
            gaps += centred.gaps.flags @ (2 * np.log(self.axes.scale))
        whole = self.axes.log_likelihood(self._filled(rows, centred, values))
        return _unless_empty(whole + gaps / 2, centred)

    def impute(self, rows: Array) -> Array:
        """Return the rows with the expected value in each gap."""
        return rows if _is_complete(rows) else self._expected(rows, self._centred(rows))

    def _centred(self, rows: Array) -> GappedRows:
        return GappedRows.of(rows, self.axes.mean, self.axes.scale)

    def _expected(self, rows: Array, centred: GappedRows) -> Matrix:
        return self._filled(rows, centred, centred.solve(self._expectation)[0])

    def _nearest(self, rows: Array, centred: GappedRows) -> Matrix:
        """Fill by least squares, except in a row whose values are too few to leave a residual."""
        few = self._has_few(centred)
        if (few | (centred.gaps.counts == 0)).all():
            return self._expected(rows, centred)
        filled = self._filled(rows, centred, centred.solve(self._least_squares)[0])
        if few.any():
            filled[few] = self.impute(rows[few])
        return filled

    def _has_few(self, centred: GappedRows) -> Array:
        return centred.values.shape[1] - centred.gaps.counts <= len(self._least_squares.matrix)

    @cached_property
    def _scoring(self) -> Matrix:
        """What turns the solution of a least-squares system into scores."""
        matrix, scale = self._least_squares.matrix, self.axes.scale
        return (matrix if scale is None else matrix * scale) @ self.solution.affine.matrix

    def _filled(self, rows: Array, centred: GappedRows, values: Vector) -> Matrix:
        places, filled = centred.gaps.places, rows.astype(np.float64, order="C")
        starts = np.arange(0, rows.size, rows.shape[1])
        columns = places - np.repeat(starts, centred.gaps.counts)
        if self.axes.scale is not None:
            values *= self.axes.scale.take(columns)
        filled.ravel()[places] = values + self.axes.mean.take(columns)
        return filled

    @cached_property
    def _noise(self) -> float:
        """The variance of each column about the span. `noise_variance` counts only n directions."""
        axes, (k, d) = self.axes, self.axes.components.shape
        rest = max(axes.total_variance - float(axes.variances.sum()), 0)
        return rest / (d - k) if axes.noise_variance else 0.0

    @cached_property
    def _expectation(self) -> GapSystems:
        return expectation(self.axes.components, self.axes.variances, self._noise)

    @cached_property
    def _least_squares(self) -> GapSystems:
        real = self.axes.variances > 0
        ridge = np.maximum(_RIDGE * self._noise / self.axes.variances[real], 1e-9)
        matrix = self.axes.components[real] / np.sqrt(1 + ridge)[:, None]
        return GapSystems(matrix, ridge / (1 + ridge))


def _is_complete(rows: Rows) -> bool:
    """A block that has gaps is always a NumPy array."""
    return not isinstance(rows, np.ndarray) or all_finite(rows) or not np.isnan(rows).any()


def _unless_empty(results: Array, centred: GappedRows) -> Array:
    results[centred.gaps.counts == centred.values.shape[1]] = np.nan
    return results

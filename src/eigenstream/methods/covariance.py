"""The covariance as the solvers take it: constant columns cleared, and perhaps standardised."""

import numpy as np
from scipy.linalg import lapack

from eigenstream.blocks import EPSILON, Array, Indices, Matrix, Vector
from eigenstream.errors import warn
from eigenstream.methods.eigen import is_constant
from eigenstream.moments.sums import Sums

_LARGE_SHARE = 0.01


def clear_constants(covariance: Matrix, sizes: Vector, rounding: float | Vector = EPSILON) -> Array:
    """Zero, in place, the columns that only rounding makes vary, and return which they are."""
    constant = is_constant(covariance.diagonal(), sizes, rounding)
    covariance[constant], covariance[:, constant] = 0, 0
    return constant


def total_covariance(sums: Sums, rounding: float | Vector = EPSILON) -> tuple[Matrix, Vector]:
    """Return S_t/(n−1), and each column's standard deviation, which is 0 for a constant one."""
    covariance = sums.total()
    covariance /= sums.degrees_of_freedom
    clear_constants(covariance, np.add(*sums.centre()), rounding)
    return covariance, np.sqrt(covariance.diagonal())


def column_deviations(sums: Sums, rounding: float | Vector = EPSILON) -> Vector:
    """Return the standard deviations that `total_covariance` does, without the d×d matrix."""
    (origin, offset), squares = sums.centre(), sums.squares()
    if len(sums.counts) > 1:
        squares = squares + sums.counts @ np.square(sums.deviations(origin, offset))
    variances = squares / sums.degrees_of_freedom
    return np.sqrt(np.where(is_constant(variances, origin + offset, rounding), 0, variances))


def divide_columns(covariance: Matrix, scale: Vector) -> None:
    """Make it, in place, the covariance of the columns divided by `scale`."""
    covariance /= scale
    covariance /= scale[:, None]


def correlation_of(covariance: Matrix, columns: Indices) -> tuple[Matrix, Vector]:
    """Return the correlations of some columns, and their standard deviations."""
    correlation = covariance[np.ix_(columns, columns)]
    deviations = np.sqrt(correlation.diagonal())
    divide_columns(correlation, deviations)
    return correlation, deviations


def warn_if_indefinite(covariance: Matrix) -> None:
    """Warn if pairwise covariances give some direction a large negative variance."""
    shifted = covariance / (np.trace(covariance) or 1)
    shifted.flat[:: len(shifted) + 1] += _LARGE_SHARE
    if lapack.dpotrf(shifted.T, clean=False, overwrite_a=True)[1]:
        warn(
            "The pairwise covariances disagree: some direction has a negative variance of over "
            f"{_LARGE_SHARE:.0%} of the total, which counts as 0. The columns share too few rows, "
            'or the gaps depend on the values. missing="em" suits such data better.'
        )

"""Shrinkage: (1−γ)·C + γ·T, where T is tr(C)/d·I for a number, and C's diagonal for "auto"."""

from numbers import Real

import numpy as np

from eigenstream.blocks import Matrix, Vector
from eigenstream.errors import InputError
from eigenstream.methods.covariance import correlation_of


def require_shrinkage(shrinkage: object) -> None:
    """Refuse a value of `shrinkage` that is not known."""
    if shrinkage is True or not (
        0 <= float(shrinkage) <= 1 if isinstance(shrinkage, Real) else shrinkage in (None, "auto")
    ):
        raise InputError(
            f'shrinkage={shrinkage!r} is not known. Give a number from 0 to 1, "auto" or None.'
        )


def shrink(
    covariance: Matrix, shrinkage: float | str | None, n: float, fallback: Vector | None = None
) -> float:
    """Shrink the covariance of n rows in place, and return the intensity.

    `fallback` has variances to aim for where the covariance has none of its own.
    """
    if not shrinkage:
        return 0.0
    target = covariance.diagonal().copy()
    if shrinkage == "auto":
        correlation = correlation_of(covariance, np.flatnonzero(target))[0]
        intensity = oas(float(np.vdot(correlation, correlation)), len(correlation), n)
    else:
        intensity, target[:] = float(shrinkage), target.mean()
    if fallback is not None:
        target = np.where(target > 0, target, fallback)
    covariance *= 1 - intensity
    covariance.flat[:: len(target) + 1] += intensity * target
    return intensity


def oas(squares: float, width: int, n: float) -> float:
    """Return the oracle approximating shrinkage (Chen et al., 2010) of a correlation matrix.

    `squares` is the sum of its squared entries.
    """
    d = max(width, 1)
    mean_square = squares / d**2
    excess = (n + 1) * (mean_square - 1 / d)
    return min((mean_square + 1) / excess, 1.0) if excess > 0 else 1.0

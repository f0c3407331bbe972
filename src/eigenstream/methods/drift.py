"""How two sets of rows differ, from their sums."""

import numpy as np
import scipy.linalg

from eigenstream.blocks import Matrix, Vector
from eigenstream.methods.covariance import column_deviations
from eigenstream.methods.eigen import is_constant
from eigenstream.methods.pca import PcaMethod
from eigenstream.moments.sums import Sums


def mean_shift(a: Sums, b: Sums) -> Vector:
    """Return b's mean less a's."""
    (origin_a, offset_a), (origin_b, offset_b) = a.centre(), b.centre()
    return (origin_b - origin_a) + (offset_b - offset_a)


def loadings_of(sums: Sums) -> Matrix:
    """Return L with LᵀL the covariance: the principal axes that vary, times their deviations."""
    sums.require_variance()
    if not column_deviations(sums).any():
        return np.zeros((0, sums.width))
    # Heavy weights would allow more components than rows, all but these of no variance.
    axes = PcaMethod(min(sums.rows, sums.width)).solve(sums)
    real = axes.variances > 0
    return axes.components[real] * np.sqrt(axes.variances[real])[:, None]


def bures_distance(a: Matrix, b: Matrix) -> float:
    """Return tr(A + B − 2(AB)^½) for the covariances that have these loadings.

    It is found as the least ‖Qa − b‖² over rotations Q, in which nothing large cancels.
    """
    a, b = sorted((a, b), key=len)
    if len(a):
        left, _, right = np.linalg.svd(b @ a.T, full_matrices=False)
        b = b - (left @ right) @ a
    return float(np.vdot(b, b))


def principal_angles(a: Matrix, b: Matrix, k: int) -> Vector:
    """Return the angles between the spans of the first k loadings of each, largest first."""
    k = min(k, len(a), len(b))
    if not k:
        return np.zeros(0)
    a, b = (part[:k] / np.linalg.norm(part[:k], axis=1, keepdims=True) for part in (a, b))
    return scipy.linalg.subspace_angles(a.T, b.T)


def standardised_shifts(a: Sums, b: Sums) -> Vector:
    """Return each column's shift of mean in pooled deviations, for rows without labels.

    A column that is constant in each set has moved by 0 or infinitely far.
    """
    shift, sizes = mean_shift(a, b), np.abs(np.add(*a.centre()))
    # Each variance counts for as many rows as it is worth, however far their weights have decayed.
    rows = [it.effective_count - 1 for it in (a, b)]
    own = [it.squares() / it.degrees_of_freedom for it in (a, b)]
    variances = np.average(own, axis=0, weights=rows)
    moved = ~is_constant(np.square(shift), sizes)
    endless = np.where(moved, np.copysign(np.inf, shift), 0.0)
    varies = ~is_constant(variances, sizes)
    return np.divide(shift, np.sqrt(variances), out=endless, where=varies)

"""The orthonormal W that maximises tr(WᵀS_bW)/tr(WᵀS_wW).

The generalised eigenvectors do not: they maximise a sum of ratios, not the ratio of the sums.
Columns may differ in size by any factor. So directions are only ever combined with each other, or
solved for by Cholesky's method, neither of which mixes a large column's rounding into a small one.
"""

import numpy as np
import scipy.linalg

from eigenstream.blocks import Matrix, Vector
from eigenstream.errors import InputError
from eigenstream.methods.eigen import leading_eigenpairs

_MOST_STEPS = 200
# Where one column dwarfs the rest, Newton's steps stall at its ratio. A step from above gets past.
_PROBE = 1 + 1e-6


def trace_ratio(between: Matrix, within: Matrix, start: Matrix) -> tuple[Matrix, Vector]:
    """Return Wᵀ and the ratio along each of its rows, largest first, improving on rows `start`.

    Each step is Newton's on the sum of the top eigenvalues of S_b − ρS_w, which is 0 at the best ρ.
    """

    def ratio_of(axes: Matrix) -> float:
        return float(_along(axes, between).sum() / _along(axes, within).sum())

    axes = _orthonormal(start)
    for _ in range(_MOST_STEPS):
        ratio, size = ratio_of(axes), float(_along(axes, between).sum())
        if not size > 0:
            break
        step = _leading_axes(between - ratio * within, len(axes), size)
        if ratio_of(step) <= ratio * (1 + 1e-13):
            axes = step if ratio_of(step) >= ratio * (1 - 1e-13) else axes
            step = _leading_axes(between - _PROBE * ratio * within, len(axes), size)
            if ratio_of(step) <= ratio * (1 + 1e-13):
                break
        axes = step
    else:
        raise InputError(
            f"The trace ratio was still rising after {_MOST_STEPS} steps. Pass shrinkage=0.01 "
            "(--shrinkage 0.01), or more."
        )
    ratios = _along(axes, between) / _along(axes, within)
    order = np.argsort(-ratios, kind="stable")
    return axes[order], ratios[order]


def _leading_axes(matrix: Matrix, k: int, shift: float) -> Matrix:
    """Return the top k eigenvectors of A, as those of (σI − A)⁻¹ for a σ from `shift` up.

    That inverse has no huge eigenvalue to drown them, however negative some of A's are.
    """
    identity = np.eye(len(matrix))
    while scipy.linalg.lapack.dpotrf(shift * identity - matrix, overwrite_a=True)[1]:
        shift *= 16
    factor = scipy.linalg.cho_factor(2 * identity - matrix / shift, overwrite_a=True)
    _, axes = leading_eigenpairs(scipy.linalg.cho_solve(factor, identity.T, overwrite_b=True), k)
    # One more solve gives the tiny weight of a huge column its own digits.
    return _orthonormal(scipy.linalg.cho_solve(factor, axes.T).T)


def _orthonormal(rows: Matrix) -> Matrix:
    """Return orthonormal rows with the same span, by Gram-Schmidt."""
    rows = rows.copy()
    for i, row in enumerate(rows):
        for _ in range(3):
            row -= (rows[:i] @ row) @ rows[:i]
            row /= np.linalg.norm(row)
    return rows


def _along(axes: Matrix, scatter: Matrix) -> Vector:
    return np.einsum("ij,ij->i", axes @ scatter, axes)

"""Varimax: the rotation that maximises the variance of each component's squared loadings."""

import numpy as np

from eigenstream.blocks import Matrix, Vector
from eigenstream.errors import warn
from eigenstream.methods.eigen import with_fixed_signs

_MOST_STEPS = 5000
_TOLERANCE = 1e-12


def varimax(components: Matrix, variances: Vector) -> tuple[Matrix, Vector]:
    """Return the rotated loadings at unit length, and their variances, largest first.

    Components of no variance have no loadings, and stay as they are.
    """
    rank = int(np.count_nonzero(variances))
    components, variances = components.copy(), variances.copy()
    if rank > 1:
        loadings = components[:rank] * np.sqrt(variances[:rank])[:, None]
        loadings = _best_rotation(_kaiser_normalised(loadings)) @ loadings
        squares = np.einsum("ij,ij->i", loadings, loadings)
        order = np.argsort(-squares, kind="stable")
        variances[:rank] = squares[order]
        components[:rank] = with_fixed_signs(loadings[order] / np.sqrt(squares[order])[:, None])
    return components, variances


def _kaiser_normalised(loadings: Matrix) -> Matrix:
    """Return each column at unit length, or as zeros if it is only rounding error."""
    lengths = np.linalg.norm(loadings, axis=0)
    real = lengths > 1e-13 * lengths.max()
    return np.divide(loadings, lengths, out=np.zeros_like(loadings), where=real)


def _best_rotation(loadings: Matrix) -> Matrix:
    """Climb from no rotation, each time to the orthogonal matrix nearest to the gradient."""
    rotation = np.eye(len(loadings))
    step = np.zeros_like(rotation)
    for _ in range(_MOST_STEPS):
        rotated = rotation @ loadings
        squares = np.square(rotated)
        squares -= squares.mean(axis=1, keepdims=True)
        better = _nearest_orthogonal((squares * rotated) @ loadings.T)
        if np.vdot(better - rotation, step) < 0:
            # Where columns fall into clean groups, whole steps swing to and fro past the top.
            better = _nearest_orthogonal(better + rotation)
        step, rotation = better - rotation, better
        if np.abs(step).max() < _TOLERANCE:
            return rotation
    if np.abs(step).max() > 1e-6:
        warn(
            f"The varimax rotation had not settled after {_MOST_STEPS:,} steps, as when many "
            "components are noise. The scores and components agree; for firmer ones, keep fewer."
        )
    return rotation


def _nearest_orthogonal(matrix: Matrix) -> Matrix:
    left, _, right = np.linalg.svd(matrix)
    return left @ right

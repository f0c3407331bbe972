"""The leading eigenpairs of a matrix that changes a little at a time, with proof that none is lost.

The last answer is corrected until it is exact again. The corrections are Davidson's, in the basis
of an earlier direct solve, and each takes one product with the matrix. Weyl's inequality then
bounds every other eigenvalue by how far the matrix has moved since that solve.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, lapack

from eigenstream.blocks import EPSILON, Matrix, Vector
from eigenstream.methods.eigen import leading_eigenpairs

# The basis has this share of all the eigenvectors.
_BASIS_SHARE = 6
# Each residual, as a share of its eigenvalue.
_TOLERANCE = 1e-12
_MOST_PRODUCTS = 16
# A correction takes two eigenvalues to be at least this far apart, as a share of the larger.
_LEAST_GAP = 0.02
_LONGEST_WAIT = 64


@dataclass(frozen=True)
class _Reference:
    """A matrix, the sum of its squared entries, and many of its leading eigenpairs."""

    matrix: Matrix
    squares: float
    values: Vector
    vectors: Matrix
    tail: float
    """What the corrections take every other eigenvalue to be."""


class WarmStart:
    """What the solves of one stream hand on to the next. It changes their speed alone."""

    def __init__(self) -> None:
        self._last: tuple[_Reference, Matrix] | None = None
        self._served = False
        """Whether the reference has led to an answer yet."""
        self._wait = self._patience = 1
        """How many solves are left to the caller before a reference is made, now and at first."""

    @staticmethod
    def suits(width: int, k: int) -> bool:
        """Return whether a few products are likely to take less time than a direct solve."""
        return width // _BASIS_SHARE >= 2 * _block(k)

    def eigenpairs(self, matrix: Matrix, squares: float, k: int) -> tuple[Vector, Matrix] | None:
        """Return the k largest eigenpairs, or None if the caller had better solve directly.

        `matrix` is semidefinite, and is kept, so it must never change. `squares` is the sum of its
        squared entries.
        """
        if not 1e-200 < squares < 1e200:
            return None
        if (last := self._last) is not None and len(last[1]) == _block(k):
            if (found := _corrected(matrix, squares, k, *last)) is not None:
                self._last, self._served = (last[0], found[1]), True
                return found[0][:k], found[1][:k].copy()
            # Without a gap after the kth eigenvalue no reference serves, so try ever more rarely.
            self._patience = 0 if self._served else min(2 * self._patience + 1, _LONGEST_WAIT)
            self._last, self._wait = None, self._patience
        if self._wait:
            self._wait -= 1
            return None
        values, vectors = leading_eigenpairs(matrix.copy(), len(matrix) // _BASIS_SHARE)
        mean = (matrix.trace() - values.sum()) / (len(matrix) - len(values))
        reference = _Reference(matrix, squares, values, vectors, float(max(mean, values[-1] / 2)))
        self._last, self._served = (reference, vectors[: _block(k)]), False
        return values[:k], vectors[:k].copy()


def _block(k: int) -> int:
    """Return how many vectors are followed. Those past k make room for two to change places."""
    return k + max(4, k // 3)


def _corrected(
    matrix: Matrix, squares: float, k: int, reference: _Reference, vectors: Matrix
) -> tuple[Vector, Matrix] | None:
    """Return a block of pairs whose first k are exact and provably the largest, or else None."""
    if matrix.shape != reference.matrix.shape:
        return None
    overlap, q = float(np.vdot(matrix, reference.matrix)), len(vectors)
    scale = overlap / reference.squares
    # The distance from the nearest multiple of the reference, with room for its rounding error.
    moved = math.sqrt(max(squares - scale * overlap, 0) + matrix.size * EPSILON * squares)
    old, others = scale * reference.values, reference.vectors[q:]
    if not 0 <= old[q] + moved < old[k - 1]:
        return None
    error = math.inf
    for _ in range(_MOST_PRODUCTS):
        images = blas.dgemm(1.0, vectors, matrix.T)
        values, mix, failed = lapack.dsygvd(vectors @ images.T, vectors @ vectors.T)
        values, mix = values[::-1], mix.T[::-1].copy()
        if failed or not values[-1] > scale * reference.tail:
            return None
        vectors = mix @ vectors
        residuals = mix @ images - values[:, None] * vectors
        sizes = np.sqrt(np.einsum("ij,ij->i", residuals, residuals))
        allowed = np.maximum(_TOLERANCE * values[:k], 32 * EPSILON * values[0])
        before, error = error, (sizes[:k] / allowed).max()
        if error <= 1:
            break
        if error > before / 2:
            return None
        gaps = np.maximum(values[:, None] - old[q:], _LEAST_GAP * values[:, None])
        far = 1 / (values[:, None] - scale * reference.tail)
        vectors += far * residuals + ((residuals @ others.T) * (1 / gaps - far)) @ others
    else:
        return None
    # The most that the matrix can be on a direction that is orthogonal to all these vectors.
    outside = 1 - np.square(vectors @ reference.vectors[:q].T).sum(axis=0)
    beyond = old[q] + (old[:q] - old[q]) @ np.maximum(outside, 0) + moved
    # With the vectors past k, which their residuals couple to it, that bounds every other value.
    middle, half = (values[k] + beyond) / 2, (values[k] - beyond) / 2
    rest = middle + math.hypot(half, *sizes[k:])
    return (values, vectors) if rest + allowed.sum() < values[k - 1] else None

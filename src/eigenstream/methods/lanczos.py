"""A few eigenpairs of a large matrix in memory, by Lanczos' method, with proof that none is lost.

`eigh` takes d³ steps whatever the count, and this takes d² for each of a few hundred products. It
can miss a repeated eigenvalue, or one that its start is orthogonal to, so each answer is checked.
"""

import numpy as np
from scipy.linalg import blas, lapack

from eigenstream.blocks import EPSILON, Matrix, Vector
from eigenstream.methods.eigen import leading_eigenpairs, tridiagonal_eigenpairs

_SMALLEST_WIDTH = 768
_WIDTH_FOR_EACH = 24
_STEPS_BETWEEN_TESTS = 16
# As a share of the largest eigenvalue. It is well above the check's own rounding error.
_GAP = 1e-10


def largest_eigenpairs(matrix: Matrix, k: int) -> tuple[Vector, Matrix]:
    """Return what `leading_eigenpairs` does, and sooner if k is small and the values positive.

    The matrix, which is symmetric and C-ordered, is overwritten.
    """
    if len(matrix) >= max(_SMALLEST_WIDTH, _WIDTH_FOR_EACH * k):
        found = lanczos_eigenpairs(matrix, k)
        if found is not None and none_missed(matrix, *found):
            return found
    return leading_eigenpairs(matrix, k)


def lanczos_eigenpairs(matrix: Matrix, k: int) -> tuple[Vector, Matrix] | None:
    """Return k eigenpairs to full precision, most likely the largest, or None if `eigh` is due.

    Every product is SciPy's: NumPy has a BLAS of its own, whose idle threads would compete.
    """
    d, random = len(matrix), np.random.default_rng(0)
    # Past this many steps, `eigh` would have been about as quick.
    steps = max(d // 6, min(d // 3, 400 + 4 * k))
    basis, diagonal, links = np.empty((steps, d)), np.zeros(steps), np.zeros(steps)
    vector, size = random.standard_normal(d), 0.0
    for used in range(1, steps + 1):
        basis[used - 1] = vector / blas.dnrm2(vector)
        vector = blas.dsymv(1.0, matrix.T, basis[used - 1])
        size = max(size, blas.dnrm2(vector))
        diagonal[used - 1] = _project_out(vector, basis[:used])[-1]
        link = blas.dnrm2(vector)
        if link > EPSILON * size:
            links[used - 1] = link
        else:
            # The basis spans an invariant subspace, so the search goes on from outside it.
            vector = random.standard_normal(d)
            _project_out(vector, basis[:used])
        if used > k and (used % _STEPS_BETWEEN_TESTS == 0 or used == steps):
            values, mix = tridiagonal_eigenpairs(diagonal[:used], links[: used - 1], k)
            if links[used - 1] * np.abs(mix[-1]).max() <= EPSILON * values[0]:
                return values, blas.dgemm(1.0, basis[:used].T, mix).T
    return None


def none_missed(matrix: Matrix, values: Vector, vectors: Matrix) -> bool:
    """Return whether every eigenvalue other than these is provably below them all.

    That is so if σI − (A − VᵀΛV) has a Cholesky factor, for a σ just under the least of them.
    The work is done in the lower triangle, which leaves the upper one for `leading_eigenpairs`.
    """
    bound = values[-1] - _GAP * values[0]
    if not bound > 0:
        return False
    # Where the spectrum falls fast, the other values' squares sum to less than σ², which is proof.
    rest = (blas.dnrm2(matrix.ravel()) / values[0]) ** 2 - np.square(values / values[0]).sum()
    if rest + _GAP < (bound / values[0]) ** 2:
        return True
    diagonal = matrix.diagonal().copy()
    np.fill_diagonal(matrix, diagonal - bound)
    shifted = blas.dsyrk(1.0, vectors.T * np.sqrt(values), -1.0, matrix.T, overwrite_c=True)
    failed = lapack.dpotrf(shifted, clean=False, overwrite_a=True)[1]
    np.fill_diagonal(matrix, diagonal)
    return not failed


def _project_out(vector: Vector, basis: Matrix) -> Vector:
    """Take from `vector`, in place, its part in the span of `basis`, and return its coordinates."""
    total = np.zeros(len(basis))
    # The second round removes what the first one's rounding left.
    for _ in range(2):
        coordinates = blas.dgemv(1.0, basis.T, vector, trans=1)
        blas.dgemv(-1.0, basis.T, coordinates, 1.0, vector, overwrite_y=True)
        total += coordinates
    return total

"""Symmetric eigenproblems whose answers do not depend on how the rows were split."""

import numpy as np
import scipy.linalg
from scipy.linalg import blas, lapack

from eigenstream.blocks import EPSILON, Array, Matrix, Vector
from eigenstream.errors import warn

# The share of the largest eigenvalue that float32 products are good to.
SINGLE_PRECISION = 1e-5
# The share of it up to which an eigenvalue may be nothing but the sums' rounding error.
NOISE = {"double": 64 * EPSILON, "single": SINGLE_PRECISION / 10}
NEEDS_DOUBLE = (
    "Some columns are so nearly a combination of others that single precision cannot resolve what "
    'is left of them. Use precision="double" (--precision double).'
)
# The most that the product of two eigenvectors may be.
_ORTHOGONAL = 1e-12
# SciPy's codes for which eigenvalues bisection is to find.
_ALL, _BY_INDEX = 0, 2
# Up to this width for each eigenvalue, to find them all by QR is quicker than to bisect for some.
_QR_WIDTH_FOR_EACH = 16


def leading_eigenpairs(matrix: Matrix, k: int) -> tuple[Vector, Matrix]:
    """Return the k largest eigenvalues, largest first, and their vectors as rows.

    The matrix is overwritten.
    """
    d = len(matrix)
    # The transpose is the same matrix in the order that LAPACK works in, which spares a copy.
    if k > d // 4:
        values, vectors = scipy.linalg.eigh(matrix.T, overwrite_a=True, check_finite=False)
        return values[::-1][:k], np.ascontiguousarray(vectors.T[::-1][:k])
    # These are the steps of `eigh(subset_by_index=...)`, which itself loses pairs that tie.
    room = int(lapack.dsytrd_lwork(d, lower=True)[0])
    packed, diagonal, links, scales, _ = lapack.dsytrd(matrix.T, True, room, overwrite_a=True)
    values, vectors = tridiagonal_eigenpairs(diagonal, links, k)
    # The reflectors start in the second row. A slice would be copied, and this view is not.
    reflectors = packed.ravel("F")[1 : 1 - d].reshape(d, d - 1, order="F")
    room = int(lapack.dormqr("L", "N", reflectors, scales, vectors[1:], -1)[1][0])
    vectors[1:] = lapack.dormqr("L", "N", reflectors, scales, vectors[1:], room)[0]
    return values, np.ascontiguousarray(vectors.T)


def tridiagonal_eigenpairs(diagonal: Vector, links: Vector, k: int) -> tuple[Vector, Matrix]:
    """Return the k largest eigenvalues of a tridiagonal matrix, and their vectors as columns."""
    # Bisection squares the links, which at unit size stay within range.
    size = max(np.abs(diagonal).max(), np.abs(links).max()) or 1.0
    diagonal, links = diagonal / size, links / size
    values, blocks, splits = _largest_eigenvalues(diagonal, links, k)
    vectors, failed = lapack.dstein(diagonal, links, values, blocks, splits)
    overlaps = blas.dsyrk(1.0, vectors, trans=True) - np.eye(k)
    if failed or not np.abs(overlaps).max() < _ORTHOGONAL:
        # Inverse iteration can fail in a large cluster of eigenvalues.
        values, vectors = scipy.linalg.eigh_tridiagonal(diagonal, links, lapack_driver="stev")
    order = np.argsort(-values, kind="stable")[:k]
    return values[order] * size, vectors[:, order]


def _largest_eigenvalues(diagonal: Vector, links: Vector, k: int) -> tuple[Vector, Array, Array]:
    """Return k eigenvalues of a tridiagonal matrix of unit size, and its blocks, for `dstein`."""
    d = len(diagonal)
    if d <= _QR_WIDTH_FOR_EACH * k and np.abs(links).min() > 1e-4:
        values, failed = lapack.dsterf(diagonal, links)
        if not failed:
            return values[-k:], np.ones(d, np.int32), np.full(d, d, np.int32)
    for selection in (_BY_INDEX, _ALL):
        # Where eigenvalues tie, bisection may not find the kth. LAPACK's cure is to find them all.
        found, values, blocks, splits, failed = lapack.dstebz(
            diagonal, links, selection, 0, 0, d - k + 1, d, 0, "B"
        )
        if found >= k and not failed:
            break
    top = np.sort(np.argsort(values[:found], kind="stable")[-k:])
    values, blocks[:k] = values[top], blocks[top]
    return values, blocks, splits


def above_rounding(values: Vector, width: int) -> Vector:
    """Return descending eigenvalues with those that are only rounding error set to zero."""
    floor = EPSILON * max(32.0, 8 * np.sqrt(width)) * max(values[0], 0.0)
    return np.where(values > floor, values, 0.0)


def padded(values: Vector, length: int) -> Vector:
    """Return the first `length` values, with zeros for any that are lacking."""
    return np.append(values[:length], np.zeros(max(length - len(values), 0)))


def with_zero_rows(matrix: Matrix, k: int) -> Matrix:
    """Return a matrix lengthened to k rows."""
    return np.pad(matrix, ((0, k - len(matrix)), (0, 0)))


def warn_of_rank(found: int, k: int) -> None:
    """Warn if the data has fewer directions than were asked for."""
    if found < k:
        warn(
            f"The columns span only {found} direction(s), so the last {k - found} column(s) "
            "of the scores are zeros. Keep fewer components."
        )


def is_constant(variances: Vector, sizes: Vector, rounding: float | Vector = EPSILON) -> Array:
    """Return which columns vary no more than rounding would make values of their size vary.

    `rounding` is the relative precision of the type that the values came in.
    """
    # A last bit either way, and a little more since a variance is taken over n − 1.
    share = np.maximum(2 * EPSILON, 1.1 * rounding)
    return np.sqrt(np.maximum(variances, 0)) <= share * np.abs(sizes)


def with_fixed_signs(axes: Matrix) -> Matrix:
    """Flip rows in place so that the entry of largest magnitude in each is positive."""
    step = max(2**16 // max(axes.shape[1], 1), 1)
    for part in (axes[at : at + step] for at in range(0, len(axes), step)):
        sizes = np.abs(part)
        # Of entries that tie to within rounding the first decides, so that rounding does not.
        first = np.argmax(sizes >= sizes.max(axis=1, keepdims=True) * (1 - 1e-10), axis=1)
        part *= np.where(part[np.arange(len(part)), first] < 0, -1, 1)[:, None]
    return axes


def completed(axes: Matrix, k: int, candidates: Matrix | None = None) -> Matrix:
    """Return orthonormal `axes` extended to k rows by Gram-Schmidt on `candidates`.

    The candidates are the unit vectors unless given. One that the axes already span is skipped,
    since only rounding error would be left of it.
    """
    found, d = axes.shape
    if found >= k:
        return axes
    basis = np.vstack([axes, np.zeros((k - found, d))])
    for j in range(d if candidates is None else len(candidates)):
        vector = np.eye(1, d, j)[0] if candidates is None else candidates[j].copy()
        vector -= (basis[:found] @ vector) @ basis[:found]
        if np.linalg.norm(vector) > 1e-4:
            vector -= (basis[:found] @ vector) @ basis[:found]
            basis[found] = vector / np.linalg.norm(vector)
            found += 1
            if found == k:
                break
    return basis


def are_few(rows: float, directions: int) -> bool:
    """Return whether so many rows leave the weakest of the directions' variances far too low."""
    # With a handful of directions, few rows are a worked example, and plain to see.
    return directions >= 8 and rows < 1.5 * directions


def beyond_chance(squares: Vector, rows: float, freedom: int) -> Array:
    """Return which values are far too large to be χ² with about `freedom`, over `rows`."""
    return rows * squares > 3 * freedom + 40

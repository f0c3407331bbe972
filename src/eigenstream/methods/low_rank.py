"""The eigenpairs of a scatter that comes from far fewer rows than it has columns."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.linalg
from scipy.linalg import blas, lapack

from eigenstream.blocks import EPSILON, Block, Matrix, Vector
from eigenstream.methods.block_lanczos import Space, lanczos
from eigenstream.methods.eigen import above_rounding, padded
from eigenstream.moments.centring import Centring
from eigenstream.moments.scatter import gram
from eigenstream.moments.scatter_product import ScatterProduct, scatter_times
from eigenstream.products.blas import thread_count

# A sweep with one vector takes as long as this many rows add to the n×n product.
_ROWS_FOR_A_VECTOR = 8
# Even a spectrum that falls fast takes this many products to reach rounding error.
_FEWEST_PRODUCTS = 14
_BLOCK_ROWS = 96


@dataclass(frozen=True)
class ScaledFactor:
    """Z: the rows of a factor with each column times its entry of `factors`, and one more row."""

    factor: Matrix
    factors: Vector
    last: Vector
    diagonal: Vector
    """That of ZᵀZ."""

    def rows(self) -> Matrix:
        """Return Z, as a new matrix."""
        rows = np.empty((len(self.factor) + 1, len(self.last)))
        np.multiply(self.factor, self.factors, out=rows[:-1])
        rows[-1] = self.last
        return rows

    def iterated(self, k: int) -> tuple[Vector, Matrix] | None:
        """Return what the function `iterated` does for Z."""
        starts = range(0, len(self.factor), _BLOCK_ROWS)
        blocks = [Block(self.factor[at : at + _BLOCK_ROWS]) for at in starts]
        zeros = np.zeros_like(self.last)
        return iterated(blocks, Centring(zeros, zeros, self.factors), self.diagonal, k, self.last)


def products_allowed(rows: int, k: int) -> int:
    """Return how many sweeps take as long as the n×n product, or 0 if so few could not do."""
    products = rows // (_ROWS_FOR_A_VECTOR * Space.narrow(k).block)
    return products if products >= _FEWEST_PRODUCTS else 0


def iterated(
    blocks: Sequence[Block], centring: Centring, diagonal: Vector, k: int, last: Vector
) -> tuple[Vector, Matrix] | None:
    """Return the k largest eigenvalues of ZᵀZ, good to rounding, and the vectors of those above 0.

    Z is the centred blocks and the row `last`, and ZᵀZ has this diagonal. The answer is None if
    the product ZZᵀ is the quicker way to it, as it is for many pairs or for pure noise.
    """
    space, size = Space.narrow(k), float(diagonal.max())
    if not (patience := products_allowed(sum(map(len, blocks)), k)) or not size:
        return None
    factors = np.ones(len(last)) if centring.factors is None else centring.factors
    centring, last = centring.scaled(factors / np.sqrt(size)), last / np.sqrt(size)
    threads = min(thread_count(), len(blocks))

    def sweep_share(matrix: Matrix, share: int) -> Matrix:
        product = ScatterProduct(centring.origin, matrix)
        for block in blocks[share::threads]:
            product.add(block)
        return product.finish().matrix

    def sweep(matrix: Matrix) -> Matrix:
        first, *others = pool.map(partial(sweep_share, matrix), range(threads))
        return sum(others, first)

    def multiply(vectors: Matrix) -> Matrix:
        return scatter_times(vectors, centring, sweep) + np.outer(vectors @ last, last)

    with ThreadPoolExecutor(threads) as pool:
        found = lanczos(multiply, diagonal > 0, k, space, patience)
    if not found.converged or found.fills(space.block):
        return None
    values = above_rounding(padded(found.values, k), len(last))
    return values * size, found.vectors[: np.count_nonzero(values)]


def range_eigenpairs(matrix: Matrix, rows: int) -> tuple[Vector, Matrix]:
    """Return ascending eigenvalues, and their vectors as columns, leaving out some null ones.

    `matrix` is the scatter of `rows` rows, and is overwritten. With few rows, its pivoted Cholesky
    factor is thin and has the same axes, so the work is d²·rows and not d³.
    """
    d = len(matrix)
    # The transpose is the same matrix in the order that LAPACK works in, which spares a copy.
    if rows > d // 2:
        # Divide and conquer is the faster, but needs room for a further matrix.
        driver = "evd" if d <= 1024 else "evr"
        return scipy.linalg.eigh(matrix.T, overwrite_a=True, check_finite=False, driver=driver)
    tolerance = 16 * EPSILON * matrix.diagonal().max()
    lower, pivots, rank, _ = lapack.dpstrf(matrix.T, tolerance, 1, overwrite_a=True)
    rank = min(rank, rows)
    factor = np.empty((d, rank), order="F")
    factor[pivots - 1] = np.tril(lower[:, :rank])
    vectors, singular, _ = scipy.linalg.svd(
        factor, full_matrices=False, overwrite_a=True, check_finite=False
    )
    return singular[::-1] ** 2, vectors[:, ::-1]


def mixed_axes(mixes: Matrix, rows: Matrix) -> Matrix:
    """Return the eigenvectors of ZᵀZ, as rows, from `mixes`: those of ZZᵀ, the largest first.

    UᵀZ is orthogonal only to ε·λ₁/λ, so each axis is cleared of the stronger ones.
    """
    if not len(mixes):
        return np.empty((0, rows.shape[1]))
    axes = blas.dgemm(1.0, rows.T, mixes.T)
    axes /= np.sqrt(np.einsum("ji,ji->i", axes, axes))
    upper, failed = lapack.dpotrf(gram(axes).T, overwrite_a=True)
    if failed:
        return scipy.linalg.qr(axes, overwrite_a=True, mode="economic", check_finite=False)[0].T
    return blas.dtrsm(1.0, upper, axes, side=1, overwrite_b=True).T


def row_space(rows: Matrix, factors: Vector) -> tuple[Matrix, Matrix]:
    """Return C and M for wide rows Z = rows·diag(factors), such that Z = CB and B = MZ.

    B's rows are orthonormal, or zeros past the rank, and are as large as Z, so they are not formed.
    Zᵀ is reduced to a triangle by QR, a strip at a time, which does not square its condition.
    """
    m, d = rows.shape
    triangle, step = np.zeros((m, m), order="F"), max(m, 1024)
    for at in range(0, d, step):
        strip = rows[:, at : at + step] * factors[at : at + step]
        triangle = lapack.dtpqrt(0, min(m, 32), triangle, strip.T, True, True)[0]
    _, sizes, turn = scipy.linalg.svd(triangle, overwrite_a=True, check_finite=False)
    real = sizes > 8 * np.sqrt(d) * EPSILON * sizes[0]
    return turn.T * (sizes * real), turn / np.where(real, sizes, np.inf)[:, None]

"""Block Lanczos with thick restarts, for a matrix that is known only by its products.

Each product is a pass over the data, so the blocks are wide and the basis is as large as memory
allows. The basis is reorthogonalised in full.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from eigenstream.blocks import EPSILON, Array, Matrix, Vector
from eigenstream.moments.centring import strips

TOLERANCE = 1e-6
MOST_PRODUCTS = 300


@dataclass(frozen=True)
class Space:
    """The number of vectors in a block and in the whole basis."""

    block: int
    capacity: int

    @classmethod
    def within(cls, k: int, width: int, memory: int) -> "Space":
        """Return the best space whose basis takes `memory`, or the smallest that can work."""
        vectors = memory // (8 * width)
        block = min(max(vectors // 6, k + 2), k + max(k // 2, 22), width)
        return cls(block, min(max(vectors, 3 * block), 12 * block, width + block))

    def basis_bytes(self, width: int) -> int:
        return 8 * width * self.capacity

    def solve_bytes(self, width: int) -> int:
        return self.basis_bytes(width) + 32 * width * self.block + 40 * self.capacity**2


@dataclass(frozen=True)
class Ritz:
    """Approximate eigenpairs, largest first, and how far each value may be below the true one."""

    values: Vector
    vectors: Matrix
    errors: Vector
    converged: bool


def lanczos(multiply: Callable[[Matrix], Matrix], varies: Array, k: int, space: Space) -> Ritz:
    """Return the leading k eigenpairs, or as many as there are, of a matrix of about unit size.

    `multiply` takes and gives d×b matrices. The matrix is zero outside the columns `varies`.
    """
    basis = np.empty((space.capacity, len(varies)))
    projected = np.zeros((space.capacity, space.capacity))
    start = np.random.default_rng(0).standard_normal((space.block, len(varies)))
    start *= varies
    if not varies.any():
        return Ritz(np.empty(0), start[:0], np.empty(0), converged=True)
    block, used = _range_of(start, 1e-8)[0], 0
    del start
    for products in range(1, MOST_PRODUCTS + 1):
        last = slice(used, used + len(block))
        basis[last], used = block, last.stop
        del block
        residual = multiply(np.ascontiguousarray(basis[last].T)).T.copy()
        projected[last, :used] = _project_out(residual, basis[:used])
        values, mix = np.linalg.eigh(projected[:used, :used])
        values, mix = values[::-1], mix[:, ::-1]
        rounding = 32 * EPSILON * values[0]
        block, coupling = _range_of(residual, rounding)
        del residual
        errors = _errors(values, np.linalg.norm(coupling @ mix[last], axis=0), k)
        block = _beyond(block, basis[:used])
        # A random block can miss a weak direction, which its product then brings in.
        met = products > 1 and (errors <= np.maximum(TOLERANCE * values[:k], rounding)).all()
        converged = bool(met or not len(block))
        if converged or products == MOST_PRODUCTS:
            break
        if used + len(block) > space.capacity:
            kept = space.capacity - space.block * (space.capacity // space.block // 2)
            for part in strips(used, len(varies)):
                basis[:kept, part] = mix[:, :kept].T @ basis[:used, part]
            projected[:kept, :kept], used = np.diag(values[:kept]), kept
    return Ritz(values[:k], mix[:, :k].T @ basis[:used], errors, converged)


def _project_out(rows: Matrix, basis: Matrix) -> Matrix:
    """Take from `rows` their part in the span of `basis`, and return its coordinates."""
    coordinates = rows @ basis.T
    rows -= coordinates @ basis
    return coordinates


def _range_of(rows: Matrix, floor: float) -> tuple[Matrix, Matrix]:
    """Return orthonormal rows Q, and B, for which rowsᵀ = QᵀB up to `floor`. `rows` is lost."""
    squares, vectors = np.linalg.eigh(rows @ rows.T)
    # The rows' inner products are many times faster than QR, and enough unless they nearly align.
    if squares[0] > max(1e-4 * squares[-1], floor**2):
        sizes = np.sqrt(squares)
        return (vectors / sizes).T @ rows, (vectors * sizes).T
    tall, triangle = scipy.linalg.qr(rows.T, overwrite_a=True, mode="economic", check_finite=False)
    left, sizes, right = np.linalg.svd(triangle)
    return left.T[sizes > floor] @ tall.T, (right * sizes[:, None])[sizes > floor]


def _beyond(block: Matrix, basis: Matrix) -> Matrix:
    """Return a block made orthogonal to the basis again, less what was only rounding error."""
    _project_out(block, basis)
    squares, vectors = np.linalg.eigh(block @ block.T)
    sound = squares > 0.25
    return (vectors[:, sound] / np.sqrt(squares[sound])).T @ block


def _errors(values: Vector, residuals: Vector, k: int) -> Vector:
    """Return how far each of the first k Ritz values may be from its eigenvalue.

    It is within its residual's norm. It is also within ‖R‖²/gap, where R holds the residuals of
    the first j pairs and the gap is down to the rest of the spectrum, whose top is taken to be
    within one residual of value j+1.
    """
    gaps = values[:k, None] - (values + residuals)[1:]
    squares = np.cumsum(residuals**2)[:-1]
    bounds = np.divide(squares, gaps, out=np.full_like(gaps, np.inf), where=gaps > 0)
    return np.minimum(residuals[:k], bounds.min(axis=1, initial=np.inf))

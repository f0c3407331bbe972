"""Block Lanczos with thick restarts, for a matrix that is known only by its products.

Wide blocks take the fewest products, and narrow ones the least arithmetic. From a random start a
block finds as many copies of a repeated eigenvalue as it has vectors, so a narrow one is sure to
have lost none unless it finds that many. The basis is reorthogonalised in full.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from eigenstream.blocks import EPSILON, Array, Matrix, Vector
from eigenstream.moments.centring import strips
from eigenstream.moments.scatter_product import THIN, thin_width

TOLERANCE = 1e-10
MOST_PRODUCTS = 600
# A residual of this share of its value leaves the value no error but that of rounding.
_RESIDUAL = 1e-12


@dataclass(frozen=True)
class Space:
    """The number of vectors in a block and in the whole basis."""

    block: int
    capacity: int

    @classmethod
    def within(cls, k: int, width: int, memory: int) -> "Space":
        """Return the best wide space whose basis takes `memory`, or the smallest that can work."""
        vectors = memory // (8 * width)
        block = min(max(vectors // 6, k + 2), k + max(k // 2, 22))
        block = min(max(block - block % THIN, k + 2), width)
        return cls(block, min(max(vectors, 3 * block), 12 * block, width + block))

    @classmethod
    def narrow(cls, k: int) -> "Space":
        """Return the best space for products that cost only their arithmetic."""
        block = thin_width(-(-k // 4))
        return cls(block, 4 * k + 14 * block)

    def no_larger_than(self, other: "Space") -> "Space":
        return Space(min(self.block, other.block), min(self.capacity, other.capacity))

    def basis_bytes(self, width: int) -> int:
        return 8 * width * self.capacity

    def solve_bytes(self, width: int) -> int:
        return self.basis_bytes(width) + 32 * width * thin_width(self.block) + 40 * self.capacity**2


@dataclass(frozen=True)
class Ritz:
    """Approximate eigenpairs, largest first, and how far each value may be below the true one."""

    values: Vector
    vectors: Matrix
    errors: Vector
    converged: bool

    def fills(self, block: int) -> bool:
        """Return whether a whole block of the values tie, so that more copies may be lost."""
        values = self.values[self.values > _rounding(self.values)]
        if len(values) < block:
            return False
        # Vectors of values that are this near may mix, and still meet the tolerance.
        near = 10 * np.sqrt(values * np.maximum(TOLERANCE * values, _rounding(values)))
        return bool(((values - near)[: len(values) - block + 1] <= values[block - 1 :]).any())


def lanczos(
    multiply: Callable[[Matrix], Matrix],
    varies: Array,
    k: int,
    space: Space,
    patience: int | None = None,
) -> Ritz:
    """Return the leading k eigenpairs, or as many as there are, of a matrix of about unit size.

    `multiply` takes and gives vectors as rows. The matrix is zero outside the columns `varies`.
    The values are good to `TOLERANCE`. With `patience` they are good to rounding and the vectors
    nearly so, and it gives up once its pace shows that this would take more products than that.
    """
    basis = np.empty((space.capacity, len(varies)))
    projected = np.zeros((space.capacity, space.capacity))
    start = np.random.default_rng(0).standard_normal((space.block, len(varies)))
    start *= varies
    if not varies.any():
        return Ritz(np.empty(0), start[:0], np.empty(0), converged=True)
    block, used, coupled = _range_of(start, 1e-8)[0], 0, 0
    shortfalls: list[float] = []
    del start
    for products in range(1, MOST_PRODUCTS + 1):
        last = slice(used, used + len(block))
        basis[last], used = block, last.stop
        del block
        residual = multiply(basis[last])
        # A product has only rounding error along all but the last two blocks.
        projected[last, :coupled] = 0
        projected[last, coupled:used] = _project_out(residual, basis[coupled:used])
        values, mix = np.linalg.eigh(projected[:used, :used])
        values, mix, coupled = values[::-1], mix[:, ::-1], last.start
        rounding = _rounding(values)
        block, coupling = _range_of(residual, rounding)
        del residual
        residuals = np.linalg.norm(coupling @ mix[last], axis=0)
        errors = residuals[:k] if patience else _errors(values, residuals, k)
        allowed = np.maximum((_RESIDUAL if patience else TOLERANCE) * values[:k], rounding)
        block = _beyond(block, basis[:used])
        # A random block can miss a weak direction, which its product then brings in.
        met = products > 1 and used > k and (errors <= allowed).all()
        converged = bool(met or not len(block))
        if converged or products == MOST_PRODUCTS:
            break
        # The errors hardly fall until the basis is well past k vectors.
        if patience and used > 3 * k:
            shortfalls.append(float(np.log((errors / allowed).max())))
            if products + _products_to_go(shortfalls) > patience:
                break
        if used + len(block) > space.capacity:
            kept = space.capacity - space.block * max((space.capacity - k) // space.block // 2, 1)
            for part in strips(used, len(varies)):
                basis[:kept, part] = mix[:, :kept].T @ basis[:used, part]
            projected[:kept, :kept], used, coupled = np.diag(values[:kept]), kept, 0
    return Ritz(values[:k], mix[:, :k].T @ basis[:used], errors, converged)


def _rounding(values: Vector) -> float:
    return 32 * EPSILON * float(values.max(initial=0))


def _products_to_go(shortfalls: list[float]) -> float:
    """Return a hopeful count, from the logarithm of the error after each product so far."""
    if len(shortfalls) < 3:
        return 0
    # The pace rises as the leading pairs settle.
    pace = 2 * (shortfalls[0] - shortfalls[-1]) / (len(shortfalls) - 1)
    return shortfalls[-1] / pace if pace > 0 else np.inf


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
    kept = squares > 0.25
    return (vectors[:, kept] / np.sqrt(squares[kept])).T @ block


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

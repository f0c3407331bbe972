"""ZᵀZV, the scatter times a few vectors, from one sweep of the rows that never forms Z.

The sweep subtracts only the origin, and takes each row to end in a 1. The offset and the factors
of the columns are folded into V before it, and into the result after it.
"""

from collections.abc import Callable

import numpy as np
import scipy

from eigenstream.blocks import Block, Matrix, Rows, Vector, is_sparse
from eigenstream.moments.centring import Centred, Centring, centring_cost
from eigenstream.moments.reduction import Cost
from eigenstream.products.native import chosen_kernel
from eigenstream.records import record

THIN = 8
"""The kernels take this many vectors at a time: one cache line of them for each column."""
_LINE_BYTES = 8 * THIN


def scatter_times(vectors: Matrix, centring: Centring, sweep: Callable[[Matrix], Matrix]) -> Matrix:
    """Return `vectors` @ ZᵀZ. `sweep` gives the `ScatterProduct` of all the rows and a matrix."""
    count, width = vectors.shape
    matrix = _aligned_zeros(width + 1, thin_width(count))
    matrix[:-1, :count] = vectors.T
    if centring.factors is not None:
        matrix[:-1] *= centring.factors[:, None]
    matrix[-1] = -centring.offset @ matrix[:-1]
    total = sweep(matrix)
    del matrix
    product = np.outer(-total[-1, :count], centring.offset)
    product += total[:-1, :count].T
    if centring.factors is not None:
        product *= centring.factors
    return product


def thin_width(count: int) -> int:
    """Return how many vectors the kernels multiply, if they are given so many."""
    return -(-count // THIN) * THIN


def _aligned_zeros(rows: int, columns: int) -> Matrix:
    """Return a matrix that starts on a cache line, so that no `THIN` values straddle two."""
    memory = np.zeros(rows * columns + THIN)
    start = -memory.ctypes.data % _LINE_BYTES // 8
    return memory[start : start + rows * columns].reshape(rows, columns)


@record("matrix-sum")
class MatrixSum:
    matrix: Matrix

    def __add__(self, other: "MatrixSum") -> "MatrixSum":
        return MatrixSum(self.matrix + other.matrix)


@record("scatter-product-job")
class ScatterProductReduction:
    """The pass that makes a `ScatterProduct`."""

    origin: Vector
    entries: int | None
    matrix: Matrix
    reserved: int = 0
    """The memory that the solver holds during the pass."""

    def cost(self, width: int) -> Cost:
        thickness, result = self.matrix.shape[1], self.matrix.nbytes
        # SciPy cannot add a sparse product to its output.
        scratch = result if self.entries else 0
        shared = result + self.reserved
        return centring_cost(width, self.entries, result, 32 * thickness, scratch, shared)

    def start(self, width: int, headroom: int) -> "ScatterProduct":
        return ScatterProduct(self.origin, self.matrix)


class ScatterProduct:
    """Sums w·yᵀ(y @ `matrix`) over the rows, where y is a row less the origin, and then a 1."""

    def __init__(self, origin: Vector, matrix: Matrix) -> None:
        self._origin, self._matrix, self._kernel = origin, matrix, chosen_kernel()
        self._total = _aligned_zeros(*matrix.shape)

    @np.errstate(over="ignore", invalid="ignore")
    def add(self, block: Block) -> None:
        kernel, rows, weights = self._kernel, block.rows, block.weights
        if kernel is not None and is_sparse(rows):
            kernel.sparse_scatter_times(self._less_origin(rows), weights, self._matrix, self._total)
        elif kernel is not None and kernel.has_tile:
            kernel.scatter_times(rows, self._origin, weights, self._matrix, self._total)
        else:
            centred = Centred(rows, None, Centring(self._origin, np.zeros_like(self._origin)))
            scores = centred.times(self._matrix[:-1]) + self._matrix[-1]
            if weights is not None:
                scores *= weights[:, None]
            centred.add_transposed_times(scores, self._total[:-1])
            self._total[-1] += scores.sum(axis=0)

    def finish(self) -> MatrixSum:
        return MatrixSum(self._total)

    def _less_origin(self, rows: Rows) -> Rows:
        if not self._origin.any():
            return rows
        csr = scipy.sparse.csr_array
        return rows - csr(np.ones((rows.shape[0], 1))) @ csr(self._origin[None])

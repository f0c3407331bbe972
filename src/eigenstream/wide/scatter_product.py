"""Passes that multiply the centred rows Z by a thin matrix, and give a d×b result."""

import numpy as np

from eigenstream.blocks import Block, Indices, Matrix
from eigenstream.moments.centring import Centred, Centring, centring_cost
from eigenstream.moments.reduction import Cost
from eigenstream.records import record


@record("matrix-sum")
class MatrixSum:
    matrix: Matrix

    def __add__(self, other: "MatrixSum") -> "MatrixSum":
        return MatrixSum(self.matrix + other.matrix)


@record("scatter-product-job")
class ScatterProductReduction:
    """ZᵀZ @ `matrix`, or Zᵀ @ `matrix` if `numbers` says which row of it goes with which of Z."""

    centring: Centring
    entries: int | None
    matrix: Matrix
    numbers: Indices | None = None
    reserved: int = 0
    """The memory that the solver holds during the pass."""

    def cost(self, width: int) -> Cost:
        thickness = self.matrix.shape[1]
        result = 8 * width * thickness
        # SciPy cannot add a sparse product to its output.
        scratch = result if self.entries else 0
        shared = self.matrix.nbytes + self.reserved
        return centring_cost(width, self.entries, result, 32 * thickness, scratch, shared)

    def start(self, width: int, headroom: int) -> "ScatterProductAccumulator":
        return ScatterProductAccumulator(self, width)


class ScatterProductAccumulator:
    def __init__(self, reduction: ScatterProductReduction, width: int) -> None:
        self._reduction, self._total = reduction, np.zeros((width, reduction.matrix.shape[1]))

    @np.errstate(over="ignore", invalid="ignore")
    def add(self, block: Block) -> None:
        reduction = self._reduction
        centred = Centred(block.rows, block.weights, reduction.centring)
        if reduction.numbers is None:
            scores = centred.times(reduction.matrix)
        else:
            scores = reduction.matrix[np.searchsorted(reduction.numbers, block.row_numbers)]
        centred.add_transposed_times(scores, self._total)

    def finish(self) -> MatrixSum:
        return MatrixSum(self._total)

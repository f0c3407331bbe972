"""A few components of short data, from a copy of the rows in their own type.

A factor is float64, so of narrower rows it takes longer to build than the components take to find.
The copy waits in the sums' queue, and becomes the factor if the model goes on learning.
"""

from dataclasses import replace

import numpy as np

from eigenstream.blocks import Block
from eigenstream.engine.runners import solving_threads
from eigenstream.engine.scan import Scan
from eigenstream.methods.low_rank import iterated
from eigenstream.methods.pca import Eigenpairs, PcaMethod
from eigenstream.methods.principal_axes import PrincipalAxes
from eigenstream.moments.centring import centring_cost
from eigenstream.moments.column_moments import ColumnMoments
from eigenstream.moments.factored import FactoredReduction
from eigenstream.moments.queue import RunningSums, Waiting
from eigenstream.moments.reduction import Cost
from eigenstream.records import record
from eigenstream.wide.standardizer import Standardizer, count_for

# Enough blocks to share out evenly among threads, and each a whole number of the kernel's patches.
_BLOCK_ROWS = 96


def fit_held_rows(
    scan: Scan, method: PcaMethod, later: FactoredReduction
) -> tuple[RunningSums, PrincipalAxes | None]:
    """Return the sums, which `later` will add up, and their solution if iteration finds it."""
    assert scan.n_rows is not None
    size = scan.n_rows * scan.data.rows.info.row_bytes
    held, waiting, rows, weight = scan.reduce(HeldRowsReduction(size)), None, 0, 0.0
    standardizer = Standardizer(method, held.moments).checked()
    for block in held.blocks:
        rows += len(block)
        weight += len(block) if block.weights is None else float(block.weights.sum())
        waiting = Waiting(block, waiting, rows, weight, later)
    sums = RunningSums(later.plain.empty(scan.preprocessor.width), waiting)
    freedom, k = held.moments.degrees_of_freedom, count_for("auto", method)
    diagonal = standardizer.diagonal * freedom
    with solving_threads():
        found = iterated(held.blocks, standardizer.centring, diagonal, k, np.zeros_like(diagonal))
        if found is None:
            return sums.flushed(), None
        return sums, standardizer.axes(
            Eigenpairs(found[0] / freedom, found[1]), later.plain.precision
        )


@record("held-rows")
class HeldRows:
    blocks: tuple[Block, ...]
    moments: ColumnMoments

    def __add__(self, other: "HeldRows") -> "HeldRows":
        return HeldRows(self.blocks + other.blocks, self.moments + other.moments)


@record("held-rows-job")
class HeldRowsReduction:
    """The pass that makes `HeldRows`, which take `size` bytes in all."""

    size: int

    def cost(self, width: int) -> Cost:
        cost = centring_cost(width, None, 24 * width, shared=self.size)
        return replace(cost, block_rows=_BLOCK_ROWS * max(2**21 // (_BLOCK_ROWS * width), 1))

    def start(self, width: int, headroom: int) -> "HeldRowsAccumulator":
        return HeldRowsAccumulator(width)


class HeldRowsAccumulator:
    def __init__(self, width: int) -> None:
        self._held = HeldRows((), ColumnMoments.empty(width))

    def add(self, block: Block) -> None:
        weights = None if block.weights is None else block.weights.copy()
        own = Block(np.array(block.rows, order="C"), None, weights)
        self._held += HeldRows((own,), ColumnMoments.of(own.rows, weights))

    def finish(self) -> HeldRows:
        return self._held

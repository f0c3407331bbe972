"""The density of rows' first two scores, from one pass and in bounded memory.

The range is not known beforehand. So rows are counted in cells whose sides are powers of two, only
the cells that have rows are kept, and they are doubled in size whenever there are too many.
"""

from typing import Any

import numpy as np

from eigenstream.blocks import Array, Block, Indices, Matrix
from eigenstream.moments.reduction import Cost
from eigenstream.moments.sample import SampleReduction
from eigenstream.moments.several import Several
from eigenstream.records import record

_MOST_CELLS = 2**16
# A cell's number along each axis has this many bits, so that both fit one integer.
_BITS = 30
_FIRST_CELLS_ACROSS = 256


@record("density")
class Density:
    """How many rows lie in each cell."""

    powers: Indices
    """Along each axis, a cell is 2 to this power wide."""
    cells: Indices
    """m×2: the lower corner of each cell, in those widths."""
    counts: Indices

    @classmethod
    def of(cls, scores: Matrix, least: Indices | None = None) -> "Density":
        needed = np.frexp(np.abs(scores).max(axis=0) + 1e-300)[1] - (_BITS - 1)
        if least is None:
            low, high = np.percentile(scores, [25, 75], axis=0)
            least = np.frexp((high - low) / _FIRST_CELLS_ACROSS + 1e-300)[1]
        powers = np.maximum(needed, np.asarray(least)).astype(np.intp)
        cells = np.floor(np.ldexp(scores, -powers)).astype(np.int64)
        return _counted(powers, cells, np.ones(len(scores), np.int64))

    @classmethod
    def empty(cls) -> "Density":
        return cls(np.full(2, -2000), np.empty((0, 2), np.int64), np.empty(0, np.int64))

    def __add__(self, other: "Density") -> "Density":
        powers = np.maximum(self.powers, other.powers)
        cells = [part.cells >> np.minimum(powers - part.powers, 62) for part in (self, other)]
        both = _counted(powers, np.concatenate(cells), np.append(self.counts, other.counts))
        while len(both.counts) > _MOST_CELLS:
            finer = np.arange(2) == np.argmax([len(np.unique(along)) for along in both.cells.T])
            both = _counted(both.powers + finer, both.cells >> finer, both.counts)
        return both

    def image(self, bins: int, stray: float = 1e-4) -> tuple[Array, Array, Matrix]:
        """Return the edges along each axis, and the rows in each bin. Far rows may be left out."""
        edges = []
        for along, power in zip(self.cells.T, self.powers, strict=True):
            ends = np.quantile(
                along, [stray, 1 - stray], weights=self.counts, method="inverted_cdf"
            )
            margin = np.ptp(ends) // 2
            low, high = max(ends[0] - margin, along.min()), min(ends[1] + margin, along.max()) + 1
            step = -(-(high - low) // bins)
            edges.append(np.ldexp(np.arange(low, high + step, step, dtype=float), power))
        middles = np.ldexp(self.cells + 0.5, self.powers)
        return edges[0], edges[1], np.histogramdd(middles, edges, weights=self.counts)[0]


def _counted(powers: Indices, cells: Indices, counts: Indices) -> Density:
    keys, firsts, places = np.unique((cells[:, 0] << (_BITS + 2)) + cells[:, 1], True, True)
    return Density(powers, cells[firsts], np.bincount(places, counts, len(keys)).astype(np.int64))


@record("density-job")
class DensityReduction:
    """Makes the `Density` of a solution's scores, and a `Sample` of them with their labels."""

    solution: Any
    scratch: int
    """How many float64 values the solution holds for each row."""
    sample: SampleReduction

    def cost(self, width: int) -> Cost:
        per_row = 8 * (2 * width + self.scratch + 24)
        summary = 24 * _MOST_CELLS + self.sample.cost(2).summary
        return Cost(summary, per_row, max(2**24 // per_row, 256), accumulator=8 * summary)

    def start(self, width: int, headroom: int) -> "DensityAccumulator":
        return DensityAccumulator(self, headroom)


class DensityAccumulator:
    def __init__(self, reduction: DensityReduction, headroom: int) -> None:
        self._solution, self._sample = reduction.solution, reduction.sample.start(2, headroom)
        self._density = Density.empty()
        self._waiting: list[Matrix] = []

    def add(self, block: Block) -> None:
        scores, found = np.zeros((len(block), 2)), self._solution.project(block.rows)[:, :2]
        scores[:, : found.shape[1]] = found
        # A row with no values has no scores.
        if not len(at := np.flatnonzero(~np.isnan(scores[:, 0]))):
            return
        labels, scores = None if block.labels is None else block.labels[at], scores[at]
        self._sample.add(Block(scores, labels, kept=block.row_numbers[at]))
        self._waiting.append(scores)
        # To count a few rows would take as long as to count as many as there are cells.
        if sum(map(len, self._waiting)) >= _MOST_CELLS:
            self._count()

    def finish(self) -> Several:
        self._count()
        return Several((self._density, self._sample.finish()))

    def _count(self) -> None:
        if self._waiting:
            least = self._density.powers if len(self._density.counts) else None
            self._density += Density.of(np.concatenate(self._waiting), least)
        self._waiting = []

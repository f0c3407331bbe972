"""Adding up few rows of many columns as a factor, and choosing between that and the matrix."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from eigenstream.blocks import Array, Block, Indices, Matrix, Vector, dense
from eigenstream.errors import InputError, in_bytes
from eigenstream.moments.accumulator import SumsReduction, require_room_for
from eigenstream.moments.labels import Numbering
from eigenstream.moments.means import recentred
from eigenstream.moments.pairwise import PairwiseReduction
from eigenstream.moments.reduction import Accumulator, Cost, Reduction
from eigenstream.moments.scatter import FactoredScatter
from eigenstream.moments.sums import Sums
from eigenstream.records import record

# Up to this width the matrix costs next to nothing.
_NARROW = 128
# Rows that are not yet counted are held on the chance that they are few, from this width on.
_WIDE = 1024
# The product of sparse rows is cheap, and their factor is dense.
_SPARSE_ROW_COST = 4


class SolveNeeds(Protocol):
    """The memory that a method needs to solve from each form, the sums included."""

    def solve_bytes(self, width: int) -> int: ...

    def factor_bytes(self, rows: int, width: int, weight: float) -> int | None:
        """Return None if the method needs the d×d matrix."""


@dataclass(frozen=True)
class SumsPlanner:
    """Chooses how to add rows up: as a factor while that is the smaller and fits the budget."""

    plain: SumsReduction
    width: int
    needs: SolveNeeds
    fits: Callable[[Reduction[Sums], int], bool]
    """Whether a reduction, and a solve of so many bytes, fit the budget."""
    onto: Sums | None = None
    """The sums that the rows will be added to."""
    sparse: bool = False
    checkpointed: bool = False

    def matrix_fits(self) -> bool:
        return self.fits(*self._matrix)

    def has_room(self, rows: int | None) -> bool:
        """Return whether some form fits. A dense factor of many sparse rows does not count."""
        reduction, solve_bytes = self.choose(rows)
        worthwhile = reduction is self.plain or self._is_cheap(rows or 0)
        return worthwhile and self.fits(reduction, solve_bytes)

    def _is_cheap(self, rows: int) -> bool:
        return not self.sparse or _SPARSE_ROW_COST * (self._held + rows) < self.width

    def gains_by_counting(self) -> bool:
        """Return whether the rows can be added only if they are known to be few."""
        return self._factor_bytes(1) is not None and not self.matrix_fits()

    def choose(self, rows: int | None, weight: float = 0) -> tuple[Reduction[Sums], int]:
        """Return the reduction for so many more rows, and the memory of the solve after it.

        If neither form fits, it is the smaller, so that the refusal gives the least budget.
        """
        if rows is None:
            return self._for_uncounted()
        if (needed := self._factor_bytes(rows, weight)) is None:
            return self._matrix
        factored = FactoredReduction(self.plain, self._held + rows, rows), needed
        if self._is_cheap(rows) and self.fits(*factored):
            return factored
        return self._matrix if self.matrix_fits() or self._matrix[1] < needed else factored

    def _for_uncounted(self) -> tuple[Reduction[Sums], int]:
        if self._factor_bytes(1) is None:
            return self._matrix
        if self.matrix_fits():
            hopeful = FactoredReduction(self.plain), self._matrix[1]
            wide = self.width >= _WIDE and not (self.sparse or self.checkpointed)
            return hopeful if wide and self.fits(*hopeful) else self._matrix
        counts = range(2, self.width - self._held)
        most = 1 + bisect_left(counts, True, key=lambda rows: not self.fits(*self.choose(rows)))
        return self.choose(most)

    @property
    def _matrix(self) -> tuple[Reduction[Sums], int]:
        return self.plain, self.needs.solve_bytes(self.width)

    @property
    def _held(self) -> int:
        """The rows in the factor so far. Sums that are a matrix stay one."""
        if self.onto is None or not self.onto.rows:
            return 0
        return self.width if self.onto.factor is None else self.onto.rows

    def _factor_bytes(self, rows: int, weight: float = 0) -> int | None:
        rows += self._held
        only_matrix = self.plain.per_class or isinstance(self.plain, PairwiseReduction)
        if only_matrix or self.width <= max(rows, _NARROW):
            return None
        solving = self.needs.factor_bytes(rows, self.width, max(weight, rows))
        # Joining the parts of a factor takes a copy of it, and so does saving it to a checkpoint.
        joining = 8 * rows * self.width * (3 if self.checkpointed else 2)
        return None if solving is None else max(solving, joining)


@record("factored-sums-job")
class FactoredReduction:
    """The pass that makes `Sums` with a factor, or a matrix if the rows turn out to be many."""

    plain: SumsReduction
    rows: int | None = None
    """The most rows that the factor will have, if there is no room for a matrix beside it."""
    new_rows: int | None = None
    """How many of those this pass may add."""

    def cost(self, width: int) -> Cost:
        if self.rows is None:
            cost = self.plain.cost(width)
            return replace(cost, accumulator=cost.accumulator + 8 * width * width)
        # The tasks share out the rows, so their summaries take no more than one that read them all.
        # Each merge copies them, so a summary is given a cost that keeps the tasks to one a thread.
        size = 8 * width * (self.rows + 4)
        return Cost(size // 512, 8 * width, max(2**19 // width, 4), size)

    def start(self, width: int, headroom: int) -> "FactoredAccumulator":
        return FactoredAccumulator(self.plain, width, headroom, self.new_rows)


class FactoredAccumulator:
    """Keeps the rows of one task, until they outnumber the columns and are added up as usual."""

    def __init__(self, plain: SumsReduction, width: int, headroom: int, most: int | None) -> None:
        self._plain, self._width, self._headroom, self._most = plain, width, headroom, most
        # One array that grows in place: the memory of many blocks would not go back to the system.
        self._values = np.empty((0, width))
        self._sides: list[tuple[Array | None, Vector]] = []
        """The labels and weights of each block that is kept."""
        self._rows = 0
        self._sums: Accumulator[Sums] | None = None

    def add(self, block: Block) -> None:
        start, self._rows = self._rows, self._rows + len(block)
        if self._most is not None and self._rows > self._most:
            raise InputError(
                f"At {self._width:,} columns the memory budget holds the sums of {self._most:,} "
                f"more rows, and the batches have more. The d×d matrix, which holds any number, "
                f"takes {in_bytes(8 * self._width**2)}. Raise the budget with memory=, or store "
                'the batches first, with es.write. PCA can also use solver="sketch".'
            )
        if self._rows >= self._width:
            self._sums = self._sums or self._summed()
            self._sums.add(block)
            return
        if self._rows > len(self._values):
            self._values.resize((self._rows + start // 16, self._width), refcheck=False)
        self._values[start : self._rows] = dense(block.rows)
        labels = block.labels.copy() if self._plain.labelled and block.labels is not None else None
        weights = np.ones(len(block)) if block.weights is None else block.weights.copy()
        self._sides.append((labels, weights))

    @np.errstate(over="ignore", invalid="ignore")
    def finish(self) -> Sums:
        if self._sums is not None:
            return self._sums.finish()
        (classes, groups), values = self._classes(), self._values
        weights = np.concatenate([np.empty(0), *(weights for _, weights in self._sides)])
        counts, order = np.bincount(groups, weights).astype(float), np.lexsort((-weights, groups))
        # Each class's heaviest row leaves the others, and the last rows take the places of those.
        heaviest = order[np.unique(groups[order], return_index=True)[1]]
        firsts, shares = values[heaviest], weights[heaviest] / counts
        rest = len(groups) - len(counts)
        holes = heaviest[heaviest < rest]
        last = np.setdiff1d(np.arange(rest, len(groups)), heaviest)
        for array in (values, weights, groups):
            array[holes] = array[last]
        values.resize((rest, self._width), refcheck=False)
        means = _centre(values, groups[:rest], weights[:rest], firsts, shares, counts)
        sums = Sums(classes, counts, *means, FactoredScatter(values), None, self._rows)
        require_room_for(sums, self._headroom)
        return sums

    def _summed(self) -> Accumulator[Sums]:
        """Return the usual accumulator, to which the rows that were kept have gone."""
        sums, values = self._plain.start(self._width, self._headroom), self._values
        for labels, weights in self._sides:
            sums.add(
                Block(values[: len(weights)], labels, weights if (weights != 1).any() else None)
            )
            values = values[len(weights) :]
        self._values, self._sides = np.empty((0, self._width)), []
        return sums

    def _classes(self) -> tuple[Array | None, Indices]:
        """Return the sorted classes, and the number of each row's."""
        if not self._plain.labelled:
            return None, np.zeros(self._rows, np.intp)
        numbering = Numbering()
        numbers = [numbering.encode(labels) for labels, _ in self._sides if labels is not None]
        ranks = np.argsort(numbering.numbers)
        return numbering.classes, ranks[np.concatenate([np.empty(0, np.intp), *numbers])]


def _centre(
    rows: Matrix, groups: Indices, weights: Vector, firsts: Matrix, shares: Vector, counts: Vector
) -> tuple[Matrix, Matrix]:
    """Make `rows` the factor, in place, and return the origins and offsets of the classes.

    Each class also has a row in `firsts`, with a share of its weight. m centred rows span m − 1
    directions: a Householder reflection turns the first to zeros, and comes to centring the others
    on a point short of the mean.
    """
    steps = np.zeros_like(firsts)
    for row, c, weight in zip(rows, groups, weights, strict=True):
        row -= firsts[c]
        steps[c] += row * (weight / counts[c])
    points = steps / (1 + np.sqrt(shares))[:, None]
    for row, c, weight in zip(rows, groups, weights, strict=True):
        row -= points[c]
        if weight != 1:
            row *= np.sqrt(weight)
    del points
    return recentred(firsts, steps)

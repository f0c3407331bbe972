"""Cutting the rows into folds, and the pass that keeps the sums of each."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from eigenstream.blocks import Block, Indices
from eigenstream.moments.accumulator import SumsReduction
from eigenstream.moments.reduction import Accumulator, Cost, Reduction
from eigenstream.moments.sample import SampleReduction
from eigenstream.moments.sums import Sums
from eigenstream.records import record

FOLDS = 5


def fold_of(numbers: Indices, folds: int = FOLDS) -> Indices:
    """Return the fold of each row number.

    Each run of `folds` rows gives one row to each fold, starting from a fold that a hash of the
    run picks. So folds are even, sorted classes are shared out, and no period lines up with them.
    """
    turns = SampleReduction(0).keys(numbers // folds) % np.uint64(folds)
    return (numbers + turns.astype(np.intp)) % folds


def by_fold(block: Block, folds: int) -> Iterator[tuple[int, Block]]:
    """Yield each fold that has rows in a block, with those rows."""
    if folds == 1:
        yield 0, block
        return
    membership = fold_of(block.row_numbers, folds)
    for fold in range(folds):
        if len(at := np.flatnonzero(membership == fold)):
            yield fold, Block(block.rows[at], None if block.labels is None else block.labels[at])


@record("several")
class Several:
    """Summaries that were made side by side."""

    parts: tuple[Any, ...]

    def __add__(self, other: "Several") -> "Several":
        return Several(tuple(map(add, self.parts, other.parts)))


@record("several-jobs")
class SeveralReductions:
    """Reductions that share one pass. The first sets the size of a block, and alone may grow."""

    reductions: tuple[Reduction[Any], ...]

    def cost(self, width: int) -> Cost:
        costs = [reduction.cost(width) for reduction in self.reductions]
        return Cost(
            summary=sum(cost.summary for cost in costs),
            per_row=sum(cost.per_row for cost in costs),
            block_rows=costs[0].block_rows,
            accumulator=sum(cost.accumulator for cost in costs),
        )

    def start(self, width: int, headroom: int) -> "SeveralAccumulator":
        return SeveralAccumulator(
            [reduction.start(width, headroom) for reduction in self.reductions]
        )


class SeveralAccumulator:
    def __init__(self, accumulators: list[Accumulator[Any]]) -> None:
        self._accumulators = accumulators

    def add(self, block: Block) -> None:
        for accumulator in self._accumulators:
            accumulator.add(block)

    def finish(self) -> Several:
        return Several(tuple(accumulator.finish() for accumulator in self._accumulators))


@record("folds-job")
class FoldsReduction:
    """The pass that makes the `Sums` of each fold."""

    labelled: bool
    folds: int
    per_class: bool = False

    def cost(self, width: int) -> Cost:
        one = SumsReduction(self.labelled).cost(width)
        return replace(
            one,
            summary=self.folds * one.summary,
            per_row=one.per_row + 8 * width // self.folds + 64,
            # Larger blocks gain little, and take the room that many classes need.
            block_rows=min(self.folds * one.block_rows, max(2**21 // width, 256 * self.folds)),
            accumulator=self.folds * one.accumulator,
            on_device=None,
        )

    def start(self, width: int, headroom: int) -> "FoldsAccumulator":
        reduction = SumsReduction(self.labelled, self.per_class)
        return FoldsAccumulator(
            [reduction.start(width, headroom // self.folds) for _ in range(self.folds)]
        )


class FoldsAccumulator(SeveralAccumulator):
    def add(self, block: Block) -> None:
        for fold, rows in by_fold(block, len(self._accumulators)):
            self._accumulators[fold].add(rows)


def without(folds: tuple[Sums, ...], left_out: int) -> Sums:
    """Return the sums of all the folds but one. To subtract it from the whole would cancel."""
    return reduce(add, folds[:left_out] + folds[left_out + 1 :])

"""`half_life`: summaries in which a row halves in weight once so many more have come.

A summary is weighed as of its own last row, and decays when later rows are put after it. So a task
need not know how many rows follow its own, and any source and any batches give the same result.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np

from eigenstream.blocks import Block
from eigenstream.moments.reduction import Accumulator, Cost, Reduction
from eigenstream.moments.weight import LIGHTEST_PART
from eigenstream.records import record

# An accumulator gives later rows more weight, and starts afresh after so many doublings.
_MOST_DOUBLINGS = 16


class Decays(Protocol):
    """A summary whose rows can lose weight."""

    @property
    def rows(self) -> int: ...

    def scaled(self, factor: float) -> Self: ...

    def with_freedom(self, freedom: float) -> Self: ...

    def __add__(self, other: Self) -> Self: ...


D = TypeVar("D", bound=Decays)


def followed_by(earlier: D, later: D, half_life: float | None) -> D:
    """Return the summary of some rows and of those that came after them."""
    if half_life is not None:
        earlier = earlier.scaled(0.5 ** (later.rows / half_life))
    return earlier + later


@record("decayed")
class Decayed(Generic[D]):
    """A summary that merges with that of the next rows as `followed_by` does."""

    summary: D
    half_life: float

    def __add__(self, other: "Decayed[D]") -> "Decayed[D]":
        return replace(self, summary=followed_by(self.summary, other.summary, self.half_life))


@record("decayed-job")
class DecayingReduction(Generic[D]):
    """Another reduction, in which each row weighs more than the one before."""

    reduction: Reduction[D]
    half_life: float

    def cost(self, width: int) -> Cost:
        cost = self.reduction.cost(width)
        # Earlier runs are held beside the present one, and a merge first scales them.
        return replace(cost, accumulator=cost.accumulator + 3 * cost.summary)

    def start(self, width: int, headroom: int) -> "DecayingAccumulator[D]":
        return DecayingAccumulator(
            lambda: self.reduction.start(width, headroom // 3), self.half_life
        )


class DecayingAccumulator(Generic[D]):
    """Adds blocks in runs. Within one, weights grow, so the sums need no scaling at each block."""

    def __init__(self, start: Callable[[], Accumulator[D]], half_life: float) -> None:
        self._start, self._half_life = start, half_life
        self._done: D | None = None
        self._run: Any = None
        self._past = 0
        """How many rows of the run came after the one whose factor is 1."""
        self._weight = self._squares = 0.0
        """Σwf and Σwf² of the run."""

    @np.errstate(under="ignore", over="ignore")
    def add(self, block: Block) -> None:
        m = len(block)
        if self._run is not None and self._past + m > _MOST_DOUBLINGS * self._half_life:
            self._end_run()
        if self._run is None:
            self._run, self._past, self._weight, self._squares = self._start(), -m, 0.0, 0.0
        factors = np.exp2(np.arange(self._past + 1, self._past + m + 1) / self._half_life)
        weights = factors if block.weights is None else factors * block.weights
        weights = np.maximum(weights, LIGHTEST_PART)
        self._past += m
        self._weight += float(weights.sum())
        self._squares += float(weights @ factors)
        self._run.add(replace(block, weights=weights, decay=factors))

    def finish(self) -> Decayed[D]:
        if self._run is not None:
            self._end_run()
        return Decayed(
            self._start().finish() if self._done is None else self._done, self._half_life
        )

    def _end_run(self) -> None:
        run, self._run = self._run.finish(), None
        run = run.with_freedom(self._weight - self._squares / self._weight)
        run = run.scaled(0.5 ** (self._past / self._half_life))
        self._done = run if self._done is None else followed_by(self._done, run, self._half_life)

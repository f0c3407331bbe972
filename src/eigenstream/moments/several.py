"""Several reductions in one pass."""

from operator import add
from typing import Any

from eigenstream.blocks import Block
from eigenstream.moments.reduction import Accumulator, Cost, Reduction
from eigenstream.records import record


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
            shared=sum(cost.shared for cost in costs),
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

"""Averages over rows, for `score`."""

from typing import Any

import numpy as np

from eigenstream.blocks import Block
from eigenstream.errors import InputError
from eigenstream.moments.labels import common_type, look_alikes, loosely, meaning
from eigenstream.moments.reduction import Cost
from eigenstream.records import record

_MOST_STRANGERS = 1000


@record("average")
class Average:
    total: float = 0.0
    weight: float = 0.0
    look_alikes: tuple[str, str] | None = None
    """A class, and a label that is no class though it differs from that one only in spelling."""

    def __add__(self, other: "Average") -> "Average":
        alike = self.look_alikes or other.look_alikes
        return Average(self.total + other.total, self.weight + other.weight, alike)

    def value(self) -> float:
        if not self.weight:
            raise InputError("There are no rows to score. Give at least one.")
        if self.look_alikes:
            known, label = self.look_alikes
            raise InputError(
                f"The label {label!r} is no class of the model, and differs only in spelling from "
                f"the class {known!r}. Spell them alike, or choose other rows with rows= (--rows)."
            )
        return self.total / self.weight


@record("score-job")
class ScoreReduction:
    """The mean accuracy of a solution on labelled rows, or their mean log-likelihood."""

    solution: Any
    scratch: int
    """How many float64 values the solution holds for each row."""

    def cost(self, width: int) -> Cost:
        classes = getattr(self.solution, "classes", None)
        per_row = 8 * (3 * width + self.scratch) + (0 if classes is None else classes.itemsize)
        return Cost(summary=64, per_row=per_row, block_rows=max(2**23 // per_row, 64))

    def start(self, width: int, headroom: int) -> "ScoreAccumulator":
        return ScoreAccumulator(self.solution)


class ScoreAccumulator:
    def __init__(self, solution: Any) -> None:
        self._solution, self._average = solution, Average()
        self._strangers: set[str] = set()

    def add(self, block: Block) -> None:
        if block.labels is None:
            values = self._solution.log_likelihood(block.rows)
        else:
            common_type(self._solution.classes, block.labels)
            predicted = self._solution.predict(block.rows)
            values = predicted == block.labels
            if block.labels.dtype.kind == "U":
                guesses, wrong = predicted[~values].tolist(), block.labels[~values].tolist()
                pairs = zip(guesses, wrong, strict=True)
                values[~values] = [meaning(guess) == meaning(label) for guess, label in pairs]
                if len(self._strangers) < _MOST_STRANGERS:
                    self._strangers |= set(wrong).difference(self._solution.classes.tolist())
        weights = np.ones(len(block)) if block.weights is None else block.weights
        # A row with no value has no likelihood.
        known = ~np.isnan(values)
        self._average += Average(float(weights[known] @ values[known]), float(weights[known].sum()))

    def finish(self) -> Average:
        # Where the model's own classes look alike, as "AA" and "aa" do, spelling is meant to count.
        if not self._strangers or look_alikes(self._solution.classes):
            return self._average
        classes = {loosely(name): name for name in self._solution.classes.tolist()}
        pairs = ((classes.get(loosely(label), label), label) for label in sorted(self._strangers))
        alike = next((pair for pair in pairs if meaning(pair[0]) != meaning(pair[1])), None)
        return self._average + Average(look_alikes=alike)

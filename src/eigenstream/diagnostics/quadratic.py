"""Trying QDA, which takes a pass for the scatter of each class and another to score it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from eigenstream.blocks import Array, Block, Indices
from eigenstream.diagnostics.classifiers import class_numbers
from eigenstream.diagnostics.folds import Folding, FoldsReduction, without
from eigenstream.diagnostics.trials import solving
from eigenstream.engine.scan import Scan
from eigenstream.errors import InputError
from eigenstream.methods.qda import QdaMethod
from eigenstream.moments.reduction import Cost, Outgrown
from eigenstream.moments.sums import Sums
from eigenstream.records import record


@dataclass(frozen=True)
class Quadratic:
    call: str
    """The estimator, as the advice writes it."""
    right: Indices
    """Its right answers on held-out rows, by class."""


@record("right-answers")
class RightAnswers:
    by_class: Indices

    def __add__(self, other: "RightAnswers") -> "RightAnswers":
        return RightAnswers(self.by_class + other.by_class)


@record("right-answers-job")
class RightAnswersReduction:
    """Counts the rows of each fold that the classifier of that fold gets right."""

    solutions: tuple[Any, ...]
    classes: Array
    folding: Folding

    def cost(self, width: int) -> Cost:
        k = len(self.classes)
        shared = 8 * len(self.solutions) * k * width * width
        return Cost(8 * k + 8, 8 * (5 * width + 2 * k), 4096, shared=shared)

    def start(self, width: int, headroom: int) -> "RightAnswersAccumulator":
        return RightAnswersAccumulator(self)


class RightAnswersAccumulator:
    def __init__(self, reduction: RightAnswersReduction) -> None:
        self._reduction, self._right = reduction, np.zeros(len(reduction.classes) + 1, np.intp)

    def add(self, block: Block) -> None:
        solutions, classes = self._reduction.solutions, self._reduction.classes
        for fold, held in self._reduction.folding.split(block):
            assert held.labels is not None
            truth = class_numbers(classes, held.labels)
            right = class_numbers(classes, solutions[fold].predict(held.rows)) == truth
            self._right += np.bincount(truth[right], minlength=len(self._right))

    def finish(self) -> RightAnswers:
        return RightAnswers(self._right)


def try_qda(
    training: Callable[[], Scan],
    test: Callable[[], Scan] | None,
    sums: Sums,
    balanced: bool,
    folding: Folding,
) -> Quadratic | None:
    """Return how QDA does on held-out rows, or None if the budget or the rows do not allow it."""
    assert sums.classes is not None
    scan, count = training(), folding.count
    reduction = FoldsReduction(True, folding, per_class=True)
    # The folds' scatters and their solutions, then one fold's training sums, twice, and its work.
    if not scan.planned(reduction).fits(8 * (4 * count + 4) * len(sums.classes) * sums.width**2):
        return None
    try:
        folds = scan.reduce(reduction).parts
    except Outgrown:
        return None
    for shrinkage in (None, "auto"):
        method = QdaMethod(priors="balanced" if balanced else None, shrinkage=shrinkage)
        fitted = (without(folds, i) for i in range(count)) if test is None else folds
        try:
            with solving():
                solutions = tuple(method.solve(part) for part in fitted)
        except InputError:
            continue
        del folds, fitted
        right = (test or training)().reduce(RightAnswersReduction(solutions, sums.classes, folding))
        return Quadratic('QDA(shrinkage="auto")' if shrinkage else "QDA()", right.by_class)
    return None

"""The pass that scores every classifier on the rows that it was not fitted to."""

from functools import cached_property

import numpy as np

from eigenstream.blocks import Array, Block, Indices, Matrix
from eigenstream.diagnostics.folds import Folding
from eigenstream.diagnostics.nested import FoldModels
from eigenstream.moments.labels import common_type
from eigenstream.moments.reduction import Cost
from eigenstream.products.dense import group_sums
from eigenstream.records import record


@record("marks")
class HeldOutCounts:
    """Counts over held-out rows. Class number K stands for any class that the data lacks."""

    rows: Indices
    """By fold and class."""
    pca: Indices
    """The right answers, by rung and class."""
    lda: Indices
    shrunk: Indices
    confusion: Indices
    """By true class, and by the class that LDA on all the features picks."""
    squares: Matrix
    """By class, the squared distances from its mean along each of the reduction's `probes`."""

    def __add__(self, other: "HeldOutCounts") -> "HeldOutCounts":
        return HeldOutCounts(
            **{name: ours + vars(other)[name] for name, ours in vars(self).items()}
        )


@record("marks-job")
class HeldOutReduction:
    fold_models: tuple[FoldModels, ...]
    """For each fold, those fitted to the other folds."""
    classes: Array
    probes: Matrix
    """A few axes, along which the classes' spreads are measured."""
    centres: tuple[Matrix, ...]
    """For each fold, the class means along the probes, as that fold's models centre them."""
    folding: Folding
    held: int
    """How many numbers the sums and axes of all the rows take, which stay in memory."""

    @cached_property
    def pca_rungs(self) -> tuple[int, ...]:
        """The values of k that every fold has."""
        return min((model.pca.rungs for model in self.fold_models), key=len)

    @property
    def lda_rungs(self) -> tuple[int, ...]:
        return self.fold_models[0].lda.rungs

    def cost(self, width: int) -> Cost:
        k, folds, probes = len(self.classes) + 1, len(self.fold_models), self.probes.shape[1]
        sizes = [model.nbytes for model in self.fold_models]
        scores = max(
            sum(family.axes.shape[1] for family in model.families) for model in self.fold_models
        )
        rungs = max(len(model.pca.rungs) + len(model.lda.rungs) + 1 for model in self.fold_models)
        # Folds take their turns, so only a fold's share of a block is in the buffers at once.
        turns = folds if self.folding.unit == "rows" else 1
        per_row = 8 * (2 * width + 2 * scores + 4 * probes + 2 * k + 2 * rungs) // turns + 64
        return Cost(
            summary=8 * k * (k + probes + folds + rungs),
            per_row=per_row,
            block_rows=min(max(2**23 // per_row, 256 * folds), 2**15),
            accumulator=sum(sizes) + max(sizes) + 8 * (self.held + 3 * width * k),
        )

    def start(self, width: int, headroom: int) -> "HeldOutAccumulator":
        return HeldOutAccumulator(self)


class HeldOutAccumulator:
    def __init__(self, reduction: HeldOutReduction) -> None:
        self._reduction, k = reduction, len(reduction.classes) + 1
        self._numbers = [
            class_numbers(reduction.classes, model.classes) for model in reduction.fold_models
        ]
        self._rows = np.zeros((len(reduction.fold_models), k), np.intp)
        rungs = (reduction.pca_rungs, reduction.lda_rungs, reduction.fold_models[0].shrunk.rungs)
        self._right = [np.zeros((len(family), k), np.intp) for family in rungs]
        self._confusion = np.zeros((k, k - 1), np.intp)
        self._squares = np.zeros((k, reduction.probes.shape[1]))

    def add(self, block: Block) -> None:
        reduction, k = self._reduction, len(self._squares)
        for fold, held in reduction.folding.split(block):
            assert held.labels is not None
            truth, numbers = class_numbers(reduction.classes, held.labels), self._numbers[fold]
            families, probed = reduction.fold_models[fold].choices(held, reduction.probes)
            for right, choices in zip(self._right, families, strict=True):
                for counts, chosen in zip(right, choices, strict=False):
                    counts += np.bincount(truth[numbers[chosen] == truth], minlength=k)
            lda = families[1]
            self._rows[fold] += np.bincount(truth, minlength=k)
            np.add.at(self._confusion, (truth, numbers[lda[-1]]), 1)
            probed -= reduction.centres[fold].take(truth, axis=0, mode="clip")
            self._squares += group_sums(np.square(probed), truth, k, None)

    def finish(self) -> HeldOutCounts:
        pca, lda, shrunk = self._right
        return HeldOutCounts(self._rows, pca, lda, shrunk, self._confusion, self._squares)


def class_numbers(classes: Array, labels: Array) -> Indices:
    """Return each label's place among the sorted classes, or their count if it is not there."""
    kind = common_type(classes, labels)
    classes, labels = classes.astype(kind, copy=False), labels.astype(kind, copy=False)
    places = np.searchsorted(classes, labels)
    return np.where(classes.take(places, mode="clip") == labels, places, len(classes))

"""Classifiers for many values of k at about the cost of one, and the pass that scores them.

In whitened coordinates, LDA's evidence for a class is a sum with one term for each axis. The
discriminants are whitened already. Principal axes are whitened by the Cholesky factor of their
within-class covariance, which is triangular, so the first k stay within the first k. Either way
the classifier for one k is that of the k before, plus some terms. Each k that is tried is a *rung*.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np
import scipy.linalg

from eigenstream.blocks import Array, Block, Indices, Matrix, Vector
from eigenstream.diagnostics.folds import Folding
from eigenstream.diagnostics.spectrum import Spectrum
from eigenstream.methods.eigen import is_constant
from eigenstream.methods.lda import LdaMethod
from eigenstream.moments.labels import common_type
from eigenstream.moments.reduction import Cost
from eigenstream.moments.sums import Sums
from eigenstream.products.dense import group_sums
from eigenstream.products.projection import centred_product
from eigenstream.records import record

# An axis whose within-class variance is explained by those before it, to this share, is null.
_NULL = 1e-8
# The share of its variance that keeps an axis with no within-class variance from being null.
_FLOOR = 1e-13


def rungs_up_to(most: int, also: Iterable[int] = ()) -> list[int]:
    """Return the values of k to try: every one up to 12, and then about three to a doubling."""
    spaced = (step * 2**power for power in range(2, 20) for step in (4, 5, 6))
    return sorted(k for k in {*range(1, 13), *spaced, *also, most} if 0 < k <= most)


@record("ladder")
class NestedClassifiers:
    """Classifiers on the first k of some whitened axes, for each k in `rungs`."""

    rungs: tuple[int, ...]
    axes: Matrix
    weights: Matrix
    """For each column of `axes`, what one unit of its score adds to each class's evidence."""
    ends: tuple[int, ...]
    """Where each rung's columns end."""
    intercepts: Matrix
    """What each rung adds to each class's evidence, whatever the row."""

    @classmethod
    def of(cls, axes: Matrix, means: Matrix, rungs: list[int]) -> "NestedClassifiers":
        """Return the classifiers on whitened `axes`, along which the classes have these `means`."""
        columns, weights, intercepts = [axes[:, :0]], [means.T[:0]], []
        for low, high in pairwise([0, *rungs]):
            some, theirs = axes[:, low:high], means[:, low:high].T
            intercepts.append(-0.5 * np.square(theirs).sum(axis=0))
            # Many axes and few classes: it is cheaper to go from a row straight to the evidence.
            direct = len(theirs) > len(means)
            columns.append(some @ theirs if direct else some)
            weights.append(np.eye(len(means)) if direct else theirs)
        ends = tuple(np.cumsum([len(part) for part in weights[1:]], dtype=np.intp).tolist())
        return cls(tuple(rungs), np.hstack(columns), np.vstack(weights), ends, np.array(intercepts))

    def choices(self, scores: Matrix, log_priors: Vector) -> Iterator[Indices]:
        """Yield each rung's choice of class for rows with these scores along `axes`."""
        evidence = np.tile(log_priors, (len(scores), 1))
        for (low, high), intercepts in zip(pairwise((0, *self.ends)), self.intercepts, strict=True):
            evidence += np.dot(scores[:, low:high], self.weights[low:high])
            evidence += intercepts
            yield evidence.argmax(axis=1)


@record("contenders")
class FoldModels:
    """The classifiers that one set of training rows gives."""

    classes: Array
    log_priors: Vector
    origin: Vector
    offset: Vector
    pca: NestedClassifiers
    lda: NestedClassifiers
    """Its top rung has every discriminant, and so predicts as LDA on all the features does."""
    shrunk: NestedClassifiers
    """LDA with shrinkage on all the features, as one rung, or no rung if it is not tried."""

    @classmethod
    def of(
        cls,
        sums: Sums,
        spectrum: Spectrum,
        fisher: Matrix,
        pca_rungs: list[int],
        lda_rungs: list[int],
        balanced: bool,
        shrink: bool,
    ) -> "FoldModels":
        assert sums.classes is not None
        means = sums.deviations(spectrum.origin, spectrum.offset)
        axes = _whitened_principal_axes(sums, spectrum)
        pca = NestedClassifiers.of(axes, means @ axes, [k for k in pca_rungs if k <= axes.shape[1]])
        lda = NestedClassifiers.of(fisher, means @ fisher, lda_rungs)
        shrunk = fisher_axes(sums, balanced, "auto") if shrink else fisher[:, :0]
        every = NestedClassifiers.of(shrunk, means @ shrunk, [shrunk.shape[1]] if shrink else [])
        log_priors = np.zeros(len(means)) if balanced else np.log(sums.counts / sums.count)
        return cls(sums.classes, log_priors, spectrum.origin, spectrum.offset, pca, lda, every)

    @property
    def families(self) -> tuple[NestedClassifiers, ...]:
        return self.pca, self.lda, self.shrunk

    @property
    def nbytes(self) -> int:
        return sum(
            each.axes.nbytes + each.weights.nbytes + each.intercepts.nbytes
            for each in self.families
        )

    def choices(self, block: Block, also: Matrix) -> tuple[list[list[Indices]], Matrix]:
        """Return the places in `classes` that each rung of each family picks for some rows.

        The scores of the centred rows along the axes `also` come from the same product.
        """
        axes = [family.axes for family in self.families]
        scores = centred_product(block.rows, self.origin, self.offset, np.hstack([*axes, also]))
        *parts, rest = np.split(scores, np.cumsum([part.shape[1] for part in axes]), axis=1)
        pairs = zip(self.families, parts, strict=True)
        return [list(family.choices(part, self.log_priors)) for family, part in pairs], rest


def fisher_axes(sums: Sums, balanced: bool, shrinkage: str | None = None) -> Matrix:
    """Return the discriminants as columns. Training rows of one class, or all alike, have none."""
    variances, sizes = column_scatters(sums).sum(axis=0) / sums.count, np.abs(sums.origins).max(0)
    if len(sums.counts) < 2 or is_constant(variances, sizes).all():
        return np.empty((sums.width, 0))
    return LdaMethod(None, "balanced" if balanced else None, shrinkage).solve(sums).components.T


def column_scatters(sums: Sums) -> Matrix:
    """Return the diagonals of S_b and of S_w, as two rows."""
    between = sums.counts @ np.square(sums.deviations(*sums.centre()))
    return np.array([between, sums.squares()])


def _whitened_principal_axes(sums: Sums, spectrum: Spectrum) -> Matrix:
    """Return the principal axes, whitened in turn, up to the first that is null within classes."""
    axes = spectrum.axes(min(spectrum.rank, sums.rows - len(sums.counts)))
    if not axes.size:
        return axes
    axes /= np.sqrt(spectrum.variances[: axes.shape[1]])
    within = sums.within_along(axes)
    within /= sums.count
    within.flat[:: len(within) + 1] += _FLOOR
    variances = within.diagonal().copy()
    lower, failed_at = scipy.linalg.lapack.dpotrf(within.T, lower=1, overwrite_a=True)
    varies = (lower.diagonal() ** 2 > _NULL * variances)[: failed_at - 1 if failed_at else None]
    k = int(np.argmin(np.append(varies, False)))
    return scipy.linalg.solve_triangular(lower[:k, :k], axes.T[:k], lower=True).T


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
    """Scores every classifier on the rows that it was not fitted to."""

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

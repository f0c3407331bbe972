"""What the labels say: which method to use, how well it predicts, and which columns matter."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from eigenstream.blocks import Array, Indices, Vector
from eigenstream.diagnostics.classifiers import HeldOutCounts, HeldOutReduction, column_scatters
from eigenstream.diagnostics.quadratic import Quadratic
from eigenstream.diagnostics.words import percent
from eigenstream.errors import counted
from eigenstream.methods.eigen import is_constant
from eigenstream.moments.sums import Sums
from eigenstream.prepare.preprocessor import Preprocessor

# However many rows there are, accuracies this close count as equal.
_SLACK = 0.002
_UNEQUAL_CLASSES = 10


@dataclass(frozen=True, eq=False, repr=False)
class Classification:
    """Held-out accuracies, and the advice that follows from them."""

    method: str | None
    """"lda", "pca" for PCA then LDA, or None if neither beats the majority class."""
    components: int | None
    accuracy: float
    """That of `method` with `components`, or else of the majority class."""
    reason: str
    all_features_accuracy: float
    majority_accuracy: float
    shrinkage_accuracy: float | None
    """That of LDA with shrinkage="auto", if it was tried."""
    qda_accuracy: float | None
    balanced: bool
    """Every accuracy is the mean over the classes of the share that is right."""
    pca_components: Indices
    pca_accuracy: Vector
    lda_components: Indices
    lda_accuracy: Vector
    classes: Array
    class_counts: Indices
    confusion: Indices
    """By true class, and by the class that LDA on all the features picks."""
    ranked_features: list[str] | list[int]
    """The columns from the highest F score down, as `Prepare(select=...)` takes them."""
    f_scores: Vector
    """In the order of the columns."""

    def __repr__(self) -> str:
        return self.reason


def classification(
    sums: Sums,
    preprocessor: Preprocessor,
    reduction: HeldOutReduction,
    held_counts: HeldOutCounts,
    balanced: bool,
    qda: Quadratic | None,
) -> Classification:
    """Return the advice that the classifiers' right answers give."""
    held, scores = held_counts.rows.sum(axis=0), f_scores(sums)
    accuracy_of = partial(_accuracy, held=held, balanced=balanced)
    pca, lda, shrunk = map(accuracy_of, (held_counts.pca, held_counts.lda, held_counts.shrunk))
    majority = float(accuracy_of(held * (np.arange(len(held)) == sums.counts.argmax())))
    # A balanced accuracy is as uncertain as a plain one on this many rows.
    n = np.count_nonzero(held) ** 2 / (1 / held[held > 0]).sum() if balanced else held.sum()
    best = max(pca.max(initial=0), lda.max())
    # The variance of a share, kept above zero so that a few lucky rows do not look certain.
    error = float(np.sqrt((best * (1 - best) + 1 / n) / n))
    slack = max(error, _SLACK)
    method: str | None = "pca" if best - lda.max() > 2 * slack else "lda"
    rungs, accuracies = (
        (reduction.pca_rungs, pca) if method == "pca" else (reduction.lda_rungs, lda)
    )
    rung = int(np.argmax(accuracies >= accuracies.max() - slack))
    k, accuracy = rungs[rung], float(accuracies[rung])
    # The best of many tries is lucky, so it must clear chance by a wide margin.
    chance = 1 / np.count_nonzero(held) if balanced else held[:-1].max() / n
    margin = max(3.5 * np.sqrt(chance * (1 - chance) / n), _SLACK)
    if best - chance <= margin:
        method, accuracy = None, majority
        reason = (
            "Neither PCA nor LDA predicts the classes clearly better than always naming the "
            f"largest, which is right for {percent(majority)} of held-out rows."
        )
    elif method == "pca":
        reason = (
            f"To predict the classes, use PCA to {counted(k, 'component')} and then LDA: that is "
            f"right for {percent(accuracy)} of held-out rows, and LDA alone for at most "
            f"{percent(lda.max())}."
        )
    else:
        rival = pca[np.less_equal(reduction.pca_rungs, k)].max(initial=0)
        against = f", against {percent(rival)} for PCA with as few" if rival else ""
        reason = (
            f"To tell the classes apart, reduce with LDA to {counted(k, 'component')}: those get "
            f"{percent(accuracy)} of held-out rows right"
            f"{against if rival < accuracy - slack else ', and PCA does about as well'}."
        )
    others = {'LDA(shrinkage="auto")': float(shrunk[0])} if len(shrunk) else {}
    if qda is not None:
        others[qda.call] = float(accuracy_of(qda.right))
    call = max(others, key=others.__getitem__, default=None)
    if call and others[call] > max(best + slack, chance + margin):
        reason += f" On all the features, {call} does better: {percent(others[call])}."
    if balanced:
        reason += " Each class counts alike in these figures."
    elif method is None and are_unequal(sums.counts):
        reason += ' The classes are unequal, so try priors="balanced" (--priors balanced).'
    names = preprocessor.feature_names
    unique = names is not None and len(set(names)) == len(names)
    keys = preprocessor.names() if unique else preprocessor.used.tolist()
    return Classification(
        method=method,
        components=k if method else None,
        accuracy=accuracy,
        reason=reason,
        all_features_accuracy=float(lda[-1]),
        majority_accuracy=majority,
        shrinkage_accuracy=float(shrunk[0]) if len(shrunk) else None,
        qda_accuracy=None if qda is None else others[qda.call],
        balanced=balanced,
        pca_components=np.array(reduction.pca_rungs, np.intp),
        pca_accuracy=pca,
        lda_components=np.array(reduction.lda_rungs, np.intp),
        lda_accuracy=lda,
        classes=reduction.classes,
        class_counts=sums.counts.astype(np.intp),
        confusion=held_counts.confusion[:-1],
        ranked_features=[keys[j] for j in ranking(scores)],  # type: ignore[arg-type]
        f_scores=scores,
    )


@np.errstate(divide="ignore", invalid="ignore")
def f_scores(sums: Sums) -> Vector:
    """Return each column's F: NaN if it is constant, and infinite if only within each class."""
    (between, within), k = column_scatters(sums), len(sums.counts)
    sizes = np.abs(sums.origins).max(axis=0)
    within[is_constant(within / sums.count, sizes)] = 0
    between[is_constant((between + within) / sums.count, sizes)] = 0
    return (between / (k - 1)) / (within / (sums.count - k))


def ranking(scores: Array) -> Indices:
    """Return the columns from the highest score down, with those that have none last."""
    return np.argsort(-scores, kind="stable")


def are_unequal(counts: Array) -> bool:
    """Return whether plain accuracy says little of the smallest class."""
    return bool(counts.max() >= _UNEQUAL_CLASSES * counts.min())


def _accuracy(right: Indices, held: Indices, balanced: bool) -> Vector:
    """Return the accuracy, given the right answers by class along the last axis."""
    if balanced:
        return (right[..., held > 0] / held[held > 0]).mean(axis=-1)
    return right.sum(axis=-1) / held.sum()

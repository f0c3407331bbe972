"""`Moments` and `accumulate`: one pass that serves any number of models."""

from dataclasses import replace
from typing import Any

import numpy as np

from eigenstream.blocks import Array, Matrix, Vector
from eigenstream.engine.resume import resumable
from eigenstream.engine.scan import NEEDS_TWO_PASSES, Scan
from eigenstream.errors import InputError, Unavailable, as_flag, listing, one_of
from eigenstream.estimators.attributes import read_only
from eigenstream.estimators.inputs import fresh_data
from eigenstream.estimators.short_data import reduce_sums
from eigenstream.inputs.preparing import preprocessor_for
from eigenstream.pickles import PickledByName
from eigenstream.preprocessing.prepare import Prepare
from eigenstream.preprocessing.preprocessor import Preprocessor
from eigenstream.reductions.running_sums import SumsReduction
from eigenstream.reductions.sums import Sums


class Moments(PickledByName):
    """The counts, means and scatter matrices of some rows. Make them with `accumulate`.

    They are immutable, and `a + b` gives the moments of both sets of rows. A scatter is a sum of
    squares about a mean: divide by `count - 1` for a covariance.

    Attributes
    ----------
    count : int or float
        The total weight of the rows.
    mean : array of shape (d,)
        Their mean.
    total_scatter : array of shape (d, d)
        S_t, their scatter about it.
    classes, class_counts : arrays of shape (K,)
        The labels, sorted, and the weight of each. These and the rest need labels.
    class_means : array of shape (K, d)
        The mean of each class.
    within_scatter, between_scatter : arrays of shape (d, d)
        S_w and S_b, which sum to S_t.

    Examples
    --------
    >>> both = es.accumulate([[1.0], [2.0]]) + es.accumulate([[6.0]])
    >>> both.count, both.mean, both.total_scatter
    (3, array([3.]), array([[14.]]))
    """

    __slots__ = ("_precision", "_preprocessor", "_sums")

    def __init__(self, sums: Sums, preprocessor: Preprocessor, precision: str) -> None:
        self._sums, self._preprocessor, self._precision = sums, preprocessor, precision

    @property
    def count(self) -> int | float:
        """The total weight of the rows, which without weights is their number."""
        return as_count(self._sums.count)

    @property
    def mean(self) -> Vector:
        """The mean of the rows."""
        if not self._sums.rows:
            raise Unavailable("These moments have no rows, and so no mean. Add some rows first.")
        return read_only(np.add(*self._sums.centre()))

    @property
    def total_scatter(self) -> Matrix:
        """S_t = Σ (x−μ)(x−μ)ᵀ."""
        return read_only(self._sums.total())

    @property
    def classes(self) -> Array:
        """The labels that were seen, sorted."""
        if self._sums.classes is None:
            raise Unavailable("These moments have no labels. Make them with accumulate(X, y).")
        return read_only(self._sums.classes)

    @property
    def class_counts(self) -> Vector:
        """The total weight of each class."""
        return read_only(self._labelled.counts)

    @property
    def class_means(self) -> Matrix:
        """The mean of each class, as rows."""
        return read_only(self._labelled.origins + self._labelled.offsets)

    @property
    def within_scatter(self) -> Matrix:
        """S_w = Σ_c Σ_{x∈c} (x−μ_c)(x−μ_c)ᵀ."""
        return read_only(self._labelled.within)

    @property
    def between_scatter(self) -> Matrix:
        """S_b = Σ_c n_c (μ_c−μ)(μ_c−μ)ᵀ."""
        return read_only(self._labelled.between())

    def class_scatter(self, label: Any) -> Matrix:
        """Return the scatter of one class about its own mean.

        Parameters
        ----------
        label : one of `classes`
            The moments must come from `accumulate(X, y, per_class=True)`.

        Returns
        -------
        array of shape (d, d)

        Examples
        --------
        >>> X, y = [[0.0], [2.0], [4.0], [6.0]], ["low", "low", "high", "high"]
        >>> es.accumulate(X, y, per_class=True).class_scatter("low")
        array([[2.]])
        """
        classes, scatters = self.classes.tolist(), self._sums.class_scatters
        if scatters is None:
            raise InputError(
                "These moments keep no scatter for each class. Make every part of them with "
                "accumulate(X, y, per_class=True)."
            )
        if label not in classes:
            raise InputError(f"There is no class {label!r}. The classes are {listing(classes)}.")
        return read_only(scatters[classes.index(label)])

    def __add__(self, other: "Moments") -> "Moments":
        if not isinstance(other, Moments):
            return NotImplemented
        preprocessor = merged_preprocessor(self._preprocessor, other._preprocessor)
        precision = "single" if "single" in (self._precision, other._precision) else "double"
        return Moments(self._sums + other._sums, preprocessor, precision)

    def __radd__(self, other: int) -> "Moments":
        """Let `sum` start from its 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __repr__(self) -> str:
        classes = "" if self._sums.classes is None else f", classes={len(self.classes):,}"
        return f"Moments(count={self.count:,}, features={self._sums.width:,}{classes})"

    @property
    def _labelled(self) -> Sums:
        _ = self.classes
        return self._sums

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        return None, {
            "_intake": self._preprocessor,
            "_precision": self._precision,
            "_sums": self._sums.for_storage(),
        }

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        stored = state[1]
        self._sums, self._precision = stored["_sums"], stored["_precision"]
        self._preprocessor = stored["_intake"]


@resumable
def accumulate(
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    per_class: bool = False,
    prepare: Prepare | None = None,
    missing: str = "error",
    precision: str = "double",
) -> Moments:
    """Return the `Moments` of X, from one pass in bounded memory.

    Parameters
    ----------
    X, y, sample_weight
        As for `LDA.fit`. Without labels there are only the count, the mean and the total scatter.
    per_class : bool
        Also keep a scatter matrix for each class, which takes K·d² numbers.
    prepare, missing, precision
        As for `PCA`.

    Returns
    -------
    Moments
        What `fit_moments` and `compare` take. Those of several parts add up.

    Examples
    --------
    One pass serves two models:

    >>> X, y = [[0.0], [2.0], [4.0], [6.0]], ["low", "low", "high", "high"]
    >>> moments = es.accumulate(X, y)
    >>> es.PCA().fit_moments(moments).mean_, es.LDA().fit_moments(moments).eigenvalues_
    (array([3.]), array([4.]))
    """
    data, per_class = fresh_data(X, y, sample_weight, prepare), as_flag("per_class", per_class)
    if per_class and data.labels is None:
        raise InputError("per_class=True needs labels. Give y.")
    one_of("precision", precision, ("double", "single"))
    reduction = SumsReduction(data.labels is not None, per_class, precision)
    settings = {"estimator": "accumulate", "per_class": per_class, "precision": precision}
    scan = Scan(data, preprocessor_for(data.rows, prepare, missing), settings=settings)
    return Moments(reduce_sums(scan, reduction), scan.preprocessor, precision)


def merged_preprocessor(ours: Preprocessor, theirs: Preprocessor) -> Preprocessor:
    """Return the preprocessor of two models together, or refuse to merge them."""
    if "mean" in (ours.missing, theirs.missing):
        raise InputError(NEEDS_TWO_PASSES.format("merging"))
    if reason := ours.mismatch(theirs):
        raise InputError(
            f"The two cannot be merged: {reason}. Fit both on the same columns, with the "
            "same settings."
        )
    ours = ours.with_rounding(theirs.rounding)
    return replace(
        ours,
        feature_names=ours.feature_names or theirs.feature_names,
        units=ours.units or theirs.units,
        variants=ours.variants or theirs.variants,
    )


def as_count(weight: float) -> int | float:
    """Return a total weight, as an `int` if it is whole."""
    return int(weight) if float(weight).is_integer() else float(weight)

"""`Moments`: the sums of some rows, with what their columns are, as a public value."""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from eigenstream.blocks import EPSILON, Array, Indices, Matrix, Vector, read_only
from eigenstream.engine.scan import NEEDS_TWO_PASSES
from eigenstream.errors import InputError, Unavailable, listing
from eigenstream.fitting.counted import NOTHING, Counted
from eigenstream.moments.pairwise import PairwiseSums
from eigenstream.moments.scatter import FullScatter
from eigenstream.moments.sums import Sums
from eigenstream.prepare.preprocessor import Preprocessor
from eigenstream.records import record
from eigenstream.storage.model_file import Target, as_metadata, save_model_file


@record("moments")
class Moments:
    """The counts, means and scatter matrices of some rows. Make them with `accumulate`.

    They are immutable. `a + b` gives the moments of both sets of rows, `a - b` those of a's rows
    without b's, and `factor * a` those of rows that weigh less, as after `forget`. A scatter is a
    sum of squares about a mean.

    Attributes
    ----------
    count : int or float
        The total weight of the rows.
    mean : array of shape (d,)
        Their mean.
    total_scatter, covariance : arrays of shape (d, d)
        S_t, their scatter about it, and that over its degrees of freedom.
    classes, class_counts : arrays of shape (K,)
        The labels, sorted, and the weight of each. These and the rest need labels.
    class_means : array of shape (K, d)
        The mean of each class.
    within_scatter, between_scatter : arrays of shape (d, d)
        S_w and S_b, which sum to S_t.
    metadata_ : JSON or None
        What `save` stored with them, if they were loaded.

    Examples
    --------
    >>> a, b = es.accumulate([[1.0], [2.0]]), es.accumulate([[6.0]])
    >>> (a + b).count, (a + b).mean, (a + b).total_scatter
    (3, array([3.]), array([[14.]]))
    >>> (a + b - b).mean
    array([1.5])
    """

    _sums: Sums
    _preprocessor: Preprocessor
    _precision: str = "double"
    _counted: Counted = NOTHING
    metadata_: Any = None

    # Without this, a NumPy number times these would be an array of objects.
    __array_ufunc__ = None

    def __post_init__(self) -> None:
        if self._sums.width != self._preprocessor.width:
            raise ValueError("the sums do not fit the columns")

    @classmethod
    def from_covariance(cls, count: float, mean: ArrayLike, covariance: ArrayLike) -> "Moments":
        """Return the moments of rows of which only these three are known.

        Parameters
        ----------
        count : number
            How many rows there were. It is more than 1.
        mean : array of shape (d,)
            Their mean.
        covariance : array of shape (d, d)
            Their covariance, taken over count − 1. A frame's columns give their names.

        Returns
        -------
        Moments

        Examples
        --------
        >>> moments = es.Moments.from_covariance(100, [0, 0], [[4, 0], [0, 1]])
        >>> es.PCA(1).fit_moments(moments).explained_variance_
        array([4.])
        """
        if not (isinstance(count, Real) and 1 < float(count) < math.inf):
            raise InputError(
                f"count={count!r} is out of range. A covariance needs more than 1 row."
            )
        names = _names_of(mean, covariance)
        centre, matrix = _checked_covariance(mean, covariance)
        means = np.array([float(count)]), centre[None], np.zeros((1, len(centre)))
        sums = Sums(None, *means, FullScatter(matrix * (count - 1)), None, math.ceil(count))
        return cls(sums, Preprocessor(centre.shape, names))

    @property
    def count(self) -> int | float:
        """The total weight of the rows, which without weights is their number."""
        return as_count(self._sums.count)

    @property
    def mean(self) -> Vector:
        """The mean of the rows."""
        if not self._sums.rows:
            raise Unavailable("These moments have no rows, and so no mean. Add some rows first.")
        empty = self._sums.empty if isinstance(self._sums, PairwiseSums) else False
        return read_only(np.where(empty, np.nan, np.add(*self._sums.centre())))

    @property
    def total_scatter(self) -> Matrix:
        """S_t = Σ (x−μ)(x−μ)ᵀ."""
        return read_only(self._total())

    @property
    def covariance(self) -> Matrix:
        """S_t over its degrees of freedom, which are count − 1 until something is forgotten."""
        if not (freedom := self._sums.degrees_of_freedom) > 0:
            raise Unavailable("A covariance needs more than 1 sample. Add some rows first.")
        return read_only(self._total() / freedom)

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

    def select(self, columns: Sequence[str | int] | str | int) -> "Moments":
        """Return the moments of some of the columns.

        Parameters
        ----------
        columns : names or numbers
            The columns, in the order wanted. A number is a place in `mean`.

        Returns
        -------
        Moments
            What those columns alone would have given. After steps, which may need the others, a
            model that is fitted from these still takes whole rows.

        Examples
        --------
        >>> es.accumulate([[1.0, 10, 100], [3, 30, 300]]).select([2, 0]).mean
        array([200.,   2.])
        """
        places = _places(columns, self._preprocessor.names())
        counted = (
            self._counted if self._preprocessor.prepare else replace(self._counted, narrowed=True)
        )
        return Moments(
            self._sums.select(places), self._preprocessor.only(places), self._precision, counted
        )

    def save(
        self,
        target: Target,
        *,
        metadata: Any = None,
        overwrite: bool = False,
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        """Store the moments in a file that `load` reads. If that fails, the path stays as it was.

        Parameters
        ----------
        target, metadata, overwrite, storage_options
            As for a model's `save`.

        Examples
        --------
        >>> es.accumulate(np.eye(3)).save("moments.npz")
        >>> es.load("moments.npz")
        Moments(count=3, features=3)
        """
        stored = replace(self, metadata_=as_metadata(metadata))
        save_model_file(stored, target, overwrite, storage_options)

    def __add__(self, other: "Moments") -> "Moments":
        if not isinstance(other, Moments):
            return NotImplemented
        other = other._in_order_of(self)
        preprocessor = merged_preprocessor(self._preprocessor, other._preprocessor)
        precision = lowest_precision(self._precision, other._precision)
        counted = self._counted + other._counted
        return Moments(self._sums + other._sums, preprocessor, precision, counted)

    def __radd__(self, other: int) -> "Moments":
        """Let `sum` start from its 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __sub__(self, other: "Moments") -> "Moments":
        if not isinstance(other, Moments):
            return NotImplemented
        other = other._in_order_of(self)
        preprocessor = merged_preprocessor(self._preprocessor, other._preprocessor, "subtracted")
        if lowest_precision(self._precision, other._precision) == "single":
            raise InputError(
                "Moments in single precision have too few digits to be subtracted. Accumulate both "
                'with precision="double".'
            )
        return Moments(
            self._sums - other._sums, preprocessor, _counted=self._counted - other._counted
        )

    def __mul__(self, factor: float) -> "Moments":
        if not isinstance(factor, Real):
            return NotImplemented
        return replace(self, _sums=self._sums.scaled(decay_factor(factor)))

    __rmul__ = __mul__

    def __repr__(self) -> str:
        classes = "" if self._sums.classes is None else f", classes={len(self.classes):,}"
        return f"Moments(count={self.count:,}, features={self._sums.width:,}{classes})"

    def _total(self) -> Matrix:
        if isinstance(self._sums, PairwiseSums):
            try:
                self._sums.require_pairs(self._preprocessor.names())
            except InputError as error:
                raise Unavailable(*error.args) from None
        return self._sums.total()

    @property
    def _labelled(self) -> Sums:
        _ = self.classes
        return self._sums

    def _in_order_of(self, other: "Moments") -> "Moments":
        """Return the moments with their columns in the order of another's, if names say how."""
        preprocessor, order = self._preprocessor.in_order_of(other._preprocessor)
        if order is None:
            return self
        return replace(self, _sums=self._sums.select(order), _preprocessor=preprocessor)

    def _for_pickle(self) -> "Moments":
        return replace(self, _sums=self._sums.for_storage())


def merged_preprocessor(
    ours: Preprocessor, theirs: Preprocessor, verb: str = "merged"
) -> Preprocessor:
    """Return the preprocessor of two sets of rows together, or refuse to join them."""
    if "mean" in (ours.missing, theirs.missing):
        raise InputError(NEEDS_TWO_PASSES.format("merging"))
    if reason := ours.mismatch(theirs):
        raise InputError(
            f"The two cannot be {verb}: {reason}. Fit both on the same columns, with the "
            "same settings."
        )
    ours = ours.with_rounding(theirs.rounding)
    known = ("feature_names", "units", "variants")
    return replace(ours, **{name: getattr(ours, name) or getattr(theirs, name) for name in known})


def lowest_precision(*precisions: str) -> str:
    return "single" if "single" in precisions else "double"


def decay_factor(factor: object) -> float:
    """Return the factor that the user gave for forgetting, or refuse it."""
    if not (isinstance(factor, Real) and 0 < float(factor) <= 1):
        raise InputError(f"factor={factor!r} is out of range. Give more than 0, and at most 1.")
    return float(factor)


def as_count(weight: float) -> int | float:
    """Return a total weight, as an `int` if it is whole."""
    return int(weight) if float(weight).is_integer() else float(weight)


def _places(columns: Any, names: list[str | int]) -> Indices:
    """Return where the columns that the user chose are among those with these names."""
    by_name = {name: j for j, name in enumerate(names) if isinstance(name, str)}
    places, width = [], len(names)
    for column in np.atleast_1d(np.array(columns, object)).tolist():
        if (
            isinstance(column, Integral)
            and not isinstance(column, bool)
            and -width <= int(column) < width
        ):
            places.append(int(column) % width)
        elif isinstance(column, str) and names.count(column) == 1:
            places.append(by_name[column])
        else:
            known = f", or by name: {listing(by_name)}" if by_name else ""
            raise InputError(
                f"{column!r} is not one column of these moments. Choose by number, from 0 to "
                f"{width - 1:,}{known}."
            )
    if not places or len(set(places)) < len(places):
        raise InputError("select needs at least one column, and none twice.")
    return np.array(places, np.intp)


def _names_of(mean: Any, covariance: Any) -> tuple[str, ...] | None:
    """Return the names that pandas gives the columns, which must be the same throughout."""
    axes = [list(axis) for given in (mean, covariance) for axis in getattr(given, "axes", ())]
    if any(axis != axes[0] for axis in axes):
        raise InputError(
            "The mean and the rows and columns of the covariance have different labels. Put them "
            "in one order, as covariance.loc[mean.index, mean.index] does."
        )
    return tuple(axes[0]) if axes and all(isinstance(it, str) for it in axes[0]) else None


def _checked_covariance(mean: ArrayLike, covariance: ArrayLike) -> tuple[Vector, Matrix]:
    centre, matrix = np.asarray(mean), np.asarray(covariance)
    numbers = all(it.dtype.kind in "iuf" and np.isfinite(it).all() for it in (centre, matrix))
    if not (numbers and centre.ndim == 1 and len(centre) and matrix.shape == centre.shape * 2):
        raise InputError(
            f"The mean has the shape {centre.shape} and the covariance {matrix.shape}. Give finite "
            "numbers, of the shapes (d,) and (d, d)."
        )
    rounding = np.finfo(matrix.dtype).eps if matrix.dtype.kind == "f" else EPSILON
    matrix = matrix.astype(np.float64)
    deviations = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), np.finfo(float).tiny))
    with np.errstate(over="ignore", invalid="ignore"):
        correlation = (matrix / deviations / deviations[:, None]).clip(-2, 2)
    slack = max(64 * rounding, 1e-8) * len(centre)
    if np.abs(correlation - correlation.T).max() > slack or (
        np.linalg.eigvalsh(correlation)[0] < -slack
    ):
        raise InputError(
            "No rows have this covariance: it is not symmetric, or some direction has a negative "
            "variance. Give the whole matrix, with all its digits."
        )
    return centre.astype(np.float64), (matrix + matrix.T) / 2

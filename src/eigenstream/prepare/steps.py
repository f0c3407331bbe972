"""`Prepare`: the steps that a user asks for."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, fields, replace
from numbers import Integral, Real
from os import PathLike, fspath
from typing import Any

import numpy as np

from eigenstream.blocks import Array, Vector
from eigenstream.errors import InputError, as_flag, one_of
from eigenstream.prepare.aligned import Labelled, labelled
from eigenstream.prepare.learned import Learned
from eigenstream.records import difference, digest, record

TOTAL_COUNTS = "total_counts"


@record("prepare")
class Prepare:
    """Steps applied to each block of rows, at `fit` and again at `transform`.

    The order is `normalize`, `log1p`, `select`, `most_variable`, `regress_out`, `scale`, `clip`,
    `feature_weights`. The data itself is never changed.

    `fit` and `accumulate` learn the median, the most variable columns, the regression and the
    scales in passes of their own, which `n_passes_` counts. Those are then fixed: they are saved in
    the model, and repeated by `transform` and `partial_fit`. The model's `prepare_` holds them, and
    models that take it as `prepare` can merge. An iterator or a first `partial_fit` takes only
    steps that have nothing left to learn.

    Parameters
    ----------
    normalize : float, "median" or "l2", optional
        Scale each row to this total, to the median of the positive row totals, or to unit length.
        A row of zeros stays as it is.
    log1p : bool, default False
        Take log(1 + x).
    select : names, indices, a boolean mask, or the name or path of a stored mask, optional
        Keep these columns, in this order. A mask that is a Series or a DataArray is aligned with
        the columns by its labels.
    feature_weights : array, "coslat", or the name or path of stored weights, optional
        Multiply each column by a weight: one for each selected column, or for each column of the
        input. "coslat" is the square root of the cosine of each column's latitude. A Series or a
        DataArray is aligned by its labels, and may lack some of a row's axes.
    most_variable : int, optional
        Keep at most this many columns, those of the largest `variability`.
    variability : "variance" or "dispersion", default "variance"
        "dispersion" ranks columns as scanpy's `flavor="seurat"` does, and so takes the values at
        this step for logarithms.
    regress_out : name or list of names, optional
        Subtract each column's joint least-squares fit, with an intercept, on variables stored
        beside X. Numbers and dates are linear terms. Categories, text and parts of a date, such as
        "time.month", get a mean for each level, and a level that the fit did not see is refused.
        "total_counts", if not stored, is the raw row total.
    scale : "std" or "binomial", optional
        Centre each column, and divide by its standard deviation, or for genotypes by
        sqrt(p(1 − p)), where p is half the mean. A constant column becomes zeros.
    clip : float, optional
        Limit the scaled values to ±clip.

    Attributes
    ----------
    normalize, log1p, select, feature_weights, most_variable, variability, regress_out, scale, clip
        The arguments, as checked. They cannot be set: make a new `Prepare`.

    Examples
    --------
    >>> counts = np.random.default_rng(0).poisson(np.arange(1, 9), size=(300, 8))
    >>> steps = es.Prepare("median", log1p=True, most_variable=3, scale="std", clip=10)
    >>> model = es.PCA(2, prepare=steps).fit(counts)
    >>> model.features_used_.tolist(), model.n_passes_
    ([0, 1, 2], 3)

    A second model shares what the first has learned, so the two can merge.

    >>> other = es.PCA(2, prepare=model.prepare_).fit(counts[:100])
    >>> model.merge(other).n_samples_seen_
    400
    """

    normalize: float | str | None = None
    log1p: bool = False
    select: Any = None
    feature_weights: Any = None
    _: KW_ONLY
    most_variable: int | None = None
    variability: str = "variance"
    regress_out: Any = None
    scale: str | None = None
    clip: float | None = None
    _learned: Learned | None = None

    def __post_init__(self) -> None:
        total = self.normalize
        if not (_is_positive(total) or total in (None, "median", "l2")):
            raise InputError(
                f'normalize={total!r} is not known. Give a positive total, "median" or "l2".'
            )
        vars(self).update(
            normalize=float(total) if isinstance(total, Real) else total,
            log1p=as_flag("log1p", self.log1p),
            select=_as_selection(self.select),
            feature_weights=as_weights(self.feature_weights),
            regress_out=_as_names(self.regress_out),
        )
        self._check_learning()

    def _check_learning(self) -> None:
        count, clip = self.most_variable, self.clip
        if count is not None and not (isinstance(count, Integral) and _is_positive(count)):
            raise InputError(f"most_variable={count!r} is out of range. Give a count from 1 up.")
        if clip is not None and not _is_positive(clip):
            raise InputError(f"clip={clip!r} is out of range. Give a positive number.")
        vars(self).update(most_variable=count and int(count), clip=clip and float(clip))
        one_of("variability", self.variability, ("variance", "dispersion"))
        one_of("scale", self.scale, (None, "std", "binomial"))
        if self.variability != "variance" and count is None:
            raise InputError("variability ranks the columns for most_variable. Give that too.")
        if self.regress_out and self.scale == "binomial":
            raise InputError(
                'scale="binomial" needs the frequency of each allele, which regress_out removes. '
                'Use scale="std", or leave regress_out off.'
            )
        if self._learned is not None and self._learned.steps != unlearned(self):
            raise InputError(
                "These steps were learned with other settings, and cannot be changed. Make a new "
                "Prepare, and fit again."
            )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Prepare) and difference(self, other) is None

    def __hash__(self) -> int:
        return hash(digest(self))

    def __repr__(self) -> str:
        given = ((it.name, getattr(self, it.name), it.default) for it in fields(self)[:-1])
        shown = [
            f"{name}={value!r}" for name, value, default in given if difference(value, default)
        ]
        return f"Prepare({', '.join(shown)})" + ("" if self._learned is None else " (learned)")


def learns(prepare: Prepare | None) -> bool:
    """Return whether some step takes values from the data."""
    return prepare is not None and bool(
        prepare.normalize == "median"
        or prepare.most_variable
        or prepare.regress_out
        or prepare.scale
    )


def is_pending(prepare: Prepare | None) -> bool:
    """Return whether some step has yet to be learned."""
    return prepare is not None and learns(prepare) and prepare._learned is None


def unlearned(prepare: Prepare) -> Prepare:
    """Return the same steps, without what they have learned."""
    return prepare if prepare._learned is None else replace(prepare, _learned=None)


def sums_rows(prepare: Prepare | None) -> bool:
    """Return whether a step may need the total or the length of the whole row."""
    if prepare is None or prepare.normalize:
        return prepare is not None
    known = prepare._learned
    return known.sums_rows if known else TOTAL_COUNTS in (prepare.regress_out or ())


def steps_mismatch(ours: Prepare | None, theirs: Prepare | None) -> str | None:
    """Return how two sets of steps differ, in what they are or in what they have learned."""
    if reason := difference(ours and unlearned(ours), theirs and unlearned(theirs), "prepare"):
        return reason
    if difference(ours, theirs):
        return "their steps were learned from different rows (prepare=model.prepare_ shares them)"
    return None


def request_mismatch(asked: Prepare | None, fixed: Prepare | None) -> str | None:
    """Return how a model's `prepare` differs from the steps that some rows went through."""
    if asked is fixed:
        return None
    asked, fixed = asked or Prepare(), fixed or Prepare()
    return steps_mismatch(asked, unlearned(fixed) if is_pending(asked) else fixed)


def _is_positive(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < np.inf


def _as_names(names: Any) -> tuple[str, ...] | None:
    if names is None:
        return None
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(name, str) and name for name in listed):
        raise InputError(
            "regress_out takes the names of variables that are stored beside X, such as "
            '["batch", "total_counts"]. Store the values there, and give their names.'
        )
    return tuple(dict.fromkeys(map(str, listed))) or None


def _as_selection(select: Any) -> str | Array | Labelled | None:
    if select is None or isinstance(select, str | Labelled):
        return select
    if isinstance(select, PathLike):
        return fspath(select)
    chosen = np.array(np.asarray(select).tolist())
    if chosen.dtype.kind not in "biuU" or not chosen.size:
        raise InputError("select must hold column names, column numbers or a boolean mask.")
    if chosen.dtype.kind != "b":
        return chosen.ravel()
    return labelled(select, chosen) or np.atleast_1d(chosen)


def as_weights(weights: Any) -> Any:
    """Return feature weights as a name, or as checked float64 values with any labels they have."""
    if weights is None or isinstance(weights, str):
        return weights
    if isinstance(weights, PathLike):
        return fspath(weights)
    if isinstance(weights, Labelled):
        return replace(weights, values=_as_numbers(weights.values))
    values = _as_numbers(weights)
    return labelled(weights, values) or values


def _as_numbers(weights: Any) -> Vector:
    values = np.asarray(weights)
    numbers = values.dtype.kind in "biuf" and values.ndim and not np.ma.is_masked(weights)
    if not numbers or not np.isfinite(values).all():
        raise InputError('feature_weights must be one finite number for each column, or "coslat".')
    return values.astype(np.float64)

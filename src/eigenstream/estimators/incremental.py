"""Everything that follows from keeping a mergeable summary: `partial_fit`, `merge`, `forget`."""

from dataclasses import replace
from functools import reduce
from numbers import Real
from typing import Any, ClassVar, Self

from sklearn.base import clone

from eigenstream.engine.passes import Pass
from eigenstream.engine.plan import SolveCost
from eigenstream.engine.reader import BlockReader
from eigenstream.engine.resume import resumable
from eigenstream.engine.runners import Threads
from eigenstream.engine.scan import NEEDS_TWO_PASSES, NOT_LEARNED, Scan
from eigenstream.errors import InputError, Unavailable, one_of
from eigenstream.estimators.base import Model
from eigenstream.estimators.inputs import fresh_data, later_data, require_columns, require_labels
from eigenstream.estimators.moments import Moments
from eigenstream.estimators.short_data import reduce_sums, short_bytes
from eigenstream.estimators.states.base import LearningState, State
from eigenstream.estimators.states.sums import Method, SumsState
from eigenstream.estimators.turns import in_turns
from eigenstream.inputs.stream import Stream
from eigenstream.preprocessing.prepare import is_pending, request_mismatch
from eigenstream.preprocessing.preprocessor import Preprocessor, rounding_of
from eigenstream.records import difference
from eigenstream.reductions.factored import FactoredReduction
from eigenstream.sources.data import Data


class IncrementalModel(Model):
    """A model that is solved from `Sums`. Subclasses give `_method`."""

    _labelled: ClassVar[bool] = False
    _too_wide: ClassVar[str] = ""
    """What to do about data whose sums do not fit the budget."""
    _reserves_matrix: ClassVar[bool] = True
    """Whether to refuse a first batch if the d×d matrix would not fit, and not a much later one."""
    _state_type: ClassVar[type[SumsState]] = SumsState

    @resumable
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to X in one pass, within the memory budget, forgetting any earlier rows.

        Parameters
        ----------
        X : array, frame, path, glob, list of paths, source or iterator
            The rows. An iterator yields batches, or (X, y) pairs.
        y : array, path or name, optional
            The labels, for a classifier. A name is looked up beside X.
        sample_weight : array, path or name, optional
            Frequencies: a weight of 2 counts a row twice.

        Returns
        -------
        self

        Examples
        --------
        >>> X = np.array([[0.0, 0], [1, 0], [2, 0], [5, 0]])
        >>> es.PCA(1).fit(X, sample_weight=[1, 1, 2, 0]).mean_
        array([1.25, 0.  ])
        """
        return self._fit(self._scan(X, y, sample_weight, self._labelled))

    @in_turns
    @resumable
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from more rows, of any number. If they are refused, the model stays as it was.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        self
            It is what one `fit` of all the rows so far would give.

        Examples
        --------
        >>> X = np.array([[0.0, 0], [1, 0], [2, 0], [5, 0]])
        >>> es.PCA(1).partial_fit(X[:1]).partial_fit(X[1:]).mean_
        array([2., 0.])
        """
        if self.missing == "mean":
            raise InputError(NEEDS_TWO_PASSES.format("partial_fit"))
        state = self._current(self._fitted) if self.__sklearn_is_fitted__() else None
        if state is None:
            data = fresh_data(X, y, sample_weight, self.prepare, self._labelled)
        else:
            data = later_data(X, y, sample_weight, state.preprocessor, self._labelled)
        if self._labelled:
            require_labels(data, self)
        state = self._blank_state(data) if state is None else state
        require_columns(data.rows, state.preprocessor, self)
        if (rounding := rounding_of(data.rows)) > state.preprocessor.rounding:
            coarser = state.preprocessor.with_rounding(rounding)
            state = self._current(replace(state, preprocessor=coarser))  # type: ignore[type-var]
        self._state = state.update(data, self.precision, self._too_wide)
        self._note_files(data)
        return self

    def fit_moments(self, moments: Moments) -> Self:
        """Fit to the rows that `moments` stand for, without reading them again.

        Parameters
        ----------
        moments : Moments
            From `accumulate`, with this model's `prepare`, or another model's `moments_`.

        Returns
        -------
        self

        Examples
        --------
        >>> X = np.array([[0.0, 0], [1, 0], [2, 0], [5, 0]])
        >>> es.PCA(1).fit_moments(es.accumulate(X)).components_
        array([[1., 0.]])
        """
        if not isinstance(moments, Moments):
            raise InputError(f"fit_moments takes Moments, not a {type(moments).__name__}.")
        preprocessor, sums = moments._preprocessor, moments._sums
        self._require_settings(preprocessor, "the moments")
        sums = sums if self._labelled else sums.pooled()
        state = SumsState(
            replace(preprocessor, missing=self.missing),
            self._checked_method(preprocessor),
            moments._precision,
            sums,
        )
        return self._solved(state)

    def merge(self, other: Self) -> Self:
        """Return a new model, with this one's parameters, fitted to the rows of both.

        Parameters
        ----------
        other : model of the same kind
            It has the same columns and steps. A classifier may have other classes.

        Returns
        -------
        model
            Neither of the two is changed.

        Examples
        --------
        >>> X = np.array([[0.0, 0], [1, 0], [2, 0], [5, 0]])
        >>> es.PCA(1).fit(X[:2]).merge(es.PCA(1).fit(X[2:])).mean_
        array([2., 0.])
        """
        if not isinstance(other, IncrementalModel) or other._kind() != self._kind():
            raise InputError(
                f"A {type(self).__name__} cannot merge with a {type(other).__name__}. "
                "Merge models of one kind."
            )
        fitted = [model for model in (self, other) if model.__sklearn_is_fitted__()] or [self]
        state = reduce(lambda ours, theirs: ours.merge(theirs), (model._fitted for model in fitted))
        merged = clone(self)
        # A state of its own, so that the two models share no components for a user to edit.
        merged._state = replace(merged._current(state))  # type: ignore[type-var]
        merged._fitted_on = self._fitted_on | other._fitted_on
        return merged

    @in_turns
    def forget(self, factor: float) -> Self:
        """Multiply the weight of all the rows so far by `factor`, in place.

        Parameters
        ----------
        factor : float
            More than 0, and at most 1. Before the first rows it does nothing.

        Returns
        -------
        self

        Examples
        --------
        >>> X = np.array([[0.0, 0], [1, 0], [2, 0], [5, 0]])
        >>> es.PCA(1).fit(X).forget(0.5).partial_fit(X).n_samples_seen_
        6
        """
        if not (isinstance(factor, Real) and 0 < float(factor) <= 1):
            raise InputError(f"factor={factor!r} is out of range. Give more than 0, and at most 1.")
        if self.__sklearn_is_fitted__():
            self._state = self._fitted.scale(float(factor))
        return self

    @property
    def moments_(self) -> Moments:
        """The moments of all the rows so far."""
        try:
            return self._fitted.moments()
        except InputError as error:
            raise Unavailable(*error.args) from None

    @property
    def n_passes_(self) -> int:
        """How many times `fit` read the rows, the passes that learn `prepare` included."""
        return self._fitted.passes

    def _method(self) -> Method:
        """Return the solver for the current parameters, having checked them."""
        raise NotImplementedError

    def _fit(self, scan: Scan) -> Self:
        method = self._checked_method(scan.preprocessor)
        sums = reduce_sums(scan, method.reduction(self.precision), method, self._too_wide)
        state = self._state_type(
            scan.preprocessor, method, self.precision, sums, passes=scan.passes
        )
        return self._solved(state)

    def _checked_method(self, preprocessor: Preprocessor) -> Method:
        one_of("precision", self.precision, ("double", "single"))
        method = self._method()
        method.check(preprocessor.width)
        if hasattr(method, "rounding") and preprocessor.feature_map is None:
            return replace(method, rounding=preprocessor.rounding)  # type: ignore[type-var]
        return method

    @in_turns
    def _solved(self, state: State) -> Self:
        _ = state.solution
        self._state = state
        return self

    def _blank_state(self, data: Data | Stream) -> LearningState:
        """Return the state of a model that has seen no rows, if the budget can hold it."""
        self._method()
        preprocessor = self._first_preprocessor(data)
        method, width = self._checked_method(preprocessor), preprocessor.width
        reduction = method.reduction(self.precision)
        short = short_bytes(method, preprocessor, 0) is not None
        if self._reserves_matrix or not short:
            first = Pass(Data(data.rows), reduction, BlockReader(preprocessor), Threads())
            first.plan(SolveCost(method.solve_bytes(width), self._too_wide))
        nothing = (FactoredReduction(reduction) if short else reduction).start(width, 0).finish()
        return self._state_type(preprocessor, method, self.precision, nothing)

    def _first_preprocessor(self, data: Data | Stream) -> Preprocessor:
        """Return the preprocessor that the first call of `partial_fit` fixes."""
        preprocessor = self._fresh_preprocessor(data.rows)
        if is_pending(preprocessor.prepare):
            raise InputError(NOT_LEARNED.format("partial_fit"))
        return preprocessor

    def _current(self, state: LearningState) -> LearningState:
        """Return a state that goes on under the parameters as they now are."""
        self._require_settings(state.preprocessor, "the rows so far")
        return state.under(self._checked_method(state.preprocessor), self.missing, self.precision)

    def _require_settings(self, preprocessor: Preprocessor, what: str) -> None:
        one_of("missing", self.missing, ("error", "drop", "mean"))
        one_of("precision", self.precision, ("double", "single"))
        reason = request_mismatch(self.prepare, preprocessor.prepare)
        if (self.missing == "mean") != (preprocessor.missing == "mean"):
            reason = difference(self.missing, preprocessor.missing, "missing")
        if reason:
            raise InputError(
                f"This model and {what} have different settings: {reason}. "
                "Give both the same prepare= and missing=."
            )

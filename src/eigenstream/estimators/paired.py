"""What the models of pairs of rows share.

Each input goes through its own preprocessor. The rows that come out are put side by side, with
those of another input or with later ones of the same, and the usual sums are taken of the pairs.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any, NoReturn, Self

from eigenstream.engine.reader import Blanks, BlockReader
from eigenstream.engine.resume import active_checkpoint, resumable
from eigenstream.engine.scan import NEEDS_TWO_PASSES, NOT_LEARNED, Scan
from eigenstream.errors import InputError
from eigenstream.estimators.incremental import IncrementalModel
from eigenstream.estimators.inputs import fresh_data
from eigenstream.estimators.moments import Moments
from eigenstream.estimators.prepared import Prepared, conformed, settled
from eigenstream.estimators.states.base import State
from eigenstream.estimators.states.paired import PairedState, require_same_lag
from eigenstream.estimators.states.sums import Method
from eigenstream.estimators.transformer import Transformer
from eigenstream.estimators.turns import in_turns
from eigenstream.inputs.preparing import preprocessor_for
from eigenstream.inputs.stream import Stream
from eigenstream.preprocessing.prepare import Prepare, is_pending
from eigenstream.preprocessing.preprocessor import Preprocessor, rounding_of
from eigenstream.records import digest
from eigenstream.sources.base import Source
from eigenstream.sources.data import Data

Sides = tuple[Preprocessor, ...]


class PairedModel(Transformer, IncrementalModel):
    """A model that is solved from the sums of pairs. Subclasses give the four hooks below."""

    def _inputs(self, X: Any, y: Any, weights: Any) -> Data | Iterator[Data]:
        """Return the data as it is stored, or its batches. A second input is in `labels`."""
        raise NotImplementedError

    def _prepares(self) -> tuple[Prepare | None, ...]:
        """Return the steps of each input."""
        raise NotImplementedError

    def _paired(self, sides: list[Source], weights: Source | None) -> Data:
        """Return the pairs of the prepared inputs, and their weights."""
        raise NotImplementedError

    def _method_for(self, sides: Sides) -> Method:
        """Return the solver for the current parameters, having checked them."""
        raise NotImplementedError

    @resumable
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to the rows, within the memory budget, forgetting any earlier ones.

        Parameters
        ----------
        X : array, frame, path, glob, list of paths, source or iterator
            The rows.
        y : array, frame, path, source or iterator, optional
            For `CCA` and `PLSSVD` the second matrix, unless X yields (X, y) pairs.
        sample_weight : array, path or name, optional
            Frequencies: a weight of 2 counts a row twice.

        Returns
        -------
        self

        Examples
        --------
        >>> X, y = np.random.default_rng(0).normal(size=(2, 100, 6))
        >>> es.CCA(2).fit(X, y).x_weights_.shape
        (6, 2)
        """
        first, batches = _peeked(self._inputs(X, y, sample_weight))
        inputs, sides = self._unsettled(first)
        self._method_for(sides)
        self._enrol(first, batches, ())
        self._note_files(first)
        sides, passes = zip(
            *(
                settled(Data(rows, None, first.weights), side, once=batches is not None)
                for rows, side in zip(inputs, sides, strict=True)
            ),
            strict=True,
        )
        pairs = self._pairs(first, batches, sides, "keep" if batches is None else "verify")
        model = _OfPairs(self, sides)
        model._fit(Scan(pairs, model._first_preprocessor(pairs), settled=True))
        return self._solved(PairedState(sides, model._fitted, max(passes) + model._fitted.passes))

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

        Examples
        --------
        >>> X, y = np.random.default_rng(0).normal(size=(2, 100, 6))
        >>> es.CCA().partial_fit(X[:9], y[:9]).partial_fit(X[9:], y[9:]).n_samples_seen_
        100
        """
        if self.missing == "mean":
            raise InputError(NEEDS_TWO_PASSES.format("partial_fit"))
        state = self._current(self._fitted) if self.__sklearn_is_fitted__() else None
        first, batches = _peeked(self._inputs(X, y, sample_weight))
        sides = self._unsettled(first)[1] if state is None else state.sides
        if any(is_pending(side.prepare) for side in sides):
            raise InputError(NOT_LEARNED.format("partial_fit"))
        roundings = map(rounding_of, _sources(first))
        sides = tuple(map(Preprocessor.with_rounding, sides, roundings))
        model = _OfPairs(self, sides)
        self._enrol(first, batches, sides)
        pairs = self._pairs(first, batches, sides, "keep")
        so_far: Any = model._blank_state(pairs) if state is None else model._current(state.pairs)
        updated = so_far.update(pairs, self.precision, self._too_wide)
        self._state = PairedState(sides, updated, 1 if state is None else state.passes)
        self._note_files(first)
        return self

    def fit_moments(self, moments: Moments) -> NoReturn:
        """Refuse: moments of single rows do not say how the rows pair up."""
        raise InputError(
            f"{type(self).__name__} cannot be fitted from moments, which hold nothing of pairs of "
            "rows. Call fit with the rows."
        )

    @property
    def n_components_(self) -> int:
        """How many directions `transform` gives."""
        return len(self._solution.components)

    def _current(self, state: Any) -> Any:
        sides = tuple(side.with_missing(self.missing) for side in state.sides)
        for side, prepare in zip(state.sides, self._prepares(), strict=True):
            _OfSide(prepare, self.missing, self.precision)._require_settings(
                side, "the rows so far"
            )
        require_same_lag(getattr(self, "lag", None), getattr(state.pairs.method, "lag", None))
        return replace(state, sides=sides, pairs=_OfPairs(self, sides)._current(state.pairs))

    def _unsettled(self, data: Data) -> tuple[list[Source], Sides]:
        """Return each input with the columns that its steps expect, and its fresh preprocessor."""
        inputs, sides = [], []
        for rows, prepare in zip(_sources(data), self._prepares(), strict=True):
            inputs.append(fresh_data(rows, None, None, prepare).rows)
            sides.append(preprocessor_for(inputs[-1], prepare, self.missing))
        return inputs, tuple(sides)

    def _enrol(self, first: Data, batches: object, sides: Sides) -> None:
        """Tie any checkpoint to the inputs as they are stored, which the pairs tell less of."""
        if batches is None and (checkpoint := active_checkpoint()) is not None:
            settings = {"estimator": self._kind(), **self.get_params(False)}
            checkpoint.enrol(first, settings | {"earlier fit": digest(sides)})

    def _pairs(
        self, first: Data, batches: Iterator[Data] | None, sides: Sides, blanks: Blanks
    ) -> Data | Stream:
        def paired(data: Data) -> Data:
            prepared: list[Source] = [
                Prepared(conformed(rows, side, self), BlockReader(side, blanks))
                for rows, side in zip(_sources(data), sides, strict=True)
            ]
            return self._paired(prepared, data.weights)

        if batches is None:
            return paired(first)
        every = map(paired, chain([first], batches))
        for pairs in every:
            if pairs.rows.n_rows:
                return Stream(chain([pairs], every))
        return pairs


class _OfSide(IncrementalModel):
    """The settings of one input."""

    def __init__(self, prepare: Prepare | None, missing: str, precision: str) -> None:
        self.prepare, self.missing, self.precision = prepare, missing, precision


class _OfPairs(IncrementalModel):
    """A model of the pairs as plain rows. They have no steps left to take, nor gaps to fill."""

    prepare = None
    # Two wide fields never come to have as many rows as columns.
    _reserves_matrix = False

    def __init__(self, model: PairedModel, sides: Sides) -> None:
        self.missing = "drop" if model.missing == "drop" else "error"
        self.precision, self._too_wide = model.precision, model._too_wide  # type: ignore[misc]
        self._solver, self._rounding = model._method_for(sides), sides[0].rounding

    def _method(self) -> Method:
        return self._solver

    def _solved(self, state: State) -> Self:
        """Leave the solve to the model that holds these pairs."""
        self._state = state
        return self

    def _checked_method(self, preprocessor: Preprocessor) -> Method:
        return super()._checked_method(preprocessor.with_rounding(self._rounding))

    def _first_preprocessor(self, data: Data | Stream) -> Preprocessor:
        return Preprocessor(data.rows.row_shape, missing=self.missing)


def _peeked(inputs: Data | Iterator[Data]) -> tuple[Data, Iterator[Data] | None]:
    """Return the data, or else the first batch and the rest."""
    return (inputs, None) if isinstance(inputs, Data) else (next(inputs), inputs)


def _sources(data: Data) -> list[Source]:
    return [data.rows] if data.labels is None else [data.rows, data.labels]

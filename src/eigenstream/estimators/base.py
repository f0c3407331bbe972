"""What every estimator shares: reading rows, applying a function to them, and being saved."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from eigenstream.blocks import Array, Indices, Rows
from eigenstream.engine.map import RowFunction, map_rows
from eigenstream.engine.scan import Scan
from eigenstream.errors import InputError, Unavailable, as_flag, warn
from eigenstream.estimators.inputs import (
    as_data,
    fresh_data,
    require_columns,
    require_labels,
    with_known_samples,
)
from eigenstream.estimators.moments import as_count
from eigenstream.estimators.states.base import State
from eigenstream.inputs.data import data_of, is_stream
from eigenstream.inputs.preparing import preprocessor_for
from eigenstream.inputs.stream import Stream, batch_data
from eigenstream.io.atomic import require_same_kind
from eigenstream.io.location import Location
from eigenstream.pickles import PickledByName
from eigenstream.preprocessing.prepare import Prepare
from eigenstream.preprocessing.preprocessor import Preprocessor
from eigenstream.reductions.base import Reduction, S
from eigenstream.sources.base import Source
from eigenstream.sources.data import Data
from eigenstream.sources.files import files_of
from eigenstream.storage.model_file import is_model_file, save_record


class Model(PickledByName, BaseEstimator):
    """An estimator. Subclasses give `fit`, which sets `_state`."""

    _state: State
    _fitted_on: frozenset[str] = frozenset()
    """The files that this process has fitted the model on, which its outputs may not replace."""

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        """Store the model in a file that `load` reads. If that fails, the path stays as it was.

        Parameters
        ----------
        path : path or URL
            Where to store it, usually ending in .npz.
        overwrite : bool
            Replace an earlier model. No other file is ever replaced.
        storage_options : dict, optional
            Passed to fsspec, such as the keys and endpoint of an object store.

        Examples
        --------
        >>> es.PCA(2).fit(np.eye(3)).save("pca.npz")
        >>> es.load("pca.npz").n_samples_seen_
        3
        """
        target, state = Location.of(path, storage_options), self._fitted.stored()
        # Tied eigenvalues leave directions to rounding, so a solution is kept and not found again.
        derived = isinstance(getattr(type(state), "solution", None), cached_property)
        solution = vars(self._state).get("solution") if derived else None
        require_same_kind(target, as_flag("overwrite", overwrite), "model", is_model_file)
        model = {"estimator": self._kind(), "params": self._storable_params(), "state": state}
        save_record(model | {"solution": solution}, target)

    @property
    def n_features_in_(self) -> int:
        return self._fitted.preprocessor.width_in

    @property
    def feature_names_in_(self) -> Array:
        names = self._fitted.preprocessor.feature_names
        if names is None:
            raise AttributeError("The model was fitted on columns that have no names.")
        return np.array(names, dtype=object)

    @property
    def features_used_(self) -> Indices:
        """The numbers of the input columns that the model uses: those selected and not blank."""
        return self._fitted.preprocessor.used.copy()

    @property
    def prepare_(self) -> Prepare:
        """The steps, with what they learned. Models that take it as `prepare` can merge."""
        return self._fitted.preprocessor.prepare or Prepare()

    @property
    def n_samples_seen_(self) -> int | float:
        """The total weight of the rows so far, which without weights is their number."""
        return as_count(self._fitted.count)

    def __getstate__(self) -> dict[str, Any]:
        """Keep the names of files from a pickle, which may be shared."""
        return {key: value for key, value in super().__getstate__().items() if key != "_fitted_on"}

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in self.__dict__

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()

        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = getattr(self, "missing", "error") != "error"
        return tags

    def _get_fitted_attr_html(self, *arguments: Any, **named: Any) -> Any:
        """Let a notebook show a model some of whose attributes cannot be given, or not yet."""
        try:
            return super()._get_fitted_attr_html(*arguments, **named)
        except InputError:
            return {}

    @classmethod
    def _kind(cls) -> str:
        """Return the name of the public class that this is, or that a user derived this from."""
        return next(
            base for base in cls.__mro__ if base.__module__.startswith("eigenstream")
        ).__name__

    @property
    def _fitted(self) -> Any:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._state

    @property
    def _solution(self) -> Any:
        """The solution, for attributes. A function of rows takes a `snapshot` of it."""
        try:
            return self._fitted.solution
        except InputError as error:
            raise Unavailable(*error.args) from None

    def _storable_params(self) -> dict[str, Any]:
        """Return the parameters, in a form that a model file or a checkpoint can hold."""
        return dict(self.get_params(False))

    def _scan(self, X: Any, y: Any, weights: Any, labelled: bool = False) -> Scan:
        """Return the scan of a fresh fit, with this model's `prepare` and `missing`."""
        data = fresh_data(X, y, weights, self.prepare, labelled)
        if labelled:
            require_labels(data, self)
        self._note_files(data)
        settings = {"estimator": self._kind(), **self._storable_params()}
        return Scan(data, self._fresh_preprocessor(data.rows), settings=settings)

    def _note_files(self, data: Data | Stream) -> None:
        if isinstance(data, Data) and (new := files_of(data.sources) - self._fitted_on):
            self._fitted_on |= new

    def _fresh_preprocessor(self, rows: Source) -> Preprocessor:
        standardize = as_flag("standardize", getattr(self, "standardize", False))
        return preprocessor_for(rows, self.prepare, self.missing, standardize)

    def _evaluate(
        self, reduction: Reduction[S], X: Any, y: Any, weights: Any, labelled: bool = False
    ) -> S:
        """Return a reduction's summary of rows that go through the fitted preprocessor."""
        preprocessor = self._fitted.preprocessor
        X = with_known_samples(X, preprocessor)
        data = as_data(X, y, weights, preprocessor.expected_names, labelled)
        if labelled:
            require_labels(data, self)
        require_columns(data.rows, preprocessor, self)
        return Scan(data, preprocessor, settled=True).reduce(reduction)

    def _map(
        self,
        X: Any,
        function: Callable[[Rows], Array],
        row_shape: tuple[int, ...],
        dtype: Any = None,
        preprocessor: Preprocessor | None = None,
        affine: bool = False,
        **details: Any,
    ) -> Any:
        """Return a function's result for each row of X, in the form that X calls for.

        A function that is `affine` spares sparse rows from being filled.
        """
        through: Preprocessor = preprocessor or self._fitted.preprocessor

        def result_for(rows: Source) -> Any:
            require_columns(rows, through, self)
            for warning in rows.warnings():
                warn(warning)
            single = rows.dtype.kind == "f" and rows.dtype.itemsize == 4
            kind = np.dtype(dtype or (np.float32 if single else np.float64))
            each = RowFunction(
                function, through, row_shape, kind, fitted_on=self._fitted_on, **details
            )
            if affine and rows.info.sparse and (sparse := through.kept_sparse()):
                of_sparse = sparse.sparse_form.function(function)
                each = replace(each, function=of_sparse, preprocessor=sparse)
            return map_rows(rows, each)

        if not is_stream(X):
            return result_for(
                data_of(with_known_samples(X, through), names=through.expected_names).rows
            )
        batches = (batch_data(item, i, through.expected_names) for i, item in enumerate(X))
        return (result_for(batch.rows) for batch in batches)

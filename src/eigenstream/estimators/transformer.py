"""The methods of a model that gives scores."""

import math
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeAlias, overload

from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from eigenstream.blocks import Array, Matrix, Rows, Vector
from eigenstream.data.result import Components
from eigenstream.engine.runners import Threads
from eigenstream.errors import InputError, in_bytes
from eigenstream.estimators.base import Figure, Model
from eigenstream.fitting import components, export, results, small
from eigenstream.inputs.batches import is_read_once, is_stream
from eigenstream.inputs.data import without_label_columns
from eigenstream.inputs.resolve import as_source, is_path

if TYPE_CHECKING:
    from dask.array import Array as DaskArray
    from xarray import DataArray

    Scores: TypeAlias = Array | DaskArray | DataArray
else:
    # A program need not wait for those imports to read an annotation.
    Scores = Array | Any


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Model):
    """A model whose solution has `project(rows)`."""

    n_components_ = Figure[int]()

    @overload
    def transform(self, X: Array) -> Array: ...
    @overload
    def transform(self, X: Iterator[object]) -> Iterator[Array]: ...
    @overload
    def transform(self, X: object) -> Scores: ...
    def transform(self, X: object) -> Scores | Iterator[Scores]:
        """Return the scores of X.

        Parameters
        ----------
        X : array, frame, path, source or iterator
            Rows with the columns of the fit.

        Returns
        -------
        array of shape (n, n_components_)
            A NumPy array for data in memory, an iterator for an iterator, and otherwise a lazy
            Dask array, which `write` stores. Scores of float32 data are float32.

        Examples
        --------
        >>> X = np.array([[0.0, 0], [1, 0], [2, 0], [5, 0]])
        >>> es.PCA(1).fit(X).transform([[3.0, 7.0]])
        array([[1.]])
        """
        return self._scores(X)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Scores:
        """Fit to X, then return its scores, which reads X again.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`, except that an iterator is refused.

        Returns
        -------
        array of shape (n, n_components_)
            As for `transform`.

        Examples
        --------
        >>> X = np.array([[0.0, 0], [1, 0], [2, 0], [5, 0]])
        >>> es.PCA(1).fit_transform(X).ravel()
        array([-2., -1.,  0.,  3.])
        """
        if is_read_once(X):
            raise InputError(
                "fit_transform reads X twice, and an iterator can be read only once. "
                "Call fit, then transform with a new iterator."
            )
        self.fit(X, y, sample_weight=sample_weight)
        by_order = self.__fit__().preprocessor.feature_names is None and not is_stream(X)
        if by_order and (is_path(y) or is_path(sample_weight)):
            # Columns that have no names cannot be told from the labels by the model.
            X = without_label_columns(as_source(X), y, sample_weight)
        return self.transform(X)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Return the names of the columns of the scores.

        Parameters
        ----------
        input_features : array of str, optional
            If given, it is checked against the columns of the fit.

        Returns
        -------
        array of str, of shape (n_components_,)
            The class's name in lower case and a number, such as "pca0".

        Examples
        --------
        >>> es.PCA(2).fit(np.eye(3)).get_feature_names_out().tolist()
        ['pca0', 'pca1']
        """
        # scikit-learn would call a model that cannot be solved "not fitted", and hide why.
        _ = self._solved
        return super().get_feature_names_out(input_features)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _scores(self, X: Any, missing: str | None = None) -> Any:
        """Return the scores: by the short path, which needs no names, or else by the usual one."""
        fit = self.__fit__()
        if missing is None and (scores := small.scores(fit, X)) is not None:
            return scores
        return self._for_output(results.scores(fit, X, self._score_names(), missing=missing))

    def _score_names(self) -> list[str]:
        return self.get_feature_names_out().tolist()

    def _for_output(self, scores: Any) -> Any:
        """Return the scores, or refuse those that `set_output` would load past the budget."""
        chosen = getattr(self, "_sklearn_output_config", {}).get("transform")
        if (kind := chosen or get_config()["transform_output"]) == "default":
            return scores
        remedy = (
            'Call set_output(transform="default") on the model, and store its scores with es.write'
        )
        if isinstance(scores, Iterator):
            raise InputError(
                f'The output "{kind}" is one frame, which an iterator\'s batches are not. {remedy}.'
            )
        if hasattr(scores, "dask"):
            if math.isnan(scores.nbytes):
                scores.compute_chunk_sizes()
            if 2 * scores.nbytes > (budget := Threads().budget):
                raise InputError(
                    f'The output "{kind}" would load {in_bytes(scores.nbytes)} of scores and copy '
                    f"them, and the memory budget is {in_bytes(budget)}. {remedy}, or raise the "
                    "budget with memory=."
                )
        return scores

    def __components__(self) -> Components:
        """Return what a result file holds of the model."""
        return components.components_of(self.__fit__(), self._score_names())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class LinearTransformer(Transformer):
    """A model whose scores are an affine map of a prepared row."""

    def maps(self, kind: str = "components") -> Any:
        """Return the components, each in the shape of an input row.

        Parameters
        ----------
        kind : "components", "covariance" or "correlation"
            `PCA` alone has the last two: those of each column with each score scaled to variance
            1. Covariances are in the units that the columns had before `scale` and
            `feature_weights`. They are also known as regression maps.

        Returns
        -------
        array of shape (n_components_, *row shape)
            With NaN for the columns that the model does not use. It is a `DataArray` if the input
            had named axes. Variables that were put side by side lie along its axis "variable".
            If their axes differ, it is a `Dataset` of them.

        Examples
        --------
        >>> images = np.random.default_rng(0).normal(size=(100, 4, 6))
        >>> es.PCA(2).fit(images).maps("correlation").shape
        (2, 4, 6)
        """
        return components.maps(self.__fit__(), kind, self._score_names())

    def affine(self) -> tuple[Matrix, Vector]:
        """Return W and b such that the scores of rows X are `X @ W + b`.

        They take in centring, `standardize`, `whiten`, `select`, `scale` and `feature_weights`.
        A step that is not linear is refused. X must have no missing values.

        Returns
        -------
        W : array of shape (n_features_in_, n_components_)
            Its rows are zeros for the columns that the model does not use.
        b : array of shape (n_components_,)

        Examples
        --------
        >>> X = np.array([[0.0, 0], [1, 0], [2, 0], [5, 0]])
        >>> W, b = es.PCA(1).fit(X).affine()
        >>> (X @ W + b).ravel()
        array([-2., -1.,  0.,  3.])
        """
        return export.affine(self.__fit__())

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        """Store `transform` as an ONNX graph. It needs the `onnx` extra.

        The graph takes float32 rows "X", of `n_features_in_` columns, and gives "scores". It holds
        what `affine` does, `normalize="l2"` and `missing="mean"`. Any other step that is not linear
        is refused.

        Parameters
        ----------
        path : path or URL
            It ends in .onnx.
        overwrite : bool
            Replace an earlier export. No other file is ever replaced.
        storage_options : dict, optional
            Passed to fsspec, such as the keys and endpoint of an object store.

        Examples
        --------
        >>> es.PCA(2).fit(np.eye(3)).export("pca.onnx")
        """
        export.export(self.__fit__(), path, overwrite, storage_options)


class LandmarkTransformer(Transformer):
    """A model that scores a row by comparing it with some landmark rows."""

    eigenvalues_ = Figure[Vector]()

    @property
    def landmarks_(self) -> Rows:
        """The landmarks, as they are after `prepare`."""
        return self.__fit__().landmarks.copy()

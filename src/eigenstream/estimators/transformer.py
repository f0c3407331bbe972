"""The methods of a model that gives scores."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from eigenstream.blocks import Array, Matrix, Vector
from eigenstream.errors import InputError, as_flag, listing
from eigenstream.estimators.affine import Affine, require_linear
from eigenstream.estimators.attributes import snapshot
from eigenstream.estimators.base import Model
from eigenstream.estimators.onnx_graph import is_export, onnx_bytes
from eigenstream.inputs.data import apart_from, is_stream
from eigenstream.inputs.resolve import as_source, is_path
from eigenstream.io.atomic import require_same_kind, staged
from eigenstream.io.location import Location
from eigenstream.sources.labelled.results import as_labelled_maps
from eigenstream.sources.result import Components

if TYPE_CHECKING:
    from dask.array import Array as DaskArray
    from xarray import DataArray

    Scores: TypeAlias = Array | DaskArray | DataArray
else:
    # The protocol of both, which spares a program their slow imports.
    from dask.typing import DaskCollection

    Scores = Array | DaskCollection

_FIGURES = (
    "explained_variance",
    "explained_variance_ratio",
    "explained_variance_error",
    "eigenvalues",
    "timescales",
    "correlations",
    "squared_covariance_fraction",
)


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Model):
    """A model whose solution has `project(rows)`. Subclasses give `n_components_`."""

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
        names, solution = tuple(self.get_feature_names_out()), snapshot(self._solution)
        affine = hasattr(solution, "origin")
        return self._map(X, solution.project, (len(names),), affine=affine, names=names)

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
        if is_stream(X) and iter(X) is X:
            raise InputError(
                "fit_transform reads X twice, and an iterator can be read only once. "
                "Call fit, then transform with a new iterator."
            )
        self.fit(X, y, sample_weight=sample_weight)
        by_order = self._fitted.preprocessor.feature_names is None and not is_stream(X)
        if by_order and (is_path(y) or is_path(sample_weight)):
            # Columns that have no names cannot be told from the labels by the model.
            X = apart_from(as_source(X), y, sample_weight)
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
        _ = self._solution
        return super().get_feature_names_out(input_features)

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
        names, grid = self.get_feature_names_out().tolist(), self._fitted.preprocessor.grid
        makers = self._map_makers()
        if not makers:
            raise InputError(
                f"{type(self).__name__} is not linear, so it has no components to show as maps."
            )
        if kind not in makers:
            raise InputError(
                f"This {type(self).__name__} has no maps of kind={kind!r}. Use {listing(makers)}. "
                '"covariance" and "correlation" are those of a PCA with center=True.'
            )
        maps = makers[kind]()
        return maps if grid is None else as_labelled_maps(maps, kind, names, grid)

    def affine(self) -> tuple[Matrix, Vector]:
        """Return W and b such that the scores of rows X are `X @ W + b`.

        They take in centring, `standardize`, `whiten`, `select`, `scale` and `feature_weights`.
        A model or a step that is not linear is refused. X must have no missing values.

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
        affine, preprocessor = self._affine("affine()"), self._fitted.preprocessor
        matrix = np.zeros((preprocessor.width_in, affine.matrix.shape[1]))
        matrix[preprocessor.used] = affine.matrix
        return matrix, -affine.centre @ affine.matrix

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
        target, affine = Location.of(path, storage_options), self._affine("ONNX graph", l2=True)
        if target.suffix != ".onnx":
            raise InputError(f"{target.name} does not end in .onnx, the format that export writes.")
        require_same_kind(target, as_flag("overwrite", overwrite), "export", is_export)
        graph = onnx_bytes(self._kind(), affine, self._fitted.preprocessor)
        with staged(target, overwrite) as draft:
            draft.write_bytes(graph)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _affine(self, call: str, l2: bool = False) -> Affine:
        solution, preprocessor = self._solution, self._fitted.preprocessor
        require_linear(self._kind(), solution, preprocessor, call, l2)
        return Affine.of(solution, preprocessor)

    def _map_makers(self) -> dict[str, Callable[[], Array]]:
        """Return, for each kind of map that the model has, the function that gives those."""
        preprocessor, components = (
            self._fitted.preprocessor,
            getattr(self._solution, "components", None),
        )
        if components is None or preprocessor.feature_map is not None:
            return {}
        return {"components": partial(preprocessor.as_maps, components)}

    def __components__(self) -> Components:
        """Return what a result file holds of the model."""
        figures = {
            name: getattr(self, f"{name}_") for name in _FIGURES if hasattr(self, f"{name}_")
        }
        names, columns = tuple(self.get_feature_names_out()), self._fitted.preprocessor
        return Components(
            names, figures, self._map_makers(), columns.grid, columns.feature_names, self._fitted_on
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

"""`CCA`, `PLSSVD` and `PLSRegression`: what two matrices of the same rows have in common."""

from collections.abc import Iterator
from itertools import tee
from typing import Any, Self, TypeAlias

from sklearn.base import RegressorMixin

from eigenstream.blocks import Matrix, Vector
from eigenstream.data.data import Data
from eigenstream.errors import InputError
from eigenstream.estimators.base import Editable, Figure, IncrementalModel
from eigenstream.estimators.transformer import LinearTransformer, Scores
from eigenstream.fitting import components, regression, results
from eigenstream.inputs.batches import is_read_once
from eigenstream.inputs.second import two_matrices
from eigenstream.prepare.steps import Prepare

_Scores: TypeAlias = Scores | Iterator[Scores]


class CrossModel(LinearTransformer, IncrementalModel):
    """A model of X and a second matrix y, with a direction in y for each of those in X."""

    x_mean_ = Figure[Vector]("mean")
    y_mean_ = Figure[Vector]("y.mean")

    def __init__(
        self,
        n_components: int = 2,
        *,
        standardize: bool = False,
        prepare: Prepare | None = None,
        prepare_y: Prepare | None = None,
        missing: str = "error",
        precision: str = "double",
        half_life: float | None = None,
        window: int | None = None,
        solve_every: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.standardize = standardize
        self.prepare = prepare
        self.prepare_y = prepare_y
        self.missing = missing
        self.precision = precision
        self.half_life = half_life
        self.window = window
        self.solve_every = solve_every

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to the rows, within the memory budget, forgetting any earlier ones.

        Parameters
        ----------
        X : array, frame, path, glob, list of paths, source or iterator
            The rows.
        y : array, frame, path, source or iterator, optional
            The second matrix, unless X yields (X, y) pairs.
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
        return super().fit(X, y, sample_weight)

    def transform(  # type: ignore[override]
        self, X: object, y: object = None
    ) -> _Scores | tuple[_Scores, _Scores]:
        """Return the scores of X, or with y those of each.

        Parameters
        ----------
        X, y : array, frame, path, source or iterator
            Rows with the columns of the fit.

        Returns
        -------
        array of shape (n, k), or a pair of them
            NumPy arrays for data in memory, iterators for an iterator, and otherwise lazy.

        Examples
        --------
        >>> X, y = np.random.default_rng(0).normal(size=(2, 100, 6))
        >>> [scores.shape for scores in es.CCA(2).fit(X, y).transform(X, y)]
        [(100, 2), (100, 2)]
        """
        if y is None:
            return super().transform(X)
        fit, names = self.__fit__(), self._score_names()

        def of_x(data: Data) -> Any:
            return results.scores(fit, data.rows, names)

        def of_y(data: Data) -> Any:
            return results.scores(fit, data.labels, [f"{name}_y" for name in names], side=1)

        inputs = two_matrices(X, y, None)
        if isinstance(inputs, Data):
            return self._for_output(of_x(inputs)), of_y(inputs)
        first, second = tee(inputs)
        return self._for_output(map(of_x, first)), map(of_y, second)

    def fit_transform(
        self, X: Any, y: Any = None, sample_weight: Any = None
    ) -> _Scores | tuple[_Scores, _Scores]:
        """Fit to X and y, then return the scores of each, which reads them again.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        pair of arrays of shape (n, k)

        Examples
        --------
        >>> X, y = np.random.default_rng(0).normal(size=(2, 100, 6))
        >>> [scores.shape for scores in es.PLSSVD(2).fit_transform(X, y)]
        [(100, 2), (100, 2)]
        """
        if is_read_once(X) or is_read_once(y):
            raise InputError(
                "fit_transform reads X and y twice, and an iterator can be read only once. "
                "Call fit, then transform with a new iterator."
            )
        return self.fit(X, y, sample_weight).transform(X, y)

    def maps(self, kind: str = "components") -> Any:
        """Return the weights of X and those of y, each in the shape of a row of its own input.

        Parameters
        ----------
        kind : "components"
            The only kind that these models have.

        Returns
        -------
        pair of arrays of shape (n_components_, *row shape)
            With NaN for the columns that the model does not use. Each is a `DataArray` if its
            input had named axes.

        Examples
        --------
        >>> X, y = np.random.default_rng(0).normal(size=(2, 100, 6))
        >>> [maps.shape for maps in es.PLSSVD(1).fit(X.reshape(100, 2, 3), y).maps()]
        [(1, 2, 3), (1, 6)]
        """
        names = self._score_names()
        return super().maps(kind), components.maps(self.__fit__(), kind, names, side=1)

    @property
    def prepare_y_(self) -> Prepare | None:
        return self.__fit__().sides[1].prepare

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags


class CCA(CrossModel):
    """Exact canonical correlation analysis of two matrices, in one pass and bounded memory.

    It finds pairs of directions, one in X and one in y, whose scores are the most correlated.
    Constant and repeated columns do no harm: each side is solved within the span of its columns.

    Parameters
    ----------
    n_components : int
        How many pairs to keep.
    shrinkage : float or "auto", optional
        How far, from 0 to 1, to pull each side's covariance towards a multiple of the identity.
        "auto" pulls it towards its diagonal. Use it unless the rows far outnumber the columns.
    prepare, prepare_y : Prepare, optional
        Steps applied first to the rows of X, and to those of y.
    missing, precision
        As for `PCA`. With `missing="drop"`, a row with a gap on one side leaves both.
    half_life, window, solve_every
        As for `PCA`.

    Attributes
    ----------
    correlations_ : array of shape (k,)
        The correlation of each pair of scores, over the rows of the fit.
    p_values_ : array of shape (k,)
        For each pair, Wilks' test that it and all later ones are chance. It is absent with
        shrinkage, and for fewer rows than the two sides have columns.
    x_weights_, y_weights_ : arrays of shape (d, k)
        The scores are the centred rows times these, and have variance 1.
    x_mean_, y_mean_ : arrays of shape (d,)
        The mean of each side.
    prepare_, prepare_y_ : Prepare or None
        The steps of each side, with what they learned.
    n_components_, n_passes_, n_samples_seen_, n_features_in_, feature_names_in_, features_used_
        As for `PCA`. The columns are X's.
    metadata_ : JSON or None
        What `save` stored with the model, if it was loaded.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(1000, 5))
    >>> y = np.column_stack([X[:, 0] - X[:, 1], X[:, 2] ** 2])
    >>> es.CCA(2).fit(X, y).correlations_.round(1)
    array([1. , 0.1])
    """

    x_weights_ = Editable(transposed=True)
    y_weights_ = Editable("y_components", transposed=True)
    correlations_ = Figure[Vector]()
    p_values_ = Figure[Vector]()

    def __init__(
        self,
        n_components: int = 2,
        *,
        shrinkage: float | str | None = None,
        prepare: Prepare | None = None,
        prepare_y: Prepare | None = None,
        missing: str = "error",
        precision: str = "double",
        half_life: float | None = None,
        window: int | None = None,
        solve_every: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.shrinkage = shrinkage
        self.prepare = prepare
        self.prepare_y = prepare_y
        self.missing = missing
        self.precision = precision
        self.half_life = half_life
        self.window = window
        self.solve_every = solve_every


class PLSSVD(CrossModel):
    """Exact partial least squares by SVD, or maximum covariance analysis, of two matrices.

    The weights are the singular vectors of the covariance between X and y, as in scikit-learn's
    `PLSSVD(scale=False)`. Two wide fields of few rows need memory only for those rows.

    Parameters
    ----------
    n_components : int
        How many pairs of directions to keep.
    standardize : bool
        Divide each column by its standard deviation first.
    prepare, prepare_y : Prepare, optional
        Steps applied first to the rows of X, and to those of y.
    missing, precision
        As for `PCA`. With `missing="drop"`, a row with a gap on one side leaves both.
    half_life, window, solve_every
        As for `PCA`.

    Attributes
    ----------
    singular_values_ : array of shape (k,)
        The covariance of each pair of scores, taken over n − 1.
    squared_covariance_fraction_ : array of shape (k,)
        Each squared singular value's share of them all.
    x_weights_, y_weights_ : arrays of shape (d, k)
        Orthonormal columns. The scores are the centred, and perhaps standardised, rows times these.
    x_mean_, y_mean_ : arrays of shape (d,)
        The mean of each side.
    prepare_, prepare_y_ : Prepare or None
        The steps of each side, with what they learned.
    n_components_, n_passes_, n_samples_seen_, n_features_in_, feature_names_in_, features_used_
        As for `PCA`. The columns are X's.
    metadata_ : JSON or None
        What `save` stored with the model, if it was loaded.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(1000, 5))
    >>> model = es.PLSSVD(2).fit(X, X[:, :3] * [3, 1, 0])
    >>> model.squared_covariance_fraction_.round(1)
    array([0.9, 0.1])
    """

    x_weights_ = Editable(transposed=True)
    y_weights_ = Editable("y_components", transposed=True)
    singular_values_ = Figure[Vector]()
    squared_covariance_fraction_ = Figure[Vector]()


class PLSRegression(RegressorMixin, CrossModel):
    """Exact partial least squares regression, in one pass and bounded memory.

    It reduces X to the scores that covary most with y, one after another, and regresses y on them.
    Attributes and methods are those of scikit-learn's `PLSRegression(scale=standardize)`.

    Parameters
    ----------
    n_components : int
        How many scores to regress on. As many as X has columns give least squares.
    standardize : bool
        Divide each column of both sides by its standard deviation first.
    prepare, prepare_y : Prepare, optional
        Steps applied first to the rows of X, and to those of y. Predictions are of y after those.
    missing, precision
        As for `PCA`. With `missing="drop"`, a row with a gap on one side leaves both.
    half_life, window, solve_every
        As for `PCA`.

    Attributes
    ----------
    coef_, intercept_ : arrays of shape (targets, d) and (targets,)
        `predict` is `(X - x_mean_) @ coef_.T + intercept_`: as in scikit-learn, X is centred.
    x_weights_ : array of shape (d, k)
        Orthonormal columns. Each gives a score from what the earlier components leave of X.
    x_rotations_, y_rotations_ : arrays of shape (d, k) and (targets, k)
        The scores of a side are its centred, and perhaps standardised, rows times these.
    x_loadings_, y_loadings_ : arrays of shape (d, k) and (targets, k)
        The regression of each side's columns on the scores of X.
    y_variance_ratio_ : array of shape (k,)
        The share of y's total variance that each component explains, in the rows of the fit.
    x_mean_, y_mean_ : arrays of shape (d,) and (targets,)
        The mean of each side.
    prepare_, prepare_y_ : Prepare or None
        The steps of each side, with what they learned.
    n_components_, n_passes_, n_samples_seen_, n_features_in_, feature_names_in_, features_used_
        As for `PCA`. The columns are X's.
    metadata_ : JSON or None
        What `save` stored with the model, if it was loaded.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(1000, 5))
    >>> model = es.PLSRegression(3).fit(X, 2 * X[:, 0] - X[:, 1])
    >>> model.coef_[0, :2].round(2)
    array([ 2., -1.])
    """

    coef_ = Figure[Matrix]("coefficients")
    intercept_ = Figure[Vector]("y.mean")
    x_weights_ = Figure[Matrix]("x_weights.T")
    x_rotations_ = Figure[Matrix]("components.T")
    y_rotations_ = Figure[Matrix]("y.components.T")
    x_loadings_ = Figure[Matrix]("x_loadings.T")
    y_loadings_ = Figure[Matrix]("y_loadings.T")
    y_variance_ratio_ = Figure[Vector]()

    def predict(self, X: Any) -> Any:
        """Return the predicted y of each row.

        Parameters
        ----------
        X : array, frame, path, source or iterator
            Rows with the columns of the fit.

        Returns
        -------
        array of shape (n,) or (n, targets)
            It has one axis for one target, unless y was a matrix. It is lazy for data on disk.

        Examples
        --------
        >>> es.PLSRegression(1).fit([[0.0], [1.0], [2.0]], [1, 3, 5]).predict([[4.0]])
        array([9.])
        """
        return regression.predictions(self.__fit__(), X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return R², the share of y's variance that the predictions explain, from one pass.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        float
            For several targets, the mean of theirs.

        Examples
        --------
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0, 2, 1, 3]
        >>> round(es.PLSRegression(1).fit(X, y).score(X, y), 2)
        0.64
        """
        return regression.score(self.__fit__(), X, y, sample_weight)

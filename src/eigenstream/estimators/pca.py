"""`PCA`."""

from collections.abc import Iterator
from typing import Any, cast, overload

from numpy.typing import ArrayLike

from eigenstream.blocks import Array, Matrix, Vector
from eigenstream.errors import InputError, Unavailable, as_flag
from eigenstream.estimators.base import Editable, Figure, MomentsModel
from eigenstream.estimators.transformer import LinearTransformer, Scores
from eigenstream.fitting import results
from eigenstream.fitting.imputing import imputed
from eigenstream.methods.limits import Limits, limits_of
from eigenstream.methods.pca import PcaMethod
from eigenstream.prepare.steps import Prepare


class PCA(LinearTransformer, MomentsModel):
    """Exact principal component analysis, in one pass and bounded memory.

    The components are the leading eigenvectors of the covariance S_t/(n−1). Attributes and methods
    are those of scikit-learn's `PCA`.

    Parameters
    ----------
    n_components : int, float, "mle" or None
        How many to keep: a count, the fewest that exceed a share of the variance, Minka's choice,
        or all of them.
    whiten : bool
        Scale each column of the scores to variance 1.
    center : bool
        Subtract the mean. Without that, the matrix is Σxxᵀ/(n−1).
    standardize : bool
        Divide each column by its standard deviation, which makes the matrix the correlations.
    solver : "auto", "covariance", "gram", "krylov" or "sketch"
        "covariance" holds a d×d matrix, or the rows while they are fewer than the columns, and
        "gram" an n×n matrix; both are exact. "krylov" holds neither, and reads the data until the
        variances are good to 1e-10. "auto" takes "covariance" if that fits the memory budget, and
        otherwise the cheaper of the other two. So it does for large sums of very sparse rows, or
        of short data with `missing="mean"`. "sketch" reads once, and is good to `error_bound_`.
    rotation : "varimax" or "procrustes", optional
        "varimax" rotates the kept loadings so that each rests on few columns. The scores stay
        uncorrelated, but the components are no longer orthogonal. "procrustes" turns the components
        within their span to lie nearest `align`. They stay orthogonal, and the scores correlate.
    align : array of shape (m, d), optional
        Reference components, such as an earlier model's `components_`. Each component takes the
        place and the sign of the one that it is most like, and its variance goes with it.
    prepare : Prepare, optional
        Steps applied to the rows first, here and at `transform`.
    missing : "error", "drop", "mean", "pairwise" or "em"
        Refuse NaN and masked values, leave out their rows, or fill them with the column's mean.
        "pairwise" takes each covariance from the rows that have both columns, in one pass. "em"
        fills the gaps from the model and fits again, until the variances settle. It needs a count
        of components, and takes a pass for each round, whatever the solver.
    precision : "double" or "single"
        "single" multiplies in float32: nearly twice as fast, and good to 1e-5 of the top variance.
        It applies to "covariance", and to "gram" where that reads by columns.
    half_life : float, optional
        Each row halves in weight once this many more have come, in `fit` too. The covariance is
        that of pandas' `ewm(halflife=)`. Rows that are left out do not count.
    window : int, optional
        Keep exactly the rows of this many of the latest calls of `partial_fit`. `fit` is one call.
    solve_every : int, optional
        After `partial_fit`, give results from the last solve until this many more rows have come.

    Attributes
    ----------
    components_ : array of shape (k, d)
        The principal axes, as rows. They alone may be edited, as to flip a sign.
    explained_variance_, explained_variance_ratio_ : arrays of shape (k,)
        The variance along each, and its share of the total.
    explained_variance_error_ : array of shape (k,)
        North's sampling error of each variance.
    singular_values_ : array of shape (k,)
        Those of the centred rows.
    noise_variance_ : float
        The mean of the variances that were not kept.
    information_ratio_ : float
        The root of the kept share of the squared eigenvalues.
    mean_, scale_ : arrays of shape (d,)
        What each row is centred on, and with `standardize` divided by.
    n_components_ : int
        k.
    solver_ : str
        The solver that was used, or "em" if gaps were filled in rounds.
    n_passes_ : int
        How many times the rows were read.
    error_bound_ : float
        The most by which any variance is too low. It is 0 for the exact solvers.
    moments_ : Moments
        The sums of the rows, with the solver "covariance".
    n_samples_seen_, n_samples_ : int or float
        The total weight of the rows, which without weights is their number.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : array of str
        Their names, if they had any.
    features_used_ : array of int
        The numbers of those that the model uses: the ones selected and not empty.
    prepare_ : Prepare
        The steps, with what they learned.
    metadata_ : JSON or None
        What `save` stored with the model, if it was loaded.

    Examples
    --------
    >>> np.save("X.npy", np.random.default_rng(0).normal(size=(10_000, 3)) * [3, 1, 0.1])
    >>> pca = es.PCA(2).fit("X.npy")
    >>> pca.explained_variance_ratio_.round(1)
    array([0.9, 0.1])
    >>> es.write(pca.transform("X.npy"), "scores.npy")
    >>> np.load("scores.npy").shape
    (10000, 2)
    """

    components_ = Editable()
    explained_variance_ = Figure[Vector]()
    explained_variance_ratio_ = Figure[Vector]()
    explained_variance_error_ = Figure[Vector]()
    singular_values_ = Figure[Vector]()
    noise_variance_ = Figure[float]()
    error_bound_ = Figure[float]()
    mean_ = Figure[Vector]()
    scale_ = Figure[Vector | None]()

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        whiten: bool = False,
        center: bool = True,
        standardize: bool = False,
        solver: str = "auto",
        rotation: str | None = None,
        align: ArrayLike | None = None,
        prepare: Prepare | None = None,
        missing: str = "error",
        precision: str = "double",
        half_life: float | None = None,
        window: int | None = None,
        solve_every: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.center = center
        self.standardize = standardize
        self.solver = solver
        self.rotation = rotation
        self.align = align
        self.prepare = prepare
        self.missing = missing
        self.precision = precision
        self.half_life = half_life
        self.window = window
        self.solve_every = solve_every

    @overload
    def transform(self, X: Array, *, missing: str | None = None) -> Array: ...
    @overload
    def transform(self, X: Iterator[object], *, missing: str | None = None) -> Iterator[Array]: ...
    @overload
    def transform(self, X: object, *, missing: str | None = None) -> Scores: ...
    def transform(self, X: object, *, missing: str | None = None) -> Scores | Iterator[Scores]:
        """Return the scores of X.

        Parameters
        ----------
        X : array, frame, path, source or iterator
            Rows with the columns of the fit.
        missing : "project", "drop" or "error", optional
            "project" judges a row by the values that it has, and a column that X lacks is missing
            in every row. The default is the fit's rule, or "project" after "pairwise" and "em".

        Returns
        -------
        array of shape (n, n_components_)
            A NumPy array for data in memory, an iterator for an iterator, and otherwise a lazy
            Dask array, which `write` stores. Scores of float32 data are float32.

        Examples
        --------
        >>> X = np.array([[-1.0, -1, -1, -1], [0, 0, 0, 0], [1, 1, 1, 1]])
        >>> es.PCA(1).fit(X).transform([[3, 3, 3, 3], [3, 3, np.nan, np.nan]], missing="project")
        array([[6.],
               [6.]])
        """
        return self._scores(X, missing)

    def impute(self, X: Any) -> Any:
        """Return the rows, with each gap replaced by its expected value under probabilistic PCA.

        Parameters
        ----------
        X : array, frame, path, source or iterator
            The rows. A column that they lack is missing in every row.

        Returns
        -------
        array, Dask array or iterator
            As for `transform`, with the columns of the fit in the units of X. Values that are
            there stay as they are, and so do gaps in columns that the model does not use.

        Examples
        --------
        >>> X = np.array([[1.0, 10], [2, 20], [3, 30]])
        >>> es.PCA(1).fit(X).impute([[4, np.nan]]).round(3)
        array([[ 4., 40.]])
        """
        return imputed(self.__fit__(), X)

    def inverse_transform(self, X: Any, unscale: bool = False) -> Any:
        """Return the rows that have scores X, as they are after `prepare`.

        Parameters
        ----------
        X : array, frame, path, source or iterator
            The scores of all the components, or of the first few.
        unscale : bool
            Undo `scale` and `feature_weights` too. A column of weight 0 is then NaN.

        Returns
        -------
        array, Dask array or iterator
            As for `transform`. Columns that were missing in every row of the fit are NaN.

        Examples
        --------
        >>> X = np.array([[-3.0, 0], [3, 0], [0, -1], [0, 1]])
        >>> es.PCA(1).fit(X).inverse_transform([[2.0]])
        array([[2., 0.]])
        """
        return results.restored(self.__fit__(), X, self._score_names(), as_flag("unscale", unscale))

    def score_samples(self, X: Any, *, missing: str | None = None) -> Any:
        """Return the log-likelihood of each row under probabilistic PCA.

        Parameters
        ----------
        X : array, frame, path, source or iterator
            The rows.
        missing : "project", "drop" or "error", optional
            As for `transform`.

        Returns
        -------
        array of shape (n,)
            In the columns' own units, whatever `whiten` is. It is lazy for data on disk.

        Examples
        --------
        >>> X = np.array([[-3.0, 0], [3, 0], [0, -1], [0, 1]])
        >>> es.PCA(1).fit(X).score_samples([[0, 0], [0, 4]]).round(1)
        array([ -2.5, -14.5])
        """
        return results.distances(self.__fit__(), X, "log_likelihood", missing=missing)

    def mahalanobis(self, X: Any, *, missing: str | None = None) -> Any:
        """Return each row's squared Mahalanobis distance within the kept components.

        Parameters
        ----------
        X : array, frame, path, source or iterator
            The rows.
        missing : "project", "drop" or "error", optional
            As for `transform`.

        Returns
        -------
        array of shape (n,)
            Hotelling's T²: the sum of the squared scores, each over its variance. Components of
            no variance do not count. It is lazy for data on disk.

        Examples
        --------
        >>> X = np.array([[-3.0, 0], [3, 0], [0, -1], [0, 1]])
        >>> es.PCA(1).fit(X).mahalanobis([[6, 4]]).round(6)
        array([6.])
        """
        return results.distances(self.__fit__(), X, "mahalanobis", missing=missing)

    def reconstruction_error(self, X: Any, *, missing: str | None = None) -> Any:
        """Return each row's squared distance from the subspace of the kept components.

        Parameters
        ----------
        X : array, frame, path, source or iterator
            The rows.
        missing : "project", "drop" or "error", optional
            As for `transform`.

        Returns
        -------
        array of shape (n,)
            In the units that the columns have after `prepare` and `standardize`. It is lazy for
            data on disk.

        Examples
        --------
        >>> X = np.array([[-3.0, 0], [3, 0], [0, -1], [0, 1]])
        >>> es.PCA(1).fit(X).reconstruction_error([[6, 4]])
        array([16.])
        """
        return results.distances(self.__fit__(), X, "reconstruction_error", missing=missing)

    def limits(self, level: float = 0.99) -> Limits:
        """Return what the two distances of a new row stay below, each with a given probability.

        They are for independent, normal rows like those of the fit, and need the model's sums.

        Parameters
        ----------
        level : float
            The probability, between 0 and 1.

        Returns
        -------
        named pair of floats
            The limits of `mahalanobis` and of `reconstruction_error`, under those names.

        Examples
        --------
        >>> old, new = np.random.default_rng(0).normal(size=(2, 10_000, 3)) * [3, 2, 1]
        >>> pca = es.PCA(2).fit(old)
        >>> float((pca.mahalanobis(new) > pca.limits().mahalanobis).mean().round(2))
        0.01
        """
        fit: Any = self.__fit__()
        if fit.solver != "covariance":
            raise InputError(
                f'limits need every variance, and solver="{fit.solver}" keeps only the leading '
                'ones. Use solver="covariance", or take a quantile of the distances of other rows.'
            )
        return limits_of(fit.method, fit.sums, fit.solved.n_components, level)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean log-likelihood of the rows under probabilistic PCA.

        Parameters
        ----------
        X : array, frame, path, source or iterator
            The rows.
        y : ignored
            It is there for pipelines.

        Returns
        -------
        float
            The mean of `score_samples`, from one pass in bounded memory.

        Examples
        --------
        >>> X = np.array([[-3.0, 0], [3, 0], [0, -1], [0, 1]])
        >>> round(es.PCA(1).fit(X).score(X), 2)
        -3.28
        """
        return results.score(self.__fit__(), X)

    def get_covariance(self) -> Matrix:
        """Return the covariance of the data under probabilistic PCA.

        Returns
        -------
        array of shape (d, d)
            The kept variances along the components, and `noise_variance_` across them.

        Examples
        --------
        >>> X = np.array([[-3.0, 0], [3, 0], [0, -1], [0, 1]])
        >>> es.PCA(1).fit(X).get_covariance().diagonal().round(2)
        array([6.  , 0.67])
        """
        return self.__fit__().solved.orthogonal.covariance()

    def get_precision(self) -> Matrix:
        """Return the inverse of `get_covariance()`.

        Returns
        -------
        array of shape (d, d)

        Examples
        --------
        >>> X = np.array([[-3.0, 0], [3, 0], [0, -1], [0, 1]])
        >>> es.PCA(1).fit(X).get_precision().diagonal().round(2)
        array([0.17, 1.5 ])
        """
        return self.__fit__().solved.orthogonal.covariance(power=-1)

    @property
    def n_samples_(self) -> int | float:
        """scikit-learn's name for `n_samples_seen_`."""
        return self.n_samples_seen_

    @property
    def information_ratio_(self) -> float:
        """η = sqrt(Σ_{i≤k} λ_i² / Σ_i λ_i²), which is not the share of the variance."""
        fit = self._solved
        if (ratio := fit.solved.information_ratio) is None and fit.solver == "covariance":
            return cast(PcaMethod, fit.method).information_ratio(
                fit.sums, fit.solved.orthogonal.variances
            )
        if ratio is None:
            raise Unavailable(
                f'information_ratio_ needs every eigenvalue, and solver="{self.solver_}" finds '
                "only the leading ones."
            )
        return ratio

    @property
    def solver_(self) -> str:
        """The solver that was used."""
        return self.__fit__().solver

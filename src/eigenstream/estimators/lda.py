"""`LDA`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from eigenstream.blocks import Matrix, Vector, read_only
from eigenstream.estimators.base import Editable, Figure, MomentsModel, as_attribute
from eigenstream.estimators.classifier import Classifier
from eigenstream.estimators.transformer import LinearTransformer
from eigenstream.fitting import results
from eigenstream.prepare.steps import Prepare


class LDA(LinearTransformer, Classifier, MomentsModel):
    """Exact linear discriminant analysis, in one pass and bounded memory.

    It reduces to the directions that solve S_b w = λ S_w w, and classifies by Gaussians that share
    the covariance S_w/n. Attributes and methods are those of scikit-learn's
    `LinearDiscriminantAnalysis` with `solver="svd"`.

    Parameters
    ----------
    n_components : int, optional
        How many directions `transform` gives. The default is the most: one fewer than the classes,
        or the number of columns. It does not change predictions.
    priors : mapping, array or "balanced", optional
        The probability of each class: by name, in sorted order, or the same for all. The default is
        each one's share of the rows.
    shrinkage : float or "auto", optional
        How far, from 0 to 1, to pull S_w towards a multiple of the identity. "auto" pulls it
        towards its diagonal, by the oracle approximating shrinkage.
    objective : "fisher" or "trace_ratio"
        "trace_ratio" gives orthonormal directions that maximise tr(WᵀS_bW)/tr(WᵀS_wW).
    align : array of shape (m, d), optional
        As for `PCA`. Directions are alike if their scores correlate within the classes.
    pca_components : int or float, optional
        Work within so many principal components, or those with this share of the variance, as
        Fisherfaces do. It takes no further pass, and all results are in the input's columns.
    prepare, missing, precision
        As for `PCA`. `missing="drop"` also leaves out rows with no label.
    half_life, window, solve_every
        As for `PCA`.

    Attributes
    ----------
    classes_, priors_ : arrays of shape (K,)
        The labels, sorted, and the probability of each.
    means_ : array of shape (K, d)
        The mean of each class.
    xbar_ : array of shape (d,)
        Their mean under the priors, which the scores are centred on.
    components_, scalings_ : arrays of shape (k, d) and (d, k)
        The directions, as rows and as columns. They alone may be edited, as to flip a sign.
    eigenvalues_, explained_variance_ratio_ : arrays of shape (k,)
        The ratio of between-class to within-class scatter along each, and its share of them all.
    p_values_ : array of shape (k,)
        For each direction, Wilks' test that it and all later ones are chance. It is absent with
        shrinkage or the trace ratio, and for fewer rows than columns.
    covariance_ : array of shape (d, d)
        S_w/n, after any shrinkage, and within any principal components.
    shrinkage_ : float
        The intensity of that shrinkage.
    coef_, intercept_ : arrays of shape (K, d) and (K,)
        `decision_function` is `X @ coef_.T + intercept_`. Two classes have one row.
    n_components_, n_passes_, moments_
        As for `PCA`.
    n_samples_seen_, n_features_in_, feature_names_in_, features_used_, prepare_
        As for `PCA`.
    metadata_ : JSON or None
        What `save` stored with the model, if it was loaded.

    Examples
    --------
    >>> y = np.arange(3000) % 3
    >>> X = np.random.default_rng(0).normal(size=(3000, 5)) + 8 * np.eye(5)[y]
    >>> lda = es.LDA().fit(X, y)
    >>> lda.transform(X).shape, lda.score(X, y)
    ((3000, 2), 1.0)
    """

    components_ = Editable()
    scalings_ = Editable(transposed=True)
    eigenvalues_ = Figure[Vector]()
    explained_variance_ratio_ = Figure[Vector]()
    p_values_ = Figure[Vector]()
    xbar_ = Figure[Vector]("mean")
    shrinkage_ = Figure[float]()

    def __init__(
        self,
        n_components: int | None = None,
        *,
        priors: Any = None,
        shrinkage: float | str | None = None,
        objective: str = "fisher",
        align: ArrayLike | None = None,
        pca_components: int | float | None = None,
        prepare: Prepare | None = None,
        missing: str = "error",
        precision: str = "double",
        half_life: float | None = None,
        window: int | None = None,
        solve_every: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.priors = priors
        self.shrinkage = shrinkage
        self.objective = objective
        self.align = align
        self.pca_components = pca_components
        self.prepare = prepare
        self.missing = missing
        self.precision = precision
        self.half_life = half_life
        self.window = window
        self.solve_every = solve_every

    def mahalanobis(self, X: Any) -> Any:
        """Return the squared Mahalanobis distance of each row from each class's mean.

        Parameters
        ----------
        X : array, frame, path, source or iterator
            The rows.

        Returns
        -------
        array of shape (n, K)
            By `covariance_`, in the order of `classes_`. Lazy for data on disk.

        Examples
        --------
        >>> X, y = [[0.0], [2.0], [4.0], [6.0]], ["low", "low", "high", "high"]
        >>> es.LDA().fit(X, y).mahalanobis([[2.0]]).round(6)
        array([[9., 1.]])
        """
        return results.distances(self.__fit__(), X, "mahalanobis")

    @property
    def means_(self) -> Matrix:
        """The mean of each class."""
        with as_attribute():
            sums = self.__fit__().solved_sums
        return sums.origins + sums.offsets

    @property
    def covariance_(self) -> Matrix:
        """S_w/n, after any shrinkage."""
        fit: Any = self._solved
        with as_attribute():
            return read_only(fit.method.covariance(fit.solved, fit.solved_sums))

    @property
    def coef_(self) -> Matrix:
        """The weights of `decision_function`: a row for each class, or one row for two classes."""
        return read_only(_contrast(self._solved.solved.coefficients))

    @property
    def intercept_(self) -> Vector:
        """What `decision_function` adds to `X @ coef_.T`."""
        return read_only(_contrast(self._solved.solved.intercepts) - self.coef_ @ self.xbar_)


def _contrast(by_class: Matrix) -> Matrix:
    return np.diff(by_class, axis=0) if len(by_class) == 2 else by_class

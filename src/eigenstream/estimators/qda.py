"""`QDA`."""

from typing import Any

import numpy as np

from eigenstream.blocks import Array, Matrix, Vector
from eigenstream.estimators.base import Figure, MomentsModel, as_attribute
from eigenstream.estimators.classifier import Classifier
from eigenstream.fitting import results
from eigenstream.prepare.steps import Prepare


class QDA(Classifier, MomentsModel):
    """Exact quadratic discriminant analysis, in one pass and bounded memory.

    It classifies by a Gaussian for each class, with that class's own covariance S_c/n_c, as
    scikit-learn's `QuadraticDiscriminantAnalysis` does. It holds two d×d matrices for each class.

    Parameters
    ----------
    priors : mapping, array or "balanced", optional
        The probability of each class: by name, in sorted order, or the same for all. The default is
        each one's share of the rows.
    shrinkage : float or "auto", optional
        How far, from 0 to 1, to pull each covariance towards a multiple of the identity. "auto"
        pulls it towards its diagonal, by the oracle approximating shrinkage.
    pooling : float
        How far, from 0 to 1, to move each covariance towards the pooled one, S_w/n, before any
        shrinkage. At 1 the predictions are those of `LDA`.
    prepare, missing, precision
        As for `LDA`.
    half_life, window, solve_every
        As for `PCA`.

    Attributes
    ----------
    classes_ : array of shape (K,)
        The labels, sorted.
    priors_ : array of shape (K,)
        The probability of each class.
    means_ : array of shape (K, d)
        The mean of each class.
    covariance_ : array of shape (K, d, d)
        The covariance of each class, after pooling and shrinkage.
    shrinkage_ : array of shape (K,)
        The intensity of the shrinkage that each class got.
    moments_, n_passes_
        As for `PCA`.
    n_samples_seen_, n_features_in_, feature_names_in_, features_used_, prepare_
        As for `PCA`.
    metadata_ : JSON or None
        What `save` stored with the model, if it was loaded.

    Examples
    --------
    Two classes with one mean and different spreads, which no plane separates:

    >>> y = np.arange(2000) % 2
    >>> X = np.random.default_rng(0).normal(size=(2000, 4)) * (1 + 9 * y[:, None])
    >>> es.QDA().fit(X, y).score(X, y) > 0.99
    True
    """

    shrinkage_ = Figure[Vector]()

    def __init__(
        self,
        *,
        priors: Any = None,
        shrinkage: float | str | None = None,
        pooling: float = 0.0,
        prepare: Prepare | None = None,
        missing: str = "error",
        precision: str = "double",
        half_life: float | None = None,
        window: int | None = None,
        solve_every: int | None = None,
    ) -> None:
        self.priors = priors
        self.shrinkage = shrinkage
        self.pooling = pooling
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
            By each class's own covariance, in the order of `classes_`. Lazy for data on disk.

        Examples
        --------
        >>> X, y = [[0.0], [2.0], [4.0], [8.0]], ["a", "a", "b", "b"]
        >>> es.QDA().fit(X, y).mahalanobis([[2.0]]).round(6)
        array([[1., 4.]])
        """
        return results.distances(self.__fit__(), X, "mahalanobis")

    @property
    def means_(self) -> Matrix:
        solved = self._solved.solved
        return solved.origins + solved.offsets

    @property
    def covariance_(self) -> Array:
        fit: Any = self._solved
        with as_attribute():
            pairs = fit.method.covariances(fit.solved_sums, fit.solved.pooled_variances)
        return np.stack([covariance for covariance, _ in pairs])

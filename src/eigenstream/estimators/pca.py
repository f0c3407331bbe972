"""`PCA`."""

from functools import partial
from typing import Any

import numpy as np

from eigenstream.arrays import Array, Matrix, Rows, Vector
from eigenstream.estimators.incremental import IncrementalModel
from eigenstream.estimators.scoring import ScoreJob
from eigenstream.features.intake import Intake
from eigenstream.features.prepare import Prepare
from eigenstream.solvers.pca import PcaMethod, PrincipalAxes


class PCA(IncrementalModel):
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
    prepare : Prepare, optional
        Steps applied to the rows first, here and at `transform`.
    missing : "error", "drop" or "mean"
        Refuse NaN and masked values, leave out their rows, or fill them with the column's mean.
    precision : "double" or "single"
        "single" multiplies in float32: nearly twice as fast, and good to 1e-5 of the top variance.
    """

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        whiten: bool = False,
        center: bool = True,
        standardize: bool = False,
        prepare: Prepare | None = None,
        missing: str = "error",
        precision: str = "double",
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.center = center
        self.standardize = standardize
        self.prepare = prepare
        self.missing = missing
        self.precision = precision

    def inverse_transform(self, X: Any) -> Any:
        """Return the rows that have scores X, as they are after `prepare`."""
        intake = self._fitted.intake
        scores = Intake(
            (self.n_components_,), missing="drop" if intake.missing == "drop" else "error"
        )
        width = intake.with_blanks(np.empty((0, intake.width))).shape[1]
        return self._map(X, partial(_restore, self._axes, intake), (width,), intake=scores)

    def score_samples(self, X: Any) -> Any:
        """Return the log-likelihood of each row under probabilistic PCA."""
        return self._map(X, self._axes.log_likelihood, (), np.float64, scratch=len(self.mean_))

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean log-likelihood of the rows under probabilistic PCA."""
        return self._evaluate(ScoreJob(self._axes, self.n_components_), X, None, None).value()

    def get_covariance(self) -> Matrix:
        """Return the covariance of the data under probabilistic PCA."""
        return self._axes.covariance()

    def get_precision(self) -> Matrix:
        """Return the inverse of `get_covariance()`."""
        return self._axes.covariance(power=-1)

    @property
    def components_(self) -> Matrix:
        """The principal axes, as rows. The entry of largest magnitude in each is positive."""
        return self._axes.components

    @property
    def n_components_(self) -> int:
        return len(self._axes.variances)

    @property
    def n_samples_(self) -> int | float:
        return self.n_samples_seen_

    @property
    def explained_variance_(self) -> Vector:
        return self._axes.variances

    @property
    def explained_variance_ratio_(self) -> Vector:
        return self._axes.variances / (self._axes.total_variance or 1.0)

    @property
    def singular_values_(self) -> Vector:
        return np.sqrt(self._axes.variances) * np.sqrt(self._axes.count - 1)

    @property
    def noise_variance_(self) -> float:
        """The mean of the variances that were not kept."""
        return self._axes.noise_variance

    @property
    def information_ratio_(self) -> float:
        """η = sqrt(Σ_{i≤k} λ_i² / Σ_i λ_i²), which is not the share of the variance."""
        return self._axes.information_ratio

    @property
    def mean_(self) -> Vector:
        """What is subtracted from each row: the mean, or zeros with `center=False`."""
        return self._axes.origin + self._axes.offset

    @property
    def scale_(self) -> Vector | None:
        """What each column is divided by with `standardize`, and otherwise None."""
        return self._axes.scale

    @property
    def _axes(self) -> PrincipalAxes:
        return self._fitted.solution

    def _method(self) -> PcaMethod:
        flags = map(bool, (self.whiten, self.center, self.standardize))
        return PcaMethod(self.n_components, *flags)


def _restore(axes: PrincipalAxes, intake: Intake, scores: Rows) -> Array:
    return intake.with_blanks(axes.restore(scores))

"""A solved PCA, and what it gives for rows: scores, distances and likelihoods."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from eigenstream.blocks import Matrix, Rows, Vector, dense
from eigenstream.errors import InputError, Unavailable
from eigenstream.methods.base import Linear
from eigenstream.moments.weight import Weighted
from eigenstream.products.projection import Affine
from eigenstream.records import record


@record("principal-axes")
class PrincipalAxes(Linear, Weighted):
    """A solved PCA."""

    count: float
    origin: Vector
    offset: Vector
    scale: Vector | None
    """Each column's deviation, if columns are standardised."""
    components: Matrix
    variances: Vector
    total_variance: float
    noise_variance: float
    information_ratio: float | None
    whiten: bool
    deviations: Vector | None = None
    """Each column's standard deviation."""
    unrotated: "PrincipalAxes | None" = None
    """If the components were rotated, and so are no eigenvectors: the solution before that."""
    error_bound: float = 0.0
    """The most by which any variance is too low."""
    freedom: float | None = None

    by_component = ("variances",)

    @property
    def explained_variance(self) -> Vector:
        return self.variances

    @property
    def explained_variance_ratio(self) -> Vector:
        return self.variances / (self.total_variance or 1.0)

    @property
    def explained_variance_error(self) -> Vector:
        """North's sampling error of each variance, for independent rows."""
        if self.unrotated is not None:
            raise Unavailable(
                "North's errors are those of eigenvalues, which rotated components do not have. "
                "Fit with rotation=None."
            )
        return self.variances * np.sqrt(2 / self.effective_count)

    @property
    def eigenvalues(self) -> Vector:
        """Those of the scatter."""
        return self.variances * self.degrees_of_freedom

    @property
    def singular_values(self) -> Vector:
        return np.sqrt(self.variances) * np.sqrt(self.degrees_of_freedom)

    @property
    def orthogonal(self) -> "PrincipalAxes":
        """The solution without any rotation, which likelihoods and distances are taken from."""
        return self.unrotated or self

    def rotated(self, components: Matrix, variances: Vector) -> "PrincipalAxes":
        """Return the solution with other components of the same span."""
        return replace(self, components=components, variances=variances, unrotated=self)

    def loadings(self) -> Matrix:
        """Return the covariance of each column with each score at variance 1, as rows."""
        if (plain := self.unrotated) is None:
            loadings = self.components * np.sqrt(self.variances)[:, None]
        else:
            weights = self._weights(True).T * (1.0 if self.scale is None else self.scale)
            loadings = (weights @ plain.components.T * plain.variances) @ plain.components
        return loadings if self.scale is None else loadings * self.scale

    def weights(self) -> Matrix:
        return self._weights(self.whiten)

    def restore(self, scores: Rows) -> Matrix:
        """Return the rows, in the span of the components, that have these scores."""
        scores = dense(scores) * np.sqrt(self.variances) if self.whiten else dense(scores)
        rows = np.dot(scores.astype(np.float64, copy=False), self.components)
        if self.scale is not None:
            rows *= self.scale
        rows += self.offset
        rows += self.origin
        return rows

    def covariance(self, power: int = 1) -> Matrix:
        """Return the covariance of probabilistic PCA, or with `power=-1` its inverse."""
        signal, noise = self.variances, self.noise_variance
        if power < 0:
            signal, noise = self.positive_spectrum()
        matrix = (self.components.T * (signal**power - noise**power)) @ self.components
        matrix.flat[:: len(matrix) + 1] += noise**power
        return matrix if self.scale is None else matrix * np.outer(self.scale, self.scale) ** power

    def log_likelihood(self, rows: Rows) -> Vector:
        """Return the log-density of each row under probabilistic PCA, in the rows' own units."""
        signal, noise = self.positive_spectrum()
        k, d = self.components.shape
        log_determinant = np.log(signal).sum() + (d - k) * np.log(noise)
        if self.scale is not None:
            log_determinant += 2 * np.log(self.scale).sum()
        scores, residuals = self._split(rows)
        distances = scores**2 @ (1 / signal) + residuals / noise
        return -0.5 * (distances + log_determinant + d * np.log(2 * np.pi))

    def mahalanobis(self, rows: Rows) -> Vector:
        """Return each row's squared distance from the mean, along the components that vary."""
        return np.square(self.whitened(rows)).sum(axis=1)

    def reconstruction_error(self, rows: Rows) -> Vector:
        """Return each row's squared distance from the span of the components."""
        return self._split(rows)[1]

    def _split(self, rows: Rows) -> tuple[Matrix, Vector]:
        """Return the scores, unwhitened, and the squared length of what they leave of each row."""
        centred = np.subtract(dense(rows), self.origin, dtype=np.float64) - self.offset
        if self.scale is not None:
            centred /= self.scale
        scores = centred @ self.components.T
        if scores.shape == centred.shape:
            return scores, np.zeros(len(scores))
        centred -= scores @ self.components
        return scores, np.einsum("ij,ij->i", centred, centred)

    @cached_property
    def whitened(self) -> Affine:
        """The map to scores of variance 1, whatever `whiten` is."""
        return self.centred_times(self._weights(True))

    def _weights(self, whiten: bool) -> Matrix:
        axes = self.components
        if self.unrotated is not None:
            # The pseudo-inverse, taken within the span, where the problem is only k×k.
            basis = self.unrotated.components
            axes = np.linalg.pinv(axes @ basis.T).T @ basis
        axes = axes if self.scale is None else axes / self.scale
        if whiten:
            axes = axes / np.sqrt(np.where(self.variances > 0, self.variances, np.inf))[:, None]
        return axes.T

    def positive_spectrum(self) -> tuple[Vector, float]:
        """Return the model's variances along the components and across them, all positive."""
        k, d = self.components.shape
        if self.variances.min() == 0 or (k < d and self.noise_variance == 0):
            raise InputError(
                "The data has no variance in some direction that the model needs, so it has no "
                "likelihood. Keep fewer components than the rank of the data."
            )
        return self.variances, self.noise_variance if k < d else float(self.variances.min())

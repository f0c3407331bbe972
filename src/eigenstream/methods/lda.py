"""LDA: S_b w = λ S_w w, solved by whitening S_w and never by inverting it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Literal

import numpy as np
import scipy.linalg

from eigenstream.blocks import EPSILON, Array, Matrix, Rows, Vector, dense, namespace_of
from eigenstream.errors import InputError, one_of, warn
from eigenstream.methods.alignment import align_parameter, aligned, require_width
from eigenstream.methods.base import (
    IncrementalMethod,
    Linear,
    is_count,
    is_share,
    parameter,
    whole_number,
)
from eigenstream.methods.classes import (
    Posteriors,
    Priors,
    class_priors,
    classes_of,
    priors_parameter,
)
from eigenstream.methods.covariance import column_deviations
from eigenstream.methods.eigen import completed, padded, warn_of_rank, with_fixed_signs
from eigenstream.methods.pca import PcaMethod
from eigenstream.methods.shrinkage import require_shrinkage
from eigenstream.methods.significance import known_p_values, wilks_p_values
from eigenstream.methods.trace_ratio import trace_ratio
from eigenstream.methods.whitening import ALL_CONSTANT, Whitening, whiten_within, within_covariance
from eigenstream.moments.sums import Sums
from eigenstream.products.blas import mirror
from eigenstream.products.projection import Affine, AfterAffine, centred_product
from eigenstream.records import record


@record("discriminants")
class Discriminants(Linear, Posteriors):
    """A solved LDA."""

    classes: Array
    priors: Vector
    origin: Vector
    offset: Vector
    covariance: Matrix
    """S_w/n. If this is empty, to save memory, it is made from the sums on request."""
    shrinkage: float
    components: Matrix
    eigenvalues: Vector
    ratios: Vector
    coefficients: Matrix
    """K×d. With `intercepts`, the log-posterior of a centred row, up to a constant."""
    intercepts: Vector
    chances: Vector | None = None
    """The p-values, where the test holds."""

    by_component = ("eigenvalues", "ratios", "chances")

    @property
    def p_values(self) -> Vector:
        return known_p_values(self.chances)

    @property
    def explained_variance_ratio(self) -> Vector:
        return self.ratios

    def evidence(self, rows: Rows) -> Matrix:
        return self._decision(rows) + namespace_of(rows)[1](self.intercepts)

    @property
    def predictor(self) -> AfterAffine:
        return AfterAffine(self._decision, self._most_probable, self.predict)

    @np.errstate(invalid="ignore")
    def _most_probable(self, decisions: Matrix) -> Array:
        return self.classes.take((decisions + self.intercepts).argmax(axis=1))

    @cached_property
    def _decision(self) -> Affine:
        return self.centred_times(self.coefficients.T)


@dataclass(frozen=True)
class ClassDistances:
    """The squared Mahalanobis distances from the class means, by the covariance that they share."""

    origin: Vector
    offset: Vector
    whitener: Matrix
    means: Matrix
    """The class means, centred and whitened."""
    whitening: Whitening | None = None
    """It is kept if the covariance has directions that `whitener` leaves out."""

    def __call__(self, rows: Rows) -> Matrix:
        from scipy.spatial.distance import cdist

        white = centred_product(rows, self.origin, self.offset, self.whitener)
        distances = cdist(white, self.means, "sqeuclidean")
        if self.whitening is not None:
            distances += self.whitening.outside(dense(rows) - self.origin - self.offset)[:, None]
        return distances


@record("lda")
class LdaMethod(IncrementalMethod):
    n_components: int | None = parameter(None, "How many directions to keep.", "K")
    priors: Priors = priors_parameter()
    shrinkage: float | str | None = parameter(
        None, "Regularise the within-class scatter.", "0..1|auto"
    )
    objective: Literal["fisher", "trace_ratio"] = parameter(
        "fisher", "trace_ratio gives orthonormal directions."
    )
    align: Matrix | None = align_parameter()
    pca_components: int | float | None = parameter(
        None,
        "Work within the first principal components: a count, or a share of the variance.",
        "K",
    )
    rounding: float = EPSILON
    """The relative precision of the type that the rows came in."""

    name = "LDA"
    labelled = True
    figures = (
        "explained_variance_ratio",
        "eigenvalues",
        "p_values",
        "classes",
        "priors",
        "shrinkage",
    )
    too_wide = "Or use PCA and then LDA: make_pipeline(es.PCA(200), es.LDA()) stays out of core."

    def __post_init__(self) -> None:
        k, m = self.n_components, self.pca_components
        if k is not None:
            whole_number("n_components", k, 1)
        if not (m is None or is_count(m, k or 1) or is_share(m)):
            raise InputError(
                f"pca_components={m!r} is out of range. Give a count of {k or 1} or more, a share "
                "of the variance between 0 and 1, or None."
            )
        require_shrinkage(self.shrinkage)
        one_of("objective", self.objective, ("fisher", "trace_ratio"))

    def check(self, width: int, classes: int | None = None) -> None:
        """Refuse a count of components that the data cannot give."""
        require_width(self.align, width, final=classes is not None)
        if isinstance(m := self.pca_components, Integral) and m > width:
            raise InputError(
                f"pca_components={m} is out of range for data with {width:,} feature(s). Ask for "
                f"at most {width:,}."
            )
        most = width if classes is None else min(width, classes - 1)
        if self.n_components is not None and self.n_components > most:
            raise InputError(
                f"n_components={self.n_components} is out of range: LDA gives no more than the "
                f"number of features, or one fewer than the classes. Ask for at most {most:,}."
            )

    def solve_bytes(self, width: int) -> int:
        """Return the memory that `solve` needs, the sums included."""
        return 8 * width * width * (4 if self.objective == "fisher" else 8)

    def factor_bytes(self, rows: int, width: int, weight: float) -> int | None:
        """Return the memory that `solve` needs from a factor of the sums, if it can use one."""
        if self._needs_matrix and self.pca_components is None:
            return None
        return 8 * (width * (rows + 16) + rows * rows) * (5 if self.objective == "fisher" else 8)

    @property
    def _needs_matrix(self) -> bool:
        """Whether the best directions may lie outside the span of the rows."""
        return self.objective == "trace_ratio" and self.shrinkage == "auto"

    def solve(
        self, sums: Sums, precision: str = "double", names: Sequence[object] | None = None
    ) -> Discriminants:
        """Return the discriminants of the labelled rows that `sums` stands for."""
        classes, d = classes_of(sums, "LDA"), sums.width
        self.check(d, len(classes))
        if self.pca_components is not None:
            return self._solve_within_pca(sums, precision)
        if self._needs_matrix:
            sums = sums.with_matrix(sums.within, sums.origins, sums.offsets)
        k = self.n_components or min(d, len(classes) - 1)
        priors = class_priors(self.priors, classes, sums.counts)
        origin, offset = sums.centre(priors)
        whitening = whiten_within(sums, self.shrinkage, precision, names or range(d), self.rounding)
        whitener = whitening.matrix()
        means = sums.deviations(origin, offset) @ whitener
        values, axes = _between_axes(means * np.sqrt(priors)[:, None])

        found = min(k, whitener.shape[1])
        components, eigenvalues, ratios = np.zeros((k, d)), np.zeros(k), np.zeros(k)
        eigenvalues[: min(k, len(values))] = values[:k]
        components[:found] = completed(axes[:k], found, whitening.vectors) @ whitener.T
        if self.objective == "trace_ratio":
            weighted = sums.deviations(origin, offset) * np.sqrt(priors)[:, None]
            best = _best_trace_ratio(weighted, whitening, components[:found])
            components[:found], eigenvalues[:found], ratios[:found] = best
        elif len(values):
            ratios = eigenvalues / values.sum()
        if not len(values):
            warn("The class means are the same, so no direction separates the classes.")
        warn_of_rank(found, k)
        with np.errstate(divide="ignore"):
            intercepts = np.log(priors) - 0.5 * np.einsum("ij,ij->i", means, means)
        solution = Discriminants(
            classes,
            priors,
            origin,
            offset,
            whitening.covariance,
            whitening.shrinkage,
            with_fixed_signs(components),
            eigenvalues,
            ratios,
            means @ whitener.T,
            intercepts,
            self._p_values(sums, whitening, whitener, k),
        )
        # Directions are alike if their scores are, whatever the units of the columns.
        return solution if self.align is None else aligned(solution, self.align, whitening.root())

    def _p_values(
        self, sums: Sums, whitening: Whitening, whitener: Matrix, k: int
    ) -> Vector | None:
        """Return Wilks' tests, in which each class counts by its rows, whatever its prior."""
        n, p, q = sums.effective_count, whitener.shape[1], len(sums.counts) - 1
        if whitening.shrinkage or self.objective != "fisher" or min(n, sums.rows) - q - 1 <= p:
            return None
        means = sums.deviations(*sums.centre()) @ whitener
        values = _between_axes(means * np.sqrt(sums.counts / sums.count)[:, None])[0]
        return wilks_p_values(padded(values, min(p, q)), p, q, n, k)

    def _solve_within_pca(self, sums: Sums, precision: str) -> Discriminants:
        """Return the discriminants of the principal scores, as those of the input's columns."""
        basis, inner, scores = self._within_pca(sums, precision)
        names = [f"principal component {j + 1}" for j in range(len(basis))]
        found = inner.solve(scores, precision, names)
        components = found.components @ basis
        origin, offset = sums.centre(found.priors)
        return replace(
            found,
            origin=origin,
            offset=offset,
            covariance=np.empty((0, 0)),
            components=with_fixed_signs(components) if self.align is None else components,
            coefficients=found.coefficients @ basis,
        )

    def _within_pca(self, sums: Sums, precision: str) -> tuple[Matrix, "LdaMethod", Sums]:
        """Return the principal axes that vary, and the method and the sums of their scores."""
        m = self.pca_components
        count = min(int(m), sums.rows) if isinstance(m, Integral) else m
        if not column_deviations(sums).any():
            raise InputError(ALL_CONSTANT)
        axes = PcaMethod(count).solve(sums, precision)
        basis = axes.components[axes.variances > 0]
        within = sums.within_along(basis.T)
        means = sums.deviations(*sums.centre()) @ basis.T
        scores = replace(sums, class_scatters=None).with_matrix(within, means, np.zeros_like(means))
        align = None if self.align is None else self.align @ basis.T
        return basis, replace(self, pca_components=None, align=align, rounding=EPSILON), scores

    def distances(self, solution: Discriminants, sums: Sums, precision: str) -> ClassDistances:
        """Return what measures distances from the classes, in the directions that `solve` kept."""
        origin, offset, names = solution.origin, solution.offset, range(sums.width)
        basis, method, inner = self._solved_in(sums)
        # The solve has given its warnings already.
        whitening = whiten_within(
            inner, self.shrinkage, precision, names, method.rounding, warn=lambda _: None
        )
        whitener, partial = whitening.matrix(), whitening.isotropic is not None
        whitener = whitener if basis is None else basis.T @ whitener
        means = sums.deviations(origin, offset) @ whitener
        return ClassDistances(origin, offset, whitener, means, whitening if partial else None)

    def covariance(self, solution: Discriminants, sums: Sums) -> Matrix:
        """Return S_w/n after any shrinkage."""
        if solution.covariance.size:
            return solution.covariance
        basis, method, inner = self._solved_in(sums)
        covariance = within_covariance(inner, self.shrinkage, method.rounding)
        return covariance if basis is None else mirror(basis.T @ covariance @ basis)

    def _solved_in(self, sums: Sums) -> tuple[Matrix | None, "LdaMethod", Sums]:
        if self.pca_components is None:
            return None, self, sums
        return self._within_pca(sums, "double")


def _between_axes(weighted_means: Matrix) -> tuple[Vector, Matrix]:
    """Return the eigenvalues of the whitened S_b that are not null, and their vectors as rows.

    Unless S_b is well conditioned they come from the means, where a huge eigenvalue does not drown
    the others.
    """
    k, rank = weighted_means.shape
    if k > rank:
        values, vectors = np.linalg.eigh(weighted_means.T @ weighted_means)
        if values[0] > max(1e-4 * values[-1], 1e-28):
            return values[::-1], vectors.T[::-1]
        weighted_means = np.asarray(np.linalg.qr(weighted_means, mode="r"))
    _, singular, axes = scipy.linalg.svd(weighted_means, full_matrices=False, check_finite=False)
    kept = min(np.count_nonzero(singular > max(1e-12 * singular[0], 1e-14)), k - 1)
    return singular[:kept] ** 2, axes[:kept]


def _best_trace_ratio(
    weighted_means: Matrix, whitening: Whitening, start: Matrix
) -> tuple[Matrix, Vector, Vector]:
    """Return the directions, the ratio along each, and each one's share of tr(S_b)."""
    basis = whitening.basis()
    means = weighted_means @ basis
    between = means.T @ means
    axes, ratios = trace_ratio(between, whitening.along(basis), start @ basis)
    shares = np.square(means @ axes.T).sum(axis=0) / (np.trace(between) or 1.0)
    return axes @ basis.T, ratios, shares

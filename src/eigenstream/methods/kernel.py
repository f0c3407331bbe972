"""PCA and LDA of a kernel's features: a Nyström map in front of the same sums and solvers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, Self, TypeVar

import numpy as np

from eigenstream.blocks import Matrix, is_sparse
from eigenstream.errors import InputError
from eigenstream.methods.base import IncrementalMethod, InputFacts, Method, parameter, whole_number
from eigenstream.methods.classes import Priors, priors_parameter
from eigenstream.methods.eigen import with_fixed_signs
from eigenstream.methods.landmarks import Landmarks, given_landmarks
from eigenstream.methods.lda import Discriminants, LdaMethod
from eigenstream.methods.nystrom import Kernel, NystromMap
from eigenstream.methods.pca import PcaMethod
from eigenstream.methods.principal_axes import PrincipalAxes
from eigenstream.moments.sums import Sums
from eigenstream.products.blas import panels
from eigenstream.records import record

Solution = TypeVar("Solution", PrincipalAxes, Discriminants)


@dataclass(frozen=True, eq=False)
class LandmarkMethod(Method):
    """A method that draws some rows as landmarks."""

    n_components: int | None = parameter(None, "How many coordinates to give.", "K")
    n_landmarks: int = parameter(1000, "How many rows to draw as landmarks.", "N")
    random_state: Any = parameter(0, "Seeds that draw.", "SEED")

    draws_landmarks = True
    matrices: ClassVar[int]
    """How many landmarks × landmarks matrices to allow for, the allocator's slack included."""

    @classmethod
    def storable(cls, params: Mapping[str, Any]) -> dict[str, Any]:
        stored = super().storable(params)
        if not isinstance(stored.get("random_state", 0), Integral):
            stored["random_state"] = None
        if stored.get("landmarks") is not None:
            landmarks = given_landmarks(stored["landmarks"])
            stored["landmarks"] = landmarks if is_sparse(landmarks.rows) else landmarks.rows
        return stored

    def bound_to(self, sides: Sequence[InputFacts]) -> Self:
        """Return the method without what served only the draw, which may not be storable."""
        return replace(self, random_state=None)


@dataclass(frozen=True, eq=False)
class KernelMethod(LandmarkMethod, IncrementalMethod):
    """A subclass gives `linear`, the method that is applied to the features."""

    kernel: Literal["rbf", "poly", "linear", "cosine"] = parameter("rbf", "The default is rbf.")
    gamma: float | None = parameter(None, "The scale of rbf and poly.", "X")
    degree: int = parameter(3, "The degree of poly.", "N")
    coef0: float = parameter(1.0, "The constant of poly.", "X")
    landmarks: Any = parameter(None, "Use this model's landmarks, so the two can merge.", "MODEL")

    family = "Kernels"
    matrices = 14
    too_wide = "Or lower n_landmarks: the sums have a column for each."

    def __post_init__(self) -> None:
        _ = self._kernel, self.linear

    @property
    def linear(self) -> Method:
        raise NotImplementedError

    @property
    def _kernel(self) -> Kernel:
        return Kernel(self.kernel, self.gamma, self.degree, self.coef0)

    def map_on(self, landmarks: Landmarks) -> NystromMap:
        """Return the features that some landmarks span, if they are enough."""
        features = NystromMap.of(self._kernel, landmarks)
        if self.n_components is not None and self.n_components > features.width:
            raise InputError(
                f"n_components={self.n_components} is out of range: on {len(landmarks):,} "
                f"landmark(s) the {self.kernel} kernel gives {features.width:,} feature(s). "
                "Ask for at most that many."
            )
        return features

    def bound_to(self, sides: Sequence[InputFacts]) -> Self:
        if reason := self._kernel.mismatch(sides[0].feature_map.kernel):
            raise InputError(
                f"This model and the rows so far have different kernels: {reason}. "
                "Give both the same."
            )
        self.linear.check(sides[0].width)
        return replace(self, random_state=None, landmarks=None)

    def solve_bytes(self, width: int) -> int:
        return self.linear.solve_bytes(width)

    def solve(
        self, sums: Sums, precision: str = "double", names: Sequence[object] | None = None
    ) -> Any:
        return self.linear.solve(sums, precision)

    def solve_for(
        self, sums: Sums, precision: str, columns: InputFacts, warm: object = None
    ) -> Any:
        features = columns.feature_map
        # The features' basis is arbitrary, and may be applied late: to the sums, not to each row.
        if (matrix := features.deferred()) is None:
            solution = self.solve(sums, precision)
        else:
            solution = _pulled_back(self.solve(sums.times(matrix), precision), sums, matrix)
        rows = features.landmarks.rows
        return _signed_by(solution, (features(rows[part]) for part in panels(rows.shape[0])))


@record("kernel-pca")
class KernelPcaMethod(KernelMethod):
    name = "KernelPCA"
    figures = ("explained_variance", "explained_variance_ratio", "eigenvalues")

    @property
    def linear(self) -> PcaMethod:
        k = self.n_components
        return PcaMethod(None if k is None else whole_number("n_components", k, 1))

    def solve(
        self, sums: Sums, precision: str = "double", names: Sequence[object] | None = None
    ) -> PrincipalAxes:
        """Return axes of which one of no variance, which would point anywhere, scores 0."""
        axes = self.linear.solve(sums, precision)
        real = axes.variances > 0
        k = self.n_components or max(np.count_nonzero(real), 1)
        components = np.where(real[:, None], axes.components, 0.0)
        return replace(axes, components=components[:k], variances=axes.variances[:k])


@record("kernel-lda")
class KernelLdaMethod(KernelMethod):
    priors: Priors = priors_parameter()
    shrinkage: float | None = parameter(0.01, "Regularise the features' scatter.", "0..1")

    name = "KernelLDA"
    labelled = True
    figures = ("explained_variance_ratio", "eigenvalues", "classes", "priors")

    @property
    def linear(self) -> LdaMethod:
        # LDA's "auto" pulls towards the diagonal, which here depends on an arbitrary basis.
        shrinkage = self.shrinkage
        if not (shrinkage is None or (isinstance(shrinkage, Real) and 0 <= shrinkage <= 1)):
            raise InputError(
                f"shrinkage={shrinkage!r} is out of range. Give a number from 0 to 1, or None."
            )
        return LdaMethod(self.n_components, self.priors, shrinkage)


def _pulled_back(solution: Solution, sums: Sums, matrix: Matrix) -> Solution:
    """Return the solution of `sums.times(matrix)` as one that takes rows unmultiplied."""
    priors = None
    if isinstance(solution, Discriminants):
        priors = solution.priors
        solution = replace(solution, coefficients=solution.coefficients @ matrix.T)
    origin, offset = sums.centre(priors)
    components = solution.components @ matrix.T
    return replace(solution, origin=origin, offset=offset, components=components)


def _signed_by(solution: Solution, blocks: Iterable[Matrix]) -> Solution:
    """Return the solution under which the largest score of these rows on each axis is positive.

    Unlike a rule on the components, this does not depend on the basis of the features.
    """
    scores = np.concatenate([solution.project(rows) for rows in blocks]).T
    flipped = np.signbit(scores[:, 0]) != np.signbit(with_fixed_signs(scores)[:, 0])
    del scores
    return replace(solution, components=solution.components * np.where(flipped, -1, 1)[:, None])

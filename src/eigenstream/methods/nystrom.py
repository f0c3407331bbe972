"""The Nyström map: features whose products are the kernel, as far as the landmarks span it.

With k(x) the kernel between a row and the landmarks, and K = RᵀR that among the landmarks, the
features are φ(x) = k(x) R⁻¹. That product costs twice as much as the sums do. So where K is well
conditioned the map gives k(x), and R⁻¹ is applied once, to the sums. Where it is not, that would
magnify their rounding error, and each row is multiplied.
"""

from dataclasses import replace
from functools import cached_property
from numbers import Real

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from eigenstream.blocks import Indices, Matrix, Rows, dense
from eigenstream.errors import InputError, one_of
from eigenstream.methods.landmarks import Landmarks, distinct
from eigenstream.moments.sums import Sums
from eigenstream.prepare.totals import normalise
from eigenstream.records import difference, record

_WELL_CONDITIONED = 1e8
_GAMMA_LANDMARKS = 2000


@record("kernel")
class Kernel:
    """A kernel, with the names that scikit-learn gives to it and its parameters."""

    kernel: str
    gamma: float | None = None
    degree: int = 3
    coef0: float = 1.0

    def __post_init__(self) -> None:
        one_of("kernel", self.kernel, ("rbf", "poly", "linear", "cosine"))
        gamma, degree, coef0 = self.gamma, self.degree, self.coef0
        if not (gamma is None or (isinstance(gamma, Real) and 0 < gamma < np.inf)):
            raise InputError(f"gamma={gamma!r} is out of range. Give a positive number, or None.")
        # Any other polynomial is not the product of two rows' features.
        if not (isinstance(degree, Real) and degree >= 1 and float(degree).is_integer()):
            raise InputError(f"degree={degree!r} is out of range. Give a whole number from 1 up.")
        if not (isinstance(coef0, Real) and 0 <= coef0 < np.inf):
            raise InputError(f"coef0={coef0!r} is out of range. Give a number from 0 up.")

    @property
    def is_flat(self) -> bool:
        """It is the plain product of the rows, or of their directions, and has no gamma."""
        return self.kernel in ("linear", "cosine")

    def mismatch(self, fitted: "Kernel") -> str | None:
        """Return how this differs from a kernel in use, or None if it does not."""
        names = {"rbf": ("gamma",), "poly": ("gamma", "degree", "coef0")}.get(self.kernel, ())
        ours = {
            part: getattr(self, part)
            for part in ("kernel", *names)
            if getattr(self, part) is not None
        }
        return difference(ours, {name: getattr(fitted, name) for name in ours})

    def scaled_to(self, landmarks: Landmarks) -> "Kernel":
        """Return the kernel with a gamma: by default 1 / the landmarks' median squared distance."""
        if self.is_flat:
            return replace(self, gamma=None)
        if self.gamma is not None:
            return self
        places = distinct(landmarks.rows)
        step = -(-len(places) // _GAMMA_LANDMARKS)
        squares = Landmarks.of(landmarks.rows[places[::step]]).among()
        median = np.median(squares[squares > 0]) if squares.any() else 1.0
        # Rounded, so that machines whose last bits differ still agree, and their models merge.
        return replace(self, gamma=float(f"{1 / median:.10g}"))

    def inputs(self, rows: Rows) -> Rows:
        """Return the rows in float64, and for the cosine at unit length."""
        rows = rows.astype(np.float64, copy=self.kernel == "cosine")
        if self.kernel == "cosine":
            normalise(rows, "l2", rows)
        return rows

    @np.errstate(over="ignore", invalid="ignore")
    def __call__(self, rows: Rows, landmarks: Landmarks) -> Matrix:
        """Return the kernel between rows and landmarks that have both been through `inputs`."""
        if self.is_flat:
            # Moving the origin changes neither PCA nor LDA, and keeps a large mean from cancelling.
            return landmarks.centred_products(rows)[0]
        assert self.gamma is not None
        if self.kernel == "rbf":
            values = landmarks.squared_distances(rows)
            values *= -self.gamma
            return np.exp(values, out=values)
        base = dense(rows @ landmarks.rows.T)
        base *= self.gamma
        base += self.coef0
        values = base.copy()
        for _ in range(int(self.degree) - 1):
            values *= base
        if not np.isfinite(np.vdot(values, values)):
            raise InputError(
                "The poly kernel overflows on these rows. Lower gamma or degree, or scale the data."
            )
        return values


@record("nystrom-map")
class NystromMap:
    kernel: Kernel
    landmarks: Landmarks
    pivots: Indices | None = None
    """The landmarks that span the others. None if the features are the columns themselves."""
    whitener: Matrix | None = None
    """R⁻¹, if it is applied to each row."""

    @classmethod
    def of(cls, kernel: Kernel, landmarks: Landmarks) -> "NystromMap":
        kernel = kernel.scaled_to(landmarks)
        if kernel.is_flat and landmarks.stored.width <= len(landmarks):
            return cls(kernel, landmarks)
        inputs = Landmarks.of(kernel.inputs(landmarks.rows))
        gram = kernel(inputs.rows, inputs)
        norm = np.linalg.norm(gram, 1)
        if not np.isfinite(norm):
            raise InputError("The kernel overflows on these rows. Scale the data down.")
        factor, order, rank, _ = lapack.dpstrf(gram.T, overwrite_a=True)
        if not rank:
            raise InputError("The kernel is 0 on every landmark. Give rows that differ.")
        factor, pivots = np.triu(factor[:rank, :rank]), order[:rank].astype(np.intp) - 1
        if lapack.dpocon(factor, norm)[0] * _WELL_CONDITIONED > 1:
            return cls(kernel, landmarks, np.sort(pivots))
        return cls(kernel, landmarks, pivots, lapack.dtrtri(factor, overwrite_c=True)[0])

    @property
    def width(self) -> int:
        return self.landmarks.stored.width if self.pivots is None else len(self.pivots)

    def __call__(self, rows: Rows) -> Matrix:
        if rows.shape[1] != self.landmarks.stored.width:
            raise InputError(
                f"The landmarks have {self.landmarks.stored.width:,} columns, and the rows have "
                f"{rows.shape[1]:,} after prepare. Give landmarks that have the columns in use."
            )
        rows = self.kernel.inputs(rows)
        if self.pivots is None:
            return dense(rows)
        values = self.kernel(rows, self._spanning)
        return values if self.whitener is None else values @ self.whitener

    def deferred(self) -> Matrix | None:
        """Return what the map's values are yet to be multiplied by to give φ, if anything."""
        if self.pivots is None or self.whitener is not None:
            return None
        gram = self.kernel(self._spanning.rows, self._spanning)
        factor = scipy.linalg.cholesky(gram.T, overwrite_a=True, check_finite=False)
        return lapack.dtrtri(factor, overwrite_c=True)[0]

    def converted(self, sums: Sums, other: "NystromMap") -> Sums:
        """Return sums of another map's values as sums of ours, or refuse a map of other features.

        The same kernel and landmarks may give other values, as pivots hang on the last bits of K.
        """
        if not self.landmarks.same_as(other.landmarks):
            raise InputError(
                "The two cannot be merged: their landmarks differ. Fit one with "
                "landmarks=other.landmarks_, or with --landmarks MODEL."
            )
        if reason := self.kernel.mismatch(other.kernel):
            raise InputError(f"The two cannot be merged: {reason}. Fit both with the same kernel.")
        if not (difference(self.pivots, other.pivots) or difference(self.whitener, other.whitener)):
            return sums
        # k(x, l) = φ(x)·φ(l), in whichever basis φ is.
        to_kernel = other(self.landmarks.rows[self.pivots]).T
        if (deferred := other.deferred()) is not None:
            to_kernel = deferred @ (deferred.T @ to_kernel)
        return sums.times(to_kernel if self.whitener is None else to_kernel @ self.whitener)

    @cached_property
    def _spanning(self) -> Landmarks:
        assert self.pivots is not None
        return Landmarks.of(self.kernel.inputs(self.landmarks.rows)).subset(self.pivots)

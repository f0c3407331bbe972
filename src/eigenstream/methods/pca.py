"""PCA: the leading eigenvectors of S_t/(n−1)."""

import math
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Literal, get_args

import numpy as np
import scipy.linalg

from eigenstream.blocks import EPSILON, Matrix, Vector
from eigenstream.errors import InputError, one_of, warn
from eigenstream.methods.alignment import align_parameter, aligned, procrustes, require_width
from eigenstream.methods.base import IncrementalMethod, InputFacts, is_count, is_share, parameter
from eigenstream.methods.covariance import (
    column_deviations,
    divide_columns,
    total_covariance,
    warn_if_indefinite,
)
from eigenstream.methods.eigen import (
    NOISE,
    SINGLE_PRECISION,
    above_rounding,
    completed,
    padded,
    with_fixed_signs,
)
from eigenstream.methods.lanczos import largest_eigenpairs
from eigenstream.methods.low_rank import ScaledFactor, mixed_axes
from eigenstream.methods.principal_axes import PrincipalAxes
from eigenstream.methods.varimax import varimax
from eigenstream.methods.warm_start import WarmStart
from eigenstream.moments.pairwise import PairwiseSums
from eigenstream.moments.scatter import gram
from eigenstream.moments.sums import OVERFLOW, Sums
from eigenstream.moments.weight import Weighted
from eigenstream.products.blas import add_gram, mirror
from eigenstream.records import record

_SAME_SHARE = 1e-13

Solver = Literal["auto", "covariance", "gram", "krylov", "sketch"]
Centre = tuple[Vector, Vector, Vector | None]
"""The origin and offset that are subtracted from each row, and the scale that then divides it."""


@dataclass(frozen=True)
class Eigenpairs:
    """The variances that are kept, and as rows the eigenvectors of those that are not 0."""

    values: Vector
    vectors: Matrix
    information: float | None = None
    """η, if all the eigenvalues' squares are known."""


@record("pca")
class PcaMethod(IncrementalMethod):
    n_components: int | float | str | None = parameter(
        None, "A count, a share of the variance, or mle.", "K"
    )
    whiten: bool = parameter(False, "Scale the scores to variance 1.")
    center: bool = parameter(True, "Subtract the mean.")
    standardize: bool = parameter(False, "Scale each column to variance 1 first.")
    solver: Solver = parameter("auto", "All but covariance are for data too wide for a d×d matrix.")
    rotation: Literal["varimax", "procrustes"] | None = parameter(
        None, "Rotate the components to rest on few columns, or to lie nearest those of --align."
    )
    align: Matrix | None = align_parameter()
    rounding: float = EPSILON
    """The relative precision of the type that the rows came in."""

    name = "PCA"
    figures = (
        "explained_variance",
        "explained_variance_ratio",
        "explained_variance_error",
        "singular_values",
        "noise_variance",
        "information_ratio",
        "error_bound",
    )
    too_wide = (
        'Or give n_components as a small count, with solver="auto" for data that can be read '
        'again, or solver="sketch" for an iterator or partial_fit.'
    )

    def __post_init__(self) -> None:
        one_of("solver", self.solver, get_args(Solver))
        one_of("rotation", self.rotation, (None, "varimax", "procrustes"))
        if self.rotation == "procrustes" and self.align is None:
            raise InputError(
                'rotation="procrustes" turns the components towards a reference. Give that as '
                "align= (--align MODEL)."
            )
        if self.solver in ("gram", "krylov") and (self.half_life or self.window):
            raise InputError(
                f'solver="{self.solver}" keeps no sums, so it cannot forget by half_life or '
                'window. Use solver="covariance", or solver="sketch" for wide data.'
            )
        k = self.n_components
        if not (k is None or is_count(k) or is_share(k) or (isinstance(k, str) and k == "mle")):
            raise InputError(
                f"n_components={k!r} is out of range. Give a count of 1 or more, a share of the "
                'variance between 0 and 1, "mle" or None.'
            )

    def check(self, width: int, rows: float = math.inf) -> None:
        """Refuse a count of components that the data cannot give."""
        require_width(self.align, width, final=False)
        k = self.n_components
        if isinstance(k, Integral) and k > min(width, rows):
            limit = f"{width:,} feature(s)" if k > width else f"{rows:,.0f} sample(s)"
            raise InputError(
                f"n_components={k} is out of range for data with {limit}. "
                f"Ask for at most {min(width, rows):,.0f}."
            )
        if k == "mle" and rows < width:
            raise InputError(
                f'n_components="mle" needs as many rows as columns, and there are {rows:,.0f} '
                f"rows of {width:,}. Give a count or a share of the variance."
            )

    @property
    def resolution(self) -> float:
        """The relative variation that counts as none. Only standardising would magnify it."""
        return self.rounding if self.standardize else EPSILON

    def solve_bytes(self, width: int) -> int:
        """Return the memory that `solve` needs, the sums included."""
        k = self.n_components
        few = isinstance(k, Integral) and k <= width // 4
        return 8 * width * (2 * width + 4 * (int(k) + 32) if few else 4 * width)  # type: ignore[arg-type]

    def factor_bytes(self, rows: int, width: int, weight: float) -> int:
        """Return the memory that `solve` needs from a factor of the sums, which is included."""
        k = self.n_components
        kept = int(k) if isinstance(k, Integral) else rows if k else min(math.ceil(weight), width)
        return 8 * (width * (2 * rows + 2 * kept + 16) + 4 * rows * rows)

    def most_components(self, weight: Weighted, rows: int, width: int) -> int:
        """Return how many components rows of some weight have, and refuse to give more."""
        weight.require_variance()
        most = min(width, max(rows, math.ceil(weight.count)))
        self.check(width, most)
        return most

    def solve_for(
        self, sums: Sums, precision: str, columns: InputFacts, warm: WarmStart | None = None
    ) -> PrincipalAxes:
        if isinstance(sums, PairwiseSums):
            # These may be indefinite, which rules out a warm start. Their errors name columns.
            return self.solve(sums, precision, columns.names())
        return self.solve(sums, precision, warm=warm)

    def solve(
        self,
        sums: Sums,
        precision: str = "double",
        names: Any = None,
        warm: WarmStart | None = None,
    ) -> PrincipalAxes:
        """Return the principal axes of the rows that `sums` stands for."""
        most = self.most_components(sums, sums.rows, sums.width)
        if isinstance(sums, PairwiseSums):
            sums.require_pairs(names or range(sums.width))
        found, total, centre = self._eigenpairs(sums, most, warm)
        deviations = column_deviations(sums, self.rounding)
        return self.axes(found, total, sums, most, centre, precision, deviations)

    def every_axis(self, sums: Sums) -> tuple[Vector, Matrix, Centre]:
        """Return all the variances that are not 0, their unrotated axes as rows, and the centre."""
        most = min(sums.rows, sums.width)
        found, _, centre = replace(self, n_components=most)._eigenpairs(sums, most)
        return found.values[: len(found.vectors)], found.vectors, centre

    def _eigenpairs(
        self, sums: Sums, most: int, warm: WarmStart | None = None
    ) -> tuple[Eigenpairs, float, Centre]:
        """Return the wanted eigenpairs, the total variance and the centre, by the quickest way."""
        n = sums.effective_count
        if sums.factor is not None and (sums := sums.pooled()).factor is not None:
            factor, centre = self._factor(sums)
            return self._of_factor(factor, n, most), float(factor.diagonal.sum()), centre
        if warm is not None and (continued := self._continued(sums, warm)):
            return continued
        covariance, centre = self._covariance(sums)
        if pairwise := isinstance(sums, PairwiseSums):
            warn_if_indefinite(covariance)
        total, found = float(np.trace(covariance)), self.spectrum(covariance, n, most, sums.width)
        # With negative variances set to 0, the rest may come to more than the trace.
        return found, max(total, float(found.values.sum())) if pairwise else total, centre

    def spectrum(self, matrix: Matrix, n: float, most: int, width: int) -> Eigenpairs:
        """Return the wanted eigenpairs of the covariance, or of a matrix with its eigenvalues.

        The matrix is overwritten.
        """
        # Solving at unit size keeps the squares in the norm, and in LAPACK, within range.
        size = float(matrix.diagonal().max()) or 1.0
        matrix /= size
        norm, k = float(np.linalg.norm(matrix)), self._count(matrix, n, most, width)
        values, vectors = largest_eigenpairs(matrix, min(k, len(matrix)))
        values = above_rounding(values, width)
        information = min(float(np.linalg.norm(values)) / norm, 1.0) if norm else 0.0
        return Eigenpairs(padded(values * size, k), vectors[values > 0], information)

    def axes(
        self,
        found: Eigenpairs,
        total: float,
        weight: Weighted,
        most: int,
        centre: Centre,
        precision: str,
        deviations: Vector,
    ) -> PrincipalAxes:
        """Return the solution with these eigenpairs, out of `most` whose values sum to `total`."""
        values, k = found.values, len(found.values)
        rest = above_rounding(np.array([total, total - values.sum()]), len(centre[0]))[1]
        self.comment_on(values, precision)
        axes = PrincipalAxes(
            weight.count,
            *centre,
            components=with_fixed_signs(completed(found.vectors, k)),
            variances=values,
            total_variance=total,
            noise_variance=float(rest / (most - k)) if k < most else 0.0,
            information_ratio=found.information,
            whiten=self.whiten,
            deviations=deviations,
            freedom=weight.freedom,
        )
        if self.rotation == "procrustes" and self.align is not None:
            return axes.rotated(*procrustes(axes.components, values, self.align))
        if self.rotation:
            axes = axes.rotated(*varimax(axes.components, values))
        return axes if self.align is None else aligned(axes, self.align)

    def comment_on(self, variances: Vector, precision: str) -> None:
        """Warn of components that mean less than they seem to."""
        null = int(np.count_nonzero(variances == 0))
        if null == len(variances):
            warn("Every column is constant, so all variances are 0 and the components arbitrary.")
        elif null and self.whiten:
            warn(
                f"The data has rank {len(variances) - null}, so the last {null} whitened "
                "column(s) of the scores are zeros. Keep fewer components."
            )
        if precision == "single" and variances[-1] < SINGLE_PRECISION * variances[0]:
            resolved = np.count_nonzero(variances >= SINGLE_PRECISION * variances[0])
            warn(
                f"Only the first {resolved} component(s) have a variance that single precision "
                'can resolve. Keep fewer, or use precision="double".'
            )

    def _continued(self, sums: Sums, warm: WarmStart) -> tuple[Eigenpairs, float, Centre] | None:
        """Return the eigenpairs, the total variance and the centre, if a warm start finds them."""
        k: Any = self.n_components
        if not (isinstance(k, Integral) and warm.suits(sums.width, int(k))):
            return None
        centre: Centre = (*sums.centre(), None)
        matrix, unit = sums.within, 1 / sums.degrees_of_freedom
        # The scatter itself will do, which spares a copy, unless something must be done to it.
        constant = column_deviations(sums, self.resolution) == 0
        plain = self.center and not self.standardize and sums.classes is None
        if not plain or sums.squares()[constant].any():
            (matrix, centre), unit = self._covariance(sums), 1.0
        squares = float(np.vdot(matrix, matrix))
        if (found := warm.eigenpairs(matrix, squares, int(k))) is None:
            return None
        values = above_rounding(found[0], sums.width)
        information = min(math.sqrt(values @ values / squares), 1.0)
        pairs = Eigenpairs(values * unit, found[1][values > 0], information)
        return pairs, float(matrix.trace()) * unit, centre

    def _covariance(self, sums: Sums) -> tuple[Matrix, Centre]:
        """Return the matrix to decompose, and the centre and scale that it is taken with."""
        n, (origin, offset) = sums.count, sums.centre()
        covariance, stds = total_covariance(sums, self.resolution)
        scale = np.where(stds > 0, stds, 1) if self.standardize else None
        if not self.center:
            add_gram(covariance, (origin + offset)[None], n / sums.degrees_of_freedom)
            mirror(covariance)
            origin = offset = np.zeros_like(origin)
        if not np.isfinite(covariance.diagonal()).all():
            raise InputError(OVERFLOW)
        if scale is not None:
            divide_columns(covariance, scale)
        return covariance, (origin, offset, scale)

    @np.errstate(over="ignore", invalid="ignore")
    def _factor(self, sums: Sums) -> tuple[ScaledFactor, Centre]:
        """Return a Z for which ZᵀZ is what `_covariance` gives, and the centre."""
        n, (origin, offset) = sums.count, sums.centre()
        stds = column_deviations(sums, self.resolution)
        scale = np.where(stds > 0, stds, 1) if self.standardize else None
        assert sums.factor is not None
        units, freedom = 1.0 if scale is None else scale, sums.degrees_of_freedom
        factors, last = (stds > 0) / np.sqrt(freedom) / units, np.zeros(sums.width)
        if not self.center:
            last = (origin + offset) * np.sqrt(n / freedom) / units
            origin = offset = np.zeros_like(origin)
        diagonal = np.square(stds / units) + np.square(last)
        if not np.isfinite(diagonal.sum()):
            raise InputError(OVERFLOW)
        return ScaledFactor(sums.factor, factors, last, diagonal), (origin, offset, scale)

    def _of_factor(self, factor: ScaledFactor, n: float, most: int) -> Eigenpairs:
        k = self.n_components
        if isinstance(k, Integral) and (pairs := factor.iterated(int(k))):
            return Eigenpairs(*pairs)
        rows = factor.rows()
        found = self.spectrum(gram(rows.T), n, most, rows.shape[1])
        return replace(found, vectors=mixed_axes(found.vectors, rows))

    def information_ratio(self, sums: Sums, variances: Vector) -> float:
        """Return η for variances that were found by iterating on the factor of these sums."""
        matrix = gram(self._factor(sums.pooled())[0].rows().T)
        size = matrix.diagonal().max()
        matrix /= size
        return min(float(np.linalg.norm(variances / size) / np.linalg.norm(matrix)), 1.0)

    def _count(self, matrix: Matrix, n: float, most: int, width: int) -> int:
        if self.n_components is None or isinstance(self.n_components, Integral):
            return int(self.n_components or most)
        spectrum = scipy.linalg.eigvalsh(matrix, check_finite=False)[::-1]
        return self.count_from(padded(above_rounding(spectrum, width), most), n)

    def count_from(self, spectrum: Vector, n: float) -> int:
        """Return the count that a share of the variance, or "mle", picks from a whole spectrum."""
        rank = int(np.count_nonzero(spectrum))
        if rank <= 1:
            return 1
        if self.n_components == "mle":
            return rank if rank < len(spectrum) else minka_rank(spectrum, n)
        shares = np.cumsum(spectrum) / spectrum.sum()
        # A share that was read off another fit equals one of these only to within rounding.
        wanted = float(self.n_components or 0) + _SAME_SHARE
        return min(int(np.searchsorted(shares, wanted, "right")) + 1, rank)


def minka_rank(spectrum: Vector, n: float) -> int:
    """Return the rank with the most evidence, by Minka's Laplace approximation (NIPS 2000).

    The angle between two axes of equal variance is free, so it adds nothing to the Hessian, and no
    rank parts them.
    """
    d, tie = len(spectrum), NOISE["double"] * spectrum[0]
    evidence = np.full(d, -np.inf)
    prior = log_signal = gaps = ties = 0.0
    for k in range(1, d):
        value, signal, rest = spectrum[k - 1], spectrum[:k], spectrum[k:]
        half = (d - k + 1) / 2
        prior += scipy.special.gammaln(half) - half * np.log(np.pi) - np.log(2)
        log_signal += np.log(value)
        above, below = signal[signal - value > tie], rest[value - rest > tie]
        gaps += np.log(value - below).sum() + np.log(1 / value - 1 / above).sum()
        ties += len(rest) - len(below)
        if len(below) < len(rest):
            continue
        noise, angles = rest.mean(), d * k - k * (k + 1) / 2 - ties
        hessian = gaps + (d - k) * np.log(np.abs(1 / noise - 1 / signal)).sum() + angles * np.log(n)
        likelihood = -n / 2 * (log_signal + (d - k) * np.log(noise))
        volume = (angles + k) / 2 * np.log(2 * np.pi) - hessian / 2 - k / 2 * np.log(n)
        evidence[k] = prior + likelihood + volume
    return max(int(np.argmax(evidence)), 1)

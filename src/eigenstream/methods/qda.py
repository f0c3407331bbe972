"""QDA: a Gaussian for each class, with the covariance (1−p)·S_c/n_c + p·S_w/n."""

from collections.abc import Iterator, Sequence
from numbers import Real

import numpy as np
import scipy.linalg

from eigenstream.blocks import EPSILON, Array, Matrix, Rows, Vector, dense, is_sparse, namespace_of
from eigenstream.errors import InputError, warn
from eigenstream.methods.base import IncrementalMethod, parameter
from eigenstream.methods.classes import (
    Posteriors,
    Priors,
    class_priors,
    classes_of,
    priors_parameter,
)
from eigenstream.methods.covariance import clear_constants
from eigenstream.methods.eigen import are_few, beyond_chance
from eigenstream.methods.shrinkage import require_shrinkage, shrink
from eigenstream.methods.whitening import Whitening, still_columns, whiten_within
from eigenstream.moments.sums import Sums
from eigenstream.products.projection import centred_product
from eigenstream.records import record

_SINGLE_EPSILON = float(np.finfo(np.float32).eps)
_REMEDY = 'Pass pooling=0.1 to borrow from the other classes, or shrinkage="auto".'


@record("class-gaussians")
class ClassGaussians(Posteriors):
    """A solved QDA."""

    classes: Array
    priors: Vector
    origins: Matrix
    offsets: Matrix
    whiteners: Array
    """K×d×r: for each class, the matrix W with WᵀCW = I."""
    log_determinants: Vector
    shrinkages: Vector
    pooled_variances: Vector

    @property
    def shrinkage(self) -> Vector:
        return self.shrinkages

    def distances(self, rows: Rows) -> Matrix:
        """Return the squared Mahalanobis distance of each row from each class."""
        xp, rows = namespace_of(rows)[0], dense(rows) if is_sparse(rows) else rows
        by_class = zip(self.origins, self.offsets, self.whiteners, strict=True)
        whitened = (centred_product(rows, *parts) for parts in by_class)
        return xp.stack([xp.vecdot(white, white) for white in whitened], axis=1)

    @np.errstate(divide="ignore")
    def evidence(self, rows: Rows) -> Matrix:
        constants = np.log(self.priors) - 0.5 * self.log_determinants
        return namespace_of(rows)[1](constants) - 0.5 * self.distances(rows)


@record("qda")
class QdaMethod(IncrementalMethod):
    priors: Priors = priors_parameter()
    shrinkage: float | str | None = parameter(None, "Regularise each covariance.", "0..1|auto")
    pooling: float = parameter(0.0, "Move each covariance towards the pooled one.", "0..1")
    rounding: float = EPSILON

    name = "QDA"
    labelled = per_class = True
    gives_scores = False
    figures = ("classes", "priors", "shrinkage")
    too_wide = "Or use PCA and then QDA: make_pipeline(es.PCA(50), es.QDA()) stays out of core."

    def __post_init__(self) -> None:
        require_shrinkage(self.shrinkage)
        if self.pooling is True or not (
            isinstance(self.pooling, Real) and 0 <= float(self.pooling) <= 1
        ):
            raise InputError(
                f"pooling={self.pooling!r} is out of range. Give a number from 0 to 1."
            )

    def solve_bytes(self, width: int) -> int:
        """Return the memory that `solve` needs for two classes, the sums included."""
        return 8 * width * width * 11

    def solve(
        self, sums: Sums, precision: str = "double", names: Sequence[object] | None = None
    ) -> ClassGaussians:
        """Return the Gaussians of the labelled rows that `sums` stands for.

        They lie in the range of the pooled covariance, so constant and repeated columns drop out.
        """
        if sums.class_scatters is None:
            raise InputError(
                "These moments keep no scatter for each class, which QDA needs. Make every part "
                "of them with accumulate(X, y, per_class=True)."
            )
        classes = classes_of(sums, "QDA")
        priors, varying = class_priors(self.priors, classes, sums.counts), sums.squares() > 0
        if not (self.pooling or self.shrinkage) and sums.rows - len(classes) < varying.sum():
            raise self._singular(sums, int(sums.counts.argmin()), int(varying.sum()))
        names = names or range(sums.width)
        pooled = whiten_within(sums, self.shrinkage, precision, names, self.rounding)
        if self.pooling < 1 and _differ_in_weak_spread(sums, pooled, self.rounding):
            pooled = pooled.with_weak()
        common, variances = pooled.matrix(), pooled.covariance.diagonal().copy()
        # Whitening magnifies rounding error by the condition of the pooled correlations.
        error = 32 * EPSILON * pooled.values[-1] / pooled.values[pooled.flat]
        null = max(error, _SINGLE_EPSILON if precision == "single" else 1e-13)
        whiteners = np.empty((len(classes), *common.shape))
        log_determinants, shrinkages = np.empty((2, len(classes)))
        for c, (covariance, intensity) in enumerate(self.covariances(sums, variances)):
            white = common.T @ covariance @ common
            # Where no class varies, each keeps the small variance that LDA gives.
            white[: pooled.flat] = np.eye(pooled.flat, len(white))
            white[:, : pooled.flat] = white[: pooled.flat].T
            factor = _cholesky(white, null)
            if factor is None:
                raise self._singular(sums, c, common.shape[1])
            whiteners[c] = scipy.linalg.solve_triangular(factor, common.T, lower=True).T
            log_determinants[c], shrinkages[c] = 2 * np.log(factor.diagonal()).sum(), intensity
        log_determinants += np.log(pooled.values).sum() + 2 * np.log(pooled.deviations).sum()
        self._comment_on(sums, len(pooled.values))
        shapes = (whiteners, log_determinants, shrinkages, variances)
        return ClassGaussians(classes, priors, sums.origins, sums.offsets, *shapes)

    def covariances(self, sums: Sums, pooled: Vector) -> Iterator[tuple[Matrix, float]]:
        """Yield each class's covariance, pooled and then shrunk, and the shrinkage that it got.

        `pooled` has the variances of the shrunk pooled covariance.
        """
        assert sums.class_scatters is not None
        p, n, sizes = float(self.pooling), sums.count, np.abs(sums.origins).max(axis=0)
        # Columns that are constant within every class keep the small variance that LDA gives them.
        still = still_columns(sums, self.rounding)
        for scatter, count in zip(sums.class_scatters, sums.counts, strict=True):
            covariance = scatter * ((1 - p) / count) + sums.within * (p / n)
            covariance[still], covariance[:, still] = 0, 0
            clear_constants(covariance, sizes)
            rows = ((1 - p) * count + p * n) * (sums.effective_count / n)
            intensity = shrink(covariance, self.shrinkage, rows, pooled)
            covariance[still, still] = pooled[still]
            yield covariance, intensity

    def _comment_on(self, sums: Sums, rank: int) -> None:
        """Warn of a class with barely enough rows."""
        assert sums.classes is not None
        c = int(sums.counts.argmin())
        rows = sums.rows * sums.counts[c] / sums.count
        if not (self.pooling or self.shrinkage) and are_few(rows, rank):
            warn(
                f"Class {sums.classes[c].item()!r} has {sums.counts[c]:,.6g} rows, too few for "
                f"{rank:,} columns: its covariance will mostly fit noise. {_REMEDY}"
            )

    def _singular(self, sums: Sums, c: int, rank: int) -> InputError:
        assert sums.classes is not None
        cause = "in some direction it does not vary, though other classes do"
        if sums.counts[c] <= rank:
            cause = f"its {sums.counts[c]:,.6g} row(s) are too few for {rank:,} column(s)"
        remedy = "Raise pooling or shrinkage." if self.pooling or self.shrinkage else _REMEDY
        return InputError(
            f"Class {sums.classes[c].item()!r} has no covariance to classify by: {cause}. {remedy}"
        )


def _differ_in_weak_spread(sums: Sums, pooled: Whitening, rounding: float) -> bool:
    """Return whether the classes' variances differ along a direction that LDA would drop."""
    assert sums.class_scatters is not None
    shares, sizes = sums.counts / sums.count, np.abs(sums.origins).max(axis=0)
    for vector in () if pooled.weak is None else pooled.weak[1].T:
        axis = np.zeros(sums.width)
        axis[pooled.columns] = vector / pooled.deviations
        variances = (sums.class_scatters @ axis) @ axis / sums.counts
        # The rounding of the stored values has a spread too, which follows their size.
        if (mean := shares @ variances) > (rounding * np.abs(axis) @ sizes) ** 2:
            unlike = shares @ np.square(variances / mean - 1) / 2
            if unlike > 0.1 and beyond_chance(unlike, sums.rows, len(shares)):
                return True
    return False


def _cholesky(matrix: Matrix, null: float) -> Matrix | None:
    """Return the lower factor, or None if the reciprocal of the condition is not above `null`."""
    factor, failed = scipy.linalg.lapack.dpotrf(matrix, lower=True)
    if failed:
        return None
    reciprocal, _ = scipy.linalg.lapack.dpocon(factor, np.linalg.norm(matrix, 1), uplo="L")
    return factor if reciprocal > null else None

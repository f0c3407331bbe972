"""CCA: the singular vectors of C_xx^−½ C_xy C_yy^−½, taken within the range of each side."""

import numpy as np

from eigenstream.blocks import EPSILON, Matrix, Vector
from eigenstream.errors import warn
from eigenstream.methods.base import parameter
from eigenstream.methods.covariance import correlation_of
from eigenstream.methods.eigen import are_few, warn_of_rank, with_zero_rows
from eigenstream.methods.eigenbasis import Eigenbasis
from eigenstream.methods.shrinkage import oas, require_shrinkage
from eigenstream.methods.sides import CrossMethod, PairedAxes, Projection, Side, with_paired_signs
from eigenstream.methods.significance import wilks_p_values
from eigenstream.moments.sums import Sums
from eigenstream.records import record


@record("cca")
class CcaMethod(CrossMethod):
    shrinkage: float | str | None = parameter(None, "Regularise each covariance.", "0..1|auto")

    name = "CCA"
    figures = ("correlations", "p_values")
    too_wide = "Or reduce each side with PCA first, and give CCA their scores."

    def __post_init__(self) -> None:
        super().__post_init__()
        require_shrinkage(self.shrinkage)

    def solve_bytes(self, width: int) -> int:
        """Return the memory that `solve` needs, the sums included."""
        return 8 * (2 * width**2 + 4 * max(self.split, width - self.split) ** 2)

    def solve(self, sums: Sums, precision: str = "double", names: object = None) -> PairedAxes:
        """Return weights whose scores have variance 1, and the correlation of each pair."""
        # A number shrinks towards the identity in the columns' own units, and "auto" towards
        # the diagonal, which is the identity once they are standardised.
        standardize = not self.shrinkage or self.shrinkage == "auto"
        x, y, cross = self.two_sides(sums, standardize)
        if self.shrinkage:
            a, b = (self._shrunk_whitener(side, sums.effective_count, precision) for side in (x, y))
        else:
            a, b = _whiteners(x, y, cross, sums.rows, precision)
        k, ranks = int(self.n_components), (a.shape[1], b.shape[1])
        self._comment_on(ranks, sums.rows)
        left, every, right = np.linalg.svd(a.T @ cross @ b, full_matrices=False)
        a, b = _unit_variance(a @ left[:, :k], x), _unit_variance(b @ right[:k].T, y)
        correlations = np.zeros(k)
        correlations[: a.shape[1]] = np.einsum("ij,ij->j", a, cross @ b).clip(0, 1)
        a, b = with_paired_signs(_weights(a, x, k), _weights(b, y, k))
        second = Projection(y.origin, y.offset, None, b)
        chances = self._p_values(every, ranks, sums)
        return PairedAxes(x.origin, x.offset, None, a, second, correlations, 0.0, chances)

    def _p_values(self, correlations: Vector, ranks: tuple[int, int], sums: Sums) -> Vector | None:
        """Return Wilks' tests, given all the correlations and not only those that are kept."""
        n, k = sums.effective_count, int(self.n_components)
        if self.shrinkage or min(n, sums.rows) - 1 <= sum(ranks):
            return None
        roots = correlations**2 / np.maximum(1 - correlations**2, EPSILON)
        return wilks_p_values(roots, *ranks, n, k)

    def _shrunk_whitener(self, side: Side, n: float, precision: str) -> Matrix:
        values, vectors = Eigenbasis.of(side.covariance, precision).above()
        if self.shrinkage == "auto":
            intensity = oas(float(values @ values), side.varying, n)
            values = (1 - intensity) * values + intensity
        else:
            if len(values) < min(side.varying, len(side.covariance)):
                values, vectors = _in_any_units(side.covariance, precision)
            intensity = float(self.shrinkage or 0)
            values = (1 - intensity) * values + intensity * values.sum() / len(side.scale)
        return vectors / np.sqrt(values)

    def _comment_on(self, ranks: tuple[int, int], rows: int) -> None:
        warn_of_rank(min(ranks), self.n_components)
        # Centred rows span rows − 1 directions, so two larger subspaces must share some.
        shared = min(sum(ranks) - (rows - 1), *ranks)
        if not self.shrinkage and (shared > 0 or are_few(rows - 1, sum(ranks))):
            effect = (
                f"{shared:,} correlation(s) are" if shared > 0 else "the top correlation is near"
            )
            warn(
                f"{rows:,} rows are too few for sides that span {ranks[0]:,} and {ranks[1]:,} "
                f"directions, so {effect} 1 whatever the data. "
                'Pass shrinkage="auto", or reduce each side with PCA first.'
            )


def _whiteners(x: Side, y: Side, cross: Matrix, rows: int, precision: str) -> tuple[Matrix, Matrix]:
    a, b = Eigenbasis.of(x.covariance, precision), Eigenbasis.of(y.covariance, precision)
    return a.whitener(cross, b, rows, x.varying), b.whitener(cross.T, a, rows, y.varying)


def _in_any_units(covariance: Matrix, precision: str) -> tuple[Vector, Matrix]:
    """Return the eigenpairs that are not null, where a large column does not drown small ones."""
    columns = np.flatnonzero(covariance.diagonal())
    correlation, deviations = correlation_of(covariance, columns)
    values, vectors = Eigenbasis.of(correlation, precision).above()
    factor = np.zeros((len(covariance), len(values)))
    factor[columns] = vectors * np.sqrt(values) * deviations[:, None]
    del correlation, vectors
    vectors, sizes, _ = np.linalg.svd(factor, full_matrices=False)
    real = sizes > 32 * EPSILON * sizes[0]
    return sizes[real] ** 2, vectors[:, real]


def _unit_variance(vectors: Matrix, side: Side) -> Matrix:
    return vectors / np.sqrt(np.einsum("ij,ij->j", vectors, side.covariance @ vectors))


def _weights(vectors: Matrix, side: Side, k: int) -> Matrix:
    return with_zero_rows(side.in_columns(vectors) / side.scale, k)

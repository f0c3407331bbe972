"""Sparse rows that `regress_out` and `scale` would fill, kept as a sparse matrix all the same.

The prepared rows are Y = S + ZG. Z holds each row's covariates and a 1, G the fit of each column on
them, and S is as sparse as the input. So the sums of Y, and any affine function of Y, follow from
those of the sparse rows [S Z], at a fraction of the cost.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy

from eigenstream.blocks import Array, Matrix, Rows, Vector, by_row, dense, is_sparse
from eigenstream.moments.means import recentred
from eigenstream.moments.sums import Sums
from eigenstream.prepare.covariate_moments import design_matrix
from eigenstream.prepare.learned import ColumnFit


@dataclass(frozen=True)
class SparseForm:
    """The steps from `regress_out` on."""

    fit: ColumnFit
    clip: float | None
    weights: Vector

    @property
    def width(self) -> int:
        """The width of [S Z]."""
        return sum(self._fitted.shape)

    def rows(self, rows: Rows, covariates: Mapping[str, Array]) -> Rows:
        """Return [S Z] for a block as it is after `select`."""
        rows = rows if is_sparse(rows) else scipy.sparse.csr_array(rows.astype(np.float64))
        if not rows.shape[0]:
            return scipy.sparse.csr_array((0, self.width))
        entries, places = self.fit.design(covariates, rows.shape[0])
        design = design_matrix(entries, places, len(self._fitted))
        if self.clip is not None:
            rows = self._with_clipped_zeros(rows, design)
        columns = rows.indices.astype(np.intp)
        values = rows.data * self._factors[columns]
        if self.clip is not None:
            fitted = np.zeros(len(values))
            for entry, place in zip(entries, places, strict=True):
                at = by_row(place * rows.shape[1], rows) + columns
                fitted += by_row(entry, rows) * self._fitted.ravel()[at]
            np.clip(values, fitted - self.clip, fitted + self.clip, out=values)
        values *= self.weights[columns]
        scaled = scipy.sparse.csr_array((values, rows.indices, rows.indptr), rows.shape)
        design.sort_indices()
        return scipy.sparse.hstack([scaled, design], format="csr")

    def sums(self, sums: Sums) -> Sums:
        """Return the sums of Y, given those of [S Z]."""
        lift, d, whole = self._lift, len(self.weights), sums.within
        half = whole[:d, d:] + lift.T @ whole[d:, d:] / 2
        within = half @ lift
        within += within.T
        within += whole[:d, :d]
        origins, offsets = (it[:, :d] + it[:, d:] @ lift for it in (sums.origins, sums.offsets))
        return sums.with_matrix(within, *recentred(origins, offsets))

    def function(self, affine: Callable[[Rows], Array]) -> Callable[[Rows], Array]:
        """Return the function of [S Z] that gives what an affine function of Y does."""
        of_terms = affine(self._lift) - affine(np.zeros((1, len(self.weights))))
        return partial(_of_both_parts, affine, of_terms)

    @cached_property
    def _factors(self) -> Vector:
        return np.ones(len(self.weights)) if self.fit.scales is None else 1 / self.fit.scales

    @cached_property
    def _fitted(self) -> Matrix:
        """The coefficients, in the units of the scaled values."""
        return np.ascontiguousarray(self.fit.coefficients * self._factors)

    @property
    def _lift(self) -> Matrix:
        """G."""
        return -self._fitted * self.weights

    def _with_clipped_zeros(self, rows: Rows, design: Rows) -> Rows:
        """Return the rows with each zero stored that `clip` changes, as it does very few."""
        largest = np.zeros(design.shape[1])
        np.maximum.at(largest, design.indices, np.abs(design.data))
        doubtful = np.flatnonzero(largest @ np.abs(self._fitted) > self.clip)
        at, among = np.nonzero(np.abs(design @ self._fitted[:, doubtful]) > self.clip)
        if not len(at):
            return rows
        stored: Any = rows.tocoo()
        places = np.append(stored.row, at), np.append(stored.col, doubtful[among])
        values = np.append(stored.data, np.zeros(len(at)))
        return scipy.sparse.csr_array((values, places), rows.shape)


def _of_both_parts(affine: Callable[[Rows], Array], of_terms: Matrix, rows: Rows) -> Array:
    d = rows.shape[1] - len(of_terms)
    return affine(rows[:, :d]) + dense(rows[:, d:] @ of_terms)

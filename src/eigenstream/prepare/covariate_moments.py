"""Each column's moments together with its products with a few covariates: all that a fit needs.

The covariates become the columns of a design matrix Z: one for a number, and one indicator for each
level of a category. Levels are found as they come. One that a part has not seen is a column of
zeros there, so parts merge by Chan's formula once they are padded to the same terms.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import scipy

from eigenstream.blocks import Array, Matrix, Rows, Vector, dense, is_sparse
from eigenstream.moments.column_moments import ColumnMoments, centre
from eigenstream.moments.means import Mean, merged
from eigenstream.records import record

Term = tuple[str, str | None]
"""A covariate's name, and a level of it, or None if it is a number."""


def is_category(values: Array) -> bool:
    """Return whether a covariate holds levels, which are text, and not numbers."""
    return values.dtype.kind == "U"


@record("covariate-moments")
class CovariateMoments:
    """The moments of X, and with Z centred too, its means, ZᵀWZ and ZᵀWX."""

    columns: ColumnMoments
    terms: tuple[Term, ...]
    means: Vector
    scatter: Matrix
    cross: Matrix

    @classmethod
    def without_covariates(cls, columns: ColumnMoments) -> "CovariateMoments":
        return cls(columns, (), np.zeros(0), np.zeros((0, 0)), np.zeros((0, len(columns.origin))))

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(
        cls, rows: Rows, weights: Vector | None, covariates: Mapping[str, Array]
    ) -> "CovariateMoments":
        """Return the moments of a block, in which every row has weight."""
        if not covariates:
            return cls.without_covariates(ColumnMoments.of(rows, weights))
        shares = np.ones(rows.shape[0]) if weights is None else weights
        count = float(shares.sum())
        terms, origins, design = _design(covariates)
        weighted = scipy.sparse.csr_array(design.T * shares)
        sums = weighted.sum(axis=1)
        scatter = dense(weighted @ design) - np.outer(sums, sums / count)
        if is_sparse(rows):
            columns = ColumnMoments.of(rows, weights)
            cross = dense(weighted @ rows) - np.outer(sums, columns.origin + columns.offset)
        else:
            centred = rows.astype(np.float64, order="C")
            columns = ColumnMoments(count, *centre(centred, shares), len(shares))
            cross = weighted @ centred
        return cls(columns, terms, origins + sums / count, scatter, cross)

    @np.errstate(over="ignore", invalid="ignore")
    def __add__(self, other: "CovariateMoments") -> "CovariateMoments":
        if not (self.columns.rows and other.columns.rows):
            return self if self.columns.rows else other
        terms = tuple(dict.fromkeys(self.terms + other.terms))
        ours, theirs = self._padded(terms), other._padded(terms)
        zeros = np.zeros(len(terms))
        mean, link = merged(*(Mean(it.columns.count, it.means, zeros) for it in (ours, theirs)))
        return CovariateMoments(
            self.columns + other.columns,
            terms,
            mean.origin,
            ours.scatter + theirs.scatter + np.outer(link, link),
            ours.cross + theirs.cross + np.outer(link, self.columns.link(other.columns)),
        )

    def times(self, factor: float) -> "CovariateMoments":
        """Return the moments of X times a number."""
        old = self.columns
        columns = replace(
            old,
            origin=old.origin * factor,
            offset=old.offset * factor,
            squares=old.squares * factor**2,
        )
        return replace(self, columns=columns, cross=self.cross * factor)

    def take(self, places: Array) -> "CovariateMoments":
        """Return the moments of some of the columns of X."""
        old = self.columns
        origin, offset, squares = old.origin[places], old.offset[places], old.squares[places]
        present = None if old.present is None else old.present[places]
        columns = replace(old, origin=origin, offset=offset, squares=squares, present=present)
        return replace(self, columns=columns, cross=self.cross[:, places])

    def _padded(self, terms: Sequence[Term]) -> "CovariateMoments":
        if terms == self.terms:
            return self
        numbers = {term: j for j, term in enumerate(terms)}
        places, p = [numbers[term] for term in self.terms], len(terms)
        means, scatter, cross = np.zeros(p), np.zeros((p, p)), np.zeros((p, self.cross.shape[1]))
        means[places], cross[places] = self.means, self.cross
        scatter[np.ix_(places, places)] = self.scatter
        return CovariateMoments(self.columns, tuple(terms), means, scatter, cross)


def _design(covariates: Mapping[str, Array]) -> tuple[tuple[Term, ...], Vector, Rows]:
    """Return the terms of a block, an origin for each, and Z less those as a sparse array."""
    terms: list[Term] = []
    origins: list[float] = []
    places, entries = [], []
    for name, values in covariates.items():
        if is_category(values):
            levels, codes = np.unique(values, return_inverse=True)
            places.append(len(terms) + codes)
            entries.append(np.ones(len(values)))
            terms += [(name, level) for level in levels.tolist()]
            origins += [0.0] * len(levels)
        else:
            places.append(np.full(len(values), len(terms)))
            entries.append(values - values[0])
            terms.append((name, None))
            origins.append(values[0])
    return tuple(terms), np.array(origins), design_matrix(entries, places, len(terms))


def design_matrix(entries: Sequence[Array], places: Sequence[Array], terms: int) -> Rows:
    """Return a CSR array that has, in each row, one entry for each covariate."""
    m, each = len(entries[0]), len(entries)
    parts = np.column_stack(entries).ravel(), np.column_stack(places).ravel()
    return scipy.sparse.csr_array((*parts, np.arange(m + 1) * each), shape=(m, terms))

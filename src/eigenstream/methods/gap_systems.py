"""The small system that each row with gaps solves.

W is k×d. The values for a row's gaps that minimise xᵀ(I − WᵀW)x are Wₘᵀz, where Wₘ has the columns
of the gaps, Kz = Wx₀, K = I − WₘWₘᵀ, and x₀ is the row with zeros in the gaps.

LAPACK takes longer to be called for a small K than to factor it. So those of a block are factored
together, with the rows along the last axis of every array.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from eigenstream.blocks import Array, Matrix, Vector
from eigenstream.products.masks import Mask

_MOST_TOGETHER = 40
_MOST_TABLE_VALUES = 2**20


class Solved(NamedTuple):
    """What the systems of m rows give."""

    z: Matrix
    """m×k."""
    log_determinants: Vector
    inverses: Matrix
    """Σ wK⁻¹, if weights were given."""


@dataclass(frozen=True, eq=False)
class GapSystems:
    matrix: Matrix
    """W."""
    ridge: Vector | None = None
    """A part of K's diagonal that only keeps it regular, and that refinement takes back out."""

    def solve(self, gaps: Mask, products: Matrix, weights: Vector | None = None) -> Solved:
        """Solve for some rows, whose Wx₀ are the rows of `products`."""
        flags = gaps.flags
        if (gaps.counts == gaps.counts[0]).all() and (flags == flags[0]).all():
            return self._by_pattern(flags, np.zeros(len(flags)), products, weights)
        if len(self.matrix) > _MOST_TOGETHER:
            patterns = np.packbits(flags, axis=1)
            _, kinds = np.unique(patterns.view(f"V{patterns.shape[1]}")[:, 0], return_inverse=True)
            return self._by_pattern(flags, kinds, products, weights)
        factors = _cholesky(self._systems(gaps))
        z = self._refined(partial(_substituted, factors), np.ascontiguousarray(products.T))
        pivots = np.einsum("iim->im", factors)
        inverses = np.empty((0, 0)) if weights is None else _summed_inverses(factors, weights)
        return Solved(z.T, 2 * np.log(pivots).sum(axis=0), inverses)

    def _refined(self, inverse: Callable[[Matrix], Matrix], sides: Matrix) -> Matrix:
        """With E = K⁻¹ridge, give (1 − 4E³ + 3E⁴) times the solution that has no ridge.

        That factor is flat at both ends: 1 where the values decide, and 0 where they say nothing.
        """
        z = inverse(sides)
        if self.ridge is not None:
            for factor in (-3, 1, 1):
                z = inverse(sides + factor * self.ridge[:, None] * z)
        return z

    def _systems(self, gaps: Mask) -> Array:
        """Return the lower triangle of each row's K."""
        k, m = len(self.matrix), len(gaps.flags)
        systems = np.empty((k, k, m))
        if self._table is None:
            for i, flags in enumerate(gaps.flags):
                some = self._columns.take(np.flatnonzero(flags), axis=0)
                systems[:, :, i] = -(some.T @ some)
        else:
            systems[np.tril_indices(k)] = gaps.times(self._table).T
        np.einsum("iim->im", systems)[...] += 1
        return systems

    def _by_pattern(
        self, flags: Array, kinds: Array, products: Matrix, weights: Vector | None
    ) -> Solved:
        """Solve once for each set of rows that have the same gaps."""
        k = 0 if weights is None else len(self.matrix)
        found = Solved(np.empty(products.shape), np.empty(len(flags)), np.zeros((k, k)))
        order = np.argsort(kinds, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1):
            inverse, found.log_determinants[rows] = self._inverse(flags[rows[0]])
            found.z[rows] = self._refined(inverse, products[rows].T).T
            if weights is not None:
                found.inverses[...] += weights[rows].sum() * inverse(np.eye(k))
        return found

    def _inverse(self, flags: Array) -> tuple[Callable[[Matrix], Matrix], float]:
        """Return what applies K⁻¹, by way of I − WₘᵀWₘ if that is the smaller, and log det K."""
        some = self._columns[flags]
        if not some.size:
            return np.copy, 0.0
        by_gaps = len(some) < len(self.matrix)
        system = -(some @ some.T if by_gaps else some.T @ some)
        system.flat[:: len(system) + 1] += 1
        factor, failed = lapack.dpotrf(system, lower=True)
        factor = _cholesky(system[:, :, None])[:, :, 0] if failed else factor

        def inverse(sides: Matrix) -> Matrix:
            solved = lapack.dpotrs(factor, some @ sides if by_gaps else sides, lower=True)[0]
            return sides + some.T @ solved if by_gaps else solved

        return inverse, 2 * np.log(factor.diagonal()).sum()

    @cached_property
    def _columns(self) -> Matrix:
        return np.ascontiguousarray(self.matrix.T)

    @cached_property
    def _table(self) -> Matrix | None:
        """What each column takes from K's lower triangle when it is missing, if that is small."""
        (first, second), columns = np.tril_indices(len(self.matrix)), self._columns
        if len(first) * len(columns) > _MOST_TABLE_VALUES:
            return None
        return np.ascontiguousarray(-columns[:, first] * columns[:, second])


def system_values(k: int) -> int:
    """Return how many float64 values a solve holds for each row."""
    return 3 * k * k + 8 * k if k <= _MOST_TOGETHER else 8 * k


def shared_values(k: int, width: int) -> int:
    """Return how many it holds whatever the rows."""
    return 3 * k * width + 6 * k * k + 3 * min(k * k * width // 2, _MOST_TABLE_VALUES)


def _cholesky(systems: Array) -> Array:
    """Turn lower triangles into their Cholesky factors, in place."""
    for j in range(len(systems)):
        column = systems[j:, j]
        if j:
            column -= np.einsum("ikm,km->im", systems[j:, :j], systems[j, :j])
        # Only rounding can take a pivot this low.
        np.maximum(column[0], 1e-15, out=column[0])
        column /= np.sqrt(column[0])
    return systems


def _substituted(factors: Array, sides: Matrix) -> Matrix:
    """Return each row's (LLᵀ)⁻¹ times its column of `sides`."""
    z = np.array(sides, order="C")
    for j, part in enumerate(z):
        part -= np.einsum("km,km->m", factors[j, :j], z[:j])
        part /= factors[j, j]
    for j, part in reversed(list(enumerate(z))):
        part -= np.einsum("km,km->m", factors[j + 1 :, j], z[j + 1 :])
        part /= factors[j, j]
    return z


def _summed_inverses(factors: Array, weights: Vector) -> Matrix:
    """Return Σ w(LLᵀ)⁻¹, from the rows of each L⁻¹."""
    inverse, total = np.zeros(factors.shape), np.zeros(factors.shape[:2])
    roots = np.sqrt(weights)
    for j in range(len(factors)):
        row = inverse[j, : j + 1]
        np.einsum("km,kim->im", factors[j, :j], inverse[:j, :j], out=row[:j])
        row[j] = -roots
        row /= -factors[j, j]
        total[: j + 1, : j + 1] += row @ row.T
    return total

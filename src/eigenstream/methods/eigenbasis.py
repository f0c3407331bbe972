"""Whitening a correlation matrix within its range, as CCA and TICA do."""

from dataclasses import dataclass

import numpy as np

from eigenstream.blocks import Matrix, Vector
from eigenstream.errors import InputError
from eigenstream.methods.eigen import NEEDS_DOUBLE, NOISE, SINGLE_PRECISION, beyond_chance

# Correlation eigenvalues up to this share of the largest are null directions, unless they
# correlate with the other side.
_NULL = 1e-11
# Rounding error alone can give a null direction a smaller squared correlation than this.
_SLIGHT = 0.01
_LOST = (
    "A combination of columns is well correlated, but beside them it varies too little to tell "
    "from rounding error. Store it in place of one of those columns, such as the difference of two "
    "nearly equal ones in place of the second."
)


@dataclass(frozen=True)
class Eigenbasis:
    """All the eigenvalues of a correlation matrix, ascending, and their vectors as columns."""

    values: Vector
    vectors: Matrix
    precision: str

    @classmethod
    def of(cls, correlation: Matrix, precision: str) -> "Eigenbasis":
        values, vectors = np.linalg.eigh(correlation)
        return cls(values, vectors, precision)

    def above(self, share: float = _NULL) -> tuple[Vector, Matrix]:
        """Return the eigenpairs above a share of the largest, and above rounding error."""
        first = self._count_below(share)
        return self.values[first:], self.vectors[:, first:]

    def whitener(self, cross: Matrix, other: "Eigenbasis", rows: int, varying: int) -> Matrix:
        """Return W with WᵀCW = I, for the directions that are not null. Refuse to lose one.

        `cross` has the correlations of these columns, of which `varying` vary, with `other`'s.
        """
        weak, lost = self._count_below(_NULL), self._count_below(0)
        telling = np.zeros(weak, bool)
        if weak and varying:
            values, vectors = other.above(0)
            squares = np.square(self.vectors[:, :weak].T @ cross @ vectors) @ (1 / values)
            squares /= np.maximum(self.values[:weak], NOISE[self.precision] * self.values[-1])
            telling = (squares > _SLIGHT) & beyond_chance(squares, rows, len(values))
        single = self.precision == "single"
        if telling[:lost].any():
            raise InputError(NEEDS_DOUBLE if single else _LOST)
        if single and len(self.values) - self._count_below(SINGLE_PRECISION) < varying < rows:
            raise InputError(NEEDS_DOUBLE)
        values, vectors = self.above(0 if telling[lost:].any() else _NULL)
        return vectors / np.sqrt(values)

    def _count_below(self, share: float) -> int:
        floor = max(share, NOISE[self.precision]) * max(self.values[-1], 0.0)
        return int(np.searchsorted(self.values, floor, "right"))

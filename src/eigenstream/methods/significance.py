"""The two distributions that tests and limits rest on, both for independent, normal rows."""

from typing import NamedTuple

import numpy as np
import scipy

from eigenstream.blocks import Vector
from eigenstream.errors import Unavailable


def wilks_p_values(eigenvalues: Vector, p: int, q: int, rows: float, k: int) -> Vector:
    """Return for each of k roots the chance of it and all later ones, by Rao's F.

    The roots are r²/(1 − r²) for the canonical correlations r of p columns with q others, largest
    first. That is what LDA's eigenvalues are, where q is one fewer than the classes. Roots past
    the last are 0, and have the p-value 1.
    """
    logs = np.cumsum(np.log1p(eigenvalues[::-1]))[::-1]
    a, b = (float(width) - np.arange(len(logs)) for width in (p, q))
    spread = a**2 + b**2 - 5
    root = np.sqrt(np.where(spread > 0, ((a * b) ** 2 - 4) / np.maximum(spread, 1), 1))
    freedom = (rows - 1 - (p + q + 1) / 2) * root - a * b / 2 + 1
    chances = scipy.special.fdtrc(a * b, freedom, np.expm1(logs / root) * freedom / (a * b))[:k]
    return np.append(chances, np.ones(k - len(chances)))


class SumOfSquares(NamedTuple):
    """Σ wz² over standard normal z, known by Σw, Σw² and Σw³."""

    first: float
    second: float
    third: float

    @classmethod
    def of(cls, weights: Vector) -> "SumOfSquares":
        return cls(*(float(np.sum(weights**power)) for power in (1, 2, 3)))

    def quantile(self, level: float, rows: float | None = None) -> float:
        """Return that of the shifted χ² with the same three moments, as Pearson proposed.

        If the weights were estimated from some `rows`, an F allows for their error.
        """
        if not self.third > 0:
            return self.first
        scale = self.third / self.second
        terms = self.second / scale**2
        if rows is None:
            found = scipy.special.chdtri(terms, 1 - level)
        else:
            found = terms * scipy.special.fdtri(terms, terms * rows, level)
        return max(float(self.first + scale * (found - terms)), 0.0)


def known_p_values(chances: Vector | None) -> Vector:
    """Return the p-values that a solution holds, or say why it may have none."""
    if chances is None:
        raise Unavailable(
            "This model has no p_values_. Wilks' test needs more rows than columns, and holds "
            'neither with shrinkage nor with objective="trace_ratio". Fit again without those.'
        )
    return chances

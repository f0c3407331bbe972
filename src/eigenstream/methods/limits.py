"""What the two distances of a new row from a PCA stay below, with a given probability.

Components are fitted to the rows at hand, so a new row varies less along them than those did, and
more across them. The textbook limits leave that out, and are too tight for few rows.
"""

from numbers import Real
from typing import NamedTuple

import numpy as np
import scipy

from eigenstream.blocks import EPSILON, Vector
from eigenstream.errors import InputError
from eigenstream.methods.pca import PcaMethod
from eigenstream.methods.significance import SumOfSquares
from eigenstream.moments.sums import Sums


class Limits(NamedTuple):
    """The limits of `PCA.mahalanobis` and `PCA.reconstruction_error`."""

    mahalanobis: float
    reconstruction_error: float


def limits_of(method: PcaMethod, sums: Sums, k: int, level: float) -> Limits:
    """Return the limits for the first k components of some sums."""
    if not (isinstance(level, Real) and 0 < level < 1):
        raise InputError(f"level={level!r} is out of range. Give a probability, such as 0.99.")
    same = {name: getattr(method, name) for name in ("center", "standardize", "rounding")}
    spectrum = PcaMethod(min(sums.rows, sums.width), **same).solve(sums).variances
    if not (size := float(spectrum[0])):
        return Limits(0.0, 0.0)
    spectrum, n = spectrum[spectrum > 0] / size, sums.effective_count
    kept, rest = spectrum[:k], spectrum[k:]
    if (freedom := n - 1 - len(kept)) < 3:
        raise InputError(
            f"{n:,.0f} rows are too few to set limits on {len(kept):,} component(s). Keep at least "
            "4 fewer components than there are rows."
        )
    shares, rest = _in_new_rows(kept, rest, freedom)
    # Hotelling's T², for as many equal terms as would give this mean and variance.
    terms = shares.sum() ** 2 / (shares @ shares)
    along = scipy.special.fdtri(terms, freedom + 1, level)
    along *= shares.sum() * (n * n - 1) / (n * (freedom + 1))
    across = _residual(rest, freedom, sums.width - len(kept))
    # Rows that lie in the span are still a rounding error away from it.
    floor = 0.0 if k == sums.width else 64 * EPSILON * spectrum.sum()
    return Limits(float(along), size * max((1 + 1 / n) * across.quantile(level, freedom), floor))


def _in_new_rows(kept: Vector, rest: Vector, freedom: float) -> tuple[Vector, Vector]:
    """Return the share of each kept variance that new rows show, and the rest with what they gain.

    The shares are Ledoit and Péché's (2011). What a component loses goes mostly to its neighbours.
    """
    shares, gains = np.ones(len(kept)), np.zeros(len(rest))
    for i, value in enumerate(kept if len(rest) else ()):
        # The imaginary part keeps a tie finite.
        pulls = rest / (value * (1 + 1j / freedom) - rest)
        shares[i] = min(1 / abs(1 + pulls.sum() / freedom) ** 2, 1)
        gains += value * (1 - shares[i]) * np.abs(pulls) / np.abs(pulls).sum()
    return shares, rest + gains


def _residual(rest: Vector, m: float, directions: int) -> SumOfSquares:
    """Return the distribution across the components, given variances with m degrees of freedom."""
    if not len(rest):
        return SumOfSquares(0, 0, 0)
    t1, t2, t3 = SumOfSquares.of(rest)
    # Sample eigenvalues spread more than the true ones. These are unbiased for Wishart's matrix.
    second = (t2 - t1**2 / m) * m**2 / ((m - 1) * (m + 2))
    third = (t3 - 3 * t1 * t2 / m + 2 * t1**3 / m**2) * m**4 / ((m - 1) * (m**2 - 4) * (m + 4))
    second = max(second, t1**2 / directions)
    return SumOfSquares(t1, second, np.clip(third, second**2 / t1, second**1.5))

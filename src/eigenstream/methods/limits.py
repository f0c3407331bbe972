"""What the two distances of a new row from a PCA stay below, with a given probability.

Components are fitted to the rows at hand, so a new row varies less along them than those did, and
more across them. The textbook limits leave that out. To leave out one row at a time would not, and
for normal rows that needs no rows: given their scatter W, one of them is distributed as W^½·h, for
a random unit vector h, whatever the true covariance. So such rows are drawn, with a fixed seed.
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

_BATCHES, _DRAWS_IN_A_BATCH = 20, 400
# Past this level the draws are too few, and the shape of the tail is assumed.
_HIGHEST_DRAWN = 0.99
# A kept variance that is this many times the next is as good as infinite.
_FAR_ABOVE = 1e4
# The step of the trapezoidal rule, in the logarithm. Its error is about exp(−π²/step).
_STEP = 0.5


class Limits(NamedTuple):
    """The limits of `PCA.mahalanobis` and `PCA.reconstruction_error`."""

    mahalanobis: float
    reconstruction_error: float


def limits_of(method: PcaMethod, sums: Sums, k: int, level: float) -> Limits:
    """Return the limits for the first k components of some sums."""
    if not (isinstance(level, Real) and 0 < level < 1):
        raise InputError(f"level={level!r} is out of range. Give a probability, such as 0.99.")
    if not len(spectrum := method.every_axis(sums)[0]):
        return Limits(0.0, 0.0)
    n, kept, rest = sums.effective_count, min(k, len(spectrum)), float(spectrum[k:].sum())
    if n - kept < 4:
        raise InputError(
            f"{n:,.0f} rows are too few to set limits on {kept:,} component(s). Keep at least "
            "4 fewer components than there are rows."
        )
    along, across = _hotelling(kept, n, level), 0.0
    if rest:
        joint = _with_a_new_row(spectrum / spectrum[k], k, n, sums.width)
        # A new row is divided by deviations that it had no part in.
        growth = (n - 1) / (n - 3) if method.standardize else 1.0
        along *= growth * _share_of_hotelling(joint, k, n, min(level, _HIGHEST_DRAWN))
        across = growth * rest * _residual_quantile(joint, k, n, level)
    # Rows that lie in the span are still a rounding error away from it.
    floor = 0.0 if k == sums.width else 64 * EPSILON * float(spectrum.sum())
    # The scatter is n − 1 times the covariance, and the error of the mean adds 1/n of a variance.
    scale = (n - 1) * (1 + 1 / n)
    return Limits(scale * along, max(scale * across, floor))


def _hotelling(k: int, n: float, level: float) -> float:
    """Return the quantile of T²/(n − 1) along k fixed directions, about the true mean."""
    return float(k / (n - k) * scipy.special.fdtri(k, n - k, level))


def _with_a_new_row(spectrum: Vector, k: int, n: float, width: int) -> Vector:
    """Return a spectrum like this one, of the rank that one more row would give it."""
    rank = int(n - 1)
    if len(spectrum) < rank:
        return spectrum
    # Rows of small weight can span more directions than their effective number.
    joint = spectrum[:rank] + spectrum[rank:].sum() / (rank - k) * (np.arange(rank) >= k)
    joint[:k] = np.maximum(joint[:k], joint[k])
    return np.append(joint, joint[-1]) if rank < width else joint


def _share_of_hotelling(joint: Vector, k: int, n: float, level: float) -> float:
    """Return the quantile of T² along fitted components, over that along fixed directions."""
    share, is_kept = 1.0, np.arange(len(joint)) < k
    # The sums must hold a row that lies at the limit, which adds to the kept variances. More rounds
    # would make the limit hang on the chance gap after the last of those.
    for _ in range(2):
        drawn = _left_out(joint * (1 + is_kept * share * _hotelling(k, n, level) / k), k, n)
        share = float(np.quantile(drawn.along, level) / np.quantile(drawn.along_fixed, level))
    # Variances that tie, as whitened ones do, are no sample's, and would give next to nothing. No
    # component overstates its variance by more than the largest of pure noise does.
    noise = np.minimum(joint[k:].sum() / (n * joint[:k]), 1)
    least = np.mean((1 - np.sqrt(noise)) ** 2) * scipy.special.chdtri(k, 1 - level) / n
    return max(share, float(least) / _hotelling(k, n, level))


def _residual_quantile(joint: Vector, k: int, n: float, level: float) -> float:
    """Return the quantile of a squared residual, over the sum of the eigenvalues not kept."""
    drawn = _left_out(joint, k, n)
    # The textbook's quantile is known, and so corrects the draws as far as the two go together.
    known = SumOfSquares.of(joint[k:] / joint[k:].sum()).quantile(level)
    (_, covariance), (_, variance) = np.cov(drawn.across, drawn.across_fixed)
    error = _quantile(drawn.across_fixed, level) - known
    return _quantile(drawn.across, level) - float(error * covariance / variance)


class _LeftOut(NamedTuple):
    """The distances of some rows, each from the PCA of a scatter that it was taken out of."""

    along: Vector
    """Σ t²/μ over its scores t and the kept eigenvalues μ."""
    across: Vector
    """Its squared residual, over the sum of the other eigenvalues."""
    along_fixed: Vector
    across_fixed: Vector
    """The same draws as the textbook has them: as `_hotelling` says, and as Σ wz² with Σw = 1."""


def _left_out(spectrum: Vector, k: int, n: float) -> _LeftOut:
    """Draw rows z of a scatter W with these eigenvalues and n degrees of freedom.

    With s(μ) = zᵀ(W − μ)⁻¹z, the eigenvalues of W − zzᵀ are the poles of 1/(s − 1), and z's squared
    scores are the residues. The first k lie right of W's next eigenvalue, so a sum over them is an
    integral up the vertical line through it, and no draw needs a solve of its own.
    """
    w = np.minimum(spectrum / spectrum[k], _FAR_ABOVE)
    heights = np.exp(np.arange(-8 - np.log(n), 10 + 2 * np.log(w[0]), _STEP))
    line, weights = 1 + 1j * heights, heights * _STEP / np.pi
    terms = (w[:, None] / (w[:, None] - line)).view(np.float64)
    random, batches = np.random.default_rng(0), []
    for _ in range(_BATCHES):
        # The squares of h, which also has n − len(w) entries that W does not see.
        squares = np.square(random.standard_normal((_DRAWS_IN_A_BATCH, len(w))))
        unseen = 2 * random.standard_gamma((n - len(w)) / 2, _DRAWS_IN_A_BATCH)
        across_fixed = squares[:, k:] @ w[k:] / w[k:].sum()
        squares /= (squares.sum(axis=1) + unseen)[:, None]
        s, half = (squares @ terms).view(np.complex128), squares @ w / 2
        poles, leverage = s / (s - 1), squares[:, :k].sum(axis=1)
        along, residual = -(poles @ (weights / line)).real, half + poles.real @ weights
        others = w[k:].sum() - half - np.log(np.abs(s - 1)) @ weights
        batches.append([along, residual / others, leverage / (1 - leverage), across_fixed])
    return _LeftOut(*np.hstack(batches))


def _quantile(draws: Vector, level: float) -> float:
    """Return a quantile of some draws, with an exponential tail, like that of a sum of squares."""
    found = np.quantile(draws, drawn := min(level, _HIGHEST_DRAWN))
    excess = (draws[draws >= found] - found).mean()
    return float(found + excess * np.log((1 - drawn) / (1 - level)))

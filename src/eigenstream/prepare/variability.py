"""Ranking columns by how much they vary."""

import numpy as np

from eigenstream.blocks import Indices, Vector

_BINS = 20
# Scores that agree to this many bits are tied, so that the order of the sums decides nothing.
_BITS = 36


def normalised_dispersions(means: Vector, variances: Vector) -> Vector:
    """Return each column's log(variance / mean) as a z-score among columns of a like mean.

    This is Seurat's ranking (Satija et al. 2015), with scanpy's conventions: 20 bins of equal width
    in log(1 + mean), a score of 1 for a column alone in its bin, and NaN for a constant one.
    """
    logs = np.full(len(means), np.nan)
    varies = (variances > 0) & (means > 0)
    logs[varies] = np.log(variances[varies] / means[varies])
    levels = np.log1p(np.maximum(means, 0))
    edges = np.linspace(levels.min(), levels.max(), _BINS + 1)
    bins, scores = np.searchsorted(edges[1:-1], levels), np.full(len(means), np.nan)
    for number in np.unique(bins[varies]):
        alike = varies & (bins == number)
        if alike.sum() == 1:
            scores[alike] = 1.0
        elif (deviation := logs[alike].std(ddof=1)) > 1e-12:
            scores[alike] = (logs[alike] - logs[alike].mean()) / deviation
    return scores


def highest(scores: Vector, count: int) -> Indices:
    """Return the places, in order, of at most `count` scores. Of tied ones the first are taken."""
    fractions, exponents = np.frexp(scores)
    rounded = np.ldexp(np.rint(fractions * 2**_BITS), exponents - _BITS)
    best = np.argsort(-rounded, kind="stable")[:count]
    return np.sort(best[~np.isnan(scores[best])])

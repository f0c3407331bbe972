"""The joint least-squares fit of every column on the same covariates, with an intercept."""

import numpy as np
import scipy.linalg

from eigenstream.blocks import EPSILON, Matrix, Vector
from eigenstream.prepare.covariate_moments import CovariateMoments


def least_squares(moments: CovariateMoments) -> tuple[Matrix, Vector, int]:
    """Return B that solves (ZᵀZ)B = ZᵀX, each column's residual sum of squares, and Z's rank.

    Indicators sum to the intercept, so ZᵀZ is singular. Every solution has the same residuals, and
    this is the shortest once the terms are scaled alike.
    """
    squares, count = moments.scatter.diagonal(), moments.columns.count
    varies = squares > count * (4 * EPSILON * moments.means) ** 2
    factors = np.divide(1, np.sqrt(np.abs(squares)), out=np.zeros(len(squares)), where=varies)
    values, vectors = scipy.linalg.eigh(moments.scatter * np.outer(factors, factors))
    kept = values > 1e3 * EPSILON * len(values)
    whitening = factors[:, None] * vectors[:, kept] / np.sqrt(values[kept])
    explained = whitening.T @ moments.cross
    residuals = moments.columns.squares - np.einsum("ij,ij->j", explained, explained)
    return whitening @ explained, np.maximum(residuals, 0), int(kept.sum())

"""Wide data, and the independent answers for it."""

import numpy as np
import scipy.sparse

from tests.support.reference import normal


def falling(n=60, d=400, seed=0):
    """Return rows whose columns' variances fall slowly."""
    return normal(n, d, seed=seed) / np.arange(1, d + 1) ** 0.25


def sparse_counts(n, d, per_row, seed=0):
    """Return a CSR matrix of small counts, whose early columns are the fuller."""
    rng = np.random.default_rng(seed)
    rows, columns = np.arange(n).repeat(per_row), (d * rng.random(n * per_row) ** 2).astype(int)
    return scipy.sparse.csr_array((rng.integers(1, 5, len(rows)), (rows, columns)), shape=(n, d))


def by_svd(X, weights=None, center=True, standardize=False):
    """Return every variance and axis, from the SVD of the rows, repeated by their weights."""
    X = np.array(X.toarray() if scipy.sparse.issparse(X) else X, np.float64)
    X = X if weights is None else X.repeat(weights, axis=0)
    centred = X - X[0]
    centred -= centred.mean(axis=0)
    deviations = centred.std(axis=0, ddof=1)
    scale = np.where(deviations > 0, deviations, 1) if standardize else 1
    _, values, axes = np.linalg.svd((centred if center else X) / scale, full_matrices=False)
    return values**2 / (len(X) - 1), axes


def assert_solves(model, X, weights=None):
    """A fit by "gram" is exact, and one by "krylov" is good to 1e-10 and within its bound."""
    variances, axes = by_svd(X, weights, model.center, model.standardize)
    k, exact = model.n_components_, model.solver_ == "gram"
    found, rounding = model.explained_variance_, 1e-12 * variances[0]
    np.testing.assert_allclose(found, variances[:k], rtol=0 if exact else 1e-10, atol=rounding)
    assert np.abs(found - variances[:k]).max() <= model.error_bound_ + rounding
    np.testing.assert_allclose(model.explained_variance_ratio_, found / variances.sum(), rtol=1e-9)
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(k), atol=1e-12)
    real = variances[:k] > 1e-9 * variances[0]
    cosines = np.abs(np.sum(model.components_ * axes[:k], axis=1))[real]
    np.testing.assert_allclose(cosines, 1, atol=1e-10 if exact else 1e-8)

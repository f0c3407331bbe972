"""A few components of short data are found by iteration, and are as exact as any."""

import pickle

import numpy as np
import pytest

import eigenstream as es
from eigenstream.methods import low_rank
from tests.support.reference import assert_same_up_to_sign, normal
from tests.support.strategies import with_variances
from tests.support.wide import by_svd

types = pytest.mark.parametrize("dtype", ["f4", "f8"])


@pytest.fixture
def answers(monkeypatch):
    """Let small data iterate, and list whether each iteration converged."""
    lanczos, converged = low_rank.lanczos, []

    def watched(*arguments):
        found = lanczos(*arguments)
        converged.append(found.converged)
        return found

    monkeypatch.setattr(low_rank, "lanczos", watched)
    monkeypatch.setattr(low_rank, "_ROWS_FOR_A_VECTOR", 0.25)
    return converged


def short(dtype):
    return (normal(120, 300) / np.arange(1, 301) + 5).astype(dtype)


@types
@pytest.mark.parametrize("how", [{}, {"center": False}, {"standardize": True}])
def test_equals_the_svd(answers, dtype, how):
    X, weights = short(dtype), 1 + np.arange(120) % 3
    X[:, 7] = 2
    model = es.PCA(4, **how).fit(X, sample_weight=weights)
    variances, axes = by_svd(X, weights, **how)
    assert (answers, model.solver_, model.n_passes_) == ([True], "covariance", 1)
    np.testing.assert_allclose(model.explained_variance_, variances[:4], 0, 1e-13 * variances[0])
    np.testing.assert_allclose(model.explained_variance_ratio_[0], variances[0] / variances.sum())
    assert_same_up_to_sign(model.components_.T, axes[:4].T, 1e-10)
    share = np.linalg.norm(variances[:4]) / np.linalg.norm(variances)
    assert model.information_ratio_ == pytest.approx(share, rel=1e-12)


@types
def test_the_model_goes_on_learning_and_holds_no_row_of_its_input(answers, dtype):
    X = short(dtype)
    first = X[:100].copy()
    model, expected = es.PCA(3).fit(first), by_svd(X)[0][:3]
    stored = pickle.dumps(model)
    assert first[1].tobytes()[:64] not in stored
    first[:] = 0
    merged = pickle.loads(stored).merge(es.PCA(3).fit(X[100:]))
    for found in (merged, model.partial_fit(X[100:])):
        np.testing.assert_allclose(found.explained_variance_, expected, rtol=1e-12)


@types
def test_more_ties_than_a_block_has_vectors(answers, dtype):
    X = with_variances(np.r_[[2] * 11, 1 / np.arange(1, 100), [0] * 190], 120).astype(dtype)
    np.testing.assert_allclose(es.PCA(12).fit(X).explained_variance_, by_svd(X)[0][:12], 1e-12)
    assert answers


@types
def test_it_gives_way_to_the_product_on_noise(answers, monkeypatch, dtype):
    monkeypatch.setattr(low_rank, "_ROWS_FOR_A_VECTOR", 2)
    X = normal(230, 400).astype(dtype)
    np.testing.assert_allclose(es.PCA(3).fit(X).explained_variance_, by_svd(X)[0][:3], 1e-12)
    assert answers and not any(answers)

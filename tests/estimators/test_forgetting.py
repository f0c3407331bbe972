"""forget, half_life and window."""

import numpy as np
import pytest
from sklearn.base import clone

import eigenstream as es
from tests.support.reference import blobs, normal

MODELS = [
    es.PCA(3),
    es.PCA(3, center=False, standardize=True, whiten=True),
    es.PCA("mle", whiten=True),
    es.PCA(3, solver="sketch", whiten=True),
    es.LDA(shrinkage="auto"),
    es.QDA(shrinkage="auto"),
    es.CCA(shrinkage="auto"),
    es.PLSSVD(standardize=True),
    es.TICA(),
    es.KernelPCA(2, landmarks=blobs(20, 9)[0][:, :5]),
]
every_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)


def rows_for(model):
    X, y = blobs(300, 9)
    return X[:, :5], X[:, 5:] if isinstance(model, es.CCA | es.PLSSVD) else y


def results(model):
    X = rows_for(model)[0]
    return model.predict_log_proba(X) if hasattr(model, "predict") else model.transform(X)


@every_model
def test_forgetting_alone_changes_no_result_however_long_it_goes_on(model):
    model = clone(model).fit(*rows_for(model))
    before = results(model)
    for factor in (0.001, 1e-100, 1e-100, 1e-300):
        np.testing.assert_allclose(results(model.forget(factor)), before, rtol=0, atol=1e-9)


@pytest.mark.parametrize(("width", "solver"), [(6, "auto"), (200, "auto"), (6, "sketch")])
def test_variances_after_forgetting_are_those_of_reliability_weights(width, solver):
    X, repeats = normal(60, width) + 5, np.arange(60) % 3 + 1
    model = es.PCA(3, solver=solver).fit(X[:20], sample_weight=repeats[:20]).forget(0.25)
    model.partial_fit(X[20:40], sample_weight=repeats[20:40]).forget(0.5)
    model = model.merge(clone(model).fit(X[40:], sample_weight=repeats[40:]))
    factors = np.repeat([0.125, 0.5, 1], 20)
    expected = np.linalg.eigvalsh(np.cov(X.T, fweights=repeats, aweights=factors))[::-1][:3]
    np.testing.assert_allclose(model.explained_variance_, expected, rtol=1e-12)
    rows = (repeats @ factors) ** 2 / (repeats @ factors**2)
    np.testing.assert_allclose(model.explained_variance_error_, expected * np.sqrt(2 / rows))


def test_one_row_has_no_variance_whatever_is_forgotten():
    model = es.PCA(1).partial_fit(normal(1, 3)).forget(0.3)
    with pytest.raises(es.InputError, match="more than 1 sample"):
        model.transform(normal(1, 3))


def test_a_row_after_a_long_pause_has_a_variance():
    model = es.PCA(1).fit([[0.0], [2.0]]).forget(1e-30).partial_fit([[4.0]])
    # Half the mean squared distance of the new row from the old ones.
    np.testing.assert_allclose(model.explained_variance_, [5.0])


def test_a_class_that_no_longer_comes_keeps_its_covariance():
    X, y = blobs()
    model = es.QDA().fit(X, y)
    before = model.covariance_[0]
    for _ in range(5):
        model.forget(1e-100).partial_fit(X[y > 0], y[y > 0])
    np.testing.assert_allclose(model.covariance_[0], before, rtol=1e-12)


def test_a_comparison_does_not_change_when_one_side_forgets():
    a, b = es.accumulate(normal(200, 4)), es.accumulate(2 * normal(300, 4, seed=1) + 1)
    assert str(es.compare(1e-6 * a, b)) == str(es.compare(a, b))

"""The solver "sketch"."""

import pickle
from functools import reduce

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import eigenstream as es
from tests.support.reference import assert_same_pca, normal
from tests.support.wide import by_svd, falling


@st.composite
def streams(draw):
    """Return rows, their weights, and the places to cut them at."""
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    n, d = draw(st.integers(80, 300)), draw(st.integers(40, 130))
    X = rng.normal(size=(n, d)) / np.arange(1, d + 1) ** draw(st.sampled_from([0, 0.3, 1, 3]))
    X *= rng.random((n, d)) < draw(st.sampled_from([1, 0.1]))
    if draw(st.booleans()):
        # The strongest direction comes last, a little in each row, which defeats plain truncation.
        X[: n // 3] *= 10
        X[n // 3 :, -1] = 9 * rng.choice([-1, 1], n - n // 3)
    X[:, 0] += draw(st.sampled_from([0, 1e8]))
    weights = rng.integers(0, 4, n) if draw(st.booleans()) else np.ones(n, int)
    return X, weights, sorted(draw(st.lists(st.integers(0, n), max_size=6)))


@given(
    streams(),
    st.integers(1, 4),
    st.sampled_from([np.asarray, scipy.sparse.csr_array]),
    st.sampled_from([{}, {}, {"center": False}, {"standardize": True}]),
    st.booleans(),
)
def test_the_bound_holds_and_is_no_looser_than_frequent_directions(stream, k, form, how, merging):
    X, weights, cuts = stream
    if "center" in how:
        X = X - X[:, :1].mean() + 1
    models = [es.PCA(k, solver="sketch", **how)]
    for rows, own in zip(np.split(X, cuts), np.split(weights, cuts), strict=True):
        models[-1].partial_fit(form(rows), sample_weight=own)
        models += [es.PCA(k, solver="sketch", **how)] * merging
    model = reduce(es.PCA.merge, models)
    variances, size = by_svd(X, weights, **how)[0], 2 * k + 32
    rounding, short = 1e-11 * variances[0], variances[:k] - model.explained_variance_
    assert (short >= -rounding).all()
    assert (short <= model.error_bound_ + rounding).all()
    if "standardize" not in how:
        promised = min(variances[j:].sum() / (size - j) for j in range(size))
        assert model.error_bound_ <= promised + rounding
    assert model.n_samples_seen_ == weights.sum()


def test_data_of_low_rank_comes_out_exactly():
    X = normal(500, 6) @ normal(6, 300, seed=1) + 1e4
    model = es.PCA(4, solver="sketch").fit(iter(np.array_split(X, 30)))
    assert_same_pca(model, X)
    assert (model.solver_, model.n_passes_) == ("sketch", 1)
    assert model.error_bound_ < 1e-12 * model.explained_variance_[0]


@pytest.mark.parametrize("standardize", [False, True])
def test_a_signal_survives_much_noise(standardize):
    X = 0.3 * normal(600, 3) @ normal(3, 1500, seed=1) + normal(600, 1500, seed=2)
    X *= np.geomspace(1, 1e6 if standardize else 1, 1500)
    model = es.PCA(3, solver="sketch", standardize=standardize).fit(X)
    variances, axes = by_svd(X, standardize=standardize)
    np.testing.assert_allclose(model.explained_variance_, variances[:3], rtol=0.01)
    assert np.linalg.svd(model.components_ @ axes[:3].T)[1].min() > 0.99
    assert model.error_bound_ < variances[2]


def test_forgetting_is_the_same_as_lighter_weights():
    X = normal(300, 5) @ normal(5, 200, seed=1)
    model = es.PCA(3, solver="sketch").fit(X[:200]).forget(0.25).partial_fit(X[200:])
    expected = es.PCA(3).fit(X, sample_weight=np.repeat([0.25, 1], [200, 100]))
    np.testing.assert_allclose(model.transform(X), expected.transform(X), atol=1e-9)
    assert model.n_samples_seen_ == 150


def test_a_stored_model_goes_on_learning():
    X = falling(300)
    model = es.PCA(3, solver="sketch").fit(X[:200])
    model.save("model.npz")
    others = es.load("model.npz"), pickle.loads(pickle.dumps(model))
    saved, pickled, model = (it.partial_fit(X[200:]) for it in (*others, model))
    np.testing.assert_array_equal(saved.components_, pickled.components_)
    assert saved.error_bound_ == pickled.error_bound_ > 0
    # A stored sketch is turned, so that it holds no row. That changes its last bits alone.
    np.testing.assert_allclose(saved.components_, model.components_, rtol=0, atol=1e-13)
    assert saved.error_bound_ == pytest.approx(model.error_bound_, rel=1e-13)


def test_gaps_are_treated_as_covariance_treats_them():
    X = normal(200, 3) @ normal(3, 90, seed=1)
    X[:, 4] = X[7, 9] = np.nan
    for missing in ("drop", "mean"):
        with pytest.warns(es.EigenstreamWarning):
            model, plain = (
                es.PCA(2, solver=it, missing=missing).fit(X) for it in ("sketch", "covariance")
            )
        np.testing.assert_allclose(model.transform(X), plain.transform(X), atol=1e-9)
        assert model.n_passes_ == plain.n_passes_ == 1 + (missing == "mean")


def test_what_is_refused_leaves_the_model_as_it_was():
    X = falling(100)
    model = es.PCA(3, solver="sketch").fit(X)
    before, bad = model.components_, X.copy()
    bad[-1, 2] = np.nan
    for attempt, message in [
        (lambda: model.partial_fit(bad), "row 99, column 2"),
        (lambda: model.partial_fit(X[:, 1:]), "399 features"),
        (lambda: model.partial_fit(np.sign(X) * 1e154), "overflows"),
        (lambda: model.merge(es.PCA(3).fit(X)), "same solver"),
        (lambda: es.PCA(3).fit(X).merge(model), "same solver"),
        (lambda: model.merge(es.PCA(3, solver="sketch").fit(X[:, 1:])), "399"),
        (lambda: model.merge(es.PCA(3, solver="sketch", standardize=True).fit(X)), "standardize"),
        (lambda: model.moments_, "no d×d sums"),
        (lambda: model.forget(0), "out of range"),
        (lambda: model.set_params(n_components=50).partial_fit(X), "38 rows"),
        (lambda: model.set_params(solver="covariance").partial_fit(X), "Set it back"),
    ]:
        with pytest.raises(es.InputError, match=message):
            attempt()
    assert model.components_ is before

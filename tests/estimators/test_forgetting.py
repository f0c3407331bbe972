"""forget, half_life, window and solve_every."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone

import eigenstream as es
from eigenstream.moments.sums import Sums
from tests.support.reference import assert_same_lda, assert_same_pca, blobs, normal

pytestmark = pytest.mark.usefixtures("one_blas_thread")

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


def assert_as_pandas(model, X, half_life):
    recent = pd.DataFrame(X).ewm(halflife=half_life)
    np.testing.assert_allclose(model.mean_, recent.mean().iloc[-1], rtol=1e-11)
    expected = recent.cov().iloc[-X.shape[1] :]
    np.testing.assert_allclose(model.get_covariance(), expected, rtol=0, atol=1e-11)


@pytest.mark.parametrize("half_life", [0.5, 7, 300, 1e9])
def test_a_half_life_gives_what_pandas_does_from_any_source_in_any_batches(half_life):
    X = normal(900, 3) + np.linspace(2, 5, 900)[:, None]
    model, batches = es.PCA(half_life=half_life), np.split(X, [0, 1, 2, 50, 50, 600])
    np.savetxt("X.csv", X, delimiter=",")
    np.save("rest.npy", X[50:])
    for source in (X, iter(batches), "X.csv", da.from_array(X, 70), scipy.sparse.csr_array(X)):
        assert_as_pandas(clone(model).fit(source), X, half_life)
    assert_as_pandas(clone(model).partial_fit(X[:50]).partial_fit("rest.npy"), X, half_life)
    assert_as_pandas(clone(model).fit(X[:850]).merge(clone(model).fit(X[850:])), X, half_life)
    for batch in batches:
        model.partial_fit(batch)
    assert model.n_samples_seen_ == pytest.approx((0.5 ** (np.arange(900) / half_life)).sum())
    assert_as_pandas(model, X, half_life)


@pytest.mark.parametrize(("width", "solver"), [(5, "auto"), (200, "auto"), (5, "sketch")])
def test_a_half_life_counts_the_rows_that_are_kept_and_multiplies_their_weights(width, solver):
    X, repeats = normal(60, width), np.arange(60) % 4
    X[5, 0] = np.nan
    model = es.PCA(3, half_life=9, missing="drop", solver=solver)
    with pytest.warns(es.EigenstreamWarning, match="gaps"):
        model.fit(X[:20], sample_weight=repeats[:20])
    model.partial_fit(X[20:], sample_weight=repeats[20:])
    kept = (repeats > 0) & ~np.isnan(X[:, 0])
    factors = 0.5 ** (np.arange(kept.sum())[::-1] / 9)
    expected = np.linalg.eigvalsh(np.cov(X[kept].T, fweights=repeats[kept], aweights=factors))
    np.testing.assert_allclose(model.explained_variance_, expected[::-1][:3], rtol=1e-11)


def test_a_wild_row_fades_away():
    X = normal(3000, 3)
    wild = np.vstack([np.full(3, 1e40), X])
    assert_as_pandas(es.PCA(half_life=5).fit(wild), X, 5)


def test_a_new_half_life_holds_for_the_later_rows():
    X = normal(40, 3)
    model = es.PCA().partial_fit(X[:30]).set_params(half_life=4).partial_fit(X[30:])
    factors = 0.5 ** (np.minimum(np.arange(40)[::-1], 10) / 4)
    np.testing.assert_allclose(model.moments_.covariance, np.cov(X.T, aweights=factors))


@every_model
def test_each_model_on_sums_has_a_half_life_and_a_window(model):
    batches = list(zip(*(np.split(part, 5) for part in rows_for(model)), strict=True))
    decaying, sliding = clone(model).set_params(half_life=80), clone(model).set_params(window=2)
    for batch in batches:
        decaying.partial_fit(*batch)
        sliding.partial_fit(*batch)
    at_once = results(clone(decaying).fit(iter(batches)))
    np.testing.assert_allclose(results(decaying), at_once, atol=1e-9)
    assert not np.allclose(at_once, results(clone(model).fit(iter(batches))), atol=1e-3)
    if not isinstance(model, es.KernelPCA):  # Its gamma comes from the first batch.
        last = clone(model).fit(iter(batches[-2:]))
        np.testing.assert_allclose(results(sliding), results(last), atol=1e-9)


@pytest.mark.parametrize("width", [4, 150])
@pytest.mark.parametrize("length", [1, 3])
def test_a_window_is_its_last_calls_and_a_wild_one_leaves_no_trace(length, width):
    batches = np.split(normal(120, width), 10)
    batches[1] = batches[1] * 1e100
    model = es.PCA(2, window=length).fit(batches[0])
    for i in range(1, 10):
        model.partial_fit(batches[i]).save("model.npz", overwrite=True)
        model = [model, es.load("model.npz"), pickle.loads(pickle.dumps(model))][i % 3]
        if i > length:
            assert_same_pca(model, np.vstack(batches[i + 1 - length : i + 1]))


@pytest.mark.parametrize("length", [2, 5, 16])
def test_a_step_of_a_window_takes_a_few_merges_at_any_length(length, monkeypatch):
    merges, add = [], Sums.__add__
    counting = lambda a, b: merges.append(a.rows and b.rows) or add(a, b)  # noqa: E731
    monkeypatch.setattr(Sums, "__add__", counting)
    X, model = normal(200, 2), es.PCA(window=length)
    for stop in range(4, 201, 4):
        merges.clear()
        model.partial_fit(X[stop - 4 : stop])
        assert np.count_nonzero(merges) <= 4
        assert_same_pca(model, X[max(stop - 4 * length, 0) : stop])


def test_a_class_leaves_a_window_with_its_last_row():
    X, y = blobs()
    model = es.LDA(window=2).fit(X, y)
    for _ in range(2):
        model.partial_fit(X[y > 0], y[y > 0])
    assert_same_lda(model, np.tile(X[y > 0], (2, 1)), np.tile(y[y > 0], 2))


def test_a_window_can_be_set_changed_and_taken_off():
    X, model = normal(80, 3), es.PCA(2)
    starts = [0, 0, 0, 0, 30, 30, 30, 30]
    for i, length in enumerate([None, None, 2, 5, 2, 3, None, None]):
        model.set_params(window=length).partial_fit(X[10 * i : 10 * i + 10])
        assert_same_pca(model, X[starts[i] : 10 * i + 10])


def test_a_window_that_the_budget_cannot_hold_is_refused_at_the_start():
    X = normal(20, 100)
    with es.options(memory="50MB"):
        for learn in ("fit", "partial_fit"):
            with pytest.raises(es.InputError, match=r'memory="165MB".*window=298,'):
                getattr(es.PCA(2, window=1000), learn)(X)
        es.PCA(2, window=298).partial_fit(X)


def test_what_a_window_cannot_do_is_refused():
    X = normal(50, 3)
    model = es.PCA(window=2).fit(X)
    moved = es.PCA().fit_moments(model.moments_).partial_fit(X)
    for refused, reason in [
        (lambda: model.moments_ - es.accumulate(X[:5]), "may have left"),
        (lambda: moved.moments_ - es.accumulate(X[:5]), "may have left"),
        (lambda: model.merge(model), "cannot merge"),
        (lambda: es.PCA().fit(X).merge(model), "cannot merge"),
        (lambda: es.PCA().fit(X).merge(es.PCA(half_life=9).fit(X)), "half_life=None and"),
        (lambda: es.PCA(window=2, half_life=5).fit(X), "Give one of them"),
        (lambda: es.PCA(1, half_life=5, solver="gram").fit(X), "keeps no sums"),
        *[(lambda n=n: es.PCA(window=n).fit(X), "whole number") for n in (0, 1.5, True, "2")],
        *[(lambda h=h: es.PCA(half_life=h).fit(X), "above 0") for h in (0, np.nan, np.inf, "2")],
    ]:
        with pytest.raises(es.InputError, match=reason):
            refused()


def test_results_come_from_the_last_solve_until_enough_rows_have_come():
    X, y = blobs()
    model = es.LDA(solve_every=100).partial_fit(X[:10], y[:10]).partial_fit(X[10:50], y[10:50])
    assert_same_lda(model, X[:50], y[:50])
    model.partial_fit(X[50:100], y[50:100]).forget(1).save("lda.npz")
    model = es.load("lda.npz").partial_fit(X[100:149], y[100:149])
    assert model.n_samples_seen_ == 149
    assert_same_lda(model, X[:50], y[:50])
    earlier = es.LDA().fit(X[:50], y[:50])
    np.testing.assert_allclose(model.mahalanobis(X), earlier.mahalanobis(X))
    np.testing.assert_allclose(model.means_, earlier.means_)
    assert_same_lda(model.partial_fit(X[149:150], y[149:150]), X[:150], y[:150])


def test_a_new_class_or_parameter_does_not_wait_for_solve_every():
    X, y = blobs()
    model = es.LDA(solve_every=10**6).fit(X[y < 2], y[y < 2])
    assert_same_lda(model.partial_fit(X[y == 2], y[y == 2]), X, y)
    assert model.set_params(n_components=1).partial_fit(X[:1], y[:1]).n_components_ == 1


@pytest.mark.slow
def test_a_half_life_keeps_the_order_of_the_rows_on_a_cluster(client):
    X = normal(900, 3) + np.linspace(2, 5, 900)[:, None]
    assert_as_pandas(es.PCA(half_life=100).fit(da.from_array(X, (70, 3))), X, 100)

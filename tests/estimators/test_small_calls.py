"""The short path of small calls, and the solve that starts from the last, change only speed."""

import pickle
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eigenstream as es
from eigenstream.methods import warm_start
from tests.support.reference import assert_same_up_to_sign, blobs, normal

pytestmark = pytest.mark.usefixtures("one_blas_thread")

X, y = blobs()
WIDTH, K = 192, 6


def learning(model, rows=X, labels=None):
    """Return a model that has had enough batches for the next to take the short path."""
    model.partial_fit(rows, labels).moments_  # noqa: B018
    return model.partial_fit(rows[:5], None if labels is None else labels[:5])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("mean", [0, 1e4])
def test_an_array_gives_what_a_list_of_its_rows_does(dtype, mean):
    rows = (X + mean).astype(dtype)
    short, usual = es.PCA(3).fit(rows), es.PCA(3).fit(es.open(rows))
    for start in range(0, 60, 7):
        short.partial_fit(rows[start : start + 7])
        usual.partial_fit(es.open(rows[start : start + 7]))
        assert_allclose(short.explained_variance_, usual.explained_variance_, rtol=1e-13)
    assert_array_equal(short.transform(rows[:3]), short.transform(es.open(rows[:3])), strict=True)
    lda = es.LDA().fit(rows, y)
    for method in (lda.predict, lda.predict_proba, lda.mahalanobis):
        assert_array_equal(method(rows[:3]), method(es.open(rows[:3])), strict=True)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("wild", [0, 1, 250], ids=["first", "unsampled", "in a batch"])
def test_a_wild_row_and_a_large_mean_cost_no_digits(wild, order):
    rows = normal(260, 4)
    rows[wild, 0], rows[:, 3] = 1e6, 0.1
    rows = np.asarray(rows + 1e9, order=order)
    model = es.PCA(2).fit(rows[:200])
    for batch in np.split(rows[200:], 6):
        model.partial_fit(batch).transform(batch)
    exact = np.cov((rows - 1e9).T)
    sizes = np.sqrt(np.outer(exact.diagonal(), exact.diagonal()))[:3, :3]
    found = model.moments_.covariance
    assert_allclose(found[:3, :3] / sizes, exact[:3, :3] / sizes, rtol=0, atol=1e-14)
    assert not found[3].any()


@pytest.mark.parametrize(
    ("value", "cause"),
    [(np.nan, "row 1, column 2"), (np.inf, "row 1, column 2"), (1e200, "overflow")],
)
def test_a_bad_batch_is_refused_as_on_the_usual_path(value, cause):
    bad, model, lda = X[:3].copy(), learning(es.PCA(2)), learning(es.LDA(), X, y)
    bad[1, 2] = value
    calls = [model.partial_fit, es.PCA(1).fit, lambda rows: lda.partial_fit(rows, y[:3])]
    for call in calls + [model.transform, lda.predict] * (cause != "overflow"):
        with pytest.raises(es.InputError, match=cause):
            call(bad if call != calls[1] else np.r_[bad, X])
    with pytest.raises(es.InputError, match="features"):
        model.partial_fit(X[:3, :2])
    assert model.n_samples_seen_ == lda.n_samples_seen_ == len(X) + 5


def test_what_changes_between_batches_is_noticed():
    model = learning(es.PCA(2))
    assert model.set_params(n_components=3).partial_fit(X[:2]).n_components_ == 3
    merged = learning(es.PCA(2)).set_params(n_components=3).merge(es.PCA())
    assert merged.set_params(n_components=2).partial_fit(X[:2]).n_components_ == 2
    batch = X[:4].copy()
    model.partial_fit(batch)
    batch[:] = 0
    assert_allclose(model.mean_, np.r_[X, X[:5], X[:2], X[:4]].mean(axis=0))
    priors = np.full(len(set(y)), 1 / len(set(y)))
    lda = learning(es.LDA(priors=priors), X, y)
    priors[:2] = priors[0] * 1.5, priors[1] / 2
    assert_allclose(lda.partial_fit(X[:2], y[:2]).priors_, priors)
    assert 99 in learning(es.LDA(), X, y).partial_fit(X[:1], np.array([99])).classes_


@cache
def stream(power):
    """Return rows whose variances fall as a power of their rank."""
    axes = np.linalg.qr(normal(WIDTH, WIDTH, seed=1)).Q
    return normal(3000, WIDTH) * np.sqrt(1 / np.arange(1, WIDTH + 1) ** power) @ axes + 100


def assert_exact(model, rows):
    matrix = np.corrcoef(rows.T) if model.standardize else np.cov(rows.T)
    values, vectors = np.linalg.eigh(matrix)
    assert_allclose(model.explained_variance_, values[: -K - 1 : -1], rtol=1e-11)
    assert_same_up_to_sign(model.components_.T, vectors[:, : -K - 1 : -1], atol=1e-9)
    ratio = np.linalg.norm(values[-K:]) / np.linalg.norm(values)
    assert model.information_ratio_ == pytest.approx(ratio, rel=1e-10)


@pytest.fixture
def corrected(monkeypatch):
    """Whether each solve that began from the last one ended in a proof."""
    outcomes, correct = [], warm_start._corrected

    def noting(*arguments):
        outcomes.append((found := correct(*arguments)) is not None)
        return found

    monkeypatch.setattr(warm_start, "_corrected", noting)
    return outcomes


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("power", [1, 0], ids=["falling", "flat"])
def test_each_solve_of_a_stream_is_exact(power, standardize, corrected):
    rows = stream(power)
    model = es.PCA(K, standardize=standardize).partial_fit(rows[:2900])
    for stop in range(2910, 3001, 10):
        assert_exact(model.partial_fit(rows[stop - 10 : stop]), rows[:stop])
    assert sum(corrected) >= 6 if power else len(corrected) <= 3
    assert len(pickle.dumps(model)) < 1.2 * 8 * WIDTH**2


@pytest.mark.parametrize("size", [0.1, 0.17, 0.3, 50])
def test_a_direction_that_rises_from_nowhere_is_not_missed(size, corrected):
    """It is exactly an eigenvector, so no correction of the last answer leads to it."""
    rows = stream(1)
    model = es.PCA(K).partial_fit(rows[:-30])
    for batch in np.split(rows[-30:], 3):
        model.partial_fit(batch).transform(batch)
    weakest = np.linalg.eigh(np.cov(rows.T))[1][:, 0] * np.sqrt(size * len(rows) / 2)
    batch = rows.mean(axis=0) + np.array([weakest, -weakest])
    assert corrected[-1]
    assert_exact(model.partial_fit(batch), np.r_[rows, batch])

"""partial_fit, merge, forget, save and load."""

import copy
import pickle

import numpy as np
import pytest

import eigenstream as es
from tests.support.reference import assert_same_lda, assert_same_pca, blobs


def test_rows_that_wait_count_in_every_result_copy_and_file():
    X, y = blobs()
    model, buffer = es.LDA(), np.empty((6, 6))
    for at in range(0, 600, 6):
        buffer[:] = X[at : at + 6]
        model.partial_fit(buffer, y[at : at + 6])
    buffer[:] = 0
    assert model.n_samples_seen_ == 600
    twin = pickle.loads(pickle.dumps(model))
    model.save("model.npz")
    for same in (twin, es.load("model.npz"), es.LDA().merge(model), model):
        assert_same_lda(same, X, y)


def test_results_between_batches_leave_the_stream_as_it_was():
    X, _ = blobs(n=30_000)
    model = es.PCA(2)
    for stop in (10, 20, 5000, 9000, 9001, 30_000):
        model.partial_fit(X[model.n_samples_seen_ if stop > 10 else 0 : stop])
        before = dict(vars(model))
        assert_same_pca(model, X[:stop])
        assert vars(model) == before


def test_fit_starts_afresh_and_partial_fit_goes_on_from_any_source():
    X, _ = blobs()
    np.save("more.npy", X[200:400])
    model = es.PCA(2).fit(X * 9).fit(X[:200]).partial_fit("more.npy")
    assert_same_pca(model.partial_fit(iter([X[400:500], X[500:]])), X)


def test_a_merge_is_a_new_model():
    X, _ = blobs()
    first, second = es.PCA(2).fit(X[:100]), es.PCA(2).fit(X[100:])
    assert_same_pca(first.merge(second), X)
    assert_same_pca(first, X[:100])
    assert_same_pca(second, X[100:])


def test_a_copy_learns_on_its_own():
    X, _ = blobs()
    model = es.PCA(2).partial_fit(X[:100])
    assert_same_pca(copy.copy(model).partial_fit(X[100:]), X)
    assert_same_pca(model, X[:100])


def test_forgetting_is_weighing_earlier_rows_down():
    X, y = blobs()
    model = es.LDA().partial_fit(X[:200], y[:200])
    assert model.forget(0.5) is model
    model.partial_fit(X[200:], y[200:])
    assert model.n_samples_seen_ == 500
    twice = np.r_[:600, 200:600]
    assert_same_lda(model, X[twice], y[twice])


def test_a_loaded_model_has_its_parameters_and_goes_on_learning():
    X, y = blobs()
    es.LDA(np.int64(1), priors=[0.2, 0.3, 0.5], shrinkage=0.0).fit(X[:99], y[:99]).save("lda.npz")
    loaded = es.load("lda.npz")
    assert (loaded.n_components, loaded.priors) == (1, [0.2, 0.3, 0.5])
    assert_same_lda(loaded.set_params(priors=None).partial_fit(X[99:], y[99:]), X, y)


def test_new_parameters_wait_for_the_next_fit():
    X, _ = blobs()
    model = es.PCA(2).fit(X).set_params(n_components=4)
    model.save("pca.npz")
    assert model.n_components_ == es.load("pca.npz").n_components_ == 2
    assert model.fit_moments(model.moments_).n_components_ == 4


def test_saving_never_replaces_a_file_unless_asked():
    X, _ = blobs()
    es.PCA(1).fit(X).save("pca.npz")
    with pytest.raises(es.InputError, match=r"already exists.*overwrite=True"):
        es.PCA(2).fit(X).save("pca.npz")
    assert es.load("pca.npz").n_components_ == 1
    es.PCA(2).fit(X).save("pca.npz", overwrite=True)
    assert es.load("pca.npz").n_components_ == 2

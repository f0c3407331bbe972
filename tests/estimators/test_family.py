"""What `PCA` and `LDA` can do, each later method can."""

import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import dask.array as da
import numpy as np
import pytest
import zarr
from sklearn.base import clone

import eigenstream as es
from eigenstream.storage.checkpoint import Checkpoint
from tests.support.reference import blobs

MODELS = [es.QDA(), es.CCA(), es.PLSSVD(), es.PLSRegression(3), es.TICA(lag=3)]
MODELS += [es.PCA(3, rotation="varimax"), es.LDA(pca_components=3)]
pytestmark = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
CUTS = [100, 130, 420]


def rows_for(model, shift=0.0):
    """Return X and y in 64ths, so that adding 1e8 rounds nothing."""
    X, y = blobs(600, 9)
    X = np.round(64 * (X + np.roll(X, 3, axis=0) / 2)) / 64 + shift
    return X[:, :5], X[:, 5:] if hasattr(model, "prepare_y") else y


def parts(X, y):
    return list(zip(np.split(X, CUTS), np.split(y, CUTS), strict=True))


def at_once(model, X, y):
    """Fit in one call. For TICA the parts are then trajectories."""
    return clone(model).fit(np.split(X, CUTS) if isinstance(model, es.TICA) else X, y)


def results(model, X):
    return np.asarray(
        model.predict_log_proba(X) if hasattr(model, "classes_") else model.transform(X)
    )


def assert_same(ours, theirs, shift=0.0, atol=1e-9):
    X = rows_for(ours)[0]
    np.testing.assert_allclose(results(ours, X + shift), results(theirs, X), rtol=0, atol=atol)


def test_a_large_mean_in_any_batches_and_merge_order(model):
    expected, batches = at_once(model, *rows_for(model)), parts(*rows_for(model, 1e8))
    assert_same(clone(model).fit(iter(batches)), expected, 1e8)
    learner = clone(model)
    for X, y in batches:
        learner.partial_fit(X, y)
    assert_same(learner, expected, 1e8)
    fitted = [clone(model).partial_fit(X, y) for X, y in batches]
    for order in list(itertools.permutations(fitted))[::5]:
        assert_same(reduce(type(model).merge, order), expected, 1e8)


def test_saved_and_pickled_models_go_on_learning(model):
    X, y = rows_for(model, 1e8)
    *earlier, last = parts(X, y)
    first = clone(model).fit(iter(earlier))
    first.save("model.npz")
    for again in (es.load("model.npz"), pickle.loads(pickle.dumps(first))):
        np.testing.assert_array_equal(results(again, X), results(first, X))
        assert_same(again.partial_fit(*last), at_once(model, *rows_for(model)), 1e8)


def test_forgetting_is_weighting(model):
    X, y = rows_for(model)
    old, *new = batches = parts(X, y)
    learner = clone(model).forget(0.25).fit(*old).forget(0.25).partial_fit(iter(new))
    weights = np.where(np.arange(600) < CUTS[0], 0.25, 1)
    weighted = clone(model).fit(iter(batches), sample_weight=weights)
    # Scores of variance 1 follow the degrees of freedom, where forgetting and weighing differ.
    scale = 1.0
    if isinstance(model, es.CCA):
        scale = np.sqrt((525 - np.square(weights).sum() / 525) / 524)
    np.testing.assert_allclose(results(learner, X), scale * results(weighted, X), rtol=0, atol=1e-9)


def test_batches_from_several_threads_all_count(model):
    learner, batches = clone(model), parts(*rows_for(model)) * 4
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(learner.partial_fit, *zip(*batches, strict=True)))
    assert_same(learner, clone(model).fit(iter(batches)))


def test_whole_weights_are_repeated_trajectories_or_rows(model):
    batches = parts(*rows_for(model))
    weights = np.where(np.arange(600) < CUTS[0], 3, 1)
    weighted = clone(model).fit(iter(batches), sample_weight=weights)
    assert_same(weighted, clone(model).fit(iter(batches + batches[:1] * 2)))


def test_steps_and_gaps_are_those_of_rows_prepared_by_hand(model):
    X, y = rows_for(model)
    X[[3, 77], 1] = np.nan
    filled = np.where(np.isnan(X), np.nanmean(X, axis=0), X)[:, :4] * [1, 2, 3, 4]
    steps = es.Prepare(select=[0, 1, 2, 3], feature_weights=[1, 2, 3, 4, 5])
    clone(model).set_params(prepare=steps, missing="mean").fit(X, y).save("model.npz")
    expected = results(clone(model).fit(filled, y), filled)
    np.testing.assert_allclose(results(es.load("model.npz"), X), expected, atol=1e-9)


def test_single_precision_is_near(model):
    X, y = rows_for(model)
    single = clone(model).set_params(precision="single").fit(X.astype(np.float32), y)
    assert_same(single, clone(model).fit(X, y), atol=1e-3)


def test_a_refused_batch_leaves_the_model_as_it_was(model):
    X, y = rows_for(model)
    fitted, bad = clone(model).fit(X, y), X.copy()
    bad[590, 1] = np.inf
    for rows in (bad, X[:, :4]):
        with pytest.raises(es.InputError):
            fitted.partial_fit(rows, y)
    assert_same(fitted, clone(model).fit(X, y), atol=0)


def test_a_cluster_gives_the_same_with_lazy_results(model, client):
    X, y = rows_for(model, 1e8)
    zarr.create_array("X.zarr", data=X, chunks=(64, 5))
    stored, expected = es.open("X.zarr"), clone(model).fit(*rows_for(model))
    for rows in (stored, da.from_array(X, (110, 3))):
        fitted = clone(model).fit(rows, da.from_array(y, 77))
        assert_same(fitted, expected, 1e8)
    lazy = getattr(fitted, "predict_log_proba", getattr(fitted, "transform", None))(stored)
    assert isinstance(lazy, da.Array)
    np.testing.assert_allclose(lazy.compute(), results(fitted, X), atol=1e-12)


def test_a_checkpoint_is_resumed_and_refuses_other_data(model, monkeypatch):
    X, y = rows_for(model)
    zarr.create_array("X.zarr", data=X, chunks=(64, 5))
    save, loaded = Checkpoint.save, []

    def save_and_stop(checkpoint, key, value):
        save(checkpoint, key, value)
        raise KeyboardInterrupt

    with es.options(checkpoint="progress"):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Checkpoint, "save", save_and_stop)
            clone(model).fit("X.zarr", y)
        changed = X if isinstance(model, es.TICA | es.PCA) else "X.zarr"
        with pytest.raises(es.InputError, match="different"):
            clone(model).fit(changed, np.concatenate([y[:-2], y[-2:] + 1]))
        load = Checkpoint.load
        monkeypatch.setattr(Checkpoint, "load", lambda *a: loaded.append(load(*a)) or loaded[-1])
        resumed = clone(model).fit("X.zarr", y)
    assert loaded[0]["row"] > 0
    assert_same(resumed, clone(model).fit(X, y))


def test_the_scores_are_affine_and_no_output_replaces_an_input(model):
    X, y = rows_for(model)
    np.save("X.npy", X)
    fitted = clone(model).fit("X.npy", y)
    if hasattr(model, "transform"):
        W, b = fitted.affine()
        np.testing.assert_allclose(X @ W + b, fitted.transform(X), atol=1e-10)
    with pytest.raises(es.InputError, match=r"X\.npy"):
        fitted.save("X.npy", overwrite=True)

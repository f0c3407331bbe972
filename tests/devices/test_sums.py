"""Sums on a device, against two passes in NumPy and against scikit-learn."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eigenstream as es
from eigenstream.data.on_device import RowsOnDevice
from eigenstream.devices.base import Device
from eigenstream.products import device as products
from tests.support.devices import fetches, got, put, strict
from tests.support.reference import assert_same_lda, assert_same_pca, blobs, normal


def scatters(X, y, w):
    """Return each class's scatter, by two passes in the widest type."""
    X, found = X.astype(np.longdouble), []
    for label in np.unique(y):
        rows, weights = X[y == label], w[y == label]
        centred = rows - rows[0]
        centred -= weights @ centred / weights.sum()
        found.append((centred.T * weights) @ centred)
    return np.array(found, float)


def batches(device, size, *arrays):
    for at in range(0, len(arrays[0]), size):
        yield tuple(put(device, array[at : at + size]) for array in arrays)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("order", ["shuffled", "sorted", "drifting"])
def test_class_scatters_are_exact_far_from_zero(device, order, weighted, monkeypatch):
    monkeypatch.setattr(products, "_PANEL", 4)
    monkeypatch.setattr(products, "_GROUPS_AT_ONCE", 3)
    X, y = blobs(900, 10, 7)
    y = np.sort(y)[::-1] if order == "sorted" else y
    X = X + 1e8 + (1e3 * np.arange(900)[:, None] if order == "drifting" else 0)
    w = np.random.default_rng(1).choice([0, 0.5, 40], 900) if weighted else np.ones(900)
    expected = scatters(X[w > 0], y[w > 0], w[w > 0])
    for per_class in (False, True):
        given = put(device, w) if weighted else None
        moments = es.accumulate(batches(device, 37, X, y), sample_weight=given, per_class=per_class)
        sums, size = moments._sums, np.abs(expected).max()
        assert_allclose(sums.within, expected.sum(axis=0), rtol=0, atol=1e-13 * size)
        assert_allclose(sums.counts, np.bincount(y, w))
    assert_allclose(sums.class_scatters, expected, rtol=0, atol=1e-13 * size)


def test_a_first_row_far_from_the_rest_costs_no_accuracy(device):
    X = normal(4000, 3)
    X[0] = 1e6
    w = np.r_[1e-12, np.ones(3999)]
    found = es.accumulate(batches(device, 500, X), sample_weight=w)._sums.within
    assert_allclose(found, scatters(X, np.zeros(4000), w)[0], rtol=0, atol=1e-10)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "bool", "float32"])
def test_rows_of_any_type(device, dtype):
    X = (np.abs(normal(300, 5)) * 40 // 9).astype(dtype)
    assert_same_pca(es.PCA().fit(put(device, X)), X.astype(float))


def test_batches_stay_on_the_device_and_wait_once(device, monkeypatch):
    X, y = blobs()
    checks, all_finite = [], RowsOnDevice.all_finite
    monkeypatch.setattr(
        RowsOnDevice, "all_finite", lambda self: checks.append(1) or all_finite(self)
    )
    pca, lda = es.PCA(), es.LDA()
    with fetches(device) as shapes:
        for at in range(0, 600, 50):
            pca.partial_fit(put(device, X[at : at + 50]))
            lda.partial_fit(put(device, X[at : at + 50]), y[at : at + 50])
        assert pca.n_samples_seen_ == 600
    assert not shapes and len(checks) == 24
    assert_same_pca(pca, X)
    assert_same_lda(lda, X, y)


MODELS = {
    "PCA": lambda X, y, Y: es.PCA(3, whiten=True, standardize=True).fit(X),
    "rotated PCA": lambda X, y, Y: es.PCA(3, rotation="varimax").fit(X),
    "LDA": lambda X, y, Y: es.LDA().fit(X, y),
    "CCA": lambda X, y, Y: es.CCA().fit(X, Y),
    "PLSSVD": lambda X, y, Y: es.PLSSVD(standardize=True).fit(X, Y),
    "TICA": lambda X, y, Y: es.TICA(2, lag=3).fit(X),
    "TICA of two": lambda X, y, Y: es.TICA(2, lag=3).fit([X[:250, :], X[250:, :]]),
    "CCA by batches": lambda X, y, Y: es.CCA().fit(
        (X[part, :], Y[part, :]) for part in (slice(0, 250), slice(250, 600))
    ),
    "CCA in parts": lambda X, y, Y: (
        es.CCA().partial_fit(X[:250, :], Y[:250, :]).partial_fit(X[250:, :], Y[250:, :])
    ),
}


def two_inputs():
    X, y = blobs()
    X = X + np.cumsum(normal(600, 6, seed=1), axis=0) / 9
    return X, y, (X[:, :3] + normal(600, 3, seed=2)).astype(np.float32)


@pytest.mark.parametrize("name", MODELS)
def test_each_model_takes_no_rows_to_the_host(device, name):
    X, y, Y = two_inputs()
    expected = MODELS[name](X, y, Y).transform(X)
    with fetches(device) as shapes:
        scores = MODELS[name](put(device, X), y, put(device, Y)).transform(put(device, X))
    assert shapes and max(shape[0] for shape in shapes) <= 12
    assert_allclose(got(device, scores), expected, atol=1e-8)


@pytest.mark.parametrize("name", MODELS)
def test_each_model_is_sent_rows_from_the_host(device, name):
    X, y, Y = two_inputs()
    with es.options(device=device), fetches(device) as shapes:
        scores = MODELS[name](X, y, Y).transform(X)
    assert shapes
    assert_allclose(scores, MODELS[name](X, y, Y).transform(X), atol=1e-8)


@pytest.fixture
def quick_compiles():
    """JAX compiles each operation for each shape, which takes far longer than to run it."""
    config, name = pytest.importorskip("jax").config, "jax_disable_most_optimizations"
    before = config.read(name)
    config.update(name, True)
    yield
    config.update(name, before)


@pytest.mark.usefixtures("quick_compiles")
def test_jax_arrays_are_summed_where_they_are(jax_cpu):
    X, y = blobs(90, 3, 2)
    with fetches(jax_cpu) as shapes:
        lda = es.LDA().fit(put(jax_cpu, X), y)
        predicted = lda.predict(put(jax_cpu, X))
    assert max(shape[0] for shape in shapes) <= 3
    assert_same_lda(lda, X, y)
    assert_array_equal(got(jax_cpu, predicted), lda.predict(X))


def test_one_input_may_be_on_the_host(device):
    X, _, Y = two_inputs()
    found = es.CCA().fit(put(device, X), Y).correlations_
    assert_allclose(found, es.CCA().fit(X, Y).correlations_)


@pytest.mark.parametrize("model", [es.LDA, es.QDA])
@pytest.mark.parametrize("classes", [2, 4])
def test_a_classifier_decides_on_the_device(device, model, classes):
    X, y = blobs(classes=classes)
    rows, fitted = put(device, X), model().fit(put(device, X), put(device, 3 * y))
    for name in ("predict", "predict_proba", "predict_log_proba", "decision_function"):
        with fetches(device) as shapes:
            found = getattr(fitted, name)(rows)
        assert not shapes
        assert_allclose(got(device, found), getattr(model().fit(X, 3 * y), name)(X), atol=1e-8)
    assert fitted.score(rows, put(device, 3 * y)) == fitted.score(X, 3 * y)


def test_text_classes_come_back_in_numpy(device):
    X, y = blobs()
    names = np.array(["a", "b", "c"])[y]
    lda = es.LDA().partial_fit(put(device, X), names)
    with pytest.raises(es.InputError, match="mix text and numbers"):
        lda.partial_fit(put(device, X), y)
    assert_array_equal(lda.predict(put(device, X)), es.LDA().fit(X, names).predict(X))
    with pytest.warns(es.EigenstreamWarning, match="only in spelling"):
        lda.partial_fit(put(device, X[:1]), ["A"])


@pytest.mark.parametrize(
    "model",
    [
        es.PCA(2, prepare=es.Prepare(normalize="l2")),
        es.PCA(2, prepare=es.Prepare(scale="std", select=[0, 2, 3])),
        es.PCA(2, solver="gram"),
        es.KernelPCA(2, random_state=0),
    ],
    ids=repr,
)
def test_what_takes_the_host_is_right_and_comes_back(device, model):
    X = blobs(200)[0]
    expected = copy.deepcopy(model).fit(X).transform(X)
    assert_allclose(got(device, model.fit_transform(put(device, X))), expected, atol=1e-8)


def test_other_results_come_back_to_the_device(device):
    X = blobs()[0].astype(np.float32)
    pca = es.PCA(2).fit(X)
    scores = pca.transform(put(device, X))
    assert got(device, scores).dtype == np.float32
    expected = pca.inverse_transform(pca.transform(X))
    assert_allclose(got(device, pca.inverse_transform(scores)), expected, atol=1e-4)
    assert_allclose(got(device, pca.mahalanobis(put(device, X))), pca.mahalanobis(X))
    assert got(device, pca.transform(put(device, X[:0]))).shape == (0, 2)


@pytest.mark.parametrize("rows", [40, 400])
def test_short_and_wide_batches(device, rows):
    X = normal(rows, 1030 if rows == 40 else 150)
    expected = es.PCA(3).fit(X).explained_variance_
    assert_allclose(es.PCA(3).fit(put(device, X)).explained_variance_, expected)
    assert_allclose(es.PCA(3).fit(batches(device, 16, X)).explained_variance_, expected)
    mixed = es.PCA(3).partial_fit(X[:9]).partial_fit(put(device, X[9:30])).partial_fit(X[30:])
    assert_allclose(mixed.explained_variance_, expected)


@pytest.mark.parametrize(
    ("value", "words"), [(np.nan, "NaN"), (-np.inf, "infinite"), (1e200, "1e")]
)
def test_a_bad_value_is_placed_and_leaves_the_model_as_it_was(device, value, words):
    X = normal(100, 4)
    pca, bad = es.PCA().partial_fit(put(device, X)), X.copy()
    bad[17, 2] = value
    for call in (pca.partial_fit, es.PCA().fit, pca.transform):
        with pytest.raises(es.InputError, match=f"row 17, column 2 is {words}"):
            call(put(device, bad))
    with pytest.raises(es.InputError, match="overflows"):
        pca.partial_fit(put(device, X * 1e50), sample_weight=np.full(100, 1e300))
    assert_same_pca(pca, X)


def test_rows_with_gaps_are_dropped(device):
    X = normal(200, 4)
    X[150, 1] = np.nan
    with pytest.warns(es.EigenstreamWarning, match="1 of 200 rows"):
        pca = es.PCA(missing="drop").fit(batches(device, 50, X))
    assert_same_pca(pca, np.delete(X, 150, axis=0))
    assert np.isnan(got(device, pca.transform(put(device, X)))).any(axis=1).sum() == 1


def test_a_model_is_saved_merged_and_goes_on_as_any_other(device):
    X, y = blobs()
    lda = es.LDA().partial_fit(put(device, X[:200]), y[:200])
    lda.save("device.npz")
    es.LDA().partial_fit(X[:200], y[:200]).save("host.npz")
    assert sorted(np.load("device.npz")) == sorted(np.load("host.npz"))
    lda = es.LDA().partial_fit(put(device, X[:200]), y[:200])
    assert b"Device" not in pickle.dumps(lda)
    for model in (es.load("device.npz"), pickle.loads(pickle.dumps(lda)), copy.copy(lda)):
        assert_same_lda(model.partial_fit(put(device, X[200:]), y[200:]), X, y)
    assert_same_lda(lda.merge(es.LDA().partial_fit(put(device, X[200:]), y[200:])), X, y)
    assert lda.forget(0.5).n_samples_seen_ == 100


def test_a_reused_buffer_does_not_change_the_sums(device):
    X = normal(60, 1030)
    buffer = put(device, X[:20])

    def reusing():
        for at in range(0, 60, 20):
            buffer[...] = put(device, X[at : at + 20])
            yield buffer

    pca = es.PCA(3)
    for batch in reusing():
        pca.partial_fit(batch)
    for model in (pca, es.PCA(3).fit(reusing())):
        assert_allclose(model.explained_variance_, es.PCA(3).fit(X).explained_variance_)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_single_precision_holds_at_any_scale(device, scale):
    X = (normal(2000, 8) + 1000) * scale
    X[:, 3] = 5
    expected = np.cov(X.T) * 1999
    found = es.accumulate(put(device, X), precision="single")._sums.within
    assert 1e-12 < np.abs(found - expected).max() / expected.max() < 1e-5


@pytest.mark.parametrize("setting", ["high", "medium"])
def test_single_precision_is_never_tf32_nor_autocast(device, setting):
    if "torch" not in device.namespace:
        pytest.skip("these are PyTorch's settings")
    import torch

    X = normal(500, 64)
    expected = np.cov(X.T) * 499

    def error():
        found = es.accumulate(put(device, X), precision="single")._sums.within
        return np.abs(found - expected).max() / expected.max()

    with torch.autocast(torch.device(device.handle).type, torch.bfloat16):
        assert error() < 1e-5
    torch.set_float32_matmul_precision(setting)
    try:
        assert error() < 1e-13
        assert torch.get_float32_matmul_precision() == setting
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("name", ["no_float64", "no_x64"])
def test_a_device_without_float64_is_copied_to_the_host(name):
    device, (X, y) = strict(name), blobs()
    X = X.astype(np.float32)
    lda = es.LDA().partial_fit(put(device, X), y)
    assert_same_lda(lda, X.astype(float), y)
    assert_allclose(got(device, lda.predict_proba(put(device, X))), lda.predict_proba(X), atol=1e-6)
    assert_array_equal(got(device, lda.predict(put(device, X))), lda.predict(X))


def test_batches_may_come_from_two_devices():
    X = normal(100, 4)
    pca = es.PCA().partial_fit(put(strict(), X[:50])).partial_fit(put(strict("device2"), X[50:]))
    assert_same_pca(pca, X)


def test_sums_that_do_not_fit_the_device_are_refused(monkeypatch):
    monkeypatch.setattr(Device, "free_bytes", lambda self: 420e6)
    X = put(strict(), normal(300, 200))
    assert es.PCA(2).fit(X).n_samples_seen_ == 300
    with pytest.raises(es.InputError, match=r"200 columns and 100 classes need .* has 420 MB free"):
        es.QDA().partial_fit(X, np.arange(300) % 100)


def test_forgetting_on_a_device_is_as_on_the_host(device):
    X, y = blobs()
    order = np.argsort(y)
    for params in ({}, {"half_life": 90}, {"window": 4}):
        here, there = es.QDA(**params), es.QDA(**params)
        for rows in np.split(order, 6):
            here.forget(0.7).partial_fit(X[rows], y[rows])
            there.forget(0.7).partial_fit(put(device, X[rows]), y[rows])
        assert_allclose(there.moments_.covariance, here.moments_.covariance, rtol=1e-11)

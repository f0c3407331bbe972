"""No thread, edited attribute or loose parameter gives a wrong answer without a word."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from sklearn.base import clone

import eigenstream as es
from tests.support.reference import assert_same_pca, blobs, normal

pytestmark = pytest.mark.usefixtures("one_blas_thread")

X, y = blobs(150)
LINEAR = [
    es.PCA(3, whiten=True, standardize=True),
    *(es.PCA(3, solver=solver) for solver in ("covariance", "gram", "krylov", "sketch")),
    es.LDA(),
    es.TICA(3),
    es.PCA(3, rotation="varimax"),
]
OTHERS = [es.KernelPCA(2, n_landmarks=30), es.KernelLDA(n_landmarks=30), es.Isomap(n_landmarks=40)]
PAIRS = [es.CCA(), es.PLSSVD()]
Y = X[:, :3] + normal(150, 3, seed=1)


def twins(model):
    model.save("model.npz", overwrite=True)
    return model, es.load("model.npz"), pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("model", LINEAR, ids=repr)
def test_a_flipped_component_is_flipped_everywhere(model):
    model = clone(model).fit(X, y)
    np.save("X.npy", X)
    scores, lazy = model.transform(X), model.transform("X.npy")
    rows = model.inverse_transform(scores) if isinstance(model, es.PCA) else None
    model.components_[0] *= -1
    np.testing.assert_allclose(lazy.compute(), scores, atol=1e-12)
    scores[:, 0] *= -1
    for twin in twins(model):
        np.testing.assert_allclose(twin.transform(X), scores, atol=1e-12)
        np.testing.assert_allclose(twin.transform("X.npy").compute(), scores, atol=1e-12)
        if rows is not None:
            np.testing.assert_allclose(twin.inverse_transform(scores), rows, atol=1e-12)
    model.components_ *= -1
    for twin in twins(model):
        np.testing.assert_allclose(twin.transform(X), -scores, atol=1e-12)
    with pytest.raises(es.InputError, match="of the shape"):
        model.components_ = model.components_[:1]


@pytest.mark.parametrize("model", PAIRS, ids=repr)
def test_flipped_weights_are_flipped_everywhere(model):
    model = clone(model).fit(X, Y)
    a, b = model.transform(X, Y)
    model.x_weights_[:, 0] *= -1
    model.y_weights_ *= -1
    for twin in twins(model):
        np.testing.assert_allclose(twin.transform(X, Y), (a * [-1, 1], -b), atol=1e-12)
    with pytest.raises(es.InputError, match=r"x_weights_ .* shape \(6, 2\)"):
        model.x_weights_ = model.x_weights_.T


def results(model):
    return model.predict_proba(X) if isinstance(model, es.QDA) else model.transform(X)


@pytest.mark.parametrize("model", [*LINEAR, *OTHERS, *PAIRS, es.QDA()], ids=repr)
def test_no_other_edit_changes_a_result_or_a_file(model):
    model = clone(model).fit(X, Y if model in PAIRS else y)
    names = [name for name in dir(model) if name[0] != "_" and name[-1] == "_"]
    names = [name for name in names if isinstance(getattr(model, name, None), np.ndarray)]
    before = {name: getattr(model, name).copy() for name in names}
    scores = results(model)
    for name in set(names) - {"components_", "scalings_", "x_weights_", "y_weights_"}:
        with suppress(ValueError):
            getattr(model, name)[...] = 7
    for twin in twins(model):
        np.testing.assert_array_equal(results(twin), scores)
        for name in names:
            np.testing.assert_array_equal(getattr(twin, name), before[name])


def test_an_edit_that_a_result_would_ignore_is_refused():
    for array in (es.PCA().fit(X).mean_, es.LDA().fit(X, y).intercept_):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


def test_a_merged_model_shares_no_components():
    model = es.PCA(2).fit(X)
    es.PCA(2).merge(model).components_[0] *= -1
    assert_same_pca(model, X)


@pytest.mark.parametrize("model", [es.PCA(2), es.LDA(), es.PCA(2, solver="sketch")], ids=repr)
def test_batches_from_several_threads_all_count(model):
    model, (rows, labels) = clone(model), blobs(n=20_000)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(model.partial_fit, np.split(rows, 20), np.split(labels, 20)))
    finally:
        sys.setswitchinterval(interval)
    assert model.n_samples_seen_ == len(rows)
    np.testing.assert_allclose(model.components_, clone(model).fit(rows, labels).components_)


@pytest.mark.parametrize("value", ["false", "zca", None, 2, [False]])
def test_a_flag_must_be_true_or_false(value):
    for name in ("whiten", "center", "standardize"):
        with pytest.raises(es.InputError, match=f"{name}=.*True or False"):
            es.PCA(**{name: value}).fit(X)
    for model, name in ((es.PLSSVD(), "standardize"), (es.TICA(), "kinetic_map")):
        with pytest.raises(es.InputError, match=f"{name}=.*True or False"):
            model.set_params(**{name: value}).fit(X, Y)
    with pytest.raises(es.InputError, match="per_class="):
        es.accumulate(X, y, per_class=value)
    with pytest.raises(es.InputError, match="overwrite="):
        es.PCA().fit(X).save("model.npz", overwrite=value)


@pytest.mark.parametrize("value", [0, 1, np.True_, np.False_, np.int8(1)])
def test_numbers_and_numpy_booleans_are_flags(value):
    assert es.PCA(center=value).fit(X).mean_.any() == bool(value)


def test_hasattr_is_false_for_what_a_model_cannot_give():
    for solver in ("gram", "krylov", "sketch"):
        assert not hasattr(es.PCA(2, solver=solver).fit(X), "moments_")
    for model in (es.PCA(), es.PCA(1, solver="sketch"), es.LDA(), es.QDA(), es.CCA(1)):
        model.partial_fit(X[:1], y[:1])
        given = {name for name in dir(model) if name[-1] == "_" and hasattr(model, name)}
        assert "n_samples_seen_" in given
        assert "components_" not in given
    assert not hasattr(es.accumulate(X), "classes")


def test_forget_before_the_first_batch_does_nothing():
    model = es.PCA(2)
    assert_same_pca(model.forget(0.5).partial_fit(X), X)

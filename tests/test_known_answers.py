"""Inputs that other tools get wrong, and worked and published figures."""

import dask.array as da
import h5py
import numpy as np
import pytest
import zarr
from sklearn.covariance import oas
from sklearn.datasets import load_iris, load_wine
from threadpoolctl import threadpool_limits

import eigenstream as es
from tests.support.commands import facts
from tests.support.fashion import fashion_mnist
from tests.support.memory import peak_above
from tests.support.reference import (
    assert_same_lda,
    assert_same_pca,
    assert_same_up_to_sign,
    blobs,
    normal,
    reference_lda,
)
from tests.support.strategies import Rows, assert_same_scatter, within_scatter


def in_batches(model, X, cuts):
    for batch in np.split(X, cuts):
        model.partial_fit(batch)
    return model


@pytest.mark.parametrize(("mean", "dtype"), [(1e4, "f4"), (1e8, "f8")])
def test_a_large_mean(mean, dtype):
    X = (normal(5000, 3) * [3, 2, 1] + mean).astype(dtype)
    for model in (es.PCA().fit(X), in_batches(es.PCA(), X, 50), es.PCA().fit(da.from_array(X, 70))):
        np.testing.assert_allclose(model.explained_variance_, [9.20, 3.86, 1.01], atol=0.005)
        assert_same_pca(model, X)


def test_many_float32_rows():
    X = (normal(2_000_000, 2) * [2, 1] + 100).astype("f4")
    model = es.PCA().fit(X)
    np.testing.assert_allclose(model.mean_, 100, atol=0.005)
    assert model.explained_variance_[0] == pytest.approx(3.99, abs=0.005)
    assert_same_pca(model, X)


@pytest.mark.parametrize("order", [1, -1])
def test_row_order(order):
    X = np.vstack([normal(100, 2) * [5, 0.01], normal(4900, 2) * [0.01, 2]])[::order]
    assert_same_pca(in_batches(es.PCA(1), X, 50), X)


def test_small_batches():
    assert_same_pca(in_batches(es.PCA(5), normal(43, 8), [3, 3, 4]), normal(43, 8))


def test_column_chunks():
    X = normal(400, 12)
    assert_same_pca(es.PCA().fit(da.from_array(X, (100, 4))), X)
    assert_same_pca(es.PCA().fit(zarr.create_array("X.zarr", data=X, chunks=(100, 4))), X)


def test_unknown_length():
    X = normal(400, 12)
    lazy = da.from_array(X, (100, 4))
    assert_same_pca(es.PCA().fit(lazy[lazy[:, 0] > 0]), X[X[:, 0] > 0])


def test_a_masked_array():
    X = normal(200, 3)
    X[::10] = -9999
    masked = np.ma.masked_equal(X, -9999)
    with pytest.raises(es.InputError, match="row 0, column 0 is masked"):
        es.PCA().fit(masked)
    with pytest.warns(es.EigenstreamWarning, match="20 of 200 rows"):
        assert_same_pca(es.PCA(missing="drop").fit(masked), X[X[:, 0] != -9999])


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("value", [7, 0.1])
def test_constant_data(value, standardize):
    with pytest.warns(es.EigenstreamWarning, match="constant"):
        model = es.PCA(standardize=standardize).fit(np.full((50, 3), value))
    assert model.explained_variance_.tolist() == [0, 0, 0]
    assert model.explained_variance_ratio_.tolist() == [0, 0, 0]


def test_whitening_at_low_rank():
    X = normal(500, 3) @ normal(3, 6)
    with pytest.warns(es.EigenstreamWarning, match="rank 3"):
        scores = es.PCA(6, whiten=True).fit_transform(X)
    np.testing.assert_allclose(scores[:, :3].var(axis=0, ddof=1), 1)
    assert not scores[:, 3:].any()


@pytest.mark.parametrize("dtype", ["u1", "i1", "?", "f2", ">f4", ">i2", "u8", "g"])
def test_narrow_types(dtype):
    X = np.abs(normal(3000, 4) * [30, 20, 10, 1]).astype(int).astype(dtype)
    assert_same_pca(es.PCA().fit(X), X)


def test_weights_are_repeated_rows():
    X, y = blobs()
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    repeated = np.repeat(X, weights, axis=0)
    assert_same_pca(es.PCA().fit(X, sample_weight=weights), repeated)
    assert_same_lda(es.LDA().fit(X, y, weights), repeated, np.repeat(y, weights))
    assert es.LDA().fit(X, y, y != 1).classes_.tolist() == [0, 2]


@pytest.mark.parametrize(
    "column", [lambda X: 0 * X[:, 0], lambda X: 0 * X[:, 0] + 0.1, lambda X: X[:, 1]]
)
def test_a_useless_lda_column(column):
    X, y = blobs()
    wider = np.column_stack([X, column(X)])
    assert_same_lda(es.LDA().fit(wider, y), X, y, wider)


def test_a_perfect_lda_column():
    y = np.arange(40) % 2
    X = np.c_[3 * y, normal(40, 1)]
    with pytest.warns(es.EigenstreamWarning, match="Column 0 is constant within each class"):
        assert es.LDA().fit(X, y).score(X, y) == 1


def test_classes_far_apart():
    y = np.arange(3000) % 3
    rows = Rows(normal(3000, 4) + 1e6 * normal(3, 4, seed=1)[y], y, None)
    assert_same_scatter(es.LDA().fit(rows.X, y).moments_.within_scatter, within_scatter(rows), 1e-8)


def test_automatic_shrinkage():
    y = np.arange(60) % 6
    X = normal(60, 12) @ normal(12, 12, seed=1) + normal(6, 12, seed=2)[y]
    model = es.LDA(shrinkage="auto").fit(X, y)
    centred = X - np.array([X[y == c].mean(axis=0) for c in range(6)])[y]
    deviations = centred.std(axis=0)
    shrunk, intensity = oas(centred / deviations)
    assert model.explained_variance_ratio_.sum() == pytest.approx(1)
    assert model.shrinkage_ == pytest.approx(intensity, rel=1e-12)
    np.testing.assert_allclose(model.covariance_, shrunk * np.outer(deviations, deviations))


@pytest.fixture
def one_blas_thread(monkeypatch):
    """BLAS threads spin while they wait for a core, and another process of tests has the other."""
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    with threadpool_limits(1):
        yield


@pytest.mark.slow
def test_many_classes(one_blas_thread):
    work = """
        y = np.arange(60_000) % 20_000
        X = np.random.default_rng(0).standard_normal((60_000, 400), dtype="f4")
        model = es.LDA().fit(X, y)
        assert len(model.classes_) == 20_000 and len(model.predict(X[:300])) == 300
    """
    assert peak_above("", work) < 1e9


def test_labels_as_files_store_them():
    X, y = blobs()
    X, names = X[np.argsort(y)], np.array(["a", "é", "setosa"])[np.sort(y)]
    names[-1] = "z"
    with h5py.File("data.h5", "w") as file:
        file["X"], file["fixed"] = X, np.strings.encode(names, "utf-8")
        file["y"] = names.astype(object)
    group = zarr.create_group("data.zarr")
    group.create_array("X", data=X)
    group.create_array("y", shape=len(X), dtype=str)[:] = names
    for data in [("data.h5", "y"), ("data.h5", "fixed"), ("data.zarr", "y"), (X, group["y"][:])]:
        model = es.LDA().fit(*data)
        assert model.classes_.dtype.kind == "U"
        assert_same_lda(model, X, names)


@pytest.mark.parametrize("length", [5, 20_000])
def test_a_refused_batch(length):
    X, y = blobs()
    model, batch = es.LDA().partial_fit(X, y), normal(length, 6)
    batch[-1, -1] = np.nan
    for bad in (batch, [*batch[:-1].tolist(), [1.0]], batch[:, :5]):
        with pytest.raises(es.InputError):
            model.partial_fit(bad, np.full(length, 9))
    assert_same_lda(model, X, y)


def test_five_points():
    X = [(4, 2, 0), (2, 0, 2), (-1, 3.5, 2), (0, 2.5, 1), (1, 3, 1.5)]
    moments = es.accumulate(X, [0, 0, 1, 1, 1], per_class=True)
    np.testing.assert_allclose(moments.class_means, [(3, 1, 1), (0, 3, 1.5)])
    np.testing.assert_allclose(moments.class_scatter(0), [[2, 2, -2], [2, 2, -2], [-2, -2, 2]])
    second = [[2, -0.5, -0.5], [-0.5, 0.5, 0.5], [-0.5, 0.5, 0.5]]
    np.testing.assert_allclose(moments.class_scatter(1), second)
    model = es.LDA().fit_moments(moments)
    direction = model.components_[0] / model.components_[0, 0] * 5 / 3
    np.testing.assert_allclose(direction, [5 / 3, -23 / 16, 29 / 48])
    np.testing.assert_allclose(model.eigenvalues_, [9.0875])


def test_iris_as_r_prints_it():
    X, y = load_iris(return_X_y=True)
    model = es.LDA().fit(X, y)
    np.testing.assert_allclose(model.explained_variance_ratio_, [0.9912, 0.0088], atol=5e-5)
    first = np.array([[0.8293776, 1.5344731, -2.2012117, -2.8104603]]).T * np.sqrt(150 / 147)
    assert_same_up_to_sign(model.scalings_[:, :1], first, atol=1e-7)
    assert_same_up_to_sign(model.transform(X), reference_lda(X, y).transform(X))


@pytest.mark.parametrize(("load", "best"), [(load_iris, 23.7635779), (load_wine, 8.5879183)])
def test_the_best_trace_ratio(load, best):
    X, y = load(return_X_y=True)
    model = es.LDA(2, objective="trace_ratio").fit(X, y)
    W, moments = model.scalings_, model.moments_
    between, within = (W.T @ S @ W for S in (moments.between_scatter, moments.within_scatter))
    assert np.trace(between) / np.trace(within) == pytest.approx(best, abs=1e-7)
    np.testing.assert_allclose(W.T @ W, np.eye(2), atol=1e-12)
    np.testing.assert_allclose(model.eigenvalues_, between.diagonal() / within.diagonal())
    assert_same_lda(model, X, y)


@pytest.fixture(scope="module", params=["zarr", "h5"])
def fashion(request, tmp_path_factory):
    X, y, X_test, y_test = fashion_mnist()
    folder = tmp_path_factory.mktemp("fashion")
    paths = [str(folder / f"{name}.{request.param}") for name in ("train", "test")]
    for path, images, labels in zip(paths, (X, X_test), (y, y_test), strict=True):
        if request.param == "zarr":
            group = zarr.create_group(path)
            group.create_array("X", data=images, compressors=None)
            group.create_array("y", data=labels)
        else:
            with h5py.File(path, "w") as file:
                file["X"], file["y"] = images, labels
    return paths


@pytest.mark.parametrize("where", ["threads", "cluster"])
@pytest.mark.slow
def test_fashion_mnist(fashion, where, request, one_blas_thread):
    train, test = fashion
    variances = [1288132.614, 787596.4855, 267002.8338]
    ratios = [0.4456623138, 0.2197812782, 0.0930434644]
    flags = []
    if where == "cluster":
        flags = ["--scheduler", request.getfixturevalue("client").scheduler.address]

    lda = es.LDA().fit(train, "y")
    pca = es.PCA(0.9).fit_moments(lda.moments_)
    np.testing.assert_allclose(pca.explained_variance_[:3], variances, rtol=1e-9)
    np.testing.assert_allclose(lda.explained_variance_ratio_[:3], ratios, rtol=1e-9)
    assert (pca.n_components_, lda.score(test, "y")) == (84, 0.8151)

    printed = facts("pca", train, "-k", 0.95, *flags)
    np.testing.assert_allclose(printed["explained_variance"][:3], variances, rtol=1e-9)
    assert printed["n_components"] == 187
    printed = facts("lda", train, "--labels", "y", "-o", "lda.npz", *flags)
    np.testing.assert_allclose(printed["explained_variance_ratio"][:3], ratios, rtol=1e-9)
    facts("predict", "lda.npz", test, "-o", "classes.npy", *flags)
    assert np.mean(np.load("classes.npy") == fashion_mnist()[3]) == 0.8151

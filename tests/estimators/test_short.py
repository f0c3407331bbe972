"""Fewer rows than columns cost n·d, and give what the d×d matrix would."""

import pickle
import tracemalloc
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from scipy.linalg import subspace_angles
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import eigenstream as es
from eigenstream.moments import factored
from eigenstream.moments.scatter import FactoredScatter
from tests.support.reference import (
    assert_same_lda,
    assert_same_pca,
    assert_same_up_to_sign,
    blobs,
    normal,
)
from tests.support.wide import by_svd, falling

pytestmark = pytest.mark.filterwarnings("ignore:.*rows are too few for")
VERSION_2 = Path(__file__).parents[1] / "storage" / "formats" / "2" / "short"


def is_factored(model):
    return model.moments_._sums.factor is not None


@contextmanager
def at_most(size):
    """Fail if the block allocates more than this many bytes at once."""
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()


def by_matrix(model, *data, **named):
    """Return the same model, solved from the d×d matrix."""
    moments = es.accumulate(*data, **named)
    sums = moments._sums
    matrix = sums.with_matrix(sums.within, sums.origins, sums.offsets)
    return clone(model).fit_moments(replace(moments, _sums=matrix))


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
def test_pca_is_the_svd(center, standardize, weighted):
    X = falling() + 3
    X[:, 7] = 2
    weights = np.arange(60) % 3 if weighted else None
    model = es.PCA(5, center=center, standardize=standardize).fit(X, sample_weight=weights)
    values, axes = by_svd(X, weights, center, standardize)
    assert is_factored(model)
    assert (model.solver_, model.n_passes_) == ("covariance", 1)
    np.testing.assert_allclose(
        model.explained_variance_, values[:5], atol=1e-12 * values[0], rtol=0
    )
    np.testing.assert_allclose(model.explained_variance_ratio_, values[:5] / values.sum())
    np.testing.assert_allclose(np.abs(model.components_ @ axes[:5].T), np.eye(5), atol=1e-8)


@pytest.mark.parametrize("k", [None, 0.8, 3])
def test_every_attribute_is_that_of_the_matrix(k):
    X = falling()
    model = es.PCA(k).fit(X)
    expected = by_matrix(model, X)
    for name in ("components_", "singular_values_", "noise_variance_", "information_ratio_"):
        np.testing.assert_allclose(getattr(model, name), getattr(expected, name), atol=1e-10)


def test_components_are_orthonormal_however_fast_the_variances_fall():
    axes = np.linalg.qr(normal(400, 60)).Q.T
    model = es.PCA().fit(normal(60, 60, seed=1) * np.logspace(0, -9, 60) @ axes)
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(60), atol=1e-12)


@pytest.mark.parametrize("size", [1e-120, 1e120])
def test_extreme_sizes(size):
    X = falling()
    model = pickle.loads(pickle.dumps(es.PCA(3).partial_fit(X * size)))
    np.testing.assert_allclose(model.explained_variance_ / size**2, by_svd(X)[0][:3])
    with pytest.raises(es.InputError, match="overflows"):
        es.PCA(3).fit(X * 2e153)


def test_a_large_mean_costs_no_digits():
    X = falling() + 1e9
    model = es.PCA(3).fit(da.from_array(X, (7, 400))).merge(es.PCA(3).fit(X[:9]))
    expected = by_svd(np.vstack([X, X[:9]]))[0][:3]
    np.testing.assert_allclose(model.explained_variance_, expected, rtol=1e-12)


def test_sparse_rows_and_iterators():
    X = falling(d=1100) * (normal(60, 1100, seed=1) > 1)
    for rows in (scipy.sparse.csr_array(X), iter(np.split(X, 6))):
        model = es.PCA(3).fit(rows)
        assert is_factored(model)
        assert_same_pca(model, X)


def test_a_cluster_gives_the_same(client):
    X, y = blobs(n=60, d=300)
    assert_same_lda(es.LDA().fit(da.from_array(X, (11, 300)), y), X, y)


def test_learning_goes_on_past_the_width():
    X, y = blobs(n=400, d=150)
    np.save("X.npy", X[40:70])
    pca, lda = es.PCA(3), es.LDA()
    for model in (pca, lda):
        model.partial_fit(X[:1], y[:1]).partial_fit(X[1:40], y[1:40]).partial_fit("X.npy", y[40:70])
        assert is_factored(model)
    assert_same_pca(pca, X[:70])
    assert_same_lda(lda, X[:70], y[:70])
    for stop in (100, 200, 400):
        rest = es.LDA().partial_fit(X[70:stop], y[70:stop])
        for both in (lda.merge(rest), rest.merge(lda)):
            assert is_factored(both) == (stop < 150)
            np.testing.assert_allclose(both.moments_.total_scatter, np.cov(X[:stop].T) * (stop - 1))
            assert_same_pca(es.PCA(3).fit_moments(both.moments_), X[:stop])
    for at in range(70, 400, 30):
        lda.partial_fit(X[at : at + 30], y[at : at + 30])
    assert not is_factored(lda)
    assert_same_lda(lda, X, y)


def test_forgetting_is_weighing():
    X = falling()
    model = es.PCA(3).fit(X[:20]).forget(0.5).partial_fit(X[20:])
    twice = np.r_[:60, 20:60]
    np.testing.assert_allclose(
        model.moments_.total_scatter, np.cov(X[twice].T) * 99 / 2, atol=1e-12
    )


@pytest.mark.filterwarnings("ignore:.*constant within each class")
@pytest.mark.parametrize("objective", ["fisher", "trace_ratio"])
@pytest.mark.parametrize("shrinkage", [None, 0.2, 1.0, "auto"])
@pytest.mark.parametrize("odd", [None, "constant", "leak"])
def test_lda_is_that_of_the_matrix(shrinkage, objective, odd):
    X, y = blobs(n=40, d=150, classes=4)
    X[:, 3] = {None: X[:, 3], "constant": 5, "leak": y % 2}[odd]
    weights, other = 1 + np.arange(40) % 3, X + normal(40, 150, seed=2) * (np.arange(150) != 3)
    model = es.LDA(2, shrinkage=shrinkage, objective=objective, priors=[0.1, 0.2, 0.3, 0.4])
    expected = by_matrix(model, X, y, sample_weight=weights)
    model.fit(X, y, weights)
    assert model.shrinkage_ == pytest.approx(expected.shrinkage_)
    np.testing.assert_allclose(model.covariance_, expected.covariance_, atol=1e-12)
    np.testing.assert_allclose(model.eigenvalues_.max(), expected.eigenvalues_.max(), rtol=1e-6)
    np.testing.assert_allclose(
        model.mahalanobis(other), expected.mahalanobis(other), rtol=1e-3 if odd == "leak" else 1e-8
    )
    np.testing.assert_array_equal(model.predict(other), expected.predict(other))
    if odd != "leak":
        np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-9)
        np.testing.assert_allclose(model.components_, expected.components_, atol=1e-6)


def test_lda_is_scikit_learns():
    X, y = blobs(n=40, d=200, classes=4)
    with pytest.warns(es.EigenstreamWarning, match="40 rows are too few for 200 columns, so 164"):
        assert_same_lda(es.LDA().fit(X, y), X, y)
    expected = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.3).fit(X, y)
    np.testing.assert_allclose(
        es.LDA(shrinkage=0.3).fit(X, y).coef_ @ X.T,
        (expected.coef_ - expected.priors_ @ expected.coef_) @ X.T,
        atol=1e-9,
    )


@pytest.mark.parametrize(
    "model", [es.PCA(), es.PCA(3), es.LDA(), es.LDA(shrinkage="auto")], ids=repr
)
def test_memory_is_a_few_times_the_data(model):
    X, y = blobs(n=100, d=5000)
    with at_most(5 * X.nbytes):
        clone(model).fit(X, y)


def test_a_model_that_outgrows_the_budget_stays_as_it_was():
    X = falling(400, 5000)
    with es.options(memory="20MB"):
        model = es.PCA(3, solver="covariance").fit(X[:40])
        with pytest.raises(es.InputError, match="memory budget"):
            for at in range(40, 400, 20):
                model.partial_fit(X[at : at + 20])
        assert_same_pca(model, X[:at])
        with pytest.raises(es.InputError, match="memory budget"):
            es.PCA(solver="covariance").fit(X[:40], sample_weight=np.full(40, 1000))


def test_the_factor_has_no_more_rows_than_the_data():
    X, model = falling(), es.PCA(1)
    for at in range(0, 60, 2):
        assert len(model.partial_fit(X[at : at + 2]).moments_._sums.factor) == at + 1
    assert_same_pca(model, X)


@pytest.mark.filterwarnings("ignore::eigenstream.EigenstreamWarning")
def test_a_factor_of_no_rows():
    X, weights = falling(3, 200), [2, 3, 4]
    assert es.PCA(2).fit(X[:1], sample_weight=[5]).explained_variance_.tolist() == [0, 0]
    assert es.LDA().fit(X, [0, 1, 2], weights).predict(X).tolist() == [0, 1, 2]
    for model in (es.CCA(1), es.PLSSVD(1)):
        assert not model.fit(X[:1], X[:1], [5]).transform(X[:1]).any()


def test_sums_go_between_workers_with_the_same_bits():
    sums = es.accumulate(falling())._sums
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(sums)).factor, sums.factor)


def test_maps_and_drift_form_no_matrix():
    X = falling(20, 5000)
    model, other = es.PCA(2).fit(X), es.accumulate(2 * X, sample_weight=np.full(20, 1000))
    with at_most(20 * X.nbytes):
        maps, drift = model.maps("correlation"), es.compare(model, other)
    expected = np.corrcoef(model.transform(X).T, X[:, :50].T)[:2, 2:]
    np.testing.assert_allclose(maps[:, :50], expected, atol=1e-12)
    spread = X.var(axis=0, ddof=1).sum() * (2 * np.sqrt(19_000 / 19_999) - 1) ** 2
    assert drift.frechet_distance == pytest.approx(np.square(X.mean(axis=0)).sum() + spread)


def test_lda_needs_no_room_for_the_matrix_from_text_or_to_go_on():
    X, y = blobs(n=12, d=1500)
    pd.DataFrame(X).add_prefix("x").to_csv("X.csv", index=False)
    expected = es.LDA(shrinkage=0.5).fit(X, y).coef_
    with es.options(memory="60MB"):
        from_text = es.LDA(shrinkage=0.5).fit("X.csv", y)
        in_batches = es.LDA(shrinkage=0.5).fit(X[:7], y[:7]).partial_fit(X[7:], y[7:])
    for model in (from_text, in_batches):
        np.testing.assert_allclose(model.coef_, expected, atol=1e-12)


def two_fields(n, p, q):
    shared = normal(n, 3) * [5, 3, 2]
    return [shared @ normal(3, d, seed=d) + normal(n, d, seed=d + 1) for d in (p, q)]


@pytest.mark.parametrize("widths", [(200, 150), (200, 5), (30, 120)])
@pytest.mark.parametrize(
    "model",
    [
        es.PLSSVD(3),
        es.PLSSVD(3, standardize=True),
        es.CCA(3, shrinkage=0.3),
        es.CCA(3, shrinkage="auto"),
    ],
    ids=repr,
)
def test_two_sides_give_what_the_matrix_does(model, widths, monkeypatch):
    X, Y = two_fields(40, *widths)
    X[:, 4], Y, weights = 7, Y + 1e8, 1 + np.arange(40) % 3
    model = clone(model).fit(X, Y, weights)
    assert model._state.sums.factor is not None
    monkeypatch.setattr(factored, "_NARROW", 1000)
    expected = clone(model).fit(X, Y, weights)
    assert expected._state.sums.factor is None
    np.testing.assert_allclose(model.transform(X, Y), expected.transform(X, Y), atol=1e-9)
    np.testing.assert_allclose(model.x_weights_, expected.x_weights_, atol=1e-11)
    np.testing.assert_allclose(model.y_weights_, expected.y_weights_, atol=1e-11)


def test_short_sides_of_low_rank_have_the_correlations_of_their_spans():
    X, Y = (side @ normal(len(side.T), 150, seed=9) for side in two_fields(40, 5, 4))
    angles = subspace_angles(X - X.mean(axis=0), Y - Y.mean(axis=0))
    np.testing.assert_allclose(es.CCA(4).fit(X, Y).correlations_, np.cos(angles)[::-1])


def test_pls_of_two_wide_fields_fits_in_three_times_their_size():
    X, Y = two_fields(100, 20_000, 20_000)
    fields = (
        xr.DataArray(X.reshape(100, 100, 200), dims=("time", "lat", "lon")),
        xr.DataArray(Y.reshape(100, 400, 50), dims=("time", "y", "x")),
    )
    with es.options(memory="100MB"), at_most(100e6):
        model = es.PLSSVD(3).fit(*fields)
        model.save("model.npz")
        first, second = model.maps()
    assert (first.dims[1:], second.dims[1:]) == (("lat", "lon"), ("y", "x"))
    (P, R), (Q, S) = (np.linalg.qr((side - side.mean(axis=0)).T) for side in (X, Y))
    left, values, right = np.linalg.svd(R @ S.T / 99)
    np.testing.assert_allclose(model.singular_values_, values[:3], rtol=1e-12)
    assert_same_up_to_sign(first.values.reshape(3, -1).T, P @ left[:, :3])
    assert_same_up_to_sign(second.values.reshape(3, -1).T, Q @ right[:3].T)
    with es.options(memory="150MB"):
        parts = es.PLSSVD(3).partial_fit(X[:7], Y[:7]).partial_fit(X[7:60], Y[7:60])
        merged = parts.merge(es.PLSSVD(3).fit(X[60:], Y[60:]))
        np.testing.assert_allclose(merged.singular_values_, values[:3], rtol=1e-12)


def arrays_in(value):
    if isinstance(value, np.ndarray):
        yield value
    for item in (
        value if isinstance(value, tuple | list) else getattr(value, "__dict__", {}).values()
    ):
        yield from arrays_in(item)


@pytest.mark.parametrize("learn", ["fit", "partial_fit"])
@pytest.mark.parametrize("model", [es.PCA(3), es.LDA(shrinkage=0.1)], ids=repr)
def test_no_row_is_saved_or_pickled(model, learn):
    X, y = (normal(40, 2000) > 0).astype(float), np.arange(40) % 2
    model = getattr(clone(model), learn)(X, y)
    model.save("model.npz")
    moments = pickle.loads(pickle.dumps(model.moments_))
    kept = [
        *np.load("model.npz").values(),
        *arrays_in(pickle.loads(pickle.dumps(model))),
        *arrays_in(moments._sums),
    ]
    kept = np.vstack([part.reshape(-1, 2000) for part in kept if 2000 in part.shape[-1:]])
    centred = X - np.array([X[y == 0].mean(axis=0), X[y == 1].mean(axis=0)])[y]
    rows = np.vstack([X, X - X.mean(axis=0), centred])
    kept = kept[kept.std(axis=1) > 1e-9]
    assert np.abs(np.corrcoef(rows, kept)[:120, 120:]).max() < 0.8
    assert Path("model.npz").stat().st_size < 2 * X.nbytes
    np.testing.assert_allclose(es.load("model.npz").transform(X), model.transform(X), atol=1e-9)
    np.testing.assert_allclose(moments.total_scatter, np.cov(X.T) * 39, atol=1e-11)


def test_the_saved_factor_depends_on_the_scatter_alone():
    sums = es.accumulate(falling())._sums
    mixed = FactoredScatter(np.linalg.qr(normal(59, 59)).Q @ sums.factor)
    np.testing.assert_allclose(mixed.for_storage().factor, sums.for_storage().factor, atol=1e-9)


@pytest.mark.parametrize("name", ["pca", "lda"])
def test_files_of_the_second_format_open_and_go_on_learning(name):
    with np.load(VERSION_2 / "rows.npz") as rows:
        X, y, scores = rows["X"], rows["y"], rows[name]
    pickled = pickle.loads((VERSION_2 / f"{name}.pickle").read_bytes())
    for model in (es.load(VERSION_2 / f"{name}.npz"), pickled):
        np.testing.assert_allclose(model.transform(X), scores, atol=1e-9)
        both = np.vstack([X, X[:3] + 1]), np.append(y, y[:3])
        expected = clone(model).fit(*both).transform(X)
        np.testing.assert_allclose(
            model.partial_fit(X[:3] + 1, y[:3]).transform(X), expected, atol=1e-9
        )

"""The solvers "gram" and "krylov", and how "auto" chooses."""

import re

import dask.array as da
import h5py
import numpy as np
import pytest
import scipy.sparse
import zarr
from numcodecs import Shuffle
from scipy.sparse.linalg import LinearOperator, svds
from sklearn.pipeline import make_pipeline

import eigenstream as es
from eigenstream.fitting import strategy
from eigenstream.methods import block_lanczos as krylov
from tests.support.commands import command, facts, refusal
from tests.support.memory import peak_above
from tests.support.reference import blobs, normal, reference_lda, reference_pca
from tests.support.wide import assert_solves, by_svd, falling, sparse_counts

both = pytest.mark.parametrize("solver", ["gram", "krylov"])
forms = pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])


def stored(X, chunks="auto", **how):
    zarr.create_array("X.zarr", data=X, chunks=chunks, **how)
    return "X.zarr"


@both
@forms
@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("standardize", [False, True])
def test_equals_the_svd_with_weights(solver, form, center, standardize):
    X, weights = falling() * (normal(60, 400, seed=1) > 0.5), np.arange(60) % 4
    X[:, 7], X[:, 9] = 0.1, 0
    model = es.PCA(5, solver=solver, center=center, standardize=standardize)
    assert_solves(model.fit(form(X), sample_weight=weights), X, weights)
    assert (model.solver_, model.n_samples_seen_) == (solver, weights.sum())


@both
@forms
def test_a_large_mean_costs_no_digits(solver, form):
    X = sparse_counts(80, 500, 10).toarray().astype(float)
    X[:, 3] = 1e8 + 5 * normal(80)
    assert_solves(es.PCA(4, solver=solver).fit(form(X)), X)
    assert_solves(es.PCA(4, solver=solver).fit(form(X + 1e8)), X + 1e8)


@both
@pytest.mark.parametrize("size", [1e-120, 1e120])
def test_units_do_not_matter(solver, size):
    assert_solves(es.PCA(3, solver=solver).fit(falling() * size), falling() * size)


@both
def test_one_column_far_larger_than_the_rest(solver):
    X = falling() * np.r_[1e4, np.ones(399)]
    assert_solves(es.PCA(4, solver=solver).fit(X), X)


@both
@pytest.mark.parametrize("shape", [(2, 1), (3, 2), (50, 3), (4, 90), (200, 40)])
def test_small_shapes(solver, shape):
    X = normal(*shape)
    assert_solves(es.PCA(min(*shape, 4), solver=solver).fit(X), X)


@both
def test_low_rank_and_constant_data_give_what_covariance_gives(solver):
    X = normal(40, 2) @ normal(2, 300, seed=1)
    with pytest.warns(es.EigenstreamWarning, match="rank 2"):
        model, plain = (es.PCA(4, whiten=True, solver=it).fit(X) for it in (solver, "covariance"))
    np.testing.assert_allclose(model.components_, plain.components_, atol=1e-7)
    np.testing.assert_allclose(model.transform(X).var(axis=0, ddof=1), [1, 1, 0, 0])
    with pytest.warns(es.EigenstreamWarning, match="constant"):
        assert not es.PCA(2, solver=solver).fit(np.full((9, 30), 0.1)).explained_variance_.any()


@pytest.mark.parametrize("k", [None, 0.8, 7])
@forms
def test_gram_has_every_attribute_of_the_reference(k, form):
    X = falling()
    model, expected = es.PCA(k, solver="gram").fit(form(X)), reference_pca(X, k)
    for name in ("explained_variance_", "explained_variance_ratio_", "mean_", "noise_variance_"):
        np.testing.assert_allclose(getattr(model, name), getattr(expected, name), atol=1e-12)
    np.testing.assert_allclose(model.transform(X), expected.transform(X), atol=1e-9)
    variances = by_svd(X)[0]
    share = np.linalg.norm(variances[: model.n_components_]) / np.linalg.norm(variances)
    assert model.information_ratio_ == pytest.approx(share, rel=1e-12)
    assert model.error_bound_ == 0


def in_hdf5(X, **how):
    with h5py.File("X.h5", "w") as file:
        file.create_dataset("X", data=X, **how)
    return "X.h5/X"


def in_npy(X, name="X.npy"):
    np.save(name, X)
    return name


BY_COLUMNS = {
    "memory": lambda X: X,
    "memmap": lambda X: np.load(in_npy(X), mmap_mode="r"),
    "zarr": lambda X: stored(X, (16, 700)),
    "zarr of grids": lambda X: stored(X.reshape(50, 90, 100), (16, 7, 30)),
    "sharded zarr": lambda X: stored(X, (10, 300), shards=(20, 900)),
    "zarr with filters": lambda X: stored(X, (16, 700), zarr_format=2, filters=[Shuffle()]),
    "lzf hdf5": lambda X: in_hdf5(X, chunks=(16, 700), compression="lzf"),
    "hdf5": lambda X: in_hdf5(X, chunks=(16, 700), compression="gzip"),
    "contiguous hdf5": in_hdf5,
    "npy": lambda X: in_npy(X.astype(">f4")),
    "npy of grids": lambda X: in_npy(X.reshape(50, 90, 100)),
    "fortran npy": lambda X: in_npy(np.asfortranarray(X)),
    "several files": lambda X: [in_npy(X[:20], "a.npy"), in_npy(X[20:], "b.npy")],
    "dask": lambda X: da.from_array(X, chunks=(16, 2000)),
    "dask of grids": lambda X: da.from_array(X.reshape(50, 90, 100), chunks=(25, 30, 50)),
}


@pytest.mark.parametrize("form", BY_COLUMNS.values(), ids=BY_COLUMNS)
def test_gram_reads_columns_twice(form):
    X = (falling(50, 9000)[:, ::-1] + 100).astype(np.float32)
    with es.options(memory="40MB"):
        model = es.PCA(5, solver="gram").fit(form(X))
    assert_solves(model, X)
    assert model.n_passes_ == 2


def test_gram_decodes_each_chunk_once_a_pass():
    class Counting(zarr.storage.WrapperStore):
        async def get(self, key, *arguments, **named):
            keys.append(key)
            return await super().get(key, *arguments, **named)

    keys = []
    array = zarr.open_array(
        Counting(zarr.storage.LocalStore(stored(falling(40, 60_000), (20, 7000))))
    )
    es.PCA(3, solver="gram").fit(array)
    chunks = [key for key in keys if key.startswith("c/")]
    assert sorted(chunks) == sorted(2 * list(set(chunks)))
    assert len(set(chunks)) == 2 * 9


@pytest.mark.slow
def test_gram_by_rows_takes_the_passes_that_the_budget_forces():
    X, weights = falling(150, 8000), np.arange(150) % 5
    path, passes = stored(X, (2, 8000)), []
    for memory in ("18MB", "24MB"):
        with es.options(memory=memory):
            model = es.PCA(4, solver="gram").fit(path, sample_weight=weights)
        assert_solves(model, X, weights)
        passes.append(model.n_passes_)
    assert passes[0] > passes[1] > 2


def test_gram_of_sparse_rows_in_several_ranges():
    X = sparse_counts(500, 3000, 150)
    with es.options(memory="20MB"):
        model = es.PCA(4, solver="gram").fit(X)
    assert_solves(model, X)
    assert model.n_passes_ > 3


@both
def test_rows_that_are_not_yet_counted(solver):
    X = falling()
    lazy = da.from_array(X, chunks=(20, 400))
    assert_solves(es.PCA(3, solver=solver).fit(lazy[lazy[:, 0] > 0]), X[X[:, 0] > 0])


@pytest.mark.filterwarnings("ignore::eigenstream.EigenstreamWarning")
@both
@pytest.mark.parametrize("missing", ["drop", "mean"])
@pytest.mark.parametrize("normalize", [None, 100])
def test_gaps_and_prepare_mean_what_they_do_for_covariance(solver, missing, normalize):
    X, weights = np.abs(falling()), 1 + np.arange(60) % 3
    X[:, [4, 399]] = X[[3, 8, 30], [20, 21, 398]] = X[11] = np.nan
    prepare = es.Prepare(normalize, True, np.arange(399, 0, -1), np.linspace(1, 2, 400))
    model, plain = (
        es.PCA(4, solver=it, prepare=prepare, missing=missing).fit(X, sample_weight=weights)
        for it in (solver, "covariance")
    )
    assert model.n_samples_seen_ == plain.n_samples_seen_
    assert model.features_used_.tolist() == plain.features_used_.tolist()
    np.testing.assert_allclose(model.explained_variance_, plain.explained_variance_, rtol=1e-6)
    close = 1e-10 if solver == "gram" else 2e-3
    np.testing.assert_allclose(model.transform(X), plain.transform(X), atol=close)


@both
def test_what_is_left_out_is_reported(solver):
    X = np.ma.masked_array(falling())
    X[:, 5] = X[2, 9] = np.ma.masked
    with pytest.warns(es.EigenstreamWarning) as said:
        es.PCA(2, solver=solver, missing="drop").fit(X)
    assert sorted(str(it.message)[:14] for it in said) == ["X: 1 of 400 co", "X: 1 of 60 row"]


@both
@pytest.mark.parametrize(
    ("value", "problem"), [(np.nan, "NaN"), (np.inf, "infinite"), (1e200, "1e+200"), (-3, "-3")]
)
def test_a_bad_value_is_named_and_the_model_stays(solver, value, problem):
    X = np.abs(falling())
    model = es.PCA(2, solver=solver, prepare=es.Prepare(log1p=True)).fit(X)
    before, X[41, 317] = model.components_, value
    with pytest.raises(es.InputError, match=re.escape(f"row 41, column 317 is {problem}")):
        model.fit(stored(X, (20, 100)))
    assert model.components_ is before


@both
@forms
def test_overflow_and_too_little_data_are_refused(solver, form):
    with pytest.raises(es.InputError, match="overflows"):
        es.PCA(2, solver=solver).fit(form(np.sign(falling()) * 1e154))
    with pytest.raises(es.InputError, match="60 sample"):
        es.PCA(61, solver=solver).fit(form(falling()))
    with pytest.raises(es.InputError, match="more than 1 sample"):
        es.PCA(1, solver=solver).fit(form(falling(1)))
    with pytest.raises(es.InputError, match="no rows"):
        es.PCA(1, solver=solver).fit(form(falling()), sample_weight=np.zeros(60))
    with pytest.raises(es.InputError, match="no rows"):
        es.PCA(1, solver=solver).fit(form(falling(0)))


@pytest.mark.filterwarnings("ignore::eigenstream.EigenstreamWarning")
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    "how",
    [
        {"prepare": es.Prepare(scale="binomial", clip=2), "missing": "mean"},
        {"prepare": es.Prepare(log1p=True), "missing": "mean", "center": False},
        {"standardize": True, "missing": "mean"},
        {"missing": "drop"},
    ],
)
def test_gram_of_genotypes_gives_what_covariance_gives(how, masked):
    rng = np.random.default_rng(0)
    X = rng.binomial(2, rng.uniform(0.1, 0.9, 100), (41, 100)).astype("f4")
    X[:, 3], X[:, 8], X[rng.integers(9, size=50), rng.integers(100, size=50)] = 1, np.nan, np.nan
    X = np.ma.masked_array(np.nan_to_num(X, nan=-127).astype("i1"), np.isnan(X)) if masked else X
    model, plain = (es.PCA(4, solver=it, **how).fit(X) for it in ("gram", "covariance"))
    np.testing.assert_allclose(model.explained_variance_, plain.explained_variance_, rtol=1e-12)
    np.testing.assert_allclose(model.explained_variance_ratio_, plain.explained_variance_ratio_)
    np.testing.assert_allclose(model.transform(X), plain.transform(X), atol=1e-10)


def test_gram_in_single_precision_refines_its_variances():
    X = (falling() + 1e3).astype(np.float32)
    found = es.PCA(5, solver="gram", precision="single").fit(X).explained_variance_
    np.testing.assert_allclose(found, by_svd(X)[0][:5], rtol=1e-10)


def test_krylov_on_a_large_sparse_matrix_equals_svds():
    X = sparse_counts(8000, 8000, 8).astype(float)
    mean = X.mean(axis=0)
    centred = LinearOperator(
        X.shape,
        matvec=lambda v: X @ v.ravel() - mean @ v.ravel(),
        rmatvec=lambda u: X.T @ u.ravel() - mean * u.sum(),
    )
    expected = svds(centred, 10, return_singular_vectors=False, rng=0)
    with es.options(memory="60MB"):
        model = es.PCA(10).fit(X)
    assert model.solver_ == "krylov"
    np.testing.assert_allclose(
        model.explained_variance_, np.sort(expected)[::-1] ** 2 / 7999, 1e-10
    )


@pytest.mark.parametrize("memory", [0, 10**9])
@pytest.mark.parametrize(
    "values",
    [1 / np.arange(1, 601) ** 0.1, np.linspace(1, 0, 600), np.repeat([3, 2, 1], [4, 60, 536])],
    ids=["slow", "flat", "repeated"],
)
def test_lanczos_meets_its_tolerance_with_any_room(values, memory):
    space = krylov.Space.within(6, 600, memory)
    found = krylov.lanczos(lambda V: values * V, np.ones(600, bool), 6, space)
    assert found.converged
    assert (np.abs(values[:6] - found.values) <= found.errors + 1e-13).all()
    assert (found.errors <= 1e-10 * values[:6]).all()


def test_krylov_warns_if_it_stops_short(monkeypatch):
    monkeypatch.setattr(krylov, "MOST_PRODUCTS", 3)
    X = normal(300, 400)
    with pytest.warns(es.EigenstreamWarning, match="stopped after 4 passes"):
        model = es.PCA(3, solver="krylov").fit(X)
    assert model.error_bound_ > 1e-6 * model.explained_variance_[0]


@both
def test_a_rerun_and_a_saved_model_give_the_same_bits(solver):
    X = falling()
    model = es.PCA(3, solver=solver, standardize=True, whiten=True).fit(X)
    model.save("model.npz")
    for other in (es.load("model.npz"), es.PCA(**model.get_params()).fit(X)):
        np.testing.assert_array_equal(other.transform(X), model.transform(X))
        assert (other.solver_, other.n_passes_) == (solver, model.n_passes_)
        assert other.error_bound_ == model.error_bound_


@both
def test_what_needs_sums_says_why_it_cannot_be_done(solver):
    X = falling()
    model, plain = es.PCA(3, solver=solver).fit(X), es.PCA(3).fit(X)
    for attempt in (
        lambda: model.partial_fit(X),
        lambda: es.PCA(3, solver=solver).partial_fit(X),
        lambda: model.merge(plain),
        lambda: plain.merge(model),
        lambda: model.forget(0.5),
        lambda: model.moments_,
    ):
        with pytest.raises(es.InputError, match=f'solver="{solver}" .* keeps no sums'):
            attempt()
    with pytest.raises(es.InputError, match=r'iterator.*"sketch"'):
        model.fit(iter([X]))
    with pytest.raises(es.InputError, match="Moments"):
        model.fit_moments(plain.moments_)


@pytest.mark.parametrize("solver", ["krylov", "sketch"])
def test_solvers_of_the_leading_components_need_a_count(solver):
    for k in (None, 0.9, "mle"):
        with pytest.raises(es.InputError, match="Give a count"):
            es.PCA(k, solver=solver).fit(falling())
    assert not hasattr(es.PCA(2, solver=solver).fit(falling()), "information_ratio_")


def test_auto_takes_the_first_solver_that_fits():
    plain = es.PCA(3).fit(falling())
    assert (plain.solver_, plain.n_passes_, plain.error_bound_) == ("covariance", 1, 0)
    with es.options(memory="40MB"):
        X = falling(40, 5000)
        for short in (es.PCA(3).fit(X), es.PCA(3).fit(iter([X])), es.PCA(3).partial_fit(X)):
            assert (short.solver_, short.n_passes_) == ("covariance", 1)
            assert short.partial_fit(X[:5]).n_samples_seen_ == 45
        assert es.PCA(3).fit(falling(600, 5000)).solver_ == "gram"


@pytest.mark.slow
def test_auto_takes_the_cheaper_of_the_solvers_that_fit():
    X = sparse_counts(1500, 6000, 5)
    with es.options(memory="100MB"):
        model, exact = es.PCA(3).fit(X), es.PCA(3, solver="gram").fit(X)
    assert model.solver_ == "krylov"
    np.testing.assert_allclose(model.explained_variance_, exact.explained_variance_, 1e-10)


def test_auto_gives_up_large_sums_only_where_they_buy_little(monkeypatch):
    X, holes = sparse_counts(3000, 3000, 5), falling(40, 5000)
    holes[0, 0] = np.nan
    monkeypatch.setattr(strategy, "_LARGE_SUMS", 10**6)
    assert es.PCA(3).fit(X).solver_ == "krylov"
    with es.options(memory="40MB"):
        assert es.PCA(3).fit(holes[1:]).solver_ == "covariance"
        assert es.PCA(3, missing="mean").fit(holes).solver_ == "gram"
        assert es.PCA(3, missing="mean").fit(holes[:20]).solver_ == "covariance"


def test_refusals_name_the_way_out():
    X = falling(40, 5000)
    with es.options(memory="40MB"):
        with pytest.raises(es.InputError, match='solver="sketch"'):
            es.PCA(3).fit(iter([X] * 50))
        with pytest.raises(es.InputError, match='solver="sketch"'):
            es.PCA(3).partial_fit(np.broadcast_to(X[0], (2000, 5000)))
        with pytest.raises(es.InputError, match='solver="auto"'):
            es.PCA(3, solver="covariance").fit(np.broadcast_to(X[0], (5000, 5000)))
        assert es.PCA(3, solver="covariance").fit(X).n_passes_ == 1
        with pytest.raises(es.InputError, match="small count"):
            es.PCA(0.9).fit(sparse_counts(5000, 5000, 3))
        with pytest.raises(es.InputError, match=r'5,000 × 5,000.*solver="krylov"'):
            es.PCA(3, solver="gram").fit(sparse_counts(5000, 5000, 3))
        with pytest.raises(es.InputError, match="fewer components"):
            es.PCA(300, solver="krylov").fit(sparse_counts(5000, 5000, 3))
        with pytest.raises(es.InputError, match=r"make_pipeline\(es.PCA"):
            es.LDA().fit(np.broadcast_to(X[0], (5000, 5000)), np.arange(5000) % 2)
    with pytest.raises(es.InputError, match="'svd' is not known"):
        es.PCA(solver="svd").fit(X)


def test_pca_then_lda_out_of_core():
    X, y = blobs(90, 5000)
    path = stored(X, (30, 1000))
    with es.options(memory="60MB"):
        pipeline = make_pipeline(es.PCA(8, solver="gram"), es.LDA()).fit(path, y)
        found = pipeline.predict_proba(path)
    assert isinstance(found, da.Array)
    scores = reference_pca(X, 8).transform(X)
    np.testing.assert_allclose(found, reference_lda(scores, y).predict_proba(scores), atol=1e-8)


def test_on_a_cluster(client):
    X = falling(60, 900)
    path = stored(X, (15, 300))
    assert_solves(es.PCA(3, solver="gram").fit(path), X)
    assert_solves(es.PCA(3, solver="krylov").fit(path), X)
    by_rows = es.PCA(3, solver="gram", prepare=es.Prepare("l2")).fit(path)
    assert_solves(by_rows, X / np.linalg.norm(X, axis=1)[:, None])
    sketched = es.PCA(3, solver="sketch").fit(path)
    gaps = by_svd(X)[0][:3] - sketched.explained_variance_
    assert (np.abs(gaps) <= sketched.error_bound_ + 1e-12).all()


@pytest.mark.parametrize("solver", ["gram", "krylov", "sketch"])
def test_with_a_checkpoint(solver):
    X = falling()
    path = stored(X, (15, 100))
    with es.options(checkpoint="checkpoint"):
        model = es.PCA(3, solver=solver).fit(path)
    np.testing.assert_allclose(model.explained_variance_, by_svd(X)[0][:3], rtol=1e-6)


@pytest.mark.slow
def test_every_solver_stays_within_the_budget():
    X = normal(500, 6).astype("f4") @ normal(6, 40_000).astype("f4")
    stored(X)
    scipy.sparse.save_npz("S.npz", sparse_counts(900, 30_000, 40))
    warm_up = """
        import scipy.sparse
        S = scipy.sparse.load_npz("S.npz")
        es.open("X.zarr")
        es.PCA(2).fit(np.random.rand(600, 600))
        """
    work = """
        with es.options(memory="100MB"):
            for data in ("X.zarr", S):
                for solver in ("gram", "krylov", "sketch"):
                    es.PCA(3, solver=solver).fit(data)
        """
    assert peak_above(warm_up, work) < 100e6


def test_the_command_line():
    X = falling()
    path = in_npy(X)
    found = facts("pca", path, "-k", 3, "--solver", "krylov", "-o", "model.npz")
    np.testing.assert_allclose(found["explained_variance"], by_svd(X)[0][:3], rtol=1e-6)
    assert (found["solver"], "information_ratio" in found) == ("krylov", False)
    assert f"krylov in {found['n_passes']} pass" in command("info", "model.npz").out
    assert "keeps no sums" in refusal("update", "model.npz", path)
    facts("pca", path, "-k", 3, "--solver", "sketch", "-o", "a.npz")
    np.save("b.npy", 2 * X), np.save("c.npy", 3 * X)
    facts("pca", "b.npy", "-k", 3, "--solver", "sketch", "-o", "b.npz")
    assert facts("update", "a.npz", "c.npy")["n_samples_seen"] == 120
    assert facts("merge", "a.npz", "b.npz", "-o", "c.npz")["n_samples_seen"] == 180

"""Rows chosen, columns chosen and axes regrouped, on every format."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray as xr
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit, cross_val_score

import eigenstream as es
from eigenstream.data.lagged import Lagged
from eigenstream.data.views.columns import matched
from eigenstream.data.views.transposed import transposed
from eigenstream.inputs.resolve import as_source
from eigenstream.prepare.columns import Columns
from tests.support.arrays import KINDS, saved
from tests.support.commands import command
from tests.support.contract import SourceContract, rows_of
from tests.support.faults import Watched, stored
from tests.support.reference import assert_same_lda, assert_same_pca, blobs

CUBE = np.random.default_rng(0).normal(size=(5, 20, 30))
PIXELS = CUBE.reshape(5, -1).T
VIEWS = [
    "mask",
    "slice",
    "lazy rows",
    "samples",
    "table samples",
    "columns",
    "nodata",
    "lazy nodata",
]


class TestViews(SourceContract):
    @pytest.fixture(params=VIEWS)
    def store(self, request):
        def store(X, y):
            kind = request.param
            if kind == "samples":
                return es.open(
                    saved("zarr", X.T.reshape(12, 53, 10), y=y.reshape(53, 10)), samples=[1, 2]
                ), "y"
            if kind == "nodata":
                return es.open(saved("gzip", X, y=y), nodata=-999), "y"
            if kind == "lazy nodata":
                return es.open(da.from_array(X, (100, 5)), nodata=-999), y
            if kind == "table samples":
                pd.DataFrame(X.T).add_prefix("s").to_parquet("t.parquet")
                return es.open("t.parquet", samples=1), y
            if kind == "columns":
                names = [f"c{j}" for j in range(13)]
                wide = xr.DataArray(np.c_[y, X], {"band": names}, ("row", "band"), name="X")
                wide.to_netcdf("a.nc")
                return es.open("a.nc", columns=names[1:]), y
            doubled, labels = X.repeat(2, axis=0), y.repeat(2)
            doubled[1::2] = np.nan
            if kind == "lazy rows":
                return es.open(da.from_array(doubled, (100, 5)))[np.arange(0, 1060, 2)], y
            path = saved("zarr", doubled, y=labels, keep=np.arange(1060) % 2 == 0)
            return es.open(path, rows="keep" if kind == "mask" else slice(0, None, 2)), "y"

        return store

    def test_a_bad_value_is_named_by_its_row_and_column(self, store, request):
        X, y = blobs(n=530, d=12)
        X[17, 5] = np.inf
        # A row goes by its number in the file, where the user will look for it.
        row = 34 if request.node.callspec.id in ("mask", "slice") else 17
        with pytest.raises(es.InputError, match=rf"row {row}\b.*column 5\b.* is infinite"):
            es.LDA().fit(*store(X, y))


class TestInnerViews(SourceContract):
    """The views that estimators make, and that no argument of `open` gives."""

    @pytest.fixture(params=["transposed", "lagged", "matched"])
    def store(self, request):
        def store(X, y):
            if request.param == "transposed":
                return transposed(as_source(saved("zarr", X.T.reshape(12, 53, 10)))), y
            if request.param == "lagged":
                return Lagged(
                    as_source(saved("zarr", np.vstack([X, X[:3]]))), [(0, 533)], 3, False
                ), y
            names = [f"c{j}" for j in range(12)]
            xr.DataArray(X[:, ::-1], {"band": names[::-1]}, ("row", "band")).to_netcdf("a.nc")
            return matched(as_source("a.nc"), Columns.named(names)), y

        return store


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("samples", [[1, 2], [0, 1], [2], [2, 0]])
def test_any_axes_can_count_the_rows(kind, samples):
    moved = np.moveaxis(CUBE, samples, range(len(samples)))
    expected = moved.reshape(np.prod(moved.shape[: len(samples)]), -1)
    source = es.open(saved(kind, CUBE), samples=samples)
    assert source.shape == expected.shape
    np.testing.assert_array_equal(rows_of(source), expected)


@pytest.mark.parametrize("kind", KINDS)
def test_a_label_image_follows_the_sample_axes(kind):
    labels = (CUBE[0] > 0).astype(int) + (CUBE[1] > 1)
    source = es.open(saved(kind, CUBE, gt=labels), samples=[1, 2])
    assert_same_lda(es.LDA().fit(source, "gt"), PIXELS, labels.ravel())


def test_the_columns_of_a_table_or_sparse_matrix_can_be_its_samples():
    X = np.maximum(blobs(n=40, d=6)[0], 0)
    cells, genes = [f"cell{i}" for i in range(40)], list("abcdef")
    pd.DataFrame(X.T, genes, cells).to_parquet("t.parquet")
    source = es.open("t.parquet", samples=[1])
    model = es.PCA(2).fit(source)
    es.write(model.transform(source), "scores.parquet", like=source)
    assert_same_pca(model, X)
    assert model.feature_names_in_.tolist() == genes
    assert pd.read_parquet("scores.parquet")["index"].tolist() == cells
    scipy.sparse.save_npz("s.npz", scipy.sparse.csr_array(X.T))
    assert_same_pca(es.PCA(2).fit(es.open("s.npz", samples=1)), X)


def test_a_model_remembers_its_sample_axes():
    path = saved("npy", CUBE)
    es.PCA(2).fit(es.open(path, samples=[1, 2])).save("m.npz")
    model = es.load("m.npz")
    expected = model.transform(PIXELS)
    np.testing.assert_allclose(model.transform(path), expected, atol=1e-12)
    np.testing.assert_allclose(model.transform(CUBE), expected, atol=1e-12)
    assert command("transform", "m.npz", path, "-o", "scores.csv").status == 0
    np.testing.assert_allclose(pd.read_csv("scores.csv"), expected, atol=1e-12)
    assert model.partial_fit(saved("npy", 2 * CUBE)).n_samples_seen_ == 1200


def test_chunks_with_no_chosen_row_are_not_read():
    X, _ = blobs(n=500, d=4)
    source, rows = Watched(stored(X)), [3, 60, 61, 260, 499]
    np.testing.assert_array_equal(rows_of(es.open(source, rows=rows)), X[rows])
    assert sorted({row // 50 for row in source.starts()}) == [0, 1, 5, 9]
    # A fit also reads the few rows by which it will know the store.
    assert_same_pca(es.PCA(2).fit(es.open(source, rows=rows)), X[rows])


@pytest.mark.parametrize("kind", ["npy", "zarr"])
def test_choices_of_rows_compose(kind):
    X, _ = blobs(n=500, d=4)
    source = es.open(saved(kind, X))
    np.testing.assert_array_equal(
        rows_of(source[100:][::3, ...][[0, 5, -1]]), X[100::3][[0, 5, -1]]
    )
    assert source[:0].shape == (0, 4)


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ([5, 2], "must increase"),
        ([2, 2], "must increase"),
        (slice(None, None, -1), "must increase"),
        ([600], "go past"),
        ([True, False], "mask has 2"),
        (3, "chosen by a slice"),
        ([0.5], "chosen by a slice"),
    ],
)
def test_rows_that_cannot_be_served_are_refused(rows, said):
    with pytest.raises(es.InputError, match=said):
        es.open(PIXELS)[rows]


def test_cross_validation_on_disk_equals_that_in_memory():
    X, y = blobs(n=300, d=6)
    source, folds = es.open(saved("zarr", X)), KFold(3, shuffle=True, random_state=0)
    expected = cross_val_score(es.LDA(), X, y, cv=folds)
    np.testing.assert_allclose(cross_val_score(es.LDA(), source, y, cv=folds), expected)
    grid = GridSearchCV(es.PCA(), {"n_components": [1, 3]}, cv=folds)
    scores = [grid.fit(rows).cv_results_["mean_test_score"] for rows in (X, source)]
    np.testing.assert_allclose(*scores)
    with pytest.raises(es.InputError, match="must increase"):
        cross_val_score(es.LDA(), source, y, cv=ShuffleSplit(2), error_score="raise")


@pytest.mark.parametrize("rows", ["100:200", "keep", "keep.npy"])
def test_the_command_line_chooses_rows(rows):
    X, _ = blobs(n=300, d=6)
    path = saved("npy", X, keep=np.arange(300) // 100 == 1)
    assert command("pca", path, "--rows", rows, "-k", "2", "-o", "m.npz").status == 0
    assert_same_pca(es.load("m.npz"), X[100:200])


@pytest.mark.parametrize("form", ["NETCDF3_64BIT", "NETCDF4"])
@pytest.mark.parametrize("compressed", [False, True])
def test_the_gram_solver_reads_netcdf_by_columns(form, compressed):
    field = xr.DataArray(CUBE, dims=("time", "lat", "lon"), name="t")
    chunks = {"zlib": True, "chunksizes": (2, 7, 30)} if compressed and form == "NETCDF4" else {}
    field.to_netcdf("a.nc", format=form, encoding={"t": chunks})
    model = es.PCA(3, solver="gram").fit("a.nc")
    assert model.n_passes_ == 2
    assert_same_pca(model, CUBE.reshape(5, -1))


@pytest.mark.parametrize(
    "option",
    [
        {"columns": []},
        {"samples": []},
        {"samples": 1.5},
        {"samples": [None]},
        {"rows": slice("a", "b")},
        {"rows": slice(0, 5, 0)},
        {"rows": [[1], [1, 2]]},
    ],
    ids=str,
)
def test_a_choice_that_means_nothing_is_refused(option):
    with pytest.raises(es.InputError, match=next(iter(option))):
        es.open(CUBE, **option)

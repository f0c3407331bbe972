"""An append to a Zarr array disturbs no job, and a change to the rows that it reads is refused."""

import pickle
import time
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr

import eigenstream as es
from eigenstream.formats.zarr.objects import Objects
from tests.support.faults import PowerCut, fail
from tests.support.reference import assert_same_lda, assert_same_pca, blobs
from tests.support.stores import bucket, s3_server  # noqa: F401

# ruff: noqa: F811

X, y = blobs(n=600, d=6)
N = 350
MODEL = es.PCA(2).fit(X)
CHANGED = "has changed since it was opened"
LAYOUTS = {
    "chunks": {"chunks": (100, 4)},
    "v2": {"chunks": (100, 6), "zarr_format": 2, "order": "F"},
    "shards": {"chunks": (40, 3), "shards": (200, 6)},
    "one chunk": {"chunks": (500, 6)},
}
layouts = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def store(path="X.zarr", **layout):
    array = zarr.create_array(path, data=X[:N], **(layout or {"chunks": (100, 6)}))
    # So that whatever is written next gets a later time.
    time.sleep(0.01)
    return array


def grow(array):
    array.append(X[N:])
    array.attrs["updated"] = "today"


@layouts
def test_a_lazy_result_keeps_the_rows_that_it_was_made_from(layout):
    array, source = store(**layout), es.open("X.zarr")
    scores = MODEL.transform(source)
    grow(array)
    for lazy in (pickle.loads(pickle.dumps(scores)), scores):
        np.testing.assert_allclose(lazy.compute(), MODEL.transform(X[:N]))
    assert_same_pca(es.PCA().fit(source), X)


@layouts
def test_a_fit_takes_the_rows_that_it_opened(layout, monkeypatch):
    array, read, calls = store(**layout), Objects._read_file, []

    def reading(self, part):
        stored = read(self, part)
        if self._watermark:
            calls.append(part)
            if len(calls) == (2 if "shards" in layout else 1):
                grow(array)
        return stored

    monkeypatch.setattr(Objects, "_read_file", reading)
    with es.options(workers=1):
        assert_same_pca(es.PCA().fit("X.zarr"), X[:N])
    assert array.shape == X.shape


@layouts
@pytest.mark.parametrize("row", [0, N - 1])
def test_a_change_that_comes_with_an_append_is_refused(layout, row):
    array = store(**layout)
    scores = MODEL.transform("X.zarr")
    array[row, 5] = 7
    grow(array)
    with pytest.raises(es.InputError, match=CHANGED):
        scores.compute()


@pytest.mark.parametrize(
    "change", [lambda it: it.resize((N - 1, 6)), lambda it: it.attrs.update(scale_factor=2)]
)
def test_fewer_rows_or_another_meaning_is_refused(change):
    array = store()
    scores = MODEL.transform("X.zarr")
    change(array)
    with pytest.raises(es.InputError, match=CHANGED):
        scores.compute()


def test_of_a_large_tail_a_sample_is_compared(monkeypatch):
    monkeypatch.setattr("eigenstream.formats.zarr.growth._TAIL_BYTES", 1000)
    array = store(**LAYOUTS["shards"])
    scores = MODEL.transform("X.zarr")
    grow(array)
    np.testing.assert_allclose(scores.compute(), MODEL.transform(X[:N]))
    array[200:N] = 7
    with pytest.raises(es.InputError, match=CHANGED):
        scores.compute()


def test_arrays_of_dask_and_xarray_may_grow_too():
    def days(rows):
        return xr.Dataset({"X": (("time", "x"), X[rows])}, {"time": np.arange(600)[rows]})

    days(slice(N)).to_zarr("x.zarr", encoding={"X": {"chunks": (100, 6)}})
    given = "x.zarr/X", da.from_zarr("x.zarr/X"), xr.open_zarr("x.zarr").X
    lazy = [MODEL.transform(data) for data in given]
    time.sleep(0.01)
    days(slice(N, None)).to_zarr("x.zarr", append_dim="time")
    for scores in lazy:
        np.testing.assert_allclose(np.asarray(scores), MODEL.transform(X[:N]))


@pytest.mark.slow
def test_an_array_in_an_object_store_may_grow(bucket):
    url = f"{bucket.url}/X.zarr"
    array = store(url, chunks=(50, 6), shards=(200, 6), storage_options=bucket.options)
    scores = MODEL.transform(es.open(url, storage_options=bucket.options))
    array.append(X[N:])
    np.testing.assert_allclose(scores.compute(), MODEL.transform(X[:N]))
    array[:] = 2 * X
    with pytest.raises(es.InputError, match=CHANGED):
        scores.compute()


def interrupt(monkeypatch, *data):
    with monkeypatch.context() as patch, pytest.raises(PowerCut):
        patch.setattr("eigenstream.engine.scan.warn_of_left_out", lambda *_: fail())
        es.LDA().fit(*data)


@pytest.mark.parametrize("layout", ["chunks", "shards"])
def test_a_fit_resumes_on_the_rows_that_it_began_with(layout, monkeypatch):
    array = store("d.zarr/X", **LAYOUTS[layout])
    labels = zarr.create_array("d.zarr/y", data=y[:N], chunks=(64,))
    with es.options(checkpoint="progress"):
        interrupt(monkeypatch, "d.zarr/X", "d.zarr/y")
        grow(array), labels.append(y[N:])
        source = es.open("d.zarr/X")
        assert_same_lda(es.LDA().fit(source, "d.zarr/y"), X[:N], y[:N])
        assert not Path("progress").exists()
        assert_same_lda(es.LDA().fit(source, "d.zarr/y"), X, y)


@pytest.mark.parametrize("row", [150, N - 1])
def test_a_checkpoint_is_refused_after_a_change_to_its_rows(row, monkeypatch):
    array = store()
    with es.options(checkpoint="progress"):
        interrupt(monkeypatch, "X.zarr", y[:N])
        array[row] = 7
        grow(array)
        with pytest.raises(es.InputError, match="have changed"):
            es.LDA().fit("X.zarr", y[:N])


@pytest.mark.parametrize(
    "layout",
    [*LAYOUTS.values(), {"chunks": (50, 6), "fill_value": np.nan, "dimension_names": ["t", "x"]}],
)
def test_rows_that_an_append_has_yet_to_write_have_not_arrived(layout):
    group = zarr.create_group("d.zarr", zarr_format=layout.get("zarr_format", 3))
    array = store("d.zarr/X", **layout)
    group.create_array("y", data=y)
    array.resize(X.shape)
    source = es.open("d.zarr/X")
    with pytest.warns(es.EigenstreamWarning, match="rows 350 to 599 are not written yet"):
        assert_same_lda(es.LDA().fit(source, "y"), X[:N], y[:N])
        scores = MODEL.transform(source)
    array[N:] = X[N:]
    np.testing.assert_allclose(scores.compute(), MODEL.transform(X[:N]))
    assert_same_lda(es.LDA().fit(source, "y"), X, y)


def test_last_rows_that_are_truly_zero_stay():
    counts = np.random.default_rng(0).poisson(1, (400, 6)) * (np.arange(400) < 250)[:, None]
    zarr.create_array("X.zarr", data=counts, chunks=(100, 6))
    with pytest.warns(es.EigenstreamWarning, match="will read as the fill value"):
        assert_same_pca(es.PCA().fit("X.zarr"), counts)

"""A file that changes under an open source, a lazy result, a fit or a checkpoint."""

import os
from pathlib import Path

import fsspec
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import eigenstream as es
from eigenstream.data.source import ColumnChoice
from tests.support.faults import PowerCut, Watched, fail, stored
from tests.support.reference import assert_same_pca, blobs

X, y = blobs(n=200, d=6)
CHANGED = "has changed since it was opened"


@pytest.mark.parametrize(
    "path", ["X.zarr", "X.h5", "X.npy", "memory://stamp/X.npy", "memory://stamp/X.zarr"]
)
def test_data_of_another_shape_is_read_afresh_and_a_lazy_result_is_refused(path, request):
    request.addfinalizer(fsspec.filesystem("memory").store.clear)
    es.write(X, path)
    source = es.open(path)
    odd, lazy = source[1::2], es.PCA(2).fit(source).transform(path)
    wider = np.tile(np.c_[X, y], (2, 1))
    es.write(wider, path, overwrite=True)
    assert source.shape == (400, 7)
    assert_same_pca(es.PCA(2).fit(odd), wider[1::2])
    with pytest.raises(es.InputError, match=CHANGED):
        es.write(lazy, "scores.npy")
    assert not Path("scores.npy").exists()


@pytest.mark.parametrize("form", ["NETCDF3_64BIT", "NETCDF4"])
def test_another_scale_factor_or_a_longer_attribute_is_read_afresh(form):
    def save(scale, note):
        field = xr.DataArray(X.round(1), dims=("time", "x"), name="v", attrs={"note": note})
        packed = {"dtype": "i2", "scale_factor": scale, "_FillValue": -32767}
        field.to_netcdf("x.nc", format=form, encoding={"v": packed})

    save(0.01, "")
    source = es.open("x.nc/v")
    save(0.1, "long " * 50)
    assert_same_pca(es.PCA(2).fit(source), X.round(1))


def test_a_zarr_array_that_is_written_in_place_is_seen_and_its_neighbours_do_not_count():
    path = stored(X)
    lazy = es.PCA(2).fit_transform(path)
    es.write(lazy, "data.zarr/scores")
    np.testing.assert_array_equal(lazy.compute(), zarr.open_array("data.zarr/scores")[:])
    zarr.open_array(path)[:] = 2 * X
    with pytest.raises(es.InputError, match=CHANGED):
        lazy.compute()


def test_a_store_in_memory_is_read_afresh():
    array = zarr.create_array({}, data=X, chunks=(50, 6))
    source = es.open(array)
    array.append(2 * X)
    assert_same_pca(es.PCA(2).fit(source), np.r_[X, 2 * X])


def test_choices_of_rows_and_columns_are_made_afresh():
    frame = pd.DataFrame(X, columns=list("abcdef"))
    frame.assign(keep=y == 0).to_parquet("t.parquet")
    source = es.open("t.parquet", rows="keep").select(ColumnChoice(without=["a", "keep"]))
    frame.assign(keep=y == 1).to_parquet("t.parquet")
    assert_same_pca(es.PCA(2).fit(source), X[y == 1, 1:])


def test_a_mask_in_a_file_of_its_own_is_read_afresh():
    np.save("X.npy", X), np.save("keep.npy", y == 0)
    source = es.open("X.npy", rows="keep")
    es.write(y == 1, "new.npy")
    Path("new.npy").replace("keep.npy")
    assert_same_pca(es.PCA(2).fit(source), X[y == 1])


def test_a_source_keeps_its_file_after_a_change_of_folder():
    Path("other").mkdir()
    np.save("X.npy", X), np.save("other/X.npy", X[:50])
    source = es.open("X.npy")
    np.save("X.npy", X[:100])
    os.chdir("other")
    assert_same_pca(es.PCA(2).fit(source), X[:100])


def test_an_open_dataset_keeps_its_values_after_a_change_of_folder_or_of_file():
    Path("other").mkdir()
    es.write(X, "X.h5"), es.write(3 * X, "other/X.h5")
    with h5py.File("X.h5") as file:
        os.chdir("other")
        assert_same_pca(es.PCA(2).fit(file["data"]), X)
        Path("X.h5").replace("../X.h5")
        assert_same_pca(es.PCA(2).fit(file["data"]), X)


def test_scores_can_be_stored_through_the_handle_that_they_are_read_by():
    with h5py.File("X.h5", "w") as file:
        model = es.PCA(2).fit(file.create_dataset("X", data=X))
        lazy, scores = model.transform(file["X"]), file.create_dataset("T", (200, 2), "f8")
        file.flush()
        lazy.store(scores)
        np.testing.assert_allclose(scores[:], model.transform(X))


def test_data_that_is_written_again_during_a_fit_is_refused():
    source = Watched(stored(X), lambda: stored(2 * X), at=100)
    with es.options(workers=1), pytest.raises(es.InputError, match=CHANGED):
        es.PCA(2).fit(source)


def interrupted(source, monkeypatch):
    """Leave the checkpoint of a fit that stopped after its pass."""
    with monkeypatch.context() as patch, pytest.raises(PowerCut):
        patch.setattr("eigenstream.engine.scan.warn_of_left_out", lambda *_: fail())
        es.PCA(2).fit(source)


def test_a_checkpoint_is_refused_for_the_same_axes_in_another_order(monkeypatch):
    xr.DataArray(X.reshape(20, 10, 6), dims=("a", "b", "c"), name="v").to_netcdf("x.nc")
    with es.options(checkpoint="progress"):
        interrupted(es.open("x.nc", samples=["a", "b"]), monkeypatch)
        with pytest.raises(es.InputError, match="different data"):
            es.PCA(2).fit(es.open("x.nc", samples=["b", "a"]))


def test_a_checkpoint_is_refused_after_external_storage_has_changed(monkeypatch):
    X.tofile("raw.bin")
    with h5py.File("X.h5", "w") as file:
        file.create_dataset("X", X.shape, "f8", external=[("raw.bin", 0, X.nbytes)])
    with es.options(checkpoint="progress"):
        interrupted("X.h5", monkeypatch)
        (2 * X).tofile("raw.bin")
        with pytest.raises(es.InputError, match="have changed"):
            es.PCA(2).fit("X.h5")

"""No output takes the place of what a job reads, or of what it was not asked to replace."""

import os
import pickle
import threading
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import distributed  # noqa: F401  (Dask loses its settings if the Arrow reader imports it first)
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import eigenstream as es
from eigenstream.io.location import Location
from eigenstream.io.protection import overlaps
from tests.support.commands import command, facts, refusal
from tests.support.reference import blobs

X, y = blobs(n=60, d=4)
OVERLAP = "overlaps, the input"


def files():
    found = (path for path in Path().rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: path.read_bytes() for path in found}


@pytest.fixture
def stored():
    arrays = {"X": X, "T": X + 1, "y": y, "w": np.ones(60), "rows": np.arange(60) > 5}
    for name, values in (arrays | {"columns": np.arange(3), "scales": np.ones(4)}).items():
        np.save(name, values)
    for name, values in arrays.items():
        es.write(values, f"d.zarr/{name}")
    es.write(y, "labels.h5/y"), es.write(y, "labels.parquet")
    es.PCA(2).fit(X).save("model.h5")
    return files()


@pytest.mark.parametrize(
    "line",
    [
        "lda d.zarr/X --labels y --scores d.zarr/y",
        "lda X.npy --labels y --scores y.npy",
        "lda X.npy --labels labels.h5/y --scores labels.h5/y",
        "lda X.npy --labels labels.parquet/value --scores labels.parquet",
        "pca d.zarr/X --weights w --scores d.zarr/w",
        "pca X.npy --rows rows.npy --scores rows.npy",
        "pca d.zarr/X --rows rows --scores d.zarr/rows",
        "pca X.npy --select columns.npy -o columns.npy",
        "pca X.npy --feature-weights scales.npy --scores scales.npy",
        "transform model.h5 X.npy -o model.h5",
        "transform model.h5 X.npy --rows rows.npy -o rows.npy",
        "pca d.zarr/X --scores d.zarr --keep-shape",
        "lda d.zarr/X --labels y --scores d.zarr/y --keep-shape",
        "lda X.npy --labels labels.parquet/value --scores labels.parquet/value",
        "lda X.npy --labels d.zarr/y --checkpoint d.zarr/y",
    ],
)
def test_a_command_never_replaces_what_it_reads(stored, line):
    assert OVERLAP in refusal(*line.split(), "--overwrite")
    assert files() == stored


@pytest.mark.parametrize(
    "line",
    [
        "lda d.zarr/X --labels y -o d.zarr/y/zarr.json",
        "lda X.npy --labels y.npy -o y.npy",
        "pca X.npy --weights w.npy -o w.npy",
        "pca X.npy -o T.npy",
        "merge model.h5 -o X.npy",
        "report X.npy --labels y.npy -o y.npy",
        "report X.npy --test T.npy -o T.npy",
        "report X.npy -o model.h5",
    ],
)
def test_a_model_or_report_replaces_nothing_of_another_kind(stored, line):
    assert "is not an eigenstream" in refusal(*line.split(), "--overwrite")
    assert files() == stored


@pytest.mark.parametrize("kind", [es.PCA, es.KernelPCA, es.Isomap])
def test_whatever_a_model_remembers_it_replaces_no_data(stored, kind):
    np.savez("arrays.npz", X=X)
    Path("other.onnx").write_bytes(b"\x08\x07\x12\x07pytorch")
    np.save("X.npy", np.linspace(X[0], X[1], 60))
    before, model = files(), pickle.loads(pickle.dumps(kind(1).fit("X.npy")))
    for path in ("X.npy", "arrays.npz", "labels.h5"):
        with pytest.raises(es.InputError, match="is not an eigenstream model"):
            model.save(path, overwrite=True)
    with pytest.raises(es.InputError, match="is not an eigenstream export"):
        es.PCA(2).fit(X).export("other.onnx", overwrite=True)
    assert files() == before


def test_each_replaces_its_own_kind_or_an_empty_file():
    model, diagnosis = es.PCA(2).fit(X), es.diagnose(X)
    stores = {"m.npz": model.save, "m.onnx": model.export, "r.html": diagnosis.to_html}
    for path, store in stores.items():
        Path(path).touch()
        store(path, overwrite=True)
        store(path, overwrite=True)
        assert Path(path).stat().st_size


@pytest.mark.parametrize("path", ["X.npy", "y.npy", "w.npy", "labels.parquet"])
def test_no_result_of_a_model_replaces_what_it_was_fitted_on(stored, path):
    first = es.LDA().fit("X.npy", "y", sample_weight="w.npy")
    with pytest.raises(es.InputError, match="NaN"):
        first.fit(X * np.nan, y)
    model = first.merge(es.LDA().fit(X, dd.read_parquet("labels.parquet")["value"]))
    for store in (
        lambda: es.write(model.predict("T.npy"), path, overwrite=True),
        lambda: es.write(model.transform(X), path, model=model, overwrite=True),
    ):
        with pytest.raises(es.InputError, match=OVERLAP):
            store()
    assert files() == stored
    assert b".npy" not in pickle.dumps(model)


def test_a_report_names_the_file_and_not_its_folders(stored):
    for path in ("X.npy", "d.zarr/X"):
        es.diagnose(str(Path(path).resolve())).to_html("r.html", overwrite=True)
        page = Path("r.html").read_text()
        assert f"<title>{path}: " in page and Path.cwd().name not in page


def test_two_outputs_of_a_command_stay_apart(stored):
    assert "its own" in refusal("pca", "X.npy", "-o", "s.zarr/m.npz", "--scores", "s.zarr")
    assert files() == stored


def lazily_from(kind):
    frame = pd.DataFrame(X, columns=list("abcd"))
    if kind == "parquet":
        frame.to_parquet("x.parquet")
        return dd.read_parquet("x.parquet"), "x.parquet"
    if kind == "arrow":
        frame.to_parquet("x.parquet")
        return dd.read_parquet(os.path.realpath("x.parquet"), filesystem="arrow") * 2, "x.parquet"
    if kind == "csv":
        frame.to_csv("x.csv", index=False)
        return dd.read_csv("x.csv"), "x.csv"
    if kind == "netcdf":
        xr.Dataset({"x": (("t", "c"), X)}).to_netcdf("x.nc")
        return xr.open_dataset("x.nc", chunks={"t": 30}).x * 2, "x.nc"
    if kind == "delayed":
        np.save("x.npy", X)
        return da.from_delayed(dask.delayed(np.load)("x.npy"), X.shape, float), "x.npy"
    if kind == "closure":
        np.save("x.npy", X)
        lock, path = threading.Lock(), Path("x.npy")
        load = dask.delayed(lambda: lock and np.load(path))
        return da.from_delayed(load(), X.shape, float), "x.npy"
    if kind == "zarr":
        es.write(X, "x.zarr")
        return da.from_zarr("x.zarr", inline_array=True), "x.zarr"
    es.write(X, "x.h5")
    return da.from_array(h5py.File("x.h5")["data"], inline_array=True), "x.h5"


@pytest.mark.parametrize(
    "kind", ["parquet", "arrow", "csv", "netcdf", "delayed", "closure", "zarr", "hdf5"]
)
def test_the_file_behind_a_dask_graph_is_never_replaced(kind):
    data, path = lazily_from(kind)
    before, scores = files(), es.PCA(2).fit(X).transform(data)
    with pytest.raises(es.InputError, match=OVERLAP):
        es.write(scores, path, overwrite=True)
    with pytest.raises(es.InputError, match=OVERLAP):
        es.write(scores * 2, f"{path}/v" if "parquet" in path else path, overwrite=True)
    assert files() == before
    for _ in range(2):
        es.write(scores, "scores.npy", overwrite=True)


def test_a_file_that_an_iterator_opens_later_is_never_replaced(stored):
    scores = es.PCA(2).fit(X).transform(iter(["X.npy", "T.npy"]))
    with pytest.raises(es.InputError, match=OVERLAP):
        es.write(scores, "T.npy", overwrite=True)
    assert files() == stored


def test_files_are_compared_and_not_their_names():
    Path("data/a").mkdir(parents=True)
    Path("data/a/x").touch(), Path("data/ab").touch()
    os.link("data/a/x", "other-name")
    read = [str(Path("data/a/x").resolve())]
    assert all(overlaps(Location.of(at), read) for at in ("other-name", "data", "data/a/x/inner"))
    assert not any(overlaps(Location.of(at), read) for at in ("data/ab", "data/a/new"))


def test_a_bare_hdf5_path_does_not_erase_other_datasets():
    es.write(X, "res.h5/raw/X"), es.write(y, "res.h5/data")
    before = files()
    with pytest.raises(es.InputError, match=r"'raw', which would be lost.*res\.h5/scores"):
        es.write(X, "res.h5", overwrite=True)
    assert files() == before


@pytest.mark.filterwarnings("ignore::UserWarning:zarr")
@pytest.mark.parametrize("version", [2, 3])
def test_a_store_of_xarray_still_opens_with_results_in_it(version):
    field = xr.Dataset({"sst": (("time", "x"), X)}, {"time": np.arange(60) * 2.0})
    field.to_zarr("ds.zarr", zarr_format=version)
    models = {"scores": es.PCA(2).fit(X), "more": es.PCA(3).fit(X)}
    for name, model in models.items():
        es.write(model.transform("ds.zarr/sst"), f"ds.zarr/{name}")
    es.write(iter([y[:7], y[7:10]]), "ds.zarr/other")
    opened = xr.open_zarr("ds.zarr")
    assert opened.sst.equals(field.sst) and opened.scores.dims == ("time", "component")
    for name, model in models.items():
        np.testing.assert_allclose(opened[name], model.transform(X), atol=1e-12)
    np.testing.assert_array_equal(opened.other, y[:10])
    np.testing.assert_array_equal(zarr.open_array("ds.zarr/other"), y[:10])


def test_warnings_are_listed_and_strict_writes_nothing():
    np.save("X.npy", np.where(np.arange(60)[:, None] == 3, np.nan, X))
    line = ["pca", "X.npy", "-k", 2, "--missing", "drop", "-o", "m.npz", "--scores", "s.npy"]
    assert "1 of 60 rows" in refusal(*line, "--strict")
    assert list(files()) == [Path("X.npy")]
    (warning,) = facts(*line, "--quiet")["warnings"]
    assert "1 of 60 rows" in warning
    np.save("more.npy", 2 * np.load("X.npy"))
    before = files()
    assert "--strict" in refusal("update", "m.npz", "more.npy", "--strict")
    assert "named twice" in refusal("merge", "m.npz", "m.npz", "-o", "both.npz", "--strict")
    assert files() == before
    assert facts("info", "m.npz", "--strict")["warnings"] == []
    assert facts("transform", "m.npz", "X.npy", "-o", "t.npy", "--strict")["warnings"] == []
    assert facts("report", "X.npy", "--missing", "drop")["warnings"] == [warning]


def test_strict_stops_at_a_warning_of_the_solver_before_an_update_is_saved():
    np.save("X.npy", np.column_stack([X, X[:, 0]]))
    assert command("pca", "X.npy", "--whiten", "-o", "m.npz").status == 0
    np.save("more.npy", 2 * np.load("X.npy"))
    before = files()
    assert "rank" in refusal("update", "m.npz", "more.npy", "--strict")
    assert files() == before

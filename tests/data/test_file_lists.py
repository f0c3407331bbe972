"""The files of a list, a glob or a folder must make up one set of rows."""

import os
import warnings
from pathlib import Path

import anndata
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import eigenstream as es
from tests.support.climate import flat, sea
from tests.support.commands import facts, refusal
from tests.support.reference import assert_same_lda, assert_same_pca, normal

X = normal(60, 4)


def save(path, rows=X):
    Path(path).parent.mkdir(exist_ok=True)
    frame = pd.DataFrame(rows, columns=list("abcd"))
    match Path(path).suffix:
        case ".npy":
            np.save(path, rows)
        case ".csv":
            frame.to_csv(path, index=False)
        case ".parquet":
            frame.to_parquet(path)
        case ".h5ad":
            anndata.AnnData(rows).write_h5ad(path)
        case ".zarr":
            zarr.open_group(path).create_array("X", data=rows)
        case ".h5":
            with h5py.File(path, "w") as file:
                file["X"] = rows
    return path


@pytest.mark.parametrize("ending", ["npy", "csv", "parquet", "h5ad", "zarr", "h5"])
def test_a_file_that_is_given_twice_is_refused(ending):
    a, b = save(f"a.{ending}", X[:30]), save(f"b.{ending}", X[30:])
    assert_same_pca(es.PCA(2).fit([a, b]), X)
    Path(f"link.{ending}").symlink_to(a)
    again = [a, Path(a).absolute(), f"link.{ending}", f"[a].{ending}", es.open(a)]
    if ending != "zarr":
        os.link(a, f"hard.{ending}")
        again.append(f"hard.{ending}")
    if ending in ("h5ad", "zarr", "h5"):
        again.append(f"{a}/X")
    for twin in again:
        with pytest.raises(es.InputError, match=rf"a\.{ending}.* is given twice"):
            es.PCA(2).fit([a, b, twin])
    assert "given twice" in refusal("pca", a, b, a)


def test_a_file_of_a_folder_or_an_open_array_is_not_given_again():
    save("parts/a.parquet", X[:30]), save("parts/b.parquet", X[30:])
    with h5py.File(save("a.h5")) as file:
        for files in (["parts", "parts/b.parquet"], [file["X"], "a.h5"]):
            with pytest.raises(es.InputError, match="given twice"):
                es.open(files)


def test_other_arrays_rows_or_slices_of_one_file_are_not_the_same_rows():
    np.savez("a.npz", train=X[:30], test=X[30:])
    with h5py.File("a.h5", "w") as file:
        file["train/X"], file["test/X"] = X[:30], X[30:]
    xr.DataArray(X, dims=["time", "x"], name="v").to_netcdf("a.nc")
    with h5py.File("a.h5") as file, xr.open_dataarray("a.nc") as field:
        for files in (
            ["a.npz/train", "a.npz/test"],
            ["a.h5/train/X", "a.h5/test/X"],
            [file["train/X"], file["test/X"]],
            [es.open(save("a.npy"), rows=slice(30)), es.open("a.npy", rows=slice(30, 60))],
            [es.open(field[:30]), es.open(field[30:])],
        ):
            assert_same_pca(es.PCA(2).fit(files), X)


def test_one_file_of_labels_may_serve_for_several_of_rows():
    y = np.arange(30) % 3
    np.save("y.npy", y)
    files = [save("a.npy", X[:30]), save("b.npy", X[30:])]
    assert_same_lda(es.LDA().fit(files, ["y.npy", "y.npy"]), X, np.tile(y, 2))


def shards(first=0, name="data/train-{:05}-of-00005.parquet"):
    return [save(name.format(first + i), rows) for i, rows in enumerate(np.split(X, 5))]


@pytest.mark.parametrize(("first", "lost"), [(0, 0), (0, 2), (0, 4), (1, 0), (1, 4)])
@pytest.mark.parametrize("given", ["data/*.parquet", "data"])
def test_an_absent_shard_is_refused_unless_the_others_are_listed(first, lost, given):
    files = shards(first)
    assert_same_pca(es.PCA(2).fit(given), X)
    Path(files.pop(lost)).unlink()
    with pytest.raises(es.InputError, match=r"lacks the shard train-0000\d-of-00005.parquet"):
        es.PCA(2).fit(given)
    assert_same_pca(es.PCA(2).fit(files), np.delete(X, np.s_[12 * lost : 12 * lost + 12], 0))


def test_shards_may_be_chosen_by_number_or_be_spread_over_folders():
    files = shards(name="data/train-{:05}-of-00005.npy")
    assert_same_pca(es.PCA(2).fit("data/train-0000[0-2]-*"), X[:36])
    assert_same_pca(es.PCA(2).fit("data/*-00003-of-*"), X[36:48])
    Path("more").mkdir()
    Path(files[4]).rename(files[4].replace("data", "more"))
    assert_same_pca(es.PCA(2).fit("*/train-*"), X)
    assert "train-00004-of-00005.npy" in refusal("pca", "data/*.npy")
    assert facts("pca", *files[:2])["n_samples_seen"] == 24


def test_a_folder_that_is_named_like_a_shard_is_not_one():
    save("fold_1_of_5/a.parquet", X[:30]), save("fold_1_of_5/b.parquet", X[30:])
    for given in ("fold_1_of_5", "fold_1_of_5/*.parquet"):
        assert_same_pca(es.PCA(2).fit(given), X)


def test_different_variables_are_not_taken_for_more_rows():
    sst, wind = sea().drop_attrs(deep=False), sea(seed=1).drop_attrs(deep=False).rename("wind")
    sst.to_netcdf("sst.nc"), wind.to_netcdf("wind.nc")
    for given in ("*.nc", ["sst.nc", "wind.nc"], ["sst.nc/sst", "wind.nc/wind"]):
        with pytest.raises(es.InputError, match=r"sst\.nc/sst and wind\.nc/wind are different"):
            es.PCA(2).fit(given)
    assert "--columns sst,wind" in refusal("pca", "*.nc")
    xr.merge([sst, wind]).to_netcdf("both.nc")
    assert facts("pca", "both.nc", "--columns", "sst,wind")["n_features_in"] == 40


def test_one_quantity_may_go_by_two_names_that_are_given():
    early, late = sea(), sea(start="2002-01-01", seed=1).rename("tos")
    early.to_netcdf("a.nc"), late.to_netcdf("b.nc")
    with pytest.raises(es.InputError, match=r"as in 'a\.nc/sst', 'b\.nc/tos'"):
        es.open("*.nc")
    assert_same_pca(es.PCA(2).fit(["a.nc/sst", "b.nc/tos"]), np.vstack([flat(early), flat(late)]))


def test_lone_arrays_with_named_axes_are_not_named_by_their_files():
    for name, rows in (("a", X[:30]), ("b", X[30:])):
        zarr.create_array(f"parts/{name}.zarr", data=rows, dimension_names=["time", "x"])
    assert_same_pca(es.PCA(2).fit("parts/*.zarr"), X)


def attempts_to_mix(ours, theirs):
    first, second = sea().assign_attrs(units=ours), sea(seed=1).assign_attrs(units=theirs)
    first.to_netcdf("a1.nc"), second.to_netcdf("a2.nc")
    es.PCA(2).fit("a1.nc").save("model.npz")
    steps = es.PCA(2, prepare=es.Prepare(scale="std")).fit(first).prepare_
    return (
        lambda: es.PCA(2).fit("a*.nc"),
        lambda: es.PCA(2).fit(iter([first, second])),
        lambda: es.PCA(2, prepare=steps).fit(second),
        lambda: es.load("model.npz").transform("a2.nc"),
        lambda: es.load("model.npz").transform(second),
        lambda: es.load("model.npz").partial_fit("a2.nc"),
        lambda: es.load("model.npz").merge(es.PCA(2).fit("a2.nc")),
    )


@pytest.mark.parametrize("units", [("K", "degC"), ("hPa", "Pa"), ("psu", "K")])
def test_other_units_are_never_mixed_in(units):
    for attempt in attempts_to_mix(*units):
        with pytest.raises(es.InputError, match="'{}' in one and in '{}'".format(*units)):
            attempt()


@pytest.mark.parametrize(
    "units", [("K", "kelvin"), ("m/s", "m s**-1"), ("psu", "PSU"), ("K", ""), ("unknown", "K")]
)
def test_a_unit_may_be_spelled_otherwise_or_not_be_stated(units):
    together, *others = attempts_to_mix(*units)
    assert_same_pca(together(), np.vstack([flat(sea()), flat(sea(seed=1))]))
    assert all(attempt() is not None for attempt in others)


def test_each_of_several_variables_keeps_its_units():
    both = xr.Dataset({"sst": sea(), "wind": sea(seed=1).assign_attrs(units="m/s")})
    model = es.PCA(2).fit(es.open(both, columns=["sst", "wind"]))
    both.wind.attrs["units"] = "knots"
    with pytest.raises(es.InputError, match="'m/s' in one and in 'knots'"):
        model.transform(es.open(both, columns=["sst", "wind"]))


def test_each_kind_of_warning_is_given_once():
    frame = pd.DataFrame(X, columns=list("abcd"))
    for i in range(3):
        frame.assign(**{f"note{i}": "text"}).to_parquet(f"p{i}.parquet")
    frame.assign(more=1.5).to_parquet("p3.parquet")
    with warnings.catch_warnings(record=True, action="always") as caught:
        es.PCA(2).fit("*.parquet")
    text, extra = (str(it.message) for it in caught if it.category is es.EigenstreamWarning)
    assert "'note0'" in text
    assert "2 more such" in text
    assert "'more' (not in p0.parquet)" in extra


def test_a_list_of_dask_arrays_of_unknown_length_is_counted():
    rows = np.random.default_rng(0).normal(size=(60, 3))
    halves = [da.from_array(half, 15) for half in np.split(rows, 2)]
    parts = [es.open(half[half[:, 0] > 0]) for half in halves]
    assert_same_pca(es.PCA().fit(parts), rows[rows[:, 0] > 0])

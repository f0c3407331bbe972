"""A container opens in its own library at every moment of a write, and holds old or new values."""

from pathlib import Path

import fsspec
import h5py
import numpy as np
import pytest
import zarr

import eigenstream as es
from tests.support.snapshots import restored, snapshots_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")

X = np.random.default_rng(0).normal(size=(12, 6))
OLD, NEW = X[:, :2] + 1, X[:, :4] + 2


@pytest.fixture(autouse=True)
def folder():
    Path("w").mkdir()


@pytest.fixture(params=["swapped", "renamed twice"])
def one_step(request, monkeypatch):
    if request.param != "swapped":
        monkeypatch.setattr("eigenstream.io.atomic._exchanged", lambda *_: False)
    return request.param == "swapped"


def age(values):
    if values is None:
        return "none"
    return {OLD.tobytes(): "old", NEW.tobytes(): "new"}[np.asarray(values).tobytes()]


def in_order(ages):
    return list(dict.fromkeys(ages))


def field(path, version):
    xarray = pytest.importorskip("xarray")
    data = xarray.Dataset({"sst": (("time", "cell"), X)}, attrs={"note": "mine"})
    data.to_zarr(path, zarr_format=version, consolidated=True)


def scores_beside_field(path):
    data = pytest.importorskip("xarray").open_zarr(path, chunks=None).load()
    assert np.array_equal(data["sst"], X) and data.attrs["note"] == "mine"
    return data.get("scores")


@pytest.mark.parametrize("version", [2, 3])
def test_an_xarray_store_opens_while_an_array_is_added_and_made_wider(version, one_step):
    field("w/f.zarr", version)
    with snapshots_of("w") as snapshots:
        es.write(OLD, "w/f.zarr/scores")
        es.write(NEW, "w/f.zarr/scores", overwrite=True)
    ages = [age(scores_beside_field(at / "f.zarr")) for at in restored(snapshots.states)]
    assert in_order(ages) == ["none", "old", "new"] and not snapshots.unflushed
    assert not one_step or "none" not in ages[ages.index("old") :]
    assert zarr.open_consolidated("w/f.zarr")["scores"].shape == NEW.shape


@pytest.mark.parametrize("version", [2, 3])
def test_a_store_opens_while_groups_are_made_and_an_image_is_replaced(version):
    zarr.create_group("w/outer", zarr_format=version).create_group("f.zarr")
    zarr.consolidate_metadata("w/outer")
    like = es.open(X.reshape(3, 4, 6), samples=[0, 1])
    with snapshots_of("w") as snapshots:
        for values in (OLD, NEW):
            es.write(values, "w/outer/f.zarr/a/b/s", like=like, keep_shape=True, overwrite=True)
    ages = []
    for at in restored(snapshots.states):
        dict(zarr.open_group(at / "outer", use_consolidated=False).members(max_depth=None))
        members = dict(zarr.open_group(at / "outer").members(max_depth=None))
        ages.append(age(members.get("f.zarr/a/b/s")))
    assert in_order(ages) == ["none", "old", "new"] and not snapshots.unflushed


@pytest.mark.parametrize("version", [2, 3])
def test_an_xarray_store_opens_at_every_moment_without_renames(version, monkeypatch):
    field("w/f.zarr", version)
    fs, states = fsspec.filesystem("memory"), []
    monkeypatch.setattr(type(fs), "store", {})
    monkeypatch.setattr(type(fs), "pseudo_dirs", [""])
    fs.put("w/f.zarr", "/f.zarr", recursive=True)

    def noted(step):
        def run(*arguments, **named):
            step(*arguments, **named)
            states.append({key[1:]: file.getvalue() for key, file in list(fs.store.items())})

        return run

    for name in ("pipe_file", "rm_file"):
        monkeypatch.setattr(type(fs), name, noted(getattr(type(fs), name)))
    es.write(OLD, "memory://f.zarr/scores")
    es.write(NEW, "memory://f.zarr/scores", overwrite=True)
    ages = [age(scores_beside_field(at / "f.zarr")) for at in restored(states)]
    assert in_order(ages) == ["none", "old", "new"]


@pytest.mark.parametrize("name", ["cells.h5ad", "2.zarr", "3.zarr"])
def test_an_anndata_opens_and_its_loadings_are_never_of_other_scores(name):
    anndata, path = pytest.importorskip("anndata"), f"w/{name}"
    if name.endswith(".h5ad"):
        anndata.AnnData(X).write_h5ad(path)
    else:
        root = zarr.open_group(path, zarr_format=int(name[0]))
        anndata.io.write_elem(root, "/", anndata.AnnData(X))
        zarr.consolidate_metadata(root.store)
    models = {k: es.PCA(k).fit(X) for k in (2, 4)}
    es.write(OLD, f"{path}/obsm/X_pca", model=models[2])
    with snapshots_of("w") as snapshots:
        es.write(NEW, f"{path}/obsm/X_pca", model=models[4], overwrite=True)
    read, ages = anndata.read_h5ad if name.endswith(".h5ad") else anndata.read_zarr, []
    for at in restored(snapshots.states):
        cells = read(at / name)
        ages.append(age(scores := cells.obsm["X_pca"]))
        assert np.array_equal(cells.X, X)
        model = models[scores.shape[1]]
        if "PCs" in cells.varm:
            assert np.array_equal(cells.varm["PCs"], model.components_.T)
        if "pca" in cells.uns:
            assert np.array_equal(cells.uns["pca"]["variance"], model.explained_variance_)
    assert in_order(ages) == ["old", "new"] and not snapshots.unflushed
    assert "PCs" in cells.varm and "pca" in cells.uns


def test_an_hdf5_file_opens_while_a_dataset_is_added_and_replaced():
    with h5py.File("w/e.h5", "w") as file:
        file["X"] = X
    with snapshots_of("w") as snapshots:
        es.write(OLD, "w/e.h5/a/scores")
        es.write(NEW, "w/e.h5/a/scores", overwrite=True)
    ages = []
    for at in restored(snapshots.states):
        with h5py.File(at / "e.h5") as file:
            assert np.array_equal(file["X"], X)
            ages.append(age(file.get("a/scores")))
    assert ages == ["none", "old", "new"] and not snapshots.unflushed


@pytest.mark.parametrize("name", ["s.zarr", "s.npy", "s.h5", "s.nc"])
def test_a_result_is_on_the_disk_before_it_replaces_another_and_so_is_its_name(name):
    if name == "s.nc":
        pytest.importorskip("h5netcdf")
    es.write(OLD, f"w/{name}")
    with snapshots_of("w") as snapshots:
        es.write(NEW, f"w/{name}", overwrite=True)
    assert not snapshots.unflushed and snapshots.last_flushed == Path("w").stat().st_ino
    assert len(snapshots.states) == 2

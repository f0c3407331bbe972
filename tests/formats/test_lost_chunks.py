"""A chunk that is lost, or is written again while it is in use, never reaches a result."""

import os
import pickle
import shutil
import time
import warnings
from contextlib import contextmanager
from pathlib import Path

import anndata
import dask.array as da
import h5py
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
import zarr

import eigenstream as es
from eigenstream.formats.hdf5 import reader
from eigenstream.formats.zarr.objects import Objects
from tests.support.contract import rows_of
from tests.support.reference import assert_same_pca

RNG = np.random.default_rng(0)
X = RNG.normal(100, 1, (400, 6))
KEPT = np.r_[:100, 200:400]
HOLED = np.where(np.isin(np.arange(400), KEPT)[:, None], X, 0)
CHUNKS = {"chunks": (100, 6)}
SHARDS = {"chunks": (50, 3), "shards": (200, 6)}

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:Writing zarr v2")


@contextmanager
def warned():
    with pytest.warns(es.EigenstreamWarning) as caught:
        yield
    assert any("will read as the fill value" in str(it.message) for it in caught)


def in_zarr(values=HOLED, **layout):
    zarr.create_array("X.zarr", data=values, **(CHUNKS | layout))
    return "X.zarr"


def unwritten(file, name, values, axis=0, **layout):
    """Store all but the second hundred along an axis."""
    chunks = (100, 6)[:: 1 - 2 * axis]
    dataset = file.create_dataset(name, values.shape, values.dtype, chunks=chunks, **layout)
    for part in (slice(100), slice(200, 400)):
        at = (slice(None),) * axis + (part,)
        dataset[at] = values[at]
    return dataset


def in_hdf5(values=X, **layout):
    with h5py.File("X.h5", "w") as file:
        unwritten(file, "X", values, **layout)
    return "X.h5"


def virtual(values=X):
    es.write(values, "part.h5")
    layout, part = h5py.VirtualLayout(X.shape, "f8"), h5py.VirtualSource("part.h5", "data", X.shape)
    # As many values are mapped as there are, since some are mapped twice.
    for rows in (slice(100), slice(200, 400), slice(300, 400)):
        layout[rows] = part[rows]
    with h5py.File("X.h5", "w") as file:
        file.create_virtual_dataset("X", layout)
    return "X.h5"


def behind_virtual(values=X):
    layout = h5py.VirtualLayout(X.shape, "f8")
    layout[:] = h5py.VirtualSource(in_hdf5(values), "X", X.shape)
    with h5py.File("all.h5", "w") as file:
        file.create_virtual_dataset("X", layout)
    return "all.h5"


def in_anndata(values=X):
    anndata.AnnData(shape=X.shape).write_h5ad("X.h5ad")
    with h5py.File("X.h5ad", "r+") as file:
        unwritten(file, "X", values)
    return "X.h5ad"


def in_loom(values=X):
    with h5py.File("X.loom", "w") as file:
        unwritten(file, "matrix", values.T, axis=1)
        file.create_group("row_attrs"), file.create_group("col_attrs")
    return "X.loom"


def in_matlab(values=X):
    with h5py.File("X.mat", "w", userblock_size=512) as file:
        unwritten(file, "X", values.T, axis=1).attrs["MATLAB_class"] = np.bytes_("double")
    with Path("X.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    return "X.mat"


def with_axes(values=X):
    with h5py.File("X.nc", "w") as file:
        file["time"] = np.arange(400)
        file["time"].make_scale()
        unwritten(file, "X", values).dims[0].attach_scale(file["time"])
    return "X.nc"


def from_xarray(values=X, **encoding):
    encoding = {"X": CHUNKS | (encoding or {"_FillValue": None, "fill_value": 0})}
    xr.Dataset({"X": (("time", "x"), values)}).to_zarr("X.zarr", encoding=encoding, zarr_format=3)
    Path("X.zarr/X/c/1/0").unlink()
    return "X.zarr"


def in_ome(values=X):
    image = {"datasets": [{"path": "0"}], "axes": [{"name": "t"}, {"name": "x"}]}
    group = zarr.create_group("X.zarr", attributes={"ome": {"multiscales": [image]}})
    group.create_array("0", data=values, **CHUNKS)
    Path("X.zarr/0/c/1/0").unlink()
    return "X.zarr"


def holed(**layout):
    return lambda values=X: in_zarr(values * (HOLED != 0), **layout)


STORES = {
    "zarr": holed(),
    "zarr 2": holed(zarr_format=2),
    "shards": holed(**SHARDS),
    "checked": holed(compressors=[zarr.codecs.ZstdCodec(), zarr.codecs.Crc32cCodec()]),
    "padded at the edge": holed(chunks=(100, 4)),
    "zip": lambda values=X: shutil.make_archive("X", "zip", holed()(values)),
    "hdf5": in_hdf5,
    "virtual": virtual,
    "behind a virtual": behind_virtual,
    "anndata": in_anndata,
    "loom": in_loom,
    "matlab": in_matlab,
    "netcdf": with_axes,
    "xarray": from_xarray,
    "ome": in_ome,
}


@pytest.mark.parametrize("store", STORES)
def test_a_lost_chunk_is_refused_and_each_remedy_works(store):
    path, model = STORES[store](), es.PCA(2).fit(X)
    for use in (es.PCA(2).fit, es.PCA(2).partial_fit, model.transform):
        with pytest.raises(es.InputError, match=r"(100 to 199|0 to 5), .* nodata=0.*none"):
            use(path)
    with warned():
        assert_same_pca(es.PCA().fit(es.open(path, nodata="none")), HOLED)
    with warned():
        assert_same_pca(es.PCA(missing="drop").fit(es.open(path, nodata=0)), X[KEPT])
    with pytest.raises(es.InputError, match="no stored value equals"):
        es.PCA().fit(es.open(path, nodata=-9999))


@pytest.mark.parametrize("store", STORES)
def test_a_fill_value_that_occurs_among_the_stored_ones_is_only_warned_of(store):
    values = X.copy()
    values[-1, -1] = 0
    with warned():
        assert_same_pca(es.PCA().fit(STORES[store](values)), values * (HOLED != 0))


@pytest.mark.parametrize(
    "make",
    [
        lambda: in_hdf5(fillvalue=np.nan),
        lambda: in_hdf5(fillvalue=-9) and marked("X.h5", missing_value=-9),
        lambda: in_hdf5() and marked("X.h5", valid_min=50),
        lambda: from_xarray(_FillValue=np.nan),
    ],
)
def test_a_fill_value_that_marks_a_gap_is_only_warned_of(make):
    with warned():
        assert_same_pca(es.PCA(missing="drop").fit(make()), X[KEPT])


def marked(path, **attrs):
    with h5py.File(path, "r+") as file:
        file["X"].attrs.update(attrs)
    return path


def test_a_lost_chunk_is_refused_in_an_open_array_a_list_and_beside_another_variable():
    path = from_xarray()
    zarr.create_array("X.zarr/Y", data=X, dimension_names=["time", "x"])
    given = zarr.open_array("X.zarr/X"), ["X.zarr/Y", "X.zarr/X"], es.open(path, columns=["Y", "X"])
    for data in given:
        with pytest.raises(es.InputError, match="1 of 4 chunks is absent"):
            es.PCA().fit(data)


def test_an_absent_chunk_is_no_change_where_the_metadata_is_newer_than_the_chunks():
    values = HOLED * (np.arange(6) > 0)
    path = in_zarr(values)
    next_tick()
    zarr.open_array(path).attrs["note"] = "added later"
    with warned():
        assert_same_pca(es.PCA(2).fit(path), values)


@pytest.mark.parametrize(
    "lazily",
    [
        lambda path: da.from_zarr(f"{path}/X"),
        lambda path: xr.open_zarr(path).X * 1,
        lambda path: xr.open_zarr(path).X.data,
        lambda path: xr.open_zarr(path, chunks=None).X,
    ],
    ids=["dask", "arithmetic", "xarray's dask", "xarray"],
)
def test_a_lost_chunk_is_refused_behind_dask_and_xarray(lazily):
    lazy = lazily(from_xarray())
    with pytest.raises(es.InputError, match="1 of 4 chunks is absent"):
        es.PCA(2).fit(lazy)
    with warned():
        assert_same_pca(es.PCA(2).fit(es.open(lazy, nodata="none")), HOLED)
    with warned():
        assert_same_pca(es.PCA(2, missing="drop").fit(es.open(lazy, nodata=0)), X[KEPT])
    with warnings.catch_warnings(action="ignore"):
        assert_same_pca(es.PCA(2).fit(lazy[200:]), X[200:])
        scores = es.PCA(2).fit(X).transform(es.open(lazy, nodata="none"))
        assert_same_pca(es.PCA(1).fit(scores), np.asarray(scores))


def test_the_lost_last_chunk_of_a_result_is_not_taken_for_an_append(monkeypatch):
    monkeypatch.setattr("eigenstream.formats.zarr.writer.CHUNK_BYTES", 4800)
    es.write(X, "X.zarr")
    Path("X.zarr/c/3/0").unlink()
    with pytest.raises(es.InputError, match="1 of 4 chunks is absent"):
        es.PCA().fit("X.zarr")


def test_labels_and_weights_with_runs_of_zero_are_only_warned_of():
    runs = np.repeat([1, 0, 2, 2], 100)
    zarr.create_array("y.zarr", data=runs, chunks=(100,))
    zarr.create_array("image.zarr", data=runs.reshape(20, 20), chunks=(5, 20))
    cube = es.open(X.reshape(20, 20, 6), samples=[0, 1])
    for rows, labels in [(X, "y.zarr"), (X, es.open("y.zarr")), (cube, "image.zarr")]:
        with warned():
            assert es.LDA().fit(rows, labels).classes_.tolist() == [0, 1, 2]
    with warned():
        np.testing.assert_allclose(
            es.PCA().fit(X, sample_weight="y.zarr").mean_, np.average(X, 0, runs)
        )


def test_a_virtual_dataset_that_is_mapped_without_end_is_whole():
    with h5py.File("X.h5", "w") as file:
        part = h5py.VirtualSource(file.create_dataset("part", data=X, maxshape=(None, 6)))
        layout = h5py.VirtualLayout(X.shape, "f8", maxshape=(None, 6))
        layout[: h5py.h5s.UNLIMITED] = part[: h5py.h5s.UNLIMITED]
        file.create_virtual_dataset("X", layout)
    assert_same_pca(es.PCA().fit("X.h5/X"), X)


def sparse_store(matrix):
    """Store the least that is an AnnData, which anndata itself would take far longer over."""
    root = zarr.create_group("cells.zarr")
    for table, length in zip(("obs", "var"), matrix.shape, strict=True):
        frame = root.create_group(table, attributes={"_index": "names"})
        frame.create_array("names", data=np.arange(1, length + 1))
    encoding = {"encoding-type": f"{matrix.format}_matrix", "shape": matrix.shape}
    group = root.create_group("X", attributes=encoding)
    for name in ("data", "indices", "indptr"):
        group.create_array(name, data=getattr(matrix, name), chunks=(4,))
    return group


@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize(
    ("part", "at"), [("data", 8), ("indices", 8), ("indptr", 0), ("indptr", 4), ("indptr", 8)]
)
def test_a_sparse_matrix_that_lacks_a_chunk_is_refused(layout, part, at):
    matrix = scipy.sparse.random_array((11, 11), density=0.5, format=layout, random_state=0)
    sparse_store(matrix)[part][at : at + 4] = 0
    with pytest.raises(es.InputError, match=rf"X/{part}: 1 of \d+ chunks is absent"):
        es.PCA().fit("cells.zarr")


def test_sparse_indices_and_pointers_that_are_truly_zero_are_only_warned_of():
    values = np.vstack([np.zeros((8, 3)), np.repeat(np.diag([1.0, 2, 3]), 8, 0)])
    sparse_store(scipy.sparse.csr_array(values))
    with warned():
        np.testing.assert_allclose(es.PCA().fit("cells.zarr").mean_, values.mean(0))


@pytest.mark.parametrize("lost", ["data", "indices"])
def test_counts_from_10x_that_lack_a_chunk_are_refused(lost):
    matrix = scipy.sparse.csr_array(X)
    with h5py.File("X.h5", "w") as file:
        group = file.create_group("genome")
        group["shape"], group["barcodes"] = [6, 400], np.arange(400).astype("S")
        group["gene_names"] = np.arange(6).astype("S")
        for name in ("data", "indices", "indptr"):
            values = getattr(matrix, name)
            stop = -100 if name == lost else None
            part = group.create_dataset(name, values.shape, values.dtype, chunks=(100,))
            part[:stop] = values[:stop]
    with pytest.raises(es.InputError, match=f"{lost}: 1 of 24 chunks is absent"):
        es.PCA().fit("X.h5")


def next_tick():
    """Wait until a file that is written gets a later time than the last one did."""
    time.sleep(0.02)


def rewrite():
    next_tick()
    zarr.open_array("X.zarr")[200:300] = 7


@contextmanager
def after_the_first_read(action):
    read, actions = Objects._read_file, [action]

    def reading(self, part):
        stored = read(self, part)
        while actions and self._watermark:
            actions.pop()()
        return stored

    with pytest.MonkeyPatch.context() as patch, es.options(workers=1):
        patch.setattr(Objects, "_read_file", reading)
        yield


@pytest.mark.parametrize("layout", [{}, SHARDS, {"zarr_format": 2, "order": "F"}], ids=len)
@pytest.mark.parametrize("samples", [None, 1])
def test_a_chunk_that_is_rewritten_under_a_lazy_result_is_refused(layout, samples):
    source = es.open(in_zarr(X, **layout), samples=samples)
    model = es.PCA(2).fit(source)
    scores = model.transform(source)
    rewrite()
    # A new job reads the new values, which must not make the earlier one valid again.
    changed = zarr.open_array("X.zarr")[:]
    np.testing.assert_allclose(es.PCA(2).fit(source).mean_, changed.mean(samples or 0))
    for lazy in (scores, pickle.loads(pickle.dumps(scores))):
        with pytest.raises(es.InputError, match=r"X\.zarr has changed since it was opened"):
            lazy.compute()


def test_a_chunk_that_is_rewritten_under_a_fit_is_refused():
    path = in_zarr(X)
    with after_the_first_read(rewrite), pytest.raises(es.InputError, match="has changed since"):
        es.PCA(2).fit(path)


def test_an_older_file_moved_over_a_chunk_is_a_change_and_a_new_mode_or_link_is_not():
    shutil.copy(Path(in_zarr(X), "c/0/0"), "older")
    model = es.PCA(2).fit(X)
    scores, chunk = model.transform("X.zarr"), Path("X.zarr/c/2/0")
    os.utime("older", (0, 0))
    next_tick()
    chunk.chmod(0o600), os.link(chunk, "backup")
    np.testing.assert_allclose(scores.compute(), model.transform(X))
    Path("older").replace(chunk)
    with pytest.raises(es.InputError, match="has changed since"):
        scores.compute()


def test_a_chunk_from_the_future_is_no_change():
    os.utime(Path(in_zarr(X), "c/2/0"), (2**32, 2**32))
    assert_same_pca(es.PCA().fit("X.zarr"), X)


@pytest.mark.parametrize("version", [2, 3])
def test_a_zipped_group_with_two_matrices_asks_which(version):
    group = zarr.create_group("data.zarr", zarr_format=version)
    group.create_array("train/X", data=X), group.create_array("coords", data=X[:5, :2])
    shutil.make_archive("data", "zip", "data.zarr")
    with pytest.raises(es.InputError, match=r"coords.*train/X.*Add a name"):
        es.PCA().fit("data.zip")
    assert_same_pca(es.PCA().fit("data.zip/train/X"), X)


def test_hdf5_is_read_without_the_private_lock_of_h5py(monkeypatch):
    monkeypatch.setattr(reader, "_LOCK", None)
    with h5py.File("X.h5", "w") as file:
        file.create_dataset("X", data=X, compression="gzip", **CHUNKS)
    np.testing.assert_array_equal(rows_of(es.open("X.h5")), X)

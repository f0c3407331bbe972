"""Data whose chunks split its columns, in a budget that cannot hold a band of them."""

import os
import shutil
import signal
import subprocess
import sys
import tracemalloc
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import anndata
import dask.array as da
import h5py
import numpy as np
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr
from distributed import Client, LocalCluster

import eigenstream as es
from eigenstream.engine.scratch import Scratch
from eigenstream.formats.zarr.objects import Objects
from tests.support.commands import facts
from tests.support.matlab import save_7_3
from tests.support.reference import assert_same_pca, normal, reference_pca

N, D, BUDGET = 24_000, 60, 8_000_000
X = normal(N, D) / np.arange(1, D + 1) + 3
SPARSE = sp.csc_array(np.where(X > 3, X, 0).reshape(-1, 4 * D))


def in_zarr(values=X, chunks=(N, 1), path="X.zarr", **options):
    zarr.create_array(path, data=values, chunks=chunks, **options)
    return path


def in_hdf5(chunks=(N, 1), **options):
    with h5py.File("X.h5", "w") as file:
        file.create_dataset("X", data=X, chunks=chunks, **options)
    return "X.h5/X"


def in_netcdf(values=X):
    field = xr.DataArray(values.reshape(N, 6, 10), dims=("time", "lat", "lon"), name="t")
    field.to_netcdf(
        "X.nc", encoding={"t": {"chunksizes": (N, 1, 1), "shuffle": True, "zlib": True}}
    )
    return "X.nc/t"


def in_files():
    return [in_zarr(X[:20_000], (20_000, 1), "a.zarr"), in_zarr(X[20_000:], (4000, 7), "b.zarr")]


IN_PARTS = {
    "zarr": lambda: in_zarr(compressors=None, chunks=(N - 999, 7)),
    "one chunk": lambda: in_zarr(compressors=None, chunks=(N, D)),
    "shards": lambda: in_zarr(compressors=None, chunks=(N, 6), shards=(N, 30)),
    "hdf5": lambda: in_hdf5((N - 999, 7)),
}
COPIED = {
    "zstd": lambda: in_zarr(chunks=(N - 999, 1)),
    "fortran": lambda: in_zarr(zarr_format=2, order="F"),
    "lzf": lambda: in_hdf5(compression="lzf"),
    "netcdf": in_netcdf,
    "files": in_files,
    "dask": lambda: da.from_array(X, chunks=(N, 1), name=False),
}


@pytest.fixture(autouse=True)
def small_budget():
    with es.options(memory=BUDGET, workers=2, scratch="scratch"):
        yield


@pytest.fixture
def chunk_reads(monkeypatch):
    """How often each chunk of a Zarr array is read."""
    counts, read = Counter(), Objects._read_file

    def counted(self, part):
        # Opening reads one byte of the last chunk, to learn whether it has been written.
        if part and part[0].startswith("c/") and part[2] != 1:
            counts[part[0]] += 1
        return read(self, part)

    monkeypatch.setattr(Objects, "_read_file", counted)
    return counts


@pytest.mark.parametrize("layout", IN_PARTS | COPIED)
def test_any_layout_is_fitted_and_transformed(layout):
    data = (IN_PARTS | COPIED)[layout]()
    pca = es.PCA(3).fit(data)
    assert_same_pca(pca, X)
    assert Path("scratch").exists() == (layout in COPIED)
    es.write(pca.transform(data), "scores.npy")
    np.testing.assert_allclose(np.load("scores.npy"), pca.transform(X), atol=1e-12)


def test_each_chunk_is_decoded_once_for_all_the_passes_and_inside_the_budget(chunk_reads):
    path, model = in_zarr(), es.PCA(3, solver="krylov", missing="mean")
    es.PCA(1).fit(path), chunk_reads.clear()
    tracemalloc.start()
    model.fit(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.n_passes_ > 2 and list(chunk_reads.values()) == [1] * D
    assert peak < BUDGET < X.nbytes
    np.testing.assert_allclose(model.explained_variance_, reference_pca(X, 3).explained_variance_)


@pytest.mark.parametrize("layout", ["zarr", "nodata", "netcdf"])
def test_rows_that_were_not_chosen_are_known_again_inside_the_budget(layout):
    path = in_netcdf() if layout == "netcdf" else in_zarr(chunks=(N - 999, 2))
    settings = {"nodata": X[2, 7]} if layout == "nodata" else {}
    some = es.open(path, rows=slice(5, None, 2), **settings)
    tracemalloc.start()
    moments = es.accumulate(some)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < BUDGET
    with es.options(memory="1GB"), pytest.raises(es.InputError, match="counted the same stored"):
        moments + es.accumulate(es.open(path, rows=slice(3, None), **settings))


def test_chosen_rows_labels_gaps_and_second_inputs_go_through_the_copy():
    whole, y = (1000 * X).astype("i8"), np.arange(N) % 3
    whole[::50, 7] = -1
    chosen = es.open(in_zarr(whole), nodata=-1, rows=slice(100, None, 2))
    with pytest.raises(es.InputError, match="row 100, column 7"):
        es.accumulate(chosen)
    with pytest.warns(es.EigenstreamWarning, match="rows have gaps"):
        moments = es.accumulate(chosen, y[100::2], missing="drop")
    kept = np.setdiff1d(np.arange(100, N, 2), np.arange(0, N, 50))
    np.testing.assert_allclose(moments.class_means[1], whole[kept[y[kept] == 1]].mean(axis=0))
    found = es.PLSSVD(2).fit("X.zarr", in_zarr(X[:, :2], path="Y.zarr"))
    cross = np.cov(whole.T, X[:, :2].T)[:D, D:]
    np.testing.assert_allclose(found.singular_values_, np.linalg.svd(cross)[1])


def test_the_gaps_of_a_field_survive_the_copy():
    values = X.copy()
    values[:, 5] = values[77, 9] = np.nan
    with pytest.warns(es.EigenstreamWarning) as caught:
        pca = es.PCA(3, missing="drop").fit(in_netcdf(values))
    assert "1 of 60 columns" in str(caught[0].message)
    expected = reference_pca(np.delete(np.delete(X, 5, 1), 77, 0), 3)
    np.testing.assert_allclose(pca.explained_variance_, expected.explained_variance_)


@pytest.mark.filterwarnings("ignore::UserWarning:anndata")
@pytest.mark.parametrize("path", ["X.npz", "X.h5ad", "X.mat", "turned.npz"])
def test_a_sparse_matrix_that_is_stored_by_columns(path):
    # The first rows are far fuller than the rest.
    matrix = sp.vstack([SPARSE, sp.csr_array((10_000, 4 * D))], format="csc")
    {
        "X.npz": lambda: sp.save_npz(path, matrix, compressed=False),
        "X.h5ad": lambda: anndata.AnnData(matrix).write_h5ad(path),
        "X.mat": lambda: save_7_3(path, {"X": matrix}),
        "turned.npz": lambda: sp.save_npz(path, matrix.T, compressed=False),
    }[path]()
    data = es.open(path, samples=[1] if path == "turned.npz" else None)
    with es.options(memory="12MB"):
        pca = es.PCA(3).fit(data)
        scores = np.asarray(pca.transform(data))
    assert Path("scratch").exists()
    assert_same_pca(pca, matrix.toarray())
    np.testing.assert_allclose(scores, pca.transform(matrix), atol=1e-12)


@pytest.mark.parametrize("memory", ["12MB", "1GB"])
def test_chunks_without_a_selected_column_are_not_read(chunk_reads, memory):
    path, columns = in_zarr(chunks=(N, 2)), [41, 3, 4]
    with es.options(memory=memory):
        pca = es.PCA(prepare=es.Prepare(select=columns)).fit(path)
        scores = np.asarray(pca.transform(path))
    assert set(chunk_reads) == {"c/0/1", "c/0/2", "c/0/20"} and not Path("scratch").exists()
    np.testing.assert_allclose(pca.explained_variance_, scores.var(axis=0, ddof=1))
    expected = reference_pca(X[:, columns], 3).explained_variance_
    np.testing.assert_allclose(pca.explained_variance_, expected)


def test_too_little_free_space_is_refused_before_a_chunk_is_read(chunk_reads, monkeypatch):
    path = in_zarr()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    with pytest.raises(es.InputError, match=r"copy of 11\.5 MB.*scratch has 1 MB free.*--scratch"):
        es.PCA().fit(path)
    assert not chunk_reads


def test_a_damaged_chunk_is_named_and_a_bad_folder_is_refused():
    path = in_zarr()
    Path("file").touch()
    with es.options(scratch="file"), pytest.raises(es.InputError, match="cannot be written in"):
        es.PCA().fit(path)
    with pytest.raises(es.InputError, match="not a local path"), es.options(scratch="s3://a/b"):
        pytest.fail("the block ran")
    Path(path, "c/0/30").write_bytes(b"damaged")
    with pytest.raises(es.InputError, match=r"X\.zarr: rows 0 to 23,999 cannot be read"):
        es.PCA().fit(path)


def test_the_copy_is_private_and_is_closed_when_the_command_ends(monkeypatch):
    files, append = [], Scratch.append

    def watched(self, values):
        assert os.fstat(self._file.fileno()).st_mode & 0o077 == 0 and not any(
            Path("other").iterdir()
        )
        files.append(self._file)
        return append(self, values)

    monkeypatch.setattr(Scratch, "append", watched)
    assert facts("pca", in_zarr(), "--memory", "8MB", "--scratch", "other")["n_samples_seen"] == N
    assert len(set(files)) == 1 and files[0].closed


@pytest.mark.slow
def test_a_kill_leaves_no_copy():
    program = f"""
import os, eigenstream as es
from eigenstream.engine.scratch import Scratch
Scratch.read = lambda *_: os.kill(os.getpid(), {signal.SIGKILL:d})
with es.options(memory={BUDGET}, scratch="scratch"):
    es.accumulate("{in_zarr()}")
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    assert list(Path("scratch").iterdir()) == []


@pytest.mark.slow
def test_a_cluster_rechunks_for_itself(chunk_reads):
    local = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    path = in_zarr()
    sp.save_npz("X.npz", SPARSE, compressed=False)
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **local) as cluster,
        Client(cluster),
    ):
        assert_same_pca(es.PCA(3).fit(path), X)
        assert list(chunk_reads.values()) == [1] * D
        chunk_reads.clear()
        assert_same_pca(es.PCA(3).fit(es.open(path, rows=slice(5, None))), X[5:])
        # The second read is of the rows that were not chosen, by which the array is known again.
        assert list(chunk_reads.values()) == [2] * D and not Path("scratch").exists()
        assert_same_pca(es.PCA(3).fit("X.npz"), SPARSE.toarray())
        names = set(cluster.scheduler.task_prefixes)
    assert {"eigenstream-read", "eigenstream-add", "eigenstream-merge"} <= names

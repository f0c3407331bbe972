"""Files as people have them, each against its own limit L."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np

import eigenstream as es
from benchmarks.contenders import ours
from benchmarks.data import GIB_VALUES, as_hdf5, as_zarr, labelled_rows
from benchmarks.harness import Bench, table
from benchmarks.limit import limit_of

D = 512


def _fortran(X: np.ndarray, path: Path) -> str:
    np.save(path, np.asfortranarray(X))
    return str(path)


def _small_files(X: np.ndarray, path: Path) -> str:
    for i, part in enumerate(np.array_split(X, 1000)):
        np.save(path.with_name(f"part{i}.npy"), part)
    return str(path.with_name("part*.npy"))


LAYOUTS = {
    "Zarr, default chunks": (partial(as_zarr, chunks="auto"), "X.zarr"),
    "Zarr, 128 KB chunks": (partial(as_zarr, chunks=(64, D)), "X.zarr"),
    "Zarr, shards": (partial(as_zarr, chunks=(256, D), shards=(16384, D)), "X.zarr"),
    "HDF5, default chunks": (partial(as_hdf5, chunks=True), "X.h5"),
    "HDF5, default chunks, gzip": (
        partial(as_hdf5, compression="gzip", compression_opts=1),
        "X.h5",
    ),
    ".npy, Fortran order": (_fortran, "X.npy"),
    "1,000 .npy files": (_small_files, "X.npy"),
}


def run(bench: Bench) -> None:
    X, _ = labelled_rows(bench.rows(GIB_VALUES // D), D)
    rows = []
    for name, (store, file) in LAYOUTS.items():
        folder = bench.folder / "layout"
        folder.mkdir()
        path = store(X, folder / file)
        times = bench.in_turns({"L": limit_of(path, *X.shape), "fit": partial(ours, path)})
        limit, fit = times["L"].seconds, times["fit"].seconds
        rows.append((name, f"{fit:.2f}", f"{limit:.2f}", f"{fit / limit:.2f}"))
        shutil.rmtree(folder)
    table("PCA of 1 GiB of float32, d = 512", ["stored as", "seconds", "L", "× L"], rows)
    _whole_columns(bench)


def _whole_columns(bench: Bench) -> None:
    """Time chunks of whole columns against chunks of rows, in a third of the data's size."""
    X, _ = labelled_rows(bench.rows(60_000), 784)
    by_rows, by_columns, rows = (1024, 784), (len(X), 8), []
    stores = {
        "Zarr, Zstandard": (as_zarr, "zarr"),
        "Zarr, not compressed": (partial(as_zarr, compressors=None), "zarr"),
        "HDF5, not compressed": (as_hdf5, "h5"),
    }
    for i, (name, (store, ending)) in enumerate(stores.items()):
        paths = [
            store(X, bench.folder / f"{i}-{chunks[1]}.{ending}", chunks=chunks)
            for chunks in (by_rows, by_columns)
        ]
        with es.options(memory=max(X.nbytes // 3, 62_000_000), scratch=bench.folder):
            plain, split = bench.in_turns({path: partial(ours, path) for path in paths}).values()
        times = plain.seconds, split.seconds, split.seconds / plain.seconds
        rows.append((name, *(f"{value:.2f}" for value in times)))
    table(
        f"PCA of {len(X):,} × 784 float32, in a third of its size",
        ["stored as", "chunks of rows, s", "chunks of 8 whole columns, s", "ratio"],
        rows,
    )

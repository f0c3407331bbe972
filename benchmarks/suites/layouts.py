"""Files as people have them, each against its own limit L."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np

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

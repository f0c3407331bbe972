"""The share of the threads' time under the GIL, whose inverse bounds the useful cores."""

import ctypes
import os
import statistics
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import eigenstream as es
from benchmarks.data import GIB_VALUES, K, as_hdf5, as_zarr, labelled_rows
from benchmarks.harness import Bench, table


def run(bench: Bench) -> None:
    sampler, rows = _sampler(bench.folder), []
    for d in (64, 512):
        X, y = labelled_rows(bench.rows(GIB_VALUES // d), d)
        model = es.PCA(K).fit(X[:10_000])
        paths = {
            "Zarr": as_zarr(X, bench.folder / f"{d}.zarr"),
            "HDF5": as_hdf5(X, bench.folder / f"{d}.h5"),
        }
        for name, path in paths.items():
            calls = (
                partial(es.PCA(K).fit, path),
                partial(es.LDA().fit, path, y),
                partial(_transform, model, path),
            )
            shares = [_share(sampler, call, bench.repeats) for call in calls]
            rows.append((d, name, *(f"{share:.1%}" for share in shares)))
    headings = ["d", "from", "fit", "fit with labels", "transform"]
    table("Time under the GIL, as a share of all the processor time of a call", headings, rows)


def _transform(model: es.PCA, path: str) -> None:
    # The blocks stay apart, as they do when they are written: joining them is Dask's work.
    # The pool is new, so that its threads are sampled.
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        model.transform(path).persist(scheduler=pool)


def _sampler(folder: Path) -> ctypes.CDLL:
    source, library = Path(__file__).parents[1] / "gil.c", folder / "gil.so"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
    sampler = ctypes.CDLL(str(library))
    sampler.finish.restype = ctypes.c_double
    return sampler


def _share(sampler: ctypes.CDLL, call: Callable[[], object], repeats: int) -> float:
    """Return the median share over this thread and all that the call starts."""

    def on_start(*_: object) -> None:
        sys.setprofile(None)
        sampler.watch()

    call()
    shares = []
    threading.setprofile(on_start)
    for _ in range(repeats):
        sampler.watch()
        call()
        shares.append(sampler.finish())
    threading.setprofile(None)
    return statistics.median(shares)

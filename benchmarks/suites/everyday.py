"""Arriving batches, transforming and writing, 8-bit data, and starting up."""

import subprocess
import sys
from functools import partial

import numpy as np

import eigenstream as es
from benchmarks.contenders import ours
from benchmarks.data import GIB_VALUES, K, as_hdf5, as_zarr, labelled_rows
from benchmarks.harness import Bench, table

D = 512
CALLS = 10_000


def run(bench: Bench) -> None:
    X, y = labelled_rows(bench.rows(GIB_VALUES // D), D)
    path = as_zarr(X, bench.folder / "X.zarr")
    pixels = as_hdf5(np.clip(X * 40, 0, 255).astype(np.uint8), bench.folder / "pixels.h5")
    floats = as_hdf5(X, bench.folder / "X.h5")
    model, few = es.PCA(K).fit(path), slice(8 * CALLS)
    contenders = {
        "fit in memory": lambda: es.PCA(K).fit(X),
        "1,000 rows": lambda: _in_batches(es.PCA(K), X, y, 1000),
        "8 rows": lambda: _in_batches(es.PCA(K), X[few], y, 8),
        "8 labelled rows": lambda: _in_batches(es.LDA(), X[few], y, 8),
        "fit": partial(ours, path),
        "write": lambda: es.write(model.transform(path), bench.folder / "out.zarr", overwrite=True),
        "8-bit": partial(ours, pixels),
        "single": partial(ours, floats, "single"),
        "help": partial(_python, "-m", "eigenstream", "--help"),
        "import": partial(_python, "-c", "import sklearn.decomposition"),
    }
    times = {name: it.seconds for name, it in bench.in_turns(contenders).items()}

    def per_call(name: str) -> tuple[str, str, str]:
        return f"{8000 * times[name] / len(X[few]):.3f} ms a call", "", ""

    def against(name: str, other: str, words: str) -> tuple[str, str, str]:
        return (
            f"{times[name]:.2f} s",
            f"{words}, {times[other]:.2f} s",
            f"{times[name] / times[other]:.2f}",
        )

    rows = [
        ("PCA.partial_fit, 8 rows", *per_call("8 rows")),
        ("LDA.partial_fit, 8 rows", *per_call("8 labelled rows")),
        ("PCA.partial_fit, 1,000 rows", *against("1,000 rows", "fit in memory", "fit in memory")),
        ("transform and write, Zarr to Zarr", *against("write", "fit", "fit")),
        ("fit of uint8 from HDF5", *against("8-bit", "single", "single precision")),
        ("eigenstream --help", *against("help", "import", "import sklearn.decomposition")),
    ]
    table(f"{len(X):,} rows, d = 512, k = 16", ["what", "time", "against", "ratio"], rows)


def _in_batches(model, X: np.ndarray, y: np.ndarray, size: int) -> int:
    for at in range(0, len(X), size):
        batch = X[at : at + size]
        model.partial_fit(batch, y[at : at + len(batch)])
    return model.n_components_


def _python(*arguments: str) -> None:
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

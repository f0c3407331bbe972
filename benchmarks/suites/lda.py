"""LDA against our own PCA, and against scikit-learn's fastest solver."""

from functools import partial

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import eigenstream as es
from benchmarks.contenders import ours
from benchmarks.data import GIB_VALUES, as_hdf5, as_zarr, labelled_rows, opened
from benchmarks.harness import Bench, table


def run(bench: Bench) -> None:
    rows = []
    for d in (64, 512, 2048):
        X, y = labelled_rows(bench.rows(GIB_VALUES // (4 if d == 2048 else 1) // d), d)
        labels = {"10, shuffled": y, "10, sorted": np.sort(y)}
        if d == 512:
            many = np.random.default_rng(0).integers(1000, size=len(y))
            labels |= {"1,000, shuffled": many, "1,000, sorted": np.sort(many)}
        paths = {"Zarr": as_zarr(X, bench.folder / f"{d}.zarr")}
        paths["HDF5"] = as_hdf5(X, bench.folder / f"{d}.h5")
        del X
        for kind, path in paths.items():
            # At d = 2048 the two solves differ much, so the passes alone are compared.
            fit = es.accumulate if d == 2048 else es.LDA().fit
            contenders = {"PCA": partial(es.accumulate if d == 2048 else ours, path)}
            contenders |= {name: partial(fit, path, values) for name, values in labels.items()}
            if d == 512 and kind == "Zarr":
                contenders["10, scikit-learn eigen in RAM"] = partial(_scikit_learn, path, y)
            times = {name: it.seconds for name, it in bench.in_turns(contenders).items()}
            pca = times.pop("PCA")
            rows += [(d, kind, name, f"{it:.2f}", f"{it / pca:.2f}") for name, it in times.items()]
    title = "LDA of 1 GiB of float32, or a quarter of that at d = 2048"
    table(title, ["d", "from", "classes", "seconds", "× our PCA"], rows)


def _scikit_learn(path: str, y: np.ndarray) -> None:
    LinearDiscriminantAnalysis(solver="eigen").fit(opened(path)[:], y)

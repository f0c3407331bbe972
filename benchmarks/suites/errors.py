"""Standard errors against the fit that they are for."""

from functools import partial

import eigenstream as es
from benchmarks.data import GIB_VALUES, K, as_zarr, labelled_rows
from benchmarks.harness import Bench, table


def run(bench: Bench) -> None:
    X, y = labelled_rows(bench.rows(GIB_VALUES // 512), 512)
    path = as_zarr(X, bench.folder / "X.zarr")
    del X
    rows = []
    for model in (es.PCA(K), es.LDA()):
        contenders = {
            "fit": partial(model.fit, path, y),
            "errors": partial(es.standard_errors, model, path, y),
        }
        fit, errors = (it.seconds for it in bench.in_turns(contenders).values())
        rows.append((type(model).__name__, f"{fit:.2f}", f"{errors:.2f}", f"{errors / fit:.2f}"))
    headings = ["model", "fit, seconds", "errors, seconds", "ratio"]
    table("Standard errors from 20 groups: 1 GiB of float32 at d = 512, from Zarr", headings, rows)

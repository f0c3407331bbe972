"""The sparse product, on both sides of its crossover, against the NumPy path."""

import anndata
import numpy as np

from benchmarks.data import K, error
from benchmarks.harness import Bench, table
from benchmarks.suites.sparse import GENES, exact_variances, make_counts
from benchmarks.versions import HEADINGS, OURS, cells, in_turns, versions

ROWS = {0.01: 100_000, 0.05: 50_000, 0.1: 50_000, 0.25: 25_000}


def run(bench: Bench) -> None:
    rows = []
    with versions(bench) as fits:
        for filled, full in ROWS.items():
            X, path = make_counts(max(bench.rows(full), GENES), filled), f"{filled}.h5ad"
            np.log1p(X.data, out=X.data)
            anndata.AnnData(X).write_h5ad(bench.folder / path)
            times = in_turns(bench, fits, str(bench.folder / path))
            figures = cells(times, error(times[OURS].result, exact_variances(X, False)[:K]))
            rows.append([f"{X.shape[0]:,} × {GENES:,}", f"{filled:.0%}", *figures])
    table("PCA, k = 16, of sparse floats in an .h5ad", ["shape", "filled", *HEADINGS], rows)

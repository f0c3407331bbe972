"""Rows with gaps, against the same rows without them."""

import numpy as np

import eigenstream as es
from benchmarks.data import GIB_VALUES, K
from benchmarks.harness import Bench, table

D = 512
SHARE = 0.1


def run(bench: Bench) -> None:
    rng, n = np.random.default_rng(0), bench.rows(GIB_VALUES // 2 // D)
    X = rng.standard_normal((n, K), np.float32) @ rng.standard_normal((K, D), np.float32)
    X += rng.standard_normal((n, D), np.float32)
    gappy = np.where(rng.random((n, D), np.float32) < SHARE, np.float32(np.nan), X)
    model = es.PCA(K).fit(X)
    contenders = {
        "fit": lambda: es.PCA(K).fit(X),
        "pairwise": lambda: es.PCA(K, missing="pairwise").fit(gappy),
        "em": lambda: es.PCA(K, missing="em").fit(gappy),
        "pairwise, no gaps": lambda: es.PCA(K, missing="pairwise").fit(X),
        "em, no gaps": lambda: es.PCA(K, missing="em").fit(X),
        "transform": lambda: model.transform(X).shape,
        "project": lambda: model.transform(gappy, missing="project").shape,
        "project, no gaps": lambda: model.transform(X, missing="project").shape,
        "impute": lambda: model.impute(gappy).shape,
    }
    timings, rows = bench.in_turns(contenders), []
    for name, timing in timings.items():
        plain = "transform" if isinstance(timing.result, tuple) else "fit"
        passes = getattr(timing.result, "n_passes_", 1)
        if name != plain:
            ours, other = timing.seconds / passes, timings[plain].seconds
            rows.append((name, passes, f"{ours:.3f}", plain, f"{other:.3f}", f"{ours / other:.2f}"))
    headings = ["missing", "passes", "seconds each", "against", "seconds", "ratio"]
    table(f"{n:,} rows of float32 in memory, d = {D}, k = {K}, {SHARE:.0%} missing", headings, rows)

"""Scores of rows in memory against scikit-learn, and what the steps of each column add to a fit."""

from functools import partial

import numpy as np
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import eigenstream as es
from benchmarks.data import GIB_VALUES, K, labelled_rows
from benchmarks.harness import Bench, table


def run(bench: Bench) -> None:
    _scores(bench)
    _steps(bench)


def _scores(bench: Bench) -> None:
    X, y = labelled_rows(200_000, 320)
    first, labels = X[:5000], y[:5000]
    pairs = {
        "PCA.transform": (es.PCA(24).fit(first).transform, PCA(24).fit(first).transform),
        "LDA.predict": (
            es.LDA().fit(first, labels).predict,
            LinearDiscriminantAnalysis().fit(first, labels).predict,
        ),
    }
    rows = []
    for name, (ours, theirs) in pairs.items():
        # Each turn has several calls: BLAS's threads spin for a while after scikit-learn's last.
        for n, calls in ((1000, 1000), (len(X), 8)):
            contenders = {
                "ours": partial(_repeated, ours, X[:n], calls),
                "theirs": partial(_repeated, theirs, X[:n], calls),
            }
            times = [it.seconds / calls for it in bench.in_turns(contenders).values()]
            shown = (f"{1000 * seconds:.2f} ms" for seconds in times)
            rows.append((name, f"{n:,}", *shown, f"{times[0] / times[1]:.2f}"))
    headings = ["call", "rows", "eigenstream", "scikit-learn", "ratio"]
    table("Float32 rows in memory: d = 320, k = 24, 10 classes", headings, rows)


def _repeated(call, X: np.ndarray, calls: int) -> None:
    for _ in range(calls):
        call(X)


def _steps(bench: Bench) -> None:
    rows, steps = [], es.Prepare(scale="std", clip=3)
    for d in (64, 512):
        X, _ = labelled_rows(bench.rows(GIB_VALUES // 4 // d), d)
        gappy = np.where(np.random.default_rng(0).random(X.shape, "f4") < 0.01, np.nan, X)
        contenders = {
            "plain": partial(es.PCA(K).fit, X),
            "filled": partial(es.PCA(K, missing="mean").fit, gappy),
            "scaled": partial(es.PCA(K, prepare=steps).fit, X),
            "both": partial(es.PCA(K, missing="mean", prepare=steps).fit, gappy),
        }
        plain, *others = (it.seconds for it in bench.in_turns(contenders).values())
        rows.append((d, f"{plain:.2f} s", *(f"{other / plain:.1f}" for other in others)))
    headings = ["d", "plain fit", "1% filled", "scaled and clipped", "both"]
    table(
        "Fits with steps, and the passes that learn them, as multiples of a plain one",
        headings,
        rows,
    )

"""A few components of wide data in memory, beside scikit-learn's ARPACK."""

from functools import partial

import numpy as np
import scipy.sparse
from sklearn.decomposition import PCA

import eigenstream as es
from benchmarks.harness import Bench, table

HEADINGS = ["data", "k", "solver", "passes", "seconds", "arpack", "ratio", "variances differ by"]


def run(bench: Bench) -> None:
    """The scale applies to the longer side."""
    lines = [
        compared(bench, falling(bench.rows(40_000), 6000), 10, "krylov"),
        compared(bench, falling(5000, bench.rows(30_000)), 10, "auto"),
        compared(bench, word_counts(bench.rows(60_000), 40_000), 30, "auto"),
    ]
    table("A few components of data in memory", HEADINGS, lines)


def compared(bench, X, k, solver):
    ours, theirs = bench.in_turns(
        {
            "ours": partial(es.PCA(k, solver=solver).fit, X),
            "theirs": partial(PCA(k, svd_solver="arpack", random_state=0).fit, X),
        }
    ).values()
    model, kind = ours.result, "sparse" if scipy.sparse.issparse(X) else X.dtype
    apart = np.abs(model.explained_variance_ / theirs.result.explained_variance_ - 1).max()
    times = ours.seconds, theirs.seconds, ours.seconds / theirs.seconds
    data = f"{X.shape[0]:,} × {X.shape[1]:,} {kind}"
    return [data, k, model.solver_, model.n_passes_, *(f"{it:.2f}" for it in times), f"{apart:.0e}"]


def falling(n, d):
    """Return float32 rows whose i-th variance is about 1/i."""
    X = np.random.default_rng(0).standard_normal((n, d), "f4")
    X *= np.arange(1, d + 1, dtype="f4") ** -0.5
    X += 1
    return X


def word_counts(n, d, words=150, topics=100):
    """Return documents on one topic each. Half their words follow Zipf's law, half the topic's."""
    rng = np.random.default_rng(0)
    ranks = (d ** rng.random((n, words))).astype(int) - 1
    topic = (topics ** rng.random((n, 1))).astype(int)
    ranks[:, ::2] = (ranks[:, ::2] + topic * (d // topics)) % d
    rows = np.arange(n, dtype="i4").repeat(words)
    return scipy.sparse.csr_array((np.ones(ranks.size), (rows, ranks.ravel().astype("i4"))), (n, d))

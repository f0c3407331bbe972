"""Small calls: a stream's batches, a fit of few rows, and the scores of one."""

import time

import numpy as np
from sklearn.decomposition import PCA, IncrementalPCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import eigenstream as es
from benchmarks.harness import Bench, table

K, EARLIER_ROWS, TURNS = 12, 20_000, 5


def falling(rows: int, width: int) -> np.ndarray:
    """Return float32 rows whose variances, along random axes, fall as 1/i."""
    random = np.random.default_rng(0)
    axes = np.linalg.qr(random.normal(size=(width, width))).Q
    mix = (axes / np.sqrt(np.arange(1, width + 1))).T.astype("f4")
    return random.standard_normal((rows, width), "f4") @ mix


def mean_times(calls: dict, inputs: list) -> dict[str, float]:
    """Return the mean time of each call over the inputs, which they take in a few turns."""
    seconds = dict.fromkeys(calls, 0.0)
    for turn in np.array_split(np.arange(len(inputs)), TURNS):
        for name, call in calls.items():
            start = time.perf_counter()
            for i in turn:
                call(inputs[i])
            seconds[name] += time.perf_counter() - start
    return {name: total / len(inputs) for name, total in seconds.items()}


def learn_and_score(rows: int, width: int, count: int, **params: int) -> list[str]:
    X = falling(EARLIER_ROWS + rows * count, width)
    models = {"ours": es.PCA(K, **params), "theirs": IncrementalPCA(K)}
    for model in models.values():
        for batch in np.split(X[:EARLIER_ROWS], 100):
            model.partial_fit(batch)
    calls = {
        name: lambda batch, model=model: model.partial_fit(batch).transform(batch)
        for name, model in models.items()
    }
    times = mean_times(calls, np.split(X[EARLIER_ROWS:], count))
    true = np.linalg.eigvalsh(np.cov(X.T))[: -K - 1 : -1]
    errors = [f"{abs(it.explained_variance_ / true - 1).max():.0e}" for it in models.values()]
    title = f"{rows} × {width:,}" + "".join(f", {key}={it}" for key, it in params.items())
    return [title, *shown(times), *errors]


def learn_only(rows: int, width: int, count: int) -> list[str]:
    X = falling(EARLIER_ROWS + rows * count, width)
    model = es.PCA(K).partial_fit(X[:EARLIER_ROWS])
    gram, total = np.zeros((width, width)), np.zeros(width)

    def bare(batch: np.ndarray) -> None:
        batch = batch.astype(np.float64)
        np.add(gram, batch.T @ batch, out=gram)
        np.add(total, batch.sum(axis=0), out=total)

    calls = {"ours": model.partial_fit, "theirs": bare}
    return [f"{rows} × {width}", *shown(mean_times(calls, np.split(X[EARLIER_ROWS:], count)))]


def single_calls(count: int) -> list[list[str]]:
    few, X, y = falling(1500, 24), falling(4000, 320), np.arange(4000) % 10
    ours, theirs = es.PCA(24).fit(X), PCA(24).fit(X)
    our_lda, their_lda = es.LDA().fit(X, y), LinearDiscriminantAnalysis().fit(X, y)
    cases = {
        "`fit`, 1,500 × 24": (lambda X: es.PCA(5).fit(X), lambda X: PCA(5).fit(X), few),
        "`transform` of one row, d = 320, k = 24": (ours.transform, theirs.transform, X[:1]),
        "`LDA.predict` of one row": (our_lda.predict, their_lda.predict, X[:1]),
    }
    return [
        [title, *shown(mean_times({"ours": one, "theirs": other}, [rows] * count))]
        for title, (one, other, rows) in cases.items()
    ]


def shown(times: dict[str, float]) -> list[str]:
    ours, theirs = times["ours"], times["theirs"]
    return [f"{1e6 * ours:,.0f} µs", f"{1e6 * theirs:,.0f} µs", f"{ours / theirs:.2f}"]


def run(bench: Bench) -> None:
    headings = ["each call", "eigenstream", "the other", "ratio"]
    shapes = [(24, 96, 500), (24, 640, 250), (48, 1536, 150), (300, 640, 100)]
    rows = [learn_and_score(m, d, max(bench.rows(n), TURNS)) for m, d, n in shapes]
    rows += [
        learn_and_score(m, d, max(bench.rows(n), TURNS), solve_every=2000)
        for m, d, n in shapes
        if d <= 640
    ]
    table(
        f"To learn and score a batch, against IncrementalPCA: k = {K}, after {EARLIER_ROWS:,} rows",
        [*headings, "our error", "its error"],
        rows,
    )
    rows = [learn_only(m, 96, max(bench.rows(n), TURNS)) for m, n in ((1, 20_000), (24, 4000))]
    table("To learn a batch, against X.T @ X and a sum in float64 NumPy", headings, rows)
    table("Single calls, against scikit-learn", headings, single_calls(max(bench.rows(500), TURNS)))

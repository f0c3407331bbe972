"""Kernel PCA beside scikit-learn's way out of core, and the manifold methods on a Swiss roll."""

from functools import partial

import numpy as np
import zarr
from scipy.stats import spearmanr
from sklearn.datasets import make_swiss_roll
from sklearn.decomposition import IncrementalPCA
from sklearn.kernel_approximation import Nystroem

import eigenstream as es
from benchmarks.harness import Bench, in_fresh_process, megabytes, table

LANDMARKS, COMPONENTS = 1000, 10
# IncrementalPCA's own default: five times the number of features.
BATCH = 5 * LANDMARKS


def run(bench: Bench) -> None:
    kernel_pca(bench)
    swiss_roll(bench)


def kernel_pca(bench: Bench) -> None:
    n, path = max(bench.rows(100_000), BATCH), str(bench.folder / "rows.zarr")
    rows = np.random.default_rng(0).normal(size=(n, 64)) * 0.95 ** np.arange(64)
    stored = zarr.create_array(path, data=rows, chunks=(BATCH, 64))

    def ours():
        return es.KernelPCA(COMPONENTS, n_landmarks=LANDMARKS).fit(path)

    def theirs():
        features = Nystroem(gamma=model.gamma_, n_components=LANDMARKS).fit(model.landmarks_)
        pca = IncrementalPCA(COMPONENTS)
        for start in range(0, n, BATCH):
            pca.partial_fit(features.transform(stored[start : start + BATCH]))
        return pca

    # Both use the same landmarks and gamma, and only our time includes drawing them.
    model = ours()
    timings = bench.in_turns({"eigenstream KernelPCA": ours, "Nystroem + IncrementalPCA": theirs})
    fastest = timings["eigenstream KernelPCA"].seconds
    table(
        f"Kernel PCA of {n:,} × 64 in Zarr: rbf, {LANDMARKS:,} landmarks, {COMPONENTS} components",
        ["", "seconds", "ratio", "variance kept"],
        [
            [
                name,
                f"{it.seconds:.2f}",
                f"{it.seconds / fastest:.1f}×",
                f"{it.result.explained_variance_.sum():.6f}",
            ]
            for name, it in timings.items()
        ],
    )


def swiss_roll(bench: Bench) -> None:
    rows, sizes = [], [max(bench.rows(full), 5000) for full in (100_000, 1_000_000)]
    for n in sizes:
        X, position = make_swiss_roll(n, noise=0.05, random_state=0)
        path, scores = (str(bench.folder / f"{name}-{n}.zarr") for name in ("roll", "scores"))
        zarr.create_array(path, data=X, chunks=(50_000, 3), overwrite=True)
        for name in ("Isomap", "LocallyLinearEmbedding", "LaplacianEigenmaps"):
            warm_up = partial(unroll, name, X[:500], scores)
            took = in_fresh_process(partial(unroll, name, path, scores), warm_up)
            rank = abs(spearmanr(zarr.open_array(scores)[:, 0], position).statistic)
            figures = [f"{took.seconds:.1f}", megabytes(took.added), f"{rank:.4f}"]
            rows.append([name, f"{n:,}", *figures])
    table(
        "A Swiss roll in Zarr: fit, transform and write, with the defaults",
        ["", "rows", "seconds", "memory added", "rank correlation"],
        sorted(rows, key=lambda row: row[0]),
    )


def unroll(name: str, X: object, scores: str) -> None:
    es.write(getattr(es, name)().fit_transform(X), scores, overwrite=True)

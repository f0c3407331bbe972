"""PCA of data too wide for a d×d matrix, beside dask-ml's randomized PCA and SciPy's svds."""

from functools import partial

import dask.array as da
import numpy as np
import scipy.linalg
import scipy.sparse
import zarr
from scipy.sparse.linalg import LinearOperator, svds

import eigenstream as es
from benchmarks.harness import Bench, in_fresh_process, megabytes, table

K, BUDGET = 10, "1GB"
HEADINGS = ["", "seconds", "passes", "largest relative error", "memory added", "whole process"]


def run(bench: Bench) -> None:
    """Each contender runs once, in a process of its own. The scale applies to the columns."""
    dense(bench)
    sparse(bench)


def dense(bench):
    n, d, path = 2000, max(bench.rows(200_000), 2000), str(bench.folder / "wide.zarr")
    expected = write_wide(path, n, d)
    contenders = {
        f'solver="{solver}"': partial(by_eigenstream, solver, path)
        for solver in ("gram", "krylov", "sketch")
    }
    contenders['solver="gram", precision="single"'] = partial(
        by_eigenstream, "gram", path, "single"
    )
    for rounds in (0, 2):
        contenders[f"dask-ml, iterated_power={rounds}"] = partial(by_dask_ml, path, rounds)
    title = f"{n:,} × {d:,} float32 in Zarr with default chunks, k = {K}, memory={BUDGET!r}"
    table(title, HEADINGS, [line(name, work, expected) for name, work in contenders.items()])


def write_wide(path, n, d):
    """Store rows whose i-th variance is about 1/√i, and return the leading ones, in float64."""
    rng, array = np.random.default_rng(0), zarr.create_array(path, shape=(n, d), dtype="f4")
    sizes, gram = np.arange(1, n + 1, dtype="f4")[:, None] ** -0.25, np.zeros((n, n))
    for start in range(0, d, array.chunks[1]):
        shape = (n, min(array.chunks[1], d - start))
        array[:, start : start + shape[1]] = part = rng.standard_normal(shape, "f4") * sizes + 1
        centred = part - part.mean(axis=0, dtype=np.float64)
        gram += centred @ centred.T
    return scipy.linalg.eigvalsh(gram, subset_by_index=(n - K, n - 1))[::-1] / (n - 1)


def sparse(bench):
    n, rng, path = bench.rows(100_000), np.random.default_rng(0), bench.folder / "sparse.npz"
    X = scipy.sparse.random_array((n, n), density=20 / n, format="csr", rng=rng)
    X.data *= (1.0 + X.indices) ** -0.05
    scipy.sparse.save_npz(path, X, compressed=False)
    exact = in_fresh_process(partial(by_svds, path), warm_up)
    ours = line('solver="krylov"', partial(by_krylov, path), exact.result[0])
    title = f"Sparse {n:,} × {n:,} in memory, 20 values a row, k = {K}, memory={BUDGET!r}"
    table(title, HEADINGS, [ours, cells("SciPy's svds", exact, "the reference")])


def line(name, work, expected):
    took = in_fresh_process(work, warm_up_dask_ml if "dask-ml" in name else warm_up)
    return cells(name, took, f"{np.abs(took.result[0] / expected - 1).max():.1e}")


def cells(name, took, error):
    memory = megabytes(took.added), megabytes(took.peak)
    return [name, f"{took.seconds:.1f}", f"{took.result[1]:.0f}", error, *memory]


def warm_up():
    es.PCA(1).fit(np.eye(3))


def warm_up_dask_ml():
    import dask_ml.decomposition  # noqa: F401


def by_eigenstream(solver, X, precision="double"):
    with es.options(memory=BUDGET):
        model = es.PCA(K, solver=solver, precision=precision).fit(X)
    return model.explained_variance_, model.n_passes_


def by_krylov(path):
    return by_eigenstream("krylov", scipy.sparse.load_npz(path))


def by_dask_ml(path, rounds):
    """Its passes are the chunks that it read over those there are. It may keep all in memory."""
    from dask_ml.decomposition import PCA

    reads = []

    class Counting(zarr.storage.WrapperStore):
        async def get(self, key, *arguments, **named):
            reads.append(key.startswith("c/"))
            return await super().get(key, *arguments, **named)

    array = zarr.open_array(Counting(zarr.storage.LocalStore(path)))
    X = da.from_array(array, chunks=(array.chunks[0], -1), name=False)
    model = PCA(K, svd_solver="randomized", iterated_power=rounds, random_state=0).fit(X)
    return model.explained_variance_, sum(reads) / array.nchunks


def by_svds(path):
    """A pass is a product with the matrix and one with its transpose."""
    X, products = scipy.sparse.load_npz(path), []
    mean = X.mean(axis=0)

    def times(vector):
        products.append(None)
        return X @ vector.ravel() - mean @ vector.ravel()

    centred = LinearOperator(X.shape, times, lambda u: X.T @ u.ravel() - mean * u.sum())
    values = svds(centred, K, return_singular_vectors=False, rng=0)
    return np.sort(values)[::-1] ** 2 / (X.shape[0] - 1), len(products)

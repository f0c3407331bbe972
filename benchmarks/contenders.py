"""Each PCA that is compared: a function from a path to the top variances, reading included.

Batch sizes are the fastest of those tried. Imports are inside, so that a fresh process that
measures one contender's memory holds no other's libraries.
"""

from functools import partial

import numpy as np

from benchmarks.data import K, opened


def ours(path: str, precision: str = "double") -> np.ndarray:
    import eigenstream as es

    return es.PCA(K, precision=precision).fit(path).explained_variance_


def intel(path: str, dtype: str) -> np.ndarray:
    """It computes in the type of its input, so float64 is the exact setting."""
    from sklearnex.preview.decomposition import IncrementalPCA

    X, model = opened(path), IncrementalPCA(K)
    n, d = X.shape
    rows = max(2**22 // d, 32768 if dtype == "f4" else 16384)
    for at in range(0, n, rows):
        model.partial_fit(X[at : at + rows].astype(dtype, copy=False))
    return model.explained_variance_


def incremental(path: str) -> np.ndarray:
    from sklearn.decomposition import IncrementalPCA

    X, model = opened(path), IncrementalPCA(K, copy=False)
    rows = max(2**22 // X.shape[1], 8192)
    for at in range(0, X.shape[0], rows):
        model.partial_fit(X[at : at + rows], check_input=False)
    return model.explained_variance_


def incremental_as_it_comes(path: str) -> np.ndarray:
    from sklearn.decomposition import IncrementalPCA

    return IncrementalPCA(K).fit(opened(path)[:]).explained_variance_


def in_memory(path: str, dtype: str) -> np.ndarray:
    from sklearn.decomposition import PCA

    X = opened(path)[:].astype(dtype, copy=False)
    return PCA(K, svd_solver="covariance_eigh", copy=False).fit(X).explained_variance_


def faiss_matrix(path: str) -> np.ndarray:
    import faiss

    X = opened(path)[:]
    model = faiss.PCAMatrix(X.shape[1], K)
    model.max_points_per_d = len(X)  # It would otherwise fit a sample.
    model.train(X)
    return faiss.vector_to_array(model.eigenvalues)[:K] / (len(X) - 1)


def _lazy(path: str) -> object:
    import dask.array as da

    X = opened(path)
    return da.from_array(X, (max(2**22 // X.shape[1], 8192), -1), name=False)


def dask_ml(path: str) -> np.ndarray:
    from dask_ml.decomposition import PCA
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        return (
            PCA(K, svd_solver="randomized", iterated_power=2).fit(_lazy(path)).explained_variance_
        )


def dask_cov(path: str) -> np.ndarray:
    import dask.array as da
    import scipy.linalg
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        covariance = da.cov(_lazy(path), rowvar=False).compute()
    d = len(covariance)
    return scipy.linalg.eigh(covariance, subset_by_index=(d - K, d - 1))[0][::-1]


# The name of each, the module that it needs, and the function.
CONTENDERS = [
    ("eigenstream", "eigenstream", ours),
    ("eigenstream, single", "eigenstream", partial(ours, precision="single")),
    ("Intel IncrementalPCA, float64", "sklearnex", partial(intel, dtype="f8")),
    ("Intel IncrementalPCA, float32", "sklearnex", partial(intel, dtype="f4")),
    ("scikit-learn PCA in RAM, float64", "sklearn", partial(in_memory, dtype="f8")),
    ("scikit-learn PCA in RAM, float32", "sklearn", partial(in_memory, dtype="f4")),
    ("faiss PCAMatrix in RAM", "faiss", faiss_matrix),
    ("dask.array.cov and eigh", "dask", dask_cov),
    ("dask-ml PCA, randomized", "dask_ml", dask_ml),
    ("scikit-learn IncrementalPCA", "sklearn", incremental),
    ("scikit-learn IncrementalPCA, defaults", "sklearn", incremental_as_it_comes),
]

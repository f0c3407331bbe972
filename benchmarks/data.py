"""The dense data that the benchmarks share, and its true eigenvalues."""

from pathlib import Path

import h5py
import numpy as np
import zarr

K = 16
GIB_VALUES = 2**28
"""The number of float32 values in 1 GiB."""


def labelled_rows(n: int, d: int, classes: int = 10) -> tuple[np.ndarray, np.ndarray]:
    """Return float32 rows with falling variances and a mean of 3, in shuffled classes."""
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=n)
    X = rng.standard_normal((n, d), dtype=np.float32)
    X *= (0.2 + 3 / np.sqrt(np.arange(1, d + 1))).astype(np.float32)
    means = (3 + 0.1 * rng.standard_normal((classes, d))).astype(np.float32)
    for at in range(0, n, 8192):
        X[at : at + 8192] += means[y[at : at + 8192]]
    return X, y


def true_variances(X: np.ndarray) -> np.ndarray:
    """Return the top eigenvalues of the covariance, by two passes in float64."""
    mean, scatter = X.mean(axis=0, dtype=np.float64), 0.0
    for at in range(0, len(X), 8192):
        centred = X[at : at + 8192] - mean
        scatter += centred.T @ centred
    return np.linalg.eigvalsh(scatter)[::-1][:K] / (len(X) - 1)


def error(variances: np.ndarray, truth: np.ndarray) -> str:
    """Return the largest error, as a share of the top eigenvalue."""
    return f"{np.abs(np.asarray(variances)[: len(truth)] - truth).max() / truth[0]:.0e}"


def as_zarr(X: np.ndarray, path: Path, **layout: object) -> str:
    """Store rows with Zstandard, in chunks of 16 MiB of whole rows unless told otherwise."""
    layout.setdefault("chunks", (2**22 // X.shape[1], X.shape[1]))
    zarr.create_array(path, data=X, **layout)
    return str(path)


def as_hdf5(X: np.ndarray, path: Path, **layout: object) -> str:
    """Store rows as the dataset X, contiguous unless told otherwise."""
    with h5py.File(path, "w") as file:
        file.create_dataset("X", data=X, **layout)
    return str(path)


def opened(path: str) -> object:
    """Return a stored array as its own library gives it."""
    return zarr.open_array(path, mode="r") if path.endswith(".zarr") else h5py.File(path)["X"]

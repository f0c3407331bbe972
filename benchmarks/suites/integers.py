"""The exact integer products, against the NumPy path and the limit L."""

import numpy as np

from benchmarks.data import GIB_VALUES, as_hdf5, as_zarr, error, labelled_rows, true_variances
from benchmarks.harness import Bench, table
from benchmarks.limit import limit_of
from benchmarks.versions import HEADINGS, OURS, cells, in_turns, versions

# The bits of the values, their type, the columns, and the arithmetic that is exact for them.
CASES = [(8, "uint8", 768, "int8"), (12, "uint16", 256, "int16"), (16, "uint16", 256, "float64")]


def run(bench: Bench) -> None:
    rows = []
    with versions(bench) as fits:
        for bits, dtype, d, arithmetic in CASES:
            X = quantised(bench.rows(GIB_VALUES // 2 // d), d, bits).astype(dtype)
            truth, n = true_variances(X), len(X)
            paths = {"Zarr": as_zarr(X, bench.folder / f"{bits}.zarr")}
            paths["HDF5"] = as_hdf5(X, bench.folder / f"{bits}.h5")
            del X
            for kind, path in paths.items():
                times = in_turns(bench, fits, path, limit_of(path, n, d, arithmetic))
                figures = cells(times, error(times[OURS].result, truth))
                rows.append([f"{bits} bits in {dtype}", f"{n:,} × {d:,}", kind, *figures])
    table("PCA, k = 16, of integers", ["values", "shape", "from", *HEADINGS], rows)


def quantised(n: int, d: int, bits: int) -> np.ndarray:
    """Return rows whose widest column fills the range of so many bits."""
    X, _ = labelled_rows(n, d)
    X *= 2**bits / 16
    X += 2**bits * 5 / 16
    return np.rint(X.clip(0, 2**bits - 1, out=X), out=X)

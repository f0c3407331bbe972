"""The C kernel on float32 rows, against the NumPy path and the limit L."""

from benchmarks.data import GIB_VALUES, as_hdf5, as_zarr, error, labelled_rows, true_variances
from benchmarks.harness import Bench, table
from benchmarks.limit import limit_of, peak
from benchmarks.versions import HEADINGS, OURS, cells, in_turns, versions
from eigenstream.products.native import kernel_name

# Wider rows take longer for each value, so there are fewer values.
VALUES = {64: GIB_VALUES // 2, 512: GIB_VALUES // 4, 2048: GIB_VALUES // 4}


def run(bench: Bench) -> None:
    rows = []
    with versions(bench) as fits:
        for d, values in VALUES.items():
            X, _ = labelled_rows(bench.rows(values // d), d)
            truth, n = true_variances(X), len(X)
            paths = {"Zarr": as_zarr(X, bench.folder / f"{d}.zarr")}
            if d < 2048:
                paths["HDF5"] = as_hdf5(X, bench.folder / f"{d}.h5")
            del X
            for kind, path in paths.items():
                for precision in ("double", "single") if d < 2048 else ("double",):
                    limit = limit_of(path, n, d, "float64" if precision == "double" else "float32")
                    times = in_turns(bench, fits, path, limit, precision=precision)
                    figures = cells(times, error(times[OURS].result, truth))
                    rows.append([f"{n:,} × {d:,}", kind, precision, *figures])
    rate = f"{peak('float64') / 1e9:.0f} GFLOP/s a core in float64"
    title = f"PCA, k = 16, of float32 with the kernel {kernel_name()}, whose peak is {rate}"
    table(title, ["shape", "from", "precision", *HEADINGS], rows)

"""PCA against every peer and against the limit L: time, peak memory and error."""

from functools import partial
from importlib.util import find_spec

from benchmarks.contenders import CONTENDERS
from benchmarks.data import GIB_VALUES, as_hdf5, as_zarr, error, labelled_rows, true_variances
from benchmarks.harness import Bench, in_fresh_process, megabytes, table
from benchmarks.limit import limit_of

LIMIT = "the limit L"


def run(bench: Bench) -> None:
    rows = []
    for d in (64, 512, 2048):
        X, _ = labelled_rows(bench.rows(GIB_VALUES // d), d)
        truth = true_variances(X)
        tiny = as_zarr(X[: 2 * d], bench.folder / f"tiny{d}.zarr", chunks=(2 * d, d))
        paths = {"Zarr": as_zarr(X, bench.folder / f"{d}.zarr")}
        paths["HDF5"] = as_hdf5(X, bench.folder / f"{d}.h5")
        shape = X.shape
        del X
        for kind, path in paths.items():
            rows += [(d, kind, *row) for row in _compare(bench, path, tiny, shape, truth)]
    headings = ["d", "from", "method", "seconds", "× ours", "peak memory", "error / λ₁"]
    table("PCA, k = 16, of 1 GiB of float32", headings, rows)


def _compare(bench: Bench, path: str, tiny: str, shape: tuple[int, int], truth) -> list[tuple]:
    """Run each contender once in a fresh process, then those in the running in turns."""
    first, quick = {}, {LIMIT: limit_of(path, *shape)}
    for name, module, fit in CONTENDERS:
        if not find_spec(module):
            continue
        first[name] = once = in_fresh_process(
            partial(fit, path), partial(fit, tiny), bench.patience
        )
        if once and once.seconds < max(2.5 * first["eigenstream"].seconds, 4):
            fit(tiny)
            quick[name] = partial(fit, path)
    seconds = {name: timing.seconds for name, timing in bench.in_turns(quick).items()}
    ours = seconds["eigenstream"]
    rows = [(LIMIT, f"{seconds[LIMIT]:.2f}", f"{seconds[LIMIT] / ours:.2f}", "", "")]
    for name, _, _ in CONTENDERS:
        if name not in first:
            rows.append((name, "not installed", "", "", ""))
        elif (once := first[name]) is None:
            rows.append(
                (name, f"over {bench.patience:g}", f"over {bench.patience / ours:.0f}", "", "")
            )
        else:
            time = seconds.get(name, once.seconds)
            shown = f"{time:.2f}" + ("" if name in seconds else " (once)")
            rows.append(
                (name, shown, f"{time / ours:.2f}", megabytes(once.peak), error(once.result, truth))
            )
    return rows

"""PCA against every peer and against the limit L: time, peak memory and error."""

import math
from functools import partial
from importlib.util import find_spec

import numpy as np

from benchmarks.contenders import CONTENDERS
from benchmarks.data import GIB_VALUES, as_hdf5, as_zarr, error, labelled_rows, true_variances
from benchmarks.harness import Bench, Footprint, in_fresh_process, megabytes, table
from benchmarks.limit import limit_of
from benchmarks.plot import draw

LIMIT = "the limit L"


def run(bench: Bench) -> None:
    rows, panels = [], {}
    for d in (64, 512, 2048):
        X, _ = labelled_rows(bench.rows(GIB_VALUES // d), d)
        truth, shape = true_variances(X), X.shape
        tiny = as_zarr(np.array(X[:256, :32]), bench.folder / f"tiny{d}.zarr", chunks="auto")
        paths = {"Zarr": as_zarr(X, bench.folder / f"{d}.zarr")}
        # At the greatest width, arithmetic takes nearly all the time whatever the format.
        if d < 2048:
            paths["HDF5"] = as_hdf5(X, bench.folder / f"{d}.h5")
        del X
        running = CONTENDERS
        for kind, path in paths.items():
            once, medians = _measure(bench, running, path, tiny, shape)
            seconds = {name: it.seconds if it else math.inf for name, it in once.items()} | medians
            panels |= {f"d = {d}, from Zarr": seconds} if kind == "Zarr" else {}
            rows += [(d, kind, *row) for row in _rows(bench, running, once, medians, truth)]
            # A peer that is far behind is held back by its arithmetic, whatever it reads from.
            behind = max(3 * seconds["eigenstream"], 10)
            running = [it for it in running if seconds.get(it[0], 0) < behind]
    headings = ["d", "from", "method", "seconds", "× ours", "peak memory", "error / λ₁"]
    table("PCA, k = 16, of 1 GiB of float32", headings, rows)
    if bench.plot is not None:
        draw(panels, bench.plot, bench.patience)


def _measure(
    bench: Bench, running: list, path: str, tiny: str, shape: tuple[int, int]
) -> tuple[dict[str, Footprint | None], dict[str, float]]:
    """Run each contender once in a fresh process, then those that came close in turns."""
    once, close = {}, {LIMIT: limit_of(path, *shape)}
    for name, module, fit in running:
        if find_spec(module):
            once[name] = in_fresh_process(partial(fit, path), partial(fit, tiny), bench.patience)
            if once[name] and once[name].seconds < max(1.5 * once["eigenstream"].seconds, 5):
                fit(tiny)
                close[name] = partial(fit, path)
    return once, {name: timing.seconds for name, timing in bench.in_turns(close).items()}


def _rows(
    bench: Bench, running: list, once: dict, medians: dict[str, float], truth: np.ndarray
) -> list[tuple]:
    ours = medians["eigenstream"]
    rows = [(LIMIT, f"{medians[LIMIT]:.2f}", f"{medians[LIMIT] / ours:.2f}", "", "")]
    for name, _, _ in running:
        if name not in once:
            cells = ["not installed", "", "", ""]
        elif once[name] is None:
            cells = [f"over {bench.patience:g}", f"over {bench.patience // ours:.0f}", "", ""]
        else:
            time = medians.get(name, once[name].seconds)
            cells = [f"{time:.2f}" + ("" if name in medians else " (once)"), f"{time / ours:.2f}"]
            cells += [megabytes(once[name].peak), error(once[name].result, truth)]
        rows.append((name, *cells))
    return rows

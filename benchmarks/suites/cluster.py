"""How a fit scales with workers, the graph for 100 TB, and the cost of checkpoints."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import dask.array
import numpy as np
import zarr
from dask.order import order
from distributed import Client, LocalCluster

import eigenstream as es
from benchmarks.harness import Bench, in_fresh_process, megabytes, table
from eigenstream.engine.passes import Pass, TaskContext, reduce_graph
from eigenstream.engine.plan import SolveCost, Splitter
from eigenstream.engine.progress import Monitor
from eigenstream.engine.reader import BlockReader
from eigenstream.inputs.data import data_of
from eigenstream.moments.accumulator import SumsReduction
from eigenstream.prepare.preprocessor import Preprocessor

WIDTH = 2048
CHUNK_ROWS = 2048


def run(bench: Bench) -> None:
    # The solve takes a second on the client, which only a long pass makes small. It is timed once.
    _scaling(
        replace(bench, repeats=1), _stored(bench.folder / "long.zarr", bench.rows(2**18), WIDTH)
    )
    _graphs(bench)
    shapes = ((2**16, WIDTH), (2**20, 256))
    arrays = [_stored(bench.folder / f"{d}.zarr", bench.rows(n), d) for n, d in shapes]
    _checkpoints(replace(bench, repeats=min(bench.repeats, 3)), arrays)


def _stored(path: Path, n: int, d: int) -> Any:
    rows, rng = CHUNK_ROWS * WIDTH // d, np.random.default_rng(0)
    array = zarr.create_array(path, shape=(n, d), chunks=(rows, d), dtype="f4", compressors=None)
    block = rng.standard_normal((rows, d), np.float32)
    for at in range(0, n, rows):
        array[at : at + rows] = (block + rng.standard_normal(d, np.float32))[: n - at]
    return array


def _scaling(bench: Bench, array: Any) -> None:
    def fit(client: Client, rows: Any) -> Any:
        with client:
            return es.PCA(50).fit(rows).explained_variance_

    place = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    warm_up = _stored(bench.folder / "warm.zarr", 2**17, 64)
    with ExitStack() as stack:
        clusters = [stack.enter_context(LocalCluster(n_workers=n, **place)) for n in (1, 2)]
        for cluster in clusters:
            fit(Client(cluster), warm_up)
        one, two = bench.in_turns(
            {it.name: lambda it=it: fit(Client(it), array) for it in clusters}
        ).values()
    np.testing.assert_allclose(one.result, two.result, rtol=1e-10)
    table(
        f"PCA(50) of {array.shape[0]:,} × {WIDTH:,} float32 in Zarr, on one-thread workers",
        ["workers", "seconds", "speed-up"],
        [
            [n, f"{it.seconds:.2f}", f"{one.seconds / it.seconds:.2f}×"]
            for n, it in ((1, one), (2, two))
        ],
    )


def hundred_terabytes(path: Any) -> dict[str, Any]:
    """Return arrays of 100 TB in chunks of 134 MB, of which only the metadata exists."""
    shape, chunks = (10**14 // (4 * WIDTH), WIDTH), (2**14, WIDTH)
    stored = zarr.create_array(path, shape=shape, chunks=chunks, dtype="f4")
    return {"Zarr": stored, "Dask": dask.array.zeros(shape, chunks=chunks, dtype="f4")}


def first_graph(array: Any) -> tuple[int, float]:
    """Build and order a fit's first graph for 1,000 workers. Return its tasks and share of rows."""
    runner: Any = SimpleNamespace(budget=4 * 10**9, threads=1, processes=1000, remote=True)
    data, job = data_of(array), SumsReduction()
    reader = BlockReader(Preprocessor(data.rows.row_shape))
    plan = Pass(data, job, reader, runner).plan(SolveCost())
    ranges = Splitter(data.rows, plan).ranges(0, runner.processes)
    graph, _ = reduce_graph(data, TaskContext(job, reader, plan, Monitor()), ranges)
    return len(order(graph.tasks)), ranges[-1][1] / data.rows.n_rows


def _graphs(bench: Bench) -> None:
    rows = []
    for name, array in hundred_terabytes(bench.folder / "huge.zarr").items():
        used = in_fresh_process(partial(first_graph, array))
        tasks, share = used.result
        rows.append(
            [name, f"{tasks:,}", f"{share:.1%}", f"{used.seconds:.2f}", megabytes(used.peak)]
        )
    table(
        "The first graph of a fit of 100 TB on 1,000 workers",
        ["array", "tasks", "rows covered", "seconds", "peak of the process"],
        rows,
    )


def _checkpoints(bench: Bench, arrays: list[Any]) -> None:
    def fit(array: Any, folder: Path | None) -> Any:
        with es.options(checkpoint=folder):
            return es.PCA(50).fit(array).explained_variance_

    rows = []
    for array in arrays:
        folders = {"without": None, "with": bench.folder / "checkpoint"}
        plain, kept = bench.in_turns(
            {name: partial(fit, array, folder) for name, folder in folders.items()}
        ).values()
        np.testing.assert_allclose(plain.result, kept.result, rtol=1e-10)
        cost = kept.seconds / plain.seconds - 1
        shape = "{:,} × {:,}".format(*array.shape)
        rows.append([shape, f"{plain.seconds:.2f}", f"{kept.seconds:.2f}", f"{cost:+.1%}"])
    table("PCA(50) on threads", ["data", "seconds", "with a checkpoint", "cost"], rows)

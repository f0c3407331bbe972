"""Letting the workers of a cluster store a result themselves, each in whole chunks."""

import os
import socket
from collections.abc import Hashable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from eigenstream.data.dask import DaskSource
from eigenstream.data.source import Source
from eigenstream.engine.graphs import computed_values, graph_of, task_name
from eigenstream.engine.progress import Monitor
from eigenstream.errors import InputError
from eigenstream.formats.destination import ChunkWriter


def store_on_workers(
    source: DaskSource, cluster: Any, writer: ChunkWriter, monitor: Monitor
) -> None:
    """Have the workers store a lazy result, or this process if some cannot see its folder."""
    from dask.task_spec import DataNode, Task, TaskRef

    chunk_rows, folder, put = writer.chunk_rows, writer.local_folder, writer.put
    if folder is not None:
        answers = cluster.on_each_worker(os.path.isdir, folder)
        if not all(answers.values()):
            writer.store_here()
            return
    # Each task takes the chunks that start in one block, so no two write to the same chunk.
    cuts = np.unique(np.minimum(-(-source.edges // chunk_rows) * chunk_rows, source.n_rows))
    shared, store = task_name("settings"), task_name("store")
    tasks: dict[Hashable, Any] = {}
    for start, stop in pairwise(cuts.tolist()):
        key, window = (store, start), source.window(start, stop)
        tasks[key] = Task(key, _store_run, TaskRef(shared), folder, window, start, stop)
    blocks = graph_of([source.array])
    every = {**blocks.tasks, **tasks, shared: DataNode(shared, put)}
    graph = replace(blocks, tasks=every, keys=list(tasks))
    size = 4 * cluster.threads * cluster.processes
    for rows in computed_values(graph, cluster, cluster.threads, size):
        monitor.advance(rows)
    writer.require_stored()


def _store_run(put: Any, folder: str | None, window: Source, start: int, stop: int) -> int:
    if folder is not None and not os.path.isdir(folder):  # noqa: PTH112
        raise InputError(
            f"The worker on {socket.gethostname()} cannot see {folder}, where the others write "
            "the result. Mount it on every worker, or write to an object store."
        )
    blocks = [item.reshape(-1, *window.row_shape) for item in window.read(start, stop, stop)]
    for block in blocks:
        if not (
            np.can_cast(block.dtype, window.dtype) or block.dtype.kind == window.dtype.kind == "U"
        ):
            raise InputError(
                f"Row {start:,} of the result starts a block of {block.dtype}, and not "
                f"{window.dtype}. Correct the dtype= that it was built with."
            )
    put(start, iter(blocks))
    return stop - start

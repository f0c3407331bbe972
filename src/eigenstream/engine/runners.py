"""Where work runs: where Dask itself would compute, on this process's threads or on a cluster.

To import Dask takes longer than a small fit, so that waits for the first graph.
"""

import os
import site
import sys
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from functools import cache
from typing import Any

from eigenstream.data.data import Data
from eigenstream.data.request import is_a
from eigenstream.engine.graphs import Graph, Runner, StartedGraph, Tasks
from eigenstream.engine.limiter import this_worker
from eigenstream.engine.options import cores, current, default_memory
from eigenstream.engine.progress import Monitor
from eigenstream.products.blas_threads import blas_threads, inherit_blas_threads


class Threads:
    """The threads of this process."""

    processes, remote = 1, False

    def __init__(self) -> None:
        self.budget = current().memory or default_memory()
        self._synchronous = _local_kind(_dask_setting("scheduler")) == "synchronous"
        threads = current().workers or _dask_setting("num_workers") or cores()
        self.threads: int = 1 if self._synchronous else threads

    def start(self, graph: Graph, threads: int, monitor: Monitor) -> StartedGraph:
        from dask.task_spec import DataNode

        values = self.run(graph.tasks, [*graph.keys, *graph.kept], threads, monitor)
        kept = {key: DataNode(key, values.pop()) for key in reversed(graph.kept)}
        return StartedGraph(lambda: values, kept)

    def run(
        self, tasks: Tasks, keys: Sequence[Hashable], threads: int, monitor: Monitor
    ) -> list[Any]:
        """Return the values of `keys`, with at most `threads` tasks at once."""
        import dask.local
        import dask.threaded

        def start_thread() -> None:
            inherit_blas_threads()
            monitor.watch_thread()

        pool = ThreadPoolExecutor(threads, initializer=start_thread)
        with blas_threads(self.threads // threads), pool:
            try:
                if self._synchronous:
                    return list(dask.local.get_sync(tasks, list(keys)))
                return list(dask.threaded.get(tasks, list(keys), pool=pool))
            except BaseException:
                monitor.stop()
                raise


class OtherScheduler(Threads):
    """Any other scheduler that Dask is set to use, such as "processes" or an executor."""

    def __init__(self, get: Callable[..., Any]) -> None:
        super().__init__()
        self._get = get

    def run(
        self, tasks: Tasks, keys: Sequence[Hashable], threads: int, monitor: Monitor
    ) -> list[Any]:
        import dask

        with dask.config.set(num_workers=threads):
            return list(self._get(dict(tasks), list(keys)))


def runner_for(local: bool) -> Runner:
    """Return the scheduler in force, unless the data cannot leave this process."""
    chosen = _dask_setting("scheduler")
    # A fit inside a task, as in a grid search, would wait for the very thread that it holds.
    if local or this_worker() is not None or _local_kind(chosen):
        return Threads()
    client = chosen
    if chosen in (None, "distributed", "dask.distributed"):
        client = _current_client()
    if client is not None and not is_a(client, "distributed", "Client"):
        from dask.base import get_scheduler

        get = get_scheduler()
        client = getattr(get, "__self__", None)
        if not is_a(client, "distributed", "Client"):
            return OtherScheduler(get)
    if client is None or client.asynchronous:
        return Threads()
    from eigenstream.engine.cluster import Cluster

    return Cluster(client)


def runner_of(data: Data) -> Runner:
    """Return where a pass over this data runs. Labels in memory can travel with their tasks."""
    stuck = data.rows.info.local or any(
        part.info.local and not part.info.in_memory for part in data.sources
    )
    return runner_for(local=stuck and not data.lazy_arrays)


def solving_threads(width: int | None = None) -> AbstractContextManager[None]:
    """Let BLAS use every thread, for work between passes. A narrow matrix does better on one."""
    return blas_threads(Threads().threads if width is None or width > 256 else 1)


def _dask_setting(name: str) -> Any:
    """Return one of Dask's settings, or None if it is not set."""
    if "dask" not in sys.modules and not _dask_is_configured():
        return None
    import dask

    return dask.config.get(name, None)


@cache
def _dask_is_configured() -> bool:
    """Return whether Dask would find settings in the environment or in its folders."""
    folders = [f"{prefix}/etc/dask" for prefix in ("", sys.prefix, *site.PREFIXES)]
    folders.append(os.path.expanduser("~/.config/dask"))  # noqa: PTH111
    return any(name.startswith("DASK_") for name in os.environ) or any(map(os.path.isdir, folders))


def _local_kind(scheduler: object) -> str | None:
    """Return "synchronous" or "threads" if Dask's `scheduler` setting means this process."""
    if scheduler is None:
        return None
    import dask.local
    import dask.threaded
    from dask.base import named_schedulers

    get = named_schedulers.get(scheduler.lower()) if isinstance(scheduler, str) else scheduler
    if get is dask.local.get_sync:
        return "synchronous"
    return "threads" if get is dask.threaded.get else None


def _current_client() -> Any:
    # Dask's own search imports `distributed`, which takes longer than a small fit.
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return sys.modules["distributed"].Client.current()
    return None

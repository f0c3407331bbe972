"""Running a graph on `dask.distributed`."""

import asyncio
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import CancelledError
from concurrent.futures import wait as wait_for
from contextlib import contextmanager
from typing import Any

from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task, TaskRef
from distributed import KilledWorker, as_completed
from distributed.comm import CommClosedError

from eigenstream.engine.graphs import Graph, StartedGraph, Stopped, Tasks, task_name
from eigenstream.engine.options import current, default_memory
from eigenstream.engine.progress import Monitor
from eigenstream.errors import InputError, warn

_RETRIES = 2
_PATIENCE_SECONDS = 10


class Cluster:
    remote = True

    def __init__(self, client: Any) -> None:
        self.client = client
        with self._explained():
            while not (workers := client.scheduler_info(n_workers=-1)["workers"].values()):
                self._wait_for_a_worker()
        limits = [worker["memory_limit"] // 2 for worker in workers if worker["memory_limit"]]
        self.budget = current().memory or min(limits, default=default_memory())
        threads = max(worker["nthreads"] for worker in workers)
        self.threads, self.processes = min(threads, current().workers or threads), len(workers)

    def start(self, graph: Graph, threads: int, monitor: Monitor) -> StartedGraph:
        # To wait on the tasks themselves would keep every partial result alive.
        counts: dict[Hashable, Any] = {}
        count = task_name("count")
        for i, key in enumerate(graph.counted):
            counts[count, i] = Task((count, i), _count, TaskRef(key))
        wanted = list(dict.fromkeys([*graph.keys, *graph.kept, *counts]))
        with self._explained():
            # With no FIFO timeout, the tasks of an earlier graph go first.
            futures = self.client.persist(
                _Collection(_layered({**graph.tasks, **counts}, graph), wanted),
                optimize_graph=False,
                retries=_RETRIES,
                fifo_timeout="0s",
            )
        submitted, results = list(futures.values()), [futures[key] for key in graph.keys]

        def wait() -> list[Any]:
            with self._explained():
                counted = as_completed([futures[name] for name in counts], loop=self.client.loop)
                for done in counted.batches():
                    monitor.advance(sum(map(_unless_stopped, self._gather(done, results))))
                    # Were a count still wanted when its worker died, its rows would be read again.
                    _release(done)
                return self.client.gather(results)

        return StartedGraph(
            wait, {key: futures[key] for key in graph.kept}, lambda: _release(submitted)
        )

    def on_each_worker(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """Return what a function gives on each worker that answers, by the worker's address."""
        with self._explained():
            return dict(self.client.run(function, *arguments, on_error="ignore"))

    def _gather(self, done: list[Any], results: list[Any]) -> list[Any]:
        """Return the values of finished tasks, unless one of the graph's `results` fails first.

        Dask waits for a value that died with its worker to be made again, which may be never.
        """
        fetch = self.client.gather(done, asynchronous=True)
        values = asyncio.run_coroutine_threadsafe(fetch, self.client.loop.asyncio_loop)
        try:
            while not wait_for([values], timeout=1).done:
                self.client.gather([it for it in results if it.status in ("error", "cancelled")])
            return list(values.result())
        finally:
            values.cancel()

    def _wait_for_a_worker(self) -> None:
        """The plan needs a worker's memory and threads, and an adaptive cluster needs a task."""
        task = self.client.submit(int, key=task_name("wait"))
        try:
            task.result(_PATIENCE_SECONDS)
        except TimeoutError:
            warn("The Dask cluster has no workers yet. Waiting for the first.")
            task.result()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turn the cluster's own failures into errors that say what to do."""
        try:
            yield
        except KilledWorker as error:
            raise InputError(
                f"{error.allowed_failures + 1} workers died in turn while running one task, most "
                "likely for lack of memory. Lower the budget (memory= or --memory), and see the "
                "workers' logs."
            ) from error
        except (Exception, asyncio.CancelledError) as error:
            if not self._was_lost(error):
                raise
            raise InputError(
                "The Dask scheduler was lost, or it cancelled the work. Start the cluster and the "
                "job again. With checkpoint= (--checkpoint), a fit goes on from where it was."
            ) from error

    def _was_lost(self, error: BaseException) -> bool:
        """A request can fail before the client has noticed that its scheduler is gone."""
        gone = CancelledError | asyncio.CancelledError | CommClosedError
        if isinstance(error, gone) or self.client.status != "running":
            return True
        try:
            # A task may have raised an OSError of its own, so ask.
            if isinstance(error, OSError):
                self.client.nthreads()
        except Exception:
            return True
        return False


class _Collection:
    """Some keys of a graph, as a Dask collection. `Client.get` would drop the annotations."""

    def __init__(self, graph: HighLevelGraph, keys: list[Hashable]) -> None:
        self._graph, self._keys = graph, keys

    def __dask_graph__(self) -> HighLevelGraph:
        return self._graph

    def __dask_keys__(self) -> list[Hashable]:
        return self._keys

    def __dask_postcompute__(self) -> tuple[Any, ...]:
        return list, ()

    def __dask_postpersist__(self) -> tuple[Any, ...]:
        return dict, ()


def _layered(tasks: Tasks, graph: Graph) -> HighLevelGraph:
    """Return the tasks with a layer for each of the graph's annotations, and one for the rest."""
    rest, layers = dict(tasks), {}
    for i, (annotations, keys) in enumerate(graph.annotated):
        own = {key: rest.pop(key) for key in tasks if key in keys and key in rest}
        layers[f"annotated-{i}"] = MaterializedLayer(own, annotations=annotations)
    layers["rest"] = MaterializedLayer(rest)
    return HighLevelGraph(layers, {name: set() for name in layers})


def _count(value: Any) -> int | Stopped:
    return value if isinstance(value, Stopped) else value.rows


def _unless_stopped(count: int | Stopped) -> int:
    if isinstance(count, Stopped):
        raise count.reason
    return count


def _release(futures: list[Any]) -> None:
    # To cancel them would also cancel any blocks of the same name that the user has persisted.
    for future in futures:
        future.release()

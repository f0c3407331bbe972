"""Where a Dask graph runs: on this process's threads, or on the active cluster."""

from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import dask.local
import dask.threaded
from dask.base import named_schedulers
from dask.task_spec import DataNode

from eigenstream.engine.options import cores, current, default_memory
from eigenstream.engine.progress import Monitor
from eigenstream.products.blas_threads import blas_threads, inherit_blas_threads

Graph = Mapping[Hashable, Any]


@dataclass(frozen=True)
class Step:
    """A graph, and what is wanted from it."""

    graph: Graph
    keys: Sequence[Hashable]
    counted: Sequence[Hashable] = ()
    """Tasks whose values have a count of `rows`. In this process they report it themselves."""
    kept: Sequence[Hashable] = ()
    """Keys that the next step needs too."""
    annotated: Sequence[tuple[Mapping[str, Any], Set[Hashable]]] = ()
    """Dask's annotations, such as `resources`, each with the keys that it is for."""


@dataclass(frozen=True)
class Stopped:
    """The value of a task that found that its pass must start again in another way.

    That is no failure, and a cluster would log an exception as one, and retry the task.
    """

    reason: Exception


@dataclass(frozen=True)
class Started:
    """A step that is under way, or done."""

    wait: Callable[[], list[Any]]
    """Returns the values of the step's keys."""
    kept: Graph
    """For each kept key, what stands for its value in another graph."""
    release: Callable[[], None] = lambda: None


class Runner(Protocol):
    budget: int
    """The memory that each process may use."""
    threads: int
    """The most tasks that each process may run at once."""
    processes: int
    remote: bool

    def start(self, step: Step, threads: int, monitor: Monitor) -> Started:
        """Run a step on `threads` threads. On a worker, a `TaskLimiter` enforces that."""


class Threads:
    processes, remote = 1, False

    def __init__(self) -> None:
        self.budget = current().memory or default_memory()
        self._synchronous = _named(dask.config.get("scheduler", None)) is dask.local.get_sync
        threads = current().workers or dask.config.get("num_workers", None) or cores()
        self.threads: int = 1 if self._synchronous else threads

    def start(self, step: Step, threads: int, monitor: Monitor) -> Started:
        values = self.run(step.graph, [*step.keys, *step.kept], threads, monitor)
        kept = {key: DataNode(key, values.pop()) for key in reversed(step.kept)}
        return Started(lambda: values, kept)

    def run(
        self, graph: Graph, keys: Sequence[Hashable], threads: int, monitor: Monitor
    ) -> list[Any]:
        """Return the values of `keys`, with at most `threads` tasks at once."""
        pool = ThreadPoolExecutor(threads, initializer=inherit_blas_threads)
        with blas_threads(self.threads // threads), pool:
            try:
                if self._synchronous:
                    return list(dask.local.get_sync(graph, list(keys)))
                return list(dask.threaded.get(graph, list(keys), pool=pool))
            except BaseException:
                monitor.stop()
                raise


class OtherScheduler(Threads):
    """Any other scheduler that Dask is set to use, such as "processes" or an executor."""

    def __init__(self, get: Callable[..., Any]) -> None:
        super().__init__()
        self._get = get

    def run(
        self, graph: Graph, keys: Sequence[Hashable], threads: int, monitor: Monitor
    ) -> list[Any]:
        with dask.config.set(num_workers=threads):
            return list(self._get(dict(graph), list(keys)))


def uses_own_threads(scheduler: object) -> bool:
    """Return whether a value of Dask's `scheduler` setting means the threads of this process."""
    return _named(scheduler) in (dask.local.get_sync, dask.threaded.get)


def _named(scheduler: object) -> object:
    return named_schedulers.get(scheduler.lower()) if isinstance(scheduler, str) else scheduler


def solving_threads(width: int | None = None) -> AbstractContextManager[None]:
    """Let BLAS use every thread, for work between passes. A narrow matrix does better on one."""
    return blas_threads(Threads().threads if width is None or width > 256 else 1)

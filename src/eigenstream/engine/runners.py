"""Where a Dask graph runs: on this process's threads, or on the active cluster."""

import sys
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Protocol

import dask.threaded

from eigenstream.engine.blas import blas_threads
from eigenstream.engine.options import cores, current, default_memory
from eigenstream.engine.progress import Monitor

Graph = Mapping[Hashable, Any]


class Runner(Protocol):
    budget: int
    """The memory that each process may use."""
    threads: int
    """The most tasks that each process may run at once."""
    processes: int
    remote: bool

    def run(
        self,
        graph: Graph,
        keys: Sequence[Hashable],
        threads: int,
        monitor: Monitor,
        counted: Sequence[Hashable] = (),
    ) -> list[Any]:
        """Return the values of `keys`, with at most `threads` tasks at once in each process.

        The tasks `counted` give values with a count of `rows`, and report those to `monitor` if
        they run in this process. If they do not, the runner must.
        """


class Threads:
    processes, remote = 1, False

    def __init__(self) -> None:
        self.budget = current().memory or default_memory()
        self.threads = current().workers or cores()

    def run(
        self,
        graph: Graph,
        keys: Sequence[Hashable],
        threads: int,
        monitor: Monitor,
        counted: Sequence[Hashable] = (),
    ) -> list[Any]:
        with blas_threads(self.threads // threads), ThreadPoolExecutor(threads) as pool:
            try:
                return list(dask.threaded.get(graph, list(keys), pool=pool))
            except BaseException:
                monitor.stop()
                raise


def runner_for(local: bool) -> Runner:
    """Return the active cluster, unless there is none or the data cannot leave this process."""
    if not local and "distributed" in sys.modules:
        with suppress(ValueError):
            client = sys.modules["distributed"].default_client()
            from eigenstream.engine.cluster import Cluster

            return Cluster(client)
    return Threads()

"""Running a graph on `dask.distributed`."""

from collections.abc import Hashable, Sequence
from operator import attrgetter
from typing import Any

from dask.task_spec import Task, TaskRef
from distributed import as_completed

from eigenstream.engine.options import current, default_memory
from eigenstream.engine.progress import Monitor
from eigenstream.engine.runners import Graph


class Cluster:
    remote = True

    def __init__(self, client: Any) -> None:
        self._client = client
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        limits = [worker["memory_limit"] // 2 for worker in workers if worker["memory_limit"]]
        self.budget = current().memory or min(limits, default=default_memory())
        self.threads = max((worker["nthreads"] for worker in workers), default=1)
        self.processes = max(len(workers), 1)

    def run(
        self,
        graph: Graph,
        keys: Sequence[Hashable],
        threads: int,
        monitor: Monitor,
        counted: Sequence[Hashable] = (),
    ) -> list[Any]:
        # To wait on the tasks themselves would keep every partial result alive.
        counts: dict[Hashable, Any] = {}
        for key in counted if current().progress else ():
            name = (f"count-{key[0]}", *key[1:])  # type: ignore[index]
            counts[name] = Task(name, attrgetter("rows"), TaskRef(key))
        futures = self._client.get({**graph, **counts}, [*keys, *counts], sync=False)
        try:
            for _, rows in as_completed(futures[len(keys) :], with_results=True):
                monitor.advance(rows)
            return self._client.gather(futures[: len(keys)])
        finally:
            self._client.cancel(futures)

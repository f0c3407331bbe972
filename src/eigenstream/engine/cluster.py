"""Running a graph on `dask.distributed`."""

from collections.abc import Hashable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

from dask.task_spec import Task, TaskRef
from distributed import KilledWorker, as_completed

from eigenstream.engine.options import current, default_memory
from eigenstream.engine.progress import Monitor
from eigenstream.engine.runners import Started, Step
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

    def start(self, step: Step, threads: int, monitor: Monitor) -> Started:
        # To wait on the tasks themselves would keep every partial result alive.
        counts: dict[Hashable, Any] = {}
        for key in step.counted if current().progress else ():
            name = (f"count-{key[0]}", *key[1:])  # type: ignore[index]
            counts[name] = Task(name, attrgetter("rows"), TaskRef(key))
        wanted = list(dict.fromkeys([*step.keys, *step.kept, *counts]))
        with self._explained():
            # With no FIFO timeout, the tasks of an earlier step go first.
            submitted = self.client.get(
                {**step.graph, **counts}, wanted, sync=False, retries=_RETRIES, fifo_timeout="0s"
            )
        futures = dict(zip(wanted, submitted, strict=True))

        def wait() -> list[Any]:
            with self._explained():
                for done in as_completed([futures[name] for name in counts]).batches():
                    monitor.advance(sum(self.client.gather(done)))
                    # A count that was still wanted would be read for again if its worker died.
                    _release(done)
                return self.client.gather([futures[key] for key in step.keys])

        return Started(wait, {key: futures[key] for key in step.kept}, lambda: _release(submitted))

    def _wait_for_a_worker(self) -> None:
        """The plan needs a worker's memory and threads, and an adaptive cluster needs a task."""
        task = self.client.submit(int, pure=False)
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
        except Exception as error:
            if self.client.status == "running" and not isinstance(error, CancelledError):
                raise
            raise InputError(
                "The Dask scheduler was lost, or it cancelled the work. Start the cluster and the "
                "job again. With checkpoint= (--checkpoint), a fit goes on from where it was."
            ) from error


def _release(futures: list[Any]) -> None:
    # To cancel them would also cancel any blocks of the same name that the user has persisted.
    for future in futures:
        future.release()

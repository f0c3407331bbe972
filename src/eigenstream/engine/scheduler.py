"""Choosing where a pass runs: where Dask itself would compute."""

import sys
from contextlib import suppress
from typing import Any

import dask
from dask.base import get_scheduler

from eigenstream.data.data import Data
from eigenstream.data.request import is_a
from eigenstream.engine.limiter import this_worker
from eigenstream.engine.runners import OtherScheduler, Runner, Threads, uses_own_threads


def runner_for(local: bool) -> Runner:
    """Return the scheduler in force, unless the data cannot leave this process."""
    chosen = dask.config.get("scheduler", None)
    # A fit inside a task, as in a grid search, would wait for the very thread that it holds.
    if local or this_worker() is not None or uses_own_threads(chosen):
        return Threads()
    client = chosen
    if chosen in (None, "distributed", "dask.distributed"):
        client = _current_client()
    if client is not None and not is_a(client, "distributed", "Client"):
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


def _current_client() -> Any:
    # Dask's own search imports `distributed`, which takes longer than a small fit.
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return sys.modules["distributed"].Client.current()
    return None

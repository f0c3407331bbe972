"""Limits on the threads of one pass in each process, and a check that a task sees its files."""

import os
import socket
import sys
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from eigenstream.data.source import Source
from eigenstream.errors import InputError
from eigenstream.products.blas_threads import blas_threads

_LOCK = threading.Lock()
_TURNS: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()


@dataclass(frozen=True)
class TaskLimiter:
    """Holds the tasks of one pass to the memory plan, on a worker with more threads than that."""

    threads: int
    scratch: object = None
    """Any temporary copy, which a worker thus keeps from one task to the next."""
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    @contextmanager
    def turn(self, sources: Iterable[Source]) -> Iterator[None]:
        """Wait until fewer than `threads` tasks run in this process, to read `sources`."""
        with _LOCK:
            turns = _TURNS.setdefault(self.token, threading.Semaphore(self.threads))
        with turns, blas_threads(1):
            for path in (
                path for source in sources if not source.info.local for path in source.stamp.paths
            ):
                require_visible(path)
            yield


def is_visible(path: str) -> bool:
    """Return whether a local path leads anywhere. An empty folder is a mount that is not made."""
    try:
        with os.scandir(path) as entries:
            return any(entries)
    except OSError:
        return os.path.isfile(path)  # noqa: PTH113


def require_visible(path: str) -> None:
    """Refuse a local path that is not here: Zarr would take its chunks for absent, and so zero."""
    if "://" in path or is_visible(path):
        return
    if this_worker() is None:
        raise InputError(f"{path} is no longer there. Restore it, and keep it until it is read.")
    raise InputError(
        f"The workers cannot see {path}: on {socket.gethostname()} it does not exist. Use a file "
        "system that every worker mounts at the same path, or an object store."
    )


def this_worker() -> Any:
    """Return the Dask worker whose task is running in this thread, or None."""
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return sys.modules["distributed"].get_worker()
    return None

"""Holding BLAS to a number of threads while tasks run.

One task a core, each with one BLAS thread, is much faster than BLAS threads inside one product.
Some libraries have one limit for the whole process: overlapping uses are counted, and the last
restores it. Others have a limit for each thread, which every thread sets and restores for itself.

Where there are fewer tasks than cores, only SciPy's BLAS gets the spare ones. The wheels of NumPy
and SciPy each bring a BLAS whose idle threads spin, and the two together lose to one thread.
"""

import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

# SciPy has its own BLAS, which must be loaded before it can be limited.
import scipy.linalg  # noqa: F401
from threadpoolctl import ThreadpoolController

_LOCK = threading.Lock()
_SHARED = ExitStack()
_users = 0
_count = 1


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Let BLAS use at most `count` threads, unless a limit of ours is already in force."""
    global _users, _count
    with _LOCK:
        if not _users:
            _count = count
            _SHARED.enter_context(_limited(count, per_thread=False))
        _users += 1
    try:
        with _limited(_count, per_thread=True):
            yield
    finally:
        with _LOCK:
            _users -= 1
            if not _users:
                _SHARED.close()


def inherit_blas_threads() -> None:
    """Put a new thread, for the rest of its life, under the limit that is in force."""
    _limited(_count, per_thread=True)


def _limited(count: int, per_thread: bool) -> ExitStack:
    """Limit the libraries of one kind, and return what restores them."""
    restore = ExitStack()
    for library in _libraries():
        if _is_per_thread(library) == per_thread:
            before = library.num_threads
            is_numpys = re.search(r"numpy.\.?(dy)?libs", library.filepath)
            restore.callback(_set, library, before)
            _set(library, 1 if is_numpys else min(count, before))
    return restore


def _set(library: Any, count: int) -> None:
    library.set_num_threads(count)
    if library.internal_api == "openblas":
        # Until this, threadpoolctl ignores every other thread, the one that restores it included.
        library.clear_controlling_thread()


def _is_per_thread(library: Any) -> bool:
    kind = library.internal_api
    return kind == "mkl" or (kind == "openblas" and library.threading_layer == "openmp")


@cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers

"""Holding BLAS to a number of threads while tasks run.

One task a core, each with one BLAS thread, is much faster than BLAS threads inside one product.
The limit acts on the whole process, so overlapping uses are counted and the last restores it.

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
_LIMIT = ExitStack()
_users = 0


@cache
def _libraries() -> Any:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Let BLAS use at most `count` threads, unless a limit of ours is already in force."""
    global _users
    with _LOCK:
        if not _users:
            for library in _libraries().lib_controllers:
                before, own = (
                    library.num_threads,
                    re.search(r"numpy.\.?(dy)?libs", library.filepath),
                )
                _LIMIT.callback(library.set_num_threads, before)
                library.set_num_threads(1 if own else min(count, before))
        _users += 1
    try:
        yield
    finally:
        with _LOCK:
            _users -= 1
            if not _users:
                _LIMIT.close()

"""Whole fits by the C kernel and by the NumPy path, timed in turns.

Each lives in a process of its own. Nothing here imports NumPy until that process is set up.
"""

import multiprocessing
import os
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

from benchmarks.harness import Bench, Timing

OURS, NUMPY, LIMIT = "ours", "NumPy path", "the limit L"
HEADINGS = ["seconds", f"{NUMPY} ÷ ours", "ours ÷ L", "error / λ₁"]

Fit = Callable[..., Any]
"""Takes a path and options of `PCA`, and returns the top variances."""


@contextmanager
def version(**environment: str) -> Iterator[Fit]:
    """Start a process with this environment."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, _set_up, (environment,)) as pool:
        yield lambda path, **options: pool.submit(_fit, path, options).result()


@contextmanager
def versions(bench: Bench) -> Iterator[dict[str, Fit]]:
    """Start the versions to compare."""
    with version() as ours, version(EIGENSTREAM_KERNEL="numpy") as numpy:
        yield {OURS: ours, NUMPY: numpy}


def in_turns(
    bench: Bench, fits: dict[str, Fit], path: str, limit: Fit | None = None, **options: Any
) -> dict[str, Timing]:
    """Return the median time of each fit, and of the limit if there is one."""
    contenders = {name: partial(fit, path, **options) for name, fit in fits.items()}
    return bench.in_turns(contenders | ({LIMIT: limit} if limit else {}))


def cells(times: dict[str, Timing], error: str) -> list[str]:
    """Return the cells of a table under `HEADINGS`."""
    ours = times[OURS].seconds
    ratio = f"{times[NUMPY].seconds / ours:.2f}"
    limit = f"{ours / times[LIMIT].seconds:.2f}" if LIMIT in times else ""
    return [f"{ours:.3f}", ratio, limit, error]


def _set_up(environment: dict[str, str]) -> None:
    os.environ.update(environment)
    warnings.simplefilter("ignore")
    import eigenstream as es

    es.PCA(1).fit([[0.0, 1.0], [1.0, 3.0], [2.0, 2.0]])


def _fit(path: str, options: dict[str, Any]) -> Any:
    import eigenstream as es
    from benchmarks.data import K

    return es.PCA(K, **options).fit(path).explained_variance_

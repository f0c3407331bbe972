"""How work is run: settings that never change its result."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from eigenstream.devices.base import Device
from eigenstream.errors import InputError, as_flag


@dataclass(frozen=True)
class Options:
    memory: int | None = None
    workers: int | None = None
    progress: bool = False
    checkpoint: str | os.PathLike[str] | None = None
    scratch: str | None = None
    device: str | Device = "cpu"
    """A `Device` in place of a name lets tests reach the code for GPUs without one."""


_CURRENT = ContextVar("options", default=Options())  # noqa: B039


def current() -> Options:
    return _CURRENT.get()


@contextmanager
def options(
    *,
    memory: int | str | None = None,
    workers: int | None = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    device: str | None = None,
    scratch: str | os.PathLike[str] | None = None,
) -> Iterator[None]:
    """Set how fits, transforms and writes run inside a `with` block. None leaves a setting as is.

    Parameters
    ----------
    memory : int or str, optional
        The budget, in bytes or as text such as "512MB", on top of what the process already holds.
        On a cluster it is for each worker. The default is half of what the process may use.
    workers : int, optional
        The most threads to use, on a cluster in each worker. The default is one for each core.
    progress : bool, optional
        Show a progress bar on standard error.
    checkpoint : path or URL, optional
        A folder or URL where a fit keeps its progress. After a kill, the same fit with the same
        folder goes on from there. The files are removed when the fit succeeds.
    device : "cpu", "cuda" or "cuda:N", optional
        Where a fit adds up dense rows that come from files or the host's memory. The default is
        "cpu". A GPU is reached through PyTorch or else CuPy, and on a cluster "cuda" is each
        worker's own. Tensors that are on a GPU are summed there whatever this says. The model is
        solved on the host, and is the same as any other.
    scratch : path, optional
        The folder for a temporary copy of data whose rows do not fit the budget as they are stored,
        such as compressed chunks of whole columns. The default is the system's folder for
        temporary files, or a Dask worker's own.

    Examples
    --------
    >>> np.save("rows.npy", np.random.default_rng(0).normal(size=(1000, 8)))
    >>> with es.options(memory="200MB", workers=1):
    ...     pca = es.PCA(2).fit("rows.npy")
    >>> pca.n_samples_seen_
    1000
    """
    if not (isinstance(device, Device | None) or re.fullmatch("cpu|cuda(:[0-9]+)?", str(device))):
        raise InputError(f'device={device!r} is not known. Use "cpu", "cuda" or "cuda:1".')
    if workers is not None and not (isinstance(workers, Integral) and workers >= 1):
        raise InputError(f"workers={workers!r} is out of range. Give a whole number from 1 up.")
    if checkpoint is not None and not (isinstance(checkpoint, str | os.PathLike) and checkpoint):
        raise InputError(f"checkpoint={checkpoint!r} is not a path. Give a folder.")
    progress = None if progress is None else as_flag("progress", progress)
    given: dict[str, Any] = {
        "memory": _size(memory),
        "workers": workers,
        "progress": progress,
        "checkpoint": checkpoint,
        # A `torch.device` prints as its name.
        "device": device if isinstance(device, Device | None) else str(device),
        "scratch": _folder(scratch),
    }
    changes = {name: value for name, value in given.items() if value is not None}
    token = _CURRENT.set(replace(current(), **changes))
    try:
        yield
    finally:
        _CURRENT.reset(token)


def _folder(scratch: str | os.PathLike[str] | None) -> str | None:
    """Return an absolute path. The folder may be one that only the workers of a cluster have."""
    if scratch is None:
        return None
    if not (isinstance(scratch, str | os.PathLike) and scratch) or "://" in str(scratch):
        raise InputError(f"scratch={scratch!r} is not a local path. Give a folder on a disk.")
    return str(Path(scratch).expanduser().absolute())


def _size(memory: int | str | None) -> int | None:
    """Return bytes, given as a number or as text such as "512MB", "2 GiB" or "1e9"."""
    if memory is None:
        return None
    text = str(memory).replace(" ", "").lower() if isinstance(memory, str | Real) else ""
    if parts := re.fullmatch(r"(.*?)(?:([kmgtp])(i?))?b?", text):
        number, prefix, binary = parts.groups()
        unit = (1024 if binary else 1000) ** ("kmgtp".index(prefix) + 1) if prefix else 1
        with suppress(ValueError, OverflowError):
            if (size := int(float(number) * unit)) > 0:
                return size
    raise InputError(f'memory={memory!r} is not a size. Give bytes, or text such as "512MB".')


@cache
def default_memory() -> int:
    """Return half of the machine's memory, or of a lower limit set on this process."""
    limits = [_physical_memory()]
    for words in _cgroup_limits("memory.max", "memory/memory.limit_in_bytes"):
        limits += [int(word) for word in words if word.isdigit()]
    if os.name == "posix":
        import resource

        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0) // 2


def _physical_memory() -> int:
    if hasattr(os, "sysconf"):
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    import psutil

    return psutil.virtual_memory().total


@cache
def cores() -> int:
    """Return how many cores this process may use."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()]
    shares = list(_cgroup_limits("cpu.max"))
    for folder in ("cpu", "cpu,cpuacct", "cpuacct,cpu"):
        quotas, periods = (
            _cgroup_limits(f"{folder}/cpu.cfs_{it}_us") for it in ("quota", "period")
        )
        shares += map(list.__add__, quotas, periods)
    counts += [math.ceil(int(quota) / int(period)) for quota, period in shares if quota.isdigit()]
    return min(filter(None, counts), default=1)


def _cgroup_limits(*files: str) -> Iterator[list[str]]:
    """Yield the words in these files of each Linux control group that holds this process."""
    groups = {Path("/")}
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[2])
            groups.update((group, *group.parents))
    for file in map(Path, files):
        for group in sorted(groups):
            with suppress(OSError):
                yield Path(f"/sys/fs/cgroup/{file.parent}{group}/{file.name}").read_text().split()

"""Taking turns to read a file, change it and write it back."""

import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import psutil

from eigenstream.errors import InputError, warn
from eigenstream.io.atomic import make_parents, writing
from eigenstream.io.location import Location

PATIENCE = 60.0
"""The seconds to wait for a remote lock. One that is not renewed in that time has lapsed."""

_RENEWALS = 6
_HELD = ContextVar[frozenset[str]]("locks", default=frozenset())


@contextmanager
def locked(target: Location) -> Iterator[None]:
    """Wait until no other process is changing a file, and keep the others out. Calls may nest."""
    if target.url in (held := _HELD.get()):
        yield
        return
    with (_local_lock if target.is_local else _remote_lock)(target):
        token = _HELD.set(held | {target.url})
        try:
            yield
        finally:
            _HELD.reset(token)


@contextmanager
def _local_lock(target: Location) -> Iterator[None]:
    from filelock import FileLock, Timeout

    final = Path(os.path.realpath(target.path))
    lock = FileLock(final.with_name(f".{final.name}.lock"))
    with writing(target):
        try:
            lock.acquire(blocking=False)
        except Timeout:
            warn(f"{target.name} is being changed by another process. Waiting for that to end.")
            lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _remote_lock(target: Location) -> Iterator[None]:
    """Hold an object that only one process can create, by the store's conditional write."""
    lock, owner = target.parent / f".{target.basename}.lock", f"{uuid.uuid4().hex} {_process()}"
    with writing(target):
        make_parents(lock)
        _acquire(lock, owner, target)
    done = threading.Event()
    renewing = threading.Thread(target=_renew, args=(lock, owner, done), daemon=True)
    renewing.start()
    try:
        yield
    finally:
        done.set()
        renewing.join()
        with writing(lock):
            if not _holder(lock).startswith(owner):
                raise InputError(
                    f"This process stalled, and another took its turn at {target.name}. One may "
                    "have undone the other's change, so check it, or run again with --only-new."
                )
            lock.ask(lock.fs.rm_file, lock.path)


def _acquire(lock: Location, owner: str, target: Location) -> None:
    seen, since = None, time.monotonic()
    began = since
    while not _created(lock, owner):
        if (holder := _holder(lock)) != seen:
            seen, since = holder, time.monotonic()
        if holder.startswith(owner):
            # A request that was tried again had succeeded the first time.
            return
        if _has_ended(holder) or time.monotonic() - since >= PATIENCE:
            # Of several that find it lapsed, only one may remove it.
            with _remote_lock(lock):
                if holder and _holder(lock) == holder:
                    lock.ask(lock.fs.rm_file, lock.path)
        elif time.monotonic() - began > 2 * PATIENCE:
            raise InputError(
                f"{target.name} is being changed by another process. Run this again when that "
                "has ended."
            )
        else:
            time.sleep(0.25)


def _renew(lock: Location, owner: str, done: threading.Event) -> None:
    while not done.wait(max(PATIENCE / _RENEWALS, 0.05)):
        with suppress(InputError, OSError):
            if _holder(lock).startswith(owner):
                lock.ask(lock.fs.pipe_file, lock.path, f"{owner} {time.time()}".encode())


def _process() -> str:
    """Return an id of this machine, its boot and its PID namespace, and then this process's id."""
    namespace = Path("/proc/self/ns/pid")
    within = namespace.stat().st_ino if namespace.exists() else 0
    machine = uuid.uuid5(uuid.NAMESPACE_DNS, f"{socket.gethostname()}{psutil.boot_time()}{within}")
    return f"{machine.hex} {os.getpid()}"


def _has_ended(holder: str) -> bool:
    """Return whether the holder of a lock was a process of this machine that is gone."""
    match holder.split():
        case [_, machine, pid, *_] if machine == _process().split()[0] and pid.isdigit():
            return not psutil.pid_exists(int(pid))
    return False


def _holder(lock: Location) -> str:
    try:
        return lock.ask(lock.fs.cat_file, lock.path).decode(errors="replace") or "unknown"
    except FileNotFoundError:
        return ""


def _created(lock: Location, owner: str) -> bool:
    try:
        lock.ask(lock.fs.pipe_file, lock.path, owner.encode(), mode="create")
    except FileExistsError:
        return False
    return True

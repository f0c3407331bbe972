"""The temporary file that holds a copy of some data in another layout.

It has no name, so no other user can open it, and the system removes it when the process ends,
however that happens.
"""

import os
import shutil
import tempfile
import threading
import uuid
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from eigenstream.blocks import Array
from eigenstream.data.readers.raw import read_into
from eigenstream.engine.limiter import this_worker
from eigenstream.engine.progress import raise_if_stopped
from eigenstream.errors import InputError, in_bytes

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

_LOCK = threading.Lock()
_IN_USE: weakref.WeakValueDictionary[str, "Scratch"] = weakref.WeakValueDictionary()
_REMEDY = "Give another folder as options(scratch=) or --scratch, or raise the memory budget."


class Scratch:
    """A file that is made at the first write. Each process that it is sent to has its own."""

    def __init__(self, name: str, folder: str | None, token: str = "", size: int = 0) -> None:
        self.size = size
        """How many bytes are expected, for which the folder must have room."""
        self._name, self._folder, self._token = name, folder, token or uuid.uuid4().hex
        self._file: IO[bytes] | None = None
        self._end, self._lock = 0, threading.Lock()
        self._made: dict[Hashable, Any] = {}
        self._making: dict[Hashable, threading.Lock] = {}
        _IN_USE[self._token] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_this_process, (self._name, self._folder, self._token, self.size)

    @property
    def is_started(self) -> bool:
        return self._file is not None

    def once(self, keys: Sequence[K], make: Callable[[K], T]) -> list[T]:
        """Return `make(key)` for each key, made only once. Threads divide the keys among them."""
        self._open()
        for wait in (False, True):
            for key in keys:
                if key not in self._made:
                    raise_if_stopped()
                    if (lock := self._making.setdefault(key, threading.Lock())).acquire(wait):
                        try:
                            if key not in self._made:
                                self._made[key] = make(key)
                        finally:
                            lock.release()
        return [self._made[key] for key in keys]

    def append(self, values: Array) -> int:
        """Store an array's bytes in row order, and return where they start."""
        assert self._file is not None
        rest = np.ascontiguousarray(values).reshape(-1).view(np.uint8).data
        with self._lock, self._explained():
            start = self._file.seek(self._end)
            self._end += len(rest)
            while len(rest):
                rest = rest[self._file.write(rest) :]
        return start

    def read(self, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        """Return the array that starts at an offset."""
        assert self._file is not None
        values = np.empty(shape, dtype)
        flat = values.reshape(-1).view(np.uint8)
        # A read at an offset needs no lock. Windows has none.
        if not hasattr(os, "preadv") or os.preadv(self._file.fileno(), [flat], offset) < flat.size:  # type: ignore[list-item]
            with self._lock:
                read_into(self._file, offset, flat)
        return values

    def _open(self) -> None:
        with self._lock, self._explained():
            if self._file is not None:
                return
            Path(self._place).mkdir(parents=True, exist_ok=True)
            if (free := shutil.disk_usage(self._place).free) < self.size:
                raise InputError(
                    f"{self._name} is stored so that its rows do not fit the memory budget. To "
                    f"read them takes a temporary copy of {in_bytes(self.size)}, and "
                    f"{self._place} has {in_bytes(free)} free. {_REMEDY}"
                )
            self._file = tempfile.TemporaryFile(buffering=0, prefix="eigenstream-", dir=self._place)  # noqa: SIM115
            weakref.finalize(self, self._file.close)

    @property
    def _place(self) -> str:
        worker = this_worker()
        return self._folder or (worker.local_directory if worker else tempfile.gettempdir())

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"The temporary copy of {self._name} cannot be written in {self._place}: "
                f"{error.strerror or error}. {_REMEDY}"
            ) from error


def _in_this_process(name: str, folder: str | None, token: str, size: int) -> Scratch:
    with _LOCK:
        return _IN_USE.get(token) or Scratch(name, folder, token, size)

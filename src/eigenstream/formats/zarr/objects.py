"""The stored bytes of a Zarr array, from a local folder or any other store."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from zarr.abc.store import OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import LocalStore, MemoryStore, ZipStore

from eigenstream.blocks import Array
from eigenstream.data.readers.raw import read_into
from eigenstream.data.stamp import changed_error
from eigenstream.io.remote import OVERLAP, with_retries

Part = tuple[str, int, int | None]
"""A key, a byte offset (negative from the end) and a length (None for the whole object)."""


@dataclass(frozen=True)
class Watermark:
    """How many chunk files an array had on disk, and when the latest of them was changed.

    One time serves for them all, so a task carries no list. It is a time of the disk's own clock,
    which on a network may differ from this machine's.
    """

    name: str
    files: int
    latest: int
    was_appended_to: Callable[[str, int], bool] | None = field(default=None, compare=False)
    """Tells, from a file's key and its new time, whether it still holds the rows that it did."""

    def check(self, key: str, path: str, status: os.stat_result) -> bool:
        """Refuse a file whose rows have been written since. Return whether it has more rows."""
        if status.st_ctime_ns <= self.latest:
            return False
        # A new mode or link changes neither time. An older file moved here changes the folder's.
        if max(status.st_mtime_ns, Path(path).parent.stat().st_mtime_ns) <= self.latest:
            return False
        if self.was_appended_to and self.was_appended_to(key, status.st_ctime_ns):
            return True
        raise changed_error(self.name)


class Objects:
    """Fetches from an array's folder. One serves one task, since it reuses a buffer."""

    def __init__(self, store: Any, path: str, watermark: Watermark | None = None) -> None:
        self._watermark = watermark
        self._store, self._prefix = store, f"{path}/" if path else ""
        self._root = f"{store.root}/{self._prefix}" if type(store) is LocalStore else None
        self._fs = getattr(store, "fs", None)
        self._buffer: Array = np.empty(0, np.uint8)
        self.met_append = False
        """It has read a file on disk that an append has written again."""

    @property
    def on_disk(self) -> bool:
        return self._root is not None

    @property
    def distant(self) -> bool:
        """Whether a request takes long enough that several should be made at once."""
        return not self.on_disk and type(self._store) not in (MemoryStore, ZipStore)

    def fetch(self, parts: list[Part | None]) -> Iterable[Array | None]:
        """Return each part's bytes, or None if it is absent. Each is valid until the next."""
        if self.on_disk:
            return map(self._read_file, parts)
        if len(parts) < 2 or not self.distant:
            return map(self._request, parts)
        with ThreadPoolExecutor(OVERLAP) as pool:
            return list(pool.map(self._request, parts))

    def whole(self, key: str) -> bytes | None:
        """Return one object, or None if it is absent."""
        (stored,) = self.fetch([(key, 0, None)])
        return None if stored is None else stored.tobytes()

    def change_times(self, keys: Iterable[str]) -> Iterator[int | None]:
        """Yield when each file on disk was last changed, or None if it is absent."""
        for key in keys:
            try:
                yield os.stat(f"{self._root}{key}").st_ctime_ns  # noqa: PTH116
            except (FileNotFoundError, NotADirectoryError):
                yield None

    def keys(self) -> Iterable[str]:
        """Return the keys of all that is stored."""
        if self._root is not None:
            return _files_in(self._root)

        async def listed() -> list[str]:
            return [key[len(self._prefix) :] async for key in self._store.list_prefix(self._prefix)]

        return with_retries(self._fs, lambda: sync(listed()))

    def _read_file(self, part: Part | None) -> Array | None:
        if part is None:
            return None
        key, offset, length = part
        path = f"{self._root}{key}"
        try:
            file = open(path, "rb", buffering=0)  # noqa: SIM115, PTH123
        except FileNotFoundError:
            return None
        try:
            size = file.seek(0, 2)
            length = size if length is None else length
            if length > size:
                raise EOFError(f"{key} is cut short")
            if len(self._buffer) < length:
                self._buffer = np.empty(length + length // 16, np.uint8)
            read_into(file, offset if offset >= 0 else size + offset, self._buffer[:length])
        finally:
            # After the read, to notice a write during it, which also explains any error better.
            with file:
                if self._watermark:
                    self.met_append |= self._watermark.check(key, path, os.fstat(file.fileno()))
        return self._buffer[:length]

    def _request(self, part: Part | None) -> Array | None:
        if part is None:
            return None
        stored = with_retries(self._fs, self._get, self._prefix + part[0], *part[1:])
        if stored is not None and part[2] not in (None, len(stored)):
            raise EOFError(f"{part[0]} is cut short, or the store does not serve byte ranges")
        return stored

    def _get(self, key: str, offset: int, length: int | None) -> Array | None:
        if blocking := getattr(self._fs, "sync_fs", None):
            # Through zarr, a blocking file system would get only a few threads.
            stop = None if length is None or offset < 0 else offset + length
            with suppress(FileNotFoundError):
                data = blocking.cat_file(f"{self._store.path}/{key}", offset or None, stop)
                return np.frombuffer(data, np.uint8)
            return None
        # Given no range, s3fs would first ask for the size, which doubles the requests.
        wanted: Any = OffsetByteRequest(0) if hasattr(self._fs, "max_concurrency") else None
        if length is not None:
            ranged = RangeByteRequest(offset, offset + length)
            wanted = SuffixByteRequest(length) if offset < 0 else ranged
        stored = sync(self._store.get(key, default_buffer_prototype(), wanted))
        return None if stored is None else stored.as_numpy_array().view(np.uint8)


def _files_in(root: str) -> Iterator[str]:
    folders = [""]
    while folders:
        folder = folders.pop()
        with os.scandir(root + folder) as entries:
            for entry in entries:
                if entry.is_dir():
                    folders.append(f"{folder}{entry.name}/")
                elif entry.is_file():
                    yield folder + entry.name

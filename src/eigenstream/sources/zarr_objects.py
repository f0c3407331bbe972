"""The stored bytes of a Zarr array: finding, fetching and counting its chunks.

zarr-python takes any chunk that it does not find for one full of the fill value, even when the
whole store has gone. So every chunk is fetched here, whoever decodes it.
"""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from itertools import accumulate, islice
from typing import Any

import numpy as np
from numcodecs.checksum32 import CRC32C
from zarr.abc.store import OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import LocalStore, MemoryStore, ZipStore

from eigenstream.arrays import Array
from eigenstream.sources.base import reading
from eigenstream.sources.gaps import Gaps
from eigenstream.sources.raw import read_into
from eigenstream.sources.remote import OVERLAP, asked

Index = tuple[int, ...]
Part = tuple[str, int, int | None]
"""A key, a byte offset (negative from the end) and a length (None for the whole object)."""

_ABSENT = 2**64 - 1
_MOST_PROBES = 10_000


def setting(step: dict[str, Any], name: str, default: Any = None) -> Any:
    """Return a setting of a v3 codec, which zarr-python gives as text or as an enum."""
    value = step.get("configuration", {}).get(name, default)
    return getattr(value, "value", value)


class Objects:
    """Fetches from an array's folder. One serves one task, since it reuses a buffer."""

    def __init__(self, store: Any, path: str) -> None:
        self._store, self._prefix = store, f"{path}/" if path else ""
        self._root = f"{store.root}/{self._prefix}" if type(store) is LocalStore else None
        self._fs = getattr(store, "fs", None)
        self._buffer: Array = np.empty(0, np.uint8)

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

    def keys(self) -> Iterable[str]:
        """Return the keys of all that is stored."""
        if self._root is not None:
            return _files_in(self._root)

        async def listed() -> list[str]:
            return [key[len(self._prefix) :] async for key in self._store.list_prefix(self._prefix)]

        return asked(self._fs, lambda: sync(listed()))

    def _read_file(self, part: Part | None) -> Array | None:
        if part is None:
            return None
        key, offset, length = part
        try:
            file = open(f"{self._root}{key}", "rb", buffering=0)  # noqa: SIM115, PTH123
        except FileNotFoundError:
            return None
        with file:
            size = file.seek(0, 2)
            length = size if length is None else length
            if length > size:
                raise EOFError(f"{key} is cut short")
            if len(self._buffer) < length:
                self._buffer = np.empty(length + length // 16, np.uint8)
            read_into(file, offset if offset >= 0 else size + offset, self._buffer[:length])
        return self._buffer[:length]

    def _request(self, part: Part | None) -> Array | None:
        if part is None:
            return None
        stored = asked(self._fs, self._get, self._prefix + part[0], *part[1:])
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


class Chunks:
    """Where each chunk of an array is stored: in an object of its own, or within a shard."""

    def __init__(self, array: Any) -> None:
        self.array, meta = array, array.metadata.to_dict()
        self.marker = ".zarray" if meta["zarr_format"] == 2 else "zarr.json"
        self.meta = meta
        """The metadata of an array that has these chunks and no shards."""
        self.per_shard: Index | None = None
        self.gaps: Gaps | None = None
        """What the latest `survey` found, if it could tell."""
        self.edges: list[int] | None = None
        """The first row of each band, and the row count, if chunks vary in size."""
        if meta.get("chunk_grid", {"name": "regular"})["name"] != "regular":
            self.edges = [0, *accumulate(array.write_chunk_sizes[0])]
            self.counts = tuple(map(len, array.write_chunk_sizes))
            self.band_rows = max(array.write_chunk_sizes[0], default=1)
            return
        self.shape: Index = array.shards or array.chunks
        if array.shards:
            self._open_shards(meta["codecs"][0])
        self.counts = tuple(
            -(-n // max(c, 1)) for n, c in zip(array.shape, self.shape, strict=True)
        )
        self.band_rows = max(self.shape[0], 1)

    def _open_shards(self, step: dict[str, Any]) -> None:
        """Read chunks out of the shards, unless these are so unusual that each is one chunk."""
        index = [
            (it["name"], setting(it, "endian", "little")) for it in setting(step, "index_codecs")
        ]
        if index != [("bytes", "little"), ("crc32c", "little")][: len(index)]:
            return
        self._checked, self._index_first = (
            len(index) == 2,
            setting(step, "index_location") == "start",
        )
        self.per_shard = tuple(s // c for s, c in zip(self.shape, self.array.chunks, strict=True))
        self.shape = self.array.chunks
        grid = {"name": "regular", "configuration": {"chunk_shape": self.shape}}
        self.meta = self.meta | {"chunk_grid": grid, "codecs": setting(step, "codecs")}

    def objects(self) -> Objects:
        return Objects(self.array.store, self.array.path)

    def key(self, index: Index) -> str:
        return self.array.metadata.encode_chunk_key(index)

    def first_row(self, band: int) -> int:
        return self.edges[band] if self.edges else min(band * self.band_rows, self.array.shape[0])

    def fetcher(self) -> Callable[[list[Index]], Iterator[Array | None]]:
        """Return, for one task, a function that yields the stored bytes of chunks, or None."""
        objects, tables = self.objects(), dict[Index, Array | None]()

        def fetch(indexes: list[Index]) -> Iterator[Array | None]:
            parts = self._parts(objects, tables, indexes)
            seen = False
            for index, stored in zip(indexes, objects.fetch(parts), strict=True):
                if stored is None:
                    # A store that is removed or unmounted takes its metadata with it.
                    seen = seen or self.objects().whole(self.marker) is not None
                    if not seen or (self.gaps is not None and index[0] not in self.gaps):
                        raise FileNotFoundError(
                            f"{'a chunk' if seen else 'the array'} has gone since it was opened, "
                            "or cannot be seen from this process"
                        )
                yield stored

        return fetch

    def _parts(
        self, objects: Objects, tables: dict[Index, Array | None], indexes: list[Index]
    ) -> list[Part | None]:
        """Return where chunks are stored. `tables` keeps the shard indexes that are in use."""
        if self.per_shard is None:
            return [(self.key(index), 0, None) for index in indexes]
        places = [tuple(zip(*map(divmod, it, self.per_shard), strict=True)) for it in indexes]
        shards = {shard for shard, _ in places}
        for shard in tables.keys() - shards:
            del tables[shard]
        new = list(shards - tables.keys())
        tables.update(zip(new, map(self._table, self._indexes(objects, new)), strict=True))
        parts: list[Part | None] = []
        for shard, inner in places:
            table = tables[shard]
            offset, length = (_ABSENT, 0) if table is None else table[inner].tolist()
            parts.append(None if offset == _ABSENT else (self.key(shard), offset, length))
        return parts

    def _indexes(self, objects: Objects, shards: list[Index]) -> Iterable[Array | None]:
        size = 16 * math.prod(self.per_shard or ()) + 4 * self._checked
        return objects.fetch(
            [(self.key(it), 0 if self._index_first else -size, size) for it in shards]
        )

    def _table(self, stored: Array | None) -> Array | None:
        """Return the offset and the length of each chunk in a shard."""
        if stored is None:
            return None
        data = CRC32C(location="end").decode(bytes(stored)) if self._checked else bytes(stored)
        return np.frombuffer(data, "<u8").reshape(*self.per_shard or (), 2)

    def survey(self, name: str) -> Gaps | None:
        """Find the absent chunks, so that any other that is absent later is known to be lost."""
        objects = self.objects()
        with reading(name, 0, self.array.shape[0]):
            stored = self._stored(objects)
        if stored is None:
            self.gaps = None
        elif self.per_shard is None:
            self.gaps = Gaps.of(self.counts, ((index[0], 1) for index in stored))
        else:
            self.gaps = Gaps.of(self.counts, self._in_shards(objects, iter(stored), name))
        return self.gaps

    @cached_property
    def _object_counts(self) -> Index:
        per_object = self.per_shard or (1,) * len(self.counts)
        return tuple(-(-n // each) for n, each in zip(self.counts, per_object, strict=True))

    def _stored(self, objects: Objects) -> Iterable[Index] | None:
        """Return the indexes of the objects that are there, or None if the store will not say."""
        counts = self._object_counts
        try:
            keys = set(objects.keys())
        except (PermissionError, NotImplementedError):
            keys = set()
        if self.marker in keys:
            template = re.escape(self.key((7,) * len(counts))).replace("7", "(0|[1-9][0-9]*)")
            found = filter(None, map(re.compile(template).fullmatch, keys))
            indexes = (tuple(map(int, match.groups())) for match in found)
            return (index for index in indexes if all(map(int.__lt__, index, counts)))
        # A web server lists nothing, but can be asked for a byte of each.
        if math.prod(counts) <= _MOST_PROBES:
            every = list(np.ndindex(counts))
            with suppress(PermissionError, EOFError):
                answers = objects.fetch([(self.key(index), 0, 1) for index in every])
                return [index for index, it in zip(every, answers, strict=True) if it is not None]
        return None

    def _in_shards(
        self, objects: Objects, shards: Iterator[Index], name: str
    ) -> Iterator[tuple[int, int]]:
        """Yield bands, and the number of their chunks that each of these shards holds."""
        assert self.per_shard is not None
        per_shard, shards = self.per_shard, iter(sorted(shards))
        while batch := list(islice(shards, 1 if objects.on_disk else OVERLAP)):
            bands = batch[0][0] * per_shard[0], (batch[-1][0] + 1) * per_shard[0]
            with reading(name, *map(self.first_row, bands)):
                tables = list(map(self._table, self._indexes(objects, batch)))
            for shard, table in zip(batch, tables, strict=True):
                if table is not None:
                    corner = np.multiply(shard, per_shard)
                    held = table[(*map(slice, self.counts - corner), 0)] != _ABSENT
                    yield from enumerate(
                        held.reshape(len(held), -1).sum(1).tolist(), int(corner[0])
                    )

"""Finding, fetching and counting the chunks of a Zarr array.

zarr-python takes any chunk that it does not find for one full of the fill value, even when the
whole store has gone. So every chunk is fetched here, whoever decodes it.
"""

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, islice, product, starmap
from typing import Any

import numpy as np
from numcodecs.checksum32 import CRC32C

from eigenstream.blocks import Array
from eigenstream.data.readers.absent_chunks import AbsentChunks
from eigenstream.data.reading import reading
from eigenstream.data.source import Box
from eigenstream.data.stamp import changed_error
from eigenstream.formats.zarr.objects import Objects, Part, Watermark
from eigenstream.io.remote import OVERLAP

Index = tuple[int, ...]
Locate = Callable[[list[Index], bool], list[Part | None]]
"""Says where chunks are stored, if asked after reading the indexes of their shards afresh."""

_ABSENT = 2**64 - 1
_MOST_PROBES = 10_000
_SHARD_TRIES = 8


def setting(step: dict[str, Any], name: str, default: Any = None) -> Any:
    """Return a setting of a v3 codec, which zarr-python gives as text or as an enum."""
    value = step.get("configuration", {}).get(name, default)
    return getattr(value, "value", value)


def _every(counts: Index) -> Iterator[Index]:
    """Yield each index of a grid. `np.ndindex` would first list each axis, even of billions."""
    if len(counts) == 1:
        return zip(range(counts[0]))
    return ((*place, last) for place in _every(counts[:-1]) for last in range(counts[-1]))


class Chunks:
    """Where each chunk of an array is stored: in an object of its own, or within a shard."""

    def __init__(self, array: Any, name: str) -> None:
        self.array, self.name, meta = array, name, array.metadata.to_dict()
        self.marker = ".zarray" if meta["zarr_format"] == 2 else "zarr.json"
        self.meta = meta
        """The metadata of an array that has these chunks and no shards."""
        self.per_shard: Index | None = None
        self.absent: AbsentChunks | None = None
        """What the latest `survey` found, if it could tell."""
        self._watermark: Watermark | None = None
        """The state of the files on disk at the first `survey`, to which every read is held."""
        self.was_appended_to: Callable[[str, int], bool] | None = None
        """For the watermark, if the array may grow."""
        self.edges: list[int] | None = None
        """The first row of each row chunk, and the row count, if chunks vary in size."""
        if meta.get("chunk_grid", {"name": "regular"})["name"] != "regular":
            self.edges = [0, *accumulate(array.write_chunk_sizes[0])]
            self.counts = tuple(map(len, array.write_chunk_sizes))
            self.chunk_rows = max(array.write_chunk_sizes[0], default=1)
            return
        self.shape: Index = array.shards or array.chunks
        if array.shards:
            self._open_shards(meta["codecs"][0])
        self.counts = tuple(
            -(-n // max(c, 1)) for n, c in zip(array.shape, self.shape, strict=True)
        )
        self.chunk_rows = max(self.shape[0], 1)

    def _open_shards(self, step: dict[str, Any]) -> None:
        """Read chunks out of the shards, unless these are so unusual that each is one chunk."""
        index = [
            (item["name"], setting(item, "endian", "little"))
            for item in setting(step, "index_codecs")
        ]
        if index != [("bytes", "little"), ("crc32c", "little")][: len(index)]:
            return
        self._index_has_checksum = len(index) == 2
        self._index_first = setting(step, "index_location") == "start"
        self.per_shard = tuple(s // c for s, c in zip(self.shape, self.array.chunks, strict=True))
        self.shape = self.array.chunks
        grid = {"name": "regular", "configuration": {"chunk_shape": self.shape}}
        self.meta = self.meta | {"chunk_grid": grid, "codecs": setting(step, "codecs")}

    def objects(self) -> Objects:
        return Objects(self.array.store, self.array.path, self._watermark)

    def key(self, index: Index) -> str:
        return self.array.metadata.encode_chunk_key(index)

    def first_row(self, row_chunk: int) -> int:
        if self.edges:
            return self.edges[row_chunk]
        return min(row_chunk * self.chunk_rows, self.array.shape[0])

    @property
    def object_rows(self) -> int:
        """How many rows a stored object holds, be it a chunk or a shard."""
        return self.chunk_rows * (self.per_shard or (1,))[0]

    @cached_property
    def tail_start(self) -> int:
        """The first row of the objects that an append would write again, or else the row count."""
        rows = self.array.shape[0]
        return rows if self.edges else rows - rows % self.object_rows

    def tail_keys(self) -> list[str]:
        if self.tail_start == self.array.shape[0]:
            return []
        row_chunks, *across = self.object_counts
        return [self.key((row_chunks - 1, *at)) for at in product(*map(range, across))]

    def is_before_tail(self, key: str) -> bool:
        """Return whether a key is that of a chunk or shard that no append writes."""
        if (match := self._template.fullmatch(key)) is None:
            return False
        return bool(self.edges) or int(match[1]) < self.tail_start // self.object_rows

    def stored_row_chunks(self) -> int:
        """Return how many row chunks there are up to the last that is stored, if the store says."""
        objects, last = self.objects(), tuple(count - 1 for count in self.counts)
        with reading(self.name, self.first_row(last[0]), self.array.shape[0]):
            (part,) = self._parts(objects, {}, [last])
            with suppress(EOFError):
                if part and next(iter(objects.fetch([(*part[:2], 1)]))) is not None:
                    return self.counts[0]
            if (stored := self._stored(objects)) is None:
                return self.counts[0]
            indexes = list(stored)
        row_chunk = max((index[0] for index in indexes), default=-1)
        if self.per_shard is None:
            return row_chunk + 1
        shards = self._in_shards(objects, [index for index in indexes if index[0] == row_chunk])
        ends = (corner[0] + held.nonzero()[0].max(initial=-1) + 1 for corner, held in shards)
        return int(max(ends, default=0))

    def fetcher(
        self, skip: int = 0, length: int | None = None
    ) -> Callable[[list[Index]], Iterator[Array | None]]:
        """Return, for one task, a function that yields the stored bytes of chunks, or None.

        With a `length`, it yields only so many bytes of each, after `skip` others.
        """
        objects, tables = self.objects(), dict[Index, Array | None]()

        def locate(indexes: list[Index], afresh: bool) -> list[Part | None]:
            if afresh:
                tables.clear()
            parts = self._parts(objects, tables, indexes)
            if length is None:
                return parts
            return [part and (part[0], part[1] + skip, length) for part in parts]

        def fetch(indexes: list[Index]) -> Iterator[Array | None]:
            seen = False
            for index, stored in zip(indexes, self._fetch(objects, locate, indexes), strict=True):
                if stored is None:
                    # A store that is removed or unmounted takes its metadata with it.
                    seen = seen or self._has_metadata()
                    if not seen or (self.absent is not None and index[0] not in self.absent):
                        raise FileNotFoundError(
                            f"{'a chunk' if seen else 'the array'} has gone since it was opened, "
                            "or cannot be seen from this process"
                        )
                yield stored

        return fetch

    def _has_metadata(self) -> bool:
        # Without the watermark, which is of the chunks: the metadata may well be newer.
        return Objects(self.array.store, self.array.path).whole(self.marker) is not None

    def _fetch(
        self, objects: Objects, locate: Locate, indexes: list[Index]
    ) -> Iterator[Array | None]:
        if objects.distant and any(map(self._may_move, indexes)):
            yield from self._while_still(objects, locate, indexes)
            return
        for index, stored in zip(indexes, objects.fetch(locate(indexes, False)), strict=True):
            if objects.met_append and self._may_move(index):
                yield from self._while_still(objects, locate, [index])
            else:
                yield stored

    def _may_move(self, index: Index) -> bool:
        """Return whether a chunk is in a shard that an append would lay out afresh."""
        return self.per_shard is not None and index[0] * self.chunk_rows >= self.tail_start

    def _while_still(
        self, objects: Objects, locate: Locate, indexes: list[Index]
    ) -> list[Array | None]:
        """Return chunks that lay at the same place in their shards before and after the read."""
        parts = locate(indexes, False)
        for _ in range(_SHARD_TRIES):
            found = [None if stored is None else stored.copy() for stored in objects.fetch(parts)]
            before, parts = parts, locate(indexes, True)
            if parts == before:
                return found
        raise changed_error(self.name)

    def _parts(
        self, objects: Objects, tables: dict[Index, Array | None], indexes: list[Index]
    ) -> list[Part | None]:
        """Return where chunks are stored. `tables` keeps the shard indexes that are in use."""
        if self.per_shard is None:
            return [(self.key(index), 0, None) for index in indexes]
        places = [tuple(zip(*map(divmod, index, self.per_shard), strict=True)) for index in indexes]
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
        size = 16 * math.prod(self.per_shard or ()) + (4 if self._index_has_checksum else 0)
        return objects.fetch(
            [(self.key(shard), 0 if self._index_first else -size, size) for shard in shards]
        )

    def _table(self, stored: Array | None) -> Array | None:
        """Return the offset and the length of each chunk in a shard."""
        if stored is None:
            return None
        data: Any = bytes(stored)
        if self._index_has_checksum:
            data = CRC32C(location="end").decode(data)
        return np.frombuffer(data, "<u8").reshape(*self.per_shard or (), 2)

    def check(self, box: Box) -> None:
        """Refuse a box that zarr-python has read, if its files on disk have been written since."""
        if self._watermark is None:
            return
        if self.edges:
            ranges = [
                range(bisect_right(edges, part.start) - 1, bisect_left(edges, part.stop))
                for edges, part in zip(self._all_edges, box, strict=True)
            ]
        else:
            sizes = zip(box, self.array.shards or self.shape, strict=True)
            ranges = [range(part.start // size, -(-part.stop // size)) for part, size in sizes]
        list(self.objects().fetch([(self.key(index), 0, 0) for index in product(*ranges)]))

    def is_current(self) -> bool:
        """Return whether the files on disk are as they were surveyed, if they have been."""
        if self._watermark is None:
            return True
        with suppress(OSError):
            return self._on_disk() == self._watermark
        return False

    def survey(self) -> AbsentChunks | None:
        """Find the absent chunks, so that any other that is absent later is known to be lost."""
        objects, whole = self.objects(), False
        with reading(self.name, 0, self.array.shape[0]):
            if objects.on_disk:
                now = self._on_disk()
                self._watermark = self._watermark or replace(
                    now, was_appended_to=self.was_appended_to
                )
                whole = now.files == math.prod(self.object_counts)
            stored = _every(self.object_counts) if whole else self._stored(objects)
        if stored is None:
            self.absent = None
        elif self.per_shard is None:
            self.absent = AbsentChunks.of(self.counts, ((index[0], 1) for index in stored))
        else:
            row_chunks = (
                (int(corner[0]) + i, count)
                for corner, held in self._in_shards(objects, stored)
                for i, count in enumerate(held.reshape(len(held), -1).sum(1).tolist())
            )
            self.absent = AbsentChunks.of(self.counts, row_chunks)
        return self.absent

    def stored_boxes(self) -> Iterator[Box]:
        """Return the part of the array that each stored chunk holds."""
        objects = self.objects()
        stored: Iterable[Any] = self._stored(objects) or ()
        if self.per_shard is not None:
            shards = self._in_shards(objects, stored)
            stored = (at for corner, held in shards for at in (corner + np.argwhere(held)).tolist())
        return map(self.box_of, stored)

    def box_of(self, index: Iterable[int]) -> Box:
        """Return the part of the array that a chunk holds."""
        if self.edges:
            ends = zip(index, self._all_edges, strict=True)
            return tuple(slice(edges[i], edges[i + 1]) for i, edges in ends)
        sizes = zip(index, self.shape, self.array.shape, strict=True)
        return tuple(slice(i * size, min((i + 1) * size, n)) for i, size, n in sizes)

    @cached_property
    def _template(self) -> re.Pattern[str]:
        """Matches the key of an object, with a group for each number of its index."""
        pattern = self.key((7,) * len(self.counts))
        return re.compile(re.escape(pattern).replace("7", "(0|[1-9][0-9]*)"))

    @cached_property
    def _all_edges(self) -> list[list[int]]:
        return [[0, *accumulate(sizes)] for sizes in self.array.write_chunk_sizes]

    def _on_disk(self) -> Watermark:
        objects, counts = self.objects(), self.object_counts
        pattern = self.key((7,) * len(counts)).replace("7", "{}")
        # To ask for each file is quicker than to list them, unless some are absent.
        files = latest = 0
        for time in objects.change_times(starmap(pattern.format, _every(counts))):
            if time is None:
                keys = starmap(pattern.format, self._stored(objects) or ())
                times = [time for time in objects.change_times(keys) if time is not None]
                return Watermark(self.name, len(times), max(times, default=0))
            files, latest = files + 1, max(latest, time)
        return Watermark(self.name, files, latest)

    @cached_property
    def object_counts(self) -> Index:
        per_object = self.per_shard or (1,) * len(self.counts)
        return tuple(-(-n // each) for n, each in zip(self.counts, per_object, strict=True))

    def _stored(self, objects: Objects) -> Iterable[Index] | None:
        """Return the indexes of the objects that are there, or None if the store will not say."""
        counts = self.object_counts
        try:
            keys = set(objects.keys())
        except (PermissionError, NotImplementedError):
            keys = set()
        if self.marker in keys:
            # A store that makes its chunks on demand, as tifffile's does, lists none of them.
            first = self.key((0,) * len(counts))
            if first not in keys and objects.whole(first) is not None:
                return None
            found = filter(None, map(self._template.fullmatch, keys))
            indexes = (tuple(map(int, match.groups())) for match in found)
            return (index for index in indexes if all(map(int.__lt__, index, counts)))
        # A web server lists nothing, but can be asked for a byte of each.
        if math.prod(counts) <= _MOST_PROBES:
            every = list(_every(counts))
            with suppress(PermissionError, EOFError):
                answers = objects.fetch([(self.key(index), 0, 1) for index in every])
                return [
                    index for index, item in zip(every, answers, strict=True) if item is not None
                ]
        return None

    def _in_shards(
        self, objects: Objects, shards: Iterable[Index]
    ) -> Iterator[tuple[Array, Array]]:
        """Yield the index of each shard's first chunk, and which of its chunks it holds."""
        assert self.per_shard is not None
        per_shard, shards = self.per_shard, iter(sorted(shards))
        while batch := list(islice(shards, 1 if objects.on_disk else OVERLAP)):
            row_chunks = batch[0][0] * per_shard[0], (batch[-1][0] + 1) * per_shard[0]
            with reading(self.name, *map(self.first_row, row_chunks)):
                tables = list(map(self._table, self._indexes(objects, batch)))
            for shard, table in zip(batch, tables, strict=True):
                if table is not None:
                    corner = np.multiply(shard, per_shard)
                    held = table[..., 0][tuple(map(slice, self.counts - corner))] != _ABSENT
                    yield corner, held

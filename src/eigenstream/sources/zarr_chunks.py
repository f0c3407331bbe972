"""The fast path for Zarr: fetching stored chunks and decoding them with the bare codec.

It covers plain numbers under at most one common compressor, sharded or not. zarr-python, which
is two to six times slower, reads everything else.
"""

import asyncio
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numcodecs.checksum32 import CRC32C
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import LocalStore

from eigenstream.arrays import Array
from eigenstream.sources import codecs
from eigenstream.sources.chunks import ChunkGrid, Slot
from eigenstream.sources.raw import read_into

Part = tuple[str, int, int | None]
"""A key, a byte offset (negative from the end) and a length (None for the whole object)."""

_ABSENT = 2**64 - 1


@dataclass(frozen=True)
class Layout:
    """How the chunks of an array are stored."""

    grid: ChunkGrid
    decode: codecs.Decoder
    per_shard: tuple[int, ...] | None = None
    """The number of chunks along each axis of a shard."""


def layout_of(array: Any) -> Layout | None:
    """Return the layout of an array, or None if the fast path does not cover it."""
    meta, dtype, per_shard = array.metadata.to_dict(), np.dtype(array.dtype), None
    if dtype.kind not in "biuf" or not array.size:
        return None
    if meta["zarr_format"] == 2:
        fortran = meta["order"] == "F" and array.ndim > 1
        names = [codec.codec_id for codec in array.compressors]
        if meta["filters"]:
            return None
    else:
        steps = list(meta["codecs"])
        if meta["chunk_grid"]["name"] != "regular" or meta.get("storage_transformers"):
            return None
        if [step["name"] for step in steps] == ["sharding_indexed"]:
            shard = steps[0]["configuration"]
            index = [(step["name"], _endian(step)) for step in shard["index_codecs"]]
            where = getattr(shard["index_location"], "value", shard["index_location"])
            if index != [("bytes", "<"), ("crc32c", "<")] or where != "end":
                return None
            per_shard = tuple(s // c for s, c in zip(array.shards, array.chunks, strict=True))
            steps = list(shard["codecs"])
        fortran = steps[0]["name"] == "transpose"
        if fortran and tuple(steps.pop(0)["configuration"]["order"]) != (1, 0):
            return None
        if steps[0]["name"] != "bytes":
            return None
        dtype, names = dtype.newbyteorder(_endian(steps[0])), [step["name"] for step in steps[1:]]
    if len(names) > 1 or not set(names) <= set(codecs.BY_NAME) or (fortran and array.ndim != 2):
        return None
    grid = ChunkGrid(array.shape, array.chunks, dtype, fortran)
    return Layout(grid, codecs.BY_NAME[names[0]] if names else codecs.plain, per_shard)


def _endian(step: dict[str, Any]) -> Any:
    endian = step.get("configuration", {}).get("endian")
    return ">" if getattr(endian, "value", endian) == "big" else "<"


class ChunkLoader:
    """Fills slots for one task."""

    def __init__(self, array: Any, layout: Layout) -> None:
        self._array, self._layout = array, layout
        self._prefix = f"{array.path}/" if array.path else ""
        self._root = str(array.store.root) if type(array.store) is LocalStore else None
        self._buffer: Array = np.empty(0, np.uint8)
        self._indexes: dict[tuple[int, ...], Array | None] = {}

    def __call__(self, slots: list[Slot]) -> None:
        parts = [self._part(index) for index, _ in slots]
        stored = map(self._read_file, parts) if self._root else self._fetch(parts)
        for (_, slot), chunk in zip(slots, stored, strict=True):
            if chunk is None:
                slot[...] = self._array.fill_value or 0
            else:
                self._layout.decode(chunk, slot.reshape(-1).view(np.uint8))

    def _key(self, index: tuple[int, ...]) -> str:
        return self._prefix + self._array.metadata.encode_chunk_key(index)

    def _part(self, index: tuple[int, ...]) -> Part | None:
        """Return where a chunk is stored, or None if its shard says that it is not."""
        if self._layout.per_shard is None:
            return self._key(index), 0, None
        shard, inner = zip(*map(divmod, index, self._layout.per_shard), strict=True)
        if shard not in self._indexes:
            self._indexes = {at: it for at, it in self._indexes.items() if at[0] == shard[0]}
            self._indexes[shard] = self._shard_index(shard, self._layout.per_shard)
        entries = self._indexes[shard]
        if entries is None or entries[inner][0] == _ABSENT:
            return None
        return self._key(shard), int(entries[inner][0]), int(entries[inner][1])

    def _shard_index(self, shard: tuple[int, ...], per_shard: tuple[int, ...]) -> Array | None:
        size = 16 * math.prod(per_shard) + 4
        part = (self._key(shard), -size, size)
        stored = self._read_file(part) if self._root else self._fetch([part])[0]
        if stored is None:
            return None
        checked = CRC32C(location="end").decode(bytes(stored))
        return np.frombuffer(checked, "<u8").reshape(*per_shard, 2)

    def _read_file(self, part: Part | None) -> Array | None:
        """Return stored bytes, in a buffer that the next call reuses."""
        if part is None:
            return None
        key, offset, length = part
        try:
            file = Path(f"{self._root}/{key}").open("rb", buffering=0)  # noqa: SIM115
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

    def _fetch(self, parts: list[Part | None]) -> list[Array | None]:
        """Return stored bytes from any store, with the requests overlapping."""

        async def one(part: Part | None) -> Array | None:
            if part is None:
                return None
            key, offset, length = part
            wanted: Any = None
            if length is not None:
                ranged = RangeByteRequest(offset, offset + length)
                wanted = SuffixByteRequest(length) if offset < 0 else ranged
            stored = await self._array.store.get(key, default_buffer_prototype(), wanted)
            return None if stored is None else stored.as_numpy_array().view(np.uint8)

        async def every() -> list[Array | None]:
            return await asyncio.gather(*map(one, parts))

        return sync(every())

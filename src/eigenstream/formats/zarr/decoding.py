"""Decoding the chunks of a Zarr array.

The fast path covers plain numbers under at most one common compressor, which it calls directly.
zarr-python, which is two to six times slower, decodes everything else.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from zarr.core.buffer import default_buffer_prototype
from zarr.storage import MemoryStore, StorePath

from eigenstream.blocks import Array
from eigenstream.data.readers import codecs
from eigenstream.data.readers.chunks import ChunkGrid, Slot
from eigenstream.formats.zarr.chunks import Chunks, Index, setting

Fetch = Callable[[list[Index]], Iterator[Array | None]]


@dataclass(frozen=True)
class FastDecoder:
    """How the fast path decodes the chunks of an array."""

    grid: ChunkGrid
    decode: codecs.Decoder
    fill: Any

    def load(self, fetch: Fetch, slots: list[Slot]) -> None:
        for (_, slot), stored in zip(slots, fetch([index for index, _ in slots]), strict=True):
            if stored is None:
                slot[...] = self.fill
            else:
                self.decode(stored, slot.reshape(-1).view(np.uint8))


def fast_decoder(chunks: Chunks) -> FastDecoder | None:
    """Return the decoder of an array, or None if the fast path does not cover it."""
    array, meta, names = chunks.array, chunks.meta, codec_names(chunks)
    dtype = np.dtype(array.dtype)
    if dtype.kind not in "biuf" or not array.size or chunks.edges:
        return None
    if meta["zarr_format"] == 2:
        fortran = meta["order"] == "F" and array.ndim > 1
        if meta["filters"]:
            return None
    else:
        steps, fortran = meta["codecs"], names[0] == "transpose"
        if fortran and tuple(setting(steps[0], "order")) != (1, 0):
            return None
        if names[fortran] != "bytes":
            return None
        dtype = dtype.newbyteorder(">" if setting(steps[fortran], "endian") == "big" else "<")
        names = names[fortran + 1 :]
    if len(names) > 1 or not set(names) <= set(codecs.BY_NAME) or (fortran and array.ndim != 2):
        return None
    grid = ChunkGrid(array.shape, chunks.shape, dtype, fortran)
    return FastDecoder(
        grid, codecs.BY_NAME[names[0]] if names else codecs.plain, array.fill_value or 0
    )


def codec_names(chunks: Chunks) -> list[str]:
    """Return the codecs that a chunk went through, in order."""
    if chunks.meta["zarr_format"] == 2:
        return [codec.codec_id for codec in (*chunks.array.filters, *chunks.array.compressors)]
    return [step["name"].removeprefix("numcodecs.") for step in chunks.meta["codecs"]]


class PlainDecoder:
    """Hands fetched chunks to zarr-python, in a store that holds nothing else."""

    def __init__(self, chunks: Chunks) -> None:
        self._chunks, self._fetch, self._held = chunks, chunks.fetcher(), dict[str, Any]()
        self._blosc = codec_names(chunks)[-1:] == ["blosc"]
        meta = chunks.meta if chunks.per_shard else chunks.array.metadata
        self._array = zarr.Array(zarr.AsyncArray(meta, StorePath(MemoryStore(self._held))))

    def rows(self, row_chunks: range, start: int, stop: int) -> Array:
        """Return the rows from `start` up to `stop`, which lie in these row chunks."""
        indexes = [
            (row_chunk, *at)
            for row_chunk in row_chunks
            for at in np.ndindex(self._chunks.counts[1:])
        ]
        buffer = default_buffer_prototype().buffer
        for index, stored in zip(indexes, self._fetch(indexes), strict=True):
            if stored is not None:
                self._require_whole(stored)
                self._held[self._chunks.key(index)] = buffer.from_bytes(stored.tobytes())
        block = self._array[start:stop]
        self._held.clear()
        return block

    def _require_whole(self, stored: Array) -> None:
        # Blosc would decode past the end of a truncated chunk, and an empty shard reads as absent.
        declared = int.from_bytes(stored[12:16].tobytes(), "little") if self._blosc else len(stored)
        if not len(stored) or declared != len(stored):
            raise EOFError("a chunk is cut short")

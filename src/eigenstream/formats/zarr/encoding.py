"""Making a Zarr array: its settings, and the bytes of its chunks and metadata."""

import json
import math
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import zarr
from zarr.core.buffer import default_buffer_prototype
from zarr.storage import MemoryStore, StorePath

from eigenstream.blocks import Array
from eigenstream.data.reading import in_blocks_of, in_boxes
from eigenstream.formats.zarr.store import ARRAY_METADATA

CHUNK_BYTES = 2**21


def array_options(dtype: np.dtype, version: int) -> dict[str, Any]:
    """Return the arguments of `zarr.create_array` that all results share."""
    zstd = zarr.codecs.ZstdCodec if version == 3 else numcodecs.Zstd
    return {
        "dtype": str if dtype.kind in "OU" else dtype,
        "compressors": zstd(level=1, checksum=True),
        "zarr_format": version,
        # xarray would take a v2 fill value of 0 to mean that every 0 is missing.
        **({"fill_value": None} if version == 2 else {}),
        # With every chunk stored, an absent one is a sure sign of damage.
        "config": {"write_empty_chunks": True},
    }


def strict_json(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return attributes with None for NaN and infinity, which strict readers of JSON refuse."""
    return json.loads(json.dumps(attributes), parse_constant=lambda _: None)


def naming(axes: tuple[str, ...] | None, version: int, **attributes: Any) -> dict[str, Any]:
    """Return the arguments of `zarr.create_array` that name its axes as xarray does."""
    attributes = strict_json(attributes)
    if axes is not None and version == 2:
        attributes["_ARRAY_DIMENSIONS"] = list(axes)
    return {"attributes": attributes, "dimension_names": axes if version == 3 else None}


def write_array(
    folder: Path,
    shape: tuple[int, ...],
    row_axes: int,
    dtype: np.dtype,
    blocks: Iterator[Array],
    version: int,
    **more: Any,
) -> Any:
    """Store and return an array, from blocks that run along its first `row_axes` axes.

    Each chunk is a run of whole rows. `more` are arguments of `zarr.create_array`.
    """
    chunks, room = [max(length, 1) for length in shape], CHUNK_BYTES // max(dtype.itemsize, 1)
    room //= math.prod(chunks[row_axes:])
    for axis in reversed(range(row_axes)):
        chunks[axis], room = max(min(chunks[axis], room), 1), room // chunks[axis]
    options = array_options(dtype, version) | more
    array = zarr.create_array(folder, shape=shape, chunks=tuple(chunks), **options)
    # A write to a part of a chunk would store all of it again.
    whole = in_blocks_of(blocks, math.prod(chunks[:row_axes]))
    for box, values in in_boxes(whole, shape[:row_axes]):
        array[box] = values
    return array


def write_scalar(folder: Path, value: Array, version: int) -> Any:
    array = zarr.create_array(folder, shape=(), **array_options(value.dtype, version))
    array[()] = value
    return array


class ChunkEncoder:
    """Turns rows into the stored objects of an array, be they chunks or shards."""

    def __init__(self, array: Any) -> None:
        self.object_rows, *sizes = array.shards or array.chunks
        row = zip(array.shape[1:], sizes, strict=True)
        self._across = [range(-(-length // max(size, 1))) for length, size in row]
        # zarr-python encodes them, as the only rows of an array in memory.
        self._held: dict[str, Any] = {}
        metadata = array.metadata.update_shape((self.object_rows, *array.shape[1:]))
        path, config = StorePath(MemoryStore(self._held)), {"write_empty_chunks": True}
        self._rows = zarr.Array(zarr.AsyncArray(metadata, path, config))  # type: ignore[call-overload, unused-ignore]

    def first_key(self, row_chunk: int) -> str:
        return self._key(row_chunk, *[0] * len(self._across))

    def objects(self, row_chunk: int, rows: Array) -> Iterator[tuple[str, bytes]]:
        """Yield the key and the bytes of each object that holds these rows."""
        self._rows[: len(rows)] = rows
        for at in product(*self._across):
            yield self._key(row_chunk, *at), self._held.pop(self._key(0, *at)).to_bytes()

    def _key(self, *index: int) -> str:
        return self._rows.metadata.encode_chunk_key(index)


def metadata_objects(metadata: Any) -> dict[str, bytes]:
    """Return the objects that describe an array, with the one that has its shape last."""
    held = metadata.to_buffer_dict(default_buffer_prototype())
    return {key: held[key].to_bytes() for key in ARRAY_METADATA[::-1] if key in held}

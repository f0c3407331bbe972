"""Adding rows to a Zarr array: the chunks first and the shape last, so a kill adds none."""

from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import zarr

from eigenstream.data.reading import in_blocks_of
from eigenstream.data.result import LINEAGE, Result
from eigenstream.errors import InputError
from eigenstream.formats.zarr.arrival import WRITTEN_ROWS
from eigenstream.formats.zarr.chunks import Chunks
from eigenstream.formats.zarr.encoding import ChunkEncoder, metadata_objects, strict_json
from eigenstream.formats.zarr.reader import ZarrSource
from eigenstream.formats.zarr.store import node_at, store_at
from eigenstream.io.atomic import put_metadata
from eigenstream.io.location import Location


def array_at(folder: Location) -> Any:
    """Return the array in a folder, or None if there is none yet."""
    node = node_at(store_at(folder), folder.name, "") if folder.exists() else None
    if isinstance(node, zarr.Group):
        raise InputError(
            f"{folder.name} is a group, and rows are appended to an array. Add the array's name."
        )
    return node


def append_to(array: Any, folder: Location, result: Result) -> None:
    """Add a result's rows to the array in a folder. If that fails, the folder stays as it was."""
    if not array.ndim:
        raise InputError(f"{folder.name} holds a single value, not rows. Write to another path.")
    (dtype, blocks), chunks = result.unmasked(), Chunks(array, folder.name)
    _require_fitting(array, chunks, dtype, result.row_shape)
    length, start = array.shape[0], chunks.tail_start
    if start < length:
        old = ZarrSource(array, folder.name)
        rows = old.read(start, length, length - start)
        blocks = chain((block.reshape(-1, *result.row_shape) for block in rows), blocks)
    blocks = (block.astype(array.dtype, copy=False) for block in blocks)
    encoder, added, tail, stop = ChunkEncoder(array), list[str](), dict[str, bytes](), start
    try:
        for block in in_blocks_of(blocks, chunks.object_rows):
            for key, data in encoder.objects(stop // chunks.object_rows, block):
                if stop < length:
                    # The rows that are there change their file only once all the others are stored.
                    tail[key] = data
                else:
                    added.append(key)
                    put_metadata(folder / key, data, folder.parent)
            stop += len(block)
    except BaseException:
        for key in added:
            with suppress(InputError, OSError):
                folder.ask(folder.fs.rm_file, (folder / key).path)
        raise
    if stop > length:
        for key, data in (tail | _metadata(array, stop, result)).items():
            put_metadata(folder / key, data, folder.parent)


def _require_fitting(array: Any, chunks: Chunks, dtype: np.dtype, shape: tuple[int, ...]) -> None:
    if chunks.edges:
        raise InputError(f"{chunks.name} has chunks of many sizes. Append to another array.")
    stored, dtype = (it if it.isnative else it.newbyteorder() for it in (array.dtype, dtype))
    if array.shape[1:] != shape:
        raise InputError(
            f"{chunks.name} has rows of shape {array.shape[1:]}, and the result has {shape}. "
            "Append a result of the same width, or write to another path."
        )
    if stored != dtype and not (dtype.kind == "U" and stored.kind in "OT"):
        numbers = {stored.kind, dtype.kind} <= set("iuf")
        remedy = f'Pass dtype="{stored}" (--dtype {stored}), or write' if numbers else "Write"
        raise InputError(
            f"{chunks.name} holds {stored}, and the result is {dtype}. {remedy} to another path."
        )


def _metadata(array: Any, length: int, result: Result) -> dict[str, bytes]:
    """Return the objects that describe the longer array."""
    attributes = {name: value for name, value in array.attrs.items() if name != LINEAGE}
    attributes |= strict_json(result.attributes) | {WRITTEN_ROWS: length}
    if result.lineage and result.lineage["rows"] == length:
        attributes[LINEAGE] = result.lineage
    metadata = array.metadata.update_shape((length, *array.shape[1:])).update_attributes(attributes)
    return metadata_objects(metadata)

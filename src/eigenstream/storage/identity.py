"""Telling whether a source holds what it held before, at far less cost than reading it."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from hashlib import blake2b
from typing import Any

import deflate
import numpy as np
import scipy

from eigenstream.data.source import Source
from eigenstream.data.stamp import FileVersion, GrowingArray
from eigenstream.data.views.chain import ChainSource
from eigenstream.records import digest

_BLOCK_BYTES = 2**20
_VERSION_KEYS = ("ETag", "etag", "generation", "LastModified", "last_modified", "mtime", "created")


def identity(source: Source, role: str, may_grow: bool = True) -> dict[str, Any]:
    """Return facts that differ if the rows do. Paths go in only as digests, with no credential.

    If it `may_grow`, they stay the same after an append to a Zarr array.
    """
    local = any("://" not in path for path in source.stamp.paths) and source.name != role
    return {
        "name": os.path.realpath(source.name) if local else source.name,
        "shape": (source.n_rows if source.info.counted else None, *map(int, source.row_shape)),
        "type": str(source.dtype),
        "list of columns": source.feature_names,
        "Dask name": ", ".join(array.name for array in source.info.lazy),
        "stamp": contents(source, may_grow=may_grow),
        "options": dict(source.stamp.options),
    }


def contents(
    source: Source, listed: Callable[[FileVersion], bool] = bool, may_grow: bool = False
) -> str:
    """Return a digest of the values if they are in memory, and else of the files' sizes and times.

    Where the files say too little, as for a slice of a memmap, the first rows are read too. Only
    the `listed` files are looked at.
    """
    if isinstance(source, ChainSource):
        return digest([identity(part, "", may_grow) for part in source.parts])
    arrays = {array.url: array for array in source.stamp.arrays if may_grow}
    files = [
        _unordered(_versions(file, arrays.get(file.url))) if listed(file) else 0
        for file in source.stamp.files
    ]
    if source.info.in_memory and not files:
        return digest(_checksum(source, source.n_rows))
    unsure = source.info.in_memory or source.info.lazy or not (files and all(files))
    rows = min(source.n_rows if source.info.in_memory else source.boundary(1), 64)
    first = _checksum(source, rows) if unsure and source.info.counted else None
    return digest([list(source.stamp.paths), files, first])


def _unordered(files: Iterable[tuple[Any, ...]]) -> int:
    """Return a checksum of a listing of any length, in any order."""
    return sum(int.from_bytes(blake2b(repr(file).encode()).digest()) for file in files)


def _versions(file: FileVersion, array: GrowingArray | None) -> Iterator[tuple[Any, ...]]:
    """Yield what tells of a change at a path, or nothing if its files cannot be listed."""
    if array is None:
        yield from _files_at(file)
        return
    folder, listed = file.location.path if "://" in file.url else file.url, False
    for facts in _files_at(file):
        listed = True
        if array.is_settled(facts[0][len(folder) + 1 :].replace(os.sep, "/")):
            yield facts
    if listed:
        yield (array.unsettled(),)


def _files_at(file: FileVersion) -> Iterator[tuple[Any, ...]]:
    """Yield the name, size and version of each file at a path, or nothing if they cannot be had."""
    with suppress(OSError):
        if "://" not in file.url:
            yield from _local_files(file.url)
        else:
            place = file.location
            for name, facts in place.ask(place.fs.find, place.path, detail=True).items():
                version = next((facts[key] for key in _VERSION_KEYS if key in facts), None)
                yield name, facts.get("size"), str(version)


def _local_files(path: str) -> Iterator[tuple[Any, ...]]:
    status = os.stat(path)  # noqa: PTH116
    if not stat.S_ISDIR(status.st_mode):
        yield path, status.st_size, status.st_mtime_ns
        return
    with os.scandir(path) as entries:
        for entry in entries:
            yield from _local_files(entry.path)


def _checksum(source: Source, stop: int) -> int:
    total = 0
    for block in source.read(0, stop, max(_BLOCK_BYTES // max(source.info.row_bytes, 1), 64)):
        for part in _bytes_of(block):
            total = deflate.crc32(part, total)
    return total


def _bytes_of(block: Any) -> list[Any]:
    if scipy.sparse.issparse(block):
        parts = [block.data, block.indices, block.indptr]
    elif block.dtype.kind in "OT":
        return [repr(block.tolist()).encode()]
    else:
        parts = [np.ma.getdata(block), np.ma.getmask(block)]
    return [np.ravel(part, "K").view(np.uint8) for part in parts]

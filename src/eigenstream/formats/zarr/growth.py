"""Telling an append to a Zarr array from a change to the rows that it had.

An append writes the metadata, and also the *tail*: the last row of chunks or shards, if the rows
end inside it. So the metadata is judged by what it says, and the tail by its values.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import deflate
import numpy as np
import zarr

from eigenstream.blocks import Array
from eigenstream.data.labelled.decoding import ENCODING, NODATA
from eigenstream.data.source import Box
from eigenstream.data.stamp import Stamp, terms_for
from eigenstream.errors import InputError
from eigenstream.formats.zarr.chunks import Chunks
from eigenstream.formats.zarr.store import node_at
from eigenstream.io.location import Location
from eigenstream.records import digest

# The tail is read once more than the other rows, so of a large one only a sample is.
_TAIL_BYTES, _TAIL_SHARE, _TAIL_CHUNKS = 2**23, 64, 8


def key_of(folder: Location) -> str:
    """Return what stands for an array in a checkpoint, which holds no path."""
    return digest(folder.url)


class Growth:
    """The rows that an array in a folder had when it was opened."""

    def __init__(
        self, folder: Location, chunks: Chunks, read: Callable[[Box], Array], declared: int
    ) -> None:
        """`read` refuses no change. The metadata `declared` at least the rows that are taken."""
        self._folder, self._chunks, self._read = folder, chunks, read
        self.url, self.key, self.length = folder.url, key_of(folder), int(chunks.array.shape[0])
        self._terms, self._whole = terms_for(self.key), declared == self.length
        self._first = chunks.key((0,) * chunks.array.ndim)
        self._first_version = Stamp.of(folder / self._first).files[0]
        self._starts_in_tail = chunks.tail_start == 0 < self.length
        self._tail: list[int] | None = None
        """The checksums of the tail, once a job has begun."""
        self._checked: dict[str, int | None] = {}
        """When each file of the tail had last changed, when it was last found intact."""

    def stamp(self) -> Stamp:
        """Return the stamp of the array.

        The metadata says how all the chunks are decoded. On a disk each chunk is checked as it is
        read, and the first is watched too, for arrays that another library reads.
        """
        v2 = self._chunks.array.metadata.zarr_format == 2
        keys = [".zarray", ".zattrs"] if v2 else ["zarr.json"]
        metadata = Stamp.of(*(self._folder / key for key in keys)).files
        markers = [replace(file, harmless=self._only_grown) for file in metadata]
        if self._folder.is_local:
            markers.append(replace(self._first_version, harmless=self._only_grown))
        stamp = Stamp.of(self._folder, versioned=False).watching(Stamp(markers=tuple(markers)))
        return replace(stamp, arrays=(self,))

    def begin(self) -> None:
        """Note the values of the tail, before a job reads them."""
        if self._tail is None and (self._folder.is_local or self._starts_in_tail):
            self._tail = self._checksums()

    def is_current(self) -> bool:
        return self._whole and self._terms == terms_for(self.key) and self._chunks.is_current()

    def is_settled(self, key: str) -> bool:
        return self._chunks.is_before_tail(key)

    def unsettled(self) -> str:
        return digest([_decoding(self._chunks.array), self._checksums()])

    def was_appended_to(self, key: str, changed: int) -> bool:
        """Return whether a file on disk that was `changed` still holds the rows that it did."""
        if self._checked.get(key) == changed:
            return True
        keys = self._chunks.tail_keys()
        times = dict(zip(keys, self._chunks.objects().change_times(keys), strict=True))
        if intact := key in times and self._tail_is_intact():
            self._checked = times
        return intact

    def _only_grown(self) -> bool:
        now = self._array_now()
        if now is None or now.shape[0] < self.length:
            return False
        if _decoding(now) != _decoding(self._chunks.array):
            return False
        if self._first_version.is_current():
            return True
        if self._starts_in_tail and self._chunks.objects().on_disk:
            (changed,) = self._chunks.objects().change_times([self._first])
            return changed is not None and self.was_appended_to(self._first, changed)
        return self._starts_in_tail and self._tail_is_intact()

    def _tail_is_intact(self) -> bool:
        if self._tail is not None and self._tail != self._checksums():
            return False
        if self._tail is not None and self._boxes()[1]:
            return True
        now = self._array_now()
        return now is not None and now.shape[0] > self.length

    def _array_now(self) -> Any:
        array = self._chunks.array
        node = node_at(array.store, self._chunks.name, array.path)
        return node if isinstance(node, zarr.Array) and node.ndim else None

    def _checksums(self) -> list[int] | None:
        # A chunk that cannot be read is for the job itself to report.
        with suppress(InputError):
            return [_checksum(self._read(box)) for box in self._boxes()[0]]
        return None

    def _boxes(self) -> tuple[list[Box], bool]:
        """Return the parts of the tail that are compared, and whether they are all of it."""
        chunks, array = self._chunks, self._chunks.array
        start, shape = chunks.tail_start, array.shape
        if start == self.length or not math.prod(shape):
            return [], True
        room = max(_TAIL_BYTES // array.dtype.itemsize, math.prod(shape) // _TAIL_SHARE)
        decoded = max(self.length - start, chunks.chunk_rows) * math.prod(shape[1:])
        if decoded <= min(room, _TAIL_BYTES):
            return [(slice(start, self.length), *(slice(0, n) for n in shape[1:]))], True
        total = math.prod(chunks.counts)
        first = start // chunks.chunk_rows * math.prod(chunks.counts[1:])
        count = min(room // math.prod(chunks.shape), _TAIL_CHUNKS, total - first)
        numbers = np.linspace(total - 1, first, count).round().astype(np.intp)
        indexes = np.transpose(np.unravel_index(numbers, chunks.counts)).tolist()
        return [chunks.box_of(index) for index in indexes], count == total - first


def _decoding(array: Any) -> str:
    """Return all that the metadata says of how rows are stored, and of what their values mean."""
    metadata = array.metadata.to_dict() | {"shape": array.shape[1:], "attributes": None}
    attributes = {name: array.attrs.get(name) for name in (*ENCODING, *NODATA)}
    return repr([sorted(metadata.items()), attributes])


def _checksum(values: Array) -> int:
    if values.dtype.kind in "OT":
        return deflate.crc32(repr(values.tolist()).encode())
    return deflate.crc32(np.ravel(values).view(np.uint8))

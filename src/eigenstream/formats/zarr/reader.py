"""Reading the rows of a Zarr array."""

import copy
import math
import posixpath
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import fsspec
import numpy as np
import zarr
from zarr.storage import FsspecStore, LocalStore, ZipStore

from eigenstream.blocks import Array, Rows
from eigenstream.data.info import Info
from eigenstream.data.labelled.opening import only_member
from eigenstream.data.readers import codecs
from eigenstream.data.readers.absent_chunks import Chunked
from eigenstream.data.readers.chunks import Slot
from eigenstream.data.reading import block_ranges, reading, whole_chunks
from eigenstream.data.request import Request, no_such
from eigenstream.data.source import Box, Source
from eigenstream.data.stamp import Stamp, terms_for
from eigenstream.data.views.rows import chosen_rows
from eigenstream.errors import InputError
from eigenstream.formats.zarr.arrival import Arrival
from eigenstream.formats.zarr.chunks import Chunks
from eigenstream.formats.zarr.decoding import FastDecoder, PlainDecoder, codec_names, fast_decoder
from eigenstream.formats.zarr.growth import Growth, key_of
from eigenstream.formats.zarr.store import Multiscale, arrays_in, node_at
from eigenstream.io.location import Location
from eigenstream.io.remote import OVERLAP, redacted

# The most that is fetched at once only so that requests overlap.
_OVERLAP_BYTES = 2**23


class ZarrSource(Chunked):
    """An array, decoded by the fast path if that covers it and by zarr-python if not."""

    def __init__(self, array: Any, name: str, most: int | None = None) -> None:
        """Of an array that has more than `most` rows, the rest are left out."""
        if not array.ndim:
            raise InputError(f"{name} holds a single value, not rows.")
        self.location = location = _location_of(array.store, array.path)
        """The array's folder, or its zip file. None for a store that fsspec does not reach."""
        self.declared = array.shape[0]
        """The rows that its metadata counts."""
        self._unwritten, self._growth = False, None
        zipped = isinstance(array.store, ZipStore) or hasattr(_file_system(array.store), "of")
        resumed = None if location is None or zipped else terms_for(key_of(location))[0]
        array = _shortened(array, min(n for n in (self.declared, resumed, most) if n is not None))
        self.array, self._chunks = array, Chunks(array, name)
        if "pickle" in codec_names(self._chunks):
            raise InputError(f"{name} is pickled, and to read it could run code. Store numbers.")

        self.fast, objects = fast_decoder(self._chunks), self._chunks.objects()
        self._distant = objects.distant
        in_place = bool(self.fast and not self.fast.grid.fortran and not objects.distant)
        uncompressed = self.fast is not None and self.fast.decode is codecs.plain
        rows = array.shape[0]
        self.info = Info(
            name,
            rows,
            array.shape[1:],
            np.dtype(array.dtype),
            # A ZipStore that was opened for writing empties its file when it is unpickled.
            local=location is None or location.in_process or isinstance(array.store, ZipStore),
            folder=None if location is None or array.path else location.parent,
            chunk_rows=self._chunks.chunk_rows,
            chunks=None if self._chunks.edges else array.chunks,
            in_place=in_place,
            sliceable=uncompressed and in_place and objects.on_disk,
        )
        if location is not None and zipped:
            self.stamp = Stamp.of(location, live=not array.store.read_only)
        elif location is not None:
            read = partial(_box, name, self.fast, copy.copy(self._chunks), self.info.sliceable)
            self._growth = Growth(location, self._chunks, read, self.declared)
            self._chunks.was_appended_to = self._growth.was_appended_to
            self.stamp = self._growth.stamp()

    def arrived(self) -> "ZarrSource":
        """Return a matrix without the last rows, if an append has yet to write them."""
        if self._growth is None or self.location is None or self._chunks.edges:
            return self
        resumed, surely = terms_for(self._growth.key)
        if resumed is not None or not self.n_rows or self.width < 2 or self.dtype.kind not in "iuf":
            return self
        if (rows := Arrival(self.location, self._chunks, self.box).rows(surely)) == self.n_rows:
            return self
        source = ZarrSource(self.array, self.name, rows)
        source._unwritten = True
        return source

    @property
    def is_shortened(self) -> bool:
        """Whether the array's last rows are left out."""
        return self.n_rows < self.declared

    def follow(self, values: Source) -> Source:
        longer = self.n_rows < values.n_rows <= self.declared
        return chosen_rows(values, range(self.n_rows)) if longer else values

    def beside(self, array: Any, name: str) -> "ZarrSource":
        """Return the source of an array along the same rows, less those that are left out here."""
        return ZarrSource(array, name, self.n_rows if array.shape[0] <= self.declared else None)

    def warnings(self) -> list[str]:
        if not self._unwritten:
            return super().warnings()
        return [
            f"{self.name}: rows {self.n_rows:,} to {self.declared - 1:,} are not written yet, and "
            "were left out. If no append is under way, copy or write the data again, or open it "
            'with nodata="none" (--nodata none) to take the fill value as data.',
            *super().warnings(),
        ]

    @classmethod
    def of(cls, array: Any) -> "ZarrSource":
        """Return the source for an open array, whose metadata may be stale and is read again."""
        store, location = array.store, _location_of(array.store, array.path)
        name = "X" if location is None else location.name
        if type(store) is LocalStore:
            store = LocalStore(store.root.resolve(), read_only=True)
        fresh = node_at(store, name, array.path)
        return cls(fresh if isinstance(fresh, zarr.Array) else array, name)

    @cached_property
    def image(self) -> Multiscale | None:
        """The OME-Zarr image of which this array is a level, if its name suggests that it is."""
        group, level = posixpath.split(self.array.path)
        if not re.fullmatch("s?[0-9]+", level):
            return None
        image = Multiscale.of(node_at(self.array.store, self.name, group))
        return image if image and level in image.levels else None

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        rows = self._rows_at_once(block_rows)
        if self.fast is None:
            return self._read_plainly(start, stop, rows)
        load = partial(self.fast.load, self._chunks.fetcher())
        return self.fast.grid.read(self.name, load, start, stop, rows)

    def read_bytes(self, block_rows: int) -> int:
        rows = self._rows_at_once(block_rows)
        if self.fast is None:
            return 5 * whole_chunks(rows, self.info.chunk_rows) * self.info.row_bytes
        grid, on_disk = self.fast.grid, type(self.array.store) is LocalStore
        return grid.read_bytes(rows) * (2 - on_disk) + 2 * grid.chunk_bytes

    def box(self, box: Box) -> Array:
        return _box(self.name, self.fast, self._chunks, self.info.sliceable, box)

    def boundary(self, row: int) -> int:
        if (edges := self._chunks.edges) is None:
            return super().boundary(row)
        return edges[bisect_left(edges, min(row, self.n_rows))]

    def sibling(self, name: str) -> Source:
        if self.array.path:
            inner = posixpath.join(posixpath.dirname(self.array.path), name)
            container = self.name.removesuffix(self.array.path).rstrip("/") or self.name
            found = open_member(self.array.store, container, inner, Request(labels=True))
            return self.beside(found.array, found.name) if self.is_shortened else found
        return super().sibling(name)

    def survey(self) -> tuple[str, Any] | None:
        if self._growth is not None:
            self._growth.begin()
        gaps, fill = self._chunks.survey(), self.array.fill_value
        absent = gaps and gaps.describe(self._chunks.first_row, self.first_axis)
        return (absent, self.dtype.type() if fill is None else fill) if absent else None

    def stored_values(self) -> Iterator[Array]:
        return map(self.box, self._chunks.stored_boxes())

    def _rows_at_once(self, block_rows: int) -> int:
        """Return the rows to read together: from a distant store, enough to overlap requests."""
        if not self._distant:
            return block_rows
        row_chunks = -(-OVERLAP // max(math.prod(self._chunks.counts[1:]), 1))
        rows = min(row_chunks * self.info.chunk_rows, _OVERLAP_BYTES // max(self.info.row_bytes, 1))
        return max(block_rows, rows)

    def _read_plainly(self, start: int, stop: int, rows: int) -> Iterator[Rows]:
        decoder = PlainDecoder(self._chunks)
        for row_chunks, low, high in self._batches(start, stop, rows):
            with reading(self.name, low, high):
                block = decoder.rows(row_chunks, low, high)
            yield block.reshape(high - low, self.width)

    def _batches(self, start: int, stop: int, rows: int) -> Iterator[tuple[range, int, int]]:
        """Yield the row chunks that are decoded together, and the rows that are wanted of them."""
        edges, size = self._chunks.edges, self.info.chunk_rows
        if edges is None:
            for low, high in block_ranges(start, stop, whole_chunks(rows, size)):
                yield range(low // size, -(-high // size)), low, high
        elif start < stop:
            for row_chunk in range(bisect_right(edges, start) - 1, bisect_left(edges, stop)):
                low, high = edges[row_chunk], edges[row_chunk + 1]
                yield range(row_chunk, row_chunk + 1), max(low, start), min(high, stop)


def _box(name: str, fast: FastDecoder | None, chunks: Chunks, sliceable: bool, box: Box) -> Array:
    if fast is None or fast.grid.fortran:
        with reading(name, box[0].start, box[0].stop):
            values = chunks.array[box]
        chunks.check(box)
        return values

    def load_part(skip: int, slots: list[Slot]) -> None:
        fast.load(chunks.fetcher(skip, slots[0][1].nbytes), slots)

    load = partial(fast.load, chunks.fetcher())
    return fast.grid.box(name, load, box, load_part if sliceable else None)


def _shortened(array: Any, rows: int) -> Any:
    """Return an array as it would be with only its first rows. Nothing is written."""
    if rows == array.shape[0]:
        return array
    metadata = array.metadata.update_shape((rows, *array.shape[1:]))
    return zarr.Array(zarr.AsyncArray(metadata, array.store_path))


def _file_system(store: Any) -> Any:
    fs = getattr(store, "fs", None)
    return getattr(fs, "sync_fs", fs)


def _location_of(store: Any, inner: str) -> Location | None:
    if isinstance(store, LocalStore):
        return Location.of(store.root.resolve()) / inner
    if isinstance(store, ZipStore):
        return store.path and Location.of(store.path)
    if not isinstance(store, FsspecStore):
        return None
    fs, path = _file_system(store), posixpath.join(store.path, inner).rstrip("/")
    if isinstance(archive := getattr(fs, "of", None), fsspec.core.OpenFile):
        fs, path = archive.fs, archive.path
    elif fs.async_impl:
        # zarr's copy of the file system answers only inside zarr's event loop.
        fs.invalidate_cache()
        blocking = {"asynchronous": False, "use_listings_cache": False}
        fs = type(fs)(*fs.storage_args, **(fs.storage_options | blocking))
    return Location(redacted(fs.unstrip_protocol(path)), path, fs)


def open_member(store: Any, container: str, inner: str, request: Request) -> ZarrSource:
    node = node_at(store, container, inner)
    if node is None:
        raise no_such(container, inner, list(arrays_in(node_at(store, container, ""))))
    name = posixpath.join(container, inner).rstrip("/")
    if isinstance(node, zarr.Group) and (image := Multiscale.of(node)) and image.levels:
        source = open_member(store, container, posixpath.join(inner, image.levels[0]), request)
        source.image = image
        return source
    if isinstance(node, zarr.Group):
        child = only_member(name, arrays_in(node), request)
        node, name = node[child], f"{name}/{child}"
    return ZarrSource(node, name)

"""Writing a result as a Zarr array, which looks like one only when its last chunk is stored.

An object store cannot rename a folder. There, the new chunks go beside the old ones, under keys
with the other separator, and the one write of the metadata turns the old array into the new.
"""

import re
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import zarr
from zarr.storage import MemoryStore

from eigenstream.blocks import Array
from eigenstream.data.reading import in_blocks_of
from eigenstream.data.result import LINEAGE, Result
from eigenstream.errors import InputError
from eigenstream.formats.destination import Chunked, ChunkWriter, not_a_group
from eigenstream.formats.zarr.append import append_to, array_at
from eigenstream.formats.zarr.arrival import WRITTEN_ROWS
from eigenstream.formats.zarr.encoding import (
    CHUNK_BYTES,
    ChunkEncoder,
    array_options,
    metadata_objects,
    naming,
)
from eigenstream.formats.zarr.replacing import (
    changing,
    renew_copies,
    require_new_if_remote,
    staged_folder,
)
from eigenstream.formats.zarr.shaped import axis_names, is_result_group, store_array, store_group
from eigenstream.formats.zarr.store import ARRAY_METADATA, array_metadata, holds_one_array, keys_in
from eigenstream.io.atomic import check_target, exists_already, make_parents, writing
from eigenstream.io.location import Location
from eigenstream.io.remote import OVERLAP

_UPLOADS = 6
_FORM = ("n_rows", "row_shape", "dtype", "masked", "keeps_type")
Axes = Callable[[tuple[int, ...]], tuple[str, ...] | None]
"""Gives the names of an array's axes, if it needs any, once its shape is known."""


class ZarrWriter(Chunked):
    named = grows = True

    def check(self, overwrite: bool) -> None:
        check_target(self.container / self.inner, overwrite, self.inputs, _is_result)
        for group in self._groups:
            with writing(group):
                if "shape" in array_metadata(group):
                    raise not_a_group(group)

    def write(self, result: Result, overwrite: bool) -> None:
        if result.sample_shape is None:
            return super().write(result, overwrite)
        with self._staged(overwrite) as draft:
            if self.inner:
                store_array(result, draft, self._version, self.container / self.inner)
            else:
                store_group(result, draft)
        return None

    def append(self, result: Result) -> None:
        target = self.container / self.inner
        if (array := array_at(target)) is None:
            # Its chunks are sized for the rows to come, and replace any that a kill has left.
            self.write(replace(result, n_rows=None), overwrite=True)
            return
        with writing(target), changing(target, self._groups, self._version):
            append_to(array, target, result)

    def so_far(self) -> tuple[int, Any]:
        array = array_at(self.container / self.inner)
        if array is None or not array.ndim:
            return 0, None
        return array.shape[0], array.attrs.get(LINEAGE)

    @contextmanager
    def chunk_writer(self, result: Result, overwrite: bool) -> Iterator[ChunkWriter]:
        target, groups = self.container / self.inner, self._groups
        with writing(target):
            version = self._version
            axes = partial(axis_names, target, result) if groups else _unnamed
            if not target.is_local:
                if is_result_group(target):
                    require_new_if_remote(target)
                yield from _replace_remotely(result, target, groups, version, overwrite, axes)
                return
            with self._staged(overwrite) as draft:
                separator = "/" if version == 3 else "."
                encoder, folder = _Encoder(result, version, separator), Location.of(draft)
                yield _ChunkWriter(encoder, folder)
                _describe(folder, encoder, axes)

    @contextmanager
    def _staged(self, overwrite: bool) -> Iterator[Path]:
        target = self.container / self.inner
        with writing(target), changing(target, self._groups, self._version) as withdraw:

            def before_swap() -> None:
                if target.exists():
                    # Another program may have put something into the folder meanwhile.
                    self.check(overwrite)
                    withdraw()

            with staged_folder(target, overwrite, before_swap) as draft:
                yield draft

    @property
    def _version(self) -> int:
        return 2 if any((group / ".zgroup").exists() for group in self._groups) else 3

    @property
    def _groups(self) -> list[Location]:
        """The folders that must be groups to hold the name, innermost first."""
        names = self.inner.split("/") if self.inner else []
        return [self.container / "/".join(names[:depth]) for depth in reversed(range(len(names)))]


def _is_result(folder: Location) -> bool:
    return is_result_group(folder) or holds_one_array(folder)


class _ChunkWriter:
    def __init__(self, encoder: "_Encoder", folder: Location) -> None:
        self._encoder, self._folder, result = encoder, folder, encoder.result
        self.chunk_rows = encoder.chunk_rows
        self.local_folder = folder.parent.path if folder.is_local else None
        form = {name: getattr(result, name) for name in _FORM}
        self.put: Callable[..., None] = partial(_put_rows, folder, form, encoder.layout)

    def store_here(self) -> None:
        with ThreadPoolExecutor(_UPLOADS) as pool:
            pending: deque[Future[None]] = deque()
            for key, data in self._encoder.chunks():
                if len(pending) == (1 if self._folder.is_local else _UPLOADS):
                    pending.popleft().result()
                pending.append(pool.submit(_put, self._folder / key, data))
            for upload in pending:
                upload.result()

    def require_stored(self) -> None:
        encoder = self._encoder
        encoder.rows = encoder.result.n_rows or 0
        keys = map(encoder.key, range(-(-encoder.rows // self.chunk_rows)))
        if not set(keys_in(self._folder)).issuperset(keys):
            raise InputError(
                f"Chunks that the workers wrote to {self._folder.name} are not there. Give the "
                "workers the same store as this process, with the same endpoint."
            )


class _Encoder:
    """Turns a result into the objects of a new Zarr array."""

    def __init__(self, result: Result, version: int, separator: str) -> None:
        self.result, self.layout = result, (version, separator)
        dtype, self._blocks = result.unmasked()
        self.chunk_rows, self.rows = result.rows_per_chunk(CHUNK_BYTES), 0
        keys = {"name": "default" if version == 3 else "v2", "separator": separator}
        self._options = array_options(dtype, version) | {
            "chunks": (self.chunk_rows, *(max(length, 1) for length in result.row_shape)),
            "chunk_key_encoding": keys,
        }
        self._chunks = ChunkEncoder(self._array(self.chunk_rows))
        self.key = self._chunks.first_key

    def chunks(self, first_row: int = 0) -> Iterator[tuple[str, bytes]]:
        blocks = in_blocks_of(self._blocks, self.chunk_rows)
        for row_chunk, block in enumerate(blocks, first_row // self.chunk_rows):
            self.rows += len(block)
            yield from self._chunks.objects(row_chunk, block)

    def metadata(self, axes: Axes) -> dict[str, bytes]:
        """Return the objects that describe the rows so far."""
        attributes = self.result.attributes | {WRITTEN_ROWS: self.rows}
        if self.result.lineage:
            attributes[LINEAGE] = self.result.lineage
        names = axes((self.rows, *self.result.row_shape))
        array = self._array(self.rows, **naming(names, self.layout[0], **attributes))
        return metadata_objects(array.metadata)

    def _array(self, rows: int, **more: Any) -> Any:
        shape = (rows, *self.result.row_shape)
        return zarr.create_array(MemoryStore(), shape=shape, **self._options, **more)


def _put(place: Location, data: bytes) -> None:
    make_parents(place)
    place.ask(place.fs.pipe_file, place.path, data)


def _put_rows(
    folder: Location, form: Any, layout: tuple[int, str], first_row: int, blocks: Iterator[Array]
) -> None:
    """Store a run of whole chunks, on a worker."""
    for key, data in _Encoder(Result(blocks, **form), *layout).chunks(first_row):
        _put(folder / key, data)


def _describe(folder: Location, encoder: _Encoder, axes: Axes) -> list[str]:
    """Store the metadata, and return its keys."""
    metadata = encoder.metadata(axes)
    for key, data in metadata.items():
        _put(folder / key, data)
    return list(metadata)


def _unnamed(shape: tuple[int, ...]) -> None:
    return None


def _replace_remotely(
    result: Result,
    target: Location,
    groups: list[Location],
    version: int,
    overwrite: bool,
    axes: Axes,
) -> Iterator[ChunkWriter]:
    old = _first_key(array_metadata(target))
    encoders = (_Encoder(result, version, item) for item in ("/." if version == 3 else "./"))
    encoder = next(
        (encoder for encoder in encoders if encoder.key(0).split("/")[0] != old.split("/")[0]), None
    )
    if encoder is None:
        raise InputError(
            f"{target.name} cannot be replaced safely, since Zarr v2 has one way to name the "
            "chunks of a single column. Remove it first, or write to another name."
        )
    if overwrite:
        # After a kill, a consolidated copy may still point to the chunks that go now.
        _remove_all_but(target, {old, *ARRAY_METADATA}, first=partial(renew_copies, target))
    try:
        yield _ChunkWriter(encoder, target)
    except BaseException:
        with suppress(InputError, OSError):
            if _first_key(array_metadata(target)) == old:
                _remove_all_but(target, {old, *ARRAY_METADATA})
        raise
    if not overwrite and target.is_store():
        raise exists_already(target)
    with changing(target, groups, version):
        described = _describe(target, encoder, axes)
    _remove_all_but(target, {encoder.key(0), *described})


def _first_key(metadata: dict[str, Any]) -> str:
    """Return the key of the first chunk of the array that this metadata describes, if any."""
    default = {"name": "v2", "configuration": {"separator": metadata.get("dimension_separator")}}
    encoding = metadata.get("chunk_key_encoding", default)
    prefix = ["c"] if encoding["name"] == "default" else []
    separator = encoding.get("configuration", {}).get("separator") or ("/" if prefix else ".")
    return separator.join(prefix + ["0"] * len(metadata.get("shape", ())))


def _remove_all_but(
    folder: Location, patterns: set[str], first: Callable[[], None] = lambda: None
) -> None:
    """Remove the files whose names differ from every pattern in more than their numbers."""
    others = [key for key in keys_in(folder) if re.sub("[0-9]+", "0", key) not in patterns]
    if others:
        first()
    # One by one, since fsspec's bulk removal would take brackets in the path for a glob.
    with ThreadPoolExecutor(OVERLAP) as pool:
        list(pool.map(lambda key: folder.ask(folder.fs.rm_file, (folder / key).path), others))

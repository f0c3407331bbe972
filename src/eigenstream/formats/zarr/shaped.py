"""Writing a result over its sample axes: as one array, or as a group that xarray opens."""

import json
import math
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import zarr

from eigenstream.blocks import Array
from eigenstream.data.labelled.joining import grid_mapping
from eigenstream.data.labelled.results import SAMPLES
from eigenstream.data.reading import in_blocks_of, in_boxes
from eigenstream.data.result import Result
from eigenstream.errors import InputError
from eigenstream.formats.dataset import write_dataset
from eigenstream.formats.zarr.axes import axis_names, naming
from eigenstream.formats.zarr.folder import ARRAY_METADATA, array_metadata, keys_in
from eigenstream.io.atomic import make_parents, staged, uploading
from eigenstream.io.location import Location
from eigenstream.io.protection import overlaps
from eigenstream.io.remote import OVERLAP

CHUNK_BYTES = 2**21
_MEMBERS = "eigenstream_arrays"
"""The attribute in which a group that is a result lists its arrays."""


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


def new_array(
    folder: Path, shape: tuple[int, ...], row_axes: int, dtype: np.dtype, version: int, **more: Any
) -> Any:
    """Return an empty array, each of whose chunks is a run of whole rows."""
    chunks, room = [max(length, 1) for length in shape], CHUNK_BYTES // max(dtype.itemsize, 1)
    room //= math.prod(chunks[row_axes:])
    for axis in reversed(range(row_axes)):
        chunks[axis], room = max(min(chunks[axis], room), 1), room // chunks[axis]
    options = array_options(dtype, version) | more
    return zarr.create_array(folder, shape=shape, chunks=tuple(chunks), **options)


def in_chunks(array: Any, row_axes: int, blocks: Iterator[Array]) -> Iterator[Array]:
    """Yield rows a chunk at a time, since a write to a part of a chunk stores all of it again."""
    return in_blocks_of(blocks, math.prod(array.chunks[:row_axes]))


def store_array(result: Result, folder: Path, version: int, target: Location) -> None:
    """Write a result as one array in a new folder, which will become `target` in its group."""
    (dtype, blocks), samples = result.unmasked(), result.sample_shape or ()
    axes = axis_names(target, result, samples + result.row_shape) or ()
    attrs: dict[str, Any] = {SAMPLES: ", ".join(axes[: len(samples)]), **result.attributes}
    at_home = result.like is not None and overlaps(target.parent, result.like.stamp.paths)
    if at_home and len(samples) > 1 and (projection := grid_mapping(result.like)):
        attrs["grid_mapping"] = projection[0]
    described = naming(axes, version, **attrs)
    array = new_array(folder, samples + result.row_shape, len(samples), dtype, version, **described)
    for box, values in in_boxes(in_chunks(array, len(samples), blocks), samples):
        array[box] = values


def store_group(result: Result, folder: Path) -> None:
    """Write a result, its coordinates and its model's maps as a group in a new folder."""
    group = _Group(folder)
    write_dataset(result, group)
    zarr.create_group(folder, attributes={_MEMBERS: group.members})
    with warnings.catch_warnings(action="ignore"):
        zarr.consolidate_metadata(folder)


def is_result_group(folder: Location) -> bool:
    """Return whether a folder is a group that `store_group` wrote, with nothing added since."""
    members = array_metadata(folder).get("attributes", {}).get(_MEMBERS)
    return isinstance(members, list) and set(folder.children()) <= {*members, "zarr.json"}


class _Group:
    least_float = np.dtype(np.float16)

    def __init__(self, folder: Path) -> None:
        self._folder, self.members = folder, list[str]()

    def add_axis(self, name: str, length: int | None) -> None:
        """Do nothing: a Zarr array names its own axes."""

    def add_scalar(self, name: str, attrs: dict[str, Any]) -> None:
        self.members.append(name)
        options = array_options(np.dtype("i4"), 3)
        array = zarr.create_array(self._folder / name, shape=(), **options)
        array[()] = 0
        array.attrs.update(_plain(attrs))

    def add_variable(
        self,
        name: str,
        sizes: dict[str, Any],
        row_axes: int,
        dtype: np.dtype,
        blocks: Iterator[Array],
        attrs: dict[str, Any],
    ) -> None:
        self.members.append(name)
        shape = tuple(sizes.values())
        array = new_array(
            self._folder / name, shape, row_axes, dtype, 3, dimension_names=list(sizes)
        )
        for box, values in in_boxes(in_chunks(array, row_axes, blocks), shape[:row_axes]):
            array[box] = values
        array.attrs.update(_plain(attrs))


def _plain(attrs: dict[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(attrs, default=lambda value: np.asarray(value).tolist()))


@contextmanager
def staged_folder(
    target: Location, overwrite: bool, before_swap: Callable[[], None] = lambda: None
) -> Iterator[Path]:
    """Yield a local path to make an array or group at, which then takes the target's place.

    An object store has no swap: there, the target must be new.
    """
    if target.is_local:
        with staged(target, overwrite, before_swap) as draft:
            yield draft
        return
    require_new_if_remote(target)
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, "draft")
        yield draft
        require_new_if_remote(target)
        _upload(draft, target)


def require_new_if_remote(target: Location) -> None:
    if not target.is_local and target.is_store():
        raise InputError(
            f"{target.name} cannot be replaced safely by this result, since an object store "
            "cannot rename a folder. Remove it first, or write to another name."
        )


def _upload(draft: Path, target: Location) -> None:
    """Copy a folder, with its own metadata last, so that it opens only when it is whole."""

    def copy(key: str) -> None:
        make_parents(target / key)
        size = (draft / key).stat().st_size
        with (draft / key).open("rb") as file, uploading(target / key, size) as remote:
            shutil.copyfileobj(file, remote)

    keys = keys_in(Location.of(draft))
    last = [key for key in (*ARRAY_METADATA[::-1], ".zgroup") if key in keys]
    try:
        with ThreadPoolExecutor(OVERLAP) as pool:
            list(pool.map(copy, set(keys) - set(last)))
        for key in last:
            copy(key)
    except BaseException:
        with suppress(InputError, OSError):
            for key in set(keys) & set(keys_in(target)):
                target.ask(target.fs.rm_file, (target / key).path)
        raise

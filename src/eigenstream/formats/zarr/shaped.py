"""Writing a result over its sample axes: as one array, or as a group that xarray opens.

xarray opens a group only if every array in it names its axes, so a result beside others does too.
"""

import json
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from eigenstream.data.labelled.joining import grid_mapping, sample_layout
from eigenstream.data.labelled.results import SAMPLES, free_name
from eigenstream.data.result import Result
from eigenstream.errors import InputError
from eigenstream.formats.dataset import NewVariable, write_dataset
from eigenstream.formats.zarr.encoding import naming, write_array, write_scalar
from eigenstream.formats.zarr.store import array_metadata, node_at, store_at
from eigenstream.io.location import ZARR_MARKERS, Location
from eigenstream.io.protection import overlaps

_MEMBERS = "eigenstream_arrays"
"""The attribute in which a group that is a result lists its arrays."""


def store_array(result: Result, folder: Path, version: int, target: Location) -> None:
    """Write a result as one array in a new folder, which will become `target` in its group."""
    (dtype, blocks), samples = result.unmasked(), result.sample_shape or ()
    axes = axis_names(target, result, samples + result.row_shape) or ()
    attrs: dict[str, Any] = {SAMPLES: ", ".join(axes[: len(samples)]), **result.attributes}
    at_home = result.like is not None and overlaps(target.parent, result.like.stamp.paths)
    if at_home and len(samples) > 1 and (projection := grid_mapping(result.like)):
        attrs["grid_mapping"] = projection[0]
    described = naming(axes, version, **attrs)
    write_array(
        folder, samples + result.row_shape, len(samples), dtype, blocks, version, **described
    )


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
        write_scalar(self._folder / name, np.array(0, "i4"), 3).attrs.update(_plain(attrs))

    def add_variable(self, new: NewVariable) -> None:
        self.members.append(new.name)
        folder, dims = self._folder / new.name, list(new.dims)
        array = write_array(
            folder, new.shape, new.row_axes, new.dtype, new.blocks, 3, dimension_names=dims
        )
        array.attrs.update(_plain(new.attrs))


def _plain(attrs: dict[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(attrs, default=lambda value: np.asarray(value).tolist()))


def axis_names(target: Location, result: Result, shape: tuple[int, ...]) -> tuple[str, ...] | None:
    """Return names that agree with those of the arrays beside a result, or None if they have none.

    An axis is shared only with the input's own store. Elsewhere, the same name and length would
    give the result coordinates that are not its own.
    """
    arrays = _arrays_beside(target)
    lengths = {
        axis: length
        for array in arrays.values()
        for axis, length in zip(_axes_of(array), array.shape, strict=False)
    }
    if not lengths and result.sample_shape is None:
        return None
    like, width = result.like or result.origin, len(result.row_shape)
    at_home = like is not None and overlaps(target.parent, like.stamp.paths)
    sizes = (sample_layout(like) or ({}, {}))[0]
    rows = list(sizes) if len(sizes) == len(shape) - width else ["row"] * (len(shape) - width)
    grid = like.grid if like and like.row_shape == result.row_shape and not result.names else None
    columns = grid.axes if grid else ["component" if result.names else "column"] * width
    names: list[str] = []
    for axis, length in zip((*rows, *columns), shape, strict=True):
        shared = at_home and lengths.get(axis) == length and (axis in sizes or grid is not None)
        taken = {*lengths, *arrays, *names, target.basename}
        own = free_name(f"{target.basename}_{axis}", taken) if axis in taken else axis
        names.append(axis if shared else own)
    return tuple(names)


def _arrays_beside(target: Location) -> dict[str, Any]:
    """Return the other arrays of the group, or none if xarray could not open them as they are."""
    folder, arrays = target.parent, dict[str, Any]()
    # That goes for a store that may not be listed, too.
    with suppress(InputError, PermissionError):
        for name in folder.children() if folder.is_store() else ():
            if name == target.basename or name.startswith(".") or name in ZARR_MARKERS:
                continue
            node = node_at(store_at(folder), folder.name, name)
            if isinstance(node, zarr.Array):
                if node.ndim and not _axes_of(node):
                    return {}
                arrays[name] = node
    return arrays


def _axes_of(array: Any) -> list[str]:
    named = getattr(array.metadata, "dimension_names", None) or ()
    return [axis for axis in named or array.attrs.get("_ARRAY_DIMENSIONS", ()) if axis]

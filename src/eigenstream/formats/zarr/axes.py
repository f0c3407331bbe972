"""Naming the axes of a new array, without which xarray cannot open the group that holds it."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import zarr

from eigenstream.data.labelled.joining import sample_layout
from eigenstream.data.labelled.results import free_name
from eigenstream.data.result import Result
from eigenstream.errors import InputError
from eigenstream.formats.zarr.store import node_at, store_at
from eigenstream.io.location import ZARR_MARKERS, Location
from eigenstream.io.protection import overlaps

Axes = Callable[[tuple[int, ...]], tuple[str, ...] | None]
"""Gives the names of an array's axes, if it needs any, once its shape is known."""


def naming(axes: tuple[str, ...] | None, version: int, **attributes: Any) -> dict[str, Any]:
    """Return the arguments of `zarr.create_array` that name its axes as xarray does."""
    # Strict readers of JSON refuse NaN and Infinity.
    attributes = json.loads(json.dumps(attributes), parse_constant=lambda _: None)
    if axes is not None and version == 2:
        attributes["_ARRAY_DIMENSIONS"] = list(axes)
    return {"attributes": attributes, "dimension_names": axes if version == 3 else None}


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

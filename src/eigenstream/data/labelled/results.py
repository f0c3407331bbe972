"""Results as DataArrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from eigenstream.blocks import Array
from eigenstream.data.request import is_a
from eigenstream.data.result import spare_value
from eigenstream.errors import require
from eigenstream.prepare.grid import Grid

SAMPLES = "eigenstream_samples"
"""The attribute in which a result names its axes that count rows, for whatever reads it next."""


def as_data_array(
    result: Any, names: Sequence[str] | None, like: Any, samples: tuple[str, ...]
) -> Any:
    """Return a result over the sample axes of the DataArray `like`, with their coordinates."""
    encoding = {}
    if isinstance(getattr(result, "_meta", result), np.ma.MaskedArray):
        if result.dtype.kind in "iu":
            # xarray holds integers with gaps as floats, and stores them as this says.
            stored = np.dtype(np.int16) if result.dtype.itemsize == 1 else result.dtype
            encoding = {"dtype": stored, "_FillValue": spare_value(stored)}
        # xarray would drop the mask of a lazy array, and show what is under it.
        lazy = not isinstance(result, np.ndarray)
        meta = _unmasked(result._meta if lazy else result)
        result = result.map_blocks(_unmasked, meta=meta) if lazy else meta
    axes = [dim for name in samples for dim in like.dims if str(dim) == name]
    others = [name for name, coord in like.coords.items() if not set(coord.dims) <= set(axes)]
    coords = like.drop_vars(others).coords
    column = free_name("column" if names is None else "component", [*samples, *coords])
    values = result.reshape(*(like.sizes[dim] for dim in axes), *result.shape[1:])
    dims = (*axes, column)[: values.ndim]
    array = require("xarray", "netcdf").DataArray(values, coords, dims)
    array.name, array.attrs = result_name(names), {SAMPLES: ", ".join(samples)}
    array.encoding = encoding
    return array.assign_coords({column: list(names)}) if names and column in dims else array


def on_grid(result: Any, grid: Grid | None, row_shape: tuple[int, ...]) -> Any:
    """Return a DataArray of flat rows as maps on a grid. Any other result stays as it is."""
    if grid is None or not is_a(result, "xarray", "DataArray"):
        return result
    samples = result.dims[:-1]
    if result.shape[-1] != np.prod(row_shape) or set(samples) & set(grid.axes):
        return result
    values = result.data.reshape(*result.shape[:-1], *row_shape)
    maps = type(result)(values, result.coords, (*samples, *grid.axes), result.name, result.attrs)
    xarray = require("xarray", "netcdf")
    return maps.assign_coords(xarray.decode_cf(xarray.Dataset(coords=grid.coordinates)).coords)


def as_labelled_maps(maps: Array, name: str, components: Sequence[str], grid: Grid) -> Any:
    """Return one map for each component as a DataArray, or as a Dataset if it has several grids."""
    xarray = require("xarray", "netcdf")
    if grid.parts is not None:
        edges = np.cumsum([np.prod(shape, dtype=int) for shape, _ in grid.parts.values()])
        parts = zip(grid.parts.items(), np.split(maps, edges[:-1], axis=1), strict=True)
        return xarray.Dataset(
            {
                key: as_labelled_maps(values.reshape(-1, *shape), name, components, own)
                for (key, (shape, own)), values in parts
            }
        )
    axis = free_name("component", [*grid.axes, *grid.coordinates])
    coords = {
        axis: list(components),
        **xarray.decode_cf(xarray.Dataset(coords=grid.coordinates)).coords,
    }
    return xarray.DataArray(maps, coords, (axis, *grid.axes), name)


def result_name(names: Sequence[str] | None) -> str:
    return "data" if names is None else "label" if tuple(names) == ("label",) else "scores"


def free_name(name: str, taken: Any) -> str:
    """Return the name, with as many underscores after it as make it new."""
    return free_name(f"{name}_", taken) if name in taken else name


def _unmasked(block: Array) -> Array:
    text = block.dtype.kind == "U"
    return np.ma.filled(block if text else block.astype(float), "" if text else np.nan)

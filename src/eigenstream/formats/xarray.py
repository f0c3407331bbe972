"""xarray's DataArrays: in memory, lazily opened or backed by Dask."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from eigenstream.data.dask import as_task_array
from eigenstream.data.labelled.decoding import ENCODING, FILLS, PACKING
from eigenstream.data.labelled.opening import is_dataset, open_variable, side_by_side
from eigenstream.data.labelled.results import as_data_array
from eigenstream.data.labelled.variable import Variable
from eigenstream.data.request import Request, is_a
from eigenstream.data.source import Source
from eigenstream.data.stamp import Stamp
from eigenstream.errors import require
from eigenstream.formats.dask import stored_behind
from eigenstream.formats.netcdf.classic import refuse_truncated
from eigenstream.formats.zarr.store import ARRAY_METADATA
from eigenstream.io.location import Location


def from_object(data: Any, request: Request, name: str) -> Source | None:
    if is_a(data, "xarray", "DataArray"):
        field, arrays = open_variable(XarrayVariable(data, name), request), [data]
    elif not is_a(data, "xarray", "Dataset"):
        return None
    elif several := side_by_side(name, partial(_variable, data, name), request):
        field, arrays = several, [data[key] for key in request.columns or ()]
    else:
        raise is_dataset(name, list(data.data_vars))
    for array in arrays:
        # `data` would load values that are lazy without Dask.
        lazy = as_task_array(array.data) if array.chunks else array.variable._data
        for stored in stored_behind(lazy, request):
            field.doubts += stored.warnings()
    return field


def _variable(dataset: Any, name: str, key: str) -> Variable | None:
    return XarrayVariable(dataset[key], f"{name}/{key}") if key in dataset.variables else None


def unwrapped(result: Any) -> tuple[Any, Source, tuple[str, ...] | None]:
    """Return a DataArray's values with the rows first, its source, and its columns' names."""
    field = open_variable(XarrayVariable(result, "The result"), Request())
    order = field.axis_order
    if not field.info.in_memory and result.chunks is None:
        result = result.chunk(dict.fromkeys(result.dims, -1) | {result.dims[order[0]]: "auto"})
    values = as_task_array(result.data).transpose(order).reshape(field.n_rows, *field.row_shape)
    named = result.name == "label" and not field.row_shape
    return values, field, ("label",) if named else field.feature_names


class XarrayVariable(Variable):
    """A DataArray: in memory, lazily opened or backed by Dask."""

    def __init__(self, array: Any, name: str, coords: Any = None) -> None:
        self.array, self.name = array, name
        self._coords = array.coords if coords is None else coords
        self.values = array.variable if coords is None else _as_numbers(array.variable)
        self.dims, self.shape = tuple(map(str, array.dims)), array.shape
        self.dtype, self.attrs = _numpy_type(self.values), dict(self.values.attrs)
        encoding, path = array.encoding, str(array.encoding.get("source", ""))
        self.lazy = as_task_array(self.values.data) if self.values.chunks else None
        # xarray has no public way to ask whether values are loaded.
        self.in_memory = array.chunks is None and self.values._in_memory
        if not self.in_memory and path and Path(path).exists():
            file = Location.of(path)
            metadata = (file / str(array.name) / key for key in ARRAY_METADATA)
            self.stamp = Stamp.of(file).watching(Stamp.of(*metadata))
        self.local = self.in_memory or not (self.stamp.files or "://" in path)
        if coords is None:
            refuse_truncated(path)
        if not self.in_memory and (chunks := encoding.get("preferred_chunks")):
            self.chunks = tuple(int(np.max(chunks.get(dim, 1))) for dim in array.dims)
        self.is_netcdf = "source" in encoding and "compressors" not in encoding
        encoded = any(key in self.attrs for key in (*PACKING, *FILLS, "_Unsigned"))
        if encoded or self.dtype.kind not in "iuf":
            return
        if "dtype" in encoding:
            stored = {key: encoding[key] for key in ENCODING if encoding.get(key) is not None}
            self.undone = np.dtype(encoding["dtype"]), stored
        else:
            # Arithmetic keeps the attributes, and a field's limits are not those of its anomalies.
            self.attrs = {key: attr for key, attr in self.attrs.items() if key not in ENCODING}

    def reader(self) -> Any:
        return nullcontext(lambda box: self.values[box].values)

    def sibling(self, name: str) -> Variable | None:
        if name not in self.sibling_names():
            return None
        return XarrayVariable(self._coords[name], f"{self.name}/{name}", self._coords)

    def sibling_names(self) -> list[str]:
        # The levels of a stacked axis are coordinates too, and say all that its tuples do.
        stacked = [name for name, index in self._coords.indexes.items() if index.nlevels > 1]
        stacked = [name for name in stacked if name in self._coords.dims]
        return [name for name in self._coords if isinstance(name, str) and name not in stacked]

    def in_own_form(
        self, result: Any, names: Sequence[str] | None, samples: tuple[str, ...]
    ) -> Any:
        return as_data_array(result, names, like=self.array, samples=samples)

    def _auxiliary(self) -> list[str]:
        return [name for name in self.sibling_names() if name not in self.dims]


def _as_numbers(variable: Any) -> Any:
    """Return a coordinate with any dates or durations as a file holds them: numbers and units."""
    if variable.dtype.kind not in "MmO" or not variable.size:
        return variable
    xarray = require("xarray", "netcdf")
    zoned = getattr(variable.dtype, "tz", None)
    values = variable.to_index().tz_convert(None).to_numpy() if zoned else variable.values
    coders, times = xarray.coders, xarray.Variable(variable.dims, values, variable.attrs)
    if variable.dtype.kind != "m":
        return coders.CFDatetimeCoder().encode(times)
    times.encoding = {"units": variable.encoding.get("units", "seconds"), "dtype": np.dtype(float)}
    return coders.CFTimedeltaCoder().encode(times)


def _numpy_type(variable: Any) -> np.dtype:
    return variable.dtype if isinstance(variable.dtype, np.dtype) else np.dtype(object)

"""Dask arrays, and the stored arrays that they read, whose absent chunks Dask takes for data."""

from typing import Any

import numpy as np

from eigenstream.data.dask import DaskSource, Provenance, as_task_array, is_dask_array
from eigenstream.data.memory import MemorySource
from eigenstream.data.readers.absent_chunks import as_matrix
from eigenstream.data.request import Request, is_a
from eigenstream.data.source import Source


def from_object(data: Any, request: Request, name: str) -> Source | None:
    if not is_dask_array(data):
        return None
    data = as_task_array(data)
    return DaskSource(data, name, stored_behind(data, request))


def stored_behind(lazy: Any, request: Request) -> list[Source]:
    """Return the stored arrays that a Dask array, or a lazy array of xarray's, reads.

    One whose rows are all in use refuses lost chunks, as it would if its path had been given.
    """
    constants, is_result = [lazy], False
    if is_dask_array(lazy):
        # The input of a result was judged when the result was made, perhaps with another nodata.
        constants, is_result = _constants(lazy), Provenance.of(lazy).task_bytes > 0
    sources = []
    for constant in constants:
        array = _unwrapped(constant)
        if not (_is_stored(array) and array.shape):
            continue
        all_rows = array.shape[0] in lazy.shape or lazy.size >= array.size
        if all_rows and not is_result:
            sources.append(_as_matrix(_source(array), array, request))
        # xarray often takes a small part of a store that is too large to list.
        elif array is constant:
            sources.append(_source(array))
    return sources


def _constants(array: Any) -> list[Any]:
    """Return the objects that the graph of a Dask array starts from."""
    from dask.highlevelgraph import MaterializedLayer

    layers = array.__dask_graph__().layers.values()
    plain = (layer for layer in layers if isinstance(layer, MaterializedLayer) and layer)
    nodes = (next(iter(layer.values())) for layer in plain)
    return [getattr(node, "value", node) for node in nodes]


def _unwrapped(item: Any) -> Any:
    """Return the Zarr array inside xarray's lazy wrappers, if there is one."""
    while type(item).__module__.startswith("xarray.") and hasattr(item, "array"):
        item = item.array
    return item.get_array() if is_a(item, "xarray.backends.zarr", "ZarrArrayWrapper") else item


def _is_stored(item: Any) -> bool:
    chunked = is_a(item, "zarr", "Array") or is_a(item, "h5py", "Dataset")
    return chunked or isinstance(item, np.memmap)


def _source(array: Any) -> Any:
    if is_a(array, "zarr", "Array"):
        from eigenstream.formats.zarr.reader import ZarrSource

        return ZarrSource.of(array)
    if is_a(array, "h5py", "Dataset"):
        from eigenstream.formats.hdf5.reader import Hdf5Source

        return Hdf5Source.of(array)
    return MemorySource(array)


def _as_matrix(rows: Any, array: Any, request: Request) -> Source:
    if not is_a(array, "zarr", "Array"):
        return as_matrix(rows, request)
    from eigenstream.formats.zarr.variable import ZarrVariable

    # Its attributes may say that the fill value marks a gap, which xarray then makes NaN.
    return as_matrix(rows, request, ZarrVariable(rows))

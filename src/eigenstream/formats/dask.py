"""Dask arrays."""

from typing import Any

import numpy as np

from eigenstream.data.dask import DaskSource, as_task_array, is_dask_array
from eigenstream.data.memory import MemorySource
from eigenstream.data.request import Request, is_a
from eigenstream.data.source import Source


def from_object(data: Any, request: Request, name: str) -> Source | None:
    if not is_dask_array(data):
        return None
    data = as_task_array(data)
    return DaskSource(data, name, [*filter(None, map(_stored, _constants(data)))])


def _constants(array: Any) -> list[Any]:
    """Return the objects that the graph of a Dask array starts from."""
    from dask.highlevelgraph import MaterializedLayer

    layers = array.__dask_graph__().layers.values()
    plain = (layer for layer in layers if isinstance(layer, MaterializedLayer) and layer)
    nodes = (next(iter(layer.values())) for layer in plain)
    return [getattr(node, "value", node) for node in nodes]


def _stored(constant: Any) -> Source | None:
    """Return the source of an array that the graph reads, and that may lack chunks."""
    if is_a(constant, "zarr", "Array"):
        from eigenstream.formats.zarr.reader import ZarrSource

        return ZarrSource.of(constant)
    if is_a(constant, "h5py", "Dataset"):
        from eigenstream.formats.hdf5.reader import Hdf5Source

        return Hdf5Source.of(constant)
    return MemorySource(constant) if isinstance(constant, np.memmap) else None

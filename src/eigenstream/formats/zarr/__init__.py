"""Zarr arrays, v2 and v3, in a folder, an object store or a zip file."""

import posixpath
from functools import partial
from typing import Any

import zarr

from eigenstream.data.labelled.opening import is_labelled, open_variable, side_by_side
from eigenstream.data.labelled.results import SAMPLES
from eigenstream.data.readers.absent_chunks import as_matrix
from eigenstream.data.request import Request, is_a
from eigenstream.data.source import Source
from eigenstream.formats.zarr.reader import ZarrSource, open_member
from eigenstream.formats.zarr.store import node_at, store_and_path
from eigenstream.formats.zarr.variable import ZarrVariable
from eigenstream.io.location import Location


def claims(location: Location, head: bytes | None) -> bool:
    return location.is_store() if head is None else location.suffix == ".zip"


def open_file(location: Location, inner: str, request: Request) -> Source:
    """Return the array `inner` of a store, or its only matrix."""
    store, inner = store_and_path(location, inner)
    group = (location / inner).name
    find = partial(_variable, store, location.name, inner, request)
    if several := side_by_side(group, find, request):
        return several
    return _with_axes(open_member(store, location.name, inner, request), request)


def _variable(
    store: Any, container: str, group: str, request: Request, name: str
) -> ZarrVariable | None:
    inner = posixpath.join(group, name)
    node = node_at(store, container, inner)
    if not isinstance(node, zarr.Array):
        return None
    return _as_variable(ZarrSource(node, f"{container}/{inner}"), request)


def _as_variable(rows: ZarrSource, request: Request) -> ZarrVariable:
    variable = ZarrVariable(rows)
    as_matrix(rows, request, variable)
    return variable


def from_object(data: Any, request: Request, name: str) -> Source | None:
    return _with_axes(ZarrSource.of(data), request) if is_a(data, "zarr", "Array") else None


def _with_axes(rows: ZarrSource, request: Request) -> Source:
    labelled = is_labelled(rows.array) or rows.image
    first = (0, ZarrVariable(rows).dims[0]) if labelled else (0,)
    # An image does not grow, and its last rows are often empty.
    in_order = request.samples is None or all(axis in first for axis in request.samples)
    image = rows.image or SAMPLES in rows.array.attrs
    if in_order and not (image or request.labels) and request.nodata is None:
        rows = rows.arrived()
    if not labelled:
        return as_matrix(rows, request)
    return open_variable(_as_variable(rows, request), request)

"""HDF5 files and datasets, NetCDF 4 among them."""

import posixpath
from functools import partial
from typing import Any

import h5py

from eigenstream.data.labelled.opening import is_labelled, open_variable, side_by_side
from eigenstream.data.readers.absent_chunks import as_matrix
from eigenstream.data.request import Request
from eigenstream.data.source import Source
from eigenstream.errors import InputError
from eigenstream.formats.hdf5.files import browsed, find_dataset, is_bare_axis, node_at
from eigenstream.formats.hdf5.reader import Hdf5Source
from eigenstream.formats.hdf5.variable import Hdf5Variable
from eigenstream.io.location import Location

_MAGIC = b"\x89HDF\r\n\x1a\n"
_OTHERS = (b"CDF", b"PK")


def claims(location: Location, head: bytes | None) -> bool:
    # The mark follows a user block, which is empty or has a power of two bytes, from 512.
    if not head or head.startswith(_OTHERS):
        return False
    if any(head.startswith(_MAGIC, at) for at in (0, 512, 1024, 2048)):
        return True
    with location.open(ahead=False) as file:
        for power in range(12, file.seek(0, 2).bit_length()):
            file.seek(2**power)
            if file.read(len(_MAGIC)) == _MAGIC:
                return True
    return False


def is_hdf5(file: Location) -> bool:
    return claims(file, file.head(4096))


def open_file(location: Location, inner: str, request: Request) -> Source:
    """Return the dataset `inner` of a file, or its only matrix."""
    with browsed(location) as file:
        find = partial(_variable, file, location, inner, request)
        if several := side_by_side((location / inner).name, find, request):
            return several
        dataset, inner = find_dataset(file, location, inner, request)
        return _with_axes(dataset, Hdf5Source(dataset, location, inner), request)


def _variable(
    file: Any, location: Location, group: str, request: Request, name: str
) -> Hdf5Variable | None:
    inner = posixpath.join(group, name)
    node = node_at(file, location, inner)
    if not isinstance(node, h5py.Dataset) or is_bare_axis(node):
        return None
    return _as_variable(node, Hdf5Source(node, location, inner), request)


def _as_variable(dataset: Any, rows: Hdf5Source, request: Request) -> Hdf5Variable:
    variable = Hdf5Variable(dataset, rows)
    as_matrix(rows, request, variable)
    return variable


def from_object(data: Any, request: Request, name: str) -> Source | None:
    if not isinstance(data, h5py.Dataset):
        return None
    return _with_axes(data, Hdf5Source.of(data), request)


def _with_axes(dataset: Any, rows: Hdf5Source, request: Request) -> Source:
    if not is_labelled(dataset):
        return as_matrix(rows, request)
    if is_bare_axis(dataset):
        raise InputError(f"{rows.name} is an axis that has no values. Name a variable.")
    return open_variable(_as_variable(dataset, rows, request), request)

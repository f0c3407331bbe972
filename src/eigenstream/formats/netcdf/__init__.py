"""NetCDF 3 files, and the variables of the netCDF4 library. A NetCDF 4 file is read as HDF5."""

from typing import Any

from eigenstream.data.labelled.opening import is_dataset, only_field, open_variable, side_by_side
from eigenstream.data.request import Request, is_a, no_such
from eigenstream.data.source import Source
from eigenstream.formats.netcdf.classic import MAGIC, ClassicVariable, Header
from eigenstream.formats.netcdf.library import LibraryVariable
from eigenstream.io.location import Location


def claims(location: Location, head: bytes | None) -> bool:
    return head is not None and head.startswith(MAGIC)


def open_file(location: Location, inner: str, request: Request) -> Source:
    """Return the variable `inner` of a file, or its only field."""
    header = Header(location)
    if not inner and (several := side_by_side(location.name, header.variable, request)):
        return several
    variables = {name: ClassicVariable(header, name) for name in header.entries}
    inner = inner or only_field(location.name, variables, request)
    if inner not in variables:
        raise no_such(location.name, inner, list(variables))
    return open_variable(variables[inner], request)


def from_object(data: Any, request: Request, name: str) -> Source | None:
    if is_a(data, "netCDF4", "Dataset"):
        found = data.variables
        if several := side_by_side(
            name, lambda key: LibraryVariable(found[key]) if key in found else None, request
        ):
            return several
        raise is_dataset(name, list(found))
    return (
        open_variable(LibraryVariable(data), request) if is_a(data, "netCDF4", "Variable") else None
    )

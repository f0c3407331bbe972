"""The variables of the netCDF4 library."""

import threading
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np

from eigenstream.blocks import Array
from eigenstream.data.labelled.variable import Variable, plain_value
from eigenstream.data.source import Box
from eigenstream.data.stamp import Stamp
from eigenstream.errors import InputError
from eigenstream.formats.netcdf.classic import refuse_truncated
from eigenstream.io.location import Location

# The NetCDF library can crash the process if two threads are in it, even for different files.
_LIBRARY = threading.Lock()


class LibraryVariable(Variable):
    """A variable of a netCDF4 Dataset, which may be open for writing or exist only in memory."""

    local = is_netcdf = True

    def __init__(self, variable: Any) -> None:
        self._variable, self._group = variable, variable.group()
        if not self._group.isopen():
            raise InputError(
                "The NetCDF variable's file is closed. Give its path, or keep it open."
            )
        path = self._group.filepath()
        self.name = f"{Path(path).name}/{variable.name}"
        self.stamp = Stamp.of(Location.of(path), live=True)
        self.dims, self.shape = variable.dimensions, variable.shape
        self.dtype = np.dtype(object if variable.dtype is str else variable.dtype)
        self.attrs = {key: plain_value(variable.getncattr(key)) for key in variable.ncattrs()}
        chunks = variable.chunking()
        self.chunks = tuple(chunks) if isinstance(chunks, list) else None
        with suppress(RuntimeError):
            self._group.sync()
        refuse_truncated(path)

    def reader(self) -> Any:
        return nullcontext(self._read)

    def sibling(self, name: str) -> Variable | None:
        group = self._group
        while name not in group.variables and group.parent is not None:
            group = group.parent
        return LibraryVariable(group.variables[name]) if name in group.variables else None

    def sibling_names(self) -> list[str]:
        return list(self._group.variables)

    def _read(self, box: Box) -> Array:
        variable = self._variable
        with _LIBRARY:
            mask, scale, words = variable.mask, variable.scale, variable.chartostring
            variable.set_auto_maskandscale(False)
            variable.set_auto_chartostring(False)
            try:
                return variable[box]
            finally:
                variable.set_auto_mask(mask)
                variable.set_auto_scale(scale)
                variable.set_auto_chartostring(words)

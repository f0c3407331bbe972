"""Writing a result as NetCDF 4.

h5netcdf writes it, because the NetCDF library must not be entered while tasks read through it.
"""

import math
from typing import Any

import h5py
import numpy as np

from eigenstream.data.result import Result
from eigenstream.errors import InputError, require
from eigenstream.formats.dataset import NewVariable, write_dataset
from eigenstream.formats.destination import Destination
from eigenstream.formats.hdf5.replacing import Draft, open_draft, replacing

_CHUNK_BYTES = 2**18


class NetcdfWriter(Destination):
    holds_ids = True

    def require_type(self, dtype: np.dtype) -> None:
        if dtype == np.float16:
            raise InputError(
                f'{self.container.name} cannot hold float16, which NetCDF lacks. Use "float32", '
                "or write Zarr."
            )

    def write(self, result: Result, overwrite: bool) -> None:
        with replacing(self.container, overwrite) as draft:
            self.store(result, draft)

    def store(self, result: Result, path: Any) -> None:
        with open_draft(path, require("h5netcdf", "netcdf")) as (file, draft):
            write_dataset(result, _File(file, draft))


class _File:
    least_float = np.dtype(np.float32)

    def __init__(self, file: Any, draft: Draft) -> None:
        self._file, self._draft = file, draft

    def add_axis(self, name: str, length: int | None) -> None:
        self._file.dimensions[name] = length

    def add_scalar(self, name: str, attrs: dict[str, Any]) -> None:
        self._file.create_variable(name, (), "i4", data=np.int32(0)).attrs.update(attrs)

    def add_variable(self, new: NewVariable) -> None:
        first, dtype, rest = self._file.dimensions[new.dims[0]], new.dtype, new.shape[1:]
        rows = max(_CHUNK_BYTES // (dtype.itemsize * math.prod(rest) or 1), 1)
        variable = self._file.create_variable(
            new.name,
            new.dims,
            h5py.string_dtype() if dtype.kind == "O" else dtype,
            fillvalue=np.nan if dtype.kind == "f" and new.dims != (new.name,) else None,
            chunks=(rows, *rest) if first.isunlimited() else None,
        )
        counted = (None,) if first.isunlimited() else new.shape[: new.row_axes]
        for box, values in self._draft.boxes(new.blocks, counted):
            if box[0].stop > first.size:
                self._file.resize_dimension(new.dims[0], box[0].stop)
            variable[box] = values
        variable.attrs.update(new.attrs)

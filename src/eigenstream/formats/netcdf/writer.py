"""Writing a result as NetCDF 4.

h5netcdf writes it, because the NetCDF library must not be entered while tasks read through it.
"""

import math
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from eigenstream.blocks import Array
from eigenstream.data.reading import in_boxes
from eigenstream.data.result import Result
from eigenstream.errors import InputError, require
from eigenstream.formats.dataset import write_dataset
from eigenstream.formats.destination import Destination
from eigenstream.formats.hdf5.replacing import replacing
from eigenstream.formats.hdf5.target import Hdf5Target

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
        with (
            Hdf5Target(path, "w+") as target,
            require("h5netcdf", "netcdf").File(target, "w") as file,
        ):
            write_dataset(result, _File(file, target))


class _File:
    least_float = np.dtype(np.float32)

    def __init__(self, file: Any, target: Hdf5Target) -> None:
        self._file, self._target = file, target

    def add_axis(self, name: str, length: int | None) -> None:
        self._file.dimensions[name] = length

    def add_scalar(self, name: str, attrs: dict[str, Any]) -> None:
        self._file.create_variable(name, (), "i4", data=np.int32(0)).attrs.update(attrs)

    def add_variable(
        self,
        name: str,
        sizes: dict[str, Any],
        row_axes: int,
        dtype: np.dtype,
        blocks: Iterator[Array],
        attrs: dict[str, Any],
    ) -> None:
        dims, shape = tuple(sizes), tuple(sizes.values())
        first = self._file.dimensions[dims[0]]
        rows = max(_CHUNK_BYTES // (dtype.itemsize * math.prod(shape[1:]) or 1), 1)
        variable = self._file.create_variable(
            name,
            dims,
            h5py.string_dtype() if dtype.kind == "O" else dtype,
            fillvalue=np.nan if dtype.kind == "f" and dims != (name,) else None,
            chunks=(rows, *shape[1:]) if first.isunlimited() else None,
        )
        counted = (2**62,) if first.isunlimited() else shape[:row_axes]
        for box, values in in_boxes(self._target.guard(blocks), counted):
            if box[0].stop > first.size:
                self._file.resize_dimension(dims[0], box[0].stop)
            variable[box] = values
        variable.attrs.update(attrs)

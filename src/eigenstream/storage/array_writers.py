"""Writing a result as one array: Zarr, HDF5 or .npy."""

from pathlib import Path
from typing import Any

import numpy as np

from eigenstream.errors import InputError
from eigenstream.storage.result import Result, regrouped

_CHUNK_BYTES = 2**21


def write_zarr(result: Result, path: Path, inner: str) -> None:
    import zarr

    dtype, blocks = result.unmasked()
    rows = result.rows_per_chunk(_CHUNK_BYTES)
    array = zarr.create_array(
        path,
        shape=(result.n_rows or 0, *result.row_shape),
        chunks=(rows, *result.row_shape),
        dtype=str if dtype.kind == "U" else dtype,
        compressors=zarr.codecs.ZstdCodec(level=1, checksum=True),
        # With every chunk stored, an absent one is a sure sign of damage.
        config={"write_empty_chunks": True},
    )
    _fill(array, regrouped(blocks, rows))


def write_hdf5(result: Result, path: Path, inner: str) -> None:
    import h5py

    dtype, blocks = result.unmasked()
    text, growing = dtype.kind == "U", result.n_rows is None
    with h5py.File(path, "a") as file:
        file.pop(inner or "data", None)
        dataset = file.create_dataset(
            inner or "data",
            shape=(result.n_rows or 0, *result.row_shape),
            dtype=h5py.string_dtype() if text else dtype,
            maxshape=(None, *result.row_shape) if growing else None,
            chunks=(result.rows_per_chunk(_CHUNK_BYTES // 8), *result.row_shape)
            if growing
            else None,
        )
        _fill(dataset, (block.astype(object) if text else block for block in blocks))


def write_npy(result: Result, path: Path, inner: str) -> None:
    dtype, blocks = result.unmasked()
    header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False}
    rows = 0
    with path.open("wb") as file:
        # NumPy pads the header so that the row count can grow in place.
        np.lib.format.write_array_header_1_0(file, header | {"shape": (0, *result.row_shape)})
        for block in blocks:
            if not np.can_cast(block.dtype, dtype):
                raise InputError("Later labels are longer than the first. Write Zarr or HDF5.")
            file.write(np.ascontiguousarray(block, dtype).reshape(-1).view(np.uint8).data)
            rows += len(block)
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, header | {"shape": (rows, *result.row_shape)})


def _fill(array: Any, blocks: Any) -> None:
    at = 0
    for block in blocks:
        if at + len(block) > array.shape[0]:
            array.resize((at + len(block), *array.shape[1:]))
        array[at : at + len(block)] = block
        at += len(block)

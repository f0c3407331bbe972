"""NumPy's .npy files."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from eigenstream.data.readers.raw import RawSource
from eigenstream.data.request import Request
from eigenstream.data.result import Result
from eigenstream.data.source import Source
from eigenstream.errors import InputError
from eigenstream.formats.damage import refusing_damage
from eigenstream.formats.destination import Destination
from eigenstream.io.location import Location


def read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return the shape, whether the order is Fortran's, and the type, or raise a ValueError."""
    formats = np.lib.format
    short = formats.read_magic(file) == (1, 0)
    header = formats.read_array_header_1_0 if short else formats.read_array_header_2_0
    try:
        shape, fortran, dtype = header(file)
    except (SyntaxError, TypeError, TokenError) as error:
        raise ValueError(error) from error
    if min(shape, default=0) < 0:
        raise ValueError(f"the shape is {shape}")
    return shape, fortran, dtype


def require_rows(name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if dtype.hasobject or not shape:
        raise InputError(
            f"{name} holds {'pickled objects' if shape else 'a single value'}. "
            "Save an array of numbers, or of text with .astype(str)."
        )


def claims(location: Location, head: bytes | None) -> bool:
    return head is not None and head.startswith(b"\x93NUMPY")


def open_file(location: Location, inner: str, request: Request) -> Source:
    """Return the array in a .npy file."""
    if inner:
        raise InputError(f"{location.name} holds one array, with no name. Leave off /{inner}.")
    with location.open() as file, refusing_damage(location.name, ValueError):
        shape, fortran, dtype = read_header(file)
        offset, size = file.tell(), file.seek(0, 2)
    require_rows(location.name, shape, dtype)
    source = RawSource(location, offset, shape, dtype, fortran)
    source.info = replace(source.info, folder=location.parent)
    if size < offset + source.n_rows * source.info.row_bytes:
        whole = 0 if source.fortran else (size - offset) // source.info.row_bytes
        raise InputError(
            f"{location.name} is cut short: rows {whole:,} to {source.n_rows - 1:,} are not all "
            "there. Copy or write the file again."
        )
    return source


class NpyWriter(Destination):
    streams = True

    def store(self, result: Result, path: Any) -> None:
        with path.open("wb") if isinstance(path, Path) else nullcontext(path) as file:
            _stream_npy(result, file)


def _stream_npy(result: Result, file: IO[bytes]) -> None:
    """Write a .npy file from start to end. It seeks only if the rows were not counted."""
    dtype, blocks = result.unmasked()
    header: dict[str, Any] = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False}

    def declare(rows: int) -> None:
        shape = (*(result.sample_shape or (rows,)), *result.row_shape)
        np.lib.format.write_array_header_1_0(file, header | {"shape": shape})

    # NumPy pads the header so that the row count can change in place. Until then, it is too large.
    declare(2**40 if result.n_rows is None else result.n_rows)
    rows = 0
    for block in blocks:
        stored = np.ascontiguousarray(block, dtype)
        if not np.can_cast(block.dtype, dtype) and (stored != block).any():
            raise InputError(
                f"Row {rows:,} of the result starts a block with longer text than the first, and "
                ".npy holds text of one length. Write Zarr or HDF5."
            )
        file.write(stored.reshape(-1).view(np.uint8).data)
        rows += len(block)
    if result.n_rows is None:
        file.seek(0)
        declare(rows)

"""NumPy's .npy files."""

import numpy as np

from eigenstream.errors import InputError
from eigenstream.sources.base import Request, Source, refuse_options
from eigenstream.sources.location import Location
from eigenstream.sources.raw import RawSource


class NpySource(RawSource):
    def beside(self, name: str) -> Source:
        folder = self.location.parent
        for file in (folder / name, folder / f"{name}.npy"):
            if file.suffix == ".npy" and file.exists():
                return open_file(file, "", Request(labels=True))
        raise InputError(f"There is no {name!r} beside {self.name}. {folder.contents()}")


def claims(location: Location, head: bytes | None) -> bool:
    return head is not None and head.startswith(b"\x93NUMPY")


def open_file(location: Location, inner: str, request: Request) -> Source:
    """Return the array in a .npy file."""
    refuse_options(location.name, request)
    if inner:
        raise InputError(f"{location.name} holds one array, with no name. Leave off /{inner}.")
    with location.open() as file:
        try:
            short = np.lib.format.read_magic(file) == (1, 0)
            formats = np.lib.format
            header = formats.read_array_header_1_0 if short else formats.read_array_header_2_0
            shape, fortran, dtype = header(file)
        except ValueError as error:
            raise InputError(f"{location.name} has a damaged header ({error}).") from error
        offset, size = file.tell(), file.seek(0, 2)
    if dtype.hasobject or not shape:
        raise InputError(
            f"{location.name} holds {'pickled objects' if shape else 'a single value'}. "
            "Save an array of numbers, or of text with .astype(str)."
        )
    source = NpySource(location, offset, shape, dtype, fortran)
    if size < offset + source.n_rows * source.row_bytes:
        whole = 0 if source.fortran else (size - offset) // source.row_bytes
        raise InputError(
            f"{location.name} is cut short: rows {whole:,} to {source.n_rows - 1:,} are not all "
            "there. Copy or write the file again."
        )
    return source

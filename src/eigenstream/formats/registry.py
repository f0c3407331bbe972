"""The formats, and finding the one that reads a file or an object, or that writes a path.

A format is a module of this package with some of these functions:

- `claims(location, head)`: whether it reads this file, whose first bytes are `head`, or this
  folder, for which `head` is None. It imports no optional library.
- `open_file(location, inner, request)`: the source at the name `inner`, which may be empty. A
  format that is built on another returns None for a name that it leaves to that one.
- `from_object(data, request, name)`: the source for an object, or None if it is not this format's.

One that is written too has a `Destination`. A format need not apply the options of a request:
those that its stamp does not list are applied afterwards, by views.
"""

import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from eigenstream.data.request import Request
from eigenstream.data.source import Source
from eigenstream.data.views.base import View
from eigenstream.errors import InputError, listing
from eigenstream.formats.destination import Destination
from eigenstream.io.location import Location
from eigenstream.io.remote import redacted


@dataclass(frozen=True)
class Format:
    module: str
    title: str = ""
    """What messages call its files, if it reads files."""
    writer: str = ""
    """The module and name of its `Destination`."""
    endings: tuple[str, ...] = ()
    """Those of the paths that it writes."""


# A format that is built on another, as AnnData is on HDF5 and Zarr, comes before it.
FORMATS = (
    Format("dask"),
    Format("frames"),
    Format("scipy_sparse"),
    Format("xarray"),
    Format("npy", ".npy", "npy:NpyWriter", (".npy",)),
    Format("npz", ".npz"),
    Format("matlab", ".mat"),
    Format("safetensors", "safetensors"),
    Format("tiff", "TIFF", "tiff.writer:GeoTiffWriter", (".tif", ".tiff")),
    Format("plink", "PLINK .bed"),
    Format("arrow", "Arrow"),
    Format("parquet", "Parquet", "parquet.writer:ParquetWriter", (".parquet",)),
    Format("csv", "CSV", "csv.writer:CsvWriter", (".csv", ".tsv")),
    Format("anndata", ".h5ad", "anndata.writer:AnnDataWriter", (".h5ad", ".h5", ".hdf5", ".zarr")),
    Format("tenx", "10x HDF5"),
    Format("loom", "loom"),
    Format("netcdf", "NetCDF", "netcdf.writer:NetcdfWriter", (".nc",)),
    Format("hdf5", "HDF5", "hdf5.writer:Hdf5Writer", (".h5", ".hdf5")),
    Format("zarr", "Zarr", "zarr.writer:ZarrWriter", (".zarr",)),
    # ENVI data has no mark of its own, so a header is looked for only when all else has failed.
    Format("gdal", "ENVI, .vrt"),
)


def open_location(location: Location, request: Request) -> Source:
    """Return the source at a path, which may go on inside its container."""
    try:
        container, inner = location.split()
        head = None
        if container.is_folder():
            container, inner = _whole_store(container, inner)
        elif container.exists():
            with container.open() as file:
                head = file.read(4096)
        else:
            raise InputError(f"{location.name} does not exist. Check the path.")
        for reader in _modules("open_file"):
            if reader.claims(container, head) and (
                source := reader.open_file(container, inner, request)
            ):
                return _with_neighbours(source)
        if head is None:
            problem = "does not exist" if inner else "is a folder, and not one that holds data"
            raise InputError(f"{location.name} {problem}. {container.contents()}")
    except OSError as error:
        raise InputError(f"{location.name} cannot be read: {error.strerror or error}.") from error
    state = "is not in a format that eigenstream reads" if head else "is empty"
    *most, last = (kind.title for kind in reversed(FORMATS) if kind.title)
    raise InputError(f"{container.name} {state}. Give {', '.join(most)} or {last}.")


def open_object(data: Any, request: Request, name: str) -> Source | None:
    """Return the source for a library's array or frame, or None if no format knows it."""
    found = (reader.from_object(data, request, name) for reader in _modules("from_object"))
    return next(map(_with_neighbours, filter(None, found)), None)


def destination_at(location: Location) -> Destination:
    """Return the destination at a path such as scores.zarr or results.h5/scores."""
    endings = dict.fromkeys(ending for kind in reversed(FORMATS) for ending in kind.endings)
    container, inner = location, ""
    while container.suffix not in endings:
        if container.parent.path in (container.path, ""):
            raise InputError(
                f"{location.name} has no ending that names a format. Use one of {listing(endings)}."
            )
        container, inner = container.parent, f"{container.basename}/{inner}".rstrip("/")
    names = (kind.writer for kind in FORMATS if container.suffix in kind.endings)
    writers = (pkgutil.resolve_name(f"{__package__}.{name}") for name in names)
    return next(writer for writer in writers if writer.takes(container, inner))(container, inner)


class _InFolder(View):
    """An array that is a file of its own, whose labels are the .npy or Zarr arrays beside it."""

    def sibling(self, name: str) -> Source:
        folder = self.info.folder
        assert folder is not None
        names = () if "://" in name else (name, f"{name}.npy", f"{name}.zarr")
        for file in (folder / each for each in names):
            if file.suffix in (".npy", ".zarr") and file.exists():
                return open_location(file, Request(labels=True))
        raise InputError(f"There is no {redacted(name)!r} beside {self.name}. {folder.contents()}")


def _with_neighbours(source: Source) -> Source:
    return source if source.info.folder is None else _InFolder(source)


def _modules(function: str) -> Iterator[Any]:
    """Yield the modules that have a function, importing each only when its turn comes."""
    for kind in FORMATS:
        if kind.title or function == "from_object":
            module = import_module(f"{__package__}.{kind.module}")
            if hasattr(module, function):
                yield module


def _whole_store(folder: Location, inner: str) -> tuple[Location, str]:
    """Return the outermost Zarr store around a folder, and the path inside it."""
    if folder.is_store():
        while folder.parent.path not in (folder.path, "") and folder.parent.is_store():
            folder, inner = folder.parent, f"{folder.basename}/{inner}".rstrip("/")
    return folder, inner

"""Opening an HDF5 file, and finding its datasets."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import h5py

from eigenstream.data.labelled.opening import only_member
from eigenstream.data.labelled.variable import plain_value
from eigenstream.data.request import Request, no_such
from eigenstream.errors import InputError
from eigenstream.formats.damage import refusing_damage
from eigenstream.io.location import Location

_TEXT_CACHE_BYTES = 2**18
_BARE_AXIS = "This is a netCDF dimension but not a netCDF variable"
# What HDF5 says when a file must be opened as its other user has it, and how that is.
_SHARED = {"locking flag": {"locking": False}, "SWMR": {"swmr": True}, "h5clear": {"swmr": True}}


@contextmanager
def hdf5_file(location: Location) -> Iterator[Any]:
    """Open an HDF5 file for reading."""
    _find_filters()
    with ExitStack() as stack:
        try:
            target = location.path if location.is_local else stack.enter_context(location.open())
            file = stack.enter_context(_opened(target))
        except OSError as error:
            locked = isinstance(error, BlockingIOError)
            remedy = (
                "Close it in the program that writes it" if locked else "Copy or write it again"
            )
            raise InputError(f"{location.name} cannot be opened ({error}). {remedy}.") from error
        yield file


@contextmanager
def browsed(location: Location) -> Iterator[Any]:
    """Open an HDF5 file to look through its groups, and refuse it if they are damaged."""
    with hdf5_file(location) as file, refusing_damage(location.name, KeyError, RuntimeError):
        yield file


@cache
def _find_filters() -> None:
    """Let HDF5 use the filters of hdf5plugin, and those that come with netCDF4."""
    with suppress(ImportError):
        import_module("hdf5plugin")
    if (netcdf := find_spec("netCDF4")) and netcdf.origin:
        plugins = Path(netcdf.origin).with_name("plugins")
        # HDF5 gives up at the first folder that does not exist, as its default often does not.
        if plugins.is_dir():
            h5py.h5pl.prepend(os.fsencode(plugins))


def _opened(target: Any, **sharing: bool) -> Any:
    try:
        # Chunks are read whole and once, so a chunk cache would only cost memory.
        return h5py.File(target, "r", rdcc_nbytes=0, **sharing)
    except OSError as error:
        more = next((how for words, how in _SHARED.items() if words in str(error)), {})
        if more.keys() <= sharing.keys():
            raise
    return _opened(target, **sharing, **more)


def limit_text_cache(file: Any) -> None:
    """Keep HDF5 from holding on to text of variable length, which it caches as metadata.

    In memory that cache takes several times its nominal size, and text is passed only once.
    """
    config = file.id.get_mdc_config()
    config.set_initial_size = True
    config.initial_size = config.min_size = config.max_size = _TEXT_CACHE_BYTES
    file.id.set_mdc_config(config)


def path_of(file: Any) -> Location | None:
    """Return where an open file is now, or None if no path leads to it.

    Its own name may be relative to an earlier working folder, or have passed to another file.
    """
    if file.driver != "sec2":
        return None
    descriptor = file.id.get_vfd_handle()
    for path in (file.filename, os.path.realpath(f"/proc/self/fd/{descriptor}")):
        with suppress(OSError):
            if os.path.samestat(os.fstat(descriptor), Path(path).stat()):
                return Location.of(path)
    return None


def node_at(file: Any, location: Location, inner: str) -> Any:
    """Return the dataset or group at a path, or None. A link that leads nowhere is refused."""
    node = file
    for step in filter(None, inner.split("/")):
        if not isinstance(node, h5py.Group):
            return None
        link = None
        with suppress(KeyError, RuntimeError):
            link = node.get(step, getlink=True)
        external = isinstance(link, h5py.ExternalLink)
        # In a remote file, HDF5 would follow the link back into the same file.
        node = None if external and not location.is_local else node.get(step)
        if external and node is None:
            raise InputError(
                f"{(location / inner).name} is a link to {link.filename}{link.path}, which cannot "  # type: ignore[union-attr]
                "be found. Put both files in one local folder."
            )
    return node


def find_dataset(file: Any, location: Location, inner: str, request: Request) -> tuple[Any, str]:
    """Return the dataset `inner`, or the only one of that group, and its path."""
    node = node_at(file, location, inner)
    if not isinstance(node, h5py.Dataset | h5py.Group):
        raise no_such(location.name, inner, list(datasets_in(file)))
    if isinstance(node, h5py.Group):
        member = only_member((location / inner).name, datasets_in(node), request)
        return find_dataset(file, location, posixpath.join(inner, member), request)
    return node, inner


def datasets_in(group: Any) -> dict[str, Any]:
    """Return the datasets in and under a group, linked ones too, each under one of its paths."""
    found, seen, groups = {}, {group.id}, [("", group)]
    for prefix, parent in groups:
        for name in parent:
            node = parent.get(name)
            if node is None or node.id in seen:
                continue
            seen.add(node.id)
            if isinstance(node, h5py.Group):
                groups.append((f"{prefix}{name}/", node))
            elif isinstance(node, h5py.Dataset) and not is_bare_axis(node):
                found[prefix + name] = node
    return dict(sorted(found.items()))


def is_bare_axis(dataset: Any) -> bool:
    """Return whether a dataset only stands for an axis that has no coordinate."""
    unwritten = dataset.is_scale and not dataset.id.get_storage_size()
    return unwritten and str(plain_value(dataset.attrs.get("NAME"))).startswith(_BARE_AXIS)

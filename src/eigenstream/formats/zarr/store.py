"""Opening a Zarr store, and finding its arrays, groups and images."""

import json
import posixpath
import re
import zipfile
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import fsspec
import zarr
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, StorePath

from eigenstream.errors import InputError, listing
from eigenstream.io.location import ZARR_MARKERS, Location
from eigenstream.io.remote import with_retries

ARRAY_METADATA = ("zarr.json", ".zarray", ".zattrs")
_CHUNK_KEY = re.compile(r"(c[./])?[0-9]+([./][0-9]+)*")


class _Zipped(FsspecStore):
    """A store in a zip file. If it is at the top, zarr lists a group's members by wrong names."""

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        with suppress(FileNotFoundError):
            for path in await self.fs._ls(posixpath.join(self.path, prefix), detail=False):
                yield posixpath.basename(path.rstrip("/"))


def store_at(location: Location, read_only: bool = True) -> Any:
    """Return the Zarr store at a location, which is a folder or a .zip file."""
    if is_zip(location):
        inside = _inside(location)
        return _Zipped.from_mapper(inside.fs.get_mapper(inside.path), read_only=read_only)
    if location.is_local:
        return LocalStore(location.path, read_only=read_only)
    return FsspecStore.from_mapper(location.fs.get_mapper(location.path), read_only=read_only)


def store_and_path(location: Location, inner: str) -> tuple[Any, str]:
    """Return the store at a location, and a path in it, less any name of the folder in a zip."""
    store = store_at(location)
    if is_zip(location):
        inner = f"{inner}/".removeprefix(f"{store.path}/").rstrip("/")
        if not inner and node_at(store, location.name, "") is None:
            names = sorted(map(posixpath.basename, _inside(location).fs.ls(store.path, False)))
            raise InputError(
                f"{location.name} holds {listing(names)}. Add the name of one store to the path."
            )
    return store, inner


def is_zip(location: Location) -> bool:
    return location.suffix == ".zip" and not location.is_folder()


def _inside(location: Location) -> Location:
    """Return the folder of a zip file that holds all its arrays: its top, or one inside."""
    with suppress(zipfile.BadZipFile, ValueError):
        archive = fsspec.filesystem("zip", fo=fsspec.core.OpenFile(location.fs, location.path))
        parts = map(posixpath.split, archive.zip.namelist())
        root = posixpath.commonpath([folder for folder, name in parts if name in ZARR_MARKERS])
        return Location(location.name, root, archive)
    raise InputError(
        f"{location.name} is cut short, or is a zip file with no Zarr store in it. "
        "Copy it again, or unpack it."
    )


def node_at(store: Any, container: str, inner: str) -> Any:
    """Return an array or group, or None if there is none."""
    denied = []
    # Where listing is forbidden, to ask for the metadata of the other version is denied.
    for version in (3, 2):
        try:
            if (node := _node_of_version(store, inner, version)) is not None:
                return node
        except PermissionError as error:
            denied.append(error)
        except (OSError, ValueError, TypeError, KeyError) as error:
            passing = isinstance(error, ConnectionError)
            raise InputError(
                f"{container}: the metadata of {inner or 'the store'} cannot be read ({error}). "
                + ("Check the connection." if passing else "Copy or write the store again.")
            ) from error
    if denied:
        name = posixpath.join(container, inner).rstrip("/")
        raise InputError(f"{name} cannot be read: {denied[0]}. Check the name and the credentials.")
    return None


def _node_of_version(store: Any, inner: str, version: Any) -> Any:
    """Return a node from its own metadata: the consolidated copy may be stale."""
    path = StorePath(store, inner)

    def opened() -> Any:
        try:
            with suppress(FileNotFoundError, zarr.errors.NodeTypeValidationError):
                return zarr.Array(sync(zarr.AsyncArray.open(path, zarr_format=version)))
            opening = zarr.AsyncGroup.open(path, zarr_format=version, use_consolidated=False)
            return zarr.Group(sync(opening))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError, KeyError) as damage:
            return damage

    on_disk = type(store) is LocalStore
    node = opened() if on_disk else with_retries(getattr(store, "fs", None), opened)
    if isinstance(node, Exception):
        raise node
    return node


def arrays_in(node: Any) -> dict[str, Any]:
    if not isinstance(node, zarr.Group):
        return {}
    try:
        members = with_retries(getattr(node.store, "fs", None), node.members, max_depth=None)
    except (PermissionError, ConnectionError) as error:
        raise InputError(
            f"The arrays of the store cannot be listed ({error}). Add the array's name to the path."
        ) from None
    arrays = {name: member for name, member in members if isinstance(member, zarr.Array)}
    return dict(sorted(arrays.items()))


@dataclass(frozen=True)
class Multiscale:
    """What an OME-Zarr group says of the image that it holds at several scales."""

    levels: tuple[str, ...]
    """The paths of the arrays, from the finest."""
    axes: tuple[str, ...]

    @classmethod
    def of(cls, group: Any) -> "Multiscale | None":
        """Return the group's first image, or None if it describes none."""
        try:
            # Version 0.5 moved the description under "ome". Before 0.3 the axes were fixed.
            image = group.attrs.get("ome", group.attrs)["multiscales"][0]
            axes = image.get("axes", "tczyx")
            return cls(
                tuple(str(level["path"]) for level in image["datasets"]),
                tuple(axis if isinstance(axis, str) else str(axis["name"]) for axis in axes),
            )
        except (AttributeError, LookupError, TypeError):
            return None


def holds_one_array(folder: Location) -> bool:
    """Return whether a folder holds only a Zarr array, or the chunks of an unfinished one."""
    keys = keys_in(folder)
    chunks = [key for key in keys if key not in ARRAY_METADATA]
    described = "shape" in array_metadata(folder)
    if not described and not all(key.startswith("c") for key in keys):
        return False
    return all(map(_CHUNK_KEY.fullmatch, chunks))


def keys_in(folder: Location) -> list[str]:
    """Return the path, from a folder, of every file under it."""
    paths = folder.ask(folder.fs.find, folder.path)
    keys = (path.removeprefix(folder.path)[1:] for path in paths)
    return [key for key in keys if key and not key.endswith("/")]


def array_metadata(folder: Location) -> dict[str, Any]:
    """Return what a Zarr folder says of itself, which for a v2 group is nothing."""
    for name in ("zarr.json", ".zarray"):
        with suppress(FileNotFoundError, NotADirectoryError, ValueError, TypeError):
            return dict(json.loads(folder.ask(folder.fs.cat_file, (folder / name).path)))
    return {}

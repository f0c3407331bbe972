"""Model files: a .npz of plain arrays, and one JSON header that says what they are."""

import json
import math
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from eigenstream import migration
from eigenstream.blocks import Array
from eigenstream.errors import InputError, as_flag, in_bytes
from eigenstream.formats.npy import read_header
from eigenstream.io.atomic import require_same_kind, staged
from eigenstream.io.location import Location
from eigenstream.records import FORMAT_VERSION, pack, unpack

_HEADER = "eigenstream"
# Models are saved uncompressed. This much more than the file's size allows for a repacked one.
_MOST_EXPANSION, _SMALL_BYTES = 4, 2**22
_FIRST_NAME_AT = 30


def save_record(value: Any, target: Location) -> None:
    """Store a tree of records."""
    arrays: dict[str, Array] = {}
    content = pack(value, arrays)
    header = {"format_version": FORMAT_VERSION, "content": content}
    # The header goes first, so that what is left of a truncated model is still known for one.
    arrays = {_HEADER: np.frombuffer(json.dumps(header).encode(), np.uint8)} | arrays
    with staged(target) as draft, draft.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def save_model_file(
    value: Any,
    path: str | os.PathLike[str],
    overwrite: bool,
    storage_options: dict[str, Any] | None = None,
) -> None:
    """Store a model or moments, which may replace only another such file."""
    target = Location.of(path, storage_options)
    require_same_kind(target, as_flag("overwrite", overwrite), "model", is_model_file)
    save_record(value, target)


def load_record(location: Location) -> Any:
    """Return the tree of records in a file, in no more memory than the file's size calls for."""
    return load_versioned(location)[1]


def load_versioned(location: Location) -> tuple[int, Any]:
    """Return the format version that a file was written in, and its records as they are today."""
    require_model_file(location)
    with _reading(location), location.open() as file, _archive(file) as archive:
        header = json.loads(_array(archive, f"{_HEADER}.npy").tobytes())
        if not (newer := (version := header["format_version"]) > FORMAT_VERSION):
            names = archive.namelist()
            arrays = {name.removesuffix(".npy"): _array(archive, name) for name in names}
            if version < FORMAT_VERSION:
                content = migration.old_file(header["content"], arrays, version)
            else:
                content = unpack(header["content"], arrays)
    if newer:
        raise InputError(
            f"{location.name} has format version {version}, which is newer than "
            f"this release reads ({FORMAT_VERSION}). Upgrade eigenstream."
        )
    return version, content


def require_model_file(location: Location) -> None:
    """Refuse a path that does not lead to a file that claims to be a model."""
    if not location.exists():
        raise InputError(f"{location.name} does not exist. {location.parent.contents()}")
    if not is_model_file(location):
        raise InputError(
            f"{location.name} is not an eigenstream model, or is damaged. Give a file that "
            "save() or -o wrote."
        )


def is_model_file(location: Location) -> bool:
    """Return whether a path leads to a file that claims to be a model."""
    place, rest = location.split()
    if rest or not place.exists() or place.is_folder():
        return False
    name = f"{_HEADER}.npy"
    with _reading(location), location.open(ahead=False) as file:
        head = file.read(_FIRST_NAME_AT + len(name))
        if not head.startswith(b"PK") or head.endswith(name.encode()):
            return head.startswith(b"PK")
        return zipfile.is_zipfile(file) and name in zipfile.ZipFile(file).namelist()


@contextmanager
def _reading(location: Location) -> Iterator[None]:
    try:
        yield
    except (PermissionError, ConnectionError) as error:
        reason = error.strerror or error
        raise InputError(
            f"{location.name} cannot be read: {reason}. Check the access to it."
        ) from None
    except MemoryError:
        raise
    except Exception as error:
        reason = str(error)[:200] or type(error).__name__
        raise InputError(f"{location.name} is damaged ({reason}). Restore or refit it.") from error


def _archive(file: IO[bytes]) -> zipfile.ZipFile:
    size, archive = file.seek(0, 2), zipfile.ZipFile(file)
    members = archive.infolist()
    claimed = sum(member.file_size for member in members)
    if claimed > max(_MOST_EXPANSION * size, _SMALL_BYTES):
        raise ValueError(f"it takes {in_bytes(size)} and claims to hold {in_bytes(claimed)}")
    # Python unpacks the other methods with no limit on what one read gives.
    if {member.compress_type for member in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise ValueError("it is packed in an unknown way")
    return archive


def _array(archive: zipfile.ZipFile, name: str) -> Array:
    """Return an array, once its header is known to tell the truth about its size."""
    with archive.open(name) as member:
        shape, _, dtype = read_header(member)
        size = archive.getinfo(name).file_size - member.tell()
        if dtype.hasobject:
            raise ValueError(f"{name} holds pickled objects")
        count = math.prod(shape)
        if count * dtype.itemsize != size or (count and not size):
            raise ValueError(f"{name} claims the shape {shape} and holds {in_bytes(size)}")
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False)

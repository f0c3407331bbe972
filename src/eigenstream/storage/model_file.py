"""Model files: a .npz of plain arrays, and one JSON header that says what they are."""

import io
import json
import math
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, TypeAlias, TypeGuard

import numpy as np

from eigenstream import migration
from eigenstream.blocks import Array
from eigenstream.errors import InputError, as_flag, in_bytes
from eigenstream.formats.npy import read_header
from eigenstream.io.atomic import require_same_kind, staged
from eigenstream.io.location import Location
from eigenstream.records import FORMAT_VERSION, pack, unpack

Target: TypeAlias = str | os.PathLike[str] | IO[bytes]
FILE_OBJECT = "The file object"

_HEADER = "eigenstream"
# Models are saved uncompressed. This much more than the file's size allows for a repacked one.
_MOST_EXPANSION, _SMALL_BYTES = 4, 2**22
_FIRST_NAME_AT = 30


def save_record(value: Any, target: Location) -> None:
    """Store a tree of records."""
    arrays = _members(value)
    with staged(target) as draft, draft.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def _members(value: Any) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    header = {"format_version": FORMAT_VERSION, "content": pack(value, arrays)}
    # The header goes first, so that what is left of a truncated model is still known for one.
    return {_HEADER: np.frombuffer(json.dumps(header).encode(), np.uint8)} | arrays


def save_model_file(
    value: Any, target: Target, overwrite: bool, storage_options: dict[str, Any] | None = None
) -> None:
    """Store a model or moments, which may replace only another such file."""
    if is_file_object(target):
        # One write, since a stream cannot go back to mend the archive's headers.
        np.savez(whole := io.BytesIO(), allow_pickle=False, **_members(value))
        with _binary("wb"):
            target.write(whole.getvalue())
        return
    location = Location.of(target, storage_options)  # type: ignore[arg-type]
    require_same_kind(location, as_flag("overwrite", overwrite), "model", is_model_file)
    save_record(value, location)


def as_metadata(given: Any) -> Any:
    """Return a copy of the user's metadata, or refuse what is not JSON."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind in "biuf" and value.itemsize <= 8:
            return value.item()
        raise TypeError(f"it holds a {type(value).__name__}")

    try:
        json.dumps(given, default=plain, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"metadata is not JSON: {error}. Give dicts and lists of text, finite numbers, "
            "booleans and None."
        ) from None
    # JSON's own text would turn a key such as a partition's number into a string.
    return unpack(json.loads(json.dumps(pack(given, {}))), {})


def is_file_object(given: Any) -> TypeGuard[IO[bytes]]:
    """Return whether the user gave an open file, and not a path."""
    opened = hasattr(given, "read") or hasattr(given, "write")
    return opened and not isinstance(given, os.PathLike)


def load_record(source: Location | IO[bytes]) -> Any:
    """Return the tree of records in a file, in no more memory than the file's size calls for."""
    if isinstance(source, Location):
        return load_versioned(source)[1]
    with _binary("rb"):
        file = io.BytesIO(source.read())
    if file.read(2) != b"PK":
        raise InputError(
            f"{FILE_OBJECT} holds no eigenstream model from where it stands. Give one that save() "
            "wrote, and call seek(0) first if it was just written."
        )
    return _load(lambda: file, FILE_OBJECT)[1]


def load_versioned(location: Location) -> tuple[int, Any]:
    """Return the format version that a file was written in, and its records as they are today."""
    require_model_file(location)
    return _load(location.open, location.name)


def _load(opener: Callable[[], Any], name: str) -> tuple[int, Any]:
    with _reading(name), opener() as file, _archive(file) as archive:
        header = json.loads(_array(archive, f"{_HEADER}.npy").tobytes())
        if not (newer := (version := header["format_version"]) > FORMAT_VERSION):
            members = archive.namelist()
            arrays = {member.removesuffix(".npy"): _array(archive, member) for member in members}
            if version < FORMAT_VERSION:
                content = migration.old_file(header["content"], arrays, version)
            else:
                content = unpack(header["content"], arrays)
    if newer:
        raise InputError(
            f"{name} has format version {version}, which is newer than "
            f"this release reads ({FORMAT_VERSION}). Upgrade eigenstream."
        )
    return version, content


@contextmanager
def _binary(mode: str) -> Iterator[None]:
    """Refuse a file object that is closed, holds text, or goes the other way."""
    try:
        yield
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f'{FILE_OBJECT} cannot be used: {error}. Open it with "{mode}".') from None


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
    with _reading(location.name), location.open(ahead=False) as file:
        head = file.read(_FIRST_NAME_AT + len(name))
        if not head.startswith(b"PK") or head.endswith(name.encode()):
            return head.startswith(b"PK")
        return zipfile.is_zipfile(file) and name in zipfile.ZipFile(file).namelist()


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (PermissionError, ConnectionError) as error:
        reason = error.strerror or error
        raise InputError(f"{name} cannot be read: {reason}. Check the access to it.") from None
    except MemoryError:
        raise
    except Exception as error:
        reason = str(error)[:200] or type(error).__name__
        raise InputError(f"{name} is damaged ({reason}). Restore or refit it.") from error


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

"""Model files: a .npz of plain arrays, and one JSON header that says what they are."""

import json
import zipfile
from typing import Any

import numpy as np

from eigenstream.arrays import Array
from eigenstream.errors import InputError
from eigenstream.records import pack, unpack
from eigenstream.sources.location import Location
from eigenstream.storage.atomic import staged

FORMAT_VERSION = 1
_HEADER = "eigenstream"


def save_record(value: Any, target: Location) -> None:
    """Store a tree of records."""
    arrays: dict[str, Array] = {}
    header = {"format_version": FORMAT_VERSION, "content": pack(value, arrays)}
    arrays[_HEADER] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    with staged(target) as draft, draft.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def load_record(location: Location) -> Any:
    """Return the tree of records in a file."""
    if not location.exists():
        raise InputError(f"{location.name} does not exist. {location.parent.contents()}")
    if not is_model_file(location):
        raise InputError(
            f"{location.name} is not an eigenstream model, or is damaged. Give a file that "
            "save() or -o wrote."
        )
    try:
        with location.open() as file, np.load(file, allow_pickle=False) as arrays:
            header = json.loads(arrays[_HEADER].tobytes())
            if header["format_version"] <= FORMAT_VERSION:
                return unpack(header["content"], arrays)
    except Exception as error:
        raise InputError(f"{location.name} is damaged ({error}). Restore or refit it.") from error
    raise InputError(
        f"{location.name} has format version {header['format_version']}, which is newer than "
        f"this release reads ({FORMAT_VERSION}). Upgrade eigenstream."
    )


def is_model_file(location: Location) -> bool:
    """Return whether a path leads to a file that claims to be a model."""
    try:
        with location.open() as file, zipfile.ZipFile(file) as archive:
            return f"{_HEADER}.npy" in archive.namelist()
    except (OSError, zipfile.BadZipFile):
        return False

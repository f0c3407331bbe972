"""Keeping a result from replacing what it is made from.

A source knows its files, and a fit or a lazy result keeps those of its sources. A writer is given
them as its `inputs`. Models, reports and exports need none: each replaces only its own kind.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import combinations
from pathlib import Path

from eigenstream.errors import InputError
from eigenstream.io.location import Location


def require_apart(target: Location, inputs: Iterable[str]) -> None:
    """Refuse a target that is, holds or lies inside any of these URLs."""
    if overlaps(target, inputs):
        raise overlap_error(target)


def require_distinct(outputs: Iterable[Location]) -> None:
    """Refuse two outputs of which one would replace the other."""
    for one, other in combinations(outputs, 2):
        if _nested(one.url, other.url) or overlaps(one, [other.url]):
            raise InputError(
                f"{one.name} and {other.name} have the same path, or one is inside the other. "
                "Give each output its own."
            )


def has_entry(inputs: Iterable[str], container: Location, entry: str) -> bool:
    """Return whether one entry of a file or store is among the inputs, whatever else of it is."""
    holders = (f"{url}/".rpartition(f"/{entry}/")[0] for url in inputs)
    return overlaps(container, filter(None, holders))


def overlap_error(target: Location) -> InputError:
    return InputError(
        f"{target.name} is, or overlaps, the input: data, labels, a model or another file that "
        "this result is made from. Write to another path."
    )


def overlaps(target: Location, urls: Iterable[str]) -> bool:
    """Return whether a place is, holds or lies inside any of these.

    Local files are told apart by their identity, since one can go by many names: in another letter
    case, with other separators, or through a link or a second mount.
    """
    if not target.is_local:
        return any(url == target.path or _nested(url, target.url) for url in urls)
    place = Path(target.url)
    own, around = _identities([place]), _identities([place, *place.parents])
    paths = {Path(url) for url in urls if os.path.isabs(url)}  # noqa: PTH117
    if around & _identities(paths):
        return True
    folders = {folder for path in paths for folder in path.parents} if place.is_dir() else ()
    return bool(own & _identities(folders))


def _nested(one: str, other: str) -> bool:
    return f"{one}/".startswith(f"{other}/") or f"{other}/".startswith(f"{one}/")


def _identities(paths: Iterable[Path]) -> set[object]:
    """Return a value for each of the paths that exist, which is equal only for the same file."""
    found = set[object]()
    for path in paths:
        with suppress(OSError, ValueError):
            status = path.stat()
            # Some network drives give every file the number 0.
            found.add((status.st_dev, status.st_ino) if status.st_ino else os.path.normcase(path))
    return found

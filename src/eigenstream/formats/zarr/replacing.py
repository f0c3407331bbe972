"""Putting a new Zarr array or group in its place, and keeping the groups above it true.

A group may hold a consolidated copy of its members' metadata, which other libraries read in place
of the members' own. No one step changes both, and a stale copy would be used to decode new chunks.
So the copy is taken away just before a member is replaced, and is made again afterwards.
"""

import json
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import zarr
from zarr.storage import WrapperStore

from eigenstream.errors import InputError
from eigenstream.formats.zarr.store import ARRAY_METADATA, array_metadata, keys_in, store_at
from eigenstream.io.atomic import discard, make_parents, put_metadata, staged, uploading
from eigenstream.io.location import Location
from eigenstream.io.remote import OVERLAP, with_retries

_COPY = "consolidated_metadata"
_ROUNDS = 4


@contextmanager
def staged_folder(
    target: Location, overwrite: bool, before_swap: Callable[[], None] = lambda: None
) -> Iterator[Path]:
    """Yield a local path to make an array or group at, which then takes the target's place.

    An object store has no swap: there, the target must be new.
    """
    if target.is_local:
        with staged(target, overwrite, before_swap) as draft:
            yield draft
        return
    require_new_if_remote(target)
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, "draft")
        yield draft
        require_new_if_remote(target)
        _upload(draft, target)


def require_new_if_remote(target: Location) -> None:
    if not target.is_local and target.is_store():
        raise InputError(
            f"{target.name} cannot be replaced safely by this result, since an object store "
            "cannot rename a folder. Remove it first, or write to another name."
        )


def _upload(draft: Path, target: Location) -> None:
    """Copy a folder, with its own metadata last, so that it opens only when it is whole."""

    def copy(key: str) -> None:
        make_parents(target / key)
        size = (draft / key).stat().st_size
        with (draft / key).open("rb") as file, uploading(target / key, size) as remote:
            shutil.copyfileobj(file, remote)

    keys = keys_in(Location.of(draft))
    last = [key for key in (*ARRAY_METADATA[::-1], ".zgroup") if key in keys]
    try:
        with ThreadPoolExecutor(OVERLAP) as pool:
            list(pool.map(copy, set(keys) - set(last)))
        for key in last:
            copy(key)
    except BaseException:
        with suppress(InputError, OSError):
            for key in set(keys) & set(keys_in(target)):
                target.ask(target.fs.rm_file, (target / key).path)
        raise


@contextmanager
def changing(place: Location, groups: list[Location], version: int) -> Iterator[Callable[[], None]]:
    """Yield a function to call just before anything local, at or under `place`, is replaced.

    `groups` hold it, innermost first. Afterwards each exists, and every copy is up to date.
    """
    around, withdrawn = groups + _groups_around([place, *groups][-1]), list[Location]()

    def withdraw() -> None:
        for group in filter(_is_consolidated, around):
            withdrawn.append(group)
            _store_copy(group, None)

    try:
        yield withdraw
    except BaseException:
        for group in withdrawn:
            _consolidate(group)
        raise
    for group in groups:
        if not group.is_store():
            content = {"zarr_format": version} | ({"node_type": "group"} if version == 3 else {})
            _put_json(group / ("zarr.json" if version == 3 else ".zgroup"), content)
    for group in around:
        if group in withdrawn or _is_consolidated(group):
            _consolidate(group)


def renew_copies(member: Location) -> None:
    for group in filter(_is_consolidated, _groups_around(member)):
        _consolidate(group)


def _groups_around(folder: Location) -> list[Location]:
    parent = folder.parent
    inside = parent.path not in (folder.path, "") and parent.is_store()
    return [parent, *_groups_around(parent)] if inside else []


def _is_consolidated(group: Location) -> bool:
    own = array_metadata(group)
    return bool(own.get(_COPY)) if own else (group / ".zmetadata").exists()


def _consolidate(group: Location) -> None:
    """Renew the copy, and again if another writer's member has arrived while it was made."""
    stored = None
    for _ in range(_ROUNDS):
        store = _Unwritten(store_at(group, read_only=False))
        with warnings.catch_warnings(action="ignore"):
            with_retries(group.fs, zarr.consolidate_metadata, store)
        copy = store.held.get(".zmetadata") or store.held["zarr.json"][_COPY]
        if copy == stored:
            return
        _store_copy(group, stored := copy)


class _Unwritten(WrapperStore[Any]):
    """Holds back the metadata that zarr-python writes, since it would not flush it."""

    def __init__(self, store: Any) -> None:
        super().__init__(store)
        self.held: dict[str, Any] = {}

    async def set(self, key: str, value: Any) -> None:
        self.held[key] = json.loads(value.to_bytes())


def _store_copy(group: Location, copy: dict[str, Any] | None) -> None:
    if own := array_metadata(group):
        own.pop(_COPY, None)
        _put_json(group / "zarr.json", own | ({_COPY: copy} if copy else {}))
    elif copy:
        _put_json(group / ".zmetadata", copy)
    else:
        discard(group / ".zmetadata")


def _put_json(place: Location, content: dict[str, Any]) -> None:
    put_metadata(place, json.dumps(content, indent=2).encode())

"""Checks that the files of a list, a glob or a folder make up one set of rows."""

import glob
import re
from collections.abc import Hashable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

import numpy as np

from eigenstream.data.data import read_column
from eigenstream.data.labelled.field import Field
from eigenstream.data.source import Source
from eigenstream.data.views.base import unwrapped
from eigenstream.data.views.chain import ChainSource
from eigenstream.errors import InputError, listing
from eigenstream.io.location import Location

_SHARD = re.compile(r"(.*\D)(\d{1,6})([-_]of[-_](\d{1,6}))(?!\d)(.*)")
_COMPARED_IDS = 1024


class FileList:
    """Gathers the sources that a list stands for, with the paths that led to them."""

    def __init__(self) -> None:
        self._parts: list[Source] = []
        self._patterns: dict[str, Location] = {}
        self._paths: list[str] = []
        self._variable_was_inferred = False

    def add(self, part: Source) -> None:
        self._parts.append(part)

    def add_match(self, part: Source, place: Location, given: Location) -> None:
        """Add the source at a `place` that the path or glob `given` stands for."""
        self.add(part)
        self._paths.append(place.path)
        self._variable_was_inferred |= part.name.startswith(f"{place.name}/")
        if place != given:
            self._patterns[given.path] = given
        in_folder = isinstance(_files_of(part), ChainSource)
        for file in (file.location for file in part.stamp.files):
            if in_folder or file.path.startswith(f"{place.path}/"):
                self._paths.append(file.path)
                neighbours = file.parent / "*"
                self._patterns[neighbours.path] = neighbours

    def joined(self, labels: bool) -> Source:
        """Return the parts as one source. One file of `labels` may serve for several of rows."""
        if not labels:
            _require_each_once([leaf for part in self._parts for leaf in _leaves(part)])
        if self._patterns:
            _require_every_shard(self._paths, list(self._patterns.values()))
        _require_one_variable(self._parts, self._variable_was_inferred)
        if len(self._parts) == 1:
            return self._parts[0]
        return ChainSource([part.with_counts() for part in self._parts])


def _files_of(source: Source) -> Source:
    """Return the source without the views around it that apply no option of their own."""
    return unwrapped(source, lambda view: view.stamp.options != view.source.stamp.options)


def _leaves(source: Source) -> list[Source]:
    chain = _files_of(source)
    if not isinstance(chain, ChainSource):
        return [source]
    return [leaf for part in chain.parts for leaf in _leaves(part)]


def _require_each_once(parts: Sequence[Source]) -> None:
    seen: dict[Hashable, Source] = {}
    for part in parts if len(parts) > 1 else ():
        if (key := _identity(part)) in seen:
            raise InputError(
                f"{seen[key].name} is given twice, the second time as {part.name}, so its rows "
                "would count double. Give each file once. To make rows count for more, use "
                "sample_weight (--weights)."
            )
        if key is not None:
            seen[key] = part


def _identity(source: Source) -> Hashable:
    """Return the file, the name within it and the options, or None if those may not say all.

    A library's array that is not named for its file may be any slice of that file.
    """
    if not source.stamp.files:
        return None
    file = source.stamp.files[0].location
    _, named, inner = f"/{source.name}/".partition(f"/{file.name}/")
    if not named:
        _, named, inner = f"/{source.name}/".rpartition(f"/{file.basename}/")
    if not named:
        return None
    status = Path(file.path).stat() if file.is_local else None
    # Some mounts give every file the number 0.
    which = (status.st_dev, status.st_ino) if status and status.st_ino else file.url
    return which, inner, repr(sorted(source.stamp.options.items()))


def _require_every_shard(paths: Sequence[str], patterns: Sequence[Location]) -> None:
    """Refuse an absent shard that a pattern would match. Some pick their shards by number."""
    split = cache(lambda i: patterns[i].split())
    for path in _absent_shards(paths):
        for i, pattern in enumerate(patterns):
            folder, rest = split(i)
            if fnmatchcase(path, f"{glob.escape(folder.path)}/{rest}"):
                raise InputError(
                    f"{pattern.name} lacks the shard {path.removeprefix(folder.path + '/')}. Copy "
                    "it too. To use only some of the shards, list those by name."
                )


def _absent_shards(paths: Sequence[str]) -> Iterator[str]:
    """Yield the paths that names such as train-00002-of-00005 call for, and that are not there."""
    sets: dict[tuple[str, str], dict[str, dict[int, re.Match[str]]]] = {}
    for found in filter(None, map(_SHARD.fullmatch, paths)):
        folder, _, stem = found[1].rpartition("/")
        sets.setdefault((stem, found[4]), {}).setdefault(folder, {})[int(found[2])] = found
    for (_, total), folders in sets.items():
        count, numbers = int(total), [number for own in folders.values() for number in own]
        # The shards of one set may be spread over several folders.
        if len(numbers) == len(set(numbers)) == count:
            continue
        for own in folders.values():
            first = 1 if count in own else 0
            start, digits, of, _, end = next(iter(own.values())).groups()
            for number in range(first, first + count):
                if number not in own:
                    yield f"{start}{number:0{len(digits)}}{of}{end}"


def _require_one_variable(parts: Sequence[Source], inferred: bool) -> None:
    """Refuse fields of two names, unless the user named each, and they are of other samples."""
    variables = {part: name for part in parts if (name := _variable_of(part))}
    first_named = {name.casefold(): part for part, name in reversed(variables.items())}
    fields = sorted(first_named.values(), key=parts.index)
    for other in fields[1:]:
        if inferred or _have_the_same_ids(fields[0], other):
            names = ",".join(variables[field] for field in fields[:12])
            raise InputError(
                f"{fields[0].name} and {other.name} are different variables, and a list or a glob "
                "adds rows. To put them side by side, store them in one file, as xarray.merge "
                f"does, and name them with columns= (--columns {names}). If they are one quantity, "
                "give them one name, or if their times differ, list each path with its variable, "
                f"as in {listing([fields[0].name, other.name])}."
            )


def _variable_of(source: Source) -> str | None:
    field = unwrapped(source, lambda view: isinstance(view, Field))
    return field.variable_name if isinstance(field, Field) else None


def _have_the_same_ids(ours: Source, theirs: Source) -> bool:
    ids, others = ours.row_ids(), theirs.row_ids()
    shared, count = ids.keys() & others.keys(), min(ours.n_rows, theirs.n_rows, _COMPARED_IDS)
    return bool(shared and count) and all(
        np.array_equal(read_column(ids[name], count), read_column(others[name], count))
        for name in shared
    )

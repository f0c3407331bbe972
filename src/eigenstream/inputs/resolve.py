"""From whatever the user gave to a source."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from eigenstream.data.ids import with_ids
from eigenstream.data.labelled.axes import regrouped
from eigenstream.data.labelled.genotypes import with_stored_variants
from eigenstream.data.memory import MemorySource, as_numbers, as_numpy, tensor_source
from eigenstream.data.request import Request, is_a
from eigenstream.data.source import Source
from eigenstream.data.views.columns import named_columns
from eigenstream.data.views.nodata import with_nodata
from eigenstream.errors import InputError
from eigenstream.formats.registry import open_location, open_object
from eigenstream.inputs.batches import (
    refuse_containers,
    unpaired,
)
from eigenstream.inputs.file_lists import FileList
from eigenstream.inputs.open_source import OpenSource
from eigenstream.io.location import Location
from eigenstream.io.remote import same_store


def as_source(
    data: Any,
    request: Request = Request(),  # noqa: B008
    name: str = "X",
    storage_options: dict[str, Any] | None = None,
) -> Source:
    """Return the source for anything but an iterator."""
    data = located(unpaired(data, None)[0], name, storage_options)
    if not _is_stored_list(data):
        return _of_object(data, request, name)
    files = FileList()
    request = replace(request, inferred_ids={})
    for item in data:
        if isinstance(item, Location):
            for place in item.matches():
                files.add_match(_with_views(open_location(place, request), request), place, item)
        else:
            files.add(_of_object(item, request, name))
    return files.joined(request.labels)


def located(data: Any, name: str, storage_options: dict[str, Any] | None) -> Any:
    """Return a path or a list of them as locations, which no later change of folder can move."""
    data = [data] if is_path(data) else data
    if not _is_stored_list(data):
        return data
    if any(isinstance(item, str) and not item for item in data):
        raise InputError(f"The path of {name} is empty. Give a file, a folder or a glob.")
    return [Location.of(item, storage_options) if is_path(item) else item for item in data]


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def _is_stored_list(data: Any) -> bool:
    return isinstance(data, list | tuple) and bool(data) and all(map(_is_stored, data))


def _is_stored(item: Any) -> bool:
    stored = is_a(item, "zarr", "Array") or is_a(item, "h5py", "Dataset")
    return stored or is_path(item) or isinstance(item, Source | Location)


def _of_object(data: Any, request: Request, name: str) -> Source:
    if isinstance(data, OpenSource):
        return data.current(request)
    if isinstance(data, Source):
        return _with_views(data, request)
    if is_a(data, "zarr", "Group") or is_a(data, "h5py", "Group"):
        raise InputError(f"{name} is a group. Give one of its arrays: {sorted(data.keys())}.")
    plain = isinstance(data, np.ndarray | list | tuple)
    source = None if plain else open_object(data, request, name)
    return _with_views(source or in_memory(data, request, name), request)


def _with_views(source: Source, request: Request) -> Source:
    """Return the source under a view for each option that its format has not applied itself."""
    for name in request.text_options.keys() - source.stamp.options.keys():
        raise InputError(f"{source.name} is not the path of a text table. Leave {name}= off.")
    source = with_stored_variants(source, request.columns)
    if request.ids is not None and "ids" not in source.stamp.options:
        source = with_ids(source, request.ids)
    if request.columns is not None and "columns" not in source.stamp.options:
        source = named_columns(source, request.columns)
    if request.samples is not None and "samples" not in source.stamp.options:
        source = regrouped(source, request.samples)
    if request.nodata is not None and "nodata" not in source.stamp.options:
        source = with_nodata(source, request.nodata)
    return source


def in_memory(data: Any, request: Request, name: str) -> Source:
    """Return the source for an array, or for anything that NumPy makes one of."""
    if (source := tensor_source(data, name, request.labels)) is not None:
        return source
    refuse_containers(data, name)
    listed = isinstance(data, list | tuple)
    if listed and data and getattr(data[0], "ndim", 0) > 1:
        raise InputError(
            f"{name} is a list of arrays, which could be batches or rows. Pass iter({name}) for "
            f"batches, or np.stack({name}) for one row each."
        )
    if listed and len(data) and isinstance(data[0], str | bytes):
        # An array of fixed width would give every item the room of the longest.
        data = np.array(data, dtype=object)
    elif listed and data and as_numpy(data[0], name) is not data[0]:
        data = [as_numpy(item, name) for item in data]
    try:
        array = data if isinstance(data, np.ndarray) else np.asarray(data)
    except ValueError as error:
        raise InputError(f"The rows of {name} differ in length. Give rows of one width.") from error
    if listed and array.dtype.kind in "SU":
        # NumPy would turn a NaN or a number among text into text.
        array = np.array(data, dtype=object)
    return MemorySource(array if request.labels else as_numbers(array, name), name)


def options_for(path: Any, rows: Source) -> dict[str, Any] | None:
    """Return the storage options of the rows, if a URL is for the same store."""
    for file in rows.stamp.files[:1]:
        if isinstance(path, str) and same_store(path, file.url):
            return dict(file.location.fs.storage_options)
    return None


def is_there(path: str) -> bool:
    """Return whether some text is a glob, or leads to or into a file or store."""
    if "://" in path:
        return True
    place = Location.of(path)
    found, rest = place.split()
    in_file = not found.is_folder() or found.suffix == ".zarr"
    return not rest or in_file or place.matches() != [place]

"""The files that a source reads, those behind a Dask graph included."""

import io
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from types import ModuleType
from typing import Any

import cloudpickle
import numpy as np

from eigenstream.data.dask import Provenance
from eigenstream.data.request import is_a
from eigenstream.data.source import Source
from eigenstream.data.stamp import Stamp
from eigenstream.data.views.base import View
from eigenstream.io.remote import redacted

# Libraries whose objects are not searched: they hold data or the state of the process, not paths.
_UNRELATED = {"_thread", "asyncio", "distributed", "logging", "numpy", "pandas", "scipy"}
_FILE_NAME = re.compile(r"[^\0\n]{0,4000}([/\\][^\0\n]+|\.\w+)")


def files_of(sources: Iterable[Source]) -> frozenset[str]:
    """Return the URL of each file or store that some sources read, and of the entries there."""
    found = set[str]()
    for source in sources:
        found.update(_own_files(source))
        for array in source.info.lazy:
            graph = array.__dask_graph__()
            for layer in getattr(graph, "layers", {None: graph}).values():
                if (known := Provenance.on(layer)) and known.source:
                    found.update(_own_files(known.source), known.fitted_on)
                else:
                    _FileFinder(found).dump(layer)
    return frozenset(found)


def _own_files(source: Source) -> Iterator[str]:
    yield from (file.url for file in (*source.stamp.files, *source.stamp.markers))
    yield from _entries(source)


def _entries(source: Source) -> Iterator[str]:
    """Yield the arrays that a source reads inside its files, such as /data/cells.h5ad/obsm/X."""
    inner = [source.source] if isinstance(source, View) else getattr(source, "parts", ())
    for part in inner:
        yield from _entries(part)
    for file in () if inner else source.stamp.files:
        yield file.url
        _, found, entry = source.name.rpartition(f"{file.location.basename}/")
        if found:
            yield f"{file.url}/{entry}"


class _FileFinder(cloudpickle.Pickler):
    """Notes the files that another library's tasks name, in what they would take to a worker.

    Dask does not say what a graph reads, and each reader keeps its paths in a way of its own.
    """

    def __init__(self, found: set[str]) -> None:
        super().__init__(io.BytesIO())
        self._found = found

    def persistent_id(self, item: Any) -> int | None:
        """Return None for an object whose parts may name files, which the pickler then visits."""
        files = _files_behind(item)
        self._found.update(files or ())
        return None if files is None else 0

    def reducer_override(self, item: Any) -> Any:
        reduced = super().reducer_override(item)
        if reduced is NotImplemented and type(item) not in self.dispatch_table:
            try:
                item.__reduce_ex__(self.proto)
            except Exception:
                # A graph that runs on threads may hold what cannot be pickled.
                return tuple, ([getattr(item, "__dict__", None)],)
        return reduced


def _files_behind(item: Any) -> Iterable[str] | None:
    """Return the files that an object stands for, or None if only its parts can tell."""
    if isinstance(item, str | PurePath):
        return _file_named(str(item))
    if isinstance(item, Source):
        return _own_files(item)
    if isinstance(item, Stamp):
        return item.paths
    if isinstance(item, np.memmap | io.IOBase):
        return _file_named(str(getattr(item, "filename", getattr(item, "name", ""))))
    if is_a(item, "zarr", "Array"):
        return _folder_of(item)
    if is_a(item, "h5py", "Dataset"):
        return _file_named(item.file.filename if item else "")
    if is_a(item, "pyarrow.dataset", "FileFragment"):
        return _file_named(item.path)
    unrelated = str(type(item).__module__).partition(".")[0] in _UNRELATED
    plain = isinstance(item, type | bytes | ModuleType)
    return () if unrelated or plain or is_a(item, "fsspec", "AbstractFileSystem") else None


def _file_named(text: str) -> Iterator[str]:
    """Yield the local file that some text names, or the text if it may be the key of an object."""
    if not _FILE_NAME.fullmatch(text):
        return
    path = text.removeprefix("file://")
    if os.path.isfile(path):  # noqa: PTH113
        yield os.path.realpath(path)
    elif re.fullmatch(r".+/.+\.\w+", text) and not os.path.exists(path):  # noqa: PTH110
        yield redacted(text)


def _folder_of(array: Any) -> Iterator[str]:
    store = array.store
    if hasattr(store, "root"):
        yield os.path.realpath(store.root / array.path)
    elif hasattr(store, "fs"):
        url = store.fs.unstrip_protocol(f"{store.path}/{array.path}".rstrip("/"))
        yield os.path.realpath(url[7:]) if url.startswith("file://") else redacted(url)
    elif is_a(store, "zarr.storage", "ZipStore"):
        yield os.path.realpath(store.path)

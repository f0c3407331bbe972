"""Variables in HDF5 files, as NetCDF 4 keeps them.

h5netcdf does not serve to find their axes. It refuses a dataset that names only some of them, and
takes several times as long for each file.
"""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import h5py
import numpy as np

from eigenstream.blocks import Array
from eigenstream.data.labelled.variable import Reader, Variable, numbered, plain_value
from eigenstream.data.reading import lengths
from eigenstream.data.source import Box
from eigenstream.formats.hdf5.files import hdf5_file, is_bare_axis
from eigenstream.formats.hdf5.reader import Hdf5Source, values_in
from eigenstream.io.location import Location

_INTERNAL = ("CLASS", "NAME", "DIMENSION_", "REFERENCE_LIST", "_Netcdf4", "_ARRAY_DIMENSIONS")
# NetCDF's prefix for a variable that has the name of an axis and is not its coordinate.
_NOT_COORDINATE = "_nc4_non_coord_"


class Hdf5Variable(Variable):
    """The dataset that `origin` reads, or else one `near` it: in a file, at a path.

    The dataset's handle serves while it is open.
    """

    def __init__(
        self,
        dataset: Any,
        origin: Hdf5Source,
        is_netcdf: bool | None = None,
        near: tuple[Location, str] | None = None,
    ) -> None:
        self._dataset, self._origin = dataset, origin
        self._location, self._inner = near or (origin.location, origin.inner)
        self.name = (self._location / self._inner).name if near else origin.name
        self.stamp, self.local = origin.stamp, origin.info.local
        self.dtype, self.attrs = dataset.dtype.base, _attributes(dataset)
        self.chunks = dataset.chunks and dataset.chunks + dataset.dtype.shape
        attrs = dataset.attrs
        keys = list(attrs)
        self.dims, self.shape = _axes(
            dataset, attrs["DIMENSION_LIST"] if "DIMENSION_LIST" in keys else ()
        )
        if near is None and self.shape == (origin.n_rows, *origin.row_shape):
            self.rows = origin
        if is_netcdf is None:
            marked = any(key.startswith("_Netcdf4") for key in keys)
            is_netcdf = marked or "_NCProperties" in dataset.file.attrs
        self.is_netcdf = is_netcdf

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_dataset": None}

    @contextmanager
    def reader(self) -> Iterator[Reader]:
        if self.rows is not None and self.rows.info.in_place:
            yield self.rows.box
            return
        with self._opened() as dataset:
            yield partial(_padded, dataset)

    def sibling(self, name: str) -> Variable | None:
        origin, home = self._origin, self._location
        if origin.home.url != origin.location.url == home.url:
            # Beside a link come first the names of its own file, and then those of its target's.
            with hdf5_file(home) as file:
                if found := self._near(file, home, self._inner, name):
                    return found
            home = origin.home
        with self._opened() as dataset:
            return self._near(dataset.file, home, dataset.name, name)

    def _near(self, file: Any, location: Location, inner: str, name: str) -> Variable | None:
        # A group sees the coordinates of the groups around it.
        for group in PurePosixPath("/", inner).parents:
            if found := _member(file, group / name):
                linked = found.id.fileno != file.id.fileno
                path = str(group / name) if linked else found.name
                near = location, path.lstrip("/")
                return Hdf5Variable(found, self._origin, self.is_netcdf, near)
        return None

    def sibling_names(self) -> list[str]:
        with self._opened() as dataset:
            return [name for name in dataset.parent if _member(dataset.parent, PurePosixPath(name))]

    def attrs_of(self, name: str) -> dict[str, Any] | None:
        with self._opened() as dataset:
            groups = PurePosixPath(dataset.name or "/").parents
            paths = [str(group / name) for group in groups if str(group / name) in dataset.file]
            return _attributes(dataset.file[paths[0]]) if paths else None

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        if self._dataset:
            yield self._dataset
        else:
            with hdf5_file(self._location) as file:
                yield file[self._inner]


def _attributes(node: Any) -> dict[str, Any]:
    stored, attrs = node.attrs, {}
    for key in stored:
        if not key.startswith(_INTERNAL):
            with suppress(OSError, TypeError):
                attrs[key] = plain_value(stored[key])
    return attrs


def _member(group: Any, path: PurePosixPath) -> Any:
    found = group.get(str(path))
    if isinstance(found, h5py.Dataset) and is_bare_axis(found):
        found = group.get(str(path.with_name(_NOT_COORDINATE + path.name)))
    return found if isinstance(found, h5py.Dataset) and found.shape else None


def _axes(dataset: Any, links: Any) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """Return the names and lengths of the axes, which may be longer than what is stored."""
    shape = [*dataset.shape, *dataset.dtype.shape]
    dims = list(numbered(len(shape)))
    scales = {0: dataset.name} if not len(links) and dataset.is_scale else {}
    for axis, references in enumerate(links):
        # Copying a dataset to another file leaves references that lead nowhere.
        with suppress(IndexError, KeyError, ValueError, RuntimeError):
            scales[axis] = plain_value(h5py.h5r.get_name(references[0], dataset.id))
    for axis, scale in scales.items():
        if scale:
            dims[axis] = posixpath.basename(scale)
            if dataset.chunks and dataset.maxshape[axis] is None:
                shape[axis] = max(shape[axis], _unlimited_length(dataset.file, scale))
    return tuple(dims), tuple(shape)


def _unlimited_length(file: Any, name: str) -> int:
    """Return the length of an unlimited axis: that of the longest variable along it."""
    scale = file[name]
    length = 0 if is_bare_axis(scale) else scale.shape[0]
    for reference, axis, *_ in scale.attrs.get("REFERENCE_LIST", ()):
        with suppress(IndexError, KeyError, ValueError):
            length = max(length, file[reference].shape[axis])
    return length


def _padded(dataset: Any, box: Box) -> Array:
    stored = values_in(dataset, box)
    if stored.shape == lengths(box):
        return stored
    values = np.ma.MaskedArray(np.zeros(lengths(box), stored.dtype), mask=True)
    values[tuple(map(slice, stored.shape))] = stored
    return values

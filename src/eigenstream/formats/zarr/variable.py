"""Variables in Zarr stores, as xarray keeps them."""

import base64
import posixpath
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np
import zarr

from eigenstream.data.labelled.variable import Variable, numbered
from eigenstream.data.request import Request
from eigenstream.formats.zarr.reader import ZarrSource, open_member
from eigenstream.formats.zarr.store import Multiscale, arrays_in, node_at


class ZarrVariable(Variable):
    rows: ZarrSource

    def __init__(self, rows: ZarrSource) -> None:
        self.rows, self._array = rows, rows.array
        self.name, self.stamp, self.local = rows.name, rows.stamp, rows.info.local
        self.shape, self.dtype, attrs = rows.array.shape, rows.dtype, dict(rows.array.attrs)
        self.chunks = rows.info.chunks
        names = getattr(rows.array.metadata, "dimension_names", None)
        if "_ARRAY_DIMENSIONS" in attrs:
            names = attrs.pop("_ARRAY_DIMENSIONS")
            if _fill_marks_gaps(rows):
                attrs.setdefault("_FillValue", rows.array.metadata.fill_value)
        names = rows.image.axes if rows.image and not any(names or ()) else names
        if isinstance(attrs.get("_FillValue"), str) and self.dtype.kind == "f":
            with suppress(ValueError):
                attrs["_FillValue"] = np.frombuffer(base64.b64decode(attrs["_FillValue"]), "<f8")
        self.attrs, self.dims = attrs, numbered(len(self.shape))
        if names and len(names) == len(self.shape):
            self.dims = tuple(name or dim for name, dim in zip(names, self.dims, strict=True))

    def reader(self) -> Any:
        return nullcontext(self.rows.box)

    def sibling(self, name: str) -> Variable | None:
        node = self._node(name)
        if self.rows.image and name not in self.dims:
            # OME-Zarr keeps each label image, at its several scales, in the group "labels".
            for group in (node, self._node(f"labels/{name}")):
                if Multiscale.of(group):
                    container = self.name.removesuffix(self._array.path).rstrip("/")
                    return ZarrVariable(open_member(group.store, container, group.path, Request()))
        if not isinstance(node, zarr.Array) or not node.ndim:
            return None
        name = posixpath.join(posixpath.dirname(self.name), name)
        found = ZarrVariable(ZarrSource(node, name))
        if self.rows.is_shortened and found.dims[0] in (self.dims[0], *numbered(1)):
            return ZarrVariable(self.rows.beside(node, name))
        return found

    def sibling_names(self) -> list[str]:
        return list(arrays_in(self._node("")))

    def attrs_of(self, name: str) -> dict[str, Any] | None:
        node = self._node(name)
        return None if node is None else dict(node.attrs)

    def _node(self, name: str) -> Any:
        path = posixpath.join(posixpath.dirname(self._array.path), name).rstrip("/")
        return node_at(self._array.store, self.name, path) if self._array.path else None


def _fill_marks_gaps(rows: ZarrSource) -> bool:
    """Return whether the fill value of an array with named axes means that a value is missing.

    xarray uses it so in v2, and always writes a group. Image libraries name their axes in the same
    way, in a lone array or a pyramid, and leave the fill value at 0.
    """
    metadata, folder = rows.array.metadata, rows.info.folder
    if metadata.zarr_format != 2 or metadata.fill_value is None:
        return False
    if metadata.fill_value != 0:
        return True
    return not rows.image and bool(rows.array.path or (folder and folder.is_store()))

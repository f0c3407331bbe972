"""The elements of a stored AnnData, in HDF5 or Zarr, as sources.

anndata's own reader loads a whole column or matrix, and its lazy one decodes under h5py's lock and
cannot be sent to a worker. So the layout is followed here, for each version that anndata has
written, and the arrays themselves are left to the HDF5 and Zarr sources.
"""

import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from eigenstream.blocks import Array, Rows, as_text
from eigenstream.data.data import Cursor
from eigenstream.data.info import Info
from eigenstream.data.readers.stored_sparse import StoredCsc, StoredCsr
from eigenstream.data.reading import reading
from eigenstream.data.request import no_such
from eigenstream.data.source import Source
from eigenstream.errors import InputError
from eigenstream.formats.hdf5.files import hdf5_file
from eigenstream.formats.hdf5.files import node_at as hdf5_node_at
from eigenstream.formats.hdf5.reader import Hdf5Source
from eigenstream.formats.zarr.reader import ZarrSource
from eigenstream.formats.zarr.store import node_at, store_at
from eigenstream.io.location import Location

INDEX = "_index"
"""Stands for a table's index, whatever that is called."""

_TEXT_BYTES = 200
_TO_CSR = (
    "Or convert it from CSC where there is the memory, with adata.X = adata.X.tocsr() "
    "(or the same for a layer), and write it again."
)


@dataclass(frozen=True)
class Store:
    """An open AnnData."""

    name: str
    get: Callable[[str], Any]
    """Returns the array or group at a path, or None."""
    source: Callable[[Any, str], Source]
    """Returns the source of an array, given its path too."""

    def within(self, base: str) -> "Store":
        """Return the group at `base` as a store of its own."""
        return replace(
            self,
            name=posixpath.join(self.name, base).rstrip("/"),
            get=lambda path: self.get(posixpath.join(base, path)),
            source=lambda node, path: self.source(node, posixpath.join(base, path)),
        )

    def is_anndata(self) -> bool:
        obs = self.get("obs")
        if obs is not None and "df:index" in obs.attrs:
            raise InputError(
                f'{self.name} was written with compat="0.14", a layout that cannot be read yet. '
                "Write it again with anndata's default."
            )
        return is_table(obs) and is_table(self.get("var"))

    def names_in(self, path: str) -> list[str]:
        """Return the columns of a table, its index first, or the members of any other group."""
        node = self.get(path)
        if node is None:
            return []
        if is_array(node):
            return list(node.dtype.names or ())
        if INDEX not in node.attrs:
            return sorted(node.keys())
        return [_text(part) for part in (node.attrs[INDEX], *node.attrs.get("column-order", ()))]

    def matrix(self, path: str) -> Source | None:
        """Return the dense or sparse array at a path, or None if there is none."""
        node, (parent, field) = self.get(path), posixpath.split(path)
        if node is None:
            record = self.get(parent)
            named = is_array(record) and field in (record.dtype.names or ())
            return (
                DecodedColumn(f"{self.name}/{path}", self._array(parent), field) if named else None
            )
        if is_array(node):
            return None if node.dtype.names else self.source(node, path)
        return sparse_matrix(node, f"{self.name}/{path}", lambda it: self._array(f"{path}/{it}"))

    def column(self, table: str, name: str) -> Source:
        """Return a column of a table, with categories decoded and missing values masked."""
        names = self.names_in(table)
        name = names[0] if name == INDEX and names else name
        if name not in names:
            raise no_such(f"{self.name}/{table}", name, [name for name in names if name != INDEX])
        path = f"{table}/{name}"
        if not is_array(self.get(table)):
            return self._element(path)
        # Before anndata 0.7 a table was one array of records, and its categories lay in uns.
        records, legend = self._array(table), f"uns/{name}_categories"
        coded = records.dtype[name].kind == "i" and self.get(legend) is not None
        categories = whole_column(self._element(legend)) if coded else None
        return DecodedColumn(f"{self.name}/{path}", records, name, categories=categories)

    def _element(self, path: str) -> Source:
        node, name = self.get(path), f"{self.name}/{path}"
        if node is None or is_array(node):
            values, legend = self._array(path), node.attrs.get("categories")
            if legend is None:
                return DecodedColumn(name, values)
            # anndata 0.7 kept the categories of all columns in one group.
            table, column = posixpath.split(path)
            categories = self._element(f"{table}/__categories/{column}")
            return DecodedColumn(name, values, categories=whole_column(categories))
        if "codes" in node:
            categories = self._element(f"{path}/categories")
            return DecodedColumn(
                name, self._array(f"{path}/codes"), categories=whole_column(categories)
            )
        return DecodedColumn(name, self._array(f"{path}/values"), mask=self._array(f"{path}/mask"))

    def _array(self, path: str) -> Source:
        node = self.get(path)
        if not is_array(node):
            raise InputError(f"{self.name} has no array {path}. Copy or write it again.")
        return self.source(node, path)


@contextmanager
def opened(location: Location, is_zarr: bool) -> Iterator[Store]:
    """Open an HDF5 file or a Zarr store."""
    if is_zarr:
        store = store_at(location)
        yield Store(
            location.name,
            # Each node takes several requests to open, and most are asked for many times.
            cache(partial(node_at, store, location.name)),
            lambda node, path: ZarrSource(node, (location / path).name),
        )
        return
    with hdf5_file(location) as file:
        yield Store(
            location.name,
            partial(hdf5_node_at, file, location),
            lambda node, path: Hdf5Source(node, location, path),
        )


def sparse_matrix(group: Any, name: str, array: Callable[[str], Source]) -> Source | None:
    """Return the matrix that a group encodes, or None. `array` gives the source of a member."""
    attrs = group.attrs
    layout = _text(attrs.get("encoding-type", attrs.get("h5sparse_format", "")))
    if layout.removesuffix("_matrix") not in ("csr", "csc"):
        return None
    n, d = map(int, attrs.get("shape", attrs.get("h5sparse_shape")))
    parts = [array(member) for member in ("data", "indices", "indptr")]
    if layout.startswith("csr"):
        return StoredCsr(name, (n, d), *parts)
    return StoredCsc(name, (n, d), *parts, conversion=_TO_CSR)


class DecodedColumn(Source):
    """An array, or one `field` of its records, with text as `str` and missing values masked."""

    def __init__(
        self,
        name: str,
        stored: Source,
        field: str | None = None,
        categories: Array | None = None,
        mask: Source | None = None,
    ) -> None:
        self._stored, self._field, self._categories, self._mask = stored, field, categories, mask
        self.stamp = stored.stamp
        field_type = stored.dtype if field is None else stored.dtype[field]
        dtype = np.dtype(object) if field_type.base.kind in "OSTU" else field_type.base
        self.info = Info(
            name,
            stored.n_rows,
            stored.row_shape + field_type.shape,
            dtype if categories is None else categories.dtype,
            categorical=categories is not None or None,
            chunk_rows=stored.info.chunk_rows,
            local=stored.info.local,
        )

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        mask = None if self._mask is None else Cursor(self._mask, start, stop)
        for stored in self._stored.read(start, stop, block_rows):
            with reading(self.name, start, start + len(stored)):
                block = self._decoded(stored if self._field is None else stored[self._field])
            if mask is not None and (gaps := mask.take(len(block))).any():
                block = np.ma.MaskedArray(block, gaps)
            yield block.reshape(len(block), self.width)
            start += len(block)

    def read_bytes(self, block_rows: int) -> int:
        parts = sum(part.read_bytes(block_rows) for part in (self._stored, self._mask) if part)
        row = 2 * _TEXT_BYTES if self.dtype.hasobject else self.info.row_bytes + 16
        return parts + max(block_rows, self.info.chunk_rows) * row

    def warnings(self) -> list[str]:
        return self._stored.warnings()

    def _decoded(self, values: Array) -> Array:
        if self._categories is None:
            if not self.dtype.hasobject:
                return values
            return np.array([_text(value) for value in values.ravel().tolist()], object).reshape(
                values.shape
            )
        if not -1 <= values.min() <= values.max() < len(self._categories):
            raise ValueError("a code has no category")
        if values.min() >= 0:
            return self._categories[values]
        # The code -1, for a missing value, picks the blank at the end.
        padded = np.append(self._categories, np.zeros(1, self.dtype))
        return np.ma.MaskedArray(padded[values], values < 0)


def whole_column(column: Source) -> Array:
    """Return a whole column, such as one of `var`, with text as a NumPy string type."""
    blocks = [block[:, 0].copy() for block in column.read(0, column.n_rows, 2**16)]
    values: Any = np.ma.concatenate([np.empty(0, column.dtype), *blocks])
    values = values.astype(str) if values.dtype.hasobject else values
    return values if np.ma.is_masked(values) else values.data


def is_array(node: Any) -> bool:
    return hasattr(node, "dtype")


def is_table(node: Any) -> bool:
    return node is not None and bool(node.dtype.names if is_array(node) else INDEX in node.attrs)


def _text(value: Any) -> str:
    return str(as_text(value))

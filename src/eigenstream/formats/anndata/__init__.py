"""AnnData: .h5ad files, Zarr stores and objects. Rows are described by `obs`, columns by `var`."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from eigenstream.blocks import Array
from eigenstream.data.memory import MemorySource
from eigenstream.data.readers.absent_chunks import as_matrix
from eigenstream.data.request import Request, is_a, no_such
from eigenstream.data.source import Source
from eigenstream.data.stamp import Stamp
from eigenstream.data.views.base import View
from eigenstream.errors import InputError, listing
from eigenstream.formats import dask, hdf5, scipy_sparse, zarr
from eigenstream.formats.anndata.store import (
    INDEX,
    Store,
    is_table,
    opened,
    sparse_matrix,
    whole_column,
)
from eigenstream.formats.zarr.store import is_zip, store_and_path
from eigenstream.io.location import Location

# Before anndata 0.7, the parts of raw were called raw.X and raw.var.
_RAW = {"raw/X": "raw/var", "raw.X": "raw.var"}


class Tables(Protocol):
    def column(self, table: str, name: str) -> Source:
        """Return a column of `obs` or `var`."""


class Annotated(View):
    """A matrix, with `obs` and, unless its columns are not genes, the table `var`.

    `ids` is what a result calls the names of the cells. It is empty if they have none.
    """

    def __init__(
        self, rows: Source, tables: Tables, var: str | None, ids: str, logged: bool = False
    ) -> None:
        super().__init__(rows)
        self._tables, self._var, self._ids = tables, var, ids
        self.logged = logged
        """The data says that its values are logarithms already."""
        self._describe(folder=None)
        if var is not None:
            self._describe(feature_names=tuple(map(str, self.column_values(INDEX).tolist())))

    def over(self, source: Source) -> Source:
        return Annotated(source, self._tables, self._var, self._ids, self.logged)

    def sibling(self, name: str) -> Source:
        name = INDEX if name == self._ids else name.removeprefix("obs/")
        return self._tables.column("obs", name)

    def row_ids(self) -> dict[str, Source]:
        return {self._ids: self.sibling(INDEX)} if self._ids else {}

    def column_values(self, name: str) -> Array:
        if self._var is None:
            return super().column_values(name)
        column = self._tables.column(self._var, name.removeprefix("var/"))
        if column.n_rows != self.width:
            raise InputError(
                f"{self.name} has {self.width:,} columns and {column.name} has "
                f"{column.n_rows:,} rows. Write the data again."
            )
        values = whole_column(column)
        if np.ma.is_masked(values):
            raise InputError(f"{column.name} has missing values. Give it one for each gene.")
        return values


@dataclass(frozen=True)
class _Stored:
    """The AnnData at `base` in a file or store."""

    location: Location
    is_zarr: bool
    base: str

    @contextmanager
    def opened(self) -> Iterator[Store]:
        with opened(self.location, self.is_zarr) as store:
            yield store.within(self.base)

    def column(self, table: str, name: str) -> Source:
        with self.opened() as store:
            return store.column(table, name)


@dataclass(frozen=True)
class _Frames:
    """The tables of an object, which may have changed since any file was written."""

    frames: dict[str, Any]

    def column(self, table: str, name: str) -> Source:
        frame = self.frames[table]
        if name != INDEX and name not in frame.columns:
            raise no_such(table, name, list(frame.columns))
        series = frame.index if name == INDEX else frame[name]
        series = series.to_series() if is_a(series, "xarray", "DataArray") else series
        gaps = np.asarray(series.isna())
        present = np.asarray(series[~gaps])
        values = np.zeros(len(gaps), present.dtype)
        values[~gaps] = present
        source = MemorySource(
            np.ma.MaskedArray(values, gaps) if gaps.any() else values, f"{table}/{name}"
        )
        source._describe(categorical=series.dtype.name == "category" or None)
        return source


def claims(location: Location, head: bytes | None) -> bool:
    return hdf5.claims(location, head) or zarr.claims(location, head)


def open_file(location: Location, inner: str, request: Request) -> Source | None:
    """Return X, or the matrix or the column that `inner` names, if it leads into an AnnData."""
    is_zarr = location.is_folder() or is_zip(location)
    inner = store_and_path(location, inner)[1] if is_zarr else inner
    steps = inner.split("/") if inner else []
    # An AnnData may be any group, and may lie within another, as each modality of a MuData does.
    bases = ["/".join(steps[:end]) for end in range(len(steps), -1, -1)]
    if location.is_folder():
        bases = [base for base in bases if (location / base / "obs").is_store()]
    if not bases:
        return None
    with opened(location, is_zarr) as store:
        base = next((base for base in bases if store.within(base).is_anndata()), None)
        if base is None:
            return None
        path = inner.removeprefix(base).lstrip("/")
        source = _element(store.within(base), path, request, _Stored(location, is_zarr, base))
    outside = [
        file.location for file in source.stamp.files if not is_zarr and file.url != location.url
    ]
    source.stamp = Stamp.of(location, *outside, versioned=False).watching(source.stamp)
    return source


def _element(store: Store, path: str, request: Request, tables: Tables) -> Source:
    parent, last = posixpath.split(path)
    if parent.split("/")[-1] in ("obs", "var"):
        return store.column(parent, last)
    obs = store.names_in("obs")
    if request.labels and path in ("", "obs"):
        raise InputError(
            f"{store.name}/obs holds {listing(obs[1:]) or 'no columns'}. "
            f"Add a name, as in {store.name}/obs/{obs[-1]}."
        )
    if path in ("raw", "raw/X"):
        path = "raw.X" if store.get("raw.X") is not None else "raw/X"
    path = path or "X"
    rows = store.matrix(path)
    if rows is None:
        if path != "obsm" and is_table(store.get(path)):
            raise InputError(f"{store.name}/{path} is a table, not a matrix. Store it as an array.")
        raise InputError(
            f"{store.name} has no matrix {path!r}. Its matrices are "
            f"{listing(_matrices(store)) or 'none'}; add one to the path."
        )
    rows = as_matrix(rows, request)
    if path == "X" or parent == "layers":
        logged = path == "X" and store.get("uns/log1p") is not None
        return Annotated(rows, tables, "var", _id_name(obs[0]), logged)
    if path in _RAW or parent in ("obsm", "obsp"):
        return Annotated(rows, tables, _RAW.get(path), _id_name(obs[0]))
    return rows


def _matrices(store: Store) -> list[str]:
    found = [path for path in ("X", *_RAW) if store.get(path) is not None]
    return found + [
        f"{group}/{item}" for group in ("layers", "obsm") for item in store.names_in(group)
    ]


def _id_name(index: str | None) -> str:
    return "obs_names" if index in (None, INDEX, "index") else str(index)


def from_object(data: Any, request: Request, name: str) -> Source | None:
    if is_a(data, "anndata.abc", "CSRDataset", "CSCDataset"):
        rows = sparse_matrix(data.group, name, lambda it: _matrix(data.group[it], request, name))
        return rows and as_matrix(rows, request)
    if not is_a(data, "anndata", "AnnData", "Raw"):
        return None
    owner = getattr(data, "_adata", data)
    if owner.isbacked and owner.is_view:
        raise InputError(
            f"{name} is a view of a backed AnnData, which can only be loaded whole. Choose genes "
            "with Prepare(select=...) and cells with a sample_weight of 0 or 1."
        )
    if data.X is None:
        raise InputError(f"{name} is an AnnData with no X. Give one of its layers.")
    tables = _Frames({"obs": owner.obs, "var": data.var})
    logged = data is owner and "log1p" in owner.uns
    rows = _matrix(data.X, request, name)
    return Annotated(rows, tables, "var", _id_name(owner.obs.index.name), logged)


def _matrix(data: Any, request: Request, name: str) -> Source:
    """Return the source for any kind of array that an AnnData object holds."""
    readers = [from_object, *(kind.from_object for kind in (scipy_sparse, dask, hdf5, zarr))]
    found = (reader(data, Request(nodata=request.nodata), name) for reader in readers)
    return next(filter(None, found), None) or MemorySource(np.asanyarray(data), name)

"""10x Genomics' count matrices in HDF5, as Cell Ranger 2 and later write them.

The file holds genes × cells by columns, and those same arrays are cells × genes by rows.
"""

from dataclasses import dataclass
from itertools import islice
from typing import Any

import h5py
import numpy as np

from eigenstream.data.memory import MemorySource
from eigenstream.data.readers.absent_chunks import as_matrix
from eigenstream.data.readers.stored_sparse import StoredCsr
from eigenstream.data.request import Request, no_such
from eigenstream.data.source import Source
from eigenstream.data.views.base import with_warnings
from eigenstream.data.views.columns import ChosenColumns
from eigenstream.errors import InputError, listing
from eigenstream.formats import hdf5
from eigenstream.formats.anndata import Annotated
from eigenstream.formats.anndata.store import INDEX, DecodedColumn, Store, opened, whole_column
from eigenstream.formats.damage import damaged
from eigenstream.formats.hdf5.files import browsed
from eigenstream.io.location import Location

_PARTS = ("data", "indices", "indptr")
_GENES = "Gene Expression"
# Each column of `var` under scanpy's name, and where versions 3 and 2 keep it.
_VAR = {
    INDEX: ("features/name", "gene_names"),
    "gene_ids": ("features/id", "genes"),
    "feature_types": ("features/feature_type",),
    "genome": ("features/genome",),
}


def claims(location: Location, head: bytes | None) -> bool:
    if location.suffix not in (".h5", ".hdf5") or not hdf5.claims(location, head):
        return False
    with browsed(location) as file:
        return bool(_matrices(file))


def open_file(location: Location, inner: str, request: Request) -> Source | None:
    """Return the counts of genes, or those of the group or the feature type that `inner` names."""
    with opened(location, is_zarr=False) as store:
        groups = _matrices(store.get(""))
        if inner and inner not in groups and store.get(inner) is not None:
            return None
        if inner not in groups and len(groups) > 1:
            raise InputError(
                f"{location.name} holds the genomes {listing(groups)}. "
                f"Add one, as in {location.name}/{groups[0]}."
            )
        group = inner if inner in groups else groups[0]
        counts = as_matrix(_counts(store.within(group), (location / inner).name), request)
        typed = store.get(f"{group}/features/feature_type") is not None
    tables = _Tables(location, group)
    if inner == group or not (typed or inner):
        return Annotated(counts, tables, "var", "obs_names")
    types = whole_column(tables.column("var", "feature_types")) if typed else np.array([], str)
    kinds = list(dict.fromkeys(types.tolist()))
    if not inner and len(kinds) < 2:
        return Annotated(counts, tables, "var", "obs_names")
    if (inner or _GENES) not in kinds:
        raise no_such(location.name, inner or _GENES, [*kinds, group])
    chosen = np.flatnonzero(types == (inner or _GENES))
    some: Source = ChosenColumns(counts, chosen)
    if not inner:
        others = listing(kind for kind in kinds if kind != _GENES)
        some = with_warnings(
            some,
            f"{location.name} also holds {others}, and only {_GENES!r} is used. Name a type, as in "
            f"{location.name}/{_GENES}, or add /{group} for all of them.",
        )
    return Annotated(some, _Tables(location, group, chosen), "var", "obs_names")


def _matrices(file: Any) -> list[str]:
    """Return the names of the groups that hold counts. A file has one for each genome, at most."""
    groups = {name: file.get(name) for name in islice(file, 16)}
    return [
        name
        for name, group in groups.items()
        if isinstance(group, h5py.Group)
        and all(it in group for it in ("barcodes", "shape", *_PARTS))
    ]


def _counts(group: Store, name: str) -> Source:
    shape, barcodes = group.get("shape")[()], group.get("barcodes").shape
    if shape.shape != (2,) or barcodes != (shape[1],):
        raise damaged(name, f"its shape is {shape}, and it has {barcodes} barcodes")
    parts = (group.source(group.get(part), part) for part in _PARTS)
    return StoredCsr(name, (int(shape[1]), int(shape[0])), *parts)


@dataclass(frozen=True)
class _Tables:
    """The barcodes and the features of a group, as AnnData's `obs` and `var`."""

    location: Location
    group: str
    features: Any = None
    """The numbers of the features that are read, if not all are."""

    def column(self, table: str, name: str) -> Source:
        places = _VAR if table == "var" else {INDEX: ("barcodes",), "barcodes": ("barcodes",)}
        with opened(self.location, is_zarr=False) as store:
            group = store.within(self.group)
            paths = {
                key: path for key in places for path in places[key] if group.get(path) is not None
            }
            if name not in paths:
                raise no_such(group.name, name, [key for key in paths if key != INDEX])
            stored = group.source(group.get(paths[name]), paths[name])
        column = DecodedColumn(stored.name, stored)
        if table == "obs" or self.features is None:
            return column
        return MemorySource(whole_column(column)[self.features], column.name)

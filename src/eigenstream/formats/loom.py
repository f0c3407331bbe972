"""Loom files: HDF5 with genes in the rows of a matrix, and cells in its columns."""

import posixpath
from dataclasses import dataclass, replace

from eigenstream.data.labelled.field import field_of
from eigenstream.data.labelled.variable import SourceVariable
from eigenstream.data.request import Request, no_such
from eigenstream.data.source import Source
from eigenstream.formats import hdf5
from eigenstream.formats.anndata import Annotated
from eigenstream.formats.anndata.store import INDEX, DecodedColumn, is_array, opened
from eigenstream.formats.hdf5.files import browsed, hdf5_file
from eigenstream.io.location import Location

_GROUPS = {"obs": "col_attrs", "var": "row_attrs"}
# What loompy and anndata call the names of the cells and of the genes.
_NAMES = {"obs": ("CellID", "obs_names"), "var": ("Gene", "var_names")}


@dataclass(frozen=True)
class _Attributes:
    """The attributes of the cells and of the genes, under AnnData's names for those tables."""

    location: Location
    indexes: dict[str, str | None]

    def column(self, table: str, name: str) -> Source:
        group, name = _GROUPS[table], self.indexes[table] or name if name == INDEX else name
        path = f"{group}/{name.removeprefix(f'{group}/')}"
        with opened(self.location, is_zarr=False) as store:
            if not is_array(node := store.get(path)):
                raise no_such(f"{store.name}/{group}", name, store.names_in(group))
            return DecodedColumn(f"{store.name}/{path}", store.source(node, path))


def claims(location: Location, head: bytes | None) -> bool:
    if location.suffix in (".nc", ".h5ad") or not hdf5.claims(location, head):
        return False
    with browsed(location) as file:
        return all(name in file for name in ("matrix", *_GROUPS.values()))


def open_file(location: Location, inner: str, request: Request) -> Source:
    """Return the matrix or a layer, with cells as rows unless `samples` names the stored rows."""
    inner = inner or "matrix"
    is_matrix = inner == "matrix" or posixpath.dirname(inner) == "layers"
    if not is_matrix or tuple(map(str, request.samples or (1,))) not in (("1",), ("-1",)):
        return hdf5.open_file(location, inner, request)
    stored = SourceVariable(hdf5.open_file(location, inner, replace(request, samples=None)))
    with hdf5_file(location) as file:
        indexes = {
            table: next((name for name in names if name in file[_GROUPS[table]]), None)
            for table, names in _NAMES.items()
        }
    cells = field_of(stored, {"dim_1": stored.shape[1]})
    source = Annotated(
        cells, _Attributes(location, indexes), indexes["var"] and "var", indexes["obs"] or ""
    )
    source.stamp = source.stamp.with_options(samples=request.samples)
    return source

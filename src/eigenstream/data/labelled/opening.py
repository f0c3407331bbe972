"""Opening a variable, and choosing it among those of a file."""

import posixpath
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from eigenstream.blocks import Array, joined
from eigenstream.data.info import common_chunks
from eigenstream.data.labelled.axes import doubt_of_first_axis, sample_axes
from eigenstream.data.labelled.decoding import ENCODING, NODATA
from eigenstream.data.labelled.field import Field, field_of
from eigenstream.data.labelled.genotypes import CALLS, AlleleCounts, Alleles, holds_calls
from eigenstream.data.labelled.results import SAMPLES, free_name
from eigenstream.data.labelled.variable import Variable, plain_value
from eigenstream.data.request import NoData, Request, no_such, only_array
from eigenstream.data.source import Box, ColumnChoice, Source
from eigenstream.data.views.base import View
from eigenstream.data.views.side_by_side import SideBySide
from eigenstream.errors import InputError, listing
from eigenstream.prepare.grid import Grid

_SIGNS = {*ENCODING, *NODATA, SAMPLES, "DIMENSION_LIST", "_Netcdf4Dimid", "_ARRAY_DIMENSIONS"}
# The attributes by which one variable names others that only describe it.
_REFERENCES = ("coordinates", "bounds", "climatology", "cell_measures", "ancillary_variables")


def is_labelled(array: Any) -> bool:
    """Return whether an HDF5 dataset or Zarr array has named axes or encoded values."""
    names = getattr(getattr(array, "metadata", None), "dimension_names", None)
    return any(names or ()) or not _SIGNS.isdisjoint(array.attrs)


def open_variable(variable: Variable, request: Request) -> Field:
    """Return a variable with its rows along the axes that were asked for, or else the first."""
    if not variable.dims:
        raise InputError(f"{variable.name} holds a single value, not rows.")
    if holds_calls(variable):
        haplotypes = "ploidy" in sample_axes(variable, request.samples or ())
        variable = (Alleles if haplotypes else AlleleCounts)(variable)
    noted = [
        dim for dim in str(variable.attrs.get(SAMPLES, "")).split(", ") if dim in variable.dims
    ]
    source = field_of(variable, sample_axes(variable, request.samples or noted or (0,)))
    source.stamp = source.stamp.with_options(samples=request.samples)
    given = request.labels or request.samples or noted
    if not given and (doubt := doubt_of_first_axis(variable)):
        source.doubts.append(doubt)
        # The rows of a matrix are its samples by a convention that other arrays do not have.
        source.unclear = doubt if len(variable.dims) > 2 else None
    files = (file.location.basename for file in variable.stamp.files if file.version)
    container, name = posixpath.split(variable.name)
    if source.grid is not None and container and name not in files:
        source.variable_name = name
    return source


def side_by_side(
    group: str, find: Callable[[str], Variable | None], request: Request
) -> Field | None:
    """Return the variables of a group that `columns` names, or None if it names none of them."""
    names = [str(name) for name in request.columns or ()]
    # The names of a thousand columns of one array need not each be looked for.
    if not any(map(find, names[:2])):
        return None
    if len(set(names)) < len(names):
        raise InputError(f"{group}: columns= has a name twice, in {listing(names)}. Drop one.")
    fields: dict[str, Field] = {}
    for name in names:
        if (variable := find(name)) is None:
            raise InputError(f"{group} has no variable {name!r}. Check the names in columns=.")
        # Every variable has its rows along the axes of the first, wherever it stores them.
        first = next(iter(fields.values()), None)
        samples = request.samples if first is None else tuple(first.samples)
        fields[name] = open_variable(variable, replace(request, samples=samples))
    source = StackedField(fields) if len(fields) > 1 else fields[names[0]]
    source.stamp = replace(source.stamp, options={}).with_options(
        columns=request.columns, samples=request.samples
    )
    return source


def is_dataset(name: str, variables: list[Any]) -> InputError:
    """Return the error for a Dataset of which no variable was named."""
    return InputError(
        f"{name} is a Dataset. Give one of its variables: {variables}. "
        "To put several side by side, name them in open(..., columns=)."
    )


def only_member(group: str, arrays: Mapping[str, Any], request: Request) -> str:
    """Return the name of the one array of an HDF5 or Zarr group that can serve."""
    sparse = [name.removesuffix("/indptr") for name in arrays if name.endswith("/indptr")]
    if sparse and not request.labels:
        raise InputError(
            f"{group} holds a sparse matrix, at {listing(sparse)}, among {listing(arrays)}. "
            f"Add the name of the AnnData, or of an array, as in {group}/{sparse[0]}."
        )
    try:
        return only_array(group, {name: _shape(array) for name, array in arrays.items()}, request)
    except InputError:
        if not any(map(is_labelled, arrays.values())):
            raise
    return only_field(group, arrays, request)


def only_field(group: str, arrays: Mapping[str, Any], request: Request) -> str:
    """Return the name of the one array that can serve, leaving out bounds and coordinates."""
    if CALLS in arrays and not request.labels:
        return CALLS
    references = (array.attrs.get(key, "") for array in arrays.values() for key in _REFERENCES)
    describing = {name for text in references for name in str(plain_value(text)).split()}
    fields = {
        name: array for name, array in arrays.items() if request.labels or name not in describing
    }
    shapes = {name: _shape(item) for name, item in (fields or arrays).items() if item.dtype != "S1"}
    try:
        return only_array(group, shapes, request)
    except InputError as error:
        if request.columns:
            raise no_such(group, str(request.columns[0]), list(shapes)) from None
        if request.labels or sum(len(shape) > 1 for shape in shapes.values()) < 2:
            raise
        raise InputError(
            f"{error} To put several side by side, name them in columns= (--columns)."
        ) from None


def _shape(array: Any) -> tuple[int, ...]:
    """Return the shape of an array, with the axes that an HDF5 array type holds in each item."""
    return (*(array.shape or ()), *array.dtype.shape)


class StackedField(Field, View):
    """Fields by name. On one grid, a row gains a first axis, `variable`. Otherwise it is flat."""

    def __init__(self, fields: Mapping[str, Field]) -> None:
        self._fields, head = dict(fields), next(iter(fields.values()))
        for field in fields.values():
            if field.samples != head.samples:
                raise InputError(
                    f"{head.name} has its rows along {head.samples}, and {field.name} along "
                    f"{field.samples}. Give variables that have the same sample axes."
                )
        Field.__init__(self, head.variable, head.samples)
        self.unclear = head.unclear
        self.source = SideBySide(list(fields.values()))
        self.stamp, names = self.source.stamp, np.array(list(fields))
        same = all(
            field.features == head.features and field.axes == head.axes for field in fields.values()
        )
        grid = _stacked(names, head) if same else _flat(self._fields)
        chunks = (
            common_chunks([it.info for it in fields.values()], head.row_shape) if same else None
        )
        self.info = replace(
            self.source.info,
            row_shape=(len(names), *head.row_shape) if same else self.source.row_shape,
            feature_names=None if any(f.row_shape for f in fields.values()) else tuple(fields),
            grid=grid,
            units=tuple(unit for field in fields.values() for unit in field.units),
            chunks=chunks and (chunks[0], 1, *chunks[1:]),
        )

    def box(self, box: Box) -> Array:
        if self.info.chunks is None:
            return Source.box(self, box)
        fields = list(self._fields.values())[box[1]]
        stack = joined([field.box((box[0], *box[2:]))[None] for field in fields])
        return stack.swapaxes(0, 1).astype(self.dtype, copy=False)

    def select(self, choice: ColumnChoice) -> Source:
        return self

    def with_nodata(self, nodata: NoData) -> "StackedField":
        fields = self._fields.items()
        stack = StackedField({name: field_of(f.variable, f.samples, nodata) for name, f in fields})
        stack.unclear = self.unclear
        return stack

    def column_values(self, name: str) -> Array:
        return joined([field.column_values(name) for field in self._fields.values()])

    def warnings(self) -> list[str]:
        return self.source.warnings()


def _stacked(names: Array, head: Field) -> Grid:
    coordinates = head.grid.coordinates if head.grid else {}
    axis = free_name("variable", [*head.axes, *coordinates])
    return Grid((axis, *head.axes), {axis: ((axis,), names, {}), **coordinates})


def _flat(fields: dict[str, Field]) -> Grid:
    """Return one axis, along which each column has its variable's name and its coordinates."""
    widths = [field.width for field in fields.values()]
    coordinates: dict[str, Any] = {"variable": (("column",), np.repeat(list(fields), widths), {})}
    at = 0
    for field in fields.values():
        for name, (dims, values, attrs) in (field.grid.coordinates if field.grid else {}).items():
            if values.dtype.kind not in "iuf":
                continue
            flat = coordinates.setdefault(name, (("column",), np.full(sum(widths), np.nan), attrs))
            turned = values.transpose([dims.index(dim) for dim in field.axes if dim in dims])
            shape = [length if dim in dims else 1 for dim, length in field.features.items()]
            spread = np.broadcast_to(turned.reshape(shape), field.row_shape)
            flat[1][at : at + field.width] = spread.ravel()
        at += field.width
    parts = {
        name: (field.row_shape, field.grid or Grid(field.axes, {}))
        for name, field in fields.items()
    }
    return Grid(("column",), coordinates, parts)

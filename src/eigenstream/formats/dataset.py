"""A result as xarray knows a Dataset: scores over the input's sample axes, and the model's maps.

NetCDF files and Zarr groups share this layout.
"""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from eigenstream.blocks import Array, as_text
from eigenstream.data.labelled.joining import Coordinate, grid_mapping, sample_layout
from eigenstream.data.labelled.results import SAMPLES, free_name, result_name
from eigenstream.data.result import Result, spare_value
from eigenstream.errors import InputError
from eigenstream.prepare.grid import Grid

_TIME_UNITS = {"ns": "nanoseconds", "us": "microseconds", "ms": "milliseconds"}


class NewVariable(NamedTuple):
    """A variable to be written. Text comes as objects."""

    name: str
    dims: tuple[str, ...]
    shape: tuple[Any, ...]
    """Its first length is None if the rows are not counted."""
    dtype: np.dtype
    blocks: Iterator[Array]
    row_axes: int
    """How many of its first axes the blocks run along."""
    attrs: dict[str, Any]
    """Complete only once the blocks have been read."""


class Container(Protocol):
    """A file or group that is being written."""

    least_float: np.dtype

    def add_axis(self, name: str, length: int | None) -> None:
        """Add an axis. One of no length grows with the rows that are written along it."""

    def add_scalar(self, name: str, attrs: dict[str, Any]) -> None:
        """Add a variable that is there only for its attributes."""

    def add_variable(self, new: NewVariable) -> None: ...


def write_dataset(result: Result, container: Container) -> None:
    """Write a result with the coordinates of its input, and what its model says of itself."""
    flat: dict[str, Any] = {"row": result.n_rows}
    sizes, columns = sample_layout(result.like) or (flat, {})
    samples, out = tuple(sizes), _Dataset(container, sizes, grid_mapping(result.like))
    kept = {
        name: Coordinate.of(column, samples)
        for name, column in result.ids.items()
        if name not in columns
    }
    ids = {out.claim(name, item.dims): item for name, item in (columns | kept).items()}
    axes, beside = _column_axes(out, result)
    name, dims = out.claim(result_name(result.names)), (*out.samples, *axes)
    attrs = {SAMPLES: ", ".join(out.samples), **out.describing(dims, [*ids, *beside])}
    rows = out.stream(
        name, dims, result.dtype, attrs, result.blocks, len(samples), result.keeps_type
    )
    for key, column in ids.items():
        own = tuple(out.samples[samples.index(dim)] for dim in column.dims)
        count = out.stream(key, own, column.dtype, column.attrs, column.blocks, len(own))
        if len(own) == len(samples) and count != rows:
            raise InputError(
                f"The result has {rows:,} rows and the input's {key} has {count:,}. "
                "Give the data that the result was made from as like=."
            )
    _add_model(out, result, axes)


def _column_axes(out: "_Dataset", result: Result) -> tuple[tuple[str, ...], list[str]]:
    """Add the axes of a row of the result, and return them with their coordinates' names."""
    like, shape = result.like, result.row_shape
    if result.names is not None and shape:
        return out.add_grid(_listed("component", result.names), shape)
    # A result as wide as a field, such as that of inverse_transform, lies on the field's grid.
    if like is not None and like.grid and shape in (like.row_shape, (like.width,)):
        return out.add_grid(like.grid, like.row_shape)
    scores = shape == (len(next(iter(result.components.figures.values()), ())),)
    return out.add_grid(_unnamed("component" if scores else "column", shape), shape)


def _add_model(out: "_Dataset", result: Result, axes: tuple[str, ...]) -> None:
    model, like = result.components, result.like
    if not (model.figures or model.maps):
        return
    count = len(model.names)
    if result.row_shape != (count,) or not axes[0].startswith("component"):
        axes, _ = out.add_grid(Grid(("component",), {}), (count,))
    for name, values in model.figures.items():
        out.put(out.claim(name), axes, values[:count], {})
    grid = model.grid
    for kind, make in model.maps.items():
        maps = make()
        shape = maps.shape[1:]
        grid = grid or (like.grid if like and like.row_shape == shape else None)
        if grid is None and model.feature_names and len(shape) == 1:
            grid = _listed("feature", model.feature_names)
        grid = grid or _unnamed("feature", shape)
        dims, beside = out.add_grid(grid, shape)
        out.put(out.claim(kind), (*axes, *dims), maps, out.describing(dims, beside))


def _listed(axis: str, names: tuple[str, ...]) -> Grid:
    return Grid((axis,), {axis: ((axis,), np.array(names), {})})


def _unnamed(stem: str, shape: tuple[int, ...]) -> Grid:
    return Grid((stem,) if len(shape) == 1 else tuple(f"{stem}_{i}" for i in range(len(shape))), {})


class _Dataset:
    """A container in which no name is used twice."""

    def __init__(
        self,
        container: Container,
        sizes: dict[str, Any],
        projection: tuple[str, dict[str, Any]] | None,
    ) -> None:
        self._container, self._taken, self._sizes = container, set[str](), dict[str, Any]()
        self._grids: dict[Grid, tuple[tuple[str, ...], list[str]]] = {}
        self._axes = {dim: self.claim(dim) for dim in sizes}
        self.samples = tuple(self._axes.values())
        for dim, length in sizes.items():
            self._add_axis(self._axes[dim], length)
        self._projection = projection and self.claim(projection[0])
        if projection and self._projection:
            container.add_scalar(self._projection, projection[1])

    def claim(self, name: str, dims: tuple[str, ...] = ()) -> str:
        """Return a name that NetCDF allows and that is new, but for the coordinate of an axis."""
        if dims == (name,):
            return self._axes[name]
        name = free_name(re.sub(r"^\W|[\s/\x00-\x1f]", "_", name) or "index", self._taken)
        self._taken.add(name)
        return name

    def describing(self, dims: tuple[str, ...], coordinates: Iterable[str]) -> dict[str, str]:
        """Return the attributes that tie a variable to its other coordinates and its projection."""
        names = [name for name in coordinates if name not in self._sizes]
        attrs = {}
        if self._projection and sum(not dim.startswith("component") for dim in dims) > 1:
            attrs["grid_mapping"] = self._projection
            names.append(self._projection)
        return attrs | ({"coordinates": " ".join(names)} if names else {})

    def add_grid(self, grid: Grid, shape: tuple[int, ...]) -> tuple[tuple[str, ...], list[str]]:
        """Add axes and their coordinates, once, and return the names of each."""
        if grid not in self._grids:
            axes = {axis: self.claim(axis) for axis in grid.axes}
            for axis, length in zip(axes.values(), shape, strict=True):
                self._add_axis(axis, length)
            names = []
            for name, (dims, values, attrs) in grid.coordinates.items():
                names.append(axes[name] if dims == (name,) else self.claim(name))
                self.put(names[-1], tuple(axes[dim] for dim in dims), values, attrs)
            self._grids[grid] = tuple(axes.values()), names
        return self._grids[grid]

    def put(self, name: str, dims: tuple[str, ...], values: Array, attrs: dict[str, str]) -> None:
        self.stream(name, dims, values.dtype, attrs, iter([values]), 1)

    def stream(
        self,
        name: str,
        dims: tuple[str, ...],
        dtype: np.dtype,
        attrs: dict[str, Any],
        blocks: Iterator[Array],
        row_axes: int,
        keeps_type: bool = False,
    ) -> int:
        """Write a variable whose first `row_axes` axes the blocks run along, and count its rows."""
        coding = _Coding(dtype, self._container.least_float, keeps_type)
        shape, rows = tuple(self._sizes[dim] for dim in dims), 0
        coding.attrs.update(attrs | coding.attrs)

        def coded() -> Iterator[Array]:
            nonlocal rows
            for block in blocks:
                rows += len(block)
                yield coding(block).reshape(len(block), *shape[row_axes:])

        new = NewVariable(name, dims, shape, coding.stored, coded(), row_axes, coding.attrs)
        self._container.add_variable(new)
        return rows

    def _add_axis(self, name: str, length: int | None) -> None:
        self._sizes[name] = length
        self._container.add_axis(name, length)


class _Coding:
    """How CF holds the values of a NumPy type. `attrs` is complete once all have been seen."""

    def __init__(self, dtype: np.dtype, least_float: np.dtype, keeps_type: bool) -> None:
        self.attrs: dict[str, Any] = {}
        self._dtype, self.stored = dtype, np.dtype(object)
        if dtype.kind in "iuf":
            # A byte has no value to spare for gaps.
            is_byte = dtype.itemsize == 1 and not keeps_type
            least = least_float if dtype.kind == "f" else np.dtype("i2" if is_byte else dtype)
            self.stored = np.promote_types(dtype, least)
        elif dtype.kind == "b":
            self.stored, self.attrs = np.dtype("i1"), {"dtype": "bool"}
        elif dtype.kind in "Mm":
            unit = np.datetime_data(dtype)[0]  # type: ignore[arg-type]
            self._dtype = dtype if unit in _TIME_UNITS else np.dtype(f"{dtype.kind}8[s]")
            units = _TIME_UNITS.get(unit, "seconds")
            self.stored, self.attrs = np.dtype("i8"), {"units": units}
            if dtype.kind == "M":
                self.attrs = {
                    "units": f"{units} since 1970-01-01",
                    "calendar": "proleptic_gregorian",
                }

    def __call__(self, block: Array) -> Array:
        values, gaps = np.ma.getdata(block), np.ma.getmaskarray(block)
        if self.stored.kind == "O":
            words = (
                "" if gap else _word(item) for item, gap in zip(values.flat, gaps.flat, strict=True)
            )
            return np.fromiter(words, object, values.size).reshape(values.shape)
        if self._dtype.kind in "Mm":
            values = values.astype(self._dtype)
            gaps = gaps | np.isnat(values)
        values = values.astype(self.stored, copy=False)
        if not gaps.any():
            return values
        if self.stored.kind == "f":
            return np.where(gaps, np.nan, values)
        self.attrs.pop("dtype", None)
        self.attrs["_FillValue"] = self.stored.type(spare_value(self.stored))
        return np.where(gaps, self.attrs["_FillValue"], values)


def _word(value: Any) -> str:
    is_gap = value is None or (isinstance(value, float) and math.isnan(value))
    return "" if is_gap else str(as_text(value))

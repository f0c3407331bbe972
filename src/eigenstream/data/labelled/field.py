"""A variable as a source: some of its axes count the rows, and the rest are flattened."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from eigenstream.blocks import Array, Rows, joined
from eigenstream.data.dask import DaskSource
from eigenstream.data.info import Info
from eigenstream.data.labelled.decoding import Decoder, as_dates, description
from eigenstream.data.labelled.variable import Reader, Renamed, SourceVariable, Variable, numbered
from eigenstream.data.reading import (
    block_ranges,
    boxes,
    contiguous_chunks,
    lengths,
    reading,
    whole_chunks,
)
from eigenstream.data.request import NoData, no_such
from eigenstream.data.source import Box, Source
from eigenstream.data.stamp import Stamp
from eigenstream.data.views.base import View
from eigenstream.data.views.nodata import Masked
from eigenstream.errors import InputError
from eigenstream.prepare.grid import Grid, is_time
from eigenstream.records import digest

_CHUNK_BYTES = 2**24
_LATITUDE_NAMES = ("lat", "latitude", "nav_lat", "LAT", "LATITUDE", "Latitude", "XLAT")
_LATITUDE_UNITS = ("degrees_north", "degree_north", "degrees_n", "degree_n", "degreesn", "degreen")

# A thousand files on one grid keep one copy of it.
_GRIDS: WeakValueDictionary[str, Grid] = WeakValueDictionary()


class Field(Source):
    """What follows from a variable's axes and coordinates, however its values are read."""

    def __init__(
        self, variable: Variable, samples: dict[str, int], nodata: NoData | None = None
    ) -> None:
        """`samples` gives the axes that count rows. The variable is repeated along any it lacks."""
        self.variable, self.samples, self.decode = variable, samples, Decoder(variable, nodata)
        self.nodata = nodata
        self.doubts: list[str] = []
        """Warnings about how it was opened."""
        self.unclear: str | None = None
        """Why no model can be fitted until the axes that count rows are named."""
        self.variable_name: str | None = None
        """Its name among the variables of its file, if it lies on a grid."""
        self.features = {dim: n for dim, n in variable.sizes.items() if dim not in samples}
        named = self.features and variable.dims != numbered(len(variable.dims))
        grid, self.stamp = self.grid_of(self.features) if named else None, variable.stamp
        self.info = Info(
            variable.name,
            math.prod(samples.values()),
            tuple(self.features.values()),
            self.decode.dtype,
            _names(grid) if grid else None,
            grid,
            (description(variable.attrs).get("units", "").strip(),),
            gap_rule=self.decode.rule,
        )

    def sibling(self, name: str) -> Source:
        found = self.variable.find(name)
        if found is None:
            raise no_such(self.name, name, self.variable.sibling_names())
        if (lying := along(found, self.variable, self.samples)) is not None:
            return self._by_row(lying)
        if found.dims == numbered(len(found.dims)) and found.shape[:1] == (self.n_rows,):
            return field_of(found, {found.dims[0]: self.n_rows})
        raise InputError(
            f"{found.name} has the axes ({', '.join(found.dims)}), and the rows of {self.name} "
            f"run along ({', '.join(self.samples)}). Give one value for each row."
        )

    def along_rows(self, values: Source) -> Source:
        given = values.variable if isinstance(values, Field) else None
        if given is not None and math.prod(given.shape) != values.n_rows * values.width:
            return values
        named = given is not None and set(given.dims) >= self.samples.keys()
        if len(self.samples) < 2 or not values.info.counted or values.info.sparse:
            return values
        if values.n_rows == self.n_rows and values.width == 1 and not named:
            return values
        lying = along(given or SourceVariable(values), self.variable, self.samples)
        if lying is None:
            return values
        field = field_of(lying, self.samples, getattr(values, "nodata", None))
        axes = {dim: length for dim, length in self.samples.items() if dim in lying.dims}
        if reason := self.grid_of(axes).mismatch(field.grid_of(axes)):
            raise InputError(
                f"{self.name} and {values.name} are not on one grid: {reason}. "
                "Give both the same coordinates, in the same order."
            )
        field.stamp = values.stamp
        field._describe(gap_rule=values.info.gap_rule)
        return field

    def with_nodata(self, nodata: NoData) -> Source:
        if self.dtype.kind not in "iuf":
            return View(self) if nodata == "none" else Masked(self, nodata)
        field = field_of(self.variable, self.samples, nodata)
        field.doubts, field.unclear = self.doubts, self.unclear
        field.variable_name = self.variable_name
        return field

    def warnings(self) -> list[str]:
        return self.doubts + ([] if self.variable.rows is None else self.variable.rows.warnings())

    def in_own_form(self, result: Any, names: Sequence[str] | None) -> Any:
        return self.variable.in_own_form(result, names, tuple(self.samples))

    def row_ids(self) -> dict[str, Source]:
        return {name: self._by_row(coordinate) for name, coordinate in self.row_coordinates.items()}

    def column_values(self, name: str) -> Array:
        found = self._latitude() if name == "latitude" else self.variable.find(name)
        if found is None or not found.lies_along(self.features):
            raise InputError(
                f"{self.name} has no {name} along its columns, whose axes are "
                f"({', '.join(self.features)}). Give the values themselves as an array, or name "
                "the axes that count rows with samples= (--samples)."
            )
        values = loaded(found, self.features).ravel()
        if name == "latitude":
            degrees = np.ma.filled(values.astype(np.float64), np.nan)
            return np.rad2deg(degrees) if "radian" in str(found.attrs.get("units")) else degrees
        # NetCDF has no booleans, so a mask is stored as 0 and 1.
        flags = np.ma.filled(np.nan_to_num(values), 0)
        return flags.astype(bool) if np.isin(flags, (0, 1)).all() else values

    @property
    def axes(self) -> tuple[str, ...]:
        """The names of the axes of a row."""
        return tuple(self.features)

    @property
    def axis_order(self) -> list[int]:
        """The numbers of the variable's axes, with those that count rows first."""
        return [self.variable.dims.index(dim) for dim in (*self.samples, *self.features)]

    @cached_property
    def row_coordinates(self) -> dict[str, Variable]:
        return self.variable.coordinates(self.samples)

    def grid_of(self, axes: dict[str, int]) -> Grid:
        """Return some of the axes, with their coordinates loaded."""
        coordinates = {
            name: (coordinate.dims, _storable(loaded(coordinate)), description(coordinate.attrs))
            for name, coordinate in self.variable.coordinates(axes).items()
        }
        grid = Grid(tuple(axes), coordinates)
        return _GRIDS.setdefault(digest(grid), grid)

    def _by_row(self, variable: Variable) -> Source:
        if is_time(variable.attrs):
            # Units such as "months since" name no date, and such times stay as numbers.
            with suppress(ValueError, OverflowError):
                return _Dates(variable, self.samples)
        return field_of(variable, self.samples)

    def _latitude(self) -> Variable | None:
        near = self.variable.coordinates(self.features)
        for it in near.values():
            units = str(it.attrs.get("units")).lower()
            if it.attrs.get("standard_name") == "latitude" or units in _LATITUDE_UNITS:
                return it
        return next(filter(None, map(self.variable.find, _LATITUDE_NAMES)), None)


class StoredField(Field):
    """Read by the variable's own source if the rows come first, and otherwise box by box."""

    def __init__(
        self, variable: Variable, samples: dict[str, int], nodata: NoData | None = None
    ) -> None:
        super().__init__(variable, samples, nodata)
        chunks = dict(zip(variable.dims, variable.chunks or (), strict=False))
        # Rows are read along the first sample axis that is chunked, or whose steps are small.
        # One step along it is `_inner` rows.
        self._inner = self.n_rows
        for depth, (dim, length) in enumerate(samples.items()):  # noqa: B007
            self._inner //= max(length, 1)
            if chunks.get(dim, 1) > 1 or self._inner * self.info.row_bytes <= _CHUNK_BYTES:
                break
        self._inner = max(self._inner, 1)
        chunk_rows = max(min(chunks.get(dim, 1), length), 1) * self._inner
        self._in_order = tuple(samples) == variable.dims[: len(samples)]
        self._rows = variable.rows if self._in_order and not depth else None
        across = tuple(chunks.get(dim, 1) for dim in self.features)
        if not chunks and self._in_order and not variable.in_memory:
            across = contiguous_chunks((1, *self.row_shape), variable.dtype)[1:]
        self._describe(
            chunk_rows=chunk_rows,
            chunks=(chunk_rows, *across),
            sliceable=len(samples) == 1 and self._rows is not None and self._rows.info.sliceable,
            local=variable.local,
            in_memory=variable.in_memory,
        )

    def box(self, box: Box) -> Array:
        columns, blocks = dict(zip(self.features, box[1:], strict=True)), []
        with self.variable.reader() as read:
            for rows in boxes(box[0].start, box[0].stop, tuple(self.samples.values())):
                ranges = dict(zip(self.samples, rows, strict=True)) | columns
                values = self.decode(_arranged(self.variable, read, ranges))
                blocks.append(values.reshape(-1, *lengths(box[1:])))
        return joined(blocks)

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        chunks = self._by_box if self._rows is None else self._by_first_axis
        for chunk in chunks(start, stop, block_rows) if start < stop else ():
            for at in range(0, len(chunk), block_rows):
                yield self.decode(chunk[at : at + block_rows])

    def read_bytes(self, block_rows: int) -> int:
        stored = self.variable.dtype.itemsize
        decoded = min(block_rows, self.n_rows) * self.width * (stored + 2 * self.dtype.itemsize + 2)
        if self._rows is not None:
            return self._rows.read_bytes(max(block_rows // self._inner, 1)) + decoded
        return 4 * min(self._step(block_rows), self.n_rows) * self.width * stored + decoded

    def boundary(self, row: int) -> int:
        if self._rows is None:
            return super().boundary(row)
        return self._rows.boundary(-(-row // self._inner)) * self._inner

    def _step(self, block_rows: int) -> int:
        """Return the rows to read at once: more than a block where they lie scattered."""
        scattered = not (self._in_order or self.info.in_memory) and self.features
        wanted = (
            min(_CHUNK_BYTES // max(self.info.row_bytes, 1), 16 * block_rows) if scattered else 0
        )
        return whole_chunks(max(block_rows, wanted), self.info.chunk_rows)

    def _by_first_axis(self, start: int, stop: int, block_rows: int) -> Iterator[Array]:
        assert self._rows is not None
        first, last = start // self._inner, -(-stop // self._inner)
        at = first * self._inner
        for chunk in self._rows.read(first, last, max(block_rows // self._inner, 1)):
            rows = chunk.reshape(-1, self.width)
            yield rows[max(start - at, 0) : stop - at]
            at += len(rows)

    def _by_box(self, start: int, stop: int, block_rows: int) -> Iterator[Array]:
        whole = {dim: slice(0, length) for dim, length in self.features.items()}
        with ExitStack() as stack:
            with reading(self.name, start, stop):
                read = stack.enter_context(self.variable.reader())
            for low, high in block_ranges(start, stop, self._step(block_rows)):
                for box in boxes(low, high, tuple(self.samples.values())):
                    ranges = dict(zip(self.samples, box, strict=True)) | whole
                    with reading(self.name, low, high):
                        values = _arranged(self.variable, read, ranges)
                    yield values.reshape(-1, self.width)


class _Dates(StoredField):
    """A time coordinate as datetime64, or as ISO text in a calendar that datetime64 lacks."""

    def __init__(self, variable: Variable, samples: dict[str, int]) -> None:
        super().__init__(variable, samples)
        ends = [row for row in (0, self.n_rows - 1) if self.n_rows]
        kinds = {self._dates(row, row + 1).dtype for row in ends}
        self._describe(dtype=kinds.pop() if len(kinds) == 1 else np.dtype(object), units=())
        if self.dtype.hasobject:
            self._describe(calendar=str(variable.attrs.get("calendar", "standard")).lower())

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        for numbers in super().read(start, stop, block_rows):
            dates = as_dates(numbers, self.variable.attrs)
            if self.dtype.kind == "O":
                dates = np.array([str(date).replace(" ", "T") for date in dates], object)
            yield dates.astype(self.dtype).reshape(-1, 1)

    def _dates(self, start: int, stop: int) -> Array:
        return as_dates(next(super().read(start, stop, 1)), self.variable.attrs)


class DaskField(Field, View):
    """A Dask array, turned and decoded within its own graph."""

    def __init__(
        self, variable: Variable, samples: dict[str, int], nodata: NoData | None = None
    ) -> None:
        Field.__init__(self, variable, samples, nodata)
        array = variable.lazy.transpose(self.axis_order)
        if len(samples) > 1:
            array = array.rechunk(dict.fromkeys(range(1, array.ndim), -1), method="tasks")
            array = array.reshape(self.n_rows, *self.row_shape)
        meta = np.empty((0,) * array.ndim, self.dtype)
        self.source = DaskSource(array.map_blocks(self.decode, meta=meta), variable.name)
        self.source._describe(gap_rule=self.decode.rule)
        self.stamp = self.source.stamp = Stamp.joined([self.source.stamp, variable.stamp])
        self.info = replace(
            self.source.info, feature_names=self.feature_names, grid=self.grid, units=self.units
        )


def field_of(variable: Variable, samples: dict[str, int], nodata: NoData | None = None) -> Field:
    lazy = variable.lazy is not None and set(samples) <= set(variable.dims)
    return (DaskField if lazy else StoredField)(variable, samples, nodata)


def loaded(variable: Variable, axes: dict[str, int] | None = None) -> Array:
    """Return all of a variable, decoded, and spread over `axes` if they are given."""
    ranges = {dim: slice(0, length) for dim, length in (axes or variable.sizes).items()}
    with reading(variable.name, 0, variable.shape[0]), variable.reader() as read:
        return Decoder(variable)(_arranged(variable, read, ranges))


def _arranged(variable: Variable, read: Reader, ranges: dict[str, slice]) -> Array:
    """Return a box of values with its axes in the order given, repeated along any it lacks."""
    values = read(tuple(ranges[dim] for dim in variable.dims))
    values = values.transpose([variable.dims.index(dim) for dim in ranges if dim in variable.dims])
    for axis, (dim, length) in enumerate(zip(ranges, lengths(tuple(ranges.values())), strict=True)):
        if dim not in variable.dims:
            values = np.expand_dims(values, axis).repeat(length, axis)
    return values


def _storable(values: Array) -> Array:
    if values.dtype.kind == "O":
        return values.astype(str)
    return np.ma.filled(values.astype(float), np.nan) if np.ma.is_masked(values) else values


def _names(grid: Grid) -> tuple[str, ...] | None:
    """Return the names of the columns, if they lie along one axis whose coordinate is text."""
    own = grid.coordinates.get(grid.axes[0]) if len(grid.axes) == 1 else None
    return tuple(own[1].tolist()) if own and own[1].dtype.kind == "U" else None


def along(values: Variable, rows: Variable, samples: dict[str, int]) -> Variable | None:
    """Return values that lie along the sample axes of `rows`, under those axes' names, or None.

    Axes are matched by name. Failing that, they are taken in the order that `rows` stores them, or
    else in that of `samples`, if their lengths agree. Any of length 1 may be added or left out.
    One value for each item of the first axis, as a label for each sequence, covers its rows.
    """
    long = {dim: length for dim, length in values.sizes.items() if length > 1 or dim in samples}
    named = values.dims != numbered(len(values.dims))
    if named and long and long.items() <= samples.items():
        return values
    long = {dim: length for dim, length in long.items() if length > 1}
    for order in ([dim for dim in rows.dims if dim in samples], list(samples)):
        order = [dim for dim in order if samples[dim] > 1]
        if not order or list(long.values()) != [samples[dim] for dim in order]:
            continue
        names = dict(zip(long, order, strict=True))
        if not (named and any(old != new and old in rows.dims for old, new in names.items())):
            return Renamed(values, tuple(names.get(dim, f"{dim} ") for dim in values.dims))
    by_item = not named and values.shape == rows.shape[:1] and next(iter(samples)) == rows.dims[0]
    return Renamed(values, rows.dims[:1]) if by_item else None

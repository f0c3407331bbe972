"""The axes that count the rows of one field or of many files, for a result to take."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from eigenstream.blocks import Array, Indices
from eigenstream.data.labelled.decoding import ENCODING, clock, description
from eigenstream.data.labelled.field import Field, field_of
from eigenstream.data.labelled.variable import numbered
from eigenstream.data.source import Source
from eigenstream.data.views.base import View, unwrapped
from eigenstream.data.views.chain import ChainSource, parts_of
from eigenstream.data.views.rows import ChosenRows
from eigenstream.errors import InputError, require
from eigenstream.prepare.grid import is_time
from eigenstream.records import difference

_BLOCK_ROWS = 2**16


@dataclass(frozen=True)
class Coordinate:
    """Values over some of the sample axes, in order, to be read once."""

    dims: tuple[str, ...]
    dtype: np.dtype
    attrs: dict[str, str]
    blocks: Iterator[Array]

    @classmethod
    def of(cls, source: Source, dims: tuple[str, ...]) -> "Coordinate":
        # A table declares all that is not a number as objects, and only its blocks show dates.
        blocks = _blocks(source)
        first = next(blocks, np.empty(0, source.dtype))
        dtype = first.dtype if first.dtype.kind in "Mm" else source.dtype
        return cls(dims, dtype, {}, chain([first], blocks))


def sample_layout(source: Source | None) -> tuple[dict[str, int], dict[str, Coordinate]] | None:
    """Return the lengths of the sample axes and their coordinates, joined along the first axis.

    There are none if the source has no named axes, or its files differ in another sample axis.
    """
    if source is None:
        return None
    parts = _parts(source)
    fields = [part for part in parts if isinstance(part, Field)]
    if len(fields) < len(parts) or not all(_continues(fields[0], field) for field in fields[1:]):
        return None
    head = fields[0]
    if len(head.samples) == 1 and (
        tuple(head.samples) == numbered(1) or head.variable.dims == numbered(2)
    ):
        return None
    first = next(iter(head.samples))
    sizes = head.samples | {first: sum(field.samples[first] for field in fields)}
    columns = {}
    for name, variable in head.row_coordinates.items():
        dims = tuple(dim for dim in sizes if dim in variable.dims)
        found = [_coordinate(item, name, dims) for item in (fields if first in dims else [head])]
        if all(found):
            columns[name] = _joined([part for part in found if part], dims)
    return sizes, columns


def sample_shape(source: Source) -> tuple[int, ...]:
    """Return the lengths of the axes that count a source's rows."""
    if layout := sample_layout(source):
        return tuple(layout[0].values())
    if any(isinstance(part, Field) and len(part.samples) > 1 for part in _parts(source)):
        raise InputError(
            f"The files of {source.name} differ in their sample axes, so their rows have no one "
            "shape. Transform each file apart, or leave out keep_shape."
        )
    return (source.n_rows,)


def require_clear_rows(source: Source) -> None:
    """Refuse to fit a field whose first axis, by its name, is not one that counts rows."""
    for part in _parts(stored_rows(source)[0]):
        if isinstance(part, Field) and part.unclear:
            raise InputError(part.unclear)


def grid_mapping(source: Source | None) -> tuple[str, dict[str, Any]] | None:
    """Return the name and attributes of the variable that gives a source's map projection."""
    field = source and _parts(stored_rows(source)[0])[0]
    found = field.variable.grid_mapping() if isinstance(field, Field) else None
    if found is None:
        return None
    name, attrs = found
    own = (key for key in attrs if key not in (*ENCODING, "coordinates") and key[:1] != "_")
    return name, {key: attrs[key] for key in own}


def stored_rows(source: Source) -> tuple[Source, Indices | range | None]:
    """Return the source that some rows were chosen from, and their numbers in it, if they were."""
    chosen = unwrapped(source, _defines_rows)
    if not isinstance(chosen, ChosenRows):
        return source, None
    whole, outer = stored_rows(chosen.source)
    return whole, chosen.numbers if outer is None else np.asarray(outer)[chosen.numbers]


def _defines_rows(view: View) -> bool:
    return isinstance(view, Field | ChosenRows)


def _parts(source: Source) -> list[Source]:
    return parts_of(source, _defines_rows)


def _continues(head: Field, other: Field) -> bool:
    ours, theirs = (dict(list(field.samples.items())[1:]) for field in (head, other))
    if list(head.samples) != list(other.samples) or ours != theirs:
        return False
    return difference(_places(head, ours), _places(other, theirs)) is None


def _places(field: Field, axes: dict[str, int]) -> dict[str, Any]:
    coordinates = field.grid_of(axes).coordinates
    return {
        name: {"values": values, "clock": is_time(attrs) and clock(attrs)}
        for name, (_, values, attrs) in coordinates.items()
    }


def _coordinate(field: Field, name: str, dims: tuple[str, ...]) -> Field | None:
    variable = field.row_coordinates.get(name)
    if variable is None or set(variable.dims) != set(dims):
        return None
    return field_of(variable, {dim: field.samples[dim] for dim in dims})


def _joined(parts: list[Field], dims: tuple[str, ...]) -> Coordinate:
    attrs = description(parts[0].variable.attrs)
    if not is_time(attrs) or all(_clock(part) == clock(attrs) for part in parts):
        source = ChainSource(parts)
        return Coordinate(dims, source.dtype, attrs, _blocks(source))
    blocks = (_retimed(block, part, parts[0]) for part in parts for block in _blocks(part))
    return Coordinate(dims, np.dtype(float), attrs, blocks)


def _clock(part: Field) -> dict[str, str] | None:
    return clock(part.variable.attrs) if is_time(part.variable.attrs) else None


def _retimed(numbers: Array, part: Field, head: Field) -> Array:
    """Return the times of one file counted as those of the first are."""
    cftime = require("cftime", "netcdf")
    try:
        dates = cftime.num2date(np.ma.masked_invalid(numbers), **_clock(part) or {})
        calendar = cftime.num2date(0, **_clock(head) or {}).calendar
        if not all(_is_in(calendar, date) for date in np.ma.compressed(dates)):
            raise ValueError("the calendars differ")
        times = cftime.date2num(dates, head.variable.attrs["units"], calendar)
        return np.ma.filled(times.astype(float), np.nan)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"The times of {part.name} cannot be joined to those of {head.name} ({error}). "
            "Give the files one calendar and one unit of time, or write the result as Zarr."
        ) from error


def _is_in(calendar: str, date: Any) -> bool:
    """Return whether a date is of a calendar. The two Gregorian ones differ only up to 1582."""
    gregorian = {date.calendar, calendar} == {"standard", "proleptic_gregorian"}
    return date.calendar == calendar or (gregorian and date.year > 1582)


def _blocks(source: Source) -> Iterator[Array]:
    return (block[:, 0] for block in source.read(0, source.n_rows, _BLOCK_ROWS))

"""Several variables with the same sample axes, side by side."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from eigenstream.blocks import Array, joined
from eigenstream.data.labelled.field import Field, field_of
from eigenstream.data.labelled.results import free_name
from eigenstream.data.request import NoData
from eigenstream.data.source import Box, ColumnChoice, Source
from eigenstream.data.views.base import View
from eigenstream.data.views.side_by_side import SideBySide
from eigenstream.errors import InputError
from eigenstream.prepare.grid import Grid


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
        self.info = replace(
            self.source.info,
            row_shape=(len(names), *head.row_shape) if same else self.source.row_shape,
            feature_names=None if any(f.row_shape for f in fields.values()) else tuple(fields),
            grid=grid,
            units=tuple(unit for field in fields.values() for unit in field.units),
            chunks=_chunks(list(fields.values())) if same else None,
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


def _chunks(fields: list[Field]) -> tuple[int, ...] | None:
    """Return chunks of one variable each that cut no field's own, if every field has some."""
    own = [field.info.chunks for field in fields if field.info.chunks]
    if len(own) < len(fields):
        return None
    rows, *others = zip(*own, strict=True)
    return max(rows), 1, *(math.lcm(*sizes) for sizes in others)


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

"""Masks and weights that name their columns, axes or coordinates, and lining them up with a row."""

from typing import Any

import numpy as np

from eigenstream.blocks import Array, Indices
from eigenstream.errors import InputError, listing
from eigenstream.prepare.grid import Grid, is_time, same_values, tolerance
from eigenstream.records import record


@record("labelled-values")
class Labelled:
    """Values on named axes, some of which have coordinates."""

    values: Array
    grid: Grid

    def on(
        self, grid: Grid, shape: tuple[int, ...], wanted: Indices | None, what: str, name: str
    ) -> Array:
        """Return the value of each column of rows on `grid`, or of those `wanted`, or refuse."""
        where = np.unravel_index(np.arange(np.prod(shape)) if wanted is None else wanted, shape)
        index: dict[str, Indices] = {}
        try:
            for axis, their_axis in self._paired_axes(grid).items():
                at = grid.axes.index(their_axis)
                index[axis] = self._places(axis, grid, their_axis, shape[at], where[at])
            self._require_other_coordinates(index, grid, dict(zip(grid.axes, where, strict=True)))
        except InputError as error:
            raise InputError(
                f"{what} cannot be aligned with the columns of {name}: {error}. Give it the data's "
                "own axes and coordinates, or give a plain array to pair them by position."
            ) from None
        return self.values[tuple(index[axis] for axis in self.grid.axes)]

    def _paired_axes(self, grid: Grid) -> dict[str, str]:
        """Return the row's axis for each of ours: that of its name, or else of its coordinates."""
        pairs = {axis: axis for axis in self.grid.axes if axis in grid.axes}
        for axis in (axis for axis in self.grid.axes if axis not in grid.axes):
            free = [other for other in grid.axes if other not in pairs.values()]
            if len(grid.axes) > 1 or len(self.grid.axes) > 1:
                free = [other for other in free if _covers(self.grid, axis, grid, other)]
            if len(free) != 1:
                raise InputError(f"it has the axis {axis!r}, and a row has {listing(grid.axes)}")
            pairs[axis] = free[0]
        return pairs

    def _places(
        self, axis: str, grid: Grid, their_axis: str, length: int, wanted: Indices
    ) -> Indices:
        """Return where on one of our axes each wanted place on the row's axis is."""
        ours, theirs = _labels(self.grid, axis), _labels(grid, their_axis)
        if ours is None or theirs is None:
            if (own := self.values.shape[self.grid.axes.index(axis)]) != length:
                raise InputError(
                    f"{their_axis} has {own:,} values in it and {length:,} in the data"
                )
            return wanted
        if ours.shape == theirs.shape and same_values(ours, theirs).all():
            return wanted
        places = _matches(ours, theirs)[wanted]
        if (places < 0).any():
            label = theirs[wanted[places.argmin()]].item()
            raise InputError(f"it has no single value for the {their_axis} {label!r}")
        return places

    def _require_other_coordinates(
        self, index: dict[str, Indices], grid: Grid, where: dict[str, Indices]
    ) -> None:
        """Refuse where coordinates that are not those of an axis differ, as on a curved grid."""
        for name, (axes, values, attrs) in self.grid.coordinates.items():
            if name in self.grid.axes or name not in grid.coordinates or is_time(attrs):
                continue
            their_axes, theirs, _ = grid.coordinates[name]
            ours = values[tuple(index[axis] for axis in axes)]
            if not same_values(ours, theirs[tuple(where[axis] for axis in their_axes)]).all():
                raise InputError(f"its {name} is not that of the data")


def labelled(given: Any, values: Array) -> Labelled | None:
    """Return the values of a DataArray, Series or frame with its labels, if it has any."""
    coordinates: dict[str, tuple[tuple[str, ...], Array, dict[str, str]]] = {}
    if hasattr(given, "dims") and hasattr(given, "coords"):
        axes = tuple(map(str, given.dims))
        for name, coordinate in given.coords.items():
            if coordinate.ndim and coordinate.dtype.kind not in "mM":
                coordinates[str(name)] = tuple(map(str, coordinate.dims)), _plain(coordinate), {}
    elif hasattr(given, "iloc"):
        axes = tuple(str(index.name or f"dim_{i}") for i, index in enumerate(given.axes))
        for axis, index in zip(axes, given.axes, strict=True):
            if index.name or not np.array_equal(index, np.arange(len(index))):
                coordinates[axis] = (axis,), _plain(index), {}
    else:
        return None
    if not coordinates and all(axis == f"dim_{i}" for i, axis in enumerate(axes)):
        return None
    return Labelled(values, Grid(axes, coordinates))


def _plain(labels: Any) -> Array:
    values = np.array(labels)
    if values.dtype.kind in "biufU":
        return values
    return np.array([str(label) for label in values.ravel()], str).reshape(values.shape)


def _labels(grid: Grid, axis: str) -> Array | None:
    """Return the coordinate of an axis. Times are left out, as they are when grids are compared."""
    _, values, attrs = grid.coordinates.get(axis, ((), None, {}))
    return None if is_time(attrs) else values


def _covers(grid: Grid, axis: str, other: Grid, their_axis: str) -> bool:
    ours, theirs = _labels(grid, axis), _labels(other, their_axis)
    return ours is not None and theirs is not None and bool((_matches(ours, theirs) >= 0).all())


def _matches(ours: Array, theirs: Array) -> Indices:
    """Return where each of their labels is among ours, or −1 if not in exactly one place."""
    low = high = theirs
    if "U" in (ours.dtype.kind, theirs.dtype.kind):
        ours = ours.astype(str)
        low = high = theirs.astype(str)
    elif "f" in (ours.dtype.kind, theirs.dtype.kind):
        low, high = theirs - tolerance(ours), theirs + tolerance(ours)
    order = np.argsort(ours, kind="stable")
    first, last = ours[order].searchsorted(low), ours[order].searchsorted(high, "right")
    return np.where(last - first == 1, order[np.minimum(first, len(ours) - 1)], -1)

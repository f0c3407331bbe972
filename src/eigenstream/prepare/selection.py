"""Which columns of a source a `Prepare` selects, and how it weighs them."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from eigenstream.blocks import Array, Indices, Vector
from eigenstream.errors import InputError, listing
from eigenstream.prepare.aligned import Labelled
from eigenstream.prepare.grid import Grid
from eigenstream.prepare.steps import Prepare, as_weights

Loader = Callable[[str], Array | Labelled | None]
"""Returns the values at a path, or None if the text is no path."""


class HasColumns(Protocol):
    """What a source knows about its columns."""

    @property
    def name(self) -> str: ...

    @property
    def row_shape(self) -> tuple[int, ...]: ...

    @property
    def width(self) -> int: ...

    @property
    def feature_names(self) -> tuple[str, ...] | None: ...

    @property
    def grid(self) -> Grid | None: ...

    def column_values(self, name: str) -> Array:
        """Return one value for each column, such as "latitude" or an AnnData `var` column."""


def selected_columns(
    prepare: Prepare, columns: HasColumns, load: Loader | None = None
) -> Indices | None:
    """Return the numbers of the columns that `prepare` selects, or None for all of them."""
    select, width = prepare.select, columns.width
    if select is None:
        return None
    if isinstance(select, str):
        select = _named(select, columns, load)
    if isinstance(select, Labelled):
        select = _aligned(select, columns, None, "The select mask")
    if select.dtype.kind == "b":
        select = _flattened(select, columns, "The select mask")
        if len(select) != width or not select.any():
            raise InputError(
                f"{columns.name} has {width:,} columns, and the select mask keeps "
                f"{select.sum():,} of {len(select):,}. Give one flag for each, and keep some."
            )
        return np.flatnonzero(select)
    numbers = _numbers_of(select.tolist(), columns) if select.dtype.kind == "U" else select
    if numbers.min() < -width or numbers.max() >= width:
        raise InputError(f"{columns.name} has columns 0 to {width - 1}, and select goes past them.")
    numbers = numbers.astype(np.intp) % width
    if len(np.unique(numbers)) < len(numbers):
        raise InputError("select names a column twice. Name each once, or give a boolean mask.")
    return numbers


def _named(name: str, columns: HasColumns, load: Loader | None) -> Array:
    """Return what one name selects: the column that has it, or those that a stored mask flags."""
    names = columns.feature_names or ()
    if name in names:
        return np.array([name])
    try:
        flags = columns.column_values(name)
    except InputError as error:
        if name.casefold() in map(str.casefold, names):
            return np.array([name])
        if (stored := load and load(name)) is not None:
            return _as_flags(stored, columns, name)
        known = f"Its columns are {listing(names)}. " if names else ""
        raise InputError(f"{columns.name} has no column named {name!r}. {known}{error}") from None
    if flags.dtype.kind != "b":
        raise InputError(
            f"{columns.name}: select={name!r} holds {flags.dtype}. Name a boolean column, or give "
            "a mask."
        )
    return flags


def _as_flags(stored: Array | Labelled, columns: HasColumns, path: str) -> Array:
    """Return the mask at a path. NetCDF has no booleans, and stores 0, 1 and missing values."""
    if isinstance(stored, Labelled):
        stored = _aligned(stored, columns, None, path)
    flags = np.nan_to_num(stored) if stored.dtype.kind == "f" else stored
    if flags.dtype.kind not in "biuf" or not np.isin(flags, (0, 1)).all():
        raise InputError(f"select={path!r} is not all true or false. Give the path of a mask.")
    return flags.astype(bool)


def _aligned(given: Labelled, columns: HasColumns, wanted: Indices | None, what: str) -> Array:
    """Return the value of each column, or each `wanted` one. Unnamed columns go by position."""
    grid, names = columns.grid, columns.feature_names
    if grid is None and names is not None and given.values.ndim == 1:
        grid = Grid(("column",), {"column": (("column",), np.array(names), {})})
    if grid is None:
        return given.values
    shape = columns.row_shape if grid is columns.grid else (columns.width,)
    return given.on(grid, shape, wanted, what, columns.name)


def _flattened(values: Array, columns: HasColumns, what: str) -> Array:
    """Return values that are laid out like a row, or that broadcast to one, in column order."""
    if min(values.ndim, len(columns.row_shape)) < 2:
        return values.ravel()
    try:
        return np.broadcast_to(values, columns.row_shape).ravel()
    except ValueError:
        raise InputError(
            f"{what} has the shape {values.shape}, and a row of {columns.name} has "
            f"{columns.row_shape}. Give it the axes of a row, in their order."
        ) from None


def _numbers_of(names: Sequence[str], columns: HasColumns) -> Indices:
    if columns.feature_names is None:
        raise InputError(f"{columns.name} has no column names. Select by number, or with a mask.")
    places: dict[str, list[int]] = {}
    for number, name in enumerate(columns.feature_names):
        for key in {name, name.casefold()}:
            places.setdefault(key, []).append(number)
    numbers = []
    for name in names:
        alike = places.get(name.casefold(), [])
        found = [j for j in alike if columns.feature_names[j] == name] or alike
        if len(found) != 1:
            raise InputError(
                f"{columns.name} has {len(found) or 'no'} columns named {name!r}. "
                f"Its columns are {listing(columns.feature_names)}."
            )
        numbers += found
    return np.array(numbers, np.intp)


def column_weights(
    prepare: Prepare, columns: HasColumns, selected: Indices | None, load: Loader | None = None
) -> Vector | None:
    """Return the weight of each selected column, or None if they have none."""
    weights = prepare.feature_weights
    if weights is None:
        return None
    if isinstance(weights, str) and weights != "coslat":
        weights = as_weights(_stored_weights(weights, columns, load))
    if isinstance(weights, Labelled):
        weights = _aligned(weights, columns, selected, "feature_weights")
    if isinstance(weights, str):
        latitudes = np.asarray(columns.column_values("latitude"), np.float64)
        if not (np.abs(latitudes) <= 90.001).all():
            raise InputError(f"{columns.name}: the latitudes are not degrees from -90 to 90.")
        weights = np.sqrt(np.maximum(np.cos(np.deg2rad(latitudes)), 0))
    elif selected is not None and weights.shape == selected.shape:
        return weights
    weights = _flattened(weights, columns, "feature_weights")
    if len(weights) != columns.width:
        raise InputError(
            f"{columns.name} has {columns.width:,} columns, and there are {len(weights):,} "
            "feature_weights. Give one for each column, or for each selected column."
        )
    return weights if selected is None else weights[selected]


def _stored_weights(name: str, columns: HasColumns, load: Loader | None) -> Array | Labelled:
    try:
        return columns.column_values(name)
    except InputError as error:
        if (stored := load and load(name)) is not None:
            return stored
        raise InputError(
            f'feature_weights={name!r} is not "coslat", a path or a stored name. {error}'
        ) from None

"""From what the user gave as X, labels and weights to checked `Data`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from eigenstream.data.data import Data, first_rows
from eigenstream.data.memory import MemorySource, as_numbers
from eigenstream.data.request import Request, is_a
from eigenstream.data.row_order import as_keys, require_same_order
from eigenstream.data.source import ColumnChoice, Source
from eigenstream.data.views.columns import matched
from eigenstream.data.views.covariates import DateKeys, split_date_part
from eigenstream.data.views.nodata import MarkedName, with_nodata
from eigenstream.errors import InputError
from eigenstream.formats.registry import open_object
from eigenstream.inputs.batches import (
    samples_hint,
)
from eigenstream.inputs.open_source import OpenSource
from eigenstream.inputs.resolve import as_source, in_memory, is_path, is_there, options_for
from eigenstream.io.location import Location
from eigenstream.prepare.columns import Columns

_LABELS = Request(labels=True)
_ROWS = 2**14
# In fewer rows than this, a feature may equal the labels by chance.
_FEWEST_ROWS = 20
_FRAME_LIBRARIES = ("pandas", "polars", "dask.dataframe")


def data_of(
    X: Any, y: Any = None, weights: Any = None, columns: Columns | None = None, by: Any = None
) -> Data:
    """Return checked sources for what the user gave. The rows are matched with `columns`."""
    rows = as_source(X)
    labels, factors = values_beside(rows, y, "y"), _weights_beside(rows, weights)
    groups, by = _groups_beside(rows, by)
    data = Data(
        matched(without_label_columns(rows, y, weights, by), columns), labels, factors, groups
    )
    _require_matrix(data.rows)
    return data.aligned()


def values_beside(rows: Source, values: Any, name: str) -> Source | None:
    """Return the source of one value for each row. A bare name is looked up beside the rows."""
    if values is None:
        return None
    if isinstance(values, Iterator):
        raise InputError(f"{name} is an iterator. Give an array, or let X yield (X, y) pairs.")
    nodata = None
    if isinstance(values, MarkedName):
        values, nodata = values.name, values.nodata
    if isinstance(values, str):
        source = _named(rows, str(values))
    elif isinstance(values, list | tuple) and not _are_paths(values, rows):
        source = in_memory(values, _LABELS, name)
    else:
        first = values[0] if isinstance(values, list | tuple) else values
        source = as_source(values, _LABELS, name, options_for(first, rows))
    if nodata is not None:
        source = with_nodata(source, nodata)
    given, source = source, rows.along_rows(source)
    opened = isinstance(values, list | tuple | OpenSource) and not source.info.in_memory
    stored = is_path(values) or opened or source is not given
    if stored and "rows" not in source.stamp.options:
        source = rows.follow(source)
    if source.width != 1:
        raise InputError(
            f"{source.name} has rows of shape {source.row_shape}, and should be a 1d array. "
            f"Give one value for each row.{_shape_hint(rows, source)}"
        )
    if not (isinstance(values, str) and set(source.stamp.paths) <= set(rows.stamp.paths)):
        require_same_order(rows, source)
    return source


def _shape_hint(rows: Source, values: Source) -> str:
    """Return the sentence for values of several axes, which may be a mask of tokens."""
    if "samples" in rows.stamp.options:
        return " They may be flat, or for a single array have the shape of its sample axes."
    if values.n_rows * values.width == rows.n_rows:
        return " If the rows were flattened, flatten these alike, with reshape(-1)."
    return samples_hint(rows.row_shape)


def _named(rows: Source, name: str) -> Source:
    try:
        return rows.sibling(name)
    except InputError:
        if not is_there(name):
            raise
    return as_source(name, _LABELS, storage_options=options_for(name, rows))


def _are_paths(values: Sequence[Any], rows: Source) -> bool:
    """Tell a list of label files from a list of text labels, which has one for each row."""
    if rows.info.in_memory or not values or len(values) == rows.n_rows:
        return False
    return is_path(values[0]) and is_there(str(values[0]))


def _weights_beside(rows: Source, weights: Any) -> Source | None:
    if isinstance(weights, int | float) and rows.info.counted:
        return MemorySource(np.broadcast_to(float(weights), rows.n_rows), "sample_weight")
    source = values_beside(rows, weights, "sample_weight")
    if isinstance(source, MemorySource) and source.dtype.kind == "O":
        source = MemorySource(as_numbers(source.array, source.name), source.name)
    elif source is not None and source.dtype.kind == "O":
        source = source.select(ColumnChoice(as_numbers=True))
    if source is not None and source.dtype.kind not in "biuf":
        raise InputError(f"{source.name} holds {source.dtype}. Weights must be real numbers.")
    return source


def _groups_beside(rows: Source, by: Any) -> tuple[Source | None, Any]:
    """Return the source of each row's key, and what it is read from: "time" for "time.month"."""
    part = None
    try:
        source = values_beside(rows, by, "by")
    except InputError:
        if not isinstance(by, str) or split_date_part(by)[1] is None:
            raise
        by, part = split_date_part(by)
        source = values_beside(rows, by, "by")
    if source is not None and (part or source.dtype.kind == "M"):
        source = DateKeys(source, part)
    return source, by


def refuse_unclear_features(rows: Source) -> None:
    """Refuse a table from which no column was taken, with the reason that it gives."""
    if not rows.width and (reasons := rows.warnings()):
        raise InputError(f"{rows.name} has no column that is surely a feature. {reasons[0]}")


def _require_matrix(rows: Source) -> None:
    kind = rows.dtype.kind
    if kind == "c":
        raise InputError(
            f"{rows.name}: Complex data not supported. Give the real and imaginary parts as "
            "separate columns."
        )
    if kind not in "biuf":
        what = "text" if kind in "OSTU" else f"values of type {rows.dtype}"
        raise InputError(f"{rows.name} holds {what}, not numbers. Convert it to numbers first.")
    if not rows.row_shape:
        raise InputError(
            f"{rows.name} has one axis, and rows need two. Reshape your data: (-1, 1) for one "
            "column, or (1, -1) for one row."
        )
    refuse_unclear_features(rows)
    if not rows.width:
        raise InputError(
            f"{rows.name} has 0 feature(s) (shape={(rows.n_rows, *rows.row_shape)}) while a "
            "minimum of 1 is required. Give data that has columns."
        )


def without_label_columns(rows: Source, *given: Any) -> Source:
    """Return the rows less the columns that labels or weights name, or hold the values of."""
    names = [name for item in given if item is not None for name in _columns_given_as(rows, item)]
    for path in map(os.fspath, filter(is_path, given)):
        folder, _, column = path.rpartition("/")
        names.append(path)
        if folder and rows.feature_names and rows.stamp.paths:
            places = Location.of(folder, options_for(path, rows)).matches()
            starts = tuple(f"{place.url}/" for place in places)
            if any(f"{own}/".startswith(starts) for own in rows.stamp.paths):
                names.append(column)
    for opened in (item for item in given if isinstance(item, OpenSource)):
        if opened.stamp.paths and set(opened.stamp.paths) <= set(rows.stamp.paths):
            names += opened.feature_names or [opened.name.rpartition("/")[2].split(" and ")[0]]
    return rows.select(ColumnChoice(without=names)) if names else rows


def _columns_given_as(rows: Source, given: Any) -> list[str]:
    """Return the names of the columns of `rows` that a series, a frame or an array repeats."""
    with suppress(InputError):
        if any(is_a(given, library, "DataFrame") for library in _FRAME_LIBRARIES):
            names = list(given.columns)
            inside = len(names) < rows.width and all(_repeats(rows, given[it]) for it in names)
            return list(map(str, names)) if inside else []
        if any(is_a(given, library, "Series") for library in _FRAME_LIBRARIES):
            if given.name not in (None, ""):
                return [str(given.name)] if _repeats(rows, given) else []
        elif not (isinstance(given, np.ndarray) or is_a(given, "pyarrow", "ChunkedArray")):
            return []
        if rows.info.in_memory and rows.feature_names and not rows.info.sparse:
            return _equal_columns(rows, np.asarray(given))
    return []


def _repeats(rows: Source, series: Any) -> bool:
    """Return whether a series has the name of a feature, and its values or other codes for them."""
    name = str(series.name)
    if rows.select(ColumnChoice(without=[name])).width == rows.width:
        return False
    values = open_object(series, Request(labels=True), name)
    assert values is not None
    ours, theirs = (as_keys(first_rows(it, _ROWS)[:, 0]) for it in (rows.sibling(name), values))
    pairs = list(zip(ours, theirs, strict=False))
    kinds = len(set(pairs))
    one_to_one = kinds == len(dict(pairs)) == len({their for _, their in pairs})
    return all(our == their for our, their in pairs) or (one_to_one and 2 * kinds <= len(pairs))


def _equal_columns(rows: Source, values: Any) -> list[str]:
    """Return the columns that equal values which have no name, in every row."""
    comparable = values.dtype.kind in "biuf" and values.shape == (rows.n_rows,)
    if not comparable or len(values) < _FEWEST_ROWS or values.min() == values.max():
        return []
    equal, start = np.arange(rows.width), 0
    # Nearly always the first few rows settle it.
    for stop in (_FEWEST_ROWS, rows.n_rows):
        for block in rows.read(start, stop, max(2**18 // rows.width, 1)):
            same = block[:, equal] == values[start : start + len(block), None]
            equal, start = equal[np.ma.filled(same, False).all(axis=0)], start + len(block)
            if not len(equal):
                return []
    names = rows.feature_names or ()
    return [names[j] for j in equal] if len(equal) < rows.width else []

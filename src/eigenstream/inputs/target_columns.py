"""Finding the columns of a table that were also given as its labels, weights or second input."""

from contextlib import suppress
from typing import Any

import numpy as np

from eigenstream.data.ids import first_rows
from eigenstream.data.request import Request, is_a
from eigenstream.data.row_order import as_keys
from eigenstream.data.source import ColumnChoice, Source
from eigenstream.errors import InputError
from eigenstream.formats.registry import open_object

_ROWS = 2**14
# In fewer rows than this, a feature may equal the labels by chance.
_FEWEST_ROWS = 20
_FRAME_LIBRARIES = ("pandas", "polars", "dask.dataframe")


def columns_given_as(rows: Source, given: Any) -> list[str]:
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

"""A result as Arrow record batches, for a table: the ids first, then the result's columns."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from eigenstream.blocks import Array
from eigenstream.data.data import Cursor
from eigenstream.data.readers.arrow import pa
from eigenstream.data.reading import at_most
from eigenstream.data.result import Result
from eigenstream.errors import InputError

_BATCH_BYTES = 2**21


def record_batches(result: Result, column: str = "") -> Iterator[Any]:
    """Yield the result as record batches of one schema, and one with no rows if it has none.

    Given the name of a `column`, each row of the result is one list in it.
    """
    names = column_names(result, column)
    cursors = [Cursor(source, 0, source.n_rows) for source in result.ids.values()]
    step, types = max(result.rows_per_chunk(_BATCH_BYTES), 256), None
    for rows in at_most(result.blocks, step):
        columns = [_as_arrow(cursor.take(len(rows)).copy()) for cursor in cursors]
        columns += _own_columns(result, rows, bool(column))
        types = types or [_lasting(column.type) for column in columns]
        yield pa.record_batch(list(map(_cast, columns, types, names)), names)
    for cursor in cursors:
        cursor.finish()
    if types is None:
        empty = [_as_arrow(np.empty(0, source.dtype)) for source in result.ids.values()]
        empty += _own_columns(result, np.empty((0, *result.row_shape), result.dtype), bool(column))
        yield pa.record_batch([item.cast(_lasting(item.type)) for item in empty], names)


def _own_columns(result: Result, rows: Array, as_lists: bool) -> list[Any]:
    width, dtype = math.prod(result.row_shape), "U" if result.dtype.kind == "U" else result.dtype
    if as_lists and result.row_shape:
        return [pa.FixedSizeListArray.from_arrays(_as_arrow(rows.astype(dtype).ravel()), width)]
    return list(map(_as_arrow, rows.astype(dtype, "F").reshape(len(rows), width).T))


def column_names(result: Result, column: str = "") -> list[str]:
    """Return the names of the table's columns. An id gives way to a name of the result's."""
    width = math.prod(result.row_shape)
    unnamed = [f"x{j}" for j in range(width)] if result.row_shape else ["value"]
    own = [column] if column else list(result.names or unnamed)
    taken, ids = {*own, *result.ids}, []
    for name in result.ids:
        if name in own:
            while name in taken:
                name = f"input_{name}"
            taken.add(name)
        ids.append(name)
    return ids + own


def _as_arrow(values: Array) -> Any:
    plain, gaps = np.ma.getdata(values), np.ma.getmask(values)
    if plain.dtype.kind == "S":
        plain = np.strings.decode(plain, "utf-8", "backslashreplace")
    plain = plain.astype(object) if plain.dtype.kind == "T" else plain
    if not plain.dtype.isnative:
        plain = plain.astype(plain.dtype.newbyteorder("="))
    mask = None if gaps is np.ma.nomask else gaps
    try:
        return pa.array(plain, mask=mask, from_pandas=plain.dtype.kind == "O")
    except (pa.ArrowException, OverflowError):
        return pa.array([None if item is None else str(item) for item in plain], pa.string(), mask)


def _lasting(kind: Any) -> Any:
    """Return a type for a whole column, given the one that its first values have."""
    if pa.types.is_decimal128(kind):
        return pa.decimal128(38, kind.scale)
    return pa.string() if pa.types.is_null(kind) else kind


def _cast(column: Any, kind: Any, name: str) -> Any:
    try:
        return column if column.type == kind else column.cast(kind)
    except pa.ArrowException as error:
        raise InputError(
            f"The column {name!r} holds both {kind} and {column.type}. "
            "Give it one type throughout the input."
        ) from error

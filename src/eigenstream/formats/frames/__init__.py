"""pandas, Polars, Arrow and Dask frames, and their series."""

from dataclasses import replace
from typing import Any

from eigenstream.data.request import Request, is_a
from eigenstream.data.source import Source
from eigenstream.data.table import TableSource
from eigenstream.errors import InputError, require
from eigenstream.formats.frames.streams import is_arrow_stream
from eigenstream.formats.totals import opened_above_total, total_of


def from_object(data: Any, request: Request, name: str) -> Source | None:
    if is_arrow_stream(data):
        raise InputError(
            f"{name} is a {type(data).__name__}, which is read once, in batches, and here rows are "
            "needed by number. Collect it into a frame, or store it and give the path."
        )
    total = None
    if is_a(data, "pandas", "DataFrame", "Series"):
        from eigenstream.formats.frames.pandas import PandasSource, total_in

        frame = data.to_frame() if data.ndim == 1 else data
        table: TableSource = PandasSource(frame, name)
        total = total_in(frame)
    elif is_a(data, "dask.dataframe", "DataFrame", "Series"):
        from eigenstream.formats.frames.dask import DaskFrameSource

        table = DaskFrameSource(data.to_frame() if data.ndim == 1 else data, name)
    elif (arrow := _as_arrow(data)) is not None:
        from eigenstream.data.readers.arrow import ArrowSource

        table = ArrowSource(arrow, name)
        total = total_of(table)
    else:
        return None
    if request.labels:
        found = opened_above_total(table, total, request)
        found.info = replace(found.info, name=name)
        return found
    if not hasattr(type(data), "columns") and not table.schema.lists:
        raise InputError(
            f"{name} is a single column, and rows need two axes. Reshape your data: give a frame."
        )
    return opened_above_total(table, total, request)


def _as_arrow(data: Any) -> Any:
    """Return an Arrow or Polars frame or column as an Arrow table, and anything else as None."""
    column = is_a(data, "pyarrow", "Array", "ChunkedArray")
    if not (
        column
        or is_a(data, "pyarrow", "Table", "RecordBatch")
        or is_a(data, "polars", "DataFrame", "Series")
    ):
        return None
    pa = require("pyarrow", "tables")
    if column:
        return pa.table({"values": data})
    if is_a(data, "polars", "DataFrame", "Series"):
        return (data if hasattr(type(data), "columns") else data.to_frame()).to_arrow()
    return pa.table(data) if isinstance(data, pa.RecordBatch) else data

"""Arrow streams, DuckDB relations, Polars `LazyFrame`s and Arrow datasets, as batches of rows."""

from collections.abc import Iterator
from typing import Any

from eigenstream.data.request import is_a
from eigenstream.errors import require

_BATCH_VALUES = 2**21
_FEWEST_ROWS, _MOST_ROWS = 256, 2**17
# A list of no stated length is taken to be an embedding of this many numbers.
_LIST_LENGTH = 512

_DUCKDB_READERS: dict[int, Any] = {}
"""The reader of each relation that is being read, by the relation's `id`."""


def is_arrow_stream(data: Any) -> bool:
    """Return whether `data` gives Arrow batches. Frames in memory do too, and are read by row."""
    kind = type(data)
    if hasattr(kind, "__array__"):
        return False
    return (
        hasattr(kind, "__arrow_c_stream__")
        or is_a(data, "polars", "LazyFrame")
        or is_a(data, "pyarrow.dataset", "Dataset", "Scanner")
    )


def arrow_batches(data: Any) -> Iterator[Any]:
    """Yield the batches of a stream, which are small if its library lets their size be chosen."""
    pa = require("pyarrow", "tables")
    if is_a(data, "polars", "LazyFrame"):
        schema = data.collect_schema().to_frame().to_arrow().schema
        yield from data.collect_batches(chunk_size=_batch_rows(schema))
    elif is_a(data, "pyarrow.dataset", "Dataset"):
        rows = _batch_rows(data.schema)
        yield from data.to_batches(batch_size=rows, batch_readahead=2, fragment_readahead=1)
    elif is_a(data, "pyarrow.dataset", "Scanner"):
        yield from data.to_batches()
    elif is_a(data, "duckdb", "DuckDBPyRelation"):
        yield from _of_relation(data)
    else:
        yield from pa.RecordBatchReader.from_stream(data)


def abandon(data: Any) -> None:
    """Stop reading a DuckDB relation, whose connection takes no other query until then."""
    if (reader := _DUCKDB_READERS.pop(id(data), None)) is not None:
        reader.close()


def _of_relation(relation: Any) -> Iterator[Any]:
    """DuckDB's own batches have a million rows, however wide those are."""
    rows = _batch_rows(relation.limit(0).to_arrow_table().schema)
    reader = _DUCKDB_READERS[id(relation)] = relation.to_arrow_reader(rows)
    try:
        yield from reader
    finally:
        if _DUCKDB_READERS.get(id(relation)) is reader:
            abandon(relation)


def _batch_rows(schema: Any) -> int:
    values = sum(
        getattr(kind, "list_size", _LIST_LENGTH if kind.num_fields else 1) for kind in schema.types
    )
    return min(max(_BATCH_VALUES // max(values, 1), _FEWEST_ROWS), _MOST_ROWS)

"""Tables that come as Arrow record batches: Arrow and Polars frames, and their files."""

import json
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from eigenstream.blocks import Array, Rows
from eigenstream.data.info import Info
from eigenstream.data.reading import block_ranges
from eigenstream.data.source import Source
from eigenstream.data.table import Schema, TableSource, wrong_length
from eigenstream.errors import require

pa = require("pyarrow", "tables")

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
# What pandas and Dask call an index that had no name, in files that have lost their metadata.
_INDEX_NAMES = ("__index_level_", "__null_dask_index__")
# pandas stores these as integers, and says in its metadata what they are.
_PANDAS_CODES = ("period[", "interval[")
_SPARK_VECTOR = ["type", "size", "indices", "values"]


class BatchSource(TableSource):
    """A table whose subclass gives record batches of the chosen columns."""

    _ranges: dict[str, Source]
    _classes: set[str]

    @abstractmethod
    def batches(self, start: int, stop: int, block_rows: int) -> Iterator[Any]: ...

    def read_matrix(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        for batch in self.batches(start, stop, block_rows):
            if self.is_list and _is_spark_vector(batch.column(0).type):
                yield self._from_spark(batch.column(0), start)
            elif self.is_list:
                yield self._stacked(_plain(batch.column(0)), start)
            else:
                yield as_block(batch, self.dtype)
            start += batch.num_rows

    def read_values(self, start: int, stop: int, block_rows: int) -> Iterator[Array]:
        numbered = self.schema.names[self.chosen[0]] in self._classes
        for batch in self.batches(start, stop, block_rows):
            values = as_values(batch.column(0))
            yield np.ma.masked_equal(values, -1) if numbered and -1 in values else values

    def row_ids(self) -> dict[str, Source]:
        return super().row_ids() | self._ranges

    def sibling(self, name: str) -> Any:
        return self._ranges.get(name) or super().sibling(name)

    def _describe_fields(self, fields: Any, name: str, n_rows: int, **facts: Any) -> None:
        """Describe a table by its Arrow schema, in which pandas may have noted a `RangeIndex`."""
        self.schema, self._ranges = schema_of(fields, name), {}
        self._classes = _class_labels(fields)
        for index in (fields.pandas_metadata or {}).get("index_columns", ()):
            if isinstance(index, dict) and index.get("kind") == "range":
                ids = range(index["start"], index["stop"], index["step"])
                self.default_index = index["name"] is None and ids == range(n_rows)
                own = index["name"] is not None and str(index["name"]) not in fields.names
                if own and len(ids) == n_rows:
                    self._ranges[str(index["name"])] = _RangeSource(ids, f"{name}/{index['name']}")
        self._describe_table(name, n_rows, **facts)

    def _from_spark(self, vectors: Any, start: int) -> Array:
        """Return Spark's vectors as rows. A sparse one has a size and indices, a dense one none."""
        _, _, indices, values = vectors.flatten()
        self._require_width(_spark_lengths(vectors), start)
        counts = values.value_lengths().fill_null(0).to_numpy()
        at = np.repeat(np.arange(len(vectors)), counts)
        columns = np.arange(len(at)) - np.repeat(np.cumsum(counts) - counts, counts)
        columns[as_values(indices.is_valid())[at]] = indices.flatten().to_numpy()
        rows = np.zeros((len(vectors), self.width), self.dtype)
        rows[at, columns] = values.flatten().to_numpy(zero_copy_only=False)
        rows[as_values(vectors.is_null())] = np.nan
        return rows

    def _stacked(self, lists: Any, start: int) -> Array:
        if getattr(lists.type, "list_size", None) != self.width:
            self._require_width(lists.value_lengths(), start)
        flat = lists.flatten().cast(pa.from_numpy_dtype(self.dtype), safe=False)
        rows = flat.to_numpy(zero_copy_only=False).reshape(
            len(lists) - lists.null_count, self.width
        )
        if not lists.null_count:
            return rows
        # `flatten` leaves out the rows that are null.
        whole = np.full((len(lists), self.width), np.nan, self.dtype)
        whole[lists.is_valid().to_numpy(zero_copy_only=False)] = rows
        return whole

    def _require_width(self, lengths: Any, start: int) -> None:
        lengths = lengths.fill_null(self.width).to_numpy()
        if len(odd := np.flatnonzero(lengths != self.width)):
            raise wrong_length(self.locate(start + int(odd[0])), lengths[odd[0]], self.width)


class ArrowSource(BatchSource):
    """An Arrow table in this process."""

    def __init__(self, table: Any, name: str) -> None:
        self.table = table
        self._describe_fields(table.schema, name, table.num_rows, in_memory=True, local=True)

    def batches(self, start: int, stop: int, block_rows: int) -> Iterator[Any]:
        columns = self.table.select(self.chosen)
        for low, high in block_ranges(start, stop, block_rows):
            yield from columns.slice(low, high - low).combine_chunks().to_batches()

    def read_bytes(self, block_rows: int) -> int:
        return 3 * block_rows * self.info.row_bytes

    def list_length(self, column: int) -> int:
        return first_length(self.table.schema.types[column], self.table.column(column).chunks)


class _RangeSource(Source):
    """Ids that are stored as no more than a start, a stop and a step."""

    def __init__(self, ids: range, name: str) -> None:
        self._ids, self.info = ids, Info(name, len(ids), (), np.dtype(np.int64))

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        for low, high in block_ranges(start, stop, block_rows):
            yield (self._ids.start + self._ids.step * np.arange(low, high))[:, None]

    def read_bytes(self, block_rows: int) -> int:
        return 16 * block_rows


def schema_of(fields: Any, name: str) -> Schema:
    """Return what an Arrow schema says of a table."""
    numbers, lists, pandas = {}, {}, fields.pandas_metadata or {}
    codes = {
        column.get("field_name")
        for column in pandas.get("columns", ())
        if column.get("pandas_type") == "categorical"
        or str(column.get("numpy_type")).startswith(_PANDAS_CODES)
    } | _class_labels(fields)
    names, kinds = tuple(fields.names), fields.types
    for j, kind in enumerate(kinds):
        kind = getattr(kind, "storage_type", kind)
        if names[j] in codes:
            continue
        if (dtype := _number_type(kind)) is not None:
            numbers[j] = dtype
        elif isinstance(kind, _LISTS) and (dtype := _number_type(kind.value_type)) is not None:
            lists[j] = dtype
        elif _is_spark_vector(kind):
            lists[j] = np.dtype(float)
    saved = pandas.get("index_columns", ())
    index = (j for j, name in enumerate(names) if name in saved or name.startswith(_INDEX_NAMES))
    untyped = (j for j in numbers if pa.types.is_null(kinds[j]))
    return Schema(name, names, numbers, lists, tuple(index), untyped=tuple(untyped))


def _class_labels(fields: Any) -> set[str]:
    """Return the columns in which Hugging Face numbers classes, with −1 for a row that has none."""
    noted = json.loads((fields.metadata or {}).get(b"huggingface", "{}"))
    features = (noted.get("info") or {}).get("features") or {}
    described = ((name, it) for name, it in features.items() if isinstance(it, dict))
    return {name for name, feature in described if feature.get("_type") == "ClassLabel"}


def first_length(kind: Any, chunks: Iterable[Any]) -> int:
    """Return the length of the lists of a type, or else of the first one that is not null."""
    if (fixed := getattr(getattr(kind, "storage_type", kind), "list_size", None)) is not None:
        return fixed
    for chunk in chunks:
        lengths = _spark_lengths(chunk) if _is_spark_vector(kind) else _plain(chunk).value_lengths()
        if len(found := lengths.drop_null()):
            return found[0].as_py()
    return 0


def _is_spark_vector(kind: Any) -> bool:
    return pa.types.is_struct(kind) and [field.name for field in kind] == _SPARK_VECTOR


def _spark_lengths(vectors: Any) -> Any:
    _, sizes, _, values = vectors.flatten()
    return sizes.fill_null(values.value_lengths().cast(sizes.type))


def as_block(batch: Any, dtype: np.dtype) -> Array:
    """Return a batch of number columns as one block, with NaN for null."""
    kind = pa.from_numpy_dtype(dtype)
    if set(batch.schema.types) != {kind}:
        columns = [
            item if item.type == kind else _plain(item).cast(kind, safe=False) for item in batch
        ]
        batch = pa.record_batch(columns, names=batch.schema.names)
    return batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()


def as_values(column: Any) -> Array:
    """Return a column as it is stored, with its nulls masked, NaN or None."""
    column = _plain(column)
    if pa.types.is_dictionary(column.type):
        # Codes mean nothing outside their batch.
        column = column.dictionary.cast(_without_views(column.type.value_type)).take(column.indices)
    kind = column.type
    if column.null_count and (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        filled = column.fill_null(pa.scalar(0).cast(kind)).to_numpy(zero_copy_only=False)
        return np.ma.MaskedArray(filled, column.is_null().to_numpy(zero_copy_only=False))
    if getattr(kind, "tz", None):
        return np.array(column.to_pylist(), object)
    return column.to_numpy(zero_copy_only=False)


def _plain(column: Any) -> Any:
    return column.storage if isinstance(column, pa.ExtensionArray) else column


def _without_views(kind: Any) -> Any:
    return pa.large_string() if pa.types.is_string_view(kind) else kind


def _number_type(kind: Any) -> np.dtype | None:
    if pa.types.is_floating(kind):
        return np.dtype(f"f{kind.byte_width}")
    if pa.types.is_integer(kind):
        return np.dtype(f"{'i' if pa.types.is_signed_integer(kind) else 'u'}{kind.byte_width}")
    if pa.types.is_boolean(kind):
        return np.dtype(bool)
    return np.dtype(float) if pa.types.is_decimal(kind) or pa.types.is_null(kind) else None

"""pandas frames, converted a block at a time, and without pyarrow."""

import copy
from collections.abc import Iterator, Sequence
from itertools import islice
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from eigenstream.blocks import Array, Rows
from eigenstream.data.memory import NotNumbers
from eigenstream.data.reading import block_ranges
from eigenstream.data.source import Source
from eigenstream.data.table import Schema, TableSource, wrong_length
from eigenstream.errors import InputError
from eigenstream.formats.totals import FOOT_ROWS, NAME_COLUMNS, Total, total_among

_REAL = ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty")
_SAMPLE_ROWS = 1000


class PandasSource(TableSource):
    """A frame whose first row has the number `first`."""

    def __init__(self, frame: Any, name: str) -> None:
        self.frame, self.first = frame, 0
        index = frame.index
        self.default_index = index.names == [None] and index.equals(pd.RangeIndex(len(index)))
        self._describe_table(name, len(frame), in_memory=True, local=True)
        self.schema = schema_of(frame, name)

    def read_matrix(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        for low, high in block_ranges(start, stop, block_rows):
            rows = self._rows(low, high)
            yield self._stacked(rows, low) if self.is_list else self._numbers(rows, low)

    def read_values(self, start: int, stop: int, block_rows: int) -> Iterator[Array]:
        for low, high in block_ranges(start, stop, block_rows):
            yield series_values(self._rows(low, high).iloc[:, self.chosen[0]])

    def read_bytes(self, block_rows: int) -> int:
        return 3 * block_rows * self.info.row_bytes

    def window(self, start: int, stop: int) -> Source:
        part = copy.copy(self)
        part.frame, part.first = self._rows(start, stop), start
        return part

    def list_length(self, column: int) -> int:
        return len(_sample(self.frame.iloc[:, column])[0])

    def row_ids(self) -> dict[str, Source]:
        if self.default_index:
            return super().row_ids()
        levels = PandasSource(index_frame(self.frame), self.schema.table)
        return {name: levels.sibling(name) for name in levels.schema.names}

    def _rows(self, start: int, stop: int) -> Any:
        whole = stop - start == len(self.frame)
        return self.frame if whole else self.frame.iloc[start - self.first : stop - self.first]

    def _numbers(self, rows: Any, start: int) -> Array:
        if self.chosen != tuple(range(rows.shape[1])):
            rows = rows.iloc[:, list(self.chosen)]
        if all(kind.kind != "O" for kind in set(self.schema.numbers.values())):
            return rows.to_numpy(self.dtype, na_value=np.nan)
        block = np.empty(rows.shape, self.dtype, order="F")
        for j in range(self.width):
            column = rows.iloc[:, j]
            if column.dtype == object and pd.api.types.infer_dtype(column) not in _REAL:
                for i in np.flatnonzero(column.notna() & ~column.map(_is_real))[:1]:
                    raise NotNumbers(
                        f"{self.locate(start + int(i))}, column {column.name!r} holds "
                        f"{column.iloc[i]!r:.60}, which is not a real number. "
                        "Correct it, or leave its column out."
                    )
            block[:, j] = column.to_numpy(self.dtype, na_value=np.nan)
        return block

    def _stacked(self, rows: Any, start: int) -> Array:
        column = rows.iloc[:, self.chosen[0]]
        block, lists = np.full((len(rows), self.width), np.nan, self.dtype), column.to_numpy()
        for i in np.flatnonzero(column.notna()).tolist():
            length = len(lists[i]) if _is_list(lists[i]) else 1
            if length != self.width:
                raise wrong_length(self.locate(start + int(i)), length, self.width)
            try:
                block[i] = lists[i]
            except (TypeError, ValueError) as error:
                raise NotNumbers(
                    f"{self.locate(start + int(i))} is not all numbers: {error}."
                ) from None
        return block


def index_frame(frame: Any) -> Any:
    """Return the levels of a frame's index as the columns of another."""
    index = frame.index
    names = [
        ("index" if index.nlevels == 1 else f"index_{i}") if name is None else str(name)
        for i, name in enumerate(index.names)
    ]
    return index.set_names(names).to_frame(index=False)


def total_in(frame: Any) -> Total | None:
    """Return the row at a frame's foot that is named as a total, in its index or as text."""
    foot: dict[int | None, Sequence[Any]] = {}
    if frame.index.dtype.kind == "O":
        foot[None] = frame.index[-FOOT_ROWS:].get_level_values(0).tolist()
    texts = (j for j, kind in enumerate(frame.dtypes.tolist()) if kind.kind in "OU")
    foot |= {j: frame.iloc[-FOOT_ROWS:, j].tolist() for j in islice(texts, NAME_COLUMNS)}
    return total_among(foot)


def schema_of(frame: Any, name: str) -> Schema:
    """Return what the types of a frame say of it, and for columns of objects, their values."""
    labels = frame.columns.tolist()
    numbers, lists = {}, {}
    for j, kind in enumerate(frame.dtypes.tolist()):
        if kind.kind == "c":
            raise InputError(
                f"{name}, column {labels[j]!r}: Complex data not supported. Give the real and "
                "imaginary parts as separate columns."
            )
        if kind.kind in "biuf":
            numbers[j] = getattr(kind, "numpy_dtype", getattr(kind, "subtype", kind))
        elif kind.kind == "O" and kind.name not in ("category", "str", "string"):
            sample = _sample(frame.iloc[:, j])
            if sample and _is_list(sample[0]) and all(map(_is_real, sample[0])):
                lists[j] = np.asarray(sample[0]).dtype
            elif 2 * sum(map(_is_real, sample)) >= len(sample):
                numbers[j] = np.dtype(object)
    names, named = tuple(map(str, labels)), all(isinstance(label, str) for label in labels)
    index = tuple(j for j in range(len(names))[:1] if names[j] == "Unnamed: 0")
    return Schema(name, names, numbers, lists, index, named)


def series_values(series: Any) -> Array:
    """Return a series as it is stored, with its gaps masked, NaN or None."""
    kind = series.dtype
    if isinstance(kind, np.dtype) and kind.kind != "O":
        return series.to_numpy()
    if kind.name == "category":
        codes, categories = series.cat.codes.to_numpy(), series_values(kind.categories)
        if len(categories):
            return _masked(categories[codes], codes < 0)
    if kind.kind in "biuf" and hasattr(kind, "numpy_dtype"):
        filled = series.to_numpy(kind.numpy_dtype, na_value=kind.numpy_dtype.type(0))
        return _masked(filled, np.asarray(series.isna()))
    return np.where(np.asarray(series.isna()), np.array(None), series.to_numpy(object))


def _masked(values: Array, gaps: Array) -> Array:
    return np.ma.MaskedArray(values, gaps) if gaps.any() else values


def _sample(column: Any) -> list[Any]:
    """Return values from all over a column, and none only if it has none."""
    sampled = column.iloc[:: len(column) // _SAMPLE_ROWS + 1].dropna()
    return (sampled if len(sampled) else column.dropna().iloc[:_SAMPLE_ROWS]).tolist()


def _is_list(item: Any) -> bool:
    return isinstance(item, list | tuple) or getattr(item, "ndim", 0) == 1


def _is_real(item: Any) -> bool:
    return isinstance(item, Number | np.bool_) and not isinstance(item, complex)

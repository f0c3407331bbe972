"""What all tables share: which columns are the matrix, and finding a column by its name."""

import copy
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from eigenstream.blocks import Array, Rows
from eigenstream.data.ids import hold_ids, is_certain_id_name, is_id_name
from eigenstream.data.info import Info
from eigenstream.data.request import Request
from eigenstream.data.source import ColumnChoice, Source
from eigenstream.data.views.base import View, unwrapped
from eigenstream.data.views.chain import parts_of
from eigenstream.errors import InputError, listing
from eigenstream.prepare.columns import Columns, loose_name, places_by_name

_DOUBLE, _SINGLE = np.dtype(np.float64), np.dtype(np.float32)
_CHOOSE = "Name the columns to use with columns= (--columns)."
# The columns that Spark's models keep beside their vectors, which are doubles whatever they hold.
_BESIDE_VECTORS = ("label", "weight", "prediction")


@dataclass(frozen=True)
class Schema:
    """The columns of a table, which are known by their place in it."""

    table: str
    names: tuple[str, ...]
    numbers: dict[int, np.dtype]
    """The columns of numbers, and the type of each."""
    lists: dict[int, np.dtype] = field(default_factory=dict)
    """The columns that hold a list of numbers in each row, and the type of those numbers."""
    index: tuple[int, ...] = ()
    """The columns in which a frame's index was saved."""
    named: bool = True
    """If False the names are only numbers, and columns are matched by their order."""
    from_text: bool = False
    untyped: tuple[int, ...] = ()
    """The columns with no value at all, which count as numbers unless another file says not."""

    @property
    def id_column(self) -> str | None:
        """The name of the column called id or iid, or else of the first if it holds text."""
        if not self.named or len(self.names) < 2:
            return None
        first_is_text = 0 not in self.numbers and 0 not in self.lists
        found = self.lookup("id") or self.lookup("iid") or ([0] if first_is_text else [])
        return self.names[found[0]] if found else None

    @cached_property
    def named_like_ids(self) -> list[int]:
        """The columns that have the name of an id, whatever they hold."""
        names = self.names if self.named and len(self.names) > 1 else ()
        return [j for j, name in enumerate(names) if is_id_name(name) and j not in self.lists]

    def lookup(self, name: str) -> list[int]:
        """Return the columns with exactly this name, or else with it in any letter case."""
        return self._exact.get(name) or self._loose.get(loose_name(name), [])

    def find(self, name: str) -> int:
        """Return the one column that a name stands for."""
        found = self.lookup(name)
        if len(found) > 1:
            raise InputError(
                f"{self.table} has {len(found)} columns named {name!r}. Give each its own name."
            )
        if not found:
            there = "Its columns are" if self.named else "Its columns have only numbers:"
            remedy = ""
            if not self.named and self.from_text:
                remedy = " If a line holds their names, say which with header= (--header)."
            raise InputError(
                f"{self.table} has no column {name!r}. {there} {listing(self.names)}.{remedy}"
            )
        return found[0]

    def listed(self, columns: Sequence[int]) -> str:
        return listing(self.names[j] for j in columns)

    @cached_property
    def _exact(self) -> dict[str, list[int]]:
        return places_by_name(self.names)

    @cached_property
    def _loose(self) -> dict[str, list[int]]:
        return places_by_name([loose_name(name) for name in self.names])


class TableSource(Source):
    """Some columns of a table: a matrix, or one column's values as labels, weights or ids.

    A subclass describes the table and reads it. `opened` then makes the first choice of columns,
    and every other choice is a copy.
    """

    schema: Schema
    dialect: Mapping[str, Any] = {}
    """For a text file: the options of `open` that it is read with, whether given or inferred."""
    id_column: str | None = None
    """If there is no index: the column that looks as if it identifies the rows."""
    default_index = False
    """The rows have no ids but their numbers, as in a frame with an index from 0 to n − 1."""
    order: object = None
    """If two tables have the same one, other than None, they are columns of one computation."""
    chosen: tuple[int, ...] = ()
    apart: tuple[int, ...] = ()
    """The columns that are read beside these, as labels, weights or ids."""
    _ids: tuple[int, ...] = ()
    """The columns of numbers that were inferred to be ids."""
    _by_name = False
    _as_values = False

    @abstractmethod
    def read_matrix(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        """Yield blocks of the chosen number columns, or of the chosen list column."""

    @abstractmethod
    def read_values(self, start: int, stop: int, block_rows: int) -> Iterator[Array]:
        """Yield the one chosen column in flat blocks, with its gaps masked, None or NaN."""

    def list_length(self, column: int) -> int:
        """Return how many numbers the first list in a column holds."""
        raise NotImplementedError

    def values_type(self, column: int) -> np.dtype:
        return self.schema.numbers.get(column, np.dtype(object))

    def opened(self, request: Request, inner: str = "") -> Self:
        """Return the source for a request, and for the column that the path names, if it does."""
        schema = self.schema
        likely = (schema.names[j] for j in schema.named_like_ids if j not in schema.index)
        self.id_column = schema.id_column or next(likely, None)
        if inner and request.columns is not None:
            raise InputError(f"{schema.table}/{inner} names a column, so leave columns= off.")
        names = (inner,) if inner else request.columns
        # A column of text that is opened with ids= can only be labels, though none were asked for.
        if request.labels or (request.ids is not None and self._is_text(inner)):
            return self.sibling(names[0]) if names else self._values(self._only_column())
        if names is None:
            self._ids = self._infer_ids(request.inferred_ids)
        if request.samples and str(request.samples[0]) not in ("0", "dim_0"):
            # Each row is to become a column, which its id will name.
            id_column = schema.id_column or next((schema.names[j] for j in self._ids), None)
            if id_column not in (None, *(names or ())) and not self.row_ids():
                self.schema = replace(schema, index=(schema.find(str(id_column)),))
            self.apart = self.schema.index
        source = self._default(self.apart) if names is None else self._named(names)
        source.stamp = self.stamp.with_options(columns=request.columns)
        return source

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        if start >= stop:
            return iter(())
        if self._as_values:
            return (values[:, None] for values in self.read_values(start, stop, block_rows))
        return self.read_matrix(start, stop, block_rows)

    def sibling(self, name: str) -> Self:
        return self._values(self.schema.find(name))

    def select(self, choice: ColumnChoice) -> Source:
        source = self._matrix(self.chosen, by_name=True) if choice.as_numbers else self
        source = source._without(choice.without) if choice.without else source
        return source if choice.columns is None else source._matched(choice.columns)

    def row_ids(self) -> dict[str, Source]:
        names = self.schema.names
        return {_index_name(names[j], i): self._values(j) for i, j in enumerate(self.schema.index)}

    def _possible_ids(self) -> list[int]:
        schema = self.schema
        numbers = (j for j in schema.named_like_ids if j in schema.numbers)
        return [j for j in numbers if j not in schema.index and schema.numbers[j].kind != "b"]

    def _infer_ids(self, decided: dict[str, bool] | None) -> tuple[int, ...]:
        """Return the columns of numbers that are ids, and add them to what is `decided`."""
        schema, decided = self.schema, {} if decided is None else decided
        names = {j: schema.names[j] for j in self._possible_ids()}
        for j, name in names.items():
            if is_certain_id_name(name) and schema.numbers[j].kind in "iu":
                decided.setdefault(name, True)
        if unread := [j for j, name in names.items() if name not in decided]:
            # A text file is parsed by whole rows, so fewer are read of a wide one.
            count = min(max(2**20 // len(schema.names), 256), 2**16)
            verdicts = hold_ids(self._matrix(unread, by_name=True), count)
            decided.update(zip((names[j] for j in unread), verdicts, strict=True))
        return tuple(j for j, name in names.items() if decided[name])

    def _is_text(self, name: str) -> bool:
        found = self.schema.lookup(name) if name else []
        return any(j not in self.schema.numbers and j not in self.schema.lists for j in found)

    def _without(self, names: Sequence[str]) -> Self:
        if self._as_values:
            return self
        apart = (*self.apart, *(j for name in names for j in self.schema.lookup(name)))
        return self._matrix(self.chosen, True, apart) if self._by_name else self._default(apart)

    def _matched(self, columns: Columns) -> Self:
        """Look among all the table's columns, so a model's features are never taken for ids."""
        schema, names = self.schema, columns.feature_names
        if self._by_name or names is None or not schema.named:
            return self
        if self.feature_names == names:
            return self._matrix(self.chosen, by_name=True)
        places = columns.places_in(schema.names)
        columns.require_found(places, schema.names, schema.table)
        found = np.flatnonzero(places >= 0)
        source = self._matrix(places[found].tolist(), by_name=True)
        source._describe(feature_names=columns.take(found).feature_names)
        return source

    def warnings(self) -> list[str]:
        schema = self.schema
        left = sorted(set(range(len(schema.names))).difference(self.chosen, self.apart))
        if self._by_name or not left:
            return []
        index = [j for j in left if j in schema.index]
        ids = [j for j in left if j in self._ids and j not in index and not self.is_list]
        others = sorted(set(left).difference(index, ids))
        why = "not numbers"
        if self.is_list:
            why = f"beside the lists in {schema.listed(self.chosen)}"
        elif not self.chosen and not schema.lists.keys().isdisjoint(others):
            why = "either the lists or the single numbers could be the features"
        elif not schema.lists.keys().isdisjoint(others):
            why = "not single numbers"
        groups = [(others, why), (index, "a saved index"), (ids, "ids")]
        said = " and ".join(f"{schema.listed(group)} ({why})" for group, why in groups if group)
        return [f"{schema.table}: left out {said}. {_CHOOSE}"]

    @property
    def is_list(self) -> bool:
        return len(self.chosen) == 1 and self.chosen[0] in self.schema.lists

    def _describe_table(self, name: str, n_rows: int, **facts: Any) -> None:
        """Describe the rows, before any columns are chosen."""
        self.info = Info(name, n_rows, (), _DOUBLE, **facts)

    def _finished(self) -> Self:
        """Return a fresh copy, ready to read its chosen columns."""
        return self

    def _default(self, apart: tuple[int, ...]) -> Self:
        schema = self.schema
        unwanted = {*apart, *schema.index, *self._ids}
        numbers = [j for j in schema.numbers if j not in unwanted]
        vectors = [j for j in schema.lists if j not in unwanted]
        chosen = self._numbers_or_list(numbers, vectors) if vectors else numbers
        # With only ids, or in doubt, none is chosen. A model may still name its columns.
        if schema.names and not (numbers or vectors or set(self._ids).difference(apart)):
            besides = f" but {schema.listed(sorted(unwanted))}" if unwanted else ""
            split = " If it was split wrongly, pass delimiter= (--delimiter)."
            raise InputError(
                f"{schema.table} has no column of numbers{besides}. Its columns are "
                f"{listing(schema.names)}. Convert those that should be numbers."
                + (split if schema.from_text else "")
            )
        if len(set(schema.names)) < len(schema.names) and schema.named:
            for j in chosen:
                schema.find(schema.names[j])
        return self._matrix(chosen, by_name=False, apart=apart)

    def _numbers_or_list(self, numbers: list[int], vectors: list[int]) -> list[int]:
        """Return the columns of numbers, or one of lists, or none if either could be meant."""
        schema = self.schema
        embeddings = [j for j in vectors if schema.lists[j].kind == "f"]
        # Lists of integers are quantised embeddings if they are narrow, or stand beside an id.
        embeddings = embeddings or [
            j for j in vectors if schema.lists[j].itemsize <= 2 or len(numbers) <= 1
        ]
        # Whole numbers beside embeddings are ids and counts, and not what is to be reduced.
        floats = [j for j in numbers if schema.numbers[j].kind == "f"]
        measured = any(loose_name(schema.names[j]) not in _BESIDE_VECTORS for j in floats)
        if not embeddings:
            return numbers
        if len(embeddings) == 1 and (len(numbers) == 1 or not measured):
            return embeddings
        if not floats:
            raise InputError(
                f"{schema.table} has several list columns: {schema.listed(embeddings)}. {_CHOOSE}"
            )
        longer = any(self.list_length(j) > len(numbers) for j in embeddings)
        return [] if longer else numbers

    def _named(self, names: Sequence[str]) -> Self:
        schema = self.schema
        chosen = [schema.find(str(name)) for name in names]
        if twice := [j for j, count in Counter(chosen).items() if count > 1]:
            raise InputError(f"{schema.table}: {schema.listed(twice)} is named twice. Drop one.")
        return self._matrix(chosen, by_name=True)

    def _matrix(
        self, chosen: Sequence[int], by_name: bool, apart: tuple[int, ...] | None = None
    ) -> Self:
        schema, source = self.schema, copy.copy(self)
        source.chosen, source._by_name, source._as_values = tuple(chosen), by_name, False
        source.apart = self.apart if apart is None else apart
        if source.is_list:
            name, width = f"{schema.table}/{schema.names[chosen[0]]}", self.list_length(chosen[0])
            names = None
            types = {schema.lists[chosen[0]]}
        else:
            self._require_numbers([j for j in chosen if j not in schema.numbers])
            name, width = schema.table, len(chosen)
            names = tuple(schema.names[j] for j in chosen) if schema.named else None
            types = {schema.numbers.get(j, _DOUBLE) for j in chosen}
        single = all(item.kind == "f" and item.itemsize <= 4 for item in types)
        dtype = _SINGLE if single else _DOUBLE
        source._describe(name=name, row_shape=(width,), feature_names=names, dtype=dtype)
        untyped = () if by_name else (schema.names[j] for j in schema.untyped if j in chosen)
        source._describe(untyped=tuple(untyped))
        return source._finished()

    def _require_numbers(self, doubtful: list[int]) -> None:
        for j in doubtful:
            place = f"{self.schema.table}: column {self.schema.names[j]!r}"
            if j in self.schema.lists:
                raise InputError(f"{place} holds lists, and can only be used alone.")
            raise InputError(f"{place} does not hold real numbers. Convert it, or leave it out.")

    def _values(self, column: int) -> Self:
        source = copy.copy(self)
        source.chosen, source._by_name, source._as_values = (column,), True, True
        name, dtype = f"{self.schema.table}/{self.schema.names[column]}", self.values_type(column)
        source._describe(name=name, row_shape=(), feature_names=None, dtype=dtype)
        source._describe(categorical=column not in self.schema.numbers)
        if self.id_column == self.schema.names[column]:
            source.id_column = None
        if source.is_list:
            raise InputError(f"{source.name} holds lists. Give a column with one value a row.")
        return source._finished()

    def _only_column(self) -> int:
        schema = self.schema
        own = [j for j in range(len(schema.names)) if j not in schema.index]
        if len(own) != 1:
            raise InputError(
                f"{schema.table} has the columns {listing(schema.names)}, and one value is needed "
                f"for each row. Name a column, as in {schema.table}/NAME."
            )
        return own[0]


def table_of(source: Source) -> TableSource | None:
    """Return the table that a source is, or is a view of."""
    table = unwrapped(source, _is_table)
    return table if isinstance(table, TableSource) else None


def first_table(source: Source) -> TableSource | None:
    """Return what `table_of` does, or of several files the first if that is a table."""
    return table_of(parts_of(source, _is_table)[0])


def _is_table(view: View) -> bool:
    return isinstance(view, TableSource)


def wrong_length(place: str, length: int, width: int) -> InputError:
    """Return the error for a list that is not as long as the first."""
    return InputError(
        f"{place} holds {length:,} numbers, and the first list holds {width:,}. "
        "Give lists of one length, and null for a row that has none."
    )


def _index_name(name: str, level: int) -> str:
    unnamed = not name or name.startswith(("__", "Unnamed: "))
    return (f"index_{level}" if level else "index") if unnamed else name

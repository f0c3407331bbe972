"""Rows are paired by position. This refuses a pairing that their ids show to be wrong."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product, zip_longest
from typing import Any, Literal

import numpy as np

from eigenstream.blocks import Array, as_text
from eigenstream.data.ids import is_id_name
from eigenstream.data.reading import block_ranges, in_blocks_of
from eigenstream.data.source import Source
from eigenstream.data.table import first_table, table_of
from eigenstream.errors import InputError

_BLOCK_ROWS = 2**14
_MOST_UNMATCHED = 2**14
_NO_ID = frozenset(("", "None", "nan", "NaT"))
_UNCHECKED = "To pair them as they are, open either with ids=None (--ids none)."
# The names of the Dask tasks that move a frame's rows between partitions.
_STABLE_SHUFFLE = re.compile(r"(task|simple)shuffle")
_UNSTABLE_SHUFFLE = re.compile(r"zpartd|(shuffle|hash-join)-transfer")


def require_same_order(rows: Source, other: Source) -> None:
    """Refuse two sources whose ids show that their rows do not pair up.

    Ids are compared in bounded memory, and nothing is read unless both sides have some.
    """
    if () in (rows.stamp.options.get("ids"), other.stamp.options.get("ids")):
        return
    if share_order(rows, other):
        return
    if rows.info.counted and other.info.counted and rows.n_rows != other.n_rows:
        return
    ours, theirs = _ids_of(rows, other), _ids_of(other, rows)
    if ours.columns.keys().isdisjoint(theirs.columns):
        _compare_id_columns(rows, other)
    if ours.columns and theirs.columns and _compare_by_name(rows, other, ours, theirs):
        return
    # A default index says nothing of another, nor of a column of ids.
    if ours.kind == "index" and _has_default_index(other) and theirs.kind != "given":
        _compare_by_name(rows, other, ours, _Ids({}, "default"))
    if theirs.kind == "index" and _has_default_index(rows) and ours.kind != "given":
        _compare_by_name(rows, other, _Ids({}, "default"), theirs)
    _require_same_shuffles(rows, other)


def share_order(rows: Source, other: Source) -> bool:
    """Return whether two sources are columns of one computation of a Dask frame."""
    ours, theirs = (table and table.order for table in map(table_of, (rows, other)))
    return ours is not None and ours == theirs


def _has_default_index(source: Source) -> bool:
    return (table := table_of(source)) is not None and table.default_index


def _id_column(source: Source) -> str | None:
    return table.id_column if (table := first_table(source)) else None


def _compare_id_columns(rows: Source, other: Source) -> None:
    """Compare a column of ids that two tables both have, though it is the first of only one."""
    names = (_id_column(rows), _id_column(other))
    if None in names or "ids" in {*rows.stamp.options, *other.stamp.options}:
        return
    for name in filter(is_id_name, map(str, names)):
        ours, theirs = _stored_ids(rows, [name], "guess"), _stored_ids(other, [name], "guess")
        if ours and theirs:
            _compare(rows, other, ours, theirs, True)


def _compare_by_name(rows: Source, other: Source, ours: "_Ids", theirs: "_Ids") -> bool:
    names = [name for name in ours.columns if name in theirs.columns]
    if names:
        return _compare(rows, other, ours.only(names), theirs.only(names), names != ["index"])
    if max(len(ours.columns), 1) == max(len(theirs.columns), 1):
        return _compare(rows, other, ours, theirs, False)
    if 1 not in (len(ours.columns), len(theirs.columns)):
        return False
    # One of several columns may identify the rows alone, as PLINK's iid does beside its fid.
    pairs = [(ours.only([a]), theirs.only([b])) for a, b in product(ours.columns, theirs.columns)]
    agree = [_compare(rows, other, *pair, False) for pair in pairs]
    return any(agree)


def _compare(rows: Source, other: Source, ours: "_Ids", theirs: "_Ids", named: bool) -> bool:
    """Return whether the ids are equal, or refuse them if they show the rows to be mismatched.

    If `named`, the ids go by the same name on both sides, and so are meant to agree.
    """
    found = _Comparison(ours, theirs, named)
    if not found.read(whole=rows.info.in_memory or other.info.in_memory):
        return False
    if found.first is None:
        return True
    row, our_id, their_id = found.first
    kinds = {ours.kind, theirs.kind}
    if not named and our_id.isdigit() and not kinds <= {"index", "default"}:
        # Two unrelated ways to number the rows would be the same set as well.
        return False
    # Rows that were numbered afresh share some numbers with any others, by chance.
    renumbered = any(found.numbered) or (our_id.isdigit() and [*ours.columns] != [*theirs.columns])
    if not found.balance:
        problem = "the same row ids in different orders"
        remedy = "put both in one order, as y.loc[X.index] does in pandas"
    elif found.other_times:
        problem, remedy = "rows of different times", "choose the times that both have"
    elif found.displaced and (named or not (renumbered or "guess" in kinds)):
        problem = "some of the same row ids, in different rows"
        remedy = "choose the rows that both have, in one order"
    else:
        return False
    raise InputError(
        f"{rows.name} and {other.name} have {problem}: row {row:,} is {our_id!r} in {rows.name} "
        f"and {their_id!r} in {other.name}. Rows are paired by position, so {remedy}. {_UNCHECKED}"
    )


def shuffles_in(graph: Any) -> set[str]:
    """Return the names of the steps of a Dask graph that shuffle the rows of a frame."""
    names = {key[0] if isinstance(key, tuple) else key for key in graph}
    return {
        name
        for name in names
        if isinstance(name, str) and (_STABLE_SHUFFLE.match(name) or _UNSTABLE_SHUFFLE.match(name))
    }


def _require_same_shuffles(rows: Source, other: Source) -> None:
    ours, theirs = (
        set().union(*(shuffles_in(array.__dask_graph__()) for array in source.info.lazy))
        for source in (rows, other)
    )
    if ours == theirs:
        return
    from dask.utils import key_split

    shuffled = rows if ours - theirs else other
    cause = f"{shuffled.name} comes from a merge, sort or shuffle of a Dask frame"
    remedy = f"Give {rows.name} and {other.name} as columns of that frame, and not as arrays."
    unstable = any(_UNSTABLE_SHUFFLE.match(key_split(name)) for name in ours ^ theirs)
    if unstable and ours and theirs:
        raise InputError(f"{cause}, whose rows come in another order each time. {remedy}")
    raise InputError(
        f"{cause}, so its rows may not be in the order that they are paired in. {remedy} "
        f"{_UNCHECKED}"
    )


@dataclass(frozen=True)
class _Ids:
    """The columns that identify some rows. A default index has none."""

    columns: dict[str, Source]
    kind: Literal["given", "index", "guess", "default"]
    """Named by ids=, an index or coordinates, a column that looks like ids, or the row numbers."""

    def only(self, names: list[str]) -> "_Ids":
        return _Ids({name: self.columns[name] for name in names}, self.kind)

    def blocks(self, whole: bool) -> Iterator[tuple[Array, ...]]:
        columns = (in_blocks_of(_values(ids, whole), _BLOCK_ROWS) for ids in self.columns.values())
        return zip(*columns, strict=True)


def _ids_of(source: Source, partner: Source) -> _Ids:
    """Return a source's ids. Those that were named for its partner hold for it too."""
    columns = {name.casefold(): ids for name, ids in source.row_ids().items()}
    if "ids" in source.stamp.options:
        return _Ids(columns, "given")
    if stored := _stored_ids(source, partner.stamp.options.get("ids", ()), "given"):
        return stored
    if columns:
        return _Ids(columns, "index")
    guess = [] if (name := _id_column(source)) is None else [name]
    return _stored_ids(source, guess, "guess") or _Ids({}, "default")


def _stored_ids(
    source: Source, names: Sequence[str], kind: Literal["given", "guess"]
) -> _Ids | None:
    with suppress(InputError):
        columns = {name.casefold(): source.sibling(name) for name in names}
        if columns and all(ids.width == 1 for ids in columns.values()):
            return _Ids(columns, kind)
    return None


def _values(ids: Source, whole: bool) -> Iterator[Array]:
    """Yield a column's values. If `whole`, a lazy one is computed at once, which is quicker."""
    if whole and ids.info.lazy:
        values = np.ravel(ids.info.lazy[0].compute())
        return (values[low:high] for low, high in block_ranges(0, len(values), _BLOCK_ROWS))
    return (block[:, 0] for block in ids.read(0, ids.n_rows, _BLOCK_ROWS))


class _Comparison:
    """How two sets of ids differ, as far as they have been read."""

    def __init__(self, ours: _Ids, theirs: _Ids, named: bool) -> None:
        self._sides = ours, theirs
        self.first: tuple[int, str, str] | None = None
        """The first row whose ids differ, and those ids."""
        self.balance = 0
        """0 if both sides have the same ids. A sum of hashes is the same in any order."""
        self.numbered = [True, True]
        """Whether each side counts from 0 to n − 1."""
        self.displaced = False
        """Some id is in one row on our side, and in another on theirs."""
        self.other_times = False
        self._unmatched = set[int](), set[int]()
        pairs = zip(ours.columns.items(), theirs.columns.values(), strict=False)
        self._times = [
            j for j, ((name, a), b) in enumerate(pairs) if _are_times(a, b, name if named else "")
        ]

    def read(self, whole: bool) -> bool:
        """Compare all the ids, and return whether the two sides have equally many."""
        start = 0
        for blocks in zip_longest(*(ids.blocks(whole) for ids in self._sides)):
            numbers = np.arange(start, start + len(next(filter(None, blocks))[0]))
            a, b = (
                block if ids.columns else (numbers,)
                for block, ids in zip(blocks, self._sides, strict=True)
            )
            if a is None or b is None or len(a[0]) != len(b[0]):
                return False
            self.numbered = [
                so_far and _counts_up(side, numbers)
                for so_far, side in zip(self.numbered, (a, b), strict=True)
            ]
            columns = zip(a, b, strict=True)
            if not all(x.dtype == y.dtype and np.array_equal(x, y) for x, y in columns):
                self._add(start, _keys(a), _keys(b))
                self.other_times |= any(_a_step_apart(a[j], b[j]) for j in self._times)
            start += len(numbers)
        return True

    def _add(self, start: int, left: list[str], right: list[str]) -> None:
        rows = [i for i, key in enumerate(left) if key != right[i]]
        if rows and self.first is None:
            self.first = (start + rows[0], left[rows[0]], right[rows[0]])
        self.balance += sum(map(hash, left)) - sum(map(hash, right))
        ours, theirs = (
            {hash(keys[i]) for i in rows if keys[i] not in _NO_ID} for keys in (left, right)
        )
        our_earlier, their_earlier = self._unmatched
        self.displaced |= bool(ours & theirs or ours & their_earlier or theirs & our_earlier)
        if max(map(len, self._unmatched)) < _MOST_UNMATCHED:
            our_earlier |= ours
            their_earlier |= theirs


def _are_times(ours: Source, theirs: Source, name: str) -> bool:
    if all(ids.dtype.kind in "iuf" for ids in (ours, theirs)):
        return name in ("time", "year")
    return all(ids.dtype.kind == "M" or ids.info.calendar for ids in (ours, theirs))


def _a_step_apart(ours: Array, theirs: Array) -> bool:
    """Return whether two runs of times are a whole step or more apart.

    Less than that is a convention: a monthly mean may be dated on any day of its month.
    """
    if "O" in (ours.dtype.kind, theirs.dtype.kind):
        ours, theirs = np.array(as_keys(ours)), np.array(as_keys(theirs))
    a, b = np.unique(ours), np.unique(theirs)
    return len(a) == len(b) and bool((a[:-1] >= b[1:]).any() or (b[:-1] >= a[1:]).any())


def _counts_up(block: tuple[Array, ...], numbers: Array) -> bool:
    if len(block) == 1 and block[0].dtype.kind in "iuf":
        return np.array_equal(block[0], numbers)
    return _keys(block) == _keys((numbers,))


def _keys(block: tuple[Array, ...]) -> list[str]:
    columns = list(map(as_keys, block))
    return columns[0] if len(columns) == 1 else list(map(", ".join, zip(*columns, strict=True)))


def as_keys(values: Array) -> list[str]:
    """Return values as text, since a CSV file spells what a frame holds as a number."""
    if values.dtype.kind == "M":
        return np.datetime_as_string(values, "auto").tolist()
    return [_key(item) for item in values.tolist()]


def _key(item: Any) -> str:
    text = str(int(item) if isinstance(item, float) and item.is_integer() else as_text(item))
    # A date of another calendar is text, and has its time even at midnight.
    return text.removesuffix("T00:00:00")

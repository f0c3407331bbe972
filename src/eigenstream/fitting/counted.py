"""`Counted`: the record of which stored rows some sums hold, so that none is counted twice."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, reduce
from itertools import product
from operator import and_, or_
from typing import Any

from eigenstream.errors import InputError
from eigenstream.fitting.fingerprint import Fingerprint, Likeness
from eigenstream.fitting.row_sets import RowSet
from eigenstream.records import digest, record

Group = tuple[str, str, int] | None
"""None for all rows, or digests of what they were grouped by and of one key, and the key count."""

_NONE = RowSet()


@record("counted-rows")
class Share:
    """Some rows of an array, or those among them that have one group's key."""

    seen: RowSet = _NONE
    removed: RowSet = _NONE
    """Those that were subtracted. They do not count, and are not new either."""

    @property
    def held(self) -> RowSet:
        return self.seen - self.removed


_NO_SHARE = Share()


@record("counted-array")
class CountedArray:
    """What was counted of one array or file."""

    fingerprint: Fingerprint
    shares: dict[Group, Share]

    def overlap(self, other: "CountedArray") -> RowSet:
        """Return the rows that both may hold."""
        found = _NONE
        for ours, theirs in product(self.shares, other.shares):
            if ours and theirs and ours[0] == theirs[0] and ours[1] != theirs[1]:
                continue
            both = self.shares[ours].held & other.shares[theirs].held
            found |= both - other.share(ours).removed - self.share(theirs).removed
        return found

    def share(self, group: Group) -> Share:
        return self.shares.get(group, _NO_SHARE)

    def seen(self) -> RowSet:
        """Return the rows that were counted whatever their group, with those since removed."""
        splits = defaultdict[Any, list[RowSet]](list)
        for group, share in self.shares.items():
            splits[group and (group[0], group[2])].append(share.seen)
        whole = (sets for by, sets in splits.items() if by is None or len(sets) == by[1])
        return reduce(or_, (reduce(and_, sets) for sets in whole), _NONE)

    def __add__(self, other: "CountedArray") -> "CountedArray":
        shares = dict(self.shares)
        for group, theirs in other.shares.items():
            ours = self.share(group)
            removed = (ours.removed - theirs.held) | (theirs.removed - ours.held)
            shares[group] = Share(ours.seen | theirs.seen, removed)
        return CountedArray(self.fingerprint.joined(other.fingerprint), shares)

    def __sub__(self, other: "CountedArray") -> "CountedArray":
        shares = dict(self.shares)
        for group, theirs in other.shares.items():
            ours = self.share(group)
            if again := ours.removed & theirs.held:
                raise InputError(
                    f"{len(again):,} of these rows were subtracted before, so they are no part of "
                    "the moments. Subtract each row once."
                )
            shares[group] = Share(ours.seen, ours.removed | theirs.held)
        return replace(self, shares=shares)


@record("counted")
class Counted:
    """The stored rows that were counted. Rows in memory, and those of Dask, leave no record."""

    arrays: tuple[CountedArray, ...] = ()
    narrowed: bool = False
    """The sums have since lost some columns, so the rows that they now take look different."""

    def like(self, fingerprint: Fingerprint) -> Iterator[tuple[int, Likeness]]:
        """Yield the number of each array that shares a run or its place, and how it compares."""
        numbers = {i for key in fingerprint.keys() for i in self._index.get(key, ())}  # noqa: SIM118
        for i in sorted(numbers):
            yield i, self.arrays[i].fingerprint.likeness(fingerprint)

    def __add__(self, other: "Counted") -> "Counted":
        return self.plus(other)

    def plus(self, other: "Counted", names: list[str] | None = None) -> "Counted":
        """Return the record of both, or refuse an overlap. `names` are of rows that arrive."""
        if not (self.arrays and other.arrays):
            return self if self.arrays else other
        arrays = list(self.arrays)
        for at, theirs in enumerate(other.arrays):
            name, found = names and names[at], dict(self.like(theirs.fingerprint))
            if "partly" in found.values():
                raise partly_counted(name or None)
            same = [i for i, likeness in found.items() if likeness == "same"]
            for i in same:
                if twice := self.arrays[i].overlap(theirs):
                    raise _counted_twice(name or None, twice)
            if same:
                arrays[same[0]] += theirs
            else:
                arrays.append(theirs)
        return Counted(tuple(arrays), self.narrowed or other.narrowed)

    def __sub__(self, other: "Counted") -> "Counted":
        arrays = list(self.arrays)
        for theirs in other.arrays:
            same = [i for i, likeness in self.like(theirs.fingerprint) if likeness == "same"]
            holders = [i for i in same if arrays[i].overlap(theirs)]
            for i in holders or same[:1]:
                arrays[i] -= theirs
        return replace(self, arrays=tuple(arrays))

    def of_group(self, by: Any, key: Any, keys: int) -> "Counted":
        """Return the record of those of the rows that have one of the `keys` keys."""
        group = digest(by if isinstance(by, str) else None)[:12], digest(repr(key))[:12], keys
        return Counted(tuple(replace(it, shares={group: it.share(None)}) for it in self.arrays))

    @cached_property
    def _index(self) -> dict[object, list[int]]:
        index = defaultdict[object, list[int]](list)
        for i, array in enumerate(self.arrays):
            for key in array.fingerprint.keys():  # noqa: SIM118
                index[key].append(i)
        return index


NOTHING = Counted()


def partly_counted(name: str | None) -> InputError:
    if name is None:
        return InputError(
            "The two were made from data that is partly the same, so some rows would count twice. "
            "Fit again on the data as it is now."
        )
    return InputError(
        f"{name} is partly what the model has counted, but some of those rows, or their labels or "
        "weights, have changed. Fit the model again on the data as it is now, or give it the new "
        "rows in a file of their own."
    )


def _counted_twice(name: str | None, rows: RowSet) -> InputError:
    weigh = "To make rows count for more, use sample_weight (--weights)."
    if name is None:
        return InputError(
            f"The two have counted the same stored rows, {len(rows):,} of them in one file or "
            f"array, which would count twice. Merge fits of different rows. {weigh}"
        )
    return InputError(
        f"{name}: the model has counted {len(rows):,} of these rows already, first row "
        f"{rows.numbers()[0]:,}. Pass only_new=True (--only-new) to add only the rest. {weigh}"
    )

"""`Counted`: the record of which stored rows some sums hold, so that none is counted twice.

It has an entry for each array or file: a `Fingerprint`, which knows the array again by digests of a
few runs of its rows, and a `RowSet` of those that were counted. `counting.py` makes it from data.
"""

import base64
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache, reduce
from hashlib import blake2b
from itertools import product, zip_longest
from operator import and_, or_
from typing import Any, Literal, NamedTuple

import numpy as np

from eigenstream.blocks import Array, Indices
from eigenstream.errors import InputError
from eigenstream.records import digest, record

_PAGE = 2**20
RUN_ROWS = 16

Run = tuple[int, int]
"""The first row of a run, and the one after its last."""

Likeness = Literal["same", "partly", "relabelled", "other"]
"""How two arrays compare. One that is "relabelled" has other labels or weights throughout."""


class RunDigests(NamedTuple):
    """What is known of a run. Its labels and weights are "-" if they were not seen."""

    rows: str
    labels: str
    weights: str

    @property
    def is_blank(self) -> bool:
        """Whether the rows are all alike, as those of many an array are."""
        return self.rows[0] == "b"

    @property
    def is_varied(self) -> bool:
        """Whether so many rows differ that no other array has the same run by chance."""
        return self.rows[0] == "v"


@lru_cache(256)
def runs_of(length: int) -> tuple[Run, ...]:
    """Return where an array is sampled: throughout, and so that any two lengths share some runs."""
    stride = max(2 ** (length.bit_length() - 3), RUN_ROWS)
    starts = [0, *(RUN_ROWS * 8**i for i in range(16)), *range(stride, length, stride)]
    runs = [(0, 1), (0, 4), *((start, start + RUN_ROWS) for start in starts)]
    runs.append((max(length - RUN_ROWS, 0), length))
    return tuple(sorted({(start, stop) for start, stop in runs if start < stop <= length}))


@lru_cache(256)
def rows_in(runs: tuple[Run, ...]) -> Indices:
    rows = np.array(sorted({row for run in runs for row in range(*run)}), np.intp)
    rows.flags.writeable = False
    return rows


def digest_of_run(hashes: Array) -> str:
    """Return a digest of some rows' hashes, after "b" for blank, "v" for varied, or else "s"."""
    distinct = len(set(hashes.tolist()) - {0})
    letter = "b" if distinct < min(len(hashes), 2) else "v" if distinct >= RUN_ROWS // 2 else "s"
    return letter + blake2b(hashes.astype("<u8").tobytes(), digest_size=6).hexdigest()


@record("fingerprint")
class Fingerprint:
    """Digests of an array or file. Neither a value nor a path can be read from them."""

    length: int
    place: str
    """A digest of where it was."""
    version: str
    """A digest of its file's size and time, or nothing if those do not tell of a change."""
    samples: str
    """A line for each run: where it is, and its digests."""

    @classmethod
    def of(
        cls, length: int, place: str, version: str, runs: Mapping[Run, RunDigests]
    ) -> "Fingerprint":
        lines = (" ".join(map(str, (*run, *digests))) for run, digests in sorted(runs.items()))
        return cls(length, place, version, "\n".join(lines))

    @cached_property
    def runs(self) -> dict[Run, RunDigests]:
        lines = map(str.split, self.samples.splitlines())
        return {(int(start), int(stop)): RunDigests(*rest) for start, stop, *rest in lines}

    def search_keys(self) -> list[object]:
        """Return values of which any array that is not "other" shares one."""
        rows = ((run, digests.rows) for run, digests in self.runs.items() if not digests.is_blank)
        return [self.place, *rows]

    def likeness(self, other: "Fingerprint") -> Likeness:
        pairs = {run: (own, other.runs[run]) for run, own in self.runs.items() if run in other.runs}
        equal = {run: ours for run, (ours, theirs) in pairs.items() if ours.rows == theirs.rows}
        here = self.place == other.place
        if len(equal) < len(pairs):
            # Many files begin alike, as those of one prompt or one initial state do.
            start = 0 if here else min(self.length, other.length) // 8
            shared = any(it.is_varied and run[1] > start for run, it in equal.items())
            return "partly" if shared else "other"
        if not equal or (not here and all(it.is_blank for it in equal.values())):
            return "other"
        alike = {run: same for run, pair in pairs.items() if (same := _alike(*pair)) is not None}
        if all(alike.values()):
            return "same"
        whole = (same for (start, stop), same in alike.items() if stop - start == RUN_ROWS)
        return "partly" if any(whole) else "relabelled"

    def joined(self, other: "Fingerprint") -> "Fingerprint":
        """Return all that two fingerprints of one array know of it at the greater length."""
        shorter, longer = sorted((self, other), key=lambda it: it.length)
        runs = shorter.runs | longer.runs
        for run, digests in shorter.runs.items():
            runs[run] = digests if runs[run].weights == "-" else runs[run]
        kept = {run: runs[run] for run in runs_of(longer.length) if run in runs}
        return replace(longer, samples=Fingerprint.of(0, "", "", kept).samples)


def _alike(ours: RunDigests, theirs: RunDigests) -> bool | None:
    """Return whether two runs have the same labels and weights, if both had any to compare."""
    pairs = [pair for pair in zip(ours[1:], theirs[1:], strict=True) if "-" not in pair]
    return all(one == other for one, other in pairs) if pairs else None


@record("row-set")
class RowSet:
    """A set of row numbers, which stays small for a billion rows in a run or in a pattern."""

    pages: tuple[str, ...] = ()
    """A bit for each number, a page at a time, compressed. The last page is not empty."""

    @classmethod
    def of(cls, numbers: Indices | range) -> "RowSet":
        """Return the set of some increasing numbers."""
        end = int(numbers[-1]) + 1 if len(numbers) else 0
        return cls(tuple(_page_of(numbers, start) for start in range(0, end, _PAGE)))

    def numbers(self) -> Indices | range:
        """Return the numbers in order, as a range if they are one."""
        if not self.pages:
            return range(0)
        first = next(i for i, page in enumerate(self.pages) if page)
        low, high = _bits(self.pages[first]), _bits(self.pages[-1])
        start = first * _PAGE + (low & -low).bit_length() - 1
        stop = (len(self.pages) - 1) * _PAGE + high.bit_length()
        if len(self) == stop - start:
            return range(start, stop)
        pages = ((i, page) for i, page in enumerate(self.pages) if page)
        return np.concatenate([i * _PAGE + _places(page) for i, page in pages])

    def __len__(self) -> int:
        return sum(map(_count, self.pages))

    def __bool__(self) -> bool:
        return bool(self.pages)

    def __and__(self, other: "RowSet") -> "RowSet":
        return self._combined(and_, other)

    def __or__(self, other: "RowSet") -> "RowSet":
        return self._combined(or_, other)

    def __sub__(self, other: "RowSet") -> "RowSet":
        return self._combined(_without, other)

    def _combined(self, combine: Callable[[int, int], int], other: "RowSet") -> "RowSet":
        pairs = zip_longest(self.pages, other.pages, fillvalue="")
        pages = [_combined(combine, *pair) for pair in pairs]
        while pages and not pages[-1]:
            pages.pop()
        return RowSet(tuple(pages))


def between(numbers: Indices | range, start: int, stop: int) -> Indices | range:
    """Return those of some increasing numbers that are from `start` up to `stop`, less `start`."""
    low, high = places_of(numbers, np.array([start, stop]))
    some = numbers[low:high]
    if isinstance(some, range):
        return range(some.start - start, some.stop - start, some.step)
    return some - start


def places_of(numbers: Indices | range, wanted: Indices) -> Indices:
    """Return how many of some increasing numbers are less than each that is wanted."""
    if isinstance(numbers, range):
        return np.minimum(np.maximum(-((numbers.start - wanted) // numbers.step), 0), len(numbers))
    return numbers.searchsorted(wanted)


def as_array(numbers: Indices | range) -> Indices:
    """Return the numbers as an array. `np.asarray` would take a range one number at a time."""
    if isinstance(numbers, range):
        return np.arange(numbers.start, numbers.stop, numbers.step)
    return numbers


def concatenated(parts: list[Indices | range]) -> Indices | range:
    """Return increasing numbers that come in parts, as a range if they are one."""
    parts = [part for part in parts if len(part)]
    whole = range(parts[0][0], parts[-1][-1] + 1) if parts else range(0)
    is_run = len(whole) == sum(map(len, parts))
    return whole if is_run else np.concatenate([as_array(part) for part in parts])


def _page_of(numbers: Indices | range, start: int) -> str:
    some = between(numbers, start, start + _PAGE)
    if not len(some):
        return ""
    if some[-1] - some[0] == len(some) - 1:
        return _run(int(some[0]), len(some))
    flags = np.zeros(some[-1] + 1, bool)
    flags[as_array(some)] = True
    return _page(int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little"))


@lru_cache(64)
def _run(first: int, count: int) -> str:
    return _page((1 << count) - 1 << first)


@lru_cache(64)
def _combined(combine: Callable[[int, int], int], ours: str, theirs: str) -> str:
    return _page(combine(_bits(ours), _bits(theirs)))


@lru_cache(64)
def _count(page: str) -> int:
    return _bits(page).bit_count()


def _without(ours: int, theirs: int) -> int:
    return ours & ~theirs


def _page(bits: int) -> str:
    packed = bits.to_bytes(-(-bits.bit_length() // 8), "little")
    return base64.b64encode(zlib.compress(packed)).decode() if bits else ""


def _packed(page: str) -> bytes:
    return zlib.decompressobj().decompress(base64.b64decode(page), _PAGE // 8)


def _bits(page: str) -> int:
    return int.from_bytes(_packed(page), "little")


def _places(page: str) -> Indices:
    return np.flatnonzero(np.unpackbits(np.frombuffer(_packed(page), np.uint8), bitorder="little"))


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
        numbers = {i for key in fingerprint.search_keys() for i in self._index.get(key, ())}
        for i in sorted(numbers):
            yield i, self.arrays[i].fingerprint.likeness(fingerprint)

    def __add__(self, other: "Counted") -> "Counted":
        return self.plus(other)

    def plus(self, other: "Counted", names: list[str] | None = None) -> "Counted":
        """Return the record of both, or refuse an overlap. Errors use the `names` of its arrays."""
        if not (self.arrays and other.arrays):
            return self if self.arrays else other
        arrays = list(self.arrays)
        for at, theirs in enumerate(other.arrays):
            name, found = names[at] if names else None, dict(self.like(theirs.fingerprint))
            if "partly" in found.values():
                raise partly_counted(name)
            same = [i for i, likeness in found.items() if likeness == "same"]
            for i in same:
                if twice := self.arrays[i].overlap(theirs):
                    raise _counted_twice(name, twice)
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
            for key in array.fingerprint.search_keys():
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

"""Class labels: the one form they are kept in, and their numbering."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from eigenstream.blocks import Array, Indices, past_floats
from eigenstream.errors import InputError, warn

_ZERO_FRACTION = re.compile(r"(?<=\d)[.,]0*$")
# As pandas and `np.savetxt` write a float. In "1.000" the point may mark thousands.
_FLOAT = re.compile(r"-?(0|[1-9]\d{0,14})\.(?!000$)(0+|\d+e\+0\d)", re.ASCII)


@lru_cache(maxsize=2**12)
def meaning(label: str) -> str:
    """Return the one spelling of the text labels that are one class, such as '1' and '1.0'."""
    if _FLOAT.fullmatch(label) and float(label).is_integer():
        return str(int(float(label)))
    if label.lower() in ("true", "false"):
        return label.lower()
    return unicodedata.normalize("NFC", label)


def spelled_as(classes: Iterable[str], labels: Array) -> Array:
    """Return text labels, with each that means one of the classes spelled as that class is."""
    known = set(classes)
    if not (others := set(labels.tolist()) - known):
        return labels
    spellings = {meaning(name): name for name in sorted(known, key=_by_length, reverse=True)}
    return _respelled(labels, {label: spellings.get(meaning(label), label) for label in others})


def spelled_alike(labels: Array) -> Array:
    """Return text labels with one spelling for each class, which is the shortest that it has."""
    seen = sorted(set(labels.tolist()), key=_by_length, reverse=True)
    shortest = {meaning(label): label for label in seen}
    return labels if len(shortest) == len(seen) else spelled_as(shortest.values(), labels)


def _by_length(label: str) -> tuple[int, str]:
    return len(label), label


def _respelled(labels: Array, spellings: dict[str, str]) -> Array:
    return np.array([spellings.get(label, label) for label in labels.tolist()], str)


def common_type(ours: Array, theirs: Array) -> np.dtype:
    """Return the type that holds both sets of labels, which must be both text or both numbers."""
    if not len(ours) or not len(theirs):
        return (ours if len(ours) else theirs).dtype
    if (ours.dtype.kind == "U") != (theirs.dtype.kind == "U"):
        raise InputError(
            f"The labels mix text and numbers, such as {ours[0].item()!r} and "
            f"{theirs[0].item()!r}. Use one kind throughout."
        )
    common = np.result_type(ours, theirs)
    if common.kind == "f" and ours.dtype.kind in "iu" and theirs.dtype.kind in "iu":
        # NumPy joins uint64 and signed integers as floats, which would merge large labels.
        unsigned, signed = (ours, theirs) if ours.dtype.kind == "u" else (theirs, ours)
        if unsigned.max() >= 2**63 and signed.min() < 0:
            raise InputError("No integer type holds all of the labels. Give them as text.")
        return np.dtype(np.uint64 if unsigned.max() >= 2**63 else np.int64)
    if common.kind == "f" and {ours.dtype.kind, theirs.dtype.kind} & set("iu"):
        whole, floats = (theirs, ours) if ours.dtype.kind == "f" else (ours, theirs)
        if past_floats(whole):
            if past_floats(floats) or (whole.dtype.kind == "u" and floats.min() < 0):
                raise InputError(
                    "The labels mix floats with integers of 2⁵³ or more, which floats cannot tell "
                    "apart. Give them all as integers, or all as text."
                )
            return whole.dtype
    return common


def union(ours: Array, theirs: Array) -> tuple[Array, Indices, Indices]:
    """Return the sorted union of two sorted sets of classes, and where each set lies in it."""
    common = common_type(ours, theirs)
    if common.kind == "U" and (spellings := _shared_spellings(ours, theirs)):
        ours, theirs = _respelled(ours, spellings), _respelled(theirs, spellings)
    ours, theirs = ours.astype(common), theirs.astype(common)
    classes = np.union1d(ours, theirs)
    return classes, np.searchsorted(classes, ours), np.searchsorted(classes, theirs)


def _shared_spellings(ours: Array, theirs: Array) -> dict[str, str]:
    """Return the shorter spelling of each class that the two sets spell differently."""
    left, right = set(ours.tolist()), set(theirs.tolist())
    if left <= right or right <= left:
        return {}
    only_ours = {meaning(label): label for label in sorted(left - right)}
    only_theirs = {meaning(label): label for label in sorted(right - left)}
    pairs = ((only_ours[key], only_theirs[key]) for key in only_ours.keys() & only_theirs.keys())
    return {max(pair, key=_by_length): min(pair, key=_by_length) for pair in pairs}


def look_alikes(classes: Array) -> tuple[str, str] | None:
    """Return two text classes that may have been meant to be one, such as 'cat' and 'Cat'."""
    seen: dict[str, str] = {}
    for label in classes.tolist() if classes.dtype.kind == "U" else ():
        if meaning(first := seen.setdefault(loosely(label), label)) != meaning(label):
            return first, label
    return None


def loosely(label: str) -> str:
    """Return what a label has in common with those that look like it."""
    return _ZERO_FRACTION.sub("", unicodedata.normalize("NFKC", label).strip().casefold())


def warn_of_look_alikes(pair: tuple[str, str] | None, kind: str = "classes") -> None:
    """Warn of two labels that `look_alikes` found, if it found any."""
    if pair is not None:
        warn(
            f"The labels {pair[0]!r} and {pair[1]!r} differ only in spelling, and count as two "
            f"{kind}. If they are one, spell them alike."
        )


class Numbering:
    """Gives each class a number, in the order in which classes arrive."""

    def __init__(self) -> None:
        self._numbers: dict[Any, int] = {}
        # Text classes are numbered by their meaning, and shown in their shortest spelling.
        self._spellings: dict[str, str] = {}
        # The least and the greatest class, in the type that holds them all.
        self._ends: Array = np.empty(0, np.int64)
        self._table: Indices = np.empty(0, np.intp)
        self._sorted: tuple[Array, Indices] | None = None

    def __len__(self) -> int:
        return len(self._numbers)

    @property
    def classes(self) -> Array:
        """The classes so far, sorted."""
        return self._in_order()[0]

    @property
    def numbers(self) -> Indices:
        """The number of each of `classes`."""
        return self._in_order()[1]

    def encode(self, labels: Array) -> Indices:
        """Return the number of each label's class, in time that does not grow with the classes."""
        if labels.dtype.kind in "iu" and labels.min() >= 0 and labels.max() < len(self._table):
            numbers = self._table.take(labels)
            if numbers.min() >= 0:
                return numbers
        seen, inverse = np.unique(labels, return_inverse=True)
        known, before = self._numbers, (len(self), self._ends.dtype)
        self._ends = union(self._ends, np.unique(seen[[0, -1]]))[0][[0, -1]]
        items = map(self._key, seen.tolist()) if seen.dtype.kind == "U" else seen.tolist()
        numbers = np.array([known.setdefault(item, len(known)) for item in items], np.intp)
        if before != (len(self), self._ends.dtype):
            self._sorted = None
        # Small whole numbers, the usual labels, are looked up in a table: sorting costs more.
        if seen.dtype.kind in "iu" and 0 <= seen[0] <= seen[-1] < 2**20:
            if (more := int(seen[-1]) + 1 - len(self._table)) > 0:
                self._table = np.pad(self._table, (0, more), constant_values=-1)
            self._table[seen] = numbers
        return numbers[inverse]

    def _key(self, label: str) -> str:
        key = meaning(label)
        spelling = self._spellings.setdefault(key, label)
        if label != spelling and _by_length(label) < _by_length(spelling):
            self._spellings[key], self._sorted = label, None
        return key

    def _in_order(self) -> tuple[Array, Indices]:
        if self._sorted is None:
            classes = np.array([*(self._spellings.values() or self._numbers)], self._ends.dtype)
            order = np.argsort(classes, kind="stable")
            self._sorted = classes[order], order
        return self._sorted

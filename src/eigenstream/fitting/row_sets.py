"""Sets of row numbers, which stay small for a billion rows in a run or in a pattern."""

import base64
import operator
import zlib
from collections.abc import Callable
from functools import lru_cache
from itertools import zip_longest

import numpy as np

from eigenstream.blocks import Indices
from eigenstream.records import record

_PAGE = 2**20


@record("row-set")
class RowSet:
    """Numbers from 0 on, with the operators of a set."""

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
        return self._combined(operator.and_, other)

    def __or__(self, other: "RowSet") -> "RowSet":
        return self._combined(operator.or_, other)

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
        return np.clip(-((numbers.start - wanted) // numbers.step), 0, len(numbers))
    return numbers.searchsorted(wanted)


def as_array(numbers: Indices | range) -> Indices:
    is_range = isinstance(numbers, range)
    return np.arange(numbers.start, numbers.stop, numbers.step) if is_range else numbers  # type: ignore[union-attr, return-value]


def concatenated(pieces: list[Indices | range]) -> Indices | range:
    """Return increasing numbers that come in pieces, as a range if they are one."""
    pieces = [piece for piece in pieces if len(piece)]
    whole = range(pieces[0][0], pieces[-1][-1] + 1) if pieces else range(0)
    is_run = len(whole) == sum(map(len, pieces))
    return whole if is_run else np.concatenate([as_array(piece) for piece in pieces])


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

"""Chunks that are not stored, and so read as the fill value.

Zarr leaves out a chunk that holds only that value, so an absent one may be right. It is taken to be
lost if the value neither marks a gap nor occurs anywhere else in the matrix.
"""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from eigenstream.blocks import Array
from eigenstream.data.labelled.decoding import Decoder
from eigenstream.data.labelled.variable import Variable
from eigenstream.data.reading import reading
from eigenstream.data.request import NoData, Request
from eigenstream.data.source import Source
from eigenstream.errors import InputError

S = TypeVar("S", bound=Source)

# Every task carries the runs of gaps, so any past this many are merged into one.
_MOST_RUNS = 200


@dataclass(frozen=True)
class AbsentChunks:
    """The absent chunks of an array."""

    absent: int
    total: int
    runs: tuple[tuple[int, int], ...]
    """The row chunks that lack a chunk, as ranges of their indexes."""

    @classmethod
    def of(cls, counts: tuple[int, ...], stored: Iterable[tuple[int, int]]) -> "AbsentChunks":
        """Return the gaps in a grid, given row chunks and how many chunks each stores.

        One may be given many times. The work follows what is stored, not the size of the grid.
        """
        held: Counter[int] = Counter()
        for index, count in stored:
            held[index] += count
        across, total = math.prod(counts[1:]), math.prod(counts)
        whole = sorted(index for index, count in held.items() if count == across)
        runs = [(a + 1, b) for a, b in pairwise([-1, *whole, counts[0]]) if b > a + 1]
        if len(runs) > _MOST_RUNS:
            runs[_MOST_RUNS:] = [(runs[_MOST_RUNS][0], runs[-1][1])]
        return cls(total - held.total(), total, tuple(runs))

    def __contains__(self, index: int) -> bool:
        return any(first <= index < stop for first, stop in self.runs)

    def describe(self, first_row: Callable[[int], int], axis: str) -> str | None:
        """Return the gaps in words, if there are any. `first_row` gives where a chunk starts."""
        if not self.absent:
            return None
        start, stop = map(first_row, self.runs[0])
        verb = "is" if self.absent == 1 else "are"
        return (
            f"{self.absent:,} of {self.total:,} chunks {verb} absent, "
            f"first in {axis} {start:,} to {stop - 1:,}"
        )


class LostChunksError(InputError):
    """A matrix lacks chunks, and would be read with values that were never in it."""


@dataclass(frozen=True)
class _Matrix:
    """How the values of a matrix are read."""

    nodata: NoData | None
    decode: Decoder | None
    sparse: bool

    def explains(self, fill: Array) -> bool:
        """Return whether a fill value marks a gap, or the user has said that it is data."""
        with np.errstate(over="ignore"):
            if self.nodata == "none" or (fill == self.nodata).all():
                return True
        decoded = self.decode(fill) if self.decode else fill
        return bool(np.ma.is_masked(decoded) or np.isnan(decoded).all())


class Chunked(Source):
    """An array that may lack chunks. That is only warned of, unless it is read `as_matrix`."""

    first_axis = "rows"
    """What messages call the first stored axis."""
    matrix: _Matrix | None = None

    @abstractmethod
    def survey(self) -> tuple[str, Any] | None:
        """Return what is absent, in words, and the value that it reads as. None if nothing is."""

    @abstractmethod
    def stored_values(self) -> Iterator[Array]:
        """Yield the values that are really stored, about a chunk at a time."""

    def warnings(self) -> list[str]:
        if (found := self.survey()) is None:
            return []
        absent, fill = found
        shown = fill.item() if isinstance(fill, np.generic) else fill
        if self.matrix and not self._may_be_meant(self.matrix, np.ravel(fill).astype(self.dtype)):
            as_gaps = f"nodata={shown!r} (--nodata {shown!r}) to make it missing, or "
            raise LostChunksError(
                f"{self.name}: {absent}, and would read as the fill value {shown!r}, which no "
                "stored value equals. Copy or write the data again. If that value is meant, open "
                f"it with {'' if self.matrix.sparse else as_gaps}"
                'nodata="none" (--nodata none) to make it data.'
            )
        return [
            f"{self.name}: {absent}, and will read as the fill value {shown!r}. "
            "If that is not what was written there, copy or write the data again."
        ]

    def _may_be_meant(self, matrix: _Matrix, fill: Array) -> bool:
        if matrix.explains(fill):
            return True
        with reading(self.name, 0, self.n_rows):
            return any((values == fill).any() for values in self.stored_values())


def as_matrix(rows: S, request: Request, variable: Variable | None = None) -> S:
    """Return a source that was just made, set to refuse lost chunks if it is a matrix.

    Labels, masks and weights are left alone, since long runs of one value are usual there. A source
    that keeps its values in another names that one `values`.
    """
    stored = getattr(rows, "values", rows)
    is_matrix = not request.labels and rows.width > 1 and stored.dtype.kind in "iuf"
    if is_matrix and isinstance(stored, Chunked):
        decode = Decoder(variable, request.nodata) if variable else None
        stored.matrix = _Matrix(request.nodata, decode, rows.info.sparse)
    return rows

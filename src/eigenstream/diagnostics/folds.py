"""Cutting the rows into folds, and the passes that choose those and keep the sums of each."""

import warnings
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from operator import add, itemgetter
from typing import Any, cast

import numpy as np

from eigenstream.blocks import Array, Block, Indices
from eigenstream.data.data import Data
from eigenstream.data.memory import MemorySource
from eigenstream.data.source import Source
from eigenstream.engine.scan import Scan
from eigenstream.errors import EigenstreamWarning, InputError
from eigenstream.moments.accumulator import SumsReduction
from eigenstream.moments.factored import FactoredReduction
from eigenstream.moments.reduction import Accumulator, Cost, Reduction
from eigenstream.moments.sample import SampleReduction
from eigenstream.moments.several import SeveralAccumulator
from eigenstream.moments.sums import Sums
from eigenstream.prepare.preprocessor import Preprocessor
from eigenstream.records import record

FOLDS = 5
# Up to this many groups are dealt out evenly. A hash shares out more of them well enough.
_MOST_KEYS = 1000
# Up to this width, d×d matrices cost little.
_NARROW = 512


@contextmanager
def quietly() -> Iterator[None]:
    """Give no warning of ours, for work that the user never sees."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", EigenstreamWarning)
        yield


def fold_of(numbers: Indices, folds: int = FOLDS) -> Indices:
    """Return the fold of each row number.

    Each run of `folds` rows gives one row to each fold, starting from a fold that a hash of the
    run picks. So folds are even, sorted classes are shared out, and no period lines up with them.
    """
    turns = SampleReduction(0).keys(numbers // folds) % np.uint64(folds)
    return (numbers + turns.astype(np.intp)) % folds


@record("folding")
class Folding:
    """Which fold each row is in. Related rows must share one, or they would flatter a model."""

    count: int = FOLDS
    edges: Indices | None = None
    """For runs of consecutive rows: the row at which each fold but the first begins."""
    groups: dict[Any, int] | None = None
    """For groups: the fold of each key. That of any other key is a hash of it."""

    @property
    def unit(self) -> str:
        """What is held out together."""
        return "groups" if self.groups is not None else "rows" if self.edges is None else "runs"

    def split(self, block: Block) -> Iterator[tuple[int, Block]]:
        """Yield each fold that has rows in a block, with those rows."""
        if self.count == 1:
            yield 0, block
            return
        membership = self._of(block)
        for fold in range(self.count):
            if len(at := np.flatnonzero(membership == fold)):
                labels = None if block.labels is None else block.labels[at]
                yield fold, Block(block.rows[at], labels)

    def _of(self, block: Block) -> Indices:
        if self.edges is not None:
            return self.edges.searchsorted(block.row_numbers, "right")
        if self.groups is None:
            return fold_of(block.row_numbers, self.count)
        assert block.groups is not None
        keys, places = np.unique(block.groups, return_inverse=True)
        hashed = {key: zlib.crc32(str(key).encode()) % self.count for key in keys.tolist()}
        return np.array([self.groups.get(key, fold) for key, fold in hashed.items()])[places]


def folding_for(scan: Scan) -> Folding:
    """Return the folds of a scan's rows: by groups if it has any, by runs for pixels or times."""
    data = scan.data
    if not isinstance(data, Data):
        return Folding(groups=None if data.groups is None else {})
    if data.groups is None and not _are_neighbours(data.rows):
        return Folding()
    scan.count_rows()
    data, n = cast(Data, scan.data), cast(int, scan.n_rows)
    if data.groups is None and data.labels is None:
        return Folding(edges=np.arange(1, FOLDS) * n // FOLDS)
    # This pass reads the labels and the keys alone.
    nothing = MemorySource(np.broadcast_to(np.float32(0), (n, 1)), data.rows.name)
    missing = "drop" if scan.preprocessor.missing == "drop" else "error"
    step = -(-n // _MOST_KEYS)
    with quietly():
        sides = Scan(replace(data, rows=nothing), Preprocessor((1,), missing=missing), frozen=True)
        counts = sides.reduce(TallyReduction(step)).counts
    if data.groups is not None:
        return Folding(groups=_dealt(counts, data.rows.name))
    # Labelled pixels may lie in one corner, so the runs have equal numbers of those.
    sizes = np.bincount([key for key, _ in counts], list(counts.values()), 1).cumsum()
    return Folding(edges=step * (1 + sizes.searchsorted(sizes[-1] * np.arange(1, FOLDS) / FOLDS)))


def _are_neighbours(rows: Source) -> bool:
    """Return whether rows are pixels or times, of which those close by are alike."""
    ids, samples = rows.row_ids(), rows.stamp.options.get("samples") or ()
    names = {str(name).lower() for name in (*ids, *samples)}
    dated = any(it.dtype.kind == "M" or it.info.calendar for it in ids.values())
    return dated or len(samples) > 1 or "time" in names or {"y", "x"} <= names


def _dealt(counts: Mapping[tuple[Any, Any], int], name: str) -> dict[Any, int]:
    """Return a fold for each group, such that the folds have alike shares of each class."""
    by_key: defaultdict[Any, Counter[Any]] = defaultdict(Counter)
    for (key, label), count in counts.items():
        by_key[key][label] = count
    if 0 < len(by_key) < 2:
        raise InputError(
            f"All the rows of {name} are in one group, so none can be held out. Give other groups=."
        )
    folds: dict[Any, int] = {}
    filled = [Counter[Any]() for _ in range(FOLDS)]
    for key in sorted(by_key, key=lambda key: (-by_key[key].total(), key)):
        label = max(sorted(by_key[key].items(), key=str), key=itemgetter(1))[0]
        folds[key] = min(range(FOLDS), key=lambda i: (filled[i][label], filled[i].total()))
        filled[folds[key]] += by_key[key]
    return folds


@record("tally")
class Tally:
    """How many rows have each key and label. It is empty if the keys are too many to need it."""

    counts: dict[tuple[Any, Any], int]
    full: bool = False

    def __add__(self, other: "Tally") -> "Tally":
        counts = Counter(self.counts) + Counter(other.counts)
        full = self.full or other.full or len({key for key, _ in counts}) > _MOST_KEYS
        return Tally({} if full else dict(counts), full)


@record("tally-job")
class TallyReduction:
    step: int
    """Rows that have no group take their number over this as their key."""

    def cost(self, width: int) -> Cost:
        return Cost(summary=512 * _MOST_KEYS, per_row=256, block_rows=2**14)

    def start(self, width: int, headroom: int) -> "TallyAccumulator":
        return TallyAccumulator(self.step)


class TallyAccumulator:
    def __init__(self, step: int) -> None:
        self._step, self._tally = step, Tally({})

    def add(self, block: Block) -> None:
        keys = block.row_numbers // self._step if block.groups is None else block.groups
        by_label = block.labels is not None and block.groups is not None
        labels = cast(Array, block.labels).tolist() if by_label else [None] * len(block)
        if not self._tally.full:
            self._tally += Tally(Counter(zip(keys.tolist(), labels, strict=True)))

    def finish(self) -> Tally:
        return self._tally


@record("folds-job")
class FoldsReduction:
    """The pass that makes the `Sums` of each fold."""

    labelled: bool
    folding: Folding
    per_class: bool = False
    short: int | None = None
    """The number of rows, if they are few enough to be kept as factors."""

    def cost(self, width: int) -> Cost:
        one, folds = self._inner.cost(width), self.folding.count
        if self.short:
            return replace(one, per_row=2 * one.per_row)
        return replace(
            one,
            summary=folds * one.summary,
            per_row=one.per_row + 8 * width // (folds if self.folding.unit == "rows" else 1) + 64,
            # Larger blocks gain little, and take the room that many classes need.
            block_rows=min(folds * one.block_rows, max(2**21 // width, 256 * folds)),
            accumulator=folds * one.accumulator,
            on_device=None,
        )

    def start(self, width: int, headroom: int) -> "FoldsAccumulator":
        folds = self.folding.count
        parts = [self._inner.start(width, headroom // folds) for _ in range(folds)]
        return FoldsAccumulator(parts, self.folding)

    @property
    def _inner(self) -> Reduction[Sums]:
        plain = SumsReduction(self.labelled, self.per_class)
        return FactoredReduction(plain, self.short) if self.short else plain


class FoldsAccumulator(SeveralAccumulator):
    def __init__(self, accumulators: list[Accumulator[Any]], folding: Folding) -> None:
        super().__init__(accumulators)
        self._folding = folding

    def add(self, block: Block) -> None:
        for fold, rows in self._folding.split(block):
            self._accumulators[fold].add(rows)


def short_rows(scan: Scan) -> int | None:
    """Return the number of a scan's rows, if the columns are many and far more than that."""
    if (width := scan.preprocessor.width) > _NARROW:
        scan.count_rows()
    rows = scan.n_rows
    return rows if rows and width > max(2 * rows, _NARROW) else None


def without(folds: tuple[Sums, ...], left_out: int) -> Sums:
    """Return the sums of all the folds but one. To subtract it from the whole would cancel."""
    return reduce(add, folds[:left_out] + folds[left_out + 1 :])

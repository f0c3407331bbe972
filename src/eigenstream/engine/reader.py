"""From the raw rows of some data to the clean blocks that reductions take."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from eigenstream.blocks import Array, Block, Rows, Vector
from eigenstream.data.data import Data
from eigenstream.data.row_hashes import WantedRows
from eigenstream.data.source import Source
from eigenstream.data.views.covariates import CovariateCursor
from eigenstream.errors import InputError
from eigenstream.moments.reduction import Cost
from eigenstream.prepare.faults import (
    BadValue,
    MissingValue,
    WrongGuess,
    counted_among,
)
from eigenstream.prepare.preprocessor import Preprocessor
from eigenstream.prepare.steps import is_pending
from eigenstream.prepare.targets import clean_labels, clean_weights

Check = Callable[[], bool]
"""Returns True if the sweep that took in the latest block has shown that it holds no bad value."""


@dataclass(frozen=True)
class RowCounts:
    """What became of the rows that were read."""

    rows: int = 0
    dropped: int = 0
    ignored: bool = False
    """Some column that the model leaves out as empty had a value."""
    totals: Vector | None = None
    """What each input column added to the rows' totals, if the preprocessor asks."""
    hashes: tuple[Array, ...] = ()
    """Those of the rows that the reader was asked to hash."""

    def __add__(self, other: "RowCounts") -> "RowCounts":
        ignored = self.ignored or other.ignored
        known = [part for part in (self.totals, other.totals) if part is not None]
        totals = np.sum(known, axis=0) if known else None
        rows, dropped = self.rows + other.rows, self.dropped + other.dropped
        return RowCounts(rows, dropped, ignored, totals, self.hashes + other.hashes)


@dataclass(frozen=True)
class BlockReader:
    """Checks and prepares blocks."""

    preprocessor: Preprocessor
    guessing: bool = False
    """The preprocessor's empty columns are a guess, so stop at a block that contradicts it."""
    raw: bool = False
    """Leave the rows as they were read, gaps and all."""
    to_hash: WantedRows | None = None

    def blocks(
        self,
        data: Data,
        start: int,
        stop: int,
        block_rows: int,
        first: int = 0,
        check: Check | None = None,
    ) -> Iterator[tuple[Block, RowCounts]]:
        """Yield clean blocks, which may be empty, with `first` added to their row numbers.

        With a `check`, dense rows may come as `SteppedRows`. If the preprocessor acts by column,
        they also come unchecked: the check is asked when the next block is, and a bad value is
        refused then.
        """
        preprocessor = self.preprocessor
        # A row of little or no weight would not show its bad value.
        checks_late = check is not None and self._acts_by_column and data.weights is None
        names = () if self.raw else preprocessor.covariates
        cursor = CovariateCursor(data.rows, names, start, stop)
        for at, raw, (labels, weights, groups) in data.read(start, stop, block_rows):
            count, ignored, kept, covariates = raw.shape[0], False, None, dict[str, Array]()
            hashes = self.to_hash.in_block(at, raw, labels, weights) if self.to_hash else ()
            totals = None if self.raw else preprocessor.totals_in(raw)
            rows, late = raw, checks_late and isinstance(raw, np.ndarray)
            if late:
                ignored = preprocessor.blank is not None and self._has_ignored_values(
                    raw, first, at
                )
                rows = preprocessor.unchecked(raw)
            elif not self.raw:
                ignored = self._has_ignored_values(raw, first, at)
                with located(data.rows, at, preprocessor):
                    rows, kept, covariates = preprocessor.begin(raw, cursor.take(count))
            wanted = kept
            if labels is not None and data.labels is not None:
                with located(data.labels, at):
                    labels, gaps = self._labels(labels)
                wanted = _both(wanted, None if gaps is None else ~gaps)
            if groups is not None and data.groups is not None:
                with located(data.groups, at):
                    groups, gaps = self._labels(groups)
                wanted = _both(wanted, None if gaps is None else ~gaps)
            dropped = 0 if wanted is None else count - int(np.count_nonzero(wanted))
            if weights is not None and data.weights is not None:
                with located(data.weights, at):
                    weights = clean_weights(weights)
                wanted = _both(wanted, None if weights.all() else weights > 0)
            block = _block(rows, labels, weights, first + at, kept, wanted)
            if groups is not None:
                block = replace(block, groups=groups if wanted is None else groups[wanted])
            if not (self.raw or late) and (preprocessor.prepare or preprocessor.feature_map):
                # Rows that are left out go first, as the fit has seen none of their levels.
                if wanted is not None and wanted is not kept:
                    chosen = wanted if kept is None else wanted[kept]
                    covariates = {name: values[chosen] for name, values in covariates.items()}
                with located(data.rows, at, preprocessor), counted_among(block.kept):
                    block = self._finished(block, covariates, lazily=check is not None)
            yield block, RowCounts(count, dropped, ignored, totals, hashes)
            if late and count and check and not check():
                self._has_ignored_values(raw, first, at)
                with located(data.rows, at, preprocessor):
                    preprocessor.begin(raw, {})

    def with_long_blocks(self, cost: Cost, source: Source) -> Cost:
        """Return the cost with its long blocks, or with none if a copy must stay in cache."""
        short, long = cost.block_rows, cost.long_block_rows
        in_place = self._acts_by_column and not source.info.sparse and self.preprocessor.takes_all
        if long > short and in_place:
            more = source.read_bytes(long) - source.read_bytes(short)
            if more <= long * source.info.row_bytes:
                return replace(cost, block_rows=long)
        return replace(cost, long_block_rows=0)

    @property
    def _acts_by_column(self) -> bool:
        return not self.raw and self.preprocessor.acts_by_column

    def _finished(self, block: Block, covariates: dict[str, Array], lazily: bool) -> Block:
        if is_pending(self.preprocessor.prepare):
            return replace(block, covariates=covariates)
        finish = self.preprocessor.finish_lazily if lazily else self.preprocessor.finish
        return replace(block, rows=finish(block.rows, covariates))

    def _has_ignored_values(self, rows: Rows, first: int, at: int) -> bool:
        """Return whether a column that is left out as empty has a value in this block."""
        preprocessor = self.preprocessor
        if preprocessor.blank is not None:
            columns = preprocessor.no_longer_empty(rows)
        elif self.guessing and not first:
            # After an iterator's first batch, every column has had a value.
            columns = preprocessor.empty_in(rows)
        else:
            return False
        if self.guessing and len(columns):
            raise WrongGuess(columns, first + at)
        return bool(len(columns))

    def _labels(self, raw: Array) -> tuple[Array, Array | None]:
        labels, gaps = clean_labels(raw)
        if gaps is not None and self.preprocessor.missing != "drop":
            problem = (
                'has no label (it is NaN, empty or masked). Pass missing="drop" to leave it out.'
            )
            raise MissingValue(int(gaps.argmax()), None, problem)
        return labels, gaps

    @property
    def width(self) -> int:
        """The width of the blocks that come out."""
        return self.preprocessor.width_in if self.raw else self.preprocessor.width


@contextmanager
def located(source: Source, first: int, preprocessor: Preprocessor | None = None) -> Iterator[None]:
    """Turn a bad value in the block that starts at row `first` into an error that says where."""
    try:
        yield
    except BadValue as bad:
        place = source.locate(first + bad.row)
        if bad.column is not None and preprocessor is not None:
            place += f", {preprocessor.describe(bad.column)}"
        rule = gap_rule_of(source) if isinstance(bad, MissingValue) else ""
        raise InputError(f"{place} {bad.problem}{rule}") from None


def gap_rule_of(source: Source) -> str:
    """Return the sentences that say which stored values count as missing, if any do."""
    return source.info.gap_rule and (
        f" Stored values count as missing by {source.info.gap_rule}. If they are data, open it "
        'with nodata="none" (--nodata none, or --labels-nodata none).'
    )


def _both(ours: Array | None, theirs: Array | None) -> Array | None:
    return theirs if ours is None else ours if theirs is None else ours & theirs


def _block(
    rows: Rows,
    labels: Array | None,
    weights: Array | None,
    start: int,
    kept: Array | None,
    wanted: Array | None,
) -> Block:
    """Return the block of the rows `wanted`, given `rows` that hold only those `kept`."""
    if wanted is None:
        return Block(rows, labels, weights, start)
    if wanted is not kept:
        rows = rows[wanted if kept is None else wanted[kept]]
    labels, weights = (None if part is None else part[wanted] for part in (labels, weights))
    return Block(rows, labels, weights, start, np.flatnonzero(wanted))

"""The pass from which the steps of a `Prepare` learn: row totals, and statistics of each column."""

from dataclasses import replace
from typing import Any

import numpy as np

from eigenstream.blocks import Block, Vector, as_doubles, values_of
from eigenstream.errors import in_bytes
from eigenstream.moments.column_moments import ColumnMoments
from eigenstream.moments.reduction import Cost, Outgrown
from eigenstream.prepare.covariate_moments import CovariateMoments, is_category
from eigenstream.prepare.present import present_moments
from eigenstream.records import record

ROW_TOTAL = ""
"""The key, among a block's covariates, of each raw row's total. No stored variable has it."""


@record("histogram")
class Histogram:
    """Distinct values in rising order, and the weight of each."""

    values: Vector
    weights: Vector

    @classmethod
    def of(cls, values: Vector, weights: Vector) -> "Histogram":
        distinct, codes = np.unique(values, return_inverse=True)
        return cls(distinct, np.asarray(np.bincount(codes, weights, len(distinct)), np.float64))

    def __add__(self, other: "Histogram") -> "Histogram":
        values = np.append(self.values, other.values)
        return Histogram.of(values, np.append(self.weights, other.weights))

    def median(self) -> float:
        """Return the median of the values, each repeated as often as its weight says."""
        below = np.cumsum(self.weights)
        # Fractions that add up to exactly a half may miss it by rounding.
        low, high = below.searchsorted(below[-1] / 2 * np.array([1 - 1e-13, 1 + 1e-13]))
        return float((self.values[low] + self.values[high]) / 2)


@record("step-statistics")
class StepStatistics:
    """What a `StepStatisticsReduction` found. A part that was not asked for is empty."""

    totals: Histogram
    """The row totals that are positive."""
    moments: CovariateMoments
    unlogged: ColumnMoments
    """The moments of exp(x) − 1."""
    whole: bool
    """Whether the values that were unlogged were all whole numbers, as logarithms are not."""

    def __add__(self, other: "StepStatistics") -> "StepStatistics":
        return StepStatistics(
            self.totals + other.totals,
            self.moments + other.moments,
            self.unlogged + other.unlogged,
            self.whole and other.whole,
        )


@record("step-statistics-job")
class StepStatisticsReduction:
    """Makes `StepStatistics`. `entries` is how full the rows are, if they are sparse."""

    entries: int | None
    totals: bool = False
    moments: bool = False
    covariates: tuple[str, ...] = ()
    unlogged: bool = False
    gaps: bool = False
    """Whether a block may have gaps. It is then dense."""

    def cost(self, width: int) -> Cost:
        values, terms = min(2 * (self.entries or width), width), len(self.covariates)
        values = width if self.gaps else values
        summary = 8 * width * (6 + terms)
        # Each block pays for a few dense vectors, which should be little beside its values.
        block_rows = max(2**21 // values, 16 * width // values, 64)
        per_row = (64 if self.entries else 24) * values + 256 * (terms + 1)
        return Cost(summary, per_row, block_rows, 5 * summary, entries=self.entries)

    def start(self, width: int, headroom: int) -> "StepStatisticsAccumulator":
        return StepStatisticsAccumulator(self, width, headroom)


class StepStatisticsAccumulator:
    def __init__(self, reduction: StepStatisticsReduction, width: int, headroom: int) -> None:
        self._reduction, self._width, self._headroom = reduction, width, headroom
        self._totals = Histogram(np.zeros(0), np.zeros(0))
        self._waiting: list[tuple[Vector, Vector]] = []
        self._waiting_rows = 0
        self._unlogged = ColumnMoments.empty(width)
        self._moments = CovariateMoments.without_covariates(self._unlogged)
        self._levels: dict[str, set[str]] = {name: set() for name in reduction.covariates}
        self._whole = True

    def add(self, block: Block) -> None:
        wanted, beside = self._reduction, block.covariates or {}
        if wanted.totals:
            self._add_totals(beside[ROW_TOTAL], block.weights)
        if wanted.moments:
            covariates = {name: beside[name] for name in wanted.covariates}
            self._require_room_for(covariates)
            self._moments += self._moments_of(block, covariates)
        if wanted.unlogged:
            rows = as_doubles(block.rows)
            values = values_of(rows)
            self._whole = self._whole and np.array_equal(values, np.rint(values), wanted.gaps)
            with np.errstate(over="ignore"):
                np.expm1(values, out=values)
            if (values > 1e100).any():
                raise NotLogarithms
            measure = present_moments if wanted.gaps else ColumnMoments.of
            self._unlogged += measure(rows, block.weights)

    def finish(self) -> StepStatistics:
        self._count_totals()
        return StepStatistics(self._totals, self._moments, self._unlogged, self._whole)

    def _moments_of(self, block: Block, covariates: dict[str, Any]) -> CovariateMoments:
        rows, weights = block.rows, block.weights
        if not (self._reduction.gaps and np.isnan(values_of(rows)).any()):
            return CovariateMoments.of(rows, weights, covariates)
        # The products of a column that has gaps are not used: it gets a pass of its own.
        moments = CovariateMoments.of(np.where(np.isnan(rows), 0, rows), weights, covariates)
        return replace(moments, columns=present_moments(rows, weights))

    def _add_totals(self, totals: Vector, weights: Vector | None) -> None:
        positive = totals > 0
        shares = np.ones(len(totals)) if weights is None else weights
        self._waiting.append((totals[positive], shares[positive]))
        self._waiting_rows += len(totals)
        # Sorting only when the number has doubled keeps the work at n log n.
        if self._waiting_rows > max(len(self._totals.values), 2**12):
            self._count_totals()

    def _count_totals(self) -> None:
        if self._waiting:
            self._totals += Histogram.of(*map(np.concatenate, zip(*self._waiting, strict=True)))
        self._waiting, self._waiting_rows = [], 0
        if 32 * len(self._totals.values) > self._headroom:
            raise Outgrown(
                f"The rows have over {len(self._totals.values):,} different totals, too many to "
                "find their median within the memory budget. Give normalize as a number, or raise "
                "the budget with memory=."
            )

    def _require_room_for(self, covariates: dict[str, Any]) -> None:
        for name, values in covariates.items():
            if is_category(values):
                self._levels[name].update(np.unique(values).tolist())
        count = sum(map(len, self._levels.values()))
        if (needed := 24 * count * (count + self._width)) > self._headroom:
            name = max(self._levels, key=lambda name: len(self._levels[name]))
            raise Outgrown(
                f"regress_out: {name!r} has at least {len(self._levels[name]):,} levels, and a "
                f"mean for each takes over {in_bytes(needed)}. Check that it is a category, or "
                "raise the budget with memory=."
            )


class NotLogarithms(Exception):
    """Values that are too large to be the logarithms of anything."""

"""A pass that finds each column's mean over the values that are there."""

import numpy as np

from eigenstream.arrays import Indices, Vector
from eigenstream.moments.products import dense
from eigenstream.moments.summary import Block, Cost
from eigenstream.records import record


@record("census")
class Census:
    """The weight of the values in each column, and their mean as an origin and an offset."""

    counts: Vector
    origins: Vector
    offsets: Vector

    def __add__(self, other: "Census") -> "Census":
        counts = self.counts + other.counts
        origins = np.where(self.counts > 0, self.origins, other.origins)
        delta = (other.origins - origins) + (other.offsets - self.offsets)
        shares = np.divide(other.counts, counts, out=np.zeros_like(counts), where=counts > 0)
        return Census(counts, origins, self.offsets + shares * delta)

    def means(self) -> Vector:
        return self.origins + self.offsets

    def blank(self) -> Indices:
        """Return the columns with no value at all."""
        return np.flatnonzero(self.counts == 0)


@record("census-job")
class CensusJob:
    """Takes raw blocks, gaps and all."""

    def cost(self, width: int) -> Cost:
        return Cost(summary=24 * width, per_row=28 * width, block_rows=max(2**19 // width, 1))

    def start(self, width: int, spare: int) -> "CensusAdder":
        return CensusAdder(width)


class CensusAdder:
    def __init__(self, width: int) -> None:
        self._census = Census(np.zeros(width), np.zeros(width), np.zeros(width))

    @np.errstate(over="ignore", invalid="ignore")
    def add(self, block: Block) -> None:
        values = np.ma.filled(dense(block.rows).astype(np.float64), np.nan)
        weights = np.ones(len(block)) if block.weights is None else block.weights
        there = ~np.isnan(values)
        counts = weights @ there
        origins = np.nan_to_num(values[there.argmax(axis=0), np.arange(len(counts))])
        values -= origins
        values[~np.isfinite(values)] = 0
        offsets = np.divide(weights @ values, counts, out=np.zeros_like(counts), where=counts > 0)
        self._census += Census(counts, origins, offsets)

    def finish(self) -> Census:
        return self._census

"""The steps that treat each column by itself, which a kernel takes as it reads the rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eigenstream.blocks import Array, Indices, Matrix, Vector
from eigenstream.products.native import c_array, chosen_kernel


class ColumnSteps(NamedTuple):
    """The map from x to clip((x − shift)·factors)·weights, with `fill` in place of a NaN."""

    fill: Vector
    shift: Vector
    factors: Vector
    weights: Vector
    clip: float
    largest: float = np.inf
    """A filled value beyond ±largest becomes NaN, so that clipping cannot hide it."""

    @classmethod
    def of(
        cls,
        width: int,
        *,
        fill: Vector | None = None,
        shift: Vector | None = None,
        scales: Vector | None = None,
        weights: Vector | None = None,
        clip: float | None = None,
    ) -> "ColumnSteps":
        """Return the steps that are given, and for the others values that change nothing."""

        def each(values: Vector | None, default: float) -> Vector:
            return np.full(width, default, np.float64) if values is None else c_array(values)

        vectors = each(fill, np.nan), each(shift, 0), 1 / each(scales, 1), each(weights, 1)
        return cls(*vectors, np.inf if clip is None else clip)

    def take(self, columns: Indices) -> "ColumnSteps":
        """Return the steps of some of the columns."""
        fill, shift, factors, weights = (vector[columns] for vector in self[:4])
        return self._replace(fill=fill, shift=shift, factors=factors, weights=weights)


@dataclass(frozen=True, eq=False)
class SteppedRows:
    """Dense rows after some steps. Their values are computed only by the sweep that reads them."""

    stored: Array
    steps: ColumnSteps
    dtype = np.dtype(np.float64)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape

    @property
    def size(self) -> int:
        return self.stored.size

    def __len__(self) -> int:
        return len(self.stored)

    def __getitem__(self, rows: slice | Indices) -> "SteppedRows":
        return SteppedRows(self.stored[rows], self.steps)

    def toarray(self) -> Matrix:
        """Return the values, as a new matrix."""
        if (kernel := chosen_kernel()) is not None:
            return kernel.prepare(self)
        steps, values = self.steps, self.stored.astype(np.float64)
        np.copyto(values, steps.fill, where=np.isnan(values))
        if steps.largest < np.inf:
            np.putmask(values, (values > steps.largest) | (values < -steps.largest), np.nan)
        with np.errstate(over="ignore", invalid="ignore"):
            values -= steps.shift
            values *= steps.factors
            np.clip(values, -steps.clip, steps.clip, out=values)
            values *= steps.weights
        return values

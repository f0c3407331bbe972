"""Means that merge without loss, by Chan's update.

A mean is kept as two vectors, an origin and a small offset. One float64 mean near 1e8 is itself
wrong by 1e-8, and each merge would carry that error into the scatter.
"""

from typing import Any, NamedTuple

import numpy as np

from eigenstream.blocks import Array


class Mean(NamedTuple):
    """A total weight and the mean of the rows that have it, or arrays of these that broadcast."""

    count: Any
    origin: Array
    offset: Array


def recentred(origin: Array, offset: Array) -> tuple[Array, Array]:
    """Return the same mean as its rounded value and the rest.

    An accumulator starts from one of its rows as the origin, which a saved model must not hold.
    """
    rounded = origin + offset
    return rounded, (origin - rounded) + offset


def merged(a: Mean, b: Mean) -> tuple[Mean, Array]:
    """Return the mean of both sets of rows, and the δ for which their scatter is S₁ + S₂ + δδᵀ.

    With a negative count, b's rows are taken away, and the scatter is S₁ − S₂ − δδᵀ.
    """
    count, first = a.count + b.count, a.count >= b.count
    # Moving from the heavier part's mean keeps the offset small.
    origin, offset = np.where(first, a.origin, b.origin), np.where(first, a.offset, b.offset)
    apart = np.where(
        (a.count != 0) & (b.count != 0), (b.origin - a.origin) + (b.offset - a.offset), 0
    )
    whole = np.where(count > 0, count, 1.0)
    offset += apart * (np.where(first, b.count, -a.count) / whole)
    apart *= np.sqrt(np.abs(a.count * (b.count / whole)))
    return Mean(count, *recentred(origin, offset)), apart


def ratio(sums: Array, counts: Array) -> Array:
    """Return sums / counts, with 0 where a count is not positive."""
    return np.divide(sums, counts, out=np.zeros(np.broadcast(sums, counts).shape), where=counts > 0)

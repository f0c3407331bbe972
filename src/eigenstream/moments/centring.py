"""Products with Z = √w·(X − μ)·f, the centred and scaled rows, without forming Z.

Only the origin is subtracted from the values. It is zero in columns whose mean is within their
deviation, so sparse rows stay sparse, and what is left of the mean is too small to cancel. That
offset rides along as one more row, and is taken off the small result.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy

from eigenstream.blocks import Matrix, Rows, Vector, dense, is_sparse
from eigenstream.moments.reduction import Cost
from eigenstream.records import record

_STRIP_VALUES = 2**16
_FEWEST_COLUMNS = 256
STRIP_BYTES = 8 * _FEWEST_COLUMNS
"""What a strip of a tall block takes for each row."""


@record("centring")
class Centring:
    """The mean μ, as an origin and an offset, and the factor f of each column if any is not 1."""

    origin: Vector
    offset: Vector
    factors: Vector | None = None

    def apply(self, rows: Rows, weights: Vector | None = None) -> Matrix:
        """Return Z, as a new dense matrix."""
        centred = dense(rows).astype(np.float64)
        if self.origin.any():
            centred -= self.origin
        centred -= self.offset
        if self.factors is not None:
            centred *= self.factors
        if weights is not None:
            centred *= np.sqrt(weights)[:, None]
        return centred

    def scaled(self, factors: Vector | None) -> "Centring":
        return replace(self, factors=factors)


class Centred:
    """The Z of one block. Dense rows are converted a strip of columns at a time, in cache."""

    def __init__(self, rows: Rows, weights: Vector | None, centring: Centring) -> None:
        self._rows, self._centring = rows, centring
        self._dense = not is_sparse(rows)
        self._roots = np.ones((len(self), 1)) if weights is None else np.sqrt(weights)[:, None]

    def __len__(self) -> int:
        return int(self._rows.shape[0])

    def times(self, matrix: Matrix) -> Matrix:
        """Return Z @ matrix."""
        product = np.zeros((len(self) + 1, matrix.shape[1]))
        for part in self._parts():
            product += self._strip(part) @ matrix[part]
        return self._less_offset(product)

    def add_transposed_times(self, matrix: Matrix, out: Matrix) -> None:
        """Add Zᵀ @ matrix to `out`."""
        weighted = matrix * self._roots
        weighted = np.vstack([weighted, -weighted.sum(axis=0)])
        for part in self._parts():
            out[part] += self._strip(part).T @ weighted

    def inner(self, other: "Centred") -> Matrix:
        """Return the product of each row of this Z with each row of the other."""
        if self._dense and other._dense:
            product = np.zeros((len(self) + 1, len(other) + 1))
            for part in strips(max(product.shape), self._rows.shape[1]):
                product += self._strip(part) @ other._strip(part).T
        else:
            product = (self._sparse @ other._transposed).toarray()
        return other._less_offset(self._less_offset(product).T).T

    def _less_offset(self, product: Matrix) -> Matrix:
        result = product[:-1]
        result -= product[-1]
        result *= self._roots
        return result

    def _parts(self) -> list[slice]:
        return strips(*self._rows.shape) if self._dense else [slice(None)]

    def _strip(self, part: slice) -> Rows:
        """Return some columns of the rows less the origin, over the offset, times the factors."""
        if not self._dense:
            return self._sparse
        origin, factors = self._centring.origin[part], self._centring.factors
        strip = np.empty((len(self) + 1, len(origin)))
        strip[:-1], strip[-1] = self._rows[:, part], self._centring.offset[part]
        if origin.any():
            strip[:-1] -= origin
        if factors is not None:
            strip *= factors[part]
        return strip

    @cached_property
    def _sparse(self) -> Rows:
        centring, csr = self._centring, scipy.sparse.csr_array
        rows = csr(self._rows.astype(np.float64, copy=False))
        if centring.origin.any():
            rows = rows - csr(np.ones((len(self), 1))) @ csr(centring.origin[None])
        rows = scipy.sparse.vstack([rows, csr(centring.offset[None])], format="csr")
        if centring.factors is not None:
            rows.data *= centring.factors[rows.indices]
        return rows

    @cached_property
    def _transposed(self) -> Rows:
        return self._sparse.T.tocsr()


def strips(rows: int, columns: int) -> list[slice]:
    """Return ranges of columns in which a block of this shape fits the cache."""
    step = max(_STRIP_VALUES // max(rows, 1), _FEWEST_COLUMNS)
    return [slice(at, at + step) for at in range(0, columns, step)]


def centring_cost(
    width: int,
    entries: int | None,
    summary: int,
    per_row: int = 0,
    accumulator: int = 0,
    shared: int = 0,
) -> Cost:
    """Return the cost of a reduction that centres each block, given what it needs besides."""
    # Each sparse block pays for a few dense vectors, so it should have many rows.
    each, block_rows = (2 * STRIP_BYTES, 1024) if entries is None else (128 * entries, 2**16)
    accumulator += 96 * width + 32 * _STRIP_VALUES
    return Cost(summary, per_row + each, block_rows, accumulator, shared + 64 * width, entries)

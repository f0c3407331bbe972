"""The block kernels: each centres a block, and adds its product and its class sums."""

import math

import numpy as np
import scipy.sparse

from eigenstream.arrays import Array, Indices, Matrix, Rows, Vector
from eigenstream.moments.products import add_gram, add_upper

# 1024 products of values within ±128 sum to at most 2²⁴, which float32 holds exactly.
_EXACT_ROWS = 1024
# Below this mean square, float32 products start to lose digits to underflow.
_SMALLEST_SQUARE = 1e-28
_LOOP = 8192


class Kernels:
    """The buffers of one task, and the products that use them.

    Each product adds Σ w(x−c)(x−c)ᵀ to the upper triangle of `gram` and returns Σ w(x−c) for
    each group, where c is the row of `shifts` that `groups` gives for x.
    """

    def __init__(self) -> None:
        self._buffer: Array = np.empty(0, np.uint8)
        self._gram32: Array = np.empty((0, 0), np.float32)
        self._exact_rows = _EXACT_ROWS

    def double(
        self, gram: Matrix, rows: Array, shifts: Matrix, groups: Indices, roots: Vector | None
    ) -> Array:
        """Multiply in float64. `roots` are the square roots of the weights."""
        centred = self._centred(rows, shifts, groups, roots, np.dtype(np.float64))
        add_gram(gram, centred)
        return group_sums(centred, groups, len(shifts), roots)

    def single(
        self, gram: Matrix, rows: Array, shifts: Matrix, groups: Indices, roots: Vector | None
    ) -> Array:
        """Multiply in float32, or in float64 if the block would overflow or underflow there."""
        narrow = shifts.astype(np.float32)
        exact = np.can_cast(rows.dtype, np.float32) and np.array_equal(narrow, shifts)
        centred = self._centred(rows, narrow if exact else shifts, groups, roots, narrow.dtype)
        product = self._product32(centred)
        squares = product.diagonal()
        faint = np.flatnonzero(squares < _SMALLEST_SQUARE * len(rows))
        lost = len(faint) and (rows[:, faint] != shifts[:, faint][groups]).any()
        if lost or not np.isfinite(squares).all():
            return self.double(gram, rows, shifts, groups, roots)
        add_upper(gram, product)
        return group_sums(centred, groups, len(shifts), roots)

    def exact(self, gram: Matrix, rows: Array, shift: int, groups: Indices, k: int) -> Array:
        """Multiply 8-bit integers in float32, with no rounding at all. All groups share `shift`."""
        sums, start = np.zeros((k, rows.shape[1])), 0
        while start < len(rows):
            left = len(rows) - start
            part = slice(start, start + math.ceil(left / math.ceil(left / self._exact_rows)))
            some = rows[part]
            centred = self._space(some, np.dtype(np.float32), by_columns=k == 1)
            # To subtract 128 modulo 256 and read the result as signed is one cheap pass on bytes.
            np.copyto(centred, (some - np.uint8(shift)).view(np.int8) if shift else some)
            product = self._product32(centred)
            # No partial sum exceeds the largest column's sum of squares. For most data that stays
            # below 2²⁴ for longer than in the worst case, so a product can take more rows.
            largest = max(float(product.diagonal().max()), 1.0)
            self._exact_rows = min(max(int(0.9 * 2**24 / largest * len(some)), _EXACT_ROWS), 2**16)
            if largest < 2**24 or len(some) <= _EXACT_ROWS:
                add_upper(gram, product)
                sums += group_sums(centred, groups[part], k, None)
                start = part.stop
        return sums

    def densified(self, gram: Matrix, centred: Rows, single: bool) -> None:
        """Add the product of a sparse block that is already centred, by way of a dense copy.

        Float32 serves at either precision for small whole numbers, such as counts: it is exact.
        """
        sizes = np.abs(centred.data)
        whole = np.array_equal(sizes, np.rint(sizes))
        in_range = (
            single and not ((sizes > 1e15) | ((sizes > 0) & (sizes**2 < _SMALLEST_SQUARE))).any()
        )
        if in_range or (whole and np.bincount(centred.indices, sizes**2).max() < 2**24):
            add_upper(gram, self._product32(self._spread(centred, np.dtype(np.float32))))
        else:
            add_gram(gram, self._spread(centred, np.dtype(np.float64)))

    def _spread(self, rows: Rows, dtype: np.dtype) -> Array:
        return rows.astype(dtype, copy=False).toarray(
            out=self._space(rows, dtype, by_columns=False)
        )

    def _product32(self, centred: Array) -> Array:
        d = centred.shape[1]
        if len(self._gram32) != d:
            self._gram32 = np.zeros((d, d), np.float32)
        add_gram(self._gram32, centred, keep=0.0)
        return self._gram32

    def _space(self, rows: Rows, dtype: np.dtype, by_columns: bool) -> Array:
        """Return the reused buffer, laid out like `rows` if it may be, to spare a transpose."""
        size = rows.shape[0] * rows.shape[1] * dtype.itemsize
        if len(self._buffer) < size:
            self._buffer = np.empty(size, np.uint8)
        fortran = by_columns and abs(rows.strides[0]) < abs(rows.strides[1])
        return self._buffer[:size].view(dtype).reshape(rows.shape, order="F" if fortran else "C")

    def _centred(
        self, rows: Array, shifts: Array, groups: Indices, roots: Vector | None, dtype: np.dtype
    ) -> Array:
        out = self._space(rows, dtype, by_columns=len(shifts) == 1)
        if len(shifts) == 1:
            _subtract_row(rows, shifts[0], out)
        elif shifts.dtype == dtype:
            np.take(shifts, groups, axis=0, out=out, mode="clip")
            np.subtract(rows, out, out=out, casting="same_kind")
        else:
            np.subtract(rows, shifts[groups], out=out, casting="same_kind")
        if roots is not None:
            out *= roots[:, None]
        return out


def _subtract_row(rows: Array, shift: Array, out: Array) -> None:
    """Set `out` to `rows` less `shift`, in the long plain loops that NumPy runs fastest."""
    if rows.dtype != out.dtype == shift.dtype:
        np.copyto(out, rows, casting="same_kind")
        rows = out
    together, whole = max(_LOOP // len(shift), 1), 0
    if rows.flags.c_contiguous and out.flags.c_contiguous and len(rows) > together:
        whole, tiled = len(rows) - len(rows) % together, np.tile(shift, together)
        wide, wide_out = (it[:whole].reshape(-1, len(tiled)) for it in (rows, out))
        np.subtract(wide, tiled, out=wide_out, casting="same_kind")
    np.subtract(rows[whole:], shift, out=out[whole:], casting="same_kind")


def group_sums(rows: Array, groups: Indices, k: int, weights: Vector | None) -> Array:
    """Return the k×d weighted sums of the rows of each group."""
    m = len(rows)
    weights = np.ones(m, rows.dtype) if weights is None else weights.astype(rows.dtype, copy=False)
    if k == 1:
        return np.dot(weights, rows)[None]
    return scipy.sparse.csc_array((weights, groups, np.arange(m + 1)), shape=(k, m)) @ rows

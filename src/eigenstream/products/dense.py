"""The BLAS back end: NumPy or portable C centres a dense block, and BLAS adds its product."""

import math
from collections.abc import Sequence

import numpy as np
import scipy

from eigenstream.blocks import Array, Indices, Matrix, Rows, Vector, dense
from eigenstream.products.batch import Batch, middle_of
from eigenstream.products.blas import add_gram, add_upper
from eigenstream.products.native import Kernel

# 1024 products of values within ±128 sum to at most 2²⁴, which float32 holds exactly.
_EXACT_ROWS = 1024
# Below this mean square, float32 products start to lose digits to underflow.
_SMALLEST_SQUARE = 1e-28
# NumPy subtracts a short row fastest if it is repeated up to this many values.
_LOOP = 8192
# A strip this large stays in a core's own cache. One of fewer rows makes too thin a product.
_STRIP_BYTES = 2**19
_FEWEST_STRIP_ROWS = 128
_FEW_GROUPS = 16


class DenseBackend:
    """Adds dense blocks straight to the matrices."""

    def __init__(self, buffers: "Buffers", single: bool) -> None:
        self._buffers, self._multiply = buffers, buffers.single if single else buffers.double

    def add(self, grams: Sequence[Matrix], batch: Batch) -> None:
        batch = batch._replace(rows=dense(batch.rows))
        middle = middle_of(batch.rows.dtype)
        exact = (
            batch.rows.itemsize == 1 and batch.weights is None and np.all(batch.shifts == middle)
        )
        for gram, part in batch.paired_with(grams):
            rows, shifts, _, weights, sums = part
            if exact:
                sums += self._buffers.exact(gram, rows, middle, part.group_numbers, len(sums))
            else:
                roots = None if weights is None else np.sqrt(weights)
                sums += self._multiply(gram, rows, shifts, part.group_numbers, roots)

    def finish(self) -> None:
        """This back end buffers nothing."""


class Buffers:
    """The buffers of one task, and the products that use them.

    Each product adds Σ w(x−c)(x−c)ᵀ to the upper triangle of `gram` and returns Σ w(x−c) for
    each group, where c is the row of `shifts` that `groups` gives for x.
    """

    def __init__(self, kernel: Kernel | None = None) -> None:
        self._kernel = kernel
        self._buffer: Array = np.empty(0, np.uint8)
        self._gram32: Array = np.empty((0, 0), np.float32)
        self._exact_rows = _EXACT_ROWS

    def double(
        self, gram: Matrix, rows: Array, shifts: Matrix, groups: Indices, roots: Vector | None
    ) -> Array:
        """Multiply in float64. `roots` are the square roots of the weights."""
        return self._add_centred(gram, rows, shifts, groups, roots, keep=1.0)

    def single(
        self, gram: Matrix, rows: Array, shifts: Matrix, groups: Indices, roots: Vector | None
    ) -> Array:
        """Multiply in float32, or in float64 if the block would overflow or underflow there."""
        narrow = shifts.astype(np.float32)
        exact = np.can_cast(rows.dtype, np.float32) and np.array_equal(narrow, shifts)
        product = self._square32(rows.shape[1])
        sums = self._add_centred(product, rows, narrow if exact else shifts, groups, roots, 0.0)
        squares = product.diagonal()
        faint = np.flatnonzero(squares < _SMALLEST_SQUARE * len(rows))
        lost = len(faint) and (rows[:, faint] != shifts[:, faint][groups]).any()
        if lost or not np.isfinite(squares).all():
            return self.double(gram, rows, shifts, groups, roots)
        add_upper(gram, product)
        return sums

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
            add_upper(gram, self._product32(self.dense_copy(centred, np.dtype(np.float32))))
        else:
            add_gram(gram, self.dense_copy(centred, np.dtype(np.float64)))

    def dense_copy(self, rows: Rows, dtype: np.dtype) -> Array:
        """Return sparse rows as a dense array, which lasts until the next product."""
        return rows.astype(dtype, copy=False).toarray(
            out=self._space(rows, dtype, by_columns=False)
        )

    def _product32(self, centred: Array) -> Array:
        product = self._square32(centred.shape[1])
        add_gram(product, centred, keep=0.0)
        return product

    def _square32(self, d: int) -> Array:
        if len(self._gram32) != d:
            self._gram32 = np.zeros((d, d), np.float32)
        return self._gram32

    def _space(self, rows: Rows, dtype: np.dtype, by_columns: bool) -> Array:
        """Return the reused buffer, laid out like `rows` if it may be, to spare a transpose."""
        size = rows.shape[0] * rows.shape[1] * dtype.itemsize
        if len(self._buffer) < size:
            self._buffer = np.empty(size, np.uint8)
        fortran = by_columns and abs(rows.strides[0]) < abs(rows.strides[1])
        return self._buffer[:size].view(dtype).reshape(rows.shape, order="F" if fortran else "C")

    def _add_centred(
        self,
        gram: Array,
        rows: Array,
        shifts: Array,
        groups: Indices,
        roots: Vector | None,
        keep: float,
    ) -> Array:
        """Centre and multiply in the type of `gram`, adding to `keep` times what it holds.

        With few groups, each strip of rows is multiplied and summed while centring has left it in
        cache. Many groups take a sparse product to sum, which is too dear to make for each strip.
        """
        if self._kernel is not None and rows.strides[1] == rows.itemsize and len(rows):
            weights = None if roots is None else np.square(roots)
            batch = Batch(rows, shifts.astype(float), groups, weights, np.zeros(shifts.shape))
            return self._add_centred_in_c(self._kernel, gram, batch, keep)
        (m, d), k = rows.shape, len(shifts)
        step, few = _STRIP_BYTES // (d * gram.itemsize), k <= _FEW_GROUPS
        if step < _FEWEST_STRIP_ROWS or not few or not rows.flags.c_contiguous:
            step = max(m, 1)
        space = self._space(rows[:step], gram.dtype, by_columns=k == 1)
        tiled = np.tile(shifts[0], max(min(_LOOP // d, m), 1))
        members = _members(groups, k, roots, gram.dtype, sparse=not few)
        sums = []
        for at in range(0, max(m, 1), step):
            part, centred = slice(at, at + step), space[: m - at]
            if k == 1:
                _subtract_row(rows[part], tiled, centred)
            else:
                _subtract_own(rows[part], shifts, groups[part], centred)
            if roots is not None:
                centred *= roots[part, None]
            add_gram(gram, centred, keep=1.0 if at else keep)
            sums.append(np.dot(members[:, part], centred) if few else members @ centred)
        return sums[0] if len(sums) == 1 else np.array(sums, np.float64).sum(axis=0)

    def _add_centred_in_c(self, kernel: Kernel, gram: Array, batch: Batch, keep: float) -> Array:
        rows, shifts, _, weights, sums = batch
        step = _STRIP_BYTES // (rows.shape[1] * gram.itemsize)
        step = len(rows) if step < _FEWEST_STRIP_ROWS else step
        for at in range(0, len(rows), step):
            part = slice(at, at + step)
            centred = self._space(rows[part], gram.dtype, by_columns=False)
            own = None if weights is None else weights[part]
            kernel.centre(Batch(rows[part], shifts, batch.group_numbers[part], own, sums), centred)
            add_gram(gram, centred, keep=1.0 if at else keep)
        return sums


def _subtract_own(rows: Array, shifts: Array, groups: Indices, out: Array) -> None:
    """Set `out` to each row less the shift of its group."""
    if shifts.dtype == out.dtype:
        own = np.take(shifts, groups, axis=0, out=out, mode="clip")
    else:
        own = shifts[groups]
    np.subtract(rows, own, out=out, casting="same_kind")


def _subtract_row(rows: Array, tiled: Array, out: Array) -> None:
    """Set `out` to `rows` less the row that `tiled` repeats, which makes NumPy's loops long."""
    if rows.dtype != out.dtype == tiled.dtype:
        np.copyto(out, rows, casting="same_kind")
        rows = out
    (m, d), whole = rows.shape, 0
    if rows.flags.c_contiguous and out.flags.c_contiguous:
        whole = m - m % (len(tiled) // d)
        wide, wide_out = rows[:whole].reshape(-1, len(tiled)), out[:whole].reshape(-1, len(tiled))
        np.subtract(wide, tiled, out=wide_out, casting="same_kind")
    if whole < m:
        np.subtract(rows[whole:], tiled[:d], out=out[whole:], casting="same_kind")


def group_sums(rows: Array, groups: Indices, k: int, weights: Vector | None) -> Array:
    """Return the k×d weighted sums of the rows of each group."""
    return _members(groups, k, weights, rows.dtype, sparse=k > 1).dot(rows)


def _members(
    groups: Indices, k: int, weights: Vector | None, dtype: np.dtype, sparse: bool
) -> Rows:
    """Return the k×m matrix that has each row's weight at its group, and zeros elsewhere."""
    m = len(groups)
    weights = np.ones(m, dtype) if weights is None else weights.astype(dtype, copy=False)
    if sparse:
        return scipy.sparse.csc_array((weights, groups, np.arange(m + 1)), shape=(k, m))
    return weights[None] if k == 1 else np.equal.outer(np.arange(k), groups) * weights

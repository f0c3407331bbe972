"""The product of centred rows with a matrix, as `transform` and `predict` need it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eigenstream.blocks import Array, Matrix, Rows, Vector, dense, is_sparse
from eigenstream.devices.rows import DeviceRows
from eigenstream.products.batch import Batch
from eigenstream.products.native import Kernel, c_array, chosen_kernel
from eigenstream.products.sparse import add_sparse_sums
from eigenstream.products.tiled import in_shares

_STRIP_VALUES = 2**16
_FEWEST_STRIP_ROWS = 256
# A thread has to be started, so its share must be large enough to pay.
_SHARE_OPERATIONS = 2**24


@dataclass(frozen=True, eq=False)
class Affine:
    """The map from rows to (rows − origin − offset) @ matrix. A large origin costs no digits."""

    origin: Vector
    offset: Vector
    matrix: Matrix

    def __call__(self, rows: Rows) -> Matrix:
        """Return the map of rows in float64. For rows on a device it is a tensor there."""
        origin, offset, matrix = self.origin, self.offset, self.matrix
        if isinstance(rows, DeviceRows):
            shift, rest, columns = map(rows.device.send, (origin, offset @ matrix, matrix))
            return (rows.doubles() - shift) @ columns - rest
        if is_sparse(rows):
            return _sparse_product(chosen_kernel(), rows, origin, offset, matrix)
        self.write(rows, out := np.empty((len(rows), matrix.shape[1])))
        return out

    def write(self, rows: Rows, out: Array) -> bool:
        """Put the map of dense rows in `out`, a C-ordered array of float32 or float64.

        Return True if every value of the rows and its square are finite. False means: look closer.
        """
        kernel = chosen_kernel()
        if kernel is None or not kernel.has_tile or not (rows.size and out.size):
            return self._by_blas(kernel, rows, out)
        shares = rows.size * out.shape[1] // _SHARE_OPERATIONS
        if shares < 2:
            return kernel.project(rows, *self._parts, out)

        def project(share: int, shares: int) -> bool:
            part = slice(len(rows) * share // shares, len(rows) * (share + 1) // shares)
            return kernel.project(rows[part], *self._parts, out[part])

        return all(in_shares(project, min(shares, len(rows) // _FEWEST_STRIP_ROWS)))

    @cached_property
    def _parts(self) -> tuple[Array, Array, Array]:
        return c_array(self.origin), c_array(self.offset), c_array(self.matrix)

    @np.errstate(over="ignore", invalid="ignore")
    def _by_blas(self, kernel: Kernel | None, rows: Rows, out: Array) -> bool:
        # Each strip is multiplied while centring has left it in cache.
        step = max(_STRIP_VALUES // max(rows.shape[1], 1), _FEWEST_STRIP_ROWS)
        rest, shifts = self.offset @ self.matrix, self.origin[None]
        # No value's square is more than four times the larger of its origin's and its rest's.
        squares = 4 * (self.origin @ self.origin)
        for at in range(0, len(rows), step):
            strip = dense(rows[at : at + step])
            # BLAS takes Fortran order as it is, which a kernel would first have to transpose.
            if kernel is None or strip.strides[1] != strip.itemsize:
                centred = strip.astype(np.float64)
                centred -= self.origin
            else:
                centred = np.empty(strip.shape)
                kernel.centre(Batch(strip, shifts, None, None, np.zeros(shifts.shape)), centred)
            np.subtract(centred @ self.matrix, rest, out=out[at : at + step])
            flat = centred.ravel(order="K")
            squares += 4 * (flat @ flat)
        return bool(squares < np.inf)


@dataclass(frozen=True, eq=False)
class AfterAffine:
    """A function of rows that needs only an affine map of them, whose sweep can check them too."""

    affine: Affine
    function: Callable[[Matrix], Array]
    """From the map to the result, in NumPy."""
    whole: Callable[[Rows], Array]
    """From any rows to the result, on a device too."""

    def __call__(self, rows: Rows) -> Array:
        return self.whole(rows)

    def write(self, rows: Rows, out: Array) -> bool:
        """Do as `Affine.write` does. A bad value leaves `out` with no meaning."""
        mapped = np.empty((len(rows), self.affine.matrix.shape[1]))
        clean = self.affine.write(rows, mapped)
        out[...] = self.function(mapped)
        return clean


def centred_product(rows: Rows, origin: Vector, offset: Vector, matrix: Matrix) -> Matrix:
    """Return (rows − origin − offset) @ matrix, as an `Affine` does."""
    return Affine(origin, offset, matrix)(rows)


def _sparse_product(
    kernel: Kernel | None, rows: Rows, origin: Vector, offset: Vector, matrix: Matrix
) -> Matrix:
    rest, counts = rows.astype(np.float64), np.zeros((1, rows.shape[1]))
    add_sparse_sums(kernel, rest, None, None, counts, ones=True)
    # A column that is mostly zeros has no mean large enough to cancel, and can stay sparse.
    filled = 2 * counts[0] > rows.shape[0]
    if filled.any():
        rest.data[filled[rest.indices]] = 0
    product = rest @ matrix if kernel is None else kernel.project_sparse(rest, matrix)
    product -= (np.where(filled, 0, origin) + offset) @ matrix
    if filled.any():
        product += (rows[:, filled].toarray() - origin[filled]) @ matrix[filled]
    return product

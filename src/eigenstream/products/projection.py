"""The product of centred rows with a matrix, as `transform` and `predict` need it."""

from dataclasses import dataclass

import numpy as np

from eigenstream.blocks import Array, Matrix, Rows, Vector, is_sparse
from eigenstream.devices.rows import DeviceRows
from eigenstream.products.batch import Batch
from eigenstream.products.native import Kernel, chosen_kernel
from eigenstream.products.sparse import add_sparse_sums

_STRIP_VALUES = 2**16
_FEWEST_STRIP_ROWS = 256


@dataclass(frozen=True, eq=False)
class Affine:
    """The map from rows to (rows − origin − offset) @ matrix."""

    origin: Vector
    offset: Vector
    matrix: Matrix

    def __call__(self, rows: Rows) -> Matrix:
        return centred_product(rows, self.origin, self.offset, self.matrix)


def centred_product(rows: Rows, origin: Vector, offset: Vector, matrix: Matrix) -> Matrix:
    """Return (rows − origin − offset) @ matrix in float64, without losing a large origin.

    For rows on a device it is computed there, and is a tensor.
    """
    if isinstance(rows, DeviceRows):
        shift, rest, columns = map(rows.device.send, (origin, offset @ matrix, matrix))
        return (rows.doubles() - shift) @ columns - rest
    if is_sparse(rows):
        return _sparse_product(chosen_kernel(), rows, origin, offset, matrix)
    product = _dense_product(chosen_kernel(), rows, origin, matrix)
    product -= offset @ matrix
    return product


def _dense_product(kernel: Kernel | None, rows: Array, origin: Vector, matrix: Matrix) -> Matrix:
    m, d = rows.shape
    # BLAS takes rows in Fortran order as they are, which a kernel would first have to transpose.
    if kernel is None or not rows.size or rows.strides[1] != rows.itemsize:
        centred = rows.astype(np.float64)
        centred -= origin
        return np.dot(centred, matrix)
    # Each strip is multiplied while centring has left it in cache.
    step = max(_STRIP_VALUES // d, _FEWEST_STRIP_ROWS)
    strip, product = np.empty((min(step, m), d)), np.empty((m, *matrix.shape[1:]))
    shifts, unused_sums = origin[None], np.zeros((1, d))
    for at in range(0, m, step):
        part, centred = slice(at, at + step), strip[: m - at]
        kernel.centre(Batch(rows[part], shifts, None, None, unused_sums), centred)
        np.matmul(centred, matrix, out=product[part])
    return product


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

"""Where a block's gaps are, and products with that matrix of zeros and ones."""

from functools import cached_property

import numpy as np
import scipy

from eigenstream.blocks import Array, Indices, Matrix
from eigenstream.products.native import chosen_kernel

# Up to this share of gaps, to visit each is faster than a dense product.
_SPARSE_IN_C, _SPARSE_IN_SCIPY = 0.25, 0.04
_PANEL_VALUES = 3 * 2**15


class Mask:
    """An m×d matrix that is True at the gaps."""

    def __init__(self, flags: Array) -> None:
        self.flags = flags

    @cached_property
    def places(self) -> Indices:
        """The gaps' places in C order. NumPy is several times as fast with these as with flags."""
        return np.flatnonzero(self.flags)

    @cached_property
    def counts(self) -> Indices:
        """How many gaps each row has."""
        m, d = self.flags.shape
        return np.diff(self.places.searchsorted(np.arange(m + 1) * d))

    def times(self, matrix: Matrix) -> Matrix:
        """Return flags @ matrix."""
        kernel, (m, d) = chosen_kernel(), self.flags.shape
        if len(self.places) > m * d * (_SPARSE_IN_C if kernel else _SPARSE_IN_SCIPY):
            return self.flags.astype(np.float64) @ matrix
        columns = (self.places - np.repeat(np.arange(m) * d, self.counts)).astype(np.int32)
        starts = np.append(0, np.cumsum(self.counts)).astype(np.int32)
        ones = scipy.sparse.csr_array((np.ones(len(columns)), columns, starts), (m, d))
        if kernel is None:
            return ones @ matrix
        # The matrix is read many times over, so it is taken in panels that stay in cache.
        step = max(_PANEL_VALUES // d // 32, 1) * 32
        panels = (matrix[:, at : at + step] for at in range(0, max(matrix.shape[1], 1), step))
        products = [kernel.project_sparse(ones, panel) for panel in panels]
        return products[0] if len(products) == 1 else np.hstack(products)

"""The back end for sparse blocks.

A class's shift is 0 in each column that is mostly zeros, where the mean is no larger than the
deviation and so cannot cancel. Only well-filled columns are centred, and a block stays sparse.
"""

from collections.abc import Sequence

import numpy as np
import scipy

from eigenstream.blocks import Indices, Matrix, Rows, Vector
from eigenstream.products.batch import Batch
from eigenstream.products.dense import Buffers
from eigenstream.products.native import Kernel
from eigenstream.products.tiled import TiledBackend

# How many dense float64 multiplications take as long as one sparse one. The paths meet at about
# 4% filled with SciPy's product, and at about 18% with a kernel's.
_SCIPY_COST, _KERNEL_COST = 600, 32
_PANEL = 256


class SparseBackend:
    """Adds Σ w(x−c)(x−c)ᵀ to the upper triangles, some of it only at `finish`."""

    def __init__(
        self, kernel: Kernel | None, tiled: TiledBackend | None, buffers: Buffers, single: bool
    ) -> None:
        self._kernel, self._tiled, self._buffers, self._single = kernel, tiled, buffers, single
        # Each matrix and the centred rows that wait for it, by the matrix's id.
        self._waiting: dict[int, tuple[Matrix, list[Rows]]] = {}
        self._waiting_size = 0

    def add(self, grams: Sequence[Matrix], batch: Batch) -> None:
        for gram, part in batch.paired_with(grams):
            centred = _centred(part)
            add_sparse_sums(self._kernel, centred, part.groups, part.weights, part.sums)
            if part.weights is not None:
                centred.data *= np.repeat(np.sqrt(part.weights), np.diff(centred.indptr))
            if not self._added_as_dense(gram, centred):
                self._waiting.setdefault(id(gram), (gram, []))[1].append(centred)
                self._waiting_size += centred.nnz + centred.shape[0]
        # A sparse product passes over its whole result, so it wants many rows at once.
        if self._waiting_size > batch.rows.shape[0] * batch.rows.shape[1] // 4:
            self.finish()

    def finish(self) -> None:
        self._waiting_size = 0
        while self._waiting:
            gram, blocks = self._waiting.popitem()[1]
            rows = scipy.sparse.vstack(blocks, format="csr")
            blocks.clear()
            if self._kernel is not None:
                self._kernel.multiply_sparse(gram, rows)
                continue
            columns = rows.T.tocsr()
            for start in range(0, len(gram), _PANEL):
                part = slice(start, start + _PANEL)
                gram[part] += (columns[part] @ rows).toarray()

    def _added_as_dense(self, gram: Matrix, centred: Rows) -> bool:
        """Add the product by way of a dense copy if that is faster, and return whether it is."""
        if not centred.nnz:
            return False
        m, d = centred.shape
        cost = _SCIPY_COST if self._kernel is None else _KERNEL_COST
        # How many times as fast as float64 the dense product has to be.
        needed = m * d * d / (cost * np.square(np.diff(centred.indptr), dtype=float).sum())
        if self._kernel is None or self._tiled is None:
            if needed < 1:
                self._buffers.densified(gram, centred, self._single)
            return bool(needed < 1)
        speeds = self._kernel.speeds
        if needed >= max(speeds.values()):
            return False
        dtype = _narrowest(centred.data)
        if needed >= speeds["float32" if self._single and dtype.kind == "f" else dtype.name]:
            return False
        rows = self._buffers.dense_copy(centred, dtype)
        self._tiled.add([gram], Batch(rows, np.zeros((1, d)), None, None, np.zeros((1, d))))
        return True


def _centred(batch: Batch) -> Rows:
    centred = batch.rows.astype(np.float64)
    if batch.shifts.any():
        centred = centred - scipy.sparse.csr_array(batch.shifts)[batch.group_numbers]
    return centred


def _narrowest(values: Vector) -> np.dtype:
    """Return a type that holds the values exactly, such as int8 for small counts."""
    size = max(values.max(initial=0), -values.min(initial=0))
    if not size < 2**12 or not np.array_equal(values, np.rint(values)):
        return values.dtype
    return np.dtype(np.int8 if size < 2**7 else np.int16)


def add_sparse_sums(
    kernel: Kernel | None,
    rows: Rows,
    groups: Indices | None,
    weights: Vector | None,
    sums: Matrix,
    ones: bool = False,
) -> None:
    """Add each weighted row to the sums of its group, with `ones` for its values if asked."""
    if kernel is not None:
        kernel.sum_sparse(rows, groups, weights, sums, ones)
        return
    values, lengths = None if ones else rows.data, np.diff(rows.indptr)
    if weights is not None:
        values = np.repeat(weights, lengths) * (1 if values is None else values)
    places = rows.indices
    if groups is not None:
        places = np.repeat(groups * rows.shape[1], lengths) + places
    sums += np.bincount(places, values, minlength=sums.size).reshape(sums.shape)

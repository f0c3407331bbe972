"""The passes that make ZZᵀ from storage that can be read only by rows.

A band of rows is held in memory while the later ones go by. The same pass gathers the next band.
"""

from typing import Any

import numpy as np
import scipy

from eigenstream.blocks import Array, Block, Indices, Matrix, Vector, is_sparse
from eigenstream.moments.centring import STRIP_BYTES, Centred, Centring, centring_cost
from eigenstream.moments.column_moments import (
    ColumnMoments,
    ColumnMomentsAccumulator,
    ColumnMomentsReduction,
)
from eigenstream.moments.reduction import Cost
from eigenstream.moments.scatter_product import MatrixSum
from eigenstream.records import record

# A stored value and its index, as gathered, joined, centred and transposed.
ENTRY_BYTES = 64


@record("row-index")
class RowIndex:
    """The moments of the rows that count, with the number of each and the bytes to hold it."""

    moments: ColumnMoments
    numbers: Indices
    sizes: Indices

    def __add__(self, other: "RowIndex") -> "RowIndex":
        numbers, sizes = np.append(self.numbers, other.numbers), np.append(self.sizes, other.sizes)
        return RowIndex(self.moments + other.moments, numbers, sizes)


@record("row-index-job")
class RowIndexReduction:
    entries: int | None

    def cost(self, width: int) -> Cost:
        return ColumnMomentsReduction(self.entries).cost(width)

    def start(self, width: int, headroom: int) -> "RowIndexAccumulator":
        return RowIndexAccumulator(width)


class RowIndexAccumulator:
    def __init__(self, width: int) -> None:
        self._moments = ColumnMomentsAccumulator(width)
        self._numbers, self._sizes = [np.empty(0, np.intp)], [np.empty(0, np.intp)]

    def add(self, block: Block) -> None:
        self._moments.add(block)
        self._numbers.append(block.row_numbers)
        if not is_sparse(block.rows):
            self._sizes.append(np.full(len(block), block.rows[0].nbytes))
        else:
            self._sizes.append(ENTRY_BYTES * np.diff(block.rows.indptr).astype(np.intp))

    def finish(self) -> RowIndex:
        return RowIndex(self._moments.finish(), *map(np.concatenate, (self._numbers, self._sizes)))


@record("band")
class StoredBand:
    """Some rows, as a dense matrix or the three arrays of a CSR one, and their weights."""

    arrays: tuple[Array, ...]
    weights: Vector

    @classmethod
    def of(cls, rows: Any, weights: Vector) -> "StoredBand":
        is_dense = not is_sparse(rows)
        return cls((rows,) if is_dense else (rows.data, rows.indices, rows.indptr), weights)

    @classmethod
    def joined(cls, bands: tuple["StoredBand", ...], width: int) -> "StoredBand":
        parts = [band.rows(width) for band in bands]
        weights = np.concatenate([band.weights for band in bands])
        if all(not is_sparse(part) for part in parts):
            return cls.of(np.concatenate(parts), weights)
        parts = [scipy.sparse.csr_array(part.astype(np.float64, copy=False)) for part in parts]
        return cls.of(scipy.sparse.vstack(parts, format="csr"), weights)

    def centred(self, centring: Centring) -> Centred:
        return Centred(self.rows(len(centring.origin)), self.weights, centring)

    def rows(self, width: int) -> Any:
        if len(self.arrays) == 1:
            return self.arrays[0]
        return scipy.sparse.csr_array(self.arrays, shape=(len(self.weights), width))


@record("band-pass")
class RowProducts:
    """The products of later rows with the band that was held, and the rows of the next band."""

    products: tuple[Matrix, ...]
    gathered: tuple[StoredBand, ...]

    def __add__(self, other: "RowProducts") -> "RowProducts":
        return RowProducts(self.products + other.products, self.gathered + other.gathered)


@record("band-job")
class RowProductsReduction:
    """Multiplies the rows numbered from `first` on by `held`, and gathers those up to `last`."""

    centring: Centring
    entries: int | None
    held: StoredBand | None
    first: int
    last: int
    band_rows: int
    reserved: int
    """The memory that both bands, the products and the matrix they go into take."""

    def cost(self, width: int) -> Cost:
        per_row, strip = (28 if self.entries else 16) * self.band_rows, STRIP_BYTES * self.band_rows
        return centring_cost(width, self.entries, 0, per_row, strip, self.reserved)

    def start(self, width: int, headroom: int) -> "RowProductsAccumulator":
        return RowProductsAccumulator(self)


class RowProductsAccumulator:
    def __init__(self, reduction: RowProductsReduction) -> None:
        self._reduction, self._found = reduction, RowProducts((), ())
        self._held = None if reduction.held is None else reduction.held.centred(reduction.centring)

    @np.errstate(over="ignore", invalid="ignore")
    def add(self, block: Block) -> None:
        reduction = self._reduction
        low, high = np.searchsorted(
            block.row_numbers, [reduction.first, reduction.last + 1]
        ).tolist()
        weights = np.ones(len(block)) if block.weights is None else block.weights
        if low < high:
            band = StoredBand.of(block.rows[low:high].copy(), weights[low:high].copy())
            self._found += RowProducts((), (band,))
        if self._held is not None and low < len(block):
            later = Centred(block.rows[low:], weights[low:], reduction.centring)
            self._found += RowProducts((later.inner(self._held),), ())

    def finish(self) -> RowProducts:
        return self._found


@record("loadings-job")
class LoadingsReduction:
    """The pass that makes ZᵀU. `numbers` says which row of the data each row of U is for."""

    centring: Centring
    entries: int | None
    vectors: Matrix
    numbers: Indices

    def cost(self, width: int) -> Cost:
        thickness = self.vectors.shape[1]
        result = 8 * width * thickness
        # SciPy cannot add a sparse product to its output.
        scratch = result if self.entries else 0
        shared = self.vectors.nbytes
        return centring_cost(width, self.entries, result, 32 * thickness, scratch, shared)

    def start(self, width: int, headroom: int) -> "LoadingsAccumulator":
        return LoadingsAccumulator(self, width)


class LoadingsAccumulator:
    def __init__(self, reduction: LoadingsReduction, width: int) -> None:
        self._reduction, self._total = reduction, np.zeros((width, reduction.vectors.shape[1]))

    @np.errstate(over="ignore", invalid="ignore")
    def add(self, block: Block) -> None:
        reduction = self._reduction
        vectors = reduction.vectors[np.searchsorted(reduction.numbers, block.row_numbers)]
        centred = Centred(block.rows, block.weights, reduction.centring)
        centred.add_transposed_times(vectors, self._total)

    def finish(self) -> MatrixSum:
        return MatrixSum(self._total)

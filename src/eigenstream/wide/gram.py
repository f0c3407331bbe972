"""The "gram" solver: the eigenvectors U of the n×n matrix ZZᵀ, and from them the components ZᵀU."""

from dataclasses import replace
from itertools import pairwise
from numbers import Integral

import numpy as np

from eigenstream.blocks import Matrix, Vector
from eigenstream.data.data import Cursor, Data
from eigenstream.data.views.transposed import transposed
from eigenstream.engine.passes import Pass
from eigenstream.engine.plan import SolveCost
from eigenstream.engine.reader import BlockReader, RowCounts, located
from eigenstream.engine.runners import runner_of, solving_threads
from eigenstream.engine.scan import Scan, warn_of_left_out
from eigenstream.errors import InputError, in_bytes
from eigenstream.methods.pca import Eigenpairs, PcaMethod
from eigenstream.methods.principal_axes import PrincipalAxes
from eigenstream.moments.centring import Centring
from eigenstream.moments.sums import OVERFLOW
from eigenstream.moments.weight import require_rows
from eigenstream.prepare.preprocessor import Preprocessor
from eigenstream.prepare.targets import clean_weights
from eigenstream.products.blas import mirror
from eigenstream.wide.by_column import ColumnPass, ColumnReduction
from eigenstream.wide.row_products import (
    ENTRY_BYTES,
    LoadingsReduction,
    RowIndex,
    RowIndexReduction,
    RowProductsReduction,
    StoredBand,
)
from eigenstream.wide.standardizer import Standardizer, orthonormal, refined

_FEWEST_ROWS = 16
# In multiplications at the speed of a tile: a product of two sparse values, and all the copies
# and sweeps of one entry of the matrix.
_SPARSE_PAIR_COST, ENTRY_COST = 50, 1000


def product_cost(side: int, length: int, entries: float | None) -> float:
    """Return about how many multiplications it takes to sum a square matrix, and to solve it.

    It holds the products of `side` vectors of this length, each with so many stored `entries`.
    """
    pairs = length if entries is None else min(_SPARSE_PAIR_COST * entries**2 / length, length)
    return side**2 * (pairs / 2 + side / 6 + ENTRY_COST)


class Gram:
    """One fit. It reads by columns if the storage and the budget allow, and otherwise by rows."""

    def __init__(self, scan: Scan, method: PcaMethod, precision: str) -> None:
        data = scan.data
        assert isinstance(data, Data)
        self._scan, self._data, self._method, self._precision = scan, data, method, precision
        self._n, self._entries = data.rows.n_rows, scan.entries
        self._columns = self._by_columns()

    def fits(self) -> bool:
        """Return whether the budget holds it, with as many components as are sure to be kept."""
        return self._columns is not None or self._fits_by_rows(self._count())

    def cost(self, reading: float) -> float:
        """Return about how many multiplications it takes, if reading the rows costs `reading`."""
        n, width = self._n, self._scan.preprocessor.width
        passes = 2.0
        if self._columns is None:
            row_bytes = ENTRY_BYTES * self._entries if self._entries else 8 * width
            passes += 1 + 2 * n * row_bytes / runner_of(self._data).budget
        return passes * reading + product_cost(n, width, self._entries)

    def solve(self) -> PrincipalAxes:
        if not self.fits():
            # If the rows cannot be read at all, the plan says so.
            self._scan.planned(RowIndexReduction(self._entries)).plan(SolveCost())
            raise self._refusal(self._count())
        standardizer, found, loadings = (
            self._solve_by_rows() if self._columns is None else self._solve_by(self._columns)
        )
        with solving_threads():
            if self._precision == "single":
                return standardizer.axes(
                    refined(found, loadings, standardizer.moments.count), "single"
                )
            return standardizer.axes(replace(found, vectors=orthonormal(loadings)))

    def _count(self) -> int:
        k = self._method.n_components
        most = min(self._n, self._scan.preprocessor.width)
        return most if k is None else min(int(k), most) if isinstance(k, Integral) else 1

    def _solve_bytes(self, k: int) -> int:
        return max(
            self._method.solve_bytes(self._n), 8 * self._scan.preprocessor.width * (3 * k + 16)
        )

    def _spectrum(self, upper: Matrix, standardizer: Standardizer) -> Eigenpairs:
        if not np.isfinite(upper.trace()):
            raise InputError(OVERFLOW)
        n = standardizer.moments.count
        upper /= n - 1
        with solving_threads():
            return self._method.spectrum(
                mirror(upper), n, standardizer.most, len(standardizer.mean)
            )

    def _refusal(self, k: int) -> InputError:
        n, d, budget = self._n, self._scan.preprocessor.width, runner_of(self._data).budget
        return InputError(
            f"{self._data.rows.name} does not fit the memory budget of {in_bytes(budget)} with "
            f'solver="gram", which holds a few copies of a {n:,} × {n:,} matrix '
            f"({in_bytes(8 * n * n)}) and of {k:,} component(s) ({in_bytes(8 * d * k)}). Raise the "
            'budget with memory=, or give n_components as a small count, with solver="krylov".'
        )

    def _by_columns(self) -> Data | None:
        prepare = self._scan.preprocessor.prepare
        if prepare is not None and (prepare.normalize or prepare.regress_out):
            return None
        view = transposed(self._data.rows)
        return Data(view) if view and self._fits_by(Data(view), self._count()) else None

    def _fits_by(self, columns: Data, k: int) -> bool:
        reduction = ColumnReduction(self._scan.preprocessor, self._method, self._precision, None)
        reader, runner = BlockReader(Preprocessor((self._n,)), raw=True), runner_of(columns)
        return all(
            Pass(columns, each, reader, runner).fits(self._solve_bytes(k))
            for each in (reduction, replace(reduction, vectors=np.broadcast_to(0.0, (self._n, k))))
        )

    def _solve_by(self, columns: Data) -> tuple[Standardizer, Eigenpairs, Matrix]:
        scan, name = self._scan, self._data.rows.name
        reduction = ColumnReduction(
            scan.preprocessor, self._method, self._precision, self._weights()
        )
        first = self._reduce(columns, reduction)
        if first.gaps.any():
            warn_of_left_out(name, RowCounts(self._n, int(first.gaps.sum())))
            reduction = replace(
                reduction,
                weights=~first.gaps * (1.0 if reduction.weights is None else reduction.weights),
            )
            del first
            first = self._reduce(columns, reduction)
        preprocessor, moments, order = first.frozen(scan.preprocessor)
        scan.freeze(preprocessor)
        standardizer = Standardizer(self._method, moments).checked()
        found = self._spectrum(first.gram, standardizer)
        del first
        if not self._fits_by(columns, len(found.values)):
            raise self._refusal(len(found.values))
        loadings = np.concatenate(
            self._reduce(columns, replace(reduction, vectors=found.vectors.T)).loadings
        )
        return standardizer, found, loadings[order]

    def _weights(self) -> Vector | None:
        source = self._data.weights
        if source is None:
            return None
        with located(source, 0):
            return clean_weights(Cursor(source, 0, self._n).take(self._n)).copy()

    def _reduce(self, columns: Data, reduction: ColumnReduction) -> ColumnPass:
        count = self._n if reduction.weights is None else float(reduction.weights.sum())
        require_rows(count)
        with located(self._data.rows, 0, reduction.preprocessor):
            found = self._scan.reduce_raw(columns, reduction)
        if not found.facts:
            raise InputError(
                f"{self._data.rows.name} has no rows with a value in the columns that are used."
            )
        return found

    def _fits_by_rows(self, k: int) -> bool:
        rows = self._data.rows
        size = _FEWEST_ROWS * 8 * (8 * (self._entries or 0) or rows.width)
        nothing = Centring(np.empty(0), np.empty(0))
        vectors = np.broadcast_to(0.0, (self._n, k))
        last = LoadingsReduction(nothing, self._entries, vectors, np.empty(0, np.intp))
        bands = self._band_reduction(nothing, min(_FEWEST_ROWS, self._n), size)
        return self._scan.planned(bands).fits() and self._scan.planned(last).fits(
            self._solve_bytes(k)
        )

    def _band_reduction(self, centring: Centring, rows: int, size: int) -> RowProductsReduction:
        """Return the reduction, yet to be given its rows, for bands of this many rows and bytes."""
        # Each task centres a sparse band for itself.
        copies = 1 + runner_of(self._data).threads if self._entries else 2
        reserved = copies * size + 8 * self._n * (self._n + rows) + 32 * rows * rows
        return RowProductsReduction(centring, self._entries, None, 0, 0, rows, reserved)

    def _solve_by_rows(self) -> tuple[Standardizer, Eigenpairs, Matrix]:
        row_index = self._scan.reduce(RowIndexReduction(self._entries))
        standardizer = Standardizer(self._method, row_index.moments).checked()
        found = self._spectrum(self._gram_by_rows(row_index, standardizer.centring), standardizer)
        if not self._fits_by_rows(len(found.values)):
            raise self._refusal(len(found.values))
        reduction = LoadingsReduction(
            standardizer.centring, self._entries, found.vectors.T, row_index.numbers
        )
        return standardizer, found, self._scan.reduce(reduction).matrix

    def _gram_by_rows(self, row_index: RowIndex, centring: Centring) -> Matrix:
        n, width = len(row_index.numbers), len(centring.origin)
        for count in range(1, n + 1):
            rows = -(-n // count)
            edges = [*range(0, n, rows), n]
            size = int(np.add.reduceat(row_index.sizes, edges[:-1]).max())
            reduction = self._band_reduction(centring, rows, size)
            if rows <= _FEWEST_ROWS or self._scan.planned(reduction).fits():
                break
        upper, before = np.zeros((n, n)), slice(0)
        for low, high in pairwise(edges):
            reduction = replace(
                reduction, first=int(row_index.numbers[low]), last=int(row_index.numbers[high - 1])
            )
            found, at = self._scan.reduce(reduction), low
            for product in found.products:
                upper[before, at : at + len(product)] = product.T
                at += len(product)
            reduction = replace(reduction, held=None)
            band = StoredBand.joined(found.gathered, width)
            del found
            held, before = band.centred(centring), slice(low, high)
            upper[before, before] = held.inner(held)
            reduction = replace(reduction, held=band)
            del band, held
        return upper

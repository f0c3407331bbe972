"""The "gram" solver: the eigenvectors U of the n×n matrix ZZᵀ, and from them the components ZᵀU.

By columns it takes two passes. Everything that a `Preprocessor` does, short of scaling rows and
regressing, needs only one column at a time. So do centring and standardising, which therefore take
no pass of their own.

By rows, a range of rows is held in memory while the later ones go by, and the same pass gathers the
next range. The passes of each way come first here, and then the solver that runs them.
"""

from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
import scipy

from eigenstream.blocks import Array, Block, Indices, Matrix, Vector, is_sparse
from eigenstream.data.data import Cursor, Data
from eigenstream.data.views.transposed import transposed
from eigenstream.engine.empty_columns import NO_VALUES
from eigenstream.engine.passes import Pass
from eigenstream.engine.plan import SolveCost
from eigenstream.engine.reader import BlockReader, RowCounts, located
from eigenstream.engine.runners import runner_of, solving_threads
from eigenstream.engine.scan import Scan, warn_of_left_out
from eigenstream.errors import InputError, in_bytes
from eigenstream.methods.pca import Eigenpairs, PcaMethod
from eigenstream.methods.principal_axes import PrincipalAxes
from eigenstream.moments.centring import STRIP_BYTES, Centred, Centring, centring_cost
from eigenstream.moments.column_moments import (
    ColumnMoments,
    ColumnMomentsAccumulator,
    ColumnMomentsReduction,
    centre,
)
from eigenstream.moments.means import recentred
from eigenstream.moments.reduction import Cost
from eigenstream.moments.scatter_product import MatrixSum
from eigenstream.moments.sums import OVERFLOW
from eigenstream.moments.weight import require_rows
from eigenstream.prepare.faults import BadValue
from eigenstream.prepare.gaps import all_finite, gaps_in
from eigenstream.prepare.nan_means import NanMeans
from eigenstream.prepare.preprocessor import Preprocessor
from eigenstream.prepare.steps import Prepare
from eigenstream.prepare.targets import clean_weights
from eigenstream.products.base import Backends
from eigenstream.products.batch import Batch
from eigenstream.products.blas import mirror
from eigenstream.products.native import chosen_kernel
from eigenstream.records import record
from eigenstream.wide.standardizer import Standardizer, orthonormal, refined

_FEWEST_ROWS = 16
# In multiplications at the speed of a tile: a product of two sparse values, and all the copies
# and sweeps of one entry of the matrix.
_SPARSE_PAIR_COST, ENTRY_COST = 50, 1000
_GAP = 3
"""The code of a missing value. The others stand for themselves."""
# A stored value and its index, as gathered, joined, centred and transposed.
_ENTRY_BYTES = 64


@record("column-facts")
class ColumnFacts:
    """Some input columns that are used and not empty: their moments, and their mean for gaps."""

    columns: Indices
    moments: ColumnMoments
    fill: Vector


@record("column-pass")
class ColumnPass:
    """What a pass found: the upper triangle of ZZᵀ or the rows of ZᵀU, and the rows with gaps."""

    facts: tuple[ColumnFacts, ...]
    gaps: Array
    gram: Matrix
    loadings: tuple[Matrix, ...]

    def __add__(self, other: "ColumnPass") -> "ColumnPass":
        facts, loadings = self.facts + other.facts, self.loadings + other.loadings
        return ColumnPass(facts, self.gaps | other.gaps, self.gram + other.gram, loadings)

    def moments(self, scan: Scan) -> tuple[ColumnMoments, Indices]:
        """Tell the scan what is empty. Return the other columns' moments, and their places here."""
        columns, fill = np.concatenate([part.columns for part in self.facts]), None
        if scan.preprocessor.missing == "mean":
            fill = np.zeros(scan.preprocessor.width_in)
            fill[columns] = np.concatenate([part.fill for part in self.facts])
        scan.leave_out(np.setdiff1d(scan.preprocessor.used, columns), fill)
        order = np.searchsorted(columns, scan.preprocessor.used)
        parts = [part.moments for part in self.facts]
        vectors: dict[str, Any] = {
            name: np.concatenate([getattr(moments, name) for moments in parts])[order]
            for name in ("origin", "offset", "squares")
        }
        return replace(parts[0], **vectors), order


@record("column-job")
class ColumnReduction:
    """Takes raw blocks of the transposed data. Makes ZᵀU if `vectors` holds U, and else ZZᵀ."""

    preprocessor: Preprocessor
    method: PcaMethod
    precision: str
    weights: Vector | None
    """The weight of each row, which is 0 for one that is left out."""
    vectors: Matrix | None = None

    def cost(self, width: int) -> Cost:
        rows, facts = max(2**20 // width, 768), 64 * self.preprocessor.width_in
        per_row = 24 * width + 4096
        if self.vectors is not None:
            loadings = 8 * self.preprocessor.width * self.vectors.shape[1]
            return Cost(width, per_row, rows, 2**22, facts + loadings + self.vectors.nbytes)
        gram, single = 8 * width * width, self.precision == "single"
        return Cost(gram, per_row + 4 * width * single, rows, 2**22 + gram // 2 * single, facts)

    def start(self, width: int, headroom: int) -> "ColumnAccumulator":
        return ColumnAccumulator(self, width)

    @cached_property
    def places(self) -> Indices:
        """Where each input column is among those that are used, or −1."""
        places = np.full(self.preprocessor.width_in, -1)
        places[self.preprocessor.used] = np.arange(self.preprocessor.width)
        return places


class ColumnAccumulator:
    def __init__(self, reduction: ColumnReduction, n: int) -> None:
        self._reduction, self._backend = reduction, Backends(reduction.precision)
        self._kernel = chosen_kernel()
        self._weights = np.ones(n) if reduction.weights is None else reduction.weights
        self._gaps = np.zeros(n, bool)
        self._gram = np.zeros((n, n) if reduction.vectors is None else (0, 0))
        self._facts: list[ColumnFacts] = []
        self._loadings: list[Matrix] = []

    @np.errstate(over="ignore", invalid="ignore", under="ignore")
    def add(self, block: Block) -> None:
        reduction, rows, columns = self._reduction, block.rows, block.row_numbers
        if not (used := reduction.places[columns] >= 0).all():
            rows, columns = rows[used], columns[used]
        codes = None
        if reduction.weights is None and self._kernel is not None and self._kernel.has_tile:
            codes = _codes_of(rows, gaps_allowed=reduction.preprocessor.missing == "mean")
        if codes is None:
            self._add_values(rows.T, columns)
        else:
            self._add_codes(codes, columns)

    def finish(self) -> ColumnPass:
        self._backend.finish()
        return ColumnPass(tuple(self._facts), self._gaps, self._gram, tuple(self._loadings))

    def _add_values(self, raw: Array, columns: Indices) -> None:
        reduction, weights = self._reduction, self._weights
        raw, columns, fill = self._with_values(raw, columns)
        if not len(columns):
            return
        values = self._prepared(raw, columns, fill)
        found = centre(values if reduction.method.center else values.copy(), weights)
        moments = ColumnMoments(float(weights.sum()), *found, int(np.count_nonzero(weights)))
        self._standardize(values, ColumnFacts(columns, moments, fill))
        if reduction.weights is not None:
            values *= np.sqrt(weights)[:, None]
        if reduction.vectors is not None:
            self._loadings.append(values.T @ reduction.vectors)
        else:
            shift, sums = np.zeros((2, 1, len(weights)))
            self._backend.add([self._gram], Batch(values.T, shift, None, None, sums))

    def _add_codes(self, codes: Array, columns: Indices) -> None:
        """Take only the four values of each column through the steps, and never its rows."""
        reduction, n = self._reduction, codes.shape[1]
        counts = np.array([(codes == code).sum(axis=1, dtype=np.uint32) for code in range(_GAP)])
        if not (there := counts.any(axis=0)).all():
            codes, columns, counts = codes[there], columns[there], counts[:, there]
        if not len(columns):
            return
        called = counts.sum(axis=0)
        fill, counts = np.arange(_GAP) @ counts / called, np.vstack([counts, n - called])
        raw = np.vstack([np.indices((_GAP, len(columns)))[0], fill])
        levels = self._prepared(raw, columns, fill)
        origin = levels[counts.argmax(axis=0), np.arange(len(columns))]
        offset = (counts * (levels - origin)).sum(axis=0) / n
        centred = levels - origin - offset
        squares = (counts * centred**2).sum(axis=0)
        moments = ColumnMoments(float(n), *recentred(origin, offset), squares, n)
        levels = centred if reduction.method.center else levels
        self._standardize(levels, ColumnFacts(columns, moments, fill))
        assert self._kernel is not None
        if reduction.vectors is None:
            self._kernel.multiply_coded(self._gram, codes, levels.T)
        else:
            self._loadings.append(self._kernel.project_coded(codes, levels.T, reduction.vectors))

    def _standardize(self, values: Matrix, facts: ColumnFacts) -> None:
        """Keep the facts of some columns, and scale their values in place as the method asks."""
        self._facts.append(facts)
        factors = Standardizer(self._reduction.method, facts.moments).centring.factors
        if factors is not None:
            values *= factors

    def _with_values(self, raw: Array, columns: Indices) -> tuple[Array, Indices, Vector]:
        """Return the columns that have some value, their numbers, and what fills their gaps."""
        whole = self._reduction.preprocessor
        fill = np.zeros(len(columns))
        if whole.missing == "mean" or np.ma.is_masked(raw) or not all_finite(np.ma.getdata(raw)):
            means = NanMeans.of(raw, self._weights)
            there = means.counts > 0
            raw = raw if there.all() else raw[:, there]
            columns, fill = columns[there], means.means()[there]
            if whole.missing == "drop":
                # These rows get no weight in the next pass. Until then any value serves.
                self._gaps |= gaps_in(raw).any(axis=1)
                fill[:] = 0
        return raw, columns, fill

    def _prepared(self, raw: Array, columns: Indices, fill: Vector) -> Matrix:
        whole, places = self._reduction.preprocessor, self._reduction.places
        steps = whole.prepare and Prepare(log1p=whole.prepare.log1p, scale=whole.prepare.scale)
        some = Preprocessor((len(columns),), None, whole.missing, steps, fill=fill)
        try:
            values = some.begin(raw, {})[0]
        except BadValue as bad:
            raise replace(bad, column=int(columns[bad.column or 0])) from None
        values = values.astype(np.float64, copy=np.may_share_memory(values, raw))
        return whole.finish(values, {}, places[columns])


def _codes_of(rows: Array, gaps_allowed: bool) -> Array | None:
    """Return a byte for each value, if all are 0, 1, 2 or gaps, as genotypes and flags are."""
    # One row shows at little cost that most other data is not.
    for part in (rows[:1], rows):
        values = np.ma.getdata(part)
        gaps = np.ma.getmaskarray(part) | (values != values)
        codes = values.astype(np.uint8)
        if not ((codes == values) & (codes < _GAP) | gaps).all():
            return None
    if not gaps_allowed and gaps.any():
        return None
    return np.ascontiguousarray((codes | gaps * np.uint8(_GAP)) & _GAP)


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
            self._sizes.append(_ENTRY_BYTES * np.diff(block.rows.indptr).astype(np.intp))

    def finish(self) -> RowIndex:
        return RowIndex(self._moments.finish(), *map(np.concatenate, (self._numbers, self._sizes)))


@record("band")
class RowRange:
    """Some rows, as a dense matrix or the three arrays of a CSR one, and their weights."""

    arrays: tuple[Array, ...]
    weights: Vector

    @classmethod
    def of(cls, rows: Any, weights: Vector) -> "RowRange":
        is_dense = not is_sparse(rows)
        return cls((rows,) if is_dense else (rows.data, rows.indices, rows.indptr), weights)

    @classmethod
    def joined(cls, ranges: tuple["RowRange", ...], width: int) -> "RowRange":
        parts = [part.rows(width) for part in ranges]
        weights = np.concatenate([part.weights for part in ranges])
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
    """The products of later rows with the range that was held, and the rows of the next."""

    products: tuple[Matrix, ...]
    gathered: tuple[RowRange, ...]

    def __add__(self, other: "RowProducts") -> "RowProducts":
        return RowProducts(self.products + other.products, self.gathered + other.gathered)


@record("band-job")
class RowProductsReduction:
    """Multiplies the rows numbered from `first` on by `held`, and gathers those up to `last`."""

    centring: Centring
    entries: int | None
    held: RowRange | None
    first: int
    last: int
    range_rows: int
    reserved: int
    """The memory that both ranges, the products and the matrix they go into take."""

    def cost(self, width: int) -> Cost:
        per_row = (28 if self.entries else 16) * self.range_rows
        strip = STRIP_BYTES * self.range_rows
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
        ends = reduction.first, reduction.last + 1
        low, high = np.searchsorted(block.row_numbers, ends).tolist()
        weights = np.ones(len(block)) if block.weights is None else block.weights
        if low < high:
            gathered = RowRange.of(block.rows[low:high].copy(), weights[low:high].copy())
            self._found += RowProducts((), (gathered,))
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
            row_bytes = _ENTRY_BYTES * self._entries if self._entries else 8 * width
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
        moments, order = first.moments(scan)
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
            raise InputError(NO_VALUES.format(self._data.rows.name))
        return found

    def _fits_by_rows(self, k: int) -> bool:
        rows = self._data.rows
        size = _FEWEST_ROWS * 8 * (8 * (self._entries or 0) or rows.width)
        nothing = Centring(np.empty(0), np.empty(0))
        vectors = np.broadcast_to(0.0, (self._n, k))
        last = LoadingsReduction(nothing, self._entries, vectors, np.empty(0, np.intp))
        products = self._range_reduction(nothing, min(_FEWEST_ROWS, self._n), size)
        return self._scan.planned(products).fits() and self._scan.planned(last).fits(
            self._solve_bytes(k)
        )

    def _range_reduction(self, centring: Centring, rows: int, size: int) -> RowProductsReduction:
        """Return the reduction, as yet without rows, for ranges of this many rows and bytes."""
        # Each task centres a sparse range for itself.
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
            reduction = self._range_reduction(centring, rows, size)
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
            joined = RowRange.joined(found.gathered, width)
            del found
            held, before = joined.centred(centring), slice(low, high)
            upper[before, before] = held.inner(held)
            reduction = replace(reduction, held=joined)
            del joined, held
        return upper

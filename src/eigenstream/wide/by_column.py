"""The two passes that make ZZᵀ, and then ZᵀU, from blocks of whole columns.

Everything that a `Preprocessor` does, short of scaling rows and regressing, needs only one column
at a time. So do centring and standardising, which therefore take no pass of their own.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from eigenstream.blocks import Array, Block, Indices, Matrix, Vector
from eigenstream.methods.pca import PcaMethod
from eigenstream.moments.column_moments import ColumnMoments, centre
from eigenstream.moments.means import recentred
from eigenstream.moments.reduction import Cost
from eigenstream.prepare.faults import BadValue
from eigenstream.prepare.gaps import all_finite, gaps_in
from eigenstream.prepare.nan_means import NanMeans
from eigenstream.prepare.preprocessor import Preprocessor
from eigenstream.prepare.steps import Prepare
from eigenstream.products.base import Backends
from eigenstream.products.batch import Batch
from eigenstream.products.native import chosen_kernel
from eigenstream.records import record
from eigenstream.wide.standardizer import Standardizer

_GAP = 3
"""The code of a missing value. The others stand for themselves."""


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

    def frozen(self, preprocessor: Preprocessor) -> tuple[Preprocessor, ColumnMoments, Indices]:
        """Return the frozen preprocessor, and the moments and place of its columns."""
        columns = np.concatenate([part.columns for part in self.facts])
        preprocessor = preprocessor.without(np.setdiff1d(preprocessor.used, columns))
        if preprocessor.missing == "mean":
            fill = np.zeros(preprocessor.width_in)
            fill[columns] = np.concatenate([part.fill for part in self.facts])
            preprocessor = replace(preprocessor, fill=fill)
        order, parts = (
            np.searchsorted(columns, preprocessor.used),
            [part.moments for part in self.facts],
        )
        vectors: dict[str, Any] = {
            name: np.concatenate([getattr(moments, name) for moments in parts])[order]
            for name in ("origin", "offset", "squares")
        }
        return preprocessor, replace(parts[0], **vectors), order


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
        self._gaps, self._gram = (
            np.zeros(n, bool),
            np.zeros((n if reduction.vectors is None else 0,) * 2),
        )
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

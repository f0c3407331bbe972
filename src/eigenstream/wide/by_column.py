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
from eigenstream.moments.reduction import Cost
from eigenstream.prepare.faults import BadValue
from eigenstream.prepare.gaps import all_finite, gaps_in
from eigenstream.prepare.nan_means import NanMeans
from eigenstream.prepare.preprocessor import Preprocessor
from eigenstream.prepare.steps import Prepare
from eigenstream.products.blas import add_gram
from eigenstream.products.dense import Buffers
from eigenstream.records import record
from eigenstream.wide.standardizer import Standardizer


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
        rows, facts = max(2**20 // width, 256), 64 * self.preprocessor.width_in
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
        self._reduction, self._buffers = reduction, Buffers()
        self._weights = np.ones(n) if reduction.weights is None else reduction.weights
        self._gaps, self._gram = (
            np.zeros(n, bool),
            np.zeros((n if reduction.vectors is None else 0,) * 2),
        )
        self._facts: list[ColumnFacts] = []
        self._loadings: list[Matrix] = []

    @np.errstate(over="ignore", invalid="ignore", under="ignore")
    def add(self, block: Block) -> None:
        reduction = self._reduction
        columns, values, fill = self._clean(block.rows.T, block.row_numbers)
        if not len(columns):
            return
        weights = self._weights
        found = centre(values if reduction.method.center else values.copy(), weights)
        moments = ColumnMoments(float(weights.sum()), *found, int(np.count_nonzero(weights)))
        self._facts.append(ColumnFacts(columns, moments, fill))
        if (factors := Standardizer(reduction.method, moments).centring.factors) is not None:
            values *= factors
        if reduction.weights is not None:
            values *= np.sqrt(weights)[:, None]
        centred = values.T
        if reduction.vectors is not None:
            self._loadings.append(centred @ reduction.vectors)
        elif reduction.precision == "single":
            shift, groups = np.zeros((1, len(values))), np.zeros(len(centred), np.intp)
            self._buffers.single(self._gram, centred, shift, groups, None)
        else:
            add_gram(self._gram, centred)

    def finish(self) -> ColumnPass:
        return ColumnPass(tuple(self._facts), self._gaps, self._gram, tuple(self._loadings))

    def _clean(self, raw: Array, columns: Indices) -> tuple[Indices, Array, Vector]:
        """Return the columns that count, their prepared values, and what fills missing ones."""
        whole, places = self._reduction.preprocessor, self._reduction.places
        if not (used := places[columns] >= 0).all():
            raw, columns = raw[:, used], columns[used]
        fill = np.zeros(len(columns))
        if whole.missing == "mean" or np.ma.is_masked(raw) or not all_finite(np.ma.getdata(raw)):
            means = NanMeans.of(raw, self._weights)
            there = means.counts > 0
            raw, columns, fill = raw[:, there], columns[there], means.means()[there]
            if whole.missing == "drop":
                # These rows get no weight in the next pass. Until then any value serves.
                self._gaps |= gaps_in(raw).any(axis=1)
                fill[:] = 0
        if not len(columns):
            return columns, raw, fill
        steps = whole.prepare and Prepare(log1p=whole.prepare.log1p, scale=whole.prepare.scale)
        some = Preprocessor((len(columns),), None, whole.missing, steps, fill=fill)
        try:
            values = some.begin(raw, {})[0]
        except BadValue as bad:
            raise replace(bad, column=int(columns[bad.column or 0])) from None
        values = values.astype(np.float64, copy=np.may_share_memory(values, raw))
        return columns, whole.finish(values, {}, places[columns]), fill

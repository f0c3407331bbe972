"""`missing="pairwise"`: sums in which each pair of columns has the rows that have both.

They are `Sums` with a weight and two means for every pair, and merge by Chan's update, entry by
entry. Rows without gaps give plain sums, which turn into these only when the two are added.
"""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, NoReturn

import numpy as np

from eigenstream.blocks import Array, Block, Indices, Matrix, Vector, is_sparse
from eigenstream.errors import InputError
from eigenstream.moments.accumulator import SumsReduction
from eigenstream.moments.device_sums import GROWTH
from eigenstream.moments.means import Mean, merged, ratio, recentred
from eigenstream.moments.reduction import Cost
from eigenstream.moments.scatter import FullScatter
from eigenstream.moments.sums import Sums
from eigenstream.products.base import Backends
from eigenstream.products.batch import Batch
from eigenstream.products.blas import mirror
from eigenstream.products.masks import Mask
from eigenstream.records import record


@record("pairs")
class Pairs:
    """At (j, k), of the rows that have both columns."""

    counts: Matrix
    offsets: Matrix
    """The mean of column j, less its origin."""
    freedom: Matrix | None = None
    """As in `Weighted`."""

    @property
    def degrees_of_freedom(self) -> Matrix:
        return self.counts - 1 if self.freedom is None else self.freedom


@record("pairwise-sums")
class PairwiseSums(Sums):
    """Its `scatter` is taken about each pair's own means, and its mean is of each column's values.

    As `Sums` it stands for complete rows of the same weight, with the pairwise covariance.
    """

    pairs: Pairs = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        shapes = {part.shape for part in vars(self.pairs).values() if part is not None}
        if self.classes is not None or shapes != {(self.width, self.width)}:
            raise ValueError("the pairs do not fit the sums")
        super().__post_init__()

    @classmethod
    def of(cls, sums: Sums) -> "PairwiseSums":
        """Return sums in this form."""
        if isinstance(sums, PairwiseSums):
            return sums
        if sums.classes is not None:
            raise InputError("Pairwise moments have no labels. Accumulate both without them.")
        parts = sums.count, sums.offsets.T, sums.freedom
        spread: Any = (it if it is None else np.broadcast_to(it, (sums.width,) * 2) for it in parts)
        own: Any = {field.name: getattr(sums, field.name) for field in fields(sums)}
        return cls(**own | {"scatter": FullScatter(sums.within)}, pairs=Pairs(*spread))

    @property
    def empty(self) -> Array:
        """Which columns have no value."""
        return self.pairs.counts.diagonal() == 0

    @property
    def within(self) -> Matrix:
        return self.total()

    def squares(self) -> Vector:
        counts, freedom = self.pairs.counts.diagonal(), self.pairs.freedom
        own = counts - 1 if freedom is None else freedom.diagonal()
        return ratio(self.scatter.diagonal(), own) * self.degrees_of_freedom

    def total(self) -> Matrix:
        self.require_pairs(range(self.width))
        total = self.scatter.matrix() / self.pairs.degrees_of_freedom
        total *= self.degrees_of_freedom
        return total

    def require_pairs(self, names: Sequence[object]) -> None:
        """Refuse columns that have no covariance."""
        pairs = self.pairs
        least = 1e-6 if pairs.freedom is None else np.maximum(1e-12 * pairs.counts, 1e-290)
        if not (few := pairs.degrees_of_freedom <= least).any():
            return
        if (alone := few.diagonal()).any():
            name = names[int(alone.argmax())]
            what, count = f"Column {name!r} has fewer than two values", alone.sum()
        else:
            first, second = (names[j] for j in divmod(int(few.argmax()), self.width))
            what = f"Columns {first!r} and {second!r} share fewer than two rows"
            count = few.sum() // 2
        others = f", and so it is with {count - 1:,} more" if count > 1 else ""
        raise InputError(
            f"{what}{others}. That gives no covariance. Add more rows, leave such columns out "
            'with select (--select), or fit with missing="em".'
        )

    def select(self, columns: Indices) -> "PairwiseSums":
        at = np.ix_(columns, columns)
        pairs: Any = (it if it is None else it[at] for it in vars(self.pairs).values())
        means = {"origins": self.origins[:, columns], "offsets": self.offsets[:, columns]}
        return replace(self, **means, scatter=self.scatter.select(columns), pairs=Pairs(*pairs))  # type: ignore[arg-type]

    def scaled(self, factor: float) -> Sums:
        if factor == 1:
            return self
        actual, own = self.decay(factor)[0], self.pairs
        pairs = Pairs(
            own.counts * actual, own.offsets, np.maximum(own.degrees_of_freedom, 0) * actual
        )
        return Sums.scaled(replace(self, pairs=pairs), factor)

    @np.errstate(over="ignore", invalid="ignore")
    def __add__(self, other: Sums) -> Sums:
        if not other.rows:
            return self
        other = PairwiseSums.of(other)
        mean, a, b = merged(self._columns, other._columns)[0], self.pairs, other.pairs
        counts, offsets = a.counts + b.counts, self._offsets_from(mean.origin)
        apart, shares = other._offsets_from(mean.origin), ratio(b.counts, counts)
        apart -= offsets
        offsets += apart * shares
        freedom = None
        if a.freedom is not None or b.freedom is not None:
            freedom = ratio(a.counts, counts) * a.degrees_of_freedom
            freedom += shares * (b.degrees_of_freedom + 2 * a.counts)
        # Entry (j, k) has two means, one of each column, so its δ² is their product.
        scatter = np.multiply(shares, a.counts, out=shares)
        scatter *= apart * apart.T
        scatter += self.scatter.matrix()
        scatter += other.scatter.matrix()
        return PairwiseSums(
            None,
            self.counts + other.counts,
            mean.origin[None],
            mean.offset[None],
            FullScatter(scatter),
            None,
            self.rows + other.rows,
            self.freedom_with(other),
            windowed=self.windowed or other.windowed,
            pairs=Pairs(counts, offsets, freedom),
        )

    def __radd__(self, other: Sums) -> Sums:
        return self + other

    def __sub__(self, other: Sums) -> NoReturn:
        raise InputError(
            "Pairwise moments of rows with gaps cannot be subtracted. Accumulate the rows that "
            "should stay, or add up their parts, as from by=."
        )

    __rsub__ = __sub__

    @property
    def _columns(self) -> Mean:
        return Mean(self.pairs.counts.diagonal(), self.origins[0], self.offsets[0])

    def _offsets_from(self, origin: Vector) -> Matrix:
        offsets = self.pairs.offsets + (self.origins[0] - origin)[:, None]
        offsets *= self.pairs.counts > 0
        return offsets


@record("pairwise-sums-job")
class PairwiseReduction(SumsReduction):
    """The pass that makes `PairwiseSums`, or plain ones if it meets no gap."""

    def cost(self, width: int) -> Cost:
        plain, matrix = SumsReduction(precision=self.precision).cost(width), 8 * width * width
        return Cost(
            plain.summary + 3 * matrix, plain.per_row + 48 * width, plain.block_rows, 11 * matrix
        )

    def start(self, width: int, headroom: int) -> Any:
        return PairwiseAccumulator(SumsReduction(precision=self.precision), width, headroom)


class PairwiseAccumulator:
    """Blocks with gaps are summed about a shift, which moves as in `SumsAccumulator`."""

    def __init__(self, plain: SumsReduction, width: int, headroom: int) -> None:
        self._complete, self._precision = plain.start(width, headroom), plain.precision
        self._decayed = 0.0
        """Σwf² of the complete blocks, under a half-life."""
        self._done = plain.empty(width)
        self._run: _Run | None = None
        self._counts, self._limits, self._means = np.zeros((3, width))

    @np.errstate(over="ignore", invalid="ignore", under="ignore")
    def add(self, block: Block) -> None:
        rows, weights = block.rows, block.weights
        if (
            is_sparse(rows)
            or rows.dtype.kind in "biu"
            or not (gaps := np.isnan(rows, order="C")).any()
        ):
            self._complete.add(block)
            if weights is not None and block.decay is not None:
                self._decayed += float(weights @ block.decay)
            return
        counts = (
            len(rows) - gaps.sum(axis=0, dtype=np.int32) if weights is None else weights @ ~gaps
        )
        if self._run is None or (self._counts + counts > self._limits).any():
            self._end_run()
            shares = np.ones(len(rows)) if weights is None else weights
            total = shares @ np.where(gaps, 0, rows) + self._counts * self._means
            self._run = _Run(ratio(total, self._counts + counts), self._precision)
            self._limits = GROWTH * (self._counts + counts)
        self._counts = self._counts + counts
        self._run.add(block, Mask(gaps))

    def finish(self) -> Sums:
        self._end_run()
        complete = self._complete.finish()
        if self._decayed:
            complete = complete.with_freedom(complete.count - self._decayed / complete.count)
        return self._done + complete if self._done.rows else complete

    def _end_run(self) -> None:
        if self._run is not None:
            part, self._run = self._run.finish(), None
            self._done = self._done + part
            self._means = self._done.origins[0]


class _Run:
    """With y = x − shift, or 0 in a gap, and m = 1 where there is a value: Σyyᵀ, Σmyᵀ and Σmmᵀ."""

    def __init__(self, shift: Vector, precision: str) -> None:
        self._shift, d = shift, len(shift)
        self._gram, self._sums, self._counts = (np.zeros((d, d)) for _ in range(3))
        self._decayed: Matrix | None = None
        self._values, self._masks = Backends(precision), Backends("double")
        self._rows, self._weight = 0, 0.0

    def add(self, block: Block, gaps: Mask) -> None:
        values, weights = np.subtract(block.rows, self._shift, order="C"), block.weights
        values.ravel()[gaps.places] = 0
        there = ~gaps.flags
        sums = _add_gram(self._values, self._gram, values, weights)
        _add_gram(self._masks, self._counts, there.view(np.int8), weights)
        if weights is None:
            self._sums += sums
            self._sums -= Mask(np.ascontiguousarray(gaps.flags.T)).times(values)
        else:
            # A difference would lose the pairs whose rows weigh next to nothing.
            self._sums += (there.T * weights) @ values
            if block.decay is not None:
                if self._decayed is None:
                    self._decayed = np.zeros(self._gram.shape)
                _add_gram(self._masks, self._decayed, there.view(np.int8), weights * block.decay)
        self._rows += len(block)
        self._weight += len(block) if weights is None else float(weights.sum())

    @np.errstate(over="ignore", invalid="ignore")
    def finish(self) -> PairwiseSums:
        self._values.finish()
        self._masks.finish()
        counts, scatter = mirror(self._counts), self._gram
        offsets = np.ascontiguousarray(ratio(self._sums, counts).T)
        scatter -= self._sums * offsets
        np.fill_diagonal(scatter, np.maximum(scatter.diagonal(), 0))
        freedom = None if self._decayed is None else counts - ratio(mirror(self._decayed), counts)
        origin, offset = recentred(self._shift, offsets.diagonal())
        offsets += (self._shift - origin)[:, None]
        means = np.array([float(self._weight)]), origin[None], offset[None]
        pairs = Pairs(counts, offsets, freedom)
        return PairwiseSums(
            None, *means, FullScatter(mirror(scatter)), None, self._rows, pairs=pairs
        )


def _add_gram(backend: Backends, upper: Matrix, rows: Array, weights: Vector | None) -> Vector:
    """Add Σ wxxᵀ to a matrix, and return Σ wx."""
    shifts, sums = np.zeros((2, 1, rows.shape[1]))
    backend.add([upper], Batch(rows, shifts, None, weights, sums))
    return sums[0]

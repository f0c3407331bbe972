"""Frequent Directions: a few rows B whose BᵀB falls short of the scatter by a known amount.

When B passes 2ℓ rows it is cut to its ℓ leading directions. If δ is the next squared singular
value, no direction loses more than δ, and the cut takes at least ℓδ off ‖B‖². Those two facts give
Σδ ≤ Σ_{i>k} λ_i/(ℓ−k) for every k < ℓ (Ghashami, Liberty, Phillips and Woodruff). The original
takes δ off every direction. Here only what the discarded ones leave of ℓδ is taken, and from the
weakest first, which keeps the bound and spares the leading directions.
"""

from dataclasses import replace

import numpy as np

from eigenstream.blocks import Block, Indices, Matrix, Vector, is_sparse
from eigenstream.errors import InputError
from eigenstream.moments.centring import Centred, centring_cost, strips
from eigenstream.moments.column_moments import ColumnMoments
from eigenstream.moments.reduction import Cost
from eigenstream.moments.scatter import on_own_axes
from eigenstream.moments.sums import OVERFLOW
from eigenstream.records import record

# A sparse block is cut together with the sketch, as it is. More rows would cost more in `eigh`.
_SPARSE_ROWS = 384


@record("sketch")
class Sketch:
    """Rows B, in parts, for which 0 ⪯ S_t − BᵀB ⪯ diag(`lost`)."""

    size: int
    """ℓ."""
    standardize: bool
    """Directions are ranked with each column scaled by its deviation so far."""
    moments: ColumnMoments
    parts: tuple[Matrix, ...]
    lost: Vector

    def __post_init__(self) -> None:
        shapes = {part.shape[1:] for part in self.parts} | {self.lost.shape}
        if shapes != {self.moments.squares.shape}:
            raise ValueError("the parts of the sketch do not fit each other")

    @classmethod
    def empty(cls, size: int, standardize: bool, width: int) -> "Sketch":
        return cls(size, standardize, ColumnMoments.empty(width), (), np.zeros(width))

    @property
    def count(self) -> float:
        return self.moments.count

    @property
    def width(self) -> int:
        return len(self.lost)

    @property
    def rows(self) -> int:
        return self.moments.rows

    def emptied(self) -> "Sketch":
        return Sketch.empty(self.size, self.standardize, self.width)

    def with_freedom(self, freedom: float) -> "Sketch":
        return replace(self, moments=replace(self.moments, freedom=freedom))

    def for_storage(self) -> "Sketch":
        """Return the sketch as a file or a pickle holds it. Its latest parts are centred rows."""
        return replace(self, parts=(on_own_axes(np.vstack(self.parts)),)) if self.parts else self

    def __add__(self, other: "Sketch") -> "Sketch":
        if not self.moments.rows or not other.moments.rows:
            return self if self.moments.rows else other
        if self.standardize != other.standardize:
            raise InputError(
                "One sketch was made with standardize=True and the other without, so they kept "
                "different directions. Fit both with the same setting."
            )
        parts = (*self.parts, *other.parts, self.moments.link(other.moments)[None])
        size, moments = min(self.size, other.size), self.moments + other.moments
        return Sketch(size, self.standardize, moments, parts, self.lost + other.lost)._within_size()

    @np.errstate(over="ignore", invalid="ignore")
    def with_block(self, block: Block) -> "Sketch":
        """Return the sketch after some more rows."""
        own = ColumnMoments.of(block.rows, block.weights)
        link = (self.moments.link(own)[None],) if self.moments.rows else ()
        grown = replace(self, moments=self.moments + own, parts=self.parts + link)
        if len(block) == 1:
            return grown._within_size()
        if not is_sparse(block.rows) or len(block) < self.size:
            rows = own.centring().apply(block.rows, block.weights)
            return replace(grown, parts=(*grown.parts, rows))._within_size()
        centring = own.centring().scaled(grown._factors())
        return grown._cut(Centred(block.rows, block.weights, centring))

    def select(self, columns: Indices) -> "Sketch":
        """Return the sketch with its columns in another order."""
        moments, parts = self.moments.select(columns), tuple(it[:, columns] for it in self.parts)
        return replace(self, moments=moments, parts=parts, lost=self.lost[columns])

    def scaled(self, factor: float) -> "Sketch":
        """Return the sketch of the same rows with their weights times `factor`."""
        factor = self.moments.decay(factor)[0] if self.moments.rows else 1.0
        parts = tuple(part * np.sqrt(factor) for part in self.parts)
        return replace(
            self, moments=self.moments.scaled(factor), parts=parts, lost=self.lost * factor
        )

    def _within_size(self) -> "Sketch":
        return self._cut() if sum(map(len, self.parts)) > 2 * self.size else self

    def _factors(self) -> Vector | None:
        squares = self.moments.squares
        return 1 / np.sqrt(np.where(squares > 0, squares, 1)) if self.standardize else None

    def _cut(self, sparse: Centred | None = None) -> "Sketch":
        """Return the sketch of ℓ rows that stands for the parts and a scaled sparse block."""
        factors, width = self._factors(), len(self.lost)
        gram = gram_of(self.parts, factors)
        if sparse is not None:
            scaled = (part if factors is None else part * factors for part in self.parts)
            across = np.hstack(
                [np.empty((len(sparse), 0)), *(sparse.times(item.T) for item in scaled)]
            )
            gram = np.block([[gram, across.T], [across, sparse.inner(sparse)]])
        mix, step = _shrinking(gram, self.size)
        rows = mixed(mix, self.parts, width)
        if sparse is not None:
            more = np.zeros((width, len(mix)))
            sparse.add_transposed_times(mix[:, -len(sparse) :].T, more)
            rows += more.T if factors is None else more.T / factors
        lost = self.lost + step * (self.moments.squares if self.standardize else 1)
        return replace(self, parts=(rows,), lost=lost)


def _shrinking(gram: Matrix, size: int) -> tuple[Matrix, float]:
    """Return the matrix that turns rows with these inner products into `size` rows, and δ."""
    values, vectors = np.linalg.eigh(gram)
    values, vectors = np.maximum(values[::-1], 0), vectors.T[::-1]
    kept, discarded = values[:size], values[size:]
    step = float(discarded.max(initial=0))
    owed = size * step - discarded.sum()
    taken = np.clip(owed - step * np.arange(len(kept))[::-1], 0, step)
    shares = np.divide(kept - taken, kept, out=np.zeros_like(kept), where=kept > 0)
    return vectors[:size] * np.sqrt(shares)[:, None], step


@np.errstate(over="ignore", invalid="ignore")
def gram_of(parts: tuple[Matrix, ...], factors: Vector | None) -> Matrix:
    """Return the inner products of the parts' rows, with their columns times `factors`."""
    count = sum(map(len, parts))
    gram = np.zeros((count, count))
    for columns in strips(count, parts[0].shape[1] if parts else 0):
        strip = np.vstack([part[:, columns] for part in parts])
        if factors is not None:
            strip *= factors[columns]
        gram += strip @ strip.T
    if not np.isfinite(gram.trace()):
        raise InputError(OVERFLOW)
    return gram


def mixed(mix: Matrix, parts: tuple[Matrix, ...], width: int) -> Matrix:
    """Return the first columns of `mix` times the parts' rows, without joining the parts whole."""
    count, rows = sum(map(len, parts)), np.zeros((len(mix), width))
    mix = np.ascontiguousarray(mix[:, :count])
    for columns in strips(count, width if parts else 0):
        rows[:, columns] = mix @ np.vstack([part[:, columns] for part in parts])
    return rows


@record("sketch-job")
class SketchReduction:
    """The pass that makes a `Sketch`."""

    size: int
    standardize: bool
    entries: int | None
    reserved: int = 0
    """The memory that the sketch of earlier rows takes."""

    def cost(self, width: int) -> Cost:
        row, most = 8 * width, self.size - 1
        scratch = self.size * row
        if self.entries:
            most, scratch = max(_SPARSE_ROWS, self.size), 4 * scratch
        scratch += 40 * (2 * self.size + most) ** 2
        summary, each = (2 * self.size + 4) * row, 0 if self.entries else row
        cost = centring_cost(width, self.entries, summary, each, scratch, self.reserved)
        return replace(cost, block_rows=most)

    def start(self, width: int, headroom: int) -> "SketchAccumulator":
        return SketchAccumulator(Sketch.empty(self.size, self.standardize, width))


class SketchAccumulator:
    def __init__(self, sketch: Sketch) -> None:
        self._sketch = sketch

    def add(self, block: Block) -> None:
        self._sketch = self._sketch.with_block(block)

    def finish(self) -> Sketch:
        return self._sketch

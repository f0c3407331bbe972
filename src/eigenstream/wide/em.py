"""`missing="em"`: probabilistic PCA of rows with gaps, by expectation and maximisation.

A round is one pass. It fills the gaps from the model so far, and multiplies the expected covariance
by a thin basis, from which come the next model and the next basis. So no d×d or n×n matrix is held.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy.linalg

from eigenstream.blocks import EPSILON, Block, Matrix, Vector, dense
from eigenstream.engine.plan import SolveCost
from eigenstream.engine.scan import Scan
from eigenstream.errors import InputError, warn
from eigenstream.methods.eigen import above_rounding, is_constant, padded
from eigenstream.methods.filling import GappedRows, expectation, usable_noise
from eigenstream.methods.gap_systems import GapSystems, shared_values, system_values
from eigenstream.methods.pca import Eigenpairs, PcaMethod
from eigenstream.methods.principal_axes import PrincipalAxes
from eigenstream.moments.column_moments import ColumnMoments
from eigenstream.moments.reduction import Cost
from eigenstream.moments.sums import OVERFLOW
from eigenstream.moments.weight import Weight
from eigenstream.products.blas_threads import blas_threads
from eigenstream.records import record
from eigenstream.wide.standardizer import FEWER_COMPONENTS, count_for

MOST_ROUNDS = 100
TOLERANCE = 1e-3
"""The share of itself by which a variance may yet move, going by how its changes shrink."""


@record("em-sums")
class FilledSums:
    """Sums over the filled rows z, which are centred on the model's mean and scaled."""

    count: float
    sums: Vector
    squares: Vector
    product: Matrix
    """Σ wzzᵀ times the basis."""
    inverses: Matrix
    """Σ wK⁻¹, of the systems that filled them."""

    def __add__(self, other: "FilledSums") -> "FilledSums":
        parts = zip(vars(self).values(), vars(other).values(), strict=True)
        return FilledSums(*(ours + theirs for ours, theirs in parts))


@record("em-round-job")
class Round:
    """The model so far, and the pass that fills the rows from it."""

    mean: Vector
    scale: Vector | None
    basis: Matrix
    """d×b and orthonormal. Its first columns are the components."""
    variances: Vector
    noise: float

    def cost(self, width: int) -> Cost:
        k, thickness = len(self.variances), self.basis.shape[1]
        summary = 8 * width * (thickness + 2)
        per_row = 8 * (5 * width + system_values(k) + 2 * thickness)
        shared = 2 * summary + 8 * shared_values(k, width)
        return Cost(summary, per_row, min(max(2**19 // width, 64), 2048), summary, shared)

    def start(self, width: int, headroom: int) -> "RoundAccumulator":
        return RoundAccumulator(self)

    @cached_property
    def systems(self) -> GapSystems:
        return expectation(self.basis.T[: len(self.variances)], self.variances, self.noise)


class RoundAccumulator:
    def __init__(self, model: Round) -> None:
        self._model, k = model, len(model.systems.matrix)
        self._count, self._inverses = 0.0, np.zeros((k, k))
        self._sums, self._squares = np.zeros((2, len(model.mean)))
        self._product = np.zeros(model.basis.shape)

    @np.errstate(over="ignore", invalid="ignore")
    def add(self, block: Block) -> None:
        model, rows = self._model, dense(block.rows)
        weights = np.ones(len(block)) if block.weights is None else block.weights
        centred = GappedRows.of(rows, model.mean, model.scale)
        # A row with no value says nothing, and would only slow the rounds.
        if not (some := centred.gaps.counts < rows.shape[1]).all():
            return self.add(Block(rows[some], None, weights[some])) if some.any() else None
        values = centred.values
        if len(model.systems.matrix):
            values.ravel()[centred.gaps.places], solved = centred.solve(model.systems, weights)
            self._inverses += solved.inverses
        self._count += float(weights.sum())
        self._sums += weights @ values
        self._product += values.T @ ((values @ model.basis) * weights[:, None])
        self._squares += weights @ np.square(values, out=values)

    def finish(self) -> FilledSums:
        return FilledSums(self._count, self._sums, self._squares, self._product, self._inverses)


def solve_by_em(scan: Scan, method: PcaMethod, moments: ColumnMoments) -> PrincipalAxes:
    """Return the solution for rows whose values, where they have any, have these moments."""
    k, width, mean = count_for("em", method), len(moments.squares), moments.origin + moments.offset
    most = method.most_components(moments, moments.rows, width)
    varies = ~is_constant(moments.variances, mean, method.resolution)
    scale = np.where(varies, np.sqrt(moments.variances), 1) if method.standardize else None
    thickness = min(2 * k + 8, width)
    solving = SolveCost(8 * width * (7 * thickness + 4 * k + 16), FEWER_COMPONENTS)
    nothing = Round(
        mean * method.center, scale, np.broadcast_to(0.0, (width, thickness)), np.zeros(k), 0
    )
    scan.planned(nothing).plan(solving)
    with blas_threads(1):
        start = np.random.default_rng(0).standard_normal((width, thickness))
        model = replace(nothing, basis=scipy.linalg.qr(start, mode="economic")[0])
    del start
    changes = np.full(k + 1, np.inf)
    for _ in range(MOST_ROUNDS):
        sums, before = scan.reduce(model, solving), np.append(model.variances, model.noise)
        gaps = np.maximum(sums.count - moments.counts, 0) * varies
        # One thread gives the same bits whatever `workers` is, which a resumed fit needs.
        with blas_threads(1):
            model, diagonal = _next_model(model, sums, gaps, method.center)
        now, earlier = np.append(model.variances, model.noise), changes
        changes = np.abs(now - before)
        if (left := _still_to_move(now, changes, earlier)) <= TOLERANCE:
            break
    else:
        warn(
            f'{scan.data.rows.name}: missing="em" stopped after {MOST_ROUNDS} rounds, before it '
            f"had settled. A variance may yet move by {left:.1%}. Ask for fewer components, or "
            "leave out the columns and rows that are nearly all gaps."
        )
    found = Eigenpairs(model.variances, model.basis.T[: np.count_nonzero(model.variances)])
    centre, deviations = (model.mean, np.zeros(width), scale), np.sqrt(diagonal) * varies
    deviations *= 1 if scale is None else scale
    total, weight = float(diagonal.sum()), Weight(sums.count)
    return method.axes(found, total, weight, most, centre, "double", deviations)


def _still_to_move(values: Vector, changes: Vector, earlier: Vector) -> float:
    """Return the largest share by which a value would yet move, if its changes shrank steadily."""
    rates = np.minimum(changes / np.maximum(earlier, 1e-300), 0.9)
    # Noise that tends to 0 never settles as a share of itself.
    sizes = np.maximum(values, max(1e-7 * values[:-1][values[:-1] > 0].min(initial=np.inf), 1e-300))
    return float((changes * np.maximum(rates / (1 - rates), 1) / sizes).max())


def _next_model(model: Round, sums: FilledSums, gaps: Vector, center: bool) -> tuple[Round, Vector]:
    """Return the model of the expected covariance, and that matrix's diagonal."""
    (weight := Weight(sums.count)).require_variance()
    n, basis, (k, width) = sums.count, model.basis, (len(model.variances), len(gaps))
    step = sums.sums / n * center
    product, squares = sums.product - np.outer(n * step, step @ basis), sums.squares - n * step**2
    if not np.isfinite(squares.sum()):
        raise InputError(OVERFLOW)
    if len(model.systems.matrix):
        noise = usable_noise(model.variances, model.noise, width)
        factor = _posterior_factor(model, sums, gaps)
        product += noise * (gaps[:, None] * basis + factor @ (factor.T @ basis))
        # The trace of that term is known in full. What lies off the span counts as noise.
        shares = gaps * np.square(model.systems.matrix).sum(axis=0)
        trace = np.trace(sums.inverses) - n * len(sums.inverses)
        squares += noise * (gaps + shares * (trace / (shares.sum() or 1)))
    diagonal = np.maximum(squares, 0) / weight.degrees_of_freedom
    values, basis = _nystrom(basis, product)
    variances = above_rounding(padded(values[:k] / weight.degrees_of_freedom, k), width)
    rest = above_rounding(np.array([diagonal.sum(), diagonal.sum() - variances.sum()]), width)[1]
    mean = model.mean + (step if model.scale is None else step * model.scale)
    noise = rest / (width - k) if k < width else 0.0
    return Round(mean, model.scale, basis, variances, noise), diagonal


def _posterior_factor(model: Round, sums: FilledSums, gaps: Vector) -> Matrix:
    """Return an F for which noise·FFᵀ is what the scores' uncertainty adds to the scatter.

    A row adds WₘᵀK⁻¹Wₘ. This is their sum within the span of the components, spread over the
    columns by their gaps. It is exact if all rows have the same gaps.
    """
    matrix, n = model.systems.matrix, sums.count
    spread = matrix.T * (gaps / n)[:, None]
    values, vectors = np.linalg.eigh(hidden := matrix @ spread)
    kept = values > 1e-8
    axes = vectors.compress(kept, axis=1)
    inverse = (axes / values.compress(kept)) @ axes.T
    middle = inverse @ (sums.inverses / n - np.eye(len(matrix)) - hidden) @ inverse
    values, vectors = np.linalg.eigh(middle)
    return spread @ (vectors * np.sqrt(n * np.maximum(values, 0)))


def _nystrom(basis: Matrix, product: Matrix) -> tuple[Vector, Matrix]:
    """Return the eigenpairs of the least matrix with this product, with the vectors as columns."""
    values, vectors = np.linalg.eigh(basis.T @ product)
    real = values > 8 * EPSILON * max(values[-1], 0)
    whitening = vectors * (real / np.sqrt(np.where(real, values, 1)))
    axes, sizes, _ = scipy.linalg.svd(
        product @ whitening, False, overwrite_a=True, check_finite=False
    )
    return sizes**2, np.ascontiguousarray(axes)

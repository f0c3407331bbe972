"""What a fitted regression gives for rows: predictions, and their R²."""

from functools import partial
from typing import Any

import numpy as np

from eigenstream.blocks import Array, Block, Matrix, Rows, Vector, dense
from eigenstream.engine.scan import Scan
from eigenstream.errors import InputError
from eigenstream.fitting import pairs, results
from eigenstream.fitting.fit import Fit
from eigenstream.fitting.settings import Settings
from eigenstream.methods.eigen import is_constant
from eigenstream.methods.pls_regression import PlsFactors
from eigenstream.moments.column_moments import ColumnMoments
from eigenstream.moments.reduction import Cost
from eigenstream.prepare.preprocessor import Preprocessor
from eigenstream.records import record


def predictions(fit: Fit, X: Any) -> Any:
    """Return the predicted y of each row, with NaN for any target that the fit never saw."""
    targets = fit.sides[1]
    columns = range(targets.width_in) if targets.selected is None else targets.selected.tolist()
    names = tuple(targets.feature_names[j] if targets.feature_names else f"y{j}" for j in columns)
    shape = () if len(names) == 1 and not targets.is_matrix else (len(names),)
    function = partial(_predicted, fit.solved, targets, shape)
    on_device = targets.blank is None
    return results.apply(
        fit, X, function, shape, np.float64, names=names, scratch=len(names), on_device=on_device
    )


def _predicted(
    solution: PlsFactors, targets: Preprocessor, shape: tuple[int, ...], rows: Rows
) -> Array:
    values = targets.with_empty_columns(solution.predict(rows))
    return values if shape else values[:, 0]


def score(fit: Fit, X: Any, y: Any, weights: Any) -> float:
    """Return the mean over the targets of R², from one pass."""
    settings = Settings(fit.method.name, {"missing": fit.preprocessor.missing})
    rows = pairs.Inputs(settings, X, y, weights).pairs(fit.sides)
    scan = Scan(rows, pairs.joint(settings, fit.sides), frozen=True)
    found = scan.reduce(ResidualsReduction(fit.solved))
    if found.rows < 2:
        raise InputError("R² needs at least two rows. Give more rows to score.")
    (total, errors), (mean, bias) = (
        np.split(it, 2) for it in (found.squares, found.origin + found.offset)
    )
    errors = errors + found.count * bias**2
    # As in scikit-learn, a constant target scores 1 if it is met, and otherwise 0.
    shares: Vector = 1.0 - is_constant(errors / found.count, mean)
    np.divide(errors, total, out=shares, where=~is_constant(total / found.count, mean))
    return float(1 - shares.mean())


@record("residuals-job")
class ResidualsReduction:
    """From rows of X beside y, the moments of each target and then of each one's residual."""

    solution: PlsFactors

    def cost(self, width: int) -> Cost:
        per_row = 8 * (2 * width + 6 * len(self.solution.y.origin))
        return Cost(summary=48 * width, per_row=per_row, block_rows=max(2**23 // per_row, 64))

    def start(self, width: int, headroom: int) -> "ResidualsAccumulator":
        return ResidualsAccumulator(self.solution)


class ResidualsAccumulator:
    def __init__(self, solution: PlsFactors) -> None:
        self._solution, self._moments = solution, ColumnMoments.empty(2 * len(solution.y.origin))

    def add(self, block: Block) -> None:
        split = len(self._solution.origin)
        y: Matrix = dense(block.rows[:, split:])
        both = np.hstack([y, y - self._solution.predict(block.rows[:, :split])])
        self._moments += ColumnMoments.of(both, block.weights)

    def finish(self) -> ColumnMoments:
        return self._moments

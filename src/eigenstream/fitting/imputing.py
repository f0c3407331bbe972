"""`impute`: the input's own rows, with their gaps filled from a PCA."""

from collections.abc import Mapping
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np

from eigenstream.blocks import Array, Indices, Rows, dense
from eigenstream.data.labelled.results import on_grid
from eigenstream.fitting import results
from eigenstream.fitting.fit import Fit
from eigenstream.inputs.batches import is_stream
from eigenstream.methods.filling import WithGaps
from eigenstream.prepare.gaps import unmasked
from eigenstream.prepare.preprocessor import Preprocessor
from eigenstream.prepare.step_statistics import ROW_TOTAL
from eigenstream.prepare.totals import row_sizes
from eigenstream.records import record


def imputed(fit: Fit, X: Any) -> Any:
    """Return the rows of X, in its own units, with the expected value in each gap."""
    steps, model = results.for_gaps(fit, "project")
    assert model is not None
    own = {field.name: getattr(steps, field.name) for field in fields(steps)}
    # Rows on a grid are flat until they are given its axes.
    shape = (steps.width_in,) if steps.grid else steps.row_shape
    names = steps.feature_names if len(steps.row_shape) == 1 and not steps.grid else None
    function, scratch = partial(_in_shape, shape), model.scratch + 2 * steps.width_in
    through = Imputer(**own, model=model)
    rows = results.apply(fit, X, function, shape, through=through, names=names, scratch=scratch)
    return rows if is_stream(X) else on_grid(rows, steps.grid, steps.row_shape)


def _in_shape(shape: tuple[int, ...], rows: Array) -> Array:
    return rows.reshape(len(rows), *shape)


@record("imputer")
class Imputer(Preprocessor):
    """Takes rows through the steps, fills their gaps there, and takes those values back."""

    model: WithGaps | None = None

    @property
    def reads_every_column(self) -> bool:
        return True

    def begin(
        self, rows: Rows, covariates: Mapping[str, Array]
    ) -> tuple[Rows, Array | None, dict[str, Array]]:
        assert self.model is not None
        raw = np.array(dense(unmasked(rows)), np.float64)
        begun, _, beside = super().begin(rows, covariates)
        if not (gaps := np.isnan(used := raw[:, self.used])).any():
            return raw, None, {}
        values = self._undone(self.model.impute(super().finish(begun, beside)), raw, beside)
        raw[:, self.used] = np.where(gaps, values, used)
        return raw, None, {}

    def finish(
        self, rows: Rows, covariates: Mapping[str, Array], places: Indices | None = None
    ) -> Rows:
        return rows

    def _undone(self, values: Array, raw: Array, covariates: Mapping[str, Array]) -> Array:
        """Return prepared values as they would be before the steps. `clip` cannot be undone."""
        if (steps := self.prepare) is None:
            return values
        fit, factors = self._column_fit, self.linear_steps()[1]
        # A column of no weight has left no trace, so only its own fit can stand for it.
        unknown = np.full(values.shape, np.nan if fit is None else 0.0)
        values = np.divide(values, factors, out=unknown, where=factors != 0)
        if fit is not None:
            values += fit.fitted(covariates, len(values))
        if steps.log1p:
            np.expm1(values, out=values)
        if total := (self.learned and self.learned.total) or steps.normalize:
            whole = self.with_stand_ins(raw[:, self.needed])
            values *= row_sizes(whole, total, covariates.get(ROW_TOTAL))[:, None]
        return values

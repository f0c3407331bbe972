"""The steps up to `select`, each of which needs only one row and leaves zeros as they are."""

import numpy as np

from eigenstream.blocks import Array, Indices, Rows, as_doubles, is_sparse, take_columns, values_of
from eigenstream.prepare.faults import BadValue
from eigenstream.prepare.gaps import first_flagged
from eigenstream.prepare.step_statistics import ROW_TOTAL
from eigenstream.prepare.steps import TOTAL_COUNTS, Prepare, sums_rows
from eigenstream.prepare.totals import normalise, row_totals

_NO_LOGARITHM = "which has no log1p. Give raw counts, or leave log1p off."
_NOT_A_GENOTYPE = (
    'and scale="binomial" is for genotypes from 0 to 2. If it marks a missing call, give it as '
    'nodata=, with missing="mean". Otherwise use scale="std".'
)


def through_select(
    whole: Rows, steps: Prepare, places: Indices | None, used: Indices, covariates: dict[str, Array]
) -> Rows:
    """Return the columns at `places` after `normalize` and `log1p`, and add totals to `covariates`.

    `used` gives their numbers in the input. The result is a copy if any step changes it in place.
    """
    known, total = steps._learned, steps.normalize
    if total == "median":
        # Until the median is known, rows are scaled to 1.
        total = (known and known.total) or 1.0
    regresses_totals = TOTAL_COUNTS in (steps.regress_out or ()) and sums_rows(steps)
    if regresses_totals or steps.normalize == "median":
        covariates[ROW_TOTAL] = row_totals(whole)
        covariates.setdefault(TOTAL_COUNTS, covariates[ROW_TOTAL])
    rows = whole if places is None else take_columns(whole, places)
    # Later steps copy dense rows, but clip and weigh sparse ones in place.
    rescaled = is_sparse(rows) and (steps.clip or steps.feature_weights is not None)
    if total or steps.log1p or (rescaled and not (known and known.fit)):
        rows = as_doubles(rows)
    values = values_of(rows)
    if total:
        normalise(rows, total, whole, covariates.get(ROW_TOTAL))
    if steps.log1p:
        if np.fmin.reduce(values, None, initial=0) <= -1:
            _refuse(rows, values <= -1, used, _NO_LOGARITHM)
        np.log1p(values, out=values)
    if steps.scale == "binomial" and (
        np.fmin.reduce(values, None, initial=0) < 0 or np.fmax.reduce(values, None, initial=0) > 2
    ):
        _refuse(rows, (values < 0) | (values > 2), used, _NOT_A_GENOTYPE)
    return rows


def _refuse(rows: Rows, flags: Array, used: Indices, problem: str) -> None:
    row, column, value = first_flagged(rows, flags, used)
    raise BadValue(row, column, f"is {value:g}, {problem}")

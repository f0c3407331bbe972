"""Finding the values of a block that are missing or too large, and filling or dropping them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from eigenstream.blocks import (
    LARGEST,
    Array,
    Indices,
    Rows,
    Vector,
    by_column,
    is_sparse,
    values_of,
)
from eigenstream.prepare.faults import BadValue, MissingValue
from eigenstream.products.column_steps import ColumnSteps, SteppedRows

FOR_FEW_GAPS = 'Pass missing="drop" to leave such rows out, or missing="mean" to fill the gaps.'
FOR_MANY_GAPS = (
    'Pass missing="em" or missing="pairwise" to fit a PCA to the values that are there, and '
    'missing="project" to apply one. Other models take missing="drop", which loses those rows, or '
    'missing="mean", which lowers the variances.'
)
RULES = ("error", "drop", "mean", "pairwise", "em")
"""Those of a fit."""
KEEP_GAPS = ("pairwise", "em", "project")
"""The rules under which gaps go through the steps, for the PCA after them to deal with."""
# Up to this share of the rows, to drop them loses little.
_FEW_ROWS = 0.05


def fill_or_drop(
    rows: Rows, columns: Indices, missing: str, fill: Vector | None, masked: Array | bool
) -> tuple[Rows, Array | None]:
    """Return a block of these input `columns` with gaps filled or dropped, and the rows kept."""
    fill = None if fill is None or missing in ("error", *KEEP_GAPS) else fill[columns]
    if fill is not None and not is_sparse(rows):
        filled = SteppedRows(rows, ColumnSteps.of(len(fill), fill=fill)).toarray()
        if all_finite(filled):
            return filled, None
    values = values_of(rows)
    huge = np.isinf(values) if values.itemsize < 8 else np.abs(values) > LARGEST
    bad = huge | np.isnan(values) if missing == "error" else huge
    if bad.any():
        row, column, value = first_flagged(rows, bad, columns)
        if np.isnan(value):
            hidden = not isinstance(masked, bool) and masked[row, column] is np.ma.masked
            raise MissingValue(row, column, f"is {'masked' if hidden else 'NaN'}. {advice(rows)}")
        if np.isinf(value):
            problem = "is infinite. Correct it, or replace it with NaN to mark it as missing."
        else:
            problem = f"is {value:.3g}, whose square overflows. Scale the data down."
        raise BadValue(row, column, problem)
    if missing in KEEP_GAPS or not (gaps := np.isnan(values)).any():
        return rows, None
    if fill is not None:
        rows = rows.astype(np.float64)
        np.copyto(values_of(rows), by_column(fill, rows), where=gaps)
        return rows, None
    if not is_sparse(rows):
        kept: Any = ~gaps.any(axis=1)
    else:
        kept = np.diff(np.append(0, np.cumsum(gaps))[rows.indptr]) == 0
    return rows[kept], kept


def advice(rows: Rows) -> str:
    """Return the sentences that say how much of a block is missing, and which rule suits that."""
    (m, d), gaps = rows.shape, np.isnan(values_of(rows))
    if is_sparse(rows):
        lost = np.count_nonzero(np.diff(np.append(0, np.cumsum(gaps))[rows.indptr]))
    else:
        lost = np.count_nonzero(gaps.any(axis=1))
    share = np.format_float_positional(100 * gaps.sum() / (m * d), 2, fractional=False, trim="-")
    return (
        f"{FOR_FEW_GAPS if lost <= _FEW_ROWS * m else FOR_MANY_GAPS} In its block, {share}% of "
        f"the values are missing, in {lost:,} of {m:,} rows."
    )


def with_every_covariate(
    rows: Rows, kept: Array | None, covariates: Mapping[str, Array], missing: str
) -> tuple[Rows, Array | None]:
    """Return the rows that have every covariate, or refuse one that does not."""
    for name, values in covariates.items():
        gaps = np.ma.getmaskarray(values)
        if values.dtype.kind == "f" and (huge := np.abs(values.data) > 1e150).any():
            problem = f"has {values[huge][0]:g} as its {name!r}. Correct it."
            raise BadValue(int(huge.argmax()), None, problem)
        if gaps.any() and missing != "drop":
            problem = f'has no {name!r} to regress out. Pass missing="drop" to leave it out.'
            raise BadValue(int(gaps.argmax()), None, problem)
        if gaps.any():
            rows, kept = (rows[~gaps], ~gaps) if kept is None else (rows[~gaps[kept]], kept & ~gaps)
    return rows, kept


def first_flagged(rows: Rows, flags: Array, columns: Indices) -> tuple[int, int, float]:
    """Return the row, the input column and the value of the first flagged entry."""
    at = int(flags.argmax())
    if not is_sparse(rows):
        row, column = divmod(at, rows.shape[1])
    else:
        row, column = int(np.searchsorted(rows.indptr, at, "right")) - 1, rows.indices[at]
    return row, int(columns[column]), values_of(rows).flat[at]


def gaps_in(values: Array) -> Array:
    """Return which of some dense values are NaN or masked."""
    return np.isnan(np.ma.getdata(values)) | np.ma.getmaskarray(values)


def all_gaps(rows: Rows) -> Array:
    """Return which columns of a block have no value."""
    if not is_sparse(rows):
        return np.asarray(gaps_in(rows).all(axis=0))
    return np.bincount(rows.indices[np.isnan(rows.data)], minlength=rows.shape[1]) == rows.shape[0]


def unmasked(rows: Rows) -> Rows:
    if not isinstance(rows, np.ma.MaskedArray):
        return rows
    if not np.ma.is_masked(rows):
        return rows.data
    # This is several times as fast as `np.where`.
    values = rows.data.astype(np.result_type(np.float32, rows.dtype))
    np.copyto(values, np.nan, where=rows.mask)
    return values


def all_finite(values: Array) -> bool:
    """Return True if every value and its square are finite. False only means: look closer."""
    if values.dtype.kind != "f":
        return True
    with np.errstate(over="ignore", invalid="ignore"):
        if values.dtype not in (np.float32, np.float64):
            return values.itemsize < 8 and bool(np.isfinite(values).all())
        if not values.flags.forc:
            return bool(np.isfinite(np.einsum("ij,ij->", values, values)))
        flat = values.ravel(order="K")
        return bool(np.isfinite(np.dot(flat, flat)))

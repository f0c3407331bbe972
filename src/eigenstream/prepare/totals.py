"""The total or the length of each row, and scaling rows by it."""

import numpy as np

from eigenstream.blocks import Array, Rows, Vector, by_row, is_sparse, values_of
from eigenstream.prepare.faults import BadValue

# The squares that make up a shorter length may have underflowed.
_SHORTEST = 1e-140


def row_totals(rows: Rows) -> Vector:
    """Return the sum of each row of a dense or sparse block."""
    return _row_sums(rows, values_of(rows))


def column_totals(rows: Rows, squared: bool) -> Vector:
    """Return what each column of a block adds to the rows' totals, or to their squared lengths."""
    values = np.ma.filled(values_of(rows), 0)
    with np.errstate(over="ignore"):
        sizes = (np.square if squared else np.abs)(values, dtype=np.float64)
    sizes[~np.isfinite(sizes)] = 0
    if is_sparse(rows):
        return np.asarray(np.bincount(rows.indices, sizes, rows.shape[1]), np.float64)
    return np.asarray(sizes.sum(axis=0))


def normalise(rows: Rows, total: float | str, whole: Rows, totals: Vector | None = None) -> None:
    """Scale each row of a float64 block in place, to a total or to unit length.

    `whole` has all the columns that count, and `totals` their sums, if those are at hand.
    """
    values = values_of(rows)
    values /= by_row(row_sizes(whole, total, totals), rows)


@np.errstate(over="ignore", under="ignore")
def row_sizes(rows: Rows, total: float | str, totals: Vector | None) -> Vector:
    """Return what to divide each row by, to give it a total or unit length."""
    values = values_of(rows)
    if total != "l2":
        sizes = row_totals(rows) if totals is None else totals.copy()
        doubtful = sizes <= 0
    else:
        sizes = np.sqrt(_row_sums(rows, np.square(values, dtype=np.float64)))
        doubtful = (sizes < _SHORTEST) | np.isinf(sizes)
    for i in np.flatnonzero(doubtful).tolist():
        row = rows[i] if rows is values else values[rows.indptr[i] : rows.indptr[i + 1]]
        if not row.any():
            sizes[i] = 1
        elif total == "l2":
            sizes[i] = np.hypot.reduce(row, dtype=np.float64, initial=0)
        else:
            problem = (
                f"sums to {sizes[i]:g}, so it cannot be scaled to a positive total. "
                'Give raw counts, or normalize to "l2".'
            )
            raise BadValue(i, None, problem)
    return sizes if isinstance(total, str) else sizes / total


def _row_sums(rows: Rows, values: Array) -> Vector:
    if not is_sparse(rows):
        return values.sum(axis=1, dtype=np.float64)
    sums, filled = np.zeros(rows.shape[0]), np.diff(rows.indptr) > 0
    sums[filled] = np.add.reduceat(values, rows.indptr[:-1][filled], dtype=np.float64)
    return sums


def with_shares_of_total(rows: Array, shares: Vector, squared: bool) -> Array:
    """Return a copy of a block in which each gap has its column's usual share of its row's total.

    `shares` are what `column_totals` gave for the rows of a fit.
    """
    gaps, sizes = np.isnan(rows), np.nan_to_num(rows.astype(np.float64), copy=False)
    found = np.square(sizes).sum(axis=1) if squared else sizes.sum(axis=1)
    usual = ~gaps @ shares
    guesses = np.outer(found / np.where(usual > 0, usual, np.inf), shares)
    return np.where(gaps, np.sqrt(guesses) if squared else guesses, sizes)

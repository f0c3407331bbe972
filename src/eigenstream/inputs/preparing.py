"""What a `Prepare` needs from the data of a fit, and from any files that it names."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from eigenstream.blocks import Array, values_of
from eigenstream.data.labelled.field import Field, loaded
from eigenstream.data.labelled.joining import require_clear_rows
from eigenstream.data.request import Request
from eigenstream.data.source import ColumnChoice, Source
from eigenstream.data.views.chain import parts_of
from eigenstream.data.views.columns import matched
from eigenstream.data.views.covariates import stored_names
from eigenstream.errors import InputError, one_of
from eigenstream.inputs.batches import is_stream
from eigenstream.inputs.resolve import as_source, is_there, options_for
from eigenstream.prepare.aligned import Labelled
from eigenstream.prepare.columns import Columns
from eigenstream.prepare.gaps import RULES
from eigenstream.prepare.preprocessor import Preprocessor, rounding_of
from eigenstream.prepare.selection import column_weights, selected_columns
from eigenstream.prepare.steps import Prepare, sums_rows

# If this many values other than 0 are all whole numbers, they are counts and not logarithms.
_ENOUGH_VALUES = 1000
_BLOCK_ROWS = 64


def without_covariates(X: Any, prepare: Prepare | None) -> Any:
    """Return X less any of a table's columns that are to be regressed out."""
    if not isinstance(prepare, Prepare) or not prepare.regress_out or is_stream(X):
        return X
    return as_source(X).select(ColumnChoice(without=stored_names(prepare.regress_out)))


def with_selected(rows: Source, prepare: Prepare | None) -> Source:
    """Return the rows such that, of several files, each needs only the columns that are named."""
    if not isinstance(prepare, Prepare) or rows.feature_names is None:
        return rows
    if not (isinstance(prepare.select, np.ndarray) and prepare.select.dtype.kind == "U"):
        return rows
    selected = selected_columns(prepare, rows)
    return matched(rows, Columns.of(rows, selected, sums_rows(prepare)))


def preprocessor_for(
    rows: Source, prepare: Prepare | None, missing: str, standardize: bool = False
) -> Preprocessor:
    """Return the preprocessor of a fresh fit, or refuse steps that would give a wrong result."""
    preprocessor = _with_steps(rows, prepare, missing)
    require_weights_kept(preprocessor, standardize)
    refuse_logged(rows, preprocessor)
    return preprocessor


def require_weights_kept(preprocessor: Preprocessor, standardize: bool) -> None:
    """Refuse to standardise columns that were weighted, which would undo their weights."""
    weights = preprocessor.weights
    if standardize and weights is not None and not np.isin(weights, (-1, 0, 1)).all():
        raise InputError(
            "standardize comes after feature_weights, and so would cancel them. To scale the "
            'columns and then weigh them, use Prepare(scale="std") (--scale std) in place of '
            "standardize. To weigh them alike, leave out feature_weights."
        )


def refuse_logged(rows: Source, preprocessor: Preprocessor) -> None:
    """Refuse rows that are logarithms already, if the preprocessor would take those again."""
    if preprocessor.prepare is None or not preprocessor.prepare.log1p:
        return
    for part in filter(_is_marked_as_logged, parts_of(rows, _is_marked_as_logged)):
        # The mark stays when counts are put back in X, or when only a layer was logged.
        if not _holds_counts(part):
            raise InputError(
                f'{part.name} has uns["log1p"] and values that are not whole numbers, so they are '
                "already logarithms, and log1p would take those again. Give the raw counts, which "
                "may be in a layer, as in cells.h5ad/layers/counts. Or fit without normalize and "
                "log1p (--normalize, --log1p)."
            )


def _is_marked_as_logged(source: Source) -> bool:
    """Return whether an AnnData says that its values are logarithms. No other format can."""
    return getattr(source, "logged", False)


def _holds_counts(rows: Source) -> bool:
    """Return whether the first values that are neither 0 nor missing are whole numbers."""
    if rows.dtype.kind != "f":
        return True
    seen = 0
    for block in rows.read(0, rows.n_rows, _BLOCK_ROWS):
        values = np.ma.masked_invalid(values_of(block)).compressed()
        if (values != np.rint(values)).any():
            return False
        if (seen := seen + int(np.count_nonzero(values))) >= _ENOUGH_VALUES:
            break
    return True


def _with_steps(rows: Source, prepare: Prepare | None, missing: str) -> Preprocessor:
    one_of("missing", missing, RULES)
    if prepare is not None and not isinstance(prepare, Prepare):
        raise InputError(f"prepare={prepare!r} is not a Prepare. Use es.Prepare(...).")
    samples, nodata = rows.stamp.options.get("samples") or None, rows.stamp.options.get("nodata")
    plain = Preprocessor(
        rows.row_shape, rows.feature_names, missing, grid=rows.grid, samples=samples
    ).with_rounding(rounding_of(rows))
    require_clear_rows(rows)
    plain = replace(plain, units=rows.units if any(rows.units) else (), variants=rows.variants)
    plain = plain if nodata in (None, "none") else replace(plain, nodata=nodata)
    if prepare is None or prepare == Prepare():
        return plain
    plain = replace(plain, fills_last=missing == "mean" and bool(prepare.regress_out))
    if (known := prepare._learned) is None:
        selected = selected_columns(prepare, rows, partial(_load, rows))
        weights = column_weights(prepare, rows, selected, partial(_load, rows))
        return replace(plain, prepare=prepare, selected=selected, weights=weights)
    if reason := Columns.of(known).mismatch(rows):
        raise InputError(
            f"The steps were learned on other columns than {rows.name} has: {reason}. "
            "Give the same columns, or a new Prepare."
        )
    return replace(
        plain, prepare=prepare, selected=known.selected, weights=known.weights, blank=known.blank
    )


def _load(rows: Source, path: str) -> Array | Labelled | None:
    """Return all the values at a path, with NaN for missing ones, and any labels that they have."""
    if not is_there(path):
        return None
    source = as_source(path, Request(labels=True), storage_options=options_for(path, rows))
    if isinstance(source, Field) and source.variable.dims[0] != "dim_0":
        return Labelled(_filled(loaded(source.variable)), source.grid_of(source.variable.sizes))
    source = source.with_counts().select(ColumnChoice(as_numbers=source.dtype.hasobject))
    box = tuple(slice(0, length) for length in (source.n_rows, *source.row_shape))
    values = _filled(source.box(box))
    return values.ravel() if source.width == 1 and len(rows.row_shape) < 2 else values


def _filled(values: Array) -> Array:
    masked = np.ma.is_masked(values)
    return np.ma.filled(values.astype(float), np.nan) if masked else np.ma.getdata(values)

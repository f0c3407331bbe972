"""What a `Prepare` needs from the data of a fit, and from any files that it names."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from eigenstream.blocks import Array
from eigenstream.errors import InputError, one_of, warn
from eigenstream.inputs.data import is_stream, is_there, options_for
from eigenstream.inputs.resolve import as_source
from eigenstream.preprocessing.aligned import Labelled
from eigenstream.preprocessing.expected import ExpectedNames, column_mismatch
from eigenstream.preprocessing.prepare import Prepare, sums_rows
from eigenstream.preprocessing.preprocessor import Preprocessor, rounding_of
from eigenstream.preprocessing.selection import column_weights, selected_columns
from eigenstream.sources.base import ColumnChoice, Source
from eigenstream.sources.labelled.field import Field, loaded
from eigenstream.sources.labelled.joining import require_clear_rows
from eigenstream.sources.request import Request
from eigenstream.sources.views.covariates import stored_names
from eigenstream.sources.views.matched import matched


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
    return matched(rows, ExpectedNames.of(rows.feature_names, selected, sums_rows(prepare)))


def preprocessor_for(
    rows: Source, prepare: Prepare | None, missing: str, standardize: bool = False
) -> Preprocessor:
    """Return the preprocessor of a fresh fit, having warned of steps that look like a slip."""
    preprocessor = _with_steps(rows, prepare, missing)
    if prepare is not None and prepare.log1p and rows.info.logged:
        warn(
            f'{rows.name} has uns["log1p"], so its values are already logarithms, and log1p takes '
            "those again. Leave log1p off, or give the raw counts, which may be in a layer."
        )
    weights = preprocessor.weights
    if standardize and weights is not None and not np.isin(weights, (-1, 0, 1)).all():
        warn(
            "standardize comes after feature_weights, and so cancels them. To scale the columns "
            'and then weigh them, use Prepare(scale="std") (--scale std) in its place.'
        )
    return preprocessor


def _with_steps(rows: Source, prepare: Prepare | None, missing: str) -> Preprocessor:
    one_of("missing", missing, ("error", "drop", "mean"))
    if prepare is not None and not isinstance(prepare, Prepare):
        raise InputError(f"prepare={prepare!r} is not a Prepare. Use es.Prepare(...).")
    samples = rows.stamp.options.get("samples") or None
    plain = Preprocessor(
        rows.row_shape, rows.feature_names, missing, grid=rows.grid, samples=samples
    ).with_rounding(rounding_of(rows))
    require_clear_rows(rows)
    plain = replace(plain, units=rows.units if any(rows.units) else (), variants=rows.variants)
    if prepare is None or prepare == Prepare():
        return plain
    if (known := prepare._learned) is None:
        selected = selected_columns(prepare, rows, partial(_load, rows))
        weights = column_weights(prepare, rows, selected, partial(_load, rows))
        return replace(plain, prepare=prepare, selected=selected, weights=weights)
    if reason := column_mismatch(known, rows):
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

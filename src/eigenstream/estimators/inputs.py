"""What the estimators do with their arguments before any row is read."""

import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sklearn.exceptions import DataConversionWarning

from eigenstream.engine.scheduler import runner_of
from eigenstream.errors import InputError, in_bytes
from eigenstream.inputs.batches import samples_hint, unpaired
from eigenstream.inputs.data import apart_from, data_of, is_stream
from eigenstream.inputs.preparing import check, with_selected, without_covariates
from eigenstream.inputs.resolve import as_source, is_path
from eigenstream.inputs.stream import Stream
from eigenstream.preprocessing.expected import ExpectedNames
from eigenstream.preprocessing.prepare import Prepare, sums_rows
from eigenstream.preprocessing.preprocessor import Preprocessor
from eigenstream.sources.base import Source
from eigenstream.sources.data import Data
from eigenstream.sources.request import Request
from eigenstream.sources.table import TableSource


def as_data(
    X: Any,
    y: Any = None,
    weights: Any = None,
    names: tuple[str, ...] | None = None,
    labelled: bool = True,
) -> Data | Stream:
    """Return the data of a fit. Unless it is `labelled`, any labels are ignored."""
    if is_stream(X):
        return Stream(X, y, weights, names, labelled)
    X, y = unpaired(X, y)
    if not labelled and is_path(y):
        # In a Pipeline, a column that a later step takes as its labels must not leak into this one.
        X = apart_from(as_source(X), y)
    data = data_of(X, y if labelled else None, weights, names)
    _require_room_for_a_row(data)
    if data.labels is not None and data.labels.info.in_memory and data.labels.row_shape:
        message = "A column-vector y was passed when a 1d array was expected. Use y.ravel()."
        warnings.warn(message, DataConversionWarning, stacklevel=4)
    return data


def _require_room_for_a_row(data: Data) -> None:
    """Refuse rows so wide that even to plan a fit, which lists the columns, would take too much."""
    rows = data.rows
    if rows.width > 2**24 and 8 * rows.width > (budget := runner_of(data).budget):
        raise InputError(
            f"{rows.name} has {rows.width:,} columns, so one row takes {in_bytes(8 * rows.width)}, "
            f"and the memory budget is {in_bytes(budget)}. If other axes count the rows, name them "
            "with samples= (--samples). Otherwise raise the budget with memory=."
        )


def fresh_data(
    X: Any, y: Any, weights: Any, prepare: Prepare | None, labelled: bool = True
) -> Data | Stream:
    """Return the data of a first fit, with the columns that its steps expect."""
    known = prepare._learned if isinstance(prepare, Prepare) else None
    names = None
    if known is not None and known.feature_names is not None:
        names = ExpectedNames.of(
            known.feature_names, known.selected, sums_rows(prepare), known.totals, known.variants
        )
    data = as_data(without_covariates(X, prepare), y, weights, names, labelled)
    if isinstance(data, Data) and known is None:
        return replace(data, rows=with_selected(data.rows, prepare))
    return data


def later_data(
    X: Any, y: Any, weights: Any, preprocessor: Preprocessor, labelled: bool
) -> Data | Stream:
    """Return more rows for a model to learn from, with their columns matched to its own."""
    X, y = unpaired(X, y)
    X, names = with_known_samples(X, preprocessor), preprocessor.expected_names
    if not is_stream(X):
        X = as_source(without_covariates(X, preprocessor.prepare))
        if isinstance(X, TableSource) and X.info.in_memory:
            # As in scikit-learn, a frame must have the columns of the first, in their order.
            names = None
    return as_data(X, y, weights, names, labelled)


def require_labels(data: Data | Stream, model: object) -> None:
    if data.labels is None:
        raise InputError(
            f"{type(model).__name__} requires y to be passed, but the target y is None. "
            "Give the labels, or the name that they are stored under."
        )


def require_columns(rows: Source, preprocessor: Preprocessor, model: object) -> None:
    """Refuse rows whose columns are not those that a model was fitted on."""
    name = type(model).__name__
    if rows.width != preprocessor.width_in:
        raise InputError(
            f"{rows.name} has {rows.width} features, but {name} is expecting "
            f"{preprocessor.width_in} features as input. Give the columns that it was fitted on."
            + samples_hint(rows.row_shape)
        )
    if reason := preprocessor.column_mismatch(rows):
        raise InputError(
            f"{name} was fitted on other columns than {rows.name} has: {reason}. "
            "Give the same columns, in the same order."
        )
    check(rows, preprocessor)


def with_known_samples(X: Any, preprocessor: Preprocessor) -> Any:
    """Return X with the sample axes of the fit, if it names none and would be refused without."""
    if preprocessor.samples is None or is_stream(X):
        return X
    rows = as_source(X)
    if "samples" not in rows.stamp.options and preprocessor.column_mismatch(rows):
        with suppress(InputError):
            regrouped = as_source(X, Request(samples=preprocessor.samples))
            return rows if preprocessor.column_mismatch(regrouped) else regrouped
    return rows

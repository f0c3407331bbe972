"""Opening the arguments of a call as the data that a fit expects, before any row is read."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from eigenstream.data.data import Data
from eigenstream.data.files import files_of
from eigenstream.data.request import Request
from eigenstream.data.source import Source
from eigenstream.data.views.columns import matched
from eigenstream.engine.runners import runner_of
from eigenstream.errors import InputError, in_bytes
from eigenstream.fitting.settings import Settings
from eigenstream.inputs.batches import is_stream, samples_hint, unpaired
from eigenstream.inputs.data import data_of, without_label_columns
from eigenstream.inputs.preparing import (
    preprocessor_for,
    refuse_logged,
    with_selected,
    without_covariates,
)
from eigenstream.inputs.resolve import as_source, is_path
from eigenstream.inputs.stream import Stream
from eigenstream.prepare.columns import Columns
from eigenstream.prepare.preprocessor import Preprocessor
from eigenstream.prepare.steps import Prepare, sums_rows


def as_data(
    X: Any,
    y: Any = None,
    weights: Any = None,
    columns: Columns | None = None,
    labelled: bool = True,
    by: Any = None,
) -> Data | Stream:
    """Return the data of a fit. Unless it is `labelled`, any labels are ignored."""
    if is_stream(X):
        return Stream(X, y, weights, columns, labelled, by)
    X, y = unpaired(X, y)
    if not labelled and is_path(y):
        # In a Pipeline, a column that a later step takes as its labels must not leak into this one.
        X = without_label_columns(as_source(X), y)
    data = data_of(X, y if labelled else None, weights, columns, by)
    _require_room_for_a_row(data)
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
    X: Any, y: Any, weights: Any, prepare: Prepare | None, labelled: bool = True, by: Any = None
) -> Data | Stream:
    """Return the data of a first fit, with the columns that its steps expect."""
    known = prepare._learned if isinstance(prepare, Prepare) else None
    columns = None
    if known is not None:
        columns = Columns.of(known, known.selected, sums_rows(prepare), known.totals)
    data = as_data(without_covariates(X, prepare), y, weights, columns, labelled, by)
    if isinstance(data, Data) and known is None:
        return replace(data, rows=with_selected(data.rows, prepare))
    return data


def first_data(
    settings: Settings, X: Any, y: Any, weights: Any, by: Any = None
) -> tuple[Data | Stream, Preprocessor]:
    """Return the data of a first fit, and the preprocessor that it starts from."""
    method, (prepare,) = settings.method, settings.prepares
    data = fresh_data(X, y, weights, prepare, method.labelled, by)
    if method.labelled:
        _require_labels(data, method.name)
    standardize = getattr(method, "standardize", False)
    return data, preprocessor_for(data.rows, prepare, settings.missing, standardize)


def later_data(
    name: str,
    preprocessor: Preprocessor,
    X: Any,
    y: Any,
    weights: Any,
    labelled: bool,
    by: Any = None,
) -> Data | Stream:
    """Return rows for a fit of the method `name`, with their columns matched to its own."""
    X, y = unpaired(X, y)
    X = without_covariates(opened_as_before(X, preprocessor), preprocessor.prepare)
    data = as_data(X, y, weights, preprocessor.columns, labelled, by)
    if labelled:
        _require_labels(data, name)
    require_columns(data.rows, preprocessor, name)
    return data


def files_in(data: Data | Stream) -> frozenset[str]:
    """Return the files that some data is read from. Those of an iterator are not known."""
    return files_of(data.sources) if isinstance(data, Data) else frozenset()


def conformed(rows: Source, preprocessor: Preprocessor, name: str) -> Source:
    """Return the rows with the columns that the method `name` expects, or refuse them."""
    rows = matched(opened_as_before(rows, preprocessor), preprocessor.columns)
    require_columns(rows, preprocessor, name)
    return rows


def _require_labels(data: Data | Stream, name: str) -> None:
    if data.labels is None:
        raise InputError(
            f"{name} requires y to be passed, but the target y is None. "
            "Give the labels, or the name that they are stored under."
        )


def require_columns(rows: Source, preprocessor: Preprocessor, name: str) -> None:
    """Refuse rows whose columns are not those that a model was fitted on."""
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
    refuse_logged(rows, preprocessor)


def opened_as_before(X: Any, preprocessor: Preprocessor) -> Any:
    """Return X with the `samples` and `nodata` of the fit, unless it has its own."""
    if (preprocessor.samples is None and preprocessor.nodata is None) or is_stream(X):
        return X
    rows, request = as_source(X), Request()
    given = rows.stamp.options
    if preprocessor.samples and "samples" not in given and preprocessor.column_mismatch(rows):
        with suppress(InputError):
            regrouped = as_source(X, asked := Request(samples=preprocessor.samples))
            if not preprocessor.column_mismatch(regrouped):
                rows, request = regrouped, asked
    if preprocessor.nodata is not None and "nodata" not in given and not rows.info.gap_rule:
        # Data of another type may have no such value.
        with suppress(InputError):
            rows = as_source(X, replace(request, nodata=preprocessor.nodata))
    return rows

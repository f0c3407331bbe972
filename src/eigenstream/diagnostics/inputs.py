"""The arguments of `diagnose`, checked before any row is read."""

import os
from numbers import Real
from pathlib import Path
from typing import Any

from eigenstream.data.data import Data
from eigenstream.data.source import ColumnChoice, Source
from eigenstream.data.views.nodata import MarkedName, with_nodata
from eigenstream.diagnostics.retrieval import METRICS
from eigenstream.diagnostics.trials import TrialParams
from eigenstream.errors import InputError, as_flag, one_of
from eigenstream.fitting.inputs import as_data, fresh_data
from eigenstream.inputs.batches import is_read_once, is_stream
from eigenstream.inputs.resolve import as_source
from eigenstream.inputs.stream import Stream
from eigenstream.prepare.preprocessor import Preprocessor
from eigenstream.prepare.steps import Prepare


def training_data(X: Any, y: Any, prepare: Prepare | None, groups: Any) -> Data | Stream:
    """Return the data to diagnose, unless it can be read only once."""
    if is_read_once(X):
        raise InputError(
            "diagnose reads X twice, and an iterator can be read only once. "
            "Store the batches first, with es.write."
        )
    return fresh_data(X, y, None, prepare, by=groups)


def held_out_data(
    test: Any, y: Any, training: Data | Stream, preprocessor: Preprocessor
) -> Data | Stream:
    """Return the user's test data. Unless it has labels of its own, `y` is their name in it."""
    paired, labelled = isinstance(test, tuple), training.labels is not None
    if paired and not (labelled and len(test) == 2):
        raise InputError(
            "test= is a tuple, which stands for (X_test, y_test) and needs y. Give the test rows "
            "alone, several paths as a list, or labels for both."
        )
    rows, labels = test if paired else (test, None)
    if labelled and labels is None and isinstance(y, str | MarkedName) and not is_stream(rows):
        rows, name = as_source(rows, name="test"), os.fspath(y)
        try:
            rows, labels = rows.select(ColumnChoice(without=[name])), rows.sibling(name)
        except InputError as error:
            raise _no_labels(f" ({error})") from None
        if _are_same(labels, training.labels) and not _are_same(rows, training.rows):
            raise _no_labels(f" ({name!r} leads to those of the training rows)")
        if isinstance(y, MarkedName):
            labels = with_nodata(labels, y.nodata)
    elif not is_stream(rows) and not isinstance(labels, str | MarkedName):
        rows = as_source(rows, name="test")
    data = as_data(rows, labels, columns=preprocessor.columns, labelled=labelled)
    if labelled and data.labels is None:
        raise _no_labels("")
    if reason := preprocessor.column_mismatch(data.rows):
        raise InputError(
            f"The training data and {data.rows.name} have other columns: {reason}. "
            "Give the same columns, in the same order."
        )
    return data


def _are_same(ours: Source, theirs: Source | None) -> bool:
    """Return whether two sources are stored in one place."""
    if theirs is None or not ours.stamp.paths or ours.stamp.paths != theirs.stamp.paths:
        return False
    return Path(ours.name).resolve() == Path(theirs.name).resolve()


def _no_labels(cause: str) -> InputError:
    return InputError(
        f"The test rows have no labels{cause}. Pass test=(X_test, y_test), or --test-labels."
    )


def checked_params(
    standardize: Any, center: Any, priors: Any, metric: Any, recall: Any
) -> TrialParams:
    """Return the settings of the models, having refused any argument that is out of range."""
    one_of("metric", metric, METRICS)
    one_of("priors", priors, (None, "balanced"))
    if recall is not None and not (isinstance(recall, Real) and 0 < float(recall) <= 1):
        raise InputError(f"recall={recall!r} is out of range. Give a share above 0, and at most 1.")
    return TrialParams(as_flag("standardize", standardize), as_flag("center", center), bool(priors))

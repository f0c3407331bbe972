"""From what the user gave as X and as a second matrix y to `Data`, whose labels are that matrix."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import numpy as np

from eigenstream.data.data import Data
from eigenstream.data.row_order import require_same_order
from eigenstream.data.source import ColumnChoice, Source
from eigenstream.data.views.columns import ChosenColumns
from eigenstream.data.views.rows import chosen_rows
from eigenstream.errors import InputError
from eigenstream.inputs.batches import batches_of, is_stream, refuse_shuffled, split_batch
from eigenstream.inputs.data import data_of, refuse_unclear_features, without_label_columns
from eigenstream.inputs.resolve import as_source, is_there, options_for
from eigenstream.inputs.stream import Stream

_END = object()


def two_matrices(X: Any, y: Any, weights: Any) -> Data | Iterator[Data]:
    """Return the rows of X and y, which match one for one, or a batch of them at a time."""
    if is_stream(X):
        if y is not None or not isinstance(weights, int | float | None):
            for batches in (X, y):
                refuse_shuffled(batches, "sample_weight" if y is None else "y")
        return _batches(X, y, weights)
    if y is None and isinstance(X, tuple | list) and X and hasattr(X[0], "__dlpack__"):
        X, y = split_batch(X)
    if is_stream(y):
        raise InputError("y is an iterator and X is not. Let X yield (X, y) pairs, or store y.")
    return _with_second(data_of(X, None, weights), y)


def _with_second(data: Data, y: Any) -> Data:
    if y is None:
        raise InputError(
            "This model requires y to be passed, but the target y is None. Give a second matrix "
            "with the same rows as X, or let X yield (X, y) pairs."
        )
    second = _matrix_beside(data.rows, y)
    both = Data(without_label_columns(data.rows, y), second, data.weights).aligned()
    require_same_order(data.rows, second)
    return both


def _matrix_beside(rows: Source, y: Any) -> Source:
    """Return the source of y, which may be one column, or a name that is stored beside the rows."""
    if isinstance(y, str) and not is_there(y):
        second = rows.sibling(y).select(ColumnChoice(as_numbers=True))
    else:
        given = y.to_frame() if hasattr(y, "to_frame") else y
        second = as_source(given, name="y", storage_options=options_for(y, rows))
        if not second.info.in_memory and "rows" not in second.stamp.options:
            second = rows.follow(second)
    refuse_unclear_features(second)
    if second.dtype.kind not in "biuf" or not second.width:
        raise InputError(
            f"{second.name} holds {second.width:,} column(s) of {second.dtype}, and y must be real "
            "numbers. For classes, use LDA."
        )
    return second if second.row_shape else ChosenColumns(second, np.zeros(1, np.intp))


def _batches(X: Any, y: Any, weights: Any) -> Iterator[Data]:
    """Pair X's batches with their own second items, with y's batches, or with y's rows in turn."""
    partners: list[Any] = [None]

    def firsts() -> Iterator[Any]:
        own = batches_of(X)
        for batch in zip_longest(own, batches_of(y), fillvalue=_END) if is_stream(y) else own:
            if is_stream(y) and any(part is _END for part in batch):
                raise InputError("X and y have different numbers of batches. Give the same rows.")
            batch, partners[0] = (
                (split_batch(batch[0])[0], split_batch(batch[1])[0])
                if is_stream(y)
                else split_batch(batch)
            )
            yield batch

    column = y if isinstance(y, str) and not is_there(y) else None
    stream, whole = Stream(firsts(), column, weights, labelled=False), None
    for data in stream:
        partner, start = column or partners[0], stream.rows_before
        if partner is None and y is not None:
            whole = whole or _matrix_beside(data.rows, y).with_counts()
            partner = chosen_rows(whole, range(whole.n_rows)[start : start + data.rows.n_rows])
        yield _with_second(data, partner)
    if whole is not None and whole.n_rows != stream.rows_before:
        raise InputError(f"{whole.name} is longer than X. Give data with the same rows.")

"""The rows of a source as an array, lazy or in memory: dense, and with NaN for gaps."""

from functools import partial
from typing import Any

import numpy as np

from eigenstream.blocks import Array, Rows, dense
from eigenstream.data.source import Source
from eigenstream.data.views.base import View
from eigenstream.engine.map import RowFunction, map_on_host
from eigenstream.errors import InputError
from eigenstream.prepare.preprocessor import Preprocessor


def lazy_rows(source: Source) -> Any:
    return map_on_host(source.with_counts(), _copying(source, None), lazy=True)


def loaded_rows(source: Source, dtype: Any) -> Array:
    function, source = _copying(source, dtype), source.with_counts()
    rows, at = function.empty(source.n_rows), 0
    with source.stamp.unchanged():
        for block in source.read(0, source.n_rows, function.cost(None).block_rows):
            rows[at : at + block.shape[0]] = function.function(block)
            at += block.shape[0]
    return rows


def _copying(source: Source, dtype: Any) -> RowFunction:
    """Return the function that gives rows as they are."""
    if dtype is None:
        widen = source.dtype.kind in "biu" and _may_have_gaps(source)
        dtype = np.result_type(source.dtype, np.float32) if widen else source.dtype
    dtype = np.dtype(dtype).newbyteorder("=")
    plain, names = Preprocessor(source.row_shape), source.feature_names
    function = partial(_filled, source.name, dtype)
    return RowFunction(function, plain, (source.width,), dtype, names, raw=True)


def _may_have_gaps(source: Source) -> bool:
    if source.info.gap_rule or source.variants or isinstance(source.info.array, np.ma.MaskedArray):
        return True
    return isinstance(source, View) and _may_have_gaps(source.source)


def _filled(name: str, dtype: np.dtype, rows: Rows) -> Array:
    if not np.ma.is_masked(rows):
        return dense(rows)
    if dtype.kind not in "fO":
        raise InputError(
            f"{name} has gaps, which {dtype} cannot hold. Use np.asarray(source, float), or open "
            "it with a nodata= that no value has, which gives floats."
        )
    return np.ma.filled(rows.astype(dtype), np.nan)

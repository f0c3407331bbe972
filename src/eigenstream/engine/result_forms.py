"""Giving a result the type and the shape that `write` was asked for."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from eigenstream.blocks import Array
from eigenstream.data.labelled.joining import sample_shape, stored_rows
from eigenstream.data.result import Result
from eigenstream.errors import InputError
from eigenstream.formats.destination import Put


def number_type(dtype: Any) -> np.dtype:
    """Return the type that the user gave as `dtype=`."""
    try:
        kind = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        kind = np.dtype(object)
    if kind.kind not in "iuf" or kind.itemsize > 8:
        raise InputError(
            f'dtype={dtype!r} is not a type of number to store. Give one such as "float16", '
            '"float32" or "int16".'
        )
    return kind.newbyteorder("=")


def in_form(result: Result, dtype: Any, keep_shape: bool) -> Result:
    """Return the result as `dtype=` and `keep_shape=` ask. With either, integers stay integers."""
    if keep_shape:
        result = replace(_in_input_shape(result), keeps_type=True)
        if dtype is None and result.masked and result.dtype.kind in "biu":
            # A byte may have no value to spare for a missing one.
            dtype = np.int16 if result.dtype.itemsize == 1 else result.dtype
    if dtype is None:
        return result
    dtype = number_type(dtype)
    if result.dtype.kind == "U":
        raise InputError(f"The result is text, and cannot be stored as {dtype}. Leave out dtype=.")
    typed = replace(result, dtype=dtype, keeps_type=True)
    return replace(typed, blocks=_converted(dtype, typed.gap_value, 0, result.blocks))


def masked_integers(dtype: np.dtype, values: Array) -> Array:
    """Return classes that xarray holds as floats, with NaN for a missing one, as integers again."""
    return np.ma.MaskedArray(np.nan_to_num(values).astype(dtype), np.isnan(values))


def converting(put: Put, result: Result) -> Put:
    """Return a function for workers, which gives blocks the result's type and then stores them."""
    return partial(_put_converted, put, result.dtype, result.gap_value)


def _put_converted(
    put: Put, dtype: np.dtype, gap: int | None, row: int, blocks: Iterator[Array]
) -> None:
    put(row, _converted(dtype, gap, row, blocks))


def _converted(
    dtype: np.dtype, gap: int | None, row: int, blocks: Iterator[Array]
) -> Iterator[Array]:
    """Yield blocks from `row` on in another type. Fractions are rounded, and nothing overflows."""
    for block in blocks:
        values = np.ma.filled(block, 0)
        stored, lost = _cast(values, dtype)
        if gap is not None:
            lost |= stored == gap
        if lost.any():
            at = np.unravel_index(lost.argmax(), lost.shape)
            reason = "keeps for missing values" if stored[at] == gap else "cannot hold"
            raise InputError(
                f"Row {row + at[0]:,} of the result has the value {values[at]}, which {dtype} "
                f'{reason}. Give a wider dtype= (--dtype), such as "float64".'
            )
        masked = isinstance(block, np.ma.MaskedArray)
        yield np.ma.MaskedArray(stored, np.ma.getmask(block)) if masked else stored
        row += len(block)


def _cast(values: Array, dtype: np.dtype) -> tuple[Array, Array]:
    """Return values in another type, and where that lost more than a fraction's last digits."""
    from_float = values.dtype.kind == "f"
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype.kind == "f":
            stored = values.astype(dtype, copy=False)
            return stored, np.isinf(stored) & ~np.isinf(values) if from_float else stored != values
        whole = np.rint(values, dtype=float) if from_float else values
        whole, limits = whole.view("u1") if whole.dtype == bool else whole, np.iinfo(dtype)
        fits = (whole >= limits.min) & (whole < limits.max + 1)
        return np.where(fits, whole, 0).astype(dtype), ~fits


def _in_input_shape(result: Result) -> Result:
    """Return the result over the sample axes of its input, with missing values for other rows."""
    like = result.like
    if like is None:
        raise InputError(
            "keep_shape gives the result the axes of its input, which this result does not name. "
            "Give the input as like=, as in like=es.open(path, samples=...)."
        )
    whole, numbers = stored_rows(like)
    shape = sample_shape(whole)
    if result.names is None and result.row_shape == (like.width,):
        blocks = (block.reshape(len(block), *like.row_shape) for block in result.blocks)
        result = replace(result, blocks=blocks, row_shape=like.row_shape)
    if numbers is not None:
        ids = whole.row_ids()
        ids = {name: ids.get(name) or whole.sibling(name) for name in result.ids}
        result = replace(result.spread(numbers, whole.n_rows), like=whole, ids=ids)
    return replace(result, sample_shape=shape)

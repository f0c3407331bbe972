"""Labels and weights, checked and brought to one form."""

from numbers import Integral, Number
from typing import Any

import numpy as np

from eigenstream.blocks import Array, Vector, as_text, past_floats
from eigenstream.moments.labels import spelled_alike
from eigenstream.prepare.faults import BadValue, MissingValue


def clean_labels(raw: Array) -> tuple[Array, Array | None]:
    """Return labels as numbers or `str`, and a mask of the missing ones if there are any.

    A label is missing if it is masked, None, NaN or empty text.
    """
    if type(raw) is np.ndarray and raw.dtype.kind in "iub" and raw.dtype.isnative:
        return raw, None
    labels, gaps = np.ma.getdata(raw), np.ma.getmaskarray(raw)
    if labels.dtype.kind in "OT":
        labels, gaps = _from_objects(labels.astype(object), gaps)
    if labels.dtype.kind == "S":
        labels = np.array([as_text(label) for label in labels.tolist()], str)
    if labels.dtype.kind == "U":
        labels, gaps = spelled_alike(labels), gaps | (labels == "")
    elif labels.dtype.kind == "f":
        gaps = gaps | np.isnan(labels)
        continuous = ~gaps & (np.isinf(labels) | (labels != np.floor(labels)))
        if continuous.any():
            row = int(continuous.argmax())
            raise _not_classes(row, f"{labels[row]}, which is continuous")
    elif labels.dtype.kind not in "iub":
        raise _not_classes(0, f"of type {labels.dtype}")
    return labels.astype(labels.dtype.newbyteorder("="), copy=False), gaps if gaps.any() else None


def clean_weights(raw: Array) -> Vector:
    """Return weights as float64, having refused any that is negative or not finite."""
    weights = np.ma.filled(raw.astype(np.float64, copy=False), np.nan)
    bad = ~((weights >= 0) & (weights < np.inf))
    if bad.any():
        row = int(bad.argmax())
        problem = f"has the weight {weights[row]}. Weights must be finite, and not negative."
        raise (MissingValue if np.isnan(weights[row]) else BadValue)(row, None, problem)
    return weights


def _from_objects(objects: Array, gaps: Array) -> tuple[Array, Array]:
    items = objects.tolist()
    if set(map(type, items)) == {str}:
        return np.array(items), gaps
    gaps = gaps | np.array([_is_missing(item) for item in items], bool)
    rows = np.flatnonzero(~gaps)
    if not len(rows):
        return np.zeros(len(items), np.int64), gaps
    first = items[rows[0]]
    kinds = (str, bytes) if isinstance(first, str | bytes) else (Number, np.bool_)
    for row in rows:
        if not isinstance(items[row], kinds):
            raise _not_classes(int(row), f"{items[row]!r}, while another is {first!r}")
    items = [first if gap else item for item, gap in zip(items, gaps, strict=True)]
    labels = np.array([as_text(item) for item in items])
    if labels.dtype.kind == "f" and np.isfinite(labels).all() and past_floats(labels):
        labels = _large_numbers(items)
    return labels, gaps


def _large_numbers(items: list[Any]) -> Array:
    """Return numbers in a type that keeps apart integers too large for float64."""
    whole = [isinstance(item, Integral) for item in items]
    if not any(whole):
        return np.array(items)
    for row, item in enumerate(items):
        if not whole[row] and (abs(item) >= 2**53 or item % 1):
            raise _not_classes(row, f"{item!r}, while others are large integers")
    exact = list(map(int, items))
    try:
        return np.array(exact, np.int64 if min(exact) < 0 or max(exact) < 2**63 else np.uint64)
    except OverflowError:
        raise _not_classes(0, "of no one integer type") from None


def _is_missing(item: Any) -> bool:
    return item is None or type(item).__name__ == "NAType" or bool(item != item)


def _not_classes(row: int, what: str) -> BadValue:
    return BadValue(
        row,
        None,
        f"has a label {what if what.startswith('of ') else 'of ' + what}. Unknown label type: "
        "give classes, as whole numbers, booleans or text, and one kind throughout.",
    )

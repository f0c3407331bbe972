"""Blocks of rows, dense or sparse, and names for the arrays that the code passes around."""

import copy
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import scipy
from numpy.typing import NDArray

from eigenstream.devices.rows import DeviceRows
from eigenstream.records import record

Array: TypeAlias = NDArray[Any]
Vector: TypeAlias = NDArray[np.float64]
Matrix: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]

# A block of data: a 2-D NumPy array of any real type and layout, or a SciPy CSR array.
# Only a reduction that asks for them gets `DeviceRows`, and only one with a `check` `SteppedRows`.
Rows: TypeAlias = Any

EPSILON = float(np.finfo(np.float64).eps)
LARGEST = float(np.sqrt(np.finfo(np.float64).max))
"""The largest value whose square is finite. A larger one, or one that is not finite, is *bad*."""


@record("block")
class Block:
    """Some clean rows. Readers reuse their buffers, so copy whatever must outlive `add`."""

    rows: Rows
    labels: Array | None = None
    weights: Vector | None = None
    """Positive, if given: rows of no weight never reach a block."""
    start: int = 0
    """The number, in the whole input, of the first row that was read for this block."""
    kept: Indices | None = None
    """Which of the rows that were read are here, if some were left out."""
    covariates: dict[str, Array] | None = None
    """The variables that steps are being learned on, by name."""
    groups: Array | None = None
    """The key of each row's group, if a summary is kept for each."""
    decay: Vector | None = None
    """The factor that a half-life has put into each weight."""

    def __len__(self) -> int:
        return int(self.rows.shape[0])

    @property
    def row_numbers(self) -> Indices:
        """Return a number for each row that no other row of the input has."""
        return self.start + (np.arange(len(self)) if self.kept is None else self.kept)


def is_sparse(rows: Rows) -> bool:
    """Return whether a block is a SciPy sparse array."""
    # SciPy imports a submodule when it is first used, which a dense job need never do.
    return "scipy.sparse" in sys.modules and scipy.sparse.issparse(rows)


def dense(rows: Rows) -> Array:
    """Return a block as a NumPy array."""
    if isinstance(rows, DeviceRows):
        return rows.on_host()
    return rows.toarray() if hasattr(rows, "toarray") else rows


def values_of(rows: Rows) -> Array:
    """Return the stored values of a dense or sparse block, as a view."""
    return rows.data if is_sparse(rows) else rows


def as_doubles(rows: Rows) -> Rows:
    """Return a block with float64 values of its own. A sparse one shares its indices."""
    if not is_sparse(rows):
        return rows.astype(np.float64)
    doubles = copy.copy(rows)
    doubles.data = rows.data.astype(np.float64)
    return doubles


def by_row(values: Vector, rows: Rows) -> Array:
    """Return one value for each row, spread so that it lines up with `values_of(rows)`."""
    return np.repeat(values, np.diff(rows.indptr)) if is_sparse(rows) else values[:, None]


def by_column(values: Vector, rows: Rows) -> Vector:
    """Return one value for each column, spread so that it lines up with `values_of(rows)`."""
    return values if not is_sparse(rows) else values[rows.indices]


def joined(parts: Sequence[Array], axis: int = 0) -> Array:
    """Return arrays as one, keeping any mask. What no one type holds becomes objects."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], DeviceRows):
        return DeviceRows.joined(parts, axis)
    if len({part.dtype.kind in "biuf" for part in parts}) > 1 or _would_round(parts):
        parts = [part.astype(object) for part in parts]
    masked = any(isinstance(part, np.ma.MaskedArray) for part in parts)
    return np.ma.concatenate(parts, axis) if masked else np.concatenate(parts, axis)


def _would_round(parts: Sequence[Array]) -> bool:
    """Return whether joining flat parts, such as labels, would make large integers floats."""
    whole = [part for part in parts if part.dtype.kind in "iu" and part.ndim == 1]
    floats = bool(whole) and np.result_type(*{part.dtype for part in parts}).kind == "f"
    return floats and any(map(past_floats, whole))


def past_floats(values: Array) -> bool:
    """Return whether some number is so large that float64 cannot tell it from the next integer."""
    return bool(values.size) and bool(np.any(np.abs(values.astype(np.float64)) >= 2**53))


def as_text(value: Any) -> Any:
    """Return bytes as text, and anything else as it is.

    A byte that is not UTF-8 is spelled out, as in caf\\xe9, so different labels stay different.
    """
    return value.decode("utf-8", "backslashreplace") if isinstance(value, bytes) else value


def take_columns(rows: Rows, columns: Indices) -> Rows:
    """Return some columns of a block, as a copy."""
    if not is_sparse(rows):
        return rows.take(columns, axis=1)
    taken = rows[:, columns]
    taken.sort_indices()
    return taken


def read_only(array: Array) -> Array:
    """Return a view that cannot change what it shows."""
    view = array.view()
    view.flags.writeable = False
    return view


def namespace_of(rows: Rows) -> tuple[Any, Callable[[Array], Any]]:
    """Return the Array API for results of these rows, and what puts an array beside them."""
    if isinstance(rows, DeviceRows):
        return rows.device.xp, rows.device.send
    return np, np.asarray

"""The named axes of a row, which a model keeps so that it can tell one grid from another."""

from typing import Any

import numpy as np

from eigenstream.blocks import Array
from eigenstream.records import record

_SINGLE = float(np.finfo(np.float32).eps)


def is_time(attrs: dict[str, Any]) -> bool:
    """Return whether a coordinate's numbers stand for dates, as in "days since 2000-01-01"."""
    return " since " in str(attrs.get("units"))


@record("grid")
class Grid:
    """The names of a row's axes, and the axes, values and attributes of their coordinates."""

    axes: tuple[str, ...]
    coordinates: dict[str, tuple[tuple[str, ...], Array, dict[str, str]]]
    parts: dict[str, tuple[tuple[int, ...], "Grid"]] | None = None
    """If the one axis runs through variables on different grids: the shape and grid of each."""

    def mismatch(self, other: "Grid | None") -> str | None:
        """Return why a column is not the same place in both, or None if nothing says so.

        An axis may go by two names, as lat and latitude do, if its coordinates agree. Times are
        not compared: with the days of a year as its columns, a model serves for any year.
        """
        if other is None or other is self:
            return None
        pairs = list(zip(self.axes, other.axes, strict=False))
        moved = any(a != b and (a in other.axes or b in self.axes) for a, b in pairs)
        if moved or len(self.axes) != len(other.axes):
            ours, theirs = ", ".join(self.axes), ", ".join(other.axes)
            return f"rows have the axes ({ours}) in one and ({theirs}) in the other"
        for name, (_, values, attrs) in self.coordinates.items():
            found = other.coordinates.get(dict(pairs).get(name, name))
            if found and not is_time(attrs) and (reason := _difference(values, found[1])):
                return f"{name} {reason}"
        return None


def tolerance(values: Array) -> float:
    """Return how far two copies of a coordinate may differ: one is often in single precision."""
    return 2 * _SINGLE * float(np.abs(values[np.isfinite(values)]).max(initial=0))


def same_values(ours: Array, theirs: Array) -> Array:
    """Return where two coordinates of one shape agree."""
    kinds = {ours.dtype.kind, theirs.dtype.kind}
    if "f" in kinds and "U" not in kinds:
        return np.isclose(ours, theirs, rtol=0, atol=tolerance(ours), equal_nan=True)
    return np.asarray(ours == theirs)


def _difference(ours: Array, theirs: Array) -> str | None:
    if ours.shape != theirs.shape:
        return f"has {ours.size:,} values in one and {theirs.size:,} in the other"
    same = same_values(ours, theirs)
    if same.all():
        return None
    at = same.argmin()
    return f"is {ours.flat[at]} in one where it is {theirs.flat[at]} in the other"

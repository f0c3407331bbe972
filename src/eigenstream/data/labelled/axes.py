"""Which axes of a variable count its rows, and how labels line up with them."""

from collections.abc import Sequence
from contextlib import suppress

from eigenstream.data.labelled.variable import Renamed, Variable, numbered
from eigenstream.errors import InputError, listing
from eigenstream.prepare.grid import is_time

_TIMES = {"time", "t", "valid_time", "times", "time_counter", "date", "year", "month", "day"}
_SAMPLES = {"sample", "samples", "obs", "observation", "observations"}
_PLACES = {"x", "y", "z", "lat", "lon", "latitude", "longitude", "level", "lev", "depth"}
_BANDS = {"band", "bands", "c", "channel", "channels", "wavelength"}


def sample_axes(variable: Variable, wanted: Sequence[str | int]) -> dict[str, int]:
    """Return the lengths of the axes that the user gave by name or by number."""
    dims, chosen = variable.dims, []
    if len(set(dims)) < len(dims):
        raise InputError(f"{variable.name} has two axes of one name. Rename one of them.")
    for axis in wanted:
        with suppress(IndexError, ValueError):
            axis = axis if axis in dims else dims[int(axis)]
        if axis not in dims or axis in chosen:
            raise InputError(
                f"{variable.name} has the axes {listing(dims)}, and samples has {axis!r}"
                f"{' twice' if axis in dims else ''}. Give some of them, by name or by number."
            )
        chosen.append(str(axis))
    return {dim: variable.sizes[dim] for dim in chosen}


def doubt_of_first_axis(variable: Variable) -> str | None:
    """Return a message if the names of the axes suggest that the first does not count the rows."""
    first, *others = variable.dims
    long = [dim for dim in others if variable.sizes[dim] > 1]
    lone = variable.shape[0] == 1 and len(long) > 2
    if not long or variable.dims == numbered(len(variable.dims)):
        return None
    if not lone and _counts_samples(variable, first):
        return None
    likely = [dim for dim in long if _counts_samples(variable, dim)][:1]
    if not likely and (lone or (len(long) > 1 and first.lower() in _PLACES | _BANDS)):
        named = [dim for dim in variable.dims if variable.sizes[dim] > 1]
        pixels = any(dim.lower() in _BANDS for dim in named)
        likely = [dim for dim in named if dim.lower() not in _BANDS] if pixels else named[-1:]
    if not likely:
        return None
    return (
        f"{variable.name} has the axes ({', '.join(variable.dims)}), and the first, {first}, may "
        f"not be meant to count the rows. Name the axes that do with samples= (--samples), as in "
        f"samples={likely!r} or samples={first!r}."
    )


def _counts_samples(variable: Variable, dim: str) -> bool:
    if dim.lower() in _TIMES | _SAMPLES:
        return True
    coordinate = variable.find(dim)
    return coordinate is not None and is_time(coordinate.attrs)


def along(values: Variable, rows: Variable, samples: dict[str, int]) -> Variable | None:
    """Return values that lie along the sample axes of `rows`, under those axes' names, or None.

    Axes are matched by name. Failing that, they are taken in the order that `rows` stores them, or
    else in that of `samples`, if their lengths agree. Any of length 1 may be added or left out.
    One value for each item of the first axis, as a label for each sequence, covers its rows.
    """
    long = {dim: length for dim, length in values.sizes.items() if length > 1 or dim in samples}
    named = values.dims != numbered(len(values.dims))
    if named and long and long.items() <= samples.items():
        return values
    long = {dim: length for dim, length in long.items() if length > 1}
    for order in ([dim for dim in rows.dims if dim in samples], list(samples)):
        order = [dim for dim in order if samples[dim] > 1]
        if not order or list(long.values()) != [samples[dim] for dim in order]:
            continue
        names = dict(zip(long, order, strict=True))
        if not (named and any(old != new and old in rows.dims for old, new in names.items())):
            return Renamed(values, tuple(names.get(dim, f"{dim} ") for dim in values.dims))
    by_item = not named and values.shape == rows.shape[:1] and next(iter(samples)) == rows.dims[0]
    return Renamed(values, rows.dims[:1]) if by_item else None

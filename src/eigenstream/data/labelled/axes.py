"""Which axes of a variable count its rows."""

from collections.abc import Sequence
from contextlib import suppress

from eigenstream.data.labelled.variable import Variable, numbered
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

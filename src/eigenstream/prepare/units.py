"""Whether two spellings of a unit of measure mean the same."""

from functools import cache

from eigenstream.errors import require

Units = tuple[str, ...]
"""The unit of each variable in a row, or "" for one that states none."""


def units_mismatch(ours: Units, theirs: Units) -> str | None:
    """Return how the stated units differ, with the remedy, or None if they do not."""
    for one, other in zip(ours, theirs, strict=False):
        if one and other and not _same_unit(one, other):
            return (
                f"the values are in {one!r} in one and in {other!r} in the other (convert one "
                "side, or correct its units attribute)"
            )
    return None


@cache
def _same_unit(one: str, other: str) -> bool:
    if one == other:
        return True
    cf_units = require("cf_units", "netcdf")
    try:
        with cf_units.suppress_errors():
            ours, theirs = cf_units.Unit(one), cf_units.Unit(other)
    except ValueError:
        # UDUNITS lacks some that are in wide use, such as psu and "deg C".
        return _letters(one) == _letters(other)
    return bool(ours.is_unknown() or theirs.is_unknown() or ours == theirs)


def _letters(unit: str) -> str:
    return unit.casefold().replace(" ", "").replace("_", "")

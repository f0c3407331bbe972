"""Numbers and names as the advice words them."""

from collections.abc import Sequence

from eigenstream.errors import listing


def percent(share: float) -> str:
    """Return a share to one decimal, without calling it all or nothing when it is not."""
    if 0.9995 <= share < 1 - 1e-12:
        return "over 99.9%"
    return "under 0.1%" if 1e-12 < share < 0.0005 else f"{share:.1%}"


def columns_are(names: Sequence[object]) -> str:
    """Return the start of a sentence about some columns."""
    return f"Column {names[0]!r} is" if len(names) == 1 else f"Columns {listing(names, 5)} are"

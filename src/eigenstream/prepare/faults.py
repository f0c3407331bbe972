"""Faults found inside a block. The engine, which knows where the block lies, words them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from eigenstream.blocks import Indices


@dataclass
class BadValue(Exception):
    """One value that cannot be used."""

    row: int
    """Counted within the block."""
    column: int | None
    """Counted in the input."""
    problem: str
    """The rest of the sentence, with the remedy: 'is NaN. Pass …'."""


class MissingValue(BadValue):
    """A value that is missing, perhaps only because its file or `nodata` says so."""


@contextmanager
def counted_among(kept: Indices | None) -> Iterator[None]:
    """Give a bad value the row that it had in its block, of which only those `kept` are left."""
    try:
        yield
    except BadValue as bad:
        raise (bad if kept is None else replace(bad, row=int(kept[bad.row]))) from None


@dataclass
class WrongGuess(Exception):
    """A block that is at odds with a pass's guess at which columns are missing in every row.

    If none were taken to be, these `columns` have no value in it. Otherwise they were, and do.
    """

    columns: Indices
    row: int
    """The number, in the whole input, of the block's first row."""

"""Finding the empty columns: those that are missing in every row, as land is in an ocean field.

The first pass of a fit finds them, and `without_empty` leaves them out. A pass that counts each
column's values, as those of "mean", "pairwise" and "gram" do, knows them when it ends. Any other
must know them when it starts. To look beforehand would decode a block twice in every fit, so such
a pass guesses that none is empty. A block that contradicts the guess stops it, and it starts again
with a better one:

1. The columns that have no value in that block.
2. If one of them has a value later, those that a pass to count the values finds. An iterator has
   no such pass, and goes on from its current batch with that column put back.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from eigenstream.blocks import Indices
from eigenstream.data.source import Source
from eigenstream.engine.reader import gap_rule_of
from eigenstream.errors import InputError, warn
from eigenstream.prepare.faults import WrongGuess
from eigenstream.prepare.gaps import FOR_MANY_GAPS
from eigenstream.prepare.preprocessor import Preprocessor

T = TypeVar("T")

NO_VALUES = "{} has no rows with a value in the columns that are used."


def without_empty(preprocessor: Preprocessor, empty: Indices, name: str) -> Preprocessor:
    """Return a preprocessor that also leaves out these input columns, which have no value."""
    empty = np.intersect1d(empty, preprocessor.needed)
    if len(empty) == len(preprocessor.needed) and preprocessor.missing in ("error", "drop"):
        # These rows will be refused or dropped, and say nothing of the columns.
        empty = empty[:0]
    known = empty[:0] if preprocessor.blank is None else preprocessor.blank
    fewer = preprocessor.without(np.union1d(known, empty))
    if not len(fewer.used):
        raise InputError(NO_VALUES.format(name))
    return fewer


def by_guessing(
    rows: Source,
    preprocessor: Preprocessor,
    read: Callable[[Preprocessor, bool], T],
    count: Callable[[Preprocessor], Preprocessor] | None,
) -> tuple[T, Preprocessor]:
    """Return what a first pass gives, and its preprocessor without the empty columns.

    `read` runs the pass, and is told whether those columns are still a guess. `count` finds them
    in a pass of its own, if the rows can be read again.
    """
    guessing, first_gap = True, 0
    while True:
        try:
            return read(preprocessor, guessing), preprocessor
        except WrongGuess as wrong:
            columns, row = wrong.columns, wrong.row
        unguessed = replace(preprocessor, blank=None)
        if preprocessor.blank is None:
            preprocessor, first_gap = without_empty(preprocessor, columns, rows.name), row
        elif preprocessor.missing == "error":
            raise InputError(
                f"{rows.locate(first_gap)}, {preprocessor.describe(int(columns[0]))} is NaN or "
                f"masked. {FOR_MANY_GAPS} That column is missing throughout its block, and has "
                f"values elsewhere.{gap_rule_of(rows)}"
            )
        elif count is None:
            still_empty = np.setdiff1d(preprocessor.blank, columns)
            preprocessor = without_empty(unguessed, still_empty, rows.name)
            guessing = preprocessor.blank is not None
        else:
            preprocessor, guessing = count(unguessed), False


def warn_of_empty(preprocessor: Preprocessor, name: str) -> None:
    if preprocessor.blank is not None:
        warn(
            f"{name}: {len(preprocessor.blank):,} of {preprocessor.width_in:,} columns are "
            "missing in every row, and were left out."
        )

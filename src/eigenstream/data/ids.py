"""The columns that identify rows: those that the user names, and those that are inferred."""

import re
from contextlib import suppress
from functools import lru_cache

import numpy as np

from eigenstream.blocks import Array
from eigenstream.data.data import first_rows
from eigenstream.data.source import ColumnChoice, Source
from eigenstream.data.views.base import View
from eigenstream.errors import InputError

# "Unnamed: 0" and the empty name are what pandas and Polars call an index that a CSV file held.
_CERTAIN = re.compile(r"(?i:i?id)|Unnamed: 0(\.\d+)?|")
_LIKELY = re.compile(
    r"(?i:.*[\W\d_]id)|.*([a-z]ID|Id)|index|level_0"
    # Nothing marks where the word starts in "userid", and "lipid" is no id.
    r"|(?i:(f|u|row|object|record|item|user|customer|sample|subject|patient|cell)id)"
)


# Each batch of a stream brings the same names again.
@lru_cache(maxsize=2**14)
def is_id_name(name: str) -> bool:
    """Return whether a name ends in the word id, or is one that a saved index gets."""
    return is_certain_id_name(name) or bool(_LIKELY.fullmatch(name.strip()))


def is_certain_id_name(name: str) -> bool:
    """Return whether whole numbers of this name are ids even if they repeat."""
    return bool(_CERTAIN.fullmatch(name.strip()))


def hold_ids(columns: Source, count: int) -> list[bool]:
    """Return whether each column, which has the name of an id, is one by its first rows."""
    # A cell that is no number is reported by the read that needs it, and there may be none.
    with suppress(InputError):
        values = np.ma.filled(first_rows(columns, count), np.nan)
        return list(map(_are_ids, columns.feature_names or (), values.T))
    return [False] * columns.width


def _are_ids(name: str, values: Array) -> bool:
    values = values[~np.isnan(values)]
    if (values != np.floor(values)).any():
        return False
    # Integers past 2⁵³ may have been distinct before they became floats.
    exact = values[np.abs(values) < 2**53]
    return is_certain_id_name(name) or len(np.unique(exact)) == len(exact)


class Identified(View):
    """Rows that `names` identify. With no names they keep their ids, which are not compared."""

    def __init__(self, source: Source, names: tuple[str, ...]) -> None:
        super().__init__(source)
        self._names, self.stamp = names, source.stamp.with_options(ids=names)

    def over(self, source: Source) -> Source:
        return Identified(source, self._names)

    def row_ids(self) -> dict[str, Source]:
        own = self.source.row_ids()
        return {name: own.get(name) or self.sibling(name) for name in self._names} or own


def with_ids(source: Source, names: tuple[str, ...]) -> Source:
    """Return the source with these ids, which are then no features."""
    # Looked up now, so that `open` refuses a name that is not there.
    Identified(source, names).row_ids()
    return Identified(source.select(ColumnChoice(without=names)) if names else source, names)

"""A source with the columns that are expected, which `Columns` finds in it by name."""

from collections.abc import Sequence

import numpy as np

from eigenstream.data.source import ColumnChoice, Source
from eigenstream.data.views.columns import ChosenColumns, Padded
from eigenstream.errors import listing
from eigenstream.prepare.columns import Columns


def matched(source: Source, columns: Columns | None) -> Source:
    """Return the source with these columns, in their order, if both have names.

    No column that the user chose with `columns=` is left out: such a source stays as it is, for
    the caller to refuse.
    """
    if columns is None or (names := columns.feature_names) is None:
        return source
    # Tables and genotypes find the columns themselves, so as to read no others.
    source = source.select(ColumnChoice(columns))
    own = source.feature_names
    if own is None or own == names or (_are_positions(own) and _are_positions(names)):
        return source
    places = columns.places_in(own)
    if source.stamp.options.get("columns") and np.count_nonzero(places >= 0) < len(own):
        return source
    columns.require_found(places, own, source.name)
    if not columns.allow_absent:
        columns.require_most_of_total(places, source.name)
    if (places >= 0).all():
        return ChosenColumns(source, places, names)
    return Padded(source, places, names, np.flatnonzero(columns.allow_absent & (places < 0)))


def left_out(source: Source, first: Source) -> list[str]:
    """Return a warning of any columns of a later file or batch that the first does not have."""
    own, names = source.feature_names, first.feature_names
    if own is None or names is None or own == names:
        return []
    others = np.setdiff1d(range(len(own)), Columns.of(first).places_in(own))
    if not len(others):
        return []
    return [
        f"{source.name}: left out {listing(own[j] for j in others)} (not in {first.name}). "
        "Name the columns to use with columns= (--columns)."
    ]


def _are_positions(names: Sequence[str]) -> bool:
    """Return whether names are only the numbers that AnnData gives to columns that have none."""
    return all(name == str(j) for j, name in enumerate(names))

"""A source whose columns have been matched by name with those that are expected."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse

from eigenstream.blocks import Array, Indices, Rows, is_sparse
from eigenstream.data.source import ColumnChoice, Source
from eigenstream.data.views.base import made_from
from eigenstream.data.views.columns import ChosenColumns
from eigenstream.errors import InputError, listing, warn
from eigenstream.prepare.expected import ExpectedNames

_MOST_ABSENT_SHARE = 0.01


class Padded(ChosenColumns):
    """The columns that have these numbers, and zeros for each −1."""

    def __init__(self, source: Source, numbers: Indices, names: tuple[str, ...] | None) -> None:
        super().__init__(source, numbers[numbers >= 0])
        self._all = numbers
        self._describe(row_shape=numbers.shape, feature_names=names)

    def over(self, source: Source) -> Source:
        return Padded(source, self._all, self.feature_names)

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        for rows in super().read(start, stop, block_rows):
            shape = rows.shape[0], self.width
            if is_sparse(rows):
                parts = rows.data, self._places[rows.indices], rows.indptr
                yield scipy.sparse.csr_array(parts, shape)
            else:
                padded = (np.ma if np.ma.is_masked(rows) else np).zeros(shape, rows.dtype)
                padded[:, self._places] = rows
                yield padded

    def read_bytes(self, block_rows: int) -> int:
        return 2 * super().read_bytes(block_rows) - self.source.read_bytes(block_rows)

    def window(self, start: int, stop: int) -> Any:
        padded = partial(Padded, numbers=self._all, names=self.feature_names)
        return made_from(padded, self.source.window(start, stop))

    def column_values(self, name: str) -> Array:
        raise InputError(f"{self.name} lacks some columns, and so has no {name!r} for them.")

    @cached_property
    def _places(self) -> Array:
        return np.flatnonzero(self._all >= 0).astype(np.int32)


def matched(source: Source, names: Sequence[str] | None) -> Source:
    """Return the source with the columns `names`, in their order, if its own have names.

    Against a model's `ExpectedNames`, other columns are dropped, and spare ones that the source
    lacks are zeros. Otherwise a source with other columns stays as it is, for the caller to refuse.
    """
    if names is None:
        return source
    expected = names if isinstance(names, ExpectedNames) else ExpectedNames(names)
    source = _selected(source, names, expected.spare)
    own = source.feature_names
    if own is None or own == expected or (_are_numbers(own) and _are_numbers(expected)):
        return source
    may_drop = names is expected and not source.stamp.options.get("columns")
    if not (may_drop or set(own) <= set(expected)):
        return source
    numbers = _numbers_among(own, expected)
    absent = [expected[j] for j in np.flatnonzero(numbers < 0)]
    _require_used(source.name, own, expected, absent)
    if absent and expected.totalled:
        _require_most_of_total(source.name, expected, numbers < 0)
    return Padded(source, numbers, tuple(expected)) if absent else ChosenColumns(source, numbers)


def _require_most_of_total(name: str, expected: ExpectedNames, absent: Array) -> None:
    """Refuse rows whose totals would be too low for want of some columns, or else warn."""
    totals = np.ones(len(expected)) if expected.totals is None else expected.totals
    share = totals[absent].sum() / (totals.sum() or 1)
    largest = np.flatnonzero(absent)[np.argsort(-totals[absent], kind="stable")]
    lacks = (
        f"{name} lacks {len(largest):,} of the {len(expected):,} columns that a row's total is "
        f"taken over: {listing(expected[j] for j in largest)}."
    )
    if expected.totals is not None:
        lacks += f" They held {share:.2%} of the totals in the fit."
    # A single gene can hold most of a cell's counts, so none is spared if the shares are unknown.
    if expected.totals is None or share > _MOST_ABSENT_SHARE:
        raise InputError(
            f"{lacks} Rows would be scaled otherwise without them. Fit on the columns that all "
            "the data has, with open(..., columns=) (--columns), or add them as zeros if they "
            "were measured and not seen."
        )
    warn(f"{lacks} They count as zeros.")


def _selected(source: Source, names: Sequence[str], spare: frozenset[str]) -> Source:
    """Let a table choose its own columns, which spares it reading the others."""
    try:
        return source.select(ColumnChoice(names))
    except InputError:
        absent = spare.difference(source.feature_names or ())
        # Genotypes pass over their spare columns themselves.
        if not absent or source.variants:
            raise
    present = ExpectedNames(name for name in names if name not in absent)
    present.spare = spare
    return source.select(ColumnChoice(present))


def _are_numbers(names: Sequence[str]) -> bool:
    """Return whether names are only the positions that AnnData gives to columns that have none."""
    return all(name == str(j) for j, name in enumerate(names))


def _numbers_among(own: Sequence[str], expected: Sequence[str]) -> Indices:
    """Return where each expected name is, or −1. A name that repeats is paired in order."""
    places: dict[str, list[int]] = {}
    for j in reversed(range(len(own))):
        places.setdefault(own[j], []).append(j)
    return np.array([(places.get(name) or [-1]).pop() for name in expected], np.intp)


def _require_used(
    name: str, own: Sequence[str], expected: ExpectedNames, absent: Sequence[str]
) -> None:
    used = set(expected) - expected.spare
    counts = Counter(own) | Counter(expected)
    if twice := [column for column, count in counts.items() if count > 1 and column in used]:
        raise InputError(
            f"The columns of {name} cannot be matched by name, as several are named "
            f"{listing(twice)}. Give the same columns in the same order, or make the names unique "
            "in all the data, as AnnData's var_names_make_unique does."
        )
    if lacking := [column for column in absent if column in used]:
        raise InputError(
            f"{name} lacks {len(lacking):,} of the {len(used):,} columns that are used: "
            f"{listing(lacking)}. Its columns are {listing(own)}. Add those, or fit on the columns "
            "that all the data has, with open(..., columns=) (--columns)."
        )

"""The columns that a model expects of later data, and how those of a source may differ."""

from typing import Protocol, Self

import numpy as np

from eigenstream.blocks import Indices, Vector
from eigenstream.prepare.grid import Grid
from eigenstream.prepare.units import Units, units_mismatch

UNKNOWN_ALLELES = ("0", ".", "")
"""PLINK writes 0 for an allele that no sample has."""


class ExpectedNames(tuple[str, ...]):
    """Column names in a model's order. Data that is matched with them may lack the `spare` ones."""

    spare: frozenset[str] = frozenset()
    totalled: bool = False
    """Whether a row's total takes in the spare columns."""
    totals: Vector | None = None
    """What each column added to the totals of the fit, if that is known."""
    variants: tuple[str, ...] | None = None
    """For genotypes: each column's place and alleles."""

    @classmethod
    def of(
        cls,
        names: tuple[str, ...],
        required: Indices | None,
        totalled: bool,
        totals: Vector | None = None,
        variants: tuple[str, ...] | None = None,
    ) -> Self:
        """Return the names, of which those at `required`, or else all, must be there."""
        expected = cls(names)
        expected.variants = variants
        if required is not None:
            expected.spare = frozenset(names).difference(names[j] for j in required.tolist())
            expected.totalled, expected.totals = totalled, totals
        return expected


class RowDescription(Protocol):
    """What a source, a model and learned steps each know of a row."""

    @property
    def row_shape(self) -> tuple[int, ...]: ...

    @property
    def feature_names(self) -> tuple[str, ...] | None: ...

    @property
    def grid(self) -> Grid | None: ...

    @property
    def units(self) -> Units: ...

    @property
    def variants(self) -> tuple[str, ...] | None: ...


def column_mismatch(ours: RowDescription, theirs: RowDescription) -> str | None:
    """Return how the columns of the two differ, or None if they do not."""
    if reason := ours.grid and ours.grid.mismatch(theirs.grid):
        return reason
    shapes = ours.row_shape, theirs.row_shape
    if shapes[0] != shapes[1]:
        if np.prod(shapes[0]) != np.prod(shapes[1]):
            return "one has {:,} columns and the other {:,}".format(*map(np.prod, shapes))
        if min(map(len, shapes)) > 1:
            return "rows have the shape {} in one and {} in the other".format(*shapes)
    if reason := units_mismatch(ours.units, theirs.units):
        return reason
    names, others = ours.feature_names, theirs.feature_names
    if names is None or others is None:
        return None
    if names == others:
        return _allele_mismatch(names, ours.variants, theirs.variants)
    j = next(j for j, pair in enumerate(zip(names, others, strict=True)) if pair[0] != pair[1])
    order = "the column order differs: " if set(names) == set(others) else ""
    return f"{order}column {j} is {names[j]!r} in one and {others[j]!r} in the other"


def _allele_mismatch(
    names: tuple[str, ...], ours: tuple[str, ...] | None, theirs: tuple[str, ...] | None
) -> str | None:
    """Compare the alleles that are not counted. Places differ between builds of a genome."""
    if not ours or not theirs or ours == theirs:
        return None
    for name, *pair in zip(names, ours, theirs, strict=True):
        one, other = (variant.rpartition(" ")[2].upper() for variant in pair)
        if one != other and {one, other}.isdisjoint(UNKNOWN_ALLELES):
            return f"the other allele of {name!r} is {one} in one and {other} in the other"
    return None

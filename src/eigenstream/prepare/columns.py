"""`Columns`: what the columns of some data are, and the one rule that finds them in other data.

If both sides have names, each column is found by its name, or else by that name in another letter
case, and the other data's remaining columns are left out. Otherwise columns pair by position. In
either case the grids, units and alleles that both sides state must agree.
"""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from eigenstream.blocks import Array, Indices, Vector
from eigenstream.errors import InputError, listing, warn
from eigenstream.prepare.grid import Grid
from eigenstream.prepare.units import Units, units_mismatch

UNKNOWN_ALLELES = ("0", ".", "")
"""PLINK writes 0 for an allele that no sample has."""
_MOST_ABSENT_SHARE = 0.01
_FIT_ON_SHARED = "on the columns that all the data has, with open(..., columns=) (--columns)"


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


@dataclass(frozen=True, eq=False)
class Columns:
    """The columns of a model, or of the first file or batch, and which of them others may lack."""

    row_shape: tuple[int, ...]
    feature_names: tuple[str, ...] | None = None
    grid: Grid | None = None
    units: Units = ()
    variants: tuple[str, ...] | None = None
    """For genotypes: each column's place, counted allele and other allele, as "1:5400 A G"."""

    selected: Indices | None = None
    """The columns that are used, if not all are. Any other that data lacks counts as zeros."""
    totalled: bool = False
    """Whether a row's total takes in the columns that are not selected."""
    totals: Vector | None = None
    """What each column added to the totals of the fit, if that is known."""
    allow_absent: bool = False
    """Whether data may lack columns that are used, which are then missing in every row."""

    @classmethod
    def of(
        cls,
        row: RowDescription,
        selected: Indices | None = None,
        totalled: bool = False,
        totals: Vector | None = None,
    ) -> "Columns":
        described = row.row_shape, row.feature_names, row.grid, row.units, row.variants
        return cls(*described, selected, totalled, totals)

    @classmethod
    def named(cls, names: Iterable[str]) -> "Columns":
        names = tuple(names)
        return cls((len(names),), names)

    @cached_property
    def used(self) -> Array:
        """Whether each column is used."""
        width = math.prod(self.row_shape)
        if self.selected is None:
            return np.ones(width, bool)
        return np.isin(np.arange(width), self.selected)

    def take(self, places: Indices) -> "Columns":
        """Return the description of some of the columns, in this order."""

        def of_those(values: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(values[j] for j in places.tolist())

        # A unit belongs to a variable, which may be one column or many.
        own_units = len(self.units) == math.prod(self.row_shape) > 1
        return Columns(
            places.shape,
            self.feature_names and of_those(self.feature_names),
            units=of_those(self.units) if own_units else self.units,
            variants=self.variants and of_those(self.variants),
        )

    def places_in(self, names: Sequence[str]) -> Indices:
        """Return where each column is among `names`, or −1. A name that repeats pairs in order."""
        ours = self._names
        free = {name: found[::-1] for name, found in places_by_name(names).items()}
        places = np.array([(free.get(name) or [-1]).pop() for name in ours], np.intp)
        if len(lacking := np.flatnonzero(places < 0)):
            others = [j for found in free.values() for j in found]
            alike = places_by_name(loose_name(names[j]) for j in others)
            for name, own in places_by_name(loose_name(ours[j]) for j in lacking).items():
                if len(own) == len(alike.get(name, ())) == 1:
                    places[lacking[own[0]]] = others[alike[name][0]]
        return places

    def require_found(self, places: Indices, names: Sequence[str], source: str) -> None:
        """Refuse a `source` whose `names` lack a column that is used, or leave one in doubt."""
        used = [name for name, is_used in zip(self._names, self.used, strict=True) if is_used]
        counts = Counter(names) | Counter(self._names)
        if twice := [name for name in dict.fromkeys(used) if counts[name] > 1]:
            raise InputError(
                f"The columns of {source} cannot be matched by name, as several are named "
                f"{listing(twice)}. Give the same columns in the same order, or make the names "
                "unique in all the data, as AnnData's var_names_make_unique does."
            )
        lacking = np.flatnonzero(self.used & (places < 0))
        if len(lacking) == len(used) or (len(lacking) and not self.allow_absent):
            raise InputError(
                f"{source} lacks {len(lacking):,} of the {len(used):,} columns that are used: "
                f"{listing(self._names[j] for j in lacking)}. Its columns are {listing(names)}. "
                f"Add those, or fit {_FIT_ON_SHARED}. A fitted PCA can place rows without them, "
                'by missing="project" (--missing project).'
            )

    def require_most_of_total(self, places: Indices, source: str) -> None:
        """Refuse rows whose totals would be too low for want of some columns, or else warn."""
        absent = np.flatnonzero(~self.used & (places < 0))
        if not (self.totalled and len(absent)):
            return
        totals = np.ones(len(places)) if self.totals is None else self.totals
        share = totals[absent].sum() / (totals.sum() or 1)
        largest = absent[np.argsort(-totals[absent], kind="stable")]
        lacks = (
            f"{source} lacks {len(absent):,} of the {len(places):,} columns that a row's total is "
            f"taken over: {listing(self._names[j] for j in largest)}."
        )
        if self.totals is not None:
            lacks += f" They held {share:.2%} of the totals in the fit."
        # One gene can hold most of a cell's counts, so none is spared if the shares are unknown.
        if self.totals is None or share > _MOST_ABSENT_SHARE:
            raise InputError(
                f"{lacks} Rows would be scaled otherwise without them. Fit {_FIT_ON_SHARED}, or "
                "add them as zeros if they were measured and not seen."
            )
        warn(f"{lacks} They count as zeros.")

    def with_absent_as_gaps(self) -> "Columns":
        """Return the columns for data in which any that it lacks are missing in every row."""
        return replace(self, allow_absent=True)

    def mismatch(self, other: RowDescription) -> str | None:
        """Return how another's columns differ from these, place by place, or None if they agree."""
        if reason := self.grid and self.grid.mismatch(other.grid):
            return reason
        shapes = self.row_shape, other.row_shape
        if shapes[0] != shapes[1]:
            if math.prod(shapes[0]) != math.prod(shapes[1]):
                return "one has {:,} columns and the other {:,}".format(*map(math.prod, shapes))
            if min(map(len, shapes)) > 1:
                return "rows have the shape {} in one and {} in the other".format(*shapes)
        if reason := units_mismatch(self.units, other.units):
            return reason
        names, others = self.feature_names, other.feature_names
        if names is None or others is None:
            return None
        if names == others:
            return self._allele_mismatch(other.variants)
        j = next(j for j, pair in enumerate(zip(names, others, strict=True)) if pair[0] != pair[1])
        if set(names) == set(others):
            return (
                f"the column order differs: column {j} is {names[j]!r} in one and {others[j]!r} "
                "in the other"
            )
        return f"only one has the columns {listing(sorted(set(names) ^ set(others)))}"

    def _allele_mismatch(self, theirs: tuple[str, ...] | None) -> str | None:
        """Compare the alleles that are not counted. Places differ between builds of a genome."""
        if not self.variants or not theirs or self.variants == theirs:
            return None
        for name, *pair in zip(self._names, self.variants, theirs, strict=True):
            one, other = (variant.rpartition(" ")[2].upper() for variant in pair)
            if one != other and {one, other}.isdisjoint(UNKNOWN_ALLELES):
                return f"the other allele of {name!r} is {one} in one and {other} in the other"
        return None

    @property
    def _names(self) -> tuple[str, ...]:
        assert self.feature_names is not None
        return self.feature_names


def loose_name(name: str) -> str:
    """Return a name without its letter case, outer spaces, Unicode form or comment mark."""
    return unicodedata.normalize("NFKC", name).strip().removeprefix("# ").casefold()


def places_by_name(names: Iterable[str]) -> dict[str, list[int]]:
    places: dict[str, list[int]] = {}
    for j, name in enumerate(names):
        places.setdefault(name, []).append(j)
    return places

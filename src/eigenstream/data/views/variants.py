"""The variants of a file of genotypes: their names, which are used, and finding a model's."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from eigenstream.blocks import Array, Indices, Rows, joined
from eigenstream.data.source import Box, ColumnChoice, Source
from eigenstream.data.views.base import Converted
from eigenstream.errors import InputError, listing
from eigenstream.prepare.columns import UNKNOWN_ALLELES, Columns
from eigenstream.prepare.selection import selected_columns
from eigenstream.prepare.steps import Prepare

_NOT_AUTOSOMES = {"X", "Y", "XY", "MT"}
_ALIASES = {"M": "MT", "PAR1": "XY", "PAR2": "XY"}
_HUMAN_CODES = {"23": "X", "24": "Y", "25": "XY", "26": "MT"}
_SAME_ON_BOTH_STRANDS = ({"A", "T"}, {"C", "G"})
# Columns in more runs than this are read by row, as each run takes a read of its own.
_MOST_RUNS = 64


class Variant(NamedTuple):
    """A column that counts the allele `counted`. The id is "." if there is none."""

    id: str
    chromosome: str
    position: str
    counted: str
    other: str


class Variants(Converted):
    """Some columns of allele counts, with `ploidy` less the count in those that are `swapped`."""

    def __init__(self, source: Source, numbers: Indices, swapped: Indices, ploidy: int) -> None:
        super().__init__(source, partial(Variants, numbers=numbers, swapped=swapped, ploidy=ploidy))
        self._numbers, self._swapped, self._ploidy = numbers, swapped, ploidy
        self._whole = np.array_equal(numbers, np.arange(source.width))
        if len(_runs(numbers)) <= _MOST_RUNS:
            self._describe(chunks=source.info.chunks)
        if not self._whole:
            self._describe(row_shape=numbers.shape, grid=None)

    def convert(self, rows: Rows) -> Rows:
        chosen = rows if self._whole else rows.take(self._numbers, axis=1)
        return self._recoded(chosen, self._swapped)

    def read_bytes(self, block_rows: int) -> int:
        copies = (0 if self._whole else 2) + (4 if len(self._swapped) else 0)
        rows = min(block_rows, self.n_rows)
        return super().read_bytes(block_rows) + copies * rows * self.info.row_bytes

    def box(self, box: Box) -> Array:
        if self.info.chunks is None:
            return super().box(box)
        blocks = [self.source.box((box[0], run)) for run in _runs(self._numbers[box[1]])]
        values = blocks[0] if len(blocks) == 1 else joined([block.T for block in blocks]).T
        swapped = self._swapped - box[1].start
        return self._recoded(values, swapped[(swapped >= 0) & (swapped < values.shape[1])])

    def column_values(self, name: str) -> Array:
        return self.source.column_values(name)[self._numbers]

    def _recoded(self, values: Array, swapped: Indices) -> Array:
        if len(swapped):
            values = values.copy()
            values[:, swapped] = self._ploidy - values[:, swapped]
        return values


class _Named(Variants):
    """Variants by name, which keep the list of all in the file so as to choose again."""

    def __init__(self, source: Source, file: "_File", choice: "_Choice") -> None:
        super().__init__(source, choice.numbers, choice.swapped, file.ploidy)
        self._file, self._choice = file, choice
        self._describe(feature_names=choice.names, variants=choice.variants)

    def over(self, source: Source) -> Source:
        return _Named(source, self._file, self._choice)

    def select(self, choice: ColumnChoice) -> Source:
        expected = choice.columns
        if expected is None or expected.feature_names is None:
            return self
        same_variants = expected.variants in (None, self.variants)
        if expected.feature_names == self.feature_names and same_variants:
            return self
        view = _Named(self.source, self._file, self._file.matched(expected, self.name))
        view.stamp = self.stamp
        view._describe(grid=None)
        return view

    def warnings(self) -> list[str]:
        if not (count := self._choice.left_out):
            return super().warnings()
        return [
            *super().warnings(),
            f"{self.name}: left out {count:,} variants on X, Y, XY and MT. To use them, name the "
            "variants with columns= (--columns).",
        ]


class _Choice(NamedTuple):
    numbers: Indices
    swapped: Indices
    names: tuple[str, ...]
    variants: tuple[str, ...]
    left_out: int = 0


class _File:
    """The names and descriptions of all the variants in a file."""

    def __init__(self, variants: Sequence[Variant], ploidy: int, padded: bool) -> None:
        codes = {it.chromosome: _plain(it.chromosome) for it in variants}
        if not any(code.isdecimal() and int(code) > 26 for code in codes.values()):
            codes = {given: _HUMAN_CODES.get(code, code) for given, code in codes.items()}
        self.ids = [
            f"{it.chromosome}:{it.position}" if it.id in (".", "") else it.id for it in variants
        ]
        names = [f"{id}_{it.counted}" for id, it in zip(self.ids, variants, strict=True)]
        counts = Counter(names)
        self.names = [
            name if counts[name] == 1 else f"{id}:{it.other}_{it.counted}"
            for name, id, it in zip(names, self.ids, variants, strict=True)
        ]
        self.variants = [
            f"{codes[it.chromosome]}:{it.position} {it.counted} {it.other}" for it in variants
        ]
        self.autosomal = np.array([codes[it.chromosome] not in _NOT_AUTOSOMES for it in variants])
        self.ploidy, self._padded = ploidy, padded
        self.allowed = np.arange(len(variants))
        """The variants that may be matched with a model's."""

    def chosen(self, numbers: Indices, left_out: int = 0) -> _Choice:
        names, variants = (
            tuple(values[j] for j in numbers.tolist()) for values in (self.names, self.variants)
        )
        return _Choice(numbers, numbers[:0], names, variants, left_out)

    def matched(self, expected: Columns, source: str) -> _Choice:
        """Return the variants that are expected, by id or else by place, less any absent ones."""
        by_id: dict[str, list[int]] = {}
        by_place: dict[str, list[int]] = {}
        for j in self.allowed.tolist():
            place, counted, _ = _parts(self.variants[j])
            for id in {self.ids[j], self.names[j].removesuffix(f"_{counted}")}:
                by_id.setdefault(id, []).append(j)
            if not place.endswith(":0"):
                by_place.setdefault(place, []).append(j)
        found: dict[int, tuple[bool, str, str]] = {}
        problems: dict[str, list[str]] = {}
        for i, name in enumerate(expected.feature_names or ()):
            # A model of an earlier release, or of a table, knows only the names.
            variant = expected.variants[i] if expected.variants else f" {name.rpartition('_')[2]} 0"
            place, counted, other = _parts(variant)
            near = by_id.get(name.removesuffix(f"_{counted}"), []), by_place.get(place, [])
            pairs = self._fitting(near[0], counted, other) or self._fitting(near[1], counted, other)
            if problem := self._problem(pairs, any(near), {counted, other}, found):
                if expected.used[i] and (any(near) or not expected.allow_absent):
                    problems.setdefault(problem, []).append(name)
                continue
            j, swap = pairs[0]
            if not expected.variants:
                place, *alleles = _parts(self.variants[j])
                variant = " ".join([place, *(alleles[::-1] if swap else alleles)])
            found[j] = swap, name, variant
        for problem, names in problems.items():
            raise InputError(
                f"{source}: of the variants that are used, {len(names):,} "
                f"{problem.format(listing(names))}, or fit on the other variants, with "
                "open(..., columns=) (--columns)."
            )
        if not found:
            raise InputError(f"{source} has none of the variants that are used. Give some of them.")
        swaps, chosen, variants = zip(*found.values(), strict=True)
        return _Choice(np.array(list(found), np.intp), np.flatnonzero(swaps), chosen, variants)

    def _fitting(self, numbers: list[int], counted: str, other: str) -> list[tuple[int, bool]]:
        """Return the variants that agree best with these alleles, and whether each is swapped."""
        ranked: dict[tuple[int, bool], list[tuple[int, bool]]] = {}
        for j in numbers:
            _, *own = _parts(self.variants[j])
            for swap in (False, True):
                pairs = zip((counted, other), own[::-1] if swap else own, strict=True)
                stated = (pair for pair in pairs if set(pair).isdisjoint(UNKNOWN_ALLELES))
                known = [ours.upper() == theirs.upper() for ours, theirs in stated]
                if all(known) and (known or own == [counted, other]):
                    ranked.setdefault((-len(known), swap), []).append((j, swap))
        return ranked[min(ranked)] if ranked else []

    def _problem(
        self, pairs: list[tuple[int, bool]], near: bool, alleles: set[str], taken: dict[int, Any]
    ) -> str | None:
        """Return why a variant cannot be taken from these, and the remedy, or None if it can."""
        if not near:
            return "are absent: {}. Add those"
        if not pairs:
            return "have other alleles: {}. If those are of the other strand, use plink --flip"
        j, swap = pairs[0]
        if len(pairs) > 1 or j in taken:
            return "cannot be told from another: {}. Give them ids of their own in all the data"
        alleles = {it.upper() for it in alleles.union(_parts(self.variants[j])[1:])}
        if swap and alleles.difference(UNKNOWN_ALLELES) in _SAME_ON_BOTH_STRANDS:
            return (
                "are A/T or C/G and count the other allele, or else the other strand: {}. Write "
                "the file with the alleles of the fit, as with plink2 --alt1-allele"
            )
        if swap and (not self.ploidy or (self._padded and not self.autosomal[j])):
            return (
                "count the other allele, in calls whose ploidy may vary: {}. Write the file with "
                "the alleles of the fit"
            )
        return None


def with_variants(
    counts: Source,
    variants: Sequence[Variant],
    columns: Sequence[str] | None,
    ploidy: int = 2,
    padded: bool = False,
) -> Source:
    """Return the variants that `columns` names, or else those of the autosomes if there are any.

    `ploidy` is 0 if it varies. In `padded` calls it may be lower off the autosomes.
    """
    file = _File(variants, ploidy, padded)
    if columns is None:
        numbers = np.flatnonzero(file.autosomal) if file.autosomal.any() else file.allowed
        return _Named(counts, file, file.chosen(numbers, len(variants) - len(numbers)))
    # An id alone names its column, unless several variants share it.
    times = Counter(file.ids)
    full = {id: name for id, name in zip(file.ids, file.names, strict=True) if times[id] == 1}
    wanted = Prepare(select=[full.get(str(name), str(name)) for name in columns])
    named = selected_columns(wanted, _Named(counts, file, file.chosen(file.allowed)))
    assert named is not None
    file.allowed = named
    view = _Named(counts, file, file.chosen(named))
    view.stamp = counts.stamp.with_options(columns=tuple(columns))
    return view


def _plain(chromosome: str) -> str:
    code = chromosome.upper().removeprefix("CHR")
    return _ALIASES.get(code, code)


def _parts(variant: str) -> list[str]:
    """Return the place and the two alleles in a variant's description."""
    return variant.rsplit(" ", 2)


def _runs(numbers: Indices) -> list[slice]:
    """Return column numbers as ranges of consecutive ones."""
    starts = np.flatnonzero(np.diff(numbers, prepend=-2) != 1)
    lengths = np.diff(starts, append=len(numbers))
    pairs = zip(numbers[starts].tolist(), lengths.tolist(), strict=True)
    return [slice(first, first + length) for first, length in pairs] or [slice(0, 0)]

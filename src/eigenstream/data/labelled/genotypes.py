"""Genotype calls as sgkit and VCF Zarr store them, with an allele for each copy of a chromosome."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from eigenstream.blocks import Array
from eigenstream.data.labelled.field import Field, loaded
from eigenstream.data.labelled.results import SAMPLES
from eigenstream.data.labelled.variable import Reader, Renamed, Variable
from eigenstream.data.source import Source
from eigenstream.data.views.variants import Variant, with_variants

CALLS = "call_genotype"
_AXES = ("variants", "samples", "ploidy")
# The specification also pads a call of lower ploidy with -2, which is no allele and no gap.
_MISSING = -1


def holds_calls(variable: Variable) -> bool:
    return variable.dims == _AXES and variable.dtype.kind in "if"


class Alleles(Renamed):
    """The calls as they are stored, for rows that are haplotypes. A negative one is missing."""

    def __init__(self, calls: Variable) -> None:
        super().__init__(calls, _AXES)
        self.attrs = self.attrs | {"valid_min": 0}


class AlleleCounts(Renamed):
    """The number of alleles other than the reference in each call, with samples as the rows."""

    def __init__(self, calls: Variable) -> None:
        super().__init__(calls, _AXES[:2])
        self.shape, self.chunks = calls.shape[:2], calls.chunks and calls.chunks[:2]
        # Two bytes a count, so that the memory plan leaves room for the alleles behind it.
        self.dtype, self.undone = np.dtype(np.int16), None
        self.attrs = {"_FillValue": _MISSING, SAMPLES: "samples"}
        self.rows = None
        if calls.lazy is not None:
            whole = calls.lazy.rechunk({2: -1})
            self.lazy = whole.map_blocks(_counts, drop_axis=2, dtype=self.dtype)

    @contextmanager
    def reader(self) -> Iterator[Reader]:
        copies = slice(0, self.stored.shape[2])
        with self.stored.reader() as read:
            yield lambda box: _counts(read((*box, copies)))

    coordinates = Variable.coordinates

    def _auxiliary(self) -> list[str]:
        return ["sample_id"]


def with_stored_variants(field: Source, columns: Sequence[str] | None) -> Source:
    """Return allele counts with their variants named, if the store describes those."""
    if not isinstance(field, Field) or field.axes != ("variants",):
        return field
    if not isinstance(counts := field.variable, AlleleCounts):
        return field
    names = ("variant_allele", "variant_id", "variant_contig", "variant_position", "contig_id")
    alleles, ids, contigs, positions, contig_ids = (_listed(counts, name) for name in names)
    if not alleles:
        return field
    # Contigs are numbered from 0, so without their names the numbers are no chromosomes.
    chromosomes = [contig_ids[j] if contig_ids else f"contig{j}" for j in contigs]
    unknown = [0] * len(alleles)
    places = zip(chromosomes or unknown, positions or unknown, strict=True)
    variants = [
        Variant(str(id or "."), str(contig), str(position), ",".join(filter(None, others)), first)
        for id, (contig, position), (first, *others) in zip(
            ids or unknown, places, alleles, strict=True
        )
    ]
    mixed = counts.stored.attrs.get("mixed_ploidy")
    ploidy = 0 if mixed else counts.stored.shape[2]
    return with_variants(field, variants, columns, ploidy, padded=True)


def _listed(counts: Variable, name: str) -> list[Any]:
    found = counts.find(name)
    return [] if found is None else np.ma.getdata(loaded(found)).tolist()


def _counts(alleles: Array) -> Array:
    counts, missing = np.zeros(alleles.shape[:2], np.int16), np.zeros(alleles.shape[:2], bool)
    for copy in np.moveaxis(alleles, 2, 0):
        counts += copy > 0
        missing |= (copy == _MISSING) | (copy != copy)
    counts[missing] = _MISSING
    return counts

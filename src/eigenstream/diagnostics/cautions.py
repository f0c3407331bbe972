"""Traits of the data that make the advice, or the models, less than they seem."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from eigenstream.blocks import Array, Vector
from eigenstream.diagnostics.classification import Classification, are_unequal
from eigenstream.diagnostics.classifiers import HeldOutCounts
from eigenstream.diagnostics.spectrum import Spectrum
from eigenstream.diagnostics.words import columns_are, percent
from eigenstream.errors import counted, listing
from eigenstream.moments.sums import Sums
from eigenstream.products.blas import panels

_ROWS_PER_COLUMN = 5
# Ratios of deviations.
_LOUD_COLUMN = 5
_UNEQUAL_SPREADS = 2
_ROWS_FOR_A_SPREAD = 10
# Shares.
_FAR_LESS_KEPT = 0.1
_CENTRING_RECALL = 0.98


@dataclass(frozen=True)
class Caution:
    kind: str
    message: str
    remedy: str


def about_columns(sums: Sums, spectrum: Spectrum, names: Sequence[object]) -> Iterator[Caution]:
    """Yield the cautions that need no labels."""
    variances = np.square(spectrum.deviations / spectrum.scale)
    if loud := _loud_columns(variances):
        yield Caution(
            "dominant_column",
            f"{columns_are([names[j] for j in loud])} on a far larger scale than the others, with "
            f"{percent(variances[loud].sum() / variances.sum())} of the variance, so PCA sees "
            "little else.",
            "If the columns are in different units, pass standardize=True (--standardize).",
        )
    if constant := [names[j] for j in np.flatnonzero(spectrum.deviations == 0).tolist()]:
        yield Caution(
            "constant_columns",
            f"{columns_are(constant)} constant.",
            "Constant columns change no result. Leave them out with Prepare(select=...) "
            "(--select), and check that they were meant to be constant.",
        )
    if copies := _copies(sums.pooled(), spectrum.deviations * np.sqrt(sums.rows - 1)):
        pairs = [f"{names[copy]!r} repeats {names[first]!r}" for copy, first in copies[:5]]
        yield Caution(
            "duplicate_columns",
            f"Up to scale and offset, column {', '.join(pairs)}"
            + (f", and {len(copies) - 5:,} more repeat others." if copies[5:] else "."),
            "PCA counts a repeated column twice. Keep one of each with Prepare(select=...) "
            "(--select).",
        )
    if sums.rows < _ROWS_PER_COLUMN * spectrum.varying:
        yield Caution(
            "few_rows",
            f"{sums.rows:,} rows are few for {counted(spectrum.varying, 'column')}: the leading "
            "variances come out too large, and the directions partly follow noise.",
            "Trust the held-out figures over the variance kept. Add rows or select fewer columns"
            + ("." if sums.classes is None else ', and give LDA shrinkage="auto".'),
        )


def about_classes(
    found: Classification, held_counts: HeldOutCounts, names: Sequence[object]
) -> Iterator[Caution]:
    """Yield the cautions that need labels."""
    counts, classes, held = found.class_counts, found.classes, held_counts.rows.sum(axis=0)
    if are_unequal(counts) and not found.balanced:
        large, small = classes[[counts.argmax(), counts.argmin()]].tolist()
        yield Caution(
            "unequal_classes",
            f"Class {large!r} has {counts.max():,} rows and class {small!r} only "
            f"{counts.min():,}, so accuracy says little about the small classes.",
            'Read the confusion table. To weigh the classes alike, pass priors="balanced" '
            "(--priors balanced), here and to the classifier.",
        )
    yield from unequal_spreads(classes, held_counts)
    if perfect := [names[j] for j in np.flatnonzero(np.isinf(found.f_scores)).tolist()]:
        yield Caution(
            "label_leak",
            f"{columns_are(perfect)} constant within each class but not between them.",
            "Check for a copy of the labels, and leave it out with Prepare(select=...) (--select).",
        )
    if held[-1]:
        yield Caution(
            "unseen_classes",
            f"The training data lacks the class of {counted(held[-1], 'test row')}. Those count "
            "as wrong, and are not in the confusion table.",
            f"Check that both spell the labels alike, as in {listing(classes.tolist(), 5)}.",
        )


def about_search(metric: str, most: float, wanted: float | None) -> Iterator[Caution]:
    """Yield the cautions that follow from the recall with no component dropped."""
    if metric != "euclidean" and most < max(_CENTRING_RECALL, wanted or 0):
        yield Caution(
            "centring_hurts",
            f"Centring changes {'angles' if metric == 'cosine' else 'inner products'}: with no "
            f"component dropped, a search finds only {percent(most)} of the true neighbours.",
            "Pass center=False (--no-center), here and to PCA.",
        )
    if wanted is not None and most < wanted:
        yield Caution(
            "recall_not_reached",
            f"No number of components reaches a recall of {wanted:g}.",
            "Search the rows as they are, or ask for a lower recall.",
        )


def about_test_rows(k: int, training: float, test: float) -> Iterator[Caution]:
    """Yield a caution if k components keep a far smaller share of the test rows' variance."""
    if training - test > _FAR_LESS_KEPT:
        yield Caution(
            "test_rows_differ",
            f"At k = {k:,} the test rows keep only {percent(test)} of their variance, and the "
            f"training rows {percent(training)}.",
            "Check that both have the same columns, units and population, and fit on rows like "
            "those that the model will meet. compare shows what moved.",
        )


def _loud_columns(variances: Vector) -> list[int]:
    """Return one column with over half of the variance, or up to three with nearly all of it."""
    order = np.argsort(-variances)[: np.count_nonzero(variances)]
    for count, share in list(enumerate((0.5, 0.9, 0.9), 1))[: len(order) - 1]:
        loud, others = variances[order[:count]], variances[order[count:]]
        if loud.sum() > share * variances.sum() and loud[-1] > _LOUD_COLUMN**2 * np.median(others):
            return order[:count].tolist()
    return []


def _copies(sums: Sums, norms: Vector) -> list[tuple[int, int]]:
    """Return each column whose correlation with an earlier one is ±1, with the first such one."""
    varying, copies = np.flatnonzero(norms), list[tuple[int, int]]()
    norms = np.where(norms > 0, norms, np.inf)
    if sums.factor is not None:
        # To compare every pair would take d² steps. Copies agree on a few random mixes of the rows.
        mixes = np.random.default_rng(0).normal(size=(6, len(sums.factor))) @ sums.factor / norms
        marks = np.round(mixes * np.sign(mixes[0]), 5)[:, varying] + 0.0
        _, firsts, places = np.unique(marks, return_index=True, return_inverse=True, axis=1)
        pairs = zip(varying.tolist(), varying[firsts[places.ravel()]].tolist(), strict=True)
        return [(column, first) for column, first in pairs if first < column]
    scatter = sums.within
    for part in panels(len(norms)):
        alike = np.abs(scatter[part]) / norms / norms[part, None] > 1 - 1e-12
        columns, firsts = np.arange(part.start, part.stop), alike.argmax(axis=1)
        copied = alike.any(axis=1) & (firsts < columns)
        copies += zip(columns[copied].tolist(), firsts[copied].tolist(), strict=True)
    return copies


def unequal_spreads(classes: Array, held_counts: HeldOutCounts) -> Iterator[Caution]:
    """Yield a caution if, along some probe, two spreads differ by more than chance explains."""
    counts, squares = held_counts.rows.sum(axis=0)[:-1], held_counts.squares[:-1]
    enough = counts >= _ROWS_FOR_A_SPREAD
    if np.count_nonzero(enough) < 2:
        return
    # The probes have a pooled variance of 1, so the floor stands in only for a class with none.
    classes, rows = classes[enough], counts[enough, None] - 1
    floor = 1e-6 * rows
    squares = np.maximum(squares.compress(enough, axis=0), floor)
    doubt = 0.01 / squares.size
    least, most = squares / chdtri(rows, doubt), squares / chdtri(rows, 1 - doubt)
    ratios = least.max(axis=0) / most.min(axis=0)
    probe = ratios.argmax()
    if ratios[probe] > _UNEQUAL_SPREADS**2:
        pair = [least[:, probe].argmax(), most[:, probe].argmin()]
        (wide, narrow), spreads = classes[pair].tolist(), np.sqrt(squares / rows)[pair, probe]
        ratio = spreads[0] / spreads[1]
        times = f"{ratio:.1f}" if ratio < 100 else "over 100"
        yield Caution(
            "unequal_spreads",
            f"Along one leading axis, class {wide!r} spreads {times} times as far as class "
            f"{narrow!r}, and LDA assumes that all classes spread alike.",
            "Distrust LDA's probabilities. Try QDA, log1p on skewed columns, or KernelLDA.",
        )

"""Fitting to some rows, from their sums alone, and judging the fit on others."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from eigenstream.blocks import EPSILON, Indices, Matrix
from eigenstream.diagnostics.classifiers import (
    FoldModels,
    HeldOutCounts,
    HeldOutReduction,
    class_numbers,
    fisher_axes,
    rungs_up_to,
)
from eigenstream.diagnostics.folds import (
    FOLDS,
    Folding,
    FoldsReduction,
    quietly,
    short_rows,
    without,
)
from eigenstream.diagnostics.spectrum import HeldOut, Spectrum
from eigenstream.engine.runners import solving_threads
from eigenstream.engine.scan import Scan
from eigenstream.errors import InputError
from eigenstream.moments.sample import SampleReduction
from eigenstream.moments.several import SeveralReductions
from eigenstream.moments.sums import Sums

_PROBES = 8
# With more rows than this for each column, the intensity of shrinkage is too small to matter.
_SHRINKAGE_ROWS = 100


@contextmanager
def solving() -> Iterator[None]:
    """Solve quietly: the solvers' warnings are about models that the user never sees."""
    with quietly(), solving_threads():
        yield


def sample_reduction(width: int, rows: int | None = None) -> SampleReduction:
    """Return the reduction that draws the sample, whose size depends on the width alone."""
    return SampleReduction(min(max(2**21 // width, 500), 2000, rows or 2000))


def solve_bytes(width: int, short: int | None, classes: int = 0) -> int:
    """Return the most memory that is held between the passes, the sums and sample included.

    `short` is the number of rows, if the sums are factors.
    """
    d, k, folds, sample = width, classes, FOLDS, sample_reduction(width).size
    # The folds' sums, then those of all the rows and of the training rows, their axes, and work.
    numbers = short * (9 * d + 4 * short) + 32 * d if short else (folds + 8) * d * d
    numbers += min(sample, short or sample) * (3 * d + 1024)
    if classes:
        nested = (d + k) * (min(short or d, k * len(rungs_up_to(d))) + 2 * min(d, k))
        numbers += (folds + 1) * nested + (2 * folds + 12) * k * d + 3 * k * k
    return 8 * numbers


@dataclass(frozen=True)
class TrialParams:
    """The parameters of the models that are judged."""

    standardize: bool
    center: bool
    balanced: bool
    rounding: float = EPSILON
    """The relative precision of the type that the rows came in."""

    def spectrum(self, sums: Sums) -> Spectrum:
        return Spectrum.of(sums, self.standardize, self.center, self.rounding)


@dataclass(frozen=True)
class TrialFit:
    """PCA of some rows, and LDA if they have labels."""

    sums: Sums
    spectrum: Spectrum
    fisher: Matrix | None
    params: TrialParams

    @classmethod
    def of(cls, sums: Sums, params: TrialParams) -> "TrialFit":
        fisher = None if sums.classes is None else fisher_axes(sums, params.balanced)
        return cls(sums, params.spectrum(sums), fisher, params)

    def fold_models(self, whole: "TrialFit", wanted: Sequence[int]) -> list[FoldModels]:
        """Return the classifiers for the k that suit the `whole`, if there are labels."""
        if self.fisher is None or whole.fisher is None:
            return []
        rungs = rungs_up_to(whole.spectrum.rank, wanted), rungs_up_to(whole.fisher.shape[1])
        shrink = whole.sums.rows < _SHRINKAGE_ROWS * whole.sums.width
        balanced = self.params.balanced
        return [FoldModels.of(self.sums, self.spectrum, self.fisher, *rungs, balanced, shrink)]

    def held_out_reduction(
        self, fold_models: list[FoldModels], folding: Folding
    ) -> HeldOutReduction | None:
        """Return the pass that scores some classifiers, and measures spreads along leading axes."""
        sums, spectrum = self.sums, self.spectrum
        if self.fisher is None or sums.classes is None:
            return None
        axes = spectrum.axes(_PROBES)
        within = sums.within_along(axes).diagonal() / sums.count
        axes /= np.sqrt(np.maximum(within, 1e-12 * spectrum.variances[:_PROBES]))
        probes = np.hstack([self.fisher[:, :_PROBES], axes])
        centres = tuple(
            sums.deviations(model.origin, model.offset) @ probes for model in fold_models
        )
        held = 2 * sums.width * (sums.width if sums.factor is None else sums.rows)
        return HeldOutReduction(tuple(fold_models), sums.classes, probes, centres, folding, held)


def held_out_of(folds: tuple[Sums, ...], params: TrialParams, most: int) -> HeldOut:
    """Return how PCA alone fares on each fold, when it is fitted to the others."""
    totals = (
        HeldOut.of(params.spectrum(without(folds, i)), held, most)
        for i, held in enumerate(folds)
        if held.rows
    )
    with solving():
        return reduce(add, totals)


@dataclass(frozen=True)
class Trial:
    """How fits fare on rows that they have not seen. `wanted` are values of k to include."""

    held_out: HeldOut
    reduction: HeldOutReduction | None
    held_counts: HeldOutCounts | None = None
    expected: Indices | None = None
    """The rows that the first pass found, by fold and class."""

    @classmethod
    def on_folds(
        cls, whole: TrialFit, folds: tuple[Sums, ...], wanted: Sequence[int], folding: Folding
    ) -> "Trial":
        """Return all that the folds' sums tell, which leaves the classifiers for another pass."""
        totals, fold_models = [], []
        expected = np.zeros((len(folds), len(whole.sums.counts) + 1), np.intp)
        with solving():
            for i, held in enumerate(folds):
                fit = TrialFit.of(without(folds, i), whole.params)
                fold_models += fit.fold_models(whole, wanted)
                if held.rows:
                    totals.append(HeldOut.of(fit.spectrum, held, whole.spectrum.rank))
                if whole.sums.classes is not None and held.classes is not None:
                    expected[i, class_numbers(whole.sums.classes, held.classes)] = held.counts
                del fit
            reduction = whole.held_out_reduction(fold_models, folding)
        return cls(reduce(add, totals), reduction, expected=expected)

    def scored(self, scan: Scan) -> "Trial":
        """Return the trial with its classifiers scored, from a second pass over the same rows."""
        assert self.reduction is not None and self.expected is not None
        held_counts = scan.reduce(self.reduction)
        if not np.array_equal(held_counts.rows, self.expected):
            raise InputError(
                f"{scan.data.rows.name} gave other rows, or another order, when it was read again, "
                "so no row can be held out. Turn shuffling off, or store the data first."
            )
        return replace(self, held_counts=held_counts)

    @classmethod
    def on_test(cls, whole: TrialFit, scan: Scan, wanted: Sequence[int]) -> "Trial":
        """Return the trial on the user's test rows, from one pass over them."""
        with solving():
            reduction = whole.held_out_reduction(whole.fold_models(whole, wanted), Folding(1))
        sums = FoldsReduction(False, Folding(1), short=short_rows(scan))
        both = SeveralReductions((sums,) if reduction is None else (sums, reduction))
        folds, *held_counts = scan.reduce(both).parts
        (held,) = folds.parts
        if not held.rows:
            raise InputError(f"{scan.data.rows.name} has no usable rows. Give some, or no test=.")
        with solving():
            totals = HeldOut.of(whole.spectrum, held, whole.spectrum.rank)
        return cls(totals, reduction, *held_counts)

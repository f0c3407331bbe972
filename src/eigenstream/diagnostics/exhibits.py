"""What the page shows beyond the figures: the sample on the leading axes, and those axes."""

from dataclasses import dataclass

import numpy as np

from eigenstream.blocks import Array, Matrix
from eigenstream.diagnostics.spectrum import Spectrum
from eigenstream.moments.sample import Sample, SampleReduction
from eigenstream.moments.sums import Sums
from eigenstream.prepare.preprocessor import Preprocessor
from eigenstream.products.projection import centred_product

_AXES_SHOWN = 6


@dataclass(frozen=True)
class LeadingAxes:
    """The leading axes of one method."""

    scores: Matrix
    """Of the sample, on at most two axes."""
    loadings: Matrix
    shares: Array
    """Each axis's share of the variance, or of the separation."""

    @classmethod
    def of_pca(cls, sample: Sample, spectrum: Spectrum) -> "LeadingAxes":
        scores = centred_product(sample.rows, spectrum.origin, spectrum.offset, spectrum.axes(2))
        shares = spectrum.variances[:_AXES_SHOWN] / spectrum.variances.sum()
        return cls(scores, spectrum.components[:_AXES_SHOWN].copy(), shares)

    @classmethod
    def of_lda(cls, sample: Sample, sums: Sums, spectrum: Spectrum, axes: Matrix) -> "LeadingAxes":
        between = sums.counts @ np.square(sums.deviations(*sums.centre()) @ axes)
        scores = centred_product(sample.rows, *sums.centre(), axes[:, :2])
        # A weight times its column's deviation does not depend on the column's units.
        loadings = axes.T[:_AXES_SHOWN] * spectrum.deviations
        return cls(scores, loadings, between[:_AXES_SHOWN] / (between.sum() or 1.0))


@dataclass(frozen=True)
class Exhibits:
    name: str
    preprocessor: Preprocessor
    standardize: bool
    center: bool
    row_bytes: int | None
    """The size of one input row, unless rows are sparse."""
    latitudes: Array | None
    """In the shape of a row, if rows are maps."""
    labels: Array | None
    """Of the sample."""
    pca: LeadingAxes
    lda: LeadingAxes | None


def sample_reduction(width: int, rows: int | None = None) -> SampleReduction:
    """Return the reduction that draws the sample, whose size depends on the width alone."""
    return SampleReduction(min(max(2**21 // width, 500), 2000, rows or 2000))

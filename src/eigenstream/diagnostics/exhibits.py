"""What the page shows beyond the figures: the sample on the leading axes, and those axes."""

import re
from dataclasses import dataclass

import numpy as np

from eigenstream.blocks import Array, Matrix
from eigenstream.data.source import Source
from eigenstream.diagnostics.spectrum import Spectrum
from eigenstream.diagnostics.trials import TrialFit
from eigenstream.errors import InputError
from eigenstream.moments.sample import Sample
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

    @classmethod
    def of(
        cls, rows: Source, preprocessor: Preprocessor, whole: TrialFit, sample: Sample
    ) -> "Exhibits":
        spectrum, fisher = whole.spectrum, whole.fisher
        return cls(
            _without_folders(rows.name),
            preprocessor,
            whole.params.standardize,
            whole.params.center,
            None if rows.info.sparse else rows.info.row_bytes,
            _latitudes(rows),
            sample.labels,
            LeadingAxes.of_pca(sample, spectrum),
            None if fisher is None else LeadingAxes.of_lda(sample, whole.sums, spectrum, fisher),
        )


def _without_folders(name: str) -> str:
    """Return the name of some data from its file on: a report is shared, and a path is private."""
    parts = re.split(r"[/\\]", name)
    container = r"\.(zarr|zip|h5|hdf5|h5ad|loom|nc|npz|mat|parquet|arrow|safetensors)$"
    files = (i for i, part in enumerate(parts) if re.search(container, part, re.IGNORECASE))
    return "/".join(parts[next(files, -1) :])


def _latitudes(rows: Source) -> Array | None:
    """Return each cell's latitude, in the shape of a row, if rows are maps."""
    try:
        return rows.column_values("latitude").reshape(rows.row_shape)
    except InputError:
        return None

"""How the rows of an input become the rows that a model sees.

A `Preprocessor` is fixed once, from the data of the first fit, and saved with the model. Every
later block, whether it is learned from or transformed, goes through the same one.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import scipy

from eigenstream.blocks import (
    EPSILON,
    LARGEST,
    Array,
    Indices,
    Matrix,
    Rows,
    Vector,
    by_column,
    dense,
    is_sparse,
    take_columns,
    values_of,
)
from eigenstream.moments.sums import Sums
from eigenstream.prepare.columns import Columns, RowDescription
from eigenstream.prepare.faults import MissingValue, counted_among
from eigenstream.prepare.gaps import (
    KEEP_GAPS,
    all_finite,
    all_gaps,
    fill_or_drop,
    first_flagged,
    gaps_in,
    unmasked,
    with_every_covariate,
)
from eigenstream.prepare.grid import Grid
from eigenstream.prepare.learned import ColumnFit, Learned
from eigenstream.prepare.row_steps import through_select
from eigenstream.prepare.sparse_form import SparseForm
from eigenstream.prepare.steps import (
    TOTAL_COUNTS,
    Prepare,
    is_pending,
    steps_mismatch,
    sums_rows,
)
from eigenstream.prepare.totals import column_totals, with_shares_of_total
from eigenstream.prepare.units import Units
from eigenstream.products.column_steps import ColumnSteps, SteppedRows
from eigenstream.records import difference, record


class FeatureMap(Protocol):
    """A record that turns prepared rows into other features, as a kernel map does."""

    @property
    def width(self) -> int: ...

    def __call__(self, rows: Rows) -> Matrix: ...

    def converted(self, sums: Sums, other: Any) -> Sums:
        """Return sums of another map's values as sums of this one's, or refuse."""


@record("preprocessor")
class Preprocessor:
    """The columns that a model expects, and what it does to them."""

    row_shape: tuple[int, ...]
    feature_names: tuple[str, ...] | None = None
    missing: str = "error"
    prepare: Prepare | None = None
    selected: Indices | None = None
    """The input columns that `prepare` selects."""
    weights: Vector | None = None
    """The weight of each selected column."""
    blank: Indices | None = None
    """The *empty* input columns: those that were missing in every row of the fit."""
    fill: Vector | None = None
    """The mean of each input column, for `missing="mean"`."""
    feature_map: FeatureMap | None = None
    grid: Grid | None = None
    samples: tuple[str | int, ...] | None = None
    """The axes that counted the rows of the fit, if they were named."""
    nodata: int | float | str | None = None
    """The value that marked a gap in the rows of the fit, if the user named one."""
    rounding: float = EPSILON
    """The relative precision of the coarsest type that rows came in."""
    units: Units = ()
    variants: tuple[str, ...] | None = None
    totals: Vector | None = None
    """What each input column added to the rows' totals, if later data may lack some."""
    is_matrix: bool = False
    """Whether a second input had two axes, as predictions of it then do even for one column."""

    fills_last: bool = False
    """Whether `missing="mean"` fills a gap after `regress_out`, with a residual of 0."""

    keeps_sparse: bool = False
    """Whether rows come out in their `sparse_form`. A model's own preprocessor never says so."""

    @property
    def learned(self) -> Learned | None:
        """What the steps have learned, if they have."""
        return None if self.prepare is None else self.prepare._learned

    @property
    def covariates(self) -> tuple[str, ...]:
        """The variables to read beside the rows."""
        names = (self.prepare and self.prepare.regress_out) or ()
        summed = self.learned is not None and self.learned.sums_rows
        return tuple(name for name in names if not (summed and name == TOTAL_COUNTS))

    @property
    def fills(self) -> bool:
        """Whether the steps make sparse rows dense."""
        return self._column_fit is not None and not self.keeps_sparse

    @property
    def reads_every_column(self) -> bool:
        """Whether the columns that are not selected matter too."""
        return sums_rows(self.prepare)

    @property
    def carries_gaps(self) -> bool:
        """Whether gaps go through the steps. A block that has any is then dense."""
        return self.keeps_gaps or (self.fills_last and self.missing == "mean")

    @property
    def keeps_gaps(self) -> bool:
        """Whether they are still there in the rows that come out."""
        return self.missing in KEEP_GAPS

    @cached_property
    def sparse_form(self) -> SparseForm:
        assert self._column_fit is not None and self.prepare is not None
        return SparseForm(self._column_fit, self.prepare.clip, self._used_weights)

    def kept_sparse(self) -> "Preprocessor | None":
        """Return a copy that does not fill sparse rows, if they would be filled and need not be."""
        fit = self._column_fit
        able = fit is not None and fit.mild and self.feature_map is None and not self.keeps_gaps
        return replace(self, keeps_sparse=True) if able else None

    @cached_property
    def width_in(self) -> int:
        return int(math.prod(self.row_shape))

    @cached_property
    def plain_width(self) -> int | None:
        """The width of the matrices that come out as they went in, if they have no gap."""
        plain = self.prepare is None and self.feature_map is None and len(self.row_shape) == 1
        whole = self.width == self.width_in and self.nodata is None
        return self.width_in if plain and whole else None

    @cached_property
    def used(self) -> Indices:
        """The input columns that come out, in order."""
        chosen = np.arange(self.width_in) if self.selected is None else self.selected
        return chosen if self.blank is None else chosen[~np.isin(chosen, self.blank)]

    @property
    def width(self) -> int:
        """The width of the rows that come out."""
        if self.feature_map is not None:
            return self.feature_map.width
        if self.keeps_sparse:
            return self.sparse_form.width
        if self.selected is None:
            # Without listing the columns: a damaged model file may claim billions.
            return self.width_in - (0 if self.blank is None else len(self.blank))
        return len(self.used)

    @cached_property
    def columns(self) -> Columns:
        """What later data is matched with."""
        columns = Columns.of(self, self.selected, sums_rows(self.prepare), self.totals)
        return columns.with_absent_as_gaps() if self.missing == "project" else columns

    @cached_property
    def needed(self) -> Indices:
        """The input columns whose values matter: a row's total takes in those not selected."""
        if not sums_rows(self.prepare):
            return self.used
        return np.setdiff1d(np.arange(self.width_in), () if self.blank is None else self.blank)

    def row_bytes(self, entries: int | None = None) -> int:
        """Return the most memory that `apply` takes for a row, which may be sparse."""
        plain = self.missing == "error" and self.prepare is None and self.blank is None
        # A sparse block has indices too, and may be twice as full as usual.
        values = min(4 * entries, self.width_in) if entries else self.width_in
        values = self.width_in if self.carries_gaps else values
        mapped = 0 if self.feature_map is None else 24 * self.width + 8 * self.width_in
        filled = 0 if self._column_fit is None else 16 * len(self.used)
        if self.keeps_sparse:
            filled += 40 * min(values, len(self.used))
        return (2 if plain else 26) * values + mapped + filled + 512 * len(self.covariates)

    def names(self) -> list[str | int]:
        """Return the name, or else the number in the input, of each column that is used."""
        names = self.feature_names
        return [j if names is None else names[j] for j in self.used.tolist()]

    def without(self, blank: Indices) -> "Preprocessor":
        """Return a copy in which exactly these input columns are missing in every row."""
        if self.learned is not None and self.learned.blank is not None:
            blank = np.union1d(blank, self.learned.blank)
        return replace(self, blank=blank if len(blank) else None)

    def narrowed(self, places: Indices) -> "Preprocessor":
        """Return a copy that selects only these of the columns that are used."""
        weights = None if self.weights is None else self._used_weights[places]
        return replace(self, selected=self.used[places], weights=weights)

    def only(self, places: Indices) -> "Preprocessor":
        """Return what gives only these of the used columns: from them alone, if it has no steps."""
        if self.prepare is not None:
            return self.narrowed(places)
        numbers = self.used[places]
        chosen = self.columns.take(numbers)
        return Preprocessor(
            chosen.row_shape,
            chosen.feature_names,
            self.missing,
            fill=None if self.fill is None else self.fill[numbers],
            rounding=self.rounding,
            units=chosen.units,
            variants=chosen.variants,
        )

    def in_order_of(self, other: "Preprocessor") -> tuple["Preprocessor", Indices | None]:
        """Return this preprocessor for rows whose columns come as another's do.

        With it comes the place that each column of its output had before. That is None, and
        nothing changes, unless the two need the same columns under names that stand otherwise.
        """
        ours, theirs = self.feature_names, other.feature_names
        mapped = self.feature_map is not None or other.feature_map is not None
        if ours is None or theirs is None or ours == theirs or mapped:
            return self, None
        places = other.columns.places_in(ours)
        pairs = (places[other.needed], self.needed), (places[other.used], self.used)
        if not all(np.array_equal(np.sort(found), np.sort(own)) for found, own in pairs):
            return self, None
        other.columns.require_found(places, ours, "one of the two")
        by_number = np.argsort(self.used)
        order = by_number[np.searchsorted(self.used, places[other.used], sorter=by_number)]
        weights = None
        if self.weights is not None and other.weights is not None:
            weights = other.weights.copy()
            weights[other._not_empty] = self._used_weights[order]
        # A column that only the other has is not needed, and so what is said of it does not matter.
        columns = self.columns.take(places) if (places >= 0).all() else other.columns
        moved = replace(
            other,
            missing=self.missing,
            prepare=self.prepare,
            weights=weights,
            rounding=self.rounding,
            units=columns.units,
            variants=columns.variants,
        )
        return moved, order

    def linear_steps(self) -> tuple[Vector, Vector]:
        """Return the shift and factor of each used column in `scale` and `feature_weights`.

        Those two steps turn x into (x − shift) · factor. The others are not counted.
        """
        fit, shift, factors = self._column_fit, np.zeros(len(self.used)), np.ones(len(self.used))
        if fit is not None and fit.scales is not None:
            shift, factors = fit.means if fit.regression is None else shift, 1 / fit.scales
        return shift, factors * self._used_weights

    def nonlinear_steps(self) -> list[str]:
        """Return the names of the steps that are not an affine function of a row."""
        names = ("normalize", "log1p", "regress_out", "clip")
        return [name for name in names if getattr(self.prepare, name, None)]

    def with_missing(self, missing: str) -> "Preprocessor":
        """Return this preprocessor with another rule for missing values."""
        return self if missing == self.missing else replace(self, missing=missing)

    def with_rounding(self, rounding: float) -> "Preprocessor":
        """Return this preprocessor, having also taken in rows of this relative precision."""
        return self if rounding <= self.rounding else replace(self, rounding=rounding)

    def totals_in(self, rows: Rows) -> Vector | None:
        """Return what a raw block adds to `totals`, if those are needed and not yet known."""
        steps = self.prepare
        if steps is None or self.totals is not None or self.feature_names is None:
            return None
        if not sums_rows(steps) or (self.selected is None and not steps.most_variable):
            return None
        return column_totals(rows, squared=steps.normalize == "l2")

    def with_totals(self, totals: Vector | None) -> "Preprocessor":
        """Return this preprocessor with the totals of a pass, if it took any."""
        return self if totals is None else replace(self, totals=totals)

    def with_empty_columns(self, rows: Array) -> Array:
        """Return values for the used columns, widened with NaN for the empty ones among them."""
        if self.blank is None:
            return rows
        wide = np.full((len(rows), len(self._not_empty)), np.nan, rows.dtype)
        wide[:, self._not_empty] = rows
        return wide

    def as_maps(self, rows: Array) -> Array:
        """Return values for the used columns in the shape of input rows, with NaN elsewhere."""
        maps = np.full((len(rows), self.width_in), np.nan)
        maps[:, self.used] = rows
        return maps.reshape(len(rows), *self.row_shape)

    def mismatch(self, other: "Preprocessor") -> str | None:
        """Return why rows taken in by the two cannot be summed together, or None if they can."""
        return (
            self.column_mismatch(other)
            or steps_mismatch(self.prepare, other.prepare)
            or difference(self.selected, other.selected, "the set of selected columns")
            or difference(self.weights, other.weights, "the weight of each column")
            or difference(self.blank, other.blank, "the set of columns missing in every row")
            or difference(self.feature_map, other.feature_map, "the feature map")
        )

    def column_mismatch(self, other: RowDescription) -> str | None:
        """Return how the columns of a source, or of another model, differ from these."""
        return self.columns.mismatch(other)

    def begin(
        self, rows: Rows, covariates: Mapping[str, Array]
    ) -> tuple[Rows, Array | None, dict[str, Array]]:
        """Return a block as it is after `select`, which rows it kept, and their covariates."""
        original, kept, gaps = rows, None, None
        if not self.takes_all:
            rows = take_columns(rows, self.needed)
        rows = unmasked(rows)
        if not all_finite(values_of(rows)):
            masked = isinstance(original, np.ma.MaskedArray) and original
            if self.carries_gaps:
                rows = dense(rows)
                fills_for_now = not self.keeps_gaps or sums_rows(self.prepare)
                gaps = np.isnan(rows) if fills_for_now else None
            rows, kept = fill_or_drop(rows, self.needed, self.missing, self.fill, masked)
            if gaps is not None and self.keeps_gaps:
                rows = self.with_stand_ins(rows)
        if self.prepare is None:
            return rows, kept, {}
        if covariates:
            rows, kept = with_every_covariate(rows, kept, covariates, self.missing)
        chosen = slice(None) if kept is None else kept
        beside = {name: np.ma.getdata(values)[chosen] for name, values in covariates.items()}
        with counted_among(None if kept is None else np.flatnonzero(kept)):
            rows = through_select(rows, self.prepare, self._places, self.used, beside)
        if gaps is not None and gaps.any():
            # They were filled only for the sake of the rows' totals.
            rows[gaps if self._places is None else gaps[:, self._places]] = np.nan
        return rows, kept, beside

    def with_stand_ins(self, rows: Array) -> Array:
        """Return the needed columns with values in their gaps that give each row a fair total."""
        assert self.prepare is not None
        if not (gaps := np.isnan(rows)).any():
            return rows
        if self.totals is None:
            problem = (
                'is missing, and the steps need its row\'s total. Fit with missing="mean" or '
                '"drop". To project such rows, fit on named columns with select or most_variable, '
                "so that the model knows each column's share of the totals."
            )
            raise MissingValue(*first_flagged(rows, gaps, self.needed)[:2], problem)
        return with_shares_of_total(rows, self.totals[self.needed], self.prepare.normalize == "l2")

    def finish(
        self, rows: Rows, covariates: Mapping[str, Array], places: Indices | None = None
    ) -> Rows:
        """Return what the steps after `select` make of rows from `begin`, which they may change.

        If the rows have only some of the used columns, `places` says which.
        """
        fills = self.fills_last and self.missing == "mean" and not is_sparse(rows)
        if fills and (fit := self._column_fit) is not None:
            if not all_finite(rows):
                rows = np.where(np.isnan(rows), fit.fitted(covariates, len(rows)), rows)
            rows = scipy.sparse.csr_array(rows) if self.keeps_sparse else rows
        if self.keeps_sparse:
            return self.sparse_form.rows(rows, covariates)
        if self.prepare is not None and not is_pending(self.prepare):
            rows = self._by_column(rows, covariates, places)
        if self.feature_map is not None:
            rows = self.feature_map(rows) if rows.shape[0] else np.empty((0, self.width))
        return rows

    @cached_property
    def acts_by_column(self) -> bool:
        """Whether each value that comes out follows from one that went in, and no row is lost."""
        it = self.prepare or Prepare()
        by_row = it.normalize or it.log1p or it.regress_out or it.scale == "binomial"
        keeps_rows = self.missing == "error" or (self.missing == "mean" and self.fill is not None)
        return keeps_rows and not (by_row or self.feature_map or self.keeps_sparse)

    def unchecked(self, rows: Array) -> Rows:
        """Do as `begin` and `finish` do if it `acts_by_column`, but leave the work to a kernel.

        A value that `begin` would refuse still comes out as a bad value.
        """
        rows = np.asarray(unmasked(rows if self.takes_all else take_columns(rows, self.needed)))
        fills = self.missing == "mean" and rows.dtype.kind == "f"
        return SteppedRows(rows, self._unchecked_steps) if fills or self._column_steps else rows

    def finish_lazily(self, rows: Rows, covariates: Mapping[str, Array]) -> Rows:
        """Do as `finish` does, but leave to a kernel the steps that it can take."""
        last = self.feature_map is None and not (self.keeps_sparse or self.fills_last)
        if last and self._column_steps and not is_sparse(rows):
            return SteppedRows(rows, self._column_steps)
        return self.finish(rows, covariates)

    def _by_column(
        self, rows: Rows, covariates: Mapping[str, Array], places: Indices | None
    ) -> Rows:
        """Return the rows after `regress_out`, `scale`, `clip` and `feature_weights`."""
        if (steps := self._column_steps) and not is_sparse(rows):
            return SteppedRows(rows, steps if places is None else steps.take(places)).toarray()
        fit, clip = self._column_fit, None if self.prepare is None else self.prepare.clip
        weights = None if self.weights is None else self._used_weights
        if places is not None:
            fit, weights = fit and fit.take(places), None if weights is None else weights[places]
        rows = rows if fit is None else fit.apply(rows, covariates)
        values = values_of(rows)
        if clip is not None:
            np.clip(values, -clip, clip, out=values)
        if weights is not None:
            values *= by_column(weights, rows)
        return rows

    def empty_in(self, rows: Rows) -> Indices:
        """Return the needed columns that have no value in this block, unless all have none."""
        if not gaps_in(rows.data[: rows.indptr[1]] if is_sparse(rows) else rows[0]).any():
            return self.needed[:0]
        empty = all_gaps(rows)[self.needed]
        return self.needed[empty & ~empty.all()]

    def no_longer_empty(self, rows: Rows) -> Indices:
        """Return the empty columns that have a value in this block."""
        blank = self.blank
        return self.needed[:0] if blank is None else blank[~all_gaps(rows[:, blank])]

    def describe(self, column: int) -> str:
        """Return an input column as messages name it."""
        names = self.feature_names
        return f"column {column}" + ("" if names is None else f" ({names[column]!r})")

    @cached_property
    def takes_all(self) -> bool:
        """Whether every input column is needed, in its own order."""
        return np.array_equal(self.needed, np.arange(self.width_in))

    @cached_property
    def _places(self) -> Indices | None:
        """Where the used columns are among those needed, unless they are the same."""
        same = np.array_equal(self.needed, self.used)
        return None if same else np.searchsorted(self.needed, self.used)

    @cached_property
    def _not_empty(self) -> Array:
        chosen = np.arange(self.width_in) if self.selected is None else self.selected
        return np.isin(chosen, self.used)

    @cached_property
    def _used_weights(self) -> Vector:
        return np.ones(len(self.used)) if self.weights is None else self.weights[self._not_empty]

    @cached_property
    def _column_steps(self) -> ColumnSteps | None:
        """The steps after `select`, if there are any, all are learned and none is a regression."""
        fit, steps = self._column_fit, self.prepare
        if steps is None or is_pending(steps) or (fit and fit.regression):
            return None
        if not (fit or steps.clip or self.weights is not None):
            return None
        shift, scales = (fit.means, fit.scales) if fit else (None, None)
        return ColumnSteps.of(
            len(self.used), shift=shift, scales=scales, weights=self._used_weights, clip=steps.clip
        )

    @cached_property
    def _unchecked_steps(self) -> ColumnSteps:
        steps = self._column_steps or ColumnSteps.of(len(self.used))
        fill = steps.fill if self.fill is None or self.missing != "mean" else self.fill[self.used]
        return steps._replace(fill=fill, largest=LARGEST)

    @cached_property
    def _column_fit(self) -> ColumnFit | None:
        known = self.learned
        if known is None or known.fit is None:
            return None
        then = replace(self, selected=known.selected, blank=known.blank).used
        if np.array_equal(then, self.used):
            return known.fit
        order = np.argsort(then)
        return known.fit.take(order[np.searchsorted(then, self.used, sorter=order)])


def rounding_of(rows: Any) -> float:
    """Return the relative precision of a source's values. Whole numbers count as float64."""
    dtype = getattr(rows, "dtype", np.dtype(np.float64))
    return float(np.finfo(dtype).eps) if dtype.kind == "f" else EPSILON

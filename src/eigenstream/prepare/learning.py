"""Learning the steps of a `Prepare`, in as few passes as will do.

One pass serves every step that it can. Only a logarithm stands in the way: it is not linear, so the
moments after it must wait for the median that comes before it.
"""

import re
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from eigenstream.blocks import EPSILON, Indices, Vector
from eigenstream.errors import InputError, warn
from eigenstream.moments.column_moments import ColumnMoments, ColumnMomentsReduction
from eigenstream.moments.reduction import Reduction, S
from eigenstream.moments.weight import require_rows
from eigenstream.prepare.covariate_moments import CovariateMoments
from eigenstream.prepare.learned import ColumnFit, Learned, Regression
from eigenstream.prepare.least_squares import least_squares
from eigenstream.prepare.preprocessor import Preprocessor
from eigenstream.prepare.present import NormalEquationsReduction, PresentMomentsReduction
from eigenstream.prepare.step_statistics import (
    NotLogarithms,
    StepStatistics,
    StepStatisticsReduction,
)
from eigenstream.prepare.steps import TOTAL_COUNTS, Prepare
from eigenstream.prepare.variability import highest, normalised_dispersions
from eigenstream.products.blas_threads import blas_threads

# Below this share of a column's variance, what a regression leaves has lost too many digits.
_CANCELLED = 1e-5
# Sums of squares this many times as large as the result cost it three digits.
_MILD = 1e3
_NOT_LOGARITHMS = (
    '{}: variability="dispersion" takes the values for logarithms, as scanpy does, and they {}. '
    'For counts, add log1p=True (--log1p). For other values, use variability="variance".'
)


class Reader(Protocol):
    """What learning needs of a `Scan`. Its first pass takes any empty columns out."""

    @property
    def data(self) -> Any: ...

    @property
    def preprocessor(self) -> Preprocessor: ...

    def reduce_through(
        self, preprocessor: Preprocessor, reduction: Reduction[S]
    ) -> tuple[S, Preprocessor]: ...

    def reduce_raw(self, view: Any, reduction: Reduction[S]) -> S: ...

    def with_means(self, preprocessor: Preprocessor) -> Preprocessor: ...

    def leave_out(self, empty: Indices, fill: Vector | None = None) -> None: ...


def learn_steps(preprocessor: Preprocessor, scan: Reader, rows: Any) -> Preprocessor:
    """Return a preprocessor with its steps learned from `rows`, which the scan reads."""
    return _Learner(preprocessor, scan, rows).learn()


class _Learner:
    def __init__(self, preprocessor: Preprocessor, scan: Reader, rows: Any) -> None:
        assert preprocessor.prepare is not None
        self._scan, self._rows, self._steps = scan, rows, preprocessor.prepare
        self._so_far = preprocessor
        self._total: float | None = None
        self._fits = bool(self._steps.regress_out or self._steps.scale)

    def learn(self) -> Preprocessor:
        steps = self._steps
        as_stored = not (steps.normalize or steps.log1p or steps.most_variable or steps.regress_out)
        if as_stored and self._so_far.missing == "mean":
            # To fill a column with its mean changes neither that mean nor the squares about it.
            if steps.scale == "binomial":
                self._so_far = self._scan.with_means(self._so_far)
                assert self._so_far.fill is not None
                means = self._so_far.fill[self._so_far.used]
                return self._fixed(ColumnFit(means, scales=self._binomial_scales(means)))
            if self._so_far.selected is None and not self._rows.info.sparse:
                return self._fixed(self._column_fit(self._filled_moments()))
        moments, ranked = self._before_logarithm() if steps.normalize == "median" else (None, False)
        if steps.most_variable and not ranked:
            moments = self._rank(moments)
        if not self._fits:
            return self._fixed(None)
        moments = moments or self._moments()
        return self._fixed(self._column_fit(moments))

    def _before_logarithm(self) -> tuple[CovariateMoments | None, bool]:
        """Find the median. Return any moments that are final, and whether columns were ranked."""
        steps = self._steps
        disperses = bool(steps.most_variable) and steps.variability == "dispersion"
        final = not steps.log1p and (self._fits or bool(steps.most_variable))
        found = self._read(totals=True, moments=final or disperses, logged=False)
        if not len(found.totals.values):
            raise InputError(
                f'{self._rows.name} has no row with a positive total, so normalize="median" has '
                "nothing to go by. Give raw counts."
            )
        self._total = found.totals.median()
        moments = found.moments.times(self._total)
        if disperses:
            moments = moments.take(self._keep(_dispersions(moments.columns)))
        return moments if final else None, disperses

    def _rank(self, moments: CovariateMoments | None) -> CovariateMoments | None:
        """Keep the most variable columns, and return their moments if a later step needs them."""
        steps, name = self._steps, self._rows.name
        if steps.variability == "variance":
            moments = moments or self._moments()
            return moments.take(self._keep(moments.columns.variances))
        # Values that were normalised here are known to be no logarithms.
        as_they_are = steps.normalize is not None and not steps.log1p
        if as_they_are or (steps.log1p and not self._fits):
            moments = self._read(moments=True, logged=False).moments
            return moments.take(self._keep(_dispersions(moments.columns)))
        try:
            found = self._read(moments=self._fits, unlogged=True)
        except NotLogarithms:
            raise InputError(_NOT_LOGARITHMS.format(name, "are too large to be")) from None
        if found.whole and not steps.log1p:
            raise InputError(_NOT_LOGARITHMS.format(name, "are all whole numbers"))
        return found.moments.take(self._keep(_dispersions(found.unlogged)))

    def _keep(self, scores: Vector) -> Indices:
        """Select only the columns with the highest scores, and return their places."""
        assert self._steps.most_variable is not None
        places = highest(scores, self._steps.most_variable)
        if not len(places):
            raise InputError(
                f"{self._rows.name} has no column with a dispersion to rank. Give counts, or use "
                'variability="variance".'
            )
        self._so_far = self._so_far.narrowed(places)
        return places

    def _column_fit(self, moments: CovariateMoments) -> ColumnFit:
        columns = moments.columns
        require_rows(columns.count)
        means, squares = columns.origin + columns.offset, columns.squares
        if self._steps.scale == "binomial":
            return ColumnFit(means, scales=self._binomial_scales(means))
        fit = ColumnFit(means)
        if self._steps.regress_out:
            # One thread gives the same bits whatever `workers` is, which a resumed fit needs.
            with blas_threads(1):
                coefficients, squares, rank = least_squares(moments)
            self._check_terms(moments, rank)
            fit = ColumnFit(means, Regression(moments.terms, moments.means, coefficients))
            if columns.present is not None and len(
                (own := NormalEquationsReduction(moments)).gappy
            ):
                self._stage(logged=True)
                sums = self._reduce(own)
                with blas_threads(1):
                    fit, squares[own.gappy] = own.solved(sums, fit)
        left, clip = squares, self._steps.clip
        if clip is not None:
            left = np.minimum(left, clip**2 * (left if self._steps.scale else columns.count))
        fit = replace(fit, mild=_is_mild(fit, moments, left))
        if self._steps.scale is None:
            return fit
        if (squares < _CANCELLED * columns.squares).any():
            squares = self._read(moments=True, through=fit).moments.columns.squares
        # What rounding alone leaves must not be blown up to a deviation of 1.
        rounding = max(self._so_far.rounding, 64 * EPSILON)
        noise = rounding**2 * columns.count * means**2 + 1e-24 * columns.squares
        variances = replace(columns, squares=squares).variances
        varies = (squares > noise) & (variances > 0)
        return replace(fit, scales=np.where(varies, np.sqrt(variances), 1.0))

    def _check_terms(self, moments: CovariateMoments, rank: int) -> None:
        rows, name = moments.columns.rows, self._rows.name
        for variable, level in dict(moments.terms).items():
            if re.fullmatch(r"\d{4}-\d\d-\d\d([ T].*)?", level or ""):
                warn(
                    f"{name}: {variable!r} is text, so regress_out takes a mean for each of its "
                    "values. For a trend, store it as dates or as numbers."
                )
        if rank + 1 >= rows:
            raise InputError(
                f"{name}: regress_out has {rank + 1:,} terms for {rows:,} rows, which leaves "
                "nothing of them. Leave out any variable that has a level for each row."
            )

    def _binomial_scales(self, means: Vector) -> Vector:
        if not ((means >= 0) & (means <= 2)).all():
            at = int(np.abs(means - 1).argmax())
            column = self._so_far.describe(int(self._so_far.used[at]))
            raise InputError(
                f'{self._rows.name}: {column} has the mean {means[at]:g}, and scale="binomial" is '
                "for genotypes from 0 to 2. Mark missing calls with nodata=, or use "
                'scale="std".'
            )
        variances = means / 2 * (1 - means / 2)
        return np.where(variances > 0, np.sqrt(variances), 1.0)

    def _filled_moments(self) -> CovariateMoments:
        """Find the means that fill the gaps, and in the same pass the moments of filled rows."""
        found = self._scan.reduce_raw(self._scan.data, PresentMomentsReduction())
        means = found.origin + found.offset
        empty = np.flatnonzero(np.broadcast_to(found.counts, means.shape) == 0)
        self._scan.leave_out(empty, means)
        self._so_far = self._scan.preprocessor
        filled = replace(found, present=None).select(self._so_far.used)
        return CovariateMoments.without_covariates(filled)

    def _moments(self) -> CovariateMoments:
        """Return the moments of the rows as they are after `select`."""
        if self._steps.regress_out or self._so_far.carries_gaps or self._rows.info.sparse:
            return self._read(moments=True).moments
        self._stage(logged=True)
        return CovariateMoments.without_covariates(self._reduce(ColumnMomentsReduction(None)))

    def _read(
        self, logged: bool = True, through: ColumnFit | None = None, **wanted: Any
    ) -> StepStatistics:
        """Return statistics of the rows as they are after `select`, or else `through` a fit."""
        steps, entries = self._steps, self._rows.info.entries
        wanted["gaps"] = self._so_far.carries_gaps
        if through is None:
            self._stage(logged)
            # A regression is of the values after any logarithm.
            covariates = (steps.regress_out or ()) if logged or not steps.log1p else ()
            return self._reduce(StepStatisticsReduction(entries, covariates=covariates, **wanted))
        weights = self._so_far.weights
        self._so_far = replace(self._fixed(through, replace(steps, clip=None)), weights=None)
        found = self._reduce(StepStatisticsReduction(None, **wanted))
        self._so_far = replace(self._so_far, weights=weights)
        return found

    def _reduce(self, reduction: Reduction[S]) -> S:
        summary, self._so_far = self._scan.reduce_through(self._so_far, reduction)
        return summary

    def _stage(self, logged: bool) -> None:
        """Make the next pass give the rows as they are after `select`."""
        steps = self._steps
        stage = replace(
            steps, normalize=self._total or steps.normalize, log1p=steps.log1p and logged
        )
        self._so_far = replace(self._so_far, prepare=stage)

    def _fixed(self, fit: ColumnFit | None, steps: Prepare | None = None) -> Preprocessor:
        steps, so_far, rows = steps or self._steps, self._so_far, self._rows
        stored = [it.name for it in getattr(rows, "stored", ())] if steps.regress_out else []
        learned = Learned(
            steps,
            so_far.row_shape,
            so_far.feature_names,
            so_far.grid,
            so_far.selected,
            so_far.weights,
            so_far.blank,
            self._total,
            fit,
            TOTAL_COUNTS in (steps.regress_out or ()) and TOTAL_COUNTS not in stored,
            units=so_far.units,
            variants=so_far.variants,
            totals=so_far.totals,
        )
        return replace(so_far, prepare=replace(steps, _learned=learned))


def _is_mild(fit: ColumnFit, moments: CovariateMoments, left: Vector) -> bool:
    """Return whether no column's fit, or any term of it, is far larger than the squares `left`."""
    sizes = np.sqrt(moments.columns.count) * np.abs(fit.coefficients[-1])
    if fit.regression is not None:
        sizes += np.sqrt(np.abs(moments.scatter.diagonal())) @ np.abs(fit.regression.coefficients)
    return bool((sizes**2 <= _MILD * left).all())


def _dispersions(moments: ColumnMoments) -> Vector:
    require_rows(moments.count)
    return normalised_dispersions(moments.origin + moments.offset, moments.variances)

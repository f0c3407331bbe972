"""What the steps of a `Prepare` have learned, and how that is applied to a block."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from eigenstream.blocks import Array, Indices, Matrix, Rows, Vector, is_sparse
from eigenstream.errors import listing
from eigenstream.prepare.covariate_moments import Term, design_matrix, is_category
from eigenstream.prepare.faults import BadValue
from eigenstream.prepare.grid import Grid
from eigenstream.prepare.units import Units
from eigenstream.records import record

# Up to this many terms, a dense product is the faster.
_FEW_TERMS = 24


@record("regression")
class Regression:
    """Each column's fit on some covariates: its mean, plus (z − `means`) @ `coefficients`."""

    terms: tuple[Term, ...]
    means: Vector
    coefficients: Matrix

    def design(self, covariates: Mapping[str, Array]) -> tuple[list[Vector], list[Indices]]:
        """Return each covariate's entry in each row of the design matrix, and the term it is in."""
        entries, places = [], []
        for name, levels in self._places.items():
            values = covariates[name]
            if is_category(values) == (None in levels):
                now, then = "a number", "a category"
                if is_category(values):
                    now, then = then, now
                problem = f"has {now} as its {name!r}, which was {then} in the fit. Store it alike."
                raise BadValue(0, None, problem)
            if None in levels:
                entries.append(values - self.means[levels[None]])
                places.append(np.full(len(values), levels[None]))
            else:
                entries.append(np.ones(len(values)))
                places.append(_places_of(values, levels, name))
        return entries, places

    @cached_property
    def _places(self) -> dict[str, dict[str | None, int]]:
        places: dict[str, dict[str | None, int]] = {}
        for j, (name, level) in enumerate(self.terms):
            places.setdefault(name, {})[level] = j
        return places

    @cached_property
    def mean_of_levels(self) -> Vector:
        """What the indicators, which are not centred, add to each column on average."""
        indicators = np.array([level is not None for _, level in self.terms])
        return np.einsum("i,ij->j", self.means * indicators, self.coefficients)


def _places_of(values: Array, levels: dict[str | None, int], name: str) -> Indices:
    found, first, codes = np.unique(values, return_index=True, return_inverse=True)
    places = np.array([levels.get(level, -1) for level in found.tolist()])
    if (places < 0).any():
        row = int(first[places < 0].min())
        raise BadValue(
            row,
            None,
            f"has the level {str(values[row])!r} of {name!r}, which the fit did not see, so "
            f"regress_out has no mean for it. Its levels are {listing(levels)}. Leave out such "
            "rows, or fit on data that has every level.",
        )
    return places[codes]


@record("column-fit")
class ColumnFit:
    """What is subtracted from each column, and what the rest is divided by."""

    means: Vector
    regression: Regression | None = None
    scales: Vector | None = None
    mild: bool = False
    """Whether what is subtracted is small enough to be taken off the sums, and lose few digits."""

    @cached_property
    def coefficients(self) -> Matrix:
        """The coefficient of each term in each column, with the intercepts last."""
        if (regression := self.regression) is None:
            return self.means[None]
        return np.vstack([regression.coefficients, self.means - regression.mean_of_levels])

    def design(
        self, covariates: Mapping[str, Array], count: int
    ) -> tuple[list[Vector], list[Indices]]:
        """Return the design of `count` rows, as `Regression.design` does, with the intercept."""
        entries, places = self.regression.design(covariates) if self.regression else ([], [])
        return [*entries, np.ones(count)], [*places, np.full(count, len(self.coefficients) - 1)]

    def take(self, places: Indices) -> "ColumnFit":
        """Return the fit of some of the columns."""
        regression = self.regression and replace(
            self.regression, coefficients=self.regression.coefficients[:, places]
        )
        scales = None if self.scales is None else self.scales[places]
        return ColumnFit(self.means[places], regression, scales, self.mild)

    def fitted(self, covariates: Mapping[str, Array], count: int) -> Matrix:
        """Return what is subtracted from `count` rows, as a new matrix."""
        if self.regression is None:
            return np.tile(self.means, (count, 1))
        terms = len(self.coefficients)
        design = design_matrix(*self.design(covariates, count), terms)
        return (design.toarray() if terms <= _FEW_TERMS else design) @ self.coefficients

    def apply(self, rows: Rows, covariates: Mapping[str, Array]) -> Matrix:
        """Return the scaled residuals of a block, as a new dense matrix."""
        if not rows.shape[0]:
            return np.empty(rows.shape)
        out = self.fitted(covariates, rows.shape[0])
        if is_sparse(rows):
            starts = np.repeat(np.arange(0, out.size, out.shape[1]), np.diff(rows.indptr))
            out.ravel()[starts + rows.indices] -= rows.data
        else:
            out -= rows
        # The sign is put right along with the scale, which saves a sweep.
        out *= -1.0 if self.scales is None else -1 / self.scales
        return out


@record("learned-steps")
class Learned:
    """The values that steps took from the data of one fit, and the columns that it had."""

    steps: object
    """The `Prepare` that learned them, as it was before that."""
    row_shape: tuple[int, ...]
    feature_names: tuple[str, ...] | None
    grid: Grid | None
    selected: Indices | None
    """The input columns that `select` and `most_variable` keep."""
    weights: Vector | None
    blank: Indices | None
    total: float | None = None
    """The median of the row totals."""
    fit: ColumnFit | None = None
    """For the selected columns that are not empty."""
    sums_rows: bool = False
    """Whether "total_counts" was the raw row total, as none was stored."""
    units: Units = ()
    variants: tuple[str, ...] | None = None
    totals: Vector | None = None
    """What each input column added to the rows' totals, if later data may lack some."""

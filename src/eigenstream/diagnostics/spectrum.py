"""The whole spectrum of some rows, and how well each number of its axes serves other rows."""

from dataclasses import dataclass

import numpy as np

from eigenstream.blocks import Array, Matrix, Vector
from eigenstream.methods.covariance import column_deviations
from eigenstream.methods.eigen import above_rounding, with_fixed_signs
from eigenstream.methods.pca import PcaMethod
from eigenstream.moments.sums import Sums
from eigenstream.products.blas import panels


@dataclass(frozen=True)
class Spectrum:
    """Every principal axis that has variance, largest first."""

    rows: int
    origin: Vector
    offset: Vector
    deviations: Vector
    """Of each column, and 0 for a constant one."""
    scale: Vector
    """What each column is divided by: its deviation if columns are standardised, and else 1."""
    variances: Vector
    components: Matrix

    @classmethod
    def of(cls, sums: Sums, standardize: bool, center: bool, rounding: float) -> "Spectrum":
        method = PcaMethod(center=center, standardize=standardize, rounding=rounding)
        deviations = column_deviations(sums, method.resolution)
        variances, components, (origin, offset, scale) = method.every_axis(sums)
        rank = min(len(variances), sums.rows - center) if deviations.any() else 0
        scale = np.ones(sums.width) if scale is None else scale
        axes = variances[:rank], with_fixed_signs(components[:rank])
        return cls(sums.rows, origin, offset, deviations, scale, *axes)

    @property
    def rank(self) -> int:
        return len(self.variances)

    @property
    def width(self) -> int:
        return len(self.scale)

    @property
    def varying(self) -> int:
        """The number of columns that are not constant."""
        return int(np.count_nonzero(self.deviations))

    def axes(self, k: int) -> Matrix:
        """Return the matrix that turns centred rows into their first k scores."""
        return (self.components[:k] / self.scale).T

    def variance_kept(self) -> Vector:
        """Return the share of the variance in the first k axes, for k from 1 up."""
        totals = np.cumsum(self.variances)
        return totals / totals[-1]

    def information_ratio(self) -> Vector:
        """Return η for k from 1 up."""
        totals = np.cumsum(np.square(self.variances / self.variances[0]))
        return np.sqrt(totals / totals[-1])

    def effective_rank(self) -> float:
        """Return exp of the entropy of the shares: how many equal variances would be as spread."""
        shares = self.variances / self.variances.sum()
        return float(np.exp(-shares @ np.log(shares)))


@dataclass(frozen=True)
class HeldOut:
    """Totals over rows that the axes were not fitted to, for k from 0 up."""

    rows: int
    errors: Vector
    """The squared distances of the rows from their reconstructions."""
    likelihoods: Vector
    """The log-likelihood of probabilistic PCA, or NaN where its covariance is singular."""

    @classmethod
    def of(cls, fitted: Spectrum, held: Sums, most: int) -> "HeldOut":
        """Return the totals for k up to `most`, which the held-out rows' sums alone decide."""
        held = held.pooled()
        shift = held.deviations(fitted.origin, fitted.offset)[0]
        total = float((held.squares() + held.count * shift**2) @ fitted.scale**-2.0)
        along = np.zeros(fitted.rank)
        for part in panels(fitted.rank):
            axes = fitted.components[part] / fitted.scale
            along[part] = held.within_along(axes.T).diagonal() + held.count * (axes @ shift) ** 2
        errors = above_rounding(total - _running(along), fitted.width)
        likelihoods = _likelihoods(fitted, held.rows, along, errors)
        more = max(most - fitted.rank, 0)
        errors = np.pad(errors, (0, more), mode="edge")
        likelihoods = np.pad(likelihoods, (0, more), constant_values=np.nan)
        return cls(held.rows, errors[: most + 1], likelihoods[: most + 1])

    def most_likely(self, width: int) -> int:
        """Return the k of the highest likelihood. To keep every axis is the model of one fewer."""
        return int(np.nan_to_num(self.likelihoods[:width], nan=-np.inf).argmax())

    def confirmed(self, k: int) -> int:
        """Return how many of the first k axes to keep, past which these rows are less likely."""
        likelihoods = np.nan_to_num(self.likelihoods[: k + 1], nan=-np.inf)
        if not np.isfinite(likelihoods[-1]):
            # A fold has no noise left to judge by.
            return k
        return int(np.flatnonzero(likelihoods >= likelihoods.max() - np.sqrt(self.rows))[-1])

    def __add__(self, other: "HeldOut") -> "HeldOut":
        likelihoods = self.likelihoods + other.likelihoods
        return HeldOut(self.rows + other.rows, self.errors + other.errors, likelihoods)


def _likelihoods(fitted: Spectrum, rows: int, along: Vector, errors: Vector) -> Vector:
    d, variances = fitted.width, fitted.variances
    others = d - np.arange(fitted.rank)
    noise = np.cumsum(variances[::-1])[::-1] / others
    across = rows * others * np.log(noise) + errors[:-1] / noise
    across = np.append(across, 0.0 if fitted.rank == d else np.nan)
    constant = rows * (d * np.log(2 * np.pi) + 2 * np.log(fitted.scale).sum())
    return -0.5 * (_running(rows * np.log(variances) + along / variances) + across + constant)


def _running(values: Array) -> Vector:
    """Return the sum of the first k values, for k from 0 up."""
    return np.append(0.0, np.cumsum(values))

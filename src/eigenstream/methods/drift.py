"""How two sets of rows differ, from their sums."""

from collections.abc import Callable

import numpy as np
import scipy.linalg

from eigenstream.blocks import Matrix, Vector
from eigenstream.methods.eigen import is_constant, padded
from eigenstream.methods.pca import PcaMethod
from eigenstream.methods.significance import SumOfSquares
from eigenstream.moments.sums import Sums

_LEVEL = 0.99
# Real rows have heavier tails than normal ones, so their covariances are allowed twice the error.
_TAILS = 2.0
# The standard errors by which a variance must stand above the next, for its axis to be its own.
_GAP = 3.0
_SAME_SPAN = 1e-7
_ROUNDING = 1e-12


def mean_shift(a: Sums, b: Sums) -> Vector:
    """Return b's mean less a's."""
    (origin_a, offset_a), (origin_b, offset_b) = a.centre(), b.centre()
    return (origin_b - origin_a) + (offset_b - offset_a)


def loadings_of(sums: Sums) -> Matrix:
    """Return L with LᵀL the covariance: the principal axes that vary, times their deviations."""
    sums.require_variance()
    variances, axes, _ = PcaMethod().every_axis(sums)
    return axes * np.sqrt(variances)[:, None]


def bures_distance(a: Matrix, b: Matrix) -> float:
    """Return tr(A + B − 2(AB)^½) for the covariances that have these loadings.

    It is found as the least ‖Qa − b‖² over rotations Q, in which nothing large cancels.
    """
    a, b = sorted((a, b), key=len)
    if len(a):
        left, _, right = np.linalg.svd(b @ a.T, full_matrices=False)
        b = b - (left @ right) @ a
    return float(np.vdot(b, b))


def principal_angles(a: Matrix, b: Matrix, k: int) -> Vector:
    """Return the angles between the spans of the first k loadings of each, largest first."""
    if not k:
        return np.zeros(0)
    a, b = (part[:k] / np.linalg.norm(part[:k], axis=1, keepdims=True) for part in (a, b))
    return scipy.linalg.subspace_angles(a.T, b.T)


class Chance:
    """What sampling alone would make of two sets of independent rows, given their loadings."""

    def __init__(self, sums: tuple[Sums, Sums], loadings: tuple[Matrix, Matrix]) -> None:
        self._sums, self._rows = sums, [it.effective_count for it in sums]
        # At unit size, sixth powers stay within range.
        self._size = max(float(np.abs(part).max(initial=0)) for part in loadings) or 1.0
        self._loadings = [part / self._size for part in loadings]
        self._spectra = [np.square(part).sum(axis=1) for part in self._loadings]

    def distinct_axes(self, most: int) -> int:
        """Return the most leading axes, up to a number, whose span both sets of rows determine."""
        counts = np.arange(1, min(most, *map(len, self._spectra)) + 1)
        a, b = self._loadings
        if len(counts) and principal_angles(a, b, len(counts))[0] < _SAME_SPAN:
            return len(counts)
        distinct = np.ones(len(counts), bool)
        for spectrum, n, sums in zip(self._spectra, self._rows, self._sums, strict=True):
            above, below = spectrum[counts - 1], np.append(spectrum, 0)[counts]
            # North's rule. Past the last axis that so few rows can span, the gap means nothing.
            distinct &= above - below > _GAP * np.sqrt(2 / n) * np.hypot(above, below)
            distinct &= counts < sums.rows - 1
        return int(counts[distinct].max(initial=0))

    def differences(self, angles: Vector) -> tuple[str, ...]:
        """Return the names of the differences that are beyond chance."""
        (a, b), k = self._loadings, len(angles)
        shift = mean_shift(*self._sums) / self._size
        t2, t4 = self._over_rows(lambda it: it @ it), self._over_rows(lambda it: np.sum(it**4))
        apart = sum(it @ it for it in self._spectra) - 2 * np.square(a @ b.T).sum()
        # The squared error of a covariance has the mean (tr²C + trC²)/n.
        s = sum(1 / (n - 1) for n in self._rows)
        expected = self._over_rows(lambda it: it.sum() ** 2 + it @ it)
        variance = 4 * (t2**2 + s * t4)
        spread = np.square(np.subtract(*(it.sum() for it in self._spectra)))
        tests = {
            "means": (shift @ shift, SumOfSquares.of(self._of_means()), 1.0),
            "total_variance": (spread, SumOfSquares.of(np.array([2 * t2])), _TAILS),
            "covariances": (apart, _with_moments(expected, variance), _TAILS),
            "axes": (np.square(np.sin(angles)).sum(), self._of_angles(k), _TAILS),
        }
        return tuple(
            name
            for name, (found, chance, allowance) in tests.items()
            if found > allowance * chance.quantile(_LEVEL, sum(self._rows) - 2) + _ROUNDING
        )

    def _over_rows(self, of_spectrum: Callable[[Vector], float]) -> float:
        pairs = zip(self._spectra, self._rows, strict=True)
        return float(sum(of_spectrum(spectrum) / (n - 1) for spectrum, n in pairs))

    def _of_means(self) -> Vector:
        """Return variances for the difference of the means, as if both had the same axes."""
        length = max(map(len, self._spectra))
        pairs = zip(self._spectra, self._rows, strict=True)
        return np.sum([padded(spectrum, length) / n for spectrum, n in pairs], axis=0)

    def _of_angles(self, k: int) -> SumOfSquares:
        """Each kept axis leans towards each other one, with the variance λμ/n(λ − μ)²."""
        weights = np.zeros((k, max(map(len, self._spectra)) - k))
        for spectrum, n in zip(self._spectra, self._rows, strict=True):
            kept, rest = spectrum[:k, None], spectrum[k:]
            products, gaps = kept * rest, np.square(kept - rest)
            shares = products / np.maximum(n * gaps, products)
            weights[:, : len(rest)] += shares
        return SumOfSquares.of(weights)


def _with_moments(mean: float, variance: float) -> SumOfSquares:
    """Return the multiple of a χ² that has this mean and variance."""
    return SumOfSquares(mean, variance / 2, (variance / 2) ** 2 / (mean or 1.0))


def standardised_shifts(a: Sums, b: Sums) -> Vector:
    """Return each column's shift of mean in pooled deviations, for rows without labels.

    A column that is constant in each set has moved by 0 or infinitely far.
    """
    shift, sizes = mean_shift(a, b), np.abs(np.add(*a.centre()))
    # Each variance counts for as many rows as it is worth, however far their weights have decayed.
    rows = [it.effective_count - 1 for it in (a, b)]
    own = [it.squares() / it.degrees_of_freedom for it in (a, b)]
    variances = np.average(own, axis=0, weights=rows)
    moved = ~is_constant(np.square(shift), sizes)
    endless = np.where(moved, np.copysign(np.inf, shift), 0.0)
    varies = ~is_constant(variances, sizes)
    return np.divide(shift, np.sqrt(variances), out=endless, where=varies)

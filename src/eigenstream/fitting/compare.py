"""`compare`: what moved between two sets of rows."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from eigenstream.blocks import Vector
from eigenstream.errors import InputError
from eigenstream.fitting.moments import Moments
from eigenstream.methods import drift
from eigenstream.methods.sides import require_count

# A shift is told of if it is this many deviations, and beyond what sampling would give.
_NOTABLE_SHIFT = 0.1
_NOTABLE_SPREAD = 0.05
_NOTABLE_DEGREES = 10
_CHANCE = ", which may be chance."


@dataclass(frozen=True, eq=False)
class Comparison:
    """How a second set of rows differs from a first. Print it for a few sentences on what moved.

    Attributes
    ----------
    frechet_distance : float
        ‖μ_a − μ_b‖² + tr(C_a + C_b − 2(C_a C_b)^½): the squared distance, as FID is.
    principal_angles : array
        The angles in radians, largest first, between the spans of the leading principal axes.
        Axes that sampling leaves undetermined, as it does those of noise, have none.
    shifted_columns : dict
        Each column's mean in b less that in a, in pooled standard deviations, largest in magnitude
        first. The keys are the columns' names, or else their numbers.
    beyond_chance : tuple of str
        Which of "means", "total_variance", "covariances" and "axes" differ by more than two
        independent samples of one population would, 99 times in 100.
    """

    frechet_distance: float
    principal_angles: Vector
    shifted_columns: dict[str | int, float] = field(repr=False)
    _sentences: tuple[str, ...] = field(repr=False)
    beyond_chance: tuple[str, ...] | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the figures and the sentences as values that JSON takes.

        Returns
        -------
        dict
            The attributes, and "summary". An infinite shift, of a constant column, is None.

        Examples
        --------
        >>> a, b = es.accumulate([[0.0], [2.0]]), es.accumulate([[3.0], [5.0]])
        >>> round(es.compare(a, b).to_dict()["frechet_distance"], 6)
        9.0
        """
        shifts = {
            name: shift if math.isfinite(shift) else None
            for name, shift in self.shifted_columns.items()
        }
        return {
            "frechet_distance": self.frechet_distance,
            "principal_angles": self.principal_angles.tolist(),
            "shifted_columns": shifts,
            "beyond_chance": None if self.beyond_chance is None else list(self.beyond_chance),
            "summary": list(self._sentences),
        }

    def __str__(self) -> str:
        return "\n".join(self._sentences)


def compare(a: object, b: object, *, n_components: int = 10) -> Comparison:
    """Return how the rows behind `b` differ from those behind `a`, without reading either.

    Parameters
    ----------
    a, b : Moments, or fitted models that have `moments_`
        They must have the same columns and steps.
    n_components : int
        The most principal axes of each to take the angles between. Fewer are taken if the last
        cannot be told from the next.

    Returns
    -------
    Comparison
        With `frechet_distance`, `principal_angles`, `shifted_columns`, `beyond_chance` and
        `to_dict()`.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(1000, 3))
    >>> drift = es.compare(es.accumulate(X), es.accumulate(X + [0, 2, 0]))
    >>> round(drift.frechet_distance, 6), next(iter(drift.shifted_columns))
    (4.0, 1)
    """
    require_count(n_components)
    a, b = _moments_of(a), _moments_of(b)
    b = b._in_order_of(a)
    if reason := a._preprocessor.mismatch(b._preprocessor):
        raise InputError(
            f"The two cannot be compared: {reason}. Fit both on the same columns, with the same "
            "steps. For steps that learn, give the second prepare=first.prepare_."
        )
    first, second = a._sums.pooled(), b._sums.pooled()
    loadings = drift.loadings_of(first), drift.loadings_of(second)
    shift = drift.mean_shift(first, second)
    apart, reshaped = float(shift @ shift), drift.bures_distance(*loadings)
    chance = drift.Chance((first, second), loadings)
    angles = drift.principal_angles(*loadings, chance.distinct_axes(int(n_components)))
    real = chance.differences(angles)
    shifts = drift.standardised_shifts(first, second)
    names = (a if a._preprocessor.feature_names else b)._preprocessor.names()
    names = names if len(set(names)) == len(names) else a._preprocessor.used.tolist()
    shifted = {names[j]: float(shifts[j]) for j in np.argsort(-np.abs(shifts), kind="stable")}
    before, after = (float(np.vdot(part, part)) for part in loadings)
    sentences = (
        _of_chance(real),
        _of_distance(apart, reshaped, (before + after) / 2),
        _of_means(shifted, math.sqrt(1 / first.effective_count + 1 / second.effective_count)),
        _of_spread(before, after, "total_variance" in real),
        *_of_angles(angles, first.width, "axes" in real),
    )
    return Comparison(apart + reshaped, angles, shifted, sentences, real)


def _moments_of(given: Any) -> Moments:
    if isinstance(given, Moments):
        return given
    remedy = "Give Moments from accumulate(X), or a PCA, LDA or QDA that keeps its sums."
    if not hasattr(given, "__fit__"):
        raise InputError(f"compare cannot take a {type(given).__name__}. {remedy}")
    fit = given.__fit__()
    if fit.method.pairs or fit.method.draws_landmarks or fit.solver != "covariance":
        raise InputError(f"This {fit.method.name} has no moments to compare. {remedy}")
    return fit.moments()


def _of_chance(real: tuple[str, ...]) -> str:
    if not real:
        return "As a whole, the two differ no more than samples of one population may by chance."
    *others, last = (f"the {name.replace('_', ' ')}" for name in real)
    listed = f"{', '.join(others)} and {last}" if others else last
    return f"The two differ beyond chance in {listed}."


def _of_distance(apart: float, reshaped: float, variance: float) -> str:
    distance = apart + reshaped
    if distance <= 1e-12 * variance:
        return "The two have the same means and covariances."
    size = f", or {distance / variance:.1%} of the total variance" if variance else ""
    return (
        f"The squared Fréchet distance is {distance:.4g}{size}. Of that, {apart / distance:.0%} "
        f"comes from the means and {reshaped / distance:.0%} from the covariances."
    )


def _of_means(shifted: dict[str | int, float], standard_error: float) -> str:
    # The largest of d chance shifts is about sqrt(2 ln d) standard errors.
    least = max(_NOTABLE_SHIFT, (2 + math.sqrt(2 * math.log(len(shifted)))) * standard_error)
    moved = [(name, shift) for name, shift in shifted.items() if abs(shift) > least]
    if not moved:
        return f"No column's mean moved by more than {least:.2g} standard deviations."
    told = ", ".join(
        f"column {name!r} {'rose' if shift > 0 else 'fell'} "
        + (f"by {abs(shift):.3g}" if math.isfinite(shift) else "from one constant to another")
        for name, shift in moved[:3]
    )
    return (
        f"The mean of {len(moved):,} of {len(shifted):,} columns moved by more than {least:.2g} "
        f"standard deviations: {told}{', and others by less' if len(moved) > 3 else ''}."
    )


def _of_spread(before: float, after: float, real: bool) -> str:
    if abs(after - before) <= _NOTABLE_SPREAD * before:
        return f"The total variance stayed within {_NOTABLE_SPREAD:.0%}."
    verb = "rose" if after > before else "fell"
    return f"The total variance {verb} from {before:.4g} to {after:.4g}{'.' if real else _CHANCE}"


def _of_angles(angles: Vector, width: int, real: bool) -> list[str]:
    """All the axes together span everything, and so have no angle to tell of."""
    if len(angles) == width:
        return []
    if not len(angles):
        return ["No leading axes stand clear of the next in both, so there is no angle to give."]
    degrees, span = np.degrees(angles), f"The span of the first {len(angles)} principal axes"
    if not (turned := np.count_nonzero(degrees > _NOTABLE_DEGREES)):
        return [f"{span} stayed within {degrees[0]:.1f}°."]
    return [
        f"{span} turned by more than {_NOTABLE_DEGREES}° in {turned} direction(s), and by at most "
        f"{degrees[0]:.0f}°{'.' if real else _CHANCE}"
    ]

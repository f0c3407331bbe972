"""What a fit says of itself: its figures, its components as maps, and what a result file holds."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from eigenstream.blocks import Array, Matrix, Vector
from eigenstream.data.labelled.results import as_labelled_maps
from eigenstream.data.result import Components
from eigenstream.errors import InputError, listing
from eigenstream.fitting.fit import Fit
from eigenstream.fitting.lineage import lineage_of

# Of the figures, those that a file of scores holds.
_IN_RESULTS = (
    "explained_variance",
    "explained_variance_ratio",
    "explained_variance_error",
    "eigenvalues",
    "timescales",
    "correlations",
    "squared_covariance_fraction",
)


def score_names(fit: Fit, side: int = 0) -> tuple[str, ...]:
    """Return the names of the scores' columns, such as "pca0", or for a second input "cca0_y"."""
    prefix, suffix = fit.method.name.lower(), "_y" if side else ""
    return tuple(f"{prefix}{i}{suffix}" for i in range(fit.solved.n_components))


def figures(fit: Fit) -> dict[str, Any]:
    """Return those of the method's figures that this solution can give."""
    found, solution = {}, fit.solution
    for name in fit.method.figures:
        with suppress(AttributeError):
            found[name] = getattr(solution, name)
    return found


def components_of(fit: Fit, names: Sequence[str] | None = None, side: int = 0) -> Components:
    """Return what a file of the scores of one input holds of the model."""
    kept = {name: values for name, values in figures(fit).items() if name in _IN_RESULTS}
    columns, names = fit.sides[side], score_names(fit, side) if names is None else tuple(names)
    makers = _map_makers(fit, side)
    whole = Components(
        names,
        kept,
        makers,
        columns.grid,
        columns.feature_names,
        frozenset(fit.inputs),
        lineage=None if side else partial(lineage_of, fit, "scores"),
    )
    return whole.first(len(names))


def maps(fit: Fit, kind: str, names: Sequence[str], side: int = 0) -> Any:
    """Return a map for each of the components `names`, in the shape of a row of one input."""
    makers, grid = _map_makers(fit, side), fit.sides[side].grid
    if kind not in makers:
        raise InputError(
            f"This {fit.method.name} has no maps of kind={kind!r}. Use {listing(makers)}. "
            '"covariance" and "correlation" are those of a PCA with center=True.'
        )
    return makers[kind]() if grid is None else as_labelled_maps(makers[kind](), kind, names, grid)


def _map_makers(fit: Fit, side: int) -> dict[str, Callable[[], Array]]:
    """Return, for each kind of map that the fit has, the function that gives those."""
    if fit.method.draws_landmarks:
        return {}
    solution, columns = fit.solution.y if side else fit.solution, fit.sides[side]
    makers = {"components": partial(columns.as_maps, solution.components)}
    if getattr(fit.method, "center", False):
        makers["covariance"] = partial(_regression_maps, fit, solution, None)
        if solution.deviations is not None:
            makers["correlation"] = partial(_regression_maps, fit, solution, solution.deviations)
    return makers  # type: ignore[return-value]


def _regression_maps(fit: Fit, axes: Any, deviations: Vector | None) -> Matrix:
    """Return each column's covariance with each score of variance 1, or else its correlation."""
    values, factors = axes.loadings(), fit.preprocessor.linear_steps()[1]
    if deviations is None:
        return fit.preprocessor.as_maps(values * reciprocal(factors))
    return fit.preprocessor.as_maps(
        (values * reciprocal(deviations * np.sign(factors))).clip(-1, 1)
    )


def reciprocal(values: Vector) -> Vector:
    """Return 1/x, with NaN for 0: a column of no weight or variance has left no trace."""
    return np.divide(1, values, out=np.full(len(values), np.nan), where=values != 0)

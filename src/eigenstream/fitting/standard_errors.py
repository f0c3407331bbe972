"""`standard_errors`: the jackknife over groups of rows, from the sums of each."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import accumulate
from numbers import Number
from operator import add
from typing import Any

import numpy as np
import scipy

from eigenstream.blocks import EPSILON, Matrix, Vector
from eigenstream.engine.resume import resumable
from eigenstream.engine.runners import solving_threads
from eigenstream.engine.scan import Scan
from eigenstream.errors import EigenstreamWarning, InputError, Unavailable, warn
from eigenstream.fitting.accumulate import reduce_groups
from eigenstream.fitting.fit import Fit
from eigenstream.fitting.inputs import later_data
from eigenstream.methods.base import whole_number
from eigenstream.methods.covariance import column_deviations
from eigenstream.methods.drift import mean_shift
from eigenstream.methods.eigen import beyond_chance
from eigenstream.moments.labels import union
from eigenstream.moments.sums import Sums

# So many more components are solved for, since one of them may take the place of the last.
_EXTRA_COMPONENTS = 2
# Two components of equal variance are reported with this probability.
_LEVEL = 0.99


@dataclass(frozen=True, eq=False)
class StandardErrors:
    """The standard errors of a model's figures, in their shapes. Print it for a table.

    Attributes
    ----------
    components, explained_variance_ratio : arrays of shape (k, d) and (k,)
        Those of `components_` and `explained_variance_ratio_`.
    explained_variance, eigenvalues : arrays of shape (k,)
        The first is a PCA's, and the second an LDA's.
    n_groups : int
        How many groups were left out in turn. Student's t has one degree of freedom fewer.
    too_close : tuple of pairs of int
        The components, counted from 0, that cannot be told apart. k is the first that was not kept.
    """

    components: Matrix = field(repr=False)
    explained_variance_ratio: Vector
    n_groups: int
    too_close: tuple[tuple[int, int], ...]
    _name: str = field(repr=False)
    _values: Vector = field(repr=False)
    _estimates: Matrix = field(repr=False)
    """The model's own values, and their shares."""

    @property
    def explained_variance(self) -> Vector:
        return self._values_as("explained_variance")

    @property
    def eigenvalues(self) -> Vector:
        return self._values_as("eigenvalues")

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as values that JSON takes.

        Returns
        -------
        dict

        Examples
        --------
        >>> X = np.random.default_rng(0).normal(size=(1000, 2)) * [3, 1]
        >>> es.standard_errors(es.PCA(1).fit(X), X).to_dict()["n_groups"]
        20
        """
        return {
            self._name: self._values.tolist(),
            "explained_variance_ratio": self.explained_variance_ratio.tolist(),
            "components": self.components.tolist(),
            "n_groups": self.n_groups,
            "too_close": [list(pair) for pair in self.too_close],
        }

    def __str__(self) -> str:
        heading = "eigenvalue" if self._name == "eigenvalues" else "variance"
        cells = [("component", heading, "share", "loadings")]
        figures = *self._estimates, self._values, self.explained_variance_ratio, self.components
        for i, (value, share, error, of_share, loadings) in enumerate(zip(*figures, strict=True)):
            shown = f"{value:.6g} ± {error:.3g}", f"{share:.2%} ± {of_share:.2%}"
            cells.append((str(i + 1), *shown, f"at most ± {loadings.max():.2g}"))
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["   ".join(map(str.rjust, row, widths)) for row in cells]
        return "\n".join([f"Standard errors, from {self.n_groups:,} groups of rows", *lines])

    def _values_as(self, name: str) -> Vector:
        if name != self._name:
            raise Unavailable(f"These errors have no {name}. Use {self._name}.")
        return self._values


@resumable
def standard_errors(
    model: Any, X: Any, y: Any = None, *, groups: Any = 20, sample_weight: Any = None
) -> StandardErrors:
    """Return the standard errors of a model's variances and components, from one pass.

    The model is solved again without each group of rows in turn. Components are matched with the
    model's own first, so a change of sign or of order is no error. Two that are too close to be
    told apart give a warning. Steps that `prepare` learned stay as they are.

    Parameters
    ----------
    model : PCA or LDA
        It is fitted, and is not changed.
    X, y, sample_weight
        What it was fitted to. Other rows are refused.
    groups : int, array, name or path
        How many runs of consecutive rows to take, or a key for each row, as for `accumulate`'s
        `by`. Rows within a group may depend on each other, and groups must not. An iterator, whose
        length is not known, is cut into up to twice as many runs.

    Returns
    -------
    StandardErrors
        With `components`, `explained_variance_ratio`, a PCA's `explained_variance` or an LDA's
        `eigenvalues`, `too_close`, `n_groups` and `to_dict()`.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(20_000, 3)) * [3, 2, 1]
    >>> pca = es.PCA(2).fit(X)
    >>> pca.explained_variance_.round(), es.standard_errors(pca, X).explained_variance.round(1)
    (array([9., 4.]), array([0.1, 0. ]))
    """
    fit = _fit_of(model)
    method, through = fit.method, fit.preprocessor
    # A model that cannot be solved is refused before any row is read.
    _ = fit.solved
    runs = whole_number("groups", groups, 2) if isinstance(groups, Number | None) else None
    by = None if runs else groups
    data = later_data(method.name, through, X, y, sample_weight, method.labelled, by)
    scan = Scan(data, through, frozen=True, settings={"estimator": "standard_errors", "runs": runs})
    parts = reduce_groups(scan, method.reduction(fit.precision), method, runs)
    if len(parts) < 2:
        raise InputError(
            "All the rows are in one group, so none can be left out. Give more groups."
        )
    with solving_threads():
        whole = reduce(add, parts.values())
    _require_own_rows(fit, whole, data.rows.name)
    with solving_threads(whole.width):
        errors = _jackknife(fit, parts, whole, "run" if runs else "group")
    if errors.too_close:
        pairs = [f"{i + 1} and {j + 1}" for i, j in errors.too_close]
        more = f"; and {len(pairs) - 4:,} more pairs" if len(pairs) > 4 else ""
        warn(
            f"Components {'; '.join(pairs[:4])}{more} (counting from 1) are too close to be told "
            "apart. Other rows could give any mixture of the two, so read them together, and do "
            "not rely on the errors of either."
        )
    return errors


def _fit_of(model: Any) -> Fit:
    fit = model.__fit__() if hasattr(model, "__fit__") else None
    if fit is None or fit.method.name not in ("PCA", "LDA"):
        name = type(model).__name__ if fit is None else fit.method.name
        raise InputError(f"A {name} has no standard errors. Give a fitted PCA or LDA.")
    if fit.method.half_life or getattr(_weighted(fit), "freedom", None) is not None:
        raise InputError(
            "A model that has forgotten rows has no standard errors. Fit one without forget or "
            "half_life, and give older rows less sample_weight."
        )
    if (missing := fit.preprocessor.missing) not in ("error", "drop", "mean"):
        raise InputError(
            f"A model with missing={missing!r} has no standard errors. Fit with "
            'missing="drop" or "mean".'
        )
    return fit


def _weighted(fit: Fit) -> Any:
    """Return what knows the weight of the rows: the sums if they were kept, or the solution."""
    return fit.sums if fit.solver == "covariance" and fit.summary is not None else fit.solved


def _require_own_rows(fit: Fit, whole: Sums, name: str) -> None:
    """Refuse rows whose errors would not be the model's."""
    remedy = "Give the rows, labels and weights of the fit, or fit the model to these."
    if not np.isclose(whole.count, fit.count, rtol=1e-9, atol=0):
        raise InputError(
            f"The model stands for {fit.count:,.10g} rows, and {name} for {whole.count:,.10g}. "
            + remedy
        )
    if not isinstance(own := _weighted(fit), Sums):
        return
    sizes = np.abs(np.add(*own.centre()))
    slack = 1e-3 * column_deviations(own) + 1e-6 * sizes
    spreads = (np.sqrt(sums.squares() / sums.count) for sums in (own, whole))
    if (np.abs([mean_shift(own, whole), np.subtract(*spreads)]) > slack).any():
        raise InputError(f"{name} has other means or variances than the model's rows. {remedy}")


def _jackknife(fit: Fit, parts: dict[Any, Sums], whole: Sums, kind: str) -> StandardErrors:
    solution, k, count = fit.solution, fit.solved.n_components, len(parts)
    name = "eigenvalues" if fit.method.labelled else "explained_variance"
    method, turned = _for_parts(fit, whole, list(parts.values()))
    duals = _duals(fit, whole)

    def figures(sums: Sums) -> tuple[Matrix, Matrix]:
        """Return the components, and the values over their shares, in the model's order."""
        found = method.solve(sums, fit.precision)
        order, signs = _matched(duals, found.components)
        values = np.array([getattr(found, name), found.explained_variance_ratio])
        return found.components[order[:k]] * signs[:, None], values[:, order]

    moved, squares, replicates = np.zeros_like(duals), np.zeros_like(duals), []
    with warnings.catch_warnings(action="ignore", category=EigenstreamWarning):
        for key, rest in zip(parts, _without_each(list(parts.values())), strict=True):
            try:
                if len(rest.counts) < len(whole.counts):
                    raise InputError("It holds all the rows of a class.")
                components, values = figures(rest)
            except InputError as error:
                raise InputError(
                    f"The model cannot be solved without {kind} {key!r} of {count:,}. {error} "
                    "Fit a model of fewer components, or give more groups= (--groups)."
                ) from None
            components -= solution.components
            moved += components
            squares += np.square(components)
            replicates.append(values)
    loadings = np.sqrt((count - 1) * np.maximum(squares / count - np.square(moved / count), 0))
    errors = np.sqrt(count - 1) * np.std(replicates, axis=0)[:, :k]
    close = () if turned else _too_close(np.array(replicates)[:, 0, : k + 1])
    own = np.array([getattr(solution, name), solution.explained_variance_ratio])
    return StandardErrors(loadings, errors[1], count, close, name, errors[0], own)


def _for_parts(fit: Fit, whole: Sums, parts: Sequence[Sums]) -> tuple[Any, bool]:
    """Return the method that solves the rest of the rows, and whether it turns its components."""
    method: Any = fit.method
    k, changes = fit.solved.n_components, dict[str, Any]()
    turned = (method.objective == "trace_ratio") if method.labelled else bool(method.rotation)
    most = min(whole.width, whole.rows - max(part.rows for part in parts))
    if method.labelled:
        if (within := method.pca_components) is not None:
            most = min(most, max(int(within), k))
        most = min(most, len(whole.counts) - 1)
        if _differ_in_classes(parts, whole):
            # Rows that are sorted by class would make the classes' shares seem uncertain.
            changes["priors"] = dict(
                zip(fit.solved.classes.tolist(), fit.solved.priors, strict=True)
            )
    if not turned:
        changes["align"] = None
    wanted = k if turned else max(min(k + _EXTRA_COMPONENTS, most), k)
    return replace(method, n_components=wanted, **changes), turned


def _differ_in_classes(parts: Sequence[Sums], whole: Sums) -> bool:
    """Return whether the groups hold the classes in shares that differ far beyond chance."""
    table = np.zeros((len(parts), len(whole.counts)))
    for row, part in zip(table, parts, strict=True):
        assert whole.classes is not None and part.classes is not None
        row[union(whole.classes, part.classes)[2]] = part.counts / whole.count
    expected = np.outer(table.sum(axis=1), table.sum(axis=0))
    freedom = (len(parts) - 1) * (len(whole.counts) - 1)
    squares = np.sum(np.square(table - expected) / expected, keepdims=True)
    return bool(beyond_chance(squares, whole.rows, freedom).all())


def _without_each(parts: list[Sums]) -> Iterator[Sums]:
    """Yield the sums of all the parts but one, in turn. To subtract each would cancel."""
    later, earlier = list(accumulate(reversed(parts[1:]), add)), None
    for part in parts:
        yield reduce(add, filter(None, (earlier, later.pop() if later else None)))
        earlier = part if earlier is None else earlier + part


def _duals(fit: Fit, whole: Sums) -> Matrix:
    """Return rows whose products with an axis say how like each of the model's components it is."""
    axes = duals = fit.solution.components
    if getattr(fit.method, "objective", None) == "fisher":
        # These directions are orthogonal by the scatter within classes, in any units.
        factor = whole.factor
        duals = axes @ whole.within if factor is None else (axes @ factor.T) @ factor
    sizes = np.einsum("ij,ij->i", duals, axes)
    return duals / np.where(sizes > 0, sizes, 1)[:, None]


def _matched(duals: Matrix, axes: Matrix) -> tuple[Any, Vector]:
    """Return the axis that is most like each component, then the others; and the former's signs."""
    from scipy.optimize import linear_sum_assignment

    likeness = duals @ axes.T
    # Rows that are equally alike, as rows of zeros are, keep their places.
    places = linear_sum_assignment(np.abs(likeness) + 1e-12 * np.eye(*likeness.shape), True)
    others = np.setdiff1d(np.arange(len(axes)), places[1])
    return np.append(places[1], others), np.where(likeness[places] < 0, -1.0, 1.0)


def _too_close(values: Matrix) -> tuple[tuple[int, int], ...]:
    """Return the neighbours whose gap is within its error, given each replicate's values as a row.

    Equal eigenvalues repel in a sample, so the squared gap has two degrees of freedom, not one.
    """
    count, order = len(values), np.argsort(-values.mean(axis=0), kind="stable")
    # On a log scale, the error of a value does not grow with it.
    shares = values.take(order, axis=1) / (values.max() or 1.0)
    logarithms = np.log(shares.clip(EPSILON))
    gaps = np.diff(logarithms, axis=1)
    chance = 2 * scipy.special.fdtri(2, count - 1, _LEVEL) * (count - 1) * gaps.var(axis=0)
    close = np.flatnonzero(np.square(gaps.mean(axis=0)) <= chance)
    return tuple((int(min(order[i : i + 2])), int(max(order[i : i + 2]))) for i in close)

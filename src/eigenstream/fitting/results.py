"""What a fit gives for rows: scores, classes, distances and means, in the form that X calls for."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from eigenstream.blocks import Array, Block, Matrix, Rows, dense
from eigenstream.data.labelled.results import on_grid
from eigenstream.data.source import ColumnChoice, Source
from eigenstream.data.views.columns import ChosenColumns
from eigenstream.engine.map import RowFunction, map_rows
from eigenstream.engine.scan import Scan
from eigenstream.errors import InputError, listing, one_of, warn
from eigenstream.fitting import small
from eigenstream.fitting.components import reciprocal, score_names
from eigenstream.fitting.fit import Fit
from eigenstream.fitting.inputs import conformed, later_data, opened_as_before, require_columns
from eigenstream.inputs.batches import is_stream
from eigenstream.inputs.data import data_of
from eigenstream.inputs.resolve import as_source
from eigenstream.inputs.stream import each_batch
from eigenstream.methods.base import Linear
from eigenstream.methods.filling import WithGaps
from eigenstream.moments.labels import common_type, look_alikes, loosely, meaning
from eigenstream.moments.reduction import Cost, Reduction, S
from eigenstream.prepare.columns import Columns
from eigenstream.prepare.preprocessor import Preprocessor
from eigenstream.records import record

# `score` keeps this many labels that are no class, to see whether one is a class misspelled.
_MOST_UNKNOWN_LABELS = 1000


def for_gaps(fit: Fit, missing: str | None, side: int = 0) -> tuple[Preprocessor, WithGaps | None]:
    """Return the preprocessor for a rule, and what takes the solution's place if it keeps gaps."""
    through = fit.sides[side]
    if missing is not None and missing != through.missing:
        one_of("missing", missing, (None, "error", "drop", "project"))
        if fit.method.name != "PCA":
            raise InputError(
                f"A {fit.method.name} keeps the rule for missing values that it was fitted with. "
                "Leave out --missing, or fit a PCA."
            )
        through = replace(through, missing=missing, fill=None)
    if not through.keeps_gaps:
        return through, None
    return through.with_missing("project"), WithGaps(fit.solution, fit.solved.orthogonal)


def scores(
    fit: Fit, X: Any, names: Sequence[str] | None = None, side: int = 0, missing: str | None = None
) -> Any:
    """Return the scores of the rows of one input, on as many components as there are `names`."""
    solution = fit.solution.y if side else fit.solution
    through, gaps = for_gaps(fit, missing, side)
    names = score_names(fit, side) if names is None else tuple(names)
    linear = isinstance(solution, Linear)
    function = solution.affine if linear and not gaps else (gaps or solution).project
    if len(names) < solution.n_components:
        function = partial(_first, function, len(names))
    if fit.method.inputs == 2 and isinstance(X, Source):
        X = conformed(X, through, fit.method.name)
    return apply(
        fit,
        X,
        function,
        (len(names),),
        through=through,
        affine=linear,
        names=names,
        scratch=gaps.scratch if gaps else solution.n_components,
        on_device=linear,
    )


def predictions(fit: Fit, X: Any) -> Any:
    """Return the most probable class of each row."""
    if (found := small.of_rows(fit, X, fit.solved.predict)) is not None:
        return found
    classes = fit.solved.classes
    return apply(
        fit,
        X,
        fit.solved.predictor,
        (),
        classes.dtype,
        names=("label",),
        scratch=len(classes),
        masks=fit.preprocessor.missing == "drop",
        on_device=True,
    )


def by_class(fit: Fit, X: Any, function: Callable[[Rows], Array], on_device: bool = True) -> Any:
    """Return a function's value for each row and class."""
    if (found := small.of_rows(fit, X, function)) is not None:
        return found
    names = tuple(map(str, fit.solved.classes.tolist()))
    k = len(names)
    return apply(
        fit, X, function, (k,), np.float64, names=names, scratch=2 * k, on_device=on_device
    )


def decisions(fit: Fit, X: Any) -> Any:
    """Return each class's log-posterior up to a constant or, for two classes, the log-odds."""
    if len(fit.solved.classes) == 2:
        return apply(fit, X, fit.solved.decide, (), np.float64, on_device=True)
    return by_class(fit, X, fit.solved.decide)


def distances(fit: Fit, X: Any, *kinds: str, missing: str | None = None) -> Any:
    """Return each row's "mahalanobis", "reconstruction_error" or "log_likelihood".

    Several kinds are columns of one result. They do not depend on edits of the components.
    """
    through, gaps = for_gaps(fit, missing)
    if fit.method.labelled:
        function = getattr(fit.solved, "distances", None)
        function = function or fit.method.distances(fit.solved, fit.solved_sums, fit.precision)  # type: ignore[attr-defined]
        return by_class(fit, X, function, on_device=False)
    axes = fit.solved.orthogonal
    functions = [getattr(gaps or axes, kind) for kind in kinds]
    function = functions[0] if len(kinds) == 1 else partial(_side_by_side, functions)
    shape = () if len(kinds) == 1 else (len(kinds),)
    names = None if kinds == ("log_likelihood",) else kinds
    scratch = 2 * len(axes.origin) + (gaps.scratch if gaps else 0)
    return apply(fit, X, function, shape, np.float64, through, names=names, scratch=scratch)


def score(fit: Fit, X: Any, y: Any = None, weights: Any = None) -> float:
    """Return a classifier's accuracy, or the mean log-likelihood under a PCA, from one pass."""
    labelled, solution, (through, gaps) = fit.method.labelled, fit.solved, for_gaps(fit, None)
    if labelled:
        reduction = ScoreReduction(solution, len(solution.classes))
    elif gaps is not None:
        reduction = ScoreReduction(gaps, gaps.scratch)
    else:
        reduction = ScoreReduction(solution.orthogonal, solution.n_components)
    return reduced(fit, reduction, through, X, y, weights, labelled).value()


def reduced(
    fit: Fit,
    reduction: Reduction[S],
    through: Preprocessor,
    X: Any,
    y: Any,
    weights: Any,
    labelled: bool,
) -> S:
    """Return a reduction's summary of rows that go through a fit's preprocessor."""
    data = later_data(fit.method.name, through, X, y, weights, labelled)
    return Scan(data, through, frozen=True).reduce(reduction)


def restored(fit: Fit, X: Any, names: Sequence[str], unscale: bool) -> Any:
    """Return the rows that have some scores, on the first few of the components `names`."""
    if is_stream(X):
        batches = (data_of(rows).rows for rows in each_batch(X))
        return (restored(fit, batch, names, unscale) for batch in batches)
    given, preprocessor = _leading_scores(as_source(X), tuple(names)), fit.preprocessor
    if given.width > len(names):
        raise InputError(
            f"{given.name} has {given.width:,} features, and the model has only {len(names):,} "
            "components. Give scores, as transform returns them."
        )
    missing = "error" if preprocessor.missing in ("error", "mean") else "drop"
    expected = Preprocessor((given.width,), missing=missing)
    width = preprocessor.with_empty_columns(np.empty((0, preprocessor.width))).shape[1]
    function = partial(_restored, fit.solution, preprocessor, unscale)
    rows = apply(fit, given, function, (width,), None, expected)
    if preprocessor.selected is not None:
        return rows
    return on_grid(rows, preprocessor.grid, preprocessor.row_shape)


def apply(
    fit: Fit,
    X: Any,
    function: Callable[[Rows], Array],
    row_shape: tuple[int, ...],
    dtype: Any = None,
    through: Preprocessor | None = None,
    affine: bool = False,
    **details: Any,
) -> Any:
    """Return a function's result for each row of X, or an iterator of results for batches.

    Without a `dtype`, float32 rows give float32. The rows go `through` the fit's own preprocessor
    unless another is given. A function that is `affine` spares sparse rows from being filled. The
    `details` are fields of `RowFunction`.
    """
    preprocessor, files = through or fit.preprocessor, frozenset(fit.inputs)

    def result_for(rows: Source) -> Any:
        require_columns(rows, preprocessor, fit.method.name)
        for warning in rows.warnings():
            warn(warning)
        single = rows.dtype.kind == "f" and rows.dtype.itemsize == 4
        kind = np.dtype(dtype or (np.float32 if single else np.float64))
        each = RowFunction(function, preprocessor, row_shape, kind, fitted_on=files, **details)
        if affine and rows.info.sparse and (sparse := preprocessor.kept_sparse()):
            each = replace(
                each, function=sparse.sparse_form.function(function), preprocessor=sparse
            )
        return map_rows(rows, each)

    columns = preprocessor.columns
    if is_stream(X):
        return (result_for(data_of(rows, columns=columns).rows) for rows in each_batch(X))
    return result_for(data_of(opened_as_before(X, preprocessor), columns=columns).rows)


def _first(project: Callable[[Rows], Matrix], count: int, rows: Rows) -> Matrix:
    return project(rows)[:, :count]


def _side_by_side(functions: Sequence[Callable[[Rows], Array]], rows: Rows) -> Matrix:
    return np.column_stack([function(rows) for function in functions])


def _leading_scores(given: Source, names: tuple[str, ...]) -> Source:
    """Return scores as those of the first few of the components `names`, matched by name."""
    own = given.feature_names
    if own is None and given.grid is not None and len(given.row_shape) == 1:
        coordinate = given.grid.coordinates.get(given.grid.axes[0])
        own = coordinate and tuple(map(str, coordinate[1].tolist()))
    found = [name for name in own or () if name in names]
    if not found or own is None:
        return given
    if sorted(found) != sorted(names[: len(found)]):
        raise InputError(
            f"{given.name} has the scores {listing(found)}. Give those of the first few "
            f"components, from {names[0]!r} on, with zeros for any that should not count."
        )
    # Ids and kept columns that are numbers must not pass for scores.
    wanted = names[: len(found)]
    if given.feature_names is not None:
        given = given.select(ColumnChoice(Columns.named(wanted)))
        own = given.feature_names or wanted
    return given if own == wanted else ChosenColumns(given, np.array(list(map(own.index, wanted))))


def _restored(axes: Any, preprocessor: Preprocessor, unscale: bool, given: Rows) -> Array:
    """Return the rows that have these scores on the first components, and 0 on the rest."""
    if absent := axes.n_components - given.shape[1]:
        given = np.pad(dense(given), ((0, 0), (0, absent)))
    rows = axes.restore(given)
    if unscale:
        shift, factors = preprocessor.linear_steps()
        rows *= reciprocal(factors)
        rows += shift
    return preprocessor.with_empty_columns(rows)


@record("average")
class Average:
    """A weighted mean over rows, as a summary."""

    total: float = 0.0
    weight: float = 0.0
    look_alikes: tuple[str, str] | None = None
    """A class, and a label that is no class though it differs from that one only in spelling."""

    def __add__(self, other: "Average") -> "Average":
        alike = self.look_alikes or other.look_alikes
        return Average(self.total + other.total, self.weight + other.weight, alike)

    def value(self) -> float:
        if not self.weight:
            raise InputError("There are no rows to score. Give at least one.")
        if self.look_alikes:
            known, label = self.look_alikes
            raise InputError(
                f"The label {label!r} is no class of the model, and differs only in spelling from "
                f"the class {known!r}. Spell them alike, or choose other rows with rows= (--rows)."
            )
        return self.total / self.weight


@record("score-job")
class ScoreReduction:
    """The mean accuracy of a solution on labelled rows, or their mean log-likelihood."""

    solution: Any
    scratch: int
    """How many float64 values the solution holds for each row."""

    def cost(self, width: int) -> Cost:
        classes = getattr(self.solution, "classes", None)
        per_row = 8 * (3 * width + self.scratch) + (0 if classes is None else classes.itemsize)
        return Cost(summary=64, per_row=per_row, block_rows=max(2**23 // per_row, 64))

    def start(self, width: int, headroom: int) -> "ScoreAccumulator":
        return ScoreAccumulator(self.solution)


class ScoreAccumulator:
    def __init__(self, solution: Any) -> None:
        self._solution, self._average = solution, Average()
        self._unknown: set[str] = set()

    def add(self, block: Block) -> None:
        if block.labels is None:
            values = self._solution.log_likelihood(block.rows)
        else:
            common_type(self._solution.classes, block.labels)
            predicted = self._solution.predict(block.rows)
            values = predicted == block.labels
            if block.labels.dtype.kind == "U":
                guesses, wrong = predicted[~values].tolist(), block.labels[~values].tolist()
                pairs = zip(guesses, wrong, strict=True)
                values[~values] = [meaning(guess) == meaning(label) for guess, label in pairs]
                if len(self._unknown) < _MOST_UNKNOWN_LABELS:
                    self._unknown |= set(wrong).difference(self._solution.classes.tolist())
        weights = np.ones(len(block)) if block.weights is None else block.weights
        # A row with no value has no likelihood.
        known = ~np.isnan(values)
        self._average += Average(float(weights[known] @ values[known]), float(weights[known].sum()))

    def finish(self) -> Average:
        # Where the model's own classes look alike, as "AA" and "aa" do, spelling is meant to count.
        if not self._unknown or look_alikes(self._solution.classes):
            return self._average
        classes = {loosely(name): name for name in self._solution.classes.tolist()}
        pairs = ((classes.get(loosely(label), label), label) for label in sorted(self._unknown))
        alike = next((pair for pair in pairs if meaning(pair[0]) != meaning(pair[1])), None)
        return self._average + Average(look_alikes=alike)

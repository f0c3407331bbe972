"""`accumulate`: one pass that serves any number of models."""

from typing import Any

from eigenstream.engine.plan import SolveCost
from eigenstream.engine.resume import resumable
from eigenstream.engine.scan import Scan
from eigenstream.errors import InputError, as_flag, one_of
from eigenstream.fitting.adding import planner_for, reduce_sums
from eigenstream.fitting.counting import Counting
from eigenstream.fitting.fit import Fit
from eigenstream.fitting.inputs import files_in, first_data, fresh_data
from eigenstream.fitting.missing import left_out_of_groups, require_rule
from eigenstream.fitting.moments import Moments
from eigenstream.fitting.settings import Settings
from eigenstream.fitting.strategy import solver_of
from eigenstream.inputs.preparing import preprocessor_for
from eigenstream.methods.base import Method
from eigenstream.moments.accumulator import SumsReduction
from eigenstream.moments.grouped import RunsReduction, by_group
from eigenstream.moments.labels import look_alikes, warn_of_look_alikes
from eigenstream.moments.queue import RunningSums
from eigenstream.moments.sums import Sums
from eigenstream.prepare.steps import Prepare


@resumable
def accumulate(
    X: Any,
    y: Any = None,
    *,
    by: Any = None,
    sample_weight: Any = None,
    per_class: bool = False,
    prepare: Prepare | None = None,
    missing: str = "error",
    precision: str = "double",
) -> Any:
    """Return the `Moments` of X, from one pass in bounded memory.

    Parameters
    ----------
    X, y, sample_weight
        As for `LDA.fit`. Without labels there are only the count, the mean and the total scatter.
    by : array, name or path
        A key for each row, given as labels are, or a part of a stored date, such as "time.month".
        The rows of each key are then summed apart, which takes d² numbers for each.
    per_class : bool
        Also keep a scatter matrix for each class, which takes K·d² numbers.
    prepare, missing, precision
        As for `PCA`. Of its own rules only "pairwise" serves here, and only without labels.

    Returns
    -------
    Moments, or with `by` a dict from each key to its `Moments`
        What `fit_moments` and `compare` take. Those of several parts add up. Groups share any
        steps that `prepare` learns, so theirs add up too.

    Examples
    --------
    One pass serves two models:

    >>> X, y = [[0.0], [2.0], [4.0], [6.0]], ["low", "low", "high", "high"]
    >>> moments = es.accumulate(X, y)
    >>> es.PCA().fit_moments(moments).mean_, es.LDA().fit_moments(moments).eigenvalues_
    (array([3.]), array([4.]))

    Or it serves a model for each group:

    >>> {key: group.mean for key, group in es.accumulate(X, by=y).items()}
    {'high': array([5.]), 'low': array([1.])}
    """
    data = fresh_data(X, y, sample_weight, prepare, by=by)
    per_class = as_flag("per_class", per_class)
    if per_class and data.labels is None:
        raise InputError("per_class=True needs labels. Give y.")
    if missing != "pairwise" or data.labels is not None:
        require_rule(missing, name="accumulate" if data.labels is None else "rows with labels")
    one_of("precision", precision, ("double", "single"))
    reduction = SumsReduction(data.labels is not None, per_class, precision)
    settings = {"estimator": "accumulate", "per_class": per_class, "precision": precision}
    with (counting := Counting(data)).sampling():
        scan = Scan(data, preprocessor_for(data.rows, prepare, missing), settings=settings)
    if by is None:
        sums = reduce_sums(scan, reduction, _NoSolve())
        return Moments(sums, scan.preprocessor, precision, counting.record())
    groups, counted = reduce_groups(scan, reduction, _NoSolve()), counting.record()
    return {
        key: Moments(sums, scan.preprocessor, precision, counted.of_group(by, key, len(groups)))
        for key, sums in groups.items()
    }


@resumable
def fit_groups(settings: Settings, X: Any, y: Any, weights: Any, by: Any) -> dict[Any, Fit]:
    """Return the fit of each group's rows. Each is solved when a result is first asked for."""
    if (solver := solver_of(settings)) not in ("auto", "covariance"):
        raise InputError(
            f"A model for each group is solved from its sums, which --solver {solver} does not "
            "keep. Leave it out, or fit one group at a time with --rows."
        )
    if settings.method.half_life:
        raise InputError(
            "--half-life counts the rows of one model, and so cannot be used with --by. Fit one "
            "group at a time with --rows."
        )
    data, preprocessor = first_data(settings, X, y, weights, by)
    with (counting := Counting(data)).sampling():
        scan = Scan(data, preprocessor, settings=settings.for_checkpoint())
    method = settings.method.bound_to((scan.preprocessor,))
    groups = reduce_groups(scan, method.reduction(settings.precision), method)
    groups = left_out_of_groups(scan, groups)
    sides, files, counted = (scan.preprocessor,), tuple(files_in(data)), counting.record()
    return {
        key: Fit(
            sides,
            method,
            RunningSums(sums),
            settings.precision,
            scan.passes,
            inputs=files,
            counted=counted.of_group(by, key, len(groups)),
        )
        for key, sums in groups.items()
    }


def reduce_groups(
    scan: Scan, plain: SumsReduction, method: Method, runs: int | None = None
) -> dict[Any, Sums]:
    """Return the sums of each of a scan's groups, or of so many `runs` of rows, by sorted key."""
    if runs:
        scan.count_rows()
    inner, solve_bytes = planner_for(scan, plain, method).choose(scan.n_rows)
    reduction = RunsReduction(inner, runs, scan.n_rows) if runs else by_group(inner)
    found = scan.reduce(reduction, SolveCost(solve_bytes))
    if not len(found.keys):
        raise InputError(
            f"{scan.data.rows.name} has no row with a key and a weight above 0. Give it some rows."
        )
    warn_of_look_alikes(look_alikes(found.keys), "groups")
    return dict(zip(found.keys.tolist(), found.parts, strict=True))


class _NoSolve(Method):
    """What moments need when nothing is solved from them yet."""

    def solve_bytes(self, width: int) -> int:
        return 0

    def factor_bytes(self, rows: int, width: int, weight: float) -> int:
        return 0

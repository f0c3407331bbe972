"""The one driver: open the data, learn the steps, choose a strategy, reduce, and solve.

The estimator classes and the commands both call these functions, and add nothing to them.
`inputs.py` opens the data, `strategy.py` chooses, `adding.py` reduces, and `Fit.solved` solves.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from eigenstream.data.data import Data
from eigenstream.engine.resume import resumable
from eigenstream.engine.scan import NEEDS_TWO_PASSES, NOT_LEARNED, Scan
from eigenstream.errors import InputError, as_flag
from eigenstream.fitting import em, landmarks, missing, pairs, small, strategy
from eigenstream.fitting.adding import reduce_sums, with_rows
from eigenstream.fitting.counted import NOTHING
from eigenstream.fitting.counting import Counting, as_arrived
from eigenstream.fitting.fit import Fit
from eigenstream.fitting.inputs import files_in, first_data, later_data
from eigenstream.fitting.moments import Moments, lowest_precision
from eigenstream.fitting.settings import Settings
from eigenstream.fitting.window import require_room_for_window
from eigenstream.inputs.preparing import require_weights_kept
from eigenstream.inputs.stream import Stream
from eigenstream.methods.base import Method
from eigenstream.moments.labels import look_alikes, warn_of_look_alikes
from eigenstream.moments.queue import RunningSums
from eigenstream.prepare.preprocessor import Preprocessor, rounding_of
from eigenstream.prepare.steps import is_pending
from eigenstream.records import difference
from eigenstream.wide.sketch import Sketch


@resumable
def fit(settings: Settings, X: Any, y: Any = None, weights: Any = None) -> Fit:
    """Return the solved fit of some rows."""
    if weights is None and (short := small.fitted(settings, X, y)):
        return short
    method = settings.method
    if method.pairs:
        return _solved(_of_pairs(settings, pairs.Inputs(settings, X, y, weights)))
    if method.draws_landmarks:
        landmarks.require_two_readings(settings, X)

    # Open the data, and learn the steps.
    data, preprocessor = first_data(settings, X, y, weights)
    with (counting := Counting(data)).sampling():
        scan = Scan(data, preprocessor, settings=settings.for_checkpoint())
    if method.draws_landmarks:
        if not method.learns:
            return landmarks.fit_manifold(settings, scan).with_inputs(files_in(data))
        scan = landmarks.mapped(settings, scan, lambda: first_data(settings, X, y, weights)[0])

    # Choose a strategy, and reduce.
    _require_room_for_window(settings, (scan.preprocessor,))
    if settings.missing == "em":
        learned = em.fit(settings, scan, _by_solver)
    else:
        learned = _by_solver(settings, scan)
    if learned.summary is not None:
        learned = replace(learned, counted=counting.record())
    return _solved(learned.with_inputs(files_in(data)))


@resumable
def partial_fit(
    so_far: Fit | None,
    settings: Settings,
    X: Any,
    y: Any = None,
    weights: Any = None,
    only_new: bool = False,
) -> Fit:
    """Return the fit of some more rows, and of those so far if there are any."""
    only_new = as_flag("only_new", only_new)
    if settings.missing == "mean" and so_far is None:
        raise InputError(NEEDS_TWO_PASSES.format("a first partial_fit"))
    if settings.missing == "em":
        raise InputError(missing.EM_NEEDS_ALL_ROWS.format("partial_fit"))
    so_far = so_far and with_settings(so_far, settings)

    # Open the data.
    if settings.method.pairs:
        opening: Any = partial(pairs.Inputs, settings, X, y, weights)
        inputs = as_arrived(opening, X, y, weights) if only_new else opening()
        sides = inputs.sides_after(so_far.sides if so_far else None)
        _require_learned(sides)
        data, preprocessor, files = inputs.data, pairs.joint(settings, sides), inputs.files
    else:
        opening = partial(_more_rows, so_far, settings, X, y, weights)
        data, preprocessor = as_arrived(opening, X, y, weights) if only_new else opening()
        sides, files = (preprocessor,), files_in(data)

    # Find which of its rows were counted before.
    counting = Counting(data, so_far.counted if so_far else NOTHING)
    if only_new:
        had_rows, lag = bool(so_far and so_far.count), settings.params.get("lag", 0)
        if not counting.leave_out_counted(had_rows, lag) and so_far:
            return so_far
    data = inputs.pairs(sides, data=counting.data) if settings.method.pairs else counting.data

    # Add them to the summary.
    before = so_far or _empty(settings, sides)
    method = before.method if sides == before.sides else settings.method.bound_to(sides)
    with counting.sampling():
        if isinstance(summary := before.next_summary(), Sketch):
            scan = Scan(data, preprocessor, frozen=True)
            summary = strategy.with_rows(summary, scan, method.half_life)
        else:
            summary = with_rows(summary, data, preprocessor, method, settings.precision)
    after = before.with_call(summary, sides=sides, method=method, counted=counting.record())
    after = after.with_inputs(files)
    if after.classes is not before.classes:
        _warn_of_look_alikes(after, before)
    return small.with_last_call(after, settings)


def fit_moments(settings: Settings, moments: Moments) -> Fit:
    """Return the solved fit of the rows that some moments stand for."""
    if not isinstance(moments, Moments):
        raise InputError(f"fit_moments takes Moments, not a {type(moments).__name__}.")
    if (solver := strategy.solver_of(settings)) not in ("auto", "covariance"):
        raise InputError(
            f"Moments hold the whole covariance, so solver={solver!r} cannot use them. "
            'Use solver="auto".'
        )
    settings.require_steps_of((moments._preprocessor,), "the moments")
    sums = moments._sums if settings.method.labelled else moments._sums.pooled()
    sums, preprocessor = missing.without_empty(sums, moments._preprocessor)
    sides = (preprocessor.with_missing(settings.missing),)
    method = settings.method.bound_to(sides)
    require_weights_kept(sides[0], getattr(method, "standardize", False))
    _require_room_for_window(settings, sides)
    return _solved(
        Fit(sides, method, RunningSums(sums), moments._precision, counted=moments._counted)
    )


def merge(settings: Settings, fits: Sequence[Fit]) -> Fit:
    """Return the fit of the rows of several, with these parameters."""
    if settings.method.window or any(part.method.window for part in fits):
        raise InputError(
            "A model with a window cannot merge, since the calls of the two have no order. Give "
            "one model all the batches, or add the moments_ of both and use fit_moments."
        )
    both = with_settings(reduce(Fit.merge, fits), settings)
    _warn_of_look_alikes(both)
    # A fit of its own, so that no two models share components for a user to edit.
    return both.with_summary(both.learning())


def with_settings(so_far: Fit, settings: Settings) -> Fit:
    """Return a fit that goes on learning with the parameters as they now are, or refuse them."""
    if so_far.last_call is not None and so_far.last_call.settings is settings:
        return so_far
    summary = so_far.learning()
    strategy.require_same_solver(so_far, settings)
    settings.require_steps_of(so_far.sides, "the rows so far")
    sides = tuple(side.with_missing(settings.missing) for side in so_far.sides)
    method = settings.method.bound_to(sides)
    method.require_same_rows(so_far.method)
    precision = lowest_precision(so_far.precision, settings.precision)
    if (sides, precision) == (so_far.sides, so_far.precision) and not difference(
        method, so_far.method
    ):
        return so_far
    if isinstance(summary, RunningSums) and method.half_life != so_far.method.half_life:
        # The rows that wait came under the earlier half-life.
        summary = RunningSums(so_far.sums)
    after = so_far.with_summary(
        summary, sides=sides, method=method, precision=precision, last_call=None
    )
    if difference(getattr(method, "align", None), getattr(so_far.method, "align", None)):
        return replace(after, signs_from=None)
    return after


def _of_pairs(settings: Settings, inputs: pairs.Inputs) -> Fit:
    """Return the fit of a method that sums pairs of rows, once each input's steps are learned."""
    sides, passes = inputs.frozen()
    _require_room_for_window(settings, sides)
    counting = Counting(inputs.data)
    paired = inputs.pairs(sides, fresh=True, samples=counting.samples_of_each())
    learned = _of_sums(settings, Scan(paired, pairs.joint(settings, sides), frozen=True), sides)
    learned = replace(learned, passes=passes + learned.passes, counted=counting.record())
    return learned.with_inputs(inputs.files)


def _by_solver(settings: Settings, scan: Scan) -> Fit:
    """Return the fit by a solver for wide data if the strategy takes one, and else by the sums."""
    return strategy.fit(settings, scan) or _of_sums(settings, scan)


def _of_sums(settings: Settings, scan: Scan, sides: tuple[Preprocessor, ...] = ()) -> Fit:
    """Return the fit by one pass for the sums. Without `sides`, that pass finds empty columns."""
    method: Method = settings.method.bound_to(sides or (scan.preprocessor,))
    sums = reduce_sums(scan, method.reduction(settings.precision), method)
    summary = RunningSums(missing.left_out_of(scan, sums))
    return Fit(sides or (scan.preprocessor,), method, summary, settings.precision, scan.passes)


def _more_rows(
    so_far: Fit | None, settings: Settings, X: Any, y: Any, weights: Any
) -> tuple[Data | Stream, Preprocessor]:
    """Return the data of a `partial_fit`, and the preprocessor that it goes through."""
    if so_far is not None:
        data = later_data(
            settings.name, so_far.preprocessor, X, y, weights, settings.method.labelled
        )
        return data, so_far.preprocessor.with_rounding(rounding_of(data.rows))
    data, preprocessor = first_data(settings, X, y, weights)
    _require_learned((preprocessor,))
    if settings.method.draws_landmarks:
        preprocessor = landmarks.first_map(settings, data, preprocessor)
    return data, preprocessor


def _empty(settings: Settings, sides: tuple[Preprocessor, ...]) -> Fit:
    """Return the fit of no rows."""
    method = settings.method.bound_to(sides)
    if strategy.solver_of(settings) not in ("auto", "covariance"):
        return strategy.empty(method, sides[0])
    sums = method.reduction(settings.precision).empty(method.width_of(sides))
    return Fit(sides, method, RunningSums(sums), settings.precision)


def _require_room_for_window(settings: Settings, sides: tuple[Preprocessor, ...]) -> None:
    """Refuse a window before any row is read."""
    if settings.method.window:
        require_room_for_window(settings.method, _empty(settings, sides).learning())


def _require_learned(sides: tuple[Preprocessor, ...]) -> None:
    if any(is_pending(side.prepare) for side in sides):
        raise InputError(NOT_LEARNED.format("partial_fit"))


def _solved(learned: Fit) -> Fit:
    """Solve a fit now, so that the call that made it raises any error, and return it."""
    _warn_of_look_alikes(learned)
    _ = learned.solved
    return learned


def _warn_of_look_alikes(learned: Fit, before: Fit | None = None) -> None:
    """Warn of text classes that differ only in spelling, if the fit has gained any class."""
    known = () if before is None or before.classes is None else before.classes
    if learned.classes is not None and len(learned.classes) > len(known):
        warn_of_look_alikes(look_alikes(learned.classes))

"""Choosing how a PCA is solved when its sums would not fit the budget, or a solver is named."""

from dataclasses import replace
from numbers import Integral
from typing import Any

from eigenstream.data.data import Data
from eigenstream.engine.plan import SolveCost
from eigenstream.engine.runners import runner_of, solving_threads
from eigenstream.engine.scan import Scan
from eigenstream.errors import InputError, in_bytes, warn
from eigenstream.fitting.adding import planner_for, reduce_decaying
from eigenstream.fitting.fit import Fit
from eigenstream.fitting.settings import Settings
from eigenstream.moments.decay import followed_by
from eigenstream.prepare.preprocessor import Preprocessor
from eigenstream.wide.sketch import Sketch, SketchReduction
from eigenstream.wide.standardizer import FEWER_COMPONENTS, count_for


def solver_of(settings: Settings) -> str:
    """Return the solver that was asked for. Only `PCA` has a choice."""
    return getattr(settings.method, "solver", "covariance")


def fit(settings: Settings, scan: Scan) -> Fit | None:
    """Return the fit by "gram", "krylov" or "sketch", or None if the sums are to be kept."""
    if (solver := solver_of(settings)) == "covariance":
        return None
    method: Any = settings.method.bound_to((scan.preprocessor,))
    if solver == "sketch":
        sketch = with_rows(_empty_sketch(method, scan.preprocessor.width), scan, method.half_life)
        return Fit((scan.preprocessor,), method, sketch, passes=scan.passes, solver=solver)
    if solver == "auto":
        if method.half_life or method.window or settings.missing == "pairwise":
            return None
        planner = planner_for(scan, method.reduction(settings.precision), method)
        if planner.has_room(scan.n_rows) or not isinstance(scan.data, Data):
            return None
    if not isinstance(scan.data, Data):
        raise InputError(
            f'solver="{solver}" reads the rows more than once, which an iterator cannot give. '
            'Use solver="sketch", or store the batches first, with es.write.'
        )
    return _in_several_passes(scan, method, settings.precision, solver)


def _in_several_passes(scan: Scan, method: Any, precision: str, solver: str) -> Fit | None:
    """Under "auto" that is by "gram" if it fits, or else by "krylov" if that takes less."""
    from eigenstream.wide.gram import Gram
    from eigenstream.wide.krylov import krylov_helps, solve_by_krylov

    gram = None
    if solver != "krylov":
        scan.count_rows()
        gram = Gram(scan, method, precision)
    if solver == "auto":
        assert gram is not None
        solver = "gram" if gram.fits() else "krylov"
        k = method.n_components
        if solver == "krylov" and not (isinstance(k, Integral) and krylov_helps(scan, method)):
            return None
        _warn_of_choice(scan, solver)
    axes = gram.solve() if gram and solver == "gram" else solve_by_krylov(scan, method)
    return Fit((scan.preprocessor,), method, None, precision, scan.passes, solver, axes)


def _warn_of_choice(scan: Scan, solver: str) -> None:
    assert isinstance(scan.data, Data)
    reads = "at least twice" if solver == "gram" else "many times"
    warn(
        f"{scan.data.rows.name}: the covariance of {scan.preprocessor.width:,} columns does not "
        f'fit the memory budget of {in_bytes(runner_of(scan.data).budget)}, so solver="{solver}" '
        f"is used. It reads the data {reads}, and the model cannot go on learning. Name the solver "
        "to silence this."
    )


def empty(method: Any, preprocessor: Preprocessor) -> Fit:
    """Return the fit of no rows, or refuse a solver that cannot learn by batches."""
    nothing = Fit((preprocessor,), method, None, solver=method.solver)
    if method.solver == "sketch":
        nothing = replace(nothing, summary=_empty_sketch(method, preprocessor.width))
    nothing.learning()
    return nothing


def _empty_sketch(method: Any, width: int) -> Sketch:
    """Its size never depends on the budget, so that any two sketches merge alike."""
    return Sketch.empty(2 * count_for("sketch", method) + 32, method.standardize, width)


def with_rows(sketch: Sketch, scan: Scan, half_life: float | None) -> Sketch:
    """Return a sketch after a pass, which may drop empty columns if it has no rows yet."""
    row = 8 * sketch.width
    held = row * sum(map(len, sketch.parts))
    reduction = SketchReduction(sketch.size, sketch.standardize, scan.entries, held)
    solve_cost = SolveCost(held + 4 * sketch.size * row, FEWER_COMPONENTS)
    more = reduce_decaying(scan, reduction, solve_cost, half_life)
    with solving_threads():
        return followed_by(sketch, more, half_life) if sketch.moments.rows else more


def require_same_solver(so_far: Fit, settings: Settings) -> None:
    """Refuse parameters that the summary of the rows so far cannot serve."""
    if (solver := solver_of(settings)) not in ("auto", so_far.solver):
        raise InputError(
            f'The rows so far were learned with solver="{so_far.solver}", and the model now has '
            f'solver="{solver}". Set it back, or call fit to start again.'
        )
    method: Any = settings.method
    if isinstance(sketch := so_far.summary, Sketch) and count_for("sketch", method) >= sketch.size:
        raise InputError(
            f"n_components={method.n_components} is too many for a sketch that was begun with "
            f"{sketch.size} rows. Ask for fewer, or call fit to start again."
        )

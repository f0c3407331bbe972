"""Choosing how a PCA is solved: from its sums, or else by the cheapest solver that fits."""

import math
from dataclasses import replace
from numbers import Integral
from typing import Any

from eigenstream.data.data import Data
from eigenstream.engine.plan import SolveCost
from eigenstream.engine.runners import runner_of, solving_threads
from eigenstream.engine.scan import Scan
from eigenstream.errors import InputError
from eigenstream.fitting.adding import planner_for, reduce_decaying
from eigenstream.fitting.fit import Fit
from eigenstream.fitting.settings import Settings
from eigenstream.methods.low_rank import products_allowed
from eigenstream.moments.decay import followed_by
from eigenstream.moments.factored import FactoredReduction, SumsPlanner
from eigenstream.prepare.preprocessor import Preprocessor
from eigenstream.wide.gram import ENTRY_COST, Gram, product_cost
from eigenstream.wide.held_rows import fit_held_rows
from eigenstream.wide.krylov import Krylov, takes_no_steps
from eigenstream.wide.sketch import Sketch, SketchReduction
from eigenstream.wide.standardizer import FEWER_COMPONENTS, count_for

_LARGE_SUMS = 2**28
_FAR_LONGER = 5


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
    to_beat = math.inf
    if solver == "auto":
        if method.half_life or method.window or settings.missing == "pairwise":
            return None
        planner = planner_for(scan, method.reduction(settings.precision), method)
        if not isinstance(scan.data, Data):
            return None
        if not (to_beat := _worth_of_sums(scan, planner)):
            return _of_held_rows(scan, method, planner)
    if not isinstance(scan.data, Data):
        raise InputError(
            f'solver="{solver}" reads the rows more than once, which an iterator cannot give. '
            'Use solver="sketch", or store the batches first, with es.write.'
        )
    if solver != "krylov":
        scan.count_rows()
    kinds: Any = {"gram": Gram, "krylov": Krylov}
    names = kinds if solver == "auto" else [solver]
    solvers = {name: kinds[name](scan, method, settings.precision) for name in names}
    if solver == "auto":
        reading = _reading_cost(scan)
        costs = {name: it.cost(reading) if it.fits() else math.inf for name, it in solvers.items()}
        solver = min(costs, key=costs.__getitem__)
        if math.isinf(min(costs[solver], to_beat)) and solvers["krylov"].is_smaller_than_sums():
            # Nothing fits, and the refusal comes from whichever needs the least memory.
            solver = "krylov"
        elif costs[solver] >= to_beat:
            return None
    axes = solvers[solver].solve()
    return Fit((scan.preprocessor,), method, None, settings.precision, scan.passes, solver, axes)


def _worth_of_sums(scan: Scan, planner: SumsPlanner) -> float:
    """Return the cost below which another solver is taken. It is 0 if the sums are to be kept.

    They let the model go on learning, so they are given up only if they do not fit, or are large
    and would take far longer: for sparse rows, or for short data whose gaps are filled.
    """
    n, width, entries = scan.n_rows, scan.preprocessor.width, scan.entries
    if not planner.has_room(n):
        return math.inf
    factored = planner.choose(n)[0] is not planner.plain
    if n is None:
        return 0
    size = 8 * width * (n if factored else width)
    if factored and scan.preprocessor.missing == "mean":
        # "gram" is much the faster for genotypes, which come as bytes.
        is_bytes = scan.data.rows.info.dtype.itemsize == 1
        return math.inf if size > (_LARGE_SUMS // 8 if is_bytes else _LARGE_SUMS) else 0
    if not entries or size <= _LARGE_SUMS:
        return 0
    cost = ENTRY_COST * n * width if factored else product_cost(width, n, entries * n / width)
    return cost / _FAR_LONGER


def _of_held_rows(scan: Scan, method: Any, planner: SumsPlanner) -> Fit | None:
    """Return the fit from a copy of short data, where that is smaller and faster than a factor."""
    assert isinstance(scan.data, Data)
    k, info = method.n_components, scan.data.rows.info
    if not (isinstance(k, Integral) and products_allowed(scan.n_rows or 0, int(k))):
        return None
    if info.sparse or info.dtype.itemsize >= 8 or not takes_no_steps(scan.preprocessor):
        return None
    later, solve_bytes = planner.choose(scan.n_rows)
    if not isinstance(later, FactoredReduction) or planner.checkpointed:
        return None
    # The copy is still there while the factor is made from it, and solved.
    if runner_of(scan.data).remote or not planner.fits(later, solve_bytes * 3 // 2):
        return None
    sums, axes = fit_held_rows(scan, method, later)
    precision = later.plain.precision
    return Fit((scan.preprocessor,), method, sums, precision, scan.passes, found=axes)


def _reading_cost(scan: Scan) -> float:
    """Return about how many multiplications take as long as reading and preparing the rows."""
    info, preprocessor = scan.data.rows.info, scan.preprocessor
    each = (10 if info.in_memory else 60) + (0 if takes_no_steps(preprocessor) else 100)
    values = 4 * scan.entries if scan.entries else preprocessor.width_in
    return each * values * info.n_rows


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

"""The fit under `missing="em"`, which is the usual one if the rows turn out to have no gaps."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from eigenstream.data.data import Data
from eigenstream.engine.scan import Scan
from eigenstream.errors import InputError
from eigenstream.fitting.adding import planner_for
from eigenstream.fitting.fit import Fit
from eigenstream.fitting.missing import EM_NEEDS_ALL_ROWS
from eigenstream.fitting.settings import Settings
from eigenstream.prepare.step_statistics import StepStatisticsReduction


def fit(settings: Settings, scan: Scan, usual: Callable[[Settings, Scan], Fit]) -> Fit:
    """Return the fit by rounds of filling, or by the `usual` way."""
    from eigenstream.wide.em import solve_by_em

    if not isinstance(scan.data, Data):
        raise InputError(EM_NEEDS_ALL_ROWS.format("an iterator"))

    def strict() -> Scan:
        return scan.through(scan.preprocessor.with_missing("error"))

    def without_gaps() -> Fit:
        found = usual(settings, strict())
        return replace(found, sides=(found.preprocessor.with_missing("em"),))

    method: Any = settings.method.bound_to((scan.preprocessor,))
    plain = method.reduction(settings.precision)
    # Try the usual fit, which the first gap stops, unless it would warn of a solver for wide data.
    if method.solver != "auto" or planner_for(strict(), plain, method).has_room(scan.n_rows):
        with suppress(InputError):
            return without_gaps()
    moments = scan.reduce(StepStatisticsReduction(None, moments=True, gaps=True)).moments.columns
    if moments.present is None:
        return without_gaps()
    axes = solve_by_em(scan, method, moments)
    return Fit((scan.preprocessor,), method, None, "double", scan.passes, "em", axes)

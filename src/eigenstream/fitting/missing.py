"""Which rule for missing values suits which fit, and what `"pairwise"` asks of the driver."""

from functools import reduce
from numbers import Integral
from operator import add
from typing import Any

import numpy as np

from eigenstream.engine.scan import Scan
from eigenstream.errors import InputError, one_of
from eigenstream.methods.base import Method
from eigenstream.methods.pca import PcaMethod
from eigenstream.moments.accumulator import SumsReduction
from eigenstream.moments.pairwise import PairwiseReduction, PairwiseSums
from eigenstream.moments.sums import Sums
from eigenstream.prepare.gaps import RULES
from eigenstream.prepare.preprocessor import Preprocessor

EM_NEEDS_ALL_ROWS = (
    'missing="em" reads all the rows many times, so it cannot be used with {}. Use '
    'missing="pairwise", or fit once on data that can be read again.'
)


def require_rule(missing: str, method: Method | None = None, name: str = "") -> None:
    """Refuse a rule that a method, or else the call with this name, cannot follow."""
    if missing == "project":
        raise InputError(
            'missing="project" is for the transform of a fitted PCA. Fit with missing="em" or '
            '"pairwise", after which it is the default.'
        )
    one_of("missing", missing, RULES)
    if missing not in ("pairwise", "em"):
        return
    if not isinstance(method, PcaMethod):
        raise InputError(
            f'missing="{missing}" is for PCA, and not for {name or (method and method.name)}. Use '
            'missing="drop" or "mean", or first fill the gaps with a PCA\'s impute (--impute).'
        )
    if missing == "pairwise" and method.solver not in ("auto", "covariance"):
        raise InputError(
            f'missing="pairwise" needs d×d sums, which solver="{method.solver}" does not keep. '
            'Use missing="em", or solver="covariance".'
        )
    if missing == "em" and not isinstance(method.n_components, Integral):
        raise InputError(
            'missing="em" fills the gaps from a few components, so '
            f"n_components={method.n_components!r} cannot be used. Give a count (-k), or use "
            'missing="pairwise".'
        )
    if missing == "em" and (method.half_life or method.window):
        raise InputError(EM_NEEDS_ALL_ROWS.format("half_life or window"))


def reduction_for(plain: SumsReduction, preprocessor: Preprocessor) -> SumsReduction:
    """Return what sums the rows that a preprocessor gives."""
    if preprocessor.missing == "em":
        raise InputError(EM_NEEDS_ALL_ROWS.format("groups or sums"))
    return PairwiseReduction(precision=plain.precision) if preprocessor.keeps_gaps else plain


def without_empty(sums: Sums, preprocessor: Preprocessor) -> tuple[Sums, Preprocessor]:
    """Leave out the columns that pairwise sums show to be missing in every row."""
    if not isinstance(sums, PairwiseSums) or not sums.empty.any():
        return sums, preprocessor
    if sums.empty.all():
        raise InputError("There are no rows with a value in the columns that are used.")
    known = preprocessor.used[:0] if preprocessor.blank is None else preprocessor.blank
    fewer = preprocessor.without(np.union1d(known, preprocessor.used[sums.empty]))
    return sums.select(np.flatnonzero(~sums.empty)), fewer


def left_out_of(scan: Scan, sums: Sums) -> Sums:
    """Return the sums of a first fit without its empty columns, and warn of those."""
    sums, preprocessor = without_empty(sums, scan.preprocessor)
    if preprocessor is not scan.preprocessor:
        scan.freeze(preprocessor)
    return sums


def left_out_of_groups(scan: Scan, groups: dict[Any, Sums]) -> dict[Any, Sums]:
    """Return each group's sums without the columns that are empty in all, and warn of those."""
    if not scan.preprocessor.keeps_gaps:
        return groups
    used = scan.preprocessor.used
    if left_out_of(scan, reduce(add, groups.values())).width == len(used):
        return groups
    kept = np.flatnonzero(np.isin(used, scan.preprocessor.used))
    return {key: sums.select(kept) for key, sums in groups.items()}

"""Which rule for missing values suits which fit, and what `"pairwise"` asks of the driver."""

from functools import reduce
from numbers import Integral
from typing import Any

import numpy as np

from eigenstream.blocks import Indices
from eigenstream.engine import empty_columns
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
    """Return some moments without the columns in which they counted no value."""
    if not len(empty := _empty_in(sums, preprocessor)):
        return sums, preprocessor
    fewer = empty_columns.without_empty(preprocessor, empty, "The data of these moments")
    return sums.select(np.flatnonzero(np.isin(preprocessor.used, fewer.used))), fewer


def left_out_of(scan: Scan, sums: Sums) -> Sums:
    """Return the sums of a first fit without its empty columns, and warn of those."""
    return left_out_of_groups(scan, {None: sums})[None]


def left_out_of_groups(scan: Scan, groups: dict[Any, Sums]) -> dict[Any, Sums]:
    """Return each group's sums without the columns that are empty in all, and warn of those."""
    before = scan.preprocessor
    empty = reduce(np.intersect1d, (_empty_in(sums, before) for sums in groups.values()))
    if not len(empty):
        return groups
    scan.leave_out(empty)
    kept = np.flatnonzero(np.isin(before.used, scan.preprocessor.used))
    return {key: sums.select(kept) for key, sums in groups.items()}


def _empty_in(sums: Sums, preprocessor: Preprocessor) -> Indices:
    """Return the input columns in which sums counted no value. Only pairwise sums can have any."""
    return preprocessor.used[sums.empty] if isinstance(sums, PairwiseSums) else np.empty(0, np.intp)

"""The short path for a small, plain array, where opening and planning would outlast the work.

Each function returns None unless its input is plainly in order. The usual path then takes the call,
so the checks and errors are the same.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from eigenstream.blocks import Array, Block, Rows
from eigenstream.engine.options import Options, current
from eigenstream.engine.runners import Threads, solving_threads
from eigenstream.fitting.fit import Fit, LastCall
from eigenstream.fitting.settings import Settings
from eigenstream.methods.base import Linear
from eigenstream.methods.pca import PcaMethod
from eigenstream.methods.warm_start import WarmStart
from eigenstream.moments.device_sums import GROWTH
from eigenstream.moments.means import recentred
from eigenstream.moments.queue import SAFE_SQUARES, RunningSums, queue_rows
from eigenstream.moments.scatter import FullScatter
from eigenstream.moments.sums import Sums
from eigenstream.prepare.preprocessor import Preprocessor
from eigenstream.products.base import Backends
from eigenstream.products.batch import Batch
from eigenstream.products.blas import mirror
from eigenstream.records import changed

_MOST_VALUES = 2**19
# Past this, to plan a pass takes little of the time of a fit.
_MOST_FIT_VALUES = 2**18
_ROUNDING = {np.dtype(kind): float(np.finfo(kind).eps) for kind in (np.float32, np.float64)}
# A warm start keeps an earlier d×d matrix, and takes room for this many in all.
_WARM_MATRICES = 8


def fitted(settings: Settings, X: Any, y: Any) -> Fit | None:
    """Return the solved PCA of a tall array, without weights."""
    method, options = settings.method, current()
    if not (_is_small(X) and X.shape[1] < len(X) <= _MOST_FIT_VALUES // X.shape[1]):
        return None
    if not isinstance(method, PcaMethod) or method.solver not in ("auto", "covariance"):
        return None
    if method.half_life or method.window or not _is_ignored(y):
        return None
    if (settings.prepares, settings.missing, settings.precision) != ((None,), "error", "double"):
        return None
    if options != Options(workers=options.workers) or not _is_moderate(X):
        return None
    sides = (Preprocessor(X.shape[1:], rounding=_ROUNDING[X.dtype]),)
    method = method.bound_to(sides)
    with solving_threads(X.shape[1]):
        sums = _sums_of(X)
        return Fit(sides, method, RunningSums(sums), found=method.solve(sums))


def with_last_call(fit: Fit, settings: Settings) -> Fit:
    """Return a fit from the usual path with its `last_call`, which opens the short path."""
    options, budget, preprocessor = current(), Threads().budget, fit.preprocessor
    width, warm = preprocessor.width, None
    if 8 * _WARM_MATRICES * width**2 <= budget:
        warm = (fit.last_call and fit.last_call.warm) or WarmStart()
    reduction, dtypes = fit.method.reduction(settings.precision), frozenset[np.dtype]()
    if isinstance(fit.summary, RunningSums):
        reduction = fit.summary.reduction(settings.precision)
        plain = preprocessor.plain_width is not None and settings.missing in ("error", "drop")
        if plain and options.device == "cpu" and not fit.method.pairs:
            # A coarser type than any so far changes what counts as a constant column.
            dtypes = frozenset(it for it in _ROUNDING if _ROUNDING[it] <= preprocessor.rounding)
    room = queue_rows(width, budget)
    return changed(fit, last_call=LastCall(settings, options, reduction, room, warm, dtypes))


def with_batch(fit: Fit, settings: Settings, X: Any, y: Any) -> Fit | None:
    """Return the fit after a batch without weights, if all else is as it was at the last call."""
    last, method, sums = fit.last_call, fit.method, cast(RunningSums, fit.summary)
    if last is None or last.settings is not settings:
        return None
    if (options := current()) is not last.options and options != last.options:
        return None
    if not (type(X) is np.ndarray and X.dtype in last.dtypes and sums.is_bounded):
        return None
    if X.shape[1:] != fit.sides[0].row_shape or X.size > _MOST_VALUES or not 0 < len(X) < last.room:
        return None
    if not (_are_known(y, sums.classes, len(X)) if method.labelled else _is_ignored(y)):
        return None
    y = y if method.labelled else None
    if not _is_moderate(X):
        return None
    if method.window and y is None and len(X) < sums.width:
        return fit.with_call(RunningSums(Sums.of_rows(X)))
    block = Block(X.copy(), None if y is None else y.copy())
    sums = sums.emptied() if method.window else sums.current()
    sums = sums.with_block(block, last.reduction, method.half_life)
    if sums.waiting_rows >= last.room:
        with solving_threads():
            sums = sums.flushed()
    return fit.with_call(sums)


def scores(fit: Fit, X: Any) -> Array | None:
    """Return the scores of some rows."""
    if not (_is_plain(fit, X) and isinstance(solution := fit.solution, Linear)):
        return None
    out = np.empty((len(X), solution.n_components), X.dtype)
    return out if solution.affine.write(X, out) else None


def of_rows(fit: Fit, X: Any, function: Callable[[Rows], Array]) -> Array | None:
    """Return what a function of clean rows gives, if its scratch is no larger than the rows."""
    if not (_is_plain(fit, X) and fit.preprocessor.missing != "drop" and _is_moderate(X)):
        return None
    few = len(X) * (1 if fit.classes is None else len(fit.classes)) <= _MOST_VALUES
    return function(X) if few else None


def _sums_of(X: Array) -> Sums:
    """Return the sums of one block, as an accumulator would, with none of its bookkeeping."""
    # The mean of a fair share of the rows is near enough that little cancels.
    first, count = X[:1].astype(np.float64), len(X)
    sample = X[:: GROWTH // 2] - first
    shift = first + np.full(len(sample), 1 / len(sample)) @ sample
    scatter, total = np.zeros((X.shape[1],) * 2), np.zeros_like(shift)
    backend = Backends("double")
    backend.add([scatter], Batch(X, shift, None, None, total))
    backend.finish()
    scatter -= total.T * (offset := total / count)
    means = np.array([float(count)]), *recentred(shift, offset)
    return Sums(None, *means, FullScatter(mirror(scatter)), None, count)


def _is_plain(fit: Fit, X: Any) -> bool:
    """Return whether X is a small matrix of floats that the model takes as it is."""
    return _is_small(X) and X.shape[1] == fit.preprocessor.plain_width


def _is_small(X: Any) -> bool:
    floats = type(X) is np.ndarray and X.dtype in _ROUNDING
    return floats and X.ndim == 2 and 0 < X.size <= _MOST_VALUES


def _is_moderate(X: Array) -> bool:
    """Return whether every value is finite, and far too small for any sum to overflow."""
    return float(np.vdot(X, X)) < SAFE_SQUARES


def _is_ignored(y: Any) -> bool:
    """Return whether y means nothing to a method without labels. A name would hide a column."""
    return y is None or type(y) is np.ndarray


def _are_known(y: Any, classes: Array | None, count: int) -> bool:
    """Return whether y has a label for each row, of a class that has been seen."""
    if (
        type(y) is not np.ndarray
        or classes is None
        or (y.shape, y.dtype) != ((count,), classes.dtype)
    ):
        return False
    return bool(len(classes) and (classes.take(classes.searchsorted(y), mode="clip") == y).all())

"""`accumulate`: one pass that serves any number of models."""

from typing import Any

from eigenstream.engine.resume import resumable
from eigenstream.engine.scan import Scan
from eigenstream.errors import InputError, as_flag, one_of
from eigenstream.fitting.adding import reduce_sums
from eigenstream.fitting.inputs import fresh_data
from eigenstream.fitting.moments import Moments
from eigenstream.inputs.preparing import preprocessor_for
from eigenstream.methods.base import Method
from eigenstream.moments.accumulator import SumsReduction
from eigenstream.prepare.steps import Prepare


@resumable
def accumulate(
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    per_class: bool = False,
    prepare: Prepare | None = None,
    missing: str = "error",
    precision: str = "double",
) -> Moments:
    """Return the `Moments` of X, from one pass in bounded memory.

    Parameters
    ----------
    X, y, sample_weight
        As for `LDA.fit`. Without labels there are only the count, the mean and the total scatter.
    per_class : bool
        Also keep a scatter matrix for each class, which takes K·d² numbers.
    prepare, missing, precision
        As for `PCA`.

    Returns
    -------
    Moments
        What `fit_moments` and `compare` take. Those of several parts add up.

    Examples
    --------
    One pass serves two models:

    >>> X, y = [[0.0], [2.0], [4.0], [6.0]], ["low", "low", "high", "high"]
    >>> moments = es.accumulate(X, y)
    >>> es.PCA().fit_moments(moments).mean_, es.LDA().fit_moments(moments).eigenvalues_
    (array([3.]), array([4.]))
    """
    data, per_class = fresh_data(X, y, sample_weight, prepare), as_flag("per_class", per_class)
    if per_class and data.labels is None:
        raise InputError("per_class=True needs labels. Give y.")
    one_of("precision", precision, ("double", "single"))
    reduction = SumsReduction(data.labels is not None, per_class, precision)
    settings = {"estimator": "accumulate", "per_class": per_class, "precision": precision}
    scan = Scan(data, preprocessor_for(data.rows, prepare, missing), settings=settings)
    return Moments(reduce_sums(scan, reduction, _NoSolve()), scan.preprocessor, precision)


class _NoSolve(Method):
    """What moments need when nothing is solved from them yet."""

    def solve_bytes(self, width: int) -> int:
        return 0

    def factor_bytes(self, rows: int, width: int, weight: float) -> int:
        return 0

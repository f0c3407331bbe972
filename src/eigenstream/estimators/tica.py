"""`TICA`."""

from collections.abc import Iterator
from typing import Any

from numpy.typing import ArrayLike

from eigenstream.blocks import Matrix, Vector
from eigenstream.engine.passes import Pass
from eigenstream.engine.reader import BlockReader
from eigenstream.engine.scheduler import runner_of
from eigenstream.errors import InputError, as_flag, in_bytes, warn
from eigenstream.estimators.attributes import read_only, with_components
from eigenstream.estimators.inputs import as_data
from eigenstream.estimators.paired import PairedModel, Sides
from eigenstream.estimators.transformer import Scores
from eigenstream.inputs.resolve import as_source
from eigenstream.preprocessing.prepare import Prepare
from eigenstream.preprocessing.preprocessor import Preprocessor
from eigenstream.reductions.running_sums import SumsReduction
from eigenstream.solvers.tica import TicaMethod
from eigenstream.sources.base import Source
from eigenstream.sources.data import Data
from eigenstream.sources.request import Request
from eigenstream.sources.views.chain import ChainSource
from eigenstream.sources.views.lagged import Lagged, trajectories_of


class TICA(PairedModel):
    """Exact time-lagged independent component analysis, in one pass and bounded memory.

    It finds the directions that change most slowly: those that solve C_τ w = λ C_0 w, with each
    pair of rows counted both forwards and backwards in time, as in deeptime's `TICA`.

    Each file, item of a list or iterator, or call of `partial_fit` is one trajectory, and no pair
    spans two. Of several sample axes the last is time, and the others part the trajectories. A pair
    has its first row's weight, and is left out if either row is.

    Parameters
    ----------
    n_components : int, optional
        How many directions to keep. The default is as many as the columns span.
    lag : int
        How many rows apart the two of a pair are.
    kinetic_map : bool
        Scale each score to the deviation |λ|, so that fast directions count for little in
        distances. Otherwise each has variance 1.
    prepare, missing, precision
        As for `PCA`.

    Attributes
    ----------
    eigenvalues_ : array of shape (k,)
        The autocorrelation of each score at the lag, largest in magnitude first.
    timescales_ : array of shape (k,)
        −lag / ln |λ|, in rows.
    components_ : array of shape (k, d)
        The scores are `(X - mean_) @ components_.T`.
    mean_ : array of shape (d,)
        The mean of both rows of the pairs.
    n_samples_seen_ : int or float
        The total weight of the pairs.
    n_components_, n_passes_, n_features_in_, feature_names_in_, features_used_, prepare_
        As for `PCA`.

    Examples
    --------
    A faint, slow wave under loud noise:

    >>> X = np.random.default_rng(0).normal(size=(5000, 3))
    >>> X[:, 2] = 0.01 * np.sin(np.arange(5000) / 200)
    >>> int(abs(es.TICA(1, lag=5).fit(X).components_).argmax())
    2
    """

    _too_wide = "Or use PCA first, and give TICA the scores of each trajectory."

    def __init__(
        self,
        n_components: int | None = None,
        *,
        lag: int = 1,
        kinetic_map: bool = True,
        prepare: Prepare | None = None,
        missing: str = "error",
        precision: str = "double",
    ) -> None:
        self.n_components = n_components
        self.lag = lag
        self.kinetic_map = kinetic_map
        self.prepare = prepare
        self.missing = missing
        self.precision = precision

    def transform(  # type: ignore[override]
        self, X: Any
    ) -> Scores | list[Scores] | Iterator[Scores]:
        """Return the scores of X.

        Parameters
        ----------
        X : array, frame, path, source, list or iterator
            Rows with the columns of the fit.

        Returns
        -------
        array of shape (n, k)
            Lazy for data on disk. A list of arrays gives a list, and an iterator an iterator.

        Examples
        --------
        >>> X = np.random.default_rng(0).normal(size=(100, 3))
        >>> [part.shape for part in es.TICA(2).fit(X).transform([X[:60], X[60:]])]
        [(60, 2), (40, 2)]
        """
        return list(super().transform(iter(X))) if _lists_arrays(X) else super().transform(X)

    @property
    def eigenvalues_(self) -> Vector:
        return read_only(self._solution.values)

    @property
    def timescales_(self) -> Vector:
        return read_only(self._solution.timescales)

    @property
    def components_(self) -> Matrix:
        return self._solution.components

    @components_.setter
    def components_(self, components: ArrayLike) -> None:
        self._state = with_components(self._state, self._solution, components)

    @property
    def mean_(self) -> Vector:
        return read_only(self._solution.origin + self._solution.offset)

    def _inputs(self, X: Any, y: Any, weights: Any) -> Data | Iterator[Data]:
        if _lists_arrays(X):
            X = _chained(X, Request(), "trajectory")
            if isinstance(weights, list | tuple) and any(getattr(w, "ndim", 0) for w in weights):
                weights = _chained(weights, Request(labels=True), "sample_weight")
        data = as_data(X, y, weights, labelled=False)
        return data if isinstance(data, Data) else iter(data)

    def _prepares(self) -> tuple[Prepare | None, ...]:
        return (self.prepare,)

    def _paired(self, sides: list[Source], weights: Source | None) -> Data:
        rows, lag = sides[0].with_counts(), int(self.lag)
        trajectories = trajectories_of(rows)
        if short := [(start, stop) for start, stop in trajectories if 0 < stop - start <= lag]:
            start, stop = short[0]
            others = f", nor do {len(short) - 1:,} more" * (len(short) > 1)
            warn(
                f"{rows.locate(start)} starts a trajectory of {stop - start:,} row(s), which is "
                f"too short for lag={lag:,} and so gives no pair{others}."
            )
        weights = weights and Lagged(weights.with_counts(), trajectories, lag, both=False)
        pairs = Lagged(rows, trajectories, lag)
        _require_room(pairs, lag)
        return Data(pairs, None, weights)

    def _method_for(self, sides: Sides) -> TicaMethod:
        return TicaMethod(self.n_components, self.lag, as_flag("kinetic_map", self.kinetic_map))


def _require_room(pairs: Lagged, lag: int) -> None:
    """Refuse a pass that does not fit the budget, if the lag is much of the reason."""
    data, reader = Data(pairs), BlockReader(Preprocessor(pairs.row_shape))
    held, budget = pairs.waiting_bytes, runner_of(data).budget
    if held > budget / 3 and not Pass(data, SumsReduction(), reader).fits():
        raise InputError(
            f"{pairs.name}: lag={lag:,} keeps that many rows in memory, which takes "
            f"{in_bytes(held)}, and the memory budget is {in_bytes(budget)}. Raise the budget to "
            f'memory="{(budget + 1.25 * held) / 1e6:.0f}MB". Or take every tenth row, with '
            "rows=slice(None, None, 10) (--rows ::10), and a tenth of the lag."
        )


def _lists_arrays(X: Any) -> bool:
    """Tell a list of trajectories from one of rows, or of paths."""
    return isinstance(X, list | tuple) and any(getattr(item, "ndim", 0) > 1 for item in X[:64])


def _chained(items: Any, request: Request, name: str) -> Source:
    parts = (as_source(item, request, f"{name} {i:,}") for i, item in enumerate(items))
    return ChainSource([part.with_counts() for part in parts])

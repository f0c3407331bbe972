"""`TICA`."""

from collections.abc import Iterator
from typing import Any

from eigenstream.blocks import Vector
from eigenstream.estimators.base import Editable, Figure, IncrementalModel
from eigenstream.estimators.transformer import LinearTransformer, Scores
from eigenstream.fitting.pairs import lists_trajectories
from eigenstream.prepare.steps import Prepare


class TICA(LinearTransformer, IncrementalModel):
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
    half_life, window, solve_every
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
    metadata_ : JSON or None
        What `save` stored with the model, if it was loaded.

    Examples
    --------
    A faint, slow wave under loud noise:

    >>> X = np.random.default_rng(0).normal(size=(5000, 3))
    >>> X[:, 2] = 0.01 * np.sin(np.arange(5000) / 200)
    >>> int(abs(es.TICA(1, lag=5).fit(X).components_).argmax())
    2
    """

    components_ = Editable()
    eigenvalues_ = Figure[Vector]()
    timescales_ = Figure[Vector]()
    mean_ = Figure[Vector]()

    def __init__(
        self,
        n_components: int | None = None,
        *,
        lag: int = 1,
        kinetic_map: bool = True,
        prepare: Prepare | None = None,
        missing: str = "error",
        precision: str = "double",
        half_life: float | None = None,
        window: int | None = None,
        solve_every: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.lag = lag
        self.kinetic_map = kinetic_map
        self.prepare = prepare
        self.missing = missing
        self.precision = precision
        self.half_life = half_life
        self.window = window
        self.solve_every = solve_every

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
        if lists_trajectories(X):
            return list(super().transform(iter(X)))
        return super().transform(X)

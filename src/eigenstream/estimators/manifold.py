"""`Isomap`, `LocallyLinearEmbedding` and `LaplacianEigenmaps`."""

from typing import Any, Self

from eigenstream.blocks import Matrix
from eigenstream.estimators.base import Figure
from eigenstream.estimators.transformer import LandmarkTransformer
from eigenstream.methods.manifold import Graph
from eigenstream.prepare.steps import Prepare


class ManifoldModel(LandmarkTransformer):
    """A model that is solved on the neighbour graph of its landmarks."""

    embedding_ = Figure[Matrix]("embedding.coordinates")

    def __init__(
        self,
        n_components: int = 2,
        *,
        n_neighbors: int = 10,
        n_landmarks: int = 2000,
        random_state: Any = 0,
        prepare: Prepare | None = None,
        missing: str = "error",
    ) -> None:
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.n_landmarks = n_landmarks
        self.random_state = random_state
        self.prepare = prepare
        self.missing = missing

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Draw landmarks from X, in one pass, and solve on them. `transform` places all the rows.

        Parameters
        ----------
        X : array, frame, path, glob, list of paths, source or iterator
            The rows.
        y : ignored
            It is there for pipelines.
        sample_weight : array, path or name, optional
            Repeated rows count once, so all that it does is leave out rows of weight 0.

        Returns
        -------
        self

        Examples
        --------
        >>> X = np.random.default_rng(0).normal(size=(200, 3))
        >>> es.Isomap(2, n_landmarks=50).fit(X).embedding_.shape
        (50, 2)
        """
        return super().fit(X, None, sample_weight)


class Isomap(ManifoldModel):
    """Coordinates that keep the distances along a manifold, solved on landmarks.

    It equals scikit-learn's `Isomap` when every row is a landmark. Other rows are placed from the
    lengths of their shortest paths to the landmarks.

    Parameters
    ----------
    n_components : int
        How many coordinates to give.
    n_neighbors : int
        How many nearest landmarks each row is joined to.
    n_landmarks : int
        The most rows to solve on. They are spread over the whole data. Memory grows as the square.
    random_state : int, RandomState or None
        Seeds the choice of landmarks.
    prepare, missing
        As for `PCA`.

    Attributes
    ----------
    landmarks_ : array of shape (m, d)
        The landmarks, as they are after `prepare`, in the order of the input.
    embedding_ : array of shape (m, k)
        Their coordinates.
    eigenvalues_ : array of shape (k,)
        The sum of the squares of each of those coordinates.
    n_components_, n_samples_seen_, n_features_in_, feature_names_in_, features_used_, prepare_
        As for `PCA`.
    metadata_ : JSON or None
        What `save` stored with the model, if it was loaded.

    Examples
    --------
    A spiral is unrolled:

    >>> turns = np.linspace(3, 12, 300)
    >>> spiral = np.column_stack([np.cos(turns), np.sin(turns)]) * turns[:, None]
    >>> line = es.Isomap(1).fit_transform(spiral)[:, 0]
    >>> bool(abs(np.corrcoef(line, turns)[0, 1]) > 0.95)
    True
    """


class LocallyLinearEmbedding(ManifoldModel):
    """Coordinates in which each row stays the same mix of its neighbours, solved on landmarks.

    It equals scikit-learn's standard `LocallyLinearEmbedding` when every row is a landmark.

    Parameters
    ----------
    reg : float
        The share of its trace that is added to the diagonal of each local Gram matrix.
    n_components, n_neighbors, n_landmarks, random_state, prepare, missing
        As for `Isomap`.

    Attributes
    ----------
    eigenvalues_ : array of shape (k,)
        The squared error with which the neighbours rebuild each coordinate, least first.
    landmarks_, embedding_
        As for `Isomap`.
    n_components_, n_samples_seen_, n_features_in_, feature_names_in_, features_used_, prepare_
        As for `PCA`.
    metadata_ : JSON or None
        What `save` stored with the model, if it was loaded.

    Examples
    --------
    A spiral is unrolled:

    >>> turns = np.linspace(3, 12, 300)
    >>> spiral = np.column_stack([np.cos(turns), np.sin(turns)]) * turns[:, None]
    >>> line = es.LocallyLinearEmbedding(1).fit_transform(spiral)[:, 0]
    >>> bool(abs(np.corrcoef(line, turns)[0, 1]) > 0.95)
    True
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        n_neighbors: int = 10,
        reg: float = 1e-3,
        n_landmarks: int = 2000,
        random_state: Any = 0,
        prepare: Prepare | None = None,
        missing: str = "error",
    ) -> None:
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.reg = reg
        self.n_landmarks = n_landmarks
        self.random_state = random_state
        self.prepare = prepare
        self.missing = missing


class LaplacianEigenmaps(ManifoldModel):
    """Coordinates that keep neighbours close, solved on landmarks.

    They solve L v = λ D v with vᵀD v = 1, where L = D − W, D holds the sums of W's rows, and W is
    `affinity_matrix_`. Other rows are placed by the Nyström extension.

    Parameters
    ----------
    n_components, n_neighbors, n_landmarks, random_state, prepare, missing
        As for `Isomap`.

    Attributes
    ----------
    eigenvalues_ : array of shape (k,)
        The λ, least first, without the 0 of the constant vector.
    affinity_matrix_ : sparse array of shape (m, m)
        W.
    landmarks_, embedding_
        As for `Isomap`.
    n_components_, n_samples_seen_, n_features_in_, feature_names_in_, features_used_, prepare_
        As for `PCA`.
    metadata_ : JSON or None
        What `save` stored with the model, if it was loaded.

    Examples
    --------
    A spiral is unrolled:

    >>> turns = np.linspace(3, 12, 300)
    >>> spiral = np.column_stack([np.cos(turns), np.sin(turns)]) * turns[:, None]
    >>> line = es.LaplacianEigenmaps(1).fit_transform(spiral)[:, 0]
    >>> bool(abs(np.corrcoef(line, turns)[0, 1]) > 0.95)
    True
    """

    @property
    def affinity_matrix_(self) -> Any:
        """W, sparse: 1 between mutual neighbours, and ½ where only one is the other's."""
        solution = self.__fit__().solved
        return Graph.of(solution.landmarks.among(), solution.n_neighbors).affinities()

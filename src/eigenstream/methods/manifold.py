"""Isomap, locally linear embedding and Laplacian eigenmaps, solved on a graph of landmarks.

Each solution holds the landmarks' coordinates, and places any other row from its distances to
its nearest landmarks.
"""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar, Protocol

import numpy as np
import scipy.sparse
from scipy.sparse import csgraph

from eigenstream.blocks import Indices, Matrix, Rows, Vector
from eigenstream.errors import InputError, warn
from eigenstream.methods.base import parameter, whole_number
from eigenstream.methods.eigen import above_rounding, leading_eigenpairs, with_fixed_signs
from eigenstream.methods.kernel import LandmarkMethod
from eigenstream.methods.lanczos import largest_eigenpairs
from eigenstream.methods.landmarks import Landmarks, smallest
from eigenstream.records import record

# Isomap places rows in groups whose distances to all the landmarks stay in cache.
_CACHED_VALUES = 2**15
_PANEL_VALUES = 2**17
# A row is drawn to a landmark once it is this much nearer to it than to its farthest neighbour.
_NEAR = 2e-3


@dataclass(frozen=True)
class Graph:
    """m landmarks, each joined to its k nearest others."""

    squares: Matrix
    """m×m: the squared distances among them."""
    neighbours: Indices
    """m×k."""

    @classmethod
    def of(cls, squares: Matrix, k: int) -> "Graph":
        others = squares.copy()
        np.fill_diagonal(others, np.inf)
        return cls(squares, smallest(others, k)[1])

    @cached_property
    def distances(self) -> Matrix:
        """m×k: the length of each edge."""
        return np.sqrt(np.take_along_axis(self.squares, self.neighbours, 1))

    @cached_property
    def pieces(self) -> Indices:
        """The number of the connected piece that each landmark is in."""
        return csgraph.connected_components(self.weighted(np.ones(self.neighbours.shape)))[1]

    def affinities(self) -> Any:
        """Return W: 1 between mutual neighbours, and ½ where only one is the other's."""
        edges = self.weighted(np.full(self.neighbours.shape, 0.5))
        return edges + edges.T

    def weighted(self, weights: Matrix) -> Any:
        """Return the sparse m×m matrix that has these m×k weights on the edges."""
        m, k = self.neighbours.shape
        parts = weights.flatten(), self.neighbours.flatten(), np.arange(0, m * k + 1, k)
        return scipy.sparse.csr_array(parts, shape=(m, m))


class Embedding(Protocol):
    @property
    def coordinates(self) -> Matrix:
        """A row for each landmark. The entry of largest magnitude in each column is positive."""

    @property
    def eigenvalues(self) -> Vector: ...

    def place(self, distances: Matrix, neighbours: Indices) -> Matrix:
        """Return the coordinates of rows that are at these distances from these landmarks."""


@record("isomap")
class Geodesics:
    """Isomap: classical scaling of the lengths of the shortest paths."""

    coordinates: Matrix
    eigenvalues: Vector
    paths: Matrix
    mean_squares: Vector
    """Of each column of `paths`."""

    @classmethod
    def solve(cls, graph: Graph, k: int) -> "Geodesics":
        paths = csgraph.shortest_path(_bridged(graph), method="D", directed=False)
        gram = np.square(paths)
        means = gram.mean(axis=0)
        gram -= means
        gram -= (means - means.mean())[:, None]
        gram *= -0.5
        values, vectors = largest_eigenpairs(gram, k)
        values = above_rounding(values, len(paths))
        if null := int(np.count_nonzero(values == 0)):
            warn(
                f"The paths span only {k - null} direction(s), so the last {null} column(s) of "
                "the scores are zeros. Keep fewer components."
            )
        return cls(with_fixed_signs(vectors).T * np.sqrt(values), values, paths, means)

    def place(self, distances: Matrix, neighbours: Indices) -> Matrix:
        """A row's path to each landmark goes through whichever neighbour makes it shortest."""
        axes = self.coordinates / (-2 * np.where(self.eigenvalues > 0, self.eigenvalues, 1))
        placed = np.empty((len(distances), axes.shape[1]))
        step = max(_CACHED_VALUES // len(axes), 1)
        for at in range(0, len(placed), step):
            part = slice(at, at + step)
            shortest = np.full((len(placed[part]), len(axes)), np.inf)
            for first_steps, numbers in zip(distances[part].T, neighbours[part].T, strict=True):
                through = self.paths.take(numbers, axis=0)
                through += first_steps[:, None]
                np.minimum(shortest, through, out=shortest)
            np.square(shortest, out=shortest)
            shortest -= self.mean_squares
            placed[part] = shortest @ axes
        return placed


@record("locally-linear")
class LocallyLinear:
    """LLE: the coordinates that the weights which rebuild each row from its neighbours keep best.

    They are the last eigenvectors of (I − W)ᵀ(I − W), the constant one aside.
    """

    coordinates: Matrix
    eigenvalues: Vector
    squares: Matrix
    reg: float

    @classmethod
    def solve(cls, graph: Graph, k: int, reg: float) -> "LocallyLinear":
        weights = _barycentres(graph.distances, graph.neighbours, graph.squares, reg)
        residual = scipy.sparse.eye_array(len(weights)) - graph.weighted(weights)
        values, vectors = _last_eigenpairs(residual.T @ residual, np.ones(len(weights)), k)
        return cls(with_fixed_signs(vectors).T, values, graph.squares, reg)

    def place(self, distances: Matrix, neighbours: Indices) -> Matrix:
        """A row is the same mix of its neighbours' coordinates as it is of the neighbours."""
        weights = _barycentres(distances, neighbours, self.squares, self.reg)
        return np.einsum("ij,ijk->ik", weights, self.coordinates[neighbours])


@record("eigenmap")
class Eigenmap:
    """Laplacian eigenmaps: L v = λ D v with vᵀD v = 1, for the least λ, the constant v aside."""

    coordinates: Matrix
    eigenvalues: Vector

    @classmethod
    def solve(cls, graph: Graph, k: int) -> "Eigenmap":
        laplacian, roots = csgraph.laplacian(graph.affinities(), normed=True, return_diag=True)
        values, vectors = _last_eigenpairs(laplacian, roots, k)
        return cls(with_fixed_signs(vectors / roots).T, values)

    def place(self, distances: Matrix, neighbours: Indices) -> Matrix:
        """The Nyström extension: v = D⁻¹W v / (1 − λ), where a row's edges go to its neighbours."""
        gains = 1 - self.eigenvalues
        return self.coordinates[neighbours].mean(axis=1) / np.where(abs(gains) > 1e-8, gains, 1)


@record("manifold")
class Manifold:
    """A solved manifold method: its landmarks, and where they lie."""

    count: float
    landmarks: Landmarks
    n_neighbors: int
    embedding: Embedding

    @property
    def n_components(self) -> int:
        return len(self.eigenvalues)

    @property
    def eigenvalues(self) -> Vector:
        return self.embedding.eigenvalues

    def project(self, rows: Rows) -> Matrix:
        """Return the coordinates of rows. One that is a landmark gets the landmark's own.

        The methods' own rules place it a little apart, so close to a landmark the two are blended:
        otherwise to round a fitted row to float32 would move its scores by that much.
        """
        coordinates = self.embedding.coordinates
        scores = np.empty((rows.shape[0], coordinates.shape[1]))
        step = max(_PANEL_VALUES // (self.n_neighbors * (scores.shape[1] + 4)), 1)
        for at in range(0, len(scores), step):
            distances, neighbours = self.landmarks.nearest(rows[at : at + step], self.n_neighbors)
            placed = self.embedding.place(distances, neighbours)
            reach = np.maximum(_NEAR * distances[:, -1:], np.finfo(np.float64).tiny)
            near = distances[:, 0] < reach[:, 0]
            own = coordinates[neighbours[near, 0]]
            placed[near] = own + (placed[near] - own) * (distances[near, :1] / reach[near]) ** 2
            scores[at : at + step] = placed
        return scores


@dataclass(frozen=True, eq=False)
class ManifoldMethod(LandmarkMethod):
    """A method that is solved on the neighbour graph of its landmarks."""

    n_components: int = parameter(2, "How many coordinates to give.", "K")
    n_landmarks: int = parameter(2000, "How many rows to draw as landmarks.", "N")
    n_neighbors: int = parameter(10, "The neighbours of each row.", "N")

    learns = False
    family = "Manifolds"
    matrices = 6
    figures = ("eigenvalues",)
    in_pieces: ClassVar[str] = "The leading coordinates only tell the pieces apart."

    def __post_init__(self) -> None:
        for name in ("n_components", "n_neighbors"):
            value = whole_number(name, getattr(self, name), 1)
            if value >= whole_number("n_landmarks", self.n_landmarks, 2):
                raise InputError(
                    f"{name}={value} needs more than n_landmarks={self.n_landmarks}. "
                    "Lower the one, or raise the other."
                )

    def embed(self, landmarks: Landmarks, count: float, name: str) -> Manifold:
        """Return the solution on landmarks that were drawn from `count` rows of the data `name`."""
        graph = self._graph(landmarks, name)
        return Manifold(count, landmarks, graph.neighbours.shape[1], self._embedding(graph))

    def _graph(self, landmarks: Landmarks, name: str) -> Graph:
        m, k = len(landmarks), self.n_neighbors
        if m <= self.n_components:
            raise InputError(
                f"{name} gives {m:,} distinct sample(s), and n_components={self.n_components} "
                "needs more than that. Give more rows that differ, or keep fewer components."
            )
        if m <= k:
            k = m // 2
            warn(
                f"{name} gives only {m:,} distinct rows, too few for n_neighbors="
                f"{self.n_neighbors}, so {k:,} was used. Give more rows, or lower n_neighbors."
            )
        graph = Graph.of(landmarks.among(), k)
        if len(sizes := np.bincount(graph.pieces)) > 1:
            warn(
                f"The neighbour graph of {name} is in {len(sizes):,} pieces, of {sizes.min():,} to "
                f"{sizes.max():,} landmarks. {self.in_pieces} Raise n_neighbors from {k:,}, or "
                "fit each cluster by itself."
            )
        return graph

    def _embedding(self, graph: Graph) -> Embedding:
        raise NotImplementedError


@record("isomap-method")
class IsomapMethod(ManifoldMethod):
    name = "Isomap"
    in_pieces = "They were joined where they come closest, which distorts distances between them."

    def _embedding(self, graph: Graph) -> Embedding:
        return Geodesics.solve(graph, self.n_components)


@record("lle-method")
class LleMethod(ManifoldMethod):
    reg: float = parameter(1e-3, "Regularise the weights of lle.", "X")

    name = "LocallyLinearEmbedding"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.reg, Real) and 1e-12 <= self.reg < np.inf):
            raise InputError(f"reg={self.reg!r} is out of range. Give a number from 1e-12 up.")

    def _embedding(self, graph: Graph) -> Embedding:
        return LocallyLinear.solve(graph, self.n_components, float(self.reg))


@record("laplacian-method")
class LaplacianMethod(ManifoldMethod):
    name = "LaplacianEigenmaps"

    def _embedding(self, graph: Graph) -> Embedding:
        return Eigenmap.solve(graph, self.n_components)


def _bridged(graph: Graph) -> Any:
    """Return the edges' lengths, with each two pieces joined where they come closest."""
    edges, pieces = graph.weighted(graph.distances).tocoo(), graph.pieces
    starts, ends = [edges.row], [edges.col]
    for piece in range(1, pieces.max() + 1):
        inside, earlier = np.flatnonzero(pieces == piece), np.flatnonzero(pieces < piece)
        across = graph.squares[np.ix_(inside, earlier)]
        order = np.argsort(across.min(axis=0), kind="stable")
        closest = order[np.unique(pieces[earlier[order]], return_index=True)[1]]
        starts.append(inside[across[:, closest].argmin(axis=0)])
        ends.append(earlier[closest])
    pairs = tuple(np.concatenate(part).astype(np.int32) for part in (starts, ends))
    return scipy.sparse.csr_array((np.sqrt(graph.squares[pairs]), pairs), shape=edges.shape)


def _barycentres(distances: Matrix, neighbours: Indices, squares: Matrix, reg: float) -> Matrix:
    """Return the weights, which sum to 1, that best rebuild each row from its neighbours.

    The local Gram matrices come from distances alone, so the width of the rows costs nothing.
    """
    n, k = neighbours.shape
    weights, step = np.empty((n, k)), max(8 * _CACHED_VALUES // k**2, 1)
    for at in range(0, n, step):
        near, numbers = np.square(distances[at : at + step]), neighbours[at : at + step]
        grams = near[:, :, None] + near[:, None, :]
        grams -= squares[numbers[:, :, None], numbers[:, None, :]]
        traces = 2 * near.sum(axis=1)
        grams /= np.where(traces > 0, traces, 1)[:, None, None]
        grams += reg * np.eye(k)
        weights[at : at + step] = np.linalg.solve(grams, np.ones(k))
    return weights / weights.sum(axis=1, keepdims=True)


def _last_eigenpairs(sparse: Any, null: Vector, k: int) -> tuple[Vector, Matrix]:
    """Return the k least eigenpairs of a semidefinite matrix, its known `null` vector aside."""
    # Moving that vector to the far end keeps it apart from eigenvalues that are nearly 0 too.
    beyond = 2 * abs(sparse).sum(axis=1).max()
    negated = np.outer(null, null * (-beyond / (null @ null)))
    negated -= sparse.toarray()
    values, vectors = leading_eigenpairs(negated, k)
    return np.maximum(-values, 0), vectors

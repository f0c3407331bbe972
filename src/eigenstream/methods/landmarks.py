"""Landmarks: the few rows that a kernel or manifold model measures all other rows against."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from eigenstream.blocks import Indices, Matrix, Rows, Vector, dense, is_sparse, values_of
from eigenstream.errors import InputError
from eigenstream.moments.sample import Sample, StoredRows
from eigenstream.records import record

# Sparse landmarks are kept dense up to this width, which makes products with them much faster.
DENSE_WIDTH = 2048
# A tree finds neighbours faster than a product does up to about this width.
_NARROW = 10
_CANCELLED = 1e-5
_ROUNDS = 8
_SMALLEST_SQUARE = 1e-304
_PANEL_VALUES = 2**18


@record("landmarks")
class Landmarks:
    """Rows, and the distances to them."""

    stored: StoredRows
    origin: Vector
    """A point near them, which products are taken about so that a large mean does not cancel."""

    @classmethod
    @np.errstate(over="ignore")
    def of(cls, rows: Rows) -> "Landmarks":
        rows = dense(rows) if rows.shape[1] <= DENSE_WIDTH else rows
        mean, squares = rows.mean(axis=0), squared_lengths(rows.T) / rows.shape[0]
        # Only columns whose mean exceeds their deviation are centred, so sparse rows stay sparse.
        return cls(StoredRows.of(rows), np.where(2 * mean**2 > squares, mean, 0.0))

    @property
    def rows(self) -> Rows:
        return self.stored.rows

    def __len__(self) -> int:
        return int(self.rows.shape[0])

    def same_as(self, other: "Landmarks") -> bool:
        return self.rows.shape == other.rows.shape and not (self.rows != other.rows).sum()

    def subset(self, places: Indices) -> "Landmarks":
        return Landmarks(StoredRows.of(self.rows[places]), self.origin)

    def centred_products(self, rows: Rows) -> tuple[Matrix, Vector, Vector]:
        """Return rows × landmarks, then the squared lengths of each, all about the origin."""
        rows, (transposed, squares) = _less(rows, self.origin), self._centred
        return dense(rows @ transposed), squared_lengths(rows), squares

    def squared_distances(self, rows: Rows) -> Matrix:
        """Return the squared distance from each row to each landmark."""
        if self.stored.width <= _NARROW:
            return scipy.spatial.distance.cdist(dense(rows), self.rows, "sqeuclidean")
        values, theirs, ours = self.centred_products(rows)
        values *= -2
        values += theirs[:, None]
        values += ours
        # A distance far below the lengths has lost its digits, and is taken from the differences.
        doubtful = np.flatnonzero(values <= _CANCELLED * theirs[:, None])
        sparse = is_sparse(rows) and is_sparse(self.rows)
        each = self.rows.nnz // len(self) + 1 if sparse else self.stored.width
        step = max(_PANEL_VALUES // each, 1)
        for at in range(0, len(doubtful), step):
            row, landmark = np.divmod(doubtful[at : at + step], len(self))
            values[row, landmark] = squared_lengths(rows[row] - self.rows[landmark])
        return values

    @np.errstate(over="ignore", invalid="ignore")
    def among(self) -> Matrix:
        """Return the squared distances among the landmarks, which must be distinct."""
        values = self.squared_distances(self.rows)
        if len(self) > 1 and not _SMALLEST_SQUARE < values.mean() < np.inf:
            raise InputError(
                "The squared distances between the rows overflow or underflow. Scale the data."
            )
        return values

    def nearest(self, rows: Rows, k: int) -> tuple[Matrix, Indices]:
        """Return the distances and numbers of each row's k nearest landmarks, nearest first."""
        if self.stored.width <= _NARROW:
            return self._tree.query(dense(rows), range(1, k + 1))
        step = max(_PANEL_VALUES // len(self), 1)
        parts = [
            smallest(self.squared_distances(rows[at : at + step]), k)
            for at in range(0, rows.shape[0], step)
        ]
        squares, numbers = map(np.concatenate, zip(*parts, strict=True))
        return np.sqrt(squares), numbers

    @cached_property
    def _tree(self) -> "scipy.spatial.KDTree":
        return scipy.spatial.KDTree(self.rows)

    @cached_property
    def _centred(self) -> tuple[Rows, Vector]:
        rows = _less(self.rows, self.origin)
        return rows.T if not is_sparse(rows) else rows.T.tocsr(), squared_lengths(rows)


def given_landmarks(given: Any) -> Landmarks:
    """Return a user's landmarks, checked, as a copy."""
    if isinstance(given, Landmarks):
        return given
    try:
        if scipy.sparse.issparse(given):
            rows = scipy.sparse.csr_array(given, dtype=np.float64, copy=True)
        else:
            rows = np.ma.array(given, np.float64, copy=True, order="C").filled(np.nan)
    except (TypeError, ValueError):
        rows = np.empty(0)
    if rows.ndim != 2 or not all(rows.shape) or not np.isfinite(values_of(rows)).all():
        raise InputError(
            "landmarks must be a matrix of finite numbers, such as another model's landmarks_. "
            "To say how many to draw, use n_landmarks."
        )
    return Landmarks.of(rows)


def drawn(sample: Sample, count: int) -> Landmarks:
    """Return up to `count` distinct rows of a sample, at random, with its classes represented."""
    return Landmarks.of(sample.rows[_drawn(sample, distinct(sample.rows), count)])


def evenly_spaced(sample: Sample, count: int) -> Landmarks:
    """Return up to `count` distinct rows of a sample, spread evenly over it.

    A random draw leaves clumps and holes, which bend a neighbour graph. Rounds of k-means even
    them out, and each centre then gives way to the nearest row of its own cluster.
    """
    places = distinct(sample.rows)
    rows, centres = sample.rows[places], Landmarks.of(sample.rows[_drawn(sample, places, count)])
    if len(places) < 2 * count:
        return centres
    for _ in range(_ROUNDS):
        clusters = np.unique(centres.nearest(rows, 1)[1][:, 0], return_inverse=True)[1]
        shares = 1 / np.bincount(clusters)[clusters]
        means = scipy.sparse.csr_array((shares, (clusters, np.arange(len(clusters)))))
        centres = Landmarks.of(means @ rows)
    distances, clusters = centres.nearest(rows, 1)
    order = np.argsort(distances[:, 0], kind="stable")
    return Landmarks.of(rows[np.sort(order[np.unique(clusters[order], return_index=True)[1]])])


def distinct(rows: Rows) -> Indices:
    """Return the place of the first of each set of equal rows, in order."""
    if not is_sparse(rows):
        # Adding zero makes −0.0 the same as 0.0.
        contents = ((row + 0.0).tobytes() for row in rows)
    else:
        rows = rows.sorted_indices()
        rows.eliminate_zeros()
        parts = (np.split(part, rows.indptr[1:-1]) for part in (rows.indices, rows.data))
        contents = (at.tobytes() + values.tobytes() for at, values in zip(*parts, strict=True))
    firsts: dict[bytes, int] = {}
    for place, content in enumerate(contents):
        firsts.setdefault(content, place)
    return np.fromiter(firsts.values(), np.intp)


def squared_lengths(rows: Rows) -> Vector:
    if not is_sparse(rows):
        return np.einsum("ij,ij->i", rows, rows)
    return rows.power(2).sum(axis=1)


def _drawn(sample: Sample, places: Indices, count: int) -> Indices:
    labels = None if sample.labels is None else sample.labels[places]
    return places[replace(sample.reduction, size=count).chosen(sample.numbers[places], labels)]


def _less(rows: Rows, origin: Vector) -> Rows:
    if not is_sparse(rows):
        return np.subtract(rows, origin, dtype=np.float64)
    ones = scipy.sparse.csr_array(np.ones((rows.shape[0], 1)))
    return rows.astype(np.float64) - ones @ scipy.sparse.csr_array(origin[None])


def smallest(values: Matrix, k: int) -> tuple[Matrix, Indices]:
    """Return the k smallest values of each row, smallest first, and their columns."""
    columns = values.argmin(axis=1)[:, None] if k == 1 else values.argpartition(k - 1)[:, :k]
    columns = np.take_along_axis(columns, np.take_along_axis(values, columns, 1).argsort(), 1)
    return np.take_along_axis(values, columns, 1), columns

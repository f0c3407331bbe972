"""A scatter matrix S in one of two forms: the d×d matrix, or a factor F with S = FᵀF.

F starts as the centred rows, and two factors merge by stacking. So few rows of many columns take
n·d numbers, and no d×d matrix is formed unless it is asked for. Once F would have more rows than
columns, the matrix takes its place.
"""

from dataclasses import replace
from functools import cached_property
from typing import ClassVar, TypeAlias

import numpy as np
import scipy.linalg

from eigenstream.blocks import EPSILON, Array, Indices, Matrix, Vector, read_only
from eigenstream.products.blas import add_gram, mirror
from eigenstream.records import record


def gram(rows: Matrix) -> Matrix:
    """Return rowsᵀrows."""
    product = np.zeros((rows.shape[1], rows.shape[1]))
    if rows.size:
        add_gram(product, rows)
    return mirror(product)


def on_own_axes(rows: Matrix) -> Matrix:
    """Return rows with the same rowsᵀrows that depend on nothing else: its scaled eigenvectors.

    The turn is orthogonal, so the product stays as it is however small an axis may be.
    """
    if not rows.any():
        return rows
    turned = rows / max(rows.max(), -rows.min())
    _, turn = scipy.linalg.eigh(gram(turned.T), driver="evd", check_finite=False)
    np.matmul(turn.T, rows, out=turned)
    # The signs that `eigh` picks would tell something of the rows.
    turned *= np.where(turned.max(axis=1) < -turned.min(axis=1), -1.0, 1.0)[:, None]
    return turned


@record("scatter-matrix")
class FullScatter:
    """S itself."""

    values: Matrix

    factor: ClassVar[None] = None

    def __post_init__(self) -> None:
        if self.values.shape != (self.width,) * 2 or self.values.dtype != np.float64:
            raise ValueError("the scatter is not a square matrix")

    @property
    def width(self) -> int:
        return len(self.values)

    def diagonal(self) -> Vector:
        return self.values.diagonal()

    def matrix(self, copy: bool = False) -> Matrix:
        """Return S, which the caller may change only if it is a `copy`."""
        return self.values.copy() if copy else self.values

    def plus(self, other: "Scatter | None", links: Matrix) -> "FullScatter":
        """Return S + other + linksᵀlinks."""
        full = isinstance(other, FullScatter)
        total = self.values + other.values if full else self.values.copy()  # type: ignore[union-attr]
        parts = [links[links.any(axis=1)]]
        if other is not None and other.factor is not None:
            # Each product is a sweep of the matrix, which takes longer than to copy a few rows.
            few = 4 * len(other.factor) < self.width
            parts = [np.vstack([other.factor, *parts])] if few else [other.factor, *parts]
        for rows in filter(len, parts):
            add_gram(total, rows)
        return FullScatter(mirror(total))

    def minus(self, other: "Scatter", links: Matrix, errors: Vector) -> "FullScatter | None":
        """Return S − other − linksᵀlinks, or None if that is no scatter of any rows.

        `errors` bounds the rounding error of the diagonal. A column within it is cleared.
        """
        rest = self.values - other.matrix() - gram(links)
        units = np.sqrt(np.where(errors > 0, errors, 1))
        try:
            scipy.linalg.cholesky(rest / units / units[:, None] + np.eye(self.width) * self.width)
        except np.linalg.LinAlgError:
            return None
        constant = rest.diagonal() <= errors
        rest[constant], rest[:, constant] = 0, 0
        return FullScatter(rest)

    def scaled(self, factor: float) -> "FullScatter":
        return FullScatter(self.values * factor)

    def select(self, columns: Indices) -> "FullScatter":
        return FullScatter(self.values[np.ix_(columns, columns)])

    def for_storage(self) -> "FullScatter":
        return self


@record("scatter-factor")
class FactoredScatter:
    """S = FᵀF."""

    factor: Matrix
    rotated: bool = False
    """Whether F's rows are the principal axes of S, from which no row of the data can be had."""

    def __post_init__(self) -> None:
        if self.factor.ndim != 2 or self.factor.dtype != np.float64:
            raise ValueError("the factor is not a matrix")

    @property
    def width(self) -> int:
        return int(self.factor.shape[1])

    def diagonal(self) -> Vector:
        return self._squares

    @cached_property
    @np.errstate(over="ignore")
    def _squares(self) -> Vector:
        return read_only(np.einsum("ij,ij->j", self.factor, self.factor))

    def matrix(self, copy: bool = False) -> Matrix:
        return gram(self.factor)

    def plus(self, other: "Scatter | None", links: Matrix) -> "Scatter":
        if isinstance(other, FullScatter):
            return other.plus(self, links)
        parts = [self.factor, *([] if other is None else [other.factor]), links[links.any(axis=1)]]
        if sum(map(len, parts)) + 1 >= self.width:
            return FullScatter(self.matrix()).plus(other, links)
        return FactoredScatter(np.vstack(parts))

    def minus(self, other: "Scatter", links: Matrix, errors: Vector) -> "Scatter | None":
        if other.factor is None:
            return FullScatter(self.matrix()).minus(other, links, errors)
        # The difference is taken within the span of the rows, in units of each column's error.
        units = np.sqrt(np.where(errors > 0, errors, 1))
        basis, rows = scipy.linalg.qr(
            (np.vstack([self.factor, other.factor, links]) / units).T, mode="economic"
        )
        ours, theirs = np.split(rows.T, [len(self.factor)])
        values, vectors = scipy.linalg.eigh(gram(ours) - gram(theirs), driver="evd")
        if values.min(initial=0) < -self.width:
            return None
        real = values > EPSILON * np.square(ours).sum(axis=1).max(initial=0) * 8
        factor = (basis @ (vectors[:, real] * np.sqrt(values[real]))).T * units
        varying: Array = FactoredScatter(factor).diagonal() > errors
        return FactoredScatter(np.ascontiguousarray(factor * varying))

    def scaled(self, factor: float) -> "FactoredScatter":
        return replace(self, factor=self.factor * np.sqrt(factor))

    def select(self, columns: Indices) -> "Scatter":
        chosen = FactoredScatter(self.factor[:, columns])
        return chosen if len(self.factor) < len(columns) else FullScatter(chosen.matrix())

    def for_storage(self) -> "FactoredScatter":
        """Return the form that a file or a model's pickle holds, which gives no row away.

        Sums that go between workers are not turned: their last bits would depend on where each
        task ran.
        """
        return self if self.rotated else FactoredScatter(on_own_axes(self.factor), True)


Scatter: TypeAlias = FullScatter | FactoredScatter

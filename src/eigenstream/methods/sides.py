"""The covariance of rows that have two sides, x and y, as blocks of their joint sums."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from eigenstream.blocks import EPSILON, Matrix, Vector
from eigenstream.errors import InputError
from eigenstream.methods.base import IncrementalMethod, InputFacts, Linear, parameter, whole_number
from eigenstream.methods.covariance import column_deviations, divide_columns, total_covariance
from eigenstream.methods.eigen import with_fixed_signs
from eigenstream.methods.low_rank import row_space
from eigenstream.methods.significance import known_p_values
from eigenstream.moments.sums import Sums
from eigenstream.records import record


@record("projection")
class Projection(Linear):
    """Gives the scores `(rows − mean) / scale @ components.T`."""

    origin: Vector
    offset: Vector
    scale: Vector | None
    components: Matrix

    def weights(self) -> Matrix:
        return (self.components if self.scale is None else self.components / self.scale).T


@record("paired-axes")
class PairedAxes(Projection):
    """A solved CCA or PLS: X's projection, and for each of its directions one of y's."""

    y: Projection
    values: Vector
    norm: float = 0.0
    """The length of the vector of all the values, those not kept included, where that is known."""
    chances: Vector | None = None
    """The p-values of a CCA, where the test holds."""

    by_component = ("values", "chances")

    @property
    def p_values(self) -> Vector:
        return known_p_values(self.chances)

    @property
    def correlations(self) -> Vector:
        return self.values

    singular_values = correlations

    @property
    def squared_covariance_fraction(self) -> Vector:
        return (self.values / (self.norm or 1.0)) ** 2

    @property
    def editable(self) -> dict[str, Matrix]:
        return {"components": self.components, "y_components": self.y.components}

    def edited(self, edits: Mapping[str, Matrix]) -> Self:
        return replace(super().edited(edits), y=replace(self.y, components=edits["y_components"]))


@dataclass(frozen=True)
class Side:
    """The columns of one side, divided by `scale`, in a basis that holds all their variance."""

    origin: Vector
    offset: Vector
    varying: int
    """How many columns are not constant."""
    scale: Vector
    covariance: Matrix
    basis: tuple[Matrix, Matrix, Vector] | None = None
    """M, F and f, if there are fewer rows than columns: the basis is the rows of M·F·diag(f)."""

    def in_columns(self, vectors: Matrix) -> Matrix:
        """Return columns in the basis as rows that weigh the scaled columns."""
        if self.basis is None:
            return vectors.T
        mixes, factor, factors = self.basis
        return ((vectors.T @ mixes) @ factor) * factors


@dataclass(frozen=True, eq=False)
class CrossMethod(IncrementalMethod):
    """A method of two inputs, whose rows are summed side by side."""

    n_components: int = parameter(2, "How many components to keep.", "K")
    split: int = 0
    """How many of the columns are X's."""
    rounding: float = EPSILON
    y_rounding: float = EPSILON
    """The relative precision of the types that X and y came in."""

    pairs = True
    inputs = 2

    def __post_init__(self) -> None:
        require_count(self.n_components)

    def width_of(self, sides: Sequence[InputFacts]) -> int:
        return sum(side.width for side in sides)

    def bound_to(self, sides: Sequence[InputFacts]) -> Self:
        x, y = sides
        require_count(self.n_components, min(x.width, y.width), "the narrower side")
        return replace(self, split=x.width, rounding=x.rounding, y_rounding=y.rounding)

    def factor_bytes(self, rows: int, width: int, weight: float) -> int:
        return 8 * (width * (rows + 5 * int(self.n_components) + 16) + rows * (14 * rows + 1024))

    def two_sides(self, sums: Sums, standardize: bool) -> tuple[Side, Side, Matrix]:
        """Return X's columns, y's columns, and the covariance between them."""
        sums.require_variance()
        split = self.split
        rounding = np.repeat((self.rounding, self.y_rounding), (split, sums.width - split))
        (origin, offset), stds = sums.centre(), column_deviations(sums, rounding)
        scale = np.where(stds > 0, stds, 1.0) if standardize else np.ones_like(stds)

        def side(at: slice, covariance: Matrix, basis: Any = None) -> Side:
            varying = int(np.count_nonzero(stds[at]))
            return Side(origin[at], offset[at], varying, scale[at], covariance, basis)

        x, y = slice(split), slice(split, None)
        if sums.factor is None:
            covariance = total_covariance(sums, rounding)[0]
            divide_columns(covariance, scale)
            return side(x, covariance[x, x]), side(y, covariance[y, y]), covariance[x, y]
        factor = sums.factor if len(sums.factor) else np.zeros((1, sums.width))
        factors = (stds > 0) / (scale * np.sqrt(sums.degrees_of_freedom))
        (a, x_basis), (b, y_basis) = (_coordinates(factor[:, at], factors[at]) for at in (x, y))
        return side(x, a.T @ a, x_basis), side(y, b.T @ b, y_basis), a.T @ b


def _coordinates(factor: Matrix, factors: Vector) -> tuple[Matrix, Any]:
    """Return one side's part of the factor, scaled, in a `Side.basis` if that is the narrower."""
    if len(factors) <= len(factor):
        return factor * factors, None
    coordinates, mixes = row_space(factor, factors)
    return coordinates, (mixes, factor, factors)


def with_paired_signs(x: Matrix, y: Matrix) -> tuple[Matrix, Matrix]:
    """Flip pairs of rows so that the entry of largest magnitude in each of x's is positive."""
    flipped = (with_fixed_signs(x.copy()) != x).any(axis=1)
    signs = np.where(flipped, -1.0, 1.0)[:, None]
    return x * signs, y * signs


def require_count(k: object, most: int | None = None, limit: str = "") -> None:
    """Refuse `n_components` that is not a count, or is more than `limit` allows."""
    count = whole_number("n_components", k, 1)
    if most is not None and count > most:
        raise InputError(
            f"n_components={k} is out of range: {limit} has {most:,} feature(s). "
            f"Ask for at most {most:,}."
        )

"""TICA: C_τ w = λ C_0 w, where each pair of rows counts both forwards and backwards in time."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from eigenstream.blocks import EPSILON, Matrix, Vector
from eigenstream.errors import InputError, warn
from eigenstream.methods.base import IncrementalMethod, InputFacts, parameter, whole_number
from eigenstream.methods.covariance import clear_constants, divide_columns
from eigenstream.methods.eigen import (
    are_few,
    padded,
    warn_of_rank,
    with_fixed_signs,
    with_zero_rows,
)
from eigenstream.methods.eigenbasis import Eigenbasis
from eigenstream.methods.sides import Projection, require_count
from eigenstream.moments.sums import Sums
from eigenstream.records import record


@record("slow-axes")
class SlowAxes(Projection):
    """A solved TICA."""

    values: Vector
    timescales: Vector

    by_component = ("values", "timescales")

    @property
    def eigenvalues(self) -> Vector:
        return self.values


@record("tica")
class TicaMethod(IncrementalMethod):
    """Its sums are of each row beside the one `lag` later."""

    n_components: int | None = parameter(None, "How many directions to keep.", "K")
    lag: int = parameter(1, "How far apart the rows of a pair are.", "ROWS")
    kinetic_map: bool = parameter(True, "Scale each score by its eigenvalue.")
    rounding: float = EPSILON

    name = "TICA"
    pairs = True
    figures = ("eigenvalues", "timescales")
    too_wide = "Or use PCA first, and give TICA the scores of each trajectory."

    def __post_init__(self) -> None:
        if self.n_components is not None:
            require_count(self.n_components)
        whole_number("lag", self.lag, 1)

    def check(self, width: int) -> None:
        """Refuse a count of components that the data cannot give."""
        require_count(self.n_components or 1, width // 2, "the data")

    def width_of(self, sides: Sequence[InputFacts]) -> int:
        return 2 * sides[0].width

    def require_same_rows(self, earlier: Self) -> None:
        if self.lag != earlier.lag:
            raise InputError(
                f"Pairs of rows with lag={self.lag} cannot be added to those with "
                f"lag={earlier.lag}. Use one lag throughout, or call fit to start again."
            )

    def solve_bytes(self, width: int) -> int:
        """Return the memory that `solve` needs, the sums included."""
        return 8 * width * width * 3

    def solve(self, sums: Sums, precision: str = "double", names: object = None) -> SlowAxes:
        """Return the directions in order of the magnitude of their autocorrelation."""
        if not sums.count:
            raise InputError(
                f"The model has seen no pair of rows that are lag={self.lag:,} apart, or only "
                "pairs whose weight is zero. Give trajectories of more than 1 sample, and a lag "
                "that is shorter than they are."
            )
        sums.require_variance()
        origin, offset, instant, lagged = _symmetrised(sums)
        constant = clear_constants(instant, origin + offset, self.rounding)
        if constant.all():
            raise InputError("Every column is constant, so nothing changes with time.")
        scale = np.where(constant, np.inf, np.sqrt(instant.diagonal()))
        divide_columns(instant, scale)
        divide_columns(lagged, scale)
        basis = Eigenbasis.of(instant, precision)
        whitener = basis.whitener(lagged, basis, sums.rows, int((~constant).sum()))
        values, vectors = np.linalg.eigh(whitener.T @ lagged @ whitener)
        whitener /= scale[:, None]
        if are_few(sums.rows, len(values)):
            warn(
                f"{sums.rows:,} pairs of rows are too few for {len(scale):,} columns, so the top "
                "eigenvalues are near ±1 whatever the data. Reduce the columns with PCA first."
            )
        k = int(self.n_components or len(values))
        warn_of_rank(len(values), k)
        order = np.argsort(-np.abs(values), kind="stable")[:k]
        values = padded(values[order].clip(-1, 1), k)
        components = with_zero_rows(with_fixed_signs(vectors.T[order] @ whitener.T), k)
        if self.kinetic_map:
            components *= np.abs(values)[:, None]
        with np.errstate(divide="ignore"):
            timescales = self.lag / np.abs(np.log(np.abs(values)))
        return SlowAxes(origin, offset, None, components, values, timescales)


def _symmetrised(sums: Sums) -> tuple[Vector, Vector, Matrix, Matrix]:
    """Return the origin and offset of the mean of both ends of the pairs, then C_0 and C_τ."""
    d, scatter = sums.width // 2, sums.total()
    origin, offset = sums.centre()
    half = ((origin[d:] - origin[:d]) + (offset[d:] - offset[:d])) / 2
    apart = np.outer(half, half)
    instant = (scatter[:d, :d] + scatter[d:, d:]) / (2 * sums.count) + apart
    lagged = (scatter[:d, d:] + scatter[d:, :d]) / (2 * sums.count) - apart
    return origin[:d], offset[:d] + half, instant, lagged

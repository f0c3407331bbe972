"""The "krylov" solver: block Lanczos on the covariance, with a pass for each product."""

from dataclasses import replace
from numbers import Integral

import numpy as np

from eigenstream.blocks import Matrix, Vector
from eigenstream.data.data import Data
from eigenstream.engine.passes import Pass
from eigenstream.engine.plan import SolveCost
from eigenstream.engine.runners import Threads, runner_of
from eigenstream.engine.scan import Scan
from eigenstream.errors import warn
from eigenstream.methods.block_lanczos import TOLERANCE, Ritz, Space, lanczos
from eigenstream.methods.eigen import above_rounding, padded
from eigenstream.methods.pca import Eigenpairs, PcaMethod
from eigenstream.methods.principal_axes import PrincipalAxes
from eigenstream.moments.centring import Centring
from eigenstream.moments.column_moments import ColumnMomentsReduction
from eigenstream.moments.scatter_product import (
    MatrixSum,
    ScatterProductReduction,
    scatter_times,
    thin_width,
)
from eigenstream.prepare.preprocessor import Preprocessor
from eigenstream.products.blas_threads import blas_threads
from eigenstream.wide.standardizer import FEWER_COMPONENTS, Standardizer, count_for

# A mean of this many deviations costs the products about one digit.
_SAFE_MEAN = 4
# Between the ten that a falling spectrum takes and the hundred of pure noise.
_USUAL_PASSES = 24
# What a value costs for each vector, in multiplications at the speed of a tile.
_DENSE_VALUE_COST, _SPARSE_VALUE_COST = 3, 16


class Krylov:
    """One fit. Its products are float64 at any `precision`."""

    def __init__(self, scan: Scan, method: PcaMethod, precision: str) -> None:
        self._scan, self._method = scan, method

    def fits(self) -> bool:
        """Return whether it can find the components that are asked for within the budget."""
        return isinstance(self._method.n_components, Integral) and self._fits(self._widest())

    def is_smaller_than_sums(self) -> bool:
        if not isinstance(self._method.n_components, Integral):
            return False
        width = self._scan.preprocessor.width
        return Space.within(self._k, width, 0).solve_bytes(width) < self._method.solve_bytes(width)

    def cost(self, reading: float) -> float:
        """Return about how many multiplications it takes, if reading the rows costs `reading`."""
        scan, space, width = self._scan, self._spaces()[0], self._scan.preprocessor.width
        row = _SPARSE_VALUE_COST * scan.entries if scan.entries else _DENSE_VALUE_COST * width
        vector = row * scan.data.rows.n_rows + _DENSE_VALUE_COST * width * space.capacity
        return _USUAL_PASSES * (reading + thin_width(space.block) * vector)

    def solve(self) -> PrincipalAxes:
        scan, space = self._scan, self._widest()
        if not self._fits(space):
            needed = space.solve_bytes(scan.preprocessor.width)
            self._planned(space).plan(SolveCost(needed, FEWER_COMPONENTS))
        moments = scan.reduce(ColumnMomentsReduction(scan.entries))
        standardizer = Standardizer(self._method, moments).checked()
        size = float(standardizer.diagonal.max()) or 1.0
        # The limit stays in force during the passes, whose tasks each want one thread.
        with blas_threads(1):
            for space in self._spaces():
                found = self._iterate(standardizer, size, space)
                if not found.fills(space.block):
                    break
        values = above_rounding(padded(found.values, self._k), scan.preprocessor.width)
        bound = float(found.errors.max(initial=0)) * size
        if not found.converged:
            warn(
                f'{scan.data.rows.name}: solver="krylov" stopped after {scan.passes} passes, short '
                f"of its tolerance of {TOLERANCE:g}. The variances may be too low by {bound:.3g}. "
                "A larger memory budget makes it converge sooner."
            )
        vectors = found.vectors[: np.count_nonzero(values)]
        axes = standardizer.axes(Eigenpairs(values * size, vectors))
        return replace(axes, error_bound=bound)

    @property
    def _k(self) -> int:
        return count_for("krylov", self._method)

    def _iterate(self, standardizer: Standardizer, size: float, space: Space) -> Ritz:
        """Return the leading eigenpairs of the covariance over `size`."""
        scan = self._scan
        centring = _centring(standardizer, sparse=bool(scan.entries))

        def sweep(matrix: Matrix) -> Matrix:
            return scan.reduce(self._reduction(centring.origin, matrix, space)).matrix

        def multiply(vectors: Matrix) -> Matrix:
            product = scatter_times(vectors, centring, sweep)
            product /= size * (standardizer.moments.count - 1)
            return product

        return lanczos(multiply, standardizer.diagonal > 0, self._k, space)

    def _spaces(self) -> list[Space]:
        """Return the spaces to try in turn. Narrow blocks suit rows that cost nothing to read."""
        widest = self._widest()
        if self._scan.data.rows.info.in_memory and takes_no_steps(self._scan.preprocessor):
            narrow = Space.narrow(self._k).no_larger_than(widest)
            return [narrow, widest] if narrow.block < self._k else [narrow]
        return [widest]

    def _widest(self) -> Space:
        """Return the largest space that leaves room for a pass, or else the smallest."""
        assert isinstance(self._scan.data, Data)
        budget = min(Threads().budget, runner_of(self._scan.data).budget)
        width = self._scan.preprocessor.width
        spaces = [Space.within(self._k, width, memory) for memory in (budget // 4, budget // 8, 0)]
        return next(filter(self._fits, spaces), spaces[-1])

    def _fits(self, space: Space) -> bool:
        return self._planned(space).fits(space.solve_bytes(self._scan.preprocessor.width))

    def _planned(self, space: Space) -> Pass[MatrixSum]:
        matrix = np.broadcast_to(0.0, (self._scan.preprocessor.width + 1, thin_width(space.block)))
        return self._scan.planned(self._reduction(np.empty(0), matrix, space))

    def _reduction(self, origin: Vector, matrix: Matrix, space: Space) -> ScatterProductReduction:
        reserved = space.basis_bytes(self._scan.preprocessor.width)
        return ScatterProductReduction(origin, self._scan.entries, matrix, reserved)


def takes_no_steps(preprocessor: Preprocessor) -> bool:
    """Return whether rows are only checked, and then used as they were read."""
    return preprocessor.prepare is None and preprocessor.missing == "error"


def _centring(standardizer: Standardizer, sparse: bool) -> Centring:
    """Return its centring, with an origin for sparse rows only where they cannot do without."""
    centring, moments = standardizer.centring, standardizer.moments
    if not sparse:
        return centring
    needed = np.abs(centring.origin) > _SAFE_MEAN * np.sqrt(moments.squares / moments.count)
    origin = centring.origin * needed
    return replace(centring, origin=origin, offset=(centring.origin - origin) + centring.offset)

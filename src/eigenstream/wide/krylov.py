"""The "krylov" solver: block Lanczos on the covariance, with a pass for each product."""

from dataclasses import replace

import numpy as np

from eigenstream.blocks import Matrix
from eigenstream.data.data import Data
from eigenstream.engine.plan import SolveCost
from eigenstream.engine.runners import Threads, runner_of
from eigenstream.engine.scan import Scan
from eigenstream.errors import warn
from eigenstream.methods.eigen import above_rounding, padded
from eigenstream.methods.pca import Eigenpairs, PcaMethod
from eigenstream.methods.principal_axes import PrincipalAxes
from eigenstream.moments.centring import Centring
from eigenstream.moments.column_moments import ColumnMomentsReduction
from eigenstream.products.blas_threads import blas_threads
from eigenstream.wide.block_lanczos import TOLERANCE, Space, lanczos
from eigenstream.wide.scatter_product import ScatterProductReduction
from eigenstream.wide.standardizer import FEWER_COMPONENTS, Standardizer, count_for


def krylov_helps(scan: Scan, method: PcaMethod) -> bool:
    """Return whether it takes less memory than the sums. If it takes too much too, refuse."""
    k, width = count_for("krylov", method), scan.preprocessor.width
    if Space.within(k, width, 0).solve_bytes(width) >= method.solve_bytes(width):
        return False
    _space(scan, k)
    return True


def solve_by_krylov(scan: Scan, method: PcaMethod) -> PrincipalAxes:
    k, entries = count_for("krylov", method), scan.entries
    _space(scan, k)
    standardizer = Standardizer(method, scan.reduce(ColumnMomentsReduction(entries))).checked()
    space, width = _space(scan, k), scan.preprocessor.width
    size = float(standardizer.diagonal.max()) or 1.0

    def multiply(vectors: Matrix) -> Matrix:
        reduction = ScatterProductReduction(
            standardizer.centring, entries, vectors, None, space.basis_bytes(width)
        )
        return scan.reduce(reduction).matrix / (size * (standardizer.moments.count - 1))

    # The limit stays in force during the passes, whose tasks each want one thread.
    with blas_threads(1):
        found = lanczos(multiply, standardizer.diagonal > 0, k, space)
    values = above_rounding(padded(found.values, k), width)
    bound = float(found.errors.max(initial=0)) * size
    if not found.converged:
        warn(
            f'{scan.data.rows.name}: solver="krylov" stopped after {scan.passes} passes, short '
            f"of its tolerance of {TOLERANCE:g}. The variances may be too low by {bound:.3g}. A "
            "larger memory budget makes it converge sooner."
        )
    vectors = found.vectors[: np.count_nonzero(values)]
    axes = standardizer.axes(Eigenpairs(values * size, vectors))
    return replace(axes, error_bound=bound)


def _space(scan: Scan, k: int) -> Space:
    """Return the largest Krylov space that leaves room for a pass, or refuse."""
    width, nothing = scan.preprocessor.width, Centring(np.empty(0), np.empty(0))
    assert isinstance(scan.data, Data)
    budget = min(Threads().budget, runner_of(scan.data).budget)
    for memory in (budget // 4, budget // 8, 0):
        space = Space.within(k, width, memory)
        vectors = np.broadcast_to(0.0, (width, space.block))
        reduction = ScatterProductReduction(
            nothing, scan.entries, vectors, None, space.basis_bytes(width)
        )
        if scan.planned(reduction).fits(space.solve_bytes(width)):
            return space
    after = SolveCost(space.solve_bytes(width), FEWER_COMPONENTS)
    scan.planned(reduction).plan(after)
    return space

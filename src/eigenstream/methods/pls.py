"""PLS-SVD, or maximum covariance analysis: the singular vectors of C_xy."""

import math

import numpy as np

from eigenstream.blocks import EPSILON
from eigenstream.errors import warn
from eigenstream.methods.base import parameter
from eigenstream.methods.eigen import completed, padded
from eigenstream.methods.sides import CrossMethod, PairedAxes, Projection, with_paired_signs
from eigenstream.moments.sums import Sums
from eigenstream.records import record


@record("pls")
class PlsMethod(CrossMethod):
    standardize: bool = parameter(False, "Scale each column to variance 1 first.")

    name = "PLSSVD"
    figures = ("singular_values", "squared_covariance_fraction")
    too_wide = "Or reduce each side with PCA first, and give PLSSVD their scores."

    def solve_bytes(self, width: int) -> int:
        """Return the memory that `solve` needs, the sums included."""
        return 8 * (2 * width**2 + 8 * self.split * (width - self.split))

    def solve(self, sums: Sums, precision: str = "double", names: object = None) -> PairedAxes:
        """Return orthonormal weights, and the covariance of each pair of scores."""
        k = int(self.n_components)
        x, y, cross = self.two_sides(sums, self.standardize)
        left, values, right = np.linalg.svd(cross, full_matrices=False)
        values = values[values > 32 * EPSILON * values[0]]
        if not len(values):
            warn("The two sides have no covariance, so the weights are arbitrary.")
        found = min(k, len(values))
        a, b = with_paired_signs(
            completed(x.in_columns(left[:, :found]), k), completed(y.in_columns(right[:found].T), k)
        )
        scales = (x.scale, y.scale) if self.standardize else (None, None)
        second, norm = Projection(y.origin, y.offset, scales[1], b), math.hypot(*values)
        return PairedAxes(x.origin, x.offset, scales[0], a, second, padded(values, k), norm)

"""The steps that treat each column by itself, done in one sweep of a kernel."""

import numpy as np

from eigenstream.blocks import Matrix, Rows, Vector
from eigenstream.products.native import c_array, chosen_kernel


def in_one_sweep(
    rows: Rows,
    *,
    fill: Vector | None = None,
    shift: Vector | None = None,
    scales: Vector | None = None,
    clip: float | None = None,
    weights: Vector | None = None,
) -> Matrix | None:
    """Return a copy of dense rows that is filled, shifted, scaled, clipped and weighted, in order.

    None leaves the work to NumPy: there is no kernel, the rows are sparse, or a value is bad.
    """
    if type(rows) is not np.ndarray or (kernel := chosen_kernel()) is None:
        return None

    def each(values: Vector | None, default: float) -> Vector:
        return np.full(rows.shape[1], default) if values is None else c_array(values)

    factors, clip = 1 / each(scales, 1.0), np.inf if clip is None else clip
    return kernel.prepare(
        rows, each(fill, np.nan), each(shift, 0.0), factors, clip, each(weights, 1.0)
    )

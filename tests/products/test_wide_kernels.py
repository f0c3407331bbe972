"""The kernels that serve wide data, against NumPy."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from tests.products.test_native import (
    assert_close,
    batches,
    every_kernel,
    every_tile,
    generators,
)

thicknesses = st.sampled_from([8, 8, 16, 40])


def scatter_times(rows, weights, matrix):
    extended = np.c_[rows, np.ones(len(rows))]
    scores = extended @ matrix
    return extended.T @ (scores if weights is None else scores * weights[:, None])


@every_tile
@given(batches(), generators, thicknesses)
def test_the_scatter_of_dense_rows_times_a_thin_matrix(kernel, batch, rng, thickness):
    rows, origin, weights = batch.rows, batch.shifts[0], batch.weights
    matrix, out = rng.normal(size=(2, len(origin) + 1, thickness))
    expected = out + scatter_times(rows.astype(np.float64) - origin, weights, matrix)
    kernel.scatter_times(rows, origin, weights, matrix, out)
    assert_close([out], [expected], 1e-13)


@every_tile
@given(batches(["f8"]), generators)
def test_float64_rows_with_no_origin_are_read_in_place(kernel, batch, rng):
    rows, width = batch.rows, batch.rows.shape[1]
    matrix, out = rng.normal(size=(width + 1, 8)), np.zeros((width + 1, 8))
    kernel.scatter_times(rows, np.zeros(width), None, matrix, out)
    assert_close([out], [scatter_times(rows, None, matrix)], 1e-13)


@every_kernel
@given(generators, st.integers(0, 40), st.integers(1, 60), thicknesses, st.booleans())
def test_the_scatter_of_sparse_rows_times_a_thin_matrix(kernel, rng, m, d, thickness, weighted):
    rows = rng.normal(size=(m, d)) * (rng.random((m, d)) < rng.random())
    weights = rng.uniform(0.1, 3, m) if weighted else None
    matrix, out = rng.normal(size=(2, d + 1, thickness))
    expected = out + scatter_times(rows, weights, matrix)
    kernel.sparse_scatter_times(scipy.sparse.csr_array(rows), weights, matrix, out)
    assert_close([out], [expected], 1e-13)


@every_tile
@given(generators, st.integers(0, 80), st.integers(0, 70))
def test_the_product_of_coded_rows(kernel, rng, m, d):
    codes, levels = rng.integers(256, size=(m, d), dtype=np.uint8), rng.normal(size=(m, 4))
    rows, gram = np.take_along_axis(levels, codes % 4, axis=1), rng.normal(size=(d, d))
    expected = gram + rows.T @ rows
    kernel.multiply_coded(gram, codes, levels)
    assert_close([np.triu(gram)], [np.triu(expected)], 1e-13)
    assert_close([kernel.project_coded(codes, levels, np.eye(d))], [rows], 0)


@every_tile
def test_shapes_that_do_not_fit_are_refused(kernel):
    rows, origin, thin = np.ones((3, 5)), np.zeros(5), np.zeros((6, 8))
    for matrix, out, weights in [
        (thin[:5], thin[:5], None),
        (np.zeros((6, 7)), np.zeros((6, 7)), None),
        (thin, np.zeros((6, 16)), None),
        (thin, thin.copy(), np.ones(2)),
    ]:
        with pytest.raises(ValueError, match="wrong shape"):
            kernel.scatter_times(rows, origin, weights, matrix, out)
        with pytest.raises(ValueError, match="wrong shape"):
            kernel.sparse_scatter_times(scipy.sparse.csr_array(rows), weights, matrix, out)
    for gram, levels in [(np.zeros((4, 4)), np.ones((3, 4))), (np.zeros((5, 5)), np.ones((3, 3)))]:
        with pytest.raises(ValueError, match="wrong shape"):
            kernel.multiply_coded(gram, rows, levels)

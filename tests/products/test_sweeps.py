"""The kernels' projection, column statistics and column steps, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigenstream.moments.column_moments import ColumnMoments
from eigenstream.prepare.nan_means import NanMeans
from eigenstream.products import projection, tiled
from eigenstream.products.native import VARIABLE, kernels
from eigenstream.products.projection import Affine
from tests.products.test_native import (
    FLOATS,
    _native,
    batches,
    every_kernel,
    every_tile,
    generators,
)

every_path = pytest.mark.parametrize("name", ["numpy", *(kernel.name for kernel in kernels())])
bad_values = st.sampled_from([np.nan, np.inf, -np.inf, 1.4e154, -1e300])


def using(name, function, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(VARIABLE, name)
        return function(*arguments)


def spoil(rows, rng, value):
    with np.errstate(over="ignore"):
        rows[rng.integers(len(rows)), rng.integers(rows.shape[1])] = value


@every_path
@given(batches(), generators, st.integers(0, 50), st.sampled_from(["f4", "f8"]))
def test_any_rows_are_projected_as_numpy_does(name, batch, rng, k, dtype):
    rows, origin = batch.rows, batch.shifts[0]
    offset, matrix = rng.normal(size=len(origin)), rng.normal(size=(k, len(origin))).T
    out = np.full((len(rows), k), np.nan, dtype)
    assert using(name, Affine(origin, offset, matrix).write, rows, out)
    expected = (rows.astype(np.float64) - origin - offset) @ matrix
    np.testing.assert_allclose(out, expected, rtol=6e-8 if dtype == "f4" else 0, atol=2e-11)


@every_path
@given(batches(FLOATS).filter(lambda batch: len(batch.rows)), generators, bad_values)
def test_a_projection_tells_of_a_bad_value_even_where_it_counts_for_nothing(name, batch, rng, bad):
    rows, zeros = batch.rows, np.zeros(batch.rows.shape[1])
    spoil(rows, rng, bad)
    affine = Affine(zeros, zeros, np.zeros((len(zeros), 2)))
    assert not using(name, affine.write, rows, np.empty((len(rows), 2)))


@every_tile
def test_a_row_has_the_same_scores_alone_in_a_block_and_among_threads(kernel, monkeypatch):
    rng = np.random.default_rng(0)
    X, affine = (
        rng.normal(size=(800, 330)),
        Affine(*rng.normal(size=(2, 330)), rng.random((330, 7))),
    )
    alone = np.vstack([using(kernel.name, affine, row[None]) for row in X])
    np.testing.assert_array_equal(using(kernel.name, affine, X), alone)
    monkeypatch.setattr(projection, "_SHARE_OPERATIONS", 1)
    monkeypatch.setattr(tiled, "thread_count", lambda: 3)
    np.testing.assert_array_equal(using(kernel.name, affine, X), alone)
    X[-1, 0] = np.nan
    assert not using(kernel.name, affine.write, X, alone)


@every_kernel
@given(batches().filter(lambda batch: len(batch.rows)), st.sampled_from([0, 1e12]))
def test_column_moments_lose_no_digit_to_a_large_mean(kernel, batch, mean):
    rows = batch.rows + np.float64(mean) if mean else batch.rows
    rows[:, 0] = rows[0, 0]
    small = rows.astype(np.float64) - mean
    expected = np.average(small, 0, batch.weights)
    found = using(kernel.name, ColumnMoments.of, rows, batch.weights)
    np.testing.assert_allclose((found.origin - mean) + found.offset, expected, rtol=0, atol=1e-10)
    variances = np.average((small - expected) ** 2, 0, batch.weights)
    np.testing.assert_allclose(found.squares / found.count, variances, rtol=1e-12, atol=1e-18)
    assert found.squares[0] == 0


@every_kernel
@given(batches().filter(lambda batch: len(batch.rows)), generators, st.sampled_from([0, 1e12]))
def test_means_leave_out_gaps_and_lose_no_digit(kernel, batch, rng, mean):
    rows = batch.rows + np.float64(mean) if mean else batch.rows
    weights = np.ones(len(rows)) if batch.weights is None else batch.weights
    there = rng.random(rows.shape) < rng.choice([0, 0.5, 1], rows.shape[1])
    counts, sums = weights @ there, weights @ ((rows.astype(np.float64) - mean) * there)
    if rows.dtype.kind == "f":
        rows[~there] = np.nan
    else:
        rows = np.ma.MaskedArray(rows, ~there)
    found, some = using(kernel.name, NanMeans.of, rows, weights), counts > 0
    np.testing.assert_allclose(found.counts, counts, rtol=1e-13)
    means = (found.origins - mean) + found.offsets
    np.testing.assert_allclose(means[some], sums[some] / counts[some], rtol=0, atol=1e-10)


@every_kernel
@given(batches(), generators, st.sampled_from([1.5, np.inf]), bad_values)
def test_steps_round_as_numpy_does(kernel, batch, rng, clip, bad):
    rows, shift = batch.rows, batch.shifts[0]
    fill, factors, weights = rng.normal(size=(3, len(shift)))
    floats = rows.dtype.kind == "f" and len(rows)
    if floats:
        rows[rng.random(rows.shape) < 0.1] = np.nan
    filled = np.where(np.isnan(rows), fill, rows.astype(np.float64))
    expected = ((filled - shift) * factors).clip(-clip, clip) * weights
    np.testing.assert_array_equal(
        kernel.prepare(rows, fill, shift, factors, clip, weights), expected
    )
    if floats:
        spoil(rows, rng, bad)
        assert kernel.prepare(rows, fill * np.nan, shift, factors, clip, weights) is None


@every_tile
def test_the_binding_refuses_parts_of_another_width(kernel):
    rows, three, out = (np.zeros((4, 3)), "float64", False), np.zeros(3), np.zeros((4, 3))
    block = (*rows, np.zeros((1, 3)), None, None, np.zeros((1, 3)))
    for function, arguments in [
        (_native.project, [rows, three, three, np.zeros((3, 3)), out, False]),
        (_native.prepare, [rows, three, three, three, 1.0, three, out]),
        (_native.sum_columns, [block, False, three]),
    ]:
        function(kernel.name, *arguments)
        for i, part in enumerate(arguments):
            if isinstance(part, np.ndarray):
                with pytest.raises(ValueError, match="wrong shape"):
                    function(kernel.name, *arguments[:i], part[1:], *arguments[i + 1 :])

"""The kernels' projection, column statistics and column steps, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigenstream.blocks import LARGEST
from eigenstream.moments.column_moments import ColumnMoments
from eigenstream.moments.means import ratio
from eigenstream.prepare.gaps import unmasked
from eigenstream.prepare.nan_means import NanMeans
from eigenstream.products import projection, tiled
from eigenstream.products.batch import Batch
from eigenstream.products.column_steps import ColumnSteps, SteppedRows
from eigenstream.products.native import VARIABLE, kernels
from eigenstream.products.projection import Affine
from tests.products.test_native import (
    FLOATS,
    _native,
    added,
    assert_close,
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
    small = (rows.astype(np.float64) - mean) * there
    counts, sums = weights @ there, weights @ small
    if rows.dtype.kind == "f":
        rows[~there] = np.nan
    else:
        rows = np.ma.MaskedArray(rows, ~there)
    found, some = using(kernel.name, NanMeans.of, rows, weights), counts > 0
    np.testing.assert_allclose(found.counts, counts, rtol=1e-13)
    means = (found.origins - mean) + found.offsets
    np.testing.assert_allclose(means[some], sums[some] / counts[some], rtol=0, atol=1e-10)
    squares = weights @ ((small - ratio(sums, counts)) * there) ** 2
    for name in (kernel.name, "numpy"):
        moments = using(name, ColumnMoments.of, unmasked(rows), weights, True)
        np.testing.assert_allclose(moments.present, counts, rtol=1e-13)
        np.testing.assert_allclose(
            ((moments.origin - mean) + moments.offset)[some], means[some], rtol=0, atol=1e-10
        )
        np.testing.assert_allclose(moments.squares, squares, rtol=1e-12, atol=1e-18)


@every_kernel
def test_column_moments_lose_no_digit_where_the_sampled_rows_lie_far_from_the_rest(kernel):
    rows, weights = np.random.default_rng(0).normal(size=(2**16, 2)), np.full(2**16, 1e-3)
    rows[::256], weights[::256], rows[0], weights[0] = 1e12, 1e-30, 0, 2e-3
    rows[0] = 50
    mean = np.average(rows, 0, weights)
    found = using(kernel.name, ColumnMoments.of, rows, weights)
    np.testing.assert_allclose(found.squares, weights @ (rows - mean) ** 2, rtol=1e-13)


def with_steps(rows, rng, clip):
    """Return rows with some gaps put in them, as `SteppedRows`, and their values by NumPy."""
    fill, shift, factors, weights = rng.normal(size=(4, rows.shape[1]))
    fill, shift = 60 + fill, 60 + shift
    if rows.dtype.kind == "f":
        rows[rng.random(rows.shape) < 0.1] = np.nan
    filled = np.where(np.isnan(rows), fill, rows.astype(np.float64))
    values = ((filled - shift) * factors).clip(-clip, clip) * weights
    return SteppedRows(rows, ColumnSteps(fill, shift, factors, weights, clip, LARGEST)), values


@every_path
@given(batches(), generators, st.sampled_from([9.0, np.inf]), st.booleans(), st.booleans())
def test_every_sweep_takes_steps_as_numpy_does(name, batch, rng, clip, single, by_group):
    (rows, values), by_group = with_steps(batch.rows, rng, clip), by_group and batch.sums.size < 999
    np.testing.assert_array_equal(using(name, rows.toarray), values)
    found = added(name, batch._replace(rows=rows), "single" if single else "double", by_group)
    expected = added("numpy", batch._replace(rows=values), "double", by_group)
    assert_close(found, expected, 1e-5 if single else 1e-13)
    origin, matrix = batch.shifts[0], rng.normal(size=(rows.shape[1], 5))
    scores = using(name, Affine(origin, 0 * origin, matrix), rows)
    assert_close([scores], [(values - origin) @ matrix], 1e-13)
    if len(rows):
        moments = using(name, ColumnMoments.of, rows, batch.weights)
        mean = np.average(values, 0, batch.weights)
        variances = np.average((values - mean) ** 2, 0, batch.weights)
        found = moments.origin + moments.offset, moments.squares / moments.count
        assert_close(found, (mean, variances), 1e-12)


@every_kernel
def test_the_statistics_of_many_columns_take_each_column_through_its_own_steps(kernel):
    rng = np.random.default_rng(0)
    rows, values = with_steps(rng.normal(60, 9, (7, 1100)).astype("f4"), rng, 9.0)
    shifts, groups = values[:2], np.array([0, 0, 1, 0, 1, 1, 1])
    centred = values - shifts[groups]
    expected = np.eye(2)[groups].T @ centred, (centred**2).sum(axis=0)
    for given_rows in (rows, values):
        batch = Batch(given_rows, shifts, groups, None, np.zeros(shifts.shape))
        squares = kernel.add_columns(batch)
        assert_close((batch.sums, squares), expected, 1e-13)


@every_kernel
@given(batches())
def test_the_columns_of_any_groups_are_summed_as_numpy_does(kernel, batch):
    grams, sums = added("numpy", batch)
    squares = kernel.add_columns(batch)
    assert_close((batch.sums, squares), (sums, grams[0].diagonal()), 1e-13)


@every_path
@given(batches(FLOATS).filter(lambda batch: len(batch.rows)), generators, bad_values)
def test_neither_clipping_nor_a_weight_of_zero_hides_a_bad_value(name, batch, rng, bad):
    d = batch.rows.shape[1]
    spoil(batch.rows, rng, bad)
    steps = ColumnSteps.of(d, clip=1.0, weights=np.zeros(d))._replace(largest=LARGEST)
    rows = SteppedRows(batch.rows, steps)
    assert np.isnan(using(name, rows.toarray)).sum() == 1
    assert np.isnan(added(name, batch._replace(rows=rows))[0][0].diagonal()).sum() == 1
    affine = Affine(np.zeros(d), np.zeros(d), np.zeros((d, 2)))
    assert not using(name, affine.write, rows, np.empty((len(rows), 2)))


@every_tile
def test_the_binding_refuses_parts_of_another_width(kernel):
    rows, three, out = (np.zeros((4, 3)), "float64", False), np.zeros(3), np.zeros((4, 3))
    block, steps = (*rows, np.zeros((1, 3)), None, None, np.zeros((1, 3))), ColumnSteps.of(3)
    for function, arguments in [
        (_native.project, [rows, steps, three, three, np.zeros((3, 3)), out, False]),
        (_native.prepare, [rows, steps, out]),
        (_native.sum_columns, [block, steps, three, three]),
        (_native.multiply, [block, steps, (np.zeros((3, 3)),), False, 0, 1]),
    ]:
        function(kernel.name, *arguments)
        wrong = [(i, it[1:]) for i, it in enumerate(arguments) if isinstance(it, np.ndarray)]
        wrong += [(1, steps._replace(**{name: three[1:]})) for name in steps._fields[:4]]
        for i, part in wrong:
            with pytest.raises(ValueError, match="wrong shape"):
                function(kernel.name, *arguments[:i], part, *arguments[i + 1 :])

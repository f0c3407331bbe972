"""The running sums, with each kernel, against plain two-pass sums."""

from functools import cache

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from eigenstream.blocks import Block
from eigenstream.moments.accumulator import SumsReduction
from eigenstream.products.blas import add_gram, mirror
from eigenstream.products.dense import Buffers
from eigenstream.products.projection import centred_product
from tests.support.reference import normal
from tests.support.strategies import (
    Rows,
    assert_same_scatter,
    labelled_rows,
    scatter,
    within_scatter,
)

pytestmark = pytest.mark.usefixtures("each_kernel")


def added(rows, step, form=np.asarray, labelled=True, **settings):
    accumulator = SumsReduction(labelled, **settings).start(rows.X.shape[1], headroom=2**40)
    for at in range(0, len(rows.y), step):
        part = rows[at : at + step]
        accumulator.add(Block(form(part.X), part.y, part.w))
    return accumulator.finish()


FORMS = [np.asarray, np.asfortranarray, scipy.sparse.csr_array]


@given(labelled_rows(), st.integers(1, 200), st.sampled_from(FORMS), st.booleans())
def test_blocks_of_any_size_and_form_give_the_two_pass_scatter(rows, step, form, per_class):
    sums = added(rows, step, form, per_class=per_class)
    for c in range(len(sums.classes) if per_class else 0):
        own = rows[rows.y == c]
        assert_same_scatter(sums.class_scatters[c], scatter(own.X, own.w))
    assert_same_scatter(sums.within, within_scatter(rows))
    assert_same_scatter(added(rows, step, form, labelled=False).within, scatter(rows.X, rows.w))


@given(labelled_rows(), st.integers(1, 200), st.sampled_from(FORMS), st.booleans())
def test_single_precision_is_good_to_its_promise(rows, step, form, labelled):
    expected = within_scatter(rows) if labelled else scatter(rows.X, rows.w)
    sums = added(rows, step, form, labelled, precision="single")
    assert_same_scatter(sums.within, expected, 1e-5)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("size", [1e-60, 1e-25, 1e25, 1e60])
def test_single_precision_neither_overflows_nor_underflows(size, form):
    rows = Rows(normal(300, 3) * [size, size, 1], np.zeros(300, int), None)
    found = added(rows, 100, form, precision="single").within
    np.testing.assert_allclose(found.diagonal(), scatter(rows.X).diagonal(), rtol=1e-5)


@pytest.mark.parametrize("values", [(0, 255), (0, 1), (254, 255), (-128, 127)])
def test_bytes_are_exact_at_the_ends_of_their_range(values):
    X = np.random.default_rng(0).choice(values, (9000, 3), p=(0.999, 0.001))
    X[:, 2] = values[0]
    exact = len(X) * X.T @ X - np.outer(X.sum(axis=0), X.sum(axis=0))
    rows = Rows(X.astype("i1" if values[0] < 0 else "u1"), np.zeros(len(X), int), None)
    np.testing.assert_allclose(added(rows, 9000).within, exact / len(X), rtol=1e-15, atol=0)


@pytest.mark.parametrize("bits", [1, 12, 16])
def test_16_bit_integers_lose_nothing_to_a_large_mean(bits):
    X = np.random.default_rng(0).integers(2**16 - 2**bits, 2**16, (9000, 3))
    exact = len(X) * X.T @ X - np.outer(X.sum(axis=0), X.sum(axis=0))
    rows = Rows(X.astype("u2"), np.zeros(len(X), int), None)
    assert_same_scatter(added(rows, 500).within, exact / len(X), 1e-15)


def test_bytes_may_be_followed_by_other_types():
    X = np.random.default_rng(0).integers(0, 100, (300, 4))
    accumulator = SumsReduction().start(4, headroom=0)
    for part, dtype in zip(np.split(X, 3), ["u1", "i1", "f8"], strict=True):
        accumulator.add(Block(part.astype(dtype)))
    assert_same_scatter(accumulator.finish().within, scatter(X))


def test_an_outlying_first_row_does_not_become_the_centre():
    X = normal(200_000, 2)
    X[0] = 1e9
    weights = np.append(1e-30, np.ones(len(X) - 1))
    found = added(Rows(X, np.zeros(len(X), int), weights), 1000).within
    assert_same_scatter(found, scatter(X[1:]))


@cache
def sparse_case(filled, whole, weighted):
    """Return some rows and their scatter, which the tests of every kernel share."""
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=1500)
    X = rng.poisson(3, (1500, 300)) * (rng.random((1500, 300)) < filled) * (1.0 if whole else 0.37)
    if not whole:
        X[:, 7] = 1e8 + rng.normal(size=1500)
        X[y == 1, 280] = 1e7 + rng.normal(size=(y == 1).sum())
    weights = rng.uniform(1, 2, 1500) if weighted else None
    shifted = X - np.array([X[y == c][0] for c in range(3)])[y]
    w = np.ones(1500) if weights is None else weights
    shifted -= np.array([np.average(shifted[y == c], 0, w[y == c]) for c in range(3)])[y]
    return Rows(scipy.sparse.csr_array(X), y, weights), (shifted.T * w) @ shifted


@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.parametrize("filled", [0.005, 0.2])
@pytest.mark.parametrize("weighted", [False, True])
def test_sparse_blocks_centre_the_columns_that_need_it(filled, whole, weighted):
    rows, expected = sparse_case(filled, whole, weighted)
    assert_same_scatter(added(rows, 256, scipy.sparse.csr_array).within, expected)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f4", ">f8", "u2"])
def test_a_dense_block_is_projected_without_losing_its_origin(dtype, order):
    X = np.asarray(normal(700, 300) * 9 + 6e4, dtype, order)
    origin, offset, axes = X[0].astype(float), normal(300) / 10, normal(300, 3)
    found = centred_product(X, origin, offset, axes)
    np.testing.assert_allclose(found, (X - origin - offset) @ axes, rtol=0, atol=1e-11)


def test_a_sparse_block_is_projected_like_its_dense_copy():
    X = normal(50, 9) * (normal(50, 9, seed=1) > 1)
    X[:, 2] += 1e9
    origin, offset, axes = X[0], normal(9) / 10, normal(9, 3)
    found = centred_product(scipy.sparse.csr_array(X), origin, offset, axes)
    np.testing.assert_allclose(found, (X - origin - offset) @ axes, atol=1e-13)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(0, 3), (1, 300), (7, 1), (40, 300)])
def test_the_symmetric_product_adds_in_place(shape, order):
    rows, total = np.asarray(normal(*shape), order=order), np.ones((shape[1], shape[1]))
    add_gram(total, rows, -2.0)
    np.testing.assert_allclose(mirror(total), 1 - 2 * rows.T @ rows, atol=1e-12)


@cache
def long_case(dtype, classes, weighted):
    """Return some rows and their scatter, which is slow to take in extended precision."""
    rng = np.random.default_rng(0)
    y, w = rng.integers(classes, size=9001), rng.uniform(0.5, 2, 9001) if weighted else None
    rows = Rows((normal(9001, 20) + 1000 + y[:, None]).astype(dtype), y, w)
    return rows, within_scatter(rows)


@pytest.mark.parametrize(("precision", "tolerance"), [("double", 1e-12), ("single", 1e-5)])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("classes", [1, 5, 40])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_block_of_many_strips_gives_the_two_pass_scatter(
    dtype, classes, weighted, precision, tolerance
):
    rows, expected = long_case(dtype, classes, weighted)
    assert_same_scatter(added(rows, 7000, precision=precision).within, expected, tolerance)


def test_an_empty_block_adds_nothing_of_the_block_before():
    X, kernels, gram = normal(50, 4), Buffers(), np.zeros((4, 4))
    for rows in (X, X[:0]):
        kernels.single(gram, rows, np.zeros((1, 4)), np.zeros(len(rows), int), None)
    assert_same_scatter(mirror(gram), X.T @ X, 1e-5)

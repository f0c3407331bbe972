"""The linear algebra that the solvers share."""

import numpy as np
import pytest
from sklearn.covariance import oas, shrunk_covariance

from eigenstream.methods.block_lanczos import Space, lanczos
from eigenstream.methods.eigen import completed, leading_eigenpairs, with_fixed_signs
from eigenstream.methods.eigenbasis import Eigenbasis
from eigenstream.methods.low_rank import mixed_axes, range_eigenpairs, row_space
from eigenstream.methods.shrinkage import shrink
from tests.support.reference import assert_same_up_to_sign, blobs, normal
from tests.support.wide import falling


@pytest.mark.parametrize("k", [1, 3, 12])
def test_leading_eigenpairs_are_those_of_the_svd(k):
    X = normal(30, 12)
    _, sizes, axes = np.linalg.svd(X)
    values, vectors = leading_eigenpairs(X.T @ X, k)
    np.testing.assert_allclose(values, sizes[:k] ** 2)
    assert_same_up_to_sign(vectors.T, axes[:k].T)


def test_rounding_does_not_decide_a_sign():
    axes = np.array([[1, -3, 2], [-2, 2 + 1e-15, 0], [-2 - 1e-15, 2, 0]])
    assert np.sign(with_fixed_signs(axes)).tolist() == [[-1, 1, -1], [1, -1, 0], [1, -1, 0]]


def test_axes_are_completed_past_the_unit_vectors_that_they_span():
    axes = np.array([[1, 0, 0, 0], [0, 0.6, 0.8, 0]])
    np.testing.assert_allclose(
        completed(axes, 4)[2:], [[0, 0.8, -0.6, 0], [0, 0, 0, 1]], atol=1e-15
    )


@pytest.mark.parametrize("rows", [5, 30])
def test_the_range_of_a_scatter_of_few_rows(rows):
    X = normal(rows, 40)
    values, vectors = range_eigenpairs(X.T @ X, rows)
    np.testing.assert_allclose(values[-rows:], np.linalg.svdvals(X)[::-1] ** 2)
    np.testing.assert_allclose((vectors * values) @ vectors.T, X.T @ X, atol=1e-12)


def test_the_axes_of_wide_rows_follow_from_their_products():
    X = falling(10, 80)
    left, _, right = np.linalg.svd(X, full_matrices=False)
    assert_same_up_to_sign(mixed_axes(left.T[:6], X).T, right[:6].T, atol=1e-13)


def test_a_row_space_keeps_directions_that_a_product_would_lose():
    sizes, factors = np.array([1, 1e-5, 1e-10, 0]), np.linspace(1, 2, 2500)
    Z = (np.linalg.qr(normal(4, 4)).Q * sizes) @ np.linalg.qr(normal(2500, 4)).Q.T
    coordinates, mixes = row_space(Z / factors, factors)
    np.testing.assert_allclose(np.linalg.norm(coordinates, axis=0), sizes, rtol=1e-5)
    np.testing.assert_allclose(coordinates @ (mixes @ Z), Z, atol=1e-15)


def test_a_whitener_covers_the_range_and_no_more():
    X = normal(200, 3) @ normal(3, 7, seed=1)
    correlation = np.corrcoef(X.T)
    basis = Eigenbasis.of(correlation, "double")
    whitener = basis.whitener(correlation, basis, 200, 7)
    np.testing.assert_allclose(whitener @ whitener.T, np.linalg.pinv(correlation, 1e-9), atol=1e-11)


@pytest.mark.parametrize("memory", [0, 2**20])
def test_block_lanczos_stays_within_its_own_bound(memory):
    matrix = np.cov(falling(300, 150).T)
    found = lanczos(matrix.__rmatmul__, np.ones(150, bool), 4, Space.within(4, 150, memory))
    expected = np.linalg.eigvalsh(matrix)[:-5:-1]
    assert found.converged and (found.errors <= 1e-10 * expected).all()
    assert (np.abs(expected - found.values) <= found.errors + 1e-14).all()


def test_shrinkage_is_scikit_learns():
    X = blobs(n=30)[0]
    covariance, deviations = np.cov(X.T, bias=True), X.std(axis=0)
    fixed, automatic = covariance.copy(), covariance.copy()
    assert shrink(fixed, 0.3, 30) == 0.3
    np.testing.assert_allclose(fixed, shrunk_covariance(covariance, 0.3))
    expected, intensity = oas(X / deviations)
    assert shrink(automatic, "auto", 30) == pytest.approx(intensity)
    np.testing.assert_allclose(automatic, expected * np.outer(deviations, deviations))

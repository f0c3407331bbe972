"""No solver loses or invents an eigenpair when eigenvalues repeat."""

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sklearn import decomposition

import eigenstream as es
from eigenstream.diagnostics.spectrum import Spectrum
from eigenstream.methods import eigen, lanczos
from tests.support.reference import normal
from tests.support.strategies import one_hot, tied_rows, with_variances


def assert_leading_pairs(matrix, values, vectors):
    """They are the largest eigenvalues, each with a vector of its own, at right angles."""
    expected = np.linalg.eigvalsh(matrix)[::-1]
    close = {"rtol": 0, "atol": 1e-12 * np.abs(expected).max()}
    np.testing.assert_allclose(values, expected[: len(values)], **close)
    np.testing.assert_allclose(vectors @ matrix, values[:, None] * vectors, **close)
    np.testing.assert_allclose(vectors @ vectors.T, np.eye(len(values)), atol=1e-11)


def simplex(classes, d):
    """Return classes at equal distances, each of unit variance in every direction."""
    cloud = with_variances(np.ones(d), d + 1) * np.sqrt((d + 1) / d)
    y = np.repeat(np.arange(classes), d + 1)
    return np.tile(cloud, (classes, 1)) + 3 * np.eye(classes, d)[y], y


def test_balanced_one_hot_tables_have_equal_variances():
    for levels in [*range(12, 60), 100]:
        model = es.PCA(3).fit(one_hot(levels))
        np.testing.assert_allclose(model.explained_variance_, [2 / (2 * levels - 1)] * 3)


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
@settings(max_examples=15)
@given(X=tied_rows(), k=st.integers(1, 8))
def test_every_solver_of_pca(solver, X, k):
    model = es.PCA(k, solver=solver).fit(X)
    assert model.n_components_ == k
    assert_leading_pairs(np.cov(X.T), model.explained_variance_, model.components_)


@pytest.mark.parametrize("apart", [0, 1e-9, 1e-6, 1e-4])
def test_krylov_finds_more_copies_than_its_first_block_has_vectors(apart):
    variances = np.r_[3, 2 - apart * np.arange(11) / 11, 1 / np.arange(1, 200)]
    model = es.PCA(14, solver="krylov").fit(with_variances(variances, 300))
    np.testing.assert_allclose(model.explained_variance_, variances[:14], rtol=1e-10)


@settings(max_examples=15)
@given(tied_rows())
@example(one_hot(100))
def test_a_sketch_stays_within_its_bound(X):
    model = es.PCA(3, solver="sketch").fit(X)
    shortfall = np.linalg.eigvalsh(np.cov(X.T))[:-4:-1] - model.explained_variance_
    assert (shortfall >= -1e-12).all() and (shortfall <= model.error_bound_ + 1e-12).all()
    assert model.explained_variance_.all()
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(3), atol=1e-12)


@given(tied_rows(), st.integers(1, 3), st.sampled_from([1e-200, 1, 1e200]))
def test_lanczos_and_the_direct_method_at_any_size(X, k, size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lanczos, "_SMALLEST_WIDTH", 0)
        values, vectors = lanczos.largest_eigenpairs(np.cov(X.T) * size, k)
    assert len(values) == k
    assert_leading_pairs(np.cov(X.T), values / size, vectors)


def test_a_failure_of_inverse_iteration_is_made_good(monkeypatch):
    monkeypatch.setattr(eigen.lapack, "dstein", lambda a, _, w, *__: (np.ones((len(a), len(w))), 0))
    matrix = np.cov(one_hot(20).T)
    assert_leading_pairs(matrix, *eigen.leading_eigenpairs(matrix.copy(), 4))


@pytest.mark.parametrize("signal", [[9, 4], [9, 9, 4], [5, 5, 5, 5], [9]])
def test_mle_counts_the_variances_above_a_flat_floor(signal):
    X = with_variances(signal + [1] * 12, 500)
    assert es.PCA("mle").fit(X).n_components_ == len(signal)


@pytest.mark.parametrize("objective", ["fisher", "trace_ratio"])
@pytest.mark.parametrize("classes", [5, 13, 16, 21, 24])
def test_lda(classes, objective):
    model = es.LDA(3, objective=objective).fit(*simplex(classes, 24))
    means = 3 * np.eye(classes, 24)
    assert_leading_pairs(np.cov(means.T, bias=True), model.eigenvalues_, model.scalings_.T)


def test_qda_of_whitened_classes_is_the_nearest_mean():
    X, y = simplex(5, 12)
    squares = np.square(X[:, None] - 3 * np.eye(5, 12)).sum(axis=2)
    found = es.QDA(pooling=0.1).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(found, scipy.special.softmax(-squares / 2, axis=1), atol=1e-12)


@pytest.mark.parametrize("levels", [12, 19, 40])
def test_cca_and_pls(levels):
    X = one_hot(levels, 4)
    y = np.roll(X, 1, axis=1)
    a, b = es.CCA(3).fit(X, y).transform(X, y)
    np.testing.assert_allclose(np.cov(a.T, b.T), np.tile(np.eye(3), (2, 2)), atol=1e-12)
    a, b = es.PLSSVD(3).fit(X, y).transform(X, y)
    np.testing.assert_allclose(np.cov(a.T, b.T)[:3, 3:], np.eye(3) * 4 / (len(X) - 1), atol=1e-12)


def test_tica_of_a_cycle_has_its_eigenvalues_in_pairs():
    X = np.eye(15)[np.arange(301) % 15]
    model = es.TICA(kinetic_map=False).fit(X)
    expected = np.cos(2 * np.pi * np.arange(1, 15) / 15)
    np.testing.assert_allclose(np.sort(model.eigenvalues_), np.sort(expected), atol=1e-12)
    np.testing.assert_allclose(np.cov(model.transform(X[1:]).T, bias=True), np.eye(14), atol=1e-12)


@pytest.mark.parametrize("X", [3 * normal(300, 50), one_hot(40), one_hot(19)], ids=len)
def test_kernel_pca(X):
    expected = decomposition.KernelPCA(kernel="rbf", gamma=1.0).fit(X).eigenvalues_[:3]
    model = es.KernelPCA(3, gamma=1.0).fit(X)
    np.testing.assert_allclose(model.eigenvalues_, expected)
    scores = model.transform(X)
    np.testing.assert_allclose(scores.T @ scores, np.diag(expected), atol=1e-10)


def test_kernel_lda():
    X, y = simplex(13, 13)
    model = es.KernelLDA(3, kernel="linear", shrinkage=1e-12).fit(X, y)
    np.testing.assert_allclose(model.eigenvalues_, [9 / 13] * 3)


@pytest.mark.parametrize("m", [20, 33, 64])
def test_manifolds_of_a_circle_have_their_eigenvalues_in_pairs(m):
    angles = 2 * np.pi * np.arange(m) / m
    X, first = np.c_[np.cos(angles), np.sin(angles)], 1 - np.cos(angles[1])
    paths = scipy.linalg.circulant(np.minimum(angles, 2 * np.pi - angles))
    paths *= np.linalg.norm(X[1] - X[0]) / angles[1]
    expected = {
        es.Isomap: -np.cos(angles) @ paths[0] ** 2 / 2,
        es.LocallyLinearEmbedding: first**2,
        es.LaplacianEigenmaps: first,
    }
    for kind, value in expected.items():
        model = kind(n_neighbors=2).fit(X)
        np.testing.assert_allclose(model.eigenvalues_, [value] * 2)
        radii = np.linalg.norm(model.embedding_, axis=1)
        np.testing.assert_allclose(radii, radii[0])


@pytest.mark.parametrize("levels", [13, 16, 21, 40])
def test_isomap_of_points_at_equal_distances(levels):
    model = es.Isomap(3, n_neighbors=levels - 1).fit(np.eye(levels))
    np.testing.assert_allclose(model.embedding_.T @ model.embedding_, np.eye(3), atol=1e-12)


@settings(max_examples=15)
@given(tied_rows())
def test_drift_and_the_diagnosed_spectrum(X):
    covariance, moments = np.cov(X.T), es.accumulate(X)
    distance = es.compare(moments, es.accumulate(3 * X - 2 * X.mean(axis=0))).frechet_distance
    assert distance == pytest.approx(4 * np.trace(covariance))
    spectrum = Spectrum.of(moments._sums, False, True, 0)
    assert spectrum.rank == np.linalg.matrix_rank(X - X.mean(axis=0), 1e-9)
    assert_leading_pairs(covariance, spectrum.variances, spectrum.components)

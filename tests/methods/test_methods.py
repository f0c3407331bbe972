"""Each solver meets its equation, from sums that are worked out here and not by a pass."""

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.stats
from sklearn.datasets import load_iris

from eigenstream.methods import drift
from eigenstream.methods.cca import CcaMethod
from eigenstream.methods.lda import LdaMethod
from eigenstream.methods.pca import PcaMethod, minka_rank
from eigenstream.methods.pls import PlsMethod
from eigenstream.methods.qda import QdaMethod
from eigenstream.methods.tica import TicaMethod
from eigenstream.methods.trace_ratio import trace_ratio
from eigenstream.methods.varimax import varimax
from eigenstream.moments.scatter import FullScatter
from eigenstream.moments.sums import Sums
from tests.support.reference import assert_same_up_to_sign, blobs, normal, reference_pca

X, y = blobs()
C = np.cov(X.T)


def sums_of(X, y=None):
    classes = None if y is None else np.unique(y)
    parts = [X] if y is None else [X[y == c] for c in classes]
    means = np.array([part.mean(axis=0) for part in parts])
    scatters = np.array([np.cov(part.T) * (len(part) - 1) for part in parts])
    counts = np.array([len(part) for part in parts], float)
    return Sums(
        classes, counts, means, 0 * means, FullScatter(scatters.sum(axis=0)), scatters, len(X)
    )


def test_pca_gives_the_leading_eigenvectors_of_the_covariance():
    axes = PcaMethod(3).solve(sums_of(X, y))
    np.testing.assert_allclose(axes.variances, np.linalg.eigvalsh(C)[:-4:-1])
    np.testing.assert_allclose(axes.components @ C, axes.variances[:, None] * axes.components)
    density = scipy.stats.multivariate_normal(X.mean(axis=0), axes.covariance())
    np.testing.assert_allclose(axes.log_likelihood(X), density.logpdf(X))


@pytest.mark.parametrize("rank", [1, 3, 6])
def test_minkas_rank_is_scikit_learns(rank):
    rows = normal(200, rank) @ normal(rank, 10, seed=1) + normal(200, 10, seed=2)
    spectrum = np.linalg.eigvalsh(np.cov(rows.T))[::-1]
    assert minka_rank(spectrum, 200) == reference_pca(rows, "mle").n_components_


def test_lda_solves_the_generalised_eigenproblem():
    sums = sums_of(X, y)
    values, vectors = scipy.linalg.eigh((599 * C - sums.within) / 600, sums.within / 600)
    found = LdaMethod().solve(sums)
    np.testing.assert_allclose(found.eigenvalues, values[:-3:-1])
    assert_same_up_to_sign(found.components.T, vectors[:, :-3:-1])


def test_at_the_best_trace_ratio_the_top_eigenvalues_sum_to_zero():
    rows, labels = load_iris(return_X_y=True)
    within = sums_of(rows, labels).within
    between = sums_of(rows).within - within
    axes, _ = trace_ratio(between, within, np.eye(4)[:2])
    best = scipy.optimize.brentq(
        lambda ratio: np.linalg.eigvalsh(between - ratio * within)[-2:].sum(), 0, 100
    )
    found = np.trace(axes @ between @ axes.T) / np.trace(axes @ within @ axes.T)
    assert found == pytest.approx(best, rel=1e-11)


@pytest.mark.parametrize("pooling", [0, 0.4])
def test_qdas_evidence_is_each_class_log_density(pooling):
    sums = sums_of(X, y)
    evidence = QdaMethod(pooling=pooling).solve(sums).evidence(X) - 3 * np.log(2 * np.pi)
    for c, found in enumerate(evidence.T):
        covariance = (1 - pooling) * np.cov(X[y == c].T, bias=True) + pooling * sums.within / 600
        density = scipy.stats.multivariate_normal(X[y == c].mean(axis=0), covariance)
        np.testing.assert_allclose(found, density.logpdf(X) + np.log(1 / 3))


def test_cca_solves_hotellings_eigenproblem():
    found = CcaMethod(split=4).solve(sums_of(X))
    explained = C[:4, 4:] @ np.linalg.solve(C[4:, 4:], C[4:, :4])
    values, vectors = scipy.linalg.eigh(explained, C[:4, :4])
    np.testing.assert_allclose(found.values**2, values[:-3:-1])
    assert_same_up_to_sign(found.components.T, vectors[:, :-3:-1])


def test_pls_rebuilds_the_cross_covariance():
    found = PlsMethod(split=4).solve(sums_of(X))
    np.testing.assert_allclose((found.components.T * found.values) @ found.y.components, C[:4, 4:])
    assert found.norm == pytest.approx(np.linalg.norm(C[:4, 4:]))


def test_tica_solves_the_symmetrised_eigenproblem():
    series = normal(500, 3).cumsum(axis=0)
    pairs = np.hstack([series[:-5], series[5:]])
    both = np.cov(np.vstack([pairs, np.roll(pairs, 3, axis=1)]).T, bias=True)
    values, vectors = scipy.linalg.eigh(both[:3, 3:], both[:3, :3])
    found = TicaMethod(lag=5, kinetic_map=False).solve(sums_of(pairs))
    np.testing.assert_allclose(found.timescales, -5 / np.log(values[::-1]))
    assert_same_up_to_sign(found.components.T, vectors[:, ::-1])


def test_no_turn_of_two_components_beats_varimax():
    def criterion(loadings):
        return np.square(loadings / np.linalg.norm(loadings, axis=0)).var(axis=1).sum()

    values, vectors = np.linalg.eigh(C)
    components, variances = varimax(vectors.T[:-3:-1], values[:-3:-1])
    loadings = components * np.sqrt(variances)[:, None]
    kept = (vectors[:, -2:] * values[-2:]) @ vectors[:, -2:].T
    np.testing.assert_allclose(loadings.T @ loadings, kept, atol=1e-12)
    for angle in np.linspace(0.001, np.pi / 2 - 0.001, 50):
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        assert criterion(turn @ loadings) < criterion(loadings)


def test_the_bures_distance_is_the_formula_with_a_matrix_root():
    other = normal(50, 6) @ normal(6, 6, seed=1)
    B = np.cov(other.T)
    found = drift.bures_distance(*(drift.loadings_of(sums_of(rows)) for rows in (X, other)))
    assert found == pytest.approx(np.trace(C + B - 2 * scipy.linalg.sqrtm(C @ B).real), rel=1e-10)

"""A few eigenpairs by Lanczos' method are those of `eigh`, and none is ever missed."""

import numpy as np
import pytest

import eigenstream as es
from eigenstream.methods import lanczos
from eigenstream.methods.lanczos import lanczos_eigenpairs, largest_eigenpairs, none_missed
from tests.support.reference import assert_same_pca, normal

D, K = 300, 4
AXES = np.linalg.qr(normal(D, D)).Q
SLOW = 1 / np.sqrt(np.arange(1, D + 1))
SPECTRA = {
    "slow": SLOW,
    "steep": 0.5 ** np.arange(D),
    "flat": np.linspace(1, 0.9, D),
    "repeated": np.r_[2, 2, 2, SLOW[:-3]],
    "tied at the cut": np.r_[5, 4, 3, 2, 2, SLOW[:-5]],
    "nearly repeated": np.r_[2 + 1e-13, 2, SLOW[:-2]],
    "of low rank": np.r_[3, 1, np.zeros(D - 2)],
    "of both signs": np.r_[SLOW[:-1], -3],
    "identity": np.ones(D),
    "zero": np.zeros(D),
}


def with_values(values):
    matrix = (AXES * values) @ AXES.T
    return (matrix + matrix.T) / 2


@pytest.fixture
def calls_of_eigh(monkeypatch):
    """Let Lanczos take small matrices, and list the widths of those that it hands on."""
    calls, eigh = [], lanczos.leading_eigenpairs
    monkeypatch.setattr(lanczos, "_SMALLEST_WIDTH", D)
    monkeypatch.setattr(
        lanczos,
        "leading_eigenpairs",
        lambda matrix, k: calls.append(len(matrix)) or eigh(matrix, k),
    )
    return calls


@pytest.mark.parametrize("name", SPECTRA)
def test_the_pairs_are_the_largest_whatever_the_spectrum(name, calls_of_eigh):
    matrix = with_values(SPECTRA[name])
    values, vectors = largest_eigenpairs(matrix.copy(), K)
    np.testing.assert_allclose(values, np.sort(SPECTRA[name])[: -K - 1 : -1], rtol=0, atol=1e-13)
    np.testing.assert_allclose(vectors @ vectors.T, np.eye(K), atol=1e-12)
    np.testing.assert_allclose(vectors @ matrix, values[:, None] * vectors, atol=1e-13)
    if name in ("slow", "steep", "of both signs"):
        assert not calls_of_eigh


def test_an_eigenvector_that_the_start_is_orthogonal_to_is_not_missed(calls_of_eigh, monkeypatch):
    class Blind:
        """Draws vectors with nothing in the last column, which no product then brings in."""

        def standard_normal(self, d):
            return np.append(AXES[0, :-1], 0)

    matrix = np.diag(np.append(SLOW[:-1], 0.9))
    monkeypatch.setattr(np.random, "default_rng", lambda _: Blind())
    np.testing.assert_allclose(lanczos_eigenpairs(matrix, K)[0], SLOW[:K])
    np.testing.assert_allclose(largest_eigenpairs(matrix, K)[0], [1, 0.9, *SLOW[1:3]])
    assert calls_of_eigh == [D]


@pytest.mark.parametrize("name", ["slow", "steep"])
@pytest.mark.parametrize("found", [[0, 1, 2, 3], [1, 2, 3, 4], [0, 1, 2, 4], [0, 2]])
def test_the_check_passes_the_largest_pairs_alone(name, found):
    values = SPECTRA[name]
    matrix = with_values(values)
    assert none_missed(matrix, values[found], AXES.T[found]) == (found == [0, 1, 2, 3])
    np.testing.assert_array_equal(np.triu(matrix), np.triu(with_values(values)))


def test_a_wide_fit_takes_it_and_gives_the_same_bits_again(calls_of_eigh):
    X = normal(400, D) * SLOW + 1e6
    first, second = es.PCA(K).fit(X), es.PCA(K).fit(X)
    assert not calls_of_eigh
    assert_same_pca(first, X)
    np.testing.assert_array_equal(first.components_, second.components_)

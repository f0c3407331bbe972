import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

import eigenstream as es
from tests.support.reference import assert_same_pca, blobs, normal, reference_pca
from tests.support.strategies import labelled_rows, merged, scatter, splits_of

ATTRIBUTES = [
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
    "mean_",
    "noise_variance_",
    "n_components_",
    "n_samples_",
    "n_features_in_",
]


@given(labelled_rows(), st.data())
def test_any_chunking_order_and_merge_tree_give_the_same_variances(rows, data):
    parts = [es.PCA().partial_fit(it.X, sample_weight=it.w) for it in data.draw(splits_of(rows))]
    model = merged(parts, data, es.PCA.merge)
    n = len(rows) if rows.w is None else rows.w.sum()
    expected = np.linalg.eigvalsh(scatter(rows.X, rows.w))[::-1] / (n - 1)
    np.testing.assert_allclose(
        model.explained_variance_, expected, rtol=0, atol=1e-12 * expected[0]
    )


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("k", [1, 3, 0.5, 0.97, "mle", None])
def test_attributes_and_results_are_scikit_learns(k, whiten):
    X = normal(300, 4) @ normal(4, 12, seed=1) + normal(300, 12, seed=2) / 2 + 5
    ours, theirs = es.PCA(k, whiten=whiten).fit(X), reference_pca(X, k, whiten=whiten)
    for name in ATTRIBUTES:
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-11)
    scores = theirs.transform(X)
    np.testing.assert_allclose(ours.transform(X), scores, atol=1e-10)
    np.testing.assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores))
    plain = reference_pca(X, k)
    np.testing.assert_allclose(ours.score_samples(X), plain.score_samples(X))
    np.testing.assert_allclose(ours.score(X), plain.score(X))
    np.testing.assert_allclose(ours.get_covariance(), plain.get_covariance(), atol=1e-11)
    np.testing.assert_allclose(ours.get_precision(), plain.get_precision(), atol=1e-11)


@pytest.mark.parametrize("seed", range(8))
def test_minkas_choice_is_scikit_learns(seed):
    X = normal(60, 10, seed=seed) * np.linspace(2, 1, 10) ** (seed / 3)
    assert es.PCA("mle").fit(X).n_components_ == reference_pca(X, "mle").n_components_


def test_fewer_rows_than_columns():
    X = normal(10, 30)
    assert es.PCA().fit(X).n_components_ == 10
    model = es.PCA(4).fit(X)
    assert_same_pca(model, X)
    assert model.noise_variance_ == pytest.approx(reference_pca(X, 4).noise_variance_)


def test_the_information_ratio_is_of_squared_eigenvalues():
    X, _ = blobs()
    squares = reference_pca(X).explained_variance_ ** 2
    expected = np.sqrt(squares[:2].sum() / squares.sum())
    assert es.PCA(2).fit(X).information_ratio_ == pytest.approx(expected, rel=1e-12)


def test_standardising_uses_the_correlations():
    X = blobs()[0] * [1e6, 1, 1, 1, 1, 1e-6]
    standard = (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)
    model, expected = es.PCA(3, standardize=True).fit(X), reference_pca(standard, 3)
    np.testing.assert_allclose(model.explained_variance_, expected.explained_variance_)
    np.testing.assert_allclose(model.transform(X), expected.transform(standard), atol=1e-10)
    full = es.PCA(standardize=True).fit(X)
    np.testing.assert_allclose(full.inverse_transform(full.transform(X)), X, rtol=1e-9)


def test_a_standardised_likelihood_is_in_the_datas_own_units():
    X = blobs()[0] * [9, 1, 1, 1, 1, 0.5]
    model = es.PCA(2, standardize=True).fit(X)
    density = multivariate_normal(X.mean(axis=0), model.get_covariance())
    np.testing.assert_allclose(model.score_samples(X), density.logpdf(X))


def test_without_centring_it_is_the_svd():
    X = blobs()[0] + 3
    model, (_, singular, axes) = es.PCA(3, center=False).fit(X), np.linalg.svd(X, False)
    np.testing.assert_allclose(model.explained_variance_, singular[:3] ** 2 / (len(X) - 1))
    np.testing.assert_allclose(np.abs(model.transform(X)), np.abs(X @ axes[:3].T), atol=1e-9)


@pytest.mark.parametrize("mixing", [normal(3, 7, seed=1), np.eye(3, 7) * [[3], [2], [1]]])
def test_components_past_the_rank_do_not_depend_on_the_chunking(mixing):
    X = normal(200, 3) @ mixing
    whole, parts = es.PCA().fit(X), es.PCA().fit(iter(np.split(X[::-1], 20)))
    assert not whole.explained_variance_[3:].any()
    np.testing.assert_allclose(whole.components_ @ whole.components_.T, np.eye(7), atol=1e-12)
    np.testing.assert_allclose(parts.components_, whole.components_, atol=1e-10)


@pytest.mark.parametrize("size", [1e-140, 1e140])
def test_very_small_and_very_large_units(size):
    X, _ = blobs()
    model, expected = es.PCA(2).fit(X * size), es.PCA(2).fit(X)
    np.testing.assert_allclose(model.explained_variance_ / size**2, expected.explained_variance_)
    assert model.information_ratio_ == pytest.approx(expected.information_ratio_)


def test_single_precision_holds_with_a_large_mean_and_warns_below_its_reach():
    X = (normal(20_000, 4) * [3, 2, 1, 1e-3] + [1e4, 1e5, 0, 0]).astype("f4")
    assert_same_pca(es.PCA(3, precision="single").fit(X), X, tolerance=1e-5)
    with pytest.warns(es.EigenstreamWarning, match=r"first 3 component.*single precision"):
        es.PCA(4, precision="single").fit(X)


@pytest.mark.parametrize(("dtype", "scores"), [("f4", "f4"), ("f8", "f8"), ("u1", "f8")])
def test_scores_of_float32_are_float32_and_attributes_are_float64(dtype, scores):
    X = np.abs(10 * blobs()[0]).astype(dtype)
    model = es.PCA(2).fit(X)
    assert model.components_.dtype == model.mean_.dtype == np.float64
    assert model.transform(X).dtype == model.inverse_transform(X[:, :2]).dtype == scores

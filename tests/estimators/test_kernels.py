import pickle
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import pdist
from sklearn.datasets import load_breast_cancer, make_circles
from sklearn.decomposition import PCA, KernelPCA
from sklearn.metrics.pairwise import rbf_kernel

import eigenstream as es
from eigenstream.methods.nystrom import NystromMap
from tests.support.reference import (
    assert_same_up_to_sign,
    blobs,
    normal,
    reference_lda,
    reference_pca,
)

KERNELS = ["rbf", "poly", "linear", "cosine"]


# At 3 columns the kernel matrix is singular, at 12 it is not, and at 150 there are fewer rows.
@pytest.mark.parametrize("width", [3, 12, 150])
@pytest.mark.parametrize("kernel", KERNELS)
def test_with_every_row_a_landmark_kernel_pca_is_scikit_learns(kernel, width):
    X, new = blobs(120, width)[0], blobs(120, width)[0][:20] + normal(20, width) / 3
    model = es.KernelPCA(3, kernel=kernel).fit(X)
    expected = KernelPCA(3, kernel=kernel, gamma=model.gamma_, eigen_solver="dense").fit(X)
    np.testing.assert_allclose(model.eigenvalues_, expected.eigenvalues_, rtol=1e-10)
    np.testing.assert_allclose(model.transform(X), expected.transform(X), atol=1e-9)
    np.testing.assert_allclose(model.transform(new), expected.transform(new), atol=1e-8)


@pytest.mark.parametrize("width", [2, 4, 6, 9, 30])
def test_small_eigenvalues_are_right_however_the_kernel_is_conditioned(width):
    X = normal(300, width)
    model = es.KernelPCA(80).fit(X)
    expected = KernelPCA(80, kernel="rbf", gamma=model.gamma_, eigen_solver="dense").fit(X)
    atol = 1e-10 * expected.eigenvalues_[0]
    np.testing.assert_allclose(model.eigenvalues_, expected.eigenvalues_, rtol=0, atol=atol)


def test_every_row_counts_and_not_only_the_landmarks():
    X, _ = blobs(2000, 12)
    model = es.KernelPCA(4, n_landmarks=50).fit(X)
    L, gamma = model.landmarks_, model.gamma_
    values, vectors = np.linalg.eigh(rbf_kernel(L, gamma=gamma))
    expected = reference_pca(rbf_kernel(X, L, gamma) @ vectors / np.sqrt(values), 4)
    assert gamma == pytest.approx(1 / np.median(pdist(L, "sqeuclidean")))
    np.testing.assert_allclose(model.explained_variance_, expected.explained_variance_)
    np.testing.assert_allclose(model.explained_variance_ratio_, expected.explained_variance_ratio_)


def test_by_default_only_components_with_variance_are_kept():
    X = normal(50, 3) @ normal(3, 6, seed=1)
    scores = es.KernelPCA(kernel="linear").fit_transform(X)
    assert_same_up_to_sign(scores, PCA(3).fit_transform(X))


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("width", [5, 3000])
def test_a_column_with_a_large_mean_does_no_harm_dense_or_sparse(kernel, width):
    X = normal(60, width) * (normal(60, width, seed=1) > 0.5)
    X[:, 0] = np.round(normal(60, seed=2) * 256) / 64
    expected = es.KernelPCA(3, kernel=kernel).fit_transform(X)
    X[:, 0] += 1e8
    sparse = scipy.sparse.csr_array(X)
    for fitted, applied in [(X, X), (sparse, sparse), (sparse, X), (X, sparse)]:
        scores = es.KernelPCA(3, kernel=kernel).fit(fitted).transform(applied)
        np.testing.assert_allclose(scores, expected, atol=1e-8)


def test_unregularised_linear_kernel_lda_predicts_as_lda():
    X, y = load_breast_cancer(return_X_y=True)
    model = es.KernelLDA(kernel="linear", shrinkage=None, n_landmarks=100).fit(X, y)
    expected = reference_lda(X, y)
    np.testing.assert_array_equal(model.predict(X), expected.predict(X))
    np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-8)


def test_kernel_lda_is_lda_of_the_nystrom_features():
    X, y = blobs(900, 12)
    priors = [0.2, 0.3, 0.5]
    model = es.KernelLDA(n_landmarks=40, shrinkage=0, priors=priors).fit(X, y)
    features = rbf_kernel(X, model.landmarks_, model.gamma_)
    expected = reference_lda(features, y, priors=priors)
    np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(features), atol=1e-8)
    assert_same_up_to_sign(model.transform(X), expected.transform(features), atol=1e-7)


def test_kernel_lda_separates_rings():
    X, y = make_circles(3000, noise=0.07, factor=0.5, random_state=0)
    names = np.array(["outer", "inner"])[y]
    assert es.KernelLDA().fit(X[:2000], names[:2000]).score(X[2000:], names[2000:]) > 0.99
    assert es.LDA().fit(X[:2000], names[:2000]).score(X[2000:], names[2000:]) < 0.7


def test_landmarks_come_from_all_the_rows_and_every_class():
    X = np.c_[np.arange(20_000.0), normal(20_000)]
    y = np.repeat([0, 1, 2], [19_997, 2, 1])
    rows = es.KernelLDA(n_landmarks=100).fit(X, y).landmarks_[:, 0].astype(int)
    assert np.bincount(y[rows]).tolist() == [97, 2, 1]
    assert np.bincount(rows // 5000).min() > 10
    with pytest.warns(es.EigenstreamWarning, match="more classes than n_landmarks=4"):
        es.KernelLDA(n_landmarks=4).fit(*blobs(classes=5))


@pytest.mark.parametrize("width", [2, 12])
@pytest.mark.parametrize("kind", [es.KernelPCA, es.KernelLDA])
def test_partial_fit_and_merge_equal_one_fit_on_the_same_landmarks(kind, width):
    X, y = blobs(900, width)
    first = kind(2, n_landmarks=60).fit(X[:300], y[:300])
    shared = {"landmarks": first.landmarks_}
    expected = kind(2, **shared).fit(X, y).transform(X)
    merged = first.merge(kind(2, **shared).fit(X[300:], y[300:]))
    streamed = kind(2, **shared).fit(iter([(X[:500], y[:500]), (X[500:], y[500:])]))
    batched = kind(2, **shared)
    for at in range(0, 900, 100):
        batched.partial_fit(X[at : at + 100], y[at : at + 100])
    first.save("first.npz")
    resumed = es.load("first.npz").partial_fit(X[300:], y[300:])
    for model in (merged, streamed, batched, resumed, pickle.loads(pickle.dumps(batched))):
        np.testing.assert_allclose(model.transform(X), expected, atol=1e-7)


def test_models_merge_even_if_their_machines_chose_other_pivots(monkeypatch):
    X, _ = blobs(600, 2)
    first, of = es.KernelPCA(3, n_landmarks=200).fit(X[:300]), NystromMap.of
    expected = es.KernelPCA(3, landmarks=first.landmarks_).fit_transform(X)

    def pivoted_otherwise(kernel, landmarks):
        other = of(kernel, landmarks.subset(np.arange(200)[::-1]))
        return replace(other, landmarks=landmarks, pivots=199 - other.pivots)

    monkeypatch.setattr(NystromMap, "of", pivoted_otherwise)
    second = es.KernelPCA(3, landmarks=first.landmarks_).fit(X[300:])
    ours, theirs = (model._state.preprocessor.feature_map.pivots for model in (first, second))
    assert set(ours) != set(theirs)
    # The two sets of pivots span slightly different spaces, which bounds how well they can agree.
    gap = np.abs(es.KernelPCA(3, landmarks=first.landmarks_).fit_transform(X) - expected).max()
    assert np.abs(first.merge(second).transform(X) - expected).max() < gap < 1e-3


def test_forgetting_is_weighing_the_earlier_rows_less():
    X, _ = blobs(400, 12)
    model = es.KernelPCA(2, landmarks=X[:30]).fit(X[:200]).forget(0.25).partial_fit(X[200:])
    weighed = es.KernelPCA(2, landmarks=X[:30]).fit(X, sample_weight=np.repeat([0.25, 1], 200))
    np.testing.assert_allclose(model.transform(X), weighed.transform(X), atol=1e-10)


def test_other_landmarks_or_kernels_are_refused_with_the_remedy():
    X, _ = blobs(200)
    model = es.KernelPCA(2, n_landmarks=20).fit(X)
    with pytest.raises(es.InputError, match=r"landmarks=other\.landmarks_"):
        model.merge(es.KernelPCA(2, n_landmarks=20, random_state=1).fit(X))
    with pytest.raises(es.InputError, match="gamma is"):
        model.merge(es.KernelPCA(2, n_landmarks=20, gamma=3).fit(X))
    with pytest.raises(es.InputError, match="kernel is 'poly' in one and 'rbf'"):
        model.set_params(kernel="poly").partial_fit(X)


def test_a_first_partial_fit_says_that_it_fixes_the_landmarks():
    X, _ = blobs(200)
    with pytest.warns(es.EigenstreamWarning, match="alone, and are now fixed"):
        model = es.KernelPCA(2).partial_fit(X[:50])
    np.testing.assert_array_equal(model.partial_fit(X[50:]).landmarks_, X[:50])


def test_an_iterator_needs_landmarks_and_is_not_read_without_them():
    X, _ = blobs(200)
    batches = iter([X[:100], X[100:]])
    with pytest.raises(es.InputError, match="Give landmarks="):
        es.KernelPCA(2).fit(batches)
    assert len(list(batches)) == 2

    class Loader:
        def __iter__(self):
            return iter([X[:100], X[100:]])

    expected = es.KernelPCA(2, n_landmarks=30).fit_transform(X)
    scores = es.KernelPCA(2, n_landmarks=30).fit(Loader()).transform(X)
    np.testing.assert_allclose(scores, expected, atol=1e-10)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"kernel": "sigmoid"}, "'rbf', 'poly', 'linear', 'cosine'"),
        ({"gamma": -1}, "gamma=-1"),
        ({"degree": 2.5}, "degree=2.5"),
        ({"coef0": -1}, "coef0=-1"),
        ({"n_landmarks": 1}, "n_landmarks=1"),
        ({"n_components": 0.9}, "n_components=0.9"),
        ({"n_components": 7, "kernel": "linear"}, "gives 6 feature"),
        ({"landmarks": 100}, "use n_landmarks"),
        ({"landmarks": normal(9, 4)}, "landmarks have 4 columns, and the rows have 6"),
        ({"kernel": "poly", "gamma": 1e200}, "overflows"),
        ({"random_state": "seed"}, "random_state='seed'"),
    ],
)
def test_bad_parameters_are_named(params, message):
    with pytest.raises(es.InputError, match=message):
        es.KernelPCA(**params).fit(blobs(50)[0])


@pytest.mark.parametrize("name", ["fit_moments", "moments_", "maps", "affine", "export"])
def test_what_a_kernel_cannot_serve_is_absent(name):
    for kind in (es.KernelPCA, es.KernelLDA, es.Isomap):
        assert not hasattr(kind, name)
    assert hasattr(es.PCA, name)

"""Held-out figures equal those of scikit-learn, refitted on the same folds."""

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from sklearn.dummy import DummyClassifier
from sklearn.feature_selection import f_classif
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import eigenstream as es
from eigenstream.diagnostics.folds import fold_of
from eigenstream.methods.low_rank import range_eigenpairs
from tests.support.reference import normal, reference_pca


def overlapping(n, d, classes, seed=0):
    """Return unequal classes with correlated columns, close enough to be confused."""
    rng = np.random.default_rng(seed)
    y = rng.choice(classes, n, p=np.linspace(1, 2, classes) / (1.5 * classes))
    mixing = (np.eye(d) + normal(d, d, seed=7) / d**0.5) * np.geomspace(1, 10, d)
    return (rng.normal(size=(n, d)) + 0.5 * normal(classes, d, seed=8)[y]) @ mixing + 100, y


def folds_of(X):
    return PredefinedSplit(fold_of(np.arange(len(X))))


def test_folds_are_even_and_follow_no_period():
    folds = fold_of(np.arange(30_000))
    assert np.bincount(folds).tolist() == [6000] * 5
    for period in (2, 3, 5, 10, 25):
        shares = np.bincount(folds[::period]) / len(folds[::period])
        np.testing.assert_allclose(shares, 0.2, atol=0.04)


@pytest.mark.parametrize("standardize", [False, True])
def test_reconstruction_error_and_likelihood(standardize):
    X, _ = overlapping(203, 7, 3)
    errors, likelihoods = np.zeros(7), np.zeros(7)
    for train, held in folds_of(X).split():
        scale = X[train].std(axis=0, ddof=1) if standardize else np.ones(7)
        rows = X[held] / scale
        for k in range(1, 8):
            pca = reference_pca(X[train] / scale, k)
            errors[k - 1] += np.square(rows - pca.inverse_transform(pca.transform(rows))).sum()
            likelihoods[k - 1] += (pca.score_samples(rows) - np.log(scale).sum()).sum()
    found = es.diagnose(X, standardize=standardize)
    np.testing.assert_allclose(found.reconstruction_error, errors / 203, rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(found.log_likelihood, likelihoods / 203, rtol=1e-10)
    assert found.rules["held_out_likelihood"] == likelihoods[:-1].argmax() + 1


@pytest.mark.parametrize(
    ("shape", "standardize"),
    [((400, 24, 3), False), ((400, 8, 5), True), ((300, 4, 9), False), ((40, 100, 3), False)],
    ids=["few classes", "standardised", "more classes than columns", "wide"],
)
def test_accuracies_and_confusion(shape, standardize):
    X, y = overlapping(*shape)
    found = es.diagnose(X, y, standardize=standardize).classification

    def predicted(*steps):
        return cross_val_predict(make_pipeline(*steps), X, y, cv=folds_of(X))

    assert found.pca_components[-1] >= min(shape[1], 24)
    for k, accuracy in zip(found.pca_components, found.pca_accuracy, strict=True):
        steps = [StandardScaler()] * standardize + [PCA(k, svd_solver="full"), LDA()]
        assert accuracy == np.mean(predicted(*steps) == y), k
    assert found.lda_components.tolist() == list(range(1, min(shape[1], shape[2] - 1) + 1))
    for k, accuracy in zip(found.lda_components, found.lda_accuracy, strict=True):
        assert accuracy == np.mean(predicted(LDA(n_components=k), LDA()) == y), k
    assert found.all_features_accuracy == np.mean(predicted(LDA()) == y)
    assert found.majority_accuracy == DummyClassifier().fit(X, y).score(X, y)
    np.testing.assert_array_equal(found.confusion, confusion_matrix(y, predicted(LDA())))


@pytest.mark.filterwarnings("ignore:Only one sample")
def test_a_class_of_one_row_is_never_predicted_when_held_out():
    X, y = overlapping(200, 5, 3)
    y[17] = -1
    expected = cross_val_predict(LDA(), X, y, cv=folds_of(X))
    found = es.diagnose(X, y).classification
    np.testing.assert_array_equal(found.confusion, confusion_matrix(y, expected))


def test_test_data_takes_the_place_of_folds():
    (X, y), (rows, labels) = overlapping(300, 6, 3), overlapping(120, 6, 3, seed=1)
    labels[:4] = 9
    found = es.diagnose(X, y, test=(rows, labels))
    for k in range(1, 7):
        pca = reference_pca(X, k)
        error = np.square(rows - pca.inverse_transform(pca.transform(rows))).sum() / 120
        assert found.reconstruction_error[k - 1] == pytest.approx(error, rel=1e-9, abs=1e-12)
        assert found.log_likelihood[k - 1] == pytest.approx(pca.score(rows), rel=1e-10)
        accuracy = LDA().fit(pca.transform(X), y).score(pca.transform(rows), labels)
        assert found.classification.pca_accuracy[k - 1] == accuracy
    assert found.classification.all_features_accuracy == LDA().fit(X, y).score(rows, labels)
    assert found.n_test_samples == 120
    assert "4 test rows" in {it.kind: it.message for it in found.cautions}["unseen_classes"]
    for k, likelihood in enumerate(es.diagnose(X, test=rows).log_likelihood, 1):
        assert likelihood == pytest.approx(reference_pca(X, k).score(rows), rel=1e-10)


def test_figures_of_the_whole_data():
    X = normal(600, 3) @ normal(3, 20, seed=1) + 0.3 * normal(600, 20, seed=2)
    found, pca = es.diagnose(X), reference_pca(X)
    variances, shares = pca.explained_variance_, pca.explained_variance_ratio_
    np.testing.assert_allclose(found.explained_variance, variances, rtol=1e-10)
    np.testing.assert_allclose(found.variance_kept, np.cumsum(shares), rtol=1e-12)
    assert found.information_ratio[1] == pytest.approx(
        np.linalg.norm(variances[:2]) / np.linalg.norm(variances)
    )
    assert found.effective_rank == pytest.approx(np.prod(shares**-shares))
    for share in (90, 95, 99):
        assert found.rules[f"variance_{share}"] == reference_pca(X, share / 100).n_components_
    assert found.recommended_components == 3
    assert found.storage_saved == pytest.approx(1 - (600 * 3 + 3 * 20 + 20) / X.size)
    nearest = [
        NearestNeighbors(n_neighbors=10).fit(rows).kneighbors(return_distance=False)
        for rows in (X, pca.transform(X)[:, :3])
    ]
    shared = [len(set(ours) & set(theirs)) for ours, theirs in zip(*nearest, strict=True)]
    assert found.neighbours_kept == pytest.approx(np.mean(shared) / 10)


def test_f_scores_rank_the_features_for_prepare():
    X, y = overlapping(300, 6, 4)
    expected = f_classif(X - 100, y)[0]
    found = es.diagnose(X, y).classification
    np.testing.assert_allclose(found.f_scores, expected, rtol=1e-9)
    assert found.ranked_features == np.argsort(-expected).tolist()

    table, chosen = pd.DataFrame(X, columns=list("abcdef")), np.array([5, 1, 3])
    for data in (X, table):
        ranked = es.diagnose(data, y, prepare=es.Prepare(select=chosen)).classification
        model = es.LDA(prepare=es.Prepare(select=ranked.ranked_features[:2])).fit(data, y)
        assert model.features_used_.tolist() == chosen[np.argsort(-expected[chosen])][:2].tolist()
    assert set(ranked.ranked_features) == set("fbd")


def test_few_rows_give_the_eigenpairs_of_the_full_problem():
    rows = normal(12, 60) * np.geomspace(1, 1e3, 60)
    values, vectors = range_eigenpairs(rows.T @ rows, 12)
    _, singular, axes = np.linalg.svd(rows, full_matrices=False)
    np.testing.assert_allclose(values[::-1], singular**2, rtol=1e-11)
    np.testing.assert_allclose(np.abs(axes @ vectors[:, ::-1]), np.eye(12), atol=1e-10)

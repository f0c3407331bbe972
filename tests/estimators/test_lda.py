import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import eigenstream as es
from tests.support.reference import (
    assert_same_lda,
    assert_same_up_to_sign,
    blobs,
    normal,
    reference_lda,
)
from tests.support.strategies import labelled_rows, merged, splits_of


@given(labelled_rows(weighted=False), st.data())
def test_any_chunking_order_and_merge_tree_give_the_same_probabilities(rows, data):
    parts = [es.LDA().partial_fit(part.X, part.y) for part in data.draw(splits_of(rows))]
    # The reference itself loses digits to a large mean, so it gets the rows without theirs.
    near_zero = rows.X.astype(float) - rows.X[0]
    assert_same_lda(merged(parts, data, es.LDA.merge), near_zero, rows.y, rows.X)


@pytest.mark.parametrize("given_priors", [False, True])
@pytest.mark.parametrize("classes", [2, 4, 9])
def test_attributes_and_results_are_scikit_learns(classes, given_priors):
    X, y = blobs(n=603, classes=classes)
    priors = np.arange(1, classes + 1) / sum(range(classes + 1)) if given_priors else None
    ours, theirs = es.LDA(priors=priors).fit(X, y), reference_lda(X, y, priors=priors)
    for name in ("coef_", "intercept_", "means_", "priors_", "xbar_", "explained_variance_ratio_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-10)
    for name in ("predict", "predict_proba", "predict_log_proba", "decision_function"):
        np.testing.assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), atol=1e-9)
    assert_same_up_to_sign(ours.scalings_, theirs.scalings_)
    assert_same_up_to_sign(ours.transform(X), theirs.transform(X))
    weights = np.arange(len(X))
    assert ours.score(X, y, weights) == pytest.approx(theirs.score(X, y, weights))
    pooled = reference_lda(X, y, store_covariance=True).covariance_
    np.testing.assert_allclose(ours.covariance_, pooled)


def test_eigenvalues_solve_the_generalised_problem():
    model = es.LDA(2).fit(*blobs(classes=5))
    moments = model.moments_
    expected = scipy.linalg.eigvalsh(moments.between_scatter, moments.within_scatter)[::-1]
    np.testing.assert_allclose(model.eigenvalues_, expected[:2])
    np.testing.assert_allclose(model.explained_variance_ratio_, expected[:2] / expected.sum())


def test_units_do_not_matter():
    X, y = blobs()
    scaled = X * [1e9, 1, 1e-9, 1, 1, 1]
    assert_same_lda(es.LDA().fit(scaled, y), X, y, scaled)


def test_numeric_shrinkage_predicts_as_scikit_learn_does():
    X, y = blobs(n=30, d=40)
    expected = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.3).fit(X, y)
    model = es.LDA(shrinkage=0.3).fit(X, y)
    np.testing.assert_allclose(model.covariance_, expected.covariance_)
    np.testing.assert_allclose(model.predict_log_proba(X), expected.predict_log_proba(X), atol=1e-9)


def test_too_few_rows_drop_directions_and_suggest_shrinkage():
    X, y = blobs(n=30, d=40)
    with pytest.warns(es.EigenstreamWarning, match=r"too few.*shrinkage"):
        assert_same_lda(es.LDA().fit(X, y), X, y)


def test_scores_keep_their_width_when_the_means_lie_on_a_line():
    y = np.arange(400) % 4
    X = np.repeat(normal(100, 5), 4, axis=0) + np.outer(y, normal(5, seed=1))
    model = es.LDA().fit(X, y)
    assert model.eigenvalues_[1:].tolist() == [0, 0]
    whitened = model.components_ @ model.covariance_ @ model.scalings_
    np.testing.assert_allclose(whitened, np.eye(3), atol=1e-10)
    np.testing.assert_allclose(es.LDA().fit(X[::-1], y[::-1]).scalings_, model.scalings_, atol=1e-8)


def test_the_trace_ratio_ignores_useless_columns():
    X, y = blobs(classes=4)
    plain = es.LDA(2, objective="trace_ratio").fit(X, y)
    padded = np.column_stack([X, np.full(len(X), 0.1)])
    model = es.LDA(2, objective="trace_ratio").fit(padded, y)
    np.testing.assert_allclose(model.transform(padded), plain.transform(X), atol=1e-6)
    doubled = np.column_stack([X, X])
    model = es.LDA(2, objective="trace_ratio").fit(doubled, y)
    np.testing.assert_allclose(model.eigenvalues_, plain.eigenvalues_, rtol=1e-6)


@pytest.mark.parametrize(
    "classes", [[-5, 2**40], [1.0, 3.0], [False, True], ["10", "2"], np.array(["a", "b"], object)]
)
def test_labels_of_every_kind_come_back_as_they_went_in(classes):
    X, y = blobs(classes=2)
    labels = np.asarray(classes)[y]
    predicted = es.LDA().fit(X, labels).predict(X)
    assert predicted.tolist() == reference_lda(X, labels).predict(X).tolist()


def test_classes_may_arrive_late_and_in_any_order():
    X, y = blobs(classes=4)
    names = np.array(["zebra", "a", "a much longer name", "m"])[y]
    model = es.LDA().partial_fit(X[y == 0], names[y == 0].tolist(), classes=np.unique(names))
    assert model.classes_.tolist() == ["zebra"]
    with pytest.raises(es.InputError, match="only one class"):
        model.predict(X)
    for c in (1, 2, 3):
        model.partial_fit(X[y == c], names[y == c].tolist())
    assert_same_lda(model, X, names)


def test_priors_are_rescaled_with_a_warning():
    with pytest.warns(es.EigenstreamWarning, match="sum to 4"):
        assert es.LDA(priors=[1, 1, 2]).fit(*blobs()).priors_.tolist() == [0.25, 0.25, 0.5]

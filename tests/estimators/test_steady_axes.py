"""align, rotation="procrustes", and signs that were flipped by hand."""

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from sklearn.base import clone

import eigenstream as es
from tests.support.commands import facts, refusal
from tests.support.reference import blobs, normal, reference_pca

pytestmark = pytest.mark.usefixtures("one_blas_thread")

X, y = blobs(classes=4)
ORDER, SIGNS = [2, 0, 1], np.array([-1, 1, -1])


@pytest.mark.parametrize(
    "model",
    [es.PCA(3, whiten=True), es.PCA(3, rotation="varimax"), es.PCA(3, solver="sketch"), es.LDA()],
    ids=repr,
)
def test_components_take_the_places_and_signs_of_the_reference(model):
    plain = clone(model).fit(X, y)
    reference = (plain.components_[ORDER] + normal(3, 6) / 100) * SIGNS[:, None]
    model = clone(model).set_params(align=reference)
    clone(model).fit(X[:100], y[:100]).save("model.npz")
    ways = [clone(model).fit(X, y), es.load("model.npz").partial_fit(X[100:], y[100:])]
    if hasattr(plain, "moments_"):
        ways.append(clone(model).fit_moments(plain.moments_))
    for steady in ways:
        np.testing.assert_allclose(
            steady.transform(X), plain.transform(X)[:, ORDER] * SIGNS, atol=1e-8
        )
        np.testing.assert_allclose(
            steady.explained_variance_ratio_, plain.explained_variance_ratio_[ORDER]
        )
        assert steady.score(X, y) == pytest.approx(plain.score(X, y))


def test_a_reference_may_be_shorter_or_longer():
    axes = reference_pca(X).components_
    shorter = es.PCA(4, align=-axes[[2]], solver="gram").fit(X)
    np.testing.assert_allclose(shorter.components_, [-axes[2], *axes[[0, 1, 3]]], atol=1e-9)
    longer = es.PCA(2, align=axes[[1, 0, 2]]).fit(X)
    np.testing.assert_allclose(longer.components_, axes[[1, 0]], atol=1e-9)


def test_discriminants_are_matched_by_their_scores_whatever_the_units():
    noise = 1e-6 * normal(600, 1, seed=5)
    rows = np.hstack([X, noise])
    first = es.LDA().fit(rows[:300], y[:300])
    second = es.LDA(align=first.components_).fit(np.hstack([X, -noise])[:300], y[:300])
    np.testing.assert_allclose(second.components_[:, :6], first.components_[:, :6], atol=1e-8)


@pytest.mark.parametrize("standardize", [False, True])
def test_procrustes_turns_the_span_nearest_the_reference(standardize):
    reference = np.linalg.qr(normal(6, 3))[0].T
    plain = es.PCA(3, standardize=standardize).fit(X)
    model = clone(plain).set_params(align=reference, rotation="procrustes").fit(X)
    turn = scipy.linalg.orthogonal_procrustes(plain.components_.T, reference.T)[0]
    scores = model.transform(X)
    np.testing.assert_allclose(scores, plain.transform(X) @ turn, atol=1e-10)
    np.testing.assert_allclose(model.explained_variance_, scores.var(axis=0, ddof=1))
    np.testing.assert_allclose(model.maps("correlation"), np.corrcoef(scores.T, X.T)[:3, 3:])
    np.testing.assert_allclose(model.mahalanobis(X), plain.mahalanobis(X))
    restored = plain.inverse_transform(plain.transform(X))
    np.testing.assert_allclose(model.inverse_transform(scores), restored)


def test_procrustes_leaves_principal_axes_past_a_short_reference():
    model = es.PCA(4, align=np.ones((1, 6)), rotation="procrustes").fit(X)
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(4), atol=1e-12)
    rest = model.explained_variance_[1:]
    np.testing.assert_allclose(np.cov(model.transform(X)[:, 1:].T), np.diag(rest), atol=1e-10)
    assert (np.diff(rest) < 0).all()


def test_procrustes_holds_axes_of_equal_variance_still():
    batches = np.split(normal(4000, 5) * [3, 3, 3, 0.1, 0.1], 20)
    reference = es.PCA(3).fit(batches[0]).components_
    model = es.PCA(3, window=1, align=reference, rotation="procrustes")
    for batch in batches:
        np.testing.assert_allclose(model.partial_fit(batch).components_, reference, atol=0.02)


@pytest.mark.parametrize("model", [es.PCA(3), es.LDA(), es.PCA(3, solve_every=250)], ids=repr)
def test_a_sign_that_was_flipped_by_hand_lasts(model):
    flipped = clone(model).fit(X[:300], y[:300])
    flipped.components_[1] *= -1
    first = flipped.components_.copy()
    flipped.forget(1).partial_fit(X[300:400], y[300:400]).save("model.npz")
    flipped = es.load("model.npz").partial_fit(X[400:500], y[400:500])
    assert (np.sum(flipped.components_ * first, axis=1) > 0).all()
    flipped.partial_fit(X[500:], y[500:])
    plain = clone(model).fit(X, y)
    signs = np.sign(np.sum(plain.components_ * first, axis=1))
    assert signs[1] == -1
    np.testing.assert_allclose(flipped.transform(X), plain.transform(X) * signs, atol=1e-9)
    np.testing.assert_allclose(flipped.fit(X, y).components_, plain.components_)


def test_a_flipped_pair_lasts_and_a_new_reference_overrules_the_hand():
    cca = es.CCA().fit(X[:, :3], X[:, 3:])
    cca.x_weights_ *= -1
    cca.y_weights_ *= -1
    before = cca.transform(X[:, :3], X[:, 3:])
    after = cca.partial_fit(X[:, :3], X[:, 3:]).transform(X[:, :3], X[:, 3:])
    np.testing.assert_allclose(after, before, rtol=1e-3)
    pca, axes = es.PCA(2).fit(X), reference_pca(X, 2).components_
    pca.components_ *= -1
    np.testing.assert_allclose(pca.set_params(align=axes).partial_fit(X).components_, axes)


@pytest.mark.parametrize(
    ("params", "reason"),
    [
        ({"rotation": "procrustes"}, "Give that as align="),
        ({"align": np.eye(7)}, "7 column.* uses 6"),
        ({"align": np.eye(5)}, "5 column.* uses 6"),
        *[
            ({"align": bad}, "earlier model's components_")
            for bad in (es.PCA(), "pca.npz", np.ones(6), np.zeros((1, 6)), [[np.nan] * 6])
        ],
    ],
)
def test_a_bad_reference_is_refused(params, reason):
    with pytest.raises(es.InputError, match=reason):
        es.PCA(2, **params).fit(X)


def test_the_commands_align_to_a_model_file_and_keep_a_window():
    table = pd.DataFrame(X, columns=list("abcdef"))
    table.to_csv("all.csv", index=False)
    (table[:200] + 1).to_csv("some.csv", index=False)
    table[list("bacdef")].to_csv("swapped.csv", index=False)
    reference = es.PCA(3).fit(table)
    reference.components_ = reference.components_[ORDER] * SIGNS[:, None]
    reference.save("reference.npz")
    steady = ["-k", 3, "--align", "reference.npz", "--rotation", "procrustes"]
    facts("pca", "some.csv", *steady, "--window", 1, "-o", "model.npz")
    assert facts("update", "model.npz", "all.csv")["n_samples_seen"] == 600
    np.testing.assert_allclose(es.load("model.npz").components_, reference.components_, atol=1e-9)
    assert "in its order" in " ".join(refusal("pca", "swapped.csv", *steady).split())
    assert "--by" in refusal("pca", "all.csv", "--by", "a", "--half-life", 5)

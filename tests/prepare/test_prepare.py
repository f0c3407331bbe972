import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import normalize

import eigenstream as es
from eigenstream.inputs.preparing import preprocessor_for
from tests.support.cells import counts
from tests.support.commands import facts, refusal
from tests.support.reference import assert_same_lda, assert_same_pca, normal, reference_pca

X = counts(200, 8, 0.6).toarray().astype(np.float64)
X[5] = 0
Y = np.arange(200) % 3
WEIGHTS = np.linspace(0.5, 2, 8)
forms = pytest.mark.parametrize("form", [np.array, sp.csr_array])


def by_hand(X, total=None, log1p=False, select=None, weights=None):
    if total is not None:
        X = normalize(X) if total == "l2" else total * normalize(X, "l1")
    X = np.log1p(X) if log1p else X
    X = X if weights is None else X * weights
    return X if select is None else X[:, select]


@given(
    st.sampled_from([None, 1e4, 1, "l2"]),
    st.booleans(),
    st.sampled_from([None, [6, 0, -1, 3], np.arange(8) % 3 > 0]),
    st.sampled_from([None, WEIGHTS]),
    st.sampled_from([np.array, sp.csr_array]),
    st.sampled_from(["f8", "f4", "u1"]),
)
def test_any_steps_give_the_fit_of_rows_prepared_by_hand(
    total, log1p, select, weights, form, dtype
):
    steps, rows = (total, log1p, select, weights), form(X.astype(dtype))
    expected = by_hand(X, *steps)
    pca = es.PCA(2, prepare=es.Prepare(*steps)).fit(rows)
    assert_same_pca(pca, expected)
    scores = reference_pca(expected, 2).transform(expected)
    tolerance = (1e-6 if dtype == "f4" else 1e-11) * np.abs(scores).max()
    np.testing.assert_allclose(pca.transform(rows), scores, rtol=0, atol=tolerance)
    np.testing.assert_array_equal(sp.csr_array(rows).toarray(), X)


def test_sparse_blocks_stay_sparse():
    rows = counts()
    prepare = es.Prepare(1e4, True, [9, 2, 4], [1, 2, 3])
    preprocessor = preprocessor_for(es.open(rows), prepare, "error")
    block = preprocessor.finish(preprocessor.begin(rows, {})[0], {})
    assert (block.format, block.nnz) == ("csr", rows[:, [9, 2, 4]].nnz)
    assert block.has_canonical_format


@forms
def test_the_steps_are_saved_and_go_on_in_partial_fit_and_merge(form):
    steps = (100, True, [5, 1, 2], WEIGHTS)
    es.LDA(prepare=es.Prepare(*steps)).fit(form(X[:70]), Y[:70]).save("model.npz")
    lda = es.load("model.npz").partial_fit(form(X[70:120]), Y[70:120])
    lda = lda.merge(es.LDA(prepare=es.Prepare(*steps)).fit(X[120:], Y[120:]))
    assert lda.prepare == es.Prepare(*steps)
    assert (lda.n_features_in_, lda.features_used_.tolist()) == (8, [5, 1, 2])
    assert_same_lda(lda, by_hand(X, *steps), Y, form(X))


def test_models_prepared_differently_do_not_merge():
    ours, theirs = (es.PCA(2, prepare=es.Prepare(total)).fit(X) for total in (1e4, 100))
    with pytest.raises(es.InputError, match="normalize"):
        ours.merge(theirs)
    with pytest.raises(es.InputError, match="different settings"):
        ours.set_params(prepare=None).partial_fit(X)


def test_each_step_is_a_flag():
    sp.save_npz("X.npz", sp.csr_array(X))
    np.save("weights.npy", WEIGHTS)
    flags = [
        "--normalize",
        "l2",
        "--log1p",
        "--select",
        "4,0,2",
        "--feature-weights",
        "weights.npy",
    ]
    found = facts("pca", "X.npz", *flags, "-k", "2", "-o", "model.npz")
    rows = by_hand(X, "l2", True, [4, 0, 2], WEIGHTS)
    expected = reference_pca(rows, 2)
    np.testing.assert_allclose(found["explained_variance"], expected.explained_variance_)
    facts("transform", "model.npz", "X.npz", "-o", "scores.npy")
    np.testing.assert_allclose(np.load("scores.npy"), expected.transform(rows), atol=1e-12)
    assert "positive total" in refusal("pca", "X.npz", "--normalize", "many")
    assert "no column named 'hvg'" in refusal("pca", "X.npz", "--select", "hvg")


def test_weights_may_be_given_for_the_selected_columns_alone():
    pca = es.PCA(2, prepare=es.Prepare(select=[7, 2, 4], feature_weights=[3, 1, 2])).fit(X)
    assert_same_pca(pca, X[:, [7, 2, 4]] * [3, 1, 2])


def test_columns_are_selected_by_name_in_any_letter_case():
    frame = pytest.importorskip("pandas").DataFrame(X, columns=list("abcdeFGg"))
    for select, numbers in [(["f", "a", "g"], [5, 0, 7]), ("b", [1]), ("B", [1])]:
        pca = es.PCA(1, prepare=es.Prepare(select=select)).fit(frame)
        assert pca.features_used_.tolist() == numbers
    with pytest.raises(es.InputError, match=r"no column named 'z'. Its columns are 'a'"):
        es.PCA(prepare=es.Prepare(select="z")).fit(frame)


def test_masks_and_weights_may_have_the_axes_of_a_row():
    images, mask = X.reshape(-1, 2, 4), (np.arange(8) > 2).reshape(2, 4)
    pca = es.PCA(2, prepare=es.Prepare(select=mask, feature_weights=[[2], [3]])).fit(images)
    assert_same_pca(pca, X[:, 3:] * [2, 3, 3, 3, 3])
    for prepare in (es.Prepare(select=mask.T), es.Prepare(feature_weights=np.ones((4, 2)))):
        with pytest.raises(es.InputError, match=r"has the shape \(4, 2\)"):
            es.PCA(prepare=prepare).fit(images)


@forms
@pytest.mark.parametrize("scale", [1e-200, 1.2e154])
def test_unit_length_does_not_depend_on_the_scale(form, scale):
    rows = np.tanh(normal(50, 6))
    assert_same_pca(es.PCA(2, prepare=es.Prepare("l2")).fit(form(rows * scale)), normalize(rows))


@forms
@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (es.Prepare(log1p=True, select=[6, 3]), "row 40, column 3 is -90, which has no log1p"),
        (es.Prepare(1e4), "row 40 sums to -.*cannot be scaled"),
    ],
)
def test_a_row_that_is_not_counts_is_named_even_after_dropped_ones(form, prepare, message):
    rows = X.copy()
    rows[40, 3], rows[7, 6] = -90, np.nan
    with pytest.raises(es.InputError, match=message):
        es.PCA(prepare=prepare, missing="drop").fit(form(rows))


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ({"normalize": 0}, "positive total"),
        ({"normalize": True}, "positive total"),
        ({"log1p": "no"}, "True or False"),
        ({"select": []}, "select must hold"),
        ({"select": [0.5]}, "select must hold"),
        ({"select": [8]}, "columns 0 to 7"),
        ({"select": [7, -1]}, "twice"),
        ({"select": [True] * 7}, "one flag for each"),
        ({"select": [False] * 8}, "keep some"),
        ({"select": ["a", "b"]}, "no column names"),
        ({"feature_weights": [1, 2]}, "there are 2 feature_weights"),
        ({"feature_weights": [np.nan] * 8}, "finite"),
        ({"feature_weights": np.ma.masked_less(WEIGHTS, 1)}, "finite"),
        ({"feature_weights": "coslat"}, "latitude"),
    ],
)
def test_steps_that_cannot_be_taken_are_refused(steps, message):
    with pytest.raises(es.InputError, match=message):
        es.PCA(prepare=es.Prepare(**steps)).fit(X)

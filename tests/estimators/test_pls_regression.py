import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.cross_decomposition import PLSRegression
from sklearn.metrics import r2_score

import eigenstream as es
from tests.support.commands import facts, refusal
from tests.support.reference import normal, outside_file

X = normal(200, 7) @ normal(7, 7, seed=1) + 5
Y = X[:, :3] @ normal(3, 3, seed=2) + normal(200, 3, seed=3)
SHARED = ["coef_", "intercept_", "x_weights_", "x_loadings_", "x_rotations_", "y_loadings_"]


def assert_as_scikit_learn(X, y, k, standardize):
    ours = es.PLSRegression(k, standardize=standardize).fit(X, y)
    theirs = PLSRegression(k, scale=standardize, tol=1e-24, max_iter=10_000).fit(X, y)
    pairs = [(getattr(ours, name), getattr(theirs, name)) for name in SHARED]
    pairs += [(ours.predict(X), theirs.predict(X))]
    pairs += zip(ours.transform(X, y), theirs.transform(X, y), strict=True)
    for found, expected in pairs:
        assert found.shape == expected.shape
        assert_allclose(found, expected, rtol=0, atol=1e-8 * np.abs(expected).max())
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y), abs=1e-10)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("y", [Y, Y[:, 0], Y[:, :1]], ids=["several", "flat", "column"])
def test_it_equals_scikit_learns(y, standardize):
    assert_as_scikit_learn(X, y, 4, standardize)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("targets", ["Brix", ["Brix", "Firmness"]])
def test_it_equals_scikit_learns_on_spectra_of_plums(targets, standardize):
    table = pd.read_csv(outside_file("plums_nir.csv"), index_col=0)
    assert_as_scikit_learn(table.to_numpy()[:, 2:], table[targets].to_numpy(), 10, standardize)


def test_all_the_components_give_least_squares_whatever_the_units():
    rows = X * np.logspace(-2, 2, 7)
    model = es.PLSRegression(7).fit(rows, Y)
    expected = np.linalg.lstsq(rows - rows.mean(axis=0), Y, rcond=None)[0]
    assert_allclose(model.coef_.T, expected, rtol=1e-6)
    explained = r2_score(Y, model.predict(rows), multioutput="variance_weighted")
    assert model.y_variance_ratio_.sum() == pytest.approx(explained)


def test_components_past_the_rank_are_zeros():
    rows = X[:, [0, 1, 0, 1]]
    with pytest.warns(es.EigenstreamWarning, match="last 2 column"):
        model = es.PLSRegression(4).fit(rows, Y)
    assert not model.transform(rows)[:, 2:].any()
    assert_allclose(model.predict(rows), es.PLSRegression(2).fit(X[:, :2], Y).predict(X[:, :2]))
    with pytest.raises(es.InputError, match="X has 4 feature"):
        es.PLSRegression(5).fit(rows, Y)


@pytest.mark.parametrize(
    "form", [scipy.sparse.csr_array, lambda X: da.from_array(X, 30), lambda X: iter(np.split(X, 4))]
)
def test_the_score_is_r2_on_any_source(form):
    model, weights = es.PLSRegression().fit(X[:50], Y[:50]), np.arange(200) % 3
    expected = r2_score(Y, model.predict(X), sample_weight=weights)
    assert model.score(form(X), Y, weights) == pytest.approx(expected)


def test_a_target_that_was_never_seen_keeps_its_place():
    y = np.where([False, True, False], np.nan, Y)
    with pytest.warns(es.EigenstreamWarning, match="missing in every row"):
        predicted = es.PLSRegression().fit(X, y).predict(X)
    assert np.isnan(predicted[:, 1]).all()
    assert_allclose(predicted[:, ::2], es.PLSRegression().fit(X, Y[:, ::2]).predict(X))


def test_the_commands_fit_predict_score_and_export():
    pd.DataFrame(X, columns=list("abcdefg")).assign(sugar=Y[:, 0]).to_csv("t.csv", index=False)
    fitted = facts("pls", "t.csv", "--y", "sugar", "--regression", "-k", 3, "-o", "m.npz")
    assert (fitted["estimator"], fitted["n_features_in"]) == ("PLSRegression", 7)
    theirs = PLSRegression(3, scale=False).fit(X, Y[:, 0])
    facts("predict", "m.npz", "t.csv", "-o", "p.csv")
    assert_allclose(pd.read_csv("p.csv")["sugar"], theirs.predict(X))
    r2 = facts("score", "m.npz", "t.csv", "--y", "sugar")["r2"]
    assert r2 == pytest.approx(theirs.score(X, Y[:, 0]))
    assert facts("export", "m.npz", "-o", "m.onnx")["n_components"] == 3
    W, b = es.load("m.npz").affine()
    assert_allclose(X @ W + b, theirs.transform(X), atol=1e-9)
    assert "Add --y" in refusal("score", "m.npz", "t.csv")
    assert "Leave out --proba" in refusal("predict", "m.npz", "t.csv", "-o", "q.csv", "--proba")

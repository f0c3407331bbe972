import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from dask import array as da
from scipy.linalg import subspace_angles
from sklearn.cross_decomposition import PLSSVD
from sklearn.utils.estimator_checks import parametrize_with_checks

import eigenstream as es
from tests.support.reference import assert_same_up_to_sign, normal


@pytest.fixture
def sides():
    shared = normal(400, 3)
    return (
        shared @ normal(3, 7, seed=1) + normal(400, 7, seed=2),
        shared @ normal(3, 4, seed=3) + normal(400, 4, seed=4),
    )


def cosines(X, Y):
    return np.cos(subspace_angles(X - X.mean(axis=0), Y - Y.mean(axis=0)))[::-1]


@pytest.mark.filterwarnings("ignore::eigenstream.EigenstreamWarning")
@parametrize_with_checks([es.CCA(1), es.PLSSVD(1), es.PLSRegression(1)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_correlations_are_the_cosines_of_the_principal_angles(sides):
    X, Y = sides
    model = es.CCA(4)
    a, b = model.fit_transform(X, Y)
    np.testing.assert_allclose(model.correlations_, cosines(X, Y), atol=1e-12)
    expected = np.eye(8) + sum(np.diag(model.correlations_, k) for k in (4, -4))
    np.testing.assert_allclose(np.cov(a.T, b.T), expected, atol=1e-12)
    np.testing.assert_allclose(a, (X - X.mean(axis=0)) @ model.x_weights_, atol=1e-12)
    np.testing.assert_allclose(b, (Y - model.y_mean_) @ model.y_weights_, atol=1e-12)


@pytest.mark.parametrize("standardize", [False, True])
def test_pls_equals_scikit_learns(sides, standardize):
    X, Y = sides
    model = es.PLSSVD(3, standardize=standardize).fit(X, Y)
    expected = PLSSVD(3, scale=standardize).fit(X, Y)
    np.testing.assert_allclose(model.x_weights_, expected.x_weights_, atol=1e-12)
    np.testing.assert_allclose(model.y_weights_, expected.y_weights_, atol=1e-12)
    np.testing.assert_allclose(model.transform(X, Y), expected.transform(X, Y), atol=1e-11)
    values = np.linalg.svdvals((np.corrcoef if standardize else np.cov)(X.T, Y.T)[:7, 7:])
    np.testing.assert_allclose(model.singular_values_, values[:3])
    np.testing.assert_allclose(model.squared_covariance_fraction_, values[:3] ** 2 / sum(values**2))


def test_cca_is_safe_at_low_rank_and_in_any_units(sides):
    X, Y = sides
    wider = np.column_stack([X * 10.0 ** np.arange(-9, 12, 3), X[:, 0] - X[:, 1], np.ones(400)])
    repeated = np.hstack([Y, Y])
    np.testing.assert_allclose(es.CCA(4).fit(wider, repeated).correlations_, cosines(X, Y), 1e-10)
    with pytest.warns(es.EigenstreamWarning, match="span only 4"):
        model = es.CCA(5).fit(wider, repeated)
    assert model.correlations_[4] == 0 and not model.transform(wider)[:, 4].any()


@pytest.mark.parametrize("shrinkage", [0.3, "auto"])
def test_too_few_rows_are_warned_of_and_shrinkage_mends_it(shrinkage):
    X, Y = normal(20, 15), normal(20, 10, seed=1)
    with pytest.warns(es.EigenstreamWarning, match=r"6 correlation\(s\) are 1"):
        np.testing.assert_allclose(es.CCA(6).fit(X, Y).correlations_, 1)
    model = es.CCA(2, shrinkage=shrinkage)
    a, b = model.fit_transform(X, Y)
    np.testing.assert_allclose(model.correlations_, np.diag(np.corrcoef(a.T, b.T), 2))
    assert model.correlations_.max() < 0.99


def test_shrinkage_solves_the_ridge_problem(sides):
    X, Y = sides
    C = np.cov(X.T, Y.T)
    xx, yy = (0.6 * B + 0.4 * B.trace() / len(B) * np.eye(len(B)) for B in (C[:7, :7], C[7:, 7:]))
    _, vectors = scipy.linalg.eigh(C[:7, 7:] @ np.linalg.solve(yy, C[7:, :7]), xx)
    expected = vectors[:, :-3:-1] / (X @ vectors[:, :-3:-1]).std(axis=0, ddof=1)
    assert_same_up_to_sign(es.CCA(2, shrinkage=0.4).fit(X, Y).x_weights_, expected)


FORMS = {
    "array": lambda name, A: A,
    "sparse": lambda name, A: scipy.sparse.csr_array(A),
    "dask": lambda name, A: da.from_array(A, (70 + len(A.T), 3)),
    "zarr": lambda name, A: zarr.create_array(f"{name}.zarr", data=A, chunks=(37, 2)),
    "csv": lambda name, A: (
        pd.DataFrame(A).add_prefix(name).to_csv(f"{name}.csv", index=False) or f"{name}.csv"
    ),
}


@pytest.mark.parametrize(("first", "second"), [*zip(FORMS, np.roll([*FORMS], 1), strict=True)])
def test_any_two_formats_pair_up_and_a_gap_on_one_side_leaves_both(sides, first, second):
    X, Y = (side.copy() for side in sides)
    X[[0, 50], 1] = Y[[50, 51, 399], 2] = np.nan
    whole = np.isfinite(np.hstack([X, Y])).all(axis=1)
    a, b = FORMS[first]("x", X), FORMS[second]("y", Y)
    with pytest.warns(es.EigenstreamWarning) as caught:
        model = es.CCA(4, missing="drop").fit(a, b)
    assert "4 of 400 rows" in str(caught[-1].message)
    np.testing.assert_allclose(model.correlations_, cosines(X[whole], Y[whole]), atol=1e-12)
    scores = np.asarray(model.transform(a, b)[1])
    np.testing.assert_allclose(scores, (Y - model.y_mean_) @ model.y_weights_, atol=1e-12)


def test_a_gap_is_located_on_its_own_side_or_filled_with_its_mean(sides):
    X, Y = sides
    Y[7, 2] = np.nan
    with pytest.raises(es.InputError, match="y: row 7, column 2 is NaN"):
        es.CCA().fit(X, Y)
    filled = np.where(np.isnan(Y), np.nanmean(Y, axis=0), Y)
    np.testing.assert_allclose(
        es.CCA(4, missing="mean").fit(X, Y).correlations_, cosines(X, filled)
    )


def test_each_side_has_its_own_steps_and_empty_columns(sides):
    X, Y = np.abs(sides[0]), sides[1]
    land = np.column_stack([Y, np.full(400, np.nan)])
    steps = {"prepare": es.Prepare(10, True, [0, 2, 5]), "prepare_y": es.Prepare("l2")}
    expected = cosines(
        np.log1p(10 * X / X.sum(axis=1, keepdims=True))[:, [0, 2, 5]],
        Y / np.linalg.norm(Y, axis=1, keepdims=True),
    )
    with pytest.warns(es.EigenstreamWarning, match="1 of 5 columns are missing"):
        model = es.CCA(3, **steps).fit(X, land)
    np.testing.assert_allclose(model.correlations_, expected)
    with pytest.raises(es.InputError, match="different settings"):
        model.set_params(prepare_y=None).partial_fit(X, land)


def test_y_may_be_one_column_or_a_name_and_follows_the_chosen_rows(sides):
    X, Y = sides
    pd.DataFrame(X).add_prefix("x").assign(target=Y[:, 0]).to_csv("table.csv", index=False)
    expected = cosines(X, Y[:, :1])
    np.testing.assert_allclose(es.CCA(1).fit(X, Y[:, 0]).correlations_, expected)
    np.testing.assert_allclose(es.CCA(1).fit("table.csv", "target").correlations_, expected)
    with h5py.File("both.h5", "w") as file:
        file["X"], file["Y"] = X, Y
    for y in ("Y", "both.h5/Y"):
        model = es.CCA(4).fit(es.open("both.h5/X", rows=slice(100, 300)), y)
        np.testing.assert_allclose(model.correlations_, cosines(X[100:300], Y[100:300]))


def test_iterators_pair_up_in_every_form(sides):
    X, Y = sides
    xs, ys = np.split(X, [0, 90, 91]), np.split(Y, [0, 90, 91])
    for a, b in ((zip(xs, ys, strict=True), None), (iter(xs), iter(ys)), (iter(xs), Y)):
        model = es.CCA(4).fit(a, b)
        np.testing.assert_allclose(model.correlations_, cosines(X, Y))
    for batches, whole in zip(model.transform(iter(xs), Y), model.transform(X, Y), strict=True):
        np.testing.assert_allclose(np.vstack(list(batches)), whole, atol=1e-12)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda X, Y: (X, Y[1:]), "400 rows and y has 399"),
        (lambda X, Y: (iter([X]), np.vstack([Y, Y])), "longer than X"),
        (lambda X, Y: (iter([X, X]), Y), "400 rows and y has 0"),
        (lambda X, Y: (iter([X, X]), iter([Y])), "numbers of batches"),
        (lambda X, Y: (X, iter([Y])), "y is an iterator"),
        (lambda X, Y: (X,), "requires y"),
        (lambda X, Y: (X, np.full(400, "a")), "real numbers"),
        (lambda X, Y: (X, Y[:, :1]), "at most 1"),
    ],
)
def test_sides_that_do_not_match_are_refused(sides, arguments, message):
    with pytest.raises(es.InputError, match=message):
        es.PLSSVD().fit(*arguments(*sides))


def test_ids_in_another_order_are_refused(sides):
    X, Y = (pd.DataFrame(side, index=[f"cell{i}" for i in range(400)]) for side in sides)
    np.testing.assert_allclose(es.CCA(4).fit(X, Y).correlations_, cosines(*sides))
    with pytest.raises(es.InputError, match="order"):
        es.CCA().fit(X, Y[::-1])


def test_each_side_learns_its_steps_which_other_models_can_share(sides):
    X, Y = sides
    group = np.arange(400) % 3
    table = pd.DataFrame(Y + 5 * group[:, None]).add_prefix("y").assign(group=group.astype(str))
    steps = es.Prepare(most_variable=4, scale="std"), es.Prepare(regress_out=["group"])
    model = es.PLSSVD(prepare=steps[0], prepare_y=steps[1]).fit(scipy.sparse.csr_array(X), table)
    kept = X[:, np.sort(np.argsort(-X.var(axis=0))[:4])]
    residuals = Y - np.array([Y[group == g].mean(axis=0) for g in range(3)])[group]
    expected = PLSSVD(scale=False).fit_transform(kept / kept.std(axis=0, ddof=1), residuals)
    np.testing.assert_allclose(model.transform(X, table), expected, atol=1e-10)
    twin = es.PLSSVD(prepare=model.prepare_, prepare_y=model.prepare_y_).partial_fit(X, table)
    np.testing.assert_allclose(model.merge(twin).transform(X, table), expected, atol=1e-10)
    for first in (lambda m: m.partial_fit(X, table), lambda m: m.fit(iter([(X, table)]))):
        with pytest.raises(es.InputError, match="learned in passes"):
            first(es.PLSSVD(prepare_y=steps[1]))

"""Rows with gaps under a fitted PCA: `missing="project"` and `impute`."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import scipy.stats
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import eigenstream as es
from tests.support.commands import command, refusal
from tests.support.gaps import hidden, low_rank
from tests.support.genotypes import genotypes, save_bed

pytestmark = pytest.mark.usefixtures("one_blas_thread")

X = low_rank(300, 12, 3, noise=0.5) + 50
GAPPY = hidden(X[:40], 0.25)
GAPPY[:4] = X[:4]


def conditional_mean(row, mean, covariance):
    there, row = ~np.isnan(row), row.copy()
    solved = np.linalg.solve(covariance[np.ix_(there, there)], (row - mean)[there])
    row[~there] = mean[~there] + covariance[np.ix_(~there, there)] @ solved
    return row


@pytest.mark.parametrize("form", [np.array, sp.csr_array, np.ma.masked_invalid, np.asfortranarray])
@pytest.mark.parametrize(
    "options", [{}, {"standardize": True, "whiten": True, "rotation": "varimax"}]
)
def test_scores_are_those_of_least_squares_on_the_values_that_are_there(form, options):
    pca = es.PCA(3, **options).fit(X)
    scale = 1 if pca.scale_ is None else pca.scale_
    expected = [
        np.linalg.lstsq(pca.components_.T[~np.isnan(row)], row[~np.isnan(row)], None)[0]
        for row in (GAPPY - pca.mean_) / scale
    ]
    expected /= np.sqrt(pca.explained_variance_) if options else np.ones(3)
    # The ridge that keeps a nearly singular row in bounds leaves this much in the others.
    assert_allclose(pca.transform(form(GAPPY), missing="project"), expected, atol=1e-3)


@pytest.mark.parametrize(
    "name", ["transform", "mahalanobis", "reconstruction_error", "score_samples"]
)
@pytest.mark.parametrize("k", [3, 12])
def test_a_complete_row_gets_exactly_its_usual_result_and_an_empty_one_nan(name, k):
    method, rows = getattr(es.PCA(k).fit(X), name), GAPPY.copy()
    rows[-1] = np.nan
    found = method(rows, missing="project")
    assert_array_equal(found[:4], method(X[:40])[:4])
    assert np.isnan(found[-1]).all() and np.isfinite(found[:-1]).all()


@pytest.mark.parametrize(("d", "k"), [(12, 3), (12, 12), (60, 45)])
@pytest.mark.parametrize("standardize", [False, True])
def test_imputed_values_and_likelihoods_are_those_of_the_models_gaussian(d, k, standardize):
    whole = low_rank(300, d, 3, noise=0.5)
    pca = es.PCA(k, standardize=standardize).fit(whole)
    mean, covariance = pca.mean_, pca.get_covariance()
    for rows in (
        hidden(whole[:9], np.linspace(0, 0.8, 9)[:, None]),
        np.where(np.arange(d) % 3, whole[:3], np.nan),
    ):
        found, there = pca.impute(rows), ~np.isnan(rows)
        assert_array_equal(found[there], rows[there])
        assert_allclose(found, [conditional_mean(row, mean, covariance) for row in rows], atol=1e-6)
        densities = [
            scipy.stats.multivariate_normal.logpdf(row[at], mean[at], covariance[np.ix_(at, at)])
            for row, at in zip(rows, there, strict=True)
        ]
        assert_allclose(pca.score_samples(rows, missing="project"), densities, rtol=1e-9)
    assert_allclose(pca.impute(np.full((1, d), np.nan)), [mean])


def test_with_four_fifths_missing_scores_are_not_drawn_towards_zero():
    whole = low_rank(3000, 200, 4, noise=2)
    pca = es.PCA(4).fit(whole)
    true, found = pca.transform(whole), pca.transform(hidden(whole, 0.8), missing="project")
    assert_allclose((true * found).sum(axis=0) / (true**2).sum(axis=0), 1, rtol=0.03)


@pytest.mark.parametrize("name", ["mahalanobis", "reconstruction_error"])
@pytest.mark.parametrize("share", [0.05, 0.6, np.eye(20)[3]], ids=["few", "most", "one dead"])
def test_an_alarm_keeps_its_rate(name, share):
    earlier, later = np.split(low_rank(12000, 20, 3, noise=0.3), 2)
    distance = getattr(es.PCA(3).fit(earlier), name)
    found = distance(hidden(later, share), missing="project")
    assert (found > np.quantile(distance(earlier), 0.99)).mean() < 0.02
    assert np.nanmean(found) == pytest.approx(distance(later).mean(), rel=0.06)


def test_a_score_that_the_values_say_nothing_of_stays_in_its_usual_range():
    whole = low_rank(300, 6, 1, noise=0.1) * [0, 1, 1, 1, 1, 1]
    whole[:, 0] = 30 * np.cos(np.arange(300))
    pca = es.PCA(2).fit(whole)
    found = pca.transform(hidden(whole, np.eye(6)[0] + 0.02), missing="project")
    assert found[:, 0].std() < whole[:, 0].std()
    assert np.corrcoef(found[:, 1], pca.transform(whole)[:, 1])[0, 1] > 0.99


def test_a_column_that_the_data_lacks_is_missing_in_every_row():
    frame = pd.DataFrame(X, columns=list("abcdefghijkl"))
    pca, query = es.PCA(3).fit(frame), frame.drop(columns=["b", "k"]).iloc[:, ::-1]
    gappy = frame.assign(b=np.nan, k=np.nan)
    expected = pca.transform(gappy, missing="project")
    assert_allclose(pca.transform(query, missing="project"), expected)
    with pytest.raises(es.InputError, match="lacks 2 of the 12"):
        pca.transform(query)
    pca.save("pca.npz")
    query.to_csv("query.csv", index=False)
    command("transform", "pca.npz", "query.csv", "--missing", "project", "-o", "scores.npy")
    assert_allclose(np.load("scores.npy"), expected)
    command("transform", "pca.npz", "query.csv", "--impute", "-o", "filled.csv")
    pd.testing.assert_frame_equal(
        pd.read_csv("filled.csv"), pd.DataFrame(pca.impute(gappy), columns=frame.columns)
    )


def test_a_panel_places_samples_that_lack_some_variants():
    pytest.importorskip("bed_reader")
    calls = genotypes(30, 400)[0]
    pca = es.PCA(2, prepare=es.Prepare(scale="binomial")).fit(save_bed("panel.bed", calls))
    found = np.asarray(pca.transform(save_bed("query.bed", calls[:, :150]), missing="project"))
    assert_allclose(found, pca.transform(hidden(calls, np.arange(400) >= 150), missing="project"))


def test_cells_that_lack_some_genes_keep_their_totals_and_their_places():
    anndata = pytest.importorskip("anndata")
    rng = np.random.default_rng(0)
    rates = rng.gamma(2, 10, 200) * rng.lognormal(0, 0.4, (3, 200))
    cells = anndata.AnnData(sp.csr_matrix(rng.poisson(rates[np.arange(150) % 3])))
    cells.var_names = [f"gene{j}" for j in range(200)]
    pca = es.PCA(2, prepare=es.Prepare(1e4, log1p=True, most_variable=100, scale="std")).fit(cells)
    query, true = cells[:, :140].copy(), pca.transform(cells)
    assert np.abs(pca.transform(query, missing="project") - true).mean() < 0.15 * true.std()
    filled, counts, used = pca.impute(query), cells.X.toarray(), pca.features_used_
    assert_array_equal(filled[:, :140], counts[:, :140])
    assert filled[:, used[used >= 140]].sum() == pytest.approx(
        counts[:, used[used >= 140]].sum(), rel=0.05
    )
    assert np.isnan(np.delete(filled, used, axis=1)[:, -1]).all()


def test_a_gap_is_refused_where_its_share_of_a_total_is_not_known():
    pca = es.PCA(2, prepare=es.Prepare(normalize=1)).fit(X)
    with pytest.raises(es.InputError, match=r"row 4, column \d+ is missing.*total"):
        pca.transform(GAPPY, missing="project")


def test_impute_undoes_the_steps_and_keeps_the_axes():
    time = xr.date_range("2001-01-01", periods=300, freq="MS")
    seasons = 9 * np.cos(np.arange(300) * np.pi / 6)[:, None]
    values = (low_rank(300, 12, 2, noise=0) + seasons + 280).reshape(300, 3, 4)
    coords = {"time": time, "lat": [0.0, 30, 60], "lon": np.arange(4.0)}
    field = xr.DataArray(values, coords, name="sst")
    steps = es.Prepare(regress_out="time.month", scale="std", feature_weights="coslat")
    pca, cloudy = es.PCA(2, prepare=steps).fit(field), field.copy(data=hidden(values, 0.2))
    for given in cloudy, cloudy.chunk(time=100):
        xr.testing.assert_allclose(pca.impute(given), field, atol=1e-5, rtol=0)


def test_impute_is_lazy_and_keeps_the_shape_and_type():
    images = hidden(X, 0.2).reshape(300, 3, 4).astype(np.float32)
    np.save("images.npy", images)
    pca = es.PCA(3).fit(X.reshape(300, 3, 4))
    es.write(lazy := pca.impute("images.npy"), "filled.npy")
    assert hasattr(lazy, "dask") and (lazy.shape, lazy.dtype) == (images.shape, images.dtype)
    assert_allclose(np.load("filled.npy"), pca.impute(images), rtol=1e-6)
    assert_allclose(next(pca.impute(iter([images[:9]]))), pca.impute(images)[:9], rtol=1e-6)


def test_impute_leaves_the_columns_that_are_not_selected_as_they_are():
    zarr.create_array("X.zarr", data=GAPPY, chunks=(40, 2), fill_value=1.0)
    filled = es.PCA(2, prepare=es.Prepare(select=[0, 1, 2, 3])).fit(X).impute("X.zarr").compute()
    assert_array_equal(filled[:, 4:], GAPPY[:, 4:])
    assert np.isfinite(filled[:, :4]).all()


def test_only_a_pca_takes_another_rule():
    es.LDA().fit(X, np.arange(300) % 2).save("lda.npz")
    np.save("X.npy", X)
    for flags in ["--impute"], ["--missing", "project"]:
        assert "LDA" in refusal("transform", "lda.npz", "X.npy", *flags, "-o", "out.npy")
    with pytest.raises(es.InputError, match="project"):
        es.PCA(2).fit(X).transform(X, missing="mean")


def test_a_refusal_says_how_much_is_missing_and_what_suits_that():
    rows = X.copy()
    rows[7, :3] = np.nan
    with pytest.raises(es.InputError, match=r'NaN. Pass missing="drop".* 0.083% .* 1 of 300 rows'):
        es.PCA().fit(rows)
    rows[::2, 5] = np.nan
    with pytest.raises(es.InputError, match=r'NaN. Pass missing="em".* 4.2% .* 151 of 300 rows'):
        es.PCA().fit(sp.csr_array(rows))

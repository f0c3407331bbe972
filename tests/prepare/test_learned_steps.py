"""The steps that learn, against the same steps taken by hand on the whole matrix."""

import pickle
from dataclasses import replace

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone

import eigenstream as es
from eigenstream.prepare.learned import ColumnFit
from tests.support.cells import counts
from tests.support.commands import facts, refusal
from tests.support.reference import assert_same_lda, normal, reference_pca

N = 240
X = counts(N, 12, 0.4).toarray().astype(np.float64)
X[5] = 0
OBS = pd.DataFrame(
    {
        "batch": pd.Categorical(np.arange(N) // 80),
        "donor": np.array(["p", "q"])[np.arange(N) % 2],
        "age": 50 + 10 * normal(N),
        "kind": np.arange(N) % 3,
    },
    index=[f"c{i}" for i in range(N)],
)
STEPS = es.Prepare(
    "median", True, most_variable=8, regress_out=["batch", "total_counts"], scale="std", clip=2
)


def cells(rows=slice(None), form=sp.csr_matrix, X=X, obs=OBS):
    var = pd.DataFrame(index=[f"g{j}" for j in range(X.shape[1])])
    return anndata.AnnData(form(X[rows]), obs.iloc[rows].copy(), var)


def stored(adata, path="cells.h5ad"):
    adata.write_h5ad(path)
    return path


def by_hand(steps, X=X, obs=OBS, learn=slice(None)):
    """Return all the rows, prepared with what the rows `learn` teach."""
    totals = X.sum(axis=1)
    if total := steps.normalize:
        total = np.median(totals[learn][totals[learn] > 0]) if total == "median" else total
        X = X * (total / np.where(totals, totals, 1))[:, None]
    X = np.log1p(X) if steps.log1p else X
    kept = np.arange(X.shape[1]) if steps.select is None else steps.select
    if steps.most_variable:
        kept = kept[np.sort(np.argsort(-X[learn][:, kept].var(axis=0))[: steps.most_variable])]
    X = X[:, kept]
    if steps.regress_out:
        terms = pd.get_dummies(obs.assign(total_counts=totals)[list(steps.regress_out)])
        design = np.c_[terms.to_numpy(float), np.ones(len(X))]
        X = X - design @ np.linalg.lstsq(design[learn], X[learn])[0]
    if steps.scale:
        X = (X - X[learn].mean(axis=0)) / X[learn].std(axis=0, ddof=1)
    X = X if steps.clip is None else X.clip(-steps.clip, steps.clip)
    return X if steps.feature_weights is None else X * steps.feature_weights[kept]


def assert_fits(pca, rows, expected, tolerance=1e-10):
    reference = reference_pca(expected, pca.n_components_)
    np.testing.assert_allclose(pca.explained_variance_, reference.explained_variance_, tolerance)
    scores = reference.transform(expected)
    limit = 100 * tolerance * np.abs(scores).max()
    np.testing.assert_allclose(pca.transform(rows), scores, rtol=0, atol=limit)


@settings(max_examples=60)
@given(
    st.builds(
        es.Prepare,
        st.sampled_from([None, "median", 100]),
        st.booleans(),
        st.sampled_from([None, [9, 0, 3, 4, 11, 7, 6]]),
        st.sampled_from([None, np.linspace(0.5, 2, 12)]),
        most_variable=st.sampled_from([None, 5, 99]),
        regress_out=st.sampled_from([None, ["total_counts"], ["donor", "age", "batch"]]),
        scale=st.sampled_from([None, "std"]),
        clip=st.sampled_from([None, 0.7, 3]),
    ),
    st.sampled_from([np.array, sp.csr_matrix]),
    st.sampled_from(["covariance", "gram"]),
)
def test_any_steps_give_the_fit_of_rows_prepared_by_hand(steps, form, solver):
    adata = cells(form=form)
    assert_fits(es.PCA(2, prepare=steps, solver=solver).fit(adata), adata, by_hand(steps))
    np.testing.assert_array_equal(sp.csr_array(adata.X).toarray(), X)


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov", "sketch"])
def test_every_solver_learns_the_steps_from_a_file(solver):
    path = stored(cells())
    assert_fits(es.PCA(3, prepare=STEPS, solver=solver).fit(path), path, by_hand(STEPS), 1e-6)


@pytest.mark.parametrize(
    "model",
    [
        es.LDA(),
        es.QDA(),
        es.TICA(2),
        es.CCA(2),
        es.PLSSVD(2),
        es.KernelPCA(2, n_landmarks=50, random_state=0),
        es.KernelLDA(n_landmarks=50, random_state=0),
        es.Isomap(2, n_landmarks=N, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_every_estimator_learns_the_steps_and_saves_them(model):
    path, rows = stored(cells()), by_hand(STEPS)
    y = normal(N, 3) if hasattr(model, "prepare_y") else OBS["kind"].to_numpy()
    clone(model).set_params(prepare=STEPS).fit(path, y).save("model.npz")
    method = "transform" if hasattr(model, "transform") else "predict_proba"
    expected = getattr(clone(model).fit(rows, y), method)(rows)
    for same in (es.load("model.npz"), pickle.loads(pickle.dumps(es.load("model.npz")))):
        np.testing.assert_allclose(getattr(same, method)(path), expected, atol=1e-6)


def test_accumulate_learns_the_steps_and_a_model_takes_them_from_it():
    moments = es.accumulate(stored(cells()), "kind", prepare=STEPS)
    assert_same_lda(es.LDA(prepare=STEPS).fit_moments(moments), by_hand(STEPS), OBS.kind, cells())
    with pytest.raises(es.InputError, match="different settings"):
        es.PCA(prepare=replace(STEPS, clip=3)).fit_moments(moments)


def test_a_cluster_learns_the_same_steps(client):
    path = stored(cells())
    assert_fits(es.PCA(3, prepare=STEPS).fit(path), path, by_hand(STEPS))


def test_a_fit_that_is_stopped_goes_on_after_the_passes_that_it_finished(monkeypatch):
    from eigenstream.moments.accumulator import SumsAccumulator
    from eigenstream.prepare.step_statistics import StepStatisticsAccumulator

    path = stored(cells())
    with es.options(checkpoint="progress"):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(SumsAccumulator, "add", lambda *_: 1 / 0)
            es.PCA(3, prepare=STEPS).fit(path)
        monkeypatch.setattr(StepStatisticsAccumulator, "add", lambda *_: 1 / 0)
        pca = es.PCA(3, prepare=STEPS).fit(path)
    assert_fits(pca, path, by_hand(STEPS))


@pytest.mark.parametrize(
    ("steps", "passes"),
    [
        (es.Prepare(1e4, True, clip=3), 1),
        (es.Prepare("median", True), 2),
        (replace(STEPS, normalize=1e4), 2),
        (replace(STEPS, normalize=1e4, variability="dispersion"), 2),
        (replace(STEPS, log1p=False), 2),
        (STEPS, 3),
        (replace(STEPS, variability="dispersion"), 3),
    ],
)
def test_learning_takes_as_few_passes_as_will_do(steps, passes):
    pca = es.PCA(2, prepare=steps).fit(cells())
    assert pca.n_passes_ == es.LDA(prepare=steps).fit(cells(), "kind").n_passes_ == passes
    assert es.PCA(2, prepare=pca.prepare_).fit(cells()).n_passes_ == 1


def test_learned_steps_stay_fixed_in_partial_fit_merge_and_a_stream():
    even, odd = slice(0, None, 2), slice(1, None, 2)
    first = es.PCA(3, prepare=STEPS).fit(cells(even))
    first.save("first.npz")
    shared, path = es.PCA(3, prepare=first.prepare_), stored(cells(odd))
    for whole in (
        es.load("first.npz").partial_fit(cells(odd)),
        es.load("first.npz").partial_fit(path),
        first.merge(clone(shared).fit(path)),
        clone(shared).partial_fit(path).merge(first),
        clone(shared).fit(iter([cells(even), cells(odd)])),
    ):
        assert_fits(whole, cells(), by_hand(STEPS, learn=even))
    with pytest.raises(es.InputError, match=r"learned from different rows.*prepare_"):
        first.merge(es.PCA(3, prepare=STEPS).fit(path))
    with pytest.raises(es.InputError, match="cannot be changed"):
        replace(first.prepare_, clip=5)


@pytest.mark.parametrize(
    "model", [es.PCA(2), es.PCA(2, solver="sketch"), es.LDA(), es.KernelPCA(2), es.TICA()]
)
def test_an_iterator_and_a_first_partial_fit_refuse_steps_that_are_not_learned(model):
    model = clone(model).set_params(prepare=es.Prepare(scale="std"))
    with pytest.raises(es.InputError, match=r"partial_fit.*prepare_"):
        model.partial_fit(X, OBS.kind.to_numpy())
    with pytest.raises(es.InputError, match="iterator"):
        model.fit(iter([X]), OBS.kind.to_numpy())


def test_weights_count_as_repeated_rows_in_every_step():
    times = np.arange(N) % 4
    repeated = np.repeat(np.arange(N), times)
    pca = es.PCA(3, prepare=STEPS).fit(cells(), sample_weight=times)
    obs = OBS.iloc[repeated].set_axis([f"r{i}" for i in range(len(repeated))])
    assert_fits(pca, cells(X=X[repeated], obs=obs), by_hand(STEPS, X[repeated], obs))


def test_the_sums_and_scores_of_sparse_rows_are_found_without_filling_them(monkeypatch):
    monkeypatch.delattr(ColumnFit, "apply")
    assert_fits(es.PCA(3, prepare=STEPS).fit(cells()), cells(), by_hand(STEPS))


@pytest.mark.parametrize("column", [1e8 + normal(N, seed=1), 1e4 * OBS.age + normal(N, seed=1)])
def test_a_sparse_column_that_is_nearly_all_mean_or_fit_loses_no_digits(column):
    rows, steps = np.c_[X, column], es.Prepare(regress_out=["age"], scale="std")
    centred = np.c_[X, column - column.mean()]
    pca = es.PCA(3, prepare=steps).fit(cells(X=rows))
    assert_fits(pca, cells(X=rows), by_hand(steps, centred), 1e-8)


@pytest.mark.parametrize("form", [np.array, sp.csr_matrix])
def test_a_constant_column_is_scaled_to_zeros(form):
    rows = form(np.c_[X, np.zeros(N), np.full(N, 0.1)])
    pca = es.PCA(2, prepare=es.Prepare(scale="std")).fit(rows)
    np.testing.assert_allclose(pca.components_[:, -2:], 0, atol=1e-12)
    expected = np.linalg.eigvalsh(np.corrcoef(X.T))[:-3:-1]
    np.testing.assert_allclose(pca.explained_variance_, expected)


@pytest.mark.parametrize("kind", ["frame", "parquet", "csv", "files"])
def test_a_tables_covariates_are_not_among_its_columns(kind):
    steps = es.Prepare(regress_out=["age", "donor"], scale="std")
    table = pd.DataFrame(X, columns=list("abcdefghijkl"))
    table = table.assign(age=OBS.age.to_numpy(), donor=OBS.donor.to_numpy())
    table.to_parquet("all.parquet"), table.to_csv("all.csv", index=False)
    table[:99].to_csv("part1.csv", index=False), table[99:].to_csv("part2.csv", index=False)
    data = {"parquet": "all.parquet", "csv": "all.csv", "files": "part*.csv"}.get(kind, table)
    pca = es.PCA(3, prepare=steps).fit(data)
    assert_fits(pca, data, by_hand(steps))
    assert pca.partial_fit(data, sample_weight=2).n_samples_seen_ == 3 * N
    assert len(es.accumulate(data, prepare=steps).mean) == 12


def test_categories_that_are_numbers_are_levels_in_several_files_too():
    stored(cells(slice(100)), "a.h5ad"), stored(cells(slice(100, None)), "b.h5ad")
    assert_fits(es.PCA(3, prepare=STEPS).fit("*.h5ad"), "*.h5ad", by_hand(STEPS))


def test_a_stored_total_counts_is_used_in_place_of_the_row_total():
    adata = cells(obs=OBS.assign(total_counts=OBS.age))
    pca = es.PCA(3, prepare=es.Prepare(regress_out="total_counts")).fit(adata)
    assert_fits(pca, adata, by_hand(es.Prepare(regress_out="age")))


def test_an_unseen_level_and_an_absent_variable_are_named():
    pca = es.PCA(2, prepare=STEPS).fit(cells(slice(160)))
    for form in (np.array, sp.csr_matrix):
        with pytest.raises(es.InputError, match=r"row 160 has the level '2' of 'batch'"):
            pca.transform(cells(form=form))
    for call in (pca.transform, es.PCA(prepare=STEPS).fit):
        with pytest.raises(es.InputError, match="regress_out needs 'batch'"):
            call(X)


def test_a_row_that_lacks_a_covariate_is_refused_or_dropped():
    steps, obs = es.Prepare(regress_out="age"), OBS.assign(age=OBS.age.where(np.arange(N) > 2))
    with pytest.raises(es.InputError, match="row 0 has no 'age'"):
        es.PCA(prepare=steps).fit(cells(obs=obs))
    with pytest.warns(es.EigenstreamWarning, match="3 of 240 rows"):
        pca = es.PCA(2, prepare=steps, missing="drop").fit(cells(obs=obs))
    assert_fits(pca, cells(slice(3, None)), by_hand(steps, X[3:], OBS[3:]))
    assert np.isnan(pca.transform(cells(obs=obs))).any(axis=1).tolist() == obs.age.isna().tolist()


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
@pytest.mark.parametrize("kind", ["files", "array", "lazy"])
def test_dates_and_their_parts_are_read_in_any_calendar(calendar, kind):
    time = xr.date_range("2000-01-30", periods=N, freq="5D", calendar=calendar)
    field = xr.DataArray(X, {"time": time}, ("time", "x"), "v")
    field[:100].to_netcdf("a.nc"), field[100:].to_netcdf("b.nc")
    data = {"files": "*.nc", "array": field, "lazy": field.chunk(time=70)}[kind]
    obs = pd.DataFrame({"month": pd.Categorical(time.month), "days": 5.0 * np.arange(N)})
    pca = es.PCA(3, prepare=es.Prepare(regress_out=["time.month", "time"])).fit(data)
    assert_fits(pca, data, by_hand(es.Prepare(regress_out=["month", "days"]), obs=obs))


def test_genotypes_are_scaled_by_their_allele_frequencies():
    calls = np.random.default_rng(0).binomial(2, np.linspace(0, 0.9, 12), (N, 12)).astype(float)
    calls[::7, 3] = np.nan
    p = np.nanmean(calls, axis=0) / 2
    expected = np.nan_to_num(calls - 2 * p) / np.sqrt(np.where(p, p * (1 - p), 1))
    pca = es.PCA(3, prepare=es.Prepare(scale="binomial"), missing="mean").fit(calls)
    assert_fits(pca, calls, expected)
    assert pca.n_passes_ == 2
    with pytest.raises(es.InputError, match="genotypes from 0 to 2"):
        es.PCA(prepare=es.Prepare(scale="binomial")).fit(X)


def test_each_step_is_a_flag():
    flags = "--normalize median --log1p --most-variable 8 --regress-out batch,total_counts"
    flags = [*flags.split(), "--scale", "std", "--clip", "2"]
    facts("pca", stored(cells()), *flags, "-k", "3", "-o", "model.npz")
    assert_fits(es.load("model.npz"), cells(), by_hand(STEPS))
    assert "needs 'bach'" in refusal("pca", "cells.h5ad", "--regress-out", "bach")


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ({"most_variable": 0}, "from 1 up"),
        ({"most_variable": 2.5}, "from 1 up"),
        ({"variability": "dispersion"}, "Give that too"),
        ({"scale": "max"}, "scale"),
        ({"clip": -1}, "positive"),
        ({"regress_out": [OBS.age]}, "names of variables"),
        ({"regress_out": "age", "scale": "binomial"}, "frequency of each allele"),
        ({"regress_out": "obs_names"}, "a level for each row"),
    ],
)
def test_steps_that_cannot_be_learned_are_refused(steps, message):
    with pytest.raises(es.InputError, match=message):
        es.PCA(prepare=es.Prepare(**steps)).fit(cells())

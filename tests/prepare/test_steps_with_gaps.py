"""Steps learn from the values that are there."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import eigenstream as es
from tests.support.reference import assert_same_pca, normal

N = 240
MONTH = np.char.mod("m%d", np.arange(N) % 12)
SITE = np.char.mod("s%d", np.arange(N) // 100)
AGE = np.linspace(1e3, 1e3 + 20, N)
BESIDE = {"month": MONTH, "site": SITE, "age": AGE}
WHOLE = normal(N, 7) + 20 * np.cos(np.arange(N) * np.pi / 6)[:, None] + (AGE[:, None] - 1e3)
X = np.where(np.random.default_rng(1).random(WHOLE.shape) < 0.15, np.nan, WHOLE + 100)
X[:, 0] = WHOLE[:, 0]
X[MONTH == "m3", 2] = np.nan


def residuals(X, names, weights=None):
    """Return each column less its own least-squares fit, with NaN for the gaps."""
    frame = pd.DataFrame({name: BESIDE[name] for name in names})
    design = np.c_[np.ones(N), pd.get_dummies(frame).astype(float)]
    design[:, 1:] -= design[:, 1:].mean(axis=0)
    roots, left = np.sqrt(np.ones(N) if weights is None else weights), X - np.nanmean(X, axis=0)
    for column in left.T:
        at = ~np.isnan(column)
        column -= (
            design @ np.linalg.lstsq(design[at] * roots[at, None], (column * roots)[at], 1e-12)[0]
        )
    return left


@pytest.mark.parametrize("names", [["month"], ["age"], ["month", "age"], ["site", "age", "month"]])
def test_each_column_is_regressed_on_the_rows_that_have_it(names):
    np.savez("study.npz", X=X, **BESIDE)
    es.PCA(3, missing="mean", prepare=es.Prepare(regress_out=names)).fit("study.npz/X").save(
        "m.npz"
    )
    pca, expected = es.load("m.npz"), np.nan_to_num(residuals(X, names))
    assert_same_pca(pca, expected)
    scores = np.asarray(pca.transform("study.npz/X"))
    np.testing.assert_allclose(scores, expected @ pca.components_.T, atol=1e-9)


def test_the_residuals_are_scaled_by_the_values_that_are_there_in_any_parts_with_weights():
    weights = 1 + np.arange(N) % 5
    for i, rows in enumerate(np.split(np.arange(N), [1, 90])):
        np.savez(f"part{i}.npz", X=X[rows], **{name: it[rows] for name, it in BESIDE.items()})
    steps = es.Prepare(regress_out=["month", "age"], scale="std")
    pca = es.PCA(3, missing="mean", prepare=steps).fit("part*.npz/X", sample_weight=weights)
    left = np.repeat(residuals(X, ["month", "age"], weights), weights, axis=0)
    assert_same_pca(pca, np.nan_to_num(left / np.nanstd(left, axis=0, ddof=1)))


def test_a_level_that_a_column_never_had_is_taken_from_its_mean():
    np.savez("study.npz", X=X, month=MONTH)
    np.savez("later.npz", X=np.where(np.arange(7) == 2, 100, np.nan)[None], month=["m3"])
    pca = es.PCA(missing="mean", prepare=es.Prepare(regress_out="month")).fit("study.npz/X")
    row = np.asarray(pca.inverse_transform(pca.transform("later.npz/X")))[0]
    np.testing.assert_allclose(row, (np.arange(7) == 2) * (100 - np.nanmean(X[:, 2])), atol=1e-9)


def test_a_gap_in_sparse_counts_is_filled_for_the_total_and_is_then_no_residual():
    anndata = pytest.importorskip("anndata")
    counts = np.random.default_rng(0).poisson(0.7, (N, 7)) + np.eye(7)[0]
    counts[np.isnan(X)] = np.nan
    obs = pd.DataFrame({"site": SITE}, index=np.arange(N).astype(str))
    cells = anndata.AnnData(sp.csr_matrix(counts), obs=obs)
    steps = es.Prepare(10, log1p=True, select=[1, 2, 4, 5], regress_out="site")
    pca = es.PCA(2, missing="mean", prepare=steps).fit(cells)
    totals = np.where(np.isnan(counts), np.nanmean(counts, axis=0), counts).sum(axis=1)
    expected = np.nan_to_num(residuals(np.log1p(10 * counts / totals[:, None]), ["site"]))
    assert_same_pca(pca, expected := expected[:, [1, 2, 4, 5]])
    np.testing.assert_allclose(pca.transform(cells), expected @ pca.components_.T, atol=1e-10)


@pytest.mark.parametrize("kernel", ["numpy", ""])
@pytest.mark.parametrize("masked", [False, True])
def test_the_pass_for_the_means_finds_the_scales_of_filled_columns_too(masked, kernel, monkeypatch):
    monkeypatch.setenv("EIGENSTREAM_KERNEL", kernel)
    weights, constant = 1 + np.arange(N) % 3, np.where(np.isnan(X[:, 1]), np.nan, 0.1)
    rows = np.c_[X, constant, np.full(N, np.nan)]
    rows = np.ma.masked_invalid(rows) if masked else rows
    pca = es.PCA(3, missing="mean", prepare=es.Prepare(scale="std", clip=1.5))
    with pytest.warns(es.EigenstreamWarning, match="1 of 9 columns"):
        pca.fit(rows, sample_weight=weights)
    filled = np.nan_to_num((repeated := np.repeat(X, weights, 0)) - np.nanmean(repeated, axis=0))
    expected = np.c_[filled / filled.std(axis=0, ddof=1), np.zeros(len(filled))].clip(-1.5, 1.5)
    assert_same_pca(pca, expected)
    assert pca.n_passes_ == 2
    scores = (expected - expected.mean(axis=0)) @ pca.components_.T
    np.testing.assert_allclose(np.repeat(pca.transform(rows), weights, 0), scores, atol=1e-10)


@pytest.mark.parametrize("scale", ["std", "binomial"])
def test_a_column_with_values_only_in_rows_of_no_weight_gets_one_warning(scale):
    rows, weights = np.random.default_rng(0).uniform(0, 2, (50, 4)), np.arange(50) > 0
    rows[1:, 3] = np.nan
    with pytest.warns(es.EigenstreamWarning, match="1 of 4 columns") as caught:
        es.PCA(2, missing="mean", prepare=es.Prepare(scale=scale)).fit(rows, sample_weight=weights)
    assert len(caught) == 1

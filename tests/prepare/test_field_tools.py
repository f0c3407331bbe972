"""Whole jobs, each one command on the raw file, against the tool that its field uses."""

import shutil

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr

import eigenstream as es
from tests.support.commands import facts
from tests.support.reference import assert_same_up_to_sign, normal, outside_file

RECIPE = (
    "--normalize median --log1p --most-variable {} --variability dispersion "
    "--regress-out {} --scale std --clip 10 -k 10 -o model.npz"
)
# Those of the other libraries, about old files and their own futures.
scanpy_test = pytest.mark.filterwarnings("ignore", "error::eigenstream.EigenstreamWarning")


@pytest.fixture(autouse=True)
def without_compiling(monkeypatch):
    """On data this small, scanpy's loops take less time to run than to compile."""
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")


def by_scanpy(adata, genes, keys):
    """Return the cells after scanpy's own steps, in float64."""
    scanpy = pytest.importorskip("scanpy")
    adata = anndata.AnnData(adata.X.toarray().astype(np.float64), adata.obs.copy(), adata.var[[]])
    adata.obs["total_counts"] = adata.X.sum(axis=1)
    scanpy.pp.normalize_total(adata)
    scanpy.pp.log1p(adata)
    scanpy.pp.highly_variable_genes(adata, n_top_genes=genes, flavor="seurat", subset=True)
    scanpy.pp.regress_out(adata, keys)
    scanpy.pp.scale(adata, max_value=10)
    scanpy.pp.pca(adata, n_comps=10, svd_solver="full", dtype="float64")
    return adata


def assert_as_scanpy(scores, expected):
    pca = es.load("model.npz")
    assert pca.feature_names_in_[pca.features_used_].tolist() == expected.var_names.tolist()
    np.testing.assert_allclose(pca.explained_variance_, expected.uns["pca"]["variance"], 1e-6)
    assert_same_up_to_sign(scores, expected.obsm["X_pca"], atol=1e-4)


@scanpy_test
def test_chosen_cells_go_from_counts_to_x_pca_as_in_scanpy():
    rng = np.random.default_rng(0)
    rates = rng.gamma(0.5, size=300) * rng.gamma(2, 0.5, (4, 300))
    counts = rng.poisson(rates[rng.integers(4, size=400)] * rng.gamma(6, 1 / 6, (400, 1)))
    obs = pd.DataFrame({"good": rng.random(400) < 0.9, "mito": rng.random(400)}).rename(index=str)
    adata = anndata.AnnData(scipy.sparse.csr_matrix(counts.astype("f4")), obs)
    adata.write_h5ad("cells.h5ad")
    expected = by_scanpy(adata[obs.good], 100, ["total_counts", "mito"])
    flags = RECIPE.format(100, "total_counts,mito").split()
    facts("pca", "cells.h5ad", "--rows", "good", *flags, "--scores", "cells.h5ad/obsm/X_pca")
    scores = anndata.read_h5ad("cells.h5ad").obsm["X_pca"]
    assert np.isnan(scores[~obs.good]).all()
    assert_as_scanpy(scores[obs.good], expected)


@scanpy_test
@pytest.mark.parametrize("genes", [500, 2000])
def test_other_peoples_cells_give_scanpys_genes_and_variances(genes):
    shutil.copyfile(outside_file("wu2020_cells.h5ad"), "cells.h5ad")
    expected = by_scanpy(anndata.read_h5ad("cells.h5ad"), genes, ["total_counts"])
    flags = RECIPE.format(genes, "total_counts").split()
    facts("pca", "cells.h5ad", *flags, "--scores", "cells.h5ad/obsm/X_pca", "--overwrite")
    assert_as_scanpy(anndata.read_h5ad("cells.h5ad").obsm["X_pca"], expected)


@scanpy_test
def test_a_10x_file_gives_scanpys_genes_and_variances():
    path = str(outside_file("cells_10x.h5"))
    expected = by_scanpy(pytest.importorskip("scanpy").read_10x_h5(path), 100, ["total_counts"])
    flags = RECIPE.format(100, "total_counts").split()
    facts("pca", path, *flags, "--scores", "new.h5ad/obsm/X_pca")
    written = anndata.read_h5ad("new.h5ad")
    assert written.obs_names.tolist() == expected.obs_names.tolist()
    assert_as_scanpy(written.obsm["X_pca"], expected)


def test_monthly_files_give_the_eofs_errors_and_regression_maps_of_eofs():
    eofs = pytest.importorskip("eofs.standard")
    time, lat = xr.date_range("2001-01-01", periods=72, freq="MS"), np.arange(-60, 61, 30.0)
    days = (time - time[0]).days.to_numpy()
    values = normal(72, 5, 6) * np.linspace(1, 3, 6) + 290 + days[:, None, None] / 500
    values += np.sin(time.month.to_numpy() / 2)[:, None, None] * lat[:, None] / 10
    values[:, 1, :2] = np.nan
    sst = xr.DataArray(values, {"time": time, "lat": lat, "lon": 60.0 * np.arange(6)}, name="sst")
    for year, part in sst.groupby("time.year"):
        part.to_netcdf(f"sst_{year}.nc")
    flags = "--regress-out time.month,time --feature-weights coslat -k 4 --scores eofs.nc"
    facts("pca", "sst_*.nc/sst", *flags.split())

    design, rows = np.c_[np.eye(12)[time.month - 1], days / 1000], values.reshape(72, -1)
    residuals = rows - design @ np.linalg.lstsq(design, np.nan_to_num(rows))[0]
    weights = np.sqrt(np.cos(np.deg2rad(lat)))[:, None]
    solver = eofs.Eof(residuals.reshape(values.shape), weights=weights)
    found = xr.load_dataset("eofs.nc")
    signs = np.sign(np.sum(found.scores.to_numpy() * solver.pcs(npcs=4), axis=0))
    for name, expected in {
        "explained_variance": solver.eigenvalues(4),
        "explained_variance_ratio": solver.varianceFraction(4),
        "explained_variance_error": solver.northTest(4),
        "scores": solver.pcs(npcs=4) * signs,
        "components": solver.eofs(neofs=4) * signs[:, None, None],
        "covariance": solver.eofsAsCovariance(4) * signs[:, None, None],
        "correlation": solver.eofsAsCorrelation(4) * signs[:, None, None],
    }.items():
        np.testing.assert_allclose(found[name], expected, rtol=0, atol=1e-10, err_msg=name)

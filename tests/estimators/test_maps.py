"""Components as maps, their errors, and rows rebuilt from scores."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn import decomposition

import eigenstream as es
from tests.support.commands import facts, refusal
from tests.support.reference import blobs

pytestmark = pytest.mark.filterwarnings("ignore:.*missing in every row")

X, y = blobs(n=90, d=12)
WEIGHTS = np.linspace(-1.2, 3, 12)


def field():
    values = X.reshape(90, 3, 4).copy()
    values[:, 1, 2] = np.nan
    coords = {"lat": [0.0, 40, 70], "lon": [0, 90, 180, 270]}
    return xr.DataArray(values, coords, ("time", "lat", "lon"), "sst")


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
@pytest.mark.parametrize("standardize", [False, True])
def test_maps_are_the_covariance_and_correlation_of_columns_with_scores(solver, standardize):
    prepare = None if standardize else es.Prepare(scale="std", feature_weights=WEIGHTS)
    es.PCA(3, solver=solver, standardize=standardize, prepare=prepare).fit(X).save("m.npz")
    model = es.load("m.npz")
    scores = model.transform(X)
    both = np.column_stack([scores / scores.std(axis=0, ddof=1), X]).T
    np.testing.assert_allclose(model.maps("covariance"), np.cov(both)[:3, 3:], atol=1e-8)
    np.testing.assert_allclose(model.maps("correlation"), np.corrcoef(both)[:3, 3:], atol=1e-8)
    np.testing.assert_array_equal(model.maps(), model.components_)


def test_maps_lie_on_the_grid_and_go_into_the_file_with_the_errors():
    data = field()
    model = es.PCA(2, prepare=es.Prepare(feature_weights="coslat")).fit(data)
    maps = model.maps()
    assert maps.dims == ("component", "lat", "lon") and maps.lat.equals(data.lat)
    assert np.isnan(maps.sel(lat=40, lon=180)).all() and np.isnan(maps).sum() == 2
    errors = model.explained_variance_ * np.sqrt(2 / 90)
    np.testing.assert_allclose(model.explained_variance_error_, errors)
    es.write(model.transform(data), "eofs.nc", model=model)
    with xr.open_dataset("eofs.nc") as stored:
        np.testing.assert_allclose(stored.explained_variance_error, errors)
        standard = stored.scores / stored.scores.std("time", ddof=1)
        np.testing.assert_allclose(stored.covariance, xr.cov(standard, data, "time"), atol=1e-10)
        np.testing.assert_allclose(stored.correlation, xr.corr(standard, data, "time"), atol=1e-10)


def test_maps_that_a_model_lacks_are_refused():
    assert es.LDA().fit(X.reshape(90, 3, 4), y).maps().shape[1:] == (3, 4)
    for model in (es.LDA(), es.PCA(2, center=False)):
        with pytest.raises(es.InputError, match="no maps of kind='covariance'"):
            model.fit(X, y).maps("covariance")


def test_unscale_gives_back_the_units_of_the_input():
    model = es.PCA(whiten=True, prepare=es.Prepare(scale="std", feature_weights=WEIGHTS))
    scores = model.fit_transform(X)
    prepared = (X - X.mean(axis=0)) / X.std(axis=0, ddof=1) * WEIGHTS
    np.testing.assert_allclose(model.inverse_transform(scores), prepared, atol=1e-9)
    np.testing.assert_allclose(model.inverse_transform(scores, unscale=True), X, atol=1e-9)


def test_the_first_few_scores_rebuild_the_rows_of_a_smaller_model():
    model, small = es.PCA(6, whiten=True).fit(X), decomposition.PCA(2).fit(X)
    scores, expected = model.transform(X), small.inverse_transform(small.transform(X))
    np.testing.assert_allclose(model.inverse_transform(scores[:, :2]), expected, atol=1e-9)
    (batch,) = model.inverse_transform(iter([scores[:, :2]]))
    np.testing.assert_allclose(batch, expected, atol=1e-9)
    table = pd.DataFrame({"id": np.arange(90), "pca1": scores[:, 1], "pca0": scores[:, 0]})
    np.testing.assert_allclose(model.inverse_transform(table), expected, atol=1e-9)
    with pytest.raises(es.InputError, match="first few"):
        model.inverse_transform(table[["pca1"]])
    with pytest.raises(es.InputError, match="7 features"):
        model.inverse_transform(np.ones((3, 7)))


def test_transform_k_writes_the_first_components_and_their_maps():
    field().to_netcdf("sst.nc")
    model = es.PCA(5).fit("sst.nc")
    model.save("m.npz")
    assert facts("transform", "m.npz", "sst.nc", "-k", 2, "-o", "s.nc")["shape"] == [90, 2]
    with xr.open_dataset("s.nc") as stored:
        np.testing.assert_allclose(stored.scores, model.transform(field())[:, :2], atol=1e-12)
        assert stored.components.equals(model.maps()[:2])
    assert "1 to 5" in refusal("transform", "m.npz", "sst.nc", "-k", 6, "-o", "t.nc")

"""Masks and weights that carry labels are aligned with the columns by them."""

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import eigenstream as es
from tests.support.climate import LAT, LON, flat, sea
from tests.support.commands import facts
from tests.support.reference import assert_same_pca, normal

FIELD = sea()
NORTH = xr.DataArray((LAT[:, None] > 0) & (LON < 200), {"lat": LAT, "lon": LON}, name="north")
AREA = xr.DataArray(1 + LAT / 100, {"lat": LAT}, name="area")
SELECTED = flat(FIELD)[:, NORTH.to_numpy().ravel()]
WEIGHED = flat(FIELD * AREA)


def fitted(data=FIELD, **steps):
    return es.PCA(2, prepare=es.Prepare(**steps)).fit(data)


@pytest.mark.parametrize(
    "mask", [NORTH, NORTH[::-1], NORTH.T, NORTH[::-1].rename(lat="y"), NORTH.to_pandas()[::-1]]
)
def test_a_mask_is_aligned_by_its_coordinates(mask):
    fitted(select=mask).save("model.npz")
    assert_same_pca(es.load("model.npz"), SELECTED)


@pytest.mark.parametrize(
    "area", [AREA, AREA[::-1], AREA.to_series()[::-1], AREA.to_numpy()[:, None]]
)
def test_weights_may_have_only_some_of_the_axes(area):
    assert_same_pca(fitted(feature_weights=area), WEIGHED)


def test_a_mask_and_weights_may_be_given_by_name_or_by_their_full_path():
    FIELD.to_dataset().assign(north=NORTH.astype("i1"), area=AREA).to_netcdf("sst.nc")
    xr.merge([NORTH.astype("i1"), AREA]).isel(lat=slice(None, None, -1)).to_netcdf("grid.nc")
    np.save("north.npy", NORTH)
    for mask in ("north", "sst.nc/north", "grid.nc/north", "north.npy"):
        assert_same_pca(fitted("sst.nc/sst", select=mask), SELECTED)
    for area in ("area", "grid.nc/area"):
        facts("pca", "sst.nc/sst", "--feature-weights", area, "-k", "2", "-o", "m", "--overwrite")
        assert_same_pca(es.load("m"), WEIGHED)
    first = es.PCA(2, prepare=es.Prepare(select="grid.nc/north")).partial_fit(FIELD)
    assert_same_pca(first, SELECTED)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (NORTH.assign_coords(lat=LAT + 1), "no single value for the lat -60"),
        (NORTH[1:], "no single value for the lat -60"),
        (NORTH.expand_dims(depth=[0, 5]), "it has the axis 'depth'"),
    ],
)
def test_a_mask_on_another_grid_is_refused(mask, message):
    with pytest.raises(es.InputError, match=message):
        fitted(select=mask)


@pytest.mark.parametrize("form", [pd.DataFrame, anndata.AnnData])
def test_a_series_is_aligned_by_gene(form):
    X, genes = normal(30, 4), list("abcd")
    data = form(pd.DataFrame(X, columns=genes).rename(index=str))
    flags = pd.Series([False, True, True, False, True], list("dcbaz"))
    weights = pd.Series([3.0, 2.0], list("cb"))
    assert_same_pca(fitted(data, select=flags, feature_weights=weights), X[:, 1:3] * [2, 3])
    with pytest.raises(es.InputError, match="no single value for the column 'd'"):
        fitted(data, select=flags[1:])


def test_test_rows_on_another_grid_are_refused():
    with pytest.raises(es.InputError, match="other columns"):
        es.diagnose(FIELD, test=FIELD[:, ::-1])

"""Which axes count the rows, and labels, weights and masks that are images over them."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray as xr

import eigenstream as es
from tests.support.arrays import KINDS, saved
from tests.support.climate import LAT, flat, sea
from tests.support.commands import facts
from tests.support.reference import assert_same_lda, assert_same_pca, normal

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

CUBE = normal(5, 20, 30)
PIXELS = CUBE.reshape(5, -1).T
CLASSES = (CUBE[0] > 0).astype(int) + (CUBE[1] > 1)
PLACES = {"y": np.arange(20.0), "x": np.arange(30.0)}
SCENE = xr.DataArray(CUBE, PLACES, ("band", "y", "x"), "scene")
MAP = xr.DataArray(CLASSES, PLACES, ("y", "x"), "gt")


def written(field, form):
    if form == "zarr":
        field.to_zarr(f"{field.name}.zarr")
        return f"{field.name}.zarr/{field.name}"
    if form in ("memory", "dask"):
        return field if form == "memory" else field.chunk(7)
    field.to_netcdf(f"{field.name}.nc", format=form)
    return f"{field.name}.nc/{field.name}"


FORMS = ["NETCDF4", "NETCDF3_CLASSIC", "zarr", "memory", "dask"]


@pytest.mark.parametrize("form", FORMS)
def test_a_field_whose_time_is_not_first_is_refused(form):
    field = sea().transpose("lon", "lat", "time")
    given = written(field, form)
    with pytest.raises(es.InputError, match=r"the first, lon, .*samples=\['time'\]"):
        es.PCA(2).fit(given)
    assert_same_pca(es.PCA(2).fit(es.open(given, samples="lon")), flat(field))
    model = es.PCA(2).fit(es.open(given, samples="time"))
    assert_same_pca(model, flat(field.transpose("time", ...)))
    assert model.transform(given).shape == (40, 2)


def test_time_is_known_by_its_units_and_bands_by_their_name():
    sea().rename(time="step").transpose("lat", "step", "lon").to_netcdf("a.nc")
    for given, hint in [("a.nc", r"\['step'\]"), (SCENE, r"\['y', 'x'\]")]:
        with pytest.raises(es.InputError, match=f"samples={hint}"):
            es.PCA(2).fit(given)


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_remembers_its_sample_axes_in_every_format(kind):
    path = saved(kind, CUBE)
    model = es.PCA(2).fit(es.open(path, samples=[1, 2]))
    np.testing.assert_allclose(model.transform(path), model.transform(PIXELS), atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_a_label_image_may_be_a_name_a_path_or_an_array(kind):
    path = saved(kind, CUBE, gt=CLASSES)
    pixels = es.open(path, samples=[1, 2])
    for labels in ("gt", path.replace("X", "gt"), CLASSES, CLASSES[None], CLASSES.ravel(), MAP):
        assert_same_lda(es.LDA().fit(pixels, labels), PIXELS, CLASSES.ravel())


def test_a_label_image_may_be_the_only_array_of_its_file():
    scipy.io.savemat("cube.mat", {"cube": CUBE.transpose(1, 2, 0)})
    scipy.io.savemat("gt.mat", {"truth": CLASSES})
    model = es.LDA().fit(es.open("cube.mat", samples=[0, 1]), "gt.mat")
    assert_same_lda(model, PIXELS, CLASSES.ravel())


def test_a_square_image_with_no_names_is_taken_in_the_stored_order():
    cube, classes = CUBE[:, :, :20], CLASSES[:, :20]
    model = es.LDA().fit(es.open(cube, samples=[2, 1]), classes)
    assert_same_lda(model, cube.reshape(5, -1).T, classes.ravel())


def test_an_image_of_another_shape_is_refused():
    with pytest.raises(es.InputError, match="one value for each row"):
        es.LDA().fit(es.open(CUBE, samples=[1, 2]), CLASSES.T)


@pytest.mark.parametrize("form", FORMS)
def test_a_named_label_image_is_matched_by_its_axes_or_refused(form):
    pixels = es.open(written(SCENE, form), samples=["y", "x"])
    turned = written(MAP.T.astype("i4"), form)
    assert_same_lda(es.LDA().fit(pixels, turned), PIXELS, CLASSES.ravel())
    flipped = written(MAP[::-1].astype("i4").rename("flipped"), form)
    for labels in (flipped, es.open(flipped, nodata=7)):
        with pytest.raises(es.InputError, match=r"not on one grid: y is 0\.0 in one"):
            es.LDA().fit(pixels, labels)


def test_each_file_has_its_own_label_image():
    for i, part in enumerate([slice(0, 8), slice(8, 20)]):
        np.save(f"cube{i}", CUBE[:, part]), np.save(f"gt{i}", CLASSES[part])
    model = es.LDA().fit(es.open("cube*.npy", samples=[1, 2]), "gt*.npy")
    assert_same_lda(model, PIXELS, CLASSES.ravel())


def test_row_weights_may_be_an_image_or_lie_along_one_axis():
    pixels, counts = es.open(SCENE, samples=["y", "x"]), 1 + np.arange(20) % 3
    by_row = xr.DataArray(counts, {"y": PLACES["y"]})
    repeated = PIXELS.repeat(counts.repeat(30), axis=0)
    for weights in (by_row, np.tile(counts[:, None], 30)):
        model = es.PCA(2).fit(pixels, sample_weight=weights)
        np.testing.assert_allclose(
            model.explained_variance_, es.PCA(2).fit(repeated).explained_variance_
        )
        np.testing.assert_allclose(model.mean_, repeated.mean(0), atol=1e-14)


def test_a_mask_of_rows_may_be_an_image_and_label_images_follow_it():
    mask = CUBE[2] > -0.5
    path = saved("hdf5", CUBE, gt=CLASSES, keep=mask)
    np.save("keep.npy", mask)
    expected = PIXELS[mask.ravel()], CLASSES[mask]
    for rows in (mask, "keep", "a.h5/keep", "keep.npy"):
        chosen = es.open(path, samples=[1, 2], rows=rows)
        for labels in ("gt", "a.h5/gt", CLASSES, CLASSES[mask]):
            assert_same_lda(es.LDA().fit(chosen, labels), *expected)
    facts("lda", path, "--samples", "2,1", "--rows", "keep.npy", "--labels", "gt", "-o", "m.npz")
    assert_same_lda(es.load("m.npz"), *expected)


class TestColumns:
    FIELD = sea()
    NORTH = (FIELD.lat > 0) & (FIELD.lon >= 0)

    def test_a_mask_is_aligned_by_its_coordinates_however_it_is_given(self):
        self.NORTH.astype("i1").rename("north")[::-1].to_netcdf("mask.nc")
        np.save("mask.npy", self.NORTH.values)
        for mask in (
            self.NORTH[::-1],
            self.NORTH.T,
            self.NORTH.values,
            "mask.nc/north",
            "mask.npy",
        ):
            model = es.PCA(2, prepare=es.Prepare(select=mask)).fit(self.FIELD)
            assert_same_pca(model, flat(self.FIELD[:, 2:]))

    def test_a_series_is_aligned_by_its_index(self):
        frame = pd.DataFrame(normal(30, 4), columns=list("abcd"))
        chosen = pd.Series([True, False, False, True], list("badc"))
        assert_same_pca(es.PCA(2, prepare=es.Prepare(select=chosen)).fit(frame), frame[["b", "c"]])

    def test_weights_may_have_one_axis(self):
        weights = np.cos(np.deg2rad(self.FIELD.lat))[::-1]
        model = es.PCA(2, prepare=es.Prepare(feature_weights=weights)).fit(self.FIELD)
        assert_same_pca(model, flat(self.FIELD.values * np.cos(np.deg2rad(LAT))[:, None]))

    def test_held_out_data_on_another_grid_is_refused(self):
        with pytest.raises(es.InputError, match=r"other columns: lat is -60\.0 in one"):
            es.diagnose(self.FIELD, test=self.FIELD[:, ::-1])


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_labels_that_are_not_utf8_stay_distinct(form):
    words = np.array([b"caf\xe9", b"caf\xe8"])[np.arange(600) % 2]
    with netCDF4.Dataset("a.nc", "w", format=form) as file:
        for dim, length in {"time": 600, "band": 5, "letter": 4}.items():
            file.createDimension(dim, length)
        file.createVariable("v", "f8", ("time", "band"))[:] = PIXELS
        file.createVariable("kind", "S1", ("time", "letter"))[:] = words.view("S1").reshape(-1, 4)
    assert es.LDA().fit("a.nc/v", "kind").classes_.tolist() == [r"caf\xe8", r"caf\xe9"]

"""A DataArray in gives a DataArray out."""

import numpy as np
import pytest
import xarray as xr
from sklearn.pipeline import make_pipeline

import eigenstream as es
from tests.support.climate import flat, sea
from tests.support.reference import reference_lda, reference_pca


@pytest.fixture(params=["memory", "lazy", "dask"])
def held(request):
    def hold(data):
        if request.param != "lazy":
            return data if request.param == "memory" else data.chunk(time=15, lon=3)
        data.to_netcdf("a.nc")
        opened = xr.open_dataarray("a.nc")
        request.addfinalizer(opened.close)
        return opened

    hold.lazy = request.param != "memory"
    return hold


def test_scores_lie_along_time_and_are_lazy_if_the_input_is(held):
    data = held(sea())
    scores = es.PCA(3).fit_transform(data)
    assert scores.dims == ("time", "component")
    assert (scores.chunks is not None) == held.lazy
    assert scores.component.values.tolist() == ["pca0", "pca1", "pca2"]
    np.testing.assert_array_equal(scores.time, data.time)
    expected = reference_pca(flat(sea()), 3).transform(flat(sea()))
    np.testing.assert_allclose(scores, expected, atol=1e-9)


def test_inverse_transform_gives_the_field_back_on_its_grid(held):
    data, model = held(sea(land=True)), es.PCA()
    with pytest.warns(es.EigenstreamWarning, match="3 of 20 columns"):
        restored = model.inverse_transform(model.fit_transform(data))
    xr.testing.assert_allclose(restored, sea(land=True))
    es.write(restored, "restored.nc")
    xr.testing.assert_allclose(xr.load_dataarray("restored.nc"), sea(land=True))


def test_scores_over_two_axes_feed_the_next_step_and_the_writer(held):
    data, y = held(sea(6)), np.arange(20) % 2
    pixels, X = es.open(data, samples=["lon", "lat"]), flat(sea(6).transpose(), 2)
    steps = make_pipeline(es.PCA(4), es.LDA()).fit(pixels, y)
    scores = reference_pca(X, 4).transform(X)
    expected = reference_lda(scores, y)
    labels, chances = steps.predict(pixels), steps.predict_proba(pixels)
    assert (labels.dims, labels.lat.values.tolist()) == (("lon", "lat"), data.lat.values.tolist())
    np.testing.assert_array_equal(labels.values.ravel(), expected.predict(scores))
    es.write(chances.transpose(), "chances.npy")
    np.testing.assert_allclose(np.load("chances.npy"), expected.predict_proba(scores), atol=1e-9)
    es.write(labels, "labels.nc")
    xr.testing.assert_equal(xr.load_dataset("labels.nc").label, labels.compute())


@pytest.mark.parametrize(("classes", "gap"), [([3, 5], np.nan), (["dry", "wet"], "")])
def test_a_dropped_row_has_no_prediction(held, classes, gap):
    data = sea()
    model = es.LDA(missing="drop").fit(data, classes * 20)
    data[7, 0, 0] = np.nan
    labels = model.predict(held(data)).values
    np.testing.assert_equal(labels[7], gap)
    np.testing.assert_array_equal(labels[8:], model.predict(data.values[8:]))


def test_a_stacked_axis_can_be_unstacked_from_the_scores():
    pixels = sea().stack(pixel=["lat", "lon"]).transpose()
    with pytest.warns(es.EigenstreamWarning, match="the first, pixel, may not"):
        scores = es.PCA(2).fit_transform(pixels)
    assert scores.unstack().sizes == {"component": 2, "lat": 4, "lon": 5}
    es.write(scores, "scores.nc")
    np.testing.assert_array_equal(xr.load_dataset("scores.nc").lat, pixels.lat)


def test_text_along_the_columns_names_them():
    coords = {"station": ["Oslo", "Lima", "Pune"], "t": np.array(list("abcd") * 10, object)}
    data = xr.DataArray(flat(sea())[:, :3], coords, ("t", "station"))
    model = es.PCA(2, prepare=es.Prepare(select=["Pune", "Oslo"])).fit(data)
    assert model.features_used_.tolist() == [2, 0]
    assert model.transform(data).t.values[1] == "b"

"""Several variables side by side."""

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr

import eigenstream as es
from eigenstream.data.views import transposed
from eigenstream.engine.plan import task_ranges
from tests.support.climate import LAT, PACKED, flat, sea
from tests.support.commands import facts
from tests.support.contract import SourceContract, rows_of
from tests.support.reference import assert_same_pca, normal, reference_pca

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

WIND = xr.Dataset({"u": sea(), "v": 2 * sea(seed=1), "w": sea(seed=2)})
BOTH = np.hstack([flat(WIND.v), flat(WIND.u)])
FORMS = ["netcdf4", "classic", "files", "zarr", "memory", "dask"]


def written(data, form):
    if form in ("memory", "dask"):
        return data if form == "memory" else data.chunk(time=30)
    if form == "zarr":
        data.chunk(time=30).to_zarr("a.zarr")
        return "a.zarr"
    if form == "files":
        for i, times in enumerate([slice(0, 25), slice(25, None)]):
            data.isel(time=times).to_netcdf(f"a{i}.nc")
        return "a*.nc"
    data.to_netcdf("a.nc", format="NETCDF4" if form == "netcdf4" else "NETCDF3_64BIT")
    return "a.nc"


class TestContract(SourceContract):
    @pytest.fixture(params=["netcdf4", "files", "dask", "two grids"])
    def store(self, request):
        def keep(X, y):
            shape = (-1, 6) if request.param == "two grids" else (-1, 2, 3)
            u = ("time", "y", "x"), X[:, :6].reshape(-1, 2, 3)
            v = ("time", "z") if len(shape) == 2 else u[0], X[:, 6:].reshape(shape)
            data = xr.Dataset({"u": u, "v": v}, {"kind": ("time", y)})
            return es.open(written(data, request.param), columns=["u", "v"]), "kind"

        return keep


@pytest.mark.parametrize("form", FORMS)
def test_variables_lie_side_by_side_and_come_apart_in_maps(form):
    source = es.open(written(WIND, form), columns=["v", "u"])
    es.PCA(3).fit(source).save("m.npz")
    model = es.load("m.npz")
    assert_same_pca(model, BOTH)
    maps, expected = model.maps(), reference_pca(BOTH, 3).components_
    assert maps.dims == ("component", "variable", "lat", "lon")
    np.testing.assert_array_equal(maps.lat, LAT)
    np.testing.assert_allclose(flat(maps.sel(variable="u")), expected[:, 20:], atol=1e-9)
    np.testing.assert_allclose(model.transform(source), model.transform(BOTH), atol=1e-9)


def test_new_data_must_have_the_same_variables():
    path = written(WIND, "netcdf4")
    model = es.PCA(3).fit(es.open(path, columns=["v", "u"]))
    with pytest.raises(es.InputError, match="variable is v in one where it is w"):
        model.transform(es.open(path, columns=["w", "u"]))
    scores = model.transform(es.open(WIND, columns=["v", "u"]))
    np.testing.assert_allclose(scores, model.transform(BOTH), atol=1e-9)
    np.testing.assert_array_equal(scores.time, WIND.time)


def test_variables_on_different_grids_come_apart_as_a_dataset():
    data = WIND.assign(t=(("level", "time"), normal(3, 40)), nino=("time", normal(40)))
    path = written(data.assign_coords(level=[850, 500, 250]), "netcdf4")
    X = np.column_stack([flat(WIND.u), data.t.values.T, data.nino])
    flags = ("--columns", "u,t,nino", "-k", 2, "--scores", "s.nc", "-o", "m.npz")
    facts("pca", path, *flags)
    maps, expected = es.load("m.npz").maps(), reference_pca(X, 2).components_
    assert maps.u.dims == ("component", "lat", "lon")
    np.testing.assert_allclose(flat(maps.u), expected[:, :20], atol=1e-9)
    np.testing.assert_allclose(maps.t.sel(level=500), expected[:, 21], atol=1e-9)
    np.testing.assert_allclose(maps.nino, expected[:, 23], atol=1e-9)


@pytest.mark.parametrize("solver", ["covariance", "gram"])
def test_each_is_unpacked_by_its_own_attributes_and_weighed_by_area(solver):
    data = xr.Dataset({"u": sea(land=True), "v": sea(seed=1)})
    data.to_netcdf("a.nc", encoding={"u": PACKED})
    stored = xr.load_dataset("a.nc")
    X = np.hstack(
        [flat(v.values * np.cos(np.deg2rad(LAT))[:, None] ** 0.5) for v in stored.values()]
    )
    model = es.PCA(2, solver=solver, prepare=es.Prepare(feature_weights="coslat"))
    with pytest.warns(es.EigenstreamWarning, match="3 of 40 columns"):
        model.fit(es.open("a.nc", columns=["u", "v"]))
    assert_same_pca(model, X[:, ~np.isnan(X[0])])
    assert model.maps().isnull().sum(["component", "lat", "lon"]).values.tolist() == [6, 0]


def test_scores_and_maps_go_into_netcdf_with_their_axes():
    flags = ("--columns", "v,u", "-k", 2, "--regress-out", "time", "--scores", "s.nc")
    facts("pca", written(WIND, "files"), *flags)
    with xr.open_dataset("s.nc") as result:
        np.testing.assert_array_equal(result.time, WIND.time)
        assert result.components["variable"].values.tolist() == ["v", "u"]


def test_bands_that_are_variables_are_the_named_columns_of_pixels():
    bands = {name: (("y", "x"), normal(6, 7, seed=i)) for i, name in enumerate(["red", "nir"])}
    scene = xr.Dataset(bands)
    scene["nir"] = scene.nir.T
    model = es.PCA().fit(
        es.open(written(scene, "netcdf4"), columns=list(bands), samples=["y", "x"])
    )
    assert_same_pca(model, np.column_stack([values.ravel() for _, values in bands.values()]))
    assert model.feature_names_in_.tolist() == ["red", "nir"]


def test_an_open_netcdf4_dataset_and_a_plain_hdf5_group_serve():
    with netCDF4.Dataset(written(WIND, "netcdf4")) as file:
        np.testing.assert_array_equal(rows_of(es.open(file, columns=["v", "u"])), BOTH)
    with h5py.File("a.h5", "w") as file:
        file["g/a"], file["g/b"] = BOTH[:, :3], BOTH[:, 3:]
    np.testing.assert_array_equal(rows_of(es.open("a.h5/g", columns=["a", "b"])), BOTH)


@pytest.mark.parametrize(
    ("columns", "said"),
    [
        (["u", "speed"], "has no variable 'speed'"),
        (["speed", "gust"], "speed"),
        (["u", "u"], "a name twice"),
        (["u", "height"], "height has the axes 'lat', 'lon'"),
        (None, "name them in columns="),
    ],
)
def test_variables_that_cannot_lie_side_by_side_are_refused(columns, said):
    path = written(WIND.assign(height=WIND.u[0].drop_vars("time")), "netcdf4")
    with pytest.raises(es.InputError, match=said):
        es.open(path, columns=columns)


@pytest.mark.parametrize("form", ["netcdf4", "classic", "zarr"])
def test_two_variables_given_as_more_rows_are_refused(form):
    path = written(WIND, form)
    with pytest.raises(es.InputError, match=r"different variables.*--columns u,v"):
        es.PCA(2).fit([f"{path}/u", f"{path}/v"])


@pytest.mark.parametrize("block_bytes", [1, 2000, 2**22])
@pytest.mark.parametrize("form", ["netcdf4", "files", "zarr"])
def test_they_are_read_by_columns_in_blocks_within_each_variable(form, block_bytes, monkeypatch):
    monkeypatch.setattr(transposed, "_BLOCK_BYTES", block_bytes)
    source = es.open(written(WIND.chunk(lat=3), form), columns=["v", "u"])
    columns = transposed.transposed(source)
    for start, stop, block_rows in [(0, 40, 64), (3, 37, 4)]:
        np.testing.assert_array_equal(rows_of(columns, start, stop, block_rows), BOTH.T[start:stop])
    if form == "zarr":
        edges = [20, 40] if block_bytes == 2**22 else [15, 20, 35, 40]
        assert [stop for _, stop in task_ranges(columns, 1)] == edges
    assert_same_pca(es.PCA(2, solver="gram").fit(source), BOTH)

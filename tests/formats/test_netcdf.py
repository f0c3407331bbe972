"""Reading NetCDF and xarray's Zarr, judged by what xarray and netCDF4 read."""

import itertools
import subprocess
import sys
from itertools import product
from pathlib import Path

import dask.array
import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st

import eigenstream as es
from eigenstream.data.labelled import field
from eigenstream.data.readers import raw
from eigenstream.data.reading import boxes
from eigenstream.formats.hdf5.reader import Hdf5Source
from eigenstream.formats.zarr.reader import ZarrSource
from tests.support.climate import LAT, PACKED, flat, sea
from tests.support.commands import facts, refusal
from tests.support.contract import SourceContract, rows_of, unwrapped
from tests.support.memory import peak_above
from tests.support.reference import assert_same_lda, assert_same_pca, normal, outside_file
from tests.support.stores import bucket, s3_server  # noqa: F401

CLASSIC = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


class TestContract(SourceContract):
    @pytest.fixture(
        params=["classic", "netcdf4", "turned", "files", "zarr", "memory", "lazy", "dask", "open"]
    )
    def store(self, request):
        def keep(X, y):
            data = xr.DataArray(X.reshape(-1, 3, 4), {"kind": ("t", y)}, ("t", "y", "x"), "v")
            match request.param:
                case "classic":
                    data.to_netcdf("a.nc", format="NETCDF3_CLASSIC", unlimited_dims=["t"])
                    return "a.nc", "kind"
                case "turned":
                    data.transpose("y", "t", "x").to_netcdf("a.nc")
                    return es.open("a.nc/v", samples="t"), "kind"
                case "files":
                    data[:200].to_netcdf("a9.nc", format="NETCDF3_64BIT")
                    data[200:].to_netcdf("a10.nc")
                    return "a*.nc/v", "kind"
                case "zarr":
                    data.chunk(t=100, x=3).to_zarr("a.zarr")
                    return "a.zarr", "kind"
                case "memory" | "dask":
                    return data if request.param == "memory" else data.chunk(t=90, y=2), "kind"
            data.to_netcdf("a.nc", encoding={"v": {"zlib": True, "chunksizes": (50, 2, 4)}})
            if request.param == "netcdf4":
                return "a.nc/v", "a.nc/kind"
            opened = (xr.open_dataset if request.param == "lazy" else netCDF4.Dataset)("a.nc")
            request.addfinalizer(opened.close)
            return opened["v"], "kind"

        return keep


def stored(path, values, form="NETCDF4", **attrs):
    """Write values as they are, with a last row that is never written."""
    with netCDF4.Dataset(path, "w", format=form) as file:
        file.createDimension("t", len(values) + 1)
        file.createDimension("x", values.shape[1])
        fill = attrs.pop("_FillValue", None)
        variable = file.createVariable("v", values.dtype, ("t", "x"), fill_value=fill)
        variable[:-1] = values
        variable.setncatts(attrs)


SHORTS = np.array([[-950, 0, 7], [-999, 1200, -2000]], "i2")
ENCODINGS = {
    "packed": (SHORTS, {"scale_factor": 0.01, "add_offset": 290.0, "_FillValue": np.int16(-999)}),
    "single": (SHORTS, {"scale_factor": np.float32(-0.5), "valid_max": np.int16(1000)}),
    "integers": (SHORTS, {"missing_value": np.array([-999, 7], "i2")}),
    "range": (SHORTS, {"scale_factor": 0.1, "valid_range": np.array([-1000, 1000], "i2")}),
    "unwritten": (SHORTS.astype("f4"), {}),
    "floats": (SHORTS / 3, {"_FillValue": -333.0, "valid_min": -500.0}),
    "unsigned": (np.array([[-56, 0, 7]], "i1"), {"_Unsigned": "true", "_FillValue": np.int8(-1)}),
}


@pytest.mark.filterwarnings("ignore:variable 'v' has multiple fill values")
@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_values_are_those_of_netcdf4_whichever_way_the_file_is_reached(encoding, form):
    values, attrs = ENCODINGS[encoding]
    stored("a.dat", values, form, **attrs)
    with netCDF4.Dataset("a.dat") as file:
        expected = file["v"][:].astype(float).filled(np.nan)
        np.testing.assert_array_equal(rows_of(es.open(file["v"])), expected)
        assert file["v"][:].mask[-1].all(), "the user's variable still decodes"
    np.testing.assert_array_equal(rows_of(es.open("a.dat")), expected)
    for options in ({}, {"chunks": 1}, {"mask_and_scale": False}):
        with xr.open_dataset("a.dat", engine="netcdf4", **options) as data:
            np.testing.assert_array_equal(rows_of(es.open(data.v)), expected)
            np.testing.assert_array_equal(rows_of(es.open(data.v.load())), expected)
    if form == "NETCDF4":
        with h5py.File("a.dat") as file:
            np.testing.assert_array_equal(rows_of(es.open(file["v"])), expected)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("encoding", [PACKED, {"_FillValue": -9999.0}])
def test_zarr_from_xarray_is_decoded(version, encoding):
    sea(land=True).to_dataset().to_zarr("a.zarr", zarr_format=version, encoding={"sst": encoding})
    expected = flat(xr.open_zarr("a.zarr").sst)
    assert np.isnan(expected).sum() == 3 * 40
    for way in ("a.zarr", "a.zarr/sst", zarr.open_array("a.zarr/sst", mode="r")):
        np.testing.assert_array_equal(rows_of(es.open(way)), expected)


def test_plain_arrays_keep_their_own_sources_and_their_zeros():
    X = np.eye(4)
    zarr.create_array("a.zarr", data=X, zarr_format=2, fill_value=0)
    with h5py.File("a.h5", "w") as file:
        file["X"] = X
    for path, kind in (("a.zarr", ZarrSource), ("a.h5", Hdf5Source)):
        assert type(unwrapped(es.open(path))) is kind
        np.testing.assert_array_equal(rows_of(es.open(path)), X)
    program = "import sys, eigenstream as es; es.open('a.h5'); es.open('a.zarr');"
    program += "sys.exit('xarray' in sys.modules or 'netCDF4' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_limits_given_as_floats_are_in_unpacked_units():
    stored("a.nc", SHORTS, scale_factor=0.1, add_offset=300.0, valid_range=np.array([150.0, 400.0]))
    expected = [[205, 300, 300.7], [200.1, np.nan, np.nan], [np.nan] * 3]
    np.testing.assert_allclose(rows_of(es.open("a.nc")), expected)


def test_all_256_bytes_are_data():
    stored("a.nc", np.array([[255, 0]], "u1"))
    assert rows_of(es.open("a.nc"))[0].tolist() == [255, 0]


def test_the_limits_of_a_field_are_not_applied_to_its_anomalies():
    sea().assign_attrs(valid_range=[200.0, 350.0]).to_netcdf("a.nc")
    with xr.set_options(keep_attrs=True):
        anomalies = xr.load_dataarray("a.nc") - 285
    assert_same_pca(es.PCA(2).fit(anomalies), flat(anomalies))


def test_a_variable_shorter_than_its_unlimited_axis_has_gaps_at_the_end():
    with netCDF4.Dataset("a.nc", "w") as file:
        file.createDimension("t", None)
        file.createDimension("x", 3)
        file.createVariable("short", "f8", ("t", "x"))[:2] = 1
        file.createVariable("long", "f8", ("t", "x"))[:4] = 2
    np.testing.assert_array_equal(rows_of(es.open("a.nc/short"))[:, 0], [1, 1, np.nan, np.nan])


@pytest.mark.parametrize("form", CLASSIC)
@pytest.mark.parametrize("others", [0, 2])
def test_classic_records_are_found_with_and_without_padding(form, others, monkeypatch):
    monkeypatch.setattr(raw, "_BUFFER_BYTES", 200)
    monkeypatch.setattr(raw, "_GAP_BYTES", 40)
    values = np.arange(7 * 15, dtype="i2").reshape(7, 3, 5)
    with netCDF4.Dataset("a.nc", "w", format=form) as file:
        for dim, length in {"t": None, "y": 3, "x": 5}.items():
            file.createDimension(dim, length)
        for name in ["before", "v", "after"][1 - others // 2 : 2 + others // 2]:
            file.createVariable(name, "i2", ("t", "y", "x"))[:] = values + (name != "v")
    for order in itertools.permutations(range(3)):
        source = es.open("a.nc/v", samples=order[:2])
        expected = flat(values.transpose(order), 2)
        np.testing.assert_array_equal(rows_of(source, 2, 14, 4), expected[2:14])


@pytest.mark.parametrize("form", CLASSIC)
def test_a_classic_file_that_is_cut_short_is_refused(form):
    stored("whole.nc", normal(50, 4), form)
    whole = Path("whole.nc").read_bytes()
    for length in (6, 40, 70, 500, len(whole) - 1):
        Path("a.nc").write_bytes(whole[:length])
        assert "cut short" in refusal("pca", "a.nc")
    with netCDF4.Dataset("a.nc") as file, pytest.raises(es.InputError, match="cut short"):
        es.open(file["v"])
    with xr.open_dataset("a.nc") as data, pytest.raises(es.InputError, match="cut short"):
        es.open(data.v)


def test_the_packed_wind_file_gives_its_known_variances():
    found = facts("pca", f"{outside_file('wind_packed.nc')}/u", "-k", 3)
    assert (found["n_samples_seen"], found["n_features_in"]) == (10, 162)
    expected = [281.3529816, 13.98373743, 6.792530079]
    np.testing.assert_allclose(found["explained_variance"], expected, rtol=1e-9)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=4).map(tuple), st.data())
def test_boxes_hold_a_range_in_order(shape, data):
    items = np.arange(np.prod(shape)).reshape(shape)
    start, stop = sorted(data.draw(st.integers(0, items.size)) for _ in range(2))
    found = [it for box in boxes(start, stop, shape) for it in items[box].flat]
    assert found == list(range(start, stop))


@pytest.mark.parametrize("chunk_bytes", [64, 2**24])
@pytest.mark.parametrize("samples", [("time", "lat"), ("lat", "lon"), ("lon", "time"), ("lat",)])
def test_any_axes_can_count_the_rows(samples, chunk_bytes, monkeypatch):
    monkeypatch.setattr(field, "_CHUNK_BYTES", chunk_bytes)
    data = sea(9)
    data.to_netcdf("a.nc", encoding={"sst": {"chunksizes": (1, 3, 2)}})
    data.to_zarr("a.zarr")
    zarr.create_array("plain.zarr", data=data.values)
    expected = flat(data.transpose(*samples, ...), len(samples))
    numbers = data.get_axis_num(samples)
    named = [es.open(it, samples=samples) for it in ("a.nc", "a.zarr", data, data.chunk(2))]
    plain = ("plain.zarr", data.values, dask.array.from_array(data.values, 3))
    for source in named + [es.open(it, samples=numbers) for it in plain]:
        np.testing.assert_array_equal(rows_of(source, block_rows=7), expected)
        np.testing.assert_array_equal(rows_of(source, 1, 3), expected[1:3])


def test_wrong_names_are_answered_with_the_right_ones():
    xr.Dataset({"sst": sea(), "ice": sea()}).to_netcdf("a.nc")
    assert "a.nc/ice" in refusal("pca", "a.nc")
    assert "'ice'" in refusal("pca", "a.nc/snow")
    assert "'time', 'lat', 'lon'" in refusal("pca", "a.nc/sst", "--samples", "day")
    assert "twice" in refusal("pca", "a.nc/sst", "--samples", "time,0")
    assert "no column names" in refusal("pca", "a.nc/sst", "--columns", "a")
    assert "run along (time)" in refusal("lda", "a.nc/sst", "--labels", "lat")
    by_latitude = ("--samples", "lat", "--feature-weights", "coslat")
    assert "no latitude along its columns" in refusal("pca", "a.nc/sst", *by_latitude)
    with pytest.raises(es.InputError, match=r"Dataset.*'sst', 'ice'"):
        es.open(xr.load_dataset("a.nc"))


@pytest.mark.parametrize("path", ["classic.nc", "a.nc", "a.zarr"])
def test_bounds_and_curved_coordinates_are_not_taken_for_the_field(path):
    latitudes = LAT[:, None] + np.arange(5)
    data = xr.Dataset(
        {"v": (("t", "y", "x"), sea().values), "t_bounds": (("t", "end"), np.ones((40, 2)))},
        {
            "t": ("t", np.arange(40), {"bounds": "t_bounds"}),
            "phi": (("x", "y"), latitudes.T, {"standard_name": "latitude"}),
        },
    )
    form = "NETCDF3_CLASSIC" if path == "classic.nc" else None
    data.to_zarr(path) if path == "a.zarr" else data.to_netcdf(path, format=form)
    model = es.PCA(3, prepare=es.Prepare(feature_weights="coslat")).fit(path)
    assert_same_pca(model, flat(data.v * np.sqrt(np.cos(np.deg2rad(latitudes)))))


def test_a_group_sees_the_coordinates_around_it():
    with netCDF4.Dataset("a.nc", "w") as file:
        for dim, length in sea().sizes.items():
            file.createDimension(dim, length)
        file.createVariable("lat", "f8", ("lat",))[:] = LAT
        file.createVariable("ocean/sst", "f8", sea().dims)[:] = sea().values
    np.testing.assert_array_equal(es.open("a.nc").column_values("latitude"), LAT.repeat(5))
    with h5py.File("a.nc") as file, h5py.File("copy.h5", "w") as copy:
        file.copy("ocean/sst", copy)
    np.testing.assert_array_equal(rows_of(es.open("copy.h5")), flat(sea()))


def test_a_stored_mask_selects_columns():
    tropics = abs(sea().lat) < 40
    xr.Dataset({"sst": sea(), "tropics": tropics}).to_netcdf("a.nc")
    model = es.PCA(2, prepare=es.Prepare(select="tropics")).fit("a.nc/sst")
    assert_same_pca(model, flat(sea()[:, 1:3]))


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_labels_keep_their_text_and_their_gaps(form):
    words, codes = np.array(["El Niño", "calm"] * 20), np.arange(40.0) % 3
    codes[5] = np.nan
    data = xr.Dataset({"sst": sea(), "word": ("time", words), "code": ("time", codes)})
    data.to_netcdf("a.nc", format=form, encoding={"code": {"dtype": "i2", "_FillValue": -1}})
    assert_same_lda(es.LDA().fit("a.nc/sst", "word"), flat(sea()), words)
    with pytest.warns(es.EigenstreamWarning, match="1 of 40 rows"):
        classes = es.LDA(missing="drop").fit("a.nc/sst", "code").classes_
    assert (classes.tolist(), classes.dtype.kind) == ([0, 1, 2], "i")


def test_labels_on_a_map_follow_the_pixels_whatever_their_axis_order():
    cover = np.arange(20).reshape(5, 4) % 3
    xr.Dataset({"sst": sea(3), "cover": (("lon", "lat"), cover)}).to_netcdf("a.nc")
    model = es.LDA().fit(es.open("a.nc/sst", samples=["lat", "lon"]), "cover")
    assert_same_lda(model, flat(sea(3)).T, cover.T.ravel())


def test_each_file_is_unpacked_by_its_own_attributes():
    sea().to_netcdf("a1.nc", encoding={"sst": PACKED})
    other = sea(seed=1).rename(lat="latitude").assign_coords(latitude=LAT.astype("f4"))
    other.to_netcdf(
        "a2.nc", encoding={"sst": PACKED | {"scale_factor": 0.002, "add_offset": 270.0}}
    )
    expected = np.concatenate([flat(xr.load_dataarray(f"a{i}.nc")) for i in (1, 2)])
    assert_same_pca(es.PCA(3).fit("a*.nc/sst"), expected)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda it: it.transpose("time", "lon", "lat"), r"\(lat, lon\) in one and \(lon, lat\)"),
        (lambda it: it[:, ::-1], "lat is -60.0 in one where it is 75.0"),
        (lambda it: it.assign_coords(lon=it.lon - 180), "lon is 0.0 in one where it is -180.0"),
    ],
)
def test_another_grid_is_never_mixed_in(change, reason):
    square = sea()[..., :4]
    square.to_netcdf("a1.nc")
    change(square).to_netcdf("a2.nc")
    es.PCA(2).fit("a1.nc").save("model.npz")
    model = es.load("model.npz")
    for attempt in (
        lambda: es.PCA(2).fit("a*.nc/sst"),
        lambda: es.PCA(2).fit(iter([square, change(square)])),
        lambda: model.transform("a2.nc"),
        lambda: model.transform(change(square)),
        lambda: model.partial_fit("a2.nc"),
        lambda: model.merge(es.PCA(2).fit("a2.nc")),
    ):
        with pytest.raises(es.InputError, match=reason):
            attempt()
    np.testing.assert_allclose(model.transform(square), model.transform(square.values))


@pytest.mark.slow
def test_a_cluster_reads_files_in_an_object_store(bucket, client):  # noqa: F811
    years = [sea(start=f"200{i}-01-01", seed=i) for i in (0, 1)]
    for i, form in enumerate(["NETCDF4", "NETCDF3_64BIT"]):
        years[i].to_netcdf(f"sst_{i}.nc", format=form)
        bucket.upload(f"sst_{i}.nc")
    source = es.open(f"{bucket.url}/sst_*.nc/sst", storage_options=bucket.options)
    model, whole = es.PCA(3).fit(source), xr.concat(years, "time")
    assert_same_pca(model, flat(whole))
    es.write(model.transform(source), "scores.nc", like=source)
    xr.testing.assert_allclose(xr.load_dataarray("scores.nc"), model.transform(whole))


@pytest.mark.slow
def test_memory_is_flat_at_ten_times_the_rows():
    block, forms = (1000 * normal(2000, 16, 16)).astype("i2"), ["NETCDF4", "NETCDF3_64BIT_OFFSET"]
    for form, (size, copies) in product(forms, [("small", 5), ("large", 50)]):
        with netCDF4.Dataset(f"{size}-{form}.nc", "w", format=form) as file:
            for dim, length in {"t": 2000 * copies, "y": 16, "x": 16}.items():
                file.createDimension(dim, length)
            variable = file.createVariable("v", "i2", ("t", "y", "x"))
            for i in range(copies):
                variable[2000 * i : 2000 * (i + 1)] = block
            variable.scale_factor = 0.01
    job = """
        for path in sorted(Path().glob("{0}-*.nc")):
            with es.options(memory="64MB", workers=1):
                es.write(es.PCA(8).fit_transform(path), f"scores-{{path}}", like=path)
            path.unlink()
    """
    added = peak_above(job.format("small"), job.format("large"))
    assert len(list(Path().glob("scores-large-*"))) == 2
    assert added < 32e6, "each large file holds 205 MB once it is unpacked"

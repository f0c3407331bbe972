"""Results in the type and the shape that were asked for."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import eigenstream as es
from tests.support.commands import facts, refusal
from tests.support.reference import blobs, reference_pca

pytestmark = [
    pytest.mark.filterwarnings("ignore::eigenstream.EigenstreamWarning"),
    pytest.mark.filterwarnings("ignore::UserWarning:zarr"),
]

X, y = blobs(n=120, d=5)
CUBE, SCORES = X.T.reshape(5, 10, 12), reference_pca(X, 3).transform(X)
ARRAYS = ["s.npy", "s.h5", "s.h5/a", "s.zarr", "s.zarr/a", "s.nc"]
CRS = {"grid_mapping_name": "transverse_mercator", "false_easting": 5e5}


def stored(path):
    """Return the values of a result as its own library reads them, and its mark for a gap."""
    file, _, inner = path.partition("/")
    if file.endswith(".npy"):
        return np.load(file), None
    if file.endswith((".h5", ".nc")):
        with h5py.File(file) as group:
            array = group[inner or next(it for it in ("data", "scores", "label") if it in group)]
            return array[...], array.attrs.get("_FillValue")
    node = zarr.open(path, mode="r")
    if isinstance(node, zarr.Group):
        node = node[next(it for it in ("data", "scores", "label") if it in node)]
    return node[...], node.attrs.get("_FillValue")


def scene(cube=CUBE):
    coords = {"band": np.arange(5) * 50.0 + 400, "y": np.arange(10.0)[::-1], "x": np.arange(12.0)}
    values = (("band", "y", "x"), cube, {"grid_mapping": "crs"})
    return xr.Dataset({"cube": values, "crs": ((), 0, CRS)}, coords)


@pytest.fixture
def pixels():
    np.save("cube.npy", CUBE)
    return es.open("cube.npy", samples=[1, 2])


@pytest.mark.parametrize("path", ARRAYS)
@pytest.mark.parametrize("dtype", ["float16", "float32", "int16"])
def test_values_are_rounded_to_the_type(path, dtype):
    if (path, dtype) == ("s.nc", "float16"):
        with pytest.raises(es.InputError, match="NetCDF lacks"):
            es.write(X, path, dtype=dtype)
        return
    es.write(iter([X[:7], X[7:]]), path, dtype=dtype)
    expected = (np.rint(X) if dtype == "int16" else X).astype(dtype)
    assert_array_equal(stored(path)[0], expected, strict=True)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (65520.0, "float16"),
        (1e39, "float32"),
        (127.5, "int8"),
        (-1, "uint64"),
        (2.0**63, "int64"),
        (np.nan, "int32"),
        (2049, "float16"),
    ],
)
def test_a_value_that_the_type_cannot_hold_is_refused(value, dtype):
    values = np.zeros((9, 2), type(value))
    values[7, 1] = value
    with pytest.raises(es.InputError, match=f"Row 7 .*{dtype} cannot hold"):
        es.write(iter([values[:4], values[4:]]), "s.zarr", dtype=dtype)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("dtype", ["half-ish", "U3", complex, bool])
def test_a_type_that_is_not_a_number_is_refused(dtype):
    with pytest.raises(es.InputError, match="not a type of number"):
        es.write(X, "s.npy", dtype=dtype)


def test_the_workers_of_a_cluster_store_the_type(client, pixels):
    model = es.PCA(3).fit(X)
    es.write(model.transform(pixels), "s.zarr", dtype="float16")
    assert_array_equal(stored("s.zarr")[0], SCORES.astype("f2"), strict=True)
    with pytest.raises(es.InputError, match="float16 cannot hold"):
        es.write(model.transform(pixels) * 1e6, "big.zarr", dtype="float16")
    es.write(model.transform(pixels), "images.zarr", keep_shape=True)
    assert_allclose(stored("images.zarr")[0], SCORES.reshape(10, 12, 3), atol=1e-12)


def test_a_list_column_comes_with_its_ids():
    ids = [f"doc{i}" for i in range(120)]
    pq.write_table(pa.table({"id": ids, "vector": list(X)}), "in.parquet")
    es.PCA(4).fit(X).save("m.npz")
    line = "transform m.npz in.parquet/vector -k 3 --keep id --dtype float16 -o out.parquet/vector"
    facts(*line.split())
    table = pq.read_table("out.parquet")
    assert table.column_names == ["id", "vector"] and table["id"].to_pylist() == ids
    assert table["vector"].type == pa.list_(pa.float16(), 3)
    values = table["vector"].combine_chunks().flatten().to_numpy()
    assert_array_equal(values.reshape(-1, 3), SCORES.astype("f2"))
    assert es.open("out.parquet/vector").shape == (120, 3)
    assert "already exists" in refusal(*line.split())
    facts(*line.split(), "--overwrite")


def test_a_list_column_replaces_no_other_column():
    pd.DataFrame({"text": ["a"], "vector": [[1.0]]}).to_parquet("out.parquet")
    before = Path("out.parquet").read_bytes()
    with pytest.raises(es.InputError, match="'text', which would be lost"):
        es.write(X, "out.parquet/vector", overwrite=True)
    with pytest.raises(es.InputError, match="the input"):
        es.write(X, "out.parquet/more", like="out.parquet/vector", overwrite=True)
    assert Path("out.parquet").read_bytes() == before


@pytest.mark.parametrize("path", ARRAYS)
def test_scores_and_rebuilt_rows_get_the_axes_of_the_input(path, pixels):
    model = es.PCA(3).fit(pixels)
    es.write(model.transform(pixels), path, keep_shape=True, model=model)
    assert_allclose(stored(path)[0], SCORES.reshape(10, 12, 3), atol=1e-12)
    rebuilt = model.inverse_transform(model.transform(pixels))
    es.write(rebuilt, path, keep_shape=True, overwrite=True)
    expected = reference_pca(X, 3).inverse_transform(SCORES).reshape(10, 12, 5)
    assert_allclose(stored(path)[0], expected, atol=1e-12)


@pytest.mark.parametrize("path", ARRAYS)
@pytest.mark.parametrize(
    ("labels", "dtype", "stored_as", "gap"),
    [("u1", None, "i2", -(2**15)), ("i4", None, "i4", -(2**31)), ("i8", "uint8", "u1", 255)],
)
def test_a_class_map_with_gaps_stays_integers(path, labels, dtype, stored_as, gap):
    holed = CUBE.copy()
    holed[2, 3, 4] = np.nan
    np.save("cube.npy", holed)
    model = es.LDA(missing="drop").fit(X, y.astype(labels))
    classes = model.predict(es.open("cube.npy", samples=[1, 2]))
    es.write(classes, path, keep_shape=True, dtype=dtype)
    expected = model.predict(X).data.astype(stored_as).reshape(10, 12)
    expected[3, 4] = gap
    values, mark = stored(path)
    assert_array_equal(values, expected, strict=True)
    assert path == "s.npy" or mark == gap


def test_a_class_is_never_taken_for_a_gap():
    classes = np.ma.masked_equal([1, 255, 0], 0)
    with pytest.raises(es.InputError, match="255, which uint8 keeps for missing"):
        es.write(classes, "s.zarr", dtype="uint8")


@pytest.mark.parametrize("chunks", [None, {"y": 4}])
def test_a_class_map_of_a_data_array_is_stored_as_integers(chunks):
    cube = scene().cube.where(lambda it: it.x != 4)
    model = es.LDA(missing="drop").fit(X, y)
    classes = model.predict(es.open(cube.chunk(chunks) if chunks else cube, samples=["y", "x"]))
    es.write(classes, "s.zarr", keep_shape=True)
    assert stored("s.zarr")[0].dtype == y.dtype
    expected = np.where(np.arange(12) != 4, model.predict(X).reshape(10, 12), np.nan)
    assert_array_equal(xr.open_zarr("s.zarr").label, expected)


@pytest.mark.parametrize("path", ["s.npy", "s.zarr", "s.nc"])
def test_rows_that_were_not_chosen_are_missing_in_the_image(path, pixels):
    chosen = np.arange(120) % 7 > 2
    es.write(es.PCA(3).fit(X).transform(pixels[chosen]), path, keep_shape=True)
    expected = np.where(chosen[:, None], SCORES, np.nan).reshape(10, 12, 3)
    assert_allclose(stored(path)[0], expected, atol=1e-12)


@pytest.mark.parametrize("given", ["in.nc/cube", "old.nc/cube", "in.zarr/cube", "array"])
def test_a_zarr_group_holds_what_a_netcdf_file_does(given):
    if given == "in.zarr/cube":
        scene().to_zarr("in.zarr")
    else:
        scene().to_netcdf("in.nc"), scene().to_netcdf("old.nc", format="NETCDF3_64BIT")
    if given == "array":
        given = xr.load_dataset("in.nc", decode_coords="all").cube
    source = es.open(given, samples=["y", "x"])
    model = es.PCA(3).fit(source)
    for path in ("s.zarr", "s.nc"):
        es.write(model.transform(source), path, keep_shape=True, model=model)
    group = xr.open_zarr("s.zarr").load()
    xr.testing.assert_identical(group.drop_attrs(deep=False), xr.load_dataset("s.nc"))
    assert group.scores.dims == ("y", "x", "component")
    assert_array_equal(group.y, scene().y)
    assert group[group.scores.attrs["grid_mapping"]].attrs == CRS
    assert group.components.dims == ("component", "band")
    assert_allclose(group.components, reference_pca(X, 3).components_, atol=1e-12)
    assert_allclose(group.explained_variance, reference_pca(X, 3).explained_variance_)
    again = model.inverse_transform("s.zarr/scores")
    es.write(again, "cube.zarr", keep_shape=True, like=source)
    assert_array_equal(xr.open_zarr("cube.zarr").data.band, scene().band)


@pytest.mark.parametrize("version", [2, 3])
def test_images_join_the_store_of_their_input(version):
    holed = CUBE.copy()
    holed[:, 0, 0] = np.nan
    scene(holed).to_zarr("in.zarr", zarr_format=version)
    source, model = es.open("in.zarr/cube", samples=["y", "x"]), es.LDA(missing="drop").fit(X, y)
    es.write(model.predict(source), "in.zarr/classes", keep_shape=True)
    store = xr.open_zarr("in.zarr")
    assert store.cube.equals(scene(holed).cube) and store.classes.dims == ("y", "x")
    assert store.classes.attrs["grid_mapping"] == "crs"
    assert_array_equal(store.classes.values.ravel(), [np.nan, *model.predict(X[1:])])


def test_a_group_is_replaced_only_while_it_is_no_more_than_a_result(pixels):
    scores = es.PCA(3).fit(X).transform(pixels)
    es.write(scores, "s.zarr", keep_shape=True)
    es.write(scores, "s.zarr", keep_shape=True, overwrite=True)
    es.write(y, "s.zarr/mine")
    for keep_shape in (False, True):
        with pytest.raises(es.InputError, match="not a result"):
            es.write(scores, "s.zarr", keep_shape=keep_shape, overwrite=True)
    assert_array_equal(stored("s.zarr/mine")[0], y)


def test_a_result_that_does_not_know_its_input_asks_for_it(pixels):
    model = es.PCA(3).fit(X)
    flipped = model.transform(pixels)[::-1]
    for result in (SCORES, flipped, model.inverse_transform(flipped)):
        with pytest.raises(es.InputError, match="like="):
            es.write(result, "s.npy", keep_shape=True)
    es.write(iter([SCORES[:50], SCORES[50:]]), "s.npy", keep_shape=True, like=pixels)
    assert_array_equal(np.load("s.npy"), SCORES.reshape(10, 12, 3))
    with pytest.raises(es.InputError, match="120"):
        es.write(iter([SCORES, SCORES]), "t.zarr", keep_shape=True, like=pixels)


def test_the_flags_are_checked_before_the_fit(pixels):
    line = ["pca", "cube.npy", "--samples", "1,2", "-k", 3, "-o", "m.npz"]
    assert "is a table" in refusal(*line, "--scores", "s.csv", "--keep-shape")
    assert "type of number" in refusal(*line, "--scores", "s.npy", "--dtype", "flaot")
    assert "--scores" in refusal(*line, "--keep-shape")
    assert not Path("m.npz").exists()
    facts(*line, "--scores", "s.npy", "--keep-shape", "--dtype", "float32")
    assert_array_equal(np.load("s.npy"), SCORES.reshape(10, 12, 3).astype("f4"), strict=True)


def test_images_of_a_geotiff_keep_its_place_on_the_map():
    keys = (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32633)
    tags = [
        (33550, "d", 3, (30, 30, 0)),
        (33922, "d", 6, (0, 0, 0, 6e5, 5e6, 0)),
        (34735, "H", 12, keys),
    ]
    layout = {"photometric": "minisblack", "planarconfig": "separate", "extratags": tags}
    pytest.importorskip("tifffile").imwrite("scene.tif", CUBE, **layout)
    es.write(es.PCA(3).fit_transform("scene.tif"), "s.zarr", keep_shape=True)
    scores = xr.open_zarr("s.zarr").scores
    assert_array_equal(scores.x, 600015 + 30 * np.arange(12))
    assert scores[scores.attrs["grid_mapping"]].attrs == {"spatial_ref": "EPSG:32633"}

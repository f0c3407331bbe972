"""GeoTIFF, ENVI and .vrt, against what rasterio itself reads."""

import re
import warnings
from pathlib import Path

import fsspec
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eigenstream as es
from eigenstream.io.remote import RemoteFile
from tests.support.commands import facts
from tests.support.contract import SourceContract, rows_of
from tests.support.memory import peak_above
from tests.support.reference import assert_same_lda, assert_same_pca, reference_pca

rasterio = pytest.importorskip("rasterio")
pytestmark = pytest.mark.filterwarnings(
    "ignore::rasterio.errors.NotGeoreferencedWarning", "ignore:.*have gaps"
)

rng = np.random.default_rng(0)
GROUND = rng.integers(1, 4, (37, 41)).astype("u1")
CUBE = (rng.normal(2000, 300, (5, 4))[:, GROUND] + rng.normal(0, 50, (5, 37, 41))).astype("i2")
PIXELS = CUBE.reshape(5, -1).T
SEEN = rng.random((37, 41)) > 0.2
PLACE = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 6e5, 0, -30, 5e6)}
TILES = {"tiled": True, "blockxsize": 16, "blockysize": 16}
NAMES = ("blue", "green", "red", "nir", "swir")


def save(path, cube, driver="GTiff", mask=None, set=(), **how):
    count, height, width = cube.shape
    with rasterio.open(
        path, "w", driver, width, height, count, dtype=cube.dtype, **PLACE | how
    ) as image:
        for name, value in dict(set).items():
            setattr(image, name, value)
        image.write(cube)
        if mask is not None:
            image.write_mask(mask)
    return path


def band_xml(name, number=1, kind="Int16", inside="", relative=1):
    return (
        f'<VRTRasterBand dataType="{kind}">{inside}<SimpleSource>'
        f'<SourceFilename relativeToVRT="{relative}">{name}</SourceFilename>'
        f"<SourceBand>{number}</SourceBand></SimpleSource></VRTRasterBand>"
    )


def save_vrt(path, bands, shape=(37, 41)):
    Path(path).write_text(
        f'<VRTDataset rasterXSize="{shape[1]}" rasterYSize="{shape[0]}"><SRS>EPSG:32633</SRS>'
        f"<GeoTransform>6e5, 30, 0, 5e6, 0, -30</GeoTransform>{''.join(bands)}</VRTDataset>"
    )
    return path


def save_bands(cube, kind="Int16"):
    files = [save(f"B{i}.tif", band[None]) for i, band in enumerate(cube)]
    return save_vrt("a.vrt", [band_xml(file, kind=kind) for file in files], cube.shape[1:])


def theirs(path, bands=None):
    """Return the pixels as rasterio reads them, scaled, with NaN in the gaps."""
    with rasterio.open(path) as image:
        planes = [
            image.read(i, masked=True).astype(float) * image.scales[i - 1] + image.offsets[i - 1]
            for i in bands or image.indexes
        ]
    return np.ma.stack(planes).filled(np.nan).reshape(len(planes), -1).T


def assert_reads_as_rasterio(path, bands=None):
    expected = theirs(path, bands)
    assert_array_equal(rows_of(es.open(path)), expected)
    assert_array_equal(rows_of(es.open(path), 700, 1300, 50), expected[700:1300])
    return expected


def in_store(*names):
    for name in names:
        fsspec.filesystem("memory").put(name, f"/gdal/{Path.cwd().name}/{name}")
    return f"memory://gdal/{Path.cwd().name}/{names[0]}"


class TestContract(SourceContract):
    @pytest.fixture(params=["tif", "envi", "vrt"])
    def store(self, request):
        def store(X, y):
            cube = X.T.reshape(12, 10, 53)
            if request.param == "vrt":
                return save_bands(cube, "Float64"), y
            if request.param == "envi":
                return save("a.img", cube, "ENVI"), y
            return save("a.tif", cube, compress="deflate", **TILES), y

        return store


@pytest.mark.parametrize(
    ("how", "pixels"),
    [
        ({"interleave": "pixel"}, [0, 1]),
        ({"interleave": "band", "compress": "zstd", **TILES}, [1, 2]),
        ({"driver": "ENVI", "interleave": "bip"}, [0, 1]),
        ({"driver": "ENVI", "interleave": "bil"}, [1, 2]),
        ({"driver": "ENVI", "interleave": "bsq"}, [1, 2]),
    ],
)
def test_the_bands_are_the_last_axis_where_a_pixel_is_stored_whole(how, pixels):
    assert_reads_as_rasterio(save("a.img", CUBE, **how))
    assert_array_equal(rows_of(es.open("a.img", samples=pixels)), PIXELS)
    assert_array_equal(rows_of(es.open("a.img", samples="band")), PIXELS.T)


def test_tiles_that_are_not_stored_are_missing():
    how = {"dtype": "float32", "nodata": -3.4e38, "sparse_ok": True, **TILES, **PLACE}
    with rasterio.open("a.tif", "w", "GTiff", 41, 37, 5, **how) as image:
        image.write(CUBE[:, :16].astype("f4"), window=((0, 16), (0, 41)))
    assert np.isnan(assert_reads_as_rasterio("a.tif")[16 * 41 :]).all()
    assert_same_pca(es.PCA(2, missing="drop").fit("a.tif"), PIXELS[: 16 * 41])


def test_nan_in_lerc_is_missing():
    cube = np.where(SEEN, CUBE, np.nan).astype("f4")
    save("a.tif", cube, compress="lerc", crs=None, transform=None, **TILES)
    assert_array_equal(assert_reads_as_rasterio("a.tif"), cube.reshape(5, -1).T)


@pytest.mark.parametrize("place", [PLACE, {"crs": None, "transform": None}])
def test_an_alpha_band_is_a_mask(place):
    cube = np.r_[CUBE[:3] // 16, 255 * SEEN[None]].astype("u1")
    save("a.tif", cube, photometric="rgb", alpha="yes", **place)
    assert_array_equal(np.isnan(assert_reads_as_rasterio("a.tif", [1, 2, 3]))[:, 0], ~SEEN.ravel())
    assert_same_pca(es.PCA(2, missing="drop").fit("a.tif"), cube[:3, SEEN].T)
    with pytest.raises(es.InputError, match="missing by the alpha band"):
        es.PCA(2).fit("a.tif")
    assert_array_equal(rows_of(es.open("a.tif", nodata="none")), cube.reshape(4, -1).T)


@pytest.mark.parametrize("internal", [True, False])
def test_a_mask_marks_gaps(internal):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal):
        save("a.tif", CUBE, mask=SEEN, crs=None, transform=None)
    expected = assert_reads_as_rasterio("a.tif")
    assert_array_equal(np.isnan(expected).any(axis=1), ~SEEN.ravel())
    assert_array_equal(
        rows_of(es.open(in_store("a.tif", *map(str, Path().glob("*.msk"))))), expected
    )
    assert_array_equal(rows_of(es.open("a.tif", nodata="none")), PIXELS)


def test_each_band_is_scaled_and_nodata_is_a_stored_value():
    cube = np.where(SEEN, CUBE, -9999).astype("i2")
    scaling = {"scales": [1e-4, 2, 1, 0.5, 3], "offsets": [-0.1, 0, 7, 0, 1]}
    assert np.isnan(assert_reads_as_rasterio(save("a.tif", cube, nodata=-9999, set=scaling))).any()
    save("b.tif", cube, nodata=CUBE[0, 5, 5], set=scaling)
    assert_array_equal(rows_of(es.open("b.tif", nodata=-9999)), theirs("a.tif"))
    assert not np.isnan(rows_of(es.open("a.tif", nodata="none"))).any()


def test_bands_are_matched_by_their_descriptions():
    model = es.PCA(2).fit(save("a.tif", CUBE, set={"descriptions": NAMES}))
    turned = save("b.tif", CUBE[::-1], set={"descriptions": NAMES[::-1]})
    assert_allclose(model.transform(turned), reference_pca(PIXELS, 2).transform(PIXELS), atol=1e-8)
    assert_array_equal(rows_of(es.open("a.tif", columns=["nir", "red"])), PIXELS[:, [3, 2]])


def test_a_glob_of_scenes_with_label_images():
    for i in (0, 1):
        save(f"x{i}.tif", CUBE + i)
        save(f"y{i}.tif", (GROUND * SEEN)[None], nodata=0)
    with warnings.catch_warnings(action="ignore", category=es.EigenstreamWarning):
        model = es.LDA(missing="drop").fit("x*.tif", "y*.tif")
    known = CUBE[:, SEEN].T
    assert_same_lda(model, np.r_[known, known + 1], np.tile(GROUND[SEEN], 2))


def test_envi_is_read_by_its_header_and_refused_if_cut_short():
    save("a.img", np.where(SEEN, CUBE, -1).astype("i2"), "ENVI", nodata=-1)
    for path in ("a.hdr", in_store("a.hdr", "a.img")):
        assert_array_equal(rows_of(es.open(path)), theirs("a.img"))
    Path("a.img").write_bytes(Path("a.img").read_bytes()[:-100])
    with pytest.raises(es.InputError, match=r"a.img is cut short"):
        es.open("a.hdr")


def test_a_failed_read_of_a_store_is_not_taken_for_zeros(monkeypatch):
    save("a.img", CUBE, "ENVI")
    source = es.open(in_store("a.img", "a.hdr"))

    read_at = RemoteFile._read_at

    def expiring(file, offset, length):
        if offset > 5000:
            raise PermissionError("expired")
        return read_at(file, offset, length)

    monkeypatch.setattr(RemoteFile, "_read_at", expiring)
    with pytest.raises(es.InputError, match="expired"):
        rows_of(source)


def test_a_vrt_joins_bands_of_any_type_and_format():
    save("a.tif", CUBE)
    save("b.img", (CUBE[:1] / 7).astype("f4"), "ENVI")
    save_vrt("inner.vrt", [band_xml("a.tif", 5)])
    bands = [
        band_xml("a.tif", 2, inside=f"<NoDataValue>{CUBE[1, 20, 20]}</NoDataValue>"),
        band_xml("b.img", kind="Float32", inside="<Scale>2</Scale>"),
        band_xml("inner.vrt"),
    ]
    expected = assert_reads_as_rasterio(save_vrt("a.vrt", bands))
    assert np.isnan(expected).any()
    stored = in_store("a.vrt", "inner.vrt", "a.tif", "b.img", "b.hdr")
    with es.options(workers=2):
        assert_same_pca(es.PCA(2, missing="drop").fit(stored), expected[~np.isnan(expected[:, 0])])


def test_the_members_of_a_vrt_are_watched_and_protected():
    lazy = es.PCA(2).fit_transform(save_bands(CUBE))
    with pytest.raises(es.InputError, match="input"):
        es.write(lazy, "B3.tif", overwrite=True)
    save("B3.tif", CUBE[:1], compress="lzw")
    with pytest.raises(es.InputError, match=r"B3.tif has changed"):
        es.write(lazy, "s.npy")
    Path("B3.tif").unlink()
    with pytest.raises(es.InputError, match=r"B3.tif, which is not a file"):
        es.open("a.vrt")


def test_files_of_one_band_each_point_to_a_vrt():
    save_bands(CUBE)
    with pytest.warns(es.EigenstreamWarning, match=r"\.vrt that gdalbuildvrt -separate makes"):
        es.PCA(2).fit("B0.tif")


CODE = (
    '<VRTRasterBand subClass="VRTDerivedRasterBand"><PixelFunctionType>f</PixelFunctionType>'
    "<pixelfunctionlanguage>Python</pixelfunctionlanguage></VRTRasterBand>"
)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    ("band", "message"),
    [
        (CODE, "holds code"),
        (band_xml("memory://gdal/a.tif"), "not a file where the .vrt is kept"),
        (band_xml("/vsimem/a.tif", relative=0), "not a file where the .vrt is kept"),
        (band_xml("GTIFF_DIR:1:a.tif", relative=0), "which is not a file"),
        (band_xml("service.xml"), "is not TIFF, ENVI"),
        (band_xml("masked.tif"), "masked.tif.msk is not what GDAL writes"),
        (band_xml("a.vrt"), "names itself"),
        ('<VRTRasterBand><SimpleSource SourceFilename="a.tif"/></VRTRasterBand>', "is not read"),
        ("<GDALWarpOptions><SourceDataset>a.tif</SourceDataset></GDALWarpOptions>", "is not read"),
        ("<VRTRasterBand>", "is damaged"),
    ],
)
def test_a_vrt_leads_only_to_images_where_it_is_kept(band, message, nested):
    save("a.tif", CUBE)
    save("masked.tif", CUBE)
    save_vrt("masked.tif.msk", [band_xml("a.tif")])
    Path("service.xml").write_text("<GDAL_WMS></GDAL_WMS>")
    save_vrt("a.vrt", [band])
    with pytest.raises(es.InputError, match=re.escape(message)):
        es.open(save_vrt("outer.vrt", [band_xml("a.vrt")]) if nested else "a.vrt")


def test_a_vrt_in_a_store_cannot_name_a_local_file():
    save_vrt("a.vrt", [band_xml(Path(save("a.tif", CUBE)).resolve())])
    assert_array_equal(rows_of(es.open("a.vrt")), CUBE[0])
    with pytest.raises(es.InputError, match="not a file where"):
        es.open(in_store("a.vrt"))


def test_gdal_is_left_as_it_was():
    before = rasterio.env.get_gdal_config("GDAL_CACHEMAX")
    es.PCA(2).fit(save("a.tif", CUBE))
    assert rasterio.env.get_gdal_config("GDAL_CACHEMAX") == before
    assert rasterio.env.get_gdal_config("GDAL_NUM_THREADS") is None


@pytest.mark.parametrize("place", [{}, {"transform": rasterio.Affine(28, 7, 6e5, 7, -28, 5e6)}])
def test_scores_go_back_on_the_map(place):
    save("a.tif", np.where(SEEN, CUBE, -9999).astype("i2"), nodata=-9999, **place)
    facts("pca", "a.tif", "-k", 2, "--missing", "drop", "--scores", "s.tif")
    with rasterio.open("a.tif") as scene, rasterio.open("s.tif") as image:
        assert (image.crs, image.transform, image.nodata) == (scene.crs, scene.transform, -9999)
        assert image.descriptions == ("pca0", "pca1")
        scores = image.read(masked=True)
    known = CUBE[:, SEEN].T
    assert_array_equal(scores.mask, [~SEEN] * 2)
    assert_allclose(scores[:, SEEN].T, reference_pca(known, 2).transform(known), atol=1e-8)


def test_rows_that_were_left_out_are_nodata_and_bands_keep_their_names():
    source = es.open(save("a.tif", CUBE, set={"descriptions": NAMES}), rows=SEEN)
    model = es.PCA(5).fit(source)
    es.write(model.inverse_transform(model.transform(source)), "b.tiff", dtype="float32")
    assert_array_equal(theirs("b.tiff"), np.where(SEEN.reshape(-1, 1), PIXELS, np.nan))
    assert es.open("b.tiff").feature_names == NAMES


@pytest.mark.parametrize(
    ("first", "dtype", "nodata"), [(1, "u1", 0), (0, "u1", 255), (0, None, -(2**31))]
)
def test_the_nodata_of_the_input_is_kept_unless_it_is_a_class(first, dtype, nodata):
    classes = GROUND.astype(int) - 1 + first
    save("a.tif", CUBE * SEEN, nodata=0)
    es.LDA(missing="drop").fit("a.tif", classes.ravel()).save("m.npz")
    facts("predict", "m.npz", "a.tif", "-o", "c.tif", *(["--dtype", dtype] if dtype else []))
    assert_array_equal(theirs("c.tif").reshape(37, 41), np.where(SEEN, classes, np.nan))
    with rasterio.open("c.tif") as image:
        assert image.nodata == nodata


@pytest.mark.parametrize(
    ("names", "numbers"), [(["water", "crop", "town"], [2, 0, 1]), (["10", "2", "-1"], [10, 2, -1])]
)
def test_text_classes_are_numbered_and_named_in_tags(names, numbers):
    model = es.LDA().fit(save("a.tif", CUBE), np.array(names)[GROUND.ravel() - 1])
    es.write(model.predict(es.open("a.tif", rows=SEEN)), "c.tif")
    expected = np.where(SEEN, np.array(numbers)[GROUND - 1], np.nan)
    assert_array_equal(theirs("c.tif").reshape(37, 41), expected)
    with rasterio.open("c.tif") as image:
        assert [image.tags(1)[f"CLASS_{number}"] for number in numbers] == names


def test_a_cube_in_another_format_gives_its_coordinates_to_the_image():
    es.write(es.PCA(3).fit_transform(save("a.tif", CUBE)), "s.zarr", keep_shape=True)
    es.write(es.PCA(2).fit_transform("s.zarr/scores"), "memory://gdal/out.tif")
    fsspec.filesystem("memory").get("/gdal/out.tif", "out.tif")
    with rasterio.open("out.tif") as image:
        assert (image.crs, image.transform) == tuple(PLACE.values())


def test_the_overviews_of_a_replaced_image_go_with_it():
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        save("s.tif", CUBE, mask=SEEN)
    es.write(es.PCA(2).fit_transform(save("a.tif", CUBE)), "s.tif", overwrite=True)
    assert not np.isnan(theirs("s.tif")).any()


def test_what_is_not_one_image_is_refused():
    save("a.tif", CUBE)
    save("b.tif", CUBE)
    np.save("table.npy", PIXELS)
    for source, message in [
        ("table.npy", "holds one image"),
        (es.open("a.tif", samples=["x", "y"]), r"samples=\['y', 'x'\]"),
        ("[ab].tif", "Write each scene apart"),
    ]:
        with pytest.raises(es.InputError, match=message):
            es.write(es.PCA(2).fit_transform(source), "out.tif")
    with pytest.raises(es.InputError, match="like="):
        es.write(PIXELS, "out.tif")
    with pytest.raises(es.InputError, match='dtype="float64"'):
        es.write(np.full(len(PIXELS), 2**40), "out.tif", like="a.tif")
    with pytest.raises(es.InputError, match='Use "float32"'):
        es.write(PIXELS, "out.tif", like="a.tif", dtype="float16")
    assert not list(Path().glob("*out.tif*"))


@pytest.mark.slow
def test_a_fit_and_its_scores_stay_in_the_budget():
    save("small.tif", CUBE)
    save("large.tif", np.tile(CUBE, (1, 120, 50)), tiled=True, blockxsize=64, blockysize=64)
    work = 'es.write(es.PCA(2).fit_transform("{0}.tif"), "{0}-scores.tif")'
    large = f'with es.options(memory="30MB", workers=2): {work.format("large")}'
    assert peak_above(work.format("small"), large) < 30e6

"""TIFF as tifffile writes it: plain, OME-TIFF, ImageJ's stacks, and with GeoTIFF's tags."""

import uuid
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
import tifffile

import eigenstream as es
from tests.support.commands import facts
from tests.support.contract import SourceContract, rows_of
from tests.support.memory import peak_above
from tests.support.reference import assert_same_lda, assert_same_pca

CUBE = np.random.default_rng(0).integers(1, 4000, (5, 37, 41)).astype(np.uint16)
PIXELS = CUBE.reshape(5, -1).T
GREY = {"photometric": "minisblack"}
LAYOUTS = {
    "plain": {},
    "big-endian": {"byteorder": ">", "bigtiff": True},
    "strips": {"compression": "zlib", "rowsperstrip": 5},
    "tiles": {"tile": (16, 32)},
    "lzw tiles": {"tile": (16, 16), "compression": "lzw", "predictor": True, "byteorder": ">"},
}


class TestContract(SourceContract):
    @pytest.fixture(params=["plain", "strips"])
    def store(self, request):
        def store(X, y):
            image = X.reshape(10, 53, 12)
            tifffile.imwrite(
                "a.tif", image, planarconfig="contig", **GREY, **LAYOUTS[request.param]
            )
            return "a.tif", y

        return store


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", ["contig", "separate", "ome"])
def test_the_rows_of_an_image_with_bands_are_its_pixels(layout, kind):
    how = {"ome": True, "metadata": {"axes": "CYX"}} if kind == "ome" else {"planarconfig": kind}
    image = np.moveaxis(CUBE, 0, -1) if kind == "contig" else CUBE
    tifffile.imwrite("a.tif", image, **GREY, **how, **LAYOUTS[layout])
    np.testing.assert_array_equal(rows_of(es.open("a.tif")), PIXELS)
    np.testing.assert_array_equal(rows_of(es.open("a.tif"), 700, 1300, 50), PIXELS[700:1300])


def test_jpeg_is_decoded_as_tifffile_decodes_it():
    tifffile.imwrite(
        "a.tif", np.moveaxis(CUBE[:3], 0, -1).astype("u1"), compression="jpeg", tile=(16, 16)
    )
    np.testing.assert_array_equal(
        rows_of(es.open("a.tif")), tifffile.imread("a.tif").reshape(-1, 3)
    )


def test_a_stack_of_unknown_meaning_warns_until_its_rows_are_named():
    tifffile.imwrite("a.tif", CUBE[:, :2], **GREY)
    with pytest.warns(es.EigenstreamWarning, match=r'samples=\["page"\], or samples=\["y", "x"\]'):
        es.PCA(2).fit("a.tif")
    assert_same_pca(es.PCA(2).fit(es.open("a.tif", samples=["page"])), PIXELS[:82].T)
    assert_same_pca(es.PCA(2).fit(es.open("a.tif", samples=["y", "x"])), PIXELS[:82])


@pytest.mark.parametrize("truncate", [False, True])
def test_the_rows_of_a_film_are_its_frames(truncate):
    tifffile.imwrite("a.tif", CUBE, imagej=True, truncate=truncate, metadata={"axes": "TYX"})
    np.testing.assert_array_equal(rows_of(es.open("a.tif")), PIXELS.T)
    assert es.open("a.tif").warnings() == []


def test_frames_that_were_appended_are_one_stack():
    for frame in CUBE:
        tifffile.imwrite("a.tif", frame, append=True)
    np.testing.assert_array_equal(rows_of(es.open("a.tif", samples="page")), PIXELS.T)


def test_ome_gives_its_axes_its_channel_names_and_its_first_level():
    film, channels = np.stack([CUBE, CUBE + 1]), {"Name": list("abcde")}
    with tifffile.TiffWriter("a.ome.tif") as tiff:
        tiff.write(film, subifds=1, metadata={"axes": "TCYX", "Channel": channels}, **GREY)
        tiff.write(film[..., ::2, ::2], subfiletype=1, **GREY)
    source = es.open("a.ome.tif", samples=["t", "y", "x"], columns=["d", "b"])
    np.testing.assert_array_equal(rows_of(source), np.r_[PIXELS, PIXELS + 1][:, [3, 1]])


def test_an_ome_image_in_several_files_needs_them_all():
    ids = [f"urn:uuid:{uuid.UUID(int=i)}" for i in (1, 2)]
    planes = "".join(
        f'<TiffData FirstC="{c}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{c}.ome.tif">{ids[c]}</UUID></TiffData>'
        for c in (0, 1)
    )
    for c in (0, 1):
        xml = (
            f'<?xml version="1.0"?><OME UUID="{ids[c]}"><Image><Pixels DimensionOrder="XYCZT" '
            f'Type="uint16" SizeX="41" SizeY="37" SizeC="2" SizeZ="1" SizeT="1">{planes}'
            "</Pixels></Image></OME>"
        )
        tifffile.imwrite(
            f"{c}.ome.tif", CUBE[c], description=xml, metadata=None, compression="zlib"
        )
    source = es.open("0.ome.tif")
    np.testing.assert_array_equal(rows_of(source), PIXELS[:, :2])
    assert len(source.stamp.paths) == 2
    Path("1.ome.tif").unlink()
    with pytest.raises(es.InputError, match="lacks some of the planes"):
        es.open("0.ome.tif")


def test_one_of_several_images_must_be_named():
    with tifffile.TiffWriter("a.tif") as tiff:
        tiff.write(CUBE[0])
        tiff.write(CUBE[1, :9])
    with pytest.raises(es.InputError, match=r"holds 2 images.*as in a.tif/0"):
        es.open("a.tif")
    np.testing.assert_array_equal(rows_of(es.open("a.tif/1")), CUBE[1, :9])


def save_on_a_map(path, image, west=500_000, **how):
    scale, tie = (33550, "d", 3, (30, 30, 0)), (33922, "d", 6, (0, 0, 0, west, 4_000_000, 0))
    tifffile.imwrite(path, image, extratags=[scale, tie], metadata=None, **GREY, **how)
    return path


def test_labels_must_lie_where_the_image_does():
    classes = (CUBE[0] > 2000).astype("u1")
    save_on_a_map("a.tif", CUBE, planarconfig="separate")
    assert_same_lda(es.LDA().fit("a.tif", save_on_a_map("y.tif", classes)), PIXELS, classes.ravel())
    with pytest.raises(es.InputError, match="coordinates"):
        es.LDA().fit("a.tif", save_on_a_map("y.tif", classes, west=500_300))


def test_results_carry_the_centres_of_the_pixels():
    facts("pca", save_on_a_map("a.tif", CUBE, planarconfig="separate"), "--scores", "pcs.csv")
    found = pd.read_csv("pcs.csv")[["x", "y"]].to_numpy()
    assert found[[0, 42]].tolist() == [[500_015, 3_999_985], [500_045, 3_999_955]]


def test_the_lines_of_a_map_with_one_band_are_no_rows_unless_they_are_named():
    with pytest.warns(es.EigenstreamWarning, match=r'samples=\["y"\]'):
        es.PCA(2).fit(save_on_a_map("a.tif", CUBE[0]))


@pytest.mark.parametrize("remote", [False, True])
def test_the_pages_of_a_stack_on_a_map_are_all_read(remote):
    path = save_on_a_map("a.tif", CUBE, compression="zlib")
    if remote:
        fsspec.filesystem("memory").put(path, path := "memory://tiff/pages.tif")
    np.testing.assert_array_equal(rows_of(es.open(path, samples=["y", "x"])), PIXELS)
    np.testing.assert_array_equal(rows_of(es.open(path, samples="page")), PIXELS.T)


def test_overviews_are_passed_over():
    image, how = np.moveaxis(CUBE, 0, -1), {"planarconfig": "contig", "metadata": None, **GREY}
    with tifffile.TiffWriter("a.tif") as tiff:
        for step in (1, 2, 4):
            tiff.write(image[::step, ::step], tile=(16, 16), subfiletype=int(step > 1), **how)
    np.testing.assert_array_equal(rows_of(es.open("a.tif")), PIXELS)


def save_with_nodata(cube, text):
    tag = (42113, "s", 0, text, True)
    tifffile.imwrite("a.tif", cube, planarconfig="separate", extratags=[tag], **GREY)


@pytest.mark.parametrize(
    ("dtype", "text"), [("u2", "0"), ("i2", "-9999"), ("f4", "-3.4028234663852886e+38")]
)
def test_the_nodata_tag_marks_gaps(dtype, text):
    cube = CUBE.astype(dtype)
    cube[:, 0] = float(text)
    save_with_nodata(cube, text)
    with pytest.warns(es.EigenstreamWarning, match="41 of 1,517 rows have gaps"):
        assert_same_pca(es.PCA(2, missing="drop").fit("a.tif"), PIXELS[41:])


@pytest.mark.parametrize("layout", ["plain", "strips"])
@pytest.mark.parametrize("share", [0.001, 0.5, 0.98])
def test_a_file_that_is_cut_short_is_refused(layout, share):
    tifffile.imwrite("a.tif", CUBE, metadata=None, **GREY, **LAYOUTS[layout])
    whole = Path("a.tif").read_bytes()
    Path("a.tif").write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(es.InputError, match="Copy or write it again"):
        es.open("a.tif")


def test_a_file_in_a_store_is_read_in_place():
    tifffile.imwrite("a.tif", CUBE, planarconfig="separate", **GREY, **LAYOUTS["strips"])
    fsspec.filesystem("memory").put("a.tif", "/tiff/a.tif")
    np.testing.assert_array_equal(rows_of(es.open("memory://tiff/a.tif")), PIXELS)


@pytest.mark.slow
def test_a_fit_holds_a_small_part_of_a_file_of_strips_or_of_tiles():
    for name, times in (("small", 1), ("large", 60)):
        cube = np.tile(CUBE, (1, times, times))
        for i, tile in enumerate([None, (64, 64)]):
            tifffile.imwrite(f"{name}{i}.tif", cube, planarconfig="separate", tile=tile, **GREY)
    job = """
        with es.options(memory="25MB"):
            for i in (0, 1):
                es.PCA(2).fit(f"{0}{{i}}.tif")
    """
    assert peak_above(job.format("small"), job.format("large")) < 25e6

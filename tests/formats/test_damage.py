import json
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numcodecs
import numpy as np
import pytest
import zarr
from zarr import codecs

import eigenstream as es
from tests.support.commands import command
from tests.support.contract import rows_of
from tests.support.reference import assert_same_pca, blobs

X, y = blobs(n=400, d=6)
CHECKED = {"compressors": [codecs.ZstdCodec(), codecs.Crc32cCodec()]}
SHARDS = {"chunks": (50, 3), "shards": (100, 6)}
V2_FILTER = {"zarr_format": 2, "filters": numcodecs.Shuffle(8), "compressors": numcodecs.Blosc()}


def in_zarr(values=X, **layout):
    return zarr.create_array("X.zarr", data=values, **({"chunks": (100, 6)} | layout))


def second_object():
    return next(filter(Path.exists, map(Path, ["X.zarr/c/1/0", "X.zarr/1.0"])))


def without(rows):
    values = X.copy()
    values[rows] = 0
    return values


def as_data(path):
    return es.open(path, nodata="none")


def only_warning(path, *labels):
    path = path if labels else as_data(path)
    with pytest.warns(es.EigenstreamWarning) as caught:
        model = (es.LDA() if labels else es.PCA()).fit(path, *labels)
    (warning,) = caught
    return model, str(warning.message)


@pytest.mark.parametrize(
    ("layout", "count"),
    [({}, "1 of 4"), ({"zarr_format": 2}, "1 of 4"), (CHECKED, "1 of 4"), (SHARDS, "4 of 16")],
)
def test_an_absent_zarr_chunk_is_warned_of_once_and_reads_as_the_fill_value(layout, count):
    in_zarr(**layout)
    second_object().unlink()
    model, warning = only_warning("X.zarr")
    assert warning.startswith(f"X.zarr: {count} chunks")
    assert "first in rows 100 to 199, and will read as the fill value 0.0" in warning
    assert_same_pca(model, without(slice(100, 200)))
    assert command("info", "X.zarr", "--nodata", "none").err == f"Warning: {warning}\n"


def test_chunks_absent_inside_a_shard_count_and_those_past_the_end_do_not():
    values = without(np.r_[150:200, 300:350])[:350]
    values[349, 0] = 1
    in_zarr(values, **SHARDS)
    assert "3 of 14 chunks are absent, first in rows 150 to 199" in only_warning("X.zarr")[1]


def test_files_that_are_not_chunks_hide_no_absent_one():
    in_zarr(zarr_format=2)
    for stray in ("1.0.partial", "4.0", "1.1", "01.0"):
        shutil.copy("X.zarr/1.0", f"X.zarr/{stray}")
    second_object().unlink()
    assert "1 of 4 chunks" in only_warning("X.zarr")[1]


def test_absent_chunks_of_labels_are_warned_of():
    zarr.create_array("y.zarr", data=np.sort(y), chunks=(100,))
    assert "y.zarr: 1 of 4 chunks is absent, first in rows 0 to 99" in only_warning(X, "y.zarr")[1]


def test_an_array_of_100_tb_with_one_chunk_is_surveyed_without_visiting_each():
    shape, chunks = (5 * 10**10, 500), (10, 500)
    zarr.create_array("X.zarr", shape=shape, chunks=chunks, dtype="f4")[-10:] = 1
    with h5py.File("X.h5", "w") as file:
        file.create_dataset("X", shape, "f4", chunks=chunks)[:10] = 1
    for path in ("X.zarr", "X.h5"):
        with pytest.raises(es.InputError, match="4,999,999,999 of 5,000,000,000 chunks are absent"):
            es.PCA(2).fit(path)


@pytest.mark.parametrize("layout", [{}, {"compression": "gzip"}, {"compression": "lzf"}], ids=str)
def test_unwritten_hdf5_chunks_are_warned_of_once(layout):
    with h5py.File("X.h5", "w") as file:
        dataset = file.create_dataset("X", X.shape, "f8", chunks=(100, 4), **layout)
        dataset[:100], dataset[200:300] = X[:100], X[200:300]
    model, warning = only_warning("X.h5")
    assert "X.h5/X: 4 of 8 chunks are absent, first in rows 100 to 199" in warning
    assert_same_pca(model, without(np.r_[100:200, 300:400]))


def test_an_unwritten_contiguous_dataset_is_warned_of():
    with h5py.File("X.h5", "w") as file:
        file.create_dataset("X", X.shape, "f8", fillvalue=7)
    source = as_data("X.h5")
    assert "rows 0 to 399, and will read as the fill value 7.0" in source.warnings()[0]
    assert (rows_of(source) == 7).all()


@pytest.mark.parametrize("layout", [{}, CHECKED, SHARDS], ids=len)
@pytest.mark.parametrize("surveyed", [True, False])
def test_a_store_that_vanishes_during_a_read_is_an_error(layout, surveyed):
    in_zarr(without(slice(300, 400)), **layout)
    source = as_data("X.zarr")
    assert not surveyed or source.warnings()
    blocks = source.read(0, 400, 100)
    next(blocks)
    # Its metadata may be the last thing to be removed.
    shutil.rmtree("X.zarr/c" if surveyed else "X.zarr")
    with pytest.raises(es.InputError, match=r"X.zarr: rows 100 to 199 .* has gone"):
        next(blocks)


DAMAGE = {
    "emptied": lambda data: b"",
    "halved": lambda data: data[: len(data) // 2],
    "one byte short": lambda data: data[:-1],
    "noise": lambda data: np.random.default_rng(0).bytes(len(data) + 1),
}
LAYOUTS = {
    "zstd": {},
    "blosc": {"compressors": codecs.BloscCodec()},
    "gzip": {"compressors": codecs.GzipCodec()},
    "bare": {"compressors": None},
    "checked": CHECKED,
    "shards": SHARDS,
    "v2 filter": V2_FILTER,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_corrupt_zarr_chunk_is_refused_with_its_rows(layout):
    in_zarr(**LAYOUTS[layout])
    data = second_object().read_bytes()
    for damage in DAMAGE.values():
        second_object().write_bytes(damage(data))
        with pytest.raises(es.InputError, match=r"X.zarr: rows 100 to 199 .* write that part"):
            rows_of(es.open("X.zarr"), block_rows=100)
    with pytest.raises(es.InputError, match=r"X.zarr: rows \d+ to \d+ cannot be read"):
        es.PCA().fit("X.zarr")


@pytest.mark.parametrize("layout", [{"compression": "gzip"}, {"fletcher32": True}], ids=str)
def test_a_flipped_bit_in_a_checked_hdf5_chunk_is_refused_with_its_rows(layout):
    with h5py.File("X.h5", "w") as file:
        chunk = file.create_dataset("X", data=X, chunks=(100, 6), **layout).id.get_chunk_info(1)
    data = bytearray(Path("X.h5").read_bytes())
    data[chunk.byte_offset + chunk.size // 2] ^= 1
    Path("X.h5").write_bytes(data)
    with pytest.raises(es.InputError, match=r"X.h5/X: rows 100 to 199 .* write that part"):
        rows_of(es.open("X.h5"), block_rows=100)


@pytest.mark.parametrize(
    ("path", "message"),
    [("X.npy", "cut short: rows 198 to 399"), ("X.h5", "truncated"), ("X.zip", "cut short")],
)
def test_a_truncated_file_is_refused(path, message):
    es.write(X, "X.npy"), es.write(X, "X.h5"), es.write(X, "X.zarr")
    shutil.make_archive("X", "zip", "X.zarr")
    data = Path(path).read_bytes()
    Path(path).write_bytes(data[: len(data) // 2])
    with pytest.raises(es.InputError, match=rf"{path} .*{message}.*Copy"):
        es.PCA().fit(path)


@pytest.mark.parametrize("path", ["X.npy", "X.h5"])
def test_a_file_that_is_cut_during_a_read_is_refused(path):
    es.write(X, path)
    blocks = es.open(path).read(0, 400, 100)
    next(blocks)
    Path(path).write_bytes(Path(path).read_bytes()[:-100])
    with pytest.raises(es.InputError, match="rows 300 to 399 cannot be read"):
        list(blocks)


@pytest.mark.parametrize("path", ["X.npy", "X.h5", "X.zarr/zarr.json"])
def test_any_damage_to_a_header_is_an_input_error_or_harmless(path):
    name, rng = path.split("/")[0], np.random.default_rng(0)
    es.write(X, name)
    data, refused = Path(path).read_bytes(), 0
    for at in rng.integers(min(len(data), 128 if name == "X.npy" else 900), size=25):
        Path(path).write_bytes(data[:at] + b"\xff" + data[at + 1 :])
        try:
            es.open(name)
        except es.InputError:
            refused += 1
    assert refused


def test_a_missing_hdf5_filter_is_named():
    with h5py.File("X.h5", "w") as file:
        layout = {"chunks": (400, 6), "compression": 299, "allow_unknown_filter": True}
        file.create_dataset("X", X.shape, "f8", **layout).id.write_direct_chunk((0, 0), b"packed")
    with pytest.raises(es.InputError, match=r"X.h5/X: rows 0 to 399 .* filter 299.* hdf5plugin"):
        es.PCA().fit("X.h5")


def test_the_filters_of_hdf5plugin_are_found_without_importing_it():
    hdf5plugin = pytest.importorskip("hdf5plugin")
    with h5py.File("X.h5", "w") as file:
        file.create_dataset("X", data=X, **hdf5plugin.Zstd())
    program = "import eigenstream as es; print(next(es.open('X.h5').read(0, 1, 1))[0, 0])"
    assert float(subprocess.check_output([sys.executable, "-c", program])) == X[0, 0]


def test_a_virtual_dataset_or_link_whose_file_is_missing_is_refused():
    Path("data").mkdir()
    layout = h5py.VirtualLayout(X.shape, "f8")
    for i in (0, 200):
        es.write(X[i : i + 200], f"data/{i}.h5")
        layout[i : i + 200] = h5py.VirtualSource(f"{i}.h5", "data", (200, 6))
    with h5py.File("data/all.h5", "w") as file:
        file.create_virtual_dataset("X", layout)
        file["link"] = h5py.ExternalLink("200.h5", "/data")
    assert_same_pca(es.PCA().fit("data/all.h5/X"), X)
    assert_same_pca(es.PCA().fit("data/all.h5/link"), X[200:])
    with pytest.raises(es.InputError, match="overlaps, the input"):
        es.write(es.PCA().fit_transform("data/all.h5/X"), "data/0.h5", overwrite=True)
    Path("data/200.h5").unlink()
    with pytest.raises(es.InputError, match=r"rows 200 to 399 are kept in 200\.h5"):
        es.PCA().fit("data/all.h5/X")
    with pytest.raises(es.InputError, match=r"link to 200\.h5/data"):
        es.PCA().fit("data/all.h5/link")


def test_a_file_that_the_user_has_open_without_locking_is_read():
    es.write(X, "X.h5")
    with h5py.File("X.h5", locking=False):
        assert_same_pca(es.PCA().fit("X.h5"), X)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_stale_consolidated_metadata_hides_no_rows_or_arrays(version):
    group = zarr.create_group("data.zarr", zarr_format=version)
    array = group.create_array("train/X", data=X[:200], chunks=(100, 6))
    zarr.consolidate_metadata("data.zarr")
    array.append(X[200:])
    group.create_array("train/y", data=y)
    stale = zarr.open_group("data.zarr", mode="r")["train/X"]
    assert stale.shape[0] == 200
    for given in ("data.zarr", "data.zarr/train/X", stale):
        assert es.LDA().fit(given, "y").n_samples_seen_ == 400


def test_a_pickled_array_is_refused_unread():
    in_zarr(zarr_format=2, compressors=None)
    described = json.loads(Path("X.zarr/.zarray").read_text()) | {"filters": [{"id": "pickle"}]}
    Path("X.zarr/.zarray").write_text(json.dumps(described))
    np.save("X.npy", X.astype(object))
    for path in ("X.zarr", "X.npy"):
        with pytest.raises(es.InputError, match=r"[Pp]ickle"):
            es.open(path)


@pytest.mark.parametrize(
    "fit",
    [
        es.PCA(2).fit,
        es.PCA(2, solver="sketch").partial_fit,
        es.PCA(2, prepare=es.Prepare(most_variable=9)).fit,
        lambda X: es.LDA().fit(X, np.arange(100) % 2),
        es.TICA().fit,
        es.accumulate,
        es.diagnose,
    ],
)
def test_an_array_of_ten_billion_columns_is_refused_at_once(fit):
    zarr.create_array("a.zarr", shape=(100, 10**10), chunks=(100, 4), dtype="f4")
    with es.options(memory="1GB"), pytest.raises(es.InputError, match="one row takes 80 GB"):
        fit("a.zarr")

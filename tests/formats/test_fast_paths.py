"""Each way of decoding, against the plain read of the format's own library."""

import pickle
import shutil
import zipfile
from collections import Counter
from pathlib import Path

import h5py
import numcodecs
import numpy as np
import pytest
import zarr
from zarr import codecs
from zarr.storage import MemoryStore, WrapperStore, ZipStore

import eigenstream as es
from eigenstream.data.readers import codecs as decoders
from tests.support.contract import rows_of, unwrapped
from tests.support.reference import assert_same_lda, assert_same_pca, blobs, normal

VALUES = (100 * normal(61, 6)).round()
X, y = blobs(n=300, d=6)


def sharded(**settings):
    shards = codecs.ShardingCodec(chunk_shape=(5, 2), **settings)
    return {"chunks": (20, 4), "serializer": shards, "compressors": None}


V2 = {"zarr_format": 2}
FAST = {
    "zstd": {},
    "zstd checksum": {"compressors": codecs.ZstdCodec(checksum=True)},
    "blosc": {"compressors": codecs.BloscCodec(shuffle="bitshuffle")},
    "gzip": {"compressors": codecs.GzipCodec()},
    "bare": {"compressors": None},
    "big-endian": {"serializer": codecs.BytesCodec(endian="big")},
    "transposed": {"filters": codecs.TransposeCodec(order=(1, 0))},
    "dotted keys": {"chunk_key_encoding": {"name": "default", "separator": "."}},
    "shards": {"chunks": (5, 2), "shards": (20, 4)},
    "shard index first": sharded(index_location="start"),
    "shard index unchecked": sharded(index_codecs=[codecs.BytesCodec()]),
    "v2 blosc": V2 | {"compressors": numcodecs.Blosc()},
    "v2 zlib big-endian": V2 | {"compressors": numcodecs.Zlib(), "dtype": ">f8"},
    "v2 fortran": V2 | {"order": "F"},
    "v2 nested keys": V2 | {"chunk_key_encoding": {"name": "v2", "separator": "/"}},
    "bool": {"dtype": bool, "fill_value": False},
    "float16": {"dtype": "f2"},
    "int16": {"dtype": "i2"},
}
PLAIN = {
    "two compressors": {"compressors": [codecs.ZstdCodec(), codecs.Crc32cCodec()]},
    "shards with checksums": FAST["shards"] | {"compressors": codecs.Crc32cCodec()},
    "shards in shards": sharded(codecs=[codecs.ShardingCodec(chunk_shape=(1, 2))]),
    "big-endian shard index": sharded(index_codecs=[codecs.BytesCodec(endian="big")]),
    "v2 filter": V2 | {"filters": numcodecs.Delta("f4"), "compressors": numcodecs.Blosc()},
    "v2 lz4": V2 | {"compressors": numcodecs.LZ4()},
}


def assert_reads_as(source, plain):
    plain = np.asarray(plain, np.float64).reshape(len(plain), -1)
    for start, stop, block_rows in [(0, len(plain), 1000), (3, 47, 4)]:
        np.testing.assert_array_equal(rows_of(source, start, stop, block_rows), plain[start:stop])


@pytest.mark.parametrize("name", [*FAST, *PLAIN])
def test_zarr_reads_as_zarr_python_does_with_chunks_absent(name):
    layout = {"chunks": (10, 4), "dtype": "f4", "fill_value": 1} | (FAST | PLAIN)[name]
    array = zarr.create_array("X.zarr", shape=VALUES.shape, **layout)
    array[:20], array[45:] = VALUES[:20], VALUES[45:]
    source = es.open("X.zarr", nodata="none")
    assert (unwrapped(source).fast is not None) == (name in FAST)
    assert "absent, first in rows 20 to " in source.warnings()[0]
    assert_reads_as(source, array[:])
    assert_reads_as(pickle.loads(pickle.dumps(source)), array[:])


@pytest.mark.skipif(not hasattr(zarr.Array, "write_chunk_sizes"), reason="needs a newer zarr")
def test_chunks_of_many_sizes_read_as_zarr_python_does():
    with zarr.config.set({"array.rectilinear_chunks": True}):
        array = zarr.create_array("X.zarr", shape=(61, 6), dtype="f8", chunks=[[7, 30, 24], [4, 2]])
        array[:7], array[37:] = VALUES[:7], VALUES[37:]
        source = es.open("X.zarr", nodata="none")
        assert "2 of 6 chunks are absent, first in rows 7 to 36" in source.warnings()[0]
        assert_reads_as(source, array[:])


HDF5 = {
    "contiguous": {},
    "big-endian": {"dtype": ">f4"},
    "chunks": {"chunks": (10, 4)},
    "gzip": {"chunks": (10, 6), "compression": "gzip"},
    "gzip shuffled": {"chunks": (10, 4), "compression": "gzip", "shuffle": True, "dtype": ">i2"},
    "bool": {"chunks": (10, 4), "compression": "gzip", "dtype": bool},
    "checksum": {"chunks": (10, 4), "fletcher32": True},
    "scale-offset": {"chunks": (10, 4), "scaleoffset": 0, "dtype": "i4"},
}


@pytest.mark.parametrize("name", HDF5)
def test_hdf5_reads_as_h5py_does_with_rows_unwritten(name):
    with h5py.File("X.h5", "w", userblock_size=512) as file:
        layout = {"dtype": "f4", "fillvalue": 1} | HDF5[name]
        dataset = file.create_dataset("X", VALUES.shape, **layout)
        values = VALUES.astype(dataset.dtype)
        dataset[:20], dataset[40:50] = values[:20], values[40:50]
        plain = dataset[:]
    source = es.open("X.h5")
    assert bool(unwrapped(source).raw or unwrapped(source).chunk_grid) == (
        name not in ("checksum", "scale-offset")
    )
    assert_reads_as(source, plain)


@pytest.mark.parametrize("written", [9001, 8000])
def test_an_hdf5_vector_in_many_small_chunks_reads_as_h5py_does(written):
    with h5py.File("X.h5", "w") as file:
        vectors = [file.create_dataset(it, (9001,), ">i4", chunks=(7,)) for it in "ab"]
        for at in np.random.default_rng(0).permutation(range(0, written, 700)):
            for vector in vectors:
                vector[at : min(at + 700, written)] = np.arange(at, min(at + 700, written))
        expected = vectors[0][:]
    source = es.open("X.h5/a")
    for start, stop, step in [(0, 9001, 4000), (5, 8999, 33), (700, 700, 8)]:
        blocks = [block.ravel().tolist() for block in source.read(start, stop, step)]
        assert [value for block in blocks for value in block] == expected[start:stop].tolist()


def test_an_hdf5_chunk_that_skipped_its_filter_is_read():
    with h5py.File("X.h5", "w") as file:
        dataset = file.create_dataset("X", data=VALUES, chunks=(10, 6), compression="gzip")
        dataset.id.write_direct_chunk((10, 0), VALUES[10:20].tobytes(), filter_mask=1)
    assert_reads_as(es.open("X.h5"), VALUES)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f8", "f2", ">i2", "?"])
def test_npy_reads_as_numpy_does(dtype, order):
    np.save("X.npy", VALUES.reshape(-1, 2, 3).astype(dtype, order=order))
    assert_reads_as(es.open("X.npy"), np.load("X.npy"))


def make_stores():
    group = zarr.create_group("data.zarr")
    group.create_array("X", data=X, chunks=(16, 4))
    group.create_array("shards", data=X, chunks=(16, 4), shards=(64, 4))
    group.create_array("y", data=y, compressors=None)
    with h5py.File("data.h5", "w") as file:
        file.create_dataset("X", data=X, chunks=(16, 4), compression="gzip")
        file["y"] = y


@pytest.mark.parametrize(
    ("path", "in_tail"), [("data.zarr/X", 2), ("data.zarr/shards", 3 * 2), ("data.h5/X", 0)]
)
def test_a_fit_decodes_each_chunk_once_and_leaves_its_input_alone(path, in_tail, monkeypatch):
    def state():
        return {it: (it.stat().st_mtime_ns, it.stat().st_size) for it in Path().rglob("*")}

    def counting(decode):
        return lambda stored, out: (decoded.append(bytes(stored)), decode(stored, out))

    make_stores()
    before, decoded = state(), []
    monkeypatch.setitem(decoders.BY_NAME, "zstd", counting(decoders.zstd))
    monkeypatch.setattr(decoders, "zlib", counting(decoders.zlib))
    with es.options(workers=3):
        assert_same_lda(es.LDA().fit(path, "y"), X, y)
    # An append would rewrite Zarr's partly filled last chunks or shards, so those are noted first.
    assert Counter(Counter(decoded).values()) == Counter({1: 19 * 2 - in_tail, 2: in_tail})
    assert state() == before


def test_a_store_of_any_kind_is_asked_once_for_each_chunk():
    class Counting(WrapperStore):
        async def get(self, key, prototype, byte_range=None):
            asked[key] += 1
            return await super().get(key, prototype, byte_range)

    asked, store = Counter(), MemoryStore()
    zarr.create_array(store, data=X, chunks=(16, 4), compressors=codecs.Crc32cCodec())
    with es.options(workers=3):
        assert_same_pca(es.PCA().fit(zarr.open_array(Counting(store), mode="r")), X)
    assert [count for key, count in asked.items() if key.startswith("c")] == [1] * 38


@pytest.mark.parametrize(
    ("folder", "path"),
    [(".", "X"), (".", "shards"), ("data.zarr", "X"), ("data.zarr", "data.zarr/X")],
)
def test_a_zipped_store_is_read(folder, path):
    make_stores()
    shutil.make_archive("data", "zip", "data.zarr" if folder == "." else ".", folder)
    source = es.open(f"data.zip/{path}")
    assert_same_lda(es.LDA().fit(pickle.loads(pickle.dumps(source)), "y"), X, y)
    assert source.stamp.paths == (str(Path("data.zip").resolve()),)


def test_a_zip_store_that_zarr_wrote_is_read_by_path_or_open():
    with ZipStore("X.zip", mode="w") as store:
        zarr.create_array(store, shape=X.shape, dtype=X.dtype, chunks=(100, 6))[:200] = X[:200]
    for given in ("X.zip", zarr.open_array(ZipStore("X.zip", mode="r"), mode="r")):
        with pytest.warns(es.EigenstreamWarning, match="X.zip: 1 of 3 chunks .* rows 200 to 299"):
            model = es.PCA().fit(es.open(given, nodata="none"))
        assert_same_pca(model, np.vstack([X[:200], 0 * X[200:]]))


@pytest.mark.parametrize(
    ("path", "message"),
    [
        (
            "date.zarr",
            "does not exist. The current folder holds 'data.h5', 'data.zarr', 'data.zip'",
        ),
        ("data.zarr/Z", "nothing named 'Z'. It holds 'X', 'shards', 'y'"),
        ("data.zarr", "holds 'X', 'shards', 'y'. Add a name, as in data.zarr/X"),
        ("data.zip/Z", "nothing named 'Z'. It holds 'X', 'shards', 'y'"),
        ("data.h5/train/X", "nothing named 'train/X'. It holds 'X', 'y'"),
        ("*.hdf5", "Nothing matches .* holds 'data.h5'"),
        ("other.zip", "zip file with no Zarr store"),
    ],
)
def test_a_wrong_path_or_name_lists_what_is_there_and_makes_nothing(path, message):
    make_stores()
    shutil.make_archive("data", "zip", "data.zarr")
    with zipfile.ZipFile("other.zip", "w") as archive:
        archive.writestr("notes.txt", "")
    before = set(Path().rglob("*"))
    with pytest.raises(es.InputError, match=message):
        es.open(path)
    assert set(Path().rglob("*")) == before


def test_labels_are_found_beside_a_store_that_is_one_array():
    Path("data").mkdir()
    es.write(X, "data/X.zarr"), es.write(y.astype(str), "data/y.zarr")
    assert_same_lda(es.LDA().fit("data/X.zarr", "y"), X, y.astype(str))
    with pytest.raises(es.InputError, match=r"no 'z' beside .* holds 'X.zarr', 'y.zarr'"):
        es.LDA().fit("data/X.zarr", "z")

"""Arrow IPC files, streams and Feather."""

import warnings
from pathlib import Path

import fsspec
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pytest

import eigenstream as es
from tests.support.commands import facts, refusal
from tests.support.contract import SourceContract, rows_of
from tests.support.memory import peak_above
from tests.support.reference import assert_same_lda, assert_same_pca, blobs, normal
from tests.support.tables import frame_of

X, y = blobs(n=90, d=4)
NAMES = np.array(["ant", "bee", "cat"])[y]


def save(table, path="t.arrow", stream=False, compression=None, rows=150):
    new = pa.ipc.new_stream if stream else pa.ipc.new_file
    with new(path, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as file:
        file.write_table(table, rows)
    return path


def lists_of(X):
    return pa.FixedSizeListArray.from_arrays(pa.array(X.ravel()), X.shape[1])


class TestContract(SourceContract):
    @pytest.fixture(params=["feather", "file of lists", "compressed stream"])
    def store(self, request):
        def store(X, y):
            if request.param == "feather":
                frame_of(X, y=y).to_feather("t.feather", chunksize=150)
                return "t.feather", "y"
            how = {"stream": True, "compression": "zstd"} if "stream" in request.param else {}
            return save(pa.table({"y": y, "e": list(X)}), **how) + "/e", "y"

        return store


@pytest.mark.parametrize("compression", ["uncompressed", "lz4"])
@pytest.mark.parametrize("stream", [False, True])
def test_what_polars_writes_is_read_with_its_columns_in_any_order(compression, stream):
    frame = pl.from_pandas(frame_of(X, kind=NAMES, name=NAMES)).cast({"kind": pl.Categorical})
    (frame.write_ipc_stream if stream else frame.write_ipc)("t.ipc", compression=compression)
    source = es.open("t.ipc", columns=["c3", "c0", "c2"])
    for labels in ("kind", "name"):
        assert_same_lda(es.LDA().fit(source, labels), X[:, [3, 0, 2]], NAMES)


def test_ids_go_with_the_scores():
    save(pa.table({"id": [f"d{i}" for i in range(90)], "e": lists_of(X)}), rows=7)
    facts("pca", "t.arrow/e", "-k", 2, "--keep", "id", "--scores", "small.parquet")
    written = pl.read_parquet("small.parquet")
    assert written["id"].to_list() == [f"d{i}" for i in range(90)]
    np.testing.assert_allclose(written.drop("id").to_numpy(), es.PCA(2).fit_transform(X))


@pytest.mark.parametrize("stream", [False, True])
def test_empty_batches_are_passed_over(stream):
    batches = [pa.record_batch(frame_of(part)) for part in np.split(X, [0, 40, 40, 90])]
    with (pa.ipc.new_stream if stream else pa.ipc.new_file)("t.arrow", batches[0].schema) as file:
        for batch in batches:
            file.write_batch(batch)
    np.testing.assert_array_equal(rows_of(es.open("t.arrow")), X)
    np.testing.assert_array_equal(rows_of(es.open("t.arrow"), 40), X[40:])


@pytest.mark.parametrize("stream", [False, True])
def test_a_file_in_a_store_is_read(stream):
    fsspec.filesystem("memory").put(save(pa.table(frame_of(X)), stream=stream, rows=20), "/t.arrow")
    assert_same_pca(es.PCA().fit("memory://t.arrow"), X)


@pytest.mark.parametrize("stream", [False, True])
def test_a_file_that_is_cut_short_is_refused(stream):
    path = Path(save(pa.table(frame_of(X)), stream=stream, rows=30))
    path.write_bytes(path.read_bytes()[:-500])
    assert "t.arrow is damaged or cut short" in refusal("pca", path)


def test_a_stream_that_stops_between_batches_is_reported():
    whole = Path(save(pa.table(frame_of(X)), stream=True, rows=30)).read_bytes()
    two = Path(save(pa.table(frame_of(X[:60])), stream=True, rows=30)).read_bytes()
    Path("t.arrow").write_bytes(whole[: len(two) - 8])
    with pytest.warns(es.EigenstreamWarning, match="may be cut short"):
        assert_same_pca(es.PCA().fit("t.arrow"), X[:60])


@pytest.mark.parametrize("first_ends_at", [None, -8], ids=["closed", "open"])
def test_streams_that_follow_each_other_in_one_file_are_refused(first_ends_at):
    stream = Path(save(pa.table(frame_of(X)), stream=True)).read_bytes()
    Path("t.arrow").write_bytes(stream[:first_ends_at] + stream)
    assert "t.arrow holds several Arrow streams" in refusal("pca", "t.arrow")


@pytest.mark.parametrize("path", ["t.feather", "memory://t.feather"])
def test_the_first_version_of_feather_is_read(path):
    with warnings.catch_warnings(action="ignore"):
        pyarrow.feather.write_feather(frame_of(X, kind=NAMES), "t.feather", version=1)
    fsspec.filesystem("memory").put("t.feather", "/t.feather")
    assert_same_lda(es.LDA().fit(es.open(path, columns=["c2", "c0"]), "kind"), X[:, [2, 0]], NAMES)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kind", [pa.list_(pa.float64()), pa.list_(pa.float64(), 64)])
def test_a_compressed_batch_past_the_budget_is_refused_undecoded(stream, kind):
    table = pa.table({"e": lists_of(np.zeros((40_000, 64))).cast(kind)})
    path, pool = save(table, stream=stream, compression="zstd", rows=None), pa.default_memory_pool()
    before = pool.total_bytes_allocated()
    with es.options(memory="10MB"), pytest.raises(es.InputError, match="memory budget"):
        es.PCA(2).fit(path)
    assert pool.total_bytes_allocated() - before < 1e6
    assert es.open(path).shape == (40_000, 64)


@pytest.mark.slow
def test_a_fit_holds_a_small_part_of_one_huge_batch():
    rows = normal(1000, 64).astype("f4")
    for name, times in (("small", 1), ("large", 500)):
        save(pa.table({"e": lists_of(np.tile(rows, (times, 1)))}), f"{name}.arrow", rows=None)
    work = 'with es.options(memory="50MB"): es.PCA(2).fit("large.arrow")'
    assert peak_above('es.PCA(2).fit("small.arrow")', work) < 50e6

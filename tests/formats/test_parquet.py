from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import eigenstream as es
from eigenstream.formats.parquet.reader import ParquetSource
from tests.support.commands import facts, refusal
from tests.support.contract import SourceContract, rows_of
from tests.support.memory import peak_above
from tests.support.reference import (
    assert_same_lda,
    assert_same_pca,
    blobs,
    normal,
    outside_file,
    reference_pca,
)
from tests.support.stores import bucket, s3_server  # noqa: F401
from tests.support.tables import frame_of

X, y = blobs(n=90, d=4)
NAMES = np.array(["ant", "bee", "cat"])[y]


def lists_of(X):
    return pa.FixedSizeListArray.from_arrays(pa.array(X.ravel()), X.shape[1])


def write_parts(frame, rows):
    Path("parts").mkdir()
    for i, at in enumerate(range(0, len(frame), rows)):
        frame.iloc[at : at + rows].to_parquet(f"parts/p{i}.parquet", index=False)


class TestContract(SourceContract):
    @pytest.fixture(params=["columns", "fixed lists", "lists", "folder"])
    def store(self, request):
        def stored(X, y):
            if request.param == "folder":
                write_parts(frame_of(X, y=y), 45)
                return "parts", "y"
            if request.param == "columns":
                frame_of(X, y=y).to_parquet("t.parquet", row_group_size=150)
                return "t.parquet", "y"
            lists = pa.array(list(X)) if request.param == "lists" else lists_of(X)
            pq.write_table(pa.table({"y": y, "e": lists}), "t.parquet")
            return "t.parquet/e", "y"

        return stored


def test_penguins_from_the_command_line():
    path = outside_file("penguins.parquet")
    np.testing.assert_allclose(
        facts("pca", path, "--standardize")["explained_variance"][:3],
        [2.753755124, 0.7725167539, 0.3652359064],
        rtol=1e-9,
    )
    np.testing.assert_allclose(
        facts("lda", path, "--labels", "species")["explained_variance_ratio"],
        [0.8660459766, 0.1339540234],
        rtol=1e-9,
    )


def test_embeddings_in_many_files_keep_their_ids():
    write_parts(pd.DataFrame({"id": np.arange(90) + 2**60, "embedding": list(X)}), 8)
    facts("pca", "parts/*.parquet/embedding", "-k", 2, "--keep", "id", "--scores", "small.parquet")
    written = pd.read_parquet("small.parquet")
    assert written.columns.tolist() == ["id", "pca0", "pca1"]
    assert written["id"].tolist() == [2**60 + i for i in range(90)]
    np.testing.assert_allclose(written.iloc[:, 1:], reference_pca(X, 2).transform(X))
    assert_same_pca(es.PCA().fit("parts/embedding"), X)


def test_later_files_are_matched_by_name():
    frame = frame_of(X, y=y)
    frame[:40].to_parquet("a.parquet")
    frame[40:].assign(more=1.5).iloc[:, ::-1].rename(columns=str.upper).to_parquet("b.parquet")
    with pytest.warns(es.EigenstreamWarning, match=r"left out 'MORE' \(not in a\.parquet\)"):
        assert_same_lda(es.LDA().fit("*.parquet", "y"), X, y)
    frame[40:].drop(columns="c1").to_parquet("b.parquet")
    with pytest.raises(es.InputError, match=r"b\.parquet lacks 1 of .* used: 'c1'"):
        es.LDA().fit("*.parquet", "y")


@pytest.mark.parametrize("ending", ["parquet", "csv", "feather"])
@pytest.mark.parametrize("names", ["ab", "ba"])
def test_text_that_is_all_null_in_one_file_is_text(ending, names):
    parts = frame_of(X, note=None)[:40], frame_of(X, note=NAMES)[40:].reset_index(drop=True)
    for name, part in zip(names, parts, strict=True):
        getattr(part, f"to_{ending}")(
            f"{name}.{ending}", **({"index": False} if ending == "csv" else {})
        )
    with pytest.warns(es.EigenstreamWarning, match=r"left out 'note' \(not numbers\)"):
        assert_same_pca(es.PCA().fit(f"?.{ending}"), X)
    with pytest.warns(es.EigenstreamWarning, match="40 of 90 rows"):
        assert_same_lda(es.LDA(missing="drop").fit(f"?.{ending}", "note"), X[40:], NAMES[40:])


def test_update_and_predict_match_columns_by_name():
    frame_of(X, y=y)[:50].to_parquet("a.parquet")
    frame_of(X, y=y, more=2.5)[50:].iloc[:, ::-1].to_parquet("b.parquet")
    facts("lda", "a.parquet", "--labels", "y", "-o", "m.npz")
    facts("update", "m.npz", "b.parquet", "--labels", "y")
    assert_same_lda(es.load("m.npz"), X, y)
    assert es.load("m.npz").score("b.parquet", "y") == es.load("m.npz").score(X[50:], y[50:])


@pytest.mark.parametrize("name", [None, "sample"])
def test_a_saved_index_is_no_feature_and_goes_with_the_scores(name):
    index = pd.Index(np.arange(90) ** 2, name=name)
    frame_of(X).set_index(index).to_parquet("t.parquet")
    with pytest.warns(es.EigenstreamWarning, match=r"\(a saved index\)"):
        pca = es.PCA().fit("t.parquet")
    assert_same_pca(pca, X)
    es.write(pca.transform("t.parquet"), "s.parquet", like="t.parquet")
    assert pd.read_parquet("s.parquet")[name or "index"].tolist() == index.tolist()


def test_dictionary_codes_are_decoded_in_each_row_group():
    order = np.argsort(y)
    tables = [
        pa.table(frame_of(X[part])).append_column("y", pa.array(NAMES[part]).dictionary_encode())
        for part in np.split(order, 3)
    ]
    with pq.ParquetWriter("t.parquet", tables[0].schema) as writer:
        for table in tables:
            writer.write_table(table)
    assert_same_lda(es.LDA().fit("t.parquet", "y"), X[order], NAMES[order])


def test_labels_may_be_the_names_of_partition_folders():
    frame_of(X, kind=np.char.add(NAMES, " 1/2")).to_parquet("by", partition_cols=["kind"])
    Path("by/_SUCCESS").touch()
    assert_same_lda(es.LDA().fit("by", "kind"), X, np.char.add(NAMES, " 1/2"))


def test_null_lists_and_null_entries_are_gaps():
    pl.DataFrame({"e": [None, [1.0, 2.0], None, [3.0, None], [5.0, 6.0]]}).write_parquet("t.pq")
    expected = [[np.nan] * 2, [1, 2], [np.nan] * 2, [3, np.nan], [5, 6]]
    np.testing.assert_array_equal(rows_of(es.open("t.pq"), 1, 5, 3), expected[1:])
    np.testing.assert_array_equal(rows_of(es.open("t.pq")), expected)


def test_every_number_type_is_read_beside_nested_columns():
    columns = {
        "a": [{"b": 7.0, "c": [1]}] * 2,
        "a.b": pa.array([1, 2], pa.uint8()),
        "map": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int8())),
        "half": np.array([0.5, 1.5], "f2"),
        "money": [Decimal("1.25"), None],
        "flag": [True, False],
    }
    pq.write_table(pa.table(columns), "t.parquet")
    np.testing.assert_array_equal(
        rows_of(es.open("t.parquet")), [[1, 0.5, 1.25, 1], [2, 1.5, np.nan, 0]]
    )
    backwards = es.open("t.parquet", columns=["flag", "half", "a.b"])
    np.testing.assert_array_equal(rows_of(backwards), [[1, 0.5, 1], [0, 1.5, 2]])


def test_an_empty_file_in_a_folder_is_passed_over():
    write_parts(pd.DataFrame({"e": list(X)}), 45)
    pq.write_table(pq.read_table("parts/p0.parquet")[:0], "parts/empty.parquet")
    assert_same_pca(es.PCA().fit("parts"), X)


@pytest.mark.parametrize("path", ["parts/p9.parquet", "parts/x.zarr", "parts/c9", "c0"])
def test_a_mistyped_path_does_not_exist(path):
    write_parts(frame_of(X), 45)
    frame_of(X).to_parquet("here.parquet")
    assert f"{path} does not exist" in refusal("pca", path)


def test_damage_is_named():
    frame_of(normal(3000, 2)).to_parquet("t.parquet", row_group_size=1000)
    whole = Path("t.parquet").read_bytes()
    Path("cut.parquet").write_bytes(whole[:-100])
    assert "cut.parquet is damaged or cut short" in refusal("pca", "cut.parquet")
    at = pq.read_metadata("t.parquet").row_group(1).column(0).data_page_offset
    Path("t.parquet").write_bytes(whole[:at] + b"\xff" * 20 + whole[at + 20 :])
    assert "cannot be read" in refusal("pca", "t.parquet")


@pytest.mark.parametrize(
    ("marker", "path"),
    [
        ("t/_delta_log/0.json", "t"),
        ("t/.hoodie/hoodie.properties", "t"),
        ("t/data/.hoodie_partition_metadata", "t/data"),
        ("t/metadata/v1.metadata.json", "t"),
        ("t/metadata/v1.metadata.json", "t/data"),
    ],
)
def test_a_table_that_keeps_old_rows_is_refused(marker, path):
    for file in (Path(marker), Path("t/data/p.parquet")):
        file.parent.mkdir(parents=True, exist_ok=True)
        frame_of(X).to_parquet(file)
    assert "deleted rows" in refusal("pca", path)
    assert_same_pca(es.PCA().fit(["t/data/p.parquet"]), X)


@pytest.mark.parametrize(
    "names",
    [
        ["p0.parquet", "late/p1.parquet", "_tmp/p2.parquet"],
        ["000000_0", "000001_0", ".000000_0.crc"],
        ["2020/01/a", "2020/02/b.snappy", "_SUCCESS"],
    ],
)
def test_a_folder_holds_what_a_dataset_of_pyarrow_reads(names):
    for name, rows in zip(names, np.split(X, 3), strict=True):
        (file := Path("d", name)).parent.mkdir(parents=True, exist_ok=True)
        frame_of(rows).to_parquet(file)
    expected = pq.read_table("d").to_pandas().to_numpy()
    assert len(expected) == 60
    np.testing.assert_array_equal(rows_of(es.open("d")), expected)


def test_other_files_in_a_folder_are_named():
    write_parts(frame_of(X), 45)
    Path("parts/more.csv").write_text("1,2,3,4")
    with pytest.warns(es.EigenstreamWarning, match=r"left out 'more\.csv' \(not Parquet\)"):
        assert_same_pca(es.PCA().fit("parts"), X)


def test_the_marker_of_a_folder_in_s3_is_no_file(bucket):  # noqa: F811
    write_parts(frame_of(X), 45)
    Path("parts").rename("t.parquet")
    url = bucket.upload("t.parquet")
    bucket.fs.call_s3("put_object", Bucket=bucket.url.removeprefix("s3://"), Key="t.parquet/")
    for path in (url, f"{url}/*"):
        assert_same_pca(es.PCA().fit(es.open(path, storage_options=bucket.options)), X)


def test_quantised_embeddings_beside_an_id_are_the_matrix():
    codes = (10 * X).astype(np.int8)
    pq.write_table(pa.table({"id": range(90), "year": y, "e": lists_of(codes)}), "t.parquet")
    with pytest.warns(es.EigenstreamWarning, match="left out 'id', 'year'"):
        assert_same_pca(es.PCA().fit("t.parquet"), codes)


def test_periods_and_categories_are_no_features_as_in_the_frame():
    months = pd.period_range("2020-01", periods=90, freq="M")
    frame_of(X, month=months, kind=pd.Categorical(y)).to_parquet("t.parquet")
    with pytest.warns(es.EigenstreamWarning, match=r"left out 'month', 'kind' \(not numbers"):
        assert_same_pca(es.PCA().fit("t.parquet"), X)
    assert_same_lda(es.LDA().fit(es.open("t.parquet", columns=list(frame_of(X))), "kind"), X, y)


def test_a_named_range_index_goes_with_the_scores():
    frame = frame_of(X).set_axis(pd.RangeIndex(100, 280, 2, name="id"))
    frame[:50].to_parquet("a.parquet")
    frame[50:].to_parquet("b.parquet")
    facts("pca", "?.parquet", "--keep", "id", "--scores", "scores.parquet")
    assert pd.read_parquet("scores.parquet")["id"].tolist() == list(range(100, 280, 2))


def test_sparks_dense_and_sparse_vectors_are_rows():
    kind = pa.struct(
        {
            "type": pa.int8(),
            "size": pa.int32(),
            "indices": pa.list_(pa.int32()),
            "values": pa.list_(pa.float64()),
        }
    )
    vectors = [None, (0, 3, [0, 2], [1, 2]), (1, None, None, [3, 4, 5]), (0, 3, [], [])]
    pq.write_table(pa.table({"features": pa.array(vectors, kind)}), "t.parquet")
    expected = [[np.nan] * 3, [1, 0, 2], [3, 4, 5], [0, 0, 0]]
    np.testing.assert_array_equal(rows_of(es.open("t.parquet")), expected)
    np.testing.assert_array_equal(rows_of(es.open("t.parquet"), 1, 4, 2), expected[1:])


def test_a_flipped_bit_is_found_by_its_page_checksum():
    plain = {"compression": None, "use_dictionary": False, "write_statistics": False}
    frame_of(X).to_parquet("t.parquet", write_page_checksum=True, **plain)
    stored = bytearray(Path("t.parquet").read_bytes())
    stored[stored.index(X[50, 2].tobytes()) + 6] ^= 1
    Path("t.parquet").write_bytes(stored)
    assert "checksum" in refusal("pca", "t.parquet")


def test_the_tasks_of_a_transform_decode_one_row_group_once(monkeypatch):
    rows = normal(40_000, 4)
    pq.write_table(pa.table({"e": lists_of(rows)}), "t.parquet")
    pca, decoded, chunks = es.PCA().fit(rows), [], ParquetSource._read_chunks

    def counted(*arguments):
        for chunk in chunks(*arguments):
            decoded.append(chunk.stop - chunk.start)
            yield chunk

    monkeypatch.setattr(ParquetSource, "_read_chunks", counted)
    monkeypatch.setattr(
        "eigenstream.engine.map._chunks",
        lambda *_: zip(range(0, 40_000, 2000), range(2000, 40_001, 2000), strict=True),
    )
    scores = pca.transform("t.parquet")
    np.testing.assert_allclose(scores.compute(), pca.transform(rows))
    assert sum(decoded) < 2 * len(rows)


@pytest.mark.slow
def test_memory_is_flat_in_one_huge_row_group():
    for name, n in [("small", 50_000), ("large", 500_000)]:
        table = pa.table({"id": np.arange(n), "e": lists_of(normal(n, 32))})
        pq.write_table(table, f"{name}.parquet", row_group_size=n, use_dictionary=False)
    job = """
    with es.options(memory="64MB"):
        pca = es.PCA(16).fit("{0}.parquet/e")
        es.write(pca.transform("{0}.parquet/e"), "{0}-out.parquet", like="{0}.parquet/e", keep="id")
    """
    assert peak_above(job.format("small"), job.format("large")) < 48e6

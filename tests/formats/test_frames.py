import builtins
import subprocess
import sys
from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import eigenstream as es
from eigenstream.data.source import ColumnChoice
from tests.support.contract import SourceContract, rows_of
from tests.support.reference import assert_same_lda, assert_same_pca, blobs, reference_pca
from tests.support.tables import frame_of

KINDS = {
    "pandas": lambda frame: frame,
    "arrow": lambda frame: pa.Table.from_batches(pa.table(frame).to_batches(100)),
    "batch": pa.RecordBatch.from_pandas,
    "polars": pl.from_pandas,
    "dask": lambda frame: dd.from_pandas(frame, npartitions=3, sort=False),
}
X, y = blobs(n=90, d=4)
NAMES = np.array(["ant", "bee", "cat"])[y]


@pytest.fixture(params=KINDS)
def kind(request):
    return KINDS[request.param]


class TestContract(SourceContract):
    @pytest.fixture(params=["pandas", "arrow", "polars", "dask"])
    def store(self, request):
        return lambda X, y: (KINDS[request.param](frame_of(X, y=y)), "y")


def test_columns_that_are_not_numbers_are_left_out_and_named(kind):
    table = kind(frame_of(X, name=NAMES, day=pd.Timestamp("2020-01-01")))
    with pytest.warns(es.EigenstreamWarning, match=r"left out 'name', 'day' \(not numbers\)"):
        pca = es.PCA().fit(table)
    assert_same_pca(pca, X)
    assert pca.feature_names_in_.tolist() == ["c0", "c1", "c2", "c3"]


def test_transform_finds_columns_by_name_in_any_order_and_case(kind):
    pca = es.PCA(2).fit(frame_of(X))
    other = frame_of(X, extra=1.5, name=NAMES).iloc[:, ::-1].rename(columns=str.upper)
    np.testing.assert_allclose(pca.transform(kind(other)), reference_pca(X, 2).transform(X))
    with pytest.raises(es.InputError, match="lacks 1 of the 4 columns that are used: 'c2'"):
        pca.transform(kind(other.drop(columns="C2")))


def test_columns_are_taken_in_the_order_asked_for(kind):
    source = es.open(kind(frame_of(X, name=NAMES)), columns=["c3", "C1"])
    assert_same_pca(es.PCA().fit(source), X[:, [3, 1]])
    assert source.feature_names == ("c3", "c1")


@pytest.mark.parametrize("dtype", [object, "category", "string"])
def test_labels_come_by_name_or_as_a_series(kind, dtype):
    table = kind(frame_of(X, name=pd.Series(NAMES, dtype=dtype)))
    assert_same_lda(es.LDA().fit(table, "name"), X, NAMES)
    assert_same_lda(
        es.LDA().fit(es.open(table).select(ColumnChoice(without=["name"])), table["name"]), X, NAMES
    )


def test_nulls_of_every_number_type_are_gaps(kind):
    frame = pd.DataFrame(
        {
            "whole": pd.array([1, None, 3, 4], "Int64"),
            "flag": pd.array([True, False, None, True], "boolean"),
            "real": pd.array([0.5, 1.5, 2.5, None], "Float32"),
        }
    )
    expected = [[1, 1, 0.5], [np.nan, 0, 1.5], [3, np.nan, 2.5], [4, 1, np.nan]]
    np.testing.assert_array_equal(rows_of(es.open(kind(frame))), expected)


def test_a_null_label_drops_its_row_and_large_labels_stay_apart(kind):
    labels = pd.array(y + 2**60, "Int64")
    labels[7] = None
    with pytest.warns(es.EigenstreamWarning, match="1 of 90 rows"):
        lda = es.LDA(missing="drop").fit(kind(frame_of(X, y=labels)), "y")
    assert lda.classes_.tolist() == [2**60, 2**60 + 1, 2**60 + 2]


def test_weights_come_by_name(kind):
    pca = es.PCA().fit(kind(frame_of(X, w=y)), sample_weight="w")
    assert_same_pca(pca, np.repeat(X, y, axis=0))


def test_a_column_of_lists_is_the_matrix(kind):
    frame = pd.DataFrame({"id": range(len(X)), "embedding": list(X.astype("f4"))})
    with dask.config.set({"dataframe.convert-string": False}):
        table = kind(frame)
    with pytest.warns(es.EigenstreamWarning, match="left out 'id'"):
        pca = es.PCA().fit(table)
    assert_same_pca(pca, X.astype("f4"))
    assert pca.transform(table["embedding"]).dtype == np.float32


def test_lists_of_another_length_are_named_by_row():
    frame = pd.DataFrame({"e": [[1.0, 2.0], None, [1.0, 2.0, 3.0]]})
    for table in (frame, pa.table(frame)):
        with pytest.raises(
            es.InputError, match="row 2 holds 3 numbers, and the first list holds 2"
        ):
            es.PCA(missing="drop").fit(table)


def test_objects_that_are_numbers_count_and_a_stray_word_is_named():
    frame = pd.DataFrame({"a": [Decimal("1.5"), None, 3], "b": [1.0, 2.0, 4.0]})
    np.testing.assert_array_equal(rows_of(es.open(frame)), [[1.5, 1], [np.nan, 2], [3, 4]])
    frame.loc[1, "a"] = "n/a"
    with pytest.raises(es.InputError, match="row 1, column 'a' holds 'n/a'"):
        es.PCA().fit(frame)


def test_numbered_columns_have_no_names_and_match_by_order():
    assert not hasattr(es.PCA().fit(pd.DataFrame(X)), "feature_names_in_")
    scores = es.PCA(2).fit(frame_of(X)).transform(pd.DataFrame(X))
    np.testing.assert_allclose(scores, reference_pca(X, 2).transform(X))


@pytest.mark.parametrize(
    ("table", "columns", "message"),
    [
        (frame_of(X), ["c0", "nope"], "no column 'nope'. Its columns are 'c0', 'c1'"),
        (frame_of(X), ["c0", "C0"], "'c0' is named twice"),
        (frame_of(X, name=NAMES), ["c0", "name"], "'name' does not hold real numbers"),
        (frame_of(X, e=list(X)), ["c0", "e"], "'e' holds lists, and can only be used alone"),
        (frame_of(X).set_axis(list("abba"), axis=1), None, "2 columns named 'a'"),
        (frame_of(X).set_axis(["ab", "AB", "c", "d"], axis=1), ["Ab"], "2 columns named 'Ab'"),
        (pd.DataFrame({"a": list(X), "b": list(X)}), None, "several list columns: 'a', 'b'"),
        (pd.DataFrame({"name": NAMES}), None, "no column of numbers"),
        (frame_of(X * 1j), None, "Complex data not supported"),
        (pd.Series(X[:, 0]), None, "single column"),
    ],
)
def test_a_choice_that_cannot_be_met_is_refused(table, columns, message):
    with pytest.raises(es.InputError, match=message):
        es.open(table, columns=columns)


def test_columns_that_were_asked_for_are_not_swapped_for_the_models():
    pca = es.PCA().fit(es.open(frame_of(X), columns=["c0", "c1"]))
    with pytest.raises(es.InputError, match="fitted on other columns"):
        pca.transform(es.open(frame_of(X), columns=["c2", "c3"]))


def test_a_dask_frame_is_computed_once_for_rows_and_labels():
    frame, calls = frame_of(X, y=y), []

    def part(i):
        calls.append(i)
        return frame.iloc[30 * i : 30 * i + 30]

    table = dd.from_map(part, range(4), meta=frame.iloc[:0])
    assert_same_lda(es.LDA().fit(table, "y"), X, y)
    assert sorted(calls) == [0, 1, 2, 3]


def test_a_dask_frame_takes_labels_in_memory_and_gives_lazy_scores():
    table = KINDS["dask"](frame_of(X))
    lda = es.LDA().fit(table, y)
    assert dask.is_dask_collection(lda.transform(table))
    assert_same_lda(lda, X, y, table)


def test_pandas_needs_no_pyarrow():
    program = """
import sys
sys.modules["pyarrow"] = None
import pandas as pd, eigenstream as es
frame = pd.DataFrame({"a": [1.0, 2, 4, 6], "y": list("ppqq")})
print(*es.LDA().fit(frame, "y").predict(frame))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "p p q q\n", done.stderr


def test_a_dask_frame_is_read_without_dasks_private_names(monkeypatch):
    importer = builtins.__import__

    def without_private(name, scope=None, *rest, **options):
        if name.endswith("._expr") and scope["__name__"].startswith("eigenstream"):
            raise ImportError(name)
        return importer(name, scope, *rest, **options)

    monkeypatch.setattr(builtins, "__import__", without_private)
    monkeypatch.delitem(sys.modules, "eigenstream.formats.frames.dask", raising=False)
    frame = dd.from_pandas(frame_of(X, y=y), npartitions=3)
    assert_same_lda(es.LDA().fit(frame.drop(columns="y"), frame["y"]), X, y)

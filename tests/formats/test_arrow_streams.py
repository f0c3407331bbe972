"""Queries and Arrow streams are read once, as batches."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import eigenstream as es
from eigenstream.formats.frames import streams
from tests.support.reference import assert_same_lda, assert_same_pca, blobs, reference_pca

X, y = blobs(n=600, d=4)
WEIGHTS = 1 + np.arange(600) % 3
COLUMNS = dict(zip("abcd", X.T, strict=True))
NAMES = np.array(["ant", "bee", "cat"])[y]


class Foreign:
    """An object of any other library, which has only the protocol."""

    def __init__(self, table):
        self._table = table

    def __arrow_c_stream__(self, requested_schema=None):
        return self._table.to_reader(256).__arrow_c_stream__(requested_schema)


KINDS = {
    "duckdb": lambda table: duckdb.connect(config={"threads": 1}).from_arrow(table),
    "polars": lambda table: pl.from_arrow(table).lazy(),
    "dataset": ds.dataset,
    "scanner": lambda table: ds.dataset(table).scanner(batch_size=256),
    "reader": lambda table: table.to_reader(256),
    "foreign": Foreign,
}


@pytest.fixture(params=KINDS)
def stream(request, monkeypatch):
    monkeypatch.setattr(streams, "_MOST_ROWS", 256)
    return lambda **columns: KINDS[request.param](pa.table(columns))


def test_labels_and_weights_are_columns_of_each_batch(stream):
    lda = es.LDA().fit(stream(**COLUMNS, kind=NAMES, w=WEIGHTS), "kind", sample_weight="w")
    assert_same_lda(lda, X.repeat(WEIGHTS, axis=0), NAMES.repeat(WEIGHTS))
    assert lda.feature_names_in_.tolist() == list("abcd")
    assert lda.score(stream(**COLUMNS, kind=NAMES), "kind") == lda.score(X, NAMES)
    assert_same_lda(es.LDA().fit(stream(vector=list(X), label=y), "label"), X, y)


def test_labels_may_be_stored_apart(stream):
    np.save("y.npy", y)
    assert_same_lda(es.LDA().fit(stream(**COLUMNS), "y.npy"), X, y)


def test_the_labels_of_a_later_step_are_no_feature(stream):
    assert_same_pca(es.PCA().fit(stream(**COLUMNS, label=y), "label"), X)


def test_a_column_may_be_the_second_input(stream):
    found = es.CCA(1).fit(stream(**COLUMNS), "d").correlations_
    np.testing.assert_allclose(found, es.CCA(1).fit(X[:, :3], X[:, 3]).correlations_)


def test_results_come_batch_by_batch(stream):
    pca = es.PCA(2).fit(es.open(stream(**COLUMNS), columns=["d", "a"]))
    batches = list(pca.transform(stream(**COLUMNS)))
    assert max(map(len, batches)) == 256
    rows = X[:, [3, 0]]
    np.testing.assert_allclose(np.vstack(batches), reference_pca(rows).transform(rows), atol=1e-10)


def test_columns_that_are_left_out_are_named_once(stream):
    with pytest.warns(es.EigenstreamWarning, match="left out 'kind'.* and 'id'") as warnings:
        assert_same_pca(es.PCA().fit(stream(id=np.arange(600), **COLUMNS, kind=NAMES)), X)
    assert len(warnings) == 1


def test_what_reads_twice_is_refused_until_the_stream_is_stored(stream):
    with pytest.raises(es.InputError, match="can be read only once"):
        es.PCA().fit_transform(stream(**COLUMNS))
    es.write(stream(**COLUMNS), "stored.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("stored.parquet"), pd.DataFrame(COLUMNS))


def test_a_query_is_not_taken_as_labels():
    with pytest.raises(es.InputError, match="y is a LazyFrame, which is read once"):
        es.LDA().fit(X, pl.LazyFrame({"y": y}))


def test_a_fit_that_fails_leaves_the_connection_free():
    connection = duckdb.connect(config={"threads": 1})
    rows = connection.sql("select if(range = 5, null, range) a, range % 7 b from range(300000)")
    # The traceback, which a notebook keeps as this does, holds on to the stream.
    with pytest.raises(es.InputError, match="row 5") as failure:
        es.PCA().fit(rows)
    assert connection.sql("select 1").fetchall() == [(1,)] and failure.traceback

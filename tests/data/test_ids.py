import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import eigenstream as es
from tests.support.reference import assert_same_lda, assert_same_pca, blobs
from tests.support.tables import frame_of

X, y = blobs(n=90, d=3)
COLUMNS = ["c0", "c1", "c2"]
DISTINCT = np.random.default_rng(0).permutation(90) * 1000
pytestmark = pytest.mark.filterwarnings("ignore:.*left out")


def stored(frame, name):
    if name.endswith(".feather"):
        frame.to_feather(name)
    else:
        (frame.to_csv if ".csv" in name else frame.to_parquet)(name, index=False)
    return name


FRAMES = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "arrow": pa.table,
    "dask": lambda frame: dd.from_pandas(frame, 2),
}
FILES = {
    end: lambda frame, end=end: stored(frame, f"t.{end}")
    for end in ("csv", "csv.gz", "parquet", "feather")
}
TABLES = FRAMES | FILES


def features(model):
    return model.feature_names_in_.tolist()


@pytest.mark.parametrize("kind", TABLES)
def test_whole_numbers_with_the_name_of_an_id_are_no_features(kind):
    ids = {"id": y, "Unnamed: 0": range(90), "sample_id": DISTINCT, "UserID": 2**60 + np.arange(90)}
    kept = {"lipid": DISTINCT, "ward_id": y, "pipe_id": X[:, 0] ** 2}
    table = TABLES[kind](frame_of(X, **ids, **kept))
    with pytest.warns(es.EigenstreamWarning, match=r"'sample_id', 'UserID' \(ids\)"):
        pca = es.PCA().fit(table)
    assert features(pca) == [*COLUMNS, *kept]
    np.testing.assert_allclose(pca.mean_, frame_of(X, **kept).mean())


def test_the_word_id_is_known_in_any_usual_spelling():
    ids = ["ID", "SampleID", "Sample Id", "sampleId", "SAMPLE_ID", "a.id", "_id", "userid", "index"]
    others = ["lipid", "acid", "humid", "LIPID", "Grid", "id_count", "price index"]
    pca = es.PCA(1).fit(frame_of(X, **dict.fromkeys(ids + others, DISTINCT)))
    assert features(pca) == COLUMNS + others


@pytest.mark.parametrize("kind", ["pandas", "dask", "csv", "parquet"])
def test_named_ids_are_no_features_and_only_columns_makes_an_id_one(kind):
    table = TABLES[kind](frame_of(X, id=DISTINCT, ring=range(90)))
    assert_same_pca(es.PCA().fit(es.open(table, ids=["ring", "id"])), X)
    assert es.open(table, ids="ring").feature_names == tuple(COLUMNS)
    assert es.open(table, ids=None).feature_names == (*COLUMNS, "ring")
    assert es.open(table, ids="id", columns=["id", "c0"]).feature_names == ("id", "c0")
    with pytest.raises(es.InputError, match="has no column 'rung'"):
        es.open(table, ids="rung")


def test_results_carry_named_ids():
    rows = es.open(stored(frame_of(X, ring=DISTINCT), "t.parquet"), ids="ring", rows=slice(9))
    es.write(es.PCA(1).fit_transform(rows), "o.csv", like=rows)
    assert pd.read_csv("o.csv")["ring"].tolist() == DISTINCT[:9].tolist()


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_of_ids_alone_is_refused_until_its_columns_are_named(kind):
    table = TABLES[kind](pd.DataFrame({"id": DISTINCT, "user_id": range(90)}))
    with pytest.raises(es.InputError, match=r"surely a feature.*\(ids\).*columns="):
        es.PCA().fit(table)
    pca = es.PCA().fit(es.open(table, columns=["id", "user_id"]))
    assert np.asarray(pca.transform(table)).shape == (90, 2)


@pytest.mark.parametrize("starts_distinct", [True, False])
def test_the_first_file_or_batch_decides_what_is_an_id(starts_distinct):
    frame = frame_of(X, ward_id=[*range(45), *[7] * 45])[:: 1 if starts_distinct else -1]
    expected = frame.to_numpy()[:, : 3 if starts_distinct else 4]
    parts = frame[:45], frame[45:]
    paths = [stored(part, f"{i}.parquet") for i, part in enumerate(parts)]
    for pca in (
        es.PCA().fit("*.parquet"),
        es.PCA().fit(iter(parts)),
        es.PCA().fit(paths[0]).partial_fit(paths[1]),
    ):
        assert_same_pca(pca, expected)
        np.testing.assert_allclose(pca.transform(parts[1]), pca.transform(expected[45:]))


def test_ids_that_are_numbers_name_the_columns_of_a_transposed_table():
    stored(frame_of(X, gene_id=DISTINCT), "t.parquet")
    assert es.open("t.parquet", samples=[1]).feature_names == tuple(map(str, DISTINCT))


@pytest.mark.parametrize("kind", FRAMES)
def test_a_column_given_as_labels_or_weights_is_no_feature(kind):
    table = FRAMES[kind](frame_of(X, y=y))
    assert_same_lda(es.LDA().fit(table, table["y"]), X, y)
    assert_same_lda(es.LDA().partial_fit(table, table["y"]), X, y)
    assert_same_pca(es.PCA().fit(table, sample_weight=table["y"]), np.repeat(X, y, axis=0))


def test_a_column_is_known_for_the_labels_as_an_array_recoded_or_in_a_file():
    frame = frame_of(X, y=y)
    assert features(es.LDA().fit(frame, frame["y"].to_numpy(copy=True))) == COLUMNS
    assert features(es.LDA().fit(frame, frame["y"].map({0: "c", 1: "a", 2: "b"}))) == COLUMNS
    assert features(es.LDA().fit(stored(frame, "t.csv"), frame["y"])) == COLUMNS
    numbered = frame.set_axis(range(4), axis=1)
    assert_same_lda(es.LDA().fit(numbered, numbered[3]), X, y)


def test_a_feature_that_only_shares_the_name_of_the_labels_stays():
    points = pd.DataFrame(X, columns=["x", "y", "z"])
    assert_same_lda(es.LDA().fit(points, pd.Series(y, name="y")), X, y)
    assert features(es.LDA().fit(points, points["z"] > points["z"].median())) == ["x", "y", "z"]


def test_columns_given_as_the_second_input_are_not_in_the_first():
    frame = frame_of(X, a=X[:, 0] ** 2, b=X[:, 1] ** 3)
    expected = es.CCA().fit(X, frame[["a", "b"]].to_numpy()).correlations_
    np.testing.assert_allclose(es.CCA().fit(frame, frame[["a", "b"]]).correlations_, expected)


@pytest.mark.parametrize("beside", [["label"], ["label", "weight"], ["score"]])
def test_vectors_beside_a_label_of_doubles_are_the_features(beside):
    parts = [{"type": 1, "size": None, "indices": None, "values": row} for row in X.tolist()]
    numbers = {"indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
    spark = pa.array(parts, pa.struct({"type": pa.int8(), "size": pa.int32(), **numbers}))
    for vectors in (spark, X.tolist()):
        table = pa.table({"features": vectors, **dict.fromkeys(beside, y * 1.0)})
        assert_same_pca(es.PCA().fit(table), X)


def test_long_vectors_beside_a_few_measurements_are_refused_until_one_is_chosen():
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "vector": list(X)})
    with pytest.raises(es.InputError, match=r"either the lists or the single numbers.*columns="):
        es.PCA().fit(stored(frame, "t.parquet"))
    assert_same_pca(es.PCA().fit("t.parquet/vector"), X)
    pca = es.PCA().fit(es.open(frame, columns=["a", "b"]))
    np.testing.assert_allclose(pca.transform(frame), pca.transform(X[:, :2]))
    assert_same_pca(es.PCA().fit(frame_of(X, corner=list(X[:, :2]))), X)

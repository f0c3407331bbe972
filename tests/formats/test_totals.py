"""A row of column sums at the foot of a table."""

from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import eigenstream as es
from tests.support.commands import command, facts, refusal
from tests.support.contract import rows_of
from tests.support.reference import assert_same_lda, assert_same_pca, blobs
from tests.support.tables import frame_of

pytestmark = pytest.mark.filterwarnings("ignore:.*(left out|the rows end above)")

X, y = blobs(n=60, d=3)
IDS = [f"s{i}" for i in range(60)]


def with_last(values, name="Total"):
    frame = frame_of(X, y=y).set_axis(pd.Index(IDS, name="name"))
    frame.loc[name] = [*values, y.sum()]
    return frame


def written(path, write):
    write(path)
    return path


FORMS = {
    "csv": lambda it: written("t.csv", it.to_csv),
    "compressed csv": lambda it: written("t.csv.gz", it.to_csv),
    "parquet": lambda it: written("t.parquet", lambda to: it.to_parquet(to, row_group_size=20)),
    "feather": lambda it: written("t.feather", it.reset_index().to_feather),
    "pandas index": lambda it: it,
    "pandas column": lambda it: it.reset_index(),
    "polars": lambda it: pl.from_pandas(it.reset_index()),
    "arrow": pa.table,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_total_is_left_out_of_rows_labels_ids_and_results(form):
    table = form(with_last(X.sum(axis=0)))
    with pytest.warns(es.EigenstreamWarning, match="end above 'Total'"):
        lda = es.LDA().fit(table, "y")
    np.testing.assert_allclose(lda.transform(table), es.LDA().fit_transform(X, y), atol=1e-9)
    keep = [] if "name" in es.open(table).row_ids() else ["name"]
    es.write(lda.transform(table), "s.parquet", like=table, keep=keep)
    assert pd.read_parquet("s.parquet")["name"].tolist() == IDS


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_total_that_holds_something_else_is_refused_until_it_is_left_out(form):
    table = form(with_last(X.mean(axis=0)))
    with pytest.raises(es.InputError, match=r"row 60.* is named 'Total'.*rows=slice\(60\)"):
        es.PCA().fit(table)
    above = es.open(table, columns=["c0", "c1", "c2"], rows=slice(60))
    assert_same_pca(es.PCA().fit(above), X)


def test_the_remedy_works_on_the_command_line():
    with_last(X.mean(axis=0)).to_csv("t.csv")
    assert "(--rows :60)" in refusal("pca", "t.csv")
    assert facts("pca", "t.csv", "--rows", ":60")["n_samples_seen"] == 60


def test_labels_may_have_a_value_for_the_total_or_none():
    frame = with_last(X.sum(axis=0))
    for labels in (frame["y"], frame["y"].to_numpy(), y):
        assert_same_lda(es.LDA().fit(frame.drop(columns="y"), labels), X, y)
    assert_same_lda(es.LDA().fit(X, frame["y"]), X, y)


def test_a_total_below_a_default_index():
    frame = frame_of(X)
    frame.loc["Total"] = frame.sum()
    assert_same_pca(es.PCA().fit(frame), X)


def test_each_file_of_a_glob_loses_its_total():
    for i, part in enumerate(np.split(X, 2)):
        frame = frame_of(part)
        frame.loc["Total"] = frame.sum()
        frame.to_csv(f"{i}.csv")
    command("pca", "*.csv", "--scores", "s.csv", "-o", "m.npz")
    assert_same_pca(es.load("m.npz"), X)
    assert len(pd.read_csv("s.csv")) == 60


@pytest.mark.parametrize("below", ["", "Mean,1,2\n", "\nSource: our survey\n"])
@pytest.mark.parametrize("name", ["TOTAL:", "Grand Total", "Summe"])
def test_a_total_as_a_spreadsheet_saves_it(name, below):
    rows = [f"{2000 + i % 7},{a:.2f},{b:.2f}" for i, (a, b, _) in enumerate(X)]
    total = f"{name},{X[:, 0].sum():.2f},"
    Path("t.csv").write_text("\n".join(["year,a,b", *rows, total, below]))
    np.testing.assert_allclose(rows_of(es.open("t.csv"))[:, 1:], X[:, :2], atol=0.0051)


@pytest.mark.parametrize(
    "names", [[*IDS[:59], "TotalEnergies"], [*IDS[:59], "all"], ["Men", "Women", "Total"] * 20]
)
def test_samples_and_categories_with_such_names_stay(names):
    frame = frame_of(X, name=names)
    for table in (frame, written("t.csv", lambda path: frame.to_csv(path, index=False))):
        assert_same_pca(es.PCA().fit(table), X)


def test_a_total_in_a_dask_frame_is_refused():
    frame = dd.from_pandas(with_last(X.sum(axis=0)).reset_index(), npartitions=2)
    with pytest.raises(es.InputError, match="ends with a row named 'Total'"):
        es.PCA().fit(frame)
    assert es.PCA().fit(frame[frame["name"] != "Total"]).n_samples_seen_ == 60

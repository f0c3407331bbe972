from contextlib import nullcontext

import anndata
import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.model_selection import KFold, cross_val_score, train_test_split
from sklearn.utils import shuffle

import eigenstream as es
from eigenstream.data import row_order
from tests.support.genotypes import genotypes, save_bed
from tests.support.reference import assert_same_lda, assert_same_pca, blobs
from tests.support.tables import frame_of

X, y = blobs(n=90, d=3)
COLUMNS = ["c0", "c1", "c2"]
IDS = [f"s{i}" for i in range(90)]
FRAME, LABELS = frame_of(X).set_axis(IDS), pd.Series(y, IDS, name="y")
REFUSED = "same row ids in different orders"
pytestmark = pytest.mark.filterwarnings("ignore:.*left out")


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(row_order, "_BLOCK_ROWS", 16)


def stored(frame, name):
    (frame.to_csv if name.endswith(".csv") else frame.to_parquet)(name)
    return name


def in_two_files(frame):
    return [stored(frame[:40], "a.parquet"), stored(frame[40:], "b.parquet")]


def as_cells(frame):
    anndata.AnnData(frame).write_h5ad("x.h5ad")
    return "x.h5ad"


def as_field(frame):
    return xr.DataArray(frame.to_numpy(), {"site": list(frame.index)}, ("site", "band"))


ROWS = {
    "pandas": lambda frame: frame,
    "dask": lambda frame: dd.from_pandas(frame, 3, sort=False),
    "csv": lambda frame: stored(frame, "x.csv"),
    "id column": lambda frame: stored(frame.reset_index(names="id"), "x.parquet"),
    "files": in_two_files,
    "anndata": as_cells,
    "xarray": as_field,
}
VALUES = {
    "series": lambda series: series,
    "dask": lambda series: dd.from_pandas(series, 2, sort=False),
    "csv": lambda series: stored(series.rename_axis("name").to_frame(), "y.csv") + "/y",
    "parquet": lambda series: stored(series.to_frame(), "y.parquet"),
    "xarray": lambda series: series.rename_axis("site").to_xarray(),
}


@pytest.mark.parametrize(
    ("rows", "values"),
    [*((name, "series") for name in ROWS), *(("pandas", name) for name in list(VALUES)[1:])],
)
def test_labels_and_weights_with_the_ids_in_another_order_are_refused(rows, values):
    given = ROWS[rows](FRAME)
    assert_same_lda(es.LDA().fit(given, VALUES[values](LABELS.astype(str))), X, y.astype(str))
    shuffled = VALUES[values](LABELS.sample(frac=1, random_state=0))
    with pytest.raises(es.InputError, match=REFUSED):
        es.LDA().fit(given, shuffled)
    with pytest.raises(es.InputError, match=REFUSED):
        es.PCA().partial_fit(given, sample_weight=shuffled)


def test_the_message_names_the_first_row_that_differs_and_its_remedy_works():
    swapped = LABELS.iloc[[*range(50), 89, *range(51, 89), 50]]
    with pytest.raises(es.InputError, match="row 50 is 's50' in X and 's89' in y"):
        es.LDA().fit(FRAME, swapped)
    assert_same_lda(es.LDA().fit(FRAME, swapped.loc[FRAME.index]), X, y)


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(np.arange(90) * 7),
        pd.date_range("2020-01-01", periods=90),
        pd.MultiIndex.from_product([range(9), list("abcdefghij")]),
    ],
)
def test_ids_of_any_type_are_compared_with_those_in_a_file(index):
    frame, labels = FRAME.set_axis(index), LABELS.set_axis(index)
    for given in (frame, stored(frame, "x.csv"), stored(frame, "x.parquet")):
        with pytest.raises(es.InputError, match=REFUSED):
            es.LDA().fit(given, labels[::-1])


def test_a_shuffled_index_beside_a_default_one_is_refused_until_ids_are_turned_off():
    frame, labels = frame_of(X), pd.Series(y)
    for rows, values in [(frame, labels[::-1]), (frame.sample(frac=1, random_state=0), labels)]:
        with pytest.raises(es.InputError, match=f"{REFUSED}.*ids=None"):
            es.LDA().fit(rows, values)
        for given in [(es.open(rows, ids=None), values), (rows, es.open(values, ids=None))]:
            assert_same_lda(es.LDA().fit(*given), rows.to_numpy(), values.to_numpy())


def test_rows_and_labels_that_were_split_or_shuffled_alike_pair_up():
    frame, labels = frame_of(X), pd.Series(y)
    rows, _, values, _ = train_test_split(frame, labels, random_state=0)
    for given in (values, values.reset_index(drop=True), values.to_numpy()):
        assert_same_lda(es.LDA().fit(rows, given), rows.to_numpy(), values.to_numpy())
    folds = KFold(3, shuffle=True, random_state=0)
    scores = cross_val_score(es.LDA(), *shuffle(frame, labels, random_state=0), cv=folds)
    expected = cross_val_score(es.LDA(), *shuffle(X, y, random_state=0), cv=folds)
    np.testing.assert_array_equal(scores, expected)


def test_labels_indexed_by_the_id_column_of_a_frame_pair_up_with_it():
    frame = frame_of(X, y=y, id=np.random.default_rng(0).permutation(90))
    assert_same_lda(es.LDA().fit(frame, frame.set_index("id")["y"]), X, y)


@pytest.mark.parametrize("index", [IDS, np.arange(90) * 7])
def test_ids_that_are_partly_shared_and_in_other_rows_are_refused(index):
    frame, labels = FRAME.set_axis(index), LABELS.set_axis(index)
    with pytest.raises(es.InputError, match="some of the same row ids, in different rows"):
        es.LDA().fit(frame[:-30], labels[30:])


def test_an_id_column_that_two_files_have_is_compared_wherever_it_stands():
    rows = frame_of(X, sample_id=range(90))
    rows.insert(0, "site", "north")
    rows.to_csv("x.csv", index=False)
    labels = pd.DataFrame({"y": y, "sample_id": range(90)})
    labels.to_parquet("y.parquet", index=False)
    assert_same_lda(es.LDA().fit("x.csv", "y.parquet/y"), X, y)
    labels[::-1].to_parquet("y.parquet", index=False)
    with pytest.raises(es.InputError, match=REFUSED):
        es.LDA().fit("x.csv", "y.parquet/y")


def test_named_ids_are_compared_with_the_column_of_that_name_beside_the_labels():
    frame_of(X, ring=range(90)).to_parquet("x.parquet", index=False)
    labels = pd.DataFrame({"y": y.astype(str), "ring": range(90)})
    labels.to_parquet("y.parquet", index=False)
    labels[::-1].to_parquet("z.parquet", index=False)
    rows = es.open("x.parquet", ids="ring")
    assert_same_lda(es.LDA().fit(rows, "y.parquet/y"), X, y.astype(str))
    for given in [(rows, "z.parquet/y"), ("x.parquet", es.open("z.parquet/y", ids="ring"))]:
        with pytest.raises(es.InputError, match=REFUSED):
            es.LDA().fit(*given)


def field(times, seed):
    values = np.random.default_rng(seed).normal(size=(len(times), 3))
    return xr.DataArray(values, {"time": times}, ("time", "x"), name="v")


TIMES = {
    "dates": lambda year: pd.date_range(str(year), periods=50, freq="YS"),
    "numbers": lambda year: np.arange(year, year + 50),
    "noleap": lambda year: xr.date_range(str(year), periods=50, freq="YS", calendar="noleap"),
}


@pytest.mark.parametrize("start", [1948, 1962, 1900])
@pytest.mark.parametrize("times", TIMES)
def test_fields_of_different_times_are_refused_unless_a_lag_is_allowed(times, start):
    sst, slp = field(TIMES[times](1963), 0), field(TIMES[times](start), 1)
    sst.to_netcdf("sst.nc")
    for first in (sst, "sst.nc"):
        with pytest.raises(es.InputError, match=r"different times: row 0 is '1963.*ids=None"):
            es.CCA(2).fit(first, slp)
    expected = es.CCA(2).fit(sst.values, slp.values).correlations_
    for given in [(es.open("sst.nc", ids=None), slp), (sst, es.open(slp, ids=None))]:
        np.testing.assert_allclose(es.CCA(2).fit(*given).correlations_, expected)


def test_monthly_means_pair_up_whichever_day_and_calendar_dates_them():
    starts = pd.date_range("1990", periods=50, freq="MS")
    noleap = xr.date_range("1990", periods=50, freq="MS", calendar="noleap")
    expected = es.CCA(2).fit(field(starts, 0).values, field(starts, 1).values).correlations_
    for times in (starts + pd.Timedelta(days=14), starts + pd.offsets.MonthEnd(), noleap):
        model = es.CCA(2).fit(field(starts, 0), field(times, 1))
        np.testing.assert_allclose(model.correlations_, expected)


def test_other_ids_or_none_leave_rows_paired_by_position():
    order = np.random.default_rng(0).permutation(90)
    for rows, labels in [
        (FRAME, pd.Series(y)),
        (FRAME, LABELS.set_axis([*IDS[:-1], "other"])),
        (FRAME, LABELS.add_prefix("y")),
        (X, pd.Series(y, order)),
        (frame_of(X).set_axis(order), pd.Series(y, order)),
    ]:
        assert_same_lda(es.LDA().fit(rows, labels), X, y)


def merged(**how):
    """Return a frame whose class means are 0 and 5, and whose c1 is its id."""
    ids = np.arange(1000)
    noise = np.random.default_rng(0).normal(size=1000)
    left = pd.DataFrame({"id": ids, "c0": 5.0 * (ids % 2) + noise, "c1": ids * 1.0})
    right = pd.DataFrame({"id": ids, "y": ids % 2, "w": ids % 3}).sample(frac=1, random_state=0)
    parts = (dd.from_pandas(side, 4, sort=False) for side in (left, right))
    return next(parts).merge(next(parts), on="id", **how), left.merge(right, on="id")


@pytest.mark.parametrize("how", [{}, {"shuffle_method": "disk"}])
def test_the_columns_of_a_merged_dask_frame_stay_together(how):
    G, whole = merged(**how)
    rows, repeated = whole[["c0", "c1"]].to_numpy(), whole.loc[whole.index.repeat(whole["w"])]
    assert_same_lda(es.LDA().fit(G[["c0", "c1"]], G["y"]), rows, whole["y"])
    pca = es.PCA().fit(G[["c0", "c1"]], sample_weight=G["w"] * 1.0)
    assert_same_pca(pca, repeated[["c0", "c1"]].to_numpy())


@pytest.mark.slow
def test_a_merged_dask_frame_stays_together_on_a_cluster(client):
    G, whole = merged()
    lda = es.LDA().fit(G[["c0", "c1"]], G["y"])
    assert_same_lda(lda, whole[["c0", "c1"]].to_numpy(), whole["y"])


def test_a_merged_dask_frame_comes_in_one_order_to_a_fit_that_reads_twice():
    left, right = (
        dd.from_pandas(FRAME[some].reset_index(names="id"), 3) for some in (["c0"], ["c1", "c2"])
    )
    assert_same_pca(es.PCA(solver="gram").fit(left.merge(right, on="id")[COLUMNS]), X)


def stirred():
    """Return a frame whose partitions come in a new order each time, and the list of its calls."""
    calls = []

    def stir(part):
        calls.append(len(part))
        return part.sample(frac=1, random_state=len(calls))

    whole = frame_of(X, y=y, id=range(90)).set_axis(IDS)
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_pandas(whole, 3, sort=False).map_partitions(stir, meta=whole[:0]), calls


def test_rows_and_labels_share_one_call_of_the_users_function():
    G, calls = stirred()
    assert_same_lda(es.LDA().fit(G[COLUMNS], G["y"]), X, y)
    assert calls == [30, 30, 30]


def test_arrays_that_were_shuffled_apart_and_labels_in_memory_are_refused():
    G, whole = merged()
    with pytest.raises(es.InputError, match="another order each time"):
        es.LDA().fit(G[["c0", "c1"]].values, G["y"].values)
    with pytest.raises(es.InputError, match=r"merge, sort or shuffle.*ids=None"):
        es.LDA().fit(G[["c0", "c1"]], whole["y"].to_numpy())


def test_a_sorted_dask_frame_takes_labels_that_have_its_ids_or_are_vouched_for():
    frame = frame_of(X, key=np.random.default_rng(0).permutation(90) + 1)
    rows, labels = dd.from_pandas(frame, 3).set_index("key"), pd.Series(y, frame["key"])
    assert_same_lda(es.LDA().fit(rows, labels.sort_index()), X, y)
    assert_same_lda(es.LDA().fit(es.open(rows, ids=None), labels.sort_index().to_numpy()), X, y)


@pytest.mark.parametrize("columns", [["c0", "c1"], ["id", "c0", "c1", "y", "w"]])
def test_the_scores_of_a_merged_dask_frame_are_under_their_own_ids(columns):
    G, whole = merged()
    pca = es.PCA(2).fit(whole[["c0", "c1"]])
    es.write(pca.transform(G[columns]), "o.parquet", like=G, keep="id")
    written = pd.read_parquet("o.parquet").set_index("id").loc[whole["id"]]
    np.testing.assert_allclose(written, pca.transform(whole))


def test_scores_and_ids_share_one_call_of_the_users_function():
    (G, calls), pca = stirred(), es.PCA(2).fit(FRAME)
    es.write(pca.transform(G), "o.parquet", like=G, keep="id")
    written = pd.read_parquet("o.parquet").sort_values("id")
    assert (written["index"].tolist(), calls) == (IDS, [30, 30, 30])
    np.testing.assert_allclose(written[["pca0", "pca1"]], pca.transform(FRAME))


def test_a_result_takes_no_ids_from_its_rows_in_another_order():
    scores = es.PCA(2).fit_transform(stored(FRAME, "x.parquet"))
    for like in (FRAME[::-1], stored(FRAME[::-1], "other.csv")):
        with pytest.raises(es.InputError, match=REFUSED):
            es.write(scores, "o.csv", like=like)


@pytest.mark.parametrize("rows", ["pandas", "csv", "anndata"])
def test_a_mask_of_rows_with_the_ids_in_another_order_is_refused(rows):
    given, mask = ROWS[rows](FRAME), LABELS > 0
    assert_same_pca(es.PCA().fit(es.open(given, rows=mask)), X[y > 0])
    with pytest.raises(es.InputError, match=REFUSED):
        es.open(given, rows=mask[::-1])
    with pytest.raises(es.InputError, match=REFUSED):
        es.open(given)[mask[::-1]]


def test_labels_are_compared_with_the_one_id_of_a_genotype_that_they_have():
    save_bed("people.bed", genotypes(90, 5)[0])
    table = pd.DataFrame({"FID": 0, "IID": [f"person{i}" for i in range(90)], "y": y})
    for order, check in ((1, nullcontext()), (-1, pytest.raises(es.InputError, match=REFUSED))):
        table[::order].to_csv("y.txt", sep="\t", index=False)
        for labels in ("y.txt/y", table[::order].set_index("IID")["y"].rename_axis(None)):
            with check:
                es.LDA().fit("people.bed", labels)


def test_priors_that_name_their_classes_are_matched_by_them():
    priors = pd.Series({2: 0.7, 0: 0.2, 1: 0.1})
    np.testing.assert_allclose(es.LDA(priors=priors).fit(X, y).priors_, [0.2, 0.1, 0.7])

"""`accumulate(by=)` and `--by`: each group is what its rows alone would give."""

import re
from pathlib import Path
from urllib.parse import unquote

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from numpy.testing import assert_allclose

import eigenstream as es
from eigenstream.engine.passes import PassCheckpoint
from tests.support.commands import facts, refusal

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 4)) + 1e4
Y, WEIGHTS = RNG.integers(3, size=600), RNG.integers(3, size=600).astype(float)
KEYS = RNG.choice(["north", "south", "east"], 600)


def assert_groups(groups, X, keys, weights=None):
    assert list(groups) == sorted(set(keys.tolist()))
    for key, moments in groups.items():
        own = None if weights is None else weights[keys == key].astype(int)
        assert_allclose(moments.mean, np.average(X[keys == key], axis=0, weights=own), rtol=1e-12)
        assert_allclose(moments.covariance, np.cov(X[keys == key].T, fweights=own), atol=1e-10)


@pytest.mark.parametrize("y", [None, Y])
@pytest.mark.parametrize("keys", [KEYS, np.sort(KEYS), Y * -7])
@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        scipy.sparse.csr_array,
        lambda X: da.from_array(X, 70),
        lambda X: iter(np.split(X, 4)),
    ],
)
def test_each_group_has_the_moments_of_its_rows(form, keys, y):
    assert_groups(es.accumulate(form(X), y, by=keys, sample_weight=WEIGHTS), X, keys, WEIGHTS)


def test_a_group_is_a_part_of_the_whole_with_its_classes():
    for y, per_class in ((None, False), (Y, True)):
        given = {"sample_weight": WEIGHTS, "per_class": per_class}
        groups = es.accumulate(X, y, by=KEYS, **given)
        rest = es.accumulate(X, y, **given) - groups["north"] - groups["south"]
        assert_allclose(rest.covariance, groups["east"].covariance, atol=1e-9)
    assert_allclose(rest.class_scatter(1), groups["east"].class_scatter(1), atol=1e-8)


@pytest.mark.parametrize("classes", [3, 40])
def test_each_group_has_its_own_classes_however_many_arrive(classes):
    # The classes come a few at a time, and not in sorted order.
    y = (50 - np.arange(600) * classes // 600).astype(str)
    keys = np.where(np.arange(600) < 100, "west", KEYS)
    groups = es.accumulate(iter(np.split(X, 12)), y, by=keys)
    assert_groups(groups, X, keys)
    for key, moments in groups.items():
        means = pd.DataFrame(X[keys == key]).groupby(y[keys == key]).mean()
        assert moments.classes.tolist() == means.index.tolist()
        assert_allclose(moments.class_means, means, rtol=1e-13)


def test_groups_share_the_steps_that_are_learned():
    near = X - 1e4
    groups = es.accumulate(near, by=KEYS, prepare=es.Prepare(scale="std"))
    assert_groups(groups, (near - near.mean(axis=0)) / near.std(axis=0, ddof=1), KEYS)


def test_few_rows_of_many_columns_need_no_matrix():
    wide = RNG.normal(size=(12, 20_000))
    with es.options(memory="100MB"):
        pca = es.PCA(2).fit_moments(es.accumulate(wide, by=np.arange(12) % 2)[1])
    values = np.linalg.svd(wide[1::2] - wide[1::2].mean(axis=0), compute_uv=False)
    assert_allclose(pca.singular_values_, values[:2])


@pytest.mark.parametrize("part", ["month", "season", "year"])
def test_a_part_of_a_date_is_a_key(part):
    time = pd.date_range("2001-01-01", periods=600)
    field = xr.DataArray(X, {"time": time}, ("time", "x"))
    keys = getattr(field.time.dt, part).to_numpy()
    table = pd.DataFrame(X, columns=list("abcd")).assign(time=time)
    table.to_csv("days.csv", index=False)
    for data in (field, table, "days.csv"):
        assert_groups(es.accumulate(data, by=f"time.{part}"), X, keys)


def test_whole_dates_are_keys_as_text():
    days = np.datetime64("2024-02-28", "ns") + Y * np.timedelta64(1, "D")
    assert list(es.accumulate(X, by=days)) == ["2024-02-28", "2024-02-29", "2024-03-01"]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("row", [0, 300, 599])
def test_a_bad_value_is_refused_with_its_place(bad, row):
    rows = X.copy()
    rows[row, 2] = bad
    for given in ({"by": KEYS}, {"y": Y, "per_class": True}):
        with pytest.raises(es.InputError, match=f"row {row}, column 2"):
            es.accumulate(rows, **given)


def test_a_row_without_a_key_is_refused_or_dropped():
    keys = np.where(np.arange(600) == 5, np.nan, Y)
    with pytest.raises(es.InputError, match="by: row 5 has no label"):
        es.accumulate(X, by=keys)
    with pytest.warns(es.EigenstreamWarning, match="1 of 600 rows"):
        groups = es.accumulate(X, by=keys, missing="drop")
    assert_groups(groups, np.delete(X, 5, axis=0), np.delete(Y, 5))
    with pytest.raises(es.InputError, match="inconsistent numbers"):
        es.accumulate(X, by=Y[1:])


@pytest.mark.parametrize("labelled", [False, True])
def test_too_many_groups_are_refused_with_a_number_that_fits(labelled):
    rows, numbers = RNG.normal(size=(400, 100)), np.arange(400)
    y = np.zeros(400, int) if labelled else None
    with es.options(memory="40MB"):
        with pytest.raises(es.InputError, match=r"groups.*has room for") as refused:
            es.accumulate(rows, y, by=numbers)
        room = int(re.search(r"room for (\d+)", str(refused.value))[1])
        assert len(es.accumulate(rows, y, by=numbers % room)) == room > 20


@pytest.mark.slow
@pytest.mark.parametrize("y", [None, "y"])
def test_groups_on_a_cluster(client, y):
    np.savez("data.npz", X=X, y=Y, site=KEYS)
    assert_groups(es.accumulate("data.npz/X", y, by="site"), X, KEYS)


@pytest.mark.parametrize("y", [None, Y])
def test_a_checkpoint_is_resumed_only_with_the_same_keys(monkeypatch, y):
    save = PassCheckpoint.save

    def interrupted(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with es.options(checkpoint="kept"):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(PassCheckpoint, "save", interrupted)
            es.accumulate(X, y, by=KEYS)
        with pytest.raises(es.InputError, match="contents of by have changed"):
            es.accumulate(X, y, by=np.sort(KEYS))
        assert_groups(es.accumulate(X, y, by=KEYS), X, KEYS)


def table_of(keys):
    pd.DataFrame(X, columns=list("abcd")).assign(y=Y, site=keys).to_csv("t.csv", index=False)


@pytest.mark.parametrize("name", ["pca", "lda", "qda"])
def test_the_commands_save_a_model_for_each_group(name):
    table_of(KEYS)
    flags = ["--columns", "a,b,c,d"] if name == "pca" else ["--labels", "y"]
    printed = facts(name, "t.csv", *flags, "--by", "site", "-o", "models/{}.npz")
    assert [group["key"] for group in printed["groups"]] == ["east", "north", "south"]
    alone = getattr(es, name.upper())().fit(X[KEYS == "north"], Y[KEYS == "north"])
    found = es.load("models/north.npz").moments_
    assert_allclose(found.covariance, alone.moments_.covariance, atol=1e-10)


def test_pairwise_groups_leave_out_a_column_that_is_missing_in_every_row():
    rows = np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.nan, X)
    rows[:, 1] = np.nan
    np.savez("field.npz", X=rows, site=KEYS)
    facts("pca", "field.npz/X", "--missing", "pairwise", "--by", "site", "-o", "{}.npz")
    north = es.load("north.npz")
    assert north.features_used_.tolist() == [0, 2, 3]
    expected = pd.DataFrame(rows[KEYS == "north"][:, [0, 2, 3]]).cov()
    assert_allclose(north.moments_.covariance, expected, atol=1e-9)


def test_keys_name_files_one_to_one_and_stay_in_the_folder():
    keys = ["..", "../up", "/a", "a%2Fb", "a/b", "~", "Köln", "köln", "{}", "x*"]
    table_of(np.resize(keys, 600))
    facts("pca", "t.csv", "--by", "site", "-o", "out/models/{}")
    files = [path for path in Path("out").rglob("*") if path.is_file()]
    assert {path.parent for path in files} == {Path("out/models")}
    assert sorted(unquote(path.name) for path in files) == sorted(keys)
    assert len({path.name.casefold() for path in files}) == len(keys)


def test_no_model_is_saved_unless_all_can_be():
    table_of(np.where(np.arange(600), KEYS, "lone"))
    arguments = "pca", "t.csv", "--by", "site", "-o"
    assert "needs {}" in refusal(*arguments, "model.npz")
    assert "'lone' is not solved" in refusal(*arguments, "{}.npz", "--strict")
    Path("south.npz").write_text("mine")
    assert "south.npz" in refusal(*arguments, "{}.npz", "--overwrite")
    assert sorted(path.name for path in Path().iterdir()) == ["south.npz", "t.csv"]

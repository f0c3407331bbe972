"""The advice holds for rows that differ in size, are related, or are far fewer than the columns."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import KFold, LeaveOneGroupOut, cross_val_predict

import eigenstream as es
from eigenstream.diagnostics import folds
from tests.support.commands import facts
from tests.support.reference import normal


@pytest.mark.parametrize("shape", [(200, 700), (600, 100)])
def test_noise_whose_rows_differ_in_size_is_noise(shape):
    sizes = np.exp(0.3 * normal(shape[0], 1, seed=1))
    found = es.diagnose(normal(*shape) * sizes)
    assert not found.worth_reducing and found.rules["noise_edge"] == 0
    signal = normal(shape[0], 3, seed=2) @ normal(3, shape[1], seed=3)
    assert es.diagnose((normal(*shape) + signal) * sizes).recommended_components == 3


def related(groups=5, each=60):
    """Return rows whose groups differ, and labels that follow the groups and nothing else."""
    keys = np.repeat(np.arange(groups), each)
    return normal(len(keys), 30) + 2 * normal(groups, 30, seed=1)[keys], keys % 2, keys


def accuracy(X, y, **splits):
    return np.mean(cross_val_predict(LinearDiscriminantAnalysis(), X, y, **splits) == y)


def test_a_group_is_held_out_whole():
    X, y, keys = related()
    assert es.diagnose(X, y).classification.all_features_accuracy == 1
    pd.DataFrame(X).add_prefix("x").assign(y=y, who=[f"p{k}" for k in keys]).to_parquet("t.parquet")
    found = facts("report", "t.parquet", "--labels", "y", "--groups", "who")
    expected = accuracy(X, y, groups=keys, cv=LeaveOneGroupOut())
    assert found["classification"]["all_features_accuracy"] == pytest.approx(expected)
    assert (found["held_out"], found["n_features_in"]) == ("groups", 30)
    with pytest.raises(es.InputError, match="one group"):
        es.diagnose(X, groups=np.zeros(len(X), int))


def test_more_groups_than_are_counted_stay_whole(monkeypatch):
    monkeypatch.setattr(folds, "_MOST_KEYS", 3)
    X, y, keys = related(30, 20)
    assert es.diagnose(X, y, groups=keys).classification.all_features_accuracy < 0.75


def test_pixels_and_times_are_held_out_in_runs():
    X, y, _ = related(10, 40)
    scene = es.open(X.reshape(20, 20, 30), samples=[0, 1])
    series = xr.DataArray(X, {"time": pd.date_range("2000", periods=400)}, ("time", "place"))
    for rows in (scene, series):
        found = es.diagnose(rows, y)
        assert found.classification.all_features_accuracy == accuracy(X, y, cv=KFold(5))
        assert "regions or runs" in str(found)
    found.to_html("page.html")
    assert "regions or runs" in Path("page.html").read_text()
    assert es.diagnose(series).held_out == "runs"


def test_with_labels_the_headline_is_the_classifiers_k():
    y = np.arange(900) % 3
    X = normal(900, 20) * np.r_[[9] * 4, [1] * 16] + 4 * np.eye(20)[10 + y]
    found = es.diagnose(X, y)
    assert str(found).startswith("Worth reducing, with LDA to 2 components. To tell the classes")
    assert f"PCA would keep {found.recommended_components}." in str(found)


@pytest.mark.parametrize("options", [{}, {"standardize": True, "center": False}], ids=str)
def test_short_data_gives_what_its_matrices_do(options, monkeypatch):
    y = np.arange(40) % 2
    X = normal(40, 3) @ normal(3, 520, seed=1) + normal(40, 520, seed=2) + y[:, None]
    X[:, 7], X[:, 9] = 5, 1 - 2 * X[:, 3]
    short = es.diagnose(X, y, **options)
    monkeypatch.setattr(folds, "_NARROW", 1000)
    full = es.diagnose(X, y, **options)
    assert str(short) == str(full) and "9 repeats 3" in str(short)
    for name in ("explained_variance", "reconstruction_error", "log_likelihood"):
        assert_allclose(getattr(short, name), getattr(full, name), rtol=1e-7)


def test_short_data_takes_memory_for_its_rows_alone():
    X, y = normal(40, 30_000), np.arange(40) % 2
    with es.options(memory="250MB"):
        assert not es.diagnose(X[:30], y[:30], test=(X[30:], y[30:])).worth_reducing

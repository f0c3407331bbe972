"""Whether to reduce, to what k, by which method, and with what cautions."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine

import eigenstream as es
from tests.support.fashion import fashion_mnist
from tests.support.reference import blobs, normal


def planted(rank, n=600, d=50, seed=0):
    """Return unit noise plus `rank` orthogonal signals, with deviations from 3 up."""
    rng = np.random.default_rng(seed)
    axes = np.linalg.qr(rng.normal(size=(d, rank))).Q.T
    return rng.normal(size=(n, rank)) * np.linspace(3, 8, rank) @ axes + rng.normal(size=(n, d))


def kinds(*arguments, **options):
    return {it.kind: it.message for it in es.diagnose(*arguments, **options).cautions}


@pytest.mark.parametrize("rank", [1, 5, 20])
@pytest.mark.slow
def test_a_planted_rank_is_recommended(rank):
    runs = [es.diagnose(planted(rank, seed=seed)) for seed in range(20)]
    assert sum(it.recommended_components == rank for it in runs) >= 19
    assert all(it.worth_reducing and not it.trade_off and not it.cautions for it in runs)
    for rule in ("noise_edge", "held_out_likelihood"):
        assert sum(it.rules[rule] == rank for it in runs) >= 19


@pytest.mark.slow
def test_pure_noise_is_not_worth_reducing():
    runs = [es.diagnose(normal(600, 50, seed=seed)) for seed in range(20)]
    assert sum(not it.worth_reducing and it.rules["noise_edge"] == 0 for it in runs) >= 19
    assert str(runs[0]).startswith("Not worth reducing. No direction stands out from noise")


@pytest.mark.parametrize(
    "X",
    [
        normal(60, 300),
        normal(100, 100),
        normal(500, 1),
        np.random.default_rng(0).exponential(size=(800, 50)),
        np.c_[normal(800, 50), np.ones(800), normal(800, 50)[:, 0]],
        normal(2000, 30) * np.linspace(1, 2, 30),
    ],
    ids=["wide", "square", "one column", "skewed", "a copy and a constant", "uneven"],
)
def test_other_noise_is_not_worth_reducing(X):
    assert not es.diagnose(X).worth_reducing


@pytest.mark.parametrize(
    ("X", "k"),
    [
        (planted(3, n=150, d=400), 3),
        (planted(4, n=2000, d=40) + normal(2000, 40, seed=9) * np.linspace(0, 1.2, 40), 4),
        (normal(500, 3) @ normal(3, 6, seed=1), 3),
        ((normal(500, 3) @ normal(3, 30, seed=1)).astype("f4"), 3),
        (np.c_[normal(500, 4), np.zeros((500, 8))], 4),
        (planted(5, n=1000, d=40) * 1e100, 5),
        (planted(5, n=1000, d=40) * 1e-100, 5),
    ],
    ids=["wide", "uneven noise", "exact", "float32", "constants", "huge", "tiny"],
)
def test_other_gaps_are_found(X, k):
    found = es.diagnose(X)
    assert (found.worth_reducing, found.recommended_components, found.trade_off) == (True, k, False)


def test_a_spectrum_without_a_gap_is_a_trade_off():
    found = es.diagnose(normal(1000, 60) / np.arange(1, 61))
    assert found.worth_reducing and found.trade_off
    assert found.recommended_components == found.rules["variance_95"]
    assert "k is a trade-off" in str(found)


def test_parallel_clusters_call_for_lda():
    y = np.arange(2000) % 2
    X = (normal(2000, 2) * [10, 0.3] + np.outer(y, [0, 3])) @ np.linalg.qr(normal(2, 2)).Q
    found = es.diagnose(X, y).classification
    assert (found.method, found.components) == ("lda", 1)
    assert found.accuracy > 0.99 and found.pca_accuracy[0] < 0.55


def test_many_noisy_columns_call_for_pca_first():
    y = np.arange(150) % 2
    found = es.diagnose(normal(150, 110) + 0.5 * y[:, None], y).classification
    assert (found.method, found.components) == ("pca", 1)


def test_labels_that_mean_nothing_call_for_neither():
    found = es.diagnose(normal(1000, 20), np.arange(1000) % 4).classification
    assert (found.method, found.components) == (None, None)


def test_rows_sorted_by_class_get_the_same_advice():
    X, y = blobs(1000, 30, classes=4)
    order = np.argsort(y)
    ours, theirs = es.diagnose(X, y), es.diagnose(X[order], y[order])
    for name in ("worth_reducing", "reason", "recommended_components", "trade_off", "cautions"):
        assert getattr(ours, name) == getattr(theirs, name)
    for name in ("method", "components", "ranked_features"):
        assert getattr(ours.classification, name) == getattr(theirs.classification, name)
    assert ours.classification.accuracy == pytest.approx(theirs.classification.accuracy, abs=0.01)


@pytest.mark.slow
def test_fashion_mnist():
    X, y, X_test, y_test = fashion_mnist()
    found = es.diagnose(X, y, test=(X_test, y_test))
    assert (found.rules["variance_90"], found.rules["variance_95"]) == (84, 187)
    assert found.classification.all_features_accuracy == 0.8151
    assert found.trade_off


def test_sound_data_gets_no_caution():
    assert not kinds(*blobs(2000, 10, classes=5))


def test_a_column_in_large_units_is_named_until_standardised():
    wine = load_wine(as_frame=True).data
    assert "'proline'" in kinds(wine)["dominant_column"]
    assert not kinds(wine, standardize=True)


def test_constant_and_repeated_columns_are_named():
    table = pd.DataFrame(normal(200, 3), columns=list("abc"))
    found = kinds(table.assign(still=0.1, again=5 - 2 * table["b"]))
    assert found == {
        "constant_columns": "Column 'still' is constant.",
        "duplicate_columns": "Up to scale and offset, column 'again' repeats 'b'.",
    }


def test_few_rows_and_unequal_classes():
    assert set(kinds(normal(60, 40))) == {"few_rows"}
    y = np.where(np.arange(1000) < 30, "rare", "common")
    assert "class 'rare' only 30" in kinds(normal(1000, 3), y)["unequal_classes"]


@pytest.mark.parametrize("spreads", [[3, 3, 3, 3], [1, 1, 1, 6]])
def test_classes_that_spread_differently(spreads):
    y = np.arange(900) % 3
    X = normal(900, 4) * np.where(y[:, None] == 2, spreads, 1) + np.outer(y, [4, 0, 0, 0])
    assert "class 2 spreads" in kinds(X, y)["unequal_spreads"]


def test_a_copy_of_the_labels_is_named_and_the_result_is_strict_json():
    y = np.arange(40) % 2
    found = es.diagnose(np.c_[normal(40, 1), 3 * y, np.full(40, 0.1)], y)
    assert {it.kind for it in found.cautions} == {"label_leak", "constant_columns"}
    plain = found.to_dict()
    assert json.loads(json.dumps(plain, allow_nan=False)) == plain
    assert plain["classification"]["all_features_accuracy"] == 1
    assert plain["classification"]["ranked_features"] == [1, 0, 2]
    assert plain["classification"]["f_scores"][1:] == [None, None]

"""Hugging Face datasets, as objects and as the folders that they save."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import eigenstream as es
from tests.support.commands import facts, refusal
from tests.support.contract import SourceContract, rows_of
from tests.support.memory import peak_above
from tests.support.reference import assert_same_lda, assert_same_pca, blobs, normal

datasets = pytest.importorskip("datasets")
datasets.disable_progress_bars()
X, y = blobs(n=90, d=4)


def saved(X, y, path="set", shards=3):
    whole = datasets.Dataset.from_dict({"id": range(len(X)), "e": X, "y": y})
    whole.save_to_disk(path, num_shards=shards)
    return datasets.load_from_disk(path)


class TestContract(SourceContract):
    @pytest.fixture(params=["folder", "shuffled dataset", "column"])
    def store(self, request):
        def store(X, y):
            order = np.random.default_rng(0).permutation(len(X))
            if request.param == "shuffled dataset":
                shuffled = saved(X[order], y[order]).select(np.argsort(order))
                return shuffled.select_columns(["e", "y"]), "y"
            dataset = saved(X, y)
            return ("set/e", "y") if request.param == "folder" else (dataset["e"], dataset["y"])

        return store


CHOICES = {
    "shuffle": lambda it: it.shuffle(seed=0),
    "select": lambda it: it.select([5, 5, 80, 2, 41, 40, 7, 9, 33, 34, 35, 36]),
    "range": lambda it: it.select(range(20, 70)),
    "filter": lambda it: it.filter(lambda row: row["id"] % 4 > 0),
    "split": lambda it: it.sort("y").train_test_split(seed=0)["test"],
    "joined": lambda it: datasets.concatenate_datasets([it.skip(50), it.take(9)]),
    "format": lambda it: it.shuffle(seed=1).with_format("numpy"),
}


@pytest.mark.parametrize("choice", CHOICES)
def test_rows_labels_and_ids_follow_the_choice_of_rows(choice):
    dataset = CHOICES[choice](saved(X, y))
    ids = list(dataset["id"])
    np.testing.assert_array_equal(rows_of(es.open(dataset["e"]), block_rows=7), X[ids])
    vectors = es.open(dataset, columns="e")
    assert_same_lda(es.LDA().fit(vectors, "y"), X[ids], y[ids])
    assert_same_lda(es.LDA().fit(dataset["e"], dataset["y"]), X[ids], y[ids])
    es.write(es.PCA(2).fit_transform(vectors), "small.parquet", like=vectors, keep="id")
    assert pd.read_parquet("small.parquet")["id"].tolist() == ids


def test_a_dataset_in_memory_gives_arrays_and_only_its_formatted_columns():
    dataset = datasets.Dataset.from_dict({"a": X[:, 0], "b": X[:, 1], "c": X[:, 2]})
    scores = es.PCA().fit_transform(dataset.with_format("numpy", columns=["c", "a"]))
    assert isinstance(scores, np.ndarray)
    np.testing.assert_allclose(scores, es.PCA().fit_transform(X[:, [2, 0]]))


def test_caches_beside_the_saved_files_are_not_read():
    saved(X, y).map(lambda row: {"e": [2 * value for value in row["e"]]})
    assert list(Path("set").glob("cache-*.arrow"))
    found = facts("pca", "set/e")["explained_variance"]
    np.testing.assert_allclose(found, np.linalg.eigvalsh(np.cov(X.T))[::-1])


def test_one_split_must_be_named():
    splits = saved(X, y).train_test_split(0.5, shuffle=False)
    splits.save_to_disk("splits")
    assert "Name one, as in splits/train" in refusal("pca", "splits")
    assert_same_pca(es.PCA().fit("splits/test/e"), X[45:])
    with pytest.raises(es.InputError, match=r"Give one, as X\['train'\]"):
        es.PCA().fit(splits)


def test_a_file_that_is_cut_between_batches_or_lost_is_named():
    saved(X, y)
    shard = Path("set/data-00001-of-00003.arrow")
    shard.write_bytes(shard.read_bytes()[:-8])
    assert f"{shard.name} is damaged or cut short" in refusal("pca", "set/e")
    shard.unlink()
    assert "data-00001-of-00003.arrow" in refusal("pca", "set/e")


def test_a_transform_is_never_passed_over():
    doubled = saved(X, y).with_transform(lambda rows: {"e": 2 * np.array(rows["e"])})
    with pytest.raises(es.InputError, match="has a transform"):
        es.PCA().fit(doubled)
    assert_same_pca(es.PCA().fit(doubled["e"]), 2 * X)
    assert_same_pca(es.PCA().fit(rows["e"] for rows in doubled.iter(32)), 2 * X)


def test_a_field_of_a_struct_is_read():
    dataset = datasets.Dataset.from_dict({"s": [{"e": row} for row in X.tolist()]})
    np.testing.assert_array_equal(rows_of(es.open(dataset["s"]["e"]), 5, 60, 7), X[5:60])


def test_class_labels_are_no_features_and_minus_one_is_no_class():
    columns = {"a": X[:, 0], "b": X[:, 1], "label": np.r_[-1, y[1:]]}
    dataset = datasets.Dataset.from_dict(columns)
    dataset.cast_column("label", datasets.ClassLabel(names=list("pqr"))).save_to_disk("set")
    for given in ("set", datasets.load_from_disk("set")):
        with pytest.warns(es.EigenstreamWarning, match=r"left out 'label' \(not numbers\)"):
            assert_same_pca(es.PCA().fit(given), X[:, :2])
        with pytest.warns(es.EigenstreamWarning, match="1 of 90 rows"):
            assert es.LDA(missing="drop").fit(given, "label").classes_.tolist() == [0, 1, 2]


@pytest.mark.slow
def test_a_fit_holds_a_small_part_of_a_column():
    rows = normal(100, 512).astype("f4")
    for name, times in (("small", 1), ("large", 500)):
        datasets.Dataset.from_dict({"e": np.tile(rows, (times, 1))}).save_to_disk(name)
    opened = """
    import datasets
    small, large = map(datasets.load_from_disk, ("small", "large"))
    es.PCA(2).fit(small)
    """
    assert peak_above(opened, 'with es.options(memory="60MB"): es.PCA(2).fit(large["e"])') < 60e6

"""Any source that can be read twice gives one answer, in two passes and within the budget."""

import re

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr

import eigenstream as es
from eigenstream.data.memory import MemorySource
from tests.support.memory import peak_above
from tests.support.reference import blobs, normal

X, Y = blobs(700, 8, classes=4)
X = X + 3 * normal(700, 8, seed=5)


class Batches:
    """Can be read again and again, as a data loader can."""

    def __init__(self, shuffle=False):
        self.rng = np.random.default_rng(0) if shuffle else None

    def __iter__(self):
        order = self.rng.permutation(700) if self.rng else np.arange(700)
        return ((X[at], Y[at]) for at in np.array_split(order, 9))


def stored(name, rows=X, labels=Y):
    group = zarr.open_group(name, mode="w")
    group.create_array("X", data=rows, chunks=(130, 3))
    group.create_array("y", data=labels)
    return name


def assert_same(ours, theirs):
    assert str(ours) == str(theirs)
    np.testing.assert_allclose(ours.log_likelihood, theirs.log_likelihood, rtol=1e-9)
    for name in ("pca_accuracy", "lda_accuracy", "confusion"):
        np.testing.assert_array_equal(*(getattr(it.classification, name) for it in (ours, theirs)))


@pytest.mark.parametrize(
    "given",
    [
        lambda: (stored("data.zarr"), "y"),
        lambda: (da.from_array(X, chunks=(93, 5)), da.from_array(Y, chunks=200)),
        lambda: (scipy.sparse.csr_array(X), Y),
        lambda: (pd.DataFrame(X).assign(kind=Y).rename(columns=str), "kind"),
        lambda: (Batches(),),
    ],
    ids=["zarr", "dask", "sparse", "frame", "batches"],
)
def test_sources_agree(given):
    assert_same(es.diagnose(*given()), es.diagnose(X, Y))


def test_a_cluster_agrees(client):
    assert_same(es.diagnose(stored("data.zarr"), "y"), es.diagnose(X, Y))


def test_a_checkpoint_changes_nothing():
    with es.options(checkpoint="progress"):
        found = es.diagnose(stored("data.zarr"), "y")
        tested = es.diagnose("data.zarr", "y", test="data.zarr")
    assert_same(found, es.diagnose(X, Y))
    assert_same(tested, es.diagnose(X, Y, test=(X, Y)))


def test_a_large_mean_changes_nothing():
    rounded = X + 1e8 - 1e8
    assert_same(es.diagnose(rounded + 1e8, Y), es.diagnose(rounded, Y))


def test_test_labels_are_found_beside_the_test_rows_and_never_borrowed():
    found = es.diagnose(stored("train.zarr"), "y", test=stored("test.zarr", X[:99], Y[:99]))
    assert_same(found, es.diagnose(X, Y, test=(X[:99], Y[:99])))
    np.save("labels.npy", Y)
    np.save("test.npy", X[::-1])
    with pytest.raises(es.InputError, match="The test rows have no labels"):
        es.diagnose(X, "labels.npy", test="test.npy")


@pytest.mark.parametrize(
    ("labels", "options", "passes"),
    [(None, {}, 1), (Y, {}, 2), (Y, {"missing": "mean"}, 3), (Y, {"test": (X, Y)}, 1)],
)
def test_the_number_of_passes(labels, options, passes):
    read = []

    class Counting(MemorySource):
        def read(self, start, stop, block_rows):
            read.append(stop - start)
            return super().read(start, stop, block_rows)

    es.diagnose(Counting(X), labels, **options)
    assert sum(read) == passes * len(X)


def test_rows_with_gaps_are_dropped_with_one_warning():
    gappy = X.copy()
    gappy[::7, 2] = np.nan
    with pytest.warns(es.EigenstreamWarning, match="100 of 700 rows") as caught:
        found = es.diagnose(gappy, Y, missing="drop")
    assert len(caught) == 1
    assert found.n_samples_seen == found.classification.confusion.sum() == 600


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("rows", "labels"),
    [
        (normal(5, 3), np.arange(5) == 0),
        (normal(6, 3), [0.0, 1, 2, 3, 4, 4]),
        (X[:, :1], Y),
        (Y[:, None], Y),
        (np.eye(12, 2, dtype=bool), np.arange(12) % 2),
        (np.eye(12, 1), np.arange(12) % 2),
        (np.tile([[1, 2], [1, 2], [3, 6], [3, 6]], (5, 1)), np.arange(20) % 2),
        (X * 1e140, Y),
    ],
    ids=["five rows", "lone rows", "one column", "labels", "bool", "one value", "alike", "huge"],
)
@pytest.mark.slow
def test_degenerate_data_has_an_answer_and_a_page(rows, labels):
    found = es.diagnose(rows, labels)
    assert found.classification.confusion.sum() == len(rows)
    text = re.sub(r"base64,[^&]*", "", found._repr_html_())
    assert found.reason in text and not re.search(r"\b(nan|inf)\b", text)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: es.diagnose(iter([X])), "read only once"),
        (lambda: es.diagnose(Batches(shuffle=True)), "Turn shuffling off"),
        (lambda: es.diagnose(X[:4]), "4 usable rows"),
        (lambda: es.diagnose(np.full((20, 3), 0.1)), "every column is constant"),
        (lambda: es.diagnose(X, np.zeros(700)), "in 1 class"),
        (lambda: es.diagnose(X, np.arange(700)), "in 700 class"),
        (lambda: es.diagnose(X, Y, test=X), "no labels"),
        (lambda: es.diagnose(X, test=(X, Y)), "needs y"),
        (lambda: es.diagnose(X, test=X[:, :5]), "8 columns and the other 5"),
        (lambda: es.diagnose(X, test=X[:0]), "no usable rows"),
        (lambda: es.diagnose(X, Y, test=(X, Y.astype(str))), "mix text and numbers"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(es.InputError, match=message):
        call()


def test_what_the_budget_cannot_hold_is_refused():
    with es.options(memory="100MB"):
        with pytest.raises(es.InputError, match="diagnose fewer columns"):
            es.diagnose(np.broadcast_to(normal(1, 2000), (3000, 2000)))
        with pytest.raises(es.InputError, match="3,000 classes"):
            es.diagnose(normal(6000, 3), np.arange(6000) // 2)


@pytest.mark.slow
def test_memory_stays_within_the_budget():
    rng = np.random.default_rng(0)
    np.save("X.npy", rng.random((60_000, 200)))
    np.save("y.npy", rng.integers(0, 20, 60_000))
    warm_up = "es.diagnose(np.random.default_rng(0).random((300, 50)), np.arange(300) % 3)"
    work = "with es.options(memory='64MB'): es.diagnose('X.npy', 'y.npy')"
    assert peak_above(warm_up, work) < 64e6

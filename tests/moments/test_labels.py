import tracemalloc

import numpy as np
import pandas as pd
import pytest

import eigenstream as es
from eigenstream.moments import labels as labels_module
from tests.support.reference import assert_same_lda, blobs, normal
from tests.support.tables import frame_of

X, y = blobs(n=60, d=3)
LARGE = np.array([1, 2**53, 2**53 + 1])[y]


def test_large_classes_stay_apart_when_small_float_labels_follow():
    lda = es.LDA().partial_fit(X, LARGE).partial_fit(X[:5], np.ones(5))
    assert lda.classes_.tolist() == [1, 2**53, 2**53 + 1]


def test_a_float_that_could_be_either_large_class_is_refused():
    lda = es.LDA().fit(X, LARGE)
    other = es.LDA().fit(X, LARGE.astype(float))
    for call in (
        lambda: lda.partial_fit(X, LARGE.astype(float)),
        lambda: lda.merge(other),
        lambda: lda.score(X, LARGE.astype(float)),
        lambda: es.LDA().fit(iter([(X, LARGE), (X, LARGE.astype(float))])),
    ):
        with pytest.raises(es.InputError, match="floats cannot tell apart"):
            call()
    assert lda.n_samples_seen_ == 60


def test_large_classes_stay_apart_among_floats_in_objects_and_in_files():
    objects = np.array([1.0 if label == 1 else label for label in LARGE.tolist()], object)
    assert es.LDA().fit(X, objects).classes_.tolist() == [1, 2**53, 2**53 + 1]
    np.save("a.npy", LARGE[:50])
    np.save("b.npy", np.ones(10))
    np.save("x.npy", X)
    assert es.LDA().fit("x.npy", ["a.npy", "b.npy"]).classes_.tolist() == [1, 2**53, 2**53 + 1]


@pytest.mark.parametrize("form", ["list", "series", "parquet", "csv"])
def test_one_long_label_takes_no_room_in_the_other_rows(form):
    rows, names = normal(30_000, 2), ["a", "b"] * 15_000
    names[777] = "x" * 5000
    given = (rows, names if form == "list" else pd.Series(names))
    if form in ("parquet", "csv"):
        getattr(frame_of(rows, y=names), f"to_{form}")(f"t.{form}", index=False)
        given = (f"t.{form}", "y")
    tracemalloc.start()
    try:
        lda = es.LDA().fit(*given)
        lda.score(*given)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 60e6
    assert lda.classes_.tolist() == ["a", "b", "x" * 5000]
    np.testing.assert_allclose(lda.means_[2], rows[777])


def test_a_block_is_numbered_without_sorting_the_classes_so_far(monkeypatch):
    sizes, union = [], labels_module.union
    monkeypatch.setattr(labels_module, "union", lambda a, b: sizes.append(len(a)) or union(a, b))
    numbering, names = labels_module.Numbering(), np.arange(3000).astype(str)
    numbers = np.concatenate([numbering.encode(part) for part in np.split(names, 30)])
    assert max(sizes) == 2
    assert numbering.classes.tolist() == sorted(names.tolist())
    assert numbers[np.argsort(names)].tolist() == numbering.numbers.tolist()


def test_whole_numbers_and_floats_in_two_text_files_are_the_same_classes():
    frame_of(X, y=y).to_csv("a.csv", index=False)
    frame_of(X, y=y * 1.0).to_csv("b.csv", index=False)
    whole, floats = es.LDA().fit("a.csv", "y"), es.LDA().fit("b.csv", "y")
    assert floats.classes_.tolist() == ["0.0", "1.0", "2.0"]
    expected = es.LDA().fit(X, y).score(X, y)
    assert whole.score("b.csv", "y") == floats.score("a.csv", "y") == expected
    floats.save("floats.npz")
    for both in (
        es.LDA().fit(["b.csv", "a.csv"], "y"),
        whole.merge(floats),
        es.load("floats.npz").partial_fit("a.csv", "y"),
    ):
        assert_same_lda(both, np.vstack([X, X]), np.tile(y, 2).astype(str))


def ways_to_learn(first, second):
    yield lambda: es.LDA().fit(np.vstack([X, X]), np.concatenate([first, second]))
    yield lambda: es.LDA().fit(iter([(X, first), (X, second)]))
    yield lambda: es.LDA().fit(X, first).partial_fit(X, second)
    yield lambda: es.LDA().partial_fit(X, first).partial_fit(X, second)
    yield lambda: es.LDA().fit(X, first).merge(es.LDA().fit(X, second))


@pytest.mark.parametrize(
    "pair",
    [("1", "1.0"), ("12", "1.200000e+01"), ("TRUE", "true"), ("caf\xe9", "cafe\u0301")],
)
def test_two_spellings_of_one_value_are_one_class(pair):
    # The other classes sort between the two spellings.
    short, long = (np.array([label, "1-2", "cafg"])[y] for label in pair)
    for learn in (*ways_to_learn(short, long), *ways_to_learn(long, short)):
        assert_same_lda(learn(), np.vstack([X, X]), np.tile(short, 2))


@pytest.mark.parametrize("pair", [("1", "01"), ("1.1", "1.10"), ("1", "1e0")])
def test_codes_that_are_equal_only_as_numbers_stay_apart(pair):
    assert len(es.LDA().fit(X, np.array([*pair, "x"])[y]).classes_) == 3


def test_scoring_a_label_that_only_looks_like_a_class_is_refused():
    lda = es.LDA().fit(X, np.array(["cat", "x", "y"])[y])
    with pytest.raises(es.InputError, match=r"'Cat' is no class.*from the class 'cat'"):
        lda.score(X, np.array(["Cat", "x", "y"])[y])


@pytest.mark.parametrize("pair", [("1", "1.000"), ("Cat", "cat")])
def test_classes_that_differ_only_in_spelling_are_reported(pair):
    first, second = (np.array([label, "x", "y"])[y] for label in pair)
    for learn in ways_to_learn(first, second):
        with pytest.warns(es.EigenstreamWarning, match="differ only in spelling"):
            assert len(learn().classes_) == 4

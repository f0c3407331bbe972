"""save's metadata, sums=False, and file objects."""

import gzip
import io
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import eigenstream as es
from tests.support.commands import command, facts, refusal
from tests.support.reference import assert_same_pca, blobs

X, y = blobs(d=60)


def test_metadata_comes_back_as_it_was_given_and_is_not_saved_again_unasked():
    metadata = {"offsets": {0: np.int64(2**60), 1: 7}, "array": "é", "more": [None, 0.5, True]}
    for value in (es.PCA(2).fit(X), es.accumulate(X)):
        value.save("saved.npz", metadata=metadata, overwrite=True)
        assert value.metadata_ is None
        loaded = es.load("saved.npz")
        assert loaded.metadata_ == metadata
        loaded.save("saved.npz", overwrite=True)
        assert es.load("saved.npz").metadata_ is None


@pytest.mark.parametrize("bad", [{"at": np.ones(2)}, {1, 2}, float("nan"), b"x", {(1, 2): 3}])
def test_metadata_that_is_not_json_is_refused_and_the_file_stays(bad):
    model = es.PCA(2).fit(X)
    model.save("pca.npz", metadata=1)
    with pytest.raises(es.InputError, match="metadata is not JSON"):
        model.save("pca.npz", metadata=bad, overwrite=True)
    assert es.load("pca.npz").metadata_ == 1


@pytest.mark.parametrize(
    ("model", "calls"),
    [
        (es.PCA(2, window=3), ["transform", "mahalanobis", "score_samples"]),
        (es.PCA(2, solver="sketch"), ["transform"]),
        (es.LDA(solve_every=1000), ["transform", "predict", "predict_proba"]),
        (es.QDA(), ["predict", "mahalanobis"]),
        (es.TICA(2), ["transform"]),
    ],
    ids=repr,
)
def test_a_model_without_sums_serves_alike_and_refuses_to_learn(model, calls):
    model = clone(model).fit(X, y).partial_fit(X[:99], y[:99])
    if hasattr(model, "components_"):
        model.components_[0] *= -1
    model.save("small.npz", sums=False)
    model.save("whole.npz")
    small = es.load("small.npz")
    share = 0.6 if isinstance(model, es.QDA) else 0.5
    assert Path("small.npz").stat().st_size < share * Path("whole.npz").stat().st_size
    for call in calls:
        np.testing.assert_array_equal(getattr(small, call)(X), getattr(model, call)(X))
    assert small.n_samples_seen_ == model.n_samples_seen_
    assert not any(hasattr(small, name) for name in ("moments_", "covariance_"))
    learning = lambda: small.partial_fit(X, y), lambda: small.forget(0.5)
    for refused in learning:
        with pytest.raises(es.InputError, match="sums=False"):
            refused()


def test_a_model_without_sums_keeps_no_record_of_its_rows():
    np.save("X.npy", X)
    es.PCA(2).fit("X.npy").save("stored.npz", sums=False)
    es.PCA(2).fit(X).save("memory.npz", sums=False)
    stored, in_memory = (es.load(f"{name}.npz").__fit__() for name in ("stored", "memory"))
    assert vars(stored.counted) == vars(in_memory.counted)


def test_a_model_and_moments_go_through_file_objects():
    es.PCA(2).fit(X[:99]).save(buffer := io.BytesIO(), metadata="note")
    with pytest.raises(es.InputError, match=r"seek\(0\)"):
        es.load(buffer)
    Path("pca.npz").write_bytes(buffer.getvalue())
    assert es.load("pca.npz").metadata_ == "note"
    assert_same_pca(es.load(io.BytesIO(buffer.getvalue())).partial_fit(X[99:]), X)
    with pytest.raises(es.InputError, match="damaged"):
        es.load(io.BytesIO(buffer.getvalue()[:500]))
    with gzip.open("moments.gz", "wb") as file:
        es.accumulate(X).save(file)
    with gzip.open("moments.gz") as file:
        np.testing.assert_allclose(es.load(file).covariance, np.cov(X.T), atol=1e-12)


def test_a_file_that_was_opened_in_another_way_is_refused():
    model = es.PCA(2).fit(X)
    model.save("pca.npz")
    with Path("pca.npz").open(encoding="utf-8") as text:
        with pytest.raises(es.InputError, match='Open it with "rb"'):
            es.load(text)
        with pytest.raises(es.InputError, match='Open it with "wb"'):
            model.save(text)


def test_the_commands_store_keep_and_print_metadata():
    np.savez("rows.npz", X=X, y=y)
    facts("qda", "rows.npz/X", "--labels", "y", "-o", "qda.npz", "--metadata", '{"day": 1}')
    more = ["rows.npz/X", "--labels", "y"]
    np.savez("rows.npz", X=X + 1, y=y)
    assert facts("update", "qda.npz", *more)["metadata"] == {"day": 1}
    np.savez("rows.npz", X=X + 2, y=y)
    facts("update", "qda.npz", *more, "--metadata", '{"day": 3}')
    assert '{"day": 3}' in command("info", "qda.npz").out
    assert "not JSON" in refusal("update", "qda.npz", *more, "--metadata", "{day: 4}")
    facts("pca", "rows.npz/X", "-k", 2, "-o", "small.npz", "--no-sums")
    assert "--no-sums" in refusal("update", "small.npz", "rows.npz/X")

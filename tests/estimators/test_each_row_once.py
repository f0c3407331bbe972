"""A model knows which stored rows it has counted, and counts none of them twice."""

import pickle
import shutil
import time
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from hypothesis import given
from hypothesis import strategies as st

import eigenstream as es
from eigenstream.data.row_hashes import RowHasher
from eigenstream.fitting.counted import RowSet
from eigenstream.formats.zarr.objects import Objects
from tests.support.commands import facts, refusal
from tests.support.reference import assert_same_lda, assert_same_pca, blobs

X, y = blobs(n=600, d=6)
TWICE, PARTLY, NO_RECORD = "counted .* already", "partly", "no record"


def frame(rows):
    return pd.DataFrame(X[rows], columns=list("abcdef")).assign(y=y[rows])


def in_zarr(start, stop):
    if not start:
        zarr.create_array("d.zarr/X", data=X[:0], chunks=(64, 6))
        zarr.create_array("d.zarr/y", data=y[:0], chunks=(1000,))
    for name, values in (("y", y), ("X", X)):
        zarr.open_array(f"d.zarr/{name}").append(values[start:stop])
    return "d.zarr/X", "d.zarr/y"


def in_hdf5(start, stop):
    with h5py.File("d.h5", "a") as file:
        for name, values in (("X", X), ("y", y)):
            if name not in file:
                file.create_dataset(name, data=values[:0], maxshape=(None, *values.shape[1:]))
            file[name].resize(stop, 0)
            file[name][start:] = values[start:stop]
    return "d.h5/X", "y"


def in_csv(start, stop):
    frame(slice(start, stop)).to_csv("d.csv", mode="a", header=not start, index=False)
    return "d.csv", "y"


def in_new_files(start, stop):
    # Later files sort first.
    frame(slice(start, stop)).to_parquet(f"part{1000 - start}.parquet", index=False)
    return "part*.parquet", "y"


def in_archives(start, stop):
    np.savez_compressed(f"part{start}.npz", X=X[start:stop], y=y[start:stop])
    return "part*.npz/X", "y"


def saved(values, path="X.npy"):
    np.save(path, values)
    return path


@pytest.mark.parametrize("grow", [in_zarr, in_hdf5, in_csv, in_new_files, in_archives])
def test_only_new_rows_are_added_and_counted_ones_are_refused(grow):
    es.LDA().partial_fit(*grow(0, 3), only_new=True).save("lda.npz")
    for start, stop in [(3, 200), (200, 201), (201, 600)]:
        data, model = grow(start, stop), es.load("lda.npz")
        with pytest.raises(es.InputError, match=TWICE):
            model.partial_fit(*data)
        model.partial_fit(*data, only_new=True).partial_fit(*data, only_new=True)
        assert_same_lda(model, X[:stop], y[:stop].astype(str if grow is in_csv else int))
        model.save("lda.npz", overwrite=True)


def test_rows_are_known_in_another_place_format_and_order_of_columns():
    model = es.PCA().fit(saved(X[:400]))
    es.write(X, "moved.zarr")
    assert_same_pca(pickle.loads(pickle.dumps(model)).partial_fit("moved.zarr", only_new=True), X)
    frame(slice(400)).to_parquet("a.parquet"), frame(slice(600)).iloc[:, ::-1].to_parquet("b.pq")
    with pytest.raises(es.InputError, match="same stored rows, 400"):
        es.PCA().fit("a.parquet").merge(es.PCA().fit("b.pq"))


@pytest.mark.parametrize("prepare", [{"select": ["b", "e"]}, {"most_variable": 2}])
def test_a_model_that_uses_some_columns_knows_its_rows(prepare):
    frame(slice(400)).to_parquet("t.parquet")
    model = es.PCA(prepare=es.Prepare(**prepare)).fit("t.parquet")
    frame(slice(600)).to_parquet("t.parquet")
    assert model.partial_fit("t.parquet", only_new=True).n_samples_seen_ == 600


def test_sparse_rows_are_known():
    values = scipy.sparse.csr_array(X * (X.mean() < X))
    scipy.sparse.save_npz("a.npz", values[:400]), scipy.sparse.save_npz("b.npz", values)
    assert_same_pca(es.PCA().fit("a.npz").partial_fit("b.npz", only_new=True), values.toarray())


@pytest.mark.parametrize("only_new", [False, True])
def test_a_replaced_file_is_new_and_so_is_one_that_only_begins_alike(only_new):
    third = np.r_[X[:20], 2 * X]
    model = es.PCA().fit(saved(X[:300])).partial_fit(saved(X[300:]), only_new=only_new)
    model.partial_fit(saved(third, "third.npy"), only_new=only_new)
    for path in ("quiet1.npy", "quiet2.npy"):
        model.partial_fit(saved(np.zeros((50, 6)), path), only_new=only_new)
    model.partial_fit("quiet1.npy", only_new=True)
    assert_same_pca(model, np.r_[X, third, np.zeros((100, 6))])


@pytest.mark.parametrize("changed", [slice(200), slice(200, 400), slice(399, 400)])
@pytest.mark.parametrize("only_new", [False, True])
def test_a_partial_match_is_refused(changed, only_new):
    model, values = es.PCA().fit(saved(X[:400])), X.copy()
    values[changed] += 1
    with pytest.raises(es.InputError, match=PARTLY):
        model.partial_fit(saved(values), only_new=only_new)
    assert_same_pca(model, X[:400])


def test_other_labels_or_weights_make_other_rows_but_not_new_ones():
    path, odd = saved(X), np.arange(600) % 2
    halves = es.accumulate(path, y, sample_weight=odd) + es.accumulate(
        path, y, sample_weight=1 - odd
    )
    assert_same_lda(es.LDA().fit_moments(halves), X, y)
    for labels in (y + 1, np.r_[y[:300], y[300:] + 1]):
        with pytest.raises(es.InputError, match=PARTLY):
            es.LDA().fit(path, y).partial_fit(path, labels, only_new=True)
    assert_same_pca(
        es.PCA().fit_moments(es.accumulate(path, y)).partial_fit(path, only_new=True), X
    )


def test_chosen_rows_are_kept_apart_until_they_overlap():
    saved(X[:250], "a.npy"), saved(X[250:], "b.npy")
    source, mask = es.open("*.npy"), y == 0
    model = es.PCA().fit(source[mask]).merge(es.PCA().fit(source[~mask][::2]))
    with pytest.raises(es.InputError, match=TWICE):
        model.partial_fit(es.open("b.npy", rows=slice(300, None)))
    assert_same_pca(model.forget(1).partial_fit(source, only_new=True), X)


def test_an_array_may_be_filled_as_it_is_counted():
    values, model = np.zeros_like(X), es.PCA()
    for start in range(0, 600, 130):
        values[start : start + 130] = X[start : start + 130]
        model.partial_fit(es.open(saved(values), rows=slice(start + 130)), only_new=True)
    assert_same_pca(model, X)


def test_rows_that_were_removed_do_not_come_back_unless_they_are_given():
    model, mask = es.PCA().fit(saved(X[:400])), y[:400] == 1
    gone = es.accumulate(es.open("X.npy", rows=mask))
    rest = model.moments_ - gone
    rest.save("rest.npz")
    assert_same_pca(es.PCA().fit_moments(gone + rest), X[:400])
    with pytest.raises(es.InputError, match="same stored rows"):
        rest + gone + gone
    model.fit_moments(es.load("rest.npz")).partial_fit(saved(X), only_new=True)
    assert_same_pca(model, np.r_[X[:400][~mask], X[400:]])


def test_groups_of_one_store_merge_but_not_with_themselves_or_the_whole():
    groups, whole = es.accumulate(saved(X[:400]), by=y[:400]), es.accumulate("X.npy")
    for other in (groups[0], whole):
        with pytest.raises(es.InputError, match="same stored rows"):
            groups[0] + groups[1] + other
    assert (whole - groups[0] + groups[0]).count == 400
    model = es.PCA().fit_moments(sum(groups.values()))
    assert_same_pca(model.partial_fit(saved(X), only_new=True), X)
    with pytest.raises(es.InputError, match="only some groups"):
        es.PCA().fit_moments(groups[0]).partial_fit("X.npy", only_new=True)


def test_arrays_in_memory_always_count_and_leave_no_record():
    model = es.PCA().fit(X).partial_fit(X, only_new=True)
    assert model.n_samples_seen_ == 1200
    narrowed = es.PCA().fit_moments(es.accumulate(saved(X)).select([5, 4, 3, 2, 1, 0]))
    for blind in (model, narrowed):
        with pytest.raises(es.InputError, match=NO_RECORD):
            blind.partial_fit("X.npy", only_new=True)
    with pytest.raises(es.InputError, match="iterator"):
        model.partial_fit(iter(["X.npy"]), only_new=True)


def test_pairs_are_counted_once():
    saved(X[:400, :3], "a.npy"), saved(X[:400, 3:], "b.npy")
    cca, tica = es.CCA(2).fit("a.npy", "b.npy"), es.TICA(2, lag=5).fit("a.npy")
    saved(X[:, :3], "a.npy"), saved(X[:, 3:], "b.npy")
    cca.partial_fit("a.npy", "b.npy", only_new=True), tica.partial_fit("a.npy", only_new=True)
    np.testing.assert_allclose(cca.correlations_, es.CCA(2).fit(X[:, :3], X[:, 3:]).correlations_)
    np.testing.assert_allclose(tica.eigenvalues_, es.TICA(2, lag=5).fit(X[:, :3]).eigenvalues_)


def test_a_fit_of_pairs_reads_no_chunk_for_its_record(monkeypatch):
    for name, values in (("a", X[:, :3]), ("b", X[:, 3:])):
        zarr.create_array(f"{name}.zarr", data=values, chunks=(50, 3))
    weights = 1.0 + np.arange(600) % 3
    with monkeypatch.context() as patch:
        patch.setattr(RowHasher, "read", unread)
        cca = es.CCA(2).fit("a.zarr", "b.zarr", sample_weight=weights)
        es.TICA(2, lag=5).fit("a.zarr")
    with pytest.raises(es.InputError, match=TWICE):
        cca.partial_fit("a.zarr", "b.zarr", sample_weight=weights)


def unread(hasher, source, numbers):
    assert not len(numbers)
    return np.empty(0, np.uint64)


def test_a_fit_reads_no_chunk_twice_and_an_update_reads_few(monkeypatch):
    values, read, keys = np.random.default_rng(0).normal(size=(4000, 3)), Objects._read_file, []

    def reading(self, part):
        keys.extend([part[0]] * (part[2] is None))
        return read(self, part)

    array = zarr.create_array("X.zarr", data=values[:3920], chunks=(40, 3))
    monkeypatch.setattr(Objects, "_read_file", reading)
    model = es.PCA().fit("X.zarr")
    assert len(keys) == 98
    array.append(values[3920:]), keys.clear()
    assert_same_pca(model.partial_fit("X.zarr", only_new=True), values)
    assert len(keys) <= 18


def test_a_cluster_makes_the_same_record(client):
    model = es.PCA().fit(in_zarr(0, 400)[0])
    assert_same_pca(model.partial_fit(in_zarr(400, 600)[0], only_new=True), X)


@pytest.mark.parametrize("counts", [False, True])
@pytest.mark.parametrize("written", [slice(0), slice(400, 600)], ids=["none", "the last"])
@pytest.mark.parametrize("length", [370, 600])
def test_rows_of_an_append_that_is_under_way_are_left_for_later(counts, written, length):
    values = np.random.default_rng(0).poisson(2, (length, 6)) if counts else X[:length]
    array = zarr.create_array("X.zarr", data=values[:350], chunks=(100, 6))
    model = es.PCA().fit("X.zarr")
    time.sleep(0.01)
    array.resize(values.shape)
    array[written] = values[written]
    with pytest.warns(es.EigenstreamWarning, match="rows 350 to .* not written yet"):
        assert model.partial_fit("X.zarr", only_new=True).n_samples_seen_ == 350
    time.sleep(0.01)
    array[350:] = values[350:]
    assert_same_pca(model.partial_fit("X.zarr", only_new=True), values)


def test_rows_wait_for_their_labels_and_labels_for_their_rows():
    data, model = in_zarr(0, 300), es.LDA()
    for name, values, counted in [("y", y[300:500], 300), ("X", X[300:], 500)]:
        zarr.open_array(f"d.zarr/{name}").append(values)
        with pytest.warns(es.EigenstreamWarning, match="left for later"):
            model.partial_fit(*data, only_new=True)
        assert_same_lda(model, X[:counted], y[:counted])


def test_an_update_that_is_run_again_changes_nothing():
    Path("secret").mkdir()
    facts("pca", saved(X[:400], "secret/a.npy"), "-o", "m.npz")
    saved(X[400:], "secret/b.npy")
    assert "--only-new" in refusal("update", "m.npz", "secret/*.npy")
    shutil.copy("m.npz", "copy.npz")
    assert "same stored rows" in refusal("merge", "m.npz", "copy.npz", "-o", "both.npz")
    for _ in range(2):
        facts("update", "m.npz", "secret/*.npy", "--only-new", "--forget", 0.5)
        assert es.load("m.npz").n_samples_seen_ == 400
    assert not any(b"secret" in part.tobytes() for part in np.load("m.npz").values())


def row_sets():
    ends = st.integers(0, 40).map(lambda n: 2**20 + n - 20)
    steps = st.builds(range, ends, ends, st.integers(1, 3))
    return steps | st.lists(ends | st.integers(0, 9), unique=True).map(sorted).map(np.intp)


@given(row_sets(), row_sets())
def test_sets_of_rows_are_sets(a, b):
    ours, theirs = RowSet.of(a), RowSet.of(b)
    assert list((ours | theirs).numbers()) == sorted({*a} | {*b})
    assert list((ours & theirs).numbers()) == sorted({*a} & {*b})
    assert list((ours - theirs).numbers()) == sorted({*a} - {*b})

"""Results take the form of their input, and the fold is repeatable."""

from collections import Counter
from collections.abc import Iterator

import dask.array as da
import numpy as np
import pytest
import zarr
from threadpoolctl import threadpool_info

import eigenstream as es
from tests.support.reference import assert_same_lda, blobs, normal, reference_pca


def counted(X, chunks):
    reads = Counter()

    def note(block, block_id=None):
        reads[block_id] += 1
        return block

    return da.from_array(X, chunks).map_blocks(note, meta=X[:0]), reads


def test_a_fit_computes_each_block_once_and_a_transform_none():
    X, y = blobs()
    lazy, reads = counted(X, (100, 2))
    model = es.LDA().fit(lazy, y)
    results = [model.transform(lazy), model.predict(lazy), model.predict_proba(lazy)]
    assert all(isinstance(result, da.Array) for result in results)
    assert list(reads.values()) == [1] * 18


def test_lazy_results_can_be_sliced_and_restored():
    X, _ = blobs(n=50_000)
    zarr.create_array("X.zarr", data=X, chunks=(999, 6))
    model, expected = es.PCA(2).fit("X.zarr"), reference_pca(X, 2)
    scores = model.transform("X.zarr")
    np.testing.assert_allclose(scores[31_000:31_005], expected.transform(X[31_000:31_005]))
    restored = expected.inverse_transform(expected.transform(X))
    np.testing.assert_allclose(model.inverse_transform(scores).compute(), restored, atol=1e-10)


def test_an_iterator_gives_an_iterator():
    X, y = blobs()
    pairs = [(X[rows], y[rows]) for rows in np.split(np.arange(600), [0, 2, 3, 400])]
    model = es.LDA().fit(iter(pairs))
    assert_same_lda(model, X, y)
    assert_same_lda(es.LDA().fit(pairs), X, y)
    scores = model.transform(iter(pairs))
    assert isinstance(scores, Iterator)
    np.testing.assert_allclose(np.vstack(list(scores)), model.transform(X), atol=1e-12)


def test_a_loader_that_can_be_read_again_may_be_fitted_and_transformed():
    class Loader:
        def __iter__(self):
            return iter(np.split(normal(90, 3), 9))

    scores = np.vstack(list(es.PCA(2).fit_transform(Loader())))
    np.testing.assert_allclose(scores, reference_pca(normal(90, 3), 2).transform(normal(90, 3)))


def test_large_data_in_memory_is_transformed_in_parallel_and_in_order():
    X = normal(150_000, 8) * np.arange(1, 9)
    with es.options(workers=3):
        scores = es.PCA(2).fit_transform(X)
    np.testing.assert_allclose(scores, reference_pca(X, 2).transform(X), atol=1e-9)


def test_a_rerun_gives_the_same_bits_and_leaves_blas_as_it_was():
    zarr.create_array("X.zarr", data=normal(20_000, 20), chunks=(500, 20))
    before = threadpool_info()
    with es.options(workers=4):
        first, *reruns = (es.accumulate("X.zarr").total_scatter.tobytes() for _ in range(4))
    assert reruns == [first] * 3
    assert threadpool_info() == before


def test_labels_in_other_blocks_than_the_rows_are_not_paired_wrongly():
    X, y = blobs()
    rows, labels = da.from_array(X, 100), da.from_array(y, 100)
    with pytest.raises(es.InputError, match="one value for each row"):
        es.LDA().fit(rows[rows[:, 0] > 0], labels[rows[:, 1] > 0])


def test_a_dask_array_that_is_not_what_it_declares_is_refused():
    lazy = da.from_array(normal(100, 4), 50).map_blocks(lambda block: block[1:], dtype=float)
    with pytest.raises(es.InputError, match=r"shape \(49, 4\).*declares"):
        es.PCA().fit(lazy)


def test_writing_computes_what_blocks_share_only_once():
    X = normal(4000, 3)
    lazy, reads = counted(X, 100)
    es.write(lazy - lazy.mean(axis=0), "centred.npy")
    np.testing.assert_allclose(np.load("centred.npy"), X - X.mean(axis=0), atol=1e-12)
    assert max(reads.values()) <= 2


def test_the_progress_bar_shows_rows_and_rate_on_standard_error(capsys):
    np.save("X.npy", normal(3000, 4))
    with es.options(progress=True):
        es.PCA().fit("X.npy")
    printed = capsys.readouterr()
    assert "3,000/3,000 rows" in printed.err
    assert "rows/s" in printed.err
    assert not printed.out

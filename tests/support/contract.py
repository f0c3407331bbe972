"""The contract suite, which runs on every kind of source."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import eigenstream as es
from eigenstream.data.source import ColumnChoice
from eigenstream.data.views.base import View
from eigenstream.engine.plan import task_ranges
from eigenstream.inputs.open_source import OpenSource
from eigenstream.inputs.resolve import is_path
from eigenstream.io.location import Location
from tests.support.reference import assert_same_lda, assert_same_pca, blobs, reference_pca


def rows_of(source, start=0, stop=None, block_rows=64):
    """Return a range of a source as one dense array, with masked values as NaN."""
    blocks = [np.empty((0, source.width))]
    for block in source.read(start, source.n_rows if stop is None else stop, block_rows):
        dense = block.toarray() if scipy.sparse.issparse(block) else block
        blocks.append(np.ma.filled(dense.astype(np.float64), np.nan))
    return np.concatenate(blocks)


class SourceContract:
    """Subclass this with a `store` fixture, which may be parametrised.

    `store(X, y)` keeps a float64 matrix and integer labels in the source's form, and returns what
    a user would then pass to `fit` as X and y.
    """

    @pytest.fixture
    def case(self, store):
        X, y = blobs(n=530, d=12)
        X[np.abs(X) < 1] = 0
        given, labels = store(X, y)
        return X, y, given, labels

    def test_any_range_box_or_choice_of_rows_reads_back(self, case):
        X, y, given, labels = case
        source = matrix_of(given, labels).with_counts()
        assert (source.n_rows, source.width) == X.shape
        for start, stop, block_rows in [(0, 530, 64), (0, 0, 8), (97, 413, 7), (529, 530, 1000)]:
            np.testing.assert_array_equal(rows_of(source, start, stop, block_rows), X[start:stop])
        ranges = task_ranges(source, 100)
        assert [stop for _, stop in ranges] == [start for start, _ in ranges[1:]] + [len(X)]
        if not source.info.local:
            np.testing.assert_array_equal(rows_of(pickle.loads(pickle.dumps(source))), X)

        box = (slice(97, 413), *(slice(n // 3, n) for n in source.row_shape))
        np.testing.assert_array_equal(source.box(box), X.reshape(-1, *source.row_shape)[box])

        chosen = (np.arange(530) % 7 > 1) & (np.arange(530) // 130 != 2)
        some = es.open(given, rows=chosen)
        assert len(some) == chosen.sum()
        with es.options(workers=2):
            lda = es.LDA().fit(some, labels if isinstance(labels, str) else y[chosen])
        assert_same_lda(lda, X[chosen], y[chosen])

    def test_fits_and_results_match_the_reference_and_never_replace_the_input(self, case):
        X, y, given, labels = case
        rows = matrix_of(given, labels)
        with es.options(workers=2):
            pca = es.PCA(3).fit(rows)
            scores = pca.transform(rows)
            _assert_refuses_to_replace(rows, scores)
            lda = es.LDA().fit(given, labels)
            es.write(scores, "written-scores.npy")
        assert_same_pca(pca, X)
        assert_same_lda(lda, X, y, rows)
        expected = reference_pca(X, 3).transform(X)
        np.testing.assert_allclose(np.load("written-scores.npy"), expected, atol=1e-9)

    def test_a_bad_value_is_named_by_its_row_and_column(self, store):
        X, y = blobs(n=530, d=12)
        X[17, 5] = np.inf
        with pytest.raises(es.InputError, match=r"row 17\b.*column 5\b.* is infinite"):
            es.LDA().fit(*store(X, y))

    def test_a_cluster_gives_the_same_fit(self, case, client):
        X, y, given, labels = case
        assert_same_lda(es.LDA().fit(given, labels), X, y)

    def test_files_that_are_written_again_are_read_afresh_or_refused(self, case, store):
        X, y, given, labels = case
        source = matrix_of(given, labels)
        if source.info.in_memory or not source.stamp.files:
            pytest.skip("it has no files left to read")
        model = es.PCA(3).fit(source)
        lazy, named = model.transform(source), _is_named(given)
        for path in Path().iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        store(3 * X[::-1], y[::-1])
        if named:
            assert_same_pca(es.PCA(3).fit(source), 3 * X[::-1])
        try:
            es.write(lazy, "written-scores.npy")
        except es.InputError as error:
            assert "has changed since it was opened" in str(error)
        else:
            # Only a library's open handle can still reach the file that was removed.
            assert not named
            expected = reference_pca(X, 3).transform(X)
            np.testing.assert_allclose(np.load("written-scores.npy"), expected, atol=1e-9)


def _assert_refuses_to_replace(source, scores):
    for path in map(Path, dict.fromkeys(source.stamp.paths)):
        # Not every format can be written, so the result goes by a link with a known ending.
        link = Path("link.zarr" if path.is_dir() else "link.npy")
        link.symlink_to(path)
        with pytest.raises(es.InputError, match="input"):
            es.write(scores, link, like=source, overwrite=True)
        link.unlink()


def _is_named(given):
    """Return whether X was given by its path, and so can be found again."""
    if isinstance(given, OpenSource):
        return _is_named(given._data)
    return (
        all(map(_is_named, given))
        if isinstance(given, list)
        else isinstance(given, Location) or is_path(given)
    )


def unwrapped(source):
    """Return the format's own source, from under any views."""
    return unwrapped(source.source) if isinstance(source, View) else source


def matrix_of(given, labels):
    """Return the source of X, less any column that holds the labels."""
    return es.open(given).select(ColumnChoice(without=[labels] if isinstance(labels, str) else []))

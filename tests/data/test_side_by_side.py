"""Sources of any formats and chunkings, read as the columns of one."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import zarr

import eigenstream as es
from eigenstream.data.views.side_by_side import SideBySide
from eigenstream.inputs.resolve import as_source
from tests.support.contract import SourceContract, rows_of
from tests.support.reference import assert_same_pca, blobs


def part(kind, values, name):
    if kind == "zarr":
        zarr.create_array(f"{name}.zarr", data=values, chunks=(71, 3), overwrite=True)
        return as_source(f"{name}.zarr")
    if kind == "npy":
        np.save(name, values)
        return as_source(f"{name}.npy")
    if kind == "dask":
        return as_source(da.from_array(values, (100 if name == "a" else 37, 2)))
    return as_source(scipy.sparse.csr_array(values) if kind == "sparse" else values)


class TestSideBySide(SourceContract):
    @pytest.fixture(params=["zarr npy", "dask dask", "sparse zarr", "memory dask"])
    def store(self, request):
        left, right = request.param.split()
        return lambda X, y: (SideBySide([part(left, X[:, :4], "a"), part(right, X[:, 4:], "b")]), y)


def test_blocks_of_unknown_length_are_paired_without_a_count():
    X, _ = blobs(n=300, d=6)
    lazy = da.from_array(X, (70, 6))
    lazy = lazy[lazy[:, 0] > 0]
    source = SideBySide([as_source(lazy[:, :2]), as_source(lazy[:, 2:])])
    assert not source.info.counted
    assert_same_pca(es.PCA(2).fit(source), X[X[:, 0] > 0])


@pytest.mark.parametrize("kind", ["memory", "sparse"])
def test_a_masked_value_stays_missing(kind):
    masked = np.ma.masked_equal(np.arange(6).reshape(3, 2), 3)
    source = SideBySide([as_source(masked), part(kind, np.eye(3, dtype=int), "b")])
    expected = np.c_[masked.astype(float).filled(np.nan), np.eye(3)]
    np.testing.assert_array_equal(rows_of(source, block_rows=2), expected)


def test_parts_of_different_lengths_are_refused():
    with pytest.raises(es.InputError, match=r"3 rows and .* has 4"):
        SideBySide([as_source(np.eye(3)), as_source(np.eye(4))])

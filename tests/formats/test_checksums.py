"""A flipped bit in an array of a .npz file."""

import io
import zlib
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import eigenstream as es
from eigenstream.data.readers.checksum import Checksum
from tests.support.reference import assert_same_pca, blobs

X, Y = blobs(n=9000, d=8)


def flip_a_bit_of(values, path="a.npz"):
    stored = bytearray(Path(path).read_bytes())
    stored[stored.index(values.tobytes())] ^= 1
    Path(path).write_bytes(stored)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("solver", ["covariance", "sketch"])
def test_a_fit_that_reads_the_whole_array_finds_it(order, solver):
    np.savez("a.npz", X=np.asarray(X, order=order))
    flip_a_bit_of(X[5000, 3])
    with es.options(workers=2), pytest.raises(es.InputError, match=r"a\.npz/X.*CRC-32"):
        es.PCA(2, solver=solver).fit("a.npz")


def test_so_does_a_fit_by_columns():
    wide = X.reshape(20, -1)
    np.savez("a.npz", X=wide)
    assert_same_pca(es.PCA(2, solver="gram").fit("a.npz"), wide)
    flip_a_bit_of(X[5000, 3])
    with pytest.raises(es.InputError, match="CRC-32"):
        es.PCA(2, solver="gram").fit("a.npz")


def test_so_does_a_cluster(client):
    np.savez("a.npz", X=X)
    assert_same_pca(es.PCA(2).fit("a.npz"), X)
    flip_a_bit_of(X[2000, 3])
    with pytest.raises(es.InputError, match="CRC-32"):
        es.PCA(2).fit("a.npz")


def test_so_does_a_transform():
    np.savez("a.npz", X=X)
    flip_a_bit_of(X[2000, 3])
    with pytest.raises(es.InputError, match="CRC-32"):
        es.write(es.PCA(2).fit(X).transform("a.npz"), "scores.npy")
    assert not Path("scores.npy").exists()


def test_labels_and_sparse_matrices_are_checked():
    np.savez("a.npz", X=X, y=Y)
    flip_a_bit_of(Y[5000:5100])
    with pytest.raises(es.InputError, match=r"a\.npz/y.*CRC-32"):
        es.LDA().fit("a.npz/X", "y")
    scipy.sparse.save_npz("a.npz", scipy.sparse.csr_array(X), compressed=False)
    flip_a_bit_of(X[5000, 3])
    with pytest.raises(es.InputError, match="CRC-32"):
        es.PCA(2).fit("a.npz")


def test_a_compressed_array_is_checked():
    np.savez_compressed("a.npz", X=X)
    stored = bytearray(Path("a.npz").read_bytes())
    stored[len(stored) // 2] ^= 1
    Path("a.npz").write_bytes(stored)
    with pytest.raises(es.InputError, match="cannot be read"):
        es.PCA(2).fit("a.npz")


@given(st.binary(min_size=1, max_size=200), st.data())
def test_reads_in_any_order_and_with_overlaps_give_the_crc_of_zlib(stored, data):
    cuts = sorted({0, len(stored), *data.draw(st.lists(st.integers(0, len(stored))))})
    ranges = data.draw(st.permutations(list(pairwise(cuts))))

    def read_all(crc):
        checksum = Checksum(0, len(stored), crc)
        for start, stop in ranges:
            checksum.note(io.BytesIO(stored), start, memoryview(stored[start : stop + 3]))

    read_all(zlib.crc32(stored))
    with pytest.raises(ValueError, match="CRC-32"):
        read_all(zlib.crc32(stored) ^ 1)

import operator
from functools import reduce
from itertools import pairwise

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from eigenstream import InputError
from eigenstream.blocks import Block
from eigenstream.moments.sample import SampleReduction
from eigenstream.records import pack, unpack

X = np.random.default_rng(0).poisson(0.5, (300, 4))
Y = np.repeat(["common", "few", "one"], [292, 7, 1])


def sample_of(job, rows, labels=None, cuts=(), weights=None, headroom=2**30):
    parts = []
    for start, stop in pairwise([0, *sorted(cuts), rows.shape[0]]):
        accumulator = job.start(rows.shape[1], headroom)
        for at in range(start, stop, 64):
            span = slice(at, min(at + 64, stop))
            extras = (None if it is None else it[span] for it in (labels, weights))
            accumulator.add(Block(rows[span], *extras, start=at))
        parts.append(accumulator.finish())
    return reduce(operator.add, parts)


@given(st.lists(st.integers(0, 300), max_size=5), st.integers(1, 40), st.integers(0, 6))
def test_any_split_gives_the_sample_of_the_whole(cuts, size, per_class):
    job, weights = SampleReduction(size, 1, per_class), np.arange(1.0, 301)
    sample = sample_of(job, X, Y, cuts, weights)
    np.testing.assert_array_equal(sample.numbers, job.chosen(np.arange(300), Y))
    np.testing.assert_array_equal(sample.rows, X[sample.numbers])
    np.testing.assert_array_equal(sample.labels, Y[sample.numbers])
    np.testing.assert_array_equal(sample.weights, weights[sample.numbers])
    assert (len(sample), sample.count) == (size, weights.sum())


def test_every_row_is_as_likely_as_any_other():
    draws = [SampleReduction(30, seed).chosen(np.arange(300), None) for seed in range(500)]
    assert scipy.stats.chisquare(np.bincount(np.concatenate(draws))).pvalue > 0.01


def test_rare_classes_keep_their_places():
    labels = sample_of(SampleReduction(20, per_class=5), X, Y, [100]).labels
    assert ((labels == "one").sum(), (labels == "few").sum()) == (1, 5)
    assert sorted(sample_of(SampleReduction(3, per_class=5), X, Y).labels) == [
        "common",
        "few",
        "one",
    ]


def test_sparse_rows_stay_sparse_and_can_be_stored():
    sample, arrays = sample_of(SampleReduction(50), scipy.sparse.csr_array(X), cuts=[0, 90]), {}
    sample = unpack(pack(sample, arrays), arrays)
    np.testing.assert_array_equal(sample.rows.toarray(), sample_of(SampleReduction(50), X).rows)


def test_a_sparse_sample_that_outgrows_the_budget_is_refused():
    with pytest.raises(InputError, match="Raise the budget"):
        sample_of(
            SampleReduction(50, sparse=True), scipy.sparse.csr_array(np.ones((99, 99))), headroom=0
        )

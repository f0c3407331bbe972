"""`Moments` subtract, scale, select and are saved, as their rows would be."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import eigenstream as es
from tests.support.commands import facts
from tests.support.reference import assert_same_lda, assert_same_pca, blobs, normal

X, y = blobs()


@given(
    st.sampled_from([(60, 4), (30, 200)]),
    st.integers(1, 20),
    st.sampled_from([0, 1e3, 1e8]),
    st.booleans(),
    st.integers(0, 99),
)
def test_a_difference_is_the_moments_of_the_rest(shape, cut, mean, weighted, seed):
    rows, labels = normal(*shape, seed=seed) + mean, np.arange(shape[0]) % 3
    weights = 1 + np.arange(shape[0]) % 4 * weighted
    whole = es.accumulate(rows, labels, sample_weight=weights)
    rest = whole - es.accumulate(rows[:cut], labels[:cut], sample_weight=weights[:cut])
    assert rest.count == weights[cut:].sum()
    assert_allclose(
        rest.covariance, np.cov((rows[cut:] - mean).T, fweights=weights[cut:]), atol=1e-10
    )
    assert_allclose(rest.class_counts, np.bincount(labels[cut:], weights[cut:]))


def test_a_class_can_be_taken_out_whole():
    gone = es.accumulate(X[y == 0], y[y == 0], per_class=True)
    rest = es.accumulate(X, y, per_class=True) - gone
    assert 0 not in rest.classes
    assert_same_lda(es.LDA().fit_moments(rest), X[y > 0], y[y > 0])
    assert_allclose(rest.class_scatter(1), np.cov(X[y == 1].T) * (np.sum(y == 1) - 1))


def test_a_column_that_becomes_constant_gets_zero():
    rows = np.column_stack([normal(50, 2), np.r_[normal(5, 1)[:, 0], np.full(45, 3.0)]])
    rest = es.accumulate(rows) - es.accumulate(rows[:5])
    assert not rest.covariance[2].any()
    assert_allclose(rest.covariance[:2, :2], np.cov(rows[5:, :2].T))


@pytest.mark.parametrize("far", [1e3, 1e6, 1e8])
def test_rows_from_far_away_are_taken_out_with_six_digits_or_refused(far):
    wild = normal(3, X.shape[1]) + far
    both = es.accumulate(X) + es.accumulate(wild)
    if far == 1e3:
        assert_allclose((both - es.accumulate(wild)).covariance, np.cov(X.T), atol=1e-7)
    else:
        with pytest.raises(es.InputError, match="good digits"):
            both - es.accumulate(wild)


def test_what_is_no_part_is_refused():
    whole = es.accumulate(X[:50])
    for other in (X[:60], 100 * normal(10, X.shape[1])):
        with pytest.raises(es.InputError, match="not a part"):
            whole - es.accumulate(other)
    with pytest.raises(es.InputError, match="forgotten"):
        0.5 * whole - es.accumulate(X[:2])
    with pytest.raises(es.InputError, match="cannot be subtracted"):
        whole - es.accumulate(X[:2, :2])


def test_a_factor_scales_the_weights():
    for half in (0.5 * es.accumulate(X), es.accumulate(X) * np.float64(0.5)):
        assert half.count == len(X) / 2
        assert_allclose(half.total_scatter, np.cov(X.T) * (len(X) - 1) / 2)
    with pytest.raises(es.InputError, match="out of range"):
        2 * es.accumulate(X)


def test_columns_are_selected_by_name_or_number():
    frame = pd.DataFrame(X[:, :4], columns=list("abcd"))
    for columns in (["d", "a"], [3, 0], [-1, "a"]):
        some = es.accumulate(frame, y).select(columns)
        assert_allclose(some.covariance, frame[["d", "a"]].cov())
        assert es.LDA().fit_moments(some).feature_names_in_.tolist() == ["d", "a"]
    with pytest.raises(es.InputError, match="'e' is not one column"):
        es.accumulate(frame).select(["e"])


def test_selected_columns_keep_their_steps():
    moments = es.accumulate(X, prepare=es.Prepare(scale="std")).select([3, 1])
    model = es.PCA(prepare=es.Prepare(scale="std")).fit_moments(moments)
    expected = es.PCA(standardize=True).fit(X[:, [3, 1]])
    assert_allclose(model.transform(X), expected.transform(X[:, [3, 1]]), atol=1e-10)


def test_plain_matrices_give_the_same_model():
    moments = es.Moments.from_covariance(100, X[:100].mean(axis=0), np.cov(X[:100].T))
    assert_same_pca(es.PCA(3).fit_moments(moments + es.accumulate(X[100:])), X)
    with pytest.raises(es.InputError, match="negative variance"):
        es.Moments.from_covariance(10, [0, 0], [[1, 2], [2, 1]])


def test_moments_are_saved_pickled_merged_and_described():
    es.accumulate(X[:100], y[:100]).save("a.npz")
    pickle.loads(pickle.dumps(es.accumulate(X[100:], y[100:]))).save("b.npz")
    facts("merge", "a.npz", "b.npz", "-o", "both.npz")
    assert facts("info", "both.npz")["n_samples_seen"] == len(X)
    assert_same_lda(es.LDA().fit_moments(es.load("both.npz")), X, y)

import operator
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import eigenstream as es
from tests.support.reference import assert_same_lda, assert_same_pca, blobs
from tests.support.strategies import (
    assert_same_scatter,
    labelled_rows,
    merged,
    scatter,
    splits_of,
    within_scatter,
)


@given(labelled_rows(), st.data())
def test_any_split_merges_to_the_moments_of_the_whole(rows, data):
    parts = [
        es.accumulate(part.X, part.y, sample_weight=part.w, per_class=True)
        for part in data.draw(splits_of(rows))
    ]
    moments = merged(parts, data, operator.add)
    total, first = scatter(rows.X, rows.w), rows[rows.y == 0]
    assert_same_scatter(moments.total_scatter, total)
    assert_same_scatter(moments.within_scatter, within_scatter(rows))
    assert_same_scatter(moments.within_scatter + moments.between_scatter, total)
    assert_same_scatter(moments.class_scatter(0), scatter(first.X, first.w))
    np.testing.assert_allclose(moments.class_counts, np.bincount(rows.y, rows.w))
    close = {"rtol": 1e-13, "atol": 1e-12}
    np.testing.assert_allclose(moments.mean, np.average(rows.X.astype(float), 0, rows.w), **close)
    means = np.average(first.X.astype(float), 0, first.w)
    np.testing.assert_allclose(moments.class_means[0], means, **close)


def test_one_pass_serves_both_models():
    X, y = blobs()
    moments = sum(es.accumulate(X[i::3], y[i::3]) for i in range(3))
    assert repr(moments) == "Moments(count=600, features=6, classes=3)"
    assert_same_pca(es.PCA(2).fit_moments(moments), X)
    assert_same_lda(es.LDA().fit_moments(pickle.loads(pickle.dumps(moments))), X, y)


def test_moments_cannot_be_changed():
    X, y = blobs()
    moments = es.accumulate(X, y, per_class=True)
    for name in ("mean", "within_scatter", "class_counts", "classes"):
        with pytest.raises(ValueError, match="read-only"):
            getattr(moments, name)[0] = 1
    with pytest.raises(AttributeError):
        moments.count = 1
    es.LDA().fit_moments(moments).partial_fit(X, y).forget(0.5)
    assert moments.count == len(X)


def test_moments_of_no_rows_have_a_count_and_no_mean():
    empty = es.accumulate(np.empty((0, 3)))
    assert (empty + empty).count == 0
    with pytest.raises(es.InputError, match="no rows"):
        _ = empty.mean


def test_what_was_not_kept_is_refused_with_the_way_to_keep_it():
    X, y = blobs()
    with pytest.raises(es.InputError, match=r"no labels.*accumulate\(X, y\)"):
        _ = es.accumulate(X).within_scatter
    with pytest.raises(es.InputError, match="no labels"):
        es.LDA().fit_moments(es.accumulate(X))
    with pytest.raises(es.InputError, match="per_class=True"):
        (es.accumulate(X, y, per_class=True) + es.accumulate(X, y)).class_scatter(0)
    with pytest.raises(es.InputError, match=r"no class 7.*0, 1, 2"):
        es.accumulate(X, y, per_class=True).class_scatter(7)


def test_moments_that_mean_different_things_do_not_mix():
    X, y = blobs()
    labelled, logged = es.accumulate(X, y), es.accumulate(X**2, y, prepare=es.Prepare(log1p=True))
    for other, cause in [
        (es.accumulate(X), "has labels"),
        (es.accumulate(X[:, :3], y), "6 columns and the other 3"),
        (es.accumulate(X, y.astype(str)), "mix text and numbers"),
        (logged, "prepare"),
    ]:
        with pytest.raises(es.InputError, match=cause):
            labelled + other
    with pytest.raises(es.InputError, match="log1p"):
        es.PCA().fit_moments(logged)

"""`missing="pairwise"`, against pandas."""

import pickle
from functools import reduce
from operator import add

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import eigenstream as es
from tests.support.commands import facts
from tests.support.gaps import hidden, low_rank

WHOLE = low_rank(400, 6, 3, noise=1)
X = hidden(WHOLE, 0.2)
X[:30], X[100:220, 2] = WHOLE[:30], np.nan


def pairwise(rows, **named):
    return es.accumulate(rows, missing="pairwise", **named)


def assert_as_pandas(moments, rows, mean=0):
    frame = pd.DataFrame(rows - mean)
    assert_allclose(moments.covariance, frame.cov(), rtol=0, atol=1e-10)
    assert_allclose(moments.mean, frame.mean() + mean, rtol=1e-15, atol=1e-12)


@settings(max_examples=6)
@given(st.lists(st.integers(1, 399), unique=True, max_size=6), st.sampled_from([0, 1e8]), st.data())
def test_any_batches_in_any_order_give_the_covariance_of_pandas(cuts, mean, data):
    rows = X + mean
    batches = data.draw(st.permutations(np.split(rows, sorted(cuts))))
    assert_as_pandas(reduce(add, map(pairwise, batches)), rows, mean)
    assert_as_pandas(pairwise(iter(batches)), rows, mean)
    pca = reduce(es.PCA.partial_fit, batches, es.PCA(2, missing="pairwise"))
    assert_as_pandas(pca.moments_, rows, mean)


@pytest.mark.parametrize(
    "form", [sp.csr_array, np.ma.masked_invalid, np.asfortranarray, np.float32]
)
@pytest.mark.parametrize("kernel", ["", "numpy"])
def test_any_form_takes_one_pass(form, kernel, monkeypatch):
    monkeypatch.setenv("EIGENSTREAM_KERNEL", kernel)
    rows = np.float32(X).astype(float)
    pca = es.PCA(3, missing="pairwise").fit(form(rows))
    assert_allclose(pca.explained_variance_, np.linalg.eigvalsh(pd.DataFrame(rows).cov())[:2:-1])
    assert (pca.n_passes_, pca.n_samples_seen_) == (1, 400)


def test_few_rows_of_many_columns_are_summed_by_pairs_too():
    rows = hidden(low_rank(60, 300, 2, noise=1), 0.03)
    assert_as_pandas(pairwise(rows), rows)
    assert_as_pandas(
        es.accumulate(np.nan_to_num(rows)) + pairwise(rows), np.r_[np.nan_to_num(rows), rows]
    )


def test_rows_without_gaps_give_the_usual_bits():
    assert_array_equal(pairwise(WHOLE).covariance, es.accumulate(WHOLE).covariance)


def test_weights_count_as_rows_and_groups_are_kept_apart():
    times, keys = np.arange(400) % 4, np.arange(400) % 3
    assert_as_pandas(pairwise(X, sample_weight=times), np.repeat(X, times, axis=0))
    for key, moments in pairwise(X, by=keys).items():
        assert_as_pandas(moments, X[keys == key])


def test_models_merge_and_are_stored_and_then_project():
    a, b = (es.PCA(2, missing="pairwise").fit(part) for part in (X[:250], X[250:]))
    a.save("a.npz")
    both = es.load("a.npz").merge(pickle.loads(pickle.dumps(b)))
    assert_as_pandas(both.moments_, X)
    assert_as_pandas(both.moments_.select([4, 2]), X[:, [4, 2]])
    assert_array_equal(both.transform(X), both.transform(X, missing="project"))
    assert both.score(X) == pytest.approx(np.nanmean(both.score_samples(X)))
    with pytest.raises(es.InputError, match="cannot be subtracted"):
        both.moments_ - b.moments_


@pytest.mark.parametrize("batches", [1, 7])
@pytest.mark.parametrize("half_life", [15, 200])
def test_a_half_life_gives_the_moving_covariance_of_pandas(batches, half_life):
    pca = es.PCA(1, missing="pairwise", half_life=half_life)
    for batch in np.array_split(X[:210], batches):
        assert pca.partial_fit(batch).moments_.count
    expected = pd.DataFrame(X[:210]).ewm(halflife=half_life).cov().loc[209]
    assert_allclose(pca.moments_.covariance, expected, rtol=1e-10)


def test_forgetting_alone_changes_no_covariance_and_a_window_holds_its_calls():
    assert_as_pandas(0.01 * pairwise(X), X)
    pca = reduce(es.PCA.partial_fit, np.split(X, 8), es.PCA(2, missing="pairwise", window=5))
    assert_as_pandas(pca.moments_, X[150:])


def test_columns_that_share_too_few_rows_are_named_once_a_result_is_asked_for():
    frame = pd.DataFrame(X.copy(), columns=list("abcdef"))
    frame.loc[1:199, "b"] = frame.loc[200:, "e"] = np.nan
    pca = es.PCA(2, missing="pairwise").partial_fit(frame)
    for result in lambda: pca.transform(frame), lambda: pca.moments_.covariance:
        with pytest.raises(es.InputError, match="'b' and 'e' share fewer than two rows"):
            result()
    more = pd.DataFrame(WHOLE, columns=frame.columns)
    assert_as_pandas(pca.partial_fit(more).moments_, np.r_[frame, more])


def test_a_column_with_no_value_is_left_out_of_a_fit():
    rows = np.insert(X, 1, np.nan, axis=1)
    with pytest.warns(es.EigenstreamWarning, match="1 of 7 columns are missing in every row"):
        pca = es.PCA(2, missing="pairwise").fit(iter(np.split(rows, 4)))
    assert_as_pandas(pca.moments_, X)
    assert np.isnan(pairwise(rows).mean[1])
    assert_allclose(es.PCA(2).fit_moments(pairwise(rows)).components_, pca.components_)


def test_negative_variances_become_zero_with_a_warning():
    x = np.arange(-5.0, 5)
    gap = x * np.nan
    rows = np.r_[np.c_[x, x, gap], np.c_[gap, x, x], np.c_[x, gap, -x]]
    with pytest.warns(es.EigenstreamWarning, match="negative variance"):
        pca = es.PCA(missing="pairwise").fit(rows)
    spectrum = np.linalg.eigvalsh(pd.DataFrame(rows).cov())[::-1]
    assert_allclose(pca.explained_variance_, np.maximum(spectrum, 0))
    assert spectrum[-1] < 0 and pca.explained_variance_ratio_.sum() == pytest.approx(1)


def test_the_steps_learn_from_the_values_that_are_there():
    steps = es.Prepare(most_variable=4, scale="std")
    rows = X * [1, 9, 9, 1, 9, 9] + 1e3
    pca = es.PCA(2, missing="pairwise", prepare=steps).fit(rows)
    assert_as_pandas(
        pca.moments_, ((rows - np.nanmean(rows, 0)) / np.nanstd(rows, 0, ddof=1))[:, [1, 2, 4, 5]]
    )


def test_the_commands_fit_and_update():
    np.save("a.npy", X[:250])
    np.save("b.npy", X[250:])
    facts("pca", "a.npy", "--missing", "pairwise", "-k", 2, "-o", "pca.npz", "--scores", "s.npy")
    facts("update", "pca.npz", "b.npy")
    assert_as_pandas(es.load("pca.npz").moments_, X)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: es.LDA(missing="pairwise").fit(X, np.arange(400) % 2), "is for PCA"),
        (lambda: es.KernelPCA(2, missing="em").fit(X), "is for PCA"),
        (lambda: es.accumulate(X, np.arange(400) % 2, missing="pairwise"), "labels"),
        (lambda: es.accumulate(X, missing="em"), "is for PCA"),
        (lambda: es.diagnose(X, missing="pairwise"), "is for PCA"),
        (lambda: es.PCA(2, missing="pairwise", solver="gram").fit(X), 'Use missing="em"'),
        (lambda: es.PCA(2, missing="project").fit(X), "transform"),
        (lambda: es.PCA(0.9, missing="em").fit(X), "Give a count"),
        (lambda: es.PCA(2, missing="em").fit(iter([X])), "iterator"),
        (lambda: es.PCA(2, missing="em").partial_fit(X), "partial_fit"),
        (lambda: es.PCA(2, missing="em").fit(X).forget(0.5), 'Use missing="pairwise"'),
    ],
)
def test_a_rule_is_refused_where_it_cannot_serve(call, reason):
    with pytest.raises(es.InputError, match=reason):
        call()

"""A bad value is refused, with its place, where only the product's own sweep has looked at it."""

import numpy as np
import pytest

import eigenstream as es
from eigenstream.products.native import VARIABLE, kernels

# More than the longest block.
ROWS = 2**17 + 100
X = np.random.default_rng(0).normal(size=(ROWS, 3))
y = np.arange(ROWS) % 2
BAD = [(np.nan, "is NaN"), (-np.inf, "is infinite"), (2e154, "is 2e.154, whose square overflows")]

pytestmark = pytest.mark.usefixtures("each_kernel")


@pytest.fixture(params=["numpy", *(kernel.name for kernel in kernels())])
def each_kernel(request, monkeypatch):
    monkeypatch.setenv(VARIABLE, request.param)


@pytest.mark.parametrize(("value", "problem"), BAD)
@pytest.mark.parametrize("row", [0, 8, ROWS - 1])
def test_every_call_names_the_bad_value(row, value, problem):
    spoiled, model = X[: row + 50].copy(), es.LDA().fit(X[:50], y[:50])
    spoiled[row, 2] = value
    for call in (
        es.PCA().fit,
        es.PCA(precision="single").fit,
        lambda rows: es.LDA().fit(rows, y[: len(rows)]),
        model.transform,
        model.predict,
    ):
        with pytest.raises(es.InputError, match=f"row {row:,}, column 2 {problem}"):
            call(spoiled)


def test_a_constant_too_large_to_square_is_refused_though_it_centres_to_zero():
    with pytest.raises(es.InputError, match=r"row 0, column 3 is 1e\+200"):
        es.PCA().fit(np.c_[X[:99], np.full(99, 1e200)])


@pytest.mark.parametrize("weight", [0, 1e-30])
def test_a_bad_value_is_refused_in_a_row_of_little_weight(weight):
    spoiled, weights = X[:99].copy(), np.ones(99)
    spoiled[7, 1], weights[7] = 2e154, weight
    with pytest.raises(es.InputError, match="row 7, column 1"):
        es.PCA().fit(spoiled, sample_weight=weights)


def test_large_values_that_only_look_bad_are_taken():
    model = es.PCA().fit(X[:99] * 1e151)
    expected = np.linalg.eigvalsh(np.cov(X[:99].T))[::-1]
    np.testing.assert_allclose(model.explained_variance_ / 1e302, expected, rtol=1e-12)


@pytest.mark.parametrize(("value", "problem"), BAD)
@pytest.mark.parametrize(
    "steps",
    [
        {"scale": "std", "clip": 2},
        {"clip": 2, "select": [2, 0]},
        {"feature_weights": [1, 1, 0]},
        {"most_variable": 3},
    ],
)
def test_no_step_hides_a_bad_value(steps, value, problem):
    spoiled, gappy = X[:99].copy(), X[:99].copy()
    spoiled[8, 2], gappy[8, 2], gappy[3, 0] = value, value, np.nan
    for rows, missing in [(spoiled, "error")] + ([] if np.isnan(value) else [(gappy, "mean")]):
        model = es.PCA(prepare=es.Prepare(**steps), missing=missing).fit(X[:99])
        again = es.PCA(prepare=model.prepare_, missing=missing)
        for call in (model.transform, again.fit, model.fit):
            with pytest.raises(es.InputError, match=f"row 8, column 2 {problem}"):
                call(rows)


def test_an_overflow_of_good_values_is_refused_in_the_pass_that_learns_the_scales():
    with pytest.raises(es.InputError, match="overflow"):
        es.PCA(prepare=es.Prepare(scale="std")).fit(np.sign(X[:99]) * 1e154)

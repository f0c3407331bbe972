import json

import dask.array as da
import numpy as np
import pytest
import scipy.signal
import scipy.stats
from numpy.testing import assert_allclose

import eigenstream as es
from tests.support.commands import command, facts, refusal
from tests.support.reference import blobs, normal, reference_pca

pytestmark = pytest.mark.usefixtures("one_blas_thread")

SCALES = np.array([4, 2, 1, 0.5])
X = normal(600, 4) * SCALES + 100


def jackknife(figure, keys):
    found = np.array([figure(keys != key) for key in np.unique(keys)])
    return np.sqrt(len(found) - 1) * found.std(axis=0)


@pytest.mark.parametrize("form", [np.asarray, lambda X: da.from_array(X, 70)])
@pytest.mark.parametrize("by_key", [False, True])
def test_the_errors_are_those_of_fitting_again_without_each_group(form, by_key):
    keys = np.arange(600) % 11 if by_key else np.arange(600) // 30
    errors = es.standard_errors(es.PCA(2).fit(X), form(X), groups=keys if by_key else 20)
    for name in ("components", "explained_variance", "explained_variance_ratio"):
        expected = jackknife(lambda at: getattr(reference_pca(X[at], 2), f"{name}_"), keys)  # noqa: B023
        assert_allclose(getattr(errors, name), expected, rtol=1e-7)
    assert not hasattr(errors, "eigenvalues") and errors.too_close == ()


def test_an_iterator_is_cut_into_even_runs():
    errors = es.standard_errors(es.PCA(1).fit(X), iter(np.split(X, 40)), groups=10)
    expected = jackknife(
        lambda at: reference_pca(X[at], 1).explained_variance_, np.arange(600) // 32
    )
    assert errors.n_groups == 19
    assert_allclose(errors.explained_variance, expected)


def test_the_errors_of_an_lda_take_weights_and_do_not_depend_on_units():
    (rows, y), weights, units = blobs(), 1 + np.arange(600) % 4, np.logspace(-3, 3, 6)

    def errors(rows):
        lda = es.LDA().fit(rows, y, weights)
        return es.standard_errors(lda, rows, y, sample_weight=weights)

    def eigenvalues(at):
        return es.LDA().fit(rows[at], y[at], weights[at]).eigenvalues_

    found = errors(rows)
    assert_allclose(found.eigenvalues, jackknife(eigenvalues, np.arange(600) // 30))
    assert_allclose(errors(rows * units).components * units, found.components, rtol=1e-6)


def test_rows_that_are_sorted_by_class_have_the_errors_of_shuffled_ones():
    rows, y = blobs(3000)
    lda, order = es.LDA().fit(rows, y), np.argsort(y, kind="stable")
    shuffled, ordered = (es.standard_errors(lda, rows[at], y[at]) for at in (slice(None), order))
    assert_allclose(ordered.eigenvalues, shuffled.eigenvalues, rtol=0.5)
    with pytest.raises(es.InputError, match=r"group 0 of 3\. It holds all the rows of a class"):
        es.standard_errors(lda, rows, y, groups=y)


def test_flips_and_swaps_are_no_error():
    rows = normal(600, 2) @ [[3, -3], [1, 1]]
    pca = es.PCA().fit(rows)
    before = es.standard_errors(pca, rows)
    assert before.components.max() < 0.03
    pca.components_ = -pca.components_[::-1]
    after = es.standard_errors(pca, rows)
    assert_allclose(after.components, before.components[::-1])
    assert_allclose(after.explained_variance, before.explained_variance[::-1])


def test_it_says_which_components_cannot_be_told_apart():
    rows = normal(2000, 5) * [5, 3, 3, 1, 1]
    with pytest.warns(es.EigenstreamWarning, match=r"2 and 3; 4 and 5 .* too close"):
        assert es.standard_errors(es.PCA(4).fit(rows), rows).too_close == ((1, 2), (3, 4))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::eigenstream.EigenstreamWarning")
def test_intervals_hold_for_autocorrelated_rows():
    held, t = [], scipy.stats.t.ppf(0.975, 9)
    for seed in range(60):
        series = scipy.signal.lfilter([0.19**0.5], [1, -0.9], normal(4000, 4, seed=seed), axis=0)
        pca = es.PCA(3).fit(rows := series * SCALES)
        errors = es.standard_errors(pca, rows, groups=10)
        misses = np.abs(pca.explained_variance_ - SCALES[:3] ** 2) / errors.explained_variance
        leanings = (np.abs(pca.components_) / errors.components)[~np.eye(3, 4, dtype=bool)]
        held.append([(misses < t).mean(), (leanings < t).mean()])
    assert all(0.9 <= share <= 0.98 for share in np.mean(held, axis=0))


def test_few_rows_of_many_columns_need_no_matrix():
    rows = normal(40, 1) * normal(1, 5000, seed=1) + normal(40, 5000, seed=2)
    with es.options(memory="80MB"):
        errors = es.standard_errors(es.PCA(1).fit(rows), rows, groups=5)
    expected = jackknife(
        lambda at: reference_pca(rows[at], 1).explained_variance_, np.arange(40) // 8
    )
    assert_allclose(errors.explained_variance, expected)


@pytest.mark.parametrize(
    ("model", "rows", "groups", "message"),
    [
        (es.PCA(2), X[1:], 20, "stands for 600 rows, and X for 599"),
        (es.PCA(2), X + 1, 20, "other means or variances"),
        (es.PCA(2), X[:, :3], 20, "3 features"),
        (es.PCA(2), X, 1, "groups=1 is out of range"),
        (es.PCA(2), X, np.zeros(600), "one group"),
        (es.PCA(2, half_life=100), X, 20, "has forgotten"),
        (es.TICA(2), X, 20, "TICA has no standard errors"),
    ],
)
def test_what_would_not_give_the_models_errors_is_refused(model, rows, groups, message):
    with pytest.raises(es.InputError, match=message):
        es.standard_errors(model.fit(X), rows, groups=groups)


def test_the_command_prints_the_errors():
    rows, y = blobs()
    np.savez("d.npz", X=rows, y=y, site=np.arange(600) % 15)
    (lda := es.LDA().fit(rows, y)).save("m.npz")
    arguments = "errors", "m.npz", "d.npz/X", "--labels", "y"
    expected = es.standard_errors(lda, rows, y, groups=np.arange(600) % 15).to_dict()
    printed = facts(*arguments, "--groups", "site")
    assert_allclose(printed["components"], json.loads(json.dumps(expected))["components"])
    assert "from 8 groups" in command(*arguments, "--groups", 8).out
    assert "Add --labels" in refusal(*arguments[:3])

"""P-values, limits, what `compare` calls chance, and LDA within principal components."""

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.pipeline import make_pipeline

import eigenstream as es
from tests.support.commands import facts
from tests.support.reference import (
    assert_same_up_to_sign,
    blobs,
    normal,
    reference_lda,
    reference_pca,
)


def faint_classes(n=90, d=3, classes=4):
    y = np.arange(n) % (classes + 1) % classes
    return normal(n, d) + 0.3 * normal(classes, d, seed=1)[y], y


def test_p_values_equal_statsmodels():
    CanCorr = pytest.importorskip("statsmodels.multivariate.cancorr").CanCorr
    MANOVA = pytest.importorskip("statsmodels.multivariate.manova").MANOVA
    X, y = faint_classes()
    dummies = np.eye(4)[y][:, 1:]
    # Its CanCorr has the right degrees of freedom only for sides of one width.
    expected = CanCorr(X, dummies).corr_test().stats["Pr > F"].to_numpy(float)
    assert_allclose(es.LDA(priors="balanced").fit(X, y).p_values_, expected, rtol=1e-9)
    assert_allclose(es.CCA(2).fit(X, dummies).p_values_, expected[:2], rtol=1e-9)
    X, y = faint_classes(d=6)
    test = MANOVA(X, np.column_stack([np.ones(90), dummies])).mv_test([("y", np.eye(4)[1:])])
    expected = test.results["y"]["stat"].loc["Wilks' lambda", "Pr > F"]
    for model in (es.LDA(1).fit(X, y), es.CCA(1).fit(X, dummies)):
        assert model.p_values_ == pytest.approx([expected], rel=1e-9)


def test_one_column_gives_the_classical_tests_and_a_repeat_changes_nothing():
    X, y = faint_classes()
    expected = scipy.stats.f_oneway(*(X[y == c, 0] for c in range(4))).pvalue
    assert es.LDA(1).fit(X[:, [0, 0]], y).p_values_ == pytest.approx([expected])
    expected = scipy.stats.pearsonr(X[:, 0], X[:, 1]).pvalue
    assert es.CCA(1).fit(X[:, [0, 0]], X[:, 1]).p_values_ == pytest.approx([expected])


def test_p_values_of_noise_are_uniform():
    y, noise = np.arange(30) % 4, normal(150, 30, 7)
    lda = [es.LDA().fit(X, y).p_values_[0] for X in noise]
    cca = [es.CCA().fit(X[:, :5], X[:, 5:]).p_values_[0] for X in noise]
    assert min(scipy.stats.kstest(found, "uniform").pvalue for found in (lda, cca)) > 0.01


@pytest.mark.filterwarnings("ignore::eigenstream.EigenstreamWarning")
def test_there_are_no_p_values_where_the_test_does_not_hold():
    (X, y), wide = faint_classes(), normal(90, 100)
    models = [es.LDA(shrinkage="auto").fit(X, y), es.LDA(objective="trace_ratio").fit(X, y)]
    models += [es.LDA().fit(wide, y), es.CCA().fit(wide, X), es.CCA(shrinkage=0.1).fit(X, X**2)]
    assert not any(hasattr(model, "p_values_") for model in models)


# With k = 10, seven components are noise. The fewer the rows, the more the fits differ.
@pytest.mark.parametrize(
    ("n", "d", "k", "fits"),
    [(2000, 10, 3, 1), (100, 40, 3, 4), (500, 50, 10, 2), (60, 120, 3, 6), (40, 20, 10, 8)],
)
def test_limits_are_passed_by_their_share_of_new_rows(n, d, k, fits):
    scales, shares = np.append([9, 6, 4], np.linspace(1.5, 0.5, d - 3)), []
    new = normal(4000, d, seed=99) * scales
    for seed in range(fits):
        pca = es.PCA(k).fit(normal(n, d, seed=seed) * scales)
        limits = pca.limits()._asdict().items()
        shares.append([(getattr(pca, name)(new) > limit).mean() for name, limit in limits])
    assert all(0.005 <= share <= 0.02 for share in np.mean(shares, axis=0))


@pytest.mark.parametrize("level", [0.9, 0.99999])
def test_for_very_many_rows_the_limits_are_chi_squared(level):
    moments = es.Moments.from_covariance(1e12, np.zeros(5), np.diag([1e9, 4, 2, 2, 2]))
    expected = scipy.stats.chi2.ppf(level, [2, 3]) * [1, 2]
    assert_allclose(es.PCA(2).fit_moments(moments).limits(level), expected, rtol=1e-3)


def test_with_every_component_the_limit_is_hotellings():
    pca = es.PCA().fit(normal(20, 3))
    assert pca.limits(0.9) == pytest.approx(
        (3 * 399 / (20 * 17) * scipy.stats.f.ppf(0.9, 3, 17), 0)
    )
    with pytest.raises(es.InputError, match="level=99"):
        pca.limits(99)
    with pytest.raises(es.InputError, match="too few"):
        es.PCA().fit(normal(5, 3)).limits()


def compared(A, B):
    return es.compare(es.accumulate(A), es.accumulate(B))


def test_samples_of_one_population_differ_by_chance_and_noise_has_no_angle():
    scales = np.append([6, 4], np.ones(28))
    for seed in range(5):
        A, B = normal(2, 500, 30, seed=seed)
        noise, spiked = compared(A, B), compared(A * scales, B * scales)
        assert noise.beyond_chance == spiked.beyond_chance == ()
        assert not len(noise.principal_angles) and "no angle" in str(noise)
        assert len(spiked.principal_angles) == 2 and spiked.principal_angles[0] < 0.2


def test_each_real_difference_is_named():
    scales = np.append([6, 4], np.ones(28))
    A, B = normal(2, 2000, 30) * scales
    assert compared(A, B + 0.3).beyond_chance == ("means",)
    assert compared(A, 1.2 * B).beyond_chance == ("total_variance", "covariances")
    turned = compared(A, np.roll(B, 1, axis=1))
    assert turned.to_dict()["beyond_chance"] == ["covariances", "axes"]
    assert "beyond chance in the covariances and the axes." in str(turned)


@pytest.mark.parametrize(("n", "d", "m"), [(600, 12, 5), (600, 12, 0.8), (40, 300, 10)])
def test_lda_within_principal_components_is_the_pipeline(n, d, m):
    X, y = blobs(n, d, 4)
    ours, pca = es.LDA(pca_components=m).fit(X, y), reference_pca(X, m)
    scores = pca.transform(X)
    theirs = make_pipeline(pca, reference_lda(scores, y))
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-9)
    assert_allclose(X @ ours.coef_.T + ours.intercept_, ours.decision_function(X), atol=1e-8)
    plain = es.LDA().fit(scores, y)
    assert_same_up_to_sign(ours.transform(X), plain.transform(scores))
    assert_allclose(ours.p_values_, plain.p_values_, rtol=1e-6)
    inverse = np.linalg.pinv(ours.covariance_, 1e-10, hermitian=True)
    assert_allclose(ours.mahalanobis(X), cdist(X, ours.means_, "mahalanobis", VI=inverse) ** 2)
    assert (ours.components_.shape, ours.n_passes_) == ((3, d), 1)


def test_directions_within_principal_components_align_with_their_p_values():
    X, y = blobs()
    first = es.LDA(pca_components=4).fit(X, y)
    turned = es.LDA(pca_components=4, align=-first.components_[::-1]).fit(X, y)
    assert_allclose(turned.components_, -first.components_[::-1])
    assert_allclose(turned.p_values_, first.p_values_[::-1])


def test_pca_components_is_a_flag_and_is_checked():
    X, y = blobs()
    np.savez("d.npz", X=X, y=y)
    printed = facts("lda", "d.npz/X", "--labels", "y", "--pca-components", 3)
    assert_allclose(printed["p_values"], es.LDA(pca_components=3).fit(X, y).p_values_)
    for k, m in ((None, 0), (None, 7), (None, "all"), (2, 1)):
        with pytest.raises(es.InputError, match="pca_components"):
            es.LDA(k, pca_components=m).fit(X, y)

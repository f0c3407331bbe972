"""`missing="em"`."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import eigenstream as es
from eigenstream.wide import em
from tests.support.commands import facts
from tests.support.fashion import fashion_mnist
from tests.support.gaps import clouded, hidden, largest_angle, low_rank

WHOLE = low_rank(1500, 30, 3, noise=0.7)
X = hidden(WHOLE, 1 / 3)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1500, 30), {}),
        ((1500, 30), {"standardize": True, "solver": "covariance"}),
        ((1500, 30), {"center": False, "solver": "sketch"}),
        ((60, 2000), {}),
        ((60, 2000), {"solver": "gram"}),
        ((60, 2000), {"solver": "krylov"}),
    ],
)
def test_with_a_third_missing_it_has_the_variances_of_the_complete_rows(shape, options):
    whole = low_rank(*shape, 3, noise=0.7) + (1e8 if options.get("center", True) else 0)
    pca = es.PCA(3, missing="em", **options).fit(hidden(whole, 1 / 3))
    true = es.PCA(3, **options | {"solver": "covariance"}).fit(whole)
    assert_allclose(pca.explained_variance_, true.explained_variance_, rtol=0.03)
    assert pca.noise_variance_ == pytest.approx(true.noise_variance_, rel=0.05)
    assert largest_angle(pca.components_, true.components_) < 5
    assert 3 < pca.n_passes_ < 30


def test_rows_with_few_values_and_weak_components_are_allowed_for():
    whole = low_rank(6000, 40, 2, noise=4)
    rows = hidden(whole, np.linspace(0, 0.95, 6000)[:, None])
    pca, true = es.PCA(2, missing="em").fit(rows), es.PCA(2).fit(whole)
    assert_allclose(pca.explained_variance_, true.explained_variance_, rtol=0.04)
    assert pca.noise_variance_ == pytest.approx(true.noise_variance_, rel=0.01)


def test_gaps_that_depend_on_other_values_leave_the_mean_right():
    rows = np.where((WHOLE[:, :1] > 0) & (np.arange(30) >= 15), np.nan, WHOLE)
    pca = es.PCA(3, missing="em").fit(rows)
    assert np.abs(np.nanmean(rows, axis=0) - WHOLE.mean(axis=0)).max() > 1
    assert_allclose(pca.mean_, WHOLE.mean(axis=0), atol=0.15)


@pytest.mark.parametrize("k", [2, 3])
def test_rows_without_noise_are_recovered(k):
    whole = low_rank(200, 20, 2, noise=0)
    pca = es.PCA(k, missing="em").fit(rows := hidden(whole, 0.2))
    assert_allclose(pca.impute(rows), whole, atol=1e-2)


@pytest.mark.parametrize("solver", ["auto", "gram"])
def test_rows_without_gaps_get_the_usual_fit(solver):
    pca, usual = (es.PCA(3, solver=solver, missing=it).fit(WHOLE[:25]) for it in ("em", "error"))
    assert_array_equal(pca.components_, usual.components_)
    assert (pca.n_passes_, pca.solver_) == (usual.n_passes_, usual.solver_)
    assert np.isfinite(pca.transform(X)).all()


def test_weights_count_as_rows_and_empty_rows_and_columns_do_not():
    times, rows = np.arange(1500) % 3, np.insert(X, 4, np.nan, axis=1)
    rows[1] = np.nan
    with pytest.warns(es.EigenstreamWarning, match="1 of 31 columns"):
        pca = es.PCA(3, missing="em").fit(sp.csr_array(rows), sample_weight=times)
    same = es.PCA(3, missing="em").fit(np.repeat(X[2:], times[2:], axis=0))
    assert_allclose(pca.components_, same.components_, atol=1e-9)
    assert pca.n_samples_seen_ == same.n_samples_seen_


def test_it_warns_if_it_stops_before_it_has_settled(monkeypatch):
    monkeypatch.setattr(em, "MOST_ROUNDS", 3)
    with pytest.warns(es.EigenstreamWarning, match="stopped after 3 rounds"):
        es.PCA(3, missing="em").fit(X)


def test_a_checkpoint_keeps_the_rounds_that_are_done(monkeypatch):
    np.save("X.npy", X)
    unbroken, rounds, start = es.PCA(3, missing="em").fit("X.npy"), [], em.Round.start

    def counted(self, *arguments):
        if self.noise not in rounds:
            rounds.append(self.noise)
            if len(rounds) == 4:
                raise KeyboardInterrupt
        else:
            assert self.noise == rounds[-1]
        return start(self, *arguments)

    monkeypatch.setattr(em.Round, "start", counted)
    with es.options(checkpoint="checkpoint", workers=1):
        with pytest.raises(KeyboardInterrupt):
            es.PCA(3, missing="em").fit("X.npy")
        resumed = es.PCA(3, missing="em").fit("X.npy")
    assert_allclose(resumed.components_, unbroken.components_, atol=1e-12)


def test_the_command_fits_and_its_scores_are_projected():
    np.save("X.npy", X)
    facts("pca", "X.npy", "--missing", "em", "-k", 3, "-o", "pca.npz", "--scores", "s.npy")
    expected = es.PCA(3, missing="em").fit(X).transform(X, missing="project")
    assert_allclose(np.load("s.npy"), expected, atol=1e-9)
    assert_allclose(es.load("pca.npz").transform(X), expected, atol=1e-9)


@pytest.mark.slow
def test_clouded_images_give_the_components_of_clear_ones():
    images = fashion_mnist()[2][:3000]
    rows, true = clouded(images), es.PCA(10).fit(images)
    pca, by_means = (es.PCA(10, missing=rule).fit(rows) for rule in ("em", "mean"))

    def errors(model, filled):
        return np.array(
            [
                np.abs(model.explained_variance_ / true.explained_variance_ - 1).max(),
                largest_angle(model.components_[:5], true.components_[:5]),
                np.sqrt(np.square(filled - images)[np.isnan(rows)].mean()),
            ]
        )

    shares = errors(pca, pca.impute(rows)) / errors(by_means, by_means.mean_.reshape(28, 28))
    assert (shares < [0.25, 0.25, 0.65]).all()

"""No scale, offset or type of the columns gives a wrong answer without a word."""

import numpy as np
import pytest
import scipy.signal
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris, make_swiss_roll

import eigenstream as es
from tests.support.reference import blobs, normal, reference_pca

pytestmark = pytest.mark.usefixtures("one_blas_thread")


def traces(model):
    W, moments = model.scalings_, model.moments_
    return np.trace(W.T @ moments.between_scatter @ W) / np.trace(W.T @ moments.within_scatter @ W)


@pytest.mark.parametrize("factor", [1e-30, 1e-10, 1e10, 1e30])
@pytest.mark.parametrize("column", [0, 3, 5])
def test_one_trace_ratio_direction_is_fishers_at_any_scale(column, factor):
    X, y = blobs()
    fisher = es.LDA(1).fit(X, y).eigenvalues_
    X[:, column] *= factor
    np.testing.assert_allclose(es.LDA(1, objective="trace_ratio").fit(X, y).eigenvalues_, fisher)


@pytest.mark.parametrize("factor", [1e10, 1e15, 1e-10])
@pytest.mark.parametrize("column", range(6))
@pytest.mark.parametrize("repeated", [False, True])
def test_the_trace_ratio_tends_to_a_limit_as_one_column_grows_or_shrinks(column, factor, repeated):
    X, y = blobs(classes=4)
    X = np.column_stack([X, X[:, column - 1]]) if repeated else X
    found = []
    for scale in (1e4 if factor > 1 else 1e-4, factor):
        scaled = X * np.where(np.arange(X.shape[1]) == column % 6, scale, 1)
        model = es.LDA(2, objective="trace_ratio").fit(scaled, y)
        np.testing.assert_allclose(model.components_ @ model.scalings_, np.eye(2), atol=1e-12)
        found.append(traces(model))
    assert found[1] == pytest.approx(found[0], rel=2e-3)


def nearly_equal_columns(size):
    y, (t, noise) = np.arange(10_000) % 2, normal(2, 10_000)
    return np.column_stack([size * t, size * t + 5 * y + noise]), y


@pytest.mark.parametrize("size", [1e3, 1e4, 1e6])
def test_a_weak_direction_that_separates_the_classes_is_kept(size):
    X, y = nearly_equal_columns(size)
    model = es.LDA().fit(X, y)
    assert model.score(X, y) > 0.99
    np.testing.assert_array_equal(model.mahalanobis(X).argmin(axis=1), model.predict(X))


def test_a_separating_direction_that_rounding_hides_is_kept_with_a_warning():
    X, y = nearly_equal_columns(3e7)
    with pytest.warns(es.EigenstreamWarning, match="columns 0, 1 is constant"):
        assert es.LDA().fit(X, y).score(X, y) > 0.99


def hidden_series(size):
    """Return two columns whose difference is a slow series, and that series."""
    t, steps = normal(2, 10_000)
    series = scipy.signal.lfilter([0.19**0.5], [1, -0.9], steps)
    return np.column_stack([size * t, size * t + series]), series


@pytest.mark.parametrize("size", [1e3, 1e5, 1e6])
def test_a_weak_direction_that_correlates_is_kept(size):
    X, series = hidden_series(size)
    for a, b in ((X, series[:, None]), (series[:, None], X), (X, X[:, ::-1])):
        assert es.CCA(1).fit(a, b).correlations_ == pytest.approx(1, abs=0.01)
    assert es.TICA(1).fit(X).eigenvalues_ == pytest.approx(0.9, abs=0.02)


def test_a_direction_that_correlates_but_is_lost_in_rounding_is_refused():
    X, series = hidden_series(1e7)
    with pytest.raises(es.InputError, match=r"well correlated.*in place of the second"):
        es.CCA(1).fit(X, series)
    assert es.CCA(1).fit(X @ [[1, -1], [0, 1]], series).correlations_ == pytest.approx(1)


def test_a_direction_that_single_precision_would_lose_asks_for_double():
    for kind, rows in ((es.LDA, nearly_equal_columns), (es.CCA, hidden_series)):
        with pytest.raises(es.InputError, match='precision="double"'):
            kind(1, precision="single").fit(*rows(1e4))
    with pytest.raises(es.InputError, match='precision="double"'):
        es.TICA(1, precision="single").fit(hidden_series(1e4)[0])


def test_qda_keeps_a_weak_direction_along_which_the_classes_differ_in_spread():
    y, (t, noise) = np.arange(10_000) % 2, normal(2, 10_000)
    apart = np.column_stack([1e5 * t, noise * (1 + 9 * y)])
    mixed = apart @ [[1, 1], [0, 1]]
    expected = es.QDA().fit(apart, y).predict_proba(apart)
    np.testing.assert_allclose(es.QDA().fit(mixed, y).predict_proba(mixed), expected, atol=1e-3)


@pytest.mark.parametrize("model", [es.LDA(), es.LDA(objective="trace_ratio"), es.QDA()], ids=repr)
def test_a_combination_that_separates_the_classes_alone_is_kept_as_such_a_column_is(model):
    y, (t, noise) = np.arange(600) % 3, normal(2, 600)
    apart = np.column_stack([t, y == 0, noise + y])
    mixed = apart @ [[1, 1, 0], [0, 1, 0], [0, 0, 1]]
    with pytest.warns(es.EigenstreamWarning, match="Column 1 is constant within"):
        expected = model.fit(apart, y).predict_proba(apart)
    with pytest.warns(es.EigenstreamWarning, match="combination of columns 0, 1 is constant"):
        found = model.fit(mixed, y).predict_proba(mixed)
    np.testing.assert_array_equal(found[:, 0], y == 0)
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_rounded_sum_of_columns_is_dropped_without_a_word():
    X, y = blobs(20_000)
    X = (X + 30 * y[:, None]).astype(np.float32)
    wider = np.column_stack([X, X[:, 0] + X[:, 1]])
    assert es.TICA().fit(wider).n_components_ == 6
    np.testing.assert_allclose(*(es.CCA(1).fit(it, y).correlations_ for it in (X, wider)))
    np.testing.assert_array_equal(*(es.QDA().fit(it, y).predict(it) for it in (X, wider)))


def test_barely_enough_rows_are_warned_of_once_and_the_remedy_works():
    X, y = blobs(n=50, d=20, classes=2)
    for model, data, remedy in (
        (es.QDA(), (X, y), {"pooling": 0.1}),
        (es.CCA(), (X, normal(50, 20, seed=1)), {"shrinkage": "auto"}),
        (es.TICA(), (X[:25],), {"prepare": es.Prepare(select=[0, 1, 2])}),
    ):
        with pytest.warns(es.EigenstreamWarning, match="too few") as caught:
            model.fit(*data)
        assert len(caught) == 1
        model.set_params(**remedy).fit(*data)


def test_each_side_is_judged_in_its_own_type():
    (X, _), Y = with_a_last_bit(np.float32), blobs()[0][:, :3] + normal(600, 3, seed=1)
    X, Y = X.astype(np.float32), np.round(64 * Y) / 64
    for model in (es.CCA(), es.PLSSVD(standardize=True)):
        expected = model.fit(X[:, :6].astype(float), Y).transform(X[:, :6].astype(float), Y)
        found = model.fit(X, Y + 1e8).transform(X, Y + 1e8)
        np.testing.assert_allclose(found, expected, atol=1e-5)
        assert not model.x_weights_[6].any()
        assert not model.fit(Y + 1e8, X).y_weights_[6].any() and model.x_weights_.all()


def test_a_last_bit_counts_for_nothing_in_qda_or_tica():
    X, y = with_a_last_bit(np.float32)
    X = X.astype(np.float32)
    model = es.QDA(shrinkage="auto")
    np.testing.assert_allclose(*(model.fit(it, y).shrinkage_ for it in (X, X[:, :6])))
    assert not es.TICA().fit(X).components_[:, 6].any()


def test_a_huge_column_leaves_shrunk_cca_all_its_pairs():
    X = blobs()[0]
    Y = X[:, :3] + normal(600, 3, seed=1)
    near, far = (es.CCA(3, shrinkage=0.1).fit(X * [f, 1, 1, 1, 1, 1], Y) for f in (1e4, 1e9))
    np.testing.assert_allclose(far.correlations_, near.correlations_, rtol=1e-5)


@pytest.mark.parametrize("size", [1e-100, 1e100])
def test_the_shares_of_pls_hold_at_any_size(size):
    X = blobs()[0]
    shares = (es.PLSSVD().fit(it, it).squared_covariance_fraction_ for it in (X, X * size))
    np.testing.assert_allclose(*shares)


@pytest.mark.parametrize("n", [101, 102, 103, 140])
def test_rows_that_barely_outnumber_the_columns_suggest_shrinkage(n):
    X, y = blobs(n=n, d=100, classes=2)
    for weights in (None, np.full(n, 50)):
        with pytest.warns(es.EigenstreamWarning, match='too few.*shrinkage="auto"'):
            es.LDA().fit(X, y, weights)
    assert es.LDA(shrinkage="auto").fit(X, y).shrinkage_ > 0


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("width", [4, 20])
def test_rbf_distances_do_not_cancel(width, form):
    X = normal(200, width)
    X[:, 0] += np.repeat([1.6e9, 1.7e9], 100)
    centring = np.eye(200) - 1 / 200
    kernel = centring @ np.exp(-0.1 * cdist(X, X, "sqeuclidean")) @ centring
    found = es.KernelPCA(3, gamma=0.1).fit(form(X)).eigenvalues_
    np.testing.assert_allclose(found, np.linalg.eigvalsh(kernel)[:-4:-1], rtol=1e-8)


@pytest.mark.filterwarnings("ignore:The neighbour graph")
def test_neighbours_do_not_cancel():
    X = normal(200, 20)
    X[:, 0] += np.repeat([1.6e9, 1.7e9], 100)
    edges = np.zeros((200, 200))
    np.put_along_axis(edges, cdist(X, X).argsort()[:, 1:11], 0.5, axis=1)
    found = es.LaplacianEigenmaps().fit(X).affinity_matrix_
    np.testing.assert_array_equal(found.toarray(), edges + edges.T)


@pytest.mark.parametrize("kind", [es.LocallyLinearEmbedding, es.LaplacianEigenmaps, es.Isomap])
def test_scores_are_continuous_at_the_landmarks(kind):
    X = make_swiss_roll(500, random_state=0)[0]
    model = kind().fit(X)
    jumps = model.transform(X.astype(np.float32)) - model.transform(X)
    assert (np.abs(jumps) < 1e-5 * model.embedding_.std(axis=0)).all()


def with_a_last_bit(dtype):
    X, y = blobs()
    ones = np.ones(600, dtype)
    return np.column_stack([X, np.nextafter(ones, ones + normal(600).round().astype(dtype))]), y


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov", "sketch"])
def test_a_column_that_varies_in_its_last_bit_is_constant(solver, dtype):
    X = with_a_last_bit(dtype)[0][:150].astype(dtype)
    model = es.PCA(6, standardize=True, solver=solver).fit(X)
    expected = np.linalg.eigvalsh(np.corrcoef(X[:, :6].T))[::-1]
    np.testing.assert_allclose(model.explained_variance_, expected, rtol=1e-6)
    assert model.scale_[6] == 1


def test_the_type_is_known_to_batches_moments_files_and_lda():
    X, y = with_a_last_bit(np.float32)
    narrow = X.astype(np.float32)
    es.PCA(standardize=True).partial_fit(narrow[:9]).save("pca.npz")
    for model in (
        es.load("pca.npz").partial_fit(X),
        es.PCA(standardize=True).partial_fit(X).partial_fit(narrow),
        es.PCA(standardize=True).fit(X).merge(es.PCA().fit(narrow)),
        es.PCA(standardize=True).fit_moments(es.accumulate(narrow)),
    ):
        assert model.explained_variance_[6] == 0
    assert not es.LDA().fit(narrow, y).coef_[:, 6].any()
    assert es.PCA(standardize=True).fit(X).scale_[6] == pytest.approx(X[:, 6].std(ddof=1))


@pytest.mark.parametrize("solver", ["covariance", "gram"])
def test_a_share_that_is_met_exactly_is_not_exceeded(solver):
    for X in (load_iris().data, *(blobs(100, seed=seed)[0] for seed in range(3))):
        for fitted in (es.PCA().fit(X), reference_pca(X)):
            for k, share in enumerate(fitted.explained_variance_ratio_.cumsum()[:-1], 2):
                assert es.PCA(share, solver=solver).fit(X).n_components_ == k

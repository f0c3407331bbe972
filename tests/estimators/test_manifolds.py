import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import zarr
from scipy.stats import spearmanr
from sklearn import manifold
from sklearn.datasets import make_swiss_roll
from sklearn.neighbors import NearestNeighbors, kneighbors_graph

import eigenstream as es
from tests.support.memory import peak_above
from tests.support.reference import assert_same_up_to_sign, normal

MANIFOLDS = [es.Isomap, es.LocallyLinearEmbedding, es.LaplacianEigenmaps]


def roll(n, width=3, seed=0):
    """Return a Swiss roll, turned into this many columns."""
    X = make_swiss_roll(n, noise=0.05, random_state=seed)[0]
    return X @ np.linalg.qr(normal(width, 3)).Q.T


# Narrow rows find their neighbours in a tree, and wide ones by a product.
@pytest.mark.parametrize("width", [3, 20])
@pytest.mark.parametrize("name", ["Isomap", "LocallyLinearEmbedding"])
def test_with_every_row_a_landmark_the_result_is_scikit_learns(name, width):
    X, new = roll(300, width), roll(50, width, seed=1)
    expected = getattr(manifold, name)(n_neighbors=10, eigen_solver="dense").fit(X)
    model = getattr(es, name)().fit(X)
    both = np.vstack([expected.embedding_, expected.transform(new)])
    assert_same_up_to_sign(model.transform(np.vstack([X, new])), both, atol=1e-7)
    np.testing.assert_array_equal(model.transform(X), model.embedding_)


def test_laplacian_eigenmaps_solve_the_generalised_problem_and_extend_it():
    X, new = roll(300), roll(50, seed=1)
    edges = kneighbors_graph(X, 8).toarray()
    W = (edges + edges.T) / 2
    D = np.diag(W.sum(axis=1))
    values, vectors = scipy.linalg.eigh(D - W, D, subset_by_index=(1, 3))
    extended = NearestNeighbors().fit(X).kneighbors_graph(new, 8) @ vectors / (8 * (1 - values))
    model = es.LaplacianEigenmaps(3, n_neighbors=8).fit(X)
    np.testing.assert_array_equal(model.affinity_matrix_.toarray(), W)
    np.testing.assert_allclose(model.eigenvalues_, values)
    assert_same_up_to_sign(model.transform(np.vstack([X, new])), np.vstack([vectors, extended]))


@pytest.mark.parametrize(("kind", "noise"), list(zip(MANIFOLDS, [0.2, 0.1, 0.0], strict=True)))
@pytest.mark.slow
def test_the_defaults_unroll_a_stored_swiss_roll(kind, noise):
    X, position = make_swiss_roll(50_000, noise=noise, random_state=1)
    # In the order of the roll, so that the first rows alone would show only its core.
    order = np.argsort(position)
    zarr.create_array("roll.zarr", data=X[order], chunks=(7000, 2))
    model = kind().fit("roll.zarr")
    assert abs(spearmanr(model.transform(X[:4000])[:, 0], position[:4000]).statistic) > 0.99


@pytest.mark.slow
def test_memory_does_not_grow_with_the_rows():
    zarr.create_array("few.zarr", data=roll(20_000), chunks=(20_000, 3))
    zarr.create_array("many.zarr", data=roll(1_000_000), chunks=(20_000, 3))
    program = """
        with es.options(workers=1):
            model = es.LaplacianEigenmaps(n_landmarks=200).fit("{0}.zarr")
            es.write(model.transform("{0}.zarr"), "{0}-scores.zarr")
    """
    assert peak_above(program.format("few"), program.format("many")) < 1_000_000 * 3 * 8


@pytest.mark.parametrize("kind", MANIFOLDS)
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_duplicate_rows_do_no_harm(kind, form):
    X = roll(150)
    repeated = np.vstack([X, X, np.repeat(X[:3], 200, axis=0)])
    model = kind(n_landmarks=200).fit(form(repeated))
    np.testing.assert_array_equal(model.landmarks_, X)
    np.testing.assert_allclose(model.transform(X), kind().fit_transform(X), atol=1e-9)


@pytest.mark.parametrize("kind", MANIFOLDS)
def test_a_graph_in_pieces_gets_a_warning_and_the_pieces_stay_apart(kind):
    X = np.vstack([normal(40, 3), normal(60, 3, seed=1) + 50])
    with pytest.warns(es.EigenstreamWarning, match="2 pieces, of 40 to 60.*Raise n_neighbors"):
        first = kind().fit_transform(X)[:, 0]
    assert first[:40].min() > first[40:].max()


@pytest.mark.filterwarnings("ignore")
def test_isomap_joins_pieces_as_scikit_learn_does():
    X = normal(120, 3) + 30 * np.repeat(normal(4, 3, seed=1), 30, axis=0)
    expected = manifold.Isomap(n_neighbors=10, eigen_solver="dense").fit_transform(X)
    assert_same_up_to_sign(es.Isomap().fit_transform(X), expected)


def test_isomap_of_a_line_has_one_coordinate():
    along = np.arange(30.0) ** 1.1
    with pytest.warns(es.EigenstreamWarning, match="span only 1 direction"):
        model = es.Isomap().fit(along[:, None])
    assert_same_up_to_sign(model.embedding_, np.c_[along - along.mean(), np.zeros(30)])


@pytest.mark.parametrize("kind", MANIFOLDS)
def test_an_iterator_gives_what_the_array_does(kind):
    X = roll(3000)
    streamed = kind(n_landmarks=100).fit(iter(np.array_split(X, 7)))
    np.testing.assert_array_equal(streamed.embedding_, kind(n_landmarks=100).fit(X).embedding_)


def test_too_few_rows_are_named():
    with pytest.raises(es.InputError, match="1 distinct sample"):
        es.Isomap().fit(np.ones((50, 3)))
    with pytest.warns(es.EigenstreamWarning, match="n_neighbors=10, so 4 was used"):
        es.Isomap().fit(normal(8, 3))


@pytest.mark.parametrize(
    "params", [{"n_neighbors": 0}, {"n_neighbors": 2000}, {"n_components": None}, {"reg": 0}]
)
def test_bad_parameters_are_named(params):
    with pytest.raises(es.InputError, match="{}={}".format(*next(iter(params.items())))):
        es.LocallyLinearEmbedding(**params).fit(roll(50))

"""Columns are matched by name: in later data, and across files."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import eigenstream as es
from eigenstream.data.views.columns import matched
from eigenstream.prepare.columns import Columns
from tests.support.cells import counts
from tests.support.commands import facts
from tests.support.contract import rows_of
from tests.support.reference import assert_same_pca, reference_pca

X = counts(120, 10, 0.5).toarray().astype(np.float64)
NAMES = np.array([f"g{j}" for j in range(10)])
SHUFFLED, USED = np.random.default_rng(0).permutation(10), [7, 2, 4]
SOME = [4, 9, 2, 0, 7]
CHOSEN = es.Prepare(select=NAMES[USED])


def cells(genes=slice(None), rows=slice(None), form=sp.csr_matrix, names=NAMES):
    values = X[rows][:, genes]
    obs = pd.DataFrame(index=[f"c{i}" for i in range(120)[rows]])
    return anndata.AnnData(form(values), obs, pd.DataFrame(index=names[genes]))


def stored(adata, path="query.h5ad"):
    adata.write_h5ad(path)
    return path


def as_csv(adata, path="query.csv"):
    adata.to_df().to_csv(path, index=False)
    return path


def dense(adata):
    return anndata.AnnData(adata.X.toarray(), adata.obs, adata.var)


SUFFIXES = {stored: ".h5ad", as_csv: ".csv"}
forms = pytest.mark.parametrize(
    "form", [lambda it: it, dense, stored, as_csv, anndata.AnnData.to_df]
)


def assert_scores(pca, query, rows):
    expected = reference_pca(rows, pca.n_components_).transform(rows)
    np.testing.assert_allclose(pca.transform(query), expected, atol=1e-10)


@forms
def test_genes_may_come_in_another_order_and_with_others(form):
    pca = es.PCA(2).fit(cells(SOME))
    assert_scores(pca, form(cells(SHUFFLED)), X[:, SOME])
    assert pca.score(form(cells(SHUFFLED))) == pytest.approx(pca.score(X[:, SOME]))
    pca = es.PCA(2).fit(cells(rows=slice(50))).partial_fit(form(cells(SHUFFLED, slice(50, None))))
    assert_same_pca(pca, X)


@forms
def test_a_query_may_lack_the_genes_that_are_not_used_and_no_others(form):
    pca = es.PCA(2, prepare=CHOSEN).fit(cells())
    assert_scores(pca, form(cells(SOME)), X[:, USED])
    assert_scores(pca, es.open(form(cells()), columns=NAMES[USED]), X[:, USED])
    with pytest.raises(es.InputError, match=r"lacks 1 of the 3.*'g7'"):
        pca.transform(form(cells(SOME[:-1])))


@forms
def test_a_query_that_lacks_genes_of_the_total_is_refused(form):
    steps = es.Prepare(100, True, most_variable=3)
    pca = es.PCA(2, prepare=steps).fit(cells())
    there = [*pca.features_used_[::-1], np.setdiff1d(range(10), pca.features_used_)[0]]
    with pytest.raises(es.InputError, match="lacks 6 of the 10 columns that a row's total"):
        pca.transform(form(cells(there)))
    pca = es.PCA(2, prepare=steps).fit(es.open(cells(), columns=NAMES[there]))
    np.testing.assert_allclose(pca.transform(form(cells(there))), pca.transform(X[:, there]))


@pytest.mark.parametrize("form", [stored, dense])
@pytest.mark.parametrize(
    "steps",
    [
        es.Prepare(100, True, select=NAMES[USED]),
        es.Prepare("l2", select=NAMES[USED]),
        es.Prepare("median", True, select=NAMES[USED], most_variable=2, scale="std"),
    ],
)
def test_absent_genes_count_as_zeros_only_if_they_held_little_of_the_totals(form, steps):
    values = X * np.where(NAMES == "g0", 0.02, 1)
    sizes = values**2 if steps.normalize == "l2" else values
    whole = anndata.AnnData(sp.csr_matrix(values), var=pd.DataFrame(index=NAMES))
    es.PCA(2, prepare=steps).fit(form(whole)).save("model.npz")
    pca = es.load("model.npz")
    with pytest.warns(es.EigenstreamWarning, match=f"held {sizes[:, 0].sum() / sizes.sum():.2%}"):
        scores = pca.transform(whole[:, 1:].copy())
    np.testing.assert_allclose(scores, pca.transform(values * (NAMES != "g0")), atol=1e-12)
    with pytest.raises(es.InputError, match=f"held {sizes[:, 9].sum() / sizes.sum():.2%}"):
        pca.transform(whole[:, :9].copy())


def test_shared_steps_match_the_genes_so_that_models_merge():
    first = es.PCA(2, prepare=CHOSEN).fit(cells(rows=slice(50)))
    steps = es.PCA(prepare=es.Prepare(select=NAMES[USED], scale="std")).fit(cells()).prepare_
    parts = cells(SOME, slice(50)), cells(SHUFFLED, slice(50, None))
    ours, theirs = (es.PCA(2, prepare=steps).fit(part) for part in parts)
    expected = np.linalg.eigvalsh(np.corrcoef(X[:, USED].T))[:0:-1]
    np.testing.assert_allclose(ours.merge(theirs).explained_variance_, expected)
    assert_same_pca(first.partial_fit(cells(SOME, slice(50, None))), X[:, USED])


def test_files_and_batches_may_have_their_genes_in_any_order():
    parts = [cells(rows=slice(50)), cells(SHUFFLED, slice(50, None))]
    files = list(map(stored, parts, ["a.h5ad", "b.h5ad"]))
    for data in (files, iter(parts)):
        pca = es.PCA(2).fit(data)
        assert_same_pca(pca, X)
    assert_scores(pca, files, X)


@pytest.mark.parametrize("step", [1, -1])
def test_files_with_different_genes_are_read_on_the_columns_that_are_asked_for(step):
    parts = [cells(rows=slice(50)), cells(SOME, slice(50, None))]
    files = list(map(stored, parts, ["a.h5ad", "b.h5ad"]))[::step]
    rows = np.concatenate([X[:50, USED], X[50:, USED]][::step])
    for pca in (
        es.PCA(2).fit(es.open(files, columns=NAMES[USED])),
        es.PCA(2, prepare=CHOSEN).fit(files),
    ):
        assert_scores(pca, files, rows)
    for flag in ("--columns", "--select"):
        facts("pca", *files, flag, "g7,g2,g4", "--scores", "scores.csv", "--overwrite")
        scores = pd.read_csv("scores.csv", index_col="obs_names")
        np.testing.assert_allclose(scores, reference_pca(rows).transform(rows), atol=1e-10)


@forms
@pytest.mark.parametrize("joined", [iter, lambda parts: [es.open(part) for part in parts]])
def test_the_first_file_or_batch_says_what_the_columns_are(form, joined):
    few, every = cells(SOME, slice(50)), cells(SHUFFLED, slice(50, None))
    parts = [form(few, "a" + SUFFIXES[form]) if form in SUFFIXES else form(few), form(every)]
    with pytest.warns(es.EigenstreamWarning, match="left out 'g6', 'g3', 'g5', 'g8', 'g1' .not in"):
        assert_same_pca(es.PCA().fit(joined(parts)), X[:, SOME])
    with pytest.raises(es.InputError, match=r"lacks 5 of the 10 columns.*--columns"):
        es.PCA().fit(joined(parts[::-1]))


@forms
def test_letter_case_does_not_matter_unless_it_tells_two_columns_apart(form):
    pca = es.PCA(2).fit(cells(SOME))
    assert_scores(pca, form(cells(SHUFFLED, names=np.char.upper(NAMES))), X[:, SOME])
    pca = es.PCA(2).fit(cells(SOME, names=np.where(NAMES == "g9", "G4", NAMES)))
    with pytest.raises(es.InputError, match="lacks 1 of the 5 columns that are used: 'G4'"):
        pca.transform(form(cells()))


@forms
def test_absent_columns_can_be_read_as_gaps(form):
    columns = Columns.of(es.open(cells()), np.array(USED)).with_absent_as_gaps()
    expected = np.where(np.isin(range(10), SOME[:-1]), X, np.nan)
    np.testing.assert_array_equal(
        rows_of(matched(es.open(form(cells(SOME[:-1]))).current(), columns)), expected
    )


FIRST, REST = cells(rows=slice(50)).to_df(), cells(SHUFFLED, slice(50, None)).to_df()


def test_moments_in_another_order_add_subtract_and_compare():
    y = np.arange(120) % 3
    first, rest = (es.accumulate(*it, per_class=True) for it in ((FIRST, y[:50]), (REST, y[50:])))
    both = first + rest
    np.testing.assert_allclose(both.covariance, np.cov(X.T), atol=1e-12)
    np.testing.assert_allclose(both.class_scatter(1), 39 * np.cov(X[1::3].T), atol=1e-10)
    np.testing.assert_allclose((both - rest).covariance, np.cov(X[:50].T), atol=1e-12)
    drift = es.compare(es.accumulate(REST[NAMES]), rest)
    assert drift.frechet_distance == pytest.approx(0, abs=1e-9)
    with pytest.raises(es.InputError, match="one has 10 columns and the other 9"):
        first + es.accumulate(REST.iloc[:, 1:], y[50:])


@pytest.mark.parametrize("solver", ["covariance", "sketch"])
def test_models_in_another_order_merge(solver):
    first, rest = (es.PCA(2, solver=solver).fit(part) for part in (FIRST, REST))
    both = first.merge(rest)
    assert both.feature_names_in_.tolist() == NAMES.tolist()
    assert_scores(both, cells(), X)


@pytest.mark.filterwarnings("ignore:.*missing in every row")
def test_steps_and_empty_columns_follow_their_names_in_a_merge():
    weights = pd.Series(np.arange(1.0, 11), NAMES)
    steps = es.Prepare(select=weights > 2, feature_weights=weights)
    first, rest = (es.PCA(prepare=steps).fit(it.assign(g5=np.nan)) for it in (FIRST, REST))
    used = [2, 3, 4, 6, 7, 8, 9]
    assert_same_pca(first.merge(rest), (X * weights.to_numpy())[:, used])
    first, rest = (es.PCA(prepare=CHOSEN).fit(it) for it in (FIRST, REST[NAMES[SOME]]))
    assert_same_pca(first.merge(rest), X[:, USED])


@pytest.mark.parametrize(
    "steps",
    [es.Prepare(select=[0, 1, 2]), es.Prepare(feature_weights=np.arange(1, 11))],
)
def test_steps_that_go_by_position_do_not_merge_across_orders(steps):
    first, rest = (es.PCA(prepare=steps).fit(part) for part in (FIRST, REST))
    with pytest.raises(es.InputError, match="cannot be merged"):
        first.merge(rest)


def test_both_sides_of_a_pair_are_matched_in_a_merge():
    x, y = NAMES[:6], NAMES[6:]
    both = es.CCA().fit(FIRST[x], FIRST[y]).merge(es.CCA().fit(REST[x[::-1]], REST[y[::-1]]))
    np.testing.assert_allclose(both.correlations_, es.CCA().fit(X[:, :6], X[:, 6:]).correlations_)
    both = es.TICA(2).fit(FIRST).merge(es.TICA(2).fit(REST))
    np.testing.assert_allclose(both.eigenvalues_, es.TICA(2).fit([X[:50], X[50:]]).eigenvalues_)


def test_a_cluster_reads_matched_columns(client):
    pca = es.PCA(2, prepare=CHOSEN).fit(
        [stored(cells(rows=slice(50)), "a.h5ad"), stored(cells(SOME, slice(50, None)))]
    )
    assert_scores(pca, ["a.h5ad", "query.h5ad"], X[:, USED])


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_a_name_that_repeats_is_matched_only_if_it_is_not_used():
    names = np.where(NAMES == "g1", "g0", NAMES)
    shuffled = cells(SHUFFLED, names=names)
    assert_scores(es.PCA(2, prepare=CHOSEN).fit(cells(names=names)), shuffled, X[:, USED])
    pca = es.PCA(2).fit(cells(names=names))
    assert_scores(pca, cells(names=names), X)
    with pytest.raises(es.InputError, match="several are named 'g0'"):
        pca.transform(shuffled)


def test_the_numbers_that_anndata_gives_to_unnamed_genes_are_not_names():
    with pytest.raises(es.InputError, match="10 features, but PCA is expecting 6"):
        es.PCA(2).fit(anndata.AnnData(X[:, :6])).transform(anndata.AnnData(X))

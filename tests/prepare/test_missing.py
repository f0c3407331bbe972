import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.impute import SimpleImputer

import eigenstream as es
from eigenstream.blocks import Block
from eigenstream.prepare.nan_means import NanMeansReduction
from tests.support.commands import command, facts, refusal
from tests.support.reference import (
    assert_same_lda,
    assert_same_pca,
    blobs,
    reference_lda,
    reference_pca,
)

X, Y = blobs(300, 6)
X[np.abs(X) < 1] = 0
GAPPY = X.copy()
GAPPY[[0, 17, 17, 150, 299], [2, 1, 4, 2, 5]] = np.nan
WHOLE = ~np.isnan(GAPPY).any(axis=1)


def masked(X):
    return np.ma.masked_equal(np.nan_to_num(X, nan=-9999), -9999)


def in_small_files(X):
    for i, part in enumerate(np.split(X, [1, 100, 299])):
        np.save(f"part{i}.npy", part)
    return "part*.npy"


def with_land(X):
    """Return X with columns 0 and 4 added, which are missing in every row."""
    return np.insert(X, [0, 3], np.nan, axis=1)


@pytest.fixture(params=[np.array, masked, sp.csr_array, in_small_files])
def form(request):
    return request.param


def test_a_gap_is_refused_by_default(form):
    rows = form(GAPPY[:17])
    with pytest.raises(es.InputError, match=r"row 0, column 2 is (NaN|masked).*missing=\"drop\""):
        es.PCA().fit(rows)
    with pytest.raises(es.InputError, match=r"row 0, column 2 is (NaN|masked)"):
        np.asarray(es.PCA().fit(X).transform(rows))


def test_dropped_rows_are_counted_and_keep_their_place_in_results(form):
    with pytest.warns(es.EigenstreamWarning, match="4 of 300 rows have gaps"):
        es.LDA(missing="drop").fit(form(GAPPY), Y).save("lda.npz")
        pca = es.PCA(3, missing="drop").fit(form(GAPPY))
    assert_same_pca(pca, X[WHOLE])
    expected = reference_pca(X[WHOLE], 3).transform(X)
    expected[~WHOLE] = np.nan
    np.testing.assert_allclose(np.asarray(pca.transform(form(GAPPY))), expected, atol=1e-11)
    lda = es.load("lda.npz")
    predicted = lda.predict(form(GAPPY))
    predicted = predicted.compute() if form is in_small_files else predicted
    np.testing.assert_array_equal(predicted.mask, ~WHOLE)
    expected = reference_lda(X[WHOLE], Y[WHOLE]).predict(X[WHOLE])
    np.testing.assert_array_equal(predicted.compressed(), expected)
    assert np.isnan(np.asarray(lda.predict_proba(form(GAPPY)))[~WHOLE]).all()


def test_a_missing_label_drops_its_row_and_is_never_filled():
    labels = np.where(np.arange(300) == 8, np.nan, Y)
    kept = WHOLE & ~np.isnan(labels)
    with pytest.warns(es.EigenstreamWarning, match="5 of 300 rows"):
        assert_same_lda(es.LDA(missing="drop").fit(GAPPY, labels), X[kept], labels[kept])
    with pytest.raises(es.InputError, match="row 8 has no label"):
        es.LDA(missing="mean").fit(GAPPY, labels)


def test_gaps_are_filled_with_the_means_of_the_fit(form):
    imputer = SimpleImputer().fit(GAPPY)
    es.PCA(3, missing="mean").fit(form(GAPPY)).save("pca.npz")
    pca, filled = es.load("pca.npz"), imputer.transform(GAPPY)
    assert_same_pca(pca, filled)
    later = np.where(np.eye(300, 6, dtype=bool), np.nan, X + 1)
    expected = reference_pca(filled, 3).transform(imputer.transform(later))
    np.testing.assert_allclose(np.asarray(pca.transform(form(later))), expected, atol=1e-11)


def test_the_mean_is_weighted_and_is_filled_in_before_the_other_steps(form):
    times, prepare = np.arange(300) % 3, es.Prepare("l2", select=[2, 0, 5])
    pca = es.PCA(2, missing="mean", prepare=prepare).fit(form(GAPPY), sample_weight=times)
    filled = SimpleImputer().fit_transform(np.repeat(GAPPY, times, axis=0))
    lengths = np.linalg.norm(filled, axis=1, keepdims=True)
    assert_same_pca(pca, (filled / np.where(lengths, lengths, 1))[:, [2, 0, 5]])


@given(st.lists(st.integers(1, 299), unique=True, max_size=4), st.booleans())
def test_the_census_of_any_split_has_the_means_of_the_values(cuts, sparse):
    rows, accumulator = np.c_[with_land(GAPPY), GAPPY[:, 2] + 1e12], NanMeansReduction().start(9, 0)
    for part in np.split(rows, sorted(cuts)):
        accumulator.add(Block(sp.csr_array(part) if sparse else part))
    census = accumulator.finish()
    assert census.empty().tolist() == [0, 4]
    expected = [*np.nanmean(GAPPY, axis=0), 1e12 + np.nanmean(rows[:, 8] - 1e12)]
    np.testing.assert_allclose(np.delete(census.means(), [0, 4]), expected, rtol=2e-16, atol=1e-13)


def test_partial_fit_after_a_fit_uses_the_means_of_the_fit(form):
    pca = es.PCA(3, missing="mean").fit(GAPPY[:150]).partial_fit(form(GAPPY + 1))
    imputer = SimpleImputer().fit(GAPPY[:150])
    assert_same_pca(pca, imputer.transform(np.r_[GAPPY[:150], GAPPY + 1]))


def test_the_mean_is_refused_where_there_is_no_second_pass():
    pca = es.PCA(missing="mean")
    with pytest.raises(es.InputError, match=r"two passes.*partial_fit"):
        pca.partial_fit(GAPPY)
    with pytest.raises(es.InputError, match=r"two passes.*iterator"):
        pca.fit(iter([GAPPY]))
    with pytest.raises(es.InputError, match="two passes"):
        pca.fit(GAPPY).merge(es.PCA(missing="mean").fit(GAPPY))


@pytest.mark.parametrize("missing", ["error", "drop", "mean"])
def test_columns_missing_in_every_row_are_left_out(form, missing):
    rows = X if missing == "error" else GAPPY
    with pytest.warns(es.EigenstreamWarning) as said:
        es.PCA(3, missing=missing).fit(form(with_land(rows))).save("pca.npz")
    assert "2 of 8 columns are missing in every row" in str(said[0].message)
    pca = es.load("pca.npz")
    assert_same_pca(pca, X[WHOLE] if missing == "drop" else SimpleImputer().fit_transform(rows))
    assert (pca.n_features_in_, pca.features_used_.tolist()) == (8, [1, 2, 3, 5, 6, 7])
    restored = np.asarray(pca.inverse_transform(pca.transform(form(with_land(X)))))
    np.testing.assert_array_equal(np.isnan(restored), np.isnan(with_land(X)))


def test_empty_columns_combine_with_the_steps(form):
    prepare = es.Prepare("l2", select=[7, 4, 1, 2], feature_weights=np.arange(8))
    with pytest.warns(es.EigenstreamWarning, match="missing in every row"):
        pca = es.PCA(2, prepare=prepare).fit(form(with_land(X + 0.5)))
    unit = (X + 0.5) / np.linalg.norm(X + 0.5, axis=1, keepdims=True)
    assert_same_pca(pca, unit[:, [5, 0, 1]] * [7, 1, 2])


def test_a_gap_in_a_column_that_is_not_selected_does_not_count(form):
    assert_same_pca(es.PCA(2, prepare=es.Prepare(select=[0, 3])).fit(form(GAPPY)), X[:, [0, 3]])


@pytest.mark.parametrize("batched", [False, True])
def test_a_column_whose_values_start_late_is_not_empty(batched):
    rows = with_land(X)
    rows[:100, 2] = np.nan

    def given():
        return iter(np.split(rows, 3)) if batched else in_small_files(rows)

    with pytest.raises(es.InputError, match="row 0, column 2 is NaN"):
        es.PCA().fit(given())
    with pytest.warns(es.EigenstreamWarning) as said:
        pca = es.PCA(3, missing="drop").fit(given())
    assert "100 of 300 rows" in str(said[-1].message)
    assert_same_pca(pca, X[100:])


def test_partial_fit_keeps_the_empty_columns_of_the_model():
    rows = with_land(X)
    with pytest.warns(es.EigenstreamWarning, match="missing in every row"):
        pca = es.PCA(3).fit(rows[:100])
    pca.partial_fit(sp.csr_array(rows[100:200]))
    with pytest.warns(es.EigenstreamWarning, match="has values in columns that were missing"):
        pca.partial_fit(np.nan_to_num(rows[200:]))
    assert_same_pca(pca, X)
    with pytest.raises(es.InputError, match="missing in every row"):
        pca.merge(es.PCA(3).fit(np.nan_to_num(rows)))


@pytest.mark.filterwarnings("ignore::eigenstream.EigenstreamWarning")
@pytest.mark.parametrize("missing", ["drop", "mean"])
def test_infinity_is_never_a_gap_and_nothing_is_fitted_to_gaps_alone(form, missing):
    rows = GAPPY.copy()
    rows[0, 3] = rows[200, 3] = np.inf
    rows = np.ma.masked_array(rows, np.isnan(rows)) if form is masked else form(rows)
    with pytest.raises(es.InputError, match="column 3 is infinite"):
        es.PCA(missing=missing).fit(rows)
    with pytest.raises(es.InputError, match=r"no rows|0 sample"):
        es.PCA(missing=missing).fit(form(X * np.nan))


def test_masked_whole_numbers_keep_their_precision():
    values = 2**30 + (X * 10).astype(np.int32)
    with pytest.warns(es.EigenstreamWarning, match="4 of 300 rows"):
        pca = es.PCA(3, missing="drop").fit(np.ma.masked_array(values, np.isnan(GAPPY)))
    np.testing.assert_allclose(
        pca.explained_variance_, reference_pca(values[WHOLE] - 2**30, 3).explained_variance_
    )


def test_the_command_line_drops_fills_and_refuses():
    np.savez("data.npz", X=GAPPY, y=Y)
    assert "is NaN. Pass" in refusal("pca", "data.npz")
    outcome = command("lda", "data.npz", "--labels", "y", "--missing", "drop", "--scores", "s.npy")
    assert "4 of 300 rows have gaps" in outcome.err
    np.testing.assert_array_equal(np.isnan(np.load("s.npy")).any(axis=1), ~WHOLE)
    found = facts("pca", "data.npz", "--missing", "mean", "-o", "pca.npz")
    expected = reference_pca(SimpleImputer().fit_transform(GAPPY))
    np.testing.assert_allclose(found["explained_variance"], expected.explained_variance_)
    np.save("more.npy", GAPPY + 1)
    assert facts("update", "pca.npz", "more.npy")["n_samples_seen"] == 600

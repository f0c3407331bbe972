"""Steps that would repeat or undo one another are refused, and the remedy works."""

import anndata
import numpy as np
import pytest
import scipy.sparse

import eigenstream as es
from tests.support.cells import counts
from tests.support.commands import facts, refusal
from tests.support.reference import assert_same_pca

X, Y = counts(120, 12).toarray().astype(np.float64), np.arange(120) % 3
LOG1P = es.Prepare(log1p=True)


def marked(values, path=None):
    """Return an AnnData that says that it is logged, or its path."""
    data = anndata.AnnData(values, layers={"counts": X}, uns={"log1p": {"base": 2}})
    if path:
        data.write_h5ad(path)
    return path or data


@pytest.mark.parametrize("path", [None, "logged.h5ad"])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])
def test_logarithms_are_refused_by_every_call_and_counts_by_none(form, path):
    logged, raw = marked(form(np.log1p(X)), path), marked(form(X), path and "raw.h5ad")
    pca, lda = es.PCA(2, prepare=LOG1P).fit(raw), es.LDA(prepare=LOG1P).fit(raw, Y)
    tica = es.TICA(prepare=LOG1P).fit(raw)
    calls = [
        *(pca.fit, pca.partial_fit, pca.transform, pca.score, lda.predict),
        *(tica.fit, tica.partial_fit, tica.transform, es.PCA(prepare=LOG1P).partial_fit),
        lambda rows: lda.score(rows, Y),
        lambda rows: list(pca.transform(iter([rows]))),
        lambda rows: es.accumulate(rows, prepare=LOG1P),
    ]
    for call in calls:
        with pytest.raises(es.InputError, match="already logarithms"):
            call(logged)
    assert_same_pca(pca, np.log1p(X))
    np.testing.assert_allclose(pca.transform(raw), pca.transform(X), atol=1e-12)


def test_a_logged_file_is_found_among_raw_ones_and_past_rows_of_zeros():
    late = np.log1p(X) * (np.arange(120) > 100)[:, None]
    files = [marked(X, "a.h5ad"), marked(late, "b.h5ad")]
    with pytest.raises(es.InputError, match=r"^b\.h5ad.*already logarithms"):
        es.PCA(2, prepare=LOG1P).fit(files)


def test_counts_with_gaps_are_still_counts():
    gappy = X.copy()
    gappy[3, 4] = np.nan
    expected = es.PCA(2, prepare=LOG1P, missing="mean").fit(gappy)
    model = es.PCA(2, prepare=LOG1P, missing="mean").fit(marked(gappy))
    np.testing.assert_allclose(model.components_, expected.components_, atol=1e-12)


def test_the_remedies_for_logarithms_work_on_the_command_line():
    path = marked(np.log1p(X), "cells.h5ad")
    assert "cells.h5ad/layers/counts" in refusal("pca", path, "--log1p")
    for arguments in ([path], [f"{path}/layers/counts", "--log1p"]):
        facts("pca", *arguments, "-k", 2, "-o", f"{len(arguments)}.npz")
        assert_same_pca(es.load(f"{len(arguments)}.npz"), np.log1p(X))


def test_counts_are_not_ranked_as_if_they_were_logarithms():
    ranking = {"most_variable": 5, "variability": "dispersion"}
    with pytest.raises(es.InputError, match=r"whole numbers.*log1p=True"):
        es.PCA(2, prepare=es.Prepare(**ranking)).fit(X)
    ours = es.PCA(2, prepare=es.Prepare(log1p=True, **ranking)).fit(X)
    logged = es.PCA(2, prepare=es.Prepare(**ranking)).fit(np.log1p(X))
    np.testing.assert_array_equal(ours.features_used_, logged.features_used_)


def test_standardize_that_would_cancel_the_weights_is_refused():
    weights = np.arange(1.0, 13)
    steps, scaled = es.Prepare(feature_weights=weights), X / X.std(axis=0, ddof=1)
    model = es.PCA(2, standardize=True, prepare=steps)
    for call in (model.fit, model.partial_fit):
        with pytest.raises(es.InputError, match=r'cancel them.*scale="std"'):
            call(X)
    remedy = es.PCA(2, prepare=es.Prepare(feature_weights=weights, scale="std")).fit(X)
    assert_same_pca(remedy, (scaled - scaled.mean(axis=0)) * weights)
    mask = es.PCA(2, standardize=True, prepare=es.Prepare(feature_weights=weights % 2)).fit(X)
    expected = np.linalg.eigvalsh(np.corrcoef(X[:, ::2].T))[:-3:-1]
    np.testing.assert_allclose(mask.explained_variance_, expected)

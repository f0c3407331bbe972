import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import eigenstream as es
from tests.support.reference import blobs


@pytest.mark.filterwarnings("ignore::eigenstream.EigenstreamWarning")
@parametrize_with_checks([es.PCA(), es.LDA()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_grid_search_scores_as_scikit_learns_own_models_do():
    X, y = blobs(classes=5)
    grid = {"pca__n_components": [1, 3, 5]}
    ours = GridSearchCV(make_pipeline(es.PCA(), es.LDA()), grid, cv=3).fit(X, y)
    theirs = GridSearchCV(make_pipeline(PCA(), LinearDiscriminantAnalysis()), grid, cv=3).fit(X, y)
    np.testing.assert_allclose(*(it.cv_results_["mean_test_score"] for it in (ours, theirs)))


def test_a_pipeline_stays_out_of_core():
    X, y = blobs()
    np.save("X.npy", X)
    np.save("y.npy", y)
    pipeline = make_pipeline(es.PCA(4), es.LDA()).fit("X.npy", "y.npy")
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        predicted = pipeline.predict("X.npy")
    assert isinstance(predicted, da.Array)
    expected = make_pipeline(PCA(4), LinearDiscriminantAnalysis()).fit(X, y)
    np.testing.assert_array_equal(predicted.compute(), expected.predict(X))
    assert pipeline.score("X.npy", "y.npy") == expected.score(X, y)


def test_set_output_gives_named_frames():
    X, y = blobs()
    frame = pd.DataFrame(X, columns=list("abcdef"), index=np.arange(600) + 7)
    scores = es.LDA().set_output(transform="pandas").fit_transform(frame, y)
    assert scores.columns.tolist() == ["lda0", "lda1"]
    assert scores.index.equals(frame.index)
    np.testing.assert_allclose(scores, es.LDA().fit_transform(X, y), atol=1e-12)


def test_labels_in_the_same_table_do_not_leak_into_any_step():
    X, y = blobs()
    pd.DataFrame(X, columns=list("abcdef")).assign(label=y).to_parquet("table.parquet")
    for model in (es.LDA(), make_pipeline(es.PCA(6), es.LDA())):
        model.fit("table.parquet", "table.parquet/label")
        assert model.feature_names_in_.tolist() == list("abcdef")
        expected = LinearDiscriminantAnalysis().fit(X, y).score(X, y)
        assert model.score("table.parquet", "table.parquet/label") == expected


def test_a_notebook_can_show_a_model_that_is_not_yet_solvable():
    assert "shrinkage" in es.LDA().partial_fit([[1.0, 2.0]], [0])._repr_html_()

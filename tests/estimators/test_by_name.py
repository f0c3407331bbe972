"""What has names is matched by them, and an order that could mean two things is refused."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from sklearn import config_context

import eigenstream as es
from tests.support.commands import command, facts, refusal
from tests.support.reference import blobs, normal

X = blobs(300)[0]
LABELS = np.array([1, 2, 10])[np.arange(300) % 3]
PRIORS = {1: 0.8, 2: 0.15, 10: 0.05}


@pytest.mark.parametrize("kind", [es.LDA, es.QDA])
@pytest.mark.parametrize("labels", [LABELS, LABELS.astype(str)], ids=["numbers", "text"])
def test_priors_are_matched_by_name(kind, labels):
    for priors in (PRIORS, pd.Series(PRIORS)[[10, 1, 2]], {str(k): v for k, v in PRIORS.items()}):
        kind(priors=priors).fit(X, labels).save("model.npz", overwrite=True)
        model = es.load("model.npz").partial_fit(X, labels)
        assert dict(zip(map(int, model.classes_), model.priors_, strict=True)) == PRIORS
    with pytest.raises(es.InputError, match=r"no probability for the class '?10"):
        kind(priors={1: 0.8, 2: 0.1, 3: 0.1}).fit(X, labels)


def test_a_list_of_priors_for_numbers_that_sort_as_text_is_refused():
    pd.DataFrame(X).add_prefix("x").assign(y=LABELS).to_csv("t.csv", index=False)
    line = ("lda", "t.csv", "--labels", "y", "--priors")
    assert "--priors 1=0.5" in refusal(*line, "0.8,0.15,0.05")
    found = facts(*line, "1=0.8,2=0.15,10=0.05")
    assert dict(zip(map(int, found["classes"]), found["priors"], strict=True)) == PRIORS


def test_scores_are_restored_by_the_names_of_their_components():
    field = xr.DataArray(X, dims=("time", "place"))
    model = es.PCA(3).fit(field)
    scores = model.transform(field)
    shuffled = scores.isel(component=[2, 0, 1])
    assert_allclose(model.inverse_transform(shuffled), model.inverse_transform(scores))


@pytest.mark.parametrize("whiten", [False, True])
def test_distances_do_not_depend_on_the_order_of_the_components(whiten):
    model = es.PCA(3, whiten=whiten).fit(X)
    before, scores = model.mahalanobis(X), model.transform(X)
    model.components_ = model.components_[::-1]
    assert_allclose(model.mahalanobis(X), before)
    assert_allclose(model.transform(X), scores[:, ::-1], atol=1e-12)
    assert_allclose(model.explained_variance_, np.linalg.eigvalsh(np.cov(X.T))[-3:])


def test_a_frame_of_scores_is_never_loaded_past_the_budget():
    np.save("big.npy", normal(400_000, 4))
    model = es.PCA(4).fit("big.npy")
    with config_context(transform_output="pandas"):
        assert model.transform(es.open("big.npy", rows=slice(9))).shape == (9, 4)
        with es.options(memory="20MB"), pytest.raises(es.InputError, match=r"12.8 MB.*es\.write"):
            model.transform("big.npy")
        with pytest.raises(es.InputError, match="iterator"):
            model.transform(iter([normal(3, 4)]))
        assert model.set_output(transform="default").transform("big.npy").dask


def test_the_flags_of_kernels_have_that_heading():
    assert "Kernels" in command("embed", "--help").out

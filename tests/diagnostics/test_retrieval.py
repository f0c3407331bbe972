"""Recall against k, compared with a search by brute force."""

import json
from pathlib import Path

import numpy as np
import pytest
import zarr
from scipy.spatial.distance import cdist

import eigenstream as es
from tests.support.commands import command
from tests.support.reference import normal

# Like embeddings: a decaying spectrum about a mean that is not small, and rows of unequal length.
X = (normal(450, 24) * np.geomspace(1, 0.05, 24) + 0.4) * np.linspace(0.7, 1.3, 450)[:, None]


def nearest(rows, metric):
    distances = -rows @ rows.T if metric == "inner_product" else cdist(rows, rows, metric)
    np.fill_diagonal(distances, np.inf)
    return np.argsort(distances, axis=1)[:, :10]


def recall(k, metric, center):
    centred = X - X.mean(axis=0) * center
    scores = centred @ np.linalg.svd(centred, full_matrices=False)[2][:k].T
    pairs = zip(nearest(X, metric), nearest(scores, metric), strict=True)
    return np.mean([len({*true} & {*found}) for true, found in pairs]) / 10


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
def test_recall_is_that_of_a_search_by_brute_force(metric, center):
    zarr.create_array("X.zarr", data=X, chunks=(100, 24))
    with es.options(workers=2):
        found = es.diagnose("X.zarr", metric=metric, recall=0.9, center=center)
    assert list(found.recall_at_10) == [*range(1, 17), 18, 20, 22, 24]
    for k in (3, 11, 24):
        assert found.recall_at_10[k] == pytest.approx(recall(k, metric, center), abs=1e-12)
    enough = [k for k, share in found.recall_at_10.items() if share >= 0.9]
    assert found.recommended_components == min(enough, default=24)
    hurts = center and metric != "euclidean"
    kinds = {caution.kind for caution in found.cautions}
    assert ("centring_hurts" in kinds, "recall_not_reached" in kinds) == (hurts, hurts)
    assert found.worth_reducing != hurts


def test_centring_is_said_to_hurt_without_a_search_of_all_the_rows():
    found = es.diagnose(X, metric="inner_product")
    assert found.recall_at_10 is None and "center=False" in str(found)
    assert found.neighbours_kept == pytest.approx(
        recall(found.recommended_components, "inner_product", True)
    )


def test_recall_is_measured_against_all_the_rows():
    rows = normal(5000, 16) * np.geomspace(1, 0.1, 16)
    small, large = (es.diagnose(part, recall=0.9).recall_at_10[6] for part in (rows[:800], rows))
    assert large < small - 0.05


def test_the_uncentred_spectrum_is_that_of_the_rows_as_they_are():
    expected = np.linalg.svd(X, compute_uv=False) ** 2 / (len(X) - 1)
    np.testing.assert_allclose(es.diagnose(X, center=False).explained_variance, expected)


def test_the_command_and_the_page_give_the_curve():
    np.save("X.npy", X)
    flags = ["--metric", "cosine", "--recall", "0.8", "--no-center", "--json", "-o", "page.html"]
    facts = json.loads(command("report", "X.npy", *flags).out)
    assert facts["recall_at_10"]["8"] == pytest.approx(recall(8, "cosine", False))
    assert "Recall against k" in Path("page.html").read_text()


@pytest.mark.parametrize(
    "wrong", [{"metric": "l2"}, {"recall": 95}, {"priors": "equal"}, {"center": "no"}]
)
def test_an_argument_out_of_range_is_refused(wrong):
    with pytest.raises(es.InputError, match=next(iter(wrong))):
        es.diagnose(X, **wrong)

"""A web address with a query, which is no part of the file's name."""

from pathlib import Path

import h5py
import pytest

import eigenstream as es
from tests.support.commands import command, refusal
from tests.support.reference import assert_same_pca, blobs
from tests.support.stores import website  # noqa: F401
from tests.support.tables import frame_of

# ruff: noqa: F811

X, y = blobs(n=60, d=3)
QUERY = "?scope=a/b.npy&sig=hush/hush%3D&v=1"


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz"])
def test_a_table_is_read_and_its_signature_is_never_shown(website, name):
    frame_of(X, kind=y).to_csv(name, index=False)
    url = f"{website.url}/{name}{QUERY}"
    outcome = command("lda", url, "--labels", "kind", "--scores", "s.csv", "-o", "m.npz")
    assert es.load("m.npz").n_samples_seen_ == 60
    assert website.count("sig=hush") == len(website.requests)
    said = outcome.out + outcome.err + command("info", url).out + command("info", "m.npz").out
    said += refusal("lda", url, "--labels", "other") + refusal("pca", url.replace(name, "no.csv"))
    assert "hush" not in said
    assert b"hush" not in Path("m.npz").read_bytes()


def test_a_name_inside_a_file_comes_before_the_query_or_after_it(website):
    with h5py.File("t.h5", "w") as file:
        file["X"], file["other"] = X, X[:5]
    assert_same_pca(es.PCA().fit(f"{website.url}/t.h5/X{QUERY}"), X)
    website.fail("v=1/X", "403 Forbidden")
    assert_same_pca(es.PCA().fit(f"{website.url}/t.h5{QUERY}/X"), X)

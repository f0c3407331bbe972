"""Rows with gaps on a cluster, in the budget, and from an earlier release's checkpoint."""

import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose

import eigenstream as es
from eigenstream.blocks import Block
from eigenstream.engine.reader import BlockReader
from eigenstream.migration import OldPasses
from eigenstream.moments.accumulator import SumsReduction
from eigenstream.prepare.preprocessor import Preprocessor
from tests.support.gaps import hidden, low_rank
from tests.support.memory import peak_above

X = hidden(low_rank(900, 8, 2, noise=0.3), 0.2)


@pytest.mark.slow
def test_a_cluster_gives_what_one_process_does(request):
    zarr.create_array("X.zarr", data=X, chunks=(300, 8), fill_value=1.0)
    alone = es.PCA(2, missing="em").fit(X)
    expected = alone.transform(X), alone.impute(X)
    request.getfixturevalue("client")
    moments = es.accumulate("X.zarr", missing="pairwise")
    assert_allclose(moments.covariance, pd.DataFrame(X).cov(), rtol=1e-12)
    pca = es.PCA(2, missing="em").fit("X.zarr")
    assert_allclose(pca.transform("X.zarr").compute(), expected[0], atol=1e-9)
    assert_allclose(pca.impute("X.zarr").compute(), expected[1], atol=1e-9)


@pytest.mark.slow
def test_fits_and_filling_keep_to_the_budget():
    rows = hidden(low_rank(60, 40_000, 2, noise=1), 0.2).astype(np.float32)
    np.save("wide.npy", rows)
    np.save("tall.npy", rows.reshape(-1, 500))
    warm_up = """
        few = np.load("tall.npy", mmap_mode="r")[:200, :9].copy()
        np.save("few.npy", few)
        es.write(es.PCA(2, missing="em").fit("few.npy").impute("few.npy"), "warm.npy")
    """
    work = """
        with es.options(memory="120MB"):
            es.PCA(2, missing="pairwise").fit("tall.npy")
            es.write(es.PCA(2, missing="em").fit("wide.npy").impute("wide.npy"), "filled.npy")
    """
    assert peak_above(warm_up, work) < 120e6


@pytest.mark.parametrize(("missing", "taken"), [("mean", False), ("drop", True)])
def test_old_sums_of_rows_that_were_filled_before_their_regression_are_not_used(missing, taken):
    accumulator = SumsReduction().start(8, 0)
    accumulator.add(Block(np.nan_to_num(X)))
    settings = {"prepare": es.Prepare(regress_out="batch"), "missing": missing}
    old = OldPasses([{"summary": accumulator.finish()}], {"settings": settings})
    assert (old.take(SumsReduction(), BlockReader(Preprocessor((8,)))) is not None) == taken

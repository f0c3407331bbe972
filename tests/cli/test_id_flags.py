import numpy as np
import pandas as pd

import eigenstream as es
from tests.support.commands import facts, refusal
from tests.support.reference import assert_same_pca, blobs
from tests.support.tables import frame_of

X, y = blobs(n=90, d=3)


def test_named_ids_are_left_out_of_the_fit_and_written_with_the_scores():
    frame_of(X, ring=np.arange(90) * 7).to_csv("t.csv", index=False)
    facts("pca", "t.csv", "--ids", "ring", "-o", "m.npz", "--scores", "s.csv", "--strict")
    assert_same_pca(es.load("m.npz"), X)
    assert pd.read_csv("s.csv")["ring"].tolist() == list(range(0, 630, 7))


def test_no_ids_pairs_rows_by_position():
    frame_of(X, id=range(90)).to_csv("x.csv", index=False)
    frame_of(X**2, id=range(5, 95)).to_csv("y.csv", index=False)
    assert "--ids none" in refusal("cca", "x.csv", "--y", "y.csv")
    for flag in ("--ids", "--y-ids"):
        facts("cca", "x.csv", "--y", "y.csv", flag, "none", "-o", "m.npz", "--overwrite")
        expected = es.CCA().fit(X, X**2).correlations_
        np.testing.assert_allclose(es.load("m.npz").correlations_, expected)

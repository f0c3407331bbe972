"""What all five landmark models promise alike."""

import re
from unittest.mock import Mock

import dask.array
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

import eigenstream as es
from eigenstream.methods.nystrom import NystromMap
from eigenstream.moments.accumulator import SumsAccumulator
from eigenstream.moments.sample import SampleAccumulator
from tests.support.reference import normal

KINDS = [es.KernelPCA, es.KernelLDA, es.Isomap, es.LocallyLinearEmbedding, es.LaplacianEigenmaps]
X, Y = normal(1500, 12) * np.linspace(2, 0.2, 12), np.arange(1500) % 3
X[:, :2] += Y[:, None]


@pytest.fixture(params=KINDS)
def make(request):
    return lambda **params: request.param(2, **{"n_landmarks": 50} | params)


@pytest.mark.filterwarnings("ignore::eigenstream.EigenstreamWarning")
@parametrize_with_checks([kind() for kind in KINDS])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_every_source_gives_the_same_model(make):
    expected = make().fit(X, Y).transform(X)
    zarr.create_array("x.zarr", data=X, chunks=(400, 5))
    with h5py.File("x.h5", "w") as file:
        file["X"] = X
    lazy = dask.array.from_array(X, chunks=(333, 12))
    for source in ("x.zarr", "x.h5", lazy, pd.DataFrame(X), scipy.sparse.csr_array(X)):
        np.testing.assert_allclose(make().fit_transform(source, Y), expected, atol=1e-9)


def test_a_cluster_gives_the_same_model(make, client):
    zarr.create_array("x.zarr", data=X, chunks=(200, 12))
    scores = make().fit_transform("x.zarr", Y).compute()
    np.testing.assert_allclose(scores, make().fit_transform(X, Y), atol=1e-9)


@pytest.mark.parametrize("random_state", [None, 7, np.random.RandomState(0)])
def test_a_saved_model_gives_the_same_scores(make, random_state):
    model = make(random_state=random_state, prepare=es.Prepare(select=range(8))).fit(X, Y)
    model.save("model.npz")
    loaded = es.load("model.npz")
    assert (type(loaded), loaded.n_samples_seen_) == (type(model), 1500)
    assert model.random_state is random_state
    np.testing.assert_array_equal(loaded.transform(X), model.transform(X))


def test_wide_sparse_landmarks_stay_sparse_in_a_model_file(make):
    wide = scipy.sparse.hstack([scipy.sparse.csr_array(X), scipy.sparse.eye_array(1500, 5000)])
    model = make().fit(wide, Y)
    if "landmarks" in model.get_params():
        model = make(landmarks=model.landmarks_).fit(wide, Y)
    model.save("model.npz")
    loaded = es.load("model.npz")
    assert scipy.sparse.issparse(loaded.landmarks_)
    expected = make().fit(wide, Y).transform(wide.tocsr()[:99].toarray())
    np.testing.assert_allclose(loaded.transform(wide.tocsr()[:99]), expected, atol=1e-9)


def test_the_seed_decides_the_landmarks(make):
    first, again, other = (make(**it).fit(X, Y).landmarks_ for it in ({}, {}, {"random_state": 1}))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    assert {row.tobytes() for row in first} <= {row.tobytes() for row in X}


def test_prepare_and_missing_come_before_the_landmarks(make):
    gappy = np.c_[np.expm1(X), np.full(1500, np.nan)]
    gappy[::10, 3] = np.nan
    filled = np.where(np.isnan(gappy), np.nanmean(gappy[:, 3]), gappy)[:, :12]
    kept = np.arange(1500) % 10 > 0
    prepare = es.Prepare(log1p=True)
    with pytest.raises(es.InputError, match="row 0, column 3 is NaN"):
        make().fit(gappy[:, :12], Y)
    with pytest.warns(es.EigenstreamWarning, match="left out"):
        dropped = make(prepare=prepare, missing="drop").fit_transform(gappy, Y)
        meant = make(prepare=prepare, missing="mean").fit_transform(gappy, Y)
    assert np.isnan(dropped[~kept]).all()
    expected = make().fit(X, Y, sample_weight=kept * 1.0).transform(X[kept])
    np.testing.assert_allclose(dropped[kept], expected, atol=1e-8)
    np.testing.assert_allclose(meant, make().fit_transform(np.log1p(filled), Y), atol=1e-8)


def test_too_many_landmarks_are_refused_with_a_number_that_fits(make):
    with es.options(memory="20MB"):
        with pytest.raises(es.InputError, match=r"1,200 landmarks needs .* is 20 MB") as refusal:
            make(n_landmarks=1200).fit(X, Y)
        most = int(re.search(r"n_landmarks to (\d+)", str(refusal.value))[1])
        assert len(make(n_landmarks=most).fit(X, Y).landmarks_) == most
        assert len(make(n_landmarks=10**6).fit(X[:99], Y[:99]).landmarks_) == 99


def test_distances_that_underflow_are_refused(make):
    with pytest.raises(es.InputError, match="underflow"):
        make().fit(X[:40] * 1e-170, Y[:40])


def test_a_broken_fit_resumes_on_the_landmarks_that_it_drew(monkeypatch):
    zarr.create_array("x.zarr", data=X, chunks=(200, 12))
    expected = es.KernelPCA(2, n_landmarks=50, random_state=np.random.RandomState(0)).fit(X)
    model = clone(expected).set_params(random_state=np.random.RandomState(0))
    with es.options(checkpoint="progress"):
        with monkeypatch.context() as patch, pytest.raises(MemoryError):
            patch.setattr(NystromMap, "deferred", Mock(side_effect=MemoryError))
            model.fit("x.zarr")
        for accumulator in (SampleAccumulator, SumsAccumulator):
            monkeypatch.setattr(accumulator, "add", Mock(side_effect=AssertionError("read again")))
        model.fit("x.zarr")
    np.testing.assert_allclose(model.transform(X), expected.transform(X), atol=1e-10)

import re

import dask.array as da
import numpy as np
import pytest
import scipy.linalg
import scipy.signal
import scipy.sparse
import xarray as xr
import zarr
from sklearn.utils.estimator_checks import parametrize_with_checks

import eigenstream as es
from eigenstream.data.readers.raw import RawSource
from tests.support.reference import assert_same_up_to_sign, normal

pytestmark = pytest.mark.usefixtures("one_blas_thread")

MEMORIES = (0.98, 0.9, -0.8, 0.5)


def walk(n, seed=0):
    """Return a mixture of autoregressions, one of which alternates."""
    noise = normal(len(MEMORIES), n, seed=seed)
    series = [scipy.signal.lfilter([1], [1, -a], e) for a, e in zip(MEMORIES, noise, strict=True)]
    return np.transpose(series) @ normal(4, 4, seed=99)


def eigenvalues(trajectories, lag, weights=None):
    """Return those of the pairs, listed one by one in both directions."""
    pairs = np.vstack([np.hstack([X[:-lag], X[lag:]]) for X in trajectories if len(X) > lag])
    whole = np.isfinite(pairs).all(axis=1)
    weights = np.ones(len(pairs)) if weights is None else weights
    both = np.vstack([pairs[whole], np.roll(pairs[whole], 4, axis=1)])
    C = np.cov(both.T, aweights=np.tile(weights[whole], 2))
    values = scipy.linalg.eigvalsh(C[:4, 4:], C[:4, :4])
    return values[np.argsort(-abs(values))]


@pytest.mark.filterwarnings("ignore::eigenstream.EigenstreamWarning")
@parametrize_with_checks(
    [es.TICA()],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": "a repeated row makes another pair"
        for kind in ("dense", "sparse")
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kinetic_map", [True, False])
def test_it_equals_deeptimes(kinetic_map):
    decomposition = pytest.importorskip("deeptime.decomposition")
    runs = [walk(n, n) for n in (700, 50, 300)]
    scaling = "kinetic_map" if kinetic_map else None
    expected = decomposition.TICA(lagtime=3, scaling=scaling).fit_fetch(runs)
    model = es.TICA(lag=3, kinetic_map=kinetic_map).fit(runs)
    np.testing.assert_allclose(model.eigenvalues_, expected.singular_values, atol=1e-11)
    np.testing.assert_allclose(model.timescales_, expected.timescales(), rtol=1e-9)
    for X, scores in zip(runs, model.transform(runs), strict=True):
        assert_same_up_to_sign(scores, expected.transform(X))
        np.testing.assert_allclose(scores, (X - model.mean_) @ model.components_.T, atol=1e-12)


@pytest.mark.parametrize("lag", [1, 7, 120])
@pytest.mark.parametrize("form", ["zarr", "dask", "sparse", "uncounted"])
def test_pairs_across_chunks_and_tasks_are_kept(form, lag):
    X, weights = walk(900), np.arange(900) % 5.0
    lazy = da.from_array(X, (50, 2))
    given = {
        "zarr": lambda: zarr.create_array("X.zarr", data=X, chunks=(50, 4)),
        "dask": lambda: lazy,
        "sparse": lambda: scipy.sparse.csr_array(X),
        "uncounted": lambda: lazy[da.ones(900, dtype=bool, chunks=50)],
    }[form]()
    with es.options(workers=2):
        model = es.TICA(lag=lag).fit(given, sample_weight=weights)
    np.testing.assert_allclose(model.eigenvalues_, eigenvalues([X], lag, weights[:-lag]))
    assert model.n_samples_seen_ == weights[:-lag].sum()


def test_a_lag_longer_than_a_block_reads_each_row_about_once(monkeypatch):
    X, read, rows = walk(200_000), RawSource.read, []
    np.save("X.npy", X)
    monkeypatch.setattr(
        RawSource, "read", lambda *args: rows.append(args[2] - args[1]) or read(*args)
    )
    with es.options(workers=2):
        model = es.TICA(lag=40_000).fit("X.npy")
    np.testing.assert_allclose(model.eigenvalues_, eigenvalues([X], 40_000), atol=1e-12)
    # The runs of rows by which the file is known again are read too, with short gaps between them.
    in_runs = 8208 + 5 * 16 + 3392
    assert sum(rows) <= len(X) + 40_000 + 1 + in_runs


def test_no_pair_spans_two_trajectories():
    runs = [walk(n, n) + n / 50 for n in (300, 40, 200)]
    for i, X in enumerate(runs):
        np.save(f"run{i}.npy", X)
    weights = [1.0 + np.arange(len(X)) % 3 for X in runs]
    expected = eigenvalues(runs, 5, np.concatenate([w[:-5] for w in weights]))
    mixed = [runs[0], "run1.npy", da.from_array(runs[2], 64)]
    for given in (runs, iter(runs), "run*.npy", es.open("run*.npy"), mixed):
        model = es.TICA(lag=5).fit(given, sample_weight=np.concatenate(weights))
        np.testing.assert_allclose(model.eigenvalues_, expected)
    np.testing.assert_allclose(es.TICA(lag=5).fit(runs, None, weights).eigenvalues_, expected)
    strided = es.TICA(lag=5).fit(es.open("run*.npy")[::2])
    np.testing.assert_allclose(strided.eigenvalues_, eigenvalues([X[::2] for X in runs], 5))


@pytest.mark.parametrize("form", ["array", "zarr", "dask", "turned", "files"])
def test_the_last_sample_axis_is_time_and_the_others_part_the_trajectories(form):
    runs = np.stack([walk(30, seed) + seed for seed in range(12)])
    weights = 1.0 + np.arange(360).reshape(12, 30) % 7
    np.save("a.npy", runs[:5]), np.save("b.npy", runs[5:])
    given, samples = {
        "array": (runs.reshape(3, 4, 30, 4), [0, 1, 2]),
        "zarr": (zarr.create_array("X.zarr", data=runs, chunks=(5, 7, 4)), [0, 1]),
        "dask": (da.from_array(runs, (5, 7, 4)), [0, 1]),
        "turned": (runs.transpose(1, 2, 0), [2, 0]),
        "files": ("*.npy", [0, 1]),
    }[form]
    source = es.open(given, samples=samples)
    with es.options(workers=2):
        model = es.TICA(lag=8).fit(source, sample_weight=weights.ravel())
    np.testing.assert_allclose(model.eigenvalues_, eigenvalues(runs, 8, weights[:, :-8].ravel()))
    strided = es.TICA(lag=4).partial_fit(source[::2])
    np.testing.assert_allclose(strided.eigenvalues_, eigenvalues(runs[:, ::2], 4))


def test_a_time_axis_that_is_not_the_last_sample_axis_is_refused():
    runs = np.stack([walk(30, seed) for seed in range(12)])
    field = xr.DataArray(runs.swapaxes(0, 1), dims=("time", "member", "x"))
    with pytest.raises(es.InputError, match=r"samples=\['member', 'time'\]"):
        es.TICA().fit(es.open(field, samples=["time", "member"]))
    model = es.TICA().fit(es.open(field, samples=["member", "time"]))
    np.testing.assert_allclose(model.eigenvalues_, eigenvalues(runs, 1))


def test_a_lag_too_long_for_the_budget_is_named():
    X = np.lib.format.open_memmap("X.npy", "w+", shape=(800_000, 4))
    X[:] = walk(800_000)
    for memory in ("10MB", "26MB"):
        with es.options(memory=memory), pytest.raises(es.InputError, match="lag=700,000") as error:
            es.TICA(lag=700_000).fit("X.npy")
        with es.options(memory=re.search('memory="(.*?)"', str(error.value))[1]):
            assert es.TICA(lag=700_000).fit("X.npy").n_samples_seen_ == 100_000
    with es.options(memory="10MB"):
        model = es.TICA(lag=70_000).fit(es.open("X.npy", rows=slice(None, None, 10)))
    np.testing.assert_allclose(model.eigenvalues_, eigenvalues([X[::10]], 70_000), atol=1e-12)


def test_a_pair_goes_if_either_row_does():
    X = walk(500)
    X[[10, 13, 499], 2] = np.nan
    with pytest.raises(es.InputError, match="row 10, column 2 is NaN"):
        es.TICA(lag=3).fit(X)
    with pytest.warns(es.EigenstreamWarning, match="4 of 497"):
        model = es.TICA(lag=3, missing="drop").fit(X)
    np.testing.assert_allclose(model.eigenvalues_, eigenvalues([X], 3))


@pytest.mark.parametrize("form", [list, iter])
def test_a_trajectory_shorter_than_the_lag_is_warned_of(form):
    runs = [walk(9), walk(300, 1)]
    with pytest.warns(es.EigenstreamWarning, match=r" 0: row 0 .* 9 row.*too short for lag=9"):
        model = es.TICA(lag=9).fit(form(runs))
    np.testing.assert_allclose(model.eigenvalues_, eigenvalues(runs, 9))
    with pytest.warns(es.EigenstreamWarning), pytest.raises(es.InputError, match="no pair"):
        es.TICA(lag=9).fit(form(runs[:1]))


def test_constant_and_repeated_columns_drop_out():
    X = walk(500)
    model = es.TICA().fit(np.column_stack([X * [1e-9, 1, 1e9, 1], X[:, 1], np.full(500, 0.1)]))
    np.testing.assert_allclose(model.eigenvalues_, eigenvalues([X], 1))


def test_pairs_of_different_lags_do_not_add_up():
    X = walk(100)
    with pytest.raises(es.InputError, match="lag=1 cannot be added to those with lag=2"):
        es.TICA().fit(X).merge(es.TICA(lag=2).fit(X))
    with pytest.raises(es.InputError, match="one lag throughout"):
        es.TICA().fit(X).set_params(lag=2).partial_fit(X)
    with pytest.raises(es.InputError, match="lag=0 is out of range"):
        es.TICA(lag=0).fit(X)

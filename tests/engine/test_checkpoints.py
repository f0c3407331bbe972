import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import dask.array as da
import fsspec
import numpy as np
import pytest
import scipy.sparse
import zarr

import eigenstream as es
from eigenstream.engine import plan
from eigenstream.engine.plan import Plan
from eigenstream.engine.resume import resumable
from eigenstream.engine.scan import Scan
from eigenstream.inputs.data import data_of
from eigenstream.prepare.nan_means import NanMeansReduction
from eigenstream.prepare.preprocessor import Preprocessor
from tests.support.commands import facts
from tests.support.faults import CHUNK, PowerCut, Watched, fail, stored, until
from tests.support.reference import assert_same_lda, assert_same_pca, blobs, normal
from tests.support.stores import KEY, SECRET, bucket, s3_server  # noqa: F401

# ruff: noqa: F811

X, y = blobs(4000, 4)
CHUNKS = list(range(0, len(X), CHUNK))
LATE = 3500


def fit(model, *data, **named):
    with es.options(checkpoint="ckpt", workers=2):
        return model.fit(*data, **named)


def broken(model, path, *data, at=LATE, spared=0):
    with pytest.raises(PowerCut):
        fit(model, Watched(path, fail, at, spared=spared), *data)


def broken_after_its_pass(*data, folder="ckpt"):
    @resumable
    def fit_and_fail():
        es.LDA().fit(*data)
        fail()

    with es.options(checkpoint=folder), pytest.raises(PowerCut):
        fit_and_fail()


def python(code, *arguments):
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def test_a_killed_process_goes_on_without_reading_finished_chunks():
    path = stored(X, y)
    killed = python(
        "import eigenstream as es; from tests.support.faults import *\n"
        "with es.options(checkpoint='ckpt', workers=2):\n"
        f"    es.LDA().fit(Watched('{path}', die, {LATE}), 'y')"
    )
    assert killed.communicate() and killed.returncode == -signal.SIGKILL
    source = Watched(path)
    assert_same_lda(fit(es.LDA(), source, "y"), X, y)
    read = sorted(source.starts())
    assert read == CHUNKS[-len(read) :]
    assert read[0] >= 1000
    assert not Path("ckpt").exists()


@pytest.mark.parametrize("at", [0, 250, 1000, 2450, 3950])
def test_a_fit_that_fails_anywhere_resumes_to_the_same_answer(at):
    path = stored(X)
    broken(es.PCA(), path, at=at)
    assert_same_pca(fit(es.PCA(), path), X)


def test_a_fit_can_be_broken_again_and_again():
    path = stored(X)
    for at in (700, 1500, 2900, 3900):
        broken(es.PCA(), path, at=at)
    source = Watched(path)
    assert_same_pca(fit(es.PCA(), source), X)
    assert min(source.starts()) > 2900


def test_a_finished_pass_is_not_read_again():
    gappy = np.where(normal(*X.shape, seed=1) > 2, np.nan, X)
    path = stored(gappy)
    broken(es.PCA(missing="mean"), path, spared=1)
    source = Watched(path)
    model = fit(es.PCA(missing="mean"), source)
    assert_same_pca(model, np.where(np.isnan(gappy), np.nanmean(gappy, axis=0), gappy))
    assert len(source.starts()) < len(CHUNKS) / 2


def test_rows_left_out_before_the_break_are_still_reported():
    gappy = X.copy()
    gappy[[3, 3999], 1] = np.nan
    path = stored(gappy)
    broken(es.PCA(missing="drop"), path)
    with pytest.warns(es.EigenstreamWarning, match="2 of 4,000 rows have gaps"):
        assert_same_pca(fit(es.PCA(missing="drop"), path), np.delete(X, [3, 3999], axis=0))


def test_empty_columns_are_found_again():
    path = stored(np.c_[X, np.full(len(X), np.nan)])
    broken(es.PCA(), path)
    with pytest.warns(es.EigenstreamWarning, match="1 of 5 columns are missing"):
        assert_same_pca(fit(es.PCA(), path), X)


def test_partial_fit_resumes_and_counts_no_row_twice():
    path, model = stored(X), es.PCA().fit(X[:100])
    with es.options(checkpoint="ckpt", workers=2):
        with pytest.raises(PowerCut):
            model.partial_fit(Watched(path, fail, LATE))
        model.partial_fit(source := Watched(path))
    assert_same_pca(model, np.r_[X[:100], X])
    assert min(source.starts()) > 0


@pytest.mark.parametrize("counted", [True, False])
def test_a_dask_array_resumes_and_its_shared_steps_run_once(counted):
    seen = []

    def note(block, block_id=None):
        seen.append(block_id[0])
        if block_id[0] == 70 and Path("fault").exists():
            fail()
        return block

    def mean():
        seen.append("mean")
        return X.mean(axis=0)

    shift = da.from_delayed(da.core.delayed(mean)(), (4,), float)
    rows = da.from_array(X, (CHUNK, 4)).map_blocks(note, meta=X[:0]) - shift
    rows = rows if counted else rows[rows[:, 0] > -99]
    Path("fault").touch()
    with pytest.raises(PowerCut):
        fit(es.PCA(), rows)
    Path("fault").unlink()
    seen.clear()
    assert_same_pca(fit(es.PCA(), rows), X - X.mean(axis=0))
    assert not set(range(2, 20)) & set(seen)
    # Once for the fit, and once to compare the first rows.
    assert seen.count("mean") <= 2


@pytest.mark.parametrize(
    ("model", "named"),
    [
        (es.PCA(missing="drop"), "missing is 'error' in one and 'drop' in the other"),
        (es.PCA(precision="single"), "precision is 'double' in one and 'single'"),
        (es.PCA(prepare=es.Prepare(select=[0, 1])), "prepare is None in one"),
        (es.PCA(2), "n_components is None in one and 2"),
        (es.LDA(), "estimator is 'PCA' in one and 'LDA'"),
    ],
)
def test_other_settings_are_refused_by_name_and_the_checkpoint_is_kept(model, named):
    path = stored(X, y)
    broken(es.PCA(), path)
    with pytest.raises(es.InputError, match=f"different settings: {named}"):
        fit(model, path, "y")
    assert_same_pca(fit(es.PCA(), source := Watched(path)), X)
    assert min(source.starts()) > 0


def test_other_data_is_refused_by_name():
    path = stored(X, y)
    broken(es.PCA(), path)
    with pytest.raises(es.InputError, match=r"for X, the name is .*data\.zarr.*other\.zarr"):
        fit(es.PCA(), stored(X, path="other.zarr"))
    with pytest.raises(es.InputError, match="only one has sample_weight"):
        fit(es.PCA(), path, sample_weight="y")
    zarr.open_array(path)[777, 1] += 1
    with pytest.raises(es.InputError, match=r"contents of .*data\.zarr/X have changed"):
        fit(es.PCA(), path)
    zarr.open_array(path).resize((3990, 4))
    with pytest.raises(es.InputError, match=r"shape is \(4000, 4\) in one and \(3990, 4\)"):
        fit(es.PCA(), path)


def test_another_spelling_of_the_path_is_the_same_data():
    path = stored(X)
    broken(es.PCA(), path)
    assert_same_pca(fit(es.PCA(), Path(path).absolute()), X)


@pytest.mark.parametrize(
    "form", [np.array, np.asfortranarray, np.ma.masked_invalid, scipy.sparse.csr_array]
)
def test_one_changed_value_in_memory_is_refused(form):
    names = np.array(["a", "b", "c"], dtype=object)[y]
    broken_after_its_pass(form(X), names)
    changed, renamed = X.copy(), names.copy()
    changed[3210, 2], renamed[3210] = 1, "d"
    with pytest.raises(es.InputError, match="contents of X have changed"):
        fit(es.LDA(), form(changed), names)
    with pytest.raises(es.InputError, match="contents of y have changed"):
        fit(es.LDA(), form(X), renamed)
    assert_same_lda(fit(es.LDA(), form(X), names), X, names)


def test_another_slice_of_a_memmap_is_refused():
    np.save("x.npy", X)
    mapped = np.load("x.npy", mmap_mode="r")
    broken_after_its_pass(mapped[:2000], y[:2000])
    with pytest.raises(es.InputError, match="different data"):
        fit(es.LDA(), mapped[2000:], y[:2000])


def test_a_fit_that_stored_nothing_blocks_no_other():
    path = stored(X)
    broken(es.PCA(missing="drop"), path, at=0)
    assert not Path("ckpt").exists()
    assert_same_pca(fit(es.PCA(), path), X)


def test_only_the_files_of_the_checkpoint_are_removed():
    Path("ckpt").mkdir()
    fit(es.PCA(), X)
    Path("ckpt/notes.txt").write_text("mine")
    path = stored(X)
    broken(es.PCA(), path)
    fit(es.PCA(), path)
    assert [file.name for file in Path("ckpt").iterdir()] == ["notes.txt"]


def test_a_damaged_checkpoint_is_named():
    path = stored(X)
    broken(es.PCA(), path)
    (file,) = Path("ckpt").glob("*pass*")
    file.write_bytes(file.read_bytes()[:-40])
    with pytest.raises(es.InputError, match=f"{file.name} cannot be read. Restore it, or remove"):
        fit(es.PCA(), path)
    file.unlink()
    assert_same_pca(fit(es.PCA(), path), X)


def test_places_that_cannot_hold_a_checkpoint_are_refused_before_reading():
    source = Watched(path := stored(X))
    Path("file").touch()
    for place, reason in [("file", "is a file"), ("file/in", "file"), (f"{path}/in", "the input")]:
        with es.options(checkpoint=place), pytest.raises(es.InputError, match=reason):
            es.PCA().fit(source)
    with pytest.raises(es.InputError, match="not a path"), es.options(checkpoint=True):
        es.PCA().fit(source)
    assert not source.starts()


def test_an_iterator_is_refused_and_small_batches_are_not():
    with pytest.raises(es.InputError, match="cannot be used with an iterator"):
        fit(es.PCA(), iter([X]))
    with es.options(checkpoint="ckpt"):
        model = es.PCA().partial_fit(X[:10]).partial_fit(X[10:])
        assert np.isfinite(model.score(iter([X])))
    assert_same_pca(model, X)


@pytest.mark.slow
def test_a_checkpoint_in_a_store_holds_no_credential_and_notices_a_new_chunk(bucket, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", bucket.options)
    stored(X[:400], y[:400])
    url = bucket.upload("data.zarr")
    source = es.open(f"{url}/X", storage_options=bucket.options)
    folder = f"{bucket.url}/ckpt"
    broken_after_its_pass(source, y[:400], folder=folder)
    kept = [bucket.fs.cat_file(f"{folder}/{key}") for key in bucket.keys("ckpt")]
    assert len(kept) == 2
    assert not any(word.encode() in file for file in kept for word in (KEY, SECRET))
    first = bucket.fs.cat_file(chunk := f"{url}/X/c/5/0")
    bucket.fs.pipe_file(chunk, bucket.fs.cat_file(f"{url}/X/c/6/0"))
    with es.options(checkpoint=folder):
        with pytest.raises(es.InputError, match=r"contents of s3://.*/X have changed"):
            es.LDA().fit(source, y[:400])
        bucket.fs.pipe_file(chunk, first)
        bucket.server.reset()
        assert_same_lda(es.LDA().fit(source, y[:400]), X[:400], y[:400])
    assert not bucket.server.count("GET .*/X/c/")
    assert not bucket.keys("ckpt")


@pytest.mark.parametrize(
    ("model", "spared"),
    [(es.KernelPCA(2, n_landmarks=40, random_state=0), 1), (es.PCA(2, solver="krylov"), 0)],
)
def test_other_methods_resume(model, spared):
    source = Watched(path := stored(X))
    unbroken, reads = model.fit(source).transform(X), len(source.starts())
    broken(model, path, spared=spared)
    resumed = fit(model, source := Watched(path)).transform(X)
    np.testing.assert_allclose(resumed, unbroken, atol=1e-6)
    assert len(source.starts()) < reads


def test_a_full_disk_is_an_error_and_the_earlier_checkpoint_stays():
    resource = pytest.importorskip("resource")
    path, limits = stored(X), resource.getrlimit(resource.RLIMIT_FSIZE)
    broken(es.PCA(), path, at=1500)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        with pytest.raises(es.InputError, match=r"ckpt/.* cannot be written"):
            fit(es.PCA(), path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_same_pca(fit(es.PCA(), source := Watched(path)), X)
    assert min(source.starts()) > 0


def test_a_resumed_fit_draws_the_same_seed():
    seeds = []

    @resumable
    def random_fit(drawn):
        scan = Scan(
            data_of(X), Preprocessor((4,)), settings={"random_state": np.random.default_rng()}
        )
        seeds.append(scan.seed(drawn))
        scan.reduce(NanMeansReduction())
        fail()

    for drawn in (11, 22):
        with es.options(checkpoint="ckpt"), pytest.raises(PowerCut):
            random_fit(drawn)
    assert seeds == [11, 11]


@pytest.mark.parametrize("speeds", [(1e4, 1e4), (1e7, 1e7), (1e6, 4e5)])
def test_graphs_grow_until_a_kill_would_cost_twenty_seconds(speeds, monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(plan, "time", clock)
    n = int(3600 * speeds[0])
    source = es.open(zarr.create_array({}, shape=(n, 64), chunks=(1000, 64), dtype="f4"))
    timed = plan.TimedSplitter(source, Plan(4, 1000, n // 16, 0, 0), 2**15, 0, plan.Pace())
    row, seconds = 0, []
    while row < n:
        stop = timed.ranges(row, 1)[-1][1]
        seconds.append((stop - row) / speeds[row > n / 2])
        clock.now += seconds[-1]
        timed.reached(row := stop)
    assert max(seconds) < 60
    assert 15 < np.median(seconds) < 21


@pytest.mark.slow
def test_ctrl_c_stops_the_command_and_says_how_to_go_on():
    path = stored(X)
    arguments = ["pca", path, "-o", "model.npz", "--checkpoint", "ckpt", "--workers", "1"]
    running = python(
        "from eigenstream.cli import app, steps; from tests.support.faults import *\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "steps.open_data = lambda paths, _: Watched(paths[0], seconds=0.2)\n"
        "app.main()",
        *arguments,
    )
    until(lambda: any(Path("ckpt").glob("eigenstream-pass*")))
    running.send_signal(signal.SIGINT)
    read_before = len(Path("reads.log").read_text().splitlines())
    said = running.communicate()[1]
    assert running.returncode == 130
    assert said == "Interrupted. To go on, run the same fit again with the checkpoint ckpt.\n"
    assert len(Path("reads.log").read_text().splitlines()) <= read_before + 2
    assert facts(*arguments)["n_samples_seen"] == len(X)
    assert_same_pca(es.load("model.npz"), X)
    assert not Path("ckpt").exists()


def test_ctrl_c_without_a_checkpoint_suggests_one():
    source = Watched(stored(X), lambda: os.kill(os.getpid(), signal.SIGINT), 0, seconds=0.01)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt, match="--checkpoint"):
        es.PCA().fit(source)
    signal.signal(signal.SIGINT, before)
    assert len(source.starts()) < len(CHUNKS)


def test_a_fit_with_a_half_life_goes_on_from_its_checkpoint():
    path = stored(X, y)
    broken(es.PCA(half_life=700), path)
    model = fit(es.PCA(half_life=700), source := Watched(path))
    assert min(source.starts()) >= 1000
    expected = np.cov(X.T, aweights=0.5 ** (np.arange(len(X))[::-1] / 700))
    np.testing.assert_allclose(model.get_covariance(), expected, rtol=1e-11)

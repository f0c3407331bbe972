"""Appending to a Zarr result, and the scheduled job that scores only new rows."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import zarr

import eigenstream as es
from eigenstream.io import locks
from eigenstream.io.location import Location
from tests.support.commands import command, facts, refusal
from tests.support.faults import PowerCut
from tests.support.reference import assert_same_pca, blobs
from tests.support.stores import bucket, s3_server  # noqa: F401

# ruff: noqa: F811

X, y = blobs(n=600, d=6)

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def values(path):
    return zarr.open_array(path, mode="r")[:]


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "layout",
    [
        None,
        {"chunks": (100, 4), "zarr_format": 2, "order": "F"},
        {"chunks": (40, 3), "shards": (80, 6)},
    ],
    ids=str,
)
def test_rows_are_appended_without_disturbing_a_reader(layout):
    if layout:
        zarr.create_array("X.zarr", data=X[:3], attributes={"note": "kept"}, **layout)
    else:
        es.write(X[:3], "X.zarr", append=True)
        assert zarr.open_array("X.zarr").chunks[0] > 1000
    model = es.PCA(2).fit(X)
    scores = model.transform("X.zarr")
    for result in (X[3:200], X[:0], iter([X[200:250], X[250:]])):
        es.write(result, "X.zarr", append=True)
    np.testing.assert_array_equal(values("X.zarr"), X)
    np.testing.assert_allclose(scores.compute(), model.transform(X[:3]))
    assert not layout or zarr.open_array("X.zarr").attrs["note"] == "kept"


def test_text_is_appended_and_a_consolidated_group_follows():
    es.write(np.array(["a", "b"]), "r.zarr/labels")
    zarr.consolidate_metadata("r.zarr")
    es.write(np.array(["longer"]), "r.zarr/labels", append=True)
    assert zarr.open_group("r.zarr")["labels"][:].tolist() == ["a", "b", "longer"]


def test_an_append_that_is_refused_or_fails_changes_nothing():
    def failing():
        yield X
        raise PowerCut

    zarr.create_array("X.zarr", data=X[:150], chunks=(100, 6))
    before = files("X.zarr")
    for result, path, options, message in [
        (X[:, :2], "X.zarr", {}, "same width"),
        (X.astype("f4"), "X.zarr", {}, 'dtype="float64"'),
        (X, "X.zarr", {"overwrite": True}, "with overwrite"),
        (X, "X.npy", {}, "only to a Zarr array"),
        (es.PCA().fit(X).transform("X.zarr"), "X.zarr", {}, "overlaps"),
    ]:
        with pytest.raises(es.InputError, match=message):
            es.write(result, path, append=True, **options)
    with pytest.raises(PowerCut):
        es.write(failing(), "X.zarr", append=True)
    assert files("X.zarr") == before
    es.write(X.astype("f4"), "X.zarr", append=True, dtype="float64")
    assert len(values("X.zarr")) == 750


def test_appends_at_the_same_time_take_turns():
    with ThreadPoolExecutor(3) as pool, pytest.MonkeyPatch.context() as patch:
        patch.setattr(locks, "warn", lambda _: None)
        list(pool.map(lambda part: es.write(part, "X.zarr", append=True), np.split(X, 3)))
    np.testing.assert_array_equal(np.sort(values("X.zarr"), 0), np.sort(X, 0))


def begin(folder="."):
    """Store 250 rows and a model that is aligned to a reference, and return the job's commands."""
    data, model, scores = (f"{folder}/{name}" for name in ("X.zarr", "m.npz", "s.zarr"))
    zarr.create_array(data, data=X[:250], chunks=(100, 6))
    reference = es.PCA(2).fit(X[:250])
    reference.save("reference.npz")
    es.PCA(2, align=reference.components_).fit(data).save(model)
    update = "update", model, data, "--only-new"
    return update, ("transform", model, data, "-o", scores, "--only-new")


def expected_scores():
    first = es.PCA(2).fit(X[:250])
    return np.r_[
        first.transform(X[:250]), es.PCA(2, align=first.components_).fit(X).transform(X[250:])
    ]


def test_scores_go_on_only_from_the_same_input_and_axes():
    update, transform = begin()
    facts("transform", "reference.npz", "X.zarr", "-o", "s.zarr")
    zarr.open_array("X.zarr").append(X[250:])
    es.PCA(2).fit(X).save("other.npz"), es.write(X[::-1], "Y.zarr"), es.write(X[:, :2], "t.zarr")
    for place, other, message in [
        (1, "other.npz", "another model"),
        (2, "Y.zarr", "does not begin with the 250 rows"),
        (4, "t.zarr", "no record"),
        (4, "s.npy", "only to a Zarr array"),
    ]:
        assert message in refusal(*transform[:place], other, *transform[place + 1 :])
    assert "another model" in refusal(*transform, "--mahalanobis")
    facts(*update)
    assert [facts(*transform)["n_samples"] for _ in range(2)] == [350, 0]
    np.testing.assert_allclose(values("s.zarr"), expected_scores())
    facts("transform", "m.npz", "Y.zarr", "-o", "s.zarr", "--append")
    assert "no record" in refusal(*transform)


def test_new_files_are_scored_if_they_sort_last():
    es.PCA(2).fit(X).save("m.npz")
    job = "transform", "m.npz", "day*.npy", "-o", "s.zarr", "--only-new"
    for day, rows in enumerate(np.split(X, 3), 9):
        np.save(f"day{day}.npy", rows), facts(*job)
    np.testing.assert_allclose(values("s.zarr"), es.load("m.npz").transform(X))
    np.save("day1.npy", 2 * X[:5])
    assert "must sort after" in refusal(*job)


@pytest.mark.slow
@pytest.mark.parametrize("scored", [False, True])
def test_a_job_that_is_killed_at_any_point_ends_as_a_clean_run(scored, monkeypatch):
    monkeypatch.setattr("eigenstream.formats.zarr.writer.CHUNK_BYTES", 16 * 400)
    job, fsync, states, flushes = begin("job"), os.fsync, {}, []
    if scored:
        facts(*job[1])
    zarr.open_array("job/X.zarr").append(X[250:])

    def flushed(descriptor):
        # Every change that counts is flushed, so these are the states that a kill can leave.
        if (held := frozenset([*Path("job").rglob("*"), *files("job").items()])) not in states:
            states[held] = shutil.copytree("job", f"killed{len(states)}")
        flushes.append(fsync(descriptor))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", flushed)
        patch.setattr("eigenstream.io.atomic._FLUSH_THREADS", 1)
        for step in job:
            facts(*step)
    clean = values("job/s.zarr")
    assert len(flushes) > 6 and len(states) > 3 and len(clean) == 600
    for state in states.values():
        shutil.rmtree("job"), Path(state).rename("job")
        for step in job:
            facts(*step)
        assert_same_pca(es.PCA().fit_moments(es.load("job/m.npz").moments_), X)
        np.testing.assert_array_equal(values("job/s.zarr"), clean)


@pytest.mark.slow
def test_a_job_in_an_object_store_goes_on_after_a_kill(bucket, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", bucket.server.url)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr(locks, "PATIENCE", 0)
    job = begin(bucket.url)
    facts(*job[1])
    zarr.open_array(f"{bucket.url}/X.zarr").append(X[250:])
    # A process that can neither write nor tidy up leaves what a killed one would, its lock too.
    for step, last_write in [(job[0], r"/m\.npz"), (job[1], r"/s\.zarr/zarr\.json")]:
        bucket.server.fail(f"^(PUT .*{last_write}|DELETE)", "403 Forbidden")
        assert command(*step).status == 1
        bucket.server.reset()
        facts(*step)
    np.testing.assert_allclose(values(f"{bucket.url}/s.zarr"), expected_scores())
    assert not [key for key in bucket.keys() if key.endswith(".lock")]  # noqa: SIM118


def test_the_lock_of_a_process_of_this_machine_lapses_when_that_ends():
    target = Location.of("memory://lapsed/m.npz")
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as ended:
        owner = f"token {locks._process().split()[0]} {ended.pid}"
    target.fs.pipe_file("/lapsed/.m.npz.lock", owner.encode())
    with locks.locked(target):
        assert target.fs.cat_file("/lapsed/.m.npz.lock").endswith(f" {os.getpid()}".encode())
    assert not target.fs.find("/lapsed")

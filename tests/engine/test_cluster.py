"""Work on a healthy cluster of two worker processes."""

import asyncio
import os
import re
import shutil
import threading
import time
from dataclasses import replace
from pathlib import Path

import dask.array as da
import h5py
import numpy as np
import pytest
import zarr
from distributed import Client, LocalCluster
from distributed.comm import CommClosedError
from distributed.diagnostics.plugin import SchedulerPlugin

import eigenstream as es
from eigenstream.engine import map as lazy
from eigenstream.engine import plan
from eigenstream.formats.zarr import writer as zarr_writer
from tests.support.faults import CHUNK, PowerCut, Watched, fail, stored, until
from tests.support.memory import peak_above
from tests.support.reference import (
    assert_same_lda,
    assert_same_pca,
    blobs,
    reference_lda,
    reference_pca,
)
from tests.support.stores import bucket, s3_server  # noqa: F401

# ruff: noqa: F811

X, y = blobs(4000, 4)
CHUNKS = list(range(0, len(X), CHUNK))


class Observer(SchedulerPlugin):
    """Notes the most partial results that the cluster holds, and acts when a graph arrives."""

    def __init__(self, on_graph=lambda: None):
        self.most, self._held, self._on_graph = 0, set(), on_graph

    def update_graph(self, *_, **__):
        self._on_graph()

    def transition(self, key, start, finish, *_, **__):
        if key[0].startswith(("eigenstream-add-", "eigenstream-merge-")):
            (self._held.add if finish == "memory" else self._held.discard)(key)
            self.most = max(self.most, len(self._held))


@pytest.fixture
def observe(client):
    scheduler = client.cluster.scheduler

    def add(*arguments):
        scheduler.add_plugin(observer := Observer(*arguments), name="observer")
        return observer

    yield add
    scheduler.remove_plugin("observer")


def test_both_workers_read_each_chunk_once_and_the_client_none(client):
    source = Watched(stored(X, y), seconds=0.002)
    assert_same_lda(es.LDA().fit(source, "y"), X, y, X)
    assert sorted(source.starts()) == CHUNKS
    assert source.readers() == set(client.run(os.getpid).values())


@pytest.mark.parametrize("layout", [{}, {"chunks": (64, 2), "compression": "gzip"}])
def test_hdf5_is_opened_by_the_workers(client, layout):
    with h5py.File("data.h5", "w") as file:
        file.create_dataset("X", data=X, **layout)
        file["y"] = y
    assert_same_lda(es.LDA().fit("data.h5/X", "y"), X, y, "data.h5/X")
    with h5py.File("data.h5") as file:
        assert_same_lda(es.LDA().fit(file["X"], y), X, y, file["X"])


def test_dask_arrays_work_and_what_was_persisted_stays(client):
    rows, labels = da.from_array(X, (300, 2)).persist(), da.from_array(y, 700)
    assert_same_lda(es.LDA().fit(rows, labels), X, y, rows)
    whole = da.from_array(X, (300, 4)).persist()
    es.write(whole, "copy.npy")
    assert_same_pca(es.PCA().fit(whole[whole[:, 0] > 0]), X[X[:, 0] > 0])
    np.testing.assert_array_equal(whole.compute(), np.load("copy.npy"))


def test_faults_in_the_data_come_back_as_they_would_from_threads(client):
    gappy = np.c_[X, np.full(len(X), np.nan)]
    with pytest.warns(es.EigenstreamWarning, match="1 of 5 columns are missing"):
        assert_same_pca(es.PCA().fit(stored(gappy)), X)
    gappy[3210, 1] = np.nan
    with pytest.raises(es.InputError, match="row 3,210, column 1 is NaN"):
        es.PCA().fit(stored(gappy[:, :4]))


def read_back(path):
    if path.endswith((".zarr", ".h5", ".npy")):
        source = es.open(path)
        return np.concatenate([block.copy() for block in source.read(0, source.n_rows, 1000)])
    if path.endswith(".nc"):
        import xarray

        with xarray.open_dataset(path) as file:
            return next(it.values for it in file.data_vars.values() if len(it) == len(X))
    import pandas

    if path.endswith(".parquet"):
        return pandas.read_parquet(path).to_numpy()
    return pandas.read_csv(path, sep="\t" if path.endswith(".tsv") else ",").to_numpy()


@pytest.mark.parametrize("ending", ["zarr", "h5", "npy", "parquet", "csv", "tsv", "nc"])
def test_every_format_is_written_from_the_workers_results(client, ending):
    source = Watched(stored(X))
    es.write(es.PCA(2).fit(X).transform(source), f"scores.{ending}")
    expected = reference_pca(X, 2).transform(X)
    np.testing.assert_allclose(read_back(f"scores.{ending}"), expected, atol=1e-10)
    assert sorted(source.starts()) == CHUNKS
    assert os.getpid() not in source.readers()


@pytest.fixture
def small_chunks(client, monkeypatch):
    """Zarr results get chunks of 2,400 bytes, which line up with no block."""
    patch = "import eigenstream.formats.zarr.writer as it; it.CHUNK_BYTES = {}"
    client.run(exec, patch.format(2400), {})
    monkeypatch.setattr(zarr_writer, "CHUNK_BYTES", 2400)
    monkeypatch.setattr(lazy, "_CHUNK_BYTES", 2**13)
    yield
    client.run(exec, patch.format(2**21), {})


def test_workers_write_zarr_themselves(small_chunks, monkeypatch):
    gappy, names = X.copy(), np.array(["a", "bb", "ccc"])[y]
    gappy[[0, 1234], 2] = np.nan
    model, expected = es.LDA(missing="drop").fit(X, names), reference_lda(X, names)
    monkeypatch.setattr(zarr_writer._Encoder, "chunks", None)
    source = Watched(stored(gappy))
    es.write(model.predict_proba(source), "out.zarr/proba")
    assert sorted(source.starts()) == CHUNKS
    es.write(model.predict(source), "out.zarr/classes")
    proba, classes = expected.predict_proba(X), expected.predict(X)
    proba[[0, 1234]], classes[[0, 1234]] = np.nan, ""
    np.testing.assert_allclose(zarr.open_array("out.zarr/proba")[:], proba, atol=1e-8)
    assert zarr.open_array("out.zarr/classes")[:].tolist() == classes.tolist()


@pytest.mark.slow
def test_workers_read_and_write_an_object_store(small_chunks, bucket):
    stored(X)
    source = es.open(bucket.upload("data.zarr") + "/X", storage_options=bucket.options)
    target = f"{bucket.url}/scores.zarr"
    es.write(es.PCA(2).fit(source).transform(source), target, storage_options=bucket.options)
    written = zarr.open_array(target, storage_options=bucket.options, mode="r")
    np.testing.assert_allclose(written[:], reference_pca(X, 2).transform(X), atol=1e-10)


def test_a_result_that_the_workers_cannot_reach_goes_through_the_client(client, monkeypatch):
    ask = client.run
    monkeypatch.setattr(client, "run", lambda test, path, **how: ask(test, f"{path}.no", **how))
    es.write(da.from_array(X, (700, 4)), "rows.zarr")
    np.testing.assert_array_equal(zarr.open_array("rows.zarr")[:], X)


def test_a_result_that_vanishes_under_the_workers_is_an_error(observe):
    folder = Path.cwd()
    observe(lambda: [shutil.rmtree(draft) for draft in folder.glob(".*.partial")])
    with pytest.raises(es.InputError, match=r"cannot see .* where the others write"):
        es.write(da.from_array(X, (700, 4)), "rows.zarr")
    assert not list(folder.iterdir())


def test_progress_counts_the_rows_of_a_fit_and_a_write(client, capsys):
    path = stored(X)
    with es.options(progress=True):
        es.write(es.PCA(2).fit(path).transform(path), "scores.zarr")
    shown = capsys.readouterr().err
    assert re.search(r"Reading .* 4,000/4,000 rows", shown)
    assert re.search(r"Writing .* 4,000/4,000 rows", shown)


def test_a_task_that_fails_part_way_is_tried_again_and_counts_once(client):
    source = Watched(stored(X), fail, 1200)
    assert_same_pca(es.PCA().fit(source), X)
    assert source.starts().count(1150) == 2


def test_a_store_that_was_rewritten_is_read_afresh(client):
    path = stored(X)
    for given in (lambda: path, lambda: da.from_zarr(path)):
        for rows in (X, X**2):
            zarr.open_array(path)[:] = rows
            assert_same_pca(es.PCA().fit(given()), rows)


@pytest.mark.parametrize(
    "work",
    [
        lambda path: es.PCA().fit(path),
        lambda path: es.PCA().fit(da.from_zarr(path)),
        lambda path: es.PCA().fit(X).transform(path).compute(),
        lambda path: es.write(es.PCA().fit(X).transform(path), "scores.zarr"),
        lambda path: es.write(es.PCA().fit(X).transform(path), "scores.npy"),
    ],
)
def test_a_store_that_the_workers_cannot_see_is_not_read_as_zeros(observe, work):
    path, store = stored(X), Path("data.zarr").absolute()
    observe(lambda: store.exists() and store.rename(store.with_name("elsewhere")))
    with pytest.raises(es.InputError, match=r"workers cannot see .*data\.zarr/X"):
        work(path)
    assert [file.name for file in Path().iterdir()] == ["elsewhere"]


@pytest.mark.parametrize("progress", [False, True])
@pytest.mark.slow
def test_partial_results_never_pile_up(observe, monkeypatch, progress):
    monkeypatch.setattr(plan, "_task_counts", lambda *_: [128])
    np.save("x.npy", X)
    observer = observe()
    with es.options(progress=progress):
        assert_same_pca(es.PCA().fit("x.npy"), X)
    # The tree has seven levels, and each worker is given two tasks at a time.
    assert 7 <= observer.most <= 20


def is_idle(client):
    return not any(client.run(lambda dask_worker: len(dask_worker.state.tasks)).values())


def test_a_fit_on_a_cluster_resumes_there_or_on_threads(client):
    path = stored(X)
    with es.options(checkpoint="ckpt"):
        for at in (1500, 3800):
            with pytest.raises(PowerCut):
                es.PCA().fit(source := Watched(path, fail, at, times=3))
            # Tasks of the next round may still be running, and would write to the next fit's log.
            until(lambda: is_idle(client))
        assert min(source.starts()) > 0
        source = Watched(path)
        source.info = replace(source.info, local=True)
        assert_same_pca(es.PCA().fit(source), X)
    assert source.readers() == {os.getpid()}
    assert min(source.starts()) > 1500


def test_what_the_rounds_of_a_dask_array_share_is_computed_once(client):
    source = Watched(stored(X))
    shift = es.PCA().fit(X).transform(source).mean(axis=0)
    rows = da.from_array(X, (CHUNK, 4)) - shift
    es.write(rows, "rows.npy")
    assert sorted(source.starts()) == CHUNKS
    with es.options(checkpoint="ckpt"):
        assert_same_pca(es.PCA().fit(rows), np.load("rows.npy"))
    # Once each for the write, the fit, and the first rows that identify the array.
    assert sorted(source.starts()) == sorted(3 * CHUNKS)


def test_a_fit_inside_a_task_does_not_wait_for_its_own_thread(client):
    path = Path(stored(X)).absolute()
    tasks = [client.submit(lambda: es.PCA().fit(path), pure=False) for _ in range(2)]
    for model in client.gather(tasks):
        assert_same_pca(model, X)


class Heavy(Watched):
    """Claims 30 MB for each read, and notes how many overlap."""

    lock, reading, most = threading.Lock(), 0, 0

    def read_bytes(self, block_rows):
        return 30_000_000

    def read(self, start, stop, block_rows):
        with Heavy.lock:
            Heavy.reading += 1
            Heavy.most = max(Heavy.most, Heavy.reading)
        time.sleep(0.03)
        with Heavy.lock:
            Heavy.reading -= 1
        return super().read(start, stop, block_rows)


@pytest.mark.parametrize("limit", [{"memory": "100MB"}, {"workers": 2}])
def test_the_budget_holds_on_a_worker_with_many_threads(limit):
    source, Heavy.most = Heavy(stored(X)), 0
    place = {
        "processes": False,
        "protocol": "tcp",
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with (
        LocalCluster(n_workers=1, threads_per_worker=8, **place) as cluster,
        Client(cluster),
        es.options(**limit),
    ):
        model = es.PCA().fit(source)
        scores = model.transform(source).compute()
    assert_same_pca(model, X)
    np.testing.assert_allclose(scores, reference_pca(X).transform(X), atol=1e-10)
    assert Heavy.most == 2


@pytest.mark.slow
def test_the_graph_of_100_terabytes_is_small():
    warm_up = """
        import dask.array, zarr
        from benchmarks.suites.cluster import first_graph, hundred_terabytes
        arrays = hundred_terabytes("huge.zarr").values()
    """
    assert peak_above(warm_up, "for array in arrays: first_graph(array)") < 300e6


@pytest.mark.parametrize("error", [CommClosedError, asyncio.CancelledError, ConnectionRefusedError])
@pytest.mark.parametrize("request_", ["gather", "run"])
def test_a_scheduler_that_is_lost_before_the_client_knows_is_explained(
    client, monkeypatch, request_, error
):
    def lost(*_, **__):
        raise error

    for name in (request_, "nthreads"):
        monkeypatch.setattr(client, name, lost)
    with pytest.raises(es.InputError, match="scheduler was lost"):
        es.write(es.PCA(2).fit_transform(Watched(stored(X))), "scores.zarr")

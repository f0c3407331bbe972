"""Dask's own settings, and the limits on BLAS, as the libraries really apply them."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_worker
from threadpoolctl import threadpool_info, threadpool_limits

import eigenstream as es
from eigenstream.engine.progress import Monitor
from eigenstream.engine.runners import Threads
from eigenstream.products import blas_threads as blas
from tests.support.reference import assert_same_pca, blobs, reference_pca

X, _ = blobs(2000, 4)
PLACES = []


@pytest.fixture(scope="module")
def cluster():
    """Two workers of two threads in this process. The one named 1 has a resource."""
    local = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=2, processes=False, **local) as made:
        made.sync(made.workers[1].set_resources, GPU=1)
        yield made


def noted(block):
    try:
        PLACES.append(get_worker().name)
    except ValueError:
        PLACES.append(threading.current_thread())
    return block


def watched():
    PLACES.clear()
    return da.from_array(X, chunks=(100, -1)).map_blocks(noted, meta=X[:0])


def blas_limits():
    return [each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"]


def test_a_limit_set_on_one_thread_is_restored_on_another():
    before, first, second = blas_limits(), blas.blas_threads(1), blas.blas_threads(1)
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        assert set(blas_limits()) == {1}
        other.submit(second.__exit__, None, None, None).result()
        assert blas_limits() == before
        with threadpool_limits(1):
            assert set(blas_limits()) == {1}


class PerThread(threading.local):
    """A BLAS on OpenMP."""

    internal_api, threading_layer, filepath, num_threads = "openblas", "openmp", "openblas.so", 8

    def set_num_threads(self, count):
        self.num_threads = count

    def clear_controlling_thread(self):
        pass


def test_a_limit_that_belongs_to_a_thread_reaches_every_task(monkeypatch):
    library = PerThread()
    monkeypatch.setattr(blas, "_libraries", lambda: [library])
    graph = {f"limit-{i}": (lambda: library.num_threads,) for i in range(4)}
    with es.options(workers=4):
        assert Threads().run(graph, list(graph), 2, Monitor()) == [2] * 4
    assert library.num_threads == 8


@pytest.mark.parametrize("job", ["fit", "scores.zarr", "scores.npy"])
def test_annotated_blocks_run_on_the_worker_that_has_the_resource(cluster, job):
    with dask.annotate(resources={"GPU": 1}):
        rows = watched()
    pca = es.PCA(2).fit(X)
    with Client(cluster):
        if job == "fit":
            assert_same_pca(es.PCA(2).fit(rows + 1.0 - 1.0), X)
        else:
            es.write(pca.transform(rows), job)
    assert PLACES == [1] * 20


def test_a_client_that_is_only_named_in_the_settings_is_used(cluster):
    with Client(cluster, set_as_default=False) as client:
        for scheduler in (client, client.get):
            with dask.config.set(scheduler=scheduler):
                assert_same_pca(es.PCA(2).fit(watched()), X)
            assert set(PLACES) <= {0, 1} and len(PLACES) == 20


def test_the_settings_choose_this_thread_or_its_pool_over_an_active_client(cluster):
    with Client(cluster):
        with dask.config.set(scheduler="synchronous"):
            es.write(es.PCA(2).fit(watched()).transform(watched()), "scores.zarr")
        assert [threading.current_thread()] * 20 == PLACES
        with dask.config.set(scheduler="threads"):
            es.PCA(2).fit(watched())
        assert {type(place) for place in PLACES} == {threading.Thread}


def test_the_settings_may_name_an_executor():
    with ThreadPoolExecutor(1, "mine") as pool, dask.config.set(scheduler=pool):
        assert_same_pca(es.PCA(2).fit(watched()), X)
    assert {place.name for place in PLACES} == {"mine_0"}


def test_a_good_fit_of_a_field_with_land_logs_no_failure_and_leaves_blas_as_it_was(cluster):
    np.save("field.npy", np.c_[X, np.full(len(X), np.nan)])
    before, records = blas_limits(), []
    handler, logger = logging.Handler(logging.ERROR), logging.getLogger("distributed.worker")
    handler.emit = records.append
    logger.addHandler(handler)
    try:
        with Client(cluster), pytest.warns(es.EigenstreamWarning, match="1 of 5 columns"):
            pca = es.PCA(2).fit("field.npy")
    finally:
        logger.removeHandler(handler)
    np.testing.assert_allclose(pca.explained_variance_, reference_pca(X, 2).explained_variance_)
    assert records == [] and blas_limits() == before

"""The memory plan: what it refuses, and that measured memory keeps to it."""

import re
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import zarr

import eigenstream as es
from tests.support.memory import peak_above
from tests.support.reference import assert_same_pca, normal


def unreadable(shape, chunks):
    def fail():
        pytest.fail("a block was read")

    return da.map_blocks(
        fail, chunks=da.core.normalize_chunks(chunks, shape), meta=np.empty((0, 0))
    )


def test_a_width_that_does_not_fit_is_refused_before_reading():
    X = unreadable((10**6, 50_000), (10, -1))
    with es.options(memory="1GB"):
        with pytest.raises(es.InputError, match=r"budget is 1 GB.*50,000 columns.*20 GB.*PCA"):
            es.LDA().fit(X, np.zeros(10**6, int))
        with pytest.raises(es.InputError, match="50,000 columns"):
            es.QDA().partial_fit(np.zeros((2, 50_000)), [0, 1])
        with pytest.raises(es.InputError, match="50,000 columns"):
            es.accumulate(X)


def test_a_chunk_that_does_not_fit_is_refused_with_a_budget_that_does():
    X = normal(100_000, 16)
    zarr.create_array("X.zarr", data=X, chunks=(100_000, 16))
    with es.options(memory="8MB"), pytest.raises(es.InputError, match="one of its chunks") as info:
        es.PCA().fit("X.zarr")
    with es.options(memory=re.findall(r'memory="(\w+)"', str(info.value))[0]):
        assert_same_pca(es.PCA().fit("X.zarr"), X)


def test_too_many_classes_are_refused_with_the_numbers():
    X, y = normal(30_000, 100), np.arange(30_000)
    with es.options(memory="32MB"):
        for learn in (es.LDA().fit, es.LDA().partial_fit):
            with pytest.raises(es.InputError, match=r"at least [\d,]+ classes.*room for"):
                learn(X, y)
        with pytest.raises(es.InputError, match=r"at least [\d,]+ classes"):
            es.accumulate(X, y % 1000, per_class=True)


@pytest.mark.slow
def test_the_most_classes_that_are_taken_are_solved_inside_the_budget():
    np.save("X.npy", normal(45_000, 64).astype("f4"))
    work = """
        with es.options(memory="80MB"):
            es.LDA().fit(es.open("X.npy", rows=slice(3 * {0})), np.arange(3 * {0}) // 3)
    """
    assert peak_above(work.format(100), work.format(15_000)) < 80e6
    with es.options(memory="80MB"), pytest.raises(es.InputError, match="classes"):
        es.LDA().fit("X.npy", np.arange(45_000) % 18_000)


def test_many_classes_that_fit_only_a_slower_plan_get_it():
    X, y = normal(12_000, 256), np.arange(12_000) % 2000
    np.save("X.npy", X)
    with es.options(memory="48MB", workers=4):
        means = es.accumulate("X.npy", y).class_means
    np.testing.assert_allclose(means, X.reshape(6, 2000, 256).mean(axis=0), atol=1e-14)


@pytest.mark.parametrize("setting", [{"memory": "lots"}, {"memory": 0}, {"workers": 0}])
def test_bad_options(setting):
    with pytest.raises(es.InputError, match=next(iter(setting))), es.options(**setting):
        pytest.fail("the block ran")


WARM_UP = """
    import zarr
    group = zarr.create_group("tiny.zarr")
    group["X"], group["y"] = np.random.default_rng(0).normal(size=(40, 4)), np.arange(40) % 2
    es.write(es.LDA().fit("tiny.zarr", "y").transform("tiny.zarr"), "tiny-scores.zarr")
"""


@pytest.mark.parametrize(
    ("shape", "chunks"),
    [((6_000_000, 8), (500_000, 8)), ((120_000, 512), (15_000, 32)), ((8192, 1536), (2048, 1536))],
    ids=["many labels", "column chunks", "wide"],
)
@pytest.mark.slow
def test_measured_memory_stays_inside_the_budget(shape, chunks):
    rng, group = np.random.default_rng(0), zarr.create_group("data.zarr")
    rows = group.create_array("X", shape=shape, chunks=chunks, dtype="f4", compressors=None)
    block = rng.standard_normal((chunks[0], shape[1]), dtype="f4")
    for at in range(0, shape[0], chunks[0]):
        rows[at : at + chunks[0]] = block
    group["y"] = rng.integers(10, size=shape[0])
    work = """
        with es.options(memory="128MB", workers=4):
            model = es.LDA().fit("data.zarr/X", "y")
            es.write(model.transform("data.zarr/X"), "scores.zarr")
    """
    assert peak_above(WARM_UP, work) < 128e6
    assert zarr.open_array("scores.zarr").shape[0] == shape[0]


@pytest.mark.slow
def test_a_result_larger_than_its_input_and_the_budget_is_streamed():
    es.PCA(2).fit(normal(50, 500)).save("pca.npz")
    zarr.create_array("scores.zarr", data=normal(100_000, 2), chunks=(100_000, 2))
    work = """
        with es.options(memory="128MB"):
            es.write(es.load("pca.npz").inverse_transform("scores.zarr"), "rows.npy")
    """
    assert peak_above(WARM_UP, work) < 128e6
    assert Path("rows.npy").stat().st_size > 400e6
    Path("rows.npy").unlink()


@pytest.mark.slow
def test_a_memmap_is_not_held_in_memory():
    np.lib.format.open_memmap("X.npy", "w+", "f4", (600_000, 128))[:1000] = normal(1000, 128)
    assert peak_above(WARM_UP, 'es.PCA(2).fit(np.load("X.npy", mmap_mode="r"))') < 128e6

"""`options(device=)`: blocks from files, the plan, and the choice of a GPU."""

import os
import subprocess
import sys
import types
from contextlib import nullcontext

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import eigenstream as es
from eigenstream.devices import libraries
from eigenstream.devices.base import Device
from eigenstream.devices.libraries import CupyDevice, TorchDevice, cuda_device
from eigenstream.engine.placement import Placement
from eigenstream.engine.runners import runner_for
from eigenstream.moments.device_sums import DeviceSums, device_bytes
from tests.support.commands import command
from tests.support.devices import fetches, put, strict
from tests.support.reference import assert_same_lda, assert_same_pca, blobs, normal


@pytest.mark.parametrize("dtype", ["<f4", ">f8", "<f2", "<u2", "u1"])
def test_blocks_from_a_file_are_summed_on_the_device(device, dtype):
    X, y = blobs(2**15 + 500)
    X = np.abs(9 * X).astype(dtype)
    np.save("X.npy", X)
    with es.options(device=device, workers=2), fetches(device) as shapes:
        lda = es.LDA().fit("X.npy", y)
    assert shapes and max(shape[0] for shape in shapes) <= 6
    assert_same_lda(lda, X, y)


def test_steps_gaps_and_checkpoints_go_with_a_device(device):
    X = np.abs(normal(3000, 5))
    X[7, 1] = np.nan
    np.save("X.npy", X)
    model = es.PCA(prepare=es.Prepare(log1p=True), missing="drop")
    with es.options(device=device, checkpoint="progress"), pytest.warns(es.EigenstreamWarning):
        model.fit("X.npy")
    assert_same_pca(model, np.log1p(np.delete(X, 7, axis=0)))


def test_sparse_rows_stay_on_the_host(device):
    X = scipy.sparse.random_array((300, 9), density=0.2, rng=0, format="csr")
    with es.options(device=device), fetches(device) as shapes:
        assert_same_pca(es.PCA(3).fit(X), X.toarray())
    assert not shapes


def test_a_task_reads_on_until_it_is_two_blocks_ahead(monkeypatch):
    events, send = [], Device.send

    def fence(self):
        done = events.count("sent")
        return lambda: events.append(done)

    def noted(self, array):
        events.extend(["sent"] * (array.shape == (10, 3)))
        return send(self, array)

    monkeypatch.setattr(Device, "fence", fence)
    monkeypatch.setattr(Device, "send", noted)
    with es.options(device=strict()):
        es.PCA().fit(iter(normal(5, 10, 3)))
    assert events == ["sent", "sent", 0, "sent", 1, "sent", 2, "sent"]


@pytest.mark.parametrize(("room", "tasks"), [(1.5, 1), (2.5, 2)])
def test_no_more_tasks_run_than_the_device_has_room_for(monkeypatch, room, tasks):
    np.save("X.npy", normal(3000, 8))
    monkeypatch.setattr("eigenstream.engine.plan._SMALL_WORK", 0)
    started, empty = [], DeviceSums.empty
    monkeypatch.setattr(Device, "free_bytes", lambda self: room * device_bytes(8))
    monkeypatch.setattr(DeviceSums, "empty", lambda *given: started.append(1) or empty(*given))
    with es.options(device=strict(), workers=4):
        assert es.PCA().fit("X.npy").n_samples_seen_ == 3000
    assert len(started) == tasks


def test_each_worker_sums_on_its_own_device(client, monkeypatch):
    X, y = blobs(5000)
    np.save("X.npy", X)
    with es.options(device=strict()):
        assert_same_lda(es.LDA().fit("X.npy", y), X, y)
    with es.options(device="cuda"):
        assert sorted(Placement.chosen(runner_for(False)).ranks.values()) == [0, 1]

        def show_only(dask_worker):
            os.environ["CUDA_VISIBLE_DEVICES"] = str(dask_worker.name)

        before = os.environ.get("CUDA_VISIBLE_DEVICES")
        client.run(show_only)
        try:
            assert list(Placement.chosen(runner_for(False)).ranks.values()) == [0, 0]
        finally:
            client.run(os.unsetenv, "CUDA_VISIBLE_DEVICES")
            client.run(lambda: os.environ.pop("CUDA_VISIBLE_DEVICES"))
            if before is not None:
                client.run(lambda: os.environ.update(CUDA_VISIBLE_DEVICES=before))


@pytest.fixture
def four_gpus(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 2)
    return torch


def test_a_name_and_a_rank_choose_the_gpu(four_gpus):
    chosen = [cuda_device(*given) for given in (["cuda"], ["cuda", 5], ["cuda:3", 5])]
    assert chosen == [TorchDevice.named(f"cuda:{number}") for number in (2, 1, 3)]
    with pytest.raises(es.InputError, match=r'4 GPU.* to "cuda:3"'):
        cuda_device("cuda:4")


def test_cupy_serves_where_pytorch_has_no_gpu(monkeypatch):
    """A stand-in for CuPy, made of NumPy, shows that the calls fit together."""
    sent, space = [], types.SimpleNamespace
    runtime = space(getDeviceCount=lambda: 2, getDevice=lambda: 1, memGetInfo=lambda: (2**33, 0))
    stream = space(record=lambda: space(synchronize=lambda: None))
    cupy = space(
        cuda=space(
            is_available=lambda: True,
            runtime=runtime,
            Device=nullcontext,
            get_current_stream=lambda: stream,
        ),
        get_default_memory_pool=lambda: space(free_bytes=lambda: 0),
        asarray=lambda array: sent.append(array.shape) or array,
        asnumpy=np.asarray,
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(libraries, "_cuda_of", lambda name: cupy.cuda if name == "cupy" else None)
    on_numpy = space(**vars(np) | {"zeros": lambda shape, dtype, device: np.zeros(shape, dtype)})
    monkeypatch.setattr(CupyDevice, "xp", on_numpy)
    X, y = blobs()
    with es.options(device="cuda"):
        assert Placement.chosen().device() == CupyDevice.numbered(1)
        assert_same_lda(es.LDA().fit(X, y), X, y)
    assert X.shape in sent


def test_a_gpu_that_is_not_there_is_refused(monkeypatch):
    monkeypatch.setattr(libraries, "_cuda_of", lambda name: None)
    np.save("X.npy", normal(20, 3))
    with es.options(device="cuda"), pytest.raises(es.InputError, match="needs a GPU"):
        es.PCA().fit("X.npy")
    outcome = command("pca", "X.npy", "--device", "cuda:1")
    assert outcome.status and "needs a GPU" in outcome.err
    assert command("pca", "X.npy", "--device", "cpu").status == 0


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "mps", 0])
def test_unknown_devices_are_refused(name):
    with pytest.raises(es.InputError, match='Use "cpu", "cuda"'), es.options(device=name):
        pass


def test_what_is_sent_is_a_copy(device):
    block = normal(2000, 500)
    expected, sent = block.copy(), device.send(block)
    block[:] = 0
    assert_array_equal(device.fetch(sent), expected)
    assert device.free_bytes() > 0 and put(device, block).shape == block.shape


def test_a_fit_on_the_host_imports_no_tensor_library():
    code = (
        "import sys, numpy, eigenstream as es; es.PCA().fit_transform(numpy.eye(3));"
        "assert not {'torch', 'jax', 'cupy', 'array_api_compat'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)

"""A small job loads only the libraries that it uses."""

import subprocess
import sys

import numpy as np
import pytest

import eigenstream as es

SLOW = {"sklearn", "dask", "distributed", "zarr", "h5py", "pandas", "fsspec"}
SLOW |= {"scipy.sparse", "scipy.spatial", "scipy.special", "scipy.stats"}
COMMANDS = """
from eigenstream.cli.app import app

for line in (
    "pca small.npy -o m.npz",
    "pca other.npy -o n.npz --memory 100MB",
    "info small.npy",
    "info m.npz",
    "merge m.npz n.npz -o both.npz",
):
    assert not app(line.split(), standalone_mode=False)

import eigenstream as es

es.accumulate("small.npy").save("moments.npz")
"""


def modules_after(program):
    done = subprocess.run(
        [sys.executable, "-c", f"{program}\nimport sys; print(*sys.modules)"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split())


@pytest.mark.slow
def test_commands_on_a_small_file_import_neither_scikit_learn_nor_dask():
    X = np.random.default_rng(0).normal(size=(800, 20))
    np.save("small.npy", X[:400]), np.save("other.npy", X[400:])
    assert not modules_after(COMMANDS) & SLOW
    np.testing.assert_allclose(es.load("both.npz").mean_, X.mean(axis=0))
    assert es.load("moments.npz").count == 400


@pytest.mark.slow
def test_a_setting_of_dask_holds_though_the_program_never_imports_dask(monkeypatch):
    monkeypatch.setenv("DASK_NUM_WORKERS", "7")
    program = "from eigenstream.engine.runners import Threads; assert Threads().threads == 7"
    assert "dask" in modules_after(program)


@pytest.mark.parametrize(
    "size", ["512MB", "2 GiB", "1.5g", "1e9", "64 kb", "3Mi", "100", 10**8, 2e9]
)
def test_a_size_means_what_it_does_to_dask(size):
    from dask.utils import parse_bytes

    from eigenstream.engine.options import current

    with es.options(memory=size):
        assert current().memory == parse_bytes(size)

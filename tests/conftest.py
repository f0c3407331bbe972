import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# No test may ask any host but this one, whatever credentials the machine has.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# BLAS's idle threads would spin for tens of milliseconds, on a core that another test is using.
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "12"
# The processes that tests start import from `tests` and `benchmarks` too.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
# For `scripts/test tests/test_combinations.py --hypothesis-profile long`, which draws new cases.
settings.register_profile(
    "long", settings.get_profile("seeded"), derandomize=False, max_examples=2000
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("tests.support")


def pytest_collection_finish():
    # Each full collection would otherwise walk every test and all that the libraries hold.
    gc.freeze()


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def _cluster():
    import dask
    from distributed import LocalCluster

    # It is idle for most of the run, and would spend that time watching itself.
    quiet = {
        "distributed.worker.profile.enabled": False,
        "distributed.admin.tick.interval": "1s",
        "distributed.admin.system-monitor.interval": "5s",
    }
    with dask.config.set(quiet):
        cluster = LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        )
    with cluster:
        yield cluster


@pytest.fixture
def client(_cluster):
    """An active client of two worker processes, which tests share and so must not harm."""
    from distributed import Client

    with Client(_cluster) as active:
        yield active

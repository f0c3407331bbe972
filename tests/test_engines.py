"""The guide's examples for Spark and Ray, on this machine alone. They skip without those."""

import re
import sys

import numpy as np
import pytest

import eigenstream as es
from tests.support.reference import ROOT

pytestmark = pytest.mark.slow


def run_example(heading, **names):
    """Run the example that makes the files, then the one under a heading, which checks itself."""
    page = (ROOT / "docs/guides/dask.md").read_text()
    rows = np.random.default_rng(0).normal(size=(3000, 3))
    namespace = {"__name__": "__main__", "es": es, "np": np, "X": rows, **names}
    for title in ("## Other engines", f"### {heading}"):
        text = page.partition(f"\n{title}\n")[2]
        exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], namespace)
    return namespace["moments"]


def test_spark(monkeypatch):
    sql = pytest.importorskip("pyspark.sql")
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    settings = {
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.files.minPartitionNum": "3",
    }
    with sql.SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as spark:
        assert run_example("Spark", spark=spark).count == 3000


def test_ray(monkeypatch, tmp_path):
    # Even with its statistics off, Ray asks cloud metadata services unless it finds this file.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    # With this, Ray takes the loopback address for its own.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    ray = pytest.importorskip("ray")
    with ray.init(
        "local",
        num_cpus=1,
        num_gpus=0,
        include_dashboard=False,
        object_store_memory=2**27,
        _node_ip_address="127.0.0.1",
    ):
        assert run_example("Ray").count == 3000

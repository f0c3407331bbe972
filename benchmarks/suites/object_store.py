"""How far reads overlap when each request to a store takes 50 ms."""

import time
from typing import Any

import fsspec
import numcodecs
import numpy as np
import zarr
from fsspec.implementations.local import LocalFileSystem

import eigenstream as es
from benchmarks.harness import Bench, table

LATENCY = 0.05
CHUNK = (256, 64)
KEYS_IN_A_LISTING = 1000


class SlowFileSystem(fsspec.AbstractFileSystem):
    """A local folder that answers each request late, and lists keys in pages as S3 does."""

    protocol, root_marker = "slow", "/"
    disk = LocalFileSystem()

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        time.sleep(LATENCY)
        return self.disk.info(self._strip_protocol(path))

    def ls(self, path: str, detail: bool = True, **_: Any) -> Any:
        time.sleep(LATENCY)
        return self.disk.ls(self._strip_protocol(path), detail)

    def find(self, path: str, *_: Any, **__: Any) -> list[str]:
        keys = self.disk.find(self._strip_protocol(path))
        time.sleep(LATENCY * (1 + len(keys) // KEYS_IN_A_LISTING))
        return keys

    def cat_file(self, path: str, start: Any = None, end: Any = None, **_: Any) -> bytes:
        time.sleep(LATENCY)
        return self.disk.cat_file(self._strip_protocol(path), start, end)


def run(bench: Bench) -> None:
    fsspec.register_implementation("slow", SlowFileSystem, clobber=True)
    count, path = bench.rows(1000), bench.folder / "X.zarr"
    X = np.random.default_rng(0).standard_normal((count * CHUNK[0], CHUNK[1]), np.float32)
    zarr.create_array(path, data=X, chunks=CHUNK)

    def one_by_one() -> None:
        store, codec = SlowFileSystem(), numcodecs.Zstd()
        for number in range(count):
            codec.decode(store.cat_file(f"{path}/c/{number}/0"))

    def fit(workers: int | None) -> Any:
        with es.options(workers=workers):
            return es.PCA(16).fit(f"slow://{path}").explained_variance_

    exact = es.PCA(16).fit(X).explained_variance_
    timings = bench.in_turns(
        {
            "reading the chunks one by one": one_by_one,
            "eigenstream fit, one thread": lambda: fit(1),
            "eigenstream fit": lambda: fit(None),
        }
    )
    serial = timings["reading the chunks one by one"].seconds
    rows = [
        (
            name,
            f"{it.seconds:.2f} s",
            f"{serial / it.seconds:.1f}×",
            "" if it.result is None else f"{np.abs(it.result - exact).max() / exact[0]:.0e}",
        )
        for name, it in timings.items()
    ]
    title = f"{count:,} Zarr chunks of 66 kB, with {1000 * LATENCY:.0f} ms added to each request"
    table(title, ("", "time", "speed-up", "error / λ₁"), rows)

"""Sources that log their reads, and that fail, hang or kill their process at a chosen row."""

import os
import signal
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import zarr

import eigenstream as es
from eigenstream.data.reading import block_ranges
from eigenstream.data.source import Source

CHUNK = 50


def stored(X, y=None, path="data.zarr"):
    """Store rows in chunks of `CHUNK`, with any labels beside them as "y". Return their path."""
    group = zarr.open_group(path, mode="w")
    group.create_array("X", data=X, chunks=(CHUNK, X.shape[1]))
    if y is not None:
        group.create_array("y", data=np.asarray(y))
    return f"{path}/X"


class Watched(Source):
    """A stored array that logs each chunk that it reads, in whatever process.

    `fault` is called before the chunk that starts at row `at`, or else before every chunk, the
    first `times` that it is met after `spared` times.
    """

    def __init__(self, path, fault=None, at=None, times=1, spared=0, seconds=0.0):
        self._inner, self._log = es.open(path), Path("reads.log").absolute()
        self._fault, self._at, self._seconds = fault, at, seconds
        self._struck = range(spared, spared + times)
        self.info, self.stamp = replace(self._inner.info, chunks=None), self._inner.stamp
        self._log.write_text("")

    def read(self, start, stop, block_rows):
        for low, high in block_ranges(start, stop, self.info.chunk_rows):
            with self._log.open("a") as log:
                log.write(f"{low} {os.getpid()}\n")
            struck = self._at in (low, None) and self.starts().count(low) - 1 in self._struck
            if self._fault and struck:
                self._fault()
            time.sleep(self._seconds)
            yield from self._inner.read(low, high, block_rows)

    def read_bytes(self, block_rows):
        return self._inner.read_bytes(block_rows)

    def sibling(self, name):
        return self._inner.sibling(name)

    def starts(self):
        """Return the first row of each chunk that was read, in the order of reading."""
        return [int(row) for row, _ in self._reads()]

    def readers(self):
        return {int(pid) for _, pid in self._reads()}

    def _reads(self):
        return [line.split() for line in self._log.read_text().splitlines()]


class PowerCut(Exception):
    pass


def fail():
    raise PowerCut


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def until(condition, seconds=120):
    """Wait for something that another process does."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)

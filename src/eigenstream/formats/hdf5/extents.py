"""Reading a long vector that HDF5 stores in many small, unfiltered chunks, as AnnData's are.

h5py reads such chunks one by one under its lock. Most lie end to end in the file, so they are read
here in long runs, by any number of threads.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from eigenstream.blocks import Array
from eigenstream.data.readers.raw import read_into
from eigenstream.data.reading import block_ranges, reading
from eigenstream.io.location import Location


@dataclass(frozen=True)
class Extents:
    """Runs of values: the number of each one's first value, and its offset in the file."""

    firsts: list[int]
    offsets: list[int]
    dtype: np.dtype

    @classmethod
    def of(cls, dataset: Any) -> "Extents | None":
        """Return the runs of a dataset, or None unless every chunk is there and whole."""
        chunks: list[Any] = []
        dataset.id.chunk_iter(chunks.append)
        (length,), dtype = dataset.chunks, dataset.dtype
        found = sorted((it.chunk_offset[0], it.size, it.byte_offset) for it in chunks)
        firsts, sizes, offsets = np.array(found, np.int64).reshape(-1, 3).T
        if not np.array_equal(firsts, np.arange(0, len(dataset), length)):
            return None
        if (sizes != length * dtype.itemsize).any():
            return None
        apart = np.append(True, np.diff(offsets) != sizes[1:])
        return cls([*firsts[apart].tolist(), len(dataset)], offsets[apart].tolist(), dtype)

    def read(
        self, name: str, location: Location, start: int, stop: int, block_rows: int
    ) -> Iterator[Array]:
        """Yield blocks of one column."""
        buffer = np.empty(min(block_rows, stop - start), self.dtype)
        with reading(name, start, stop), location.open() as file:
            for low, high in block_ranges(start, stop, block_rows):
                at = low
                while at < high:
                    run = bisect_right(self.firsts, at) - 1
                    end = min(self.firsts[run + 1], high)
                    offset = self.offsets[run] + (at - self.firsts[run]) * self.dtype.itemsize
                    read_into(file, offset, buffer[at - low : end - low])
                    at = end
                yield buffer[: high - low, None]

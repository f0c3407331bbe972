"""The file that HDF5 writes to."""

import io
from collections.abc import Iterator
from typing import Any

from eigenstream.blocks import Array


class Hdf5Target(io.FileIO):
    """Hides a failed write from HDF5, which would crash on closing, and raises it later."""

    _failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self._failure = error.with_traceback(None)
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._failure = error.with_traceback(None)
            return 0

    def guard(self, blocks: Iterator[Array]) -> Iterator[Array]:
        """Yield the blocks until a write has failed."""
        for block in blocks:
            if self._failure:
                raise self._failure
            yield block

    def __exit__(self, *raised: Any) -> None:
        self.close()
        if self._failure:
            raise self._failure

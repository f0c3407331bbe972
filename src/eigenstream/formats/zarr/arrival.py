"""How many rows of a Zarr array have arrived.

Zarr's `append` makes an array longer and then writes the rows, which until then read as the fill
value. Zarr also leaves out a chunk that truly holds only that value, so this is a judgement.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from eigenstream.blocks import Array
from eigenstream.data.source import Box
from eigenstream.formats.zarr.chunks import Chunks
from eigenstream.io.location import Location

WRITTEN_ROWS = "eigenstream_rows"
"""The attribute of a result that says how many rows it had when all of them were written."""

# How many row chunks from the end are searched for the start of the latest append.
_LOCAL_ROW_CHUNKS, _REMOTE_ROW_CHUNKS = 4096, 32
# The last row chunk is read whole, outside any memory plan, so one larger than this is not judged.
_MOST_BYTES = 2**26


@dataclass(frozen=True)
class Arrival:
    """The end of a matrix whose chunks are all of one shape."""

    folder: Location
    chunks: Chunks
    read: Callable[[Box], Array]

    def rows(self, surely: bool) -> int:
        """Return the rows before any that are not written, or if `surely`, that may not be."""
        array = self.chunks.array
        length, row_bytes = array.shape[0], math.prod(array.shape[1:]) * array.dtype.itemsize
        too_large = self.chunks.chunk_rows * row_bytes > _MOST_BYTES
        if too_large or array.attrs.get(WRITTEN_ROWS) == length:
            return length
        stored = self.chunks.first_row(self.chunks.stored_row_chunks())
        if not surely:
            if stored in (0, length):
                return length
            end, fill_is_data = self._before_fill(stored)
            return length if fill_is_data or not end else end
        resized = self._written_at(self.chunks.marker)
        if stored and (gap := self._gap_before(stored, resized)) is not None:
            return self._before_fill(gap)[0]
        if stored < length:
            return self._before_fill(stored)[0]
        written = self._written_at(self._last_key(length - 1))
        if written is None or resized is None or written > resized:
            return length
        end, fill_is_data = self._before_fill(length)
        return length if fill_is_data and written == resized else end

    def _gap_before(self, stop: int, resized: float | None) -> int | None:
        """Return the end of the rows before any that the latest append has skipped so far."""
        step, gap = self.chunks.object_rows, None
        starts = range((stop - 1) // step * step, -1, -step)
        for start in starts[: _LOCAL_ROW_CHUNKS if self.folder.is_local else _REMOTE_ROW_CHUNKS]:
            written = self._written_at(self._last_key(start))
            if written is None:
                gap = start
            elif resized is not None and written < resized:
                # The append began after this row chunk, or inside it and has yet to rewrite it.
                end = start + step
                return end if end < stop and self._is_fill(end - 1, end).all() else gap
        return None

    def _before_fill(self, stop: int) -> tuple[int, bool]:
        """Return the end of the last row that holds data, and whether the fill value is in use."""
        step = self.chunks.chunk_rows
        for start in range((stop - 1) // step * step, -1, -step):
            fill = self._is_fill(start, stop)
            if len(rows := np.flatnonzero(~fill.all(axis=1))):
                return start + int(rows[-1]) + 1, bool(fill[: rows[-1] + 1].any())
            stop = start
        return 0, False

    def _is_fill(self, start: int, stop: int) -> Array:
        array = self.chunks.array
        values = self.read((slice(start, stop), *(slice(0, n) for n in array.shape[1:])))
        values, fill = values.reshape(stop - start, -1), array.fill_value or 0
        return np.isnan(values) if np.isnan(fill) else values == fill

    def _last_key(self, row: int) -> str:
        across = (count - 1 for count in self.chunks.object_counts[1:])
        return self.chunks.key((row // self.chunks.object_rows, *across))

    def _written_at(self, key: str) -> float | None:
        """Return when an object was written. None if it is absent, or the store will not say."""
        for name, time in ((self.folder / key).version() or {}).items():
            if name.lower().replace("_", "") in ("mtime", "lastmodified", "created"):
                if isinstance(time, datetime):
                    return time.timestamp()
                if isinstance(time, int | float):
                    return time
        return None

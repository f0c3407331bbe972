"""One Parquet file, read a page at a time however large its row groups are."""

import re
import uuid
from bisect import bisect_left, bisect_right
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any

import numpy as np

from eigenstream.data.readers.arrow import BatchSource, first_length, pa
from eigenstream.data.readers.forwards import Chunk, Forwards
from eigenstream.data.reading import reading
from eigenstream.data.stamp import Stamp
from eigenstream.errors import require
from eigenstream.formats.damage import refusing_damage
from eigenstream.io.location import Location

pq = require("pyarrow.parquet", "tables")

_BUFFER_BYTES = 2**16
_DECODED_BYTES = 2**24
# A column holds its dictionary and one page, each both packed and unpacked. These writers keep
# pages to about 1 MB. Others may store a row group's whole column as one page.
_SMALL_PAGES = re.compile(r"parquet-(cpp|mr|rs)|Polars")
_PAGE_BYTES = 2**21


@dataclass(frozen=True)
class _File:
    """A file as it was at one opening, which is what footers and cursors are kept for."""

    token: str
    location: Location = field(compare=False)

    @contextmanager
    def reader(self, footer: Any = None) -> Iterator[Any]:
        place = self.location
        with pa.OSFile(place.path) if place.is_local else place.open() as file:
            # With either default, a row group's whole columns would be in memory at once.
            yield pq.ParquetFile(
                file,
                metadata=footer,
                buffer_size=_BUFFER_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
            )


@lru_cache(maxsize=4)
def _footer(file: _File) -> Any:
    """Return a file's metadata, which grows with the file and so is not parsed by each task."""
    with file.reader() as reader:
        return reader.metadata


class ParquetSource(BatchSource):
    """A file, with the text columns whose one value each is given by its `partition`."""

    def __init__(self, location: Location, partition: dict[str, str | None]) -> None:
        self.location, self.stamp = location, Stamp.of(location)
        self._file = _File(uuid.uuid4().hex, location)
        with refusing_damage(location.name, pa.ArrowException, OSError):
            footer = _footer(self._file)
            with self._file.reader(footer) as reader:
                fields = reader.schema_arrow
        self._types = fields.types
        for name in partition.keys() - fields.names:
            fields = fields.append(pa.field(name, pa.string()))
        self._partition = partition
        lengths = [footer.row_group(i).num_rows for i in range(footer.num_row_groups)]
        self._edges = list(accumulate(lengths, initial=0))
        chunk_rows = max([*lengths, 1])
        self._describe_fields(
            fields, location.name, self._edges[-1], chunk_rows=chunk_rows, sequential=True
        )
        self._leaves = list(accumulate(map(_count_leaves, self._types), initial=0))
        self._page_bytes = np.zeros(self._leaves[-1], np.int64)
        if lengths:
            largest = footer.row_group(lengths.index(max(lengths)))
            for j in range(largest.num_columns):
                self._page_bytes[j] = largest.column(j).total_uncompressed_size
        if _SMALL_PAGES.match(footer.created_by or ""):
            self._page_bytes = self._page_bytes.clip(max=_PAGE_BYTES)
        self._lengths: dict[int, int] = {}

    def batches(self, start: int, stop: int, block_rows: int) -> Iterator[Any]:
        if self.chosen[0] >= len(self._types):
            value = pa.scalar(self._partition[self.schema.names[self.chosen[0]]], pa.string())
            for at in range(start, stop, block_rows):
                yield pa.record_batch([pa.repeat(value, min(block_rows, stop - at))], [""])
            return
        groups = range(bisect_right(self._edges, start) - 1, bisect_left(self._edges, stop))
        key = (self._file, self.chosen, groups.stop, block_rows)
        chunks = partial(self._read_chunks, self.chosen, groups, self._decoded_rows(block_rows))
        with Forwards(key, chunks, more=stop < self._edges[groups.stop]) as forwards:
            while start < stop:
                with reading(self.name, start, min(start + block_rows, stop)):
                    first, last, batch = forwards.chunk_with(start)
                for at in range(start, min(last, stop), block_rows):
                    yield batch.slice(at - first, min(block_rows, stop - at))
                start = last

    def read_bytes(self, block_rows: int) -> int:
        stored = (self._leaves[j] for j in self.chosen if j < len(self._types))
        pages = sum(2 * int(self._page_bytes[leaf]) + 2 * _BUFFER_BYTES for leaf in stored)
        # Lists are decoded with two levels for each number, into buffers that grow by doubling.
        per_row = (
            4 * (self.info.row_bytes + 4 * self.width) if self.is_list else 3 * self.info.row_bytes
        )
        return pages + min(self._decoded_rows(block_rows), self.n_rows) * per_row

    def boundary(self, row: int) -> int:
        return self._edges[bisect_left(self._edges, min(row, self.n_rows))]

    def list_length(self, column: int) -> int:
        if column not in self._lengths:
            chunks = self._read_chunks((column,), range(len(self._edges) - 1), 16)
            with reading(self.schema.table, 0, self.n_rows):
                lists = (chunk.content.column(0) for chunk in chunks)
                self._lengths[column] = first_length(self._types[column], lists)
        return self._lengths[column]

    def _decoded_rows(self, block_rows: int) -> int:
        """Return the rows to decode at once: several blocks, to keep a dictionary in cache."""
        most = min(_DECODED_BYTES // max(block_rows * self.info.row_bytes, 1), 8, len(self.chosen))
        return block_rows * max(most, 1)

    def _read_chunks(self, columns: tuple[int, ...], groups: range, rows: int) -> Generator[Chunk]:
        # By number, since a name with a dot in it could also be a path into a struct.
        leaves = [i for j in columns for i in range(self._leaves[j], self._leaves[j + 1])]
        at = self._edges[groups.start]
        with self._file.reader(_footer(self._file)) as file:
            for batch in file.reader.iter_batches(rows, groups, leaves, use_threads=False):
                yield Chunk(at, at := at + batch.num_rows, batch)


def _count_leaves(kind: Any) -> int:
    """Return how many of a file's physical columns store a column of this type."""
    kind = getattr(kind, "storage_type", kind)
    return sum(_count_leaves(kind.field(i).type) for i in range(kind.num_fields)) or 1

"""A Hugging Face `Dataset`, read through its own slicing, which follows `shuffle` and `select`."""

import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np

from eigenstream.blocks import Rows
from eigenstream.data.info import Info
from eigenstream.data.readers.arrow import BatchSource, first_length, pa
from eigenstream.data.reading import block_ranges, reading
from eigenstream.data.source import Source
from eigenstream.data.stamp import Stamp
from eigenstream.io.location import Location

_RELEASE_BYTES = 2**24
# To map the files again takes time that grows with them, so it is done at most this often a pass.
_MOST_RELEASES = 256


class _Mapped:
    """A dataset whose files are mapped afresh now and then, to give back the pages read so far."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self._unreleased = dataset, 0
        # A dataset on disk is pickled as the paths of its files.
        self._pickled = pickle.dumps(dataset) if dataset.cache_files else None
        self._most = max(_RELEASE_BYTES, dataset.data.nbytes // _MOST_RELEASES)
        self._release()

    def rows(self, start: int, stop: int) -> Any:
        """Return some rows as an Arrow table."""
        if self._unreleased > self._most:
            self._release()
        table = self._dataset[start:stop]
        self._unreleased += table.nbytes
        return table

    def _release(self) -> None:
        self._unreleased = 0
        if self._pickled is not None:
            self._dataset = pickle.loads(self._pickled)


class DatasetSource(BatchSource):
    def __init__(self, dataset: Any, columns: list[str], name: str) -> None:
        self.stamp, self._mapped = _stamp_of(dataset), _Mapped(dataset.with_format("arrow"))
        # Without pandas' metadata, which may describe the frame that it was once made from.
        metadata = dataset.features.arrow_schema.metadata
        fields = pa.schema([dataset.data.schema.field(column) for column in columns], metadata)
        self._types = fields.types
        self._describe_fields(
            fields, name, len(dataset), in_memory=not self.stamp.files, local=True
        )

    def batches(self, start: int, stop: int, block_rows: int) -> Iterator[Any]:
        return self._batches(self.chosen, start, stop, block_rows)

    def read_bytes(self, block_rows: int) -> int:
        mapped = 0 if self.info.in_memory else 2 * _RELEASE_BYTES
        return 4 * block_rows * self.info.row_bytes + mapped

    def list_length(self, column: int) -> int:
        lists = (batch.column(0) for batch in self._batches((column,), 0, self.n_rows, 16))
        return first_length(self._types[column], lists)

    def _batches(
        self, columns: tuple[int, ...], start: int, stop: int, block_rows: int
    ) -> Iterator[Any]:
        names = [self.schema.names[j] for j in columns]
        for low, high in block_ranges(start, stop, block_rows):
            with reading(self.name, low, high):
                table = self._mapped.rows(low, high).select(names).combine_chunks()
            yield from table.to_batches()


class ComputedColumn(Source):
    """A column that comes from a transform or from a struct, and so only as Python objects."""

    def __init__(self, column: Any, name: str) -> None:
        self._column, first, dataset = column, np.asarray(column[:1]), column
        while hasattr(dataset, "source"):
            dataset = dataset.source
        self.stamp = _stamp_of(dataset)
        dtype = first.dtype if first.dtype.kind not in "biu" else np.dtype(float)
        self.info = Info(name, len(dataset), first.shape[1:], dtype, in_memory=True, local=True)

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        for low, high in block_ranges(start, stop, block_rows):
            with reading(self.name, low, high):
                block = np.asarray(self._column[low:high], self.dtype)
                block = block.reshape(high - low, self.width)
            yield block

    def read_bytes(self, block_rows: int) -> int:
        # A Python float and its place in a list take 32 bytes.
        return 48 * block_rows * self.width


def _stamp_of(dataset: Any) -> Stamp:
    return Stamp.of(*(Location.of(file["filename"]) for file in dataset.cache_files))

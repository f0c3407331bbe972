"""Dask arrays, whose blocks reach a task as its dependencies."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from eigenstream.blocks import Indices, Rows, is_sparse
from eigenstream.data.info import Info
from eigenstream.data.memory import MemorySource
from eigenstream.data.request import is_a
from eigenstream.data.source import Source
from eigenstream.data.sparse import SparseSource
from eigenstream.data.stamp import Stamp
from eigenstream.errors import InputError

# When block lengths are unknown, row r of block b has the number b·_STRIDE + r.
_STRIDE = 2**36


@dataclass(frozen=True)
class Provenance:
    """What a lazy result says of itself. It travels with every array that is derived from it."""

    stamp: Stamp = field(repr=False)
    """That of the input, which the result has yet to read."""
    task_bytes: int
    """The memory that one task needs, besides its result."""
    local: bool
    names: tuple[str, ...] | None
    source: Source | None = field(default=None, repr=False, compare=False)
    """The input, whose rows are those of the result. A derived array may have others."""
    fitted_on: frozenset[str] = field(default=frozenset(), repr=False)
    """The files that the model learned from, which the result may not replace either."""

    @property
    def origin(self) -> Source | None:
        """The first input of a result of results, unless some step may have moved the rows."""
        earlier = self.source.provenance if isinstance(self.source, DaskSource) else None
        return earlier.origin if earlier and earlier.task_bytes else self.source

    def __getstate__(self) -> dict[str, Any]:
        """Keep the input from a scheduler, which has no use for it."""
        return vars(self) | {"source": None}

    def layer(self, tasks: Mapping[Hashable, Any]) -> Any:
        """Return the tasks of the result as a layer of a Dask graph that carries this."""
        from dask.highlevelgraph import MaterializedLayer

        return MaterializedLayer(tasks, collection_annotations={"eigenstream": self})

    @staticmethod
    def on(layer: Any) -> "Provenance | None":
        """Return the provenance that a layer of a graph carries, if it is that of a result."""
        return (getattr(layer, "collection_annotations", None) or {}).get("eigenstream")

    @classmethod
    def of(cls, array: Any) -> "Provenance":
        """Return the provenance of all the results that an array is computed from."""
        layers = getattr(array.__dask_graph__(), "layers", {})
        found = {name: known for name, layer in layers.items() if (known := cls.on(layer))}
        own = found.get(array.name)
        return cls(
            Stamp.joined(origin.stamp for origin in found.values()),
            sum(origin.task_bytes for origin in found.values()),
            any(origin.local for origin in found.values()),
            None if own is None else own.names,
            None if own is None else own.source,
        )


def is_dask_array(data: Any) -> bool:
    return is_a(data, "dask.array", "Array") or is_a(data, "dask.array.core", "Array")


def as_task_array(array: Any) -> Any:
    """Return a Dask array as a graph of tasks. With `array.query-planning` it is an expression."""
    if not hasattr(array, "expr"):
        return array
    from dask.array.core import Array

    lowered = array.optimize()
    return Array(dict(lowered.__dask_graph__()), lowered.name, lowered.chunks, meta=lowered._meta)


class DaskSource(Source):
    """An array, rechunked so that each block holds whole rows. It reads the arrays `stored`."""

    def __init__(self, array: Any, name: str = "X", stored: Sequence[Source] = ()) -> None:
        if not array.ndim or np.isnan(array.shape[1:]).any():
            raise InputError(f"{name} has no known width. Call compute_chunk_sizes() on it first.")
        given, self._stored, self.provenance = array, stored, Provenance.of(array)
        if any(count > 1 for count in array.numblocks[1:]):
            array = array.rechunk(dict.fromkeys(range(1, array.ndim), -1), method="tasks")
        self.array, counted = array, not np.isnan(array.shape[0])
        lengths = array.chunks[0] if counted else [_STRIDE] * array.numblocks[0]
        self.edges: Indices = np.cumsum([0, *lengths], dtype=np.intp)
        # The tasks of a lazy result check their own files.
        stamps = [self.provenance.stamp.unwatched(), *(source.stamp for source in stored)]
        self.stamp = replace(Stamp.joined(stamps), options={})
        row_shape = tuple(map(int, array.shape[1:]))
        self.info = Info(
            name,
            int(self.edges[-1]),
            row_shape,
            array.dtype,
            entries=math.prod(row_shape) if is_sparse(array._meta) else None,
            counted=counted,
            chunk_rows=max(*lengths, 1),
            local=self.provenance.local,
            array=given,
            lazy=(array,),
            # Dask holds a block's inputs, such as its column chunks, while it makes the block.
            held_row_bytes=2 * math.prod(row_shape) * array.dtype.itemsize if counted else 0,
        )

    def warnings(self) -> list[str]:
        return [warning for source in self._stored for warning in source.warnings()][:1]

    def with_counts(self) -> "DaskSource":
        return (
            self
            if self.info.counted
            else DaskSource(self.array.copy().compute_chunk_sizes(), self.name, self._stored)
        )

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        for i in self._blocks(start, stop):
            computed = self._window(range(i, i + 1)).holding([self.array.blocks[i].compute()])
            yield from computed.read(start, stop, block_rows)

    def read_bytes(self, block_rows: int) -> int:
        return self.info.chunk_rows * self.info.held_row_bytes

    def boundary(self, row: int) -> int:
        return int(self.edges[np.searchsorted(self.edges, min(row, self.n_rows))])

    def window(self, start: int, stop: int) -> Any:
        from dask.task_spec import List, Task, TaskRef

        blocks, corner = self._blocks(start, stop), (0,) * len(self.row_shape)
        references = List(*(TaskRef((self.array.name, i, *corner)) for i in blocks))
        return Task(None, self._window(blocks).holding, references)

    def _blocks(self, start: int, stop: int) -> range:
        first = int(np.searchsorted(self.edges, start, "right")) - 1
        return range(first, int(np.searchsorted(self.edges, stop)))

    def _window(self, blocks: range) -> "_Window":
        return _Window(self, self.edges[blocks.start : blocks.stop + 1].tolist())


class _Window(Source):
    """Some blocks of a Dask array: described when the graph is built, held when a task runs."""

    def __init__(self, whole: Source, edges: list[int], parts: Sequence[Source] = ()) -> None:
        self.info = replace(whole.info, array=None, lazy=())
        self.stamp, self._edges, self._parts = whole.stamp, edges, parts

    def holding(self, blocks: list[Any]) -> "_Window":
        """Return the window with its computed blocks, which Dask does not check for shape."""
        parts: list[Source] = []
        for block, first, last in zip(blocks, self._edges, self._edges[1:], strict=False):
            declared = (last - first if self.info.counted else block.shape[0], *self.row_shape)
            if block.shape != declared or block.dtype.kind == "c":
                raise InputError(
                    f"{self.locate(first)} starts a block of {block.dtype} with the shape "
                    f"{block.shape}, where the array declares {self.dtype} and {declared}. "
                    "Correct the chunks= or dtype= that it was built with."
                )
            parts.append(
                (SparseSource if is_sparse(block) else MemorySource)(block, self.name, first)
            )
        return _Window(self, self._edges, parts)

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        for first, part in zip(self._edges, self._parts, strict=False):
            yield from part.read(max(start, first), min(stop, part.n_rows), block_rows)

    def read_bytes(self, block_rows: int) -> int:
        return 0

    def locate(self, row: int) -> str:
        if self.info.counted or row < _STRIDE:
            return super().locate(row)
        return f"{self.name}: block {row // _STRIDE:,}, row {row % _STRIDE:,}"

"""Dask frames, whose partitions become the blocks of a Dask array.

Rows, labels and ids are often taken from one frame separately, as in `fit(G[columns], G["y"])`,
and some fits read twice. So each choice of columns keeps the tasks that it shares with the others,
and a shuffle is made to give the same order each time.
"""

import copy
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import dask
import numpy as np
from dask.array.core import Array as DaskArray
from dask.dataframe.dask_expr import new_collection
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from eigenstream.blocks import Array, Rows
from eigenstream.data.dask import DaskSource
from eigenstream.data.row_order import shuffles_in
from eigenstream.data.source import Source
from eigenstream.data.table import TableSource
from eigenstream.data.views.base import View
from eigenstream.errors import InputError
from eigenstream.formats.frames.pandas import PandasSource, index_frame, total_in
from eigenstream.formats.totals import says_total


class DaskFrameSource(TableSource, View):
    """A frame whose rows and labels come from the same partitions, each computed once."""

    _of_index = False

    def __init__(self, frame: Any, name: str) -> None:
        sample = frame._meta
        if any(kind == np.dtype(object) for kind in sample.dtypes):
            # Only its values tell whether a column of objects holds text, numbers or lists.
            sample = frame.partitions[0].compute().iloc[:1000].copy()
        self._sample = PandasSource(sample, name)
        self.schema = self._sample.schema
        # An unnamed index of integers starts again in each partition, unless Dask knows it.
        plain = sample.index.names == [None] and sample.index.dtype.kind in "iu"
        first = frame.divisions[0]
        self._has_ids = not plain or first not in (None, 0)
        self.default_index, self.order = plain and first == 0, _origin(frame.expr)
        self._describe_table(name, 0)
        self._partitions = _partitions(frame)
        self._lengths: list[float] = [math.nan] * len(self._partitions)

    def read_matrix(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        return self.source.read(start, stop, block_rows)

    def read_values(self, start: int, stop: int, block_rows: int) -> Iterator[Array]:
        return (block[:, 0] for block in self.source.read(start, stop, block_rows))

    def list_length(self, column: int) -> int:
        return self._sample.list_length(column)

    def row_ids(self) -> dict[str, Source]:
        if not self._has_ids:
            return super().row_ids()
        levels = copy.copy(self)
        levels._sample = PandasSource(index_frame(self._sample.frame), self.schema.table)
        levels.schema, levels._of_index = levels._sample.schema, True
        return {name: levels.sibling(name) for name in levels.schema.names}

    def with_counts(self) -> Self:
        if self.info.counted:
            return self
        if math.isnan(self._lengths[0]):
            # In place, so that the other columns of this frame need no pass of their own.
            self._lengths[:] = dask.compute(*map(dask.delayed(len), self._partitions))
        return copy.copy(self)._finished()

    def _finished(self) -> Self:
        reader = copy.copy(self._sample)
        reader.frame, reader.chosen, reader._as_values = None, self.chosen, self._as_values
        reader._describe(row_shape=self.row_shape, dtype=self.dtype)
        token = dask.base.tokenize(
            self._partitions[0].key, self.chosen, self._as_values, self._of_index
        )
        name, corner = f"columns-{token}", (0,) * len(self.row_shape)
        layer = {}
        for i, part in enumerate(self._partitions):
            key, place = (name, i, *corner), f"{self.name}, partition {i}"
            rows: Any = TaskRef(part.key)
            if part is self._partitions[-1] and not self._as_values:
                rows = Task(None, _without_total, rows, self.name)
            layer[key] = Task(key, _block, reader, place, rows, self._of_index)
        graph = HighLevelGraph.from_collections(name, layer, dependencies=self._partitions[:1])
        chunks = (tuple(self._lengths), *((length,) for length in self.row_shape))
        meta = np.empty((0, *self.row_shape), self.dtype)
        self.source = DaskSource(DaskArray(graph, name, chunks, meta=meta), self.name)
        self.info = replace(self.source.info, array=None, feature_names=self.feature_names)
        return self


def _partitions(frame: Any) -> list[Any]:
    """Return a frame's partitions as delayed values, whose rows always come in one order."""
    with dask.config.set({"dataframe.shuffle.method": "tasks"}):
        frame = new_collection(_with_task_shuffles(frame.expr))
        parts = frame.to_delayed(optimize_graph=False)
        # The optimiser would give each choice of columns its own shuffle, perhaps into other
        # partitions. Fusion would give each its own call of the user's functions.
        if shuffles_in(parts[0].dask):
            return parts
        return frame.optimize(fuse=False).to_delayed(optimize_graph=False)


def _with_task_shuffles(expression: Any) -> Any:
    """Return an expression without Dask's other shuffles, which order rows as they arrive."""
    for step in expression.walk():
        for name in {"method", "shuffle_method"}.intersection(step._parameters):
            if isinstance(method := step.operand(name), str) and method in ("disk", "p2p"):
                stable = step.substitute_parameters({name: "tasks"})
                return _with_task_shuffles(expression.substitute(step, stable))
    return expression


def _origin(expression: Any) -> str:
    """Return the name of the last step that could have chosen or moved rows."""
    # The class is private. Without it, two columns of one frame have their ids compared.
    with suppress(ImportError):
        from dask.dataframe.dask_expr._expr import Elemwise

        while isinstance(expression, Elemwise) and expression.dependencies():
            expression = expression.dependencies()[0]
    return expression._name


def _without_total(partition: Any, name: str) -> Any:
    """Return a frame's last partition, or refuse a total, whose sums no one task can check."""
    total = total_in(partition)
    if total is None or not says_total(total.word):
        return partition
    names = index_frame(partition) if total.column is None else partition.iloc[:, [total.column]]
    if names.isin([total.word]).to_numpy().sum() > 1:
        return partition
    raise InputError(
        f"{name} ends with a row named {total.word!r}. Filter it out of the Dask frame, or give "
        "the path of its file. If it is a sample, give it another name."
    )


def _block(reader: PandasSource, name: str, partition: Any, of_index: bool) -> Array:
    partition = index_frame(partition) if of_index else partition
    reader = copy.copy(reader)
    reader.info, reader.frame = replace(reader.info, name=name), partition
    rows = len(partition)
    block = next(reader.read(0, rows, max(rows, 1)), np.empty(0, reader.dtype))
    return block.reshape(rows, *reader.row_shape)

"""Applying a function to every row: at once for data in memory, and lazily for the rest."""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eigenstream.blocks import Array, Rows
from eigenstream.data.dask import Provenance
from eigenstream.data.data import Data
from eigenstream.data.on_device import rows_on_device
from eigenstream.data.reading import block_ranges
from eigenstream.data.source import Source
from eigenstream.data.views.covariates import with_covariates
from eigenstream.engine.graphs import Runner, task_name
from eigenstream.engine.layout import Layout
from eigenstream.engine.limiter import TaskLimiter
from eigenstream.engine.placement import prepared_on_device
from eigenstream.engine.plan import LONG_BLOCKS, Plan, SolveCost, plan_pass, task_ranges
from eigenstream.engine.progress import Monitor
from eigenstream.engine.reader import BlockReader
from eigenstream.engine.runners import Threads, runner_for
from eigenstream.moments.reduction import Cost
from eigenstream.prepare.preprocessor import Preprocessor
from eigenstream.products.column_steps import SteppedRows
from eigenstream.products.projection import Affine, AfterAffine

_CHUNK_BYTES = 2**22
_MOST_CHUNKS = 50_000


@dataclass(frozen=True)
class RowFunction:
    """A function from clean rows to one result row each."""

    function: Callable[[Rows], Array]
    preprocessor: Preprocessor
    row_shape: tuple[int, ...]
    dtype: np.dtype
    names: tuple[str, ...] | None = None
    """The names of the result's columns."""
    scratch: int = 0
    """How many float64 values the function holds for each row, besides its input and result."""
    masks: bool = False
    """Rows with gaps are masked in the result. Otherwise they are NaN."""
    on_device: bool = False
    """The function also takes `DeviceRows`, and then gives a tensor."""
    fitted_on: frozenset[str] = frozenset()
    """The files that the function was learned from."""
    raw: bool = False
    """The function takes rows as they were read, gaps and all."""

    @property
    def row_bytes(self) -> int:
        return math.prod(self.row_shape) * self.dtype.itemsize + self.masks

    @property
    def affine(self) -> Affine | AfterAffine | None:
        """The function, if it is one that checks dense rows and writes its result in one sweep."""
        return self.function if isinstance(self.function, Affine | AfterAffine) else None

    def cost(self, entries: int | None) -> Cost:
        values = 2 * self.preprocessor.width + 2 * math.prod(self.row_shape) + self.scratch
        per_row = 8 * values + self.preprocessor.row_bytes(entries)
        # A block that stays sparse needs many rows for its values to outweigh the calls on it.
        fewest = 256 if not entries or self.preprocessor.fills else max(2**18 // entries, 256)
        if self.preprocessor.keeps_gaps:
            # The systems of a block's rows are solved together, in a few hundred calls.
            fewest = min(max(2**19 // self.preprocessor.width_in, 64), 2048)
        long = 0
        if self.affine:
            long = min(2**22 // max(self.preprocessor.width, 4 * self.scratch), 2**17)
        return Cost(0, per_row, min(max(2**22 // per_row, fewest), 2**14), long_block_rows=long)

    def empty(self, rows: int) -> Array:
        values = np.empty((rows, *self.row_shape), self.dtype)
        return np.ma.MaskedArray(values, mask=False) if self.masks else values


@dataclass(frozen=True)
class RowMap:
    """What the tasks of one lazy result share."""

    function: RowFunction
    block_rows: int
    task_bytes: int
    """The memory that one task needs, besides its result."""

    limiter: TaskLimiter

    def apply(self, source: Source, start: int, stop: int, out: Array | None = None) -> Array:
        """Return the result for a range of rows, in `out` if it is given."""
        function = self.function
        reader = BlockReader(function.preprocessor, raw=function.raw)
        if out is None:
            blocks = () if source.info.counted else source.read(start, stop, self.block_rows)
            out = function.empty(
                stop - start if source.info.counted else sum(b.shape[0] for b in blocks)
            )
        affine, clean = function.affine, True
        check = None if affine is None else lambda: clean
        for block, read in reader.blocks(Data(source), start, stop, self.block_rows, check=check):
            part, rows, kept = out[block.start - start :][: read.rows], block.rows, block.kept
            if affine and kept is None and isinstance(rows, np.ndarray | SteppedRows):
                clean = affine.write(rows, part)
                continue
            if kept is not None:
                part[...] = np.ma.masked if function.masks else np.nan
            if len(block):
                rows = rows.toarray() if isinstance(rows, SteppedRows) else rows
                part[slice(None) if kept is None else kept] = function.function(rows)
        return out


def map_rows(source: Source, function: RowFunction) -> Any:
    """Return the function's result for each row: a NumPy array, a tensor or a lazy Dask array."""
    if (rows := rows_on_device(source)) is None:
        return map_on_host(source, function)
    from eigenstream.engine.device_map import map_on_device, to_device

    result, values = None, function.cost(None).per_row // 8
    if function.on_device and (prepared := prepared_on_device(source, function.preprocessor)):
        result = map_on_device(prepared, function.function, function.dtype, values)
    return to_device(rows.device, map_on_host(source, function)) if result is None else result


def map_on_host(source: Source, function: RowFunction, lazy: bool = False) -> Any:
    """Return the result in the input's form or, if it must be `lazy`, as a bare Dask array."""
    source = with_covariates(source, function.preprocessor.covariates)
    runner = runner_for(source.info.local)
    reader = BlockReader(function.preprocessor)
    cost = reader.with_long_blocks(function.cost(source.info.entries), source)
    # A task's result counts as its summary. Data in memory gets its result in memory regardless.
    sized = replace(cost, summary=0 if source.info.in_memory else _CHUNK_BYTES)
    if source.info.in_memory:
        # These tasks cost little to start, so there may be enough of them to even out the load.
        sized = replace(sized, long_block_rows=0)
    given, layout = source, Layout()
    source = layout.of(Data(source), function.preprocessor, sized, runner).rows
    plan = plan_pass(Data(source), sized, runner, SolveCost())
    task_bytes = source.read_bytes(plan.block_rows) + plan.block_rows * cost.per_row
    if plan.threads < runner.threads:
        # A further thread would only wait for its turn, and yet keep the memory that it had used.
        task_bytes = max(task_bytes, min(plan.peak, runner.budget * 2 // 3) // plan.threads)
    limiter = TaskLimiter(plan.threads, layout.scratch)
    row_map = RowMap(function, plan.block_rows, task_bytes, limiter)
    if source.info.in_memory and not lazy:
        return given.in_own_form(_at_once(source, row_map, plan), function.names)
    ranges = _chunks(source, row_map, plan, runner, LONG_BLOCKS * cost.long_block_rows)
    result = _lazily(given, source, row_map, list(ranges))
    return result if lazy else given.in_own_form(result, function.names)


def _at_once(source: Source, row_map: RowMap, plan: Plan) -> Array:
    out, ranges = row_map.function.empty(source.n_rows), task_ranges(source, plan.task_rows)
    if len(ranges) == 1:
        return row_map.apply(source, *ranges[0], out)
    if (rows := rows_on_device(source)) is not None:
        # Another thread has another stream, which would not wait for the values to be computed.
        rows.device.fence()()
    from dask.task_spec import Task

    name = task_name("apply")
    graph: dict[Hashable, Any] = {
        (name, low): Task((name, low), row_map.apply, source, low, high, out[low:high])
        for low, high in ranges
    }
    Threads().run(graph, list(graph), plan.threads, Monitor())
    return out


def _chunks(
    source: Source, row_map: RowMap, plan: Plan, runner: Runner, wanted: int
) -> Iterator[tuple[int, int]]:
    """Yield the rows of each chunk of the result: whole input chunks, unless that is too large.

    Rows that take little work are `wanted` in some number, to outweigh the start of a task.
    """
    if source.info.lazy and not source.info.counted:
        yield from task_ranges(source, 1)
        return
    row_bytes = max(row_map.function.row_bytes, 1)
    room = max(runner.budget // plan.threads - row_map.task_bytes, 0) // 8
    most = max(max(room, _CHUNK_BYTES) // row_bytes, 1)
    share = math.ceil(source.n_rows / (4 * plan.threads * runner.processes))
    size = min(max(wanted * row_bytes, _CHUNK_BYTES), 4 * _CHUNK_BYTES)
    fewest = min(plan.block_rows, row_map.function.cost(source.info.entries).block_rows)
    rows = max(min(size // row_bytes, max(share, fewest)), 1)
    rows = 1 if source.info.held_row_bytes else min(max(rows, source.n_rows // _MOST_CHUNKS), most)
    for start, stop in task_ranges(source, rows):
        if stop - start <= most:
            yield start, stop
        else:
            yield from (
                (start + low, start + high) for low, high in block_ranges(0, stop - start, most)
            )


def _lazily(given: Source, source: Source, row_map: RowMap, ranges: list[tuple[int, int]]) -> Any:
    # Under query planning, `dask.array.Array` is another class, which takes no graph.
    from dask.array.core import Array as DaskArray
    from dask.highlevelgraph import HighLevelGraph
    from dask.task_spec import DataNode, Task, TaskRef

    function = row_map.function
    name, shared, corner = task_name("apply"), task_name("settings"), (0,) * len(function.row_shape)
    layer: dict[Hashable, Any] = {shared: DataNode(shared, row_map)}
    for i, (start, stop) in enumerate(ranges):
        key = (name, i, *corner)
        window, follows = source.window(start, stop), source.boundary(start) != start
        after = [TaskRef((name, i - 1, *corner))] if follows and source.info.sequential else []
        layer[key] = Task(key, _apply_run, TaskRef(shared), window, start, stop, *after)
    origin = Provenance(
        source.stamp,
        row_map.task_bytes,
        source.info.local,
        function.names,
        given,
        function.fitted_on,
    )
    graph = HighLevelGraph.from_collections(name, origin.layer(layer), source.info.lazy)
    lengths = tuple(stop - start if source.info.counted else math.nan for start, stop in ranges)
    chunks = (lengths, *((length,) for length in function.row_shape))
    return DaskArray(graph, name, chunks, meta=function.empty(0))


def _apply_run(row_map: RowMap, window: Source, start: int, stop: int, *_after: Array) -> Array:
    with row_map.limiter.turn([window]), window.stamp.unchanged():
        return row_map.apply(window, start, stop)

"""The one reduce: tasks add runs of rows into summaries, which merge in a fixed tree.

Tasks never change their inputs, so one can be retried, and the tree depends only on the plan, so
a rerun gives the same bits.
"""

import uuid
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, Generic

from dask.task_spec import DataNode, List, Task, TaskRef

from eigenstream.data.data import Data
from eigenstream.data.source import Source
from eigenstream.engine.graphs import step_of
from eigenstream.engine.limiter import TaskLimiter, this_worker
from eigenstream.engine.placement import PlacedReader, Placement
from eigenstream.engine.plan import Plan
from eigenstream.engine.progress import Monitor
from eigenstream.engine.reader import BlockReader, RowCounts
from eigenstream.engine.runners import Step, Stopped
from eigenstream.moments.reduction import Outgrown, Reduction, S
from eigenstream.prepare.faults import BlankColumns, NotBlank


@dataclass(frozen=True)
class Reduced(Generic[S]):
    """The summary of some rows, and what became of them."""

    summary: S
    row_counts: RowCounts

    @property
    def rows(self) -> int:
        return self.row_counts.rows

    def __add__(self, other: "Reduced[S]") -> "Reduced[S]":
        return Reduced(self.summary + other.summary, self.row_counts + other.row_counts)


class TaskContext(Generic[S]):
    """What every task of a pass shares."""

    def __init__(
        self,
        reduction: Reduction[S],
        reader: BlockReader,
        plan: Plan,
        monitor: Monitor,
        placement: Placement | None = None,
    ) -> None:
        """`placement` is given if the reduction takes blocks that are on a device."""
        self.reduction, self.reader, self.plan, self.monitor = reduction, reader, plan, monitor
        self.limiter = TaskLimiter(plan.threads)
        self.placement = placement

    def accumulate(self, pieces: Iterable[tuple[Data, int, int, int]]) -> Reduced[S]:
        """Reduce ranges of rows, each with its data and the number of that data's first row."""
        accumulator, row_counts = (
            self.reduction.start(self.reader.width, self.plan.spare),
            RowCounts(),
        )
        reader = (
            PlacedReader(self.reader, self.placement.device()) if self.placement else self.reader
        )
        for data, start, stop, first in pieces:
            for block, read in reader.blocks(data, start, stop, self.plan.block_rows, first):
                if len(block):
                    accumulator.add(block)
                row_counts += read
                self.monitor.advance(read.rows)
        return Reduced(accumulator.finish(), row_counts)


def reduce_step(
    data: Data, context: TaskContext[Any], ranges: list[tuple[int, int]]
) -> tuple[Step, list[Hashable]]:
    """Return the step that reduces these ranges, and the blocks of Dask arrays that come next."""
    # A fresh token: Dask would take equal keys for equal data, even after a store is rewritten.
    token = uuid.uuid4().hex
    shared = f"work-{token}"
    graph: dict[Hashable, Any] = {shared: DataNode(shared, context)}
    leaves: list[Hashable] = [(f"add-{token}", i) for i in range(len(ranges))]
    arrays = data.lazy_arrays
    for key, (start, stop) in zip(leaves, ranges, strict=True):
        # Dask hands out data producers only as workers fall free, so their results are merged
        # before more are made, and a worker that joins late gets its share.
        inputs = (TaskRef(shared), start, stop, *_windows(data, start, stop))
        graph[key] = Task(key, _add_run, *inputs, _data_producer=not arrays)
    following: list[Hashable] = []
    upstream = Step({}, [])
    if arrays:
        if (end := ranges[-1][1]) < data.rows.n_rows:
            following += List(*_windows(data, end, end + 1)).dependencies
        blocks = {dependency for key in leaves for dependency in graph[key].dependencies} - {shared}
        upstream = step_of(arrays, [*blocks, *following])
        graph.update(upstream.graph)
    level, depth = leaves, 0
    while len(level) > 1:
        merges: list[Hashable] = [(f"merge-{token}", depth, i) for i in range(len(level) // 2)]
        for key, left, right in zip(merges, level[::2], level[1::2], strict=False):
            graph[key] = Task(key, _merge, TaskRef(left), TaskRef(right))
        level, depth = merges + level[2 * len(merges) :], depth + 1
    return Step(graph, level, leaves, annotated=upstream.annotated), following


def _windows(data: Data, start: int, stop: int) -> list[Any]:
    return [part and part.window(start, stop) for part in vars(data).values()]


def _add_run(
    context: TaskContext[S], start: int, stop: int, *windows: Source
) -> Reduced[S] | Stopped:
    data = Data(*windows)
    with context.limiter.turn(data.sources):
        try:
            return context.accumulate([(data, start, stop, 0)])
        except (BlankColumns, NotBlank, Outgrown) as reason:
            if this_worker() is None:
                raise
            return Stopped(reason.with_traceback(None))


def _merge(left: Any, right: Any) -> Any:
    stopped = [part for part in (left, right) if isinstance(part, Stopped)]
    return stopped[0] if stopped else left + right

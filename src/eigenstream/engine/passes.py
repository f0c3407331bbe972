"""One pass over the rows: tasks add ranges of them into summaries, which merge in a fixed tree.

Tasks never change their inputs, so one can be retried, and the tree depends only on the plan, so
a rerun gives the same bits.
"""

import copy
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from typing import Any, Generic

from eigenstream.data.data import Data
from eigenstream.data.source import Source
from eigenstream.data.stamp import Stamp
from eigenstream.engine.graphs import Graph, Runner, Stopped, graph_of, run_in_sequence, task_name
from eigenstream.engine.layout import Layout
from eigenstream.engine.limiter import TaskLimiter, this_worker
from eigenstream.engine.options import current
from eigenstream.engine.placement import (
    PlacedReader,
    Placement,
    pinned_row_bytes,
    prepared_on_device,
)
from eigenstream.engine.plan import (
    Pace,
    Plan,
    SolveCost,
    Splitter,
    TimedSplitter,
    fits,
    plan_pass,
    roomiest,
)
from eigenstream.engine.progress import Monitor, monitored
from eigenstream.engine.reader import BlockReader, RowCounts
from eigenstream.engine.resume import active_checkpoint
from eigenstream.engine.runners import runner_of
from eigenstream.engine.scratch import Scratch
from eigenstream.errors import InputError
from eigenstream.inputs.batches import samples_hint
from eigenstream.inputs.stream import Stream
from eigenstream.moments.reduction import Cost, Outgrown, Reduction, S
from eigenstream.prepare.faults import WrongGuess
from eigenstream.products.blas_threads import blas_threads
from eigenstream.storage.checkpoint import Checkpoint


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
        scratch: Scratch | None = None,
    ) -> None:
        """`placement` is given if the reduction takes blocks that are on a device."""
        self.reduction, self.reader, self.plan, self.monitor = reduction, reader, plan, monitor
        self.limiter = TaskLimiter(plan.threads, scratch)
        self.placement = placement

    def accumulate(self, ranges: Iterable[tuple[Data, int, int, int]]) -> Reduced[S]:
        """Reduce ranges of rows, each with its data and the number of that data's first row."""
        accumulator = self.reduction.start(self.reader.width, self.plan.headroom)
        reader: BlockReader | PlacedReader = self.reader
        if self.placement:
            reader = PlacedReader(self.reader, self.placement.device())
        check, row_counts = getattr(accumulator, "check", None), RowCounts()
        for data, start, stop, first in ranges:
            for block, read in reader.blocks(data, start, stop, self.plan.block_rows, first, check):
                if len(block):
                    accumulator.add(block)
                row_counts += read
                self.monitor.advance(read.rows)
        return Reduced(accumulator.finish(), row_counts)


@dataclass(frozen=True)
class PassCheckpoint:
    """Where one pass keeps its progress: the next row to read, and what the earlier ones gave."""

    checkpoint: Checkpoint
    key: str
    pace: Pace

    def load(
        self, reduction: Reduction[Any], reader: BlockReader
    ) -> tuple[int, Reduced[Any] | None]:
        stored = self.checkpoint.load(self.key, reduction, reader)
        if stored is None:
            return 0, None
        return stored["row"], Reduced(stored["summary"], RowCounts(**stored["tally"]))

    def save(self, row: int, reduced: Reduced[Any]) -> None:
        stored = {"row": row, "summary": reduced.summary, "tally": asdict(reduced.row_counts)}
        self.checkpoint.save(self.key, stored)


class Pass(Generic[S]):
    """A reduction of some data, with the runner and the cost that follow from them."""

    def __init__(
        self,
        data: Data,
        reduction: Reduction[S],
        reader: BlockReader,
        runner: Runner | None = None,
        layout: Layout | None = None,
    ) -> None:
        """Passes that share a `layout` share any temporary copy of the data."""
        self.reduction, self.reader, self.runner = reduction, reader, runner or runner_of(data)
        self.cost = _cost_of(reduction, reader, data.rows)
        self._layout = layout or Layout()
        self.data = self._layout.of(data, reader.preprocessor, self.cost, self.runner)

    def fits(self, solve_bytes: int = 0) -> bool:
        """Return whether the pass, and a solve after it, fit the memory budget."""
        return fits(self.data, self.cost, self.runner, solve_bytes)

    def plan(self, solve_cost: SolveCost) -> Plan:
        """Return the fastest plan that fits the budget, or refuse."""
        return plan_pass(self.data, self.cost, self.runner, solve_cost)

    def run(self, solve_cost: SolveCost, checkpoint: PassCheckpoint | None = None) -> Reduced[S]:
        """Return the summary of all the rows, going on from any that the checkpoint has."""
        self._limit_threads_to_device()
        plan = self.plan(solve_cost)
        with Stamp.joined(source.stamp for source in self.data.sources).unchanged():
            try:
                return self._run(plan, checkpoint)
            except Outgrown:
                # The classes are not known beforehand, so the fastest plan may lack room for them.
                if (slower := roomiest(self.data, self.cost, self.runner, plan)) is plan:
                    raise
            return self._run(slower, checkpoint)

    def run_on(self, stream: Stream, solve_cost: SolveCost) -> Reduced[S]:
        """Return the summary of a stream's batches from the current one on, on this thread."""
        plan, preprocessor = self.plan(solve_cost), self.reader.preprocessor
        if stream.labels is not None or stream.groups is not None:
            plan = roomiest(self.data, self.cost, self.runner, plan)

        def checked(data: Data) -> tuple[Data, int, int, int]:
            rows = data.rows
            if reason := preprocessor.column_mismatch(rows):
                raise InputError(
                    f"{rows.name} does not have the columns of the first: {reason}. "
                    f"Give every batch the same columns.{samples_hint(rows.row_shape)}"
                )
            return data, 0, rows.n_rows, stream.rows_before

        with monitored("Reading", None) as monitor, blas_threads(self.runner.threads):
            return self._context(plan, monitor).accumulate(map(checked, stream))

    def _context(self, plan: Plan, monitor: Monitor) -> TaskContext[S]:
        placement = None if self.cost.on_device is None else Placement.chosen(self.runner)
        return TaskContext(
            self.reduction, self.reader, plan, monitor, placement, self._layout.scratch
        )

    def _limit_threads_to_device(self) -> None:
        """Run no more tasks at once than a device has room for. Each has its own sums there."""
        if self.cost.on_device is None:
            return
        most: float = self.runner.threads
        if prepared_on_device(self.data.rows, self.reader.preprocessor):
            most = 1
        elif not self.data.rows.info.sparse:
            most = min(
                most, Placement.chosen(self.runner).free_bytes(self.runner) / self.cost.on_device
            )
        self.runner = copy.copy(self.runner)
        self.runner.threads = max(int(most), 1)

    def _run(self, plan: Plan, checkpoint: PassCheckpoint | None) -> Reduced[S]:
        data, source = self.data, self.data.rows
        start, total = (
            (0, None) if checkpoint is None else checkpoint.load(self.reduction, self.reader)
        )
        if total is not None and start == source.n_rows:
            return total
        count, done = source.n_rows if source.info.counted else None, total.rows if total else 0
        with monitored("Reading", count, done) as monitor:
            context = self._context(plan, monitor)
            one_task = source.boundary(min(plan.task_rows, source.n_rows)) == source.n_rows
            if one_task and not (checkpoint or self.runner.remote or data.lazy_arrays):
                with blas_threads(self.runner.threads):
                    return context.accumulate([(data, 0, source.n_rows, 0)])
            splitter = Splitter(source, plan)
            if checkpoint is not None:
                splitter = TimedSplitter(source, plan, self.cost.summary, start, checkpoint.pace)
            for stop, part in self._by_graph(context, splitter, start):
                total = part if total is None else total + part
                del part
                if checkpoint is not None:
                    checkpoint.save(stop, total)
        if checkpoint is not None:
            checkpoint.checkpoint.wait()
        assert total is not None
        return total

    def _by_graph(
        self, context: TaskContext[S], splitter: Splitter, first: int
    ) -> Iterator[tuple[int, Reduced[S]]]:
        """Yield the end and the summary of each graph, from row `first` on."""
        stops: deque[int] = deque()

        def graphs() -> Iterator[tuple[Graph, list[Hashable]]]:
            ranges = splitter.ranges(first, self.runner.processes)
            while True:
                stops.append(stop := ranges[-1][1])
                yield reduce_graph(self.data, context, ranges)
                if stop == self.data.rows.n_rows:
                    return
                # Workers may have come or gone.
                ranges = splitter.ranges(stop, runner_of(self.data).processes)

        results = run_in_sequence(graphs(), self.runner, context.plan.threads, context.monitor)
        with closing(results):
            for values in results:
                splitter.reached(stops[0])
                yield stops.popleft(), values.pop()


def _cost_of(reduction: Reduction[Any], reader: BlockReader, source: Source) -> Cost:
    """Return the cost of a reduction, with that of preparing its blocks and of any checkpoint."""
    cost, preprocessor = reduction.cost(reader.width), reader.preprocessor
    width, entries = preprocessor.width_in, source.info.entries
    values = min(4 * entries, width) if entries else width
    sent = cost.on_device is not None and entries is None and current().device != "cpu"
    cost = replace(cost, long_block_rows=0) if sent else reader.with_long_blocks(cost, source)
    pinned = pinned_row_bytes(width) if sent else 0
    return replace(
        cost,
        per_row=cost.per_row + preprocessor.row_bytes(entries) + pinned,
        block_rows=min(cost.block_rows, max(2**23 // values, 16)),
        accumulator=cost.accumulator + (0 if active_checkpoint() is None else cost.summary),
    )


def reduce_graph(
    data: Data, context: TaskContext[Any], ranges: list[tuple[int, int]]
) -> tuple[Graph, list[Hashable]]:
    """Return the graph that reduces these ranges, and the blocks of Dask arrays that come next."""
    from dask.task_spec import DataNode, List, Task, TaskRef

    shared, add, merge = task_name("settings"), task_name("add"), task_name("merge")
    tasks: dict[Hashable, Any] = {shared: DataNode(shared, context)}
    leaves: list[Hashable] = [(add, i) for i in range(len(ranges))]
    arrays = data.lazy_arrays
    for key, (start, stop) in zip(leaves, ranges, strict=True):
        # Dask hands out data producers only as workers fall free, so their results are merged
        # before more are made, and a worker that joins late gets its share.
        inputs = (TaskRef(shared), start, stop, *_windows(data, start, stop))
        tasks[key] = Task(key, _add_range, *inputs, _data_producer=not arrays)
    following: list[Hashable] = []
    upstream = Graph({}, [])
    if arrays:
        if (end := ranges[-1][1]) < data.rows.n_rows:
            following += List(*_windows(data, end, end + 1)).dependencies
        blocks = {dependency for key in leaves for dependency in tasks[key].dependencies} - {shared}
        upstream = graph_of(arrays, [*blocks, *following])
        tasks.update(upstream.tasks)
    level, depth = leaves, 0
    while len(level) > 1:
        merges: list[Hashable] = [(merge, depth, i) for i in range(len(level) // 2)]
        for key, left, right in zip(merges, level[::2], level[1::2], strict=False):
            tasks[key] = Task(key, _merge, TaskRef(left), TaskRef(right))
        level, depth = merges + level[2 * len(merges) :], depth + 1
    return Graph(tasks, level, leaves, annotated=upstream.annotated), following


def _windows(data: Data, start: int, stop: int) -> list[Any]:
    return [part and part.window(start, stop) for part in vars(data).values()]


def _add_range(
    context: TaskContext[S], start: int, stop: int, *windows: Source
) -> Reduced[S] | Stopped:
    data = Data(*windows)
    with context.limiter.turn(data.sources):
        try:
            return context.accumulate([(data, start, stop, 0)])
        except (WrongGuess, Outgrown) as reason:
            if this_worker() is None:
                raise
            return Stopped(reason.with_traceback(None))


def _merge(left: Any, right: Any) -> Any:
    stopped = [part for part in (left, right) if isinstance(part, Stopped)]
    return stopped[0] if stopped else left + right

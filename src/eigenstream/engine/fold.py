"""The one fold: tasks add runs of rows into summaries, which merge in a fixed tree.

Tasks never change their inputs, so one can be retried, and the tree depends only on the plan, so
a rerun gives the same bits.
"""

import operator
import uuid
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Generic

import dask
from dask.task_spec import DataNode, Task, TaskRef

from eigenstream.engine.blas import blas_threads
from eigenstream.engine.blocks import Cleaner, Tally
from eigenstream.engine.plan import Afterwards, Plan, plan_pass, runs
from eigenstream.engine.progress import Monitor, monitored
from eigenstream.engine.runners import Runner, Threads, runner_for
from eigenstream.errors import InputError
from eigenstream.moments.summary import Cost, Job, S
from eigenstream.sources.base import Source
from eigenstream.sources.data import Data
from eigenstream.sources.stream import Stream


@dataclass(frozen=True)
class Folded(Generic[S]):
    """The summary of some rows, and what became of them."""

    summary: S
    tally: Tally

    @property
    def rows(self) -> int:
        return self.tally.rows

    def __add__(self, other: "Folded[S]") -> "Folded[S]":
        return Folded(self.summary + other.summary, self.tally + other.tally)


@dataclass(frozen=True)
class Work(Generic[S]):
    """What every task of a pass shares."""

    job: Job[S]
    cleaner: Cleaner
    plan: Plan
    monitor: Monitor

    def add_up(self, pieces: Iterable[tuple[Data, int, int, int]]) -> Folded[S]:
        """Fold ranges of rows, each given with its data and the number of that data's first row."""
        adder, tally = self.job.start(_width(self.cleaner), self.plan.spare), Tally()
        for data, start, stop, first in pieces:
            for block, read in self.cleaner.blocks(data, start, stop, self.plan.block_rows, first):
                if len(block):
                    adder.add(block)
                tally += read
                self.monitor.advance(read.rows)
        return Folded(adder.finish(), tally)


def fold(data: Data, job: Job[S], cleaner: Cleaner, afterwards: Afterwards) -> Folded[S]:
    """Return the job's summary of all the rows."""
    runner = runner_of(data)
    plan = plan_pass(data, cost_of(job, cleaner), runner, afterwards)
    with monitored("Reading", data.rows.n_rows if data.rows.counted else None) as monitor:
        work = Work(job, cleaner, plan, monitor)
        ranges = runs(data.rows, plan.run_rows)
        if len(ranges) == 1 and not runner.remote and not _lazy_arrays(data):
            with blas_threads(runner.threads):
                return work.add_up([(data, *ranges[0], 0)])
        graph, leaves, root = fold_graph(data, work, ranges)
        return runner.run(graph, [root], min(plan.threads, len(ranges)), monitor, leaves)[0]


def fold_stream(stream: Stream, job: Job[S], cleaner: Cleaner, afterwards: Afterwards) -> Folded[S]:
    """Return the job's summary of the batches from the current one on."""
    runner = Threads()
    plan = plan_pass(Data(stream.rows), cost_of(job, cleaner), runner, afterwards)

    def checked(data: Data) -> tuple[Data, int, int, int]:
        rows = data.rows
        if reason := cleaner.intake.column_mismatch(rows.row_shape, rows.feature_names):
            raise InputError(
                f"{rows.name} does not have the columns of the first: {reason}. "
                "Give every batch the same columns."
            )
        return data, 0, rows.n_rows, stream.rows_before

    with monitored("Reading", None) as monitor, blas_threads(runner.threads):
        return Work(job, cleaner, plan, monitor).add_up(map(checked, stream))


def runner_of(data: Data) -> Runner:
    """Return where a pass over this data runs. Labels in memory can travel with their tasks."""
    stuck = data.rows.local or any(part.local and not part.in_memory for part in data.sources)
    return runner_for(local=stuck and not _lazy_arrays(data))


def cost_of(job: Job[Any], cleaner: Cleaner) -> Cost:
    """Return the cost of a job, with that of preparing its blocks."""
    cost, intake = job.cost(_width(cleaner)), cleaner.intake
    return replace(
        cost,
        per_row=cost.per_row + intake.bytes_per_row,
        block_rows=min(cost.block_rows, max(2**23 // intake.width_in, 16)),
    )


def fold_graph(
    data: Data, work: Work[Any], ranges: list[tuple[int, int]]
) -> tuple[dict[Hashable, Any], list[Hashable], Hashable]:
    """Return the graph that folds these ranges, the keys of its leaves, and that of its root."""
    # A fresh token: Dask would take equal keys for equal data, even after a store is rewritten.
    token = uuid.uuid4().hex
    graph: dict[Hashable, Any] = {}
    for array in dask.optimize(*_lazy_arrays(data)):
        graph.update(array.__dask_graph__())
    shared = f"work-{token}"
    graph[shared] = DataNode(shared, work)
    leaves: list[Hashable] = [(f"add-{token}", i) for i in range(len(ranges))]
    for key, (start, stop) in zip(leaves, ranges, strict=True):
        parts = (data.rows, data.labels, data.weights)
        windows = [part and part.window(start, stop) for part in parts]
        graph[key] = Task(key, _add_run, TaskRef(shared), start, stop, *windows)
    level, depth = leaves, 0
    while len(level) > 1:
        merges: list[Hashable] = [(f"merge-{token}", depth, i) for i in range(len(level) // 2)]
        for key, left, right in zip(merges, level[::2], level[1::2], strict=False):
            graph[key] = Task(key, operator.add, TaskRef(left), TaskRef(right))
        level, depth = merges + level[2 * len(merges) :], depth + 1
    return graph, leaves, level[0]


def _add_run(work: Work[S], start: int, stop: int, *windows: Source) -> Folded[S]:
    with blas_threads(1):
        return work.add_up([(Data(*windows), start, stop, 0)])


def _lazy_arrays(data: Data) -> list[Any]:
    return [array for source in data.sources for array in source.lazy_arrays()]


def _width(cleaner: Cleaner) -> int:
    return cleaner.intake.width_in if cleaner.raw else cleaner.intake.width

"""One pass over the rows: where it runs, its memory plan, and its checkpoint."""

import copy
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from typing import Any, Generic

from eigenstream.data.data import Data
from eigenstream.data.stamp import Stamp
from eigenstream.engine.options import current
from eigenstream.engine.placement import Placement, pinned_row_bytes, staying
from eigenstream.engine.plan import Plan, SolveCost, fits, plan_pass, roomiest
from eigenstream.engine.progress import Monitor, monitored
from eigenstream.engine.reader import BlockReader, RowCounts
from eigenstream.engine.reduce import Reduced, TaskContext, reduce_step
from eigenstream.engine.resume import active_checkpoint
from eigenstream.engine.rounds import Pace, Rounds, TimedRounds
from eigenstream.engine.runners import Runner, Step
from eigenstream.engine.scheduler import runner_of
from eigenstream.engine.waves import in_turn
from eigenstream.errors import InputError
from eigenstream.inputs.batches import samples_hint
from eigenstream.inputs.stream import Stream
from eigenstream.moments.reduction import Cost, Outgrown, Reduction, S
from eigenstream.products.blas_threads import blas_threads
from eigenstream.storage.checkpoint import Checkpoint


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
        self, data: Data, reduction: Reduction[S], reader: BlockReader, runner: Runner | None = None
    ) -> None:
        self.data, self.reduction, self.reader = data, reduction, reader
        self.runner, self.cost = (
            runner or runner_of(data),
            _cost_of(reduction, reader, data.rows.info.entries),
        )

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
        return TaskContext(self.reduction, self.reader, plan, monitor, placement)

    def _limit_threads_to_device(self) -> None:
        """Run no more tasks at once than a device has room for. Each has its own sums there."""
        if self.cost.on_device is None:
            return
        most: float = self.runner.threads
        if staying(self.data.rows, self.reader.preprocessor):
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
            one_run = source.boundary(min(plan.run_rows, source.n_rows)) == source.n_rows
            if one_run and not (checkpoint or self.runner.remote or data.lazy_arrays):
                with blas_threads(self.runner.threads):
                    return context.accumulate([(data, 0, source.n_rows, 0)])
            rounds = Rounds(source, plan)
            if checkpoint is not None:
                rounds = TimedRounds(source, plan, self.cost.summary, start, checkpoint.pace)
            for stop, part in self._in_rounds(context, rounds, start):
                total = part if total is None else total + part
                del part
                if checkpoint is not None:
                    checkpoint.save(stop, total)
        if checkpoint is not None:
            checkpoint.checkpoint.wait()
        assert total is not None
        return total

    def _in_rounds(
        self, context: TaskContext[S], rounds: Rounds, first: int
    ) -> Iterator[tuple[int, Reduced[S]]]:
        """Yield the end and the summary of each round, from row `first` on."""
        stops: deque[int] = deque()

        def steps() -> Iterator[tuple[Step, list[Hashable]]]:
            ranges = rounds.ranges(first, self.runner.processes)
            while True:
                stops.append(stop := ranges[-1][1])
                yield reduce_step(self.data, context, ranges)
                if stop == self.data.rows.n_rows:
                    return
                # Workers may have come or gone.
                ranges = rounds.ranges(stop, runner_of(self.data).processes)

        results = in_turn(steps(), self.runner, context.plan.threads, context.monitor)
        with closing(results):
            for values in results:
                rounds.reached(stops[0])
                yield stops.popleft(), values.pop()


def _cost_of(reduction: Reduction[Any], reader: BlockReader, entries: int | None) -> Cost:
    """Return the cost of a reduction, with that of preparing its blocks and of any checkpoint."""
    cost, preprocessor = reduction.cost(reader.width), reader.preprocessor
    width = preprocessor.width_in
    values = min(4 * entries, width) if entries else width
    sent = cost.on_device is not None and entries is None and current().device != "cpu"
    return replace(
        cost,
        per_row=cost.per_row + preprocessor.row_bytes(entries) + sent * pinned_row_bytes(width),
        block_rows=min(cost.block_rows, max(2**23 // values, 16)),
        accumulator=cost.accumulator + (0 if active_checkpoint() is None else cost.summary),
    )

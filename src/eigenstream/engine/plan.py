"""The memory plan: how many tasks run at once, on what rows, in what blocks.

It is made before any row is read. What cannot fit the budget is refused, with the numbers.
"""

import ctypes
import math
import sys
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from eigenstream.data.data import Data
from eigenstream.data.source import Source
from eigenstream.engine.graphs import Runner
from eigenstream.errors import InputError, in_bytes
from eigenstream.inputs.batches import samples_hint
from eigenstream.moments.reduction import Cost

# The rest of the budget is left for the allocator's slack, BLAS's own buffers and the graph.
_USABLE = 0.85
_MOST_TASKS = 20_000
_HELD_BYTES = 2**26
_UNKNOWN_BLOCK_BYTES = 2**25
# Below this many multiplications, starting threads costs more than they save.
_SMALL_WORK = 2**26
LONG_BLOCKS = 16
"""How many long blocks outweigh the start and the end of a task, which hold the GIL."""
# How long a graph takes between checkpoints, with a small summary and with a large one.
_SECONDS, _MOST_SECONDS = 20, 45


@dataclass(frozen=True)
class SolveCost:
    """What a fit needs once its pass is over."""

    solve_bytes: int = 0
    remedy: str = ""
    """What to do, other than raise the budget, if the data is too wide."""


@dataclass(frozen=True)
class Plan:
    threads: int
    """The tasks that run at once in each process."""
    block_rows: int
    task_rows: int
    """About how many rows each task reads."""
    peak: int
    """The most memory that a process holds."""
    headroom: int
    """How much each summary may grow, as it does with each class."""


def plan_pass(data: Data, cost: Cost, runner: Runner, solve_cost: SolveCost) -> Plan:
    """Return the fastest plan that fits the runner's budget."""
    usable = int(runner.budget * _USABLE)
    for plan in _candidates(data, cost, runner, usable):
        if max(plan.peak, solve_cost.solve_bytes) <= usable:
            if 2 * plan.peak > usable:
                _release_freed_memory()
            return plan
    raise _refusal(data.rows, cost, plan, runner.budget, solve_cost)


def _release_freed_memory() -> None:
    """Have glibc give back what earlier jobs freed, which it keeps for threads that are gone."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def roomiest(data: Data, cost: Cost, runner: Runner, plan: Plan) -> Plan:
    """Return the plan that leaves summaries the most room to grow, which may be `plan` itself."""
    plans = _candidates(data, cost, runner, int(runner.budget * _USABLE))
    quick = (option for option in plans if option.block_rows >= min(plan.block_rows, 256))
    return max((plan, *quick), key=lambda it: it.headroom)


def fits(data: Data, cost: Cost, runner: Runner, solve_bytes: int = 0) -> bool:
    """Return whether some plan fits the runner's budget."""
    usable = int(runner.budget * _USABLE)
    plans = _candidates(data, cost, runner, usable)
    return solve_bytes <= usable and any(plan.peak <= usable for plan in plans)


def task_ranges(
    source: Source, rows: int, start: int = 0, stop: int | None = None
) -> list[tuple[int, int]]:
    """Return ranges of about `rows` rows that start and end between the source's chunks."""
    stop = source.n_rows if stop is None else stop
    cuts = [start]
    while cuts[-1] < stop:
        # Aiming at multiples keeps the rounding up to chunks from piling up in the last range.
        cuts.append(min(source.boundary(cuts[-1] + rows - (cuts[-1] - start) % rows), stop))
    return list(pairwise(cuts)) or [(start, stop)]


def _candidates(data: Data, cost: Cost, runner: Runner, usable: int) -> Iterator[Plan]:
    """Yield plans from the fastest to the smallest."""
    source = data.rows
    n, held = max(source.n_rows, 1), sum(part.info.held_row_bytes for part in data.sources)
    small = n * max(cost.summary // 8, 64 * source.width) < _SMALL_WORK and _is_near(source, runner)
    for threads in range(1 if small else runner.threads, 0, -1):
        slots = threads * runner.processes
        sizes = [math.ceil(n / count) for count in _task_counts(source, cost, slots, runner.remote)]
        if held:
            most = max(_HELD_BYTES, 8 * cost.summary) // held
            sizes = [max(min(sizes[0], most >> halving), 1) for halving in (0, 2, 4, 64)]
        for block_rows in _halvings(cost.block_rows, 256 if threads > 1 else 16):
            task = (
                data.read_bytes(block_rows) + min(block_rows, n) * cost.per_row + cost.accumulator
            )
            for task_rows in sizes:
                count = min(
                    math.ceil(n / task_rows),
                    math.ceil(n / source.info.chunk_rows) + len(source.stamp.paths),
                )
                busy = min(threads, count)
                # Summaries wait for their partners in the merge tree, and a merge makes a new one.
                waiting = busy + math.ceil(math.log2(count / busy)) if count > busy else busy // 2
                peak = busy * (task + task_rows * held) + (busy + waiting) * cost.summary
                peak += cost.shared
                headroom = max(usable - peak, 0) // max(2 * busy + waiting, 3)
                yield Plan(busy, block_rows, task_rows, peak, headroom)


def _is_near(source: Source, runner: Runner) -> bool:
    """Return whether rows come with no wait that more tasks could hide."""
    if source.info.in_memory:
        return True
    return not (runner.remote or source.info.lazy or any("://" in p for p in source.stamp.paths))


def _task_counts(source: Source, cost: Cost, slots: int, remote: bool) -> list[int]:
    """Return how many tasks to cut the rows into: enough to even out the load, or the fewest.

    Each task pays for a summary and a merge, which must stay small beside its reading.
    """
    if not source.info.counted:
        return [max(source.n_rows // source.info.chunk_rows, 1)]
    size = source.n_rows * source.width * 4
    if remote:
        # Short tasks suit a cluster, where workers come and go and a lost task is done again.
        wanted = max(4 * slots, size // 2**28)
        return [max(min(wanted, size // (4 * cost.summary + 1), _MOST_TASKS), slots), slots]
    least = max(128 * cost.summary, 2**24, LONG_BLOCKS * cost.long_block_rows * source.width * 4)
    each = min(size // (slots * least), 4) if slots > 1 else 1
    return [slots * max(each, 1), slots]


def _halvings(rows: int, fewest: int) -> Iterator[int]:
    yield rows
    while (rows := rows // 2) >= fewest:
        yield rows


def _refusal(source: Source, cost: Cost, plan: Plan, budget: int, after: SolveCost) -> InputError:
    needed = max(plan.peak, after.solve_bytes) / _USABLE
    enough = f'memory="{math.ceil(needed / 1e6)}MB"'
    reading = source.read_bytes(plan.block_rows)
    if reading > max(plan.peak - reading, after.solve_bytes):
        whole = source.conversion() and source.info.chunk_rows >= source.n_rows
        cause = "it can only be read whole, which" if whole else "to read one of its chunks"
        cause += f" takes {in_bytes(reading)}"
        remedy = source.conversion() or "Or store it in smaller chunks."
    else:
        sums = in_bytes(cost.summary or cost.accumulator)
        cause = f"at {source.width:,} columns one copy of the sums takes {sums}"
        remedy = f"{samples_hint(source.row_shape)} {after.remedy}".strip()
    return InputError(
        f"{source.name} needs {in_bytes(needed)} and the memory budget is {in_bytes(budget)}: "
        f"{cause}. Raise the budget to {enough}. {remedy}".rstrip()
    )


def plan_write(result: Source, task_bytes: int, runner: Runner) -> tuple[int, int]:
    """Return the threads that compute a lazy result, and how many of its blocks exist at once."""
    info = result.info
    block = info.chunk_rows * info.row_bytes if info.counted else _UNKNOWN_BLOCK_BYTES
    threads = min(max(int(0.8 * runner.budget) // (task_bytes + 4 * block or 1), 1), runner.threads)
    return threads, min(2 * threads * runner.processes, max(runner.budget // (4 * block + 1), 1))


class Splitter:
    """Cuts a pass into graphs. Most take one, but a Dask array of very many blocks takes more."""

    def __init__(self, source: Source, plan: Plan) -> None:
        self._source, self._plan = source, plan
        self._most = (_MOST_TASKS + 1) * max(plan.task_rows, source.info.chunk_rows)

    def ranges(self, start: int, processes: int) -> list[tuple[int, int]]:
        """Return the rows of each task of the graph that starts at row `start`."""
        slots = self._plan.threads * processes
        stop = self._source.boundary(min(start + self._rows(slots), self._source.n_rows))
        tasks = slots * max(math.ceil((stop - start) / (slots * self._plan.task_rows)), 1)
        return task_ranges(self._source, max(-((start - stop) // tasks), 1), start, stop)

    def reached(self, row: int) -> None:
        """Note that the rows before `row` are done."""

    def _rows(self, slots: int) -> int:
        return self._most


@dataclass
class Pace:
    """The rows for each task of the next graph. Passes of one kind, as in a solver, share it."""

    rows: int = 0


class TimedSplitter(Splitter):
    """Cuts a pass whose checkpoint is stored after each graph.

    The graphs start small and double, until they would take longer than a kill may cost.
    """

    def __init__(
        self, source: Source, plan: Plan, summary_bytes: int, start: int, pace: Pace
    ) -> None:
        super().__init__(source, plan)
        self._seconds = min(_SECONDS + summary_bytes / 2**24, _MOST_SECONDS)
        self._marks = deque([(time.monotonic(), start)], maxlen=3)
        # A task's first share is several summaries' worth of rows, yet done in a few seconds.
        row_bytes = 4 * source.width
        worthwhile = max(8 * summary_bytes, min(source.n_rows * row_bytes // 512, 2**24))
        pace.rows = pace.rows or min(worthwhile // row_bytes, 2**40 // max(summary_bytes, 1))
        self._pace = pace

    def reached(self, row: int) -> None:
        self._marks.append((time.monotonic(), row))

    def _rows(self, slots: int) -> int:
        (then, first), (now, last) = self._marks[0], self._marks[-1]
        if last > first and now > then:
            in_time = (last - first) / (now - then) * self._seconds / slots
            self._pace.rows = min(self._pace.rows, int(in_time))
        chunk_rows = self._source.info.chunk_rows
        share = max(self._pace.rows // chunk_rows, 1) * chunk_rows
        self._pace.rows = min(2 * share, self._source.n_rows + chunk_rows)
        return min(share * slots, self._most)

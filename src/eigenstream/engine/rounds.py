"""Cutting a pass into rounds, each a graph over a range of rows.

Most passes are one round. One with a checkpoint is stored after each round, so its rounds start
small and double, until they would take longer than the work that a kill may cost.
"""

import math
import time
from collections import deque
from dataclasses import dataclass

from eigenstream.data.source import Source
from eigenstream.engine.plan import Plan, runs

_MOST_TASKS = 20_000
_SECONDS = 20
_MOST_SECONDS = 45


class Rounds:
    """Rounds as large as a graph should be, which a Dask array of very many blocks exceeds."""

    def __init__(self, source: Source, plan: Plan) -> None:
        self._source, self._plan = source, plan
        self._most = (_MOST_TASKS + 1) * max(plan.run_rows, source.info.band_rows)

    def ranges(self, start: int, processes: int) -> list[tuple[int, int]]:
        """Return the rows of each task of the round that starts at row `start`."""
        slots = self._plan.threads * processes
        stop = self._source.boundary(min(start + self._rows(slots), self._source.n_rows))
        tasks = slots * max(math.ceil((stop - start) / (slots * self._plan.run_rows)), 1)
        return runs(self._source, max(-((start - stop) // tasks), 1), start, stop)

    def reached(self, row: int) -> None:
        """Note that the rows before `row` are done."""

    def _rows(self, slots: int) -> int:
        return self._most


@dataclass
class Pace:
    """The rows for each task of the next round. Passes of one kind, as in a solver, share it."""

    rows: int = 0


class TimedRounds(Rounds):
    """Rounds that are short enough to lose, and long enough to pay for storing a summary."""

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
        band = self._source.info.band_rows
        share = max(self._pace.rows // band, 1) * band
        self._pace.rows = min(2 * share, self._source.n_rows + band)
        return min(share * slots, self._most)

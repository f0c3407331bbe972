"""Timing contenders in turns, measuring their memory in a fresh process, and printing tables."""

import multiprocessing
import re
import signal
import statistics
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# A contender that takes longer than this is timed once.
SLOW_SECONDS = 20.0


@dataclass(frozen=True)
class Timing:
    seconds: float
    result: Any


@dataclass(frozen=True)
class Bench:
    """The settings of one run."""

    folder: Path
    """An empty folder for the suite's data, removed afterwards."""
    scale: float = 1.0
    """What to multiply the number of rows by. Published figures use 1."""
    repeats: int = 5
    patience: float = 0
    """The seconds after which a slow peer is stopped, or 0 to let each finish."""
    plot: Path | None = None
    """Where to draw the comparison with the peers."""

    def rows(self, full: int) -> int:
        return max(int(full * self.scale), 1)

    def in_turns(self, contenders: Mapping[str, Callable[[], Any]]) -> dict[str, Timing]:
        """Return each contender's median time, and its result. They run one after another."""
        times: dict[str, list[float]] = {name: [] for name in contenders}
        results = {}
        for _ in range(self.repeats):
            for name, contender in contenders.items():
                if not times[name] or times[name][0] < SLOW_SECONDS:
                    start = time.perf_counter()
                    results[name] = contender()
                    times[name].append(time.perf_counter() - start)
        return {name: Timing(statistics.median(times[name]), results[name]) for name in times}


@dataclass(frozen=True)
class Footprint:
    peak: int
    """The most memory that the whole process held, in bytes."""
    added: int
    """How far that is above what it held after warming up."""
    seconds: float
    result: Any


def in_fresh_process(
    work: Callable[[], Any], warm_up: Callable[[], Any] | None = None, patience: float = 0
) -> Footprint | None:
    """Run picklable functions in a new process, and return what `work` took. Linux only.

    With `patience`, work that takes more seconds than that is stopped, and the answer is None.
    """
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, work, warm_up, patience).result()


def _give_up(*_: object) -> None:
    raise TimeoutError


def _measure(
    work: Callable[[], Any], warm_up: Callable[[], Any] | None, patience: float
) -> Footprint | None:
    warnings.simplefilter("ignore")
    if warm_up is not None:
        warm_up()
    Path("/proc/self/clear_refs").write_text("5")
    before, start = _status("VmRSS"), time.perf_counter()
    signal.signal(signal.SIGALRM, _give_up)
    signal.setitimer(signal.ITIMER_REAL, patience)
    try:
        result = work()
    except TimeoutError:
        return None
    signal.setitimer(signal.ITIMER_REAL, 0)
    peak = _status("VmHWM")
    return Footprint(peak, peak - before, time.perf_counter() - start, result)


def _status(name: str) -> int:
    return 1024 * int(re.findall(name + r":\s+(\d+)", Path("/proc/self/status").read_text())[0])


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"


def table(title: str, headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print a Markdown table."""
    cells = [[str(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    print(f"\n{title}\n")
    for row in cells:
        print("|", " | ".join(map(str.ljust, row, widths)), "|", flush=True)

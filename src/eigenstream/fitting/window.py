"""`window`: the summary of the last few calls, by adding alone.

To subtract the call that leaves would cancel, and a wild batch would leave its rounding error for
good. So the oldest calls are kept as sums from each one on, of which the first is simply dropped.
The next half window is put in that form one call at a time, so a step takes four merges at most.
"""

from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

from eigenstream.engine.runners import Threads
from eigenstream.errors import InputError, in_bytes
from eigenstream.methods.base import Method
from eigenstream.moments.queue import RunningSums
from eigenstream.records import record
from eigenstream.wide.sketch import Sketch

# Beside the calls there are the totals, and during a step both the old ones and the new.
_TOTALS = 8


@record("window")
class Window:
    """The summaries, all `RunningSums` or all `Sketch`, from which that of the window is made."""

    older: tuple[Any, ...] = ()
    """Of the oldest calls: each is of one call and all that follow it here."""
    middle: tuple[Any, ...] = ()
    """Of the next calls: the first `single` are of one call each, and the rest are as above."""
    single: int = 0
    all_middle: Any = None
    newer: tuple[Any, ...] = ()
    """One for each call since."""
    all_newer: Any = None

    def with_call(self, summary: Any, length: int) -> "Window":
        """Return the window after one more call, without those that are then too old."""
        all_newer = self.all_newer + summary if self.newer else summary
        window = replace(self, newer=(*self.newer, summary), all_newer=all_newer)._folded(1)
        if not window.older and 2 * len(window.newer) >= length:
            window = window._moved_up()
        while (excess := len(window.older) + len(window.middle) + len(window.newer) - length) > 0:
            window = (
                replace(window, older=window.older[excess:]) if window.older else window._moved_up()
            )
        return window

    def total(self) -> Any:
        """Return the summary of all the calls."""
        return reduce(add, filter(None, (*self.older[:1], self.all_middle, self.all_newer)))

    def scaled(self, factor: float) -> "Window":
        return self._each(lambda summary: summary.scaled(factor))

    def _for_pickle(self) -> "Window":
        return self._each(lambda summary: summary.for_storage())

    def _folded(self, count: int) -> "Window":
        """Return the window with so many more of the middle calls summed with those after them."""
        middle, single = list(self.middle), max(self.single - count, 0)
        for i in reversed(range(single, self.single)):
            middle[i] = middle[i] + middle[i + 1]
        return replace(self, middle=tuple(middle), single=single)

    def _moved_up(self) -> "Window":
        """Return the window in which each part has taken the place of the one before it."""
        older = self._folded(self.single).middle
        return Window(older, self.newer, max(len(self.newer) - 1, 0), self.all_newer)

    def _each(self, change: Any) -> "Window":
        older, middle, newer = (
            tuple(map(change, it)) for it in (self.older, self.middle, self.newer)
        )
        all_middle, all_newer = (it and change(it) for it in (self.all_middle, self.all_newer))
        return Window(older, middle, self.single, all_middle, newer, all_newer)


def require_room_for_window(method: Method, summary: RunningSums | Sketch) -> None:
    """Refuse a window of summaries like this one, if it could take more than half the budget."""
    if method.window is None:
        return
    if isinstance(summary, Sketch):
        each = 8 * summary.width * (2 * summary.size + 4)
    else:
        k, d = 1 if summary.classes is None else max(len(summary.classes), 2), summary.width
        each = 8 * d * (d + k * (2 + d if method.per_class else 2))
    needed, budget = each * (method.window + _TOTALS), Threads().budget
    if 2 * needed > budget:
        longest = budget // (2 * each) - _TOTALS
        shorter = f"Or give window={longest}, with larger batches, or" if longest > 0 else "Or"
        raise InputError(
            f"window={method.window} keeps up to {in_bytes(needed)} of sums, a set for each "
            f"call, and may take half of the memory budget of {in_bytes(budget)}. Raise the budget "
            f'to memory="{2 * needed // 10**6 + 1}MB". {shorter} use half_life, which keeps one '
            "set of sums."
        )

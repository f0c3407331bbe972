"""`window`: the summary of the last few calls, by adding alone.

To subtract the call that leaves would cancel, and a wild batch would leave its rounding error for
good. So calls are kept on two stacks, and a step takes three merges on average at any length.
"""

from itertools import accumulate
from typing import Any

from eigenstream.engine.runners import Threads
from eigenstream.errors import InputError, in_bytes
from eigenstream.methods.base import Method
from eigenstream.moments.queue import RunningSums
from eigenstream.records import record
from eigenstream.wide.sketch import Sketch


@record("window")
class Window:
    """The summaries, all `RunningSums` or all `Sketch`, from which that of the window is made."""

    older: tuple[Any, ...]
    """The first is of one call, and each of the others also of the call before the last one's."""
    newer: tuple[Any, ...] = ()
    """One for each call since, in order."""
    all_newer: Any = None

    def with_call(self, summary: Any, length: int) -> "Window":
        """Return the window after one more call, without those that are then too old."""
        newer = (*self.newer, summary)
        if len(newer) > length:
            calls = reversed(newer[-length:])
            return Window(tuple(accumulate(calls, lambda later, call: call + later)))
        all_newer = self.all_newer + summary if self.newer else summary
        return Window(self.older[: length - len(newer)], newer, all_newer)

    def total(self) -> Any:
        """Return the summary of all the calls."""
        if self.older and self.newer:
            return self.older[-1] + self.all_newer
        return self.all_newer or self.older[-1]

    def scaled(self, factor: float) -> "Window":
        return self._each(lambda summary: summary.scaled(factor))

    def for_pickle(self) -> "Window":
        return self._each(lambda summary: summary.for_storage())

    def _each(self, change: Any) -> "Window":
        older, newer = tuple(map(change, self.older)), tuple(map(change, self.newer))
        return Window(older, newer, self.all_newer and change(self.all_newer))


def require_room_for_window(method: Method, summary: RunningSums | Sketch) -> None:
    """Refuse a window of summaries like this one, if it could take more than half the budget."""
    if method.window is None:
        return
    if isinstance(summary, Sketch):
        each = 8 * summary.width * (2 * summary.size + 4)
    else:
        k, d = 1 if summary.classes is None else max(len(summary.classes), 2), summary.width
        each = 8 * d * (d + k * (2 + d * method.per_class))
    # A call may yet be refused, so the newer stack is kept until the older has been made from it.
    needed, budget = each * (2 * method.window + 4), Threads().budget
    if 2 * needed > budget:
        longest = (budget // (2 * each) - 4) // 2
        shorter = f"Or give window={longest}, with larger batches, or" if longest > 0 else "Or"
        raise InputError(
            f"window={method.window} keeps up to {in_bytes(needed)} of sums, two sets for each "
            f"call, and may take half of the memory budget of {in_bytes(budget)}. Raise the budget "
            f'to memory="{2 * needed // 10**6 + 1}MB". {shorter} use half_life, which keeps one '
            "set of sums."
        )

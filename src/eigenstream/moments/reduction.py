"""The contract between the engine and whatever it computes from the rows.

A `Reduction` says what to compute. The engine starts an `Accumulator` for each run of rows, feeds
it blocks, and merges the resulting summaries with `+`. Reductions and summaries are immutable
records, so they can be sent to workers, retried and checkpointed.
"""

from dataclasses import dataclass
from typing import Protocol, Self, TypeVar

from eigenstream.blocks import Block
from eigenstream.errors import InputError

SAFE_VALUE = 1e150
"""A value this near to a shift that is this small has a finite square."""


@dataclass(frozen=True)
class Cost:
    """The memory that a reduction needs, in bytes, and the block size that suits it."""

    summary: int
    """One summary."""
    per_row: int
    """The buffers of one accumulator, for each row of a block."""
    block_rows: int
    """The most rows that a block should have. The plan lowers it if memory is short."""
    accumulator: int = 0
    """What one accumulator holds besides its summary and buffers."""
    shared: int = 0
    """What a process holds once, however many tasks it runs, such as the reduction's own arrays."""
    entries: int | None = None
    """How many values a row holds, if the reduction takes sparse blocks as they are."""
    on_device: int | None = None
    """What one accumulator holds on a device, if it takes blocks of `DeviceRows`."""
    long_block_rows: int = 0
    """More rows for a block, if it is dense and nothing copies it: each block takes the GIL."""


class Outgrown(InputError):
    """A summary needs more than its headroom, as with very many classes."""


class Summary(Protocol):
    """An immutable value that stands for some rows."""

    def __add__(self, other: Self) -> Self:
        """Return the summary of this one's rows followed by the other's."""


S = TypeVar("S", bound=Summary)
S_co = TypeVar("S_co", bound=Summary, covariant=True)


class Accumulator(Protocol[S_co]):
    """The private, mutable state of one task.

    One whose sums show a bad value, and that takes `SteppedRows`, may have a `check`. That spares
    the reader its own sweeps: see `BlockReader.blocks`.
    """

    def add(self, block: Block) -> None:
        """Take in a block of at least one row."""

    def finish(self) -> S_co:
        """Return the summary of the blocks so far, which may be none. Call it once."""


class Reduction(Protocol[S_co]):
    """One thing to compute in one pass."""

    def cost(self, width: int) -> Cost:
        """Return what it needs for rows of this width."""

    def start(self, width: int, headroom: int) -> Accumulator[S_co]:
        """Return a fresh accumulator, whose summary may exceed its cost by `headroom` bytes."""

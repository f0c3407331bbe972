"""Going on from where the last read stopped, in data that can only be read forwards.

A compressed file or a Parquet row group has no way in but its start. Tasks that each want the next
few rows would take quadratic time, so a cursor that stops part-way is kept for the next task in
the same process.
"""

import atexit
import threading
from collections.abc import Callable, Generator, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

_MOST_IDLE = 8


class Chunk(NamedTuple):
    """What holds the rows from `start` up to `stop`."""

    start: int
    stop: int
    content: Any


@dataclass(eq=False)
class _Cursor:
    key: Hashable
    chunks: Generator[Chunk]
    current: Chunk


_idle: list[_Cursor] = []
_lock = threading.Lock()
atexit.register(_idle.clear)


class Forwards:
    """Sole use of a cursor over `chunks()`, within a `with` block.

    The cursor is kept afterwards if there is `more` to read. Equal keys must mean equal chunks.
    """

    def __init__(self, key: Hashable, chunks: Callable[[], Generator[Chunk]], more: bool) -> None:
        self._key, self._chunks, self._more = key, chunks, more
        self._cursor: _Cursor | None = None

    def chunk_with(self, row: int) -> Chunk:
        """Return the chunk that holds a row, which is no earlier than the last one asked for."""
        cursor = self._cursor = self._cursor or self._resumed(row) or self._fresh()
        while cursor.current.stop <= row:
            cursor.current = next(cursor.chunks)
        return cursor.current

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        spent = self._cursor
        if spent is not None and error is None and self._more:
            with _lock:
                _idle.append(spent)
                spent = _idle.pop(0) if len(_idle) > _MOST_IDLE else None
        if spent is not None:
            spent.chunks.close()

    def _resumed(self, row: int) -> _Cursor | None:
        with _lock:
            behind = [
                cursor
                for cursor in _idle
                if cursor.key == self._key and cursor.current.start <= row
            ]
            nearest = max(behind, key=lambda it: it.current.start, default=None)
            if nearest is not None:
                _idle.remove(nearest)
        return nearest

    def _fresh(self) -> _Cursor:
        chunks = self._chunks()
        return _Cursor(self._key, chunks, next(chunks))

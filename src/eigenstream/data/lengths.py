"""How many rows to take of arrays that may have grown, as they are opened.

A job takes the rows that are there. One that resumes takes those that it began with, and one that
will never come back to a row takes only those that are surely written.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class _Terms:
    lengths: Mapping[str, int]
    surely_written: bool


_TERMS = ContextVar("lengths", default=_Terms({}, False))  # noqa: B039


@contextmanager
def taking(lengths: Mapping[str, int] = {}, surely_written: bool = False) -> Iterator[None]:
    """Open arrays within as no longer than `lengths`, which go by the `key` of each."""
    outer = _TERMS.get()
    terms = _Terms({**outer.lengths, **lengths}, surely_written or outer.surely_written)
    token = _TERMS.set(terms)
    try:
        yield
    finally:
        _TERMS.reset(token)


def terms_for(key: str) -> tuple[int | None, bool]:
    """Return the most rows to take of an array, and whether they must be surely written."""
    terms = _TERMS.get()
    return terms.lengths.get(key), terms.surely_written

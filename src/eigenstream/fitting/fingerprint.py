"""Knowing a stored array or file again, by digests of a few runs of its rows."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from hashlib import blake2b
from typing import Literal, NamedTuple

import numpy as np

from eigenstream.blocks import Array, Indices
from eigenstream.records import record

RUN_ROWS = 16

Run = tuple[int, int]
"""The first row of a run, and the one after its last."""

Likeness = Literal["same", "partly", "relabelled", "other"]
"""How two arrays compare. One that is "relabelled" has other labels or weights throughout."""


class RunDigests(NamedTuple):
    """What is known of a run. Its labels and weights are "-" if they were not seen."""

    rows: str
    labels: str
    weights: str

    @property
    def is_blank(self) -> bool:
        """Whether the rows are all alike, as those of many an array are."""
        return self.rows[0] == "b"

    @property
    def is_varied(self) -> bool:
        """Whether so many rows differ that no other array has the same run by chance."""
        return self.rows[0] == "v"


@lru_cache(256)
def runs_of(length: int) -> tuple[Run, ...]:
    """Return where an array is sampled: throughout, and so that any two lengths share some runs."""
    stride = max(2 ** (length.bit_length() - 3), RUN_ROWS)
    starts = [0, *(RUN_ROWS * 8**i for i in range(16)), *range(stride, length, stride)]
    runs = [(0, 1), (0, 4), *((start, start + RUN_ROWS) for start in starts)]
    runs.append((max(length - RUN_ROWS, 0), length))
    return tuple(sorted({(start, stop) for start, stop in runs if start < stop <= length}))


def rows_in(runs: Iterable[Run]) -> Indices:
    return np.array(sorted({row for run in runs for row in range(*run)}), np.intp)


def digest_of_run(hashes: Array) -> str:
    """Return a digest of some rows' hashes, after a letter that says how much they vary."""
    distinct = len(set(hashes.tolist()) - {0})
    letter = "b" if distinct < min(len(hashes), 2) else "v" if distinct >= RUN_ROWS // 2 else "s"
    return letter + blake2b(hashes.astype("<u8").tobytes(), digest_size=6).hexdigest()


@record("fingerprint")
class Fingerprint:
    """Digests of an array or file. Neither a value nor a path can be read from them."""

    length: int
    place: str
    """A digest of where it was."""
    version: str
    """A digest of its file's size and time, or nothing if those do not tell of a change."""
    samples: str
    """A line for each run: where it is, and its digests."""

    @classmethod
    def of(
        cls, length: int, place: str, version: str, runs: Mapping[Run, RunDigests]
    ) -> "Fingerprint":
        lines = (" ".join(map(str, (*run, *digests))) for run, digests in sorted(runs.items()))
        return cls(length, place, version, "\n".join(lines))

    @cached_property
    def runs(self) -> dict[Run, RunDigests]:
        lines = map(str.split, self.samples.splitlines())
        return {(int(start), int(stop)): RunDigests(*rest) for start, stop, *rest in lines}

    def keys(self) -> list[object]:
        """Return values of which any array that is not "other" shares one."""
        rows = ((run, digests.rows) for run, digests in self.runs.items() if not digests.is_blank)
        return [self.place, *rows]

    def likeness(self, other: "Fingerprint") -> Likeness:
        pairs = {run: (own, other.runs[run]) for run, own in self.runs.items() if run in other.runs}
        equal = {run: ours for run, (ours, theirs) in pairs.items() if ours.rows == theirs.rows}
        here = self.place == other.place
        if len(equal) < len(pairs):
            # Many files begin alike, as those of one prompt or one initial state do.
            start = 0 if here else min(self.length, other.length) // 8
            shared = any(it.is_varied and run[1] > start for run, it in equal.items())
            return "partly" if shared else "other"
        if not equal or (not here and all(it.is_blank for it in equal.values())):
            return "other"
        alike = {run: same for run, pair in pairs.items() if (same := _alike(*pair)) is not None}
        if all(alike.values()):
            return "same"
        whole = (same for (start, stop), same in alike.items() if stop - start == RUN_ROWS)
        return "partly" if any(whole) else "relabelled"

    def joined(self, other: "Fingerprint") -> "Fingerprint":
        """Return all that two fingerprints of one array know of it at the greater length."""
        shorter, longer = sorted((self, other), key=lambda it: it.length)
        runs = shorter.runs | longer.runs
        for run, digests in shorter.runs.items():
            runs[run] = digests if runs[run].weights == "-" else runs[run]
        kept = {run: runs[run] for run in runs_of(longer.length) if run in runs}
        return replace(longer, samples=Fingerprint.of(0, "", "", kept).samples)


def _alike(ours: RunDigests, theirs: RunDigests) -> bool | None:
    """Return whether two runs have the same labels and weights, if both had any to compare."""
    pairs = [pair for pair in zip(ours[1:], theirs[1:], strict=True) if "-" not in pair]
    return all(one == other for one, other in pairs) if pairs else None

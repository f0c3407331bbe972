"""Finding which rows of a call a model has counted, and making the record of the others."""

import math
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from itertools import pairwise, starmap
from typing import Any, TypeVar

import numpy as np

from eigenstream.blocks import Array, Indices
from eigenstream.data.data import Data
from eigenstream.data.row_hashes import (
    RowHasher,
    Sample,
    WantedRows,
    hashes_beside,
    joined_table,
    sampling,
    table_of,
)
from eigenstream.data.source import Source
from eigenstream.data.stamp import taking
from eigenstream.data.views.base import View
from eigenstream.data.views.chain import ChainSource
from eigenstream.data.views.rows import ChosenRows, chosen_rows
from eigenstream.engine.options import current, default_memory
from eigenstream.engine.tiles import tiles_of
from eigenstream.errors import InputError, warn
from eigenstream.fitting.counted import (
    NOTHING,
    RUN_ROWS,
    Counted,
    CountedArray,
    Fingerprint,
    RowSet,
    Run,
    RunDigests,
    Share,
    as_array,
    between,
    concatenated,
    digest_of_run,
    partly_counted,
    places_of,
    rows_in,
    runs_of,
)
from eigenstream.inputs.batches import is_stream
from eigenstream.inputs.data import values_beside
from eigenstream.inputs.resolve import as_source
from eigenstream.records import digest

T = TypeVar("T")

_NO_SAMPLE = nullcontext()


@dataclass(eq=False)
class _Part:
    """One array or file of the data."""

    whole: Source
    """All its rows, with the columns of the data."""
    stored: Source
    """The same as it was opened."""
    chosen: Indices | range
    first: int = 0
    """The number, in the data, of the first row that was chosen."""
    known: Fingerprint | None = None

    def places(self, rows: Indices) -> tuple[Array, Indices]:
        """Return which of some of its rows were chosen, and the numbers of those in the data."""
        if len(self.chosen) == self.whole.n_rows:
            return np.ones(len(rows), bool), self.first + rows
        places = places_of(self.chosen, rows)
        chosen = places_of(self.chosen, rows + 1) > places
        return chosen, self.first + places[chosen]


class Counting:
    """The rows of one call, beside the record of those that were counted before.

    Make the `Scan` within `sampling()`, so that its pass hashes the rows of the fingerprints as it
    reads them. After the pass, `record()` gives the new record.
    """

    def __init__(self, data: Any, before: Counted = NOTHING) -> None:
        """Anything but `Data` stands for batches, which always count."""
        self.data, self._before = data, before
        self._sample: Sample | None = None
        self._samples_of_each: list[Sample] = []
        self._parts = _stored_parts(data) if isinstance(data, Data) else []
        if not self._parts:
            return
        self._given, self._hasher = data, RowHasher(data.rows)
        self._kept: Indices | range = range(data.rows.n_rows)
        """The numbers, in the data as it was given, of the rows that are read."""
        paths = [set(source.stamp.paths) for source in data.sources]
        self._self_contained = all(own and own <= paths[0] for own in paths)
        for part in self._parts if before.arrays else ():
            part.known = self._recognised(part)

    def leave_out_counted(self, had_rows: bool, lag: int = 0) -> bool:
        """Keep only the new rows, after `lag` earlier ones. Return whether there are any."""
        data = self.data
        if not isinstance(data, Data) or data.lazy_arrays:
            raise InputError(
                "only_new cannot tell the rows of an iterator or of Dask from those that were "
                "counted. Give the path that they are stored at."
            )
        if not self._parts:
            return data.rows.n_rows > 0
        if had_rows and (self._before.narrowed or not self._before.arrays):
            raise InputError(
                "The model has no record of which stored rows it has counted, so only_new "
                f"(--only-new) cannot tell which of {data.rows.name} are new. Fit it again on the "
                "stored data, or add rows that are surely new without only_new."
            )
        kept, at = list[Indices | range](), 0
        for part in self._parts:
            # Rows in memory, between the stored ones, always count.
            kept.append(range(at, part.first))
            at = part.first + len(part.chosen)
            kept.append(self._new_places(part, lag) if part.known else range(part.first, at))
        self._kept = concatenated([*kept, range(at, data.rows.n_rows)])
        if len(self._kept) < data.rows.n_rows:
            sources = vars(data).values()
            self.data = Data(*(source and chosen_rows(source, self._kept) for source in sources))
        for warning in () if len(self._kept) else data.rows.warnings():
            warn(warning)
        return len(self._kept) > 0

    def sampling(self) -> AbstractContextManager[None]:
        """Return the context in which to begin a scan, or refuse those known to be counted."""
        if not self._parts:
            return _NO_SAMPLE
        self._after([part for part in self._parts if part.known])
        self._sample = Sample(self.data.rows, WantedRows(self._wanted(), self._hasher))
        return sampling(self._sample)

    def samples_of_each(self) -> list[Sample]:
        """Return a sample for each input to fill, where a pass reads only pairs made of them."""
        if self._parts:
            inputs, wanted = filter(None, (self.data.rows, self.data.labels)), self._wanted()
            self._samples_of_each = [Sample(it, WantedRows(wanted, RowHasher(it))) for it in inputs]
        return self._samples_of_each

    def record(self) -> Counted:
        """Return the record with these rows in it, once they have been read."""
        if not self._parts:
            return self._before
        table = table_of(self._sample.found if self._sample else [])
        if self._samples_of_each:
            table = joined_table(self._samples_of_each, self.data.weights)
        numbers = table[0].astype(np.intp)
        for part in self._parts:
            if part.known is None:
                runs = runs_of(part.whole.n_rows)
                wanted = places_of(self._kept, part.places(rows_in(runs))[1])
                at = numbers.searchsorted(wanted)
                # A pass over another view of the rows, or one that resumed, may not have met them.
                met = len(at) and at[-1] < len(numbers) and (numbers[at] == wanted).all()
                part.known = self._fingerprint(part, runs, table[1:, at] if met else None)
        return self._after(self._parts)

    def _wanted(self) -> Indices:
        """Return the numbers, among the rows that are read, of those that fingerprints need."""
        unknown = (part for part in self._parts if part.known is None)
        wanted = [part.places(rows_in(runs_of(part.whole.n_rows)))[1] for part in unknown]
        return places_of(self._kept, np.concatenate([np.empty(0, np.intp), *wanted]))

    def _after(self, parts: list[_Part]) -> Counted:
        parts = [part for part in parts if len(part.chosen)]
        more = Counted(tuple(map(_counted, parts)))
        return self._before.plus(more, [part.stored.name for part in parts])

    def _new_places(self, part: _Part, lag: int) -> Indices | range:
        """Choose the rows of a part that are new, and return their numbers in the data."""
        assert part.known is not None
        chosen, new = part.chosen, RowSet.of(part.chosen)
        found = [(self._before.arrays[i], it) for i, it in self._before.like(part.known)]
        same = [array for array, likeness in found if likeness == "same"]
        likenesses = {likeness for _, likeness in found}
        if "partly" in likenesses or ("relabelled" in likenesses and not same):
            raise partly_counted(part.stored.name)
        for array in same:
            new -= array.seen()
        part.chosen, stop = new.numbers(), part.first + len(chosen)
        if any(array.overlap(_counted(part)) for array in same):
            raise InputError(
                f"The model has counted only some groups of {part.stored.name}, so only_new cannot "
                "tell which rows it lacks. Choose the new rows with rows= (--rows)."
            )
        if not new or chosen[len(chosen) - len(new)] == part.chosen[0]:
            return range(max(stop - len(new) - lag, part.first) if new else stop, stop)
        if lag:
            raise InputError(
                f"The rows of {part.stored.name} that are new are not its last ones, so their "
                "pairs cannot be told from those that were counted. Fit the model again."
            )
        return part.first + places_of(chosen, as_array(part.chosen))

    def _recognised(self, part: _Part) -> Fingerprint | None:
        """Return the fingerprint of a part, unless its first rows and its place are both new."""
        runs = runs_of(part.whole.n_rows)
        head = self._fingerprint(part, tuple(run for run in runs if run[1] <= RUN_ROWS))
        arrays = self._before.arrays
        found = [(arrays[i].fingerprint, likeness) for i, likeness in self._before.like(head)]
        # The version of a file says nothing of labels or weights that are kept elsewhere.
        for known, likeness in found if self._self_contained else ():
            if likeness == "same" and head.version and known.version == head.version:
                return known
        blank = all(digests.is_blank for digests in head.runs.values())
        suspects = [it for it, like in found if like != "other" or it.place == head.place]
        if not (suspects or blank):
            return None
        # To read where a shorter one was sampled tells more than the runs that all lengths share.
        earlier = (run for known in suspects[-2:] for run in known.runs if run[1] <= head.length)
        return self._fingerprint(part, tuple({*runs, *earlier}))

    def _fingerprint(
        self, part: _Part, runs: tuple[Run, ...], met: Array | None = None
    ) -> Fingerprint:
        """Return the digests of some runs. `met` has the hashes of the chosen rows among them."""
        rows, data = rows_in(runs), self._given
        chosen, numbers = part.places(rows)
        hashes, read = np.zeros((3, len(rows)), np.uint64), chosen.copy()
        if met is None:
            for line, values in zip(hashes[1:], (data.labels, data.weights), strict=True):
                line[chosen] = 0 if values is None else hashes_beside(values, numbers)
            hashes[0, chosen] = self._hashes(part.whole, rows[chosen])
        else:
            hashes[:, chosen] = met
        # Rows that were not chosen may be damaged, which may be why.
        with suppress(InputError):
            hashes[0, ~chosen], read[:] = self._hashes(part.whole, rows[~chosen]), True
        digests, all_chosen = {}, chosen.all()
        for run, at in zip(runs, starmap(slice, rows.searchsorted(runs).tolist()), strict=True):
            own, labels, weights = hashes[:, at]
            if all_chosen or chosen[at].all():
                tags = "-" if data.labels is None else _tag(labels), _tag(weights)
                digests[run] = RunDigests(digest_of_run(own), *tags)
            # A row that is empty and was not chosen may be one that is yet to be filled.
            elif read[at].all() and (chosen[at] | (own != 0)).all():
                digests[run] = RunDigests(digest_of_run(own), "-", "-")
        return Fingerprint.of(part.whole.n_rows, *_place_and_version(part.stored), digests)

    def _hashes(self, source: Source, rows: Indices) -> Array:
        """Read and hash some rows: by tiles, if a row of chunks would take much of the budget."""
        info = source.info
        if len(rows) and info.chunks and info.row_shape and not info.sparse:
            room = (current().memory or default_memory()) // 8
            if info.chunks[0] * info.row_bytes > room:
                most = max(room // (math.prod(info.chunks) * info.dtype.itemsize), 1)
                return self._hasher.read_tiles(source, rows, tiles_of(info, None, most))
        return self._hasher.read(source, rows)


def as_arrived(open_data: Callable[[], T], X: Any, *beside: Any) -> T:
    """Open only the rows that are surely written, and whose labels and weights are there too."""
    with taking(surely_written=True):
        try:
            return open_data()
        except InputError:
            if not (lengths := _shortest(X, beside)):
                raise
        with taking(lengths):
            return open_data()


def _shortest(X: Any, beside: tuple[Any, ...]) -> dict[str, int]:
    """Return one length for a Zarr array and those beside it, if they differ in length."""
    with suppress(InputError):
        rows = None if is_stream(X) else as_source(X)
        if rows is None or len(rows.stamp.arrays) != 1:
            return {}
        sources = [rows, *filter(None, (values_beside(rows, it, "y") for it in beside))]
        arrays = [array for source in sources for array in source.stamp.arrays]
        lengths = {array.length for array in arrays}
        if len(arrays) == len(sources) and len(lengths) > 1:
            warn(
                f"{rows.name} and its labels or weights differ in length, so the rows from "
                f"{min(lengths):,} on were left for later."
            )
            return {array.key: min(lengths) for array in arrays}
    return {}


def _counted(part: _Part) -> CountedArray:
    assert part.known is not None
    return CountedArray(part.known, {None: Share(RowSet.of(part.chosen))})


def _tag(hashes: Array) -> str:
    return f"{zlib.crc32(hashes.astype('<u8').tobytes()):x}"


def _place_and_version(stored: Source) -> tuple[str, str]:
    stamp = stored.stamp
    inner = [stored.name.rpartition(file.location.basename)[2] for file in stamp.files[:1]]
    place = digest([stamp.paths, inner])[:16]
    files = (*stamp.files, *stamp.markers)
    if stamp.arrays or not files or any(file.live or not file.version for file in files):
        return place, ""
    facts = [place, stored.n_rows, [file.version for file in files], stamp.options]
    return place, digest(repr(facts))[:16]


def _stored_parts(data: Data) -> list[_Part]:
    """Return the arrays and files that the rows are read from."""
    info = data.rows.info
    if info.in_memory or data.lazy_arrays or not info.counted:
        return []
    parts, first = _parts_of(data.rows, lambda source: source), 0
    for part in parts:
        part.first, first = first, first + len(part.chosen)
    return [part for part in parts if len(part.chosen) and not part.stored.info.in_memory]


def _parts_of(source: Source, viewed: Callable[[Source], Source]) -> list[_Part]:
    """Return the parts of a source. `viewed` puts over one the views that were over the source."""
    if isinstance(source, ChainSource):
        ranges = ((start, stop) for start, stop in pairwise(source.edges) if start < stop)
        files = (file for ends in ranges for file in source.window(*ends).parts)  # type: ignore[attr-defined]
        return [part for file in files for part in _parts_of(file, viewed)]
    if isinstance(source, ChosenRows):
        parts, first = [], 0
        for part in _parts_of(source.source, viewed):
            some = between(source.numbers, first, first := first + len(part.chosen))
            every = len(part.chosen) == part.whole.n_rows
            parts.append(
                replace(part, chosen=some if every else as_array(part.chosen)[as_array(some)])
            )
        return parts
    inner = source
    while isinstance(inner, View) and not isinstance(inner, ChosenRows):
        if inner.n_rows != inner.source.n_rows:
            break
        inner = inner.source
    if isinstance(source, View) and isinstance(inner, ChainSource | ChosenRows):
        return _parts_of(source.source, lambda part: viewed(source.over(part)))
    return [_Part(viewed(source), inner, range(source.n_rows))]

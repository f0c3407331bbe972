"""Choosing how to read data whose chunks split its columns.

To read a row takes a *row of chunks*: all the chunks that hold part of it, except those without a
wanted column. If that does not fit the budget, the first of these that can is used:

1. Chunks that are not compressed are read in parts.
2. On a cluster, Dask rechunks the data.
3. The data is copied to a temporary file as it is first read, for all the passes of a fit.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from eigenstream.blocks import Array
from eigenstream.data.dask import DaskSource
from eigenstream.data.data import Data
from eigenstream.data.reading import lengths
from eigenstream.data.source import Box, Source
from eigenstream.data.views.base import View
from eigenstream.data.views.chain import ChainSource
from eigenstream.data.views.columns import ChosenColumns
from eigenstream.data.views.nodata import Masked
from eigenstream.data.views.rows import ChosenRows
from eigenstream.data.views.side_by_side import SideBySide
from eigenstream.engine.graphs import Runner
from eigenstream.engine.options import current
from eigenstream.engine.plan import fits
from eigenstream.engine.runners import Threads
from eigenstream.engine.scratch import Scratch
from eigenstream.engine.tiles import (
    Copied,
    DaskTiles,
    SparseCopied,
    Tiled,
    laid_out,
    rechunked,
    tiles_of,
)
from eigenstream.moments.reduction import Cost
from eigenstream.prepare.preprocessor import Preprocessor

_FEWEST_ROWS = 16
_CHUNK_BYTES, _TILE_BYTES = 2**22, 2**20
# What one read should bring to be worth its call, and the least that it may.
_READ_BYTES, _LEAST_READ_BYTES = 2**16, 2**12
_FEW_TILES = 64

Change = Callable[[Source, Array | None], Source]
"""Gives a source in another layout, knowing which of its columns are wanted, if not all."""


class Layout:
    """How the passes of one fit or transform read their rows. It owns any temporary copy."""

    def __init__(self) -> None:
        self.scratch: Scratch | None = None
        self._copies: dict[Source, tuple[Array | None, Source]] = {}

    def of(self, data: Data, preprocessor: Preprocessor, cost: Cost, runner: Runner) -> Data:
        """Return the data as stored if that fits the budget, and otherwise in smaller chunks."""
        rows = data.rows
        if rows.info.in_memory or not (rows.info.counted and rows.n_rows and rows.width):
            return data
        wanted = _wanted(preprocessor)
        stored = replace(data, rows=_changed(rows, wanted, _without_unwanted))
        needs = stored.rows.read_bytes(_FEWEST_ROWS)
        copied = self.scratch is not None and self.scratch.is_started
        if not copied and (needs < runner.budget // 8 or fits(stored, cost, runner)):
            return stored
        ample = runner.budget // (16 * min(runner.threads, 8))
        # The last size does not depend on the budget, so a refusal can name one that will do.
        for room in (ample, ample // 4, _READ_BYTES):
            if not copied:
                self.scratch, self._copies = None, {}
            change = partial(self._in_small_chunks, runner=runner, room=room)
            smaller = replace(data, rows=_changed(rows, wanted, change))
            if copied or fits(smaller, cost, runner):
                break
        return smaller if smaller.rows.read_bytes(_FEWEST_ROWS) < needs else stored

    def _in_small_chunks(
        self, source: Source, wanted: Array | None, runner: Runner, room: int
    ) -> Source:
        if source.read_bytes(_FEWEST_ROWS) < 2 * room:
            return _without_unwanted(source, wanted)
        before, known = self._copies.get(source, (None, None))
        if known and (before is None or (wanted is not None and not (wanted & ~before).any())):
            return known
        self._copies[source] = wanted, (made := self._made(source, wanted, runner, room))
        return made

    def _made(self, source: Source, wanted: Array | None, runner: Runner, room: int) -> Source:
        """Return a source that holds about `room` bytes at a time, or else this one."""
        if (columns := source.stored_by_columns()) is not None:
            return SparseCopied(source, columns, room // 32, self._scratch_for(source))
        is_split_array = isinstance(source, DaskSource) and source.array is not source.info.array
        stored = DaskTiles(source) if is_split_array else source
        info = stored.info
        if not info.chunks or not _has_tiles(stored):
            return source
        chunk_row = math.prod(info.chunks[1:]) * info.dtype.itemsize
        if info.sliceable:
            tiles = tiles_of(info, wanted, info.width)
            rows = _new_chunk_rows(
                stored, tiles, _columns_in(tiles) * info.dtype.itemsize // chunk_row, room
            )
            if rows * chunk_row >= _LEAST_READ_BYTES:
                return Tiled(stored, tiles, rows)
        most = max(min(_LEAST_READ_BYTES // chunk_row, room // (chunk_row * info.chunks[0])), 1)
        tiles = tiles_of(info, wanted, most)
        if _columns_in(tiles[:1]) == info.width and math.prod(info.chunks[1:]) >= info.width:
            return source
        if type(runner) is not Threads:
            return rechunked(source, wanted, most, max(room // info.row_bytes, 1))
        rows = _new_chunk_rows(stored, tiles, len(tiles), room)
        return Copied(stored, tiles, rows, self._scratch_for(source))

    def _scratch_for(self, source: Source) -> Scratch:
        self.scratch = self.scratch or Scratch(source.name, current().scratch)
        return self.scratch


def _wanted(preprocessor: Preprocessor) -> Array | None:
    """Return which input columns a pass looks at, if not all. It watches the empty ones too."""
    if preprocessor.selected is None or preprocessor.reads_every_column:
        return None
    wanted = np.zeros(preprocessor.width_in, bool)
    wanted[preprocessor.selected] = True
    if preprocessor.blank is not None:
        wanted[preprocessor.blank] = True
    return wanted


def _has_tiles(source: Source) -> bool:
    info = source.info
    numbers = info.dtype.kind in "biuf" and not (info.sparse or info.in_memory)
    return bool(info.chunks and info.row_shape and info.n_rows and numbers and info.chunk_rows > 1)


def _columns_in(tiles: list[Box]) -> int:
    return sum(math.prod(lengths(tile)) for tile in tiles)


def _new_chunk_rows(source: Source, tiles: list[Box], reads: int, room: int) -> int:
    """Return how many rows to take at a time, if that takes so many reads."""
    assert source.info.chunks is not None
    size = min(max(_CHUNK_BYTES, reads * _READ_BYTES), room)
    rows = size // (_columns_in(tiles) * source.dtype.itemsize)
    return max(min(rows, source.info.chunks[0] // 2), 1)


def _without_unwanted(source: Source, wanted: Array | None) -> Source:
    """Return a source that does not read the chunks that have no wanted column."""
    info = source.info
    if wanted is None or not wanted.any() or not info.chunks or not _has_tiles(source):
        return source
    chunk_bytes = math.prod(info.chunks) * info.dtype.itemsize
    tiles = tiles_of(info, wanted, max(_TILE_BYTES // chunk_bytes, 1))
    columns = _columns_in(tiles)
    many = len(tiles) > max(
        columns * info.chunk_rows * info.dtype.itemsize // _READ_BYTES, _FEW_TILES
    )
    return source if many or columns == info.width else Tiled(source, tiles, info.chunk_rows)


def _changed(source: Source, wanted: Array | None, change: Change) -> Source:
    """Return a source with a change made to the stored ones that are under its views."""
    if isinstance(source, View):
        inner = source.source
        # A view that has a Dask array of its own does not read through its source.
        if not all(any(it is own for own in source.info.lazy) for it in inner.info.lazy):
            return source
        changed = _changed(inner, _wanted_of_source(source, wanted), change)
        return source if changed is inner else _over(source, changed)
    if isinstance(source, SideBySide):
        shares = (
            [None] * len(source.parts) if wanted is None else np.split(wanted, source.edges[1:-1])
        )
        parts = [_changed(*given, change) for given in zip(source.parts, shares, strict=True)]
        return source if parts == source.parts else SideBySide(parts)
    if not isinstance(source, ChainSource):
        return change(source, wanted)
    columns = ((part.feature_names, part.variants, part.row_shape) for part in source.parts)
    wanted = None if wanted is None or len(set(columns)) > 1 else wanted
    parts = [_changed(part, wanted, change) for part in source.parts]
    if any(part.info.lazy for part in parts):
        # A chain cannot hold Dask arrays, so it becomes one.
        return change(source, wanted)
    if parts == source.parts:
        return source
    chain = copy.copy(source)
    chain.parts, chain.info = parts, laid_out(source.info, ChainSource(parts).info)
    return chain


def _wanted_of_source(view: View, wanted: Array | None) -> Array | None:
    """Return which columns of its source a view needs, to give those that are wanted of it."""
    if isinstance(view, ChosenColumns):
        return view.needs(wanted)
    keeps_columns = type(view).read is View.read or isinstance(view, ChosenRows | Masked)
    return wanted if keeps_columns else None


def _over(view: View, source: Source) -> Source:
    """Return a view as it is, but for how the rows of its source are read."""
    before, changed = view.source.info, copy.copy(view)
    changed.source, changed.info = source, laid_out(view.info, source.info)
    others = (it for it in view.info.lazy if not any(it is own for own in before.lazy))
    share = min(view.n_rows / before.n_rows, 1) or 1
    changed._describe(
        lazy=(*source.info.lazy, *others),
        chunk_rows=math.ceil(source.info.chunk_rows * share),
        held_row_bytes=math.ceil(source.info.held_row_bytes / share),
    )
    return changed

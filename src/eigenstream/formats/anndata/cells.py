"""Putting the rows of a result in the order of an AnnData's cells."""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain, zip_longest

import numpy as np

from eigenstream.blocks import Array, Indices
from eigenstream.data.labelled.joining import stored_rows
from eigenstream.data.reading import block_ranges
from eigenstream.data.result import Result
from eigenstream.data.source import Source
from eigenstream.errors import InputError, listing
from eigenstream.formats.anndata.store import INDEX, Store
from eigenstream.io.location import Location
from eigenstream.io.protection import overlaps

_NAME_ROWS = 2**12


def in_order_of(store: Store, container: Location, result: Result) -> Result:
    """Return the result with a row for each cell, and missing values for those that it lacks."""
    index, like = store.column("obs", INDEX), result.like
    n = index.n_rows
    if like is not None:
        whole, numbers = stored_rows(like)
        theirs = cell_names(whole)
        if theirs is not None and any(a != b for a, b in zip_longest(_each(index), _each(theirs))):
            chosen = cell_names(like) or theirs
            return _placed(result, *_matches(index, chosen, store.name, like.name), n)
        at_home = whole.stamp.paths and overlaps(container, whole.stamp.paths)
        if numbers is not None and whole.n_rows == n and (theirs is not None or at_home):
            return result.spread(numbers, n)
    if result.n_rows != n:
        count = "rows that are not counted" if result.n_rows is None else f"{result.n_rows:,} rows"
        raise InputError(
            f"{store.name} has {n:,} cells and the result has {count}. Give the data that it was "
            "made from as like=, whose cell names then place the rows."
        )
    return result


def cell_names(source: Source) -> Source | None:
    """Return the ids of some rows, if one column holds them."""
    ids = list(source.row_ids().values())
    return ids[0].with_counts() if len(ids) == 1 else None


def name_blocks(column: Source) -> Iterator[list[str]]:
    for block in column.read(0, column.n_rows, _NAME_ROWS):
        yield [str(name) for name in block.ravel().tolist()]


def _each(column: Source) -> Iterator[str]:
    return chain.from_iterable(name_blocks(column))


def _matches(cells: Source, chosen: Source, container: str, source: str) -> tuple[Indices, Indices]:
    """Return the numbers of the cells that are chosen, in order, and each one's row in `chosen`."""
    # A database with no name is a temporary file, so the names need not fit in memory.
    with closing(sqlite3.connect("")) as db:
        for table, column in (("cells", cells), ("chosen", chosen)):
            db.execute(f"CREATE TABLE {table} (row INTEGER PRIMARY KEY, name TEXT)")
            db.executemany(f"INSERT INTO {table} VALUES (?, ?)", enumerate(_each(column)))
        try:
            for table in ("cells", "chosen"):
                db.execute(f"CREATE UNIQUE INDEX {table}_names ON {table} (name)")
        except sqlite3.IntegrityError:
            raise InputError(
                f"{container} and {source} do not list the same cells, and a name is used twice, "
                "so the rows cannot be matched. Make the names unique, or write to a new .h5ad."
            ) from None
        absent = "SELECT name FROM chosen WHERE name NOT IN (SELECT name FROM cells) LIMIT 3"
        if names := [name for (name,) in db.execute(absent)]:
            raise InputError(
                f"{container} has no cells named {listing(names)}, which {source} has. Write the "
                "scores to the file that they were made from, or to a new .h5ad."
            )
        pairs = db.execute(
            "SELECT cells.row, chosen.row FROM cells JOIN chosen USING (name) ORDER BY cells.row"
        )
        found = np.fromiter(pairs, (np.min_scalar_type(cells.n_rows), 2), chosen.n_rows)
    return found[:, 0], found[:, 1]


def _placed(result: Result, places: Indices, order: Indices, n: int) -> Result:
    if (order[1:] < order[:-1]).any():
        result = replace(result, blocks=_sorted(result, order))
    return result.spread(places, n)


def _sorted(result: Result, order: Indices) -> Iterator[Array]:
    """Yield the rows in another order, by way of a temporary file."""
    with tempfile.TemporaryFile() as values_file, tempfile.TemporaryFile() as mask_file:
        shape, at = (len(order), *result.row_shape), 0
        values = np.memmap(values_file, result.dtype, "w+", shape=shape)
        mask = np.memmap(mask_file, bool, "w+", shape=shape)
        for block in result.blocks:
            values[at : at + len(block)] = np.ma.getdata(block)
            mask[at : at + len(block)] = np.ma.getmaskarray(block)
            at += len(block)
        for low, high in block_ranges(0, at, result.rows_per_chunk(2**18)):
            rows = order[low:high]
            yield np.ma.MaskedArray(values[rows], mask[rows]) if result.masked else values[rows]

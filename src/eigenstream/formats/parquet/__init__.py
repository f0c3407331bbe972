"""Parquet files, and folders of them."""

from eigenstream.data.request import Request
from eigenstream.data.source import Source
from eigenstream.data.views.chain import ChainSource
from eigenstream.data.views.noted import with_warnings
from eigenstream.errors import InputError, listing
from eigenstream.formats.parquet.folder import (
    ENDINGS,
    Folder,
    holds_parquet,
    partition_of,
)
from eigenstream.formats.totals import opened_above_total, total_of
from eigenstream.io.location import Location


def claims(location: Location, head: bytes | None) -> bool:
    if head is not None:
        return head.startswith(b"PAR1")
    return not location.is_store() and holds_parquet(location)


def open_file(location: Location, inner: str, request: Request) -> Source:
    """Return the columns of a file, or of all the files in a folder and the folders inside it."""
    from eigenstream.formats.parquet.reader import ParquetSource

    if not location.is_folder():
        table = ParquetSource(location, partition_of(location, location.parent))
        return opened_above_total(table, total_of(table), request, inner)
    absent = f"{(location / inner).name} does not exist. {location.contents()}"
    if inner and (location.name == "." or inner.lower().endswith(ENDINGS)):
        raise InputError(absent)
    folder, tables = Folder(location), list[ParquetSource]()
    for file in folder.files():
        tables.append(ParquetSource(file, partition_of(file, location)))
        if inner and not tables[0].schema.lookup(inner):
            raise InputError(f"{absent} Its columns are {listing(tables[0].schema.names)}.")
    filled = [table for table in tables if table.n_rows] or tables[:1]
    parts = [opened_above_total(table, total_of(table), request, inner) for table in filled]
    source = parts[0] if len(parts) == 1 else ChainSource(parts)
    if not folder.others:
        return source
    others = listing(folder.others)
    return with_warnings(source, f"{location.name}: left out {others} (not Parquet).")

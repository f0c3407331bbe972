"""CSV and TSV files, compressed or not."""

from dataclasses import replace
from pathlib import PurePosixPath

from eigenstream.data.request import Request
from eigenstream.data.source import Source
from eigenstream.formats.csv.text import COMPRESSIONS
from eigenstream.formats.totals import opened_above_total
from eigenstream.io.location import Location

_ENDINGS = (".csv", ".tsv", ".tab", ".txt")


def claims(location: Location, head: bytes | None) -> bool:
    name = PurePosixPath(location.basename.lower())
    plain = name.stem if name.suffix in COMPRESSIONS else name.name
    return bool(head) and plain.endswith(_ENDINGS)


def open_file(location: Location, inner: str, request: Request) -> Source:
    """Return the columns of a file, which is read through once to count its rows."""
    from eigenstream.formats.csv.reader import CsvSource

    table = CsvSource(location, request)
    schema = table.schema
    named = schema.lookup(inner) if inner else range(len(schema.names))
    # Labels that need an option are opened like data, before it is known what they are for.
    if request.text_options and len(named) == 1 and named[0] not in schema.numbers:
        request = replace(request, labels=True)
    return opened_above_total(table, table.total, request, inner)

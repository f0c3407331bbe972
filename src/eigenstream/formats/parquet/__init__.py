"""Parquet files, and folders of them."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

from eigenstream.data.request import Request
from eigenstream.data.source import Source
from eigenstream.data.views.base import with_warnings
from eigenstream.errors import InputError, listing
from eigenstream.formats.totals import open_tables
from eigenstream.io.location import Location

ENDINGS = (".parquet", ".parq", ".pq")
_PARTITION = re.compile(r"([^=]+)=(.*)")
# These formats keep the rows of earlier versions in the same folder.
_VERSIONED = {
    "_delta_log": "a Delta",
    ".hoodie": "a Hudi",
    ".hoodie_partition_metadata": "a Hudi",
    ".hoodie_partition_metadata.parquet": "a Hudi",
}
_FIRST_FILES = 16


def claims(location: Location, head: bytes | None) -> bool:
    if head is not None:
        return head.startswith(b"PAR1")
    return not location.is_store() and holds_parquet(location)


def open_file(location: Location, inner: str, request: Request) -> Source:
    """Return the columns of a file, or of all the files in a folder and the folders inside it."""
    from eigenstream.formats.parquet.reader import ParquetSource

    if not location.is_folder():
        table = ParquetSource(location, partition_of(location, location.parent))
        return open_tables([table], request, inner)
    absent = f"{(location / inner).name} does not exist. {location.contents()}"
    if inner and (location.name == "." or inner.lower().endswith(ENDINGS)):
        raise InputError(absent)
    folder, tables = Folder(location), list[ParquetSource]()
    for file in folder.files():
        tables.append(ParquetSource(file, partition_of(file, location)))
        if inner and not tables[0].schema.lookup(inner):
            raise InputError(f"{absent} Its columns are {listing(tables[0].schema.names)}.")
    source = open_tables(tables, request, inner)
    if not folder.others:
        return source
    others = listing(folder.others)
    return with_warnings(source, f"{location.name}: left out {others} (not Parquet).")


class Folder:
    """A folder and those inside it, less what is hidden by a first "." or "_"."""

    def __init__(self, root: Location) -> None:
        self._root = root
        self.others: list[str] = []
        """The files that `files` has passed over."""

    def files(self) -> Iterator[Location]:
        """Yield the Parquet files, with part2 before part10."""
        if self._root.basename == "data" and _has_iceberg_metadata(self._root.parent):
            raise _versioned(self._root.parent, "an Iceberg")
        for file in _walk(self._root, check=True):
            if _is_parquet(file):
                yield file
            elif not file.basename.endswith("_$folder$"):
                self.others.append(file.path.removeprefix(f"{self._root.path}/"))


def holds_parquet(folder: Location) -> bool:
    """Return whether a folder is one of Parquet files, without a search of all that is in it."""
    if any(name.lower().endswith(ENDINGS) for name in _visible(folder.children())):
        return True
    return any(map(_is_parquet, islice(_walk(folder, check=False), _FIRST_FILES)))


def partition_of(file: Location, root: Location) -> dict[str, str | None]:
    """Return the columns that are stored only in the names of the folders around a file."""
    columns: dict[str, str | None] = {}
    while True:
        file = file.parent
        if found := _PARTITION.fullmatch(file.basename):
            value = None if found[2] == "__HIVE_DEFAULT_PARTITION__" else unquote(found[2])
            columns = {unquote(found[1]): value} | columns
        elif len(file.path) <= len(root.path):
            return columns


def _walk(folder: Location, check: bool) -> Iterator[Location]:
    """Yield every file. If `check`, refuse a table that keeps its old rows."""
    names = folder.children()
    for name in _VERSIONED.keys() & names if check else ():
        raise _versioned(folder, _VERSIONED[name])
    if check and "metadata" in names and _has_iceberg_metadata(folder):
        raise _versioned(folder, "an Iceberg")
    for name in _visible(names):
        child = folder / name
        if child.suffix != ".zarr" and child.is_folder():
            yield from _walk(child, check)
        else:
            yield child


def _visible(names: list[str]) -> list[str]:
    return [name for name in names if not name.startswith((".", "_"))]


def _is_parquet(file: Location) -> bool:
    if file.suffix in ENDINGS:
        return True
    if file.suffix == ".zarr" or (file.is_local and not Path(file.path).is_file()):
        return False
    # Hive and Athena give their files no ending.
    with file.open(ahead=False) as opened:
        return opened.read(4) == b"PAR1"


def _has_iceberg_metadata(folder: Location) -> bool:
    metadata = folder / "metadata"
    return metadata.is_folder() and any(".metadata.json" in name for name in metadata.children())


def _versioned(folder: Location, kind: str) -> InputError:
    return InputError(
        f"{folder.name} is {kind} table, whose folder also holds deleted rows. Give the list of "
        "its current files, or an iterator of the batches that its own library reads."
    )

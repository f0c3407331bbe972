"""Writing a result as Parquet."""

from contextlib import suppress
from itertools import chain
from typing import Any

from eigenstream.data.readers.arrow import pa
from eigenstream.data.result import Result
from eigenstream.errors import InputError, listing, require
from eigenstream.formats.destination import Destination
from eigenstream.formats.record_batches import column_names, record_batches

_GROUP_BYTES = 2**23


class ParquetWriter(Destination):
    """A name after the file's is that of one column, which holds each row as a list."""

    named = is_table = holds_ids = streams = True

    def write(self, result: Result, overwrite: bool) -> None:
        if self.inner and self.container.exists():
            self._require_only(column_names(result, self.inner))
        super().write(result, overwrite)

    def store(self, result: Result, path: Any) -> None:
        batches = record_batches(result, self.inner)
        first = next(batches)
        repetitive = [
            field.name
            for field in first.schema
            if not (pa.types.is_floating(field.type) or field.name == self.inner)
        ]
        writer = require("pyarrow.parquet", "tables").ParquetWriter
        with writer(path, first.schema, use_dictionary=repetitive) as file:
            group, size = [], 0
            for batch in chain([first], batches):
                group.append(batch)
                size += batch.nbytes
                if size >= _GROUP_BYTES:
                    file.write_table(pa.Table.from_batches(group))
                    group, size = [], 0
            if group:
                file.write_table(pa.Table.from_batches(group))

    def _require_only(self, names: list[str]) -> None:
        """Refuse to replace a file that has other columns, when the path names only one."""
        with suppress(pa.ArrowException), self.container.open() as file:
            schema = require("pyarrow.parquet", "tables").read_schema(file)
            if others := [name for name in schema.names if name not in names]:
                raise InputError(
                    f"{self.container.name} holds {listing(others)}, which would be lost: a column "
                    "cannot be added to a Parquet file. Write to another path, or remove the file."
                )

"""Writing a result as CSV or TSV, with text that no spreadsheet will run."""

import math
from itertools import chain
from typing import Any

from eigenstream.blocks import as_text
from eigenstream.data.readers.arrow import pa
from eigenstream.data.result import Result
from eigenstream.errors import require
from eigenstream.formats.destination import Destination
from eigenstream.formats.record_batches import record_batches

compute = require("pyarrow.compute", "tables")

_FORMULA = r"^[\s\x{a0}]*[-+=@]|^[\t\r]"
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


class CsvWriter(Destination):
    is_table = holds_ids = streams = True

    def store(self, result: Result, path: Any) -> None:
        """Write each float in the fewest digits that read back as the same number."""
        csv = require("pyarrow.csv", "tables")
        # A lone null would be an empty line, which readers skip. As text it is a pair of quotes.
        lone = result.masked and not result.ids and math.prod(result.row_shape) == 1
        batches = (_for_spreadsheets(batch, lone) for batch in record_batches(result))
        first = next(batches)
        options = csv.WriteOptions(delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
        with csv.CSVWriter(path, first.schema, write_options=options) as file:
            for batch in chain([first], batches):
                file.write(batch)


def _for_spreadsheets(batch: Any, lone: bool) -> Any:
    columns = []
    for column in batch.columns:
        if pa.types.is_float16(column.type):
            column = column.cast(pa.float32())
        elif pa.types.is_binary(column.type) or pa.types.is_nested(column.type):
            column = pa.array(map(_as_text, column.to_pylist()), pa.string())
        if pa.types.is_string(column.type):
            column = _inert(column)
        columns.append(column.cast(pa.string()).fill_null("") if lone else column)
    return pa.record_batch(columns, _inert(pa.array(batch.schema.names)).to_pylist())


def _as_text(item: Any) -> str | None:
    return None if item is None else str(as_text(item))


def _inert(texts: Any) -> Any:
    """Return texts with an apostrophe before each that a spreadsheet would run as a formula."""
    matches = compute.match_substring_regex
    risky = compute.and_not(matches(texts, _FORMULA), matches(texts, _NUMBER))
    return compute.if_else(risky, compute.binary_join_element_wise("'", texts, ""), texts)

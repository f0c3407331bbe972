"""From the rows of a chunk to numbers and text.

Arrow parses a chunk that is clean. One that it refuses is split line by line, and its cells are
tidied for Arrow to convert, which either copes with it or finds the line to blame.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from eigenstream.blocks import Array, Matrix
from eigenstream.data.readers.arrow import as_block, pa
from eigenstream.data.reading import block_ranges
from eigenstream.errors import InputError, require
from eigenstream.formats.csv.dialect import Row, row_of
from eigenstream.formats.csv.lines import BLANKS, Lines
from eigenstream.formats.csv.numbers import Numbers

arrow_csv = require("pyarrow.csv", "tables")
compute = require("pyarrow.compute", "tables")

_CELLS_AT_ONCE = 2**15


@dataclass(frozen=True)
class Cells:
    """Some columns of a chunk."""

    numbers: Matrix
    texts: dict[int, Array]


@dataclass(frozen=True)
class Parser:
    names: Sequence[str]
    """A name for each cell of a row, as messages give it."""
    spelling: Numbers
    advice: Mapping[int, str]
    """What to say first of a cell that is not a number, by its line."""

    def parse(self, chunk: Lines, rows: int, numbers: Sequence[int], texts: Sequence[int]) -> Cells:
        """Return some columns as a matrix, and others as text, of a chunk of so many `rows`."""
        cells = None
        if (text := _for_arrow(chunk)) is not None:
            with suppress(pa.ArrowInvalid):
                cells = self._at_once(text, chunk.delimiters, rows, numbers, texts)
        if cells is None:
            if len(chunk.rows) != rows:
                raise InputError(f"{chunk.file} has changed since it was opened. Open it again.")
            cells = self._line_by_line(chunk, numbers, texts)
        return Cells(self.spelling.masked(cells.numbers), cells.texts)

    def _at_once(
        self, text: bytes, delimiter: str, rows: int, numbers: Sequence[int], texts: Sequence[int]
    ) -> Cells | None:
        types = {str(j): pa.float64() for j in numbers} | {str(j): pa.string() for j in texts}
        table = arrow_csv.read_csv(
            pa.BufferReader(text),
            arrow_csv.ReadOptions(
                use_threads=False,
                block_size=len(text) + 1,
                column_names=list(map(str, range(len(self.names)))),
            ),
            arrow_csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
            arrow_csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=[*self.spelling.missing, " ", " NA"],
                decimal_point=self.spelling.decimal,
            ),
        )
        if table.num_rows != rows:
            return None
        batch = table.combine_chunks().to_batches()[0]
        matrix = np.empty((rows, 0))
        if numbers:
            matrix = as_block(batch.select(range(len(numbers))), matrix.dtype)
        trimmed = (compute.utf8_trim_whitespace(batch[str(j)]) for j in texts)
        arrays = (column.to_numpy(zero_copy_only=False) for column in trimmed)
        return Cells(matrix, dict(zip(texts, arrays, strict=True)))

    def _line_by_line(self, chunk: Lines, numbers: Sequence[int], texts: Sequence[int]) -> Cells:
        count = len(chunk.rows)
        found = Cells(np.empty((count, len(numbers))), {j: np.empty(count, object) for j in texts})
        for low, high in block_ranges(0, count, max(_CELLS_AT_ONCE // len(self.names), 1)):
            rows = [self._whole(row_of(chunk, i), chunk) for i in range(low, high)]
            found.numbers[low:high] = self._numbers(rows, numbers, chunk.file)
            for j in texts:
                found.texts[j][low:high] = [row.cells[j] for row in rows]
        return found

    def _whole(self, row: Row, chunk: Lines) -> Row:
        """Return a row with a cell for each name. It may differ only by empty cells at its end."""
        cells, width = row.cells, len(self.names)
        if any(cells[width:]) or any(self.names[len(cells) :]):
            raise InputError(
                f"{chunk.file}: line {row.line:,} has {len(cells)} cells, and the other rows have "
                f"{width}. Correct that line, and put text that holds {chunk.delimiters!r} in "
                "quotes. If that is not the delimiter, pass delimiter= (--delimiter)."
            )
        cells += [""] * (width - len(cells))
        return row

    def _numbers(self, rows: list[Row], columns: Sequence[int], file: str) -> Matrix:
        cells = [row.cells[j] for row in rows for j in columns]
        if (values := self.spelling.values(cells)) is not None:
            return values.reshape(len(rows), len(columns))
        bad = self.spelling.first_bad(cells)
        i, j = divmod(bad, len(columns))
        raise InputError(
            f"{file}: line {rows[i].line:,}, column {self.names[columns[j]]!r} holds "
            f"{cells[bad]!r:.60}, which is not a number. "
            f"{self.advice.get(rows[i].line, '')}{self.spelling.remedy(cells[bad])}"
        )


def _for_arrow(chunk: Lines) -> bytes | None:
    """Return a chunk's text in a form that Arrow splits as we do, if it has one."""
    text, quoted = chunk.text, b'"' in chunk.text
    if chunk.delimiters != BLANKS:
        # Arrow would take a quote that follows a space for part of the text.
        padded = quoted and re.search(rf' "(?<![^{chunk.marks}\r\n ] ")'.encode(), text)
        return None if padded else text
    runs = any(blanks in text for blanks in (b"  ", b"\t", b"\n ", b" \n", b" \r", b"\r "))
    if not (runs or text.startswith(b" ") or text.endswith(b" ")):
        return text
    return None if quoted else b"\n".join(b" ".join(line.split()) for line in text.splitlines())

"""Splitting the lines of a text table into cells, and finding the delimiter that does it."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from eigenstream.errors import InputError, listing, require
from eigenstream.formats.csv.lines import BLANKS, DELIMITERS, Lines
from eigenstream.formats.csv.numbers import Numbers, like_a_number

SAMPLE_CELLS = 10_000
_QUOTED = re.compile(r'"[^"]*"')


class Row(NamedTuple):
    """The cells of a row, less their padding, and where it is."""

    cells: list[str]
    line: int
    offset: int
    after_gap: bool = False


@dataclass(frozen=True)
class WholeRow:
    """Tells whether a line has every cell of a row, and values in the columns of numbers."""

    delimiter: str
    kinds: tuple[str, ...]
    spelling: Numbers

    def __call__(self, line: bytes) -> bool:
        try:
            cells = cells_of(line.decode(), self.delimiter)
        except csv.Error:
            return False
        if len(cells) != len(self.kinds):
            return False
        values = [cell for cell, kind in zip(cells, self.kinds, strict=True) if kind == "number"]
        gaps = (cell in self.spelling.missing for cell in values)
        return any(map(self.spelling.is_number, values)) or (all(gaps) and any(cells[1:]))


def cells_of(text: str, delimiter: str) -> list[str]:
    """Return the cells of one row, less their quotes and padding."""
    if delimiter == BLANKS:
        text = text.replace("\t", " ").strip()
    cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def row_at(chunk: Lines, start: int, stop: int) -> Row:
    """Return the row between two bytes of a chunk."""
    line = chunk.line_at(start)
    try:
        cells = cells_of(chunk.text[start:stop].decode(), chunk.delimiters)
    except (csv.Error, UnicodeDecodeError) as error:
        raise InputError(
            f"{chunk.file}: line {line:,} cannot be split into cells ({error}). Correct it."
        ) from None
    return Row(cells, line, chunk.offset + start)


def row_of(chunk: Lines, row: int) -> Row:
    return row_at(chunk, *chunk.rows[row].tolist())


def kinds_of(rows: Sequence[Row], width: int, numbers: Numbers) -> list[str]:
    """Return whether each column is mostly "number", mostly "text", or "empty"."""
    whole = [row.cells for row in rows if len(row.cells) == width]
    return [numbers.kind_of(column) for column in zip(*whole, strict=True)] or ["empty"] * width


def delimiter_of(head: Lines, first_line: int) -> str:
    """Return the delimiter that a file uses, judged by some lines from `first_line` on."""
    rows = [row for row in head.rows[: first_line + 200] if head.line_at(row[0]) >= first_line]
    # Rows from further down outvote a title or notes above the table.
    rows = rows[:2] + rows[2:200][-12:]
    lines = [head.text[start:stop].decode() for start, stop in rows]
    if _has_blanks_between_numbers(lines):
        return BLANKS
    present = [mark for mark in DELIMITERS if any(mark in line for line in lines)]
    if not present or present == [","]:
        return ","
    if max(map(len, lines)) > 2000:
        lines = lines[-3:]
    found = require("clevercsv", "tables").Detector().detect("\n".join(lines), delimiters=present)
    if found is None:
        raise InputError(
            f"{head.file}: line {head.line_at(rows[-1][0]):,} and those before it could be split "
            f"at any of {listing(present)}. Name the one with delimiter= (--delimiter)."
        )
    return found.delimiter or ","


def _has_blanks_between_numbers(lines: list[str]) -> bool:
    """Return whether most of the lines are numbers, and perhaps words, with only blanks between."""

    def fits(line: str) -> bool:
        cells = _QUOTED.sub("text", line).split()
        numbers = [cell for cell in cells if like_a_number(cell) and "," not in (cell[0], cell[-1])]
        # Outside quotes, a comma may only be a mark in a number.
        commas = sum("," in cell for cell in cells) - sum("," in cell for cell in numbers)
        return len(numbers) >= 2 and not commas and not any(mark in line for mark in ";|\t")

    rows = lines[1:] or lines
    # A column of numbers such as 1 234,5 has one name above it.
    one_column = len(lines) > 1 and len(lines[0].split()) == 1 and all(map(like_a_number, rows))
    return 2 * sum(map(fits, rows)) > len(rows) and not one_column

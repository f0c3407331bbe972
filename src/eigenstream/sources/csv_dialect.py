"""How a CSV file is laid out: its delimiter, its header, and which columns hold numbers."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple

from eigenstream.errors import InputError, require
from eigenstream.sources.csv_lines import DELIMITERS, Band, bands_of, not_utf8
from eigenstream.sources.location import Location

MISSING = frozenset(
    ["", *("".join(it) for word in ("nN aA", "nN aA nN") for it in product(*word.split()))]
)
SAMPLE_CELLS = 10_000
_HEAD_BYTES = 2**18
# Wider than what can be read as a number, so that a column of $1,200 is refused and not left out.
_LIKE_A_NUMBER = re.compile(
    r"[-+−(]?[$€£]?((\d{1,3}([.,'’\s]\d{3})+|\d+)([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?\s?[-)%$€£]?"
    r"|[-+]?inf(inity)?",
    re.IGNORECASE,
).fullmatch
_MAYBE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}([.,]\d{3})+").fullmatch


class Row(NamedTuple):
    """The cells of a row, less their padding, and where it is."""

    cells: list[str]
    line: int
    offset: int
    after_gap: bool = False


@dataclass(frozen=True)
class Layout:
    delimiter: str
    width: int
    header: list[str] | None
    first_rows: list[Row]
    """The first rows of data."""
    remarks: tuple[str, ...] = ()


def cells_of(text: str, delimiter: str, place: str) -> list[str]:
    """Return the cells of one row, less their quotes and padding."""
    try:
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"{place} cannot be split into cells ({error}). Correct it.") from None
    return [cell.strip() for cell in cells]


def row_of(band: Band, row: int) -> Row:
    start = int(band.rows[row, 0])
    line = band.line_at(start)
    cells = cells_of(band.decoded(row), band.delimiters, f"{band.file}: line {line:,}")
    return Row(cells, line, band.offset + start)


def layout_of(location: Location) -> Layout:
    """Return the layout that the first lines of a file show."""
    delimiter = _delimiter(_head(location, DELIMITERS))
    head = _head(location, delimiter)
    head.require_closed_quotes()
    rows, cells = list[Row](), 0
    while len(rows) < len(head.rows) and (cells < SAMPLE_CELLS or len(rows) < 16):
        row = row_of(head, len(rows))
        rows.append(row._replace(after_gap=bool(rows) and row.line > rows[-1].line + 1))
        cells += len(row.cells) + 8
    if not rows:
        raise InputError(f"{location.name} has no rows. Write the file again.")
    # Of two widths that are as common, the later is the data's.
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    alike = [row for row in rows if len(row.cells) == width]
    numbers = [j for j, kind in enumerate(kinds_of(alike[1:] or alike, width)) if kind == "number"]
    if not numbers:
        return _layout_of_text(delimiter, rows[rows.index(alike[0]) :])
    return _layout_of_numbers(location.name, delimiter, rows, width, numbers)


def kinds_of(rows: Sequence[Row], width: int) -> list[str]:
    """Return whether each column is mostly "number", mostly "text", or "empty"."""
    whole = [row.cells for row in rows if len(row.cells) == width]
    return [kind_of(column) for column in zip(*whole, strict=True)] or ["empty"] * width


def kind_of(cells: Sequence[str]) -> str:
    present = [cell for cell in cells if cell not in MISSING]
    numbers = [cell for cell in present if _LIKE_A_NUMBER(cell)]
    # Many different numbers and a word or two, such as "n/a", are numbers however rare they are.
    varied = 2 * len(set(numbers)) > len(set(present))
    if not present:
        return "empty"
    return "number" if varied or 2 * len(numbers) >= len(present) else "text"


def decimal_mark(file: str, delimiter: str, rows: Sequence[Row], numbers: Sequence[int]) -> str:
    """Return the mark that the number columns use, or refuse one that may be grouping thousands."""
    votes: Counter[str] = Counter()
    doubtful = None
    for row in rows:
        for cell in (row.cells[j] for j in numbers if j < len(row.cells)):
            mark = "," if cell.rfind(",") > cell.rfind(".") else "." if "." in cell else ""
            if not mark or not _LIKE_A_NUMBER(cell):
                continue
            if (mark == "," or delimiter == ";") and _MAYBE_THOUSANDS(cell):
                doubtful = doubtful or (row.line, cell, mark)
            else:
                votes[mark] += 1
    if doubtful and not votes:
        line, cell, mark = doubtful
        raise InputError(
            f"{file}: line {line:,} has {cell!r}, and no number shows whether {mark!r} marks "
            "decimals or thousands. Save the file with commas between cells, a point for "
            "decimals, and no thousands mark."
        )
    return votes.most_common(1)[0][0] if votes else "," if delimiter == ";" else "."


def _head(location: Location, delimiters: str) -> Band:
    size = _HEAD_BYTES
    while True:
        with closing(bands_of(location, delimiters, size)) as bands:
            head = next(bands)
            if len(head.rows) >= 16 or size >= 2**24 or next(bands, None) is None:
                break
        size *= 4
    if b"\0" in head.text[:64]:
        raise not_utf8(location.name, 1)
    return head


def _delimiter(head: Band) -> str:
    count = len(head.rows)
    # Rows from further down outvote a title or notes above the table.
    some = sorted({*range(min(count, 2)), *range(max(min(count, 200) - 12, 0), min(count, 200))})
    lines = [head.decoded(i) for i in some]
    present = [it for it in DELIMITERS if any(it in line for line in lines)]
    if not present or present == [","]:
        return ","
    if max(map(len, lines)) > 2000:
        lines = lines[-3:]
    found = require("clevercsv", "tables").Detector().detect("\n".join(lines), delimiters=present)
    if found is None:
        raise InputError(
            f"{head.file}: line {head.line_at(head.rows[some[-1], 0]):,} and those before it could "
            f"be split at any of {present}. Save the file with its text in quotes."
        )
    return found.delimiter or ","


def _layout_of_text(delimiter: str, rows: list[Row]) -> Layout:
    """Return the layout of a file with no numbers, whose first row is data if it comes again."""
    first, rest = rows[0].cells, rows[1:]
    again = all(any(row.cells[j : j + 1] == [it] for row in rest) for j, it in enumerate(first))
    return Layout(delimiter, len(first), None if again else first, rows if again else rest)


def _layout_of_numbers(
    file: str, delimiter: str, rows: list[Row], width: int, numbers: list[int]
) -> Layout:
    def count(row: Row) -> tuple[int, int]:
        """Return how many number columns hold a number in this row, and how many other text."""
        cells = [it for j in numbers for it in row.cells[j : j + 1] if it not in MISSING]
        found = sum(bool(_LIKE_A_NUMBER(cell)) for cell in cells)
        return found, len(cells) - found

    solid = next((i for i, it in enumerate(rows) if 2 * count(it)[0] > len(numbers)), len(rows))
    # The header is the fullest row of words above the numbers. Notes end with an empty row.
    headers = [
        (sum(map(bool, row.cells)), row.after_gap * i, -i)
        for i, row in enumerate(rows[:solid])
        if 2 * count(row)[1] >= len(numbers) and (len(row.cells) > 1 or width == 1)
    ]
    if headers:
        at = -max(headers)[2]
        return Layout(
            delimiter, width, _names(file, rows[at], rows[at + 1 :], width), rows[at + 1 :]
        )
    at = next((i for i, row in enumerate(rows) if count(row)[0] and len(row.cells) > 1), solid)
    at = min(at, solid)
    while at and len(rows[at - 1].cells) == width > 1 and _is_all_gaps(rows[at - 1], numbers):
        at -= 1
    if (
        width == 2
        and at
        and len(rows[at - 1].cells) == 1
        and _are_whole(rows[at:])
        and delimiter == ","
    ):
        raise InputError(
            f"{file}: line {rows[at].line:,} could be two columns, or one with a decimal comma. "
            "Give each column a name, or use a point for decimals."
        )
    first, rest = rows[at], rows[at + 1 :]
    if not _is_scale(first, rest, numbers):
        return Layout(delimiter, width, None, rows[at:])
    remark = (
        f"{file}: line {first.line:,} holds numbers in order, unlike the other lines, so it was "
        "taken as the header. If it is data, add a header above it."
    )
    return Layout(delimiter, width, _names(file, first, rest, width), rest, (remark,))


def _names(file: str, header: Row, rows: list[Row], width: int) -> list[str]:
    """Return a name for each column. The header and the rows may differ only by empty cells."""
    names = header.cells
    if any(names[width:]) or any(any(row.cells[len(names) : width]) for row in rows):
        raise InputError(
            f"{file}: the header on line {header.line:,} has {len(names)} cells, and the rows "
            f"have {width}. Give each column one name."
        )
    return (names + [""] * width)[:width]


def _is_all_gaps(row: Row, numbers: list[int]) -> bool:
    """Tell a row of data that has no number from a title, which is a row's first cell alone."""
    return any(row.cells[1:]) and all(row.cells[j] in MISSING for j in numbers)


def _are_whole(rows: list[Row]) -> bool:
    return all(row.cells[0].lstrip("-").isdigit() and row.cells[-1].isdigit() for row in rows)


def _is_scale(first: Row, rest: list[Row], numbers: list[int]) -> bool:
    """Return whether a row of numbers is a header: years, wavelengths, or pandas' 0, 1, 2."""
    if not _LIKE_A_NUMBER(first.cells[0]):
        numbers = [j for j in numbers if j]

    def steps(row: Row) -> set[float]:
        try:
            values = [float(row.cells[j].replace(",", ".")) for j in numbers]
        except (ValueError, IndexError):
            return set()
        return {round(high - low, 6) for low, high in pairwise(values)}

    def in_order(found: set[float]) -> bool:
        return bool(found) and (min(found) > 0 or max(found) < 0)

    def cells(row: Row) -> list[str]:
        return [cell for j in numbers for cell in row.cells[j : j + 1]]

    counts_up = len(numbers) > 1 and cells(first) == list(map(str, range(len(numbers))))
    if counts_up and any("." in cell for row in rest[:2] for cell in cells(row)):
        return True
    own = steps(first)
    if len(own) == 1 and in_order(own) and len(numbers) >= 3:
        return len(rest) > 1 and not any(len(steps(row)) == 1 for row in rest)
    return in_order(own) and len(numbers) >= 8 and not any(in_order(steps(row)) for row in rest)

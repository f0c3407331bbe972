"""Where the table in a text file starts: below any title, and with a header or without."""

from collections import Counter
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import dropwhile, pairwise, takewhile

import numpy as np

from eigenstream.errors import InputError
from eigenstream.formats.csv.dialect import (
    SAMPLE_CELLS,
    Row,
    WholeRow,
    delimiter_of,
    kinds_of,
    row_at,
    row_of,
)
from eigenstream.formats.csv.lines import BLANKS, DELIMITERS, Lines, chunks_of
from eigenstream.formats.csv.numbers import Numbers, like_a_number
from eigenstream.formats.csv.text import TextFile

# How many times farther from the other rows than any of them a row must be, to be doubted.
_FAR = 8
_MOST_AXES = 4
_HEAD_BYTES = 2**18
_FEWEST_ROWS = 16


def looks_like_header(row: Row, below: list[Row], columns: list[int], width: int) -> bool | None:
    """Return whether a row of numbers is the header, or None if it could as well be data."""
    if not like_a_number(row.cells[0]):
        columns = [j for j in columns if j]
    # R leaves out the cell above the row names.
    cells = ["", *row.cells] if len(row.cells) == width - 1 else row.cells
    first = [cells[j] for j in columns if j < len(cells) and (j or cells[0])]
    if len(first) < 2 or len(set(first)) < len(first):
        # Names differ from each other.
        return False
    others = [picked(each, columns)[-len(first) :] for each in below]
    lone_whole = are_whole(first) and len(others) > 1 and not any(map(are_whole, others))
    corner = not cells[0] and bool(below) and all(each.cells[0] for each in below)
    own, ordered = _steps(first), list(filter(_in_order, map(_steps, others)))
    in_order = len(first) >= 3 and _in_order(own) and 2 * len(ordered) < len(others)
    even = len(first) >= 3 and len(own) == 1 and _in_order(own) and (in_order or lone_whole)
    lone_even = even and not any(len(steps) == 1 for steps in ordered)
    counts_up, far = first == list(map(str, range(len(first)))), _is_far(first, others)
    # Three or four small numbers are often evenly spaced by chance.
    unlikely = counts_up or far or len(first) >= 5
    if (
        ((lone_whole or corner) and counts_up)
        or (even and lone_whole)
        or (lone_even and unlikely)
        or (in_order and len(first) >= 8 and not ordered)
    ):
        return True
    doubtful = (lone_whole and len(first) >= 3) or lone_even or (even and unlikely) or far
    return None if doubtful else False


def count_axes(rows: list[Row], columns: list[int]) -> int:
    """Return how many of the first rows are axes: each a name, and then numbers in order."""
    columns = [j for j in columns if j]
    cells = [picked(row, columns) for row in rows]
    named = takewhile(
        lambda i: not like_a_number(rows[i].cells[0]) and _in_order(_steps(cells[i])),
        range(min(len(rows) - 2, _MOST_AXES) if len(columns) >= 3 else 0),
    )
    # Samples may run in order too, so the last axis is the last that is unlike the rows below.
    for i in reversed(list(named)):
        lone = len(columns) >= 8 and not any(_in_order(_steps(each)) for each in cells[i + 1 :])
        if lone or (len(columns) >= 5 and _is_far(cells[i], cells[i + 1 :])):
            return i + 1
    return 0


def require_names(row: Row, below: list[Row], columns: list[int], width: int, file: str) -> None:
    """Refuse a header of numbers that could be data, as beside one "#DIV/0!"."""
    numbers = [j for j in columns if len(row.cells) == width and like_a_number(row.cells[j])]
    cells = picked(row, numbers)
    rising = min(_steps(cells), default=1) > 0 and (are_whole(cells) or len(cells) >= 3)
    if rising or 2 * len(numbers) < len(columns) or count_axes([row, *below], columns):
        return
    if looks_like_header(row, below, numbers, width) is False:
        raise InputError(
            f"{file}: line {row.line:,} has a word among numbers like those below it. Pass "
            f"header={row.line - 1} (--header {row.line - 1}) if it is the header. If it is data, "
            "pass header=None (--header none), and name the word in na_values= (--na-values)."
        )


def picked(row: Row, columns: list[int]) -> list[str]:
    return [row.cells[j] for j in columns if j < len(row.cells)]


def are_whole(cells: list[str]) -> bool:
    return all(cell.lstrip("-").isdigit() for cell in cells)


def _floats(cells: list[str]) -> list[float] | None:
    try:
        return [float(cell.replace(",", ".")) for cell in cells]
    except ValueError:
        return None


def _steps(cells: list[str]) -> set[float]:
    """Return the differences between neighbouring numbers, and none if a cell is not one."""
    return {round(high - low, 6) for low, high in pairwise(_floats(cells) or [])}


def _in_order(steps: set[float]) -> bool:
    return bool(steps) and (min(steps) > 0 or max(steps) < 0)


@np.errstate(all="ignore")
def _is_far(first: list[str], others: list[list[str]]) -> bool:
    """Return whether a row lies far outside the others, as a whole or in most of its columns."""
    own = _floats(first)
    rows = [row for row in map(_floats, others) if row and len(row) == len(first)]
    rows = [row for row in rows if np.isfinite(row).all()]
    if not own or len(rows) < 4:
        return False
    centre = np.median(rows, axis=0)
    ours, theirs = np.abs(own - centre), np.abs(rows - centre)
    in_most = 2 * np.sum(ours > _FAR * theirs.max(axis=0)) > len(own)
    return bool(in_most or np.linalg.norm(ours) > _FAR * np.linalg.norm(theirs, axis=1).max())


@dataclass(frozen=True)
class TableStart:
    delimiter: str
    width: int
    first_rows: list[Row]
    """The first rows of data."""
    header: Row | None = None
    """The line that names the columns, with a cell for each."""
    warnings: tuple[str, ...] = ()
    is_row: WholeRow | None = None
    """Tells a row whose id starts with "# " from a comment."""
    header_lines: tuple[int, ...] = ()
    """The value of `header=` that reads the file in the same way."""


def start_of(
    file: TextFile, header: tuple[int, ...] | None, delimiter: str | None, spelling: Numbers
) -> TableStart:
    """Return how a table starts. Its `header` lines and `delimiter` are inferred if None."""
    first_line = max(header) + 2 if header else 1
    delimiter = delimiter or delimiter_of(_head(file, DELIMITERS, first_line), first_line - 1)
    head = _head(file, delimiter, first_line)
    head.require_closed_quotes()
    is_row, first_line = _marked_rows(head, first_line, spelling, headed=header is None)
    head = replace(head, is_row=is_row)
    rows = _first_rows(head, first_line)
    width = _usual_width(rows)
    start = TableStart(delimiter, width, rows, is_row=is_row, header_lines=header or ())
    if header:
        start = replace(start, header=_line_of(head, header[0]))
    elif header is not None:
        titles = dropwhile(lambda row: _is_title(row, width, spelling), rows)
        start = replace(start, first_rows=list(titles) or rows)
    else:
        start = _inferred(start, file.name, spelling)
        start = start if start.header else replace(start, header=_commented_names(head, start))
        start = _below_axes(start, spelling)
    if start.header is None:
        return start
    names = _names(file.name, start.header, start.first_rows, width, spelling)
    return replace(start, header=start.header._replace(cells=names))


def units_remedy(start: TableStart, spelling: Numbers) -> dict[int, str]:
    """Return the advice for each line of words, such as units, between a header and its numbers."""
    counts = {row.line: sum(map(spelling.is_number, row.cells)) for row in start.first_rows}
    most = max(counts.values(), default=0)
    # A unit such as "1" may stand among the words.
    lines = list(takewhile(lambda line: 2 * counts[line] < most, counts))
    if start.header is None:
        return {}
    header = [*start.header_lines, *(line - 1 for line in lines)]
    flag = ",".join(map(str, header))
    return dict.fromkeys(
        lines, f"If that line holds units, pass header={header} (--header {flag}). "
    )


def _usual_width(rows: list[Row]) -> int:
    # Of two widths that are as common, the later is the data's.
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]


def _marked_rows(
    head: Lines, first_line: int, spelling: Numbers, headed: bool
) -> tuple[WholeRow | None, int]:
    """Return the test for rows whose id starts with "# ", and the first line that may be a row."""
    marked = [row_at(head, *line) for line in head.comments[-_FEWEST_ROWS:]]
    any_plain = len(head.rows) and head.line_at(head.rows[-1, 0]) >= first_line
    plain = _first_rows(head, first_line) if any_plain else []
    if head.delimiters == BLANKS or not (plain or marked) or _usual_width(plain or marked) < 2:
        return None, first_line
    width = _usual_width(plain or marked)
    alike = [row for row in plain if len(row.cells) == width]
    kinds = kinds_of(alike[1:] or [*marked, *alike], width, spelling)
    if kinds[0] == "number" and len(alike) > 1:
        # There are no ids, so a mark can only put a row of numbers out of use.
        return None, first_line
    is_row = WholeRow(head.delimiters, tuple(kinds), spelling)
    if headed and alike and not any(map(spelling.is_number, alike[0].cells[1:])):
        # That is the header, or a row of text, and what is marked above it is a comment.
        first_line = plain[0].line
    return is_row, first_line


def _below_axes(start: TableStart, spelling: Numbers) -> TableStart:
    """Return the start below any further rows of header, such as wavelengths below names."""
    if start.header is None:
        return start
    rows = start.first_rows
    kinds = kinds_of(rows, start.width, spelling)
    count = count_axes(rows, [j for j, kind in enumerate(kinds) if kind == "number"])
    lines = tuple(row.line - 1 for row in (start.header, *rows[:count]))
    return replace(start, first_rows=rows[count:], header_lines=lines)


def _head(file: TextFile, delimiters: str, first_line: int) -> Lines:
    size = _HEAD_BYTES
    while True:
        with closing(chunks_of(file, delimiters, size)) as chunks:
            head = next(chunks)
            enough = len(head.rows) >= first_line + _FEWEST_ROWS
            if enough or size >= 2**24 or next(chunks, None) is None:
                return head
        size *= 4


def _first_rows(head: Lines, first_line: int) -> list[Row]:
    rows, cells = list[Row](), 0
    for i in range(len(head.rows)):
        if cells >= SAMPLE_CELLS and len(rows) >= _FEWEST_ROWS:
            break
        if head.line_at(head.rows[i, 0]) >= first_line:
            row = row_of(head, i)
            rows.append(row._replace(after_gap=bool(rows) and row.line > rows[-1].line + 1))
            cells += len(row.cells) + 8
    if not rows and first_line > 1:
        raise InputError(
            f"{head.file} has no rows below line {first_line - 1:,}. Give header= (--header) the "
            "line of the names, counted from 0."
        )
    if not rows:
        raise InputError(f"{head.file} has no rows. Write the file again.")
    return rows


def _line_of(head: Lines, number: int) -> Row:
    """Return the cells on a line that is counted from 0, and may be a comment."""
    for row in (*_comments(head), *(row_of(head, i) for i in range(len(head.rows))[: number + 1])):
        if row.line == number + 1:
            return row
    raise InputError(
        f"{head.file}: header={number} is line {number + 1:,}, which holds no names. "
        "Count every line, empty ones too, from 0."
    )


def _comments(head: Lines) -> list[Row]:
    return [row_at(head, start + 2, stop) for start, stop in head.comments if stop > start + 2]


def _commented_names(head: Lines, start: TableStart) -> Row | None:
    """Return a comment just above the data that has a name for each column, as savetxt writes."""
    for row in _comments(head):
        one_each = len(row.cells) == len(set(row.cells)) == start.width > 1
        if one_each and row.line + 1 == start.first_rows[0].line:
            return row
    return None


def _inferred(start: TableStart, file: str, spelling: Numbers) -> TableStart:
    rows, width = start.first_rows, start.width
    alike = [row for row in rows if len(row.cells) == width]
    kinds = kinds_of(alike[1:] or alike, width, spelling)
    if columns := [j for j, kind in enumerate(kinds) if kind == "number"]:
        return _above_numbers(start, file, columns, spelling)
    # In a file with no numbers, the first row is data if it comes again.
    first, *rest = rows[rows.index(alike[0]) :]
    cells = enumerate(first.cells)
    if all(any(row.cells[j : j + 1] == [cell] for row in rest) for j, cell in cells):
        return replace(start, first_rows=[first, *rest])
    return replace(start, header=first, first_rows=rest)


def _above_numbers(
    start: TableStart, file: str, columns: list[int], spelling: Numbers
) -> TableStart:
    """Return the start of a table in which these columns hold numbers."""
    rows, width = start.first_rows, start.width

    def numbers(row: Row) -> int:
        return sum(map(spelling.is_number, picked(row, columns)))

    def others(row: Row) -> list[str]:
        cells = (cell for cell in picked(row, columns) if cell not in spelling.missing)
        return [cell for cell in cells if not spelling.is_number(cell)]

    def filled(row: Row) -> int:
        # The name of a column of row names is often left out.
        return min(sum(map(bool, row.cells)), width - 1 if width > 2 else width)

    solid = next((i for i, row in enumerate(rows) if 2 * numbers(row) > len(columns)), len(rows))
    # The header is the fullest row of words above the numbers. Notes end with an empty row.
    headers = [
        (filled(row), row.after_gap * i, sum(map(bool, row.cells[1:])), -i)
        for i, row in enumerate(rows[:solid])
        if 2 * len(others(row)) >= len(columns)
        and (len(row.cells) > 1 or width == 1)
        # Blanks split a title into cells too.
        and (start.delimiter != BLANKS or len(row.cells) <= width)
    ]
    best = max(headers, default=None)
    # Most names may be numbers, such as wavelengths. One word among them is enough.
    worded = solid < len(rows) and any(map(str.isalpha, "".join(others(rows[solid]))))
    if worded or best is not None:
        at = solid if best is None or (worded and best[0] < filled(rows[solid])) else -best[-1]
        require_names(rows[at], rows[at + 1 :], columns, width, file)
        return replace(start, header=rows[at], first_rows=rows[at + 1 :])
    at = next(
        i
        for i, row in enumerate(rows)
        if i == solid or (numbers(row) and row.cells[1:]) or row is rows[-1]
    )
    while at and _is_all_gaps(rows[at - 1], width, columns, spelling):
        at -= 1
    if (
        at
        and (width, start.delimiter, len(rows[at - 1].cells)) == (2, ",", 1)
        and all(are_whole(row.cells) for row in rows[at:])
    ):
        raise InputError(
            f"{file}: line {rows[at].line:,} could be two columns, or one with a decimal comma. "
            'For two pass header=None (--header none), and for one delimiter=";" (--delimiter).'
        )
    first, *rest = rows[at:]
    is_header = count_axes(rows[at:], columns) > 0 or looks_like_header(first, rest, columns, width)
    place = f"{file}: line {first.line:,} holds numbers unlike those below it"
    if is_header is None:
        raise InputError(
            f"{place}. Pass header={first.line - 1} (--header {first.line - 1}) if it is the "
            "header, or header=None (--header none) if it is data."
        )
    if not is_header:
        return replace(start, first_rows=rows[at:])
    warning = (
        f"{place}, and was taken as the header. Pass header={first.line - 1} (--header) to say "
        "so, or header=None (--header none) if it is data."
    )
    if count_axes(rest, columns):
        warning = f"{place}, and was taken as the first of several rows of header."
    return replace(start, header=first, first_rows=rest, warnings=(warning,))


def _names(file: str, header: Row, rows: list[Row], width: int, spelling: Numbers) -> list[str]:
    """Return a name for each column. A header may lack empty cells, or the row names' cell."""
    names = header.cells
    unnamed = any(any(row.cells[len(names) : width]) for row in rows)
    if unnamed and len(names) == width - 1 and _have_row_names(rows, spelling):
        return ["", *names]
    if unnamed or any(names[width:]):
        raise InputError(
            f"{file}: the header on line {header.line:,} has {len(names)} cells, and the rows "
            f"have {width}. Give each column one name, or say where the names are with header= "
            "(--header), or name the delimiter with delimiter= (--delimiter)."
        )
    return (names + [""] * width)[:width]


def _have_row_names(rows: list[Row], spelling: Numbers) -> bool:
    """Return whether the first cells can be R's row names: all different, and no measurements."""
    firsts = [row.cells[0] for row in rows]
    numbers = [cell for cell in firsts if spelling.is_number(cell)]
    return len(set(firsts)) == len(firsts) and (len(numbers) < len(firsts) or are_whole(numbers))


def _is_title(row: Row, width: int, spelling: Numbers) -> bool:
    lone = width > 1 and not any(row.cells[1:]) and row.cells[0] not in spelling.missing
    return (lone or len(row.cells) < width - 1) and not any(map(spelling.is_number, row.cells))


def _is_all_gaps(row: Row, width: int, columns: list[int], spelling: Numbers) -> bool:
    """Tell a row of data that has no number from a title, which is a row's first cell alone."""
    gaps = all(cell in spelling.missing for cell in picked(row, columns))
    return len(row.cells) == width and any(row.cells[1:]) and gaps

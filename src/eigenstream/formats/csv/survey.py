"""The pass that opens a text table: it indexes its chunks, samples its rows and finds its end."""

from bisect import insort
from collections import deque
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from eigenstream.errors import InputError
from eigenstream.formats.csv.dialect import SAMPLE_CELLS, Row, kinds_of, row_at, row_of
from eigenstream.formats.csv.header import TableStart
from eigenstream.formats.csv.lines import BLANKS, Lines, chunks_of
from eigenstream.formats.csv.numbers import Numbers
from eigenstream.formats.csv.text import TextFile
from eigenstream.formats.totals import FOOT_ROWS, Total, total_among

# A chunk holds about so many rows, within these bounds on its size.
_CHUNK_ROWS, _CHUNK_BYTES = 1024, (2**20, 2**23)
# How many of a file's last rows may be notes.
_LAST_ROWS = 24


class Survey:
    """What one pass over a file finds."""

    def __init__(self, file: TextFile, start: TableStart, spelling: Numbers) -> None:
        self.index: list[tuple[int, int, int]] = [(0, 0, 0)]
        """The first row, the first byte and the first line of each chunk, and of the rows' end."""
        self.length = 0
        """The bytes of the whole text."""
        self.sample: list[Row] = []
        """Rows from all over the file."""
        self.total: Total | None = None
        self.warnings: list[str] = []
        self._file, self._start, self._skipped = file, start, _Skipped()
        if start.first_rows:
            self._find_end(self._read(), spelling)

    def _read(self) -> Sequence[Lines]:
        """Make the index and the sample, and return the last two chunks that have rows."""
        start, first = self._start, self._start.first_rows[0]
        size = int(np.clip(_CHUNK_ROWS * sum(len(cell) + 1 for cell in first.cells), *_CHUNK_BYTES))
        most = max(SAMPLE_CELLS // (start.width + 8), 16)
        index, sampled, stride, rows, last = [], dict[int, Row](), 1, 0, deque[Lines](maxlen=2)
        chunks = chunks_of(
            self._file, start.delimiter, size, first.offset, first.line, start.is_row
        )
        for chunk in chunks:
            chunk.require_closed_quotes()
            count, self.length = len(chunk.rows), chunk.offset + len(chunk.text)
            self._skipped.note(chunk)
            if not count:
                continue
            while rows + count > most * stride:
                stride *= 2
            sampled = {at: row for at, row in sampled.items() if not at % stride}
            for at in range(-rows % stride, count, stride):
                sampled[rows + at] = row_of(chunk, at)
            index.append((rows, chunk.offset, chunk.line))
            rows += count
            last.append(chunk)
        self.index = [*index, (rows, last[-1].offset + len(last[-1].text) if last else 0, 0)]
        by_line = {row.line: row for row in (*start.first_rows, *sampled.values())}
        self.sample = list(by_line.values())
        return last

    def _find_end(self, chunks: Sequence[Lines], spelling: Numbers) -> None:
        """End the rows above any notes, and look for a total and for signs of a cut."""
        foot = [row_at(it, *row) for it in chunks for row in it.rows[-_LAST_ROWS:].tolist()]
        if not foot:
            return
        kinds = kinds_of(self.sample, self._start.width, spelling)
        kept = _above_notes(foot, kinds, self._start.delimiter, spelling)
        self.sample = [row for row in self.sample if row.line <= kept[-1].line]
        if notes := foot[len(kept) :]:
            n = self.index[-1][0] - len(notes)
            self.index = [*(edge for edge in self.index if edge[0] < n), (n, notes[0].offset, 0)]
        self._find_total(kept)
        self.warnings += self._skipped.warnings(self._file.name, kept[-1].line)
        if not (notes or self.total or chunks[-1].text.endswith((b"\n", b"\r"))):
            self.warnings += _check_unended(foot[-1], self.sample, self._file.name)

    def _find_total(self, last: list[Row]) -> None:
        columns = zip_longest(*(row.cells for row in last[-FOOT_ROWS:]))
        self.total = total_among(dict(enumerate(columns)))
        if self.total is None:
            return
        # It starts a chunk: its name may be in a column of numbers, which would fail other rows.
        at, row = self.index[-1][0] - self.total.from_end, last[-self.total.from_end]
        if all(edge[0] != at for edge in self.index):
            insort(self.index, (at, row.offset, row.line))


class _Skipped:
    """The lines between rows that were skipped, and that someone may have counted as rows."""

    def __init__(self) -> None:
        self._first, self._count, self._latest = 0, 0, deque[int](maxlen=1000)

    def note(self, chunk: Lines) -> None:
        lines = [chunk.line_at(start) for start in chunk.skipped]
        self._first = self._first or min(lines, default=0)
        self._count += len(lines)
        self._latest += lines

    def warnings(self, file: str, last_line: int) -> list[str]:
        if not 0 < self._first < last_line:
            return []
        others = self._count - 1 - sum(line > last_line for line in self._latest)
        more = f" So were {others:,} more." if others else ""
        return [
            f"{file}: line {self._first:,} is a comment or has only empty cells, and was skipped."
            f"{more} Results have no row for such a line. Write NA in a row of missing values."
        ]


def _above_notes(rows: list[Row], kinds: list[str], delimiter: str, spelling: Numbers) -> list[Row]:
    """Return a file's last rows less closing lines, such as an instrument's "End of data"."""
    if "number" not in kinds or len(kinds) < 2:
        return rows

    def is_note(i: int) -> bool:
        first, *rest = rows[i].cells
        if first in spelling.missing or spelling.is_number(first):
            return False
        short = len(rest) + 1 < len(kinds)
        if delimiter == BLANKS:
            values = any(spelling.is_number(cell) or cell in spelling.missing for cell in rest)
            words = len({first, *rest}) > len(rest) and "text" not in kinds[1:]
            return words and not values and (bool(rest) or kinds[0] == "number")
        if kinds[0] == "number":
            return any(map(str.isalpha, first)) and (short or not any(rest))
        # Below ids, a lone word could be the id of a row that has no values.
        phrase = " " in first or not first[0].isalnum() or first.upper() in ("END", "EOF")
        return not any(rest) and phrase and (short or i >= after_gap)

    gaps = [i for i in range(1, len(rows)) if rows[i].line > rows[i - 1].line + 1]
    after_gap = gaps[0] if 0 < len(gaps) <= 2 else len(rows)
    count = len(rows)
    while count > 1 and is_note(count - 1):
        count -= 1
    return rows[:count]


def _check_unended(last: Row, sample: Sequence[Row], file: str) -> list[str]:
    """Refuse a last line with no line end if it was cut, and return a warning if it may be."""
    others, cell = [row.cells[-1] for row in sample if row.line < last.line], last.cells[-1]
    if len(others) < 10:
        return []
    place = f"{file}: line {last.line:,} has no line end, and its last cell is short."
    # A zero at the end shows that every number was written with as many decimals.
    decimals = {len(other.partition(".")[2]) for other in others}
    padded = any("." in other and other.endswith("00") for other in others)
    if padded and len(decimals) == 1 and len(cell.partition(".")[2]) < min(decimals):
        raise InputError(
            f"{place} The file was cut off. Copy it again, or if it is whole, end that line."
        )
    return [f"{place} The file may be cut off."] if len(cell) < min(map(len, others)) else []

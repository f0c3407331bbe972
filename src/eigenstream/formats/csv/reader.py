"""One CSV file, read by row range through an index of its chunks that is made when it is opened."""

import copy
import uuid
from bisect import insort
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import takewhile, zip_longest
from weakref import WeakValueDictionary

import numpy as np

from eigenstream.blocks import Array, Indices, Rows
from eigenstream.data.forwards import Chunk, Forwards
from eigenstream.data.reading import reading
from eigenstream.data.request import Request
from eigenstream.data.source import Source
from eigenstream.data.stamp import Stamp
from eigenstream.data.table import Schema, TableSource
from eigenstream.errors import InputError
from eigenstream.formats.csv.cells import Cells, Parser
from eigenstream.formats.csv.dialect import SAMPLE_CELLS, Row, kinds_of, row_at, row_of
from eigenstream.formats.csv.header import TableStart, start_of, units_remedy
from eigenstream.formats.csv.lines import BLANKS, Lines, chunks_of
from eigenstream.formats.csv.numbers import Numbers
from eigenstream.formats.csv.text import TextFile
from eigenstream.formats.totals import FOOT_ROWS, Total, total_among
from eigenstream.io.location import Location

_CHUNK_BYTES = (2**20, 2**23)
_CHUNK_ROWS = 1024
# What heads the first columns when pandas or R saves an index.
_UNNAMED = ("", "Unnamed: 0")

_Edge = tuple[int, int, int]

# The chunks that some read is holding. Labels are found here, parsed along with their rows.
_held: WeakValueDictionary[tuple[str, int], Cells] = WeakValueDictionary()
LAST_ROWS = 24
"""How many of a file's last rows are looked at."""


class CsvSource(TableSource):
    _index: Indices
    """The first row, the first byte and the first line of each chunk, and of the file's end."""
    total: Total | None = None

    def __init__(self, location: Location, request: Request) -> None:
        self._token, self._file = uuid.uuid4().hex, TextFile(location, request.encoding or "utf-8")
        self.stamp = Stamp.of(location).with_options(**request.text_options)
        self._describe_table(location.name, 0, sequential=not self._file.seekable)
        spelling = Numbers(thousands=request.thousands, na_values=request.na_values or ())
        layout = start_of(self._file, request.header, request.delimiter, spelling)
        self._delimiter, self._warnings = layout.delimiter, list(layout.warnings)
        self._is_row = layout.is_row
        sample = self._count(layout, spelling)
        kinds = kinds_of(sample, layout.width, spelling)
        names = list(layout.header.cells if layout.header else map(str, range(layout.width)))
        # A delimiter at the end of each line makes no column.
        while (
            len(names) > 1
            and kinds[len(names) - 1] == "empty"
            and not (layout.header and names[-1])
        ):
            names.pop()
        spelling = spelling.fitting(
            _number_cells(sample, kinds), request.decimal, layout.delimiter, location.name
        )
        if spelling.decimal == layout.delimiter and request.decimal is None:
            self._warnings.append(
                f'{location.name}: cells such as "1,5" were read as numbers with a decimal comma. '
                "If they are lists, leave their columns out with columns= (--columns)."
            )
        if self.total and (self.total.column or 0) >= len(names):
            self.total = None
        padded = [*names, *[""] * (layout.width - len(names))]
        self._parser = Parser(padded, spelling, units_remedy(layout, spelling))
        self._describe(dialect=_dialect(request, layout, spelling, self._file.encoding))
        texts = self._texts_among([j for j in range(len(names)) if kinds[j] == "empty"])
        self.schema = Schema(
            location.name,
            tuple(names),
            {
                j: np.dtype(float)
                for j in range(len(names))
                if kinds[j] != "text" and j not in texts
            },
            index=tuple(takewhile(lambda j: names[j] in _UNNAMED, range(len(names) - 1))),
            named=layout.header is not None,
            from_text=True,
            untyped=tuple(j for j in range(len(names)) if kinds[j] == "empty" and j not in texts),
        )

    def read_matrix(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        texts = [j for j in dict.fromkeys(self.apart) if j not in self.chosen]
        for cells, rows in self._parsed(start, stop, self.chosen, texts):
            yield cells.numbers[rows]

    def read_values(self, start: int, stop: int, block_rows: int) -> Iterator[Array]:
        (column,) = self.chosen
        spelling, numeric = self._parser.spelling, column in self.schema.numbers
        gaps = spelling.missing if numeric else {"", *spelling.na_values}
        for cells, rows in self._parsed(start, stop, (), [column]):
            texts = cells.texts[column][rows]
            if not gaps.isdisjoint(texts):
                texts = np.array([None if text in gaps else text for text in texts], object)
            yield texts

    def values_type(self, column: int) -> np.dtype:
        return np.dtype(object)

    def read_bytes(self, block_rows: int) -> int:
        # The text twice, Arrow's place for each cell, and two chunks' numbers in two layouts.
        cells = self._most_rows * (8 * len(self.schema.names) + 32 * self.width)
        return 3 * self._most_bytes + cells

    def boundary(self, row: int) -> int:
        if row >= self.n_rows or (self.info.sequential and row):
            return self.n_rows
        # A window knows only its own chunks.
        edges = self._index[:, 0]
        return int(edges[edges.searchsorted(row)]) if row <= edges[-1] else self.n_rows

    def window(self, start: int, stop: int) -> Source:
        if self.info.sequential:
            return self
        part, chunks = copy.copy(self), self._chunks(start, stop)
        part._index = self._index[max(chunks.start, 0) : chunks.stop + 1]
        return part

    def locate(self, row: int) -> str:
        for i in self._chunks(row, min(row + 1, self.n_rows)):
            with self._forwards(i, self.n_rows) as forwards:
                chunk = forwards.chunk_with(row).content
            line = chunk.line_at(chunk.rows[row - self._index[i, 0], 0])
            return f"{super().locate(row)} (line {line:,})"
        return super().locate(row)

    def warnings(self) -> list[str]:
        return super().warnings() + ([] if self._as_values else self._warnings)

    def _require_numbers(self, doubtful: list[int]) -> None:
        """A column that is asked for by name is read as numbers, so that the error has a line."""

    def _count(self, layout: TableStart, spelling: Numbers) -> list[Row]:
        """Make the index, and return a sample of rows from all over the file."""
        index, sampled, stride, total = [], dict[int, Row](), 1, 0
        most, last = max(SAMPLE_CELLS // (layout.width + 8), 16), deque[Lines](maxlen=2)
        self._length, skipped = 0, _Skipped()
        for first in layout.first_rows[:1]:
            size = int(
                np.clip(_CHUNK_ROWS * sum(len(cell) + 1 for cell in first.cells), *_CHUNK_BYTES)
            )
            for chunk in chunks_of(
                self._file, self._delimiter, size, first.offset, first.line, self._is_row
            ):
                chunk.require_closed_quotes()
                count, self._length = len(chunk.rows), chunk.offset + len(chunk.text)
                skipped.note(chunk)
                if not count:
                    continue
                while total + count > most * stride:
                    stride *= 2
                sampled = {at: row for at, row in sampled.items() if not at % stride}
                for at in range(-total % stride, count, stride):
                    sampled[total + at] = row_of(chunk, at)
                index.append((total, chunk.offset, chunk.line))
                total += count
                last.append(chunk)
        index.append((total, last[-1].offset + len(last[-1].text) if last else 0, 0))
        sample = list({row.line: row for row in (*layout.first_rows, *sampled.values())}.values())
        if last:
            spans = [(chunk, span) for chunk in last for span in chunk.rows[-LAST_ROWS:].tolist()]
            foot = [row_at(chunk, *span) for chunk, span in spans]
            kept = above_notes(
                foot, kinds_of(sample, layout.width, spelling), self._delimiter, spelling
            )
            sample = [row for row in sample if row.line <= kept[-1].line]
            index = self._ended(index, kept, foot[len(kept) :])
            self._warnings += skipped.warnings(self.name, kept[-1].line)
            if len(kept) == len(foot) and not (
                self.total or last[-1].text.endswith((b"\n", b"\r"))
            ):
                self._warnings += check_unended(foot[-1], sample, self.name)
        self._index, total = np.array(index, np.intp), index[-1][0]
        self._most_rows, self._most_bytes, _ = (
            np.diff(self._index, axis=0).max(0, initial=1).tolist()
        )
        chunk_rows = max(total, 1) if self.info.sequential else self._most_rows
        self._describe(n_rows=total, chunk_rows=chunk_rows)
        return sample

    def _ended(self, index: list[_Edge], last: list[Row], notes: list[Row]) -> list[_Edge]:
        """Return an index that ends above the notes, and in which a total starts a chunk."""
        n = index[-1][0] - len(notes)
        if notes:
            index = [*(edge for edge in index if edge[0] < n), (n, notes[0].offset, 0)]
        columns = zip_longest(*(row.cells for row in last[-FOOT_ROWS:]))
        self.total = total_among(dict(enumerate(columns)))
        if self.total and all(edge[0] != n - self.total.from_end for edge in index):
            # Its name may be in a column of numbers, which would fail the rows parsed with it.
            row = last[-self.total.from_end]
            insort(index, (n - self.total.from_end, row.offset, row.line))
        return index

    def _texts_among(self, undecided: list[int]) -> set[int]:
        """Return which of the columns that are empty in the sample turn out to hold text."""
        kinds = dict.fromkeys(undecided, "empty")
        for cells, _ in self._parsed(0, self.n_rows, (), undecided) if undecided else ():
            kind_of = self._parser.spelling.kind_of
            kinds |= {j: kind_of(cells.texts[j].tolist()) for j in kinds if kinds[j] == "empty"}
            if "empty" not in kinds.values():
                break
        return {j for j in kinds if kinds[j] == "text"}

    def _parsed(
        self, start: int, stop: int, numbers: Sequence[int], texts: Sequence[int]
    ) -> Iterator[tuple[Cells, slice]]:
        """Yield the cells of each chunk, and which of its rows are in the range."""
        chunks = self._chunks(start, stop)
        with self._forwards(chunks.start, stop) as forwards:
            for i in chunks:
                first, last = self._index[i : i + 2, 0].tolist()
                cells = None if numbers else _held.get((self._token, first))
                if cells is None or not all(j in cells.texts for j in texts):
                    with reading(self._file.name, first, last):
                        chunk = forwards.chunk_with(first).content
                        cells = self._parser.parse(chunk, last - first, numbers, texts)
                    _held[self._token, first] = cells
                yield cells, slice(max(start - first, 0), stop - first)

    def _forwards(self, chunk: int, stop: int) -> Forwards:
        if self.info.sequential:
            return Forwards(self._token, lambda: self._read_chunks(0), more=stop < self.n_rows)
        return Forwards(None, lambda: self._read_chunks(chunk), more=False)

    def _read_chunks(self, first: int) -> Generator[Chunk]:
        index = self._index[first:]
        with closing(self._file.between(index[:, 1].tolist(), self._length)) as texts:
            for i, text in enumerate(texts):
                (start, _, line), (stop, *_) = index[i : i + 2].tolist()
                yield Chunk(
                    start,
                    stop,
                    Lines(self._file.name, text, self._delimiter, line, is_row=self._is_row),
                )

    def _chunks(self, start: int, stop: int) -> range:
        edges = self._index[:, 0]
        return range(int(edges.searchsorted(start, "right")) - 1, int(edges.searchsorted(stop)))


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


def _number_cells(sample: list[Row], kinds: list[str]) -> Iterator[tuple[int, str]]:
    for row in sample:
        for cell, kind in zip(row.cells, kinds, strict=False):
            if kind == "number":
                yield row.line, cell


def _dialect(
    request: Request, layout: TableStart, spelling: Numbers, encoding: str
) -> dict[str, object]:
    """Return the options of `open` that read a file in the way that it is read."""
    lines = layout.header_lines
    return {
        "header": list(lines) if len(lines) > 1 else next(iter(lines), None),
        "delimiter": layout.delimiter,
        "decimal": spelling.decimal,
        "thousands": spelling.thousands,
        "na_values": list(spelling.na_values),
        "encoding": encoding,
    }


def above_notes(rows: list[Row], kinds: list[str], delimiter: str, spelling: Numbers) -> list[Row]:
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


def check_unended(last: Row, sample: Sequence[Row], file: str) -> list[str]:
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

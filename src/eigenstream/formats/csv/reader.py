"""One CSV file, read by row range through an index of its chunks that is made when it is opened."""

import copy
import uuid
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import takewhile
from weakref import WeakValueDictionary

import numpy as np

from eigenstream.blocks import Array, Rows
from eigenstream.data.readers.forwards import Chunk, Forwards
from eigenstream.data.reading import reading
from eigenstream.data.request import Request
from eigenstream.data.source import Source
from eigenstream.data.stamp import Stamp
from eigenstream.data.table import Schema, TableSource
from eigenstream.formats.csv.cells import Cells, Parser
from eigenstream.formats.csv.dialect import Row, kinds_of
from eigenstream.formats.csv.header import TableStart, start_of, units_remedy
from eigenstream.formats.csv.lines import Lines
from eigenstream.formats.csv.numbers import Numbers
from eigenstream.formats.csv.survey import Survey
from eigenstream.formats.csv.text import TextFile
from eigenstream.io.location import Location

# What heads the first columns when pandas or R saves an index.
_UNNAMED = ("", "Unnamed: 0")

# The chunks that some read is holding. Labels are found here, parsed along with their rows.
_held: WeakValueDictionary[tuple[str, int], Cells] = WeakValueDictionary()


class CsvSource(TableSource):
    def __init__(self, location: Location, request: Request) -> None:
        name, encoding = location.name, request.encoding or "utf-8"
        self._token, self._file = uuid.uuid4().hex, TextFile(location, encoding)
        self.stamp = Stamp.of(location).with_options(**request.text_options)
        spelling = Numbers(thousands=request.thousands, na_values=request.na_values or ())
        start = start_of(self._file, request.header, request.delimiter, spelling)
        survey = Survey(self._file, start, spelling)
        self._delimiter, self._is_row, self._length = start.delimiter, start.is_row, survey.length
        self._warnings = [*start.warnings, *survey.warnings]
        self._index = np.array(survey.index, np.intp)
        largest = np.diff(self._index, axis=0).max(0, initial=1)
        self._most_rows, self._most_bytes, _ = largest.tolist()

        kinds = kinds_of(survey.sample, start.width, spelling)
        cells = _number_cells(survey.sample, kinds)
        spelling = spelling.fitting(cells, request.decimal, start.delimiter, name)
        if spelling.decimal == start.delimiter and request.decimal is None:
            self._warnings.append(
                f'{name}: cells such as "1,5" were read as numbers with a decimal comma. '
                "If they are lists, leave their columns out with columns= (--columns)."
            )
        names, total = _names(start, kinds), survey.total
        self.total = total if total and (total.column or 0) < len(names) else None
        padded = [*names, *[""] * (start.width - len(names))]
        self._parser = Parser(padded, spelling, units_remedy(start, spelling))

        rows, sequential = survey.index[-1][0], not self._file.seekable
        self._describe_table(
            name,
            rows,
            sequential=sequential,
            chunk_rows=max(rows, 1) if sequential else self._most_rows,
        )
        self.dialect = _dialect(start, spelling, encoding)
        empty = [j for j in range(len(names)) if kinds[j] == "empty"]
        texts = self._texts_among(empty) | {j for j, kind in enumerate(kinds) if kind == "text"}
        self.schema = Schema(
            name,
            tuple(names),
            {j: np.dtype(float) for j in range(len(names)) if j not in texts},
            index=tuple(takewhile(lambda j: names[j] in _UNNAMED, range(len(names) - 1))),
            named=start.header is not None,
            from_text=True,
            untyped=tuple(j for j in empty if j not in texts),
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
                lines = Lines(self._file.name, text, self._delimiter, line, is_row=self._is_row)
                yield Chunk(start, stop, lines)

    def _chunks(self, start: int, stop: int) -> range:
        edges = self._index[:, 0]
        return range(int(edges.searchsorted(start, "right")) - 1, int(edges.searchsorted(stop)))


def _names(start: TableStart, kinds: list[str]) -> list[str]:
    names = list(start.header.cells if start.header else map(str, range(start.width)))
    # A delimiter at the end of each line makes no column.
    while len(names) > 1 and kinds[len(names) - 1] == "empty" and not (start.header and names[-1]):
        names.pop()
    return names


def _number_cells(sample: list[Row], kinds: list[str]) -> Iterator[tuple[int, str]]:
    for row in sample:
        for cell, kind in zip(row.cells, kinds, strict=False):
            if kind == "number":
                yield row.line, cell


def _dialect(start: TableStart, spelling: Numbers, encoding: str) -> dict[str, object]:
    """Return the options of `open` that read a file in the way that it is read."""
    lines = start.header_lines
    return {
        "header": list(lines) if len(lines) > 1 else next(iter(lines), None),
        "delimiter": start.delimiter,
        "decimal": spelling.decimal,
        "thousands": spelling.thousands,
        "na_values": list(spelling.na_values),
        "encoding": encoding,
    }

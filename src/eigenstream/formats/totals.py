"""A row of column sums at the foot of a table, as spreadsheets and `df.sum()` add, is no sample."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from eigenstream.blocks import Rows, Vector
from eigenstream.data.request import Request
from eigenstream.data.source import Source
from eigenstream.data.table import TableSource
from eigenstream.data.views.base import View, made_from
from eigenstream.data.views.chain import ChainSource
from eigenstream.errors import InputError

FOOT_ROWS = 6
"""How many of a table's last rows are looked at."""
NAME_COLUMNS = 2
"""How many of its first columns of text are searched for the name of a total."""

says_total = re.compile(r"\s*((grand )?totals?|sum):?\s*", re.IGNORECASE).fullmatch
# These could also name a sample, and so count only above the right sums.
_may_say_total = re.compile(
    r"\s*(tota.*|.* totals?|sum|sums|suma|summe|somme|gesamt.*|all|overall):?\s*", re.IGNORECASE
).fullmatch
_says_statistic = re.compile(
    r"\s*(mean|average|avg|median|min|minimum|max|maximum|count|sd|std|stdev):?\s*", re.IGNORECASE
).fullmatch
_BLOCK_CELLS = 2**17


class Total(NamedTuple):
    """A row that is named as if it held sums."""

    from_end: int
    """1 for the last row. Only other statistics, such as a mean, may follow it."""
    word: str
    column: int | None
    """Where the word is, or None if it is in a frame's index."""


def total_among(foot: dict[int | None, Sequence[Any]]) -> Total | None:
    """Return the row that is named as a total, given the last few values of some columns."""
    for column, values in foot.items():
        for from_end, word in enumerate(reversed(values), 1):
            if isinstance(word, str) and _may_say_total(word):
                return Total(from_end, word, column)
            if not (isinstance(word, str) and _says_statistic(word)):
                break
    return None


def total_of(table: TableSource) -> Total | None:
    """Return the row that is named as a total, by reading the end of a table's names."""
    schema, n = table.schema, table.n_rows
    if schema.lists or not schema.numbers or not n:
        return None
    texts = [j for j in range(len(schema.names)) if j not in schema.numbers]
    foot: dict[int | None, Sequence[Any]] = {}
    for j in dict.fromkeys([*(j for j in schema.index if j in texts), *texts[:NAME_COLUMNS]]):
        # Damage is reported when the rows are read, if this column is in use.
        with suppress(InputError):
            blocks = table.sibling(schema.names[j]).read(max(n - FOOT_ROWS, 0), n, 2**10)
            foot[j] = [word for block in blocks for word in block[:, 0].tolist()]
    return total_among(foot)


def open_tables(tables: Sequence[TableSource], request: Request, inner: str) -> Source:
    """Return the rows of some tables as one source, each table less its row of sums."""
    filled = [table for table in tables if table.n_rows] or tables[:1]
    parts = [opened_above_total(table, total_of(table), request, inner) for table in filled]
    return parts[0] if len(parts) == 1 else ChainSource(parts)


def opened_above_total(
    table: TableSource, total: Total | None, request: Request, inner: str = ""
) -> Source:
    """Return `table.opened`, less a row of sums. A total that holds other numbers is refused."""
    source = table.opened(request, inner)
    if total is None or source.is_list or table.n_rows < total.from_end + 2:
        return source
    row, schema = table.n_rows - total.from_end, table.schema
    used = schema.numbers.keys() - schema.index if request.labels else source.chosen
    names = tuple(schema.names[j] for j in used if j in schema.numbers and j != total.column)
    # A cell that is no number is reported when the rows are read, if its column is still in use.
    with suppress(InputError):
        if names and _holds_sums(table.opened(Request(columns=names)), row):
            return _AboveTotal(source, row, total.word)
    if request.labels or not says_total(total.word) or _names_other_rows(table, total, row):
        return source
    return _DoubtfulTotal(source, row, total.word)


class _AboveTotal(View):
    """The rows before `row`. Labels, weights and ids may have a value for the total, or none."""

    def __init__(self, source: Source, row: int, word: str) -> None:
        super().__init__(source)
        self._word = word
        self._describe(n_rows=row)

    def over(self, source: Source) -> Source:
        return _AboveTotal(source, self.n_rows, self._word)

    def boundary(self, row: int) -> int:
        return min(self.source.boundary(row), self.n_rows)

    def along_rows(self, values: Source) -> Source:
        values = values.with_counts()
        if values.n_rows != self.source.n_rows:
            return values
        return _AboveTotal(values, self.n_rows, "")

    def sibling(self, name: str) -> Source:
        return self.along_rows(self.source.sibling(name))

    def row_ids(self) -> dict[str, Source]:
        return {name: self.along_rows(ids) for name, ids in self.source.row_ids().items()}

    def warnings(self) -> list[str]:
        if not self._word:
            return super().warnings()
        return [
            *super().warnings(),
            f"{self.name}: the rows end above {self._word!r}, which holds the sums of the columns. "
            f"Results have {self.n_rows:,} rows.",
        ]


class _DoubtfulTotal(View):
    """Refuses `row` only when it is read, so that `rows=` can leave it out."""

    def __init__(self, source: Source, row: int, word: str) -> None:
        super().__init__(source)
        self._row, self._word = row, word

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        yield from self.source.read(start, min(stop, self._row), block_rows)
        if start < stop > self._row:
            raise InputError(
                f"{self.locate(self._row)} is named {self._word!r}, and does not hold the sums of "
                f"the rows above it. Leave it out with es.open(..., rows=slice({self._row})) "
                f"(--rows :{self._row}), or if it is a sample, give it another name."
            )

    box = Source.box

    def window(self, start: int, stop: int) -> Any:
        return made_from(self.over, self.source.window(start, stop))


@np.errstate(all="ignore")
def _holds_sums(numbers: Source, row: int) -> bool:
    """Return whether each cell of a row is empty, or the sum of those above as it was rounded."""
    block_rows = max(_BLOCK_CELLS // numbers.width, 16)
    stated = np.array(next(numbers.read(row, row + 1, block_rows)), float)[0]
    sums, sizes, fractional = np.zeros((3, numbers.width))
    for block in numbers.read(0, row, block_rows):
        values = np.asarray(block, float)
        sums += np.nansum(values, axis=0)
        sizes += np.nansum(np.abs(values), axis=0)
        fractional += (values % 1 > 0).any(axis=0)
    # A spreadsheet adds the numbers that it holds, and saves them rounded as it shows them.
    rounding = 1.5 * np.sqrt(row) * _last_digit(stated) * (fractional > 0)
    return not (np.abs(stated - sums) > rounding + 1e-5 * sizes).any()


def _last_digit(values: Vector) -> Vector:
    """Return the worth of each number's last decimal, such as 0.01 for 3.25."""
    digits = np.zeros_like(values)
    for decimals in range(8, -1, -1):
        digits[values.round(decimals) == values] = 10.0**-decimals
    return digits


def _names_other_rows(table: TableSource, total: Total, row: int) -> bool:
    """Return whether the word is a category, as beside "Male" and "Female"."""
    columns = list(table.row_ids().values())
    if total.column is not None:
        columns = [table.sibling(table.schema.names[total.column])]
    blocks = (block for column in columns for block in column.read(0, row, 2**14))
    return any(total.word in block[:, 0].tolist() for block in blocks)

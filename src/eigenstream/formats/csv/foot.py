"""Where the table in a text file ends: above any closing notes, and perhaps cut short."""

from collections.abc import Sequence

from eigenstream.errors import InputError
from eigenstream.formats.csv.dialect import Row
from eigenstream.formats.csv.lines import BLANKS
from eigenstream.formats.csv.numbers import Numbers

LAST_ROWS = 24
"""How many of a file's last rows are looked at."""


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

"""Whether a first row that holds only numbers is data, or a header such as years or wavelengths."""

from itertools import pairwise, takewhile

import numpy as np

from eigenstream.errors import InputError
from eigenstream.formats.csv.dialect import Row
from eigenstream.formats.csv.numbers import like_a_number

# How many times farther from the other rows than any of them a row must be, to be doubted.
_FAR = 8
_MOST_AXES = 4


def looks_like_header(row: Row, below: list[Row], columns: list[int], width: int) -> bool | None:
    """Return whether a row of numbers is the header, or None if it could as well be data."""
    if not like_a_number(row.cells[0]):
        columns = [j for j in columns if j]
    # R leaves out the cell above the row names.
    cells = [""] * (len(row.cells) == width - 1) + row.cells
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

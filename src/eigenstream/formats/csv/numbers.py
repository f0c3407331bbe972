"""How a text table spells its numbers and its missing values."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np

from eigenstream.blocks import Vector
from eigenstream.data.readers.arrow import pa
from eigenstream.errors import InputError, require

compute = require("pyarrow.compute", "tables")

_ANY_CASE = (
    "".join(letters)
    for word in ("na", "nan", "n/a", "null")
    for letters in product(*zip(word, word.upper(), strict=True))
)
# With these, they are the cells that pandas takes as missing.
_OTHERS = ("", "None", "<NA>", "#NA", "#N/A", "#N/A N/A", "-nan", "-NaN")
_OLD_WINDOWS = ("1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN")
_MISSING = frozenset([*_ANY_CASE, *_OTHERS, *_OLD_WINDOWS])
# Wider than what can be read as a number, so that a column of $1,200 is refused and not left out.
like_a_number = re.compile(
    # The first is only a quick way to the usual case.
    r"-?\d+\.\d+|[-+−(]?[$€£]?((\d{1,3}([.,'’\s]\d{2,3})*[.,'’\s]\d{3}|\d+)([.,]\d*)?|[.,]\d+)"
    r"(e[-+]?\d+)?\s?[-)%$€£]?|[-+]?inf(inity)?",
    re.IGNORECASE,
).fullmatch
_EITHER_WAY = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}").fullmatch
_OTHER_MARK = {".": ",", ",": "."}


@dataclass(frozen=True)
class Numbers:
    """The marks in a file's numbers, and the cells that stand for a missing one."""

    decimal: str = "."
    thousands: str | None = None
    na_values: tuple[str, ...] = ()

    @cached_property
    def missing(self) -> frozenset[str]:
        return _MISSING.union(self.na_values)

    @cached_property
    def missing_numbers(self) -> list[float]:
        """Those of `na_values` that are numbers, which match however they are spelled."""
        found = []
        for cell in self.na_values:
            with suppress(ValueError):
                found.append(float(cell))
        return found

    def is_number(self, cell: str) -> bool:
        """Return whether a cell is meant as a number, even if it cannot be read as one."""
        return bool(like_a_number(cell.replace(self.thousands, "") if self.thousands else cell))

    def kind_of(self, cells: Sequence[str]) -> str:
        """Return whether a column is mostly "number", mostly "text", or "empty"."""
        present = [cell for cell in cells if cell not in self.missing]
        if not present:
            # Where there is no number, "None" is more likely a word than a missing value.
            return "text" if "None" in cells else "empty"
        if all(map(self.is_number, present[::2])):
            return "number"
        numbers = [cell for cell in present if self.is_number(cell)]
        # Many different numbers and a word or two, such as "?", are numbers however rare they are.
        varied = 2 * len(set(numbers)) > len(set(present))
        return "number" if varied or 2 * len(numbers) >= len(present) else "text"

    def values(self, cells: Sequence[str]) -> Vector | None:
        """Return cells as numbers, or None if one is not. The grammar of a number is Arrow's."""
        texts = pa.array(cells, pa.string())
        texts = compute.if_else(compute.is_in(texts, pa.array(self.missing)), "nan", texts)
        grouped = compute.match_substring_regex(texts, self._grouped)
        if self.thousands != _OTHER_MARK[self.decimal]:
            doubtful = compute.match_substring_regex(texts, r"^[-+−]?\d+[.,]\d+$")
            grouped = compute.and_not(grouped, doubtful)
        plain = compute.replace_substring_regex(texts, self._marks, "")
        texts = compute.replace_substring(compute.if_else(grouped, plain, texts), "−", "-")
        if self.decimal == ",":
            texts = compute.replace_substring(compute.replace_substring(texts, ".", "?"), ",", ".")
        try:
            return texts.cast(pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            return None

    def first_bad(self, cells: Sequence[str]) -> int:
        """Return the place of the first cell that is not a number, given that there is one."""
        low, high = 0, len(cells)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if self.values(cells[low:middle]) is None else (middle, high)
        return low

    def remedy(self, cell: str) -> str:
        """Return what to do about a cell that is not a number."""
        other = _OTHER_MARK[self.decimal]
        if re.match(self._grouped, cell):
            return (
                f'If "{other}" marks thousands, pass thousands="{other}" (--thousands), and if it '
                f'marks decimals, decimal="{other}" (--decimal).'
            )
        if re.fullmatch(r"[-+−]?\d[\d.,'’\s]*", cell):
            return (
                f"Write it with {self.decimal!r} for decimals, like the others, or name the marks "
                "with decimal= and thousands= (--decimal, --thousands)."
            )
        return (
            "Correct it, name it in na_values= (--na-values) if it marks a missing value, or "
            "choose other columns with columns= (--columns)."
        )

    def fitting(
        self, cells: Iterable[tuple[int, str]], decimal: str | None, delimiter: str, file: str
    ) -> Self:
        """Return the marks that fit a sample of numbers, each with its line, or refuse a doubt."""
        marked = [(line, cell) for line, cell in cells if "," in cell or "." in cell]
        marked = [(line, cell) for line, cell in marked if cell not in self.missing]
        decimal = decimal or _OTHER_MARK.get(self.thousands or "")
        numbers = replace(self, decimal=decimal or _decimal_mark(marked, delimiter, file))
        other = _OTHER_MARK[numbers.decimal]
        grouped = [re.match(numbers._grouped, cell) for _, cell in marked if other in cell]
        if self.thousands is None and grouped and all(grouped):
            return replace(numbers, thousands=other)
        return numbers

    @cached_property
    def _marks(self) -> str:
        own = re.escape(self.thousands) if self.thousands and self.thousands != " " else ""
        return f"[{_OTHER_MARK[self.decimal]}'’ \xa0\u202f\u2009{own}]"

    @cached_property
    def _grouped(self) -> str:
        """The pattern of a number with thousands marks. India groups in twos as well."""
        mark = self._marks
        return rf"^[-+−]?[1-9]\d{{0,2}}({mark}\d{{2,3}})*{mark}\d{{3}}([{self.decimal}]\d*)?$"

    def masked(self, matrix: Vector) -> Vector:
        """Return numbers with NaN for those that `na_values` names."""
        if not self.missing_numbers:
            return matrix
        return np.where(np.isin(matrix, self.missing_numbers), np.nan, matrix)


def _decimal_mark(cells: list[tuple[int, str]], delimiter: str, file: str) -> str:
    votes: Counter[str] = Counter()
    doubtful = []
    for line, cell in cells:
        if _EITHER_WAY(cell):
            doubtful.append((line, cell))
        elif like_a_number(cell):
            last = "," if cell.rfind(",") > cell.rfind(".") else "."
            votes[last if cell.count(last) == 1 else _OTHER_MARK[last]] += 1
    if votes:
        return votes.most_common(1)[0][0]
    # A point is a decimal point, but for files with semicolons, which come from where it is not.
    for line, cell in doubtful:
        if "," in cell or delimiter == ";":
            mark = cell[-4]
            raise InputError(
                f"{file}: line {line:,} has {cell!r}, and no number shows whether {mark!r} marks "
                f'decimals or thousands. Pass decimal="{mark}" (--decimal) or thousands="{mark}" '
                "(--thousands)."
            )
    return "," if delimiter == ";" else "."

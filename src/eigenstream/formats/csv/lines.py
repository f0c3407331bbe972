"""The bytes of a CSV file, cut into chunks of whole rows."""

import re
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from eigenstream.blocks import Array, Indices
from eigenstream.errors import InputError, in_bytes
from eigenstream.formats.csv.text import TextFile

LONGEST_ROW = 2**26
DELIMITERS = ",;\t|"
BLANKS = " "
"""As a delimiter: any run of spaces and tabs."""


@dataclass(frozen=True)
class Lines:
    """Whole lines of a file. A *row* is a line with a value in it, or several lines if quoted."""

    file: str
    text: bytes
    delimiters: str
    """The one that the file uses, or all of them while that is not known."""
    line: int = 1
    """The number of its first line."""
    offset: int = 0
    is_row: Callable[[bytes], bool] | None = None
    """Tells a row whose id starts with "# " from a comment."""

    @cached_property
    def breaks(self) -> Indices:
        """The places of the line ends that are not inside quotes."""
        breaks = self._line_ends
        if not self._quoted:
            return breaks
        return breaks[np.searchsorted(np.ravel(self._quoted), breaks, "right") % 2 == 0]

    @property
    def marks(self) -> str:
        """The delimiters, for a character class of a pattern."""
        return re.escape(self.delimiters)

    @cached_property
    def rows(self) -> Indices:
        """The first byte of each row, and the one after its last."""
        return self._filled[~(self._is_comment | self._is_empty)]

    @property
    def comments(self) -> list[list[int]]:
        """The start and stop of each line that starts with "# ", and is no row."""
        return self._filled[self._is_comment].tolist()

    @property
    def skipped(self) -> list[int]:
        """The first byte of each line that is no row, though it has as many cells as one might."""
        lines = self._filled[self._is_comment | self._is_empty].tolist()
        if self.delimiters == BLANKS:
            return [start for start, stop in lines if self.text[start:stop].strip(b'# \t"')]
        mark = self.delimiters.encode()
        return [start for start, stop in lines if self.text.find(mark, start, stop) >= 0]

    @cached_property
    def _filled(self) -> Indices:
        starts, stops = np.append(0, self.breaks + 1), np.append(self.breaks, len(self.text))
        filled = starts < stops
        starts, stops = starts.compress(filled), stops.compress(filled)
        stops -= np.frombuffer(self.text, np.uint8).take(stops - 1) == ord("\r")
        return np.column_stack([starts, stops]).compress(starts < stops, axis=0)

    @cached_property
    def _is_comment(self) -> Array:
        # "#N/A", "#1" and "#ff0000" are values, so a comment has a space after its mark.
        codes, (starts, stops) = np.frombuffer(self.text, np.uint8), self._filled.T
        second = codes[np.minimum(starts + 1, stops - 1)]
        found = (codes[starts] == ord("#")) & ((second == ord(" ")) | (stops == starts + 1))
        if self.is_row is not None:
            found[found] = [not self.is_row(self.text[a:b]) for a, b in self._filled[found]]
        return found

    @cached_property
    def _is_empty(self) -> Array:
        codes, lines, filler = np.frombuffer(self.text, np.uint8), self._filled, np.zeros(256, bool)
        filler[list(f'{self.delimiters} \t"'.encode())] = True
        found = filler[codes[lines[:, 0]]] & filler[codes[lines[:, 1] - 1]]
        # A lone pair of quotes is a row: it is how a file of one column says that it has a gap.
        empty = re.compile(rf'(?!""\Z)(?:[{self.marks} \t]|"")*+'.encode()).fullmatch
        found[found] = [bool(empty(self.text, start, stop)) for start, stop in lines[found]]
        return found

    def up_to(self, cut: int) -> "Lines":
        """Return the lines before a byte at which one starts, without searching them again."""
        chunk = replace(self, text=self.text[:cut])
        quoted = [cell for cell in self._quoted if cell[0] < cut]
        vars(chunk).update(_line_ends=self._line_ends[self._line_ends < cut], _quoted=quoted)
        return chunk

    def line_at(self, place: int) -> int:
        """Return the number of the line that holds a byte."""
        return self.line + int(self._line_ends.searchsorted(place))

    def require_closed_quotes(self) -> None:
        """Refuse a stray quote, which would join the lines up to the next one into one cell."""
        closed = re.compile(rf'(?<=")[ ]*(?:[{self.marks}\r\n]|\Z)'.encode()).match
        for start, stop in self._quoted:
            if not closed(self.text, stop) or self.text.count(b'"', start, stop) % 2:
                raise InputError(
                    f"{self.file}: line {self.line_at(start):,} opens a quote that is not closed "
                    "where its cell ends. Close it, or double a quote that is part of the text."
                )

    @cached_property
    def _line_ends(self) -> Indices:
        codes = np.frombuffer(self.text, np.uint8)
        ends = codes == ord("\n")
        if b"\r" in self.text:
            # A last byte could be the first half of a CRLF, so it is not yet a line end.
            returns = np.flatnonzero(codes[:-1] == ord("\r"))
            ends[returns[~ends[returns + 1]]] = True
        return np.flatnonzero(ends)

    @cached_property
    def _quoted(self) -> list[tuple[int, int]]:
        """The start and stop of each quoted cell that holds a line end, or is left open."""
        if b'"' not in self.text:
            return []
        # A quote opens a cell only at its start, perhaps after a space. Cells that close on their
        # own line are passed over inside the pattern, which is much faster than one match each.
        opening = rf'"(?<![^{self.marks}\r\n ]")(?<![^{self.marks}\r\n ] ")'
        passed = rf'[^"]++|{opening}(?:[^"\r\n]++|"")*+"|(?!{opening})"'
        cell = re.compile(rf'(?:{passed})*+(?:("(?:[^"]++|"")*+"?)|\Z)'.encode())
        return [found.span(1) for found in cell.finditer(self.text) if found.lastindex]


def chunks_of(
    file: TextFile,
    delimiters: str,
    size: int,
    offset: int = 0,
    line: int = 1,
    is_row: Callable[[bytes], bool] | None = None,
) -> Generator[Lines]:
    """Yield a file in chunks of about `size` bytes, from the byte at which `line` starts."""
    text, unwanted = b"", offset
    with closing(file.chunks(size)) as chunks:
        for more in chunks:
            more, unwanted = more[unwanted:], max(unwanted - len(more), 0)
            chunk = Lines(file.name, text, delimiters, line, offset, is_row)
            if len(chunk.breaks):
                cut = int(chunk.breaks[-1]) + 1
                yield chunk.up_to(cut)
                text, offset, line = text[cut:], offset + cut, chunk.line_at(cut)
            elif len(text) > LONGEST_ROW:
                raise InputError(
                    f"{file.name}: line {line:,} starts a row of more than "
                    f"{in_bytes(LONGEST_ROW)}. Close any quote that it opens."
                )
            text += more
    yield Lines(file.name, text, delimiters, line, offset, is_row)

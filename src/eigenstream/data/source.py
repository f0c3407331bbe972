"""The contract that every source keeps."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from eigenstream.blocks import Array, Rows, dense, joined
from eigenstream.data.info import Described
from eigenstream.data.request import NoData
from eigenstream.data.stamp import Stamp
from eigenstream.errors import InputError
from eigenstream.prepare.columns import Columns

Box = tuple[slice, ...]
"""A range along each axis."""


@dataclass(frozen=True)
class ColumnChoice:
    """A choice among columns that a source finds by name."""

    columns: Columns | None = None
    """Those of these columns that it has, in their order."""
    without: Sequence[str] = ()
    """All but these, which serve as labels, weights or ids."""
    as_numbers: bool = False
    """The same column as numbers, though it is stored as text, as weights in a CSV file are."""


class Source(Described, ABC):
    """Rows that can be read by range, any number of times.

    A source holds no open file, so it can be sent to a worker, and each call of `read` opens what
    it needs. Storage holds *chunks*, each of which is decoded whole. Tasks start and end
    between chunks, so each is decoded once.

    A subclass sets `info` and `stamp`, and gives `read` and `read_bytes`.
    """

    stamp: Stamp = Stamp()
    _conversion = ""

    @abstractmethod
    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        """Yield the rows from `start` up to `stop`, in order, as blocks with `width` columns.

        A block is valid only until the next is asked for, and is never written to. It may be a
        masked array. `block_rows` is the size that the caller works in: larger blocks are cut up.
        """

    @abstractmethod
    def read_bytes(self, block_rows: int) -> int:
        """Return the most memory that one `read` holds at a time."""

    def box(self, box: Box) -> Array:
        """Return the values in a range of rows and of each axis of a row, as a dense array."""
        blocks = self.read(box[0].start, box[0].stop, max(2**22 // (self.info.row_bytes or 1), 1))
        shaped = (dense(block).reshape(-1, *self.row_shape) for block in blocks)
        return joined([block[:, *box[1:]].copy() for block in shaped])

    def boundary(self, row: int) -> int:
        """Return the first row, from `row` on, at which a chunk starts or the rows end."""
        return min(-(-row // self.info.chunk_rows) * self.info.chunk_rows, self.n_rows)

    def window(self, start: int, stop: int) -> Any:
        """Return what a task needs to read these rows: a source, or a Dask task that gives one."""
        return self

    def stored_by_columns(self) -> "Source | None":
        """Return the transpose, if this is a sparse matrix that is stored as the rows of that."""
        return None

    def with_counts(self) -> "Source":
        """Return the source with its rows counted, which takes a pass if they were not."""
        return self

    def select(self, choice: ColumnChoice) -> "Source":
        """Return the source with other columns, if it finds its columns by name."""
        return self

    def with_nodata(self, nodata: NoData) -> "Source | None":
        """Return the source with this in place of its file's own marks of gaps, if it has any."""
        return None

    def along_rows(self, values: "Source") -> "Source":
        """Return an image of labels or weights as one value a row, if it spans the sample axes."""
        return values

    def follow(self, values: "Source") -> "Source":
        """Return these rows' share of values that are stored for all rows, if some are left out."""
        return values

    def sibling(self, name: str) -> "Source":
        """Return the labels, weights or ids that are stored under `name` with these rows."""
        raise InputError(
            f"{name!r} is not a path, and cannot be looked up beside {self.name}. "
            "Give the values themselves, or their full path."
        )

    def row_ids(self) -> dict[str, "Source"]:
        """Return what identifies the rows, such as cell names, for a result to carry."""
        return {}

    def column_values(self, name: str) -> Array:
        """Return one value for each column, such as "latitude" or an AnnData `var` column."""
        raise InputError(
            f"{self.name} does not store a {name!r} for each of its columns. "
            "Give the values themselves, as an array."
        )

    def warnings(self) -> list[str]:
        """Return what the user should be warned of before these rows are used."""
        return []

    def in_own_form(self, result: Any, names: Sequence[str] | None) -> Any:
        """Return a result for these rows, with these column names, in the form of the input."""
        return result

    def conversion(self) -> str:
        """Return the sentence that says how to convert a format that can only be read whole."""
        return self._conversion

    def locate(self, row: int) -> str:
        """Return a row as messages name it."""
        return f"{self.name}: row {row:,}"

    def __repr__(self) -> str:
        rows = f"{self.n_rows:,}" if self.info.counted else "?"
        shape = " × ".join([rows, *(f"{length:,}" for length in self.row_shape)])
        return f"<source {self.name}: {shape}, {self.dtype}>"

"""What is known of a source without reading its rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from eigenstream.io.location import Location
from eigenstream.prepare.grid import Grid
from eigenstream.prepare.units import Units


@dataclass(frozen=True, eq=False)
class Info:
    """The rows of a source, and how they are stored."""

    name: str
    """How messages refer to it. It never holds a credential."""
    n_rows: int
    row_shape: tuple[int, ...]
    dtype: np.dtype
    feature_names: tuple[str, ...] | None = None
    grid: Grid | None = None
    """The axes of a row, if they have names."""
    units: Units = ()
    variants: tuple[str, ...] | None = None
    """For genotypes: each column's place, counted allele and other allele, as "1:5400 A G"."""
    gap_rule: str = ""
    """What turns a stored value into a missing one, such as "_FillValue=-999"."""
    categorical: bool | None = None
    """Whether the values of one column are categories, if their type does not tell."""
    calendar: str | None = None
    """The calendar, if the values are dates in one that only text can hold."""
    entries: int | None = None
    """If blocks are CSR arrays, without duplicates: about how many values a row stores."""
    counted: bool = True
    """If False the rows are not yet counted, and row numbers are only tokens for `locate`."""
    untyped: tuple[str, ...] = ()
    """The columns that were taken as numbers only because this file has no value in them."""

    chunk_rows: int = 1
    """How many rows are decoded together."""
    chunks: tuple[int, ...] | None = None
    """The shape of what is decoded together, if `box` need not read whole rows."""
    in_place: bool = False
    """`box` decodes chunks straight into its result."""
    sliceable: bool = False
    """`box` reads only the rows that it is asked for, from within one row of chunks."""
    sequential: bool = False
    """A chunk can only be read from its start, so the tasks that share one must run in order."""
    in_memory: bool = False
    """Results are NumPy arrays, and not lazy."""
    local: bool = False
    """It can be read only in this process, so a cluster is not used."""
    array: Any = field(default=None, repr=False)
    """The NumPy or Dask array, if the source is no more than that."""
    lazy: tuple[Any, ...] = ()
    """The Dask array whose blocks a `window` refers to, if there is one."""
    held_row_bytes: int = 0
    """The memory that each row of a `window` takes, if Dask must compute those rows first."""
    folder: Location | None = None
    """For an array that is a file of its own: the folder in which its labels are files too."""

    @property
    def width(self) -> int:
        return math.prod(self.row_shape)

    @property
    def row_bytes(self) -> int:
        return self.width * self.dtype.itemsize

    @property
    def copied_row_bytes(self) -> int:
        """The memory to allow for a copy of a row. A sparse one has indices, and may be fuller."""
        return (4 * self.entries if self.entries else self.width) * self.dtype.itemsize

    @property
    def sparse(self) -> bool:
        return self.entries is not None


def gap_rules(infos: Sequence[Info]) -> str:
    """Return the first few of the rules by which several sources mark their gaps."""
    return ", ".join(list(dict.fromkeys(info.gap_rule for info in infos if info.gap_rule))[:4])


def common_chunks(infos: Sequence[Info], row_shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """Return the smallest chunks that cut no source's own, if all have chunks of such rows."""
    chunks = [info.chunks for info in infos if info.chunks and info.row_shape == row_shape]
    if not chunks or len(chunks) < len(infos):
        return None
    rows, *others = zip(*chunks, strict=True)
    return max(rows), *(math.lcm(*sizes) for sizes in others)


class Described:
    """Shorthands for the parts of `info` that most code needs."""

    info: Info

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def n_rows(self) -> int:
        return self.info.n_rows

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.info.row_shape

    @property
    def width(self) -> int:
        return self.info.width

    @property
    def dtype(self) -> np.dtype:
        return self.info.dtype

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return self.info.feature_names

    @property
    def grid(self) -> Grid | None:
        return self.info.grid

    @property
    def units(self) -> Units:
        return self.info.units

    @property
    def variants(self) -> tuple[str, ...] | None:
        return self.info.variants

    def _describe(self, **changes: Any) -> None:
        """Change the description, while the source is being made."""
        self.info = replace(self.info, **changes)

"""What a writer is given."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from eigenstream.blocks import Array, Indices
from eigenstream.data.reading import block_ranges
from eigenstream.data.source import Source
from eigenstream.prepare.grid import Grid

LINEAGE = "eigenstream_lineage"
"""The attribute in which a Zarr result has digests of its input and its axes."""


@dataclass(frozen=True)
class Components:
    """What a model says of its components, for a file to hold beside the scores."""

    names: tuple[str, ...] = ()
    figures: Mapping[str, Array] = field(default_factory=dict)
    """One value for each component, under a name such as "explained_variance"."""
    maps: Mapping[str, Callable[[], Array]] = field(default_factory=dict)
    """By kind, such as "components": gives a map for each, in the shape of an input row."""
    grid: Grid | None = None
    feature_names: tuple[str, ...] | None = None
    fitted_on: frozenset[str] = frozenset()
    """The files that the model learned from, which the result may not replace."""
    centered: bool = True
    """The mean is taken from each row before it is projected."""
    lineage: Callable[[Source], dict[str, Any] | None] | None = None
    """Gives, from the input, what a result that may grow records of that and of the model."""

    def first(self, count: int) -> "Components":
        """Return the description of only the leading components."""
        figures = {name: values[:count] for name, values in self.figures.items()}
        maps = {kind: partial(_first_of, make, count) for kind, make in self.maps.items()}
        return replace(self, names=self.names[:count], figures=figures, maps=maps)


def _first_of(make: Callable[[], Array], count: int) -> Array:
    return make()[:count]


@dataclass(frozen=True)
class Result:
    """Blocks of rows, in order, to be read once."""

    blocks: Iterator[Array]
    n_rows: int | None
    """None if the rows are not counted until they have been read."""
    row_shape: tuple[int, ...]
    dtype: np.dtype
    masked: bool = False
    """Blocks may be masked arrays, as predictions for rows with gaps are."""
    names: tuple[str, ...] | None = None
    """The names of the columns, if they are known."""
    like: Source | None = None
    """The input, whose coordinates the result carries."""
    origin: Source | None = None
    """The input of a lazy result, as the result itself knows it."""
    ids: dict[str, Source] = field(default_factory=dict)
    """Columns of the input that go before the result's own, each with one value for each row."""
    components: Components = field(default_factory=Components)
    """Those of the model that made the result, if it was given."""
    sample_shape: tuple[int, ...] | None = None
    """With `keep_shape`: the lengths of the axes that count the rows."""
    keeps_type: bool = False
    """It is stored in its own type, even if it is masked."""
    lineage: dict[str, Any] | None = None
    """Digests of its input and its axes, for a destination that can be appended to."""

    @property
    def gap_value(self) -> int | None:
        """What stands for a masked value among integers that stay integers."""
        if not (self.masked and self.keeps_type and self.dtype.kind in "iu"):
            return None
        return spare_value(self.dtype)

    @property
    def attributes(self) -> dict[str, Any]:
        """What an array that holds the result says of itself: its gaps, and the model's figures."""
        model = self.components
        figures = {
            name: values[: len(model.names)].tolist() for name, values in model.figures.items()
        }
        return figures | ({} if self.gap_value is None else {"_FillValue": self.gap_value})

    def spread(self, numbers: Indices | range, n_rows: int) -> "Result":
        """Return a longer result, which has these rows at the increasing `numbers`."""
        longer = replace(self, n_rows=n_rows, masked=self.masked or self.dtype.kind != "f")
        return replace(longer, blocks=longer._spread(self.blocks, numbers))

    def _spread(self, blocks: Iterator[Array], numbers: Indices | range) -> Iterator[Array]:
        step, start, taken = self.rows_per_chunk(2**22), 0, 0
        for block in chain(blocks, [None]):
            own = np.asarray(numbers[taken : taken + (0 if block is None else len(block))], np.intp)
            stop = (self.n_rows or 0) if block is None else int(own.max(initial=start - 1)) + 1
            dtype = block.dtype if block is not None and self.dtype.kind == "U" else self.dtype
            for low, high in block_ranges(start, stop, step):
                out = np.zeros((high - low, *self.row_shape), dtype)
                out = np.ma.array(out, mask=True) if self.masked else np.full_like(out, np.nan)
                part = slice(*np.searchsorted(own, (low, high)))
                if block is not None:
                    out[own[part] - low] = block[part]
                yield out
            start, taken = stop, taken + len(own)

    def unmasked(self) -> tuple[np.dtype, Iterator[Array]]:
        """Return a type and blocks with masked values as NaN, empty text or `gap_value`."""
        if not self.masked:
            return self.dtype, self.blocks
        gap: Any
        dtype, gap = (self.dtype, "") if self.dtype.kind == "U" else (np.dtype(float), np.nan)
        if self.keeps_type:
            dtype, gap = self.dtype, gap if self.gap_value is None else self.gap_value
        return dtype, (np.ma.filled(block.astype(dtype), gap) for block in self.blocks)

    def rows_per_chunk(self, size: int) -> int:
        """Return how many rows take about `size` bytes, and no more than there are."""
        rows = size // max(self.dtype.itemsize * math.prod(self.row_shape), 1)
        return max(min(rows, rows if self.n_rows is None else self.n_rows), 1)


def spare_value(dtype: np.dtype) -> int:
    """Return the integer that stands for a missing one: the lowest, or if that is 0 the highest."""
    limits = np.iinfo(dtype)
    return int(limits.min or limits.max)

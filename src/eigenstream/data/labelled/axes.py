"""Which axes of a variable count its rows, and any source with other axes counting them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import scipy

from eigenstream.blocks import Array, Rows, joined
from eigenstream.data.data import read_column
from eigenstream.data.info import Info
from eigenstream.data.labelled.field import field_of
from eigenstream.data.labelled.variable import SourceVariable, Variable, numbered
from eigenstream.data.memory import MemorySource
from eigenstream.data.source import Source
from eigenstream.data.sparse import SparseSource
from eigenstream.data.views.base import View
from eigenstream.errors import InputError, listing
from eigenstream.prepare.grid import is_time

_TIMES = {"time", "t", "valid_time", "times", "time_counter", "date", "year", "month", "day"}
_SAMPLES = {"sample", "samples", "obs", "observation", "observations"}
_PLACES = {"x", "y", "z", "lat", "lon", "latitude", "longitude", "level", "lev", "depth"}
_BANDS = {"band", "bands", "c", "channel", "channels", "wavelength"}

_BLOCK_ROWS = 4096


def sample_axes(variable: Variable, wanted: Sequence[str | int]) -> dict[str, int]:
    """Return the lengths of the axes that the user gave by name or by number."""
    dims, chosen = variable.dims, []
    if len(set(dims)) < len(dims):
        raise InputError(f"{variable.name} has two axes of one name. Rename one of them.")
    for axis in wanted:
        with suppress(IndexError, ValueError):
            axis = axis if axis in dims else dims[int(axis)]
        if axis not in dims or axis in chosen:
            raise InputError(
                f"{variable.name} has the axes {listing(dims)}, and samples has {axis!r}"
                f"{' twice' if axis in dims else ''}. Give some of them, by name or by number."
            )
        chosen.append(str(axis))
    return {dim: variable.sizes[dim] for dim in chosen}


def doubt_of_first_axis(variable: Variable) -> str | None:
    """Return a message if the names of the axes suggest that the first does not count the rows."""
    first, *others = variable.dims
    long = [dim for dim in others if variable.sizes[dim] > 1]
    lone = variable.shape[0] == 1 and len(long) > 2
    if not long or variable.dims == numbered(len(variable.dims)):
        return None
    if not lone and _counts_samples(variable, first):
        return None
    likely = [dim for dim in long if _counts_samples(variable, dim)][:1]
    if not likely and (lone or (len(long) > 1 and first.lower() in _PLACES | _BANDS)):
        named = [dim for dim in variable.dims if variable.sizes[dim] > 1]
        pixels = any(dim.lower() in _BANDS for dim in named)
        likely = [dim for dim in named if dim.lower() not in _BANDS] if pixels else named[-1:]
    if not likely:
        return None
    return (
        f"{variable.name} has the axes ({', '.join(variable.dims)}), and the first, {first}, may "
        f"not be meant to count the rows. Name the axes that do with samples= (--samples), as in "
        f"samples={likely!r} or samples={first!r}."
    )


def _counts_samples(variable: Variable, dim: str) -> bool:
    if dim.lower() in _TIMES | _SAMPLES:
        return True
    coordinate = variable.find(dim)
    return coordinate is not None and is_time(coordinate.attrs)


def regrouped(source: Source, samples: Sequence[str | int]) -> Source:
    """Return a source whose rows are counted by these axes of the given one."""
    if not source.info.counted and source.info.array is not None:
        raise InputError(
            f"{source.name} has no known shape. Call compute_chunk_sizes() on it first."
        )
    source = source.with_counts()
    variable = SourceVariable(source)
    axes = sample_axes(variable, samples)
    view: Source
    if tuple(axes) == variable.dims[:1]:
        view = View(source)
    elif tuple(axes) == variable.dims[1:] == ("dim_1",):
        dense = source.info.chunks or source.info.array is not None
        swapped = field_of(variable, axes) if dense and not source.info.sparse else _Loaded(source)
        view = _Swapped(swapped, source)
    else:
        view = field_of(variable, axes)
    view.stamp = source.stamp.with_options(samples=tuple(samples))
    return view


class _Swapped(View):
    """The columns of `matrix` as rows. Column names and row ids change places too."""

    def __init__(self, source: Source, matrix: Source) -> None:
        super().__init__(source)
        self._matrix = matrix
        for ids in list(matrix.row_ids().values())[:1]:
            names = tuple(map(str, read_column(ids).tolist()))
            self._describe(feature_names=names)

    def over(self, source: Source) -> Source:
        return _Swapped(source, self._matrix)

    def sibling(self, name: str) -> Source:
        with suppress(InputError):
            return MemorySource(self._matrix.column_values(name), f"{self.name}/{name}")
        return super().sibling(name)

    def row_ids(self) -> dict[str, Source]:
        names = self._matrix.feature_names
        return {"index": MemorySource(np.array(names, object), self.name)} if names else {}

    def column_values(self, name: str) -> Array:
        values = self._matrix.sibling(name)
        return read_column(values).copy()


class _Loaded(Source):
    """The transpose of a matrix that can be read only by rows, and so is read whole."""

    _conversion = "Or store it with the samples as its rows."

    def __init__(self, matrix: Source) -> None:
        self._matrix, self.stamp, info = matrix, matrix.stamp, matrix.info
        self.info = Info(
            info.name,
            info.width,
            (info.n_rows,),
            info.dtype,
            entries=info.entries and info.entries * info.n_rows // max(info.width, 1) + 1,
            chunk_rows=max(info.width, 1),
            sequential=True,
            in_memory=info.in_memory,
            local=info.local or bool(info.lazy),
        )

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        blocks = self._matrix.read(0, self.width, _BLOCK_ROWS)
        parts = [block[:, start:stop].copy() for block in blocks]
        if self.info.sparse:
            rows = SparseSource(scipy.sparse.vstack(parts).T, self.name, start)
            return rows.read(start, stop, block_rows)
        return MemorySource(joined(parts).T, self.name, start).read(start, stop, block_rows)

    def read_bytes(self, block_rows: int) -> int:
        # The parts and their join. A sparse value has an index too, and is transposed.
        values = 5 * (self.info.entries or 0) or 2 * self.width
        return self._matrix.read_bytes(_BLOCK_ROWS) + self.n_rows * values * self.dtype.itemsize

    def stored_by_columns(self) -> Source | None:
        matrix, info = self._matrix, self._matrix.info
        return matrix if info.sparse and not (matrix.conversion() or info.lazy) else None

    def sibling(self, name: str) -> Source:
        return self._matrix.sibling(name)

    def warnings(self) -> list[str]:
        return self._matrix.warnings()

"""A variable: an array with named axes and attributes, wherever it is kept."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

from eigenstream.blocks import Array, as_text
from eigenstream.data.source import Box, Source
from eigenstream.data.stamp import Stamp
from eigenstream.data.table import TableSource

Reader = Callable[[Box], Array]


class Variable(ABC):
    """Values as they are stored, packed or not. Like a source, it is only a description."""

    name: str
    """How messages refer to it."""
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    attrs: dict[str, Any]
    chunks: tuple[int, ...] | None = None
    rows: Source | None = None
    """The same values by rows of the first axis, if a source reads them faster than `reader`."""
    lazy: Any = None
    """The same values as a Dask array, if that is how they came."""
    is_netcdf: bool = False
    """Integers that were never written hold NetCDF's default fill value."""
    undone: tuple[np.dtype, dict[str, Any]] | None = None
    """The stored type and packing, if xarray has already unpacked the values."""
    stamp: Stamp = Stamp()
    local: bool = False
    in_memory: bool = False

    @abstractmethod
    def reader(self) -> AbstractContextManager[Reader]:
        """Open the variable, and give a function that returns the values in a box."""

    @abstractmethod
    def sibling(self, name: str) -> "Variable | None":
        """Return another variable of the same group, if there is one of that name."""

    @abstractmethod
    def sibling_names(self) -> list[str]: ...

    def coordinates(self, axes: dict[str, int]) -> dict[str, "Variable"]:
        """Return the coordinates that run along some of these axes, and along no other."""
        found = {name: self.find(name) for name in dict.fromkeys([*axes, *self._auxiliary()])}
        return {name: item for name, item in found.items() if item and item.lies_along(axes)}

    def lies_along(self, axes: dict[str, int]) -> bool:
        return bool(self.dims) and self.sizes.items() <= axes.items()

    def _auxiliary(self) -> list[str]:
        """Return the names of the coordinates that are not those of axes."""
        return str(self.attrs.get("coordinates", "")).split()

    def attrs_of(self, name: str) -> dict[str, Any] | None:
        """Return the attributes of another variable of the group, which may be a scalar."""
        found = self.sibling(name)
        return None if found is None else found.attrs

    def grid_mapping(self) -> tuple[str, dict[str, Any]] | None:
        """Return the name and attributes of the variable that gives the map projection."""
        # The long form is "name: x y". xarray may hold the variable only as a coordinate.
        given = str(self.attrs.get("grid_mapping", "")).partition(":")[0].strip()
        for name in [given] if given else self._auxiliary():
            attrs = self.attrs_of(name)
            if attrs is not None and (given or {"grid_mapping_name", "crs_wkt"} & attrs.keys()):
                return name, attrs
        return None

    def find(self, name: str) -> "Variable | None":
        """Return a sibling, with an array of characters read as text."""
        found = self.sibling(name)
        letters = found and found.dtype == "S1" and found.dims and found.dims[-1] not in self.dims
        return _Words(found) if found and letters else found

    def in_own_form(
        self, result: Any, names: Sequence[str] | None, samples: tuple[str, ...]
    ) -> Any:
        """Return a result over the axes `samples` in the form that the variable came in."""
        return result

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.dims, self.shape, strict=True))


class SourceVariable(Variable):
    """Any source, as an array whose axes go by their numbers."""

    rows: Source

    def __init__(self, rows: Source) -> None:
        info, self.rows, self.stamp, self.attrs = rows.info, rows, rows.stamp, {}
        self.name, self.local, self.in_memory = info.name, info.local, info.in_memory
        self.shape, self.dtype = (info.n_rows, *info.row_shape), info.dtype
        self.dims = numbered(len(self.shape))
        self.chunks = info.chunks or (info.chunk_rows, *info.row_shape)
        # A view of a Dask array has that array's blocks, and not its values.
        if info.lazy and (info.array is not None or isinstance(rows, TableSource)):
            self.lazy = info.lazy[0] if info.array is None else info.array

    def reader(self) -> AbstractContextManager[Reader]:
        return nullcontext(self.rows.box)

    def sibling(self, name: str) -> Variable | None:
        return SourceVariable(self.rows.sibling(name))

    def sibling_names(self) -> list[str]:
        return []

    def coordinates(self, axes: dict[str, int]) -> dict[str, Variable]:
        return {}


class Renamed(Variable):
    """A variable with other names for its axes."""

    def __init__(self, stored: Variable, dims: tuple[str, ...]) -> None:
        self.stored, self.dims = stored, dims
        for fact in Variable.__annotations__.keys() - {"dims"}:
            setattr(self, fact, getattr(stored, fact))

    def reader(self) -> AbstractContextManager[Reader]:
        return self.stored.reader()

    def sibling(self, name: str) -> Variable | None:
        return self.stored.sibling(name)

    def sibling_names(self) -> list[str]:
        return self.stored.sibling_names()

    def attrs_of(self, name: str) -> dict[str, Any] | None:
        return self.stored.attrs_of(name)

    def coordinates(self, axes: dict[str, int]) -> dict[str, Variable]:
        new = dict(zip(self.stored.dims, self.dims, strict=True))
        found = self.stored.coordinates({old: axes[dim] for old, dim in new.items() if dim in axes})
        return {
            new.get(name, name): Renamed(item, tuple(new[dim] for dim in item.dims))
            for name, item in found.items()
        }

    def in_own_form(
        self, result: Any, names: Sequence[str] | None, samples: tuple[str, ...]
    ) -> Any:
        return self.stored.in_own_form(result, names, samples)


class _Words(Variable):
    """Text as NetCDF 3 stores it, with the letters along a last axis."""

    def __init__(self, letters: Variable) -> None:
        self.name, self.stamp, self.local = letters.name, letters.stamp, letters.local
        self.dims, self.shape, self.attrs = letters.dims[:-1], letters.shape[:-1], {}
        self.dtype, self._letters = np.dtype(f"S{letters.shape[-1]}"), letters

    @contextmanager
    def reader(self) -> Iterator[Reader]:
        word = slice(0, self._letters.shape[-1])
        with self._letters.reader() as read:
            yield lambda box: np.ascontiguousarray(read((*box, word))).view(self.dtype)[..., 0]

    def sibling(self, name: str) -> Variable | None:
        return self._letters.sibling(name)

    def sibling_names(self) -> list[str]:
        return self._letters.sibling_names()


def numbered(count: int) -> tuple[str, ...]:
    """Return the names that xarray gives to axes that have none."""
    return tuple(f"dim_{axis}" for axis in range(count))


def plain_value(value: Any) -> Any:
    """Return an attribute with its text as `str`, and a single number as a scalar."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.ravel()[0]
    return as_text(value)

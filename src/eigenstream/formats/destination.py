"""Where a result goes. Each format that is written has a subclass of `Destination`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from eigenstream.blocks import Array
from eigenstream.data.result import Result
from eigenstream.errors import InputError
from eigenstream.io.atomic import check_target, staged, uploading
from eigenstream.io.location import Location

Put = Callable[[int, Iterator[Array]], None]
"""Stores a run of whole chunks, given its first row. It can be sent to a worker."""


@dataclass(frozen=True)
class Destination:
    """A file or store, and perhaps a name inside it."""

    container: Location
    inner: str
    inputs: frozenset[str] = frozenset()
    """The URLs of what the result is made from, which it may not replace."""

    named: ClassVar[bool] = False
    """It holds arrays under names."""
    holds_ids: ClassVar[bool] = False
    is_table: ClassVar[bool] = False
    keeps_shape: ClassVar[bool] = False
    """It holds only images, so `keep_shape` goes without saying."""
    knows_rows: ClassVar[bool] = False
    """It has rows of its own, among which those of a result are placed."""
    streams: ClassVar[bool] = False
    """`store` never seeks, so for a remote result it is given an upload in place of a path."""
    grows: ClassVar[bool] = False
    """Rows can be added to a result that is there."""

    @classmethod
    def takes(cls, container: Location, inner: str) -> bool:
        """Return whether a path with one of the format's endings is the format's to write."""
        return True

    def __post_init__(self) -> None:
        if self.inner and not self.named:
            raise InputError(
                f"{self.container.name} holds no named arrays. Leave off /{self.inner}."
            )

    def require_columns(self) -> None:
        """Refuse a format that holds one array, and so has no place for ids."""
        if not self.holds_ids:
            raise InputError(
                f"{self.container.name} holds only the result, with no place for kept columns. "
                "Write .parquet, .csv or .nc."
            )

    def require_axes(self) -> None:
        """Refuse `keep_shape` for a format that has only rows and columns."""
        if self.is_table:
            raise InputError(
                f"{self.container.name} is a table, so keep_shape cannot give it more axes. "
                "Write .zarr, .nc, .h5, .npy or .tif."
            )

    def require_growth(self) -> None:
        """Refuse a format that cannot be appended to in one step."""
        if not self.grows:
            raise InputError(
                f"Rows can be appended only to a Zarr array, and {self.container.name} is not one. "
                "Write .zarr, or a file for each batch."
            )

    def require_type(self, dtype: np.dtype) -> None:
        """Refuse a type that the format cannot store."""

    def check(self, overwrite: bool) -> None:
        """Refuse to write where something would be lost."""
        check_target(self.container, overwrite, self.inputs)

    def write(self, result: Result, overwrite: bool) -> None:
        """Store the result, or leave everything as it was.

        Without `overwrite`, what has appeared at the path since `check` is kept.
        """
        target = self.container
        if self.streams and not target.is_local and result.n_rows is not None:
            # Generous enough for numbers as text, and for ids.
            values = math.prod(result.row_shape) + 8 * len(result.ids)
            size = result.n_rows * values * max(result.dtype.itemsize, 24)
            with uploading(target, size, overwrite) as file:
                self.store(result, file)
        else:
            with staged(target, overwrite) as draft:
                self.store(result, draft)

    def append(self, result: Result) -> None:
        """Add the result's rows to those that are there, if any are, or leave all as it was."""
        raise NotImplementedError

    def so_far(self) -> tuple[int, Any]:
        """Return how many rows there are to append to, and their lineage."""
        raise NotImplementedError

    def store(self, result: Result, path: Any) -> None:
        """Write the result at a new local path, or to an upload."""
        raise NotImplementedError


class ChunkWriter(Protocol):
    """An array that is being written, whose chunks any process can store."""

    chunk_rows: int
    local_folder: str | None
    """What a worker must be able to see, unless the chunks go to an object store."""
    put: Put

    def store_here(self) -> None:
        """Store all the chunks from this process."""

    def require_stored(self) -> None:
        """Refuse to finish unless every chunk that the workers stored can be seen from here."""


class Chunked(Destination, ABC):
    """A destination that the workers of a cluster can write to at once."""

    @abstractmethod
    def chunk_writer(self, result: Result, overwrite: bool) -> AbstractContextManager[ChunkWriter]:
        """Begin the array, which takes the destination's place if the block ends well."""

    def write(self, result: Result, overwrite: bool) -> None:
        with self.chunk_writer(result, overwrite) as writer:
            writer.store_here()


def not_a_group(place: Location) -> InputError:
    return InputError(f"{place.name} is an array, and cannot hold another. Write to another path.")

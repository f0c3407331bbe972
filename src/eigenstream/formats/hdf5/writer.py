"""Writing a result as an HDF5 dataset, in a new file or beside what a file holds."""

from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import PurePosixPath
from typing import Any

import h5py

from eigenstream.blocks import Array
from eigenstream.data.labelled.results import SAMPLES
from eigenstream.data.labelled.variable import numbered
from eigenstream.data.result import Result
from eigenstream.errors import InputError, listing
from eigenstream.formats.destination import Destination, not_a_group
from eigenstream.formats.hdf5 import is_hdf5
from eigenstream.formats.hdf5.files import hdf5_file
from eigenstream.formats.hdf5.replacing import (
    copy_file,
    open_draft,
    replacing,
    require_no_link,
    require_no_writer,
)
from eigenstream.io.atomic import check_target, exists_already
from eigenstream.io.location import Denied
from eigenstream.io.locks import locked

_CHUNK_BYTES = 2**18


class Hdf5Writer(Destination):
    named = True

    def check(self, overwrite: bool) -> None:
        check_target(self.container, overwrite or self._adds_to_file, self.inputs)
        require_no_writer(self.container)
        if self._adds_to_file:
            self._require_room_inside(overwrite)
        elif not self.inner:
            self._require_only_a_result()

    def write(self, result: Result, overwrite: bool) -> None:
        with (
            locked(self.container) if self.inner else nullcontext(),
            replacing(self.container, overwrite or bool(self.inner)) as draft,
        ):
            self.check(overwrite)
            if self._adds_to_file:
                copy_file(self.container, draft)
            self.store(result, draft)

    def store(self, result: Result, path: Any) -> None:
        (dtype, blocks), name, row_shape = result.unmasked(), self.inner or "data", result.row_shape
        if dtype.kind == "U":
            dtype, blocks = h5py.string_dtype(), _as_text(blocks)
        samples, growth = result.sample_shape or (result.n_rows,), {}
        if result.n_rows is None:
            growth = {
                "maxshape": (None, *(length or None for length in row_shape)),
                "chunks": (result.rows_per_chunk(_CHUNK_BYTES), *(n or 1 for n in row_shape)),
            }
        with open_draft(path) as (file, draft):
            file.pop(name, None)
            dataset = file.create_dataset(
                name,
                (*(length or 0 for length in samples), *row_shape),
                dtype,
                # This also lifts the limit of 64 kB on an attribute.
                track_order=bool(result.components.figures),
                **growth,
            )
            dataset.attrs.update(result.attributes)
            if len(samples) > 1:
                dataset.attrs[SAMPLES] = ", ".join(numbered(len(samples)))
            for box, values in draft.boxes(blocks, samples):
                if box[0].stop > len(dataset):
                    dataset.resize(box[0].stop, axis=0)
                dataset[box] = values

    @property
    def _adds_to_file(self) -> bool:
        return bool(self.inner) and self.container.exists()

    def _require_only_a_result(self) -> None:
        """Refuse to replace a file that holds more than the one dataset of a bare path."""
        with suppress(Denied):
            if not (self.container.exists() and is_hdf5(self.container)):
                return
            with hdf5_file(self.container) as file:
                others = [n for n in file if n != "data" or not hasattr(file.get(n), "shape")]
            if others:
                raise InputError(
                    f"{self.container.name} holds {listing(others)}, which would be lost. Add a "
                    f"name for the result, as in {self.container.name}/scores, or remove the file."
                )

    def _require_room_inside(self, overwrite: bool) -> None:
        with hdf5_file(self.container) as file:
            require_no_link(file, self.container, self.inner)
            for above in PurePosixPath(self.inner).parents:
                if hasattr(file.get(str(above)), "shape"):
                    raise not_a_group(self.container / str(above))
            there, place = file.get(self.inner), self.container / self.inner
            if there is not None and not hasattr(there, "shape"):
                raise InputError(
                    f"{place.name} is a group, so it is not replaced. Use another name."
                )
            if there is not None and not overwrite:
                raise exists_already(place)


def _as_text(blocks: Iterator[Array]) -> Iterator[Array]:
    at = 0
    for block in blocks:
        if any("\0" in value for value in block.ravel().tolist()):
            raise InputError(
                f"Row {at:,} of the result starts a block with a NUL character in its text, which "
                "HDF5 cannot hold. Write Zarr or .npy."
            )
        yield block.astype(object)
        at += len(block)

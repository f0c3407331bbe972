"""Where a result goes, and which writer takes it there."""

import pkgutil
import shutil
from collections.abc import Iterable
from dataclasses import dataclass

from eigenstream.errors import InputError, listing
from eigenstream.sources.location import Location
from eigenstream.storage.atomic import check_target, staged
from eigenstream.storage.result import Result

# Each is called with the result, a local path to write at, and the name inside the file, if any.
_WRITERS = {
    ".zarr": "array_writers:write_zarr",
    ".h5": "array_writers:write_hdf5",
    ".hdf5": "array_writers:write_hdf5",
    ".npy": "array_writers:write_npy",
    ".parquet": "table_writers:write_parquet",
    ".csv": "table_writers:write_csv",
    ".tsv": "table_writers:write_csv",
    ".nc": "netcdf_writer:write_netcdf",
}


@dataclass(frozen=True)
class Destination:
    """A file or store, and perhaps a name inside it."""

    container: Location
    inner: str

    @classmethod
    def of(cls, location: Location) -> "Destination":
        """Return the destination at a path such as scores.zarr or results.h5/scores."""
        container, inner = location, ""
        while container.suffix not in _WRITERS:
            if container.parent.path in (container.path, ""):
                raise InputError(
                    f"{location.name} has no ending that names a format. "
                    f"Use one of {listing(_WRITERS)}."
                )
            container, inner = container.parent, f"{container.basename}/{inner}".rstrip("/")
        if inner and container.suffix not in (".zarr", ".h5", ".hdf5"):
            raise InputError(f"{container.name} holds no named arrays. Leave off /{inner}.")
        return cls(container, inner)

    def require_columns(self) -> None:
        """Refuse a format that holds one array, and so has no place for ids."""
        if _WRITERS[self.container.suffix].startswith("array_writers"):
            raise InputError(
                f"{self.container.name} holds only the result, with no place for kept columns. "
                "Write .parquet, .csv or .nc."
            )

    def check(self, overwrite: bool, inputs: Iterable[str] = ()) -> None:
        """Refuse, before any work, to write where something would be lost."""
        if not self._adds_to_file:
            check_target(self._target, overwrite, inputs)
            return
        from eigenstream.sources.hdf5 import hdf5_file

        check_target(self.container, True, inputs)
        with hdf5_file(self.container) as file:
            there = file.get(self.inner)
            if there is not None and not (overwrite and hasattr(there, "shape")):
                raise InputError(
                    f"{(self.container / self.inner).name} already exists. Pass overwrite=True "
                    "(--overwrite) to replace a dataset, or write to another name."
                )

    def write(self, result: Result) -> None:
        """Store the result, or leave everything as it was."""
        writer = pkgutil.resolve_name(f"eigenstream.storage.{_WRITERS[self.container.suffix]}")
        with staged(self._target) as draft:
            if self._adds_to_file:
                # HDF5 cannot be changed in place without risk to what it already holds.
                with self.container.open() as old, draft.open("wb") as new:
                    shutil.copyfileobj(old, new)
            writer(result, draft, self.inner)
        if self.container.suffix == ".zarr" and self.inner:
            self._make_groups()

    @property
    def _target(self) -> Location:
        return self.container / self.inner if self.container.suffix == ".zarr" else self.container

    @property
    def _adds_to_file(self) -> bool:
        return bool(self.inner) and self.container.suffix != ".zarr" and self.container.exists()

    def _make_groups(self) -> None:
        import zarr

        from eigenstream.sources.zarr import is_store, store_at

        group = self._target
        while group.path != self.container.path:
            group = group.parent
            if not is_store(group):
                zarr.create_group(store_at(group, read_only=False))

"""The other files in which a dataset keeps its values. HDF5 reads zeros for what they lack."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5s

from eigenstream.blocks import Array
from eigenstream.data.reading import block_ranges
from eigenstream.errors import InputError
from eigenstream.formats.hdf5.files import hdf5_file, path_of
from eigenstream.io.location import Location

_VALUES_AT_ONCE = 2**18


def files_behind(
    dataset: Any, name: str, home: Location, within: tuple[Any, ...] = ()
) -> Iterator[Location]:
    """Yield the files behind a virtual or external dataset of the file `home`, or refuse it."""
    if dataset.id in within:
        raise InputError(f"{name} is a virtual dataset that is made of itself. Write it again.")
    yield from _raw_files(dataset, name, home)
    for part in dataset.virtual_sources() if dataset.is_virtual else ():
        with _opened(part, dataset, name, home) as found:
            if found is None:
                continue
            place, inner, file = found
            yield place
            if inner.id.fileno != file.id.fileno:
                yield (place := path_of(inner.file) or place)
            inner_name = (place / inner.name.lstrip("/")).name
            yield from files_behind(inner, inner_name, place, (*within, dataset.id))


def datasets_behind(
    dataset: Any, name: str, home: Location
) -> Iterator[tuple[Location, Any, bool]]:
    """Yield each dataset that a virtual one is made of, after its file, and whether all is used."""
    for part in {(it.file_name, it.dset_name): it for it in dataset.virtual_sources()}.values():
        with _opened(part, dataset, name, home) as found:
            if found is not None:
                place, inner, _ = found
                yield place, inner, part.src_space.get_select_type() == h5s.SEL_ALL


@contextmanager
def _opened(
    part: Any, dataset: Any, name: str, home: Location
) -> Iterator[tuple[Location, Any, Any] | None]:
    """Give the place, dataset and open file of a mapping, or None for a pattern of names."""
    if "%" in part.file_name + part.dset_name:
        yield None
        return
    place = home if part.file_name == "." else _virtual_file(part.file_name, home)
    is_other = place is not None and place is not home
    with hdf5_file(place) if place and is_other else nullcontext(dataset.file) as file:
        inner = file.get(part.dset_name) if place else None
        if place is None or not isinstance(inner, h5py.Dataset):
            (first, *_), (last, *_) = part.vspace.get_select_bounds()
            raise InputError(
                f"{name}: rows {first:,} to {last:,} are kept in "
                f"{part.file_name}/{part.dset_name.lstrip('/')}, which cannot be found. "
                "Put both files in one local folder."
            )
        yield place, inner, file


def unmapped(dataset: Any, axis: str) -> str | None:
    """Return in words the part of a virtual dataset that no file supplies, if there is one."""
    space = _unmapped(dataset)
    if not (count := space.get_select_npoints()):
        return None
    (first, *_), (last, *_) = space.get_select_bounds()
    return (
        f"{count:,} of {dataset.size:,} values are mapped to no file, "
        f"within {axis} {first:,} to {last:,}"
    )


def mapped_values(dataset: Any) -> Iterator[Array]:
    """Yield the values that files supply to a virtual dataset."""
    gaps, (n, *row) = _unmapped(dataset), dataset.shape
    for low, high in block_ranges(0, n, max(_VALUES_AT_ONCE // math.prod(row), 1)):
        space = dataset.id.get_space()
        space.select_hyperslab((low, *(0 for _ in row)), (high - low, *row))
        space.modify_select(gaps, h5s.SELECT_NOTB)
        if count := space.get_select_npoints():
            values = np.empty(count, dataset.dtype)
            dataset.id.read(h5s.create_simple((count,)), space, values)
            yield values


def _unmapped(dataset: Any) -> Any:
    left = dataset.id.get_space()
    left.select_hyperslab((0,) * dataset.ndim, dataset.shape)
    for part in dataset.virtual_sources():
        space = part.vspace
        if space.get_select_type() == h5s.SEL_ALL:
            left.select_none()
        elif space.get_select_type() == h5s.SEL_HYPERSLABS and space.is_regular_hyperslab():
            # A mapping may repeat, or stretch, without end.
            start, stride, count, block = space.get_regular_hyperslab()
            count, block = (tuple(map(min, sizes, dataset.shape)) for sizes in (count, block))
            left.select_hyperslab(start, count, stride, block, h5s.SELECT_NOTB)
        elif space.get_select_type() == h5s.SEL_HYPERSLABS:
            left.modify_select(space, h5s.SELECT_NOTB)
        if not left.get_select_npoints():
            break
    return left


def _raw_files(dataset: Any, name: str, home: Location) -> Iterator[Location]:
    left = dataset.nbytes if dataset.external else 0
    for file, offset, room in dataset.external or ():
        if not (length := min(room, left)):
            continue
        path = Path(os.fsdecode(dataset.id.get_access_plist().get_efile_prefix()), file)
        if not (home.is_local and path.is_file()):
            raise InputError(
                f"{name} keeps its values in {file}, which cannot be found. HDF5 looks for it "
                "on the local disk, from the current folder or from HDF5_EXTFILE_PREFIX."
            )
        if (size := path.stat().st_size) < offset + length:
            raise InputError(
                f"{name} keeps its values in {file}, which is cut short: it has {size:,} bytes, "
                f"and should have {offset + length:,}. Copy or write that file again."
            )
        left -= length
        yield Location.of(path)


def _virtual_file(name: str, location: Location) -> Location | None:
    """Return the file that HDF5 takes a name in a virtual dataset to mean, if there is one."""
    home, path = Path(location.path).parent, Path(name)
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(home))
    folders = [Path(item) for item in prefixes.split(os.pathsep) if item]
    folders += [home, Path(), Path(location.url).parent]
    places = [Path(folder, path.name if path.is_absolute() else path) for folder in folders]
    if path.is_absolute():
        places.insert(0, path)
    return next(
        (Location.of(place) for place in places if location.is_local and place.exists()), None
    )

"""Writing an HDF5 file as a draft, which replaces the old one without loss.

HDF5 cannot be changed in place without risk to what it holds, so an addition is made to a copy.
What went to the original meanwhile, or later through a handle that is open on it, would be lost.
"""

import io
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

import h5py

from eigenstream.blocks import Array
from eigenstream.data.reading import in_boxes
from eigenstream.data.source import Box
from eigenstream.errors import InputError
from eigenstream.io.atomic import staged, writing
from eigenstream.io.location import Location
from eigenstream.io.permissions import require_replaceable


@contextmanager
def replacing(target: Location, overwrite: bool = True) -> Iterator[Path]:
    """Yield a local path for the new file, which takes the place of one that has not changed."""
    require_no_writer(target)
    version = target.version()
    with ExitStack() as held:

        def require_unchanged() -> None:
            held.enter_context(_without_writers(target))
            if target.version() != version:
                raise InputError(
                    f"{target.name} was changed by another program meanwhile, and is left as that "
                    "made it. Run this again."
                )

        with staged(target, overwrite, require_unchanged) as draft:
            yield draft


class Draft(io.FileIO):
    """The file that HDF5 writes to.

    It hides a failed write from HDF5, which would crash on closing, and raises it later.
    """

    _failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self._failure = error.with_traceback(None)
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._failure = error.with_traceback(None)
            return 0

    def boxes(self, blocks: Iterator[Array], shape: tuple[Any, ...]) -> Iterator[tuple[Box, Array]]:
        """Yield `in_boxes` until a write has failed. The shape of uncounted rows is (None,)."""
        for box in in_boxes(blocks, (2**62,) if shape == (None,) else shape):
            if self._failure:
                raise self._failure
            yield box

    def __exit__(self, *raised: Any) -> None:
        self.close()
        if self._failure:
            raise self._failure


@contextmanager
def open_draft(path: Path, library: Any = h5py) -> Iterator[tuple[Any, Draft]]:
    """Open a copy, or make a new file, with h5py or a library that has its `File`."""
    mode = "r+" if path.exists() else "w"
    with Draft(path, f"{mode[0]}+") as draft, library.File(draft, mode) as file:
        yield file, draft


def copy_file(original: Location, draft: Path) -> None:
    if original.is_local:
        shutil.copyfile(original.path, draft)
        return
    with original.open() as old, draft.open("wb") as new:
        shutil.copyfileobj(old, new, 2**23)


def require_no_writer(target: Location) -> None:
    with writing(target), _without_writers(target):
        require_replaceable(target)


def require_no_link(file: Any, location: Location, inner: str) -> None:
    """Refuse a path that leads out of the file, or nowhere."""
    path = PurePosixPath(inner)
    for step in map(str, (*path.parents[-2::-1], path)):
        if (link := file.get(step, getlink=True)) is None:
            return
        if isinstance(link, h5py.ExternalLink):
            there = PurePosixPath(link.path.lstrip("/"), path.relative_to(step))
            raise InputError(
                f"{(location / step).name} is a link into another file. Write to "
                f"{(location.parent / link.filename).name}/{there}, or use another name."
            )
        node = file.get(step)
        if node is None or node.id.fileno != file.id.fileno:
            raise InputError(
                f"{(location / step).name} is a link to nothing in this file. Use another name."
            )
        if isinstance(node, h5py.Dataset):
            return


@contextmanager
def _without_writers(target: Location) -> Iterator[None]:
    """Refuse a file that is open for writing, and hold the lock that HDF5's readers take."""
    if not (target.is_local and Path(target.path).is_file()):
        yield
        return
    with target.open() as file:
        if _is_locked(file) or _is_written_here(os.fstat(file.fileno())):
            raise InputError(
                f"{target.name} is open for writing, in this program or another, and what is "
                "written through that handle would be lost. Close it first."
            )
        if os.name != "posix":
            # Windows does not replace a file that is open, by us or by anyone.
            file.close()
        yield


def _is_locked(file: Any) -> bool:
    """Take a shared lock, and return whether a writer's lock was in the way."""
    try:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (ImportError, OSError) as error:
        return isinstance(error, BlockingIOError)
    return False


def _is_written_here(status: os.stat_result) -> bool:
    """Return whether h5py has a file open for writing, which it may have without a lock."""
    kinds = h5py.h5f.OBJ_FILE | h5py.h5f.OBJ_GROUP | h5py.h5f.OBJ_DATASET
    for handle in h5py.h5f.get_obj_ids(types=kinds):
        # Another thread may have closed it since.
        with suppress(OSError, ValueError, RuntimeError):
            file = h5py.h5i.get_file_id(handle)
            writes = file.get_intent() & h5py.h5f.ACC_RDWR
            if writes and os.path.samestat(status, _status_of(file)):
                return True
    return False


def _status_of(file: Any) -> os.stat_result:
    # A relative name leads to another file once the working directory has changed.
    if file.get_access_plist().get_driver() == h5py.h5fd.SEC2:
        return os.fstat(file.get_vfd_handle())
    return Path(os.fsdecode(file.name)).stat()

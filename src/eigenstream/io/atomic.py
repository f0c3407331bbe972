"""Writing aside and then renaming, so that a file is either whole or as it was before."""

import ctypes
import errno
import glob
import io
import os
import shutil
import socket
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from eigenstream.errors import InputError
from eigenstream.io.location import Denied, Location
from eigenstream.io.permissions import copy_permissions, require_replaceable
from eigenstream.io.protection import require_apart

_LEAST_PART_BYTES = 2**23
_FLUSH_THREADS = 8
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def check_target(
    target: Location,
    overwrite: bool,
    inputs: Iterable[str] = (),
    is_result: Callable[[Location], bool] | None = None,
) -> None:
    """Refuse a place that must not be written to.

    `inputs` are URLs to protect. For a format that is a folder, `is_result` tells a folder that
    may be replaced.
    """
    require_apart(target, inputs)
    if "*" in target.path and "*" in target.split()[1]:
        raise InputError(
            f"{target.name} is a pattern, and an output goes to one place. Give a name without *."
        )
    with writing(target):
        try:
            if not target.exists():
                return
        except Denied:
            if overwrite and is_result is None:
                return
            raise
        if target.is_folder() and not (is_result and is_result(target)):
            raise InputError(
                f"{target.name} is a folder that is not a result, so it is not replaced. "
                "Remove it yourself, or write to another path."
            )
    if not overwrite:
        raise exists_already(target)
    require_replaceable(target)


def require_same_kind(
    target: Location, overwrite: bool, kind: str, is_kind: Callable[[Location], bool]
) -> None:
    """Refuse to put a model, report or export in the place of anything but its own kind."""
    with writing(target), suppress(Denied):
        if target.exists() and not target.is_folder() and target.head(1) and not is_kind(target):
            raise InputError(
                f"{target.name} is not an eigenstream {kind}, so no {kind} replaces it. "
                "Write to another path, or remove the file yourself."
            )
    check_target(target, overwrite)


def exists_already(target: Location) -> InputError:
    return InputError(
        f"{target.name} already exists. Pass overwrite=True (--overwrite) to replace it."
    )


@contextmanager
def writing(target: Location) -> Iterator[None]:
    """Turn a failure of the disk or the store into an error that names the target."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        remedy = "Make room" if full else "Check the path and the permissions"
        raise InputError(
            f"{target.name} cannot be written: {reason}. {remedy}, or write to another path."
        ) from error


@contextmanager
def staged(
    target: Location, overwrite: bool = True, before_swap: Callable[[], None] = lambda: None
) -> Iterator[Path]:
    """Yield a local path to write a file or folder at, which then takes the target's place.

    `before_swap` is called when only that last step is left. A remote target must be a file.
    """

    def last_checks() -> None:
        if not overwrite and target.exists():
            raise exists_already(target)
        require_replaceable(target)
        before_swap()

    if not target.is_local:
        with writing(target), _draft_folder(Path(tempfile.gettempdir()), target.basename) as at:
            yield (draft := at / target.basename)
            with draft.open("rb") as file, uploading(target, draft.stat().st_size) as remote:
                shutil.copyfileobj(file, remote)
                last_checks()
        return
    final = Path(target.url)
    with writing(target), _draft_folder(final.parent, final.name) as at:
        yield (draft := at / target.basename)
        if overwrite and final.exists() and final.is_dir() == draft.is_dir():
            copy_permissions(target, draft)
        # A rename can reach the disk before the data does, and a power cut would then lose both.
        _flush_all(draft)
        last_checks()
        _move(draft, final)
        _flush(final.parent)


def put_metadata(target: Location, data: bytes, drafts: Location | None = None) -> None:
    """Write a store's small metadata file in one step, even if another user owns the old one.

    On a disk it is first written in its own folder, or else in that of `drafts`.
    """
    make_parents(target)
    if not target.is_local:
        target.ask(target.fs.pipe_file, target.path, data)
        return
    final = Path(target.path)
    aside = (final.parent, final.name) if drafts is None else (Path(drafts.url), "appended")
    with _draft_folder(*aside) as at:
        (draft := at / final.name).write_bytes(data)
        _flush(draft)
        with suppress(FileNotFoundError, InputError):
            copy_permissions(target, draft)
        draft.replace(final)
        _flush(final.parent)


def discard(target: Location) -> None:
    """Remove a local file or folder in one step."""
    path = Path(target.path)
    with writing(target), _draft_folder(path.parent, path.name) as at:
        path.rename(at / path.name)
        _flush(path.parent)


@contextmanager
def _draft_folder(parent: Path, name: str) -> Iterator[Path]:
    """Yield a new hidden folder, having removed those that killed writers on this host left."""
    parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{name[:40]}.{socket.gethostname()[:40]}."
    for folder in parent.glob(f"{glob.escape(prefix)}*.partial"):
        import psutil

        owner = folder.name.removeprefix(prefix).split(".")[0]
        if owner.isdigit() and not psutil.pid_exists(int(owner)):
            shutil.rmtree(folder, ignore_errors=True)
    with tempfile.TemporaryDirectory(".partial", f"{prefix}{os.getpid()}.", parent) as made:
        yield Path(made)


def _flush_all(draft: Path) -> None:
    if draft.is_dir():
        # A file system commits the flushes that wait together in one go.
        with ThreadPoolExecutor(_FLUSH_THREADS) as pool:
            for folder, _, names in os.walk(draft):
                list(pool.map(_flush, [Path(folder), *(Path(folder, name) for name in names)]))
    else:
        _flush(draft)


def _flush(path: Path) -> None:
    """Wait until a file's bytes, or a folder's names, are on the disk."""
    is_folder = path.is_dir()
    try:
        descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # Windows and some network disks cannot flush a folder.
        if not is_folder or error.errno == errno.EIO:
            raise


def _move(draft: Path, final: Path) -> None:
    if not (final.exists() and (final.is_dir() or draft.is_dir())):
        draft.replace(final)
    elif not _exchanged(draft, final):
        # The old one is moved to a visible folder, to be found after a kill between the renames.
        # It goes one level down, so that a Zarr group around it does not take it for a member.
        waiting = final.with_name(f"{final.name}.{os.getpid()}.replaced")
        waiting.mkdir()
        try:
            aside = final.rename(waiting / final.name)
            try:
                draft.rename(final)
            except BaseException:
                aside.rename(final)
                raise
            _flush(final.parent)
            aside.rename(draft)
        finally:
            with suppress(OSError):
                waiting.rmdir()


def _exchanged(one: Path, other: Path) -> bool:
    """Swap two paths in one step, if the system can: Linux does on local disks."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if os.name == "posix" else None
    paths = _AT_FDCWD, os.fsencode(one), _AT_FDCWD, os.fsencode(other)
    return swap is not None and swap(*paths, _RENAME_EXCHANGE) == 0


class Upload(io.RawIOBase):
    """A remote file, written from start to end."""

    def __init__(self, target: Location, file: Any) -> None:
        self.suffix, self._target, self._file = target.suffix, target, file

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        # A write that failed may have counted, so only the client itself can try it again.
        return self._target.ask(self._file.write, data, again=False)


@contextmanager
def uploading(target: Location, size: int, overwrite: bool = True) -> Iterator[Any]:
    """Yield a remote file of about `size` bytes, which appears only once all of it is written."""
    # An object store holds an upload back until it is committed. Other file systems can rename.
    fs, deferred = target.fs, target.fs.async_impl
    draft = target if deferred else target.parent / f".{uuid.uuid4().hex}.partial"
    once = partial(target.ask, again=False)
    with writing(target):
        make_parents(draft)
        # S3 takes at most 10,000 parts.
        part = max(size // 9000, _LEAST_PART_BYTES)
        file = target.ask(fs.open, draft.path, "wb", block_size=part, autocommit=not deferred)
        try:
            yield Upload(target, file)
            if not overwrite and target.exists():
                raise exists_already(target)
            once(file.close)
            once(file.commit if deferred else partial(fs.mv, draft.path, target.path))
        except BaseException:
            with suppress(Exception):
                if deferred:
                    file.discard()
                    file.closed = True
                else:
                    file.close()
                    fs.rm_file(draft.path)
            raise


def make_parents(file: Location) -> None:
    """Make the folders above a file, except in an object store, which has none."""
    if not file.fs.async_impl:
        file.ask(file.fs.makedirs, file.parent.path, exist_ok=True)

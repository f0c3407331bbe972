"""Paths and URLs, on any file system that fsspec knows."""

import os
import posixpath
import re
import socket
import stat
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from glob import has_magic
from pathlib import Path
from typing import IO, Any, TypeVar

from eigenstream.errors import InputError, listing, require
from eigenstream.io.remote import OVERLAP, RemoteFile, redacted, with_retries

T = TypeVar("T")

ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
_VERSION_KEYS = ("size", "etag", "generation", "lastmodified", "mtime", "created")
_CHECK = "Check the URL, the connection and the credentials (storage_options)."


class Denied(InputError):
    """A store will not say whether something is there."""


@dataclass(frozen=True)
class Location:
    """A file or folder."""

    name: str
    """As the user gave it, less any credential, for messages."""
    path: str = field(repr=False)
    """As the file system takes it, and absolute, so that a worker finds the same file."""
    _fs: Any = field(default=None, repr=False)
    """None for a plain path, most of whose uses need not wait for fsspec to be imported."""

    @classmethod
    def of(cls, path: str | os.PathLike[str], options: dict[str, Any] | None = None) -> "Location":
        """Return the location of a path or URL, reached with fsspec's storage `options`."""
        text = os.fspath(path)
        if "://" not in text:
            return cls(text.rstrip("/") or text, _absolute(text).as_posix())
        import fsspec

        # A cached listing would hide what another process has written since.
        name, options = redacted(text).rstrip("/"), {**(options or {}), "use_listings_cache": False}
        if text.startswith("s3://"):
            require("s3fs", "s3")
            pool = {"max_pool_connections": 2 * OVERLAP}
            options["config_kwargs"] = pool | (options.get("config_kwargs") or {})
        if re.match(r"https?://.*\.gz(/[^/]*)?$", name):
            # Servers mark such a file as encoded, and the client would unpack it before we do.
            raw = {"auto_decompress": False}
            options["client_kwargs"] = raw | (options.get("client_kwargs") or {})
        try:
            fs, inner = fsspec.core.url_to_fs(text, **options)
        except Exception as error:
            reason = redacted(str(error), options).rstrip(".")
        else:
            return cls(name, inner.rstrip("/"), fs)
        raise InputError(f"{name} cannot be reached: {reason}. {_CHECK}")

    @property
    def fs(self) -> Any:
        """The file system, as fsspec has it."""
        import fsspec

        return fsspec.filesystem("file") if self._fs is None else self._fs

    @property
    def is_local(self) -> bool:
        if self._fs is None:
            return True
        from fsspec.implementations.local import LocalFileSystem

        return isinstance(self._fs, LocalFileSystem)

    @property
    def in_process(self) -> bool:
        """Whether it is in this process's memory, where no worker can reach it."""
        return self._fs is not None and self._fs.protocol == "memory"

    @property
    def url(self) -> str:
        """The one spelling of this place, to compare it with others. It holds no credential."""
        if self.is_local:
            return os.path.realpath(self.path)
        return redacted(self.fs.unstrip_protocol(self.path))

    @property
    def basename(self) -> str:
        return posixpath.basename(self._bare)

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self._bare)[1].lower()

    @property
    def parent(self) -> "Location":
        path = posixpath.dirname(self._bare) + self._query
        named = posixpath.basename(self.name) == self.basename
        name = (posixpath.dirname(self.name) or ".") if named else redacted(path)
        return replace(self, name=f"{name}//" if name.endswith(":") else name, path=path)

    def __truediv__(self, child: str) -> "Location":
        if not child:
            return self
        name = child if self.name == "." else posixpath.join(self.name, child)
        return replace(self, name=name, path=posixpath.join(self._bare, child) + self._query)

    def exists(self) -> bool:
        return os.path.exists(self.path) if self.is_local else self._kind() is not None  # noqa: PTH110

    def is_folder(self) -> bool:
        return os.path.isdir(self.path) if self.is_local else self._kind() == "directory"  # noqa: PTH112

    def is_store(self) -> bool:
        """Return whether this is a Zarr array or group, which takes no right to list it."""
        if self._query:
            # zarr-python would put each key after the signature.
            return False
        for marker in ZARR_MARKERS:
            path = f"{self.path}/{marker}"
            with suppress(OSError):
                if self.is_local:
                    os.stat(path)  # noqa: PTH116
                else:
                    # One request, where to ask S3 whether an absent key exists takes two.
                    self.ask(self.fs.cat_file, path, start=0, end=1)
                return True
        return False

    def ask(self, request: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
        """Return what a method of the file system gives, trying again if a store fails."""
        if self.is_local:
            return request(*arguments, **keywords)
        try:
            return with_retries(self.fs, request, *arguments, **keywords)
        except ConnectionError as error:
            raise InputError(f"{self.name} cannot be reached: {error}. {_CHECK}") from None

    def version(self) -> dict[str, object] | None:
        """Return facts that change when this file is written, or None if it is not a file."""
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            if not self.is_local:
                facts = self.ask(_info_of, self.fs, self.path).items()
                return {key: fact for key, fact in facts if _normalized_key(key) in _VERSION_KEYS}
            status = Path(self.path).stat()
            if not stat.S_ISDIR(status.st_mode):
                # Some mounts give one file another number on each host.
                inode = f"inode on {socket.gethostname()}"
                return {"size": status.st_size, "mtime": status.st_mtime_ns, inode: status.st_ino}
        return None

    def children(self) -> list[str]:
        """Return the names in this folder, in natural order."""
        paths = self.ask(self.fs.ls, self.path, detail=False)
        # S3 tools mark a folder with an empty object of its own name, which is listed in it.
        inside = {path.rstrip("/") for path in paths} - {self.path}
        return sorted(map(posixpath.basename, inside), key=natural_order)

    def open(self, ahead: bool = True) -> IO[bytes]:
        """Return the file, open for reading bytes with little or no read-ahead."""
        if self.is_local:
            return open(self.path, "rb", buffering=0)  # noqa: PTH123
        file = self.ask(self.fs.open, self.path, "rb", block_size=2**20 if ahead else 2**12)
        return RemoteFile(self.fs, file)  # type: ignore[return-value]

    def head(self, size: int) -> bytes:
        """Return the file's first bytes."""
        with self.open(ahead=False) as file:
            return file.read(size)

    def split(self) -> tuple["Location", str]:
        """Return the longest start of the path that exists, and the rest of it."""
        place, rest, denied = self, list[str](), None
        while True:
            try:
                if place.exists():
                    break
            except Denied as error:
                denied = denied or error
            if place._is_top():
                break
            if after_query := re.search("/([^/=&]+)$", place._query):
                # A name inside a file may also be added to the end of its whole URL.
                path = place.path.removesuffix(after_query[0])
                place, rest = replace(place, path=path), [after_query[1], *rest]
            else:
                place, rest = place.parent, [place.basename, *rest]
        # Where listing is forbidden, a name inside a file is denied rather than not found.
        if denied and (place._is_top() or (place.is_folder() and not place.is_store())):
            raise denied
        return place, "/".join(rest)

    def matches(self) -> list["Location"]:
        """Return what a glob stands for, in natural order. Any other path stands for itself."""
        if self._query or not has_magic(self.path):
            return [self]
        folder, rest = self.split()
        if not has_magic(rest) or not folder.is_folder():
            return [self]
        # A name after the pattern stays out of the search, so that a file without it is an error.
        pattern, inner = re.split(r"/(?!.*[*?\[])", rest + "/", maxsplit=1)
        escaped = re.sub(r"([*?\[])", r"[\1]", folder.path)
        paths = self.ask(self.fs.glob, f"{escaped}/{pattern}")
        found = [posixpath.relpath(path, folder.path) for path in paths]
        found = [p for p in found if pattern.startswith(".") or not re.search(r"(^|/)\.", p)]
        if not found:
            raise InputError(f"Nothing matches {self.name}. {folder.contents()}")
        return [folder / path / inner.rstrip("/") for path in sorted(found, key=natural_order)]

    def contents(self) -> str:
        """Return a sentence that lists this folder."""
        if not self.is_folder():
            return f"There is no folder {self.name}."
        names = [name for name in self.children() if not name.startswith(".")]
        folder = "The current folder" if self.name == "." else self.name
        return f"{folder} holds {listing(names) or 'nothing'}."

    @property
    def _query(self) -> str:
        """The end of a web address from its "?", such as a signature. It is no part of a name."""
        found = re.fullmatch(r"https?://[^?]*(\?.*=.*)", self.path)
        return found[1] if found else ""

    @property
    def _bare(self) -> str:
        return self.path.removesuffix(self._query)

    def _is_top(self) -> bool:
        above = self.parent._bare
        return above in (self._bare, "") or above.endswith(":")

    def _kind(self) -> str | None:
        """Return "file" or "directory" for a remote place, or None if nothing is there."""
        # A web server shows a folder as a page, or not at all.
        web = self.path.startswith(("http://", "https://"))
        try:
            info = self.ask(_info_of, self.fs, self.path)
        except (FileNotFoundError, NotADirectoryError):
            return "directory" if web and self.is_store() else None
        except PermissionError as error:
            if self.is_store():
                return "directory"
            raise Denied(f"{self.name} cannot be reached: {error}. {_CHECK}") from None
        return "directory" if web and info.get("mimetype") == "text/html" else info["type"]


def _info_of(fs: Any, path: str) -> dict[str, Any]:
    try:
        return fs.info(path)
    except FileNotFoundError as error:
        # fsspec's HTTP client reports every failure in this way, with the real one as its cause.
        web = path.startswith(("http://", "https://"))
        if web and error.__cause__ and getattr(error.__cause__, "status", 0) not in (404, 410):
            raise error.__cause__ from None
        raise


def _normalized_key(key: str) -> str:
    return re.sub("[-_]", "", key).lower()


def _absolute(text: str) -> Path:
    """Return a local path with links unresolved, as the name given may be what tells the format.

    Only the system knows where ".." leads from a link, so the part up to the last one is resolved.
    """
    parts = Path(text).expanduser().absolute().parts
    end = max((i + 1 for i, part in enumerate(parts) if part == ".."), default=1)
    return Path(os.path.realpath(Path(*parts[:end])), *parts[end:])


def natural_order(name: str) -> list[Any]:
    """Return a sort key that puts part2 before part10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))]

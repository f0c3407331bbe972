"""Paths and URLs, on any file system that fsspec knows."""

import os
import posixpath
import re
from dataclasses import dataclass, field, replace
from glob import has_magic
from pathlib import Path
from typing import IO, Any

import fsspec

from eigenstream.errors import InputError, listing, require


@dataclass(frozen=True)
class Location:
    """A file or folder."""

    name: str
    """As the user gave it, less any credential, for messages."""
    path: str
    """As the file system takes it, and absolute, so that a worker finds the same file."""
    fs: Any = field(repr=False)

    @classmethod
    def of(cls, path: str | os.PathLike[str], options: dict[str, Any] | None = None) -> "Location":
        """Return the location of a path or URL, reached with fsspec's storage `options`."""
        text = os.fspath(path)
        if "://" not in text:
            fs = fsspec.filesystem("file")
            # Links stay unresolved: the name that the user gave may be what tells the format.
            absolute = os.path.normpath(Path(text).expanduser().absolute())
            return cls(text.rstrip("/") or text, Path(absolute).as_posix(), fs)
        if text.startswith("s3://"):
            require("s3fs", "s3")
        name = re.sub(r"(?<=://)[^/]*@", "", text).rstrip("/")
        try:
            fs, inner = fsspec.core.url_to_fs(text, **(options or {}))
        except (ImportError, ValueError) as error:
            raise InputError(f"{name} cannot be reached: {error}") from None
        return cls(name, inner.rstrip("/"), fs)

    @property
    def is_local(self) -> bool:
        return "file" in self.fs.protocol

    @property
    def url(self) -> str:
        """The one spelling of this place, to compare it with others."""
        return os.path.realpath(self.path) if self.is_local else self.fs.unstrip_protocol(self.path)

    @property
    def basename(self) -> str:
        return posixpath.basename(self.path)

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.path)[1].lower()

    @property
    def parent(self) -> "Location":
        path = posixpath.dirname(self.path)
        named = posixpath.basename(self.name) == self.basename
        name = (posixpath.dirname(self.name) or ".") if named else path
        return replace(self, name=name, path=path)

    def __truediv__(self, child: str) -> "Location":
        if not child:
            return self
        name = child if self.name == "." else posixpath.join(self.name, child)
        return replace(self, name=name, path=posixpath.join(self.path, child))

    def exists(self) -> bool:
        return bool(self.fs.exists(self.path))

    def is_folder(self) -> bool:
        return bool(self.fs.isdir(self.path))

    def children(self) -> list[str]:
        """Return the names in this folder, in natural order."""
        paths = self.fs.ls(self.path, detail=False)
        return sorted((posixpath.basename(path.rstrip("/")) for path in paths), key=natural_order)

    def open(self) -> IO[bytes]:
        """Return the file, open for reading bytes with little or no read-ahead."""
        if self.is_local:
            return open(self.path, "rb", buffering=0)  # noqa: PTH123
        return self.fs.open(self.path, "rb", block_size=2**20)

    def split(self) -> tuple["Location", str]:
        """Return the longest start of the path that exists, and the rest of it."""
        place, rest = self, list[str]()
        while not place.exists() and place.parent.path not in (place.path, ""):
            place, rest = place.parent, [place.basename, *rest]
        return place, "/".join(rest)

    def matches(self) -> list["Location"]:
        """Return what a glob stands for, in natural order. Any other path stands for itself."""
        folder, rest = self.split()
        if not has_magic(rest) or not folder.is_folder():
            return [self]
        # A name after the pattern stays out of the search, so that a file without it is an error.
        pattern, inner = re.split(r"/(?!.*[*?\[])", rest + "/", maxsplit=1)
        escaped = re.sub(r"([*?\[])", r"[\1]", folder.path)
        found = [posixpath.relpath(p, folder.path) for p in self.fs.glob(f"{escaped}/{pattern}")]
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


def natural_order(name: str) -> list[Any]:
    """Return a sort key that puts part2 before part10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))]

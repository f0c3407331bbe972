"""A text file as UTF-8, however it is compressed and encoded."""

import codecs
import io
import zipfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import IO

from fsspec.compression import compr

from eigenstream.errors import InputError, listing, require
from eigenstream.io.location import Location

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd", ".zip": "zip"}
_CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class TextFile:
    """Offsets count the bytes of the text as UTF-8, without any byte-order mark."""

    location: Location
    encoding: str = "utf-8"

    @property
    def name(self) -> str:
        return self.location.name

    @property
    def seekable(self) -> bool:
        """Whether the text is stored as it is, so that any part of it can be read alone."""
        return self.location.suffix not in COMPRESSIONS and self._codec == "utf-8-sig"

    def chunks(self, size: int) -> Generator[bytes]:
        """Yield the text in chunks of about `size` bytes."""
        line = 1
        with unpacked(self.location) as file:
            try:
                for text in codecs.iterdecode(iter(partial(file.read, size), b""), self._codec):
                    yield (chunk := text.encode())
                    line += chunk.count(b"\n")
            except UnicodeError as error:
                if isinstance(error, UnicodeDecodeError):
                    line += error.object.count(b"\n", 0, error.start)
                raise InputError(
                    f"{self.name}: line {line:,} is not {self.encoding.upper()} text. Name its "
                    'encoding with encoding= (--encoding), such as "cp1252" or "utf-16", or save '
                    'it as "CSV UTF-8".'
                ) from None

    def between(self, offsets: Sequence[int], length: int) -> Generator[bytes]:
        """Yield the text from each offset up to the next. The whole has `length` bytes."""
        # A small file is fetched whole, which a web server that gives no ranges can do too.
        if self.seekable and (self.location.is_local or length > _CHUNK_BYTES):
            with unpacked(self.location) as file:
                # Counted from the end, since a byte-order mark may come before the text.
                file.seek(max(file.seek(0, io.SEEK_END) - length, 0) + offsets[0])
                yield from (file.read(stop - start) for start, stop in pairwise(offsets))
            return
        with closing(self.chunks(_CHUNK_BYTES)) as chunks:
            held, at = bytearray(), 0
            for start, stop in pairwise(offsets):
                while at + len(held) < stop and (more := next(chunks, None)) is not None:
                    held += more
                yield bytes(held[start - at : stop - at])
                del held[: stop - at]
                at = stop

    @property
    def _codec(self) -> str:
        return "utf-8-sig" if self.encoding == "utf-8" else self.encoding


@contextmanager
def unpacked(location: Location) -> Iterator[IO[bytes]]:
    """Yield a file's bytes, and turn whatever its decompressor raises into an `InputError`."""
    try:
        with ExitStack() as stack:
            file = stack.enter_context(location.open())
            if compression := COMPRESSIONS.get(location.suffix):
                file = stack.enter_context(_decompressed(file, compression))
            yield file
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"{location.name} cannot be read ({error}). Copy or write the file again."
        ) from error


def _decompressed(file: IO[bytes], compression: str) -> IO[bytes]:
    if compression == "zstd":
        # fsspec would need one more library for it.
        return require("pyarrow", "tables").CompressedInputStream(file, "zstd")
    member = {"filename": _only_member(file)} if compression == "zip" else {}
    return compr[compression](file, mode="rb", **member)


def _only_member(file: IO[bytes]) -> str:
    """Return the one file in an archive. fsspec alone would take the first of several."""
    listed = zipfile.ZipFile(file).namelist()
    names = [name for name in listed if not name.startswith("__MACOSX/") and name[-1] != "/"]
    if len(names) != 1:
        raise ValueError(f"it holds {listing(names) or 'nothing'}, and not one file")
    return names[0]

"""NumPy's .npz files: named dense arrays, or one matrix from `scipy.sparse.save_npz`."""

import math
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

import numpy as np
import scipy

from eigenstream.blocks import Array, Rows
from eigenstream.data.info import Info
from eigenstream.data.readers.checksum import Checksum
from eigenstream.data.readers.raw import RawSource
from eigenstream.data.readers.stored_sparse import StoredCsc, StoredCsr
from eigenstream.data.reading import block_ranges, reading
from eigenstream.data.request import Request, no_such, only_array
from eigenstream.data.source import Box, Source
from eigenstream.data.sparse import CsrSource, SparseSource
from eigenstream.data.stamp import Stamp
from eigenstream.errors import InputError
from eigenstream.formats.damage import refusing_damage
from eigenstream.formats.npy import read_header, require_rows
from eigenstream.io.location import Location

_SKIP_BYTES = 2**16
_INFLATING_BYTES = 3 * 2**19
_DAMAGE = (zipfile.BadZipFile, zlib.error, ValueError, EOFError)
_TO_CSR = "Or convert it, with scipy.sparse.save_npz(path, matrix.tocsr())."


@dataclass(frozen=True)
class Member:
    """One array of the archive."""

    location: Location
    key: str
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype
    header_bytes: int
    offset: int | None
    """Where its values start in the file, unless they are compressed."""
    crc: int
    stored_bytes: int

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        with (
            self.location.open() as file,
            zipfile.ZipFile(file) as archive,
            archive.open(f"{self.key}.npy") as stream,
        ):
            yield stream


class NpzSource(Source):
    """A dense array. A compressed one is a single stream, which one task inflates as it goes."""

    def __init__(self, member: Member) -> None:
        self.member, self.stamp = member, Stamp.of(member.location)
        name = (member.location / member.key).name
        require_rows(name, member.shape, member.dtype)
        self.info = Info(name, member.shape[0], member.shape[1:], member.dtype)
        self._raw = None
        if member.offset is not None:
            place, start = (member.location, member.offset), member.offset - member.header_bytes
            checksum = Checksum(start, start + member.stored_bytes, member.crc)
            self._raw = RawSource(
                *place, member.shape, member.dtype, member.fortran, name, checksum
            )
            self.info = self._raw.info
            return
        self._describe(chunk_rows=max(self.n_rows, 1), sequential=True)
        if member.fortran:
            self._conversion = "Or save it again, with np.save or np.savez uncompressed."

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        if self._raw is not None:
            yield from self._raw.read(start, stop, block_rows)
            return
        with reading(self.name, start, stop), self.member.opened() as stream:
            if self.member.fortran:
                array = np.lib.format.read_array(stream)
                for low, high in block_ranges(start, stop, block_rows):
                    yield array[low:high].reshape(high - low, self.width)
                return
            # `seek` would inflate 16 MB at a time.
            skipped = self.member.header_bytes + start * self.info.row_bytes
            for low, high in block_ranges(0, skipped, _SKIP_BYTES):
                stream.read(high - low)
            for low, high in block_ranges(start, stop, block_rows):
                with reading(self.name, low, high):
                    stored = stream.read((high - low) * self.info.row_bytes)
                    block = np.frombuffer(stored, self.dtype).reshape(high - low, self.width)
                yield block

    def read_bytes(self, block_rows: int) -> int:
        if self._raw is not None:
            return self._raw.read_bytes(block_rows)
        held = self.member.size if self.member.fortran else 0
        return held + 5 * min(block_rows, self.n_rows) * self.info.row_bytes + _INFLATING_BYTES

    def box(self, box: Box) -> Array:
        return super().box(box) if self._raw is None else self._raw.box(box)

    def sibling(self, name: str) -> Source:
        return _dense(self.member.location, _members(self.member.location), name)


class _Loaded(CsrSource):
    """A matrix in a layout that only SciPy reads, whole: COO, BSR or DIA."""

    def __init__(self, members: dict[str, Member], shape: tuple[int, int]) -> None:
        values = members["data"]
        self._location = values.location
        self._stored = sum(member.size for member in members.values())
        self.stamp = Stamp.of(self._location)
        self._describe_matrix(self._location.name, shape, values.dtype, math.prod(values.shape))
        self._describe(chunk_rows=max(shape[0], 1), sequential=True)
        self._conversion = _TO_CSR

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        with reading(self.name, 0, self.n_rows), self._location.open() as file:
            matrix = scipy.sparse.load_npz(file)
            if matrix.format == "bsr":
                matrix.check_format()
            rows = SparseSource(matrix, self.name)
        yield from rows.read(start, stop, block_rows)

    def read_bytes(self, block_rows: int) -> int:
        copies = 2 * self.entries * (self.dtype.itemsize + 8) + 16 * self.n_rows
        return self._stored + copies + self._block_bytes(block_rows)


def claims(location: Location, head: bytes | None) -> bool:
    # A zip archive starts with the name of its first member.
    if head is None or not head.startswith(b"PK\x03\x04"):
        return False
    return head[30 : 30 + int.from_bytes(head[26:28], "little")].endswith(b".npy")


def open_file(location: Location, inner: str, request: Request) -> Source:
    """Return the archive's sparse matrix, or its array `inner`, or its only matrix."""
    members = _members(location)
    if not inner and {"format", "shape", "data"} <= set(members):
        return _sparse(location, members)
    shapes = {key: member.shape for key, member in members.items()}
    return _dense(location, members, inner or only_array(location.name, shapes, request))


def _dense(location: Location, members: dict[str, Member], key: str) -> Source:
    if key not in members:
        raise no_such(location.name, key, list(members))
    return NpzSource(members[key])


def _sparse(location: Location, members: dict[str, Member]) -> Source:
    with (
        refusing_damage(location.name, *_DAMAGE),
        location.open() as file,
        np.load(file) as archive,
    ):
        layout, shape = archive["format"].astype(str).item(), tuple(archive["shape"].tolist())
    if len(shape) != 2:
        raise InputError(
            f"{location.name} is sparse with the shape {shape}. Reshape it to two axes."
        )
    if layout not in ("csr", "csc"):
        return _Loaded(members, shape)
    parts = [_dense(location, members, key) for key in ("data", "indices", "indptr")]
    if layout == "csr":
        return StoredCsr(location.name, shape, *parts)
    return StoredCsc(location.name, shape, *parts, conversion=_TO_CSR)


def _members(location: Location) -> dict[str, Member]:
    members = {}
    with (
        refusing_damage(location.name, *_DAMAGE),
        location.open() as file,
        zipfile.ZipFile(file) as archive,
    ):
        for entry in (item for item in archive.infolist() if item.filename.endswith(".npy")):
            with archive.open(entry) as stream:
                (shape, fortran, dtype), skipped = read_header(stream), stream.tell()
            offset = None
            if entry.compress_type == zipfile.ZIP_STORED:
                # The lengths of the name and the extra field end the member's own 30-byte header.
                file.seek(entry.header_offset + 26)
                name_and_extra = sum(struct.unpack("<HH", file.read(4)))
                offset = entry.header_offset + 30 + name_and_extra + skipped
            key = entry.filename.removesuffix(".npy")
            members[key] = Member(
                location, key, shape, fortran, dtype, skipped, offset, entry.CRC, entry.file_size
            )
            if not dtype.hasobject and skipped + members[key].size > entry.file_size:
                raise ValueError(f"{key} is cut short")
    return members

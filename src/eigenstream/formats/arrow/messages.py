"""What an Arrow file says of its record batches, which pyarrow tells only by decoding them.

The footer and each message's header are FlatBuffers, laid out in Arrow's File.fbs and Message.fbs.
"""

import struct
from collections.abc import Iterator
from typing import IO, NamedTuple

_RECORD_BATCH = 3
_CONTINUATION = b"\xff\xff\xff\xff"


class BatchHeader(NamedTuple):
    rows: int
    compressed: bool
    nodes: bytes
    """The length and the count of nulls of each array, children after their parent."""

    def values_in(self, node: int) -> int:
        """Return how many values of an array are not null."""
        length, nulls = struct.unpack_from("<qq", self.nodes, 16 * node)
        return length - nulls

    def length_of(self, node: int) -> int:
        return struct.unpack_from("<q", self.nodes, 16 * node)[0]


class _Table(NamedTuple):
    """A FlatBuffers table, whose fields are known by number."""

    data: bytes
    at: int

    @classmethod
    def root(cls, data: bytes) -> "_Table":
        return cls(data, struct.unpack_from("<I", data)[0])

    def place(self, field: int) -> int:
        """Return where a field is, or 0 if it is left out."""
        index = self.at - self._read("<i", self.at)
        entry = 4 + 2 * field
        offset = self._read("<H", index + entry) if entry < self._read("<H", index) else 0
        return offset and self.at + offset

    def number(self, field: int, code: str) -> int:
        at = self.place(field)
        return at and self._read(code, at)

    def table(self, field: int) -> "_Table":
        return _Table(self.data, self.place(field) + self.number(field, "<I"))

    def structs(self, field: int, size: int) -> bytes:
        at = self.table(field).at
        return self.data[at + 4 : at + 4 + size * self._read("<I", at)] if at else b""

    def _read(self, code: str, at: int) -> int:
        return struct.unpack_from(code, self.data, at)[0]


def batch_headers(file: IO[bytes], is_stream: bool) -> Iterator[BatchHeader]:
    """Yield the header of each record batch. Damage raises OSError or struct.error."""
    size = file.seek(0, 2)
    for message in _in_sequence(file, size) if is_stream else _in_footer(file, size):
        if message.number(1, "<B") == _RECORD_BATCH:
            batch = message.table(2)
            yield BatchHeader(batch.number(0, "<Q"), bool(batch.place(3)), batch.structs(1, 16))


def _in_footer(file: IO[bytes], size: int) -> Iterator[_Table]:
    file.seek(size - 10)
    (length,) = struct.unpack("<I", file.read(4))
    file.seek(size - 10 - length)
    for offset, *_ in struct.iter_unpack("<3q", _Table.root(file.read(length)).structs(3, 24)):
        file.seek(offset)
        yield _Table.root(_next_header(file, size))


def _in_sequence(file: IO[bytes], size: int) -> Iterator[_Table]:
    file.seek(0)
    while file.tell() < size and (header := _next_header(file, size)):
        message = _Table.root(header)
        file.seek(_within(file, message.number(3, "<Q"), size), 1)
        yield message


def _next_header(file: IO[bytes], size: int) -> bytes:
    prefix = file.read(4)
    (length,) = struct.unpack("<I", file.read(4) if prefix == _CONTINUATION else prefix)
    return file.read(_within(file, length, size))


def _within(file: IO[bytes], length: int, size: int) -> int:
    if file.tell() + length > size:
        raise OSError("a message goes past its end")
    return length

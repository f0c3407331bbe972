"""One Arrow IPC file or stream.

A local file is mapped into memory, and its pages are given back as they are read. If it is not
compressed, any rows can then be read alone, however large its record batches are.

pyarrow tells the size of a batch only by decoding it. So that is read from the footer and each
message's header, which are FlatBuffers, laid out in Arrow's File.fbs and Message.fbs.
"""

import mmap
import struct
import uuid
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, islice
from typing import IO, Any, NamedTuple

from eigenstream.data.readers.arrow import BatchSource, first_length, pa
from eigenstream.data.readers.forwards import Chunk, Forwards
from eigenstream.data.reading import reading
from eigenstream.data.stamp import Stamp
from eigenstream.errors import InputError, require
from eigenstream.formats.damage import refusing_damage
from eigenstream.io.location import Location

_SCHEMA, _RECORD_BATCH = 1, 3
_CONTINUATION = b"\xff\xff\xff\xff"
_RELEASE_BYTES = 2**23
_FEW_NUMBERS = 2**18
_STREAM_END = b"\xff\xff\xff\xff\0\0\0\0"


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


def batch_headers(file: IO[bytes], name: str, is_stream: bool) -> Iterator[BatchHeader]:
    """Yield the header of each record batch. Damage raises OSError or struct.error."""
    size = file.seek(0, 2)
    for i, message in enumerate(_in_sequence(file, size) if is_stream else _in_footer(file, size)):
        kind = message.number(1, "<B")
        if i and kind == _SCHEMA:
            # pyarrow would stop at the end of the first, without a word.
            raise InputError(
                f"{name} holds several Arrow streams, one after another. Write each to a file of "
                "its own, or all the batches with one writer."
            )
        if kind == _RECORD_BATCH:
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
    """Yield every message, those after an end mark too."""
    file.seek(0)
    while file.tell() < size:
        if header := _next_header(file, size):
            message = _Table.root(header)
            file.seek(_within(file, message.number(3, "<Q"), size), 1)
            yield message
        elif file.read(4) == _CONTINUATION:
            file.seek(-4, 1)
        else:
            return


def _next_header(file: IO[bytes], size: int) -> bytes:
    prefix = file.read(4)
    (length,) = struct.unpack("<I", file.read(4) if prefix == _CONTINUATION else prefix)
    return file.read(_within(file, length, size))


def _within(file: IO[bytes], length: int, size: int) -> int:
    if file.tell() + length > size:
        raise OSError("a message goes past its end")
    return length


class _Opened(NamedTuple):
    reader: Any
    release: Callable[[], None]
    """Gives back the pages that were read."""


class IpcSource(BatchSource):
    def __init__(self, location: Location) -> None:
        self.location, self.stamp, self._token = location, Stamp.of(location), uuid.uuid4().hex
        with location.open(ahead=False) as file:
            head, self._size = file.read(6), file.seek(0, 2)
            self._is_version_1, self._is_stream = head.startswith(b"FEA1"), head != b"ARROW1"
            file.seek(max(self._size - len(_STREAM_END), 0))
            self.has_end_mark = head.startswith((b"ARROW1", b"FEA1")) or file.read() == _STREAM_END
            """Arrow does not require one, and a stream whose writer is still open has none."""
            with (
                refusing_damage(location.name, pa.ArrowException, OSError, struct.error),
                self._open(()) as opened,
            ):
                fields = opened.reader.schema
                headers = (
                    (BatchHeader(len(batch), False, b"") for batch in opened.reader)
                    if self._is_version_1
                    else batch_headers(file, location.name, self._is_stream)
                )
                lengths, self._first = [], BatchHeader(0, False, b"")
                for header in headers:
                    lengths.append(header.rows)
                    self._first = self._first if self._first.rows else header
        self._types = fields.types
        self._in_place = location.is_local and not self._first.compressed
        self._edges = list(accumulate(lengths, initial=0))
        self._batch_rows, self._lengths = max([*lengths, 1]), dict[int, int]()
        # A stream that is not read in place can only be read from its start.
        together = max(self._edges[-1], 1) if self._is_stream else self._batch_rows
        chunk_rows = 1 if self._in_place else together
        self._describe_fields(
            fields,
            location.name,
            self._edges[-1],
            chunk_rows=chunk_rows,
            sequential=not self._in_place,
        )

    def batches(self, start: int, stop: int, block_rows: int) -> Iterator[Any]:
        chunks = partial(self._read_chunks, self.chosen, start)
        more, unreleased = not self._in_place and self.boundary(stop) > stop, 0
        with Forwards((self._token, self.chosen), chunks, more) as forwards:
            while start < stop:
                with reading(self.name, start, min(start + block_rows, stop)):
                    first, last, (batch, release) = forwards.chunk_with(start)
                    block = batch.slice(start - first, min(block_rows, stop - start, last - start))
                    # Arrow trusts the offsets in a file, and damaged ones would point outside it.
                    block.validate(full=True)
                yield block
                start += block.num_rows
                unreleased += block.nbytes
                if unreleased >= _RELEASE_BYTES:
                    release()
                    unreleased = 0

    def read_bytes(self, block_rows: int) -> int:
        own = 3 * block_rows * self.info.row_bytes + 2 * _RELEASE_BYTES
        if self._in_place:
            return own
        # A record batch is held whole, as stored and as decoded, and so is the one before it.
        stored = self._size * self._batch_rows // max(self.n_rows, 1)
        held = 2 if len(self._edges) > 2 else 1
        return own + stored + held * self._batch_rows * self.info.row_bytes

    def boundary(self, row: int) -> int:
        if self._in_place or self._is_stream:
            return super().boundary(row)
        return self._edges[bisect_left(self._edges, min(row, self.n_rows))]

    def list_length(self, column: int) -> int:
        if self._first.compressed and not pa.types.is_struct(self._types[column]):
            # To decode a large batch would take the memory that the plan may yet refuse.
            node = sum(map(_count_arrays, self._types[:column]))
            count, numbers = self._first.values_in(node), self._first.length_of(node + 1)
            if count and numbers > _FEW_NUMBERS and not numbers % count:
                return first_length(self._types[column], ()) or numbers // count
        if column not in self._lengths:
            batches = (chunk.content[0] for chunk in self._read_chunks((column,), 0))
            lists = (b.column(0).slice(at, 1024) for b in batches for at in range(0, len(b), 1024))
            with reading(self.schema.table, 0, self.n_rows):
                self._lengths[column] = first_length(self._types[column], lists)
        return self._lengths[column]

    def warnings(self) -> list[str]:
        cut = (
            f"{self.location.name} lacks the mark that ends an Arrow stream, and may be cut short. "
            "Close its writer, or copy it again."
        )
        return super().warnings() + ([] if self.has_end_mark else [cut])

    def _read_chunks(self, columns: tuple[int, ...], row: int) -> Generator[Chunk]:
        # Arrow copies the columns that it is asked for, and copies nothing if asked for all.
        stored = [] if self._in_place else sorted(columns)
        first = bisect_right(self._edges, row) - 1
        order = [bisect_left(stored, j) for j in columns] if stored else list(columns)
        with self._open(stored) as opened:
            for i, batch in enumerate(self._record_batches(opened.reader, first), first):
                if i == first:
                    opened.release()
                content = batch.select(order), opened.release
                yield Chunk(self._edges[i], self._edges[i + 1], content)

    def _record_batches(self, reader: Any, first: int) -> Iterator[Any]:
        if self._is_stream:
            return islice(reader, first, None)
        return map(reader.get_batch, range(first, reader.num_record_batches))

    @contextmanager
    def _open(self, columns: Any) -> Iterator[_Opened]:
        """Yield a reader of some columns, or of all if none are given."""
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=list(columns) or None)
        open_reader = partial(
            pa.ipc.open_stream if self._is_stream else pa.ipc.open_file, options=options
        )
        if self._is_version_1:
            open_reader = partial(_open_version_1, columns=list(columns) or None)
        with self.location.open() as file:
            if not self.location.is_local:
                yield _Opened(open_reader(file), lambda: None)
                return
            # Blocks refer to the mapping, which therefore closes only when the last has gone.
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        yield _Opened(open_reader(pa.py_buffer(mapping)), partial(_release, mapping))


def _release(mapping: mmap.mmap) -> None:
    if hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)


def _open_version_1(file: Any, columns: list[int] | None) -> Any:
    """Return Feather's first version as a stream of one batch, which is never compressed."""
    file = pa.BufferReader(file) if isinstance(file, pa.Buffer) else file
    return require("pyarrow.feather", "tables").read_table(file, columns).to_reader()


def _count_arrays(kind: Any) -> int:
    """Return how many arrays of a record batch store a column of this type."""
    kind = getattr(kind, "storage_type", kind)
    return 1 + sum(_count_arrays(kind.field(i).type) for i in range(kind.num_fields))

"""The CRC-32 of a range of a file, verified by reads that cover it between them, in any order."""

import io
import threading
from bisect import bisect_right
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, Any

import deflate

_POLYNOMIAL = 0xEDB88320
_READ_BYTES = 2**20
# Reads that are more scattered than this are not followed, to keep the memory bounded.
_MOST_RUNS = 2**17


@dataclass
class _Run:
    start: int
    stop: int
    crc: int


class Checksum:
    """The bytes from `start` up to `stop`, whose CRC-32 should be `crc`.

    Threads share one, so no byte is read twice. A copy in another process sees only its own reads.
    There, the one that reaches the last byte reads whatever that copy has not seen.
    """

    def __init__(self, start: int, stop: int, crc: int, is_copy: bool = False) -> None:
        self._start, self._stop, self._crc, self._is_copy = start, stop, crc, is_copy
        self._runs: list[_Run] = []
        self._seen, self._lock = 0, threading.Lock()
        self._matches: bool | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Checksum, (self._start, self._stop, self._crc, True)

    def watching(self, file: IO[bytes], first: int) -> IO[bytes]:
        """Return the file, with its reads counted. Its reader starts at the byte `first`."""
        if not self._runs:
            self._read(file, self._start, first)
        return _Watched(file, self)  # type: ignore[return-value]

    def note(self, file: IO[bytes], offset: int, data: memoryview) -> None:
        """Count some bytes that were read, and raise a `ValueError` once the whole is wrong."""
        self._add(offset, data)
        if self._is_copy and self._matches is None and offset + len(data) == self._stop:
            self._read(file, self._start, self._runs[-1].start)
        if self._matches is False:
            raise ValueError("the array fails its CRC-32, so some byte of it is damaged")

    def _read(self, file: IO[bytes], start: int, stop: int) -> None:
        back = file.tell()
        file.seek(start)
        while start < stop and (data := file.read(min(stop - start, _READ_BYTES))):
            self._add(start, memoryview(data))
            start += len(data)
        file.seek(back)

    def _add(self, offset: int, data: memoryview) -> None:
        with self._lock:
            runs, at, stop = self._runs, offset, min(offset + len(data), self._stop)
            if self._matches is not None or len(runs) > _MOST_RUNS:
                return
            while at < stop:
                i = bisect_right(runs, at, key=lambda run: run.start)
                if not i or runs[i - 1].stop < at:
                    runs.insert(i, _Run(at, at, 0))
                    i += 1
                run, end = runs[i - 1], min(stop, runs[i].start) if i < len(runs) else stop
                if run.stop < end:
                    run.crc = deflate.crc32(data[run.stop - offset : end - offset], run.crc)
                    self._seen, run.stop = self._seen + end - run.stop, end
                at = end
            if self._seen == self._stop - self._start:
                total = 0
                for run in runs:
                    total = _times(total, _power(8 * (run.stop - run.start))) ^ run.crc
                self._matches = total == self._crc


class _Watched(io.RawIOBase):
    def __init__(self, file: IO[bytes], checksum: Checksum) -> None:
        self._file, self._checksum = file, checksum

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        offset, count = self._file.tell(), self._file.readinto(buffer)  # type: ignore[attr-defined]
        self._checksum.note(self._file, offset, memoryview(buffer)[:count])
        return int(count)


# The CRC of A then B is crc(A)·x^(8·len(B)) + crc(B), in polynomials over GF(2). As CRC-32 writes
# them, the highest bit is the constant term.
def _times(a: int, b: int) -> int:
    product = 0
    for bit in range(31, -1, -1):
        product ^= b * (a >> bit & 1)
        b = b >> 1 ^ _POLYNOMIAL * (b & 1)
    return product


@lru_cache(maxsize=1024)
def _power(n: int) -> int:
    """Return x to the power n."""
    if n < 32:
        return 1 << 31 - n
    return _times(_power(n // 2), _power(n - n // 2))

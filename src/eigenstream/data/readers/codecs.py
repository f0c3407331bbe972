"""The common chunk codecs, decoding into the caller's buffer with the GIL released.

Each checks that the chunk is exactly as long as it should be. The libraries do not: a short
chunk would leave the previous chunk's values in the buffer.
"""

from collections.abc import Callable
from typing import Any

import deflate
import numcodecs
import numpy as np

from eigenstream.blocks import Array

Decoder = Callable[[Any, Array], None]
"""Fills an array of bytes from the stored bytes of a chunk."""


def plain(stored: Any, out: Array) -> None:
    if len(stored) != len(out):
        raise ValueError(f"a chunk holds {len(stored):,} bytes and should hold {len(out):,}")
    out[:] = np.frombuffer(stored, np.uint8)


def zstd(stored: Any, out: Array) -> None:
    if _zstd_size(bytes(stored[:18])) == len(out):
        numcodecs.Zstd().decode(stored, out)
    else:
        plain(numcodecs.Zstd().decode(stored), out)


def _zstd_size(header: bytes) -> int:
    """Return the content size that a Zstandard frame declares (RFC 8878), or 0 for none."""
    if len(header) < 6:
        raise ValueError("a chunk is cut short")
    flag, one_segment = header[4] >> 6, header[4] >> 5 & 1
    at = 6 - one_segment + (0, 1, 2, 4)[header[4] & 3]
    field = header[at : at + (one_segment, 2, 4, 8)[flag]]
    return int.from_bytes(field, "little") + (256 if flag == 1 else 0)


def blosc(stored: Any, out: Array) -> None:
    # Blosc trusts its header, and would decode past the end of a truncated chunk.
    sizes = tuple(np.frombuffer(stored[:16], "<u4")[1::2]) if len(stored) >= 16 else None
    if sizes != (len(out), len(stored)):
        raise ValueError("a Blosc chunk is cut short, or is not of this array")
    numcodecs.blosc.decompress(stored, out)


def gzip(stored: Any, out: Array) -> None:
    plain(deflate.gzip_decompress(stored, len(out)), out)


def zlib(stored: Any, out: Array) -> None:
    plain(deflate.zlib_decompress(stored, len(out)), out)


def unshuffle(stored: Any, out: Array, itemsize: int) -> None:
    """Undo HDF5's shuffle filter, which stores the first byte of every item, then the second."""
    items = out.reshape(-1, itemsize)
    for i, plane in enumerate(np.frombuffer(stored, np.uint8).reshape(itemsize, len(items))):
        items[:, i] = plane


BY_NAME: dict[str, Decoder] = {"zstd": zstd, "blosc": blosc, "gzip": gzip, "zlib": zlib}

"""Boxes of a TIFF image, from only those strips or tiles that they touch.

tifffile's own way to read a part is a Zarr store, which pays for a task at every strip.
"""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import product
from typing import IO, Any

import numpy as np

from eigenstream.blocks import Array
from eigenstream.data.readers.raw import read_box, read_into
from eigenstream.data.source import Box
from eigenstream.errors import InputError, require
from eigenstream.io.location import Location


@dataclass(frozen=True)
class Page:
    """Where the strips or tiles of one page lie."""

    location: Location
    offsets: Array
    sizes: Array
    jpeg_tables: bytes | None = None


class Pages:
    """The pages of one image. Each has five axes: planes, depth, rows, columns and bands."""

    def __init__(self, location: Location, series: Any) -> None:
        first = series.keyframe
        self._location, self._first = location, first.index
        self._is_raw = bool(first.is_final)
        self.dtype = np.dtype(first.dtype).newbyteorder(
            series.parent.byteorder if self._is_raw else "="
        )
        self.page_shape: tuple[int, ...] = first.shaped
        _, _, _, width, bands = first.shaped
        if self._is_raw:
            self.chunks = (1, 1, 1, width, bands)
        elif first.is_tiled:
            self.chunks = (1, first.tiledepth, first.tilelength, first.tilewidth, bands)
        else:
            self.chunks = (1, 1, first.rowsperstrip, width, bands)
        if self._is_raw and series.dataoffset is not None:
            # A large ImageJ stack describes only its first page.
            starts = range(series.dataoffset, series.dataoffset + series.nbytes, first.nbytes)
            self.pages = [Page(location, np.array([at]), np.array([first.nbytes])) for at in starts]
        else:
            self.pages = [_page(location, page) for page in series]

    @contextmanager
    def reader(self) -> Iterator[Callable[[int, Box, Array], None]]:
        """Give a function that fills an array with a box of the page of some number."""
        with ExitStack() as stack:
            own, decode = stack.enter_context(self._location.open()), None
            if not self._is_raw:
                tiff = stack.enter_context(require("tifffile", "tiff").TiffFile(own, name="image"))
                decode = tiff.pages[self._first].decode

            def read(number: int, box: Box, out: Array) -> None:
                page = self.pages[number]
                here = page.location.path == self._location.path
                with nullcontext(own) if here else page.location.open() as file:
                    if decode is None:
                        out[...] = self._raw(file, page, box)
                    else:
                        self._decode(file, page, decode, box, out)

            yield read

    def _raw(self, file: IO[bytes], page: Page, box: Box) -> Array:
        strides = [math.prod(self.page_shape[i + 1 :]) * self.dtype.itemsize for i in range(5)]
        return read_box(file, int(page.offsets[0]), strides, self.dtype, box)

    def _decode(self, file: IO[bytes], page: Page, decode: Any, box: Box, out: Array) -> None:
        counts = [
            -(-length // step) for length, step in zip(self.page_shape, self.chunks, strict=True)
        ]
        touched = [
            range(part.start // step, -(-part.stop // step))
            for part, step in zip(box, self.chunks, strict=True)
        ]
        for place in product(*touched):
            index, inside, within = 0, [], []
            for at, count, step, part in zip(place, counts, self.chunks, box, strict=True):
                index, corner = index * count + at, at * step
                low, high = max(part.start, corner), min(part.stop, corner + step)
                inside.append(slice(low - corner, high - corner))
                within.append(slice(low - part.start, high - part.start))
            if not (page.offsets[index] and page.sizes[index]):
                out[tuple(within)] = 0
                continue
            stored = np.empty(page.sizes[index], np.uint8)
            read_into(file, int(page.offsets[index]), stored)
            values = decode(stored.tobytes(), index, jpegtables=page.jpeg_tables)[0]
            out[tuple(within)] = values[None][tuple(inside)]


def _page(location: Location, page: Any) -> Page:
    if page is None:
        raise InputError(
            f"{location.name} lacks some of the planes that it lists. If they are in other files, "
            "put those in the same local folder. Otherwise copy or write it again."
        )
    if location.is_local and page.parent.filehandle.path != os.path.realpath(location.path):
        location = Location.of(page.parent.filehandle.path)
    return Page(
        location, np.array(page.dataoffsets), np.array(page.databytecounts), page.jpegtables
    )

"""TIFF images at their full resolution.

tifffile finds the images of a file, and reads OME-TIFF, ImageJ's stacks and plain ones. GDAL reads
those that have a place on a map, its own tags, transparency or a mask.
"""

import logging
import math
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from typing import Any
from xml.etree import ElementTree

import numpy as np

from eigenstream.blocks import Array
from eigenstream.data.labelled.variable import Reader
from eigenstream.data.reading import lengths
from eigenstream.data.request import Request, no_such
from eigenstream.data.source import Box, Source
from eigenstream.data.stamp import Stamp
from eigenstream.errors import InputError, require
from eigenstream.formats.damage import damaged
from eigenstream.formats.gdal.files import TIFF_MAGIC, RasterFile, sidecars_of
from eigenstream.formats.gdal.raster import Image, Raster, open_image, open_raster
from eigenstream.formats.tiff.pages import Pages
from eigenstream.io.location import Location

# Pixel scale, tie points, transformation, geographic keys, metadata, nodata and RPC.
_GDAL_TAGS = (33550, 33922, 34264, 34735, 42112, 42113, 50844)
_ALPHAS = {1, 2}
# LERC keeps a mask of its own in each tile.
_LERC = 34887
_NAMES = {"S": "band", "I": "page", "Q": "page"}


def claims(location: Location, head: bytes | None) -> bool:
    return head is not None and head.startswith(TIFF_MAGIC)


def open_file(location: Location, inner: str, request: Request) -> Source:
    """Return the only image of a file, or the one that `inner` gives by name or by number."""
    with ExitStack() as stack:
        tiff = stack.enter_context(_opened(location))
        shapes = {series.shape for series in tiff.series}
        appended = tiff.is_shaped and len(tiff.series) > 1 and len(shapes) == 1 and not inner
        if appended and not any(
            len(it) > 1 or it.name or it.keyframe.is_mask for it in tiff.series
        ):
            # Frames that were appended one by one each count as an image, and are one stack.
            tiff = stack.enter_context(_opened(location, is_shaped=False))
        images = [series for series in tiff.series if not series.keyframe.is_mask]
        number = _number(location, images, inner)
        series, image = images[number], TiffVariable(location, tiff, images[number], number, inner)
        microscopy = tiff.is_ome or tiff.is_imagej or series.keyframe.imagedepth > 1
        sidecars = () if microscopy else sidecars_of(location)
        masked = len(images) < len(tiff.series)
        if microscopy or not (sidecars or masked or _needs_gdal(series.keyframe)):
            return open_image(image, request)
        pages = [page.index for page in series]
    file = RasterFile(location, "GTiff", sidecars)
    return open_raster(Raster(file, image.name, request.nodata, pages, image.stacked), request)


def _needs_gdal(page: Any) -> bool:
    tagged = any(code in page.tags for code in _GDAL_TAGS)
    return tagged or page.compression == _LERC or not _ALPHAS.isdisjoint(page.extrasamples)


class TiffVariable(Image):
    """One image, as tifffile reads it."""

    def __init__(self, location: Location, tiff: Any, series: Any, number: int, inner: str) -> None:
        self.name, self.attrs = (location / inner).name, {}
        self._pages = pages = Pages(location, series)
        self._in_page = [
            axis for axis, length in enumerate(pages.page_shape) if length > 1 or axis in (2, 3)
        ]
        in_page = tuple(pages.page_shape[axis] for axis in self._in_page)
        self.shape, axes = series.shape, series.axes
        if self.shape[-len(in_page) :] != in_page:
            # The file asks for a shape that cuts across its pages.
            self.shape, axes = in_page, "".join("SZYXS"[axis] for axis in self._in_page)
            if len(pages.pages) > 1:
                self.shape, axes = (len(pages.pages), *in_page), f"Q{axes}"
        self._stacked = self.shape[: -len(in_page)]
        self.dims, self.dtype, self.local = _dims(axes), pages.dtype, location.in_process
        self.chunks = (1,) * len(self._stacked) + tuple(pages.chunks[i] for i in self._in_page)
        files = {page.location.path: page.location for page in pages.pages}
        self.stamp = Stamp.of(*({location.path: location} | files).values())
        self._require_whole()
        self.stacked = dict(zip(self.dims, self._stacked, strict=False))
        """The axes along which the pages lie."""
        names = _channel_names(tiff.ome_metadata, number) if tiff.is_ome else np.empty(0)
        self.axis_values = {"c": names} if len(names) == self.sizes.get("c") else {}

    @contextmanager
    def reader(self) -> Iterator[Reader]:
        def read(box: Box) -> Array:
            across, in_page = box[: len(self._stacked)], [slice(0, 1)] * 5
            for axis, part in zip(self._in_page, box[len(across) :], strict=True):
                in_page[axis] = part
            out = np.empty((math.prod(lengths(across)), *lengths(tuple(in_page))), self.dtype)
            for i, place in enumerate(product(*(range(it.start, it.stop) for it in across))):
                page = int(np.ravel_multi_index(place, self._stacked)) if place else 0
                read_page(page, tuple(in_page), out[i])
            return out.reshape(lengths(box))

        with self._pages.reader() as read_page:
            yield read

    def _require_whole(self) -> None:
        sizes: dict[str, int] = {}
        for page in self._pages.pages:
            if (path := page.location.path) not in sizes:
                with page.location.open(ahead=False) as file:
                    sizes[path] = file.seek(0, 2)
            if (page.offsets + page.sizes).max(initial=0) > sizes[path]:
                raise InputError(f"{page.location.name} is cut short. Copy or write it again.")
        if len(self._pages.pages) != math.prod(self._stacked):
            raise InputError(f"{self.name} lacks some of its pages. Copy or write it again.")


@contextmanager
def _opened(location: Location, **flags: bool) -> Iterator[Any]:
    """Open a file. tifffile only logs damage, and goes on with the pages that it has."""
    tifffile, thread, faults = require("tifffile", "tiff"), threading.get_ident(), []

    def note(record: logging.LogRecord) -> bool:
        damage = record.thread == thread and record.levelno >= logging.ERROR
        if damage:
            faults.append(record.getMessage())
        return not damage

    with ExitStack() as stack:
        tifffile.logger().addFilter(note)
        stack.callback(tifffile.logger().removeFilter, note)
        try:
            # Only a path leads to the other files of an OME-TIFF.
            file = location.path if location.is_local else stack.enter_context(location.open())
            yield stack.enter_context(
                tifffile.TiffFile(
                    file, name=None if location.is_local else location.basename, **flags
                )
            )
        except (InputError, MemoryError):
            raise
        except Exception as error:
            faults.append(str(error))
    if faults:
        raise damaged(location.name, faults[0])


def _number(location: Location, images: list[Any], inner: str) -> int:
    names = [image.name or str(i) for i, image in enumerate(images)]
    for known in (names, [str(i) for i in range(len(images))]):
        if known.count(inner) == 1:
            return known.index(inner)
    if inner:
        raise no_such(location.name, inner, names)
    if len(images) != 1:
        shapes = ", ".join(str(image.shape) for image in images[:6])
        raise InputError(
            f"{location.name} holds {len(images):,} images, of the shapes {shapes}. "
            f"Add the number of one, as in {location.name}/0."
            if images
            else f"{location.name} holds no image. Copy or write it again."
        )
    return 0


def _dims(axes: str) -> tuple[str, ...]:
    names = [_NAMES.get(letter, letter.lower()) for letter in axes]
    return tuple(name if names.count(name) == 1 else f"{name}_{i}" for i, name in enumerate(names))


def _channel_names(ome: str, number: int) -> Array:
    images = ElementTree.fromstring(ome).findall("{*}Image")[number : number + 1]
    names = [
        channel.get("Name", "") for image in images for channel in image.iterfind(".//{*}Channel")
    ]
    return np.array(names if all(names) and len(set(names)) == len(names) else [])

"""Writing a result as a GeoTIFF, with a band for each column.

GDAL writes the tags and leaves room for the pixels, which are then the result's rows as they come.
So no block waits in GDAL's cache, and a full disk is an error, where GDAL may only log it.
"""

import errno
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from eigenstream.blocks import Array
from eigenstream.data.labelled.field import Field
from eigenstream.data.labelled.joining import grid_mapping, sample_layout
from eigenstream.data.reading import at_most, block_ranges
from eigenstream.data.result import Result, spare_value
from eigenstream.data.source import Source
from eigenstream.data.views.base import View
from eigenstream.errors import InputError, require
from eigenstream.formats.destination import Destination
from eigenstream.formats.gdal.library import open_dataset
from eigenstream.formats.gdal.raster import Raster
from eigenstream.io.atomic import writing
from eigenstream.prepare.grid import tolerance

_MOST_BANDS = _MOST_CLASSES = 2**16 - 1
_BLOCK_VALUES = 2**17
_EASTWARD = ("x", "lon", "longitude")
_NORTHWARD = ("y", "lat", "latitude")
_OTHERS = "write .zarr, .nc or .npy"


class GeoTiffWriter(Destination):
    keeps_shape = True

    def require_type(self, dtype: np.dtype) -> None:
        if _stored_type(dtype) != dtype:
            raise InputError(
                f"{self.container.name} cannot hold {dtype}, which few map programs read. "
                f'Use "{_stored_type(dtype)}".'
            )

    def check(self, overwrite: bool) -> None:
        require("rasterio", "tiff")
        super().check(overwrite)

    def write(self, result: Result, overwrite: bool) -> None:
        replaces = self.container.is_local and self.container.exists()
        super().write(result, overwrite)
        # GDAL would show the old image's overviews, mask and statistics as the new one's.
        with writing(self.container):
            for ending in (".ovr", ".msk", ".aux.xml") if replaces else ():
                Path(self.container.path + ending).unlink(missing_ok=True)

    def store(self, result: Result, path: Any) -> None:
        field, dtype = _field_of(result.like), _stored_type(result.dtype)
        (height, width), count = self._image_size(result), math.prod(result.row_shape)
        layout = {"height": height, "width": width, "count": count, "dtype": dtype.name}
        layout |= {"interleave": "pixel", "photometric": "minisblack", "blockysize": 1}
        with open_dataset(path, "w", driver="GTiff", **layout, **self._place(result, field)) as new:
            for band, name in enumerate(_band_names(result), 1):
                new.set_band_description(band, name)
        size = height * width * count
        start = _start_of_pixels(path, size * dtype.itemsize)
        pixels = _Pixels(self.container.name, result, dtype, _nodata_of(field))
        with path.open("r+b") as file:
            file.seek(start)
            for block in pixels.blocks():
                file.write(block)
            nodata, classes, change = pixels.finish()
            if change is not None:
                _rewrite(file, start, size, dtype, change)
        with _reopened(path, "r+") as image:
            image.nodata = nodata
            image.update_tags(1, **classes)
        with _reopened(path) as image:
            if (image.nodata is None) != (nodata is None):
                raise OSError(errno.ENOSPC, "The tags were not written")

    def _image_size(self, result: Result) -> tuple[int, int]:
        shape, name = result.sample_shape or (), self.container.name
        if len(shape) < 2 or math.prod(shape[:-2]) != 1 or not math.prod(shape):
            raise InputError(
                f"{name} holds one image, and the rows of the result have the shape {shape}, not "
                "(height, width). Give the input's two axes of pixels, as in "
                f'samples=["y", "x"] (--samples y,x), or {_OTHERS}.'
            )
        if not 0 < math.prod(result.row_shape) <= _MOST_BANDS:
            raise InputError(f"{name} can hold 1 to {_MOST_BANDS:,} bands. Instead {_OTHERS}.")
        return shape[-2], shape[-1]

    def _place(self, result: Result, field: Field | None) -> dict[str, Any]:
        """Return the projection and the transform of the input, as far as it has them."""
        sizes, coordinates = sample_layout(result.like) or ({}, {})
        axes = list(sizes)[-2:]
        if axes and (axes[0].lower() in _EASTWARD or axes[1].lower() in _NORTHWARD):
            raise InputError(
                f"{self.container.name} holds lines from west to east, and the rows of the result "
                f"run along ({', '.join(axes)}). Give samples={axes[::-1]}, or {_OTHERS}."
            )
        if field is not None and isinstance(field.variable, Raster):
            return field.variable.place if axes == ["y", "x"] else {}
        if not axes or not all(dim in coordinates for dim in axes):
            return {}
        centres = [np.concatenate(list(coordinates[dim].blocks)) for dim in axes]
        if any(values.dtype.kind not in "iuf" for values in centres):
            return {}
        (top, down), (left, across) = map(self._edge_and_step, axes, centres)
        attrs = (grid_mapping(result.like) or ("", {}))[1]
        crs = attrs.get("crs_wkt") or attrs.get("spatial_ref")
        if crs is not None:
            # Other text may be a path or a URL, which GDAL would open.
            kind, code = require("rasterio.crs", "tiff").CRS, re.fullmatch(r"EPSG:(\d+)", str(crs))
            crs = kind.from_epsg(code[1]) if code else kind.from_wkt(str(crs))
        transform = require("rasterio", "tiff").Affine(across, 0, left, 0, down, top)
        return {"crs": crs, "transform": transform}

    def _edge_and_step(self, axis: str, centres: Array) -> tuple[float, float]:
        even, step = np.linspace(float(centres[0]), float(centres[-1]), len(centres), retstep=True)
        slack = max(tolerance(centres), abs(step) / 100)
        if not (abs(step) > 0 and np.abs(centres - even).max() <= slack):
            raise InputError(
                f"{self.container.name} holds one even grid, and the input's {axis} is not evenly "
                f"spaced. Write each scene apart, join them in a .vrt, or {_OTHERS}."
            )
        return float(even[0] - step / 2), float(step)


class _Pixels:
    """The values to store. Text is numbered, and gaps hold a value that no pixel has."""

    def __init__(self, name: str, result: Result, dtype: np.dtype, wanted: float | None) -> None:
        """`wanted` is the input's nodata, which marks the gaps in the end unless it is a value."""
        self._name, self._result, self._dtype = name, result, dtype
        self._gap = np.nan if dtype.kind == "f" else spare_value(dtype)
        self._codes: dict[str, int] = {}
        self._has_gaps = False
        with np.errstate(all="ignore"):
            fits = wanted is not None and float(np.array(wanted).astype(dtype)) == wanted
        self._wanted = wanted if fits and result.dtype.kind != "U" else None

    def blocks(self) -> Iterator[Array]:
        rows = max(_BLOCK_VALUES // math.prod(self._result.row_shape), 1)
        return (self._stored(block.ravel()) for block in at_most(self._result.blocks, rows))

    def finish(self) -> tuple[float | None, dict[str, str], Callable[[Array], Array] | None]:
        """Return the nodata, the tags that name the classes, and what is left to do to pixels."""
        if self._codes:
            names = sorted(self._codes)
            # The labels of a CSV file are text, even where they are numbers.
            whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,8}", name) for name in names)
            final = {name: int(name) if whole else i for i, name in enumerate(names)}
            table = np.array([*(final[name] for name in self._codes), self._gap], self._dtype)
            tags = {f"CLASS_{number}": name for name, number in final.items()}
            return self._gap, tags, lambda codes: table[np.maximum(codes, -1)]
        if (wanted := self._wanted) is None:
            return (self._gap if self._has_gaps or self._dtype.kind == "f" else None), {}, None

        def marked(values: Array) -> Array:
            values[np.isnan(values) | (values == self._gap)] = wanted
            return values

        return wanted, {}, marked if self._has_gaps else None

    def _stored(self, block: Array) -> Array:
        values, gaps = np.ma.getdata(block), np.ma.getmaskarray(block)
        if values.dtype.kind == "f":
            gaps = gaps | np.isnan(values)
        known = self._numbered(values[~gaps]) if values.dtype.kind == "U" else values[~gaps]
        stored = np.full(len(values), self._gap, self._dtype)
        stored[~gaps] = known
        if known.dtype.kind in "iu" and known.dtype.itemsize > self._dtype.itemsize:
            lost = (stored[~gaps] != known) | (known == self._gap)
            if lost.any():
                raise InputError(
                    f"The result has the value {known[lost][0]}, and {self._name} holds integers "
                    'of up to 32 bits. Give dtype="float64" (--dtype float64).'
                )
        self._has_gaps |= bool(gaps.any())
        # GDAL takes a float that is very near the nodata value for it.
        near = 1e-6 if self._dtype.kind == "f" else 0
        if self._wanted is not None and np.isclose(known, np.float64(self._wanted), near, 0).any():
            self._wanted = None
        return stored

    def _numbered(self, text: Array) -> Array:
        names, index = np.unique(text, return_inverse=True)
        codes = [self._codes.setdefault(name, len(self._codes)) for name in names.tolist()]
        if len(self._codes) > _MOST_CLASSES:
            raise InputError(f"{self._name} can name {_MOST_CLASSES:,} classes. Instead {_OTHERS}.")
        return np.array(codes, self._dtype)[index]


def _stored_type(dtype: np.dtype) -> np.dtype:
    if dtype.kind == "f":
        return np.dtype("f4" if dtype.itemsize <= 4 else "f8")
    if dtype.kind == "U" or dtype.itemsize > 4:
        return np.dtype("i4")
    return np.dtype("u1") if dtype.kind == "b" else dtype.newbyteorder("=")


def _field_of(source: Source | None) -> Field | None:
    while isinstance(source, View) and not isinstance(source, Field):
        source = source.source
    return source if isinstance(source, Field) else None


def _nodata_of(field: Field | None) -> float | None:
    if field is None or isinstance(field.nodata, str):
        return None
    own = field.variable.nodata if isinstance(field.variable, Raster) else None
    return own if field.nodata is None else field.nodata


def _band_names(result: Result) -> tuple[str, ...]:
    like = result.like
    rebuilt = like.feature_names if like and result.row_shape == like.row_shape else None
    return result.names or rebuilt or ()


def _reopened(path: Path, mode: str = "r") -> Any:
    try:
        return open_dataset(path, mode, driver="GTiff")
    except OSError as error:
        raise OSError(errno.ENOSPC, "GDAL could not finish the file") from error


def _start_of_pixels(path: Path, size: int) -> int:
    """Return where the lines of a new file start, which lie one after another."""
    with _reopened(path) as image:
        first, last = (
            int(image.get_tag_item(f"BLOCK_OFFSET_0_{line}", "TIFF", 1) or 0)
            for line in (0, image.height - 1)
        )
        if not first or last + size // image.height != first + size:
            raise OSError(errno.ENOSPC, "No room was made for the pixels")
    return first


def _rewrite(
    file: IO[bytes], start: int, count: int, dtype: np.dtype, change: Callable[[Array], Array]
) -> None:
    for low, high in block_ranges(0, count, _BLOCK_VALUES):
        file.seek(start + low * dtype.itemsize)
        values = np.frombuffer(bytearray(file.read((high - low) * dtype.itemsize)), dtype)
        file.seek(start + low * dtype.itemsize)
        file.write(change(values).tobytes())

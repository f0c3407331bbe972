"""A raster as a variable: its bands, scaled, with the gaps that its nodata, alpha and mask mark."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from eigenstream.blocks import Array
from eigenstream.data.labelled.opening import open_variable
from eigenstream.data.labelled.results import SAMPLES
from eigenstream.data.labelled.variable import Reader, SourceVariable, Variable
from eigenstream.data.memory import MemorySource
from eigenstream.data.reading import lengths
from eigenstream.data.request import NoData, Request
from eigenstream.data.source import Box, Source
from eigenstream.data.stamp import Stamp
from eigenstream.data.views.nodata import require_storable
from eigenstream.errors import require
from eigenstream.formats.gdal.files import RasterFile, require_plain_sidecars
from eigenstream.formats.gdal.library import Session, cache_share

# A call of GDAL costs as much as to copy some 100 kB.
_LEAST_CHUNK_BYTES = 2**19


class Image(Variable):
    """An image with coordinates in memory."""

    axis_values: dict[str, Array]

    def sibling(self, name: str) -> Variable | None:
        if name not in self.axis_values:
            return None
        values = SourceVariable(MemorySource(self.axis_values[name], f"{self.name}/{name}"))
        values.dims, values.local = (name,), self.local
        return values

    def sibling_names(self) -> list[str]:
        return list(self.axis_values)


def open_image(image: Image, request: Request) -> Source:
    """Return an image. Where it has bands or channels and only space besides, rows are pixels."""
    space = [dim for dim in image.dims if dim in ("z", "y", "x")]
    others = set(image.dims) - set(space)
    if others and others <= {"c", "band"}:
        image.attrs[SAMPLES] = ", ".join(space)
    matrix = image.dims == ("y", "x") and not image.axis_values
    plain = matrix or SAMPLES in image.attrs or image.dims == ("t", "y", "x")
    source = open_variable(image, request)
    if not (plain or request.samples or request.labels or source.doubts):
        remedy = 'or samples=["y", "x"] for pixels.'
        if image.dims == ("y", "x"):
            remedy = "or if each band is a file, give the .vrt that gdalbuildvrt -separate makes."
        source.doubts += [
            f"{image.name} has the axes ({', '.join(image.dims)}), and each step along the first "
            f'is taken as a row. Say which axes count rows: samples=["{image.dims[0]}"], {remedy}'
        ]
    return source


def open_raster(raster: "Raster", request: Request) -> Source:
    source = open_image(raster, request)
    if raster.marks:
        source.stamp = source.stamp.with_options(nodata=request.nodata)
    source._describe(gap_rule=", ".join(filter(None, [source.info.gap_rule, *raster.gap_rules])))
    return source


class Raster(Image):
    """Its axes are (y, x, band) if a pixel's bands are stored together, and else (band, y, x)."""

    def __init__(
        self,
        file: RasterFile,
        name: str,
        nodata: NoData | None,
        pages: Sequence[int] = (0,),
        stacked: Mapping[str, int] | None = None,
    ) -> None:
        """`pages` are those of a TIFF, and `stacked` gives the axes along which they lie."""
        self.name, self.attrs, self.local = name, {}, file.location.in_process
        self._file, self._pages, self._stacked = file, pages, dict(stacked or {})
        self.stamp = Stamp.of(*file.locations())
        require_plain_sidecars(file)
        with closing(Session()) as session:
            dataset = file.open(session, pages[0])
            session.call(self._read_bands, dataset, nodata)
            session.call(self._read_layout, dataset)
            session.call(self._read_place, dataset)

    def _read_bands(self, dataset: Any, nodata: NoData | None) -> None:
        """Find the bands that are data, their scales, and what marks their gaps."""
        kinds = dict(zip(dataset.indexes, dataset.colorinterp, strict=True))
        self._bands = [band for band, kind in kinds.items() if kind.name != "alpha"]
        if nodata == "none" or not self._bands:
            self._bands = list(kinds)
        self._alphas = [band for band in kinds if band not in self._bands]

        def of_bands(values: Sequence[Any]) -> list[Any]:
            return [values[band - 1] for band in self._bands]

        flags = [{flag.name for flag in own} for own in of_bands(dataset.mask_flag_enums)]
        masked = [
            band
            for band, own in zip(self._bands, flags, strict=True)
            if nodata != "none" and own != {"nodata"} and not own & {"all_valid", "alpha"}
        ]
        # A mask of the whole dataset is the same for every band.
        self._masks = masked[:1] if "per_dataset" in flags[0] else masked
        self.gap_rules = ["the alpha band"] if self._alphas else []
        self.gap_rules += ["the mask"] if self._masks else []

        self._types = [np.dtype(it.replace("_int16", "64")) for it in of_bands(dataset.dtypes)]
        self._scales, self._offsets = of_bands(dataset.scales), of_bands(dataset.offsets)
        self._scaled = set(self._scales) != {1} or set(self._offsets) != {0}
        self._stored = np.result_type(*self._types)
        self.dtype = np.result_type(self._stored, float) if self._scaled else self._stored

        marks = of_bands(dataset.nodatavals)
        self.nodata: float | None = marks[0]
        self.marks: list[Any] = []
        """Each band's nodata, if the decoder cannot find it among the values that it is given."""
        if self._scaled or len(set(zip(map(repr, marks), self._types, strict=True))) > 1:
            if nodata is not None:
                require_storable(self.name, nodata, self._stored)
                marks = [None if nodata == "none" else nodata] * len(marks)
            self.marks = marks
            self.gap_rules += [f"nodata={it}" for it in dict.fromkeys(marks) if it is not None]
        elif self.nodata is not None:
            self.attrs["_FillValue"] = self.nodata

        names = of_bands(dataset.descriptions)
        # ENVI's band names tell each file's history, so two scenes seldom share them.
        named = all(names) and len(set(names)) == len(names) > 1 and dataset.driver != "ENVI"
        self.axis_values = {"band": np.array(names)} if named else {}

    def _read_layout(self, dataset: Any) -> None:
        sizes = {"y": dataset.height, "x": dataset.width}
        together = dataset.driver != "VRT" and dataset.profile.get("interleave") == "pixel"
        if dataset.count > 1:
            bands = {"band": len(self._bands)}
            sizes = sizes | bands if together else bands | sizes
        self._in_page, sizes = tuple(sizes), self._stacked | sizes
        self.dims, self.shape = tuple(sizes), tuple(sizes.values())

        height, width = dataset.block_shapes[0]
        if dataset.driver == "VRT":
            height = self._file.block_height
        line_bytes = dataset.width * dataset.count * self._stored.itemsize
        height *= max(_LEAST_CHUNK_BYTES // (height * line_bytes), 1)
        chunks = {"y": height, "x": width, "band": len(self._bands) if together else 1}
        self.chunks = tuple(min(chunks.get(dim, 1), length) for dim, length in sizes.items())
        # GDAL reads a band at a time, so one row of blocks must stay while it goes through them.
        self._cache_bytes = max(min(height, dataset.height) * line_bytes, 2 * _LEAST_CHUNK_BYTES)

    def _read_place(self, dataset: Any) -> None:
        points, points_crs = dataset.gcps
        crs, transform = dataset.crs or points_crs, dataset.transform
        self.place: dict[str, Any] = {"crs": crs.to_wkt() if crs else None, "rpcs": dataset.rpcs}
        """Where it lies on the map, as the arguments with which rasterio writes an image there."""
        if transform.is_identity:
            self.place["gcps"] = points or None
            return
        self.place["transform"] = transform
        if transform.b == transform.d == 0:
            self.axis_values["y"] = transform.f + transform.e * (np.arange(dataset.height) + 0.5)
            self.axis_values["x"] = transform.c + transform.a * (np.arange(dataset.width) + 0.5)

    def grid_mapping(self) -> tuple[str, dict[str, Any]] | None:
        # GDAL and rioxarray look for the attribute spatial_ref.
        on_map = self.place["crs"] and "transform" in self.place
        return ("spatial_ref", {"spatial_ref": self._crs_text}) if on_map else None

    @cached_property
    def _crs_text(self) -> str:
        code = require("rasterio.crs", "tiff").CRS.from_wkt(self.place["crs"]).to_epsg(100)
        return f"EPSG:{code}" if code else self.place["crs"]

    @contextmanager
    def reader(self) -> Iterator[Reader]:
        opened: dict[int, Any] = {}
        # To look up the projection takes longer than the rest of opening.
        options = {"GEOREF_SOURCES": "PAM"} if self._file.driver == "GTiff" else {}

        def read_page(place: tuple[int, ...], box: Box) -> Array:
            number = np.ravel_multi_index(place, self.shape[: len(place)]) if place else 0
            if (page := self._pages[int(number)]) not in opened:
                session.close()
                opened.clear()
                opened[page] = self._file.open(session, page, **options)
            return session.call(self._read, opened[page], box)

        def read(box: Box) -> Array:
            across, in_page = box[: len(self._stacked)], box[len(self._stacked) :]
            if not math.prod(lengths(box)):
                return np.empty(lengths(box), self.dtype)
            places = product(*(range(part.start, part.stop) for part in across))
            pages = [read_page(place, in_page) for place in places]
            stack: Any = np.ma.stack if any(map(np.ma.is_masked, pages)) else np.stack
            return (stack(pages) if len(pages) > 1 else pages[0]).reshape(lengths(box))

        with cache_share(self._cache_bytes), closing(Session()) as session:
            yield read

    def _read(self, dataset: Any, box: Box) -> Array:
        ranges = dict(zip(self._in_page, box, strict=True))
        chosen = range(len(self._bands))[ranges.get("band", slice(None))]
        window = tuple((ranges[dim].start, ranges[dim].stop) for dim in "yx")
        bands, size = [self._bands[i] for i in chosen], lengths((ranges["y"], ranges["x"]))
        # GDAL is given (band, y, x) views of arrays that have the variable's own order.
        last = self._in_page[-1] == "band"
        out = np.empty((*size, len(bands)) if last else (len(bands), *size), self.dtype)
        values = out.transpose(2, 0, 1) if last else out
        if len(set(self._types)) == 1:
            dataset.read(bands, out=values, window=window)
        else:
            for band, plane in zip(bands, values, strict=True):
                dataset.read(band, out=plane, window=window)
        if not (self.marks or self._alphas or self._masks):
            return out
        mask = np.zeros(out.shape, bool)
        gaps = mask.transpose(2, 0, 1) if last else mask
        for band in self._alphas:
            gaps |= dataset.read(band, window=window) == 0
        for band in self._masks:
            if "per_dataset" in [flag.name for flag in dataset.mask_flag_enums[band - 1]]:
                gaps |= dataset.read_masks(band, window=window) == 0
            elif band in bands:
                gaps[bands.index(band)] |= dataset.read_masks(band, window=window) == 0
        for i, plane, own in zip(chosen, values, gaps, strict=True):
            if self.marks and (mark := self.marks[i]) is not None:
                with np.errstate(over="ignore"):
                    own |= plane == (
                        self._types[i].type(mark) if self._types[i].kind == "f" else mark
                    )
            if self._scaled:
                plane[own] = 0
                plane *= self._scales[i]
                plane += self._offsets[i]
        return np.ma.MaskedArray(out, mask) if mask.any() else out

"""Rasters that GDAL reads, through rasterio: ENVI and .vrt here, and GeoTIFF from `tiff`."""

from eigenstream.formats.gdal.files import envi_file, is_vrt, raster_file
from eigenstream.formats.gdal.raster import Raster, open_raster
from eigenstream.io.location import Location
from eigenstream.sources.base import Source
from eigenstream.sources.request import Request, no_such


def claims(location: Location, head: bytes | None) -> bool:
    return bool(head and (is_vrt(head) or envi_file(location, head)))


def open_file(location: Location, inner: str, request: Request) -> Source:
    if inner:
        raise no_such(location.name, inner, [])
    return open_raster(Raster(raster_file(location), location.name, request.nodata), request)

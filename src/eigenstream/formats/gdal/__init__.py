"""Rasters that GDAL reads, through rasterio: ENVI and .vrt here, and GeoTIFF from `tiff`."""

from eigenstream.data.request import Request, no_such
from eigenstream.data.source import Source
from eigenstream.formats.gdal.files import envi_file, is_vrt, raster_file
from eigenstream.formats.gdal.raster import Raster, open_raster
from eigenstream.io.location import Location


def claims(location: Location, head: bytes | None) -> bool:
    return bool(head and (is_vrt(head) or envi_file(location, head)))


def open_file(location: Location, inner: str, request: Request) -> Source:
    if inner:
        raise no_such(location.name, inner, [])
    return open_raster(Raster(raster_file(location), location.name, request.nodata), request)

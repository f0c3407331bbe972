"""The files of a raster, found and checked before GDAL sees any.

GDAL opens whatever a .vrt names with whichever driver takes it, and some drivers run code or call
hosts. So it is given a copy of the .vrt that names only files that were checked, and their drivers.
"""

import posixpath
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from xml.etree import ElementTree

import numpy as np

from eigenstream.errors import InputError
from eigenstream.formats.damage import refusing_damage
from eigenstream.formats.gdal.library import Session
from eigenstream.io.location import Denied, Location
from eigenstream.io.remote import redacted

TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_DRIVERS = {
    "GTiff": TIFF_MAGIC,
    "JP2OpenJPEG": (b"\0\0\0\x0cjP  ", b"\xffO\xffQ"),
    "PNG": (b"\x89PNG",),
    "JPEG": (b"\xff\xd8\xff",),
}
# Files that GDAL opens as rasters if it finds them beside one, and how each must start.
_RASTER_SIDECARS = {".msk": TIFF_MAGIC, ".ovr": TIFF_MAGIC, ".aux": (b"EHFA_HEADER_TAG\0",)}
_ENVI_ENDINGS = ("", ".img", ".dat", ".bsq", ".bil", ".bip", ".raw", ".bin", ".envi")
_PLAIN_BANDS = ("vrtsourcedrasterband", "vrtderivedrasterband")
_MOST_NESTED = 4
_CONVERT = "Convert it to a GeoTIFF with gdal_translate."


@dataclass(frozen=True, eq=False)
class RasterFile:
    """A file, its driver, and the other files that GDAL may read for it."""

    location: Location
    driver: str
    sidecars: tuple[Location, ...] = ()
    xml: str = ""
    """For a .vrt: its text, with the number of a member in place of each file name."""
    members: tuple["RasterFile", ...] = ()
    block_height: int = 1
    """For a member of a .vrt: the most lines that it decodes together."""

    def locations(self) -> Iterator[Location]:
        yield from (self.location, *self.sidecars)
        for member in self.members:
            yield from member.locations()

    def path(self, session: Session) -> str:
        """Return what GDAL is to open, which for a .vrt is its text."""
        if self.driver != "VRT":
            return session.path_of(self.location, self.sidecars)
        paths = [
            it.path(session) if it.xml else f"vrt://{it.path(session)}?if={it.driver}"
            for it in self.members
        ]
        root = ElementTree.fromstring(self.xml)
        for name in root.iter("SourceFilename"):
            name.text = paths[int(name.text or "")]
        return ElementTree.tostring(root, "unicode")

    def open(self, session: Session, page: int = 0, **options: Any) -> Any:
        """Return the dataset, or that of a later page of a TIFF."""
        prefix = f"GTIFF_DIR:{page + 1}:" if page else ""
        with refusing_damage(self.location.name, OSError):
            dataset = session.open(prefix + self.path(session), self.driver, **options)
        if self.driver == "ENVI":
            _require_whole(self.location, dataset)
        return dataset


def raster_file(location: Location, depth: int = 0) -> RasterFile:
    """Return the raster at a path. `depth` counts the .vrt files that led to it."""
    head = location.head(1024)
    for driver, magic in _DRIVERS.items():
        if head.startswith(magic):
            return RasterFile(location, driver, sidecars_of(location))
    if is_vrt(head):
        return _vrt_file(location, depth)
    if envi := envi_file(location, head):
        return envi
    raise InputError(f"{location.name} is not TIFF, ENVI, JPEG 2000, PNG or JPEG. {_CONVERT}")


def sidecars_of(location: Location) -> tuple[Location, ...]:
    """Return the files beside a raster that give its mask, its metadata or its place."""
    stem = posixpath.splitext(location.basename)[0]
    names = [f"{location.basename}.msk", f"{location.basename}.aux.xml", f"{stem}.tfw"]
    return tuple(_existing(location, names))


def require_plain_sidecars(file: RasterFile) -> None:
    """Refuse a mask or overview file that is in another format, which might be a .vrt."""
    location = file.location
    stem = posixpath.splitext(location.basename)[0]
    for ending, magic in _RASTER_SIDECARS.items():
        starts = (location.basename, stem) if ending == ".aux" else (location.basename,)
        names = [start + end for start in starts for end in (ending, ending.upper())]
        served = [it for it in file.sidecars if it.suffix == ending]
        for sidecar in _existing(location, names) if location.is_local else served:
            head = sidecar.head(1024)
            # GDAL passes over the .aux files of other programs.
            if not head.startswith(magic) and (ending != ".aux" or head[:4].upper() == b"EHFA"):
                raise InputError(
                    f"{sidecar.name} is not what GDAL writes beside {location.name}. Move it away."
                )


def envi_file(location: Location, head: bytes) -> RasterFile | None:
    """Return the ENVI raster whose header or data this file is, if there is one."""
    stem = posixpath.splitext(location.basename)[0]
    if location.suffix == ".hdr" and head.startswith(b"ENVI"):
        found = list(_existing(location, [stem + ending for ending in _ENVI_ENDINGS]))
        if len(found) != 1:
            raise InputError(
                f"{location.name} is an ENVI header, with {len(found)} data files of its name "
                f"beside it. Give the path of the data file. {location.parent.contents()}"
            )
        return RasterFile(found[0], "ENVI", (location, *sidecars_of(found[0])))
    for header in _existing(location, [f"{location.basename}.hdr", f"{stem}.hdr", f"{stem}.HDR"]):
        if header.head(1024).startswith(b"ENVI"):
            return RasterFile(location, "ENVI", (header, *sidecars_of(location)))
    return None


def is_vrt(head: bytes) -> bool:
    return head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<") and b"<VRTDataset" in head


def _vrt_file(location: Location, depth: int) -> RasterFile:
    if depth > _MOST_NESTED:
        raise InputError(
            f"{location.name} names itself, or is nested in over {_MOST_NESTED} .vrt files. "
            "Make one .vrt of the images themselves, with gdalbuildvrt."
        )
    with refusing_damage(location.name, ElementTree.ParseError), location.open() as file:
        root = ElementTree.fromstring(file.read())
    members: dict[str, tuple[int, RasterFile]] = {}
    for element in root.iter():
        _require_plain(location, element)
        if element.tag.lower() == "sourcefilename":
            place = _member_location(location, element)
            if place.path not in members:
                members[place.path] = len(members), _member(place, depth + 1)
            element.clear()
            element.tag, element.text = "SourceFilename", str(members[place.path][0])
    files = tuple(file for _, file in members.values())
    height = max((file.block_height for file in files), default=1)
    return RasterFile(location, "VRT", (), ElementTree.tostring(root, "unicode"), files, height)


def _require_plain(vrt: Location, element: ElementTree.Element) -> None:
    """Refuse code, and the kinds of .vrt that name their files in other ways."""
    # GDAL ignores the case of a name, and takes an attribute and an element alike.
    named = [(key.lower(), value) for key, value in element.attrib.items()]
    for key, value in [*named, (element.tag.lower(), element.text or "")]:
        if key == "pixelfunctioncode" or (key == "pixelfunctionlanguage" and value.lower() != "c"):
            raise InputError(f"{vrt.name} holds code, which is never run. {_CONVERT}")
        other_kind = key == "subclass" and value.lower() not in _PLAIN_BANDS
        by_attribute = key == "sourcefilename" and (key, value) in named
        if other_kind or by_attribute or key in ("sourcedataset", "arraysource", "group", "ooi"):
            kind = value if other_kind else key
            raise InputError(f"{vrt.name} uses {kind!r:.40}, which is not read. {_CONVERT}")


def _member_location(vrt: Location, element: ElementTree.Element) -> Location:
    name = (element.text or "").strip()
    flags = {key.lower(): value for key, value in element.attrib.items()}
    relative = flags.get("relativetovrt", "0") != "0" and not Path(name).is_absolute()
    place = None
    if not re.search(r"^[/\\]vsi|://", name):
        if vrt.is_local:
            # GDAL follows a link to the .vrt before it looks beside it.
            place = Location.of(Path(vrt.url).parent / name if relative else name)
        elif relative:
            place = vrt.parent
            for part in name.split("/"):
                place = place.parent if part == ".." else place if part == "." else place / part
    if place is None or (not vrt.is_local and urlsplit(place.url)[:2] != urlsplit(vrt.url)[:2]):
        raise InputError(
            f"{vrt.name} names {redacted(name)!r:.200}, which is not a file where the .vrt is "
            "kept. Put the .vrt with its images, and name them by relative paths."
        )
    if place.is_folder() or not place.exists():
        raise InputError(f"{vrt.name} names {place.name}, which is not a file. Put it there.")
    if re.search("[?<]", place.path):
        raise InputError(f"{vrt.name} names {place.name}, whose path has ? or <. Rename it.")
    return place


def _member(location: Location, depth: int) -> RasterFile:
    file = raster_file(location, depth)
    if file.xml:
        return file
    require_plain_sidecars(file)
    with closing(Session()) as session:
        dataset = file.open(session)
        if session.call(dataset.tags, ns="OVERVIEWS"):
            raise InputError(f"{location.name} names another file as its overviews. {_CONVERT}")
        height = max(height for height, _ in dataset.block_shapes)
    return RasterFile(file.location, file.driver, file.sidecars, block_height=height)


def _require_whole(location: Location, dataset: Any) -> None:
    """Refuse an ENVI file that is cut short, whose missing lines GDAL would give as zeros."""
    header = dataset.tags(ns="ENVI")
    size = dataset.count * dataset.height * dataset.width * np.dtype(dataset.dtypes[0]).itemsize
    if header.get("file_compression", "0") != "0":
        raise InputError(f"{location.name} is compressed, so it has no random access. {_CONVERT}")
    with location.open(ahead=False) as file:
        if file.seek(0, 2) < size + int(header.get("header_offset", 0)):
            raise InputError(f"{location.name} is cut short. Copy or write it again.")


def _existing(beside: Location, names: list[str]) -> Iterator[Location]:
    # A signed URL opens only its own file.
    for name in names if beside.is_local or "?" not in beside.path else ():
        with suppress(Denied):
            if (file := beside.parent / name).exists() and not file.is_folder():
                yield file

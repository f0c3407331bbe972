"""Calling GDAL with a bounded block cache, on local files and on those that fsspec reaches."""

import io
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import Context
from functools import cache
from typing import IO, Any, TypeVar

from eigenstream.errors import require
from eigenstream.io.location import Location

T = TypeVar("T")

_SETTINGS = {
    # Otherwise each opening lists the folder, which may hold a million files.
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",
    # Otherwise one huge strip passes for many lines, though it is loaded whole.
    "GDAL_ENABLE_TIFF_SPLIT": "NO",
    # Tasks are the threads. GDAL's own would hold blocks that the plan has not counted.
    "GDAL_NUM_THREADS": "1",
    "GDAL_VRT_ENABLE_PYTHON": "NO",
    # Otherwise the readers of a .vrt may use one handle of a member at once.
    "VRT_SHARED_SOURCE": "0",
}
_ANCHOR = b'<VRTDataset rasterXSize="1" rasterYSize="1"><VRTRasterBand/></VRTDataset>'

_lock = threading.RLock()
_cache_shares: list[int] = []
_usual_cache = 0
_served: dict[str, tuple[Location, "Session"]] = {}


def open_dataset(path: Any, *arguments: Any, **options: Any) -> Any:
    """Return what `rasterio.open` does, without its warning that an image is on no map."""
    rasterio = require("rasterio", "tiff")
    # `catch_warnings` would undo what other threads do to the filters meanwhile.
    filters: Any = warnings.filters
    ignored = ("ignore", None, rasterio.errors.NotGeoreferencedWarning, None, 0)
    filters.insert(0, ignored)
    try:
        return rasterio.open(path, *arguments, **options)
    finally:
        with suppress(ValueError):
            filters.remove(ignored)


class Session:
    """The datasets and remote files that one reader has open. Any one thread may use it."""

    def __init__(self) -> None:
        self.failure: Exception | None = None
        """What a remote read raised, which cannot pass through GDAL."""
        self._context, self._datasets, self._paths = Context(), list[Any](), list[str]()

    def path_of(self, location: Location, sidecars: Sequence[Location]) -> str:
        """Return the path at which GDAL finds a file. In a store it sees no others than these."""
        if location.is_local:
            return location.path
        folder = uuid.uuid4().hex
        paths = [f"{folder}/{it.basename.partition('?')[0]}" for it in (location, *sidecars)]
        for path, file in zip(paths, (location, *sidecars), strict=True):
            _served[path] = file, self
        self._paths += paths
        return f"{_remote_root()[0]}/{paths[0]}"

    def open(self, path: str, driver: str, **options: Any) -> Any:
        self._datasets.append(self.call(open_dataset, path, driver=driver, **options))
        return self._datasets[-1]

    def call(self, function: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
        """Return the result of a function that uses these datasets."""
        rasterio = require("rasterio", "tiff")
        if self._paths and not self._context:
            self._context = _remote_root()[1].copy()
        try:
            with rasterio.Env(session=rasterio.session.DummySession(), **_SETTINGS):
                return self._context.run(function, *arguments, **keywords)
        except rasterio.errors.RasterioIOError as error:
            raise OSError(str(error.__cause__ or error)[-300:]) from error
        finally:
            # GDAL takes a failed read of some formats for zeros.
            if self.failure is not None:
                raise self.failure

    def close(self) -> None:
        while self._datasets:
            self._context.run(self._datasets.pop().close)
        while self._paths:
            _served.pop(self._paths.pop(), None)


@contextmanager
def cache_share(size: int) -> Iterator[None]:
    """Hold GDAL's block cache, which the process shares, to the sum of the shares in use."""
    global _usual_cache
    env = require("rasterio.env", "tiff")
    with _lock:
        if not _cache_shares:
            _usual_cache = env.get_gdal_config("GDAL_CACHEMAX")
        _cache_shares.append(size)
        env.set_gdal_config("GDAL_CACHEMAX", sum(_cache_shares))
    try:
        yield
    finally:
        with _lock:
            _cache_shares.remove(size)
            env.set_gdal_config("GDAL_CACHEMAX", sum(_cache_shares) or _usual_cache)


def _remote_root() -> tuple[str, Context, Any]:
    with _lock:
        return _registered_opener()


@cache
def _registered_opener() -> tuple[str, Context, Any]:
    """Return GDAL's folder of served files, the context that knows it, and what keeps it there.

    rasterio adds a file system to GDAL while a dataset with an opener is open. GDAL's table of
    them has no lock, so one dataset stays open and all threads use its file system.
    """
    context = Context()
    anchor = context.run(open_dataset, "anchor.vrt", driver="VRT", opener=_open_served)
    return anchor.name.rpartition("/")[0], context, anchor


def _open_served(path: str, mode: str = "rb") -> IO[bytes]:
    if path == "anchor.vrt":
        return io.BytesIO(_ANCHOR)
    if path not in _served:
        raise FileNotFoundError(path)
    return _ServedFile(*_served[path])  # type: ignore[return-value]


class _ServedFile(io.RawIOBase):
    """A remote file that keeps its failures for the session to raise."""

    def __init__(self, location: Location, session: Session) -> None:
        self._session, self._file = session, io.BytesIO()
        self._file = self._guarded(location.open) or self._file

    def read(self, size: int = -1) -> bytes:
        return self._guarded(self._file.read, size) or b""

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._file.seek(offset, whence)

    def tell(self) -> int:
        return self._file.tell()

    def close(self) -> None:
        self._file.close()
        super().close()

    def _guarded(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return None if self._session.failure else function(*arguments)
        except Exception as error:
            self._session.failure = error
            return None

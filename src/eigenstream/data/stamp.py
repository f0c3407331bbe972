"""The stamp of a source: which bytes it was opened on, and how it decodes them.

An open source whose stamp is out of date is opened afresh. A pass or a lazy task that finds its
stamp out of date is refused, since the offsets and scales that it holds may be another file's.

An array may also grow. A job takes the rows that are there. One that resumes takes those that it
began with, and one that will never come back to a row takes only those that are surely written.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from eigenstream.errors import InputError
from eigenstream.io.location import Location
from eigenstream.io.remote import OVERLAP


@dataclass(frozen=True)
class FileVersion:
    """A file or folder as it was when it was opened."""

    url: str
    location: Location = field(repr=False)
    version: Mapping[str, object] | None = field(repr=False)
    """None for a folder, and for a file that is not watched."""
    live: bool = False
    """It is open for writing, by a library that keeps the values that were counted readable."""
    harmless: Callable[[], bool] | None = field(default=None, compare=False, repr=False)
    """Tells whether a change has left the rows that were opened as they were, as an append does."""

    def is_intact(self) -> bool:
        """Return whether the rows that were opened can still be read."""
        return self.is_current() or (self.harmless is not None and self.harmless())

    def is_current(self) -> bool:
        if self.version is None:
            return True
        now = self.location.version()
        return now is not None and all(
            now.get(key, was) == was for key, was in self.version.items()
        )

    def as_live(self) -> "FileVersion":
        """Return the version that holds until another file takes this one's place."""
        facts = (self.version or {}).items()
        return replace(self, version={key: was for key, was in facts if key.startswith("inode")})


class GrowingArray(Protocol):
    """An array in a folder, with too many chunks for a task to watch. A read checks its own."""

    url: str
    key: str
    """What `taking` knows it by."""
    length: int
    """How many of its rows were taken."""

    def is_current(self) -> bool:
        """Return whether to open it again would give the same."""

    def is_settled(self, key: str) -> bool:
        """Return whether a file of the folder holds some of those rows, and no append writes it."""

    def unsettled(self) -> str:
        """Return a digest of what those rows owe to the other files."""


@dataclass(frozen=True)
class Stamp:
    """The files that a source reads, which no result may replace, and the options applied."""

    files: tuple[FileVersion, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    """The arguments of `open` that have taken effect, as values that a record can hold."""
    markers: tuple[FileVersion, ...] = ()
    """Further files that tell of a change, such as the metadata in a folder."""
    arrays: tuple[GrowingArray, ...] = field(default=(), compare=False, repr=False)

    @classmethod
    def of(cls, *locations: Location, versioned: bool = True, live: bool = False) -> "Stamp":
        """Return the stamp of some files as they are now. A version takes a request to a store."""
        files = (
            FileVersion(at.url, at, at.version() if versioned else None, live) for at in locations
        )
        return cls(tuple(files))

    @classmethod
    def joined(cls, stamps: Iterable["Stamp"]) -> "Stamp":
        files, options, markers = list[FileVersion](), dict[str, Any](), list[FileVersion]()
        arrays = list[GrowingArray]()
        for stamp in stamps:
            files += stamp.files
            options |= stamp.options
            markers += stamp.markers
            arrays += stamp.arrays
        return cls(tuple(files), options, tuple(markers), tuple(arrays))

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(file.url for file in self.files)

    def with_options(self, **options: Any) -> "Stamp":
        """Return the stamp with more options applied. None stands for one that was not given."""
        given = {name: value for name, value in options.items() if value is not None}
        return replace(self, options={**self.options, **given})

    def watching(self, *others: "Stamp") -> "Stamp":
        """Return the stamp, made to go out of date with these others too."""
        more = Stamp.joined(others)
        markers, arrays = (*self.markers, *more._watched), (*self.arrays, *more.arrays)
        return replace(self, markers=markers, arrays=arrays)

    def unwatched(self) -> "Stamp":
        """Return the stamp of the same files, for a source that leaves others to check them."""
        return Stamp(tuple(replace(file, version=None) for file in self.files))

    def is_current(self) -> bool:
        """Return whether no file has been written since."""
        files = [replace(file, harmless=None) for file in self._watched]
        return not _first_changed(files) and all(it.is_current() for it in self.arrays)

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Refuse what is read within, if its rows may have been written by the end of it."""
        files = [file.as_live() if file.live else file for file in self._watched]
        try:
            yield
        except Exception as error:
            # A change explains the error better, unless the error is that a file has gone.
            changed = None
            with suppress(InputError):
                changed = _first_changed(files)
            if changed is None or changed.location.version() is None:
                raise
            raise changed_error(changed.location.name) from error
        if changed := _first_changed(files):
            raise changed_error(changed.location.name)

    @property
    def _watched(self) -> list[FileVersion]:
        files = (file for file in (*self.files, *self.markers) if file.version is not None)
        return list({(file.location.path, repr(file.version)): file for file in files}.values())


def _first_changed(files: list[FileVersion]) -> FileVersion | None:
    if sum(not file.location.is_local for file in files) < 2:
        return next((file for file in files if not file.is_intact()), None)
    with ThreadPoolExecutor(OVERLAP) as pool:
        current = pool.map(FileVersion.is_intact, files)
        return next((file for file, same in zip(files, current, strict=True) if not same), None)


def changed_error(name: str) -> InputError:
    """Return the refusal of a file or an array that was written while it was in use."""
    return InputError(
        f"{name} has changed since it was opened. Once it is no longer being "
        "written, run the fit or the transform again."
    )


@dataclass(frozen=True)
class _Terms:
    lengths: Mapping[str, int]
    surely_written: bool


_TERMS = ContextVar("lengths", default=_Terms({}, False))  # noqa: B039


@contextmanager
def taking(lengths: Mapping[str, int] = {}, surely_written: bool = False) -> Iterator[None]:
    """Open arrays within as no longer than `lengths`, which go by the `key` of each."""
    outer = _TERMS.get()
    terms = _Terms({**outer.lengths, **lengths}, surely_written or outer.surely_written)
    token = _TERMS.set(terms)
    try:
        yield
    finally:
        _TERMS.reset(token)


def terms_for(key: str) -> tuple[int | None, bool]:
    """Return the most rows to take of an array, and whether they must be surely written."""
    terms = _TERMS.get()
    return terms.lengths.get(key), terms.surely_written

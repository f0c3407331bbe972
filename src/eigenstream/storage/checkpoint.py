"""Checkpoints: a folder with a manifest of one fit, and a file for each of its passes.

The manifest serves to refuse another fit in words. What keeps a result right is the name of a
pass's file, a digest of the data and the reduction: a pass can only ever find its own sums.
"""

import os
import re
import shutil
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any, Self

from eigenstream import migration
from eigenstream.blocks import Array
from eigenstream.data.data import Data
from eigenstream.data.source import Source
from eigenstream.data.stamp import taking
from eigenstream.errors import InputError
from eigenstream.io.atomic import check_target
from eigenstream.io.location import Location
from eigenstream.records import FORMAT_VERSION, difference, digest, pack, unpack
from eigenstream.storage.identity import identity
from eigenstream.storage.model_file import load_versioned, save_record

_MANIFEST = "eigenstream-fit.npz"
_PASS = re.compile(r"eigenstream-pass-[0-9a-f]{32}\.npz")
_DRAFT = re.compile(r"\.eigenstream-(fit|pass-).*\.partial")


class Checkpoint:
    """The checkpoint of one fit. As a context, it removes its files if the fit succeeds."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.folder = Location.of(path)
        self._manifest: dict[str, Any] | None = None
        self._old_passes = migration.OldPasses([])
        self._seeds_given = 0
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._terms = ExitStack()

    def __enter__(self) -> Self:
        # A fit that resumes takes the rows that it began with, though its arrays have grown.
        manifest = self._read(self.folder / _MANIFEST)[1] if self._files(_PASS) else None
        self._terms.enter_context(taking((manifest or {}).get("lengths", {})))
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._terms.close()
        self._writer.shutdown()
        if self._manifest is not None and not (failure and self._files(_PASS)):
            self._remove(self._manifest["made_folder"])

    def register(self, data: Data, settings: dict[str, Any]) -> str:
        """Return a digest of data that the fit reads. The first must be what the folder is for."""
        roles = {"X": data.rows, "y": data.labels, "sample_weight": data.weights, "by": data.groups}
        sources = {role: source for role, source in roles.items() if source is not None}
        check_target(
            self.folder / _MANIFEST, True, (path for s in data.sources for path in s.stamp.paths)
        )
        fit = {
            "settings": {name: _storable(value) for name, value in settings.items()},
            "data": {role: identity(source, role) for role, source in sources.items()},
        }
        if self._manifest is None:
            self._manifest = self._resumed(fit, sources) or self._begun(fit, data)
        return digest(fit["data"])

    def seed(self, drawn: int) -> int:
        """Return the fit's next random seed: the one that it drew before, or else `drawn`."""
        assert self._manifest is not None
        seeds = self._manifest["seeds"]
        if self._seeds_given == len(seeds):
            seeds.append(int(drawn))
            save_record(self._manifest, self.folder / _MANIFEST)
        self._seeds_given += 1
        return seeds[self._seeds_given - 1]

    def load(self, key: str, reduction: Any, reader: Any) -> Any:
        """Return what was last saved under the digest of a pass, or None."""
        old = self._old_passes.take(reduction, reader)
        return self._read(self._pass(key))[1] or old

    def save(self, key: str, value: Any) -> None:
        """Start to store a tree of records under a digest, while the caller goes on."""
        self.wait()
        self._writing = self._writer.submit(save_record, value, self._pass(key))

    def wait(self) -> None:
        """Return once the latest save is stored, or raise its error."""
        if self._writing is not None:
            self._writing.result()

    def _resumed(self, fit: dict[str, Any], sources: dict[str, Source]) -> dict[str, Any] | None:
        if self.folder.exists() and not self.folder.is_folder():
            raise InputError(f"The checkpoint {self.folder.name} is a file. Give a folder.")
        passes = [self.folder / name for name in self._files(_PASS)]
        version, manifest = self._read(self.folder / _MANIFEST) if passes else (0, None)
        if manifest is None:
            return None
        old = version < FORMAT_VERSION
        described = migration.as_old_fit(fit, manifest, sources) if old else fit
        if reason := _mismatch(manifest["fit"], described):
            raise InputError(
                f"The checkpoint {self.folder.name} and this fit have different {reason}. Run the "
                "fit that made it, or start afresh with another folder or with this one removed."
            )
        if old:
            stored = (saved for made, saved in map(self._read, passes) if made < FORMAT_VERSION)
            self._old_passes = migration.OldPasses(stored, fit)
        return manifest | {"fit": fit}

    def _begun(self, fit: dict[str, Any], data: Data) -> dict[str, Any]:
        manifest = {"fit": fit, "seeds": [], "made_folder": not self.folder.exists()}
        arrays = (array for source in data.sources for array in source.stamp.arrays)
        manifest["lengths"] = {array.key: array.length for array in arrays}
        save_record(manifest, self.folder / _MANIFEST)
        return manifest

    def _read(self, file: Location) -> tuple[int, Any]:
        """Return a file's format version and its contents, which are None if it is absent."""
        try:
            return load_versioned(file) if file.exists() else (FORMAT_VERSION, None)
        except InputError as error:
            raise InputError(
                f"The checkpoint {file.name} cannot be read. Restore it, or remove it to do that "
                "part of the fit again."
            ) from error

    def _pass(self, key: str) -> Location:
        return self.folder / f"eigenstream-pass-{key}.npz"

    def _files(self, pattern: re.Pattern[str]) -> list[str]:
        names = self.folder.children() if self.folder.is_folder() else []
        return [name for name in names if pattern.fullmatch(name)]

    def _remove(self, with_folder: bool) -> None:
        # A file that stays behind must not cost the user a finished fit.
        with suppress(OSError, InputError):
            for name in (*self._files(_PASS), _MANIFEST):
                self.folder.ask(self.folder.fs.rm_file, (self.folder / name).path)
            for name in self._files(_DRAFT):
                shutil.rmtree((self.folder / name).path)
            if with_folder and self.folder.is_local:
                self.folder.fs.rmdir(self.folder.path)


def _mismatch(stored: dict[str, Any], fit: dict[str, Any]) -> str | None:
    """Return the first way in which two fits differ, in words that follow "different"."""
    if reason := difference(stored["settings"], fit["settings"]):
        return f"settings: {reason}"
    if alone := stored["data"].keys() ^ fit["data"].keys():
        return f"data: only one has {min(alone)}"
    for role, now in fit["data"].items():
        then = stored["data"][role]
        if reason := difference(then | {"stamp": ""}, now | {"stamp": ""}):
            return f"data: for {role}, the {reason}"
        if then["stamp"] != now["stamp"]:
            return f"data: the contents of {now['name']} have changed, or were written again"
    return None


def _storable(setting: Any) -> Any:
    """Return a setting as it would be read back. Of a random generator only the type is kept."""
    arrays: dict[str, Array] = {}
    try:
        return unpack(pack(setting, arrays), arrays)
    except TypeError:
        return type(setting).__name__

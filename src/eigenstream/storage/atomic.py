"""Writing aside and then renaming, so that a file is either whole or as it was before."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from eigenstream.errors import InputError
from eigenstream.sources.location import Location

_ZARR_ENTRY = re.compile(r"zarr\.json|\.zarray|\.zattrs|c|(c\.)?[0-9]+(\.[0-9]+)*")


def check_target(target: Location, overwrite: bool, inputs: Iterable[str] = ()) -> None:
    """Refuse a place that must not be written to. `inputs` are the URLs being read."""
    url = f"{target.url}/"
    for read in inputs:
        if url.startswith(f"{read}/") or f"{read}/".startswith(url):
            raise InputError(f"{target.name} is, or overlaps, the input. Write to another path.")
    if not target.exists():
        return
    if not overwrite:
        raise InputError(
            f"{target.name} already exists. Pass overwrite=True (--overwrite) to replace it."
        )
    if target.is_folder() and not all(map(_ZARR_ENTRY.fullmatch, target.children())):
        raise InputError(
            f"{target.name} is a folder that is not a result, so it is not replaced. "
            "Remove it yourself, or write to another path."
        )


@contextmanager
def staged(target: Location) -> Iterator[Path]:
    """Yield a local path to write a file or folder at, which then takes the target's place."""
    try:
        final = Path(target.url) if target.is_local else None
        if final is not None:
            final.parent.mkdir(parents=True, exist_ok=True)
        beside = None if final is None else final.parent
        with tempfile.TemporaryDirectory(".partial", f".{target.basename}.", beside) as folder:
            draft = Path(folder) / target.basename
            yield draft
            if final is None:
                target.fs.put(str(draft), target.path, recursive=draft.is_dir())
            else:
                _move(draft, final)
    except OSError as error:
        raise InputError(f"{target.name} cannot be written: {error.strerror or error}.") from error


def _move(draft: Path, final: Path) -> None:
    if draft.is_file():
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
    if final.exists() and (final.is_dir() or draft.is_dir()):
        shutil.move(final, draft.with_name("replaced"))
    draft.replace(final)

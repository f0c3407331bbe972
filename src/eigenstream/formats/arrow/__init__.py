"""Arrow IPC and Feather files, and Hugging Face datasets, which are folders of them."""

import json
from typing import Any

from eigenstream.data.request import Request, is_a
from eigenstream.data.source import Source
from eigenstream.errors import InputError, listing
from eigenstream.formats.damage import damaged
from eigenstream.formats.totals import open_tables
from eigenstream.io.location import Location

# A stream has no signature of its own: each of its messages starts with these four bytes.
_STREAM = b"\xff\xff\xff\xff"
_STREAM_ENDINGS = (".arrow", ".arrows", ".ipc", ".feather")


def claims(location: Location, head: bytes | None) -> bool:
    if head is not None:
        stream = head.startswith(_STREAM) and location.suffix in _STREAM_ENDINGS
        return stream or head.startswith((b"ARROW1", b"FEA1"))
    if location.is_store():
        return False
    names = set(location.children())
    return "dataset_dict.json" in names or {"state.json", "dataset_info.json"} <= names


def open_file(location: Location, inner: str, request: Request) -> Source:
    """Return the columns of a file, or of the files that `save_to_disk` put in a folder."""
    from eigenstream.formats.arrow.reader import IpcSource

    if not location.is_folder():
        return open_tables([IpcSource(location)], request, inner)
    shards = [IpcSource(file) for file in _shards(location)]
    for shard in shards:
        # Hugging Face always writes one.
        if not shard.has_end_mark:
            raise damaged(shard.location.name, "it lacks the mark that ends a stream")
    return open_tables(shards, request, inner)


def from_object(data: Any, request: Request, name: str) -> Source | None:
    if is_a(data, "datasets", "DatasetDict"):
        raise InputError(f"{name} holds the splits {listing(data)}. Give one, as {name}['train'].")
    is_column = is_a(data, "datasets.arrow_dataset", "Column")
    if not (is_column or is_a(data, "datasets", "Dataset")):
        return None
    from eigenstream.formats.arrow.dataset import ComputedColumn, DatasetSource

    data, column, whole = (data.source, data.column_name, data) if is_column else (data, "", data)
    if not is_a(data, "datasets", "Dataset") or data.format["type"] == "custom":
        if column:
            return None if request.labels else ComputedColumn(whole, name)
        raise InputError(
            f"{name} has a transform, which changes its rows as they are read. Give one of its "
            f"columns, or an iterator of its batches, or apply it with {name}.map(...)."
        )
    names = [column] if column else data.format["columns"]
    table = DatasetSource(data.select_columns(names) if column else data, names, name)
    return open_tables([table], request, column)


def _shards(folder: Location) -> list[Location]:
    """Return a saved dataset's files, and not the caches that later work leaves beside them."""
    if (folder / "dataset_dict.json").exists():
        splits = _listed(folder / "dataset_dict.json", "splits")
        raise InputError(
            f"{folder.name} holds the splits {listing(splits)}. "
            f"Name one, as in {folder.name}/{next(iter(splits), 'train')}."
        )
    files = [folder / shard["filename"] for shard in _listed(folder / "state.json", "_data_files")]
    if not files:
        raise InputError(f"{folder.name} has no rows. Save the dataset again.")
    for file in files:
        if not file.exists():
            raise InputError(
                f"{folder.name} lacks {file.basename}. Copy or save the dataset again."
            )
    return files


def _listed(file: Location, key: str) -> list[Any]:
    try:
        with file.open() as opened:
            return list(json.loads(opened.read())[key])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file.name} is damaged ({error}). Save the dataset again.") from error

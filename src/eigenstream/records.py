"""Records: frozen dataclasses that can be stored as JSON and plain arrays, or pickled.

Model files and checkpoints are trees of records. Only classes marked with `@record` can be rebuilt,
so loading never runs code from a file. A record's tag and field names are the format: a new field
needs a default, and any other change needs a new `FORMAT_VERSION` and a step in `migration.py`.
"""

import dataclasses
import hashlib
import json
import pkgutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any, TypeVar, dataclass_transform

import numpy as np
from numpy.typing import NDArray

from eigenstream import migration

T = TypeVar("T")

FORMAT_VERSION = 3

_CLASSES: dict[str, type] = {}
_TAGS: dict[type, str] = {}
# The folders whose modules are imported, in turn, to find a record that is not yet known.
_FOLDERS = ("fitting", "methods", "prepare", "moments", "wide", "diagnostics")


@dataclass_transform(frozen_default=True, eq_default=False)
def record(tag: str) -> Callable[[type[T]], type[T]]:
    """Make a class a frozen dataclass that is stored, and pickled, under `tag`.

    A class that a file or a pickle holds in another form gives that by `for_storage()` or
    `_for_pickle()`.
    """

    def register(cls: type[T]) -> type[T]:
        if tag in _CLASSES:
            raise TypeError(f"the record tag {tag!r} belongs to {_CLASSES[tag].__qualname__}")
        cls = dataclasses.dataclass(frozen=True, eq=False)(cls)
        _CLASSES[tag], _TAGS[cls] = cls, tag
        cls.__reduce_ex__ = _reduce  # type: ignore[assignment, method-assign]
        cls.__setstate__ = migration.set_state  # type: ignore[attr-defined]
        return cls

    return register


def class_of(tag: str, module: str | None = None) -> Any:
    """Return the class of a record tag, importing `module` or else others to find it."""
    if tag not in _CLASSES and module is not None:
        with suppress(ImportError):
            import_module(module)
    for folder in () if tag in _CLASSES else _FOLDERS:
        package = import_module(f"{__package__}.{folder}")
        for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            if tag not in _CLASSES:
                import_module(found.name)
        if tag in _CLASSES:
            break
    return _CLASSES[tag]


def changed(value: T, **changes: Any) -> T:
    """Return a record with other fields, as `replace` does, but sooner and without its checks."""
    own, fields = value.__dict__ | changes, value.__dataclass_fields__.keys()  # type: ignore[attr-defined]
    if own.keys() != fields:
        # The rest are cached values, which were those of the old fields.
        own = {name: item for name, item in own.items() if name in fields}
    copy = object.__new__(type(value))
    object.__setattr__(copy, "__dict__", own)
    return copy


def tag_of(value: Any) -> str | None:
    """Return the tag of a record, or None for anything else."""
    return _TAGS.get(type(value))


def build(tag: str, fields: dict[str, Any], version: int = FORMAT_VERSION) -> Any:
    """Return the record that was stored with these fields."""
    return class_of(tag)(**fields) if version == FORMAT_VERSION else migration.upgrade(tag, fields)


def pack(value: Any, arrays: dict[str, NDArray[Any]]) -> Any:
    """Return `value` in a form that JSON takes, having moved its arrays into `arrays`."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        name = f"array{len(arrays)}"
        arrays[name] = value
        return {"array": name}
    if isinstance(value, list):
        return [pack(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": pack(list(value), arrays)}
    if isinstance(value, dict):
        if all(type(key) is str for key in value):
            return {"dict": {key: pack(item, arrays) for key, item in value.items()}}
        return {"items": [pack(list(pair), arrays) for pair in value.items()]}
    if type(value) in _TAGS:
        value = value.for_storage() if hasattr(value, "for_storage") else value
        fields = {name: pack(item, arrays) for name, item in _fields(value).items()}
        return {"record": _TAGS[type(value)], "fields": fields}
    if hasattr(value, "tolist"):
        return pack(value.tolist(), arrays)
    raise TypeError(f"a {type(value).__name__} cannot be stored")


def unpack(packed: Any, arrays: Mapping[str, NDArray[Any]], version: int = FORMAT_VERSION) -> Any:
    """Return the value that `pack` was given."""
    match packed:
        case {"array": str(name)}:
            return arrays[name]
        case {"tuple": list(items)}:
            return tuple(unpack(items, arrays, version))
        case {"dict": dict(items)}:
            return {key: unpack(item, arrays, version) for key, item in items.items()}
        case {"items": list(pairs)}:
            return dict(unpack(pairs, arrays, version))
        case {"record": str(tag), "fields": dict(fields)}:
            return build(tag, unpack({"dict": fields}, arrays, version), version)
        case list():
            return [unpack(item, arrays, version) for item in packed]
        case dict():
            raise ValueError(f"an entry with the keys {sorted(packed)} is not known")
    return packed


def digest(value: Any) -> str:
    """Return a hash that differs whenever the contents of `value` do."""
    arrays: dict[str, NDArray[Any]] = {}
    hashed = hashlib.sha256(json.dumps(pack(value, arrays)).encode())
    for array in arrays.values():
        hashed.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    return hashed.hexdigest()[:32]


def difference(ours: Any, theirs: Any, name: str = "value") -> str | None:
    """Return the first way in which two values differ, in words, or None if they do not."""
    if ours is theirs:
        return None
    if type(ours) is type(theirs) and type(ours) in _TAGS:
        ours, theirs = _fields(ours), _fields(theirs)
    if isinstance(ours, dict) and isinstance(theirs, dict):
        found = (difference(ours.get(key), theirs.get(key), key) for key in ours | theirs)
        return next(filter(None, found), None)
    if _holds_arrays(ours) or _holds_arrays(theirs):
        return None if _same_arrays(ours, theirs) else f"{name} is not the same"
    if ours == theirs:
        return None
    return f"{name} is {_brief(ours)} in one and {_brief(theirs)} in the other"


def _holds_arrays(value: Any) -> bool:
    items = value if isinstance(value, tuple) else (value,)
    return any(isinstance(item, np.ndarray) for item in items)


def _same_arrays(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, tuple) and isinstance(theirs, tuple):
        return len(ours) == len(theirs) and not any(map(difference, ours, theirs))
    floats = all(isinstance(it, np.ndarray) and it.dtype.kind == "f" for it in (ours, theirs))
    return bool(np.array_equal(ours, theirs, equal_nan=floats))


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _brief(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:30]}...{text[-47:]}"


def _reduce(value: Any, protocol: int) -> Any:
    if type(value) not in _TAGS:
        return object.__reduce_ex__(value, protocol)
    value = value._for_pickle() if hasattr(value, "_for_pickle") else value
    # The module is a hint that spares a worker the search for the class.
    return unpickle, (_TAGS[type(value)], type(value).__module__, FORMAT_VERSION, _fields(value))


def unpickle(tag: str, module: str, version: int, fields: dict[str, Any]) -> Any:
    """Return a record without checking it again. Pickles name this function, so it stays here."""
    if version != FORMAT_VERSION:
        return build(tag, fields, version)
    value = object.__new__(class_of(tag, module))
    vars(value).update(fields)
    return value


# Older pickles name this function here.
blank = migration.placeholder

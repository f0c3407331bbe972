"""What the user is told when something is wrong, and the helpers that word it."""

import inspect
import warnings
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Any

_PACKAGE = str(Path(__file__).parent)


class InputError(ValueError):
    """Bad data, files or settings. The message names the place, the cause and the remedy.

    It is a `ValueError`. The model and any files are left as they were.

    Examples
    --------
    >>> try:
    ...     es.PCA(1).fit([[1.0, 2.0], [3.0, np.nan], [0.0, 1.0]])
    ... except es.InputError as error:
    ...     print("row 1" in str(error).lower())
    True
    """

    __module__ = "eigenstream"


class Unavailable(InputError, AttributeError):
    """A model cannot give this attribute, or not yet, so `hasattr` is False for it."""


class EigenstreamWarning(UserWarning):
    """Something the user should know about a result that is otherwise sound.

    Examples
    --------
    In a script, make every one an error.

    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=es.EigenstreamWarning):
    ...     pca = es.PCA(1).fit(np.eye(3))
    """

    __module__ = "eigenstream"


def warn(message: str) -> None:
    """Issue an `EigenstreamWarning` that points at the first caller outside the package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, EigenstreamWarning, stacklevel=level)


def require(module: str, extra: str) -> Any:
    """Return an optional library, or say which extra brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module}, which is not installed. "
            f'Run pip install ".[{extra}]" in the eigenstream folder.'
        ) from error


def one_of(name: str, value: object, allowed: tuple[object, ...]) -> None:
    """Refuse a parameter that is not among its allowed values."""
    if not any(isinstance(value, type(choice)) and value == choice for choice in allowed):
        raise InputError(f"{name}={value!r} is not known. Use one of {listing(allowed)}.")


def as_flag(name: str, value: Any) -> bool:
    """Return a parameter that must be true or false. `bool` would take "false" for true."""
    plain = value.item() if getattr(value, "shape", None) == () else value
    if not (isinstance(plain, int | float) and plain in (0, 1)):
        raise InputError(f"{name}={value!r} is not known. Use True or False.")
    return bool(plain)


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as '1 column' or '1,200 columns'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(items: Iterable[object], most: int = 12) -> str:
    """Return the first few items, quoted, and the number of the rest."""
    shown = [repr(item) for item in items]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def in_bytes(size: float) -> str:
    """Return a size as people write it, such as '320 MB'."""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.0f} PB"

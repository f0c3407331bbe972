"""The options of `open` for text files, checked and brought to one form."""

import codecs
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from eigenstream.data.request import Request
from eigenstream.errors import InputError, one_of


def with_text_options(
    request: Request,
    header: Any,
    delimiter: str | None,
    decimal: str | None,
    thousands: str | None,
    na_values: Any,
    encoding: str | None,
) -> Request:
    """Return the request with these options, or refuse one that cannot be met."""
    one_of("decimal", decimal, (None, ".", ","))
    for name, mark in (("delimiter", delimiter), ("thousands", thousands)):
        if mark is not None and not _is_mark(mark, ascii_only=name == "delimiter"):
            raise InputError(
                f'{name}={mark!r} cannot be used. Give one character, such as "," or " ", '
                "that is no letter, digit or quote."
            )
    if thousands is not None and thousands == decimal:
        raise InputError(f"decimal= and thousands= are both {decimal!r}. Give each its own mark.")
    return replace(
        request,
        header=_header_lines(header),
        delimiter=delimiter,
        decimal=decimal,
        thousands=thousands,
        na_values=None if na_values is None else _missing_cells(na_values),
        encoding=None if encoding is None else _codec_name(encoding),
    )


def _is_mark(mark: Any, ascii_only: bool) -> bool:
    single = isinstance(mark, str) and len(mark) == 1
    return single and not mark.isalnum() and mark not in '"\r\n' and mark.isascii() >= ascii_only


def _header_lines(header: Any) -> tuple[int, ...] | None:
    if header is None:
        return ()
    if isinstance(header, str) and header == "infer":
        return None
    lines = list(header) if np.iterable(header) else [header]
    whole = all(isinstance(line, Integral) and not isinstance(line, bool) for line in lines)
    if not lines or not whole or min(lines) < 0:
        raise InputError(
            f'header={header!r} cannot be used. Give "infer", a line number from 0, a list of '
            "them, or None for a file with no header."
        )
    return tuple(map(int, lines))


def _missing_cells(values: Any) -> tuple[str, ...]:
    items = [values] if isinstance(values, str) or not np.iterable(values) else list(values)
    if isinstance(values, dict) or not all(isinstance(item, str | Real) for item in items):
        raise InputError(
            f"na_values={values!r:.60} cannot be used. Give text or numbers, such as "
            '["?", -999]. They hold for every column.'
        )
    return tuple(sorted(str(item).strip() for item in items))


def _codec_name(encoding: str) -> str:
    try:
        "".encode(encoding)
    except (LookupError, TypeError):
        raise InputError(
            f'encoding={encoding!r} is not known. Give one such as "cp1252" or "utf-16".'
        ) from None
    return codecs.lookup(encoding).name

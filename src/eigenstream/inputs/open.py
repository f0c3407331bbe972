"""`open`, and the checks of its options."""

import codecs
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from eigenstream.data.request import Request, is_a
from eigenstream.data.source import Source
from eigenstream.data.views.nodata import as_nodata
from eigenstream.errors import InputError, one_of
from eigenstream.inputs.batches import OpenedBatches, is_one_batch, is_stream, with_rows
from eigenstream.inputs.data import values_beside
from eigenstream.inputs.open_source import OpenSource
from eigenstream.inputs.resolve import as_source, is_path, located


def open(
    path: Any,
    *,
    columns: str | Sequence[str] | None = None,
    ids: str | Sequence[str] | None = "infer",
    samples: str | int | Sequence[str | int] | None = None,
    rows: Any = None,
    nodata: float | str | None = None,
    header: Literal["infer"] | int | Sequence[int] | None = "infer",
    delimiter: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    na_values: str | float | Sequence[str | float] | None = None,
    encoding: str | None = None,
    storage_options: dict[str, Any] | None = None,
) -> Any:
    """Return a source, for when a bare path is not enough. No rows are read.

    Parameters
    ----------
    path : path, URL, glob, list of those, array, tensor, frame or batches
        The data. Of batches, such as a `DataLoader`'s, each is opened as it comes.
    columns : name or list of names, optional
        The columns to use, in this order. In a NetCDF file, a Zarr or HDF5 group or a `Dataset`,
        they are variables to put side by side.
    ids : "infer", name, list of names or None, default "infer"
        The columns that identify the rows. They are no features, results carry them, and they are
        compared with the ids of labels, weights and a second input. With None no ids are compared,
        so rows pair by position unchecked. Only `columns` makes an id a feature.
    samples : axis or list of axes, optional
        The axes that count rows, by name or by number. The others are flattened into columns.
        `[0, 1]` makes a row of each token of a (batch, tokens, width) tensor.
    rows : slice, boolean mask, increasing row numbers or name, optional
        The rows to use. A name is that of a boolean stored beside the data. Labels, weights and
        ids that are given by name follow the choice. With several sample axes, a mask may be an
        image over them.
    nodata : number or text, optional
        The stored value that marks a gap, in place of any that the file names. "none" means that
        every stored value is data. Labels that are opened with `nodata=0` and fitted with
        `missing="drop"` leave out the rows of class 0.
    header : "infer", line number, list of line numbers or None, default "infer"
        For a text file: the line, counted from 0, that names the columns. Of several, the first
        gives the names and the rest are skipped. None means that there is no header.
    delimiter : str, optional
        For a text file: the character between cells. " " stands for any run of blanks.
    decimal, thousands : str, optional
        For a text file: the marks in its numbers, such as "," and "." in 3.007,2.
    na_values : text, number or list of those, optional
        For a text file: more cells that mark a missing value, besides "", "NA", "n/a" and the like.
    encoding : str, optional
        For a text file that is not UTF-8: its encoding, such as "cp1252" or "utf-16".
    storage_options : dict, optional
        Passed to fsspec, such as the keys and endpoint of an object store.

    Returns
    -------
    OpenSource
        What any method takes as X. It has `shape`, `len`, `source[rows]` and `to_dask()`, and
        `np.asarray` and `write` take it. Batches give batches.

    Examples
    --------
    >>> np.save("cube.npy", np.ones((5, 20, 30)))
    >>> pixels = es.open("cube.npy", samples=[1, 2])
    >>> pixels.shape, pixels[::2].shape
    ((600, 5), (300, 5))
    """
    marker = None if nodata is None else as_nodata(nodata)
    id_names = _id_names(ids)
    labels = (marker, id_names) != (None, None) and _is_one_column(path)
    chosen, axes = _names_or_numbers("columns", columns), _names_or_numbers("samples", samples)
    request = Request(labels, chosen, axes, marker, id_names)
    request = _with_text_options(
        request, header, delimiter, decimal, thousands, na_values, encoding
    )
    if rows is not None and (is_stream(path) or is_one_batch(path)):
        raise InputError("rows= cannot choose among batches. Index each one, or give it weights.")
    if is_stream(path) or _lists_batches(path, request):
        batches = OpenedBatches(path, lambda batch, name: as_source(batch, request, name))
        return iter(batches) if isinstance(path, Iterator) else batches
    if is_one_batch(path):
        return with_rows(path, lambda batch: OpenSource(as_source, batch, request))
    source = OpenSource(as_source, located(path, "X", storage_options), request)
    if rows is None:
        return source
    stored = is_path(rows) or isinstance(rows, Source) or getattr(rows, "ndim", 1) > 1
    return source.with_rows(partial(values_beside, values=rows, name="rows") if stored else rows)


def _lists_batches(data: Any, request: Request) -> bool:
    """Tell a list of arrays in memory, each with the sample axes and more, from other lists."""
    if request.samples is None or not isinstance(data, list) or is_one_batch(data):
        return False
    arrays = all(hasattr(item, "__dlpack__") and item.ndim > len(request.samples) for item in data)
    return bool(data) and arrays


def _is_one_column(data: Any) -> bool:
    return getattr(data, "ndim", None) == 1 or is_a(data, "polars", "Series")


def _id_names(ids: Any) -> tuple[str, ...] | None:
    if ids is None:
        return ()
    if isinstance(ids, str) and ids == "infer":
        return None
    names = _listed(ids)
    if not all(isinstance(name, str | Integral) and not isinstance(name, bool) for name in names):
        raise InputError(
            f'ids={ids!r:.60} cannot be used. Give "infer", the name of a column, a list of names, '
            "or None to compare no ids."
        )
    return tuple(map(str, names))


def _names_or_numbers(option: str, value: Any) -> tuple[Any, ...] | None:
    if value is None:
        return None
    items = _listed(value)
    # A frame's columns may be labelled by anything, such as wavelengths.
    kinds = (str, Integral) if option == "samples" else object
    if not items or not all(isinstance(item, kinds) for item in items):
        raise InputError(
            f"{option}={value!r:.60} cannot be used. Give a name or a number, or a list of some."
        )
    return tuple(int(item) if isinstance(item, Integral) else item for item in items)


def _listed(value: Any) -> list[Any]:
    """Return the items of an option that takes one value or several."""
    return list(value) if np.iterable(value) and not isinstance(value, str) else [value]


def _with_text_options(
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
    if not single or mark.isalnum() or mark in '"\r\n':
        return False
    return mark.isascii() or not ascii_only


def _header_lines(header: Any) -> tuple[int, ...] | None:
    if header is None:
        return ()
    if isinstance(header, str) and header == "infer":
        return None
    lines = _listed(header)
    whole = all(isinstance(line, Integral) and not isinstance(line, bool) for line in lines)
    if not lines or not whole or min(lines) < 0:
        raise InputError(
            f'header={header!r} cannot be used. Give "infer", a line number from 0, a list of '
            "them, or None for a file with no header."
        )
    return tuple(map(int, lines))


def _missing_cells(values: Any) -> tuple[str, ...]:
    items = _listed(values)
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

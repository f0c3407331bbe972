"""A value that marks a gap, on any source."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from numbers import Real

import numpy as np

from eigenstream.blocks import Array, Rows, as_text, is_sparse
from eigenstream.data.request import NoData
from eigenstream.data.source import Box, Source
from eigenstream.data.views.base import Converted, View
from eigenstream.errors import InputError


@dataclass(frozen=True)
class MarkedName:
    """The name or path of some labels, and the value that marks a row without one."""

    name: str
    nodata: NoData

    def __fspath__(self) -> str:
        return self.name


def with_nodata(source: Source, nodata: NoData) -> Source:
    """Return the source with this value marking its gaps, in place of any that its file names."""
    marked = source.with_nodata(nodata)
    if marked is None:
        marked = View(source) if nodata == "none" else Masked(source, nodata)
    marked.stamp = source.stamp.with_options(nodata=nodata)
    return marked


def as_nodata(value: object) -> NoData:
    """Return what the user gave as `nodata` as a plain number, or else as text."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, str):
        for kind in (int, float):
            with suppress(ValueError):
                return kind(value)
        return "none" if value.lower() == "none" else value
    if isinstance(value, int) or (isinstance(value, Real) and not isinstance(value, bool)):
        return int(value) if isinstance(value, int) else float(value)
    raise InputError(f'nodata={value!r:.60} is not one value. Give a number, a label or "none".')


def require_storable(name: str, nodata: NoData, dtype: np.dtype) -> None:
    """Refuse a marker that no value of this type can equal, which would mark nothing."""
    if dtype.kind not in "biuf" or nodata == "none" or nodata != nodata:
        return
    if not isinstance(nodata, str):
        with np.errstate(all="ignore"), suppress(OverflowError):
            stored = dtype.type(nodata)
            if stored == nodata if dtype.kind != "f" else np.isinf(stored) == np.isinf(nodata):
                return
    raise InputError(
        f"{name} is stored as {dtype}, so no value of it is nodata={nodata!r}. "
        'Give the value as it is stored, or "none".'
    )


class Masked(Converted):
    """Values that equal `nodata` become NaN among floats, None among text, and else masked."""

    def __init__(self, source: Source, nodata: NoData) -> None:
        super().__init__(source, partial(Masked, nodata=nodata))
        self._nodata, dtype = nodata, source.dtype
        require_storable(source.name, nodata, dtype)
        if source.info.sparse and nodata == 0:
            raise InputError(
                f"{source.name} is sparse and does not store its zeros, so they cannot mark gaps. "
                "Leave nodata=0 off, or give a dense array."
            )
        if source.info.sparse:
            dtype = np.result_type(dtype, np.float32)
        self._describe(
            dtype=dtype if dtype.kind in "biufMm" else np.dtype(object),
            gap_rule=f"nodata={nodata!r}",
            chunks=source.info.chunks,
            in_place=False,
        )

    def with_nodata(self, nodata: NoData) -> Source:
        return with_nodata(self.source, nodata)

    def read_bytes(self, block_rows: int) -> int:
        values = 4 * (self.info.entries or 0) or self.width
        return super().read_bytes(block_rows) + block_rows * values * (2 * self.dtype.itemsize + 2)

    def box(self, box: Box) -> Array:
        return super().box(box) if self.info.sparse else self.convert(self.source.box(box))

    def convert(self, rows: Rows) -> Rows:
        if is_sparse(rows):
            marked = rows.astype(self.dtype)
            marked.data[self._equal(rows.data)] = np.nan
            return marked
        gaps = self._equal(np.ma.getdata(rows))
        if self.dtype.kind in "fO":
            rows = rows.astype(self.dtype)
            np.ma.getdata(rows)[gaps] = np.nan if self.dtype.kind == "f" else None
            return rows
        return np.ma.MaskedArray(rows, gaps) if gaps.any() else rows

    def _equal(self, values: Array) -> Array:
        if values.dtype.kind not in "biuf":
            # Labels in a text file are text, so 0 stands for "0" and for "0.0" too.
            words = [str(as_text(value)) for value in values.ravel().tolist()]
            marks = {word for word in set(words) if as_nodata(word) == self._nodata}
            return np.array([word in marks for word in words], bool).reshape(values.shape)
        with np.errstate(over="ignore"):
            equal = values == self._nodata
            # A table of mixed types gives its single-precision columns as doubles.
            if values.dtype == np.float64 and 0 < abs(single := np.float32(self._nodata)) < np.inf:
                equal |= values == single
        return np.asarray(equal)

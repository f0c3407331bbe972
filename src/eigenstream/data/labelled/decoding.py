"""From stored values to the numbers that they stand for, by the CF conventions.

xarray unpacks. The gaps are found here, because xarray passes values that are outside the valid
range or were never written, and turns integer labels that have a fill value into floats.
"""

import warnings
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from eigenstream.blocks import Array, as_text
from eigenstream.data.labelled.variable import Variable
from eigenstream.data.request import NoData
from eigenstream.data.views.nodata import require_storable
from eigenstream.errors import InputError, require

PACKING = ("scale_factor", "add_offset")
FILLS = ("_FillValue", "missing_value")
_LIMITS = ("valid_range", "valid_min", "valid_max")
ENCODING = (*PACKING, *FILLS, "_Unsigned", *_LIMITS)
"""The attributes that say how values are stored."""
NODATA = ("nodata", "nodatavals")
"""How tools for rasters name a fill value. xarray leaves such values as they are."""
_DESCRIPTIVE = ("units", "calendar", "standard_name", "long_name", "axis", "positive")

# What NetCDF leaves where nothing was written. Bytes have no such value: all 256 are data.
_UNWRITTEN_FLOAT = 15 * 2.0**119
_UNWRITTEN = {
    "i2": 1 - 2**15,
    "u2": 2**16 - 1,
    "i4": 1 - 2**31,
    "u4": 2**32 - 1,
    "i8": 2 - 2**63,
    "u8": 2**64 - 2,
}


class Decoder:
    """Decodes blocks of a variable. Gaps are NaN among floats, and masked among integers."""

    def __init__(self, variable: Variable, nodata: NoData | None = None) -> None:
        """A `nodata` value takes the place of the fill values. "none" lifts the limits too."""
        stored, attrs = variable.dtype, variable.attrs
        if variable.undone is not None:
            stored, attrs = variable.undone[0], variable.undone[1] | attrs
        self._stored = self._meant = stored = _native(stored)
        self._packing = {key: _factor(variable, attrs, key) for key in PACKING if key in attrs}
        self._fills: list[Any] = []
        self._limits: list[Any] = [None, None]
        self._limits_unpacked = False
        self.rule = ""
        """What marks a gap, in the words of the file."""
        self.dtype = np.dtype(object) if stored.kind in "OSTU" else stored
        if stored.kind not in "iuf":
            return
        sign = {"true": "u", "false": "i"}.get(str(attrs.get("_Unsigned")).lower())
        if sign and stored.kind != "f":
            self._meant = np.dtype(f"{sign}{stored.itemsize}")
        if nodata != "none":
            self._read_marks(variable, attrs, nodata)
        kinds = tuple((key, factor.dtype) for key, factor in self._packing.items())
        self.dtype = _unpacked_type(self._meant, kinds)
        if variable.undone is not None:
            self._after_xarray(_native(variable.dtype))

    def __call__(self, block: Array) -> Array:
        """Return the decoded values, which are `block` itself if there is nothing to change."""
        if block.dtype.kind in "OSTU":
            return _text(block)
        stored, gaps = np.ma.getdata(block), np.ma.getmask(block)
        if stored.dtype.kind not in "iuf":
            return block
        values = stored.astype(self._stored, copy=False).view(self._meant)
        for fill in self._fills:
            gaps = _either(gaps, values == fill)
        unpacked = _unpacked(values, self._packing)
        for limit, beyond in zip(self._limits, (np.less, np.greater), strict=True):
            if limit is not None:
                gaps = _either(gaps, beyond(unpacked if self._limits_unpacked else values, limit))
        if not gaps.any():
            return unpacked
        if unpacked.dtype.kind != "f":
            return np.ma.MaskedArray(unpacked, gaps)
        unpacked = unpacked.copy() if np.may_share_memory(unpacked, stored) else unpacked
        np.copyto(unpacked, np.nan, where=gaps)
        return unpacked

    def _read_marks(self, variable: Variable, attrs: dict[str, Any], nodata: NoData | None) -> None:
        marks = {key: _numbers(attrs.get(key)) for key in (*FILLS, *NODATA)}
        if nodata is not None:
            require_storable(variable.name, nodata, self._meant)
            marks = {"nodata": [nodata]}
        by_default = variable.is_netcdf and "_FillValue" not in attrs
        unwritten = _unwritten(self._stored, by_default)
        done = FILLS if variable.undone is not None else ()
        fills = [number for key, numbers in marks.items() if key not in done for number in numbers]
        self._fills = self._as_stored(unwritten + fills)
        self._read_limits(attrs)
        marks |= {key: _numbers(attrs.get(key)) for key in _LIMITS}
        rules = [
            f"{key}={numbers[0] if len(numbers) == 1 else numbers}"
            for key, numbers in marks.items()
            if key not in done and not np.isnan(np.array(numbers, float)).all()
        ]
        rules += [f"NetCDF's default _FillValue={fill:.10g}" for fill in unwritten if by_default]
        self.rule = ", ".join(rules)

    def _as_stored(self, numbers: list[Any]) -> list[Any]:
        """Return the distinct numbers as the stored values are compared with them."""
        if self._stored.kind == "f":
            with np.errstate(over="ignore"):
                pairs = [(number, self._stored.type(number)) for number in numbers]
            # Infinity may be a fill value, but not one that is only too large for the type.
            numbers = [stored for number, stored in pairs if np.isinf(stored) == np.isinf(number)]
        elif self._meant != self._stored:
            modulus, least = 2 ** (8 * self._meant.itemsize), np.iinfo(self._meant).min
            numbers = [(number - least) % modulus + least for number in numbers]
        return list(dict.fromkeys(number for number in numbers if not np.isnan(number)))

    def _read_limits(self, attrs: dict[str, Any]) -> None:
        both = _numbers(attrs.get("valid_range"))
        ends = [_numbers(attrs.get(key)) for key in ("valid_min", "valid_max")]
        ends = [[item] for item in both] if len(both) == 2 else ends
        # The conventions ask for packed limits, and files that give unpacked ones use floats.
        floats = any(isinstance(item, float) for end in ends for item in end)
        self._limits_unpacked = floats and bool(self._packing) and self._stored.kind != "f"
        ends = ends if self._limits_unpacked else [self._as_stored(end) for end in ends]
        self._limits = [end[0] if end else None for end in ends]

    def _after_xarray(self, dtype: np.dtype) -> None:
        """Look for the gaps that xarray left among values that it has unpacked."""

        def unpacked(number: Any) -> Any:
            if number is None or not self._packing:
                return number
            if self._meant.kind != "f":
                number = min(max(number, np.iinfo(self._meant).min), np.iinfo(self._meant).max)
            return _unpacked(np.array([number], self._meant), self._packing)[0]

        self._fills = [unpacked(fill) for fill in self._fills]
        if not self._limits_unpacked:
            turn = -1 if self._packing.get("scale_factor", 1) < 0 else 1
            self._limits = [unpacked(limit) for limit in self._limits[::turn]]
        self._packing, self._stored, self._meant, self.dtype = {}, dtype, dtype, dtype


def _unpacked(values: Array, packing: dict[str, Any]) -> Array:
    if not packing:
        return values
    xarray = require("xarray", "netcdf")
    packed = xarray.Variable("item", values.ravel(), packing)
    with np.errstate(over="ignore"):
        unpacked = xarray.conventions.decode_cf_variable("item", packed, decode_times=False)
        return unpacked.values.reshape(values.shape)


@cache
def _unpacked_type(stored: np.dtype, packing: tuple[tuple[str, np.dtype], ...]) -> np.dtype:
    return _unpacked(np.zeros(1, stored), {key: kind.type(1) for key, kind in packing}).dtype


def _unwritten(stored: np.dtype, integers_too: bool) -> list[Any]:
    if stored.kind == "f":
        return [_UNWRITTEN_FLOAT]
    code = stored.str[1:]
    return [_UNWRITTEN[code]] if integers_too and code in _UNWRITTEN else []


def _numbers(value: Any) -> list[Any]:
    """Return the numbers of an attribute, which some programs write as text."""
    values = np.ravel([] if value is None else value)
    if values.dtype.kind in "iuf":
        return values.tolist()
    with suppress(TypeError, ValueError):
        return values.astype(float).tolist()
    return []


def _factor(variable: Variable, attrs: dict[str, Any], key: str) -> Any:
    """Return a scale or offset as a float, in single precision only if it was stored so."""
    numbers = _numbers(attrs[key])
    if len(numbers) != 1 or not np.isfinite(numbers[0]):
        raise InputError(
            f"{variable.name} has {key}={attrs[key]!r:.60}, so its values cannot be unpacked. "
            "Set that attribute to one number."
        )
    single = _native(np.asarray(attrs[key]).dtype) == np.float32
    return (np.float32 if single else np.float64)(numbers[0])


def _native(dtype: np.dtype) -> np.dtype:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def _either(gaps: Any, more: Array) -> Array:
    return more if gaps is np.ma.nomask else np.logical_or(more, gaps, out=more)


def _text(block: Array) -> Array:
    words = (as_text(value) for value in block.flat)
    text = np.fromiter(
        (str(word) if isinstance(word, str) else word for word in words), object, block.size
    )
    return text.reshape(block.shape)


def description(attrs: dict[str, Any]) -> dict[str, str]:
    """Return the attributes that still hold for a variable's values once they are decoded."""
    return {key: attrs[key] for key in _DESCRIPTIVE if isinstance(attrs.get(key), str)}


def clock(attrs: dict[str, Any]) -> dict[str, str]:
    """Return the attributes that give the numbers of a time coordinate their meaning."""
    return {"units": attrs["units"], "calendar": attrs.get("calendar", "standard")}


def as_dates(numbers: Array, attrs: dict[str, Any]) -> Array:
    """Return times as datetime64, or as cftime dates in calendars that datetime64 lacks."""
    xarray = require("xarray", "netcdf")
    known = np.ma.filled(numbers.astype(float), np.nan) if np.ma.is_masked(numbers) else numbers
    coder = xarray.coders.CFDatetimeCoder(time_unit="us")
    # Its warnings are about settings of xarray's that the user cannot change here.
    with warnings.catch_warnings(action="ignore", category=xarray.SerializationWarning):
        dates = coder.decode(xarray.Variable("time", known.ravel(), clock(attrs))).values
    return dates if dates.dtype.kind == "O" else dates.astype("M8[us]")

"""The variables stored beside rows that `regress_out` and `by` name, and the parts of dates."""

import datetime
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from eigenstream.blocks import Array, Rows, as_text
from eigenstream.data.data import Cursor, cursor_bytes, of_one_length
from eigenstream.data.source import ColumnChoice, Source
from eigenstream.data.stamp import Stamp
from eigenstream.data.views.base import Converted, View, made_from
from eigenstream.errors import InputError, listing, require
from eigenstream.prepare.steps import TOTAL_COUNTS

DATE_PARTS = ("year", "season", "quarter", "month", "day", "dayofyear", "dayofweek", "hour")
_SEASONS = np.array(["DJF", "MAM", "JJA", "SON"])


@dataclass(frozen=True)
class Covariate:
    """How stored values become float64 numbers, or levels as text. Missing ones are masked."""

    name: str
    categorical: bool
    part: str | None = None
    """The part of a date that is wanted."""
    calendar: str | None = None
    """The calendar of dates that are stored as text."""
    argument: str = "regress_out"
    """What messages call it."""

    def convert(self, stored: Array) -> Array:
        values, gaps = np.ma.getdata(stored), np.ma.getmaskarray(stored) | _gaps(stored)
        present = self._converted(values[~gaps])
        converted = np.zeros(len(values), present.dtype)
        converted[~gaps] = present
        return np.ma.MaskedArray(converted, gaps)

    def _converted(self, values: Array) -> Array:
        if not len(values):
            return np.zeros(0)
        if values.dtype.kind == "S" or isinstance(values[0], bytes):
            values = np.array([as_text(item) for item in values.tolist()], str)
        if self.part or self.calendar or isinstance(values[0], np.datetime64 | datetime.date):
            try:
                return self._of_dates(values)
            except ValueError as error:
                raise InputError(
                    f"{self.argument}: {self.name!r} is not of dates ({error}). Store them as "
                    "dates, or as text such as 2024-01-31."
                ) from None
        if values.dtype.kind == "m":
            return values / np.timedelta64(1, "D")
        return _as_levels(values) if self.categorical else values.astype(np.float64)

    def _of_dates(self, values: Array) -> Array:
        """Return the days since 1970, or a part of each date as a level."""
        if values.dtype.kind in "biuf":
            raise ValueError("it holds numbers")
        distinct, codes = np.unique(values, return_inverse=True)
        if distinct.dtype.kind == "M":
            distinct = distinct.astype("M8[us]").astype(object)
        dates = [self._date(item) for item in distinct.tolist()]
        if self.part is None:
            return np.array([_elapsed_days(date) for date in dates])[codes]
        return np.array([_part_of(date, self.part) for date in dates], str)[codes]

    def _date(self, item: Any) -> Any:
        if not isinstance(item, str):
            return item
        if self.calendar is None:
            return datetime.datetime.fromisoformat(item)
        day, _, clock = item.partition("T")
        time = datetime.time.fromisoformat(clock or "00:00")
        fields = *map(int, day.rsplit("-", 2)), time.hour, time.minute, time.second
        return require("cftime", "netcdf").datetime(
            *fields, time.microsecond, calendar=self.calendar
        )


def _gaps(values: Array) -> Array:
    values = np.ma.getdata(values)
    if values.dtype.kind in "OT":
        return np.array([item is None or item != item or item == "" for item in values], bool)
    return values == values.dtype.type() if values.dtype.kind in "SU" else values != values


def _as_levels(values: Array) -> Array:
    """Return categories as text, in which 1 and 1.0 are one level."""
    if values.dtype.kind == "f" and (values == np.rint(values)).all():
        values = values.astype(np.int64)
    elif values.dtype.kind == "f":
        return np.array([str(item).removesuffix(".0") for item in values.tolist()])
    return np.array(values.tolist(), str)


def _elapsed_days(date: Any) -> float:
    if not hasattr(date, "hour"):
        date = datetime.datetime.combine(date, datetime.time())
    start = date.replace(year=1970, month=1, day=1, hour=0, minute=0, second=0, microsecond=0)
    return float((date - start) / datetime.timedelta(days=1))


def _part_of(date: Any, part: str) -> Any:
    match part:
        case "season":
            return _SEASONS[date.month % 12 // 3]
        case "quarter":
            return (date.month + 2) // 3
        case "dayofyear":
            return date.timetuple().tm_yday
        case "dayofweek":
            return date.timetuple().tm_wday
    return getattr(date, part, 0)


class WithCovariates(View):
    """The rows of a source, whose readers also read some `stored` variables."""

    def __init__(self, source: Source, stored: dict[Covariate, Source]) -> None:
        super().__init__(source)
        self.stored, parts = stored, [source, *stored.values()]
        self.stamp = replace(source.stamp, files=Stamp.joined(it.stamp for it in parts).files)
        self._describe(
            lazy=tuple(array for part in parts for array in part.info.lazy),
            local=any(part.info.local for part in parts),
            held_row_bytes=sum(part.info.held_row_bytes for part in parts),
        )

    def over(self, source: Source) -> Source:
        return with_covariates(source, [covariate.name for covariate in self.stored])

    def read_bytes(self, block_rows: int) -> int:
        return super().read_bytes(block_rows) + sum(map(cursor_bytes, self.stored.values()))

    def window(self, start: int, stop: int) -> Any:
        windows = (part.window(start, stop) for part in (self.source, *self.stored.values()))
        return made_from(partial(_of_parts, tuple(self.stored)), *windows)


def _of_parts(covariates: tuple[Covariate, ...], rows: Source, *stored: Source) -> Source:
    return WithCovariates(rows, dict(zip(covariates, stored, strict=True)))


class CovariateCursor:
    """Hands out the covariates of a range of rows, any number at a time."""

    def __init__(self, rows: Source, names: Iterable[str], start: int, stop: int) -> None:
        rows = with_covariates(rows, names)
        stored = rows.stored if isinstance(rows, WithCovariates) else {}
        self._cursors = {key: Cursor(source, start, stop) for key, source in stored.items()}

    def take(self, count: int) -> dict[str, Array]:
        """Return the next `count` values of each covariate, by its name."""
        return {key.name: key.convert(cursor.take(count)) for key, cursor in self._cursors.items()}


def with_covariates(rows: Source, names: Iterable[str]) -> Source:
    """Return the rows with these variables. "total_counts" is left out if it is not stored."""
    names = list(names)
    if not names or isinstance(rows, WithCovariates):
        return rows
    stored = dict(filter(None, (_found(rows, name) for name in names)))
    return _of_parts(tuple(stored), *of_one_length([rows, *stored.values()]))


def stored_names(names: Iterable[str]) -> list[str]:
    """Return the names under which covariates may be stored, such as "time" for "time.month"."""
    return [found for name in names for found in dict.fromkeys((name, split_date_part(name)[0]))]


def split_date_part(name: str) -> tuple[str, str | None]:
    stem, _, part = name.rpartition(".")
    return (stem, part) if stem and part in DATE_PARTS else (name, None)


def _found(rows: Source, name: str) -> tuple[Covariate, Source] | None:
    for stored, part in dict.fromkeys([(name, None), split_date_part(name)]):
        try:
            source = rows.sibling(stored)
        except InputError as error:
            reason = str(error).partition(" Give the values themselves")[0]
            continue
        info = source.info
        if info.width != 1:
            raise InputError(f"regress_out: {source.name} does not have one value for each row.")
        if info.categorical is False and info.dtype.hasobject:
            source = source.select(ColumnChoice(as_numbers=True))
        categorical = info.categorical or source.dtype.kind not in "iuf"
        return Covariate(name, categorical, part, info.calendar), source
    if name == TOTAL_COUNTS:
        return None
    parts = f" The parts of a date are {listing(DATE_PARTS)}." if "." in name else ""
    raise InputError(
        f"regress_out needs {name!r} to be stored beside {rows.name}. {reason}{parts} Give data "
        "that has it, such as an AnnData, a table or a DataArray."
    )


class DateKeys(Converted):
    """Dates as the keys of groups: a `part` of each, such as its month, or the whole as text.

    A missing date stays missing.
    """

    def __init__(self, source: Source, part: str | None) -> None:
        super().__init__(source, partial(DateKeys, part=part))
        self._part = part
        self.stamp = replace(source.stamp, options={**source.stamp.options, "part of a date": part})
        self._describe(dtype=np.dtype(object if part in (None, "season") else np.int64))

    def convert(self, rows: Rows) -> Rows:
        return self._keys(rows[:, 0])[:, None]

    def _keys(self, dates: Array) -> Array:
        if self._part is None:
            gaps = np.ma.getmaskarray(dates) | np.isnat(np.ma.getdata(dates))
            return np.where(gaps, "", np.datetime_as_string(np.ma.getdata(dates), "auto"))
        parts = Covariate(self.name, True, self._part, self.info.calendar, "by").convert(dates)
        gaps = np.ma.getmaskarray(parts)
        if self._part == "season":
            return np.where(gaps, "", np.ma.getdata(parts).astype(str))
        return np.ma.MaskedArray(np.ma.filled(parts, "0").astype(np.int64), gaps)

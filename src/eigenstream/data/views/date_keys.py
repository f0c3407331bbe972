"""Dates as the keys of groups: a part of each, such as its month, or the whole as text."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from eigenstream.blocks import Array
from eigenstream.data.source import Source
from eigenstream.data.views.base import View, made_from
from eigenstream.data.views.covariates import Covariate


class DateKeys(View):
    """A missing date stays missing."""

    def __init__(self, source: Source, part: str | None) -> None:
        super().__init__(source)
        self._part = part
        self.stamp = replace(source.stamp, options={**source.stamp.options, "part of a date": part})
        self._describe(dtype=np.dtype(object if part in (None, "season") else np.int64), array=None)

    def over(self, source: Source) -> Source:
        return DateKeys(source, self._part)

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Array]:
        for block in self.source.read(start, stop, block_rows):
            yield self._keys(block[:, 0])[:, None]

    box = Source.box

    def window(self, start: int, stop: int) -> Any:
        return made_from(partial(DateKeys, part=self._part), self.source.window(start, stop))

    def _keys(self, dates: Array) -> Array:
        if self._part is None:
            gaps = np.ma.getmaskarray(dates) | np.isnat(np.ma.getdata(dates))
            return np.where(gaps, "", np.datetime_as_string(np.ma.getdata(dates), "auto"))
        parts = Covariate(self.name, True, self._part, self.info.calendar, "by").convert(dates)
        gaps = np.ma.getmaskarray(parts)
        if self._part == "season":
            return np.where(gaps, "", np.ma.getdata(parts).astype(str))
        return np.ma.MaskedArray(np.ma.filled(parts, "0").astype(np.int64), gaps)

"""What `open` returns."""

import copy
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from eigenstream.blocks import Array
from eigenstream.data.request import Request
from eigenstream.data.row_order import require_same_order
from eigenstream.data.source import ColumnChoice, Source
from eigenstream.data.views.base import View
from eigenstream.data.views.rows import chosen_rows, row_numbers
from eigenstream.errors import InputError, warn
from eigenstream.formats.registry import open_object
from eigenstream.io.location import Location


class OpenSource(View):
    """Data that has been opened and not read. Give it to any method as X.

    `source[rows]` is another source, of the rows that a slice, a boolean mask or increasing row
    numbers choose. With `shape` and `len`, that lets scikit-learn cross-validate on it.

    If its files are written again, it is opened afresh when it is next used.

    Attributes
    ----------
    shape : tuple of int
        The number of rows and of columns.
    """

    def __init__(
        self, opener: Callable[[Any, Request], Source], data: Any, request: Request
    ) -> None:
        super().__init__(opener(data, request))
        self._opener, self._data, self._request = opener, data, request

    def current(self, request: Request = Request()) -> Source:  # noqa: B008
        """Return the source of the data as it is now, with any further options."""
        # MATLAB has no vectors, and reads a matrix of one row as one only for labels.
        if not request.is_plain or (request.labels and self.n_rows == 1 < self.width):
            return self._opener(self._data, request.over(self._request))
        # Nothing tells whether a store that has no files, such as one in memory, has changed.
        unknown = not (self.stamp.files or self.info.in_memory or self.info.lazy)
        if unknown or not self.stamp.is_current():
            View.__init__(self, self._opener(self._data, self._request))
        return self.source

    def __getstate__(self) -> dict[str, Any]:
        """Leave behind a library's object, which may hold an open file."""
        given = self._data if isinstance(self._data, list | tuple) else [self._data]
        named = all(isinstance(item, str | os.PathLike | Location | Source) for item in given)
        return vars(self) if named else vars(self) | {"_data": self.source}

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and of columns."""
        return len(self), self.width

    def __len__(self) -> int:
        View.__init__(self, self.current().with_counts())
        return self.n_rows

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, rows: Any) -> "OpenSource":
        if isinstance(rows, tuple) and len(rows) == 2 and _takes_all(rows[1]):
            rows = rows[0]
        if isinstance(rows, tuple | str):
            raise InputError(
                f"Only the rows of {self.name} can be chosen by index. Use open(..., columns=) "
                "for columns, and open(..., rows=) for a stored mask."
            )
        return self.with_rows(rows)

    def to_dask(self) -> Any:
        """Return the rows as a lazy Dask array, so that a step of your own is a `map_blocks`.

        Returns
        -------
        Dask array of the shape `shape`
            Each block holds whole rows, and is dense. Gaps are NaN, so integers that may have gaps
            become floats.

        Examples
        --------
        >>> np.save("counts.npy", np.array([[1, 4], [9, 16], [25, 36]]))
        >>> roots = es.open("counts.npy").to_dask().map_blocks(np.sqrt)
        >>> es.PCA(1).fit(roots).mean_
        array([3., 4.])
        """
        from eigenstream.engine.as_array import lazy_rows

        return lazy_rows(self._with_warnings())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """Return all the rows in memory, as `to_dask` describes them."""
        from eigenstream.engine.as_array import loaded_rows

        if copy is False:
            raise InputError(f"{self.name} must be read to give an array. Leave copy=False off.")
        return loaded_rows(self._with_warnings(), dtype)

    def _with_warnings(self) -> Source:
        for warning in (source := self.current()).warnings():
            warn(warning)
        return source

    def with_rows(self, rows: Any) -> "OpenSource":
        """Return the source of the rows that a slice, a mask or numbers choose.

        `rows` may also be a function that finds a stored mask, given the source of all the rows.
        """
        if not self.info.counted:
            len(self)
        return OpenSource(partial(_some_rows, copy.copy(rows)), self, Request())

    def select(self, choice: ColumnChoice) -> "OpenSource":
        return OpenSource(partial(_some_columns, choice), self, Request())


def _takes_all(index: Any) -> bool:
    return index is Ellipsis or (isinstance(index, slice) and index == slice(None))


def _some_rows(rows: Any, whole: OpenSource, request: Request) -> Source:
    if request.samples is not None:
        raise InputError(
            f"Some rows of {whole.name} were chosen, so no other axes can count them. "
            "Give samples= and rows= to one call of open."
        )
    source = whole.current(request).with_counts()
    rows = rows(source) if callable(rows) else rows
    view = chosen_rows(source, row_numbers(source, rows))
    mask = rows if isinstance(rows, Source) else open_object(rows, Request(labels=True), "the mask")
    if mask is not None:
        require_same_order(source, mask)
    if isinstance(rows, Source):
        view.stamp = view.stamp.watching(rows.stamp)
    return view


def _some_columns(choice: ColumnChoice, whole: OpenSource, request: Request) -> Source:
    return whole.current(request).select(choice)

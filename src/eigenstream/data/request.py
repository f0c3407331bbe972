"""What a format is asked to open, and the helpers that find it."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from eigenstream.errors import InputError, listing

TEXT_OPTIONS = ("header", "delimiter", "decimal", "thousands", "na_values", "encoding")

NoData = int | float | str
"""The stored value that marks a gap, or "none" if no value does."""


@dataclass(frozen=True)
class Request:
    """What is wanted from a file, beyond its path."""

    labels: bool = False
    """One value for each row, such as labels, weights or ids, and not a matrix."""
    columns: tuple[str, ...] | None = None
    samples: tuple[str | int, ...] | None = None
    nodata: NoData | None = None
    ids: tuple[str, ...] | None = None
    """What identifies the rows. If it is empty no ids are compared, and None infers them."""
    inferred_ids: dict[str, bool] | None = field(default=None, compare=False)
    """Whether each name is that of an id. The first of several files fills it in for the rest."""

    header: tuple[int, ...] | None = None
    """The header's lines, from 0, which are none if it is empty. None leaves it to be inferred."""
    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    na_values: tuple[str, ...] | None = None
    encoding: str | None = None

    @property
    def text_options(self) -> dict[str, Any]:
        """The options for text files that were given."""
        return {name: value for name in TEXT_OPTIONS if (value := getattr(self, name)) is not None}

    @property
    def is_plain(self) -> bool:
        """Whether no option of `open` was given."""
        return self == Request(self.labels)

    def over(self, earlier: "Request") -> "Request":
        """Return this request, with the options that it lacks taken from an earlier one."""
        given = {name: value for name, value in vars(self).items() if value is not None}
        return replace(earlier, **given)


def only_array(container: str, shapes: dict[str, tuple[int, ...]], request: Request) -> str:
    """Return the name of the one array in a container that can serve, or list what is there."""
    axes = 1 if request.labels else 2
    fitting = [name for name, shape in shapes.items() if min(len(shape), 2) == axes]
    if request.labels and not fitting:
        # Labels may be an image.
        fitting = [name for name, shape in shapes.items() if shape]
    if len(fitting) == 1:
        return fitting[0]
    example = f" Add a name, as in {container}/{(fitting or list(shapes))[0]}." if shapes else ""
    raise InputError(f"{container} holds {listing(shapes) or 'no arrays'}.{example}")


def no_such(container: str, name: str, there: Sequence[str]) -> InputError:
    """Return the error for a name that is not in a container."""
    return InputError(
        f"{container} has nothing named {name!r}. It holds {listing(there) or 'no arrays'}."
    )


def is_a(data: Any, module: str, *classes: str) -> bool:
    """Return whether `data` is of a library's class, without importing the library."""
    library = sys.modules.get(module)
    return any(isinstance(data, getattr(library, name, ())) for name in classes)

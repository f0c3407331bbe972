"""Pickling a public class by its name, so that a pickle outlives the layout of the package."""

import sys
from typing import Any, SupportsIndex


class PickledByName:
    """A public class. One that a user derives from it is pickled in the usual way."""

    __slots__ = ()

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        name = type(self).__name__
        if public_class(name) is not type(self):
            return super().__reduce_ex__(protocol)
        return blank, (name,), self.__getstate__()


def public_class(name: str) -> Any:
    """Return what the package exports under a name, or None."""
    package = sys.modules["eigenstream"]
    return getattr(package, name) if name in package.__all__ else None


def blank(name: str) -> Any:
    """Return an object without its state. Pickles name this function, so it stays where it is."""
    return object.__new__(public_class(name))

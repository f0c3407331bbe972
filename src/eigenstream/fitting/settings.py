"""What the user asked for: a method by name, and its parameters."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Number
from typing import Any

import numpy as np

from eigenstream.blocks import Array
from eigenstream.errors import InputError, one_of
from eigenstream.fitting.missing import require_rule
from eigenstream.methods.base import Method
from eigenstream.methods.registry import method_named
from eigenstream.prepare.preprocessor import Preprocessor
from eigenstream.prepare.steps import Prepare, request_mismatch
from eigenstream.records import difference

_IMMUTABLE = (type(None), str, int, float, Prepare, Number)


@dataclass(frozen=True, eq=False)
class Settings:
    """The name of an estimator class and the arguments of its constructor, as they were given."""

    name: str
    params: Mapping[str, Any]

    @cached_property
    def method(self) -> Method:
        """The record of the parameters that say how to solve, which checks them."""
        one_of("precision", self.precision, ("double", "single"))
        _ = self._copies
        require_rule(self.missing, method := method_named(self.name).of(self.params))
        return method

    @property
    def missing(self) -> str:
        return self.params.get("missing", "error")

    @property
    def precision(self) -> str:
        return self.params.get("precision", "double")

    @property
    def prepares(self) -> tuple[Prepare | None, ...]:
        """The steps of each input."""
        return tuple(map(self.params.get, ("prepare", "prepare_y")[: self.method.inputs]))

    def are_still(self, given: Mapping[str, Any]) -> bool:
        """Return whether the parameters are the same objects as before, with the same values."""
        if not all(map(operator.is_, map(given.get, self.params), self.params.values())):
            return False
        if not (copies := self._copies):
            return copies is not None
        return all(np.array_equal(given[key], it) for key, it in copies)

    @cached_property
    def _copies(self) -> list[tuple[str, Array]] | None:
        """Copies of the arrays, which may be edited in place. None if anything else may be."""
        others = {key: it for key, it in self.params.items() if not isinstance(it, _IMMUTABLE)}
        if not all(type(it) is np.ndarray for it in others.values()):
            return None
        return [(key, it.copy()) for key, it in others.items()]

    def storable(self) -> dict[str, Any]:
        """Return the parameters in a form that a model file or a checkpoint can hold."""
        return method_named(self.name).storable(self.params)

    def for_checkpoint(self) -> dict[str, Any]:
        """Return what a checkpoint must share with this fit to be resumed."""
        return {"estimator": self.name, **self.storable()}

    def require_steps_of(self, sides: tuple[Preprocessor, ...], what: str) -> None:
        """Refuse to go on from rows that were prepared in another way."""
        for prepare, side in zip(self.prepares, sides, strict=True):
            reason = request_mismatch(prepare, side.prepare)
            if (self.missing == "mean") != (side.missing == "mean"):
                reason = difference(self.missing, side.missing, "missing")
            if reason:
                raise InputError(
                    f"This model and {what} have different settings: {reason}. "
                    "Give both the same prepare= and missing=."
                )

"""What a method is: a record of parameters that solves sums, and the solution that it gives."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from numbers import Integral, Real
from typing import Any, ClassVar, Protocol, Self, TypeVar

import numpy as np

from eigenstream.blocks import Indices, Matrix, Rows, Vector
from eigenstream.errors import InputError, as_flag
from eigenstream.methods.warm_start import WarmStart
from eigenstream.moments.accumulator import SumsReduction
from eigenstream.moments.sums import Sums
from eigenstream.products.projection import Affine
from eigenstream.records import changed

T = TypeVar("T")


def parameter(
    default: T, help: str, metavar: str | None = None, convert: Callable[[Any], Any] | None = None
) -> T:
    """Declare a field of a method that is a parameter of its class, and a flag of its command.

    `convert` turns what the user gave into a checked value of our own.
    """
    facts = {"help": help, "metavar": metavar, "convert": convert}
    return dataclasses.field(default=default, metadata=facts)


class InputFacts(Protocol):
    """What a method is told of the rows of one input."""

    @property
    def width(self) -> int: ...

    @property
    def rounding(self) -> float:
        """The relative precision of the type that they came in."""

    @property
    def feature_map(self) -> Any: ...

    def names(self) -> list[str | int]: ...


class Method:
    """A subclass is a `@record` of parameters, with `solve` and `solve_bytes`."""

    name: ClassVar[str]
    """The name of its estimator class."""
    labelled: ClassVar[bool] = False
    """Whether it needs labels."""
    per_class: ClassVar[bool] = False
    """Whether it needs a scatter for each class."""
    pairs: ClassVar[bool] = False
    """Whether its sums are of pairs of rows: x beside y, or beside a later x."""
    inputs: ClassVar[int] = 1
    draws_landmarks: ClassVar[bool] = False
    learns: ClassVar[bool] = True
    """Whether it is solved from sums, and so can take in more rows."""
    gives_scores: ClassVar[bool] = True
    figures: ClassVar[tuple[str, ...]] = ()
    """The attributes of its solution that a command prints, and a file of results may hold."""
    family: ClassVar[str | None] = None
    """The heading of its own flags, in a command that has several methods."""
    too_wide: ClassVar[str] = ""
    """What to do about data whose sums do not fit the budget."""

    # These are parameters of an `IncrementalMethod` alone.
    half_life: float | None = None
    window: int | None = None
    solve_every: int | None = None

    @classmethod
    @cache
    def parameters(cls) -> list[dataclasses.Field[Any]]:
        """Return the fields that the user gives, with the method's own before those it shares."""
        fields = [field for field in dataclasses.fields(cls) if "help" in field.metadata]  # type: ignore[arg-type]
        return sorted(fields, key=lambda field: field.kw_only is True)

    @classmethod
    def of(cls, params: Mapping[str, Any]) -> Self:
        """Return the method with the arguments of an estimator, or refuse them."""
        own = {}
        for field in cls.parameters():
            value = params.get(field.name, field.default)
            if field.type is bool:
                value = as_flag(field.name, value)
            own[field.name] = convert(value) if (convert := field.metadata["convert"]) else value
        return cls(**own)

    @classmethod
    def storable(cls, params: Mapping[str, Any]) -> dict[str, Any]:
        """Return an estimator's arguments as values that a file can hold."""
        stored = dict(params)
        for field in cls.parameters():
            # A series would lose its index.
            if hasattr(value := params.get(field.name), "items") and field.metadata["convert"]:
                stored[field.name] = field.metadata["convert"](value)
        return stored

    def width_of(self, sides: Sequence[InputFacts]) -> int:
        """Return the width of the rows that are summed."""
        return sides[0].width

    def bound_to(self, sides: Sequence[InputFacts]) -> Self:
        """Return the method for rows of these columns, or refuse parameters they cannot serve."""
        self.check(self.width_of(sides))
        return changed(self, rounding=sides[0].rounding)

    def check(self, width: int) -> None:
        """Refuse parameters that sums of this width cannot serve."""

    def require_same_rows(self, earlier: Self) -> None:
        """Refuse to go on from the sums of another, if it made other rows of the same data."""

    def reduction(self, precision: str) -> SumsReduction:
        return SumsReduction(self.labelled, self.per_class, precision)

    def solve_bytes(self, width: int) -> int:
        """Return the memory that `solve` needs, the sums included."""
        raise NotImplementedError

    def factor_bytes(self, rows: int, width: int, weight: float) -> int | None:
        """Return the same for sums with a factor of so many rows, or None if it needs a matrix."""
        return None

    def solve(
        self, sums: Sums, precision: str = "double", names: Sequence[object] | None = None
    ) -> Any:
        """Return the solution of the rows that `sums` stands for. Messages use the `names`."""
        raise NotImplementedError

    def solve_for(
        self, sums: Sums, precision: str, columns: InputFacts, warm: WarmStart | None = None
    ) -> Any:
        """Return the solution for a fit's columns, from what its last solve left if that helps."""
        return self.solve(sums, precision, None if self.pairs else columns.names())


def _half_life(given: Any) -> float | None:
    if given is None:
        return None
    if isinstance(given, bool) or not (isinstance(given, Real) and 0 < float(given) < math.inf):
        raise InputError(f"half_life={given!r} is out of range. Give a number of rows, above 0.")
    return float(given)


def _optional_count(name: str) -> Callable[[Any], int | None]:
    return lambda given: None if given is None else whole_number(name, given, 1)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class IncrementalMethod(Method):
    """A method that is solved from sums, with the parameters for rows that keep arriving."""

    half_life: float | None = parameter(
        None, "Halve a row's weight once this many more have come.", "ROWS", _half_life
    )
    window: int | None = parameter(
        None, "Keep only the rows of the last N fits and updates.", "N", _optional_count("window")
    )
    solve_every: int | None = parameter(
        None, "On updates, solve only after this many rows.", "ROWS", _optional_count("solve_every")
    )

    @classmethod
    def of(cls, params: Mapping[str, Any]) -> Self:
        method = super().of(params)
        if method.half_life and method.window:
            raise InputError("half_life and window are two ways to forget. Give one of them.")
        return method


class Linear:
    """A solution whose scores are an affine map of a row. A subclass is a `@record`."""

    origin: Vector
    offset: Vector
    components: Matrix

    by_component: ClassVar[tuple[str, ...]] = ()
    """The fields that have a value for each component."""

    @property
    def n_components(self) -> int:
        return len(self.components)

    @property
    def mean(self) -> Vector:
        return self.origin + self.offset

    @cached_property
    def affine(self) -> Affine:
        """The one map that serves `transform`, on the host and on a device, and every export."""
        return self.centred_times(self.weights())

    def centred_times(self, matrix: Matrix) -> Affine:
        """Return the map that centres rows, and multiplies them by a matrix."""
        return Affine(self.origin, self.offset, np.ascontiguousarray(matrix))

    def weights(self) -> Matrix:
        """Return the d×k matrix that centred rows are multiplied by."""
        return self.components.T

    def project(self, rows: Rows) -> Matrix:
        """Return the scores of `rows`."""
        return self.affine(rows)

    @property
    def editable(self) -> dict[str, Matrix]:
        """The matrices that a user may change, as to flip a sign."""
        return {"components": self.components}

    def edited(self, edits: Mapping[str, Matrix]) -> Self:
        """Return the solution with other components, each with the figures of the most alike."""
        order = most_alike(edits["components"], self.components)
        return self.reordered(order, edits["components"])

    def reordered(self, order: Indices, components: Matrix) -> Self:
        """Return the solution with these components, and with its figures in this order."""
        figures = {name: getattr(self, name) for name in self.by_component}
        moved = {name: values[order] for name, values in figures.items() if values is not None}
        return dataclasses.replace(self, components=components, **moved)  # type: ignore[type-var]


def most_alike(wanted: Matrix, axes: Matrix) -> Indices:
    """Return for each row of `wanted` the row of `axes` that it is most like, one to one."""
    # Rows that are equally alike, as rows of zeros are, keep their places.
    likeness = np.abs(unit_rows(wanted) @ unit_rows(axes).T)
    likeness += 1e-12 * np.eye(*likeness.shape)
    if len(set(best := likeness.argmax(axis=1))) == len(best):
        return best
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(likeness, maximize=True)[1]


def unit_rows(rows: Matrix) -> Matrix:
    """Return each row at length 1, or as zeros."""
    return rows / np.maximum(np.linalg.norm(rows, axis=1), 1e-300)[:, None]


def is_count(value: Any, least: int = 1) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def is_share(value: Any) -> bool:
    return isinstance(value, Real) and 0 < float(value) < 1


def whole_number(name: str, value: Any, least: int) -> int:
    """Return a parameter that must be a whole number, from `least` up."""
    if not is_count(value, least):
        raise InputError(f"{name}={value!r} is out of range. Give a whole number from {least} up.")
    return int(value)

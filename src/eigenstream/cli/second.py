"""The flags of a second input, y: those of reading and preparing, each with --y- before it."""

import copy
import dataclasses
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, TypeVar, get_args

from typer import Option

from eigenstream.cli import steps
from eigenstream.cli.flags import Preparing, Reading, Writing, writing_flag
from eigenstream.errors import InputError
from eigenstream.fitting import components, results
from eigenstream.fitting.fit import Fit
from eigenstream.inputs.second import two_matrices

T = TypeVar("T")

# These apply to both inputs at once.
_SHARED = ("rows", "missing")
_PANEL = "The second input"

Y = Annotated[
    str | None,
    Option("--y", metavar="DATA", help="The second input of cca or pls: a path, or a stored name."),
]
NeededY = Annotated[
    str, Option("--y", metavar="DATA", help="The second input: a path, or a name beside the data.")
]
YScores = Annotated[str | None, writing_flag("Write the scores of y here.", metavar="OUT")]


def _prefixed(name: str, group: Any) -> Any:
    """Return a dataclass with a flag --y-NAME for each of a group's."""
    fields = []
    for field in dataclasses.fields(group):
        if field.name not in _SHARED:
            kind, option = get_args(field.type)
            option, flag = copy.copy(option), field.name.replace("_", "-")
            # In an annotation, Typer takes a flag's first name from `default`.
            option.default, option.param_decls = f"--y-{flag}", ()
            option.help, option.rich_help_panel = f"--{flag}, for y.", _PANEL
            fields.append((f"y_{field.name}", Annotated[kind, option], field.default))
    return dataclasses.make_dataclass(name, fields, frozen=True)


if TYPE_CHECKING:
    YReading: TypeAlias = Any
    YPreparing: TypeAlias = Any
else:
    YReading, YPreparing = _prefixed("YReading", Reading), _prefixed("YPreparing", Preparing)


def unprefixed(flags: Any, group: type[T]) -> T:
    """Return the values of y's flags as the group that they were made from."""
    return group(**{name.removeprefix("y_"): value for name, value in vars(flags).items()})


def second_input(y: str, reading: YReading) -> Any:
    """Return y as a method takes it. Without flags of its own it may be a name stored beside X."""
    own = unprefixed(reading, Reading)
    return y if own == Reading() else steps.open_data([y], own)


def require_second(fit: Fit, path: str, y: str | None, needed: bool) -> None:
    """Refuse --y for a model of one input, and its absence where it is `needed`."""
    holds, takes = f"{path} holds a fitted {fit.method.name}", fit.method.inputs == 2
    if y is not None and not takes:
        raise InputError(f"{holds}, which has no second input. Leave out --y.")
    if y is None and takes and needed:
        raise InputError(f"{holds}, which needs a second input. Add --y DATA.")


def check_second_path(path: str, flags: Writing) -> None:
    """Refuse, before any work, a path that the scores of y cannot be written at."""
    steps.check_result_path(path, dataclasses.replace(flags, keep=None))


def write_second_scores(fit: Fit, source: Any, y: Any, path: str, flags: Writing) -> None:
    """Write the scores of y, over its own ids and with its own maps."""
    both: Any = two_matrices(source, y, None)
    scores, model = results.scores(fit, both.labels, side=1), components.components_of(fit, side=1)
    steps.write_result(scores, path, both.labels, model, dataclasses.replace(flags, keep=None))

"""The `eigenstream` command. Only the command that is run is imported, so `--help` is quick."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from eigenstream.cli.flags import with_groups
from eigenstream.errors import InputError
from eigenstream.methods.registry import METHODS

# Each command's module and summary. Those that fit a method come from the registry.
_COMMANDS = {entry.command: ("fitting", entry.summary) for entry in METHODS.values()} | {
    "transform": ("applying", "Write the scores of data under a model, or each row's distances."),
    "predict": ("applying", "Write the class, or the y, that a model predicts for each row."),
    "export": ("applying", "Write a linear model's transform as an ONNX graph."),
    "score": (
        "applying",
        "Print a classifier's accuracy, a regression's R², or a PCA's likelihood.",
    ),
    "update": ("models", "Add more rows to a saved model, in place."),
    "merge": ("models", "Join models into the one that all of their rows would give."),
    "compare": ("models", "Say what moved between the rows of two saved models."),
    "errors": ("models", "Print the standard errors of a PCA or an LDA, from the rows of its fit."),
    "report": ("report", "Say whether to reduce, to how many components, and what that loses."),
    "plot": ("report", "Draw a model's variances and components, and the scores of data."),
    "info": ("models", "Describe a model, or data as eigenstream would read it."),
    "demo": ("demo", "Reduce and classify handwritten digits. Nothing is downloaded."),
}


@cache
def command_named(name: str) -> Any:
    """Return a command with all its flags."""
    module, summary = _COMMANDS[name]
    found: Any = import_module(f"{__package__}.{module}")
    function: Callable[..., None] = (
        found.command_for(name) if module == "fitting" else getattr(found, name)
    )
    alone = typer.Typer(add_completion=False)
    alone.command(name, help=summary)(with_groups(function))
    return typer.main.get_command(alone)


class _LazyGroup(TyperGroup):
    """It lists the commands by their summaries, and builds one when that is called."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, listed, rest = super().resolve_command(ctx, args)
        return name, listed and command_named(str(name)), rest


app = typer.Typer(
    cls=_LazyGroup, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)
for _name, (_, _summary) in _COMMANDS.items():
    app.command(_name, help=_summary)(lambda: None)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        from eigenstream.products.native import kernel_name

        print(f"eigenstream {version('eigenstream')} (kernel: {kernel_name()})")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Exact PCA and LDA for data that does not fit in memory."""


def main() -> None:
    """Run the command line. Bad input ends with its message, and no traceback."""
    try:
        app(prog_name="eigenstream")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)

"""The commands that change, join and describe saved models."""

from functools import reduce
from typing import Annotated, Any

from typer import Argument, Option

import eigenstream as es
from eigenstream.cli.flags import (
    Json,
    Labels,
    ModelPath,
    Overwrite,
    Paths,
    Reading,
    Running,
    Weights,
)
from eigenstream.errors import warn


def update(
    model: ModelPath,
    data: Paths,
    reading: Reading,
    run: Running,
    labels: Labels = None,
    weights: Weights = None,
    forget: Annotated[
        float | None, Option(metavar="FACTOR", help="First scale the weight of the rows so far.")
    ] = None,
) -> None:
    """Add more rows to a saved model, in place."""
    from eigenstream.cli import printing, steps

    with steps.running(run):
        learner = _able(es.load(model), "partial_fit", model)
        if forget is not None:
            learner.forget(forget)
        if labels is None and hasattr(learner, "predict"):
            raise es.InputError(
                f"{model} holds a classifier, which needs labels. Add --labels NAME."
            )
        learner.partial_fit(steps.open_data(data, reading), labels, sample_weight=weights)
        learner.save(model, overwrite=True)
        printing.show_model(learner, run)


def merge(
    models: Annotated[list[str], Argument(metavar="MODEL...", help="Model files, or globs.")],
    output: Annotated[str, Option("--output", "-o", metavar="MODEL", help="Save the model here.")],
    overwrite: Overwrite = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print no warnings or table.")] = False,
    json: Json = False,
) -> None:
    """Join models into the one that all of their rows would give."""
    from eigenstream.cli import printing, steps
    from eigenstream.sources.location import Location

    def joined(model: Any, path: str) -> Any:
        other = _able(es.load(path), "merge", path)
        try:
            return other if model is None else model.merge(other)
        except es.InputError as error:
            raise es.InputError(f"{path}: {error}") from error

    run = Running(quiet=quiet, json=json)
    with steps.running(run):
        paths = [place.name for path in models for place in Location.of(path).matches()]
        merged = reduce(joined, paths, None)
        assert merged is not None
        merged.save(output, overwrite=overwrite)
        printing.show_model(merged, run)


def info(
    paths: Annotated[list[str], Argument(metavar="MODEL|DATA", help="A model file, or data.")],
    reading: Reading,
    json: Json = False,
) -> None:
    """Describe a model, or data as eigenstream would read it."""
    from eigenstream.cli import printing, steps
    from eigenstream.sources.location import Location
    from eigenstream.storage.model_file import is_model_file

    run = Running(json=json)
    with steps.running(run):
        if len(paths) == 1 and is_model_file(Location.of(paths[0])):
            printing.show_model(es.load(paths[0]), run)
            return
        source = steps.open_data(paths, reading)
        for remark in source.remarks():
            warn(remark)
        printing.show_source(source, run)


def _able(model: Any, method: str, path: str) -> Any:
    if not hasattr(model, method):
        raise es.InputError(
            f"{path} holds a {type(model).__name__}, which cannot take in more rows. "
            "Fit it again on all of them."
        )
    return model

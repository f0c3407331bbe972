"""The commands that change, join and describe saved models."""

from collections import Counter
from contextlib import nullcontext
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
    Strict,
    Weights,
)
from eigenstream.cli.second import Y, YReading, require_second, second_input
from eigenstream.errors import warn


def update(
    model: ModelPath,
    data: Paths,
    reading: Reading,
    y_reading: YReading,
    run: Running,
    labels: Labels = None,
    y: Y = None,
    weights: Weights = None,
    forget: Annotated[
        float | None, Option(metavar="FACTOR", help="First scale the weight of the rows so far.")
    ] = None,
) -> None:
    """Add more rows to a saved model, in place."""
    from eigenstream.cli import printing, steps
    from eigenstream.io.location import Location
    from eigenstream.io.locks import locked
    from eigenstream.storage.model_file import require_model_file

    target = Location.of(model)
    require_model_file(target)
    with steps.running(run), locked(target):
        learner = _able(es.load(model), "partial_fit", target.name)
        if forget is not None:
            learner.forget(forget)
        if labels is None and hasattr(learner, "predict"):
            raise es.InputError(
                f"{target.name} holds a classifier, which needs labels. Add --labels NAME."
            )
        require_second(learner, target.name, y, needed=True)
        second = labels if y is None else second_input(y, y_reading)
        learner.partial_fit(steps.open_data(data, reading), second, sample_weight=weights)
        steps.save_model(learner, model, overwrite=True)
        printing.show_model(learner, run)


def merge(
    models: Annotated[list[str], Argument(metavar="MODEL...", help="Model files, or globs.")],
    output: Annotated[str, Option("--output", "-o", metavar="MODEL", help="Save the model here.")],
    overwrite: Overwrite = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print no warnings or table.")] = False,
    json: Json = False,
    strict: Strict = False,
) -> None:
    """Join models into the one that all of their rows would give."""
    from eigenstream.cli import printing, steps
    from eigenstream.io.location import Location
    from eigenstream.io.locks import locked
    from eigenstream.io.protection import overlaps

    def joined(model: Any, place: Location) -> Any:
        # A glob's matches have no credential in their names, and a URL as typed may need its own.
        other = _able(es.load(typed.get(place.name, place.name)), "merge", place.name)
        try:
            return other if model is None else model.merge(other)
        except es.InputError as error:
            raise es.InputError(f"{place.name}: {error}") from error

    run = Running(quiet=quiet, json=json, strict=strict)
    target, typed = Location.of(output), {Location.of(path).name: path for path in models}
    places = [place for path in models for place in Location.of(path).matches()]
    steps.check_model_path(output, overwrite)
    counts = Counter(place.url for place in places)
    in_place = locked(target) if overlaps(target, counts) else nullcontext()
    with steps.running(run), in_place:
        if twice := [place.name for place in places if counts[place.url] > 1]:
            warn(f"{twice[0]} is named more than once, so its rows count more than once.")
        merged = reduce(joined, places, None)
        assert merged is not None
        steps.save_model(merged, output, overwrite)
        printing.show_model(merged, run)


def compare(
    before: Annotated[str, Argument(metavar="BEFORE", help="A model file.")],
    after: Annotated[str, Argument(metavar="AFTER", help="Another, with the same columns.")],
    n_components: Annotated[
        int, Option("--n-components", "-k", metavar="K", help="How many principal axes to compare.")
    ] = 10,
    json: Json = False,
    strict: Strict = False,
) -> None:
    """Say what moved between the rows of two saved models."""
    from eigenstream.cli import printing, steps

    run = Running(json=json, strict=strict)
    with steps.running(run):
        drift = es.compare(es.load(before), es.load(after), n_components=n_components)
        printing.show(drift.to_dict(), str(drift), run)


def info(
    paths: Annotated[list[str], Argument(metavar="MODEL|DATA", help="A model file, or data.")],
    reading: Reading,
    json: Json = False,
    strict: Strict = False,
) -> None:
    """Describe a model, or data as eigenstream would read it."""
    from eigenstream.cli import printing, steps
    from eigenstream.io.location import Location
    from eigenstream.storage.model_file import is_model_file

    run = Running(json=json, strict=strict)
    with steps.running(run):
        if len(paths) == 1 and is_model_file(Location.of(paths[0])):
            printing.show_model(es.load(paths[0]), run)
            return
        source = steps.open_data(paths, reading)
        for warning in source.warnings():
            warn(warning)
        printing.show_source(source, run)


def _able(model: Any, method: str, path: str) -> Any:
    if not hasattr(model, method):
        raise es.InputError(
            f"{path} holds a {type(model).__name__}, which cannot take in more rows. "
            "Fit it again on all of them."
        )
    return model

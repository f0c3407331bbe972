"""The commands that change, join and describe saved models."""

from collections import Counter
from contextlib import nullcontext
from functools import reduce
from typing import Annotated

from typer import Argument, Option

from eigenstream.cli import printing, steps
from eigenstream.cli.flags import (
    Json,
    KeepSums,
    Labels,
    Metadata,
    ModelPath,
    Overwrite,
    Paths,
    Quiet,
    Reading,
    Running,
    Strict,
    Weights,
    writing_flag,
)
from eigenstream.cli.second import Y, YReading, require_second, second_input
from eigenstream.errors import InputError, warn
from eigenstream.fitting import compare as comparing
from eigenstream.fitting import driver
from eigenstream.fitting.fit import Fit
from eigenstream.fitting.moments import Moments, decay_factor
from eigenstream.fitting.saving import Saved, load_saved
from eigenstream.fitting.standard_errors import standard_errors
from eigenstream.io.location import Location
from eigenstream.io.locks import locked
from eigenstream.io.protection import overlaps
from eigenstream.storage.model_file import is_model_file, require_model_file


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
        float | None,
        Option(metavar="FACTOR", help="First multiply the weight of the rows so far by this."),
    ] = None,
    only_new: Annotated[
        bool, Option("--only-new", help="Read only the files and rows that it has not counted.")
    ] = False,
    metadata: Metadata = None,
) -> None:
    target, given = Location.of(model), steps.metadata(metadata)
    require_model_file(target)
    with steps.running(run), locked(target):
        saved = _able_to_learn(steps.load_model(model), target.name)
        settings, fit = saved.settings, saved.fit
        if forget is not None:
            fit = fit.scaled(decay_factor(forget))
        _require_labels(fit, target.name, labels)
        require_second(fit, target.name, y, needed=True)
        second = labels if y is None else second_input(y, y_reading)
        rows = steps.open_data(data, reading)
        after = driver.partial_fit(fit, settings, rows, second, weights, only_new)
        # With no new rows nothing is forgotten either, so a job that is run again changes nothing.
        idle = only_new and after.summary is fit.summary
        fit = saved.fit if idle else after
        fit = fit if metadata is None else fit.with_metadata(given)
        if not idle or metadata is not None:
            steps.save(Saved(settings, fit), model, True, fit.metadata)
        printing.show_model(fit, run, "There were no new rows. " if idle else "")


def merge(
    models: Annotated[list[str], Argument(metavar="MODEL...", help="Model files, or globs.")],
    output: Annotated[str, writing_flag("Save the model here.", "--output", "-o", metavar="MODEL")],
    metadata: Metadata = None,
    sums: KeepSums = True,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
    json: Json = False,
    strict: Strict = False,
) -> None:
    def joined(so_far: Saved | Moments | None, place: Location) -> Saved | Moments:
        # A glob's matches have no credential in their names, and a URL as typed may need its own.
        more = load_saved(Location.of(typed.get(place.name, place.name)))
        more = more if isinstance(more, Moments) else _able_to_learn(more, place.name)
        try:
            return more if so_far is None else _merged(so_far, more)
        except InputError as error:
            raise InputError(f"{place.name}: {error}") from error

    run, given = Running(quiet=quiet, json=json, strict=strict), steps.metadata(metadata)
    target, typed = Location.of(output), {Location.of(path).name: path for path in models}
    places = [place for path in models for place in Location.of(path).matches()]
    steps.check_model_path(output, overwrite)
    counts = Counter(place.url for place in places)
    in_place = locked(target) if overlaps(target, counts) else nullcontext()
    with steps.running(run), in_place:
        if twice := [place.name for place in places if counts[place.url] > 1]:
            raise InputError(f"{twice[0]} is named twice, so its rows would count twice.")
        merged = reduce(joined, places, None)
        assert merged is not None
        if not isinstance(merged, Moments):
            steps.save(merged, output, overwrite, given, sums)
        elif sums:
            merged.save(output, metadata=given, overwrite=overwrite)
        else:
            raise InputError("Moments are nothing but sums. Leave --no-sums out.")
        _show(merged, run)


def compare(
    before: Annotated[str, Argument(metavar="BEFORE", help="A model file.")],
    after: Annotated[str, Argument(metavar="AFTER", help="Another, with the same columns.")],
    n_components: Annotated[
        int, Option("--n-components", "-k", metavar="K", help="How many principal axes to compare.")
    ] = 10,
    json: Json = False,
    strict: Strict = False,
) -> None:
    run = Running(json=json, strict=strict)
    with steps.running(run):
        saved = [load_saved(Location.of(path)) for path in (before, after)]
        drift = comparing.compare(*saved, n_components=n_components)
        printing.show(drift.to_dict(), str(drift), run)


def errors(
    model: ModelPath,
    data: Paths,
    reading: Reading,
    run: Running,
    labels: Labels = None,
    weights: Weights = None,
    groups: Annotated[
        str,
        Option(
            metavar="N|NAME", help="What to leave out in turn: N runs of rows, or a key's groups."
        ),
    ] = "20",
) -> None:
    with steps.running(run):
        saved, source = steps.load_model(model), steps.open_data(data, reading)
        _require_labels(saved.fit, model, labels)
        found = standard_errors(
            saved, source, labels, groups=steps.number(groups), sample_weight=weights
        )
        printing.show(found.to_dict(), str(found), run)


def info(
    paths: Annotated[list[str], Argument(metavar="MODEL|DATA", help="A model file, or data.")],
    reading: Reading,
    json: Json = False,
    strict: Strict = False,
) -> None:
    run = Running(json=json, strict=strict)
    with steps.running(run):
        if is_model_file(first := Location.of(paths[0])):
            if len(paths) > 1:
                raise InputError(f"{first.name} is a model, and info describes one. Give it alone.")
            _show(load_saved(first), run)
            return
        source = steps.open_data(paths, reading)
        for warning in source.warnings():
            warn(warning)
        printing.show_source(source, run)


def _require_labels(fit: Fit, path: str, labels: str | None) -> None:
    if labels is None and fit.method.labelled:
        raise InputError(f"{path} holds a classifier, which needs labels. Add --labels NAME.")


def _able_to_learn(saved: Saved, path: str) -> Saved:
    if not saved.fit.method.learns:
        raise InputError(
            f"{path} holds a fitted {saved.settings.name}, which cannot take in more rows. "
            "Fit it again on all of them."
        )
    return saved


def _merged(ours: Saved | Moments, theirs: Saved | Moments) -> Saved | Moments:
    if isinstance(ours, Moments) and isinstance(theirs, Moments):
        return ours + theirs
    if isinstance(ours, Moments) or isinstance(theirs, Moments):
        raise InputError("Moments cannot merge with a model. Merge files of one kind.")
    return Saved(ours.settings, driver.merge(ours.settings, [ours.fit, theirs.fit]))


def _show(saved: Saved | Moments, run: Running) -> None:
    if isinstance(saved, Moments):
        printing.show_moments(saved, run)
    else:
        printing.show_model(saved.fit, run)

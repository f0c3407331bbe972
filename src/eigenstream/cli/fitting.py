"""The commands that fit a method. Their flags are the parameters of its record."""

import dataclasses
import inspect
import os
from collections.abc import Callable
from typing import Annotated, Any, Literal, get_args, get_origin

import numpy as np
from typer import Option

from eigenstream.cli import flags, groups, printing, second, steps
from eigenstream.data.files import files_of
from eigenstream.data.source import ColumnChoice, Source
from eigenstream.engine.resume import resumable
from eigenstream.errors import InputError, listing
from eigenstream.fitting import components, driver, results
from eigenstream.fitting.saving import Saved
from eigenstream.fitting.settings import Settings
from eigenstream.inputs.data import data_of
from eigenstream.inputs.resolve import is_path
from eigenstream.methods.base import Method
from eigenstream.methods.registry import METHODS, method_named
from eigenstream.prepare.columns import Columns


def command_for(command: str) -> Callable[..., None]:
    """Return the function of a command, with the signature that its methods call for."""
    methods = {
        entry.variant: method_named(name)
        for name, entry in METHODS.items()
        if entry.command == command
    }

    def function(**values: Any) -> None:
        chosen = [name for name in methods if values.pop(name, False)]
        variant = values.pop("method", "".join(chosen))
        with steps.running(values["run"]):
            _run(methods[variant], variant, **values)

    function.__signature__ = inspect.Signature(_flags_of(methods))  # type: ignore[attr-defined]
    return function


def _flags_of(variants: dict[str, type[Method]]) -> list[inspect.Parameter]:
    methods = list(variants.values())
    first, several = methods[0], len(methods) > 1
    found = [_keyword("data", flags.Paths)]
    if "" in variants:
        for name in filter(None, variants):
            option = Option(f"--{name}", help=f"Fit a {variants[name].name}, not a {first.name}.")
            found.append(_keyword(name, Annotated[bool, option], False))
    else:
        labelled = " and ".join(name for name, method in variants.items() if method.labelled)
        option = Option(help=f"The method. {labelled} needs --labels.")
        choice = Annotated[Literal[tuple(variants)], option]  # type: ignore[valid-type]
        found.append(_keyword("method", choice))
    if all(method.labelled for method in methods):
        found.append(_keyword("labels", Annotated[str, get_args(flags.Labels)[1]]))
    elif any(method.labelled for method in methods):
        found.append(_keyword("labels", flags.Labels, None))
    if first.inputs == 2:
        found += [_keyword("y", second.NeededY), _keyword("y_scores", second.YScores, None)]
        found += [
            _keyword("y_reading", second.YReading),
            _keyword("y_preparing", second.YPreparing),
        ]
    fields = {field.name: field for method in methods for field in method.parameters()}
    for name, field in fields.items():
        having = [method for method in methods if name in _defaults(method)]
        found.append(
            _parameter_flag(field, several, None if having == methods else having[0].family)
        )
    if not first.draws_landmarks:
        found.append(_keyword("precision", flags.Precision, "double"))
    found.append(_keyword("weights", flags.Weights, None))
    if not (first.draws_landmarks or first.pairs):
        found.append(_keyword("by", groups.By, None))
    if first.gives_scores:
        found.append(_keyword("saving", flags.Saving))
    else:
        found += [
            _keyword("output", flags.ModelOutput, None),
            _keyword("metadata", flags.Metadata, None),
            _keyword("sums", flags.KeepSums, True),
            _keyword("overwrite", flags.Overwrite, False),
        ]
    shared = {"reading": flags.Reading, "preparing": flags.Preparing, "run": flags.Running}
    return found + [_keyword(name, group) for name, group in shared.items()]


def _keyword(
    name: str, annotation: Any, default: Any = inspect.Parameter.empty
) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)


def _parameter_flag(field: dataclasses.Field[Any], optional: bool, panel: str | None) -> Any:
    """Return the flag of a parameter. If it is `optional`, its default is left to the method."""
    kind: Any = field.type
    parts = {kind} if get_origin(kind) is Literal else set(get_args(kind) or [kind])
    parts.discard(type(None))
    plain = len(parts) == 1 and kind is not Any and field.metadata["metavar"] != "MODEL"
    kind = parts.pop() if plain else int if isinstance(field.default, int) else str
    names = {"n_components": ["--n-components", "-k"]}.get(field.name, [])
    if field.default is False:
        names = [f"--{field.name.replace('_', '-')}"]
    facts = {key: field.metadata[key] for key in ("help", "metavar")}
    option = Option(*names, **facts, rich_help_panel=panel)
    default = None if optional else field.default
    return _keyword(field.name, Annotated[kind | None, option], default)


def _defaults(method: type[Method]) -> dict[str, Any]:
    return {field.name: field.default for field in method.parameters()}


def _run(
    method: type[Method],
    variant: str,
    data: list[str],
    reading: flags.Reading,
    preparing: flags.Preparing,
    run: flags.Running,
    weights: str | None,
    labels: str | None = None,
    by: str | None = None,
    y: str | None = None,
    y_scores: str | None = None,
    y_reading: Any = None,
    y_preparing: Any = None,
    saving: flags.Saving | None = None,
    output: str | None = None,
    metadata: str | None = None,
    sums: bool = True,
    overwrite: bool = False,
    **typed: Any,
) -> None:
    given = {name: _value(name, text) for name, text in typed.items() if text is not None}
    params = _defaults(method) | given | steps.preparation(preparing)
    stray = [name for name in given if name not in {*_defaults(method), "precision"}]
    if stray or (labels is not None and not method.labelled):
        flag = (stray or ["labels"])[0].replace("_", "-")
        raise InputError(f"--method {variant} does not take --{flag}. Leave it out.")
    if labels is None and method.labelled:
        raise InputError(f"--method {variant} needs labels. Add --labels NAME.")
    if y is not None:
        of_y = steps.preparation(second.unprefixed(y_preparing, flags.Preparing))
        params["prepare_y"] = of_y["prepare"]
    source = steps.open_data(data, reading)
    beside = labels if y is None else second.second_input(y, y_reading)
    saving = saving or flags.Saving(
        output=output, overwrite=overwrite, metadata=metadata, sums=sums
    )
    if saving.output is None and (saving.metadata is not None or not saving.sums):
        raise InputError("--metadata and --no-sums are for the saved model. Add -o MODEL.")
    if typed.get("align") is not None:
        params["align"] = _reference(typed["align"], method, source)
    settings = Settings(method.name, params)
    if by is None:
        _fit_and_store(settings, source, beside, weights, saving, y_scores, run)
    else:
        groups.fit_and_store(settings, source, labels, weights, by, saving, run)


def _value(name: str, typed: Any) -> Any:
    """Return the value of a parameter, given that of its flag."""
    if name == "landmarks":
        saved = steps.load_model(typed)
        if not saved.fit.method.draws_landmarks:
            raise InputError(
                f"{typed} holds a fitted {saved.settings.name}, which has no landmarks. "
                "Give a model that embed wrote."
            )
        return saved.fit.landmarks
    if name == "priors" and typed != "balanced":
        pairs = [item.rpartition("=") for item in steps.items(typed) or ()]
        if all(mark for _, mark, _ in pairs):
            return {label.strip(): steps.number(prior) for label, _, prior in pairs}
        return [steps.number("".join(pair)) for pair in pairs]
    return steps.number(typed) if isinstance(typed, str) else typed


def _reference(path: str, method: type[Method], source: Source) -> Any:
    """Return the components of the model that --align names, if it has the source's columns."""
    fit = steps.load_model(path).fit
    if fit.method.name != method.name:
        raise InputError(
            f"--align names a {fit.method.name}, and this is a {method.name}. Give a model of the "
            "same kind."
        )
    theirs, ours = fit.preprocessor.feature_names, source.feature_names
    if theirs and ours and (np.diff(Columns.named(theirs).places_in(ours), prepend=-1) <= 0).any():
        raise InputError(
            f"{source.name} does not have the columns of the model that --align names, in its "
            f"order: {listing(theirs)}. Choose them with --columns."
        )
    return fit.solution.components


@resumable
def _fit_and_store(
    settings: Settings,
    source: Source,
    y: Any,
    weights: str | None,
    saving: flags.Saving,
    y_scores: str | None,
    run: flags.Running,
) -> None:
    """Fit a model, save it and its scores, and print it. Paths are checked before the fit."""
    keep, labels = steps.items(saving.keep) or [], y if settings.method.labelled else None
    metadata = steps.metadata(saving.metadata)
    steps.check_distinct(saving.output, saving.scores, y_scores)
    if saving.output is not None:
        steps.check_model_path(saving.output, saving.overwrite)
    if y_scores is not None:
        second.check_second_path(y_scores, saving)
    if saving.scores is not None:
        inputs = files_of(data_of(source, labels, weights).sources)
        steps.check_result_path(saving.scores, saving, inputs)
        for name in keep:
            source.sibling(name)
    elif saving.dtype or saving.keep_shape:
        raise InputError("--dtype and --keep-shape are for the scores. Add --scores OUT.")
    rows = source.select(ColumnChoice(without=keep))
    saved = Saved(settings, fit := driver.fit(settings, rows, y, weights))
    # The model is saved first, to outlast a failure. With --strict, nothing is until all is well.
    if saving.output is not None and not run.strict:
        steps.save(saved, saving.output, saving.overwrite, metadata, saving.sums)
    if saving.scores is not None:
        beside = [os.fspath(name) for name in (y, weights) if name is not None and is_path(name)]
        scores = results.scores(fit, rows.select(ColumnChoice(without=beside)))
        steps.write_result(scores, saving.scores, source, components.components_of(fit), saving)
    if y_scores is not None:
        second.write_second_scores(fit, source, y, y_scores, saving)
    if saving.output is not None and run.strict:
        steps.save(saved, saving.output, saving.overwrite, metadata, saving.sums)
    printing.show_model(fit, run)

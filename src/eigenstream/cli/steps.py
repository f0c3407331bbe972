"""The steps that commands are made of: from flags to library calls."""

import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import typer

import eigenstream as es
from eigenstream.cli.flags import Preparing, Reading, Running, Saving, Writing
from eigenstream.cli.printing import model_facts, show_model
from eigenstream.engine.resume import resumable
from eigenstream.engine.write import checked_destination
from eigenstream.errors import InputError, require
from eigenstream.inputs.data import data_of
from eigenstream.io.atomic import require_same_kind
from eigenstream.io.location import Location
from eigenstream.io.protection import require_distinct
from eigenstream.sources.base import ColumnChoice, Source
from eigenstream.sources.files import files_of
from eigenstream.storage.model_file import is_model_file


@contextmanager
def running(run: Running) -> Iterator[None]:
    """Run a command's work with its budget, cluster, checkpoint, progress bar and warnings."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("error" if run.strict else "always", es.EigenstreamWarning)
        said: set[str] = set()

        def show(message: object, *_: object, **__: object) -> None:
            text, ours = str(message), isinstance(message, es.EigenstreamWarning)
            if text not in said:
                said.add(text)
                run.warnings.extend([text] * ours)
                if not (ours and run.quiet):
                    print(f"Warning: {text}", file=sys.stderr)

        warnings.showwarning = show
        progress = sys.stderr.isatty() and not run.quiet
        stack.enter_context(
            es.options(
                memory=run.memory,
                workers=run.workers,
                progress=progress,
                checkpoint=run.checkpoint,
                device=run.device,
            )
        )
        try:
            if run.scheduler is not None:
                stack.enter_context(stack.enter_context(_client(run.scheduler)).as_current())
            yield
        except es.EigenstreamWarning as warning:
            raise InputError(f"{warning} Leave out --strict to accept this.") from None
        except KeyboardInterrupt as stop:
            print("Interrupted.", *getattr(stop, "__notes__", ()), file=sys.stderr)
            raise typer.Exit(130) from None


def _client(address: str) -> Any:
    client = require("distributed", "cluster").Client
    try:
        # A default client that fails to connect would stay the default.
        return client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address}. Check the address, and that it is running."
        ) from error


def open_data(paths: Sequence[str], reading: Reading) -> Source:
    """Return the source for the command's data."""
    columns, samples, rows = items(reading.columns), items(reading.samples), _rows(reading.rows)
    ids = {"infer": "infer", "none": None}.get(reading.ids.lower(), items(reading.ids))
    options = {"ids": ids, "nodata": reading.nodata, **_text_options(reading)}
    return es.open(list(paths), columns=columns, samples=samples, rows=rows, **options)


def _text_options(reading: Reading) -> dict[str, Any]:
    lines = [number(item) for item in items(reading.header) or ()]
    return {
        "header": {"infer": "infer", "none": None}.get(reading.header.lower(), lines),
        "delimiter": "\t" if reading.delimiter in ("tab", r"\t") else reading.delimiter,
        "decimal": reading.decimal,
        "thousands": reading.thousands,
        "na_values": items(reading.na_values),
        "encoding": reading.encoding,
    }


def _rows(text: str | None) -> Any:
    """Return the slice, the numbers, the array in a .npy file or the name that --rows gives."""
    if text is not None and re.fullmatch(r"(-?\d+)?:(-?\d+)?(:([1-9]\d*)?)?", text):
        return slice(*(int(part) if part else None for part in text.split(":")))
    values = _values(text)
    if isinstance(values, np.ndarray) and values.dtype == bool:
        # A mask may be an image, whose shape tells how it lies over the sample axes.
        return text
    return text if isinstance(values, list) and isinstance(values[0], str) else values


def preparation(flags: Preparing) -> dict[str, Any]:
    """Return an estimator's `prepare` and `missing`."""
    prepare = es.Prepare(
        number(flags.normalize),
        flags.log1p,
        _name_or_values(flags.select),
        _name_or_values(flags.feature_weights),
        most_variable=flags.most_variable,
        variability=flags.variability,
        regress_out=items(flags.regress_out),
        scale=flags.scale,
        clip=flags.clip,
    )
    return {"prepare": None if prepare == es.Prepare() else prepare, "missing": flags.missing}


@resumable
def fit_and_store(
    model: Any,
    source: Source,
    labels: str | None,
    weights: str | None,
    saving: Saving,
    run: Running,
) -> None:
    """Fit a model, save it and its scores, and print it. Paths are checked before the fit."""
    keep = items(saving.keep) or []
    check_distinct(saving.output, saving.scores)
    if saving.output is not None:
        check_model_path(saving.output, saving.overwrite)
    if saving.scores is not None:
        beside = labels if hasattr(model, "predict") else None
        check_result_path(saving.scores, saving, data_of(source, beside, weights).sources)
        for name in keep:
            source.sibling(name)
    elif saving.dtype or saving.keep_shape:
        raise InputError("--dtype and --keep-shape are for the scores. Add --scores OUT.")
    rows = source.select(ColumnChoice(without=keep))
    model.fit(rows, labels, sample_weight=weights)
    # The model is saved first, to outlast a failure. With --strict, nothing is until all is well.
    if saving.output is not None and not run.strict:
        save_model(model, saving.output, saving.overwrite)
    if saving.scores is not None:
        scores = model.transform(
            rows.select(ColumnChoice(without=[name for name in (labels, weights) if name]))
        )
        write_result(scores, saving.scores, source, model, saving)
    if saving.output is not None and run.strict:
        save_model(model, saving.output, saving.overwrite)
    show_model(model, run)


def check_distinct(*outputs: str | None) -> None:
    """Refuse, before any work, outputs of which one would replace another."""
    require_distinct(Location.of(path) for path in outputs if path is not None)


def check_result_path(path: str, flags: Writing, sources: Sequence[Source] = ()) -> None:
    """Refuse, before any work, a path that a result of these sources cannot be written at."""
    place, keep = Location.of(path), items(flags.keep) or ()
    destination = checked_destination(place, keep, flags.dtype, flags.keep_shape)
    replace(destination, inputs=files_of(sources)).check(flags.overwrite)


def write_result(result: Any, path: str, like: Any, model: Any, flags: Writing) -> None:
    """Write a result as the flags ask."""
    es.write(
        result,
        path,
        like=like,
        model=model,
        keep=items(flags.keep),
        dtype=flags.dtype,
        keep_shape=flags.keep_shape,
        overwrite=flags.overwrite,
    )


def check_model_path(path: str, overwrite: bool) -> None:
    """Refuse, before any work, a path that a model cannot be saved at."""
    require_same_kind(Location.of(path), overwrite, "model", is_model_file)


def save_model(model: Any, path: str, overwrite: bool) -> None:
    """Save a model once it has been solved, which is when it gives the last of its warnings."""
    model_facts(model)
    model.save(path, overwrite=overwrite)


def items(text: str | None) -> list[str] | None:
    """Return the items of a list typed as a,b,c."""
    return None if text is None else [item.strip() for item in text.split(",") if item.strip()]


def number(text: str | None) -> Any:
    """Return text as an `int` or a `float` if it is one, and otherwise as it is."""
    for kind in (int, float):
        with suppress(TypeError, ValueError):
            return kind(text)  # type: ignore[arg-type]
    return text


def _name_or_values(text: str | None) -> Any:
    """Return what `_values` does, but one name alone, which may be that of stored values."""
    values = _values(text)
    lone = isinstance(values, list) and len(values) == 1 and isinstance(values[0], str)
    return values[0] if lone else values


def _values(text: str | None) -> Any:
    """Return the array in a .npy file, or the numbers or else the names in a typed list."""
    if text is not None and text.lower().endswith(".npy"):
        source = es.open(text)
        return np.concatenate([block.flatten() for block in source.read(0, source.n_rows, 2**16)])
    names = items(text)
    numbers = [number(name) for name in names or ()]
    return names if any(isinstance(number, str) for number in numbers) or names is None else numbers

"""The steps that commands are made of: from flags to library calls."""

import json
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
from eigenstream.cli.flags import Preparing, Reading, Running, Writing
from eigenstream.cli.printing import model_facts
from eigenstream.data.data import first_rows
from eigenstream.data.source import Source
from eigenstream.errors import InputError, require
from eigenstream.fitting.moments import Moments
from eigenstream.fitting.saving import Saved, load_saved
from eigenstream.io.atomic import require_same_kind
from eigenstream.io.location import Location
from eigenstream.io.protection import require_distinct
from eigenstream.storage.model_file import as_metadata, is_model_file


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
                if ours:
                    run.warnings.append(text)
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
                scratch=run.scratch,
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
    return text if isinstance(values, list) and str in map(type, values) else values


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


def check_distinct(*outputs: str | None) -> None:
    """Refuse, before any work, outputs of which one would replace another."""
    require_distinct(Location.of(path) for path in outputs if path is not None)


def check_result_path(path: str, flags: Writing, inputs: frozenset[str] = frozenset()) -> None:
    """Refuse, before any work, a path that a result of these files cannot be written at."""
    from eigenstream.engine.write import checked_destination, require_appendable

    place, keep = Location.of(path), items(flags.keep) or ()
    destination = checked_destination(place, keep, flags.dtype, flags.keep_shape)
    if flags.append:
        require_appendable(destination, flags.keep_shape, flags.overwrite)
    replace(destination, inputs=inputs).check(flags.overwrite or flags.append)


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
        append=flags.append,
    )


def check_model_path(path: str, overwrite: bool) -> None:
    """Refuse, before any work, a path that a model cannot be saved at."""
    require_same_kind(Location.of(path), overwrite, "model", is_model_file)


def load_model(path: str) -> Saved:
    """Return the model in a file."""
    location = Location.of(path)
    if isinstance(saved := load_saved(location), Moments):
        raise InputError(
            f"{location.name} holds moments, and no model. Fit one to them with fit_moments."
        )
    return saved


def save(saved: Saved, path: str, overwrite: bool, metadata: Any = None, sums: bool = True) -> None:
    """Save a model once it has been solved, which is when it gives the last of its warnings."""
    model_facts(saved.fit)
    saved.save(path, overwrite, None, metadata, sums)


def metadata(text: str | None) -> Any:
    """Return the value of --metadata."""
    try:
        return None if text is None else as_metadata(json.loads(text))
    except json.JSONDecodeError as error:
        raise InputError(
            f"""--metadata is not JSON: {error}. Type it as in '{{"offset": 120}}'."""
        ) from None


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
        return first_rows(source, max(source.n_rows, 1)).ravel()
    names = items(text)
    numbers = [number(name) for name in names or ()]
    return names if names is None or str in map(type, numbers) else numbers

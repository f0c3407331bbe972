"""The flags that commands share, in groups, and the decorator that spreads a group out."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from typer import Argument, Option

from eigenstream.errors import InputError


def _flag(panel: str, text: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, help=text, metavar=metavar, rich_help_panel=panel, show_default=False)


_read = functools.partial(_flag, "Reading")
_text = functools.partial(_flag, "Reading text files")
_prepare = functools.partial(_flag, "Preparing")
_run = functools.partial(_flag, "Running")
writing_flag = functools.partial(_flag, "Writing")

Paths = Annotated[
    list[str],
    Argument(metavar="DATA...", help="Paths, URLs or globs. data.h5/X is an array in a file."),
]
ModelPath = Annotated[str, Argument(metavar="MODEL", help="A model file.")]
Output = Annotated[
    str,
    writing_flag("Where to write. The ending names the format.", "--output", "-o", metavar="OUT"),
]
Labels = Annotated[
    str | None, Option(metavar="NAME", help="The labels: a name beside the data, or a path.")
]
Weights = Annotated[
    str | None, Option(metavar="NAME", help="Row weights: a name beside the data, or a path.")
]
ModelOutput = Annotated[
    str | None, writing_flag("Save the model here.", "--output", "-o", metavar="MODEL")
]
Precision = Annotated[
    Literal["double", "single"],
    Option(help="single is faster, with errors within 1e-5 of the largest variance."),
]
Quiet = Annotated[bool, _run("Print no progress, warnings or table.", "--quiet", "-q")]
Json = Annotated[bool, _run("Print one JSON object.", "--json")]
Strict = Annotated[bool, _run("Stop at the first warning, with nothing written.", "--strict")]
Overwrite = Annotated[bool, writing_flag("Replace earlier output.", "--overwrite")]
Metadata = Annotated[
    str | None,
    writing_flag("Store this with the model, such as a stream's offset.", metavar="JSON"),
]
KeepSums = Annotated[
    bool,
    writing_flag(
        "With --no-sums the saved model is small, and cannot learn more.", "--sums/--no-sums"
    ),
]


@dataclass(frozen=True)
class Reading:
    columns: Annotated[str | None, _read("The columns to use, by name.", metavar="A,B")] = None
    ids: Annotated[
        str,
        _read(
            "The columns that identify the rows. With none, rows pair by position unchecked.",
            metavar="A,B|none",
        ),
    ] = "infer"
    samples: Annotated[str | None, _read("The axes that count rows.", metavar="A,B")] = None
    rows: Annotated[
        str | None,
        _read(
            "The rows to use: START:STOP, numbers, a .npy file or a stored mask.", metavar="ROWS"
        ),
    ] = None
    nodata: Annotated[
        str | None,
        _read("The stored value that means missing, in place of the file's.", metavar="VALUE|none"),
    ] = None
    header: Annotated[
        str, _text("The line of the names, from 0. 0,1 skips a line of units.", metavar="N|none")
    ] = "infer"
    delimiter: Annotated[
        str | None, _text('The mark between cells: tab, or " " for any blanks.', metavar="MARK")
    ] = None
    decimal: Annotated[str | None, _text("The decimal mark.", metavar="MARK")] = None
    thousands: Annotated[str | None, _text("The thousands mark.", metavar="MARK")] = None
    na_values: Annotated[
        str | None, _text("More cells that mark a missing value.", metavar="A,B")
    ] = None
    encoding: Annotated[
        str | None, _text("The encoding, if not UTF-8, such as cp1252.", metavar="NAME")
    ] = None


@dataclass(frozen=True)
class Preparing:
    missing: Annotated[
        Literal["error", "drop", "mean", "pairwise", "em"],
        _prepare(
            "Refuse missing values (the default), drop their rows, or fill in the column mean. "
            "For a PCA: pairwise covariances, or em to fill them in from its own components."
        ),
    ] = "error"
    normalize: Annotated[
        str | None,
        _prepare(
            "Scale each row to a total, to the median total, or to unit length.",
            metavar="TOTAL|median|l2",
        ),
    ] = None
    log1p: Annotated[bool, _prepare("Take log(1 + x).", "--log1p")] = False
    select: Annotated[
        str | None,
        _prepare("Keep these columns: names, numbers, a stored mask or its path.", metavar="A,B"),
    ] = None
    most_variable: Annotated[
        int | None, _prepare("Keep at most this many columns, those that vary most.", metavar="N")
    ] = None
    variability: Annotated[
        Literal["variance", "dispersion"],
        _prepare("Rank the columns by variance (the default), or as scanpy's seurat flavor does."),
    ] = "variance"
    regress_out: Annotated[
        str | None,
        _prepare(
            "Subtract a fit on these stored variables, such as batch,time.month.", metavar="A,B"
        ),
    ] = None
    scale: Annotated[
        Literal["std", "binomial"] | None,
        _prepare("Centre each column, and divide by its deviation, or as for genotypes."),
    ] = None
    clip: Annotated[float | None, _prepare("Limit the scaled values to ±C.", metavar="C")] = None
    feature_weights: Annotated[
        str | None,
        _prepare(
            "Weigh the columns: numbers, a stored name or path, or coslat.", metavar="A,B|coslat"
        ),
    ] = None


@dataclass(frozen=True)
class Writing:
    keep: Annotated[
        str | None, writing_flag("Id columns to copy into a table of results.", metavar="A,B")
    ] = None
    dtype: Annotated[
        str | None, writing_flag("Store the result as this type, such as float16.", metavar="TYPE")
    ] = None
    keep_shape: Annotated[
        bool,
        writing_flag("Give the result the input's sample axes, as an image has.", "--keep-shape"),
    ] = False
    append: Annotated[
        bool, writing_flag("Add the rows to a Zarr result, or make it.", "--append")
    ] = False
    overwrite: Overwrite = False


@dataclass(frozen=True)
class _Outputs:
    output: ModelOutput = None
    scores: Annotated[
        str | None,
        writing_flag("Write the scores here. The ending names the format.", metavar="OUT"),
    ] = None
    metadata: Metadata = None
    sums: KeepSums = True


@dataclass(frozen=True)
class Saving(Writing, _Outputs):
    """The flags of a fit's outputs. Help lists the fields of the last base first."""


@dataclass(frozen=True)
class Running:
    memory: Annotated[
        str | None, _run("The most memory to use, such as 512MB.", metavar="SIZE")
    ] = None
    workers: Annotated[int | None, _run("The most threads to use.", metavar="N")] = None
    scheduler: Annotated[str | None, _run("Run on this Dask cluster.", metavar="ADDRESS")] = None
    device: Annotated[
        str | None, _run("Add up a fit's rows on a GPU: cuda, or cuda:1.", metavar="DEVICE")
    ] = None
    checkpoint: Annotated[
        str | None, _run("Keep a fit's progress here, and resume from it.", metavar="FOLDER")
    ] = None
    scratch: Annotated[
        str | None, _run("Keep any temporary copy of the data here.", metavar="FOLDER")
    ] = None
    quiet: Quiet = False
    json: Json = False
    strict: Strict = False

    @functools.cached_property
    def warnings(self) -> list[str]:
        """What the command has warned of so far."""
        return []


_ARGUMENTS = ("model", "before", "after")
_MAY_BE_EMPTY = ("keep", "regress_out", "na_values", "nodata")
_SIDE_FILES = ("rows", "select", "feature_weights")
_LABELS_NODATA = inspect.Parameter(
    "labels_nodata",
    inspect.Parameter.KEYWORD_ONLY,
    default=None,
    annotation=Annotated[
        str | None, _read("The label that means a row has none, such as 0.", metavar="VALUE|none")
    ],
)


def _with_marked_labels(values: dict[str, Any]) -> dict[str, Any]:
    """Return a command's arguments with --labels-nodata folded into the names of its labels."""
    if (nodata := values.pop(_LABELS_NODATA.name, None)) is None:
        return values
    from eigenstream.data.views.nodata import MarkedName, as_nodata

    if values["labels"] is None:
        raise InputError("--labels-nodata is for labels. Add --labels NAME.")
    named = [flag for flag in ("labels", "test_labels") if values.get(flag)]
    return values | {flag: MarkedName(values[flag], as_nodata(nodata)) for flag in named}


def _refuse_empty(values: dict[str, Any]) -> None:
    """Refuse an empty path or name, as a variable that is not set gives in a shell script."""
    for name, value in values.items():
        if value == "" and not name.endswith(_MAY_BE_EMPTY):
            flag = name.upper() if name in _ARGUMENTS else f"--{name.replace('_', '-')}"
            raise InputError(f"{flag} is empty. Give it a value.")


def _keep_side_files(values: dict[str, Any]) -> None:
    """Refuse an output that would replace a file of numbers that another flag names."""
    named = [value for flag, value in values.items() if value and flag.endswith(_SIDE_FILES)]
    if named:
        from eigenstream.io.location import Location
        from eigenstream.io.protection import require_apart

        files = [place.url for place in map(Location.of, named) if place.suffix]
        for output in filter(None, map(values.get, ("output", "scores", "y_scores"))):
            require_apart(Location.of(output), files)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Return a command that takes each field of its dataclass parameters as a flag."""
    own = inspect.signature(command).parameters
    groups = {
        name: parameter.annotation
        for name, parameter in own.items()
        if dataclasses.is_dataclass(parameter.annotation)
    }

    @functools.wraps(command)
    def flattened(**values: Any) -> None:
        _refuse_empty(values)
        _keep_side_files(values)
        for name, group in groups.items():
            fields = {field.name: values.pop(field.name) for field in dataclasses.fields(group)}
            values[name] = group(**fields)  # type: ignore[operator]
        command(**_with_marked_labels(values))

    flags = [parameter for name, parameter in own.items() if name not in groups]
    for group in groups.values():
        flags += inspect.signature(group).parameters.values()  # type: ignore[arg-type]
    if "labels" in own:
        flags.append(_LABELS_NODATA)
    flags = [flag.replace(kind=inspect.Parameter.KEYWORD_ONLY) for flag in flags]
    flattened.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    flattened.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return flattened

"""The commands that draw: `report` and `plot`."""

from typing import Annotated, Literal

from typer import Argument, Option

import eigenstream as es
from eigenstream.cli import printing, steps
from eigenstream.cli.flags import (
    Labels,
    ModelPath,
    Overwrite,
    Paths,
    Preparing,
    Reading,
    Running,
    writing_flag,
)
from eigenstream.diagnostics.figures import require_picture_path, write_figure
from eigenstream.diagnostics.page import is_report, require_libraries
from eigenstream.errors import InputError
from eigenstream.io.atomic import require_same_kind
from eigenstream.io.location import Location


def report(
    data: Paths,
    reading: Reading,
    preparing: Preparing,
    run: Running,
    labels: Labels = None,
    output: Annotated[
        str | None,
        writing_flag("Write the report here, as one HTML file.", "--output", "-o", metavar="PAGE"),
    ] = None,
    test: Annotated[
        list[str] | None,
        Option(metavar="DATA", help="Held-out data to use instead of folds. May be repeated."),
    ] = None,
    test_labels: Annotated[
        str | None,
        Option(metavar="NAME", help="The labels of --test, if not stored as --labels names them."),
    ] = None,
    groups: Annotated[
        str | None, Option(metavar="NAME", help="Hold the rows of each group out together.")
    ] = None,
    standardize: Annotated[
        bool, Option("--standardize", help="Scale each column to variance 1 first.")
    ] = False,
    center: Annotated[bool, Option(help="Subtract the mean.")] = True,
    metric: Annotated[
        Literal["euclidean", "cosine", "inner_product"],
        Option(help="How the distance between rows is measured."),
    ] = "euclidean",
    recall: Annotated[
        float | None,
        Option(metavar="SHARE", help="Choose k to keep this share of the 10 nearest neighbours."),
    ] = None,
    priors: Annotated[
        Literal["balanced"] | None, Option(help="Judge classifiers by balanced accuracy.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    if test_labels is not None and not (test and labels):
        raise InputError("--test-labels goes with --test and --labels. Give all three.")
    with steps.running(run):
        source = steps.open_data(data, reading)
        held = steps.open_data(test, reading) if test else None
        if output is not None:
            require_libraries()
            require_same_kind(Location.of(output), overwrite, "report", is_report)
        diagnosis = es.diagnose(
            source,
            labels,
            test=held if test_labels is None else (held, test_labels),
            groups=groups,
            standardize=standardize,
            center=center,
            metric=metric,
            recall=recall,
            priors=priors,
            **steps.preparation(preparing),
        )
        if output is not None:
            diagnosis.to_html(output, overwrite=overwrite)
    where = "" if output is None else f"\nThe report is in {output}."
    printing.show(diagnosis.to_dict() if run.json else {}, f"{diagnosis}{where}", run)


def plot(
    model: ModelPath,
    output: Annotated[
        str,
        writing_flag("Where to write: .png, .svg or .pdf.", "--output", "-o", metavar="PICTURE"),
    ],
    reading: Reading,
    run: Running,
    data: Annotated[
        list[str] | None, Argument(metavar="DATA...", help="Rows whose scores to draw.")
    ] = None,
    labels: Labels = None,
    kind: Annotated[
        Literal["scree", "components", "scores"] | None, Option(help="Draw only this plot.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    if not data and (labels or kind == "scores"):
        raise InputError("Scores and their labels need rows. Add DATA after the model.")
    with steps.running(run):
        target, saved = require_picture_path(output, overwrite), steps.load_model(model)
        source = steps.open_data(data, reading) if data else None
        write_figure(saved, source, labels, [kind] if kind else [], target)
        printing.show({"output": output}, f"Wrote {output}", run)

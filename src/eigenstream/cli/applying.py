"""The commands that apply a saved model to data."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal

from typer import Option

from eigenstream.cli import printing, steps
from eigenstream.cli.flags import (
    Json,
    Labels,
    ModelPath,
    Output,
    Overwrite,
    Paths,
    Reading,
    Running,
    Strict,
    Weights,
    Writing,
    writing_flag,
)
from eigenstream.cli.second import (
    Y,
    YReading,
    YScores,
    check_second_path,
    require_second,
    second_input,
    write_second_scores,
)
from eigenstream.data.files import files_of
from eigenstream.data.result import Components
from eigenstream.data.source import Source
from eigenstream.errors import InputError
from eigenstream.fitting import components, regression, results
from eigenstream.fitting import export as exporting
from eigenstream.fitting.fit import Fit
from eigenstream.fitting.imputing import imputed
from eigenstream.fitting.lineage import lineage_of, rows_to_append
from eigenstream.formats.registry import destination_at
from eigenstream.io.location import Location
from eigenstream.io.locks import locked
from eigenstream.methods.base import Method

# For each thing that may be asked of a model: whether its method gives it, and what to say if not.
_NEEDS: dict[str, tuple[Callable[[Method], bool], str]] = {
    "transform": (
        lambda method: method.gives_scores,
        "gives no scores. Use predict, or add --mahalanobis.",
    ),
    "predict": (
        lambda method: method.labelled or method.name == "PLSRegression",
        "has no classes to predict. Use transform, or fit a model with lda or pls --regression.",
    ),
    "proba": (lambda method: method.labelled, "has no classes. Leave out --proba."),
    "mahalanobis": (
        lambda method: method.name in ("PCA", "LDA", "QDA"),
        "has no --mahalanobis. Fit a model with pca, lda or qda.",
    ),
    "reconstruction_error": (
        lambda method: method.name == "PCA",
        "has no --reconstruction-error. Fit a model with pca.",
    ),
    "impute": (lambda method: method.name == "PCA", "has no --impute. Fit a model with pca."),
    "export": (
        lambda method: method.gives_scores and not method.draws_landmarks,
        "is not linear, or gives no scores to export. Give a linear model, as pca or lda writes.",
    ),
    "score": (
        lambda method: method.name in ("PCA", "PLSRegression") or method.labelled,
        "has no score. Give a PCA or a classifier, or a model from pls --regression.",
    ),
}


def transform(
    model: ModelPath,
    data: Paths,
    output: Output,
    writing: Writing,
    reading: Reading,
    y_reading: YReading,
    run: Running,
    n_components: Annotated[
        int | None,
        Option("--n-components", "-k", metavar="K", help="Give only the first K components."),
    ] = None,
    mahalanobis: Annotated[
        bool, Option("--mahalanobis", help="Write squared Mahalanobis distances, not scores.")
    ] = False,
    reconstruction_error: Annotated[
        bool,
        Option("--reconstruction-error", help="Write squared distances from a PCA, not scores."),
    ] = False,
    impute: Annotated[
        bool, Option("--impute", help="Write the rows with their gaps filled by a PCA, not scores.")
    ] = False,
    missing: Annotated[
        Literal["project", "drop", "error"] | None,
        Option(
            help="What a PCA does with missing values, if not as in its fit. "
            "project uses the rest of the row."
        ),
    ] = None,
    only_new: Annotated[
        bool, writing_flag("Append to a Zarr result only the rows past its length.", "--only-new")
    ] = False,
    y: Y = None,
    y_scores: YScores = None,
) -> None:
    flags = {"mahalanobis": mahalanobis, "reconstruction_error": reconstruction_error}
    distances = [method for method, wanted in flags.items() if wanted]
    if n_components is not None and (distances or y):
        raise InputError("-k is for the scores of DATA alone. Fit again with fewer components.")
    if impute and (distances or n_components is not None or missing not in (None, "project")):
        raise InputError("--impute writes whole rows. Leave out -k, --missing and the distances.")
    if (y is None) != (y_scores is None):
        raise InputError("--y and --y-scores go together. Give both, or neither.")
    if y is not None and (only_new or writing.append):
        raise InputError("Only the scores of DATA can be appended. Leave out --y and --y-scores.")
    with steps.running(run), ExitStack() as stack:
        fit = _fit_giving(model, distances or ["impute" if impute else "transform"])
        source = steps.open_data(data, reading)
        require_second(fit, model, y, needed=False)
        kind = "impute" if impute else " ".join(distances) or "scores"
        lineage: Any = partial(lineage_of, fit, kind)
        if only_new:
            steps.check_result_path(output, writing := replace(writing, append=True))
            destination = destination_at(Location.of(output))
            stack.enter_context(locked(destination.container))
            whole, source = rows_to_append(fit, kind, source, output, *destination.so_far())
            lineage = lambda _: lineage_of(fit, kind, whole)  # noqa: E731
        if y is not None and y_scores is not None:
            steps.check_distinct(output, y_scores)
            steps.check_result_path(output, writing, files_of([source]))
            check_second_path(y_scores, writing)
            write_second_scores(fit, source, second_input(y, y_reading), y_scores, writing)
        own = Components()
        if impute:
            result = imputed(fit, source)
        elif distances:
            result = results.distances(fit, source, *distances, missing=missing)
        else:
            names = _first_names(fit, n_components)
            result = results.scores(fit, source, names, missing=missing)
            own = components.components_of(fit, names)
        _write(result, output, source, replace(own, lineage=lineage), run, writing)


def predict(
    model: ModelPath,
    data: Paths,
    output: Output,
    writing: Writing,
    reading: Reading,
    run: Running,
    proba: Annotated[bool, Option("--proba", help="Write each class's probability.")] = False,
) -> None:
    with steps.running(run):
        fit = _fit_giving(model, ["predict", "proba"] if proba else ["predict"])
        source = steps.open_data(data, reading)
        if proba:
            result = results.by_class(fit, source, fit.solved.probabilities)
        elif fit.method.labelled:
            result = results.predictions(fit, source)
        else:
            result = regression.predictions(fit, source)
        _write(result, output, source, None, run, writing)


def export(
    model: ModelPath,
    output: Annotated[str, writing_flag("Where to write.", "--output", "-o", metavar="OUT.onnx")],
    overwrite: Overwrite = False,
    json: Json = False,
    strict: Strict = False,
) -> None:
    run = Running(json=json, strict=strict)
    with steps.running(run):
        exporting.export(fit := _fit_giving(model, ["export"]), output, overwrite)
        d, k = fit.preprocessor.width_in, fit.solved.n_components
        facts = {"output": output, "n_features_in": d, "n_components": k}
        printing.show(facts, f"Wrote {output}, which takes {d:,} columns to {k:,}", run)


def score(
    model: ModelPath,
    data: Paths,
    reading: Reading,
    y_reading: YReading,
    run: Running,
    labels: Labels = None,
    y: Y = None,
    weights: Weights = None,
) -> None:
    with steps.running(run):
        fit = _fit_giving(model, ["score"])
        holds = f"{model} holds a fitted {fit.method.name}"
        require_second(fit, model, y, needed=True)
        if y is not None and labels is None:
            source = steps.open_data(data, reading)
            value = regression.score(fit, source, second_input(y, y_reading), weights)
            printing.show({"r2": value}, f"R²: {value:.6g}", run)
            return
        if fit.method.labelled and labels is None:
            raise InputError(f"{holds}, whose accuracy needs labels. Add --labels NAME.")
        if not fit.method.labelled and (labels is not None or weights is not None):
            raise InputError(f"{holds}, which has no classes. Leave out --labels and --weights.")
        value = results.score(fit, steps.open_data(data, reading), labels, weights)
        if fit.method.labelled:
            printing.show({"accuracy": value}, f"Accuracy: {value:.2%}", run)
        else:
            printing.show({"log_likelihood": value}, f"Mean log-likelihood: {value:.10g}", run)


def _fit_giving(path: str, wanted: list[str]) -> Fit:
    """Return a saved fit, or refuse one that cannot give all that is wanted."""
    fit = steps.load_model(path).fit
    for gives, otherwise in map(_NEEDS.__getitem__, wanted):
        if not gives(fit.method):
            raise InputError(f"{path} holds a fitted {fit.method.name}, which {otherwise}")
    return fit


def _first_names(fit: Fit, count: int | None) -> tuple[str, ...]:
    """Return the names of the components that -k asks for."""
    names = components.score_names(fit)
    if count is not None and not 1 <= count <= len(names):
        raise InputError(f"-k {count} is out of range. Give from 1 to {len(names):,}.")
    if count is not None and getattr(fit.solved, "unrotated", None) is not None:
        raise InputError(
            "The components are rotated together, so -k cannot take the first few. Fit again "
            f"with -k {count}."
        )
    return names[:count]


def _write(
    result: Any,
    output: str,
    source: Source,
    model: Components | None,
    run: Running,
    writing: Writing,
) -> None:
    steps.write_result(result, output, source, model, writing)
    facts = {"output": output, "n_samples": len(result), "shape": list(result.shape)}
    printing.show(facts, f"Wrote {len(result):,} rows to {output}", run)

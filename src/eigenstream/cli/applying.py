"""The commands that apply a saved model to data."""

from typing import Annotated, Any

from typer import Option

import eigenstream as es
from eigenstream.cli.flags import (
    Json,
    ModelPath,
    Output,
    Overwrite,
    Paths,
    Reading,
    Running,
    Strict,
    Writing,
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

_LACKS = {
    "transform": "gives no scores. Use predict, or add --mahalanobis.",
    "predict": "has no classes to predict. Use transform, or fit a model with lda.",
    "mahalanobis": "has no --mahalanobis. Fit a model with pca, lda or qda.",
    "reconstruction_error": "has no --reconstruction-error. Fit a model with pca.",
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
    y: Y = None,
    y_scores: YScores = None,
) -> None:
    """Write the scores of data under a model, or each row's distances from it."""
    from eigenstream.cli import steps
    from eigenstream.estimators.leading import Leading

    flags = {"mahalanobis": mahalanobis, "reconstruction_error": reconstruction_error}
    distances = [method for method, wanted in flags.items() if wanted]
    if n_components is not None and (distances or y):
        raise es.InputError("-k is for the scores of DATA alone. Fit again with fewer components.")
    if (y is None) != (y_scores is None):
        raise es.InputError("--y and --y-scores go together. Give both, or neither.")
    with steps.running(run):
        loaded, source = _able(model, distances or ["transform"]), steps.open_data(data, reading)
        require_second(loaded, model, y, needed=False)
        if y is not None and y_scores is not None:
            steps.check_distinct(output, y_scores)
            steps.check_result_path(output, writing, [source])
            check_second_path(y_scores, writing)
            write_second_scores(loaded, source, second_input(y, y_reading), y_scores, writing)
        if distances:
            method = loaded._both_distances if len(distances) > 1 else getattr(loaded, distances[0])
            _write(method(source), output, source, None, run, writing)
        else:
            loaded = loaded if n_components is None else Leading(loaded, n_components)
            _write(loaded.transform(source), output, source, loaded, run, writing)


def predict(
    model: ModelPath,
    data: Paths,
    output: Output,
    writing: Writing,
    reading: Reading,
    run: Running,
    proba: Annotated[bool, Option("--proba", help="Write each class's probability.")] = False,
) -> None:
    """Write the class that a model predicts for each row."""
    from eigenstream.cli import steps

    with steps.running(run):
        loaded, source = _able(model, ["predict"]), steps.open_data(data, reading)
        result = loaded.predict_proba(source) if proba else loaded.predict(source)
        _write(result, output, source, None, run, writing)


def export(
    model: ModelPath,
    output: Annotated[str, Option("--output", "-o", metavar="OUT.onnx", help="Where to write.")],
    overwrite: Overwrite = False,
    json: Json = False,
    strict: Strict = False,
) -> None:
    """Write a linear model's transform as an ONNX graph."""
    from eigenstream.cli import printing, steps

    run = Running(json=json, strict=strict)
    with steps.running(run):
        loaded = es.load(model)
        if not hasattr(loaded, "export"):
            raise es.InputError(
                f"{model} holds a {type(loaded).__name__}, which gives no scores to export. "
                "Give a linear model, such as pca or lda writes."
            )
        loaded.export(output, overwrite=overwrite)
        d, k = loaded.n_features_in_, loaded.n_components_
        facts = {"output": output, "n_features_in": d, "n_components": k}
        printing.show(facts, f"Wrote {output}, which takes {d:,} columns to {k:,}", run)


def _able(path: str, methods: list[str]) -> Any:
    """Return a saved model, or refuse one that lacks any of these methods."""
    model = es.load(path)
    for method in methods:
        if not hasattr(model, method):
            raise es.InputError(f"{path} holds a {type(model).__name__}, which {_LACKS[method]}")
    return model


def _write(
    result: Any,
    output: str,
    source: Any,
    model: Any,
    run: Running,
    writing: Writing,
) -> None:
    from eigenstream.cli import printing, steps

    steps.write_result(result, output, source, model, writing)
    facts = {"output": output, "n_samples": len(result), "shape": list(result.shape)}
    printing.show(facts, f"Wrote {len(result):,} rows to {output}", run)

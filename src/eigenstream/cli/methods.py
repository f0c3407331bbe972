"""The commands `qda`, `cca`, `pls` and `tica`."""

from dataclasses import replace
from typing import Annotated, Any

from typer import Option

import eigenstream as es
from eigenstream.cli.fitting import Priors, typed_priors
from eigenstream.cli.flags import (
    Overwrite,
    Paths,
    Precision,
    Preparing,
    Reading,
    Running,
    Saving,
    Weights,
)
from eigenstream.cli.second import (
    YPreparing,
    YReading,
    YScores,
    check_second_path,
    second_input,
    unprefixed,
    write_second_scores,
)

_Second = Annotated[
    str, Option("--y", metavar="DATA", help="The second input: a path, or a name beside the data.")
]
_Pairs = Annotated[
    int, Option("--n-components", "-k", metavar="K", help="How many pairs of directions to keep.")
]
_Shrinkage = Annotated[str | None, Option(metavar="0..1|auto", help="Regularise each covariance.")]


def qda(
    data: Paths,
    reading: Reading,
    preparing: Preparing,
    run: Running,
    labels: Annotated[
        str, Option(metavar="NAME", help="The labels: a name beside the data, or a path.")
    ],
    priors: Priors = None,
    shrinkage: _Shrinkage = None,
    pooling: Annotated[
        float, Option(metavar="0..1", help="Move each covariance towards the pooled one.")
    ] = 0.0,
    precision: Precision = "double",
    weights: Weights = None,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="MODEL", help="Save the model here.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Fit a classifier with a covariance for each class."""
    from eigenstream.cli import steps

    with steps.running(run):
        model = es.QDA(
            priors=typed_priors(priors),
            shrinkage=steps.number(shrinkage),
            pooling=pooling,
            precision=precision,
            **steps.preparation(preparing),
        )
        saving = Saving(output=output, overwrite=overwrite)
        steps.fit_and_store(model, steps.open_data(data, reading), labels, weights, saving, run)


def cca(
    data: Paths,
    y: _Second,
    saving: Saving,
    reading: Reading,
    preparing: Preparing,
    y_reading: YReading,
    y_preparing: YPreparing,
    run: Running,
    n_components: _Pairs = 2,
    shrinkage: _Shrinkage = None,
    y_scores: YScores = None,
    precision: Precision = "double",
    weights: Weights = None,
) -> None:
    """Find the most correlated directions of two inputs."""
    from eigenstream.cli import steps

    with steps.running(run):
        common = _both_preparations(preparing, y_preparing)
        model = es.CCA(
            n_components, shrinkage=steps.number(shrinkage), precision=precision, **common
        )
        source, second = steps.open_data(data, reading), second_input(y, y_reading)
        _fit_both(model, source, second, weights, saving, run, y_scores)


def pls(
    data: Paths,
    y: _Second,
    saving: Saving,
    reading: Reading,
    preparing: Preparing,
    y_reading: YReading,
    y_preparing: YPreparing,
    run: Running,
    n_components: _Pairs = 2,
    standardize: Annotated[
        bool, Option("--standardize", help="Scale each column to variance 1 first.")
    ] = False,
    y_scores: YScores = None,
    precision: Precision = "double",
    weights: Weights = None,
) -> None:
    """Find the directions of two inputs that covary most (PLS-SVD, or MCA)."""
    from eigenstream.cli import steps

    with steps.running(run):
        common = _both_preparations(preparing, y_preparing)
        model = es.PLSSVD(n_components, standardize=standardize, precision=precision, **common)
        source, second = steps.open_data(data, reading), second_input(y, y_reading)
        _fit_both(model, source, second, weights, saving, run, y_scores)


def tica(
    data: Paths,
    saving: Saving,
    reading: Reading,
    preparing: Preparing,
    run: Running,
    n_components: Annotated[
        int | None, Option("--n-components", "-k", metavar="K", help="How many directions to keep.")
    ] = None,
    lag: Annotated[int, Option(metavar="ROWS", help="How far apart the rows of a pair are.")] = 1,
    kinetic_map: Annotated[bool, Option(help="Scale each score by its eigenvalue.")] = True,
    precision: Precision = "double",
    weights: Weights = None,
) -> None:
    """Find the directions that change most slowly. Each file is a trajectory."""
    from eigenstream.cli import steps

    with steps.running(run):
        model = es.TICA(
            n_components,
            lag=lag,
            kinetic_map=kinetic_map,
            precision=precision,
            **steps.preparation(preparing),
        )
        steps.fit_and_store(model, steps.open_data(data, reading), None, weights, saving, run)


def _fit_both(
    model: Any,
    source: Any,
    y: Any,
    weights: str | None,
    saving: Saving,
    run: Running,
    y_scores: str | None,
) -> None:
    from eigenstream.cli import printing, steps

    if y_scores is not None:
        steps.check_distinct(saving.output, saving.scores, y_scores)
        check_second_path(y_scores, saving)
    steps.fit_and_store(model, source, y, weights, saving, replace(run, quiet=True, json=False))
    if y_scores is not None:
        write_second_scores(model, source, y, y_scores, saving)
    printing.show_model(model, run)


def _both_preparations(first: Preparing, second: YPreparing) -> dict[str, Any]:
    from eigenstream.cli import steps

    of_y = steps.preparation(unprefixed(second, Preparing))
    return steps.preparation(first) | {"prepare_y": of_y["prepare"]}

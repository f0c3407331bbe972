"""The command for the kernel and manifold methods."""

from typing import Annotated, Any, Literal

from typer import Option

import eigenstream as es
from eigenstream.cli.fitting import typed_priors
from eigenstream.cli.flags import Labels, Paths, Preparing, Reading, Running, Saving, Weights

_METHODS = {
    "kernel-pca": "KernelPCA",
    "kernel-lda": "KernelLDA",
    "isomap": "Isomap",
    "lle": "LocallyLinearEmbedding",
    "laplacian": "LaplacianEigenmaps",
}


def _of_kernels(text: str, metavar: str | None = None) -> Any:
    return Option(help=text, metavar=metavar, rich_help_panel="Kernels")


def _of_manifolds(text: str, metavar: str) -> Any:
    return Option(help=text, metavar=metavar, rich_help_panel="Manifolds")


def embed(
    data: Paths,
    saving: Saving,
    reading: Reading,
    preparing: Preparing,
    run: Running,
    method: Annotated[
        Literal["kernel-pca", "kernel-lda", "isomap", "lle", "laplacian"],
        Option(help="kernel-lda needs --labels."),
    ],
    n_components: Annotated[
        int | None,
        Option("--n-components", "-k", metavar="K", help="How many coordinates to give."),
    ] = None,
    n_landmarks: Annotated[
        int | None, Option(metavar="N", help="How many rows to draw as landmarks.")
    ] = None,
    random_state: Annotated[int | None, Option(metavar="SEED", help="Seeds that draw.")] = None,
    labels: Labels = None,
    weights: Weights = None,
    kernel: Annotated[
        Literal["rbf", "poly", "linear", "cosine"] | None, _of_kernels("The default is rbf.")
    ] = None,
    gamma: Annotated[float | None, _of_kernels("The scale of rbf and poly.", "X")] = None,
    degree: Annotated[int | None, _of_kernels("The degree of poly.", "N")] = None,
    coef0: Annotated[float | None, _of_kernels("The constant of poly.", "X")] = None,
    landmarks: Annotated[
        str | None, _of_kernels("Use this model's landmarks, so that the two can merge.", "MODEL")
    ] = None,
    shrinkage: Annotated[float | None, _of_kernels("Regularise kernel-lda.", "0..1")] = None,
    priors: Annotated[
        str | None, _of_kernels("The probability of each class.", "P,Q|balanced")
    ] = None,
    n_neighbors: Annotated[int | None, _of_manifolds("The neighbours of each row.", "N")] = None,
    reg: Annotated[float | None, _of_manifolds("Regularise the weights of lle.", "X")] = None,
) -> None:
    """Find coordinates that follow structure which is not linear."""
    from eigenstream.cli import steps

    with steps.running(run):
        model = getattr(es, _METHODS[method])(**steps.preparation(preparing))
        flags = {
            "n_components": n_components,
            "n_landmarks": n_landmarks,
            "random_state": random_state,
            "kernel": kernel,
            "gamma": gamma,
            "degree": degree,
            "coef0": coef0,
            "landmarks": landmarks and _landmarks_of(landmarks),
            "shrinkage": shrinkage,
            "priors": typed_priors(priors),
            "n_neighbors": n_neighbors,
            "reg": reg,
        }
        given = {name: value for name, value in flags.items() if value is not None}
        stray = [name for name in given if name not in model.get_params()]
        if stray or (labels is not None and method != "kernel-lda"):
            flag = (stray or ["labels"])[0].replace("_", "-")
            raise es.InputError(f"--method {method} does not take --{flag}. Leave it out.")
        if labels is None and method == "kernel-lda":
            raise es.InputError("--method kernel-lda needs labels. Add --labels NAME.")
        model.set_params(**given)
        steps.fit_and_store(model, steps.open_data(data, reading), labels, weights, saving, run)


def _landmarks_of(path: str) -> Any:
    model = es.load(path)
    if not hasattr(model, "landmarks_"):
        raise es.InputError(
            f"{path} holds a {type(model).__name__}, which has no landmarks. "
            "Give a model that embed wrote."
        )
    return model.landmarks_

"""`affine` and `export` give the scores of `transform`, or refuse by name."""

import itertools
from pathlib import Path

import numpy as np
import pytest

import eigenstream as es
from eigenstream.fitting import export
from tests.support.commands import facts, refusal
from tests.support.reference import blobs

pytestmark = [
    pytest.mark.filterwarnings("ignore::eigenstream.EigenstreamWarning"),
    pytest.mark.usefixtures("one_blas_thread"),
]

X, y = blobs(n=60, d=6)
X = X + 30
STEPS = {
    "scale": [None, "std"],
    "select": [None, [4, 0, 2, 5]],
    "feature_weights": [None, [0.5, 2, 1, 3, -1, 0.1]],
}
MODELS = [
    *(
        es.PCA(3, whiten=whiten, center=center, standardize=standardize)
        for whiten, center, standardize in itertools.product([False, True], repeat=3)
    ),
    *(es.PCA(2, solver=solver) for solver in ("gram", "krylov", "sketch")),
    es.LDA(),
    es.LDA(objective="trace_ratio", shrinkage=0.1),
]


MOMENTS = {}


def fitted(model, rows=X, missing="error", **steps):
    """Fit the model. Those that are solved from sums share one pass for each choice of steps."""
    model.set_params(prepare=es.Prepare(**steps), missing=missing)
    if getattr(model, "solver", "auto") != "auto":
        return model.fit(rows, y)
    if (key := repr((rows.dtype, missing, steps))) not in MOMENTS:
        MOMENTS[key] = es.accumulate(rows, y, prepare=model.prepare, missing=missing)
    return model.fit_moments(MOMENTS[key])


def every_choice(options, model):
    if getattr(model, "standardize", False):
        # It would cancel the weights, and is refused with them.
        options = options | {"feature_weights": [None]}
    return [dict(zip(options, it, strict=True)) for it in itertools.product(*options.values())]


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_the_scores_are_x_times_w_plus_b(model):
    for steps in every_choice(STEPS, model):
        W, b = fitted(model, **steps).affine()
        assert W.shape == (6, model.n_components_)
        np.testing.assert_allclose(X @ W + b, model.transform(X), atol=1e-10)


def test_a_large_mean_costs_the_matrix_nothing():
    model = es.PCA(3).fit(X + 1e12)
    np.testing.assert_array_equal(model.affine()[0], model.components_.T)


def run(path, rows):
    runtime = pytest.importorskip("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return session.run(["scores"], {"X": rows})[0]


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_onnx_runtime_gives_the_scores_for_every_combination(model):
    choices = STEPS | {"normalize": [None, "l2"], "missing": ["error", "drop", "mean"]}
    for options in every_choice(choices, model):
        options["most_variable"] = 3 if options["select"] and options["scale"] else None
        rows = X.astype(np.float32)
        if options["missing"] != "error":
            rows[:, 3] = rows[7, 2] = np.nan
        fitted(model, rows, **options).export("m.onnx", overwrite=True)
        rows[0], rows[1] = rows[0] * 0, rows[1] * (1e25 if options["normalize"] else 1)
        expected = model.transform(rows.astype(float))
        # A product in float32 is good to a few roundings of the sum of its terms' sizes.
        centre, matrix = export._of_used_columns(model.__fit__(), "", l2=True)
        used = np.abs(np.nan_to_num(rows[:, model.features_used_] - centre))
        terms = np.ones(len(centre)) if options["normalize"] else used.max(axis=0)
        bound = 4e-7 * (terms @ np.abs(matrix)).max()
        np.testing.assert_allclose(run("m.onnx", rows), expected, rtol=0, atol=bound)


def test_the_graph_is_valid_and_loses_nothing_to_a_large_mean():
    onnx = pytest.importorskip("onnx")
    rows = (X + 1e5).astype(np.float32)
    model = es.PCA(3).fit(rows)
    model.save("m.npz")
    assert facts("export", "m.npz", "-o", "m.onnx")["n_components"] == 3
    onnx.checker.check_model("m.onnx", full_check=True)
    assert "already exists" in refusal("export", "m.npz", "-o", "m.onnx")
    assert ".onnx" in refusal("export", "m.npz", "-o", "m.pt")
    np.testing.assert_allclose(run("m.onnx", rows), model.transform(rows), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (es.PCA(2, prepare=es.Prepare(normalize=10)), "normalize=10"),
        (es.LDA(prepare=es.Prepare("l2", log1p=True)), "log1p"),
        (es.PCA(2, prepare=es.Prepare(scale="std", clip=3)), "clip=3"),
        (es.PCA(2, prepare=es.Prepare(regress_out=["total_counts"])), "regress_out"),
        (es.PCA(2, prepare=es.Prepare("median")), "normalize='median'"),
    ],
)
def test_what_is_not_linear_is_refused_by_name(model, name):
    model.fit(X, y)
    for call in (model.affine, lambda: model.export("m.onnx")):
        with pytest.raises(es.InputError, match=name):
            call()
    assert not list(Path().iterdir())


def test_unit_length_exports_and_is_not_affine():
    with pytest.raises(es.InputError, match="normalize='l2'"):
        es.PCA(2, prepare=es.Prepare("l2")).fit(X).affine()

"""The model files, pickles and checkpoints of commit 07b6fed open whole, and go on.

That commit's code made the files in `formats/2/release` from the tables below, and they are never
made again. `answers.npz` holds the rows and what it answered: "pca/mean_" is an attribute of the
model "pca", and "pca/transform()" is what that method gave for the first rows.
"""

import json
import pickle
import shutil
import sys
from functools import cache
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import eigenstream as es
from tests.support.reference import assert_same_lda, assert_same_pca

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*columns are missing in every row:eigenstream.EigenstreamWarning",
    "ignore:.*rows have gaps:eigenstream.EigenstreamWarning",
    "ignore:The data has rank 5:eigenstream.EigenstreamWarning",
)

FOLDER = Path(__file__).parent / "formats" / "2" / "release"
with np.load(FOLDER / "answers.npz") as arrays:
    ANSWERS = dict(arrays)
X, Y, y, WEIGHTS, SHORT, WIDE = (
    ANSWERS[key] for key in ("X", "Y", "y", "weights", "short", "wide")
)
TEXT = np.array(["ash", "élan", "oak"])[y]
GAPPY = np.where(np.arange(X.size).reshape(X.shape) % 37 == 11, np.nan, X)
BLANK = np.insert(X, 2, np.nan, axis=1)
SPARSE = scipy.sparse.csr_array(np.maximum(X, 0))
CHUNK = 20


def grid():
    coordinates = {"lat": [-30.0, 0.0, 60.0], "lon": [10, 20]}
    field = BLANK.reshape(-1, 3, 2)
    return xr.DataArray(field, coordinates, ("time", "lat", "lon")).transpose("lat", "lon", "time")


INPUTS = {
    "plain": (X,),
    "labelled": (X, y),
    "text": (X, TEXT),
    "paired": (X, Y),
    "gappy": (GAPPY,),
    "blank": (BLANK,),
    "sparse": (SPARSE,),
    "sparse-labelled": (SPARSE, y),
    "float32": ((np.c_[X, X[:, 0] + X[:, 1]] + 1000).astype("f4"),),
    "frame": (pd.DataFrame(X, columns=list("abcde")),),
    "frames": (pd.DataFrame(X, columns=list("abcde")), pd.DataFrame(Y, columns=list("uvw"))),
    "batches": (pd.DataFrame(GAPPY, columns=list("abcde")).assign(batch=TEXT),),
    "grid": (grid(),),
    "image": (X[:, :4].T.reshape(4, 20, 20),),
    "wide": (WIDE,),
    "short": (SHORT,),
    "short-labelled": (SHORT, np.arange(len(SHORT)) % 3),
    "short-paired": (SHORT, Y[: len(SHORT)]),
}
SCALED = es.Prepare(most_variable=4, scale="std", clip=2.0)
CHOSEN = es.Prepare(select=[2, 0], feature_weights=[1.0, 3.0])
# Each model, and its input. An "edited" one had its first direction flipped after the fit, and
# an "unsolved" one came from `partial_fit`, which still held the last rows in its queue.
MODELS = {
    "pca": (es.PCA(3), "plain"),
    "pca-share": (es.PCA(0.9, standardize=True), "frame"),
    "pca-uncentred": (es.PCA(3, center=False), "plain"),
    "pca-whiten": (es.PCA(3, whiten=True), "plain"),
    "pca-varimax": (es.PCA(3, rotation="varimax", whiten=True), "plain"),
    "pca-edited": (es.PCA(3), "plain"),
    "pca-varimax-edited": (es.PCA(3, rotation="varimax"), "plain"),
    "pca-unsolved": (es.PCA(3), "plain"),
    "pca-weighted": (es.PCA(3), "plain"),
    "pca-mean": (es.PCA(3, missing="mean"), "gappy"),
    "pca-drop": (es.PCA(3, missing="drop"), "gappy"),
    "pca-blank": (es.PCA(3), "blank"),
    "pca-grid": (es.PCA(3), "grid"),
    "pca-image": (es.PCA(3), "image"),
    "pca-float32": (es.PCA(whiten=True), "float32"),
    "pca-single": (es.PCA(3, precision="single"), "float32"),
    "pca-sparse": (es.PCA(3, prepare=es.Prepare(log1p=True, scale="std")), "sparse"),
    "pca-scaled": (es.PCA(3, prepare=SCALED), "plain"),
    "pca-regressed": (
        es.PCA(3, prepare=es.Prepare(regress_out="batch"), missing="mean"),
        "batches",
    ),
    "pca-short": (es.PCA(2), "short"),
    "pca-short-unsolved": (es.PCA(2), "short"),
    "pca-gram": (es.PCA(2, solver="gram"), "wide"),
    "pca-gram-edited": (es.PCA(2, solver="gram", rotation="varimax"), "wide"),
    "pca-krylov": (es.PCA(2, solver="krylov", standardize=True), "wide"),
    "pca-sketch": (es.PCA(2, solver="sketch"), "wide"),
    "pca-sketch-unsolved": (es.PCA(2, solver="sketch", standardize=True), "plain"),
    "lda-text": (es.LDA(), "text"),
    "lda-priors": (es.LDA(priors=[0.5, 0.3, 0.2], shrinkage="auto"), "labelled"),
    "lda-trace-ratio": (es.LDA(2, objective="trace_ratio", priors="balanced"), "labelled"),
    "lda-edited": (es.LDA(), "labelled"),
    "lda-unsolved": (es.LDA(), "text"),
    "lda-short": (es.LDA(shrinkage=0.3), "short-labelled"),
    "qda": (es.QDA(), "text"),
    "qda-pooled": (es.QDA(priors=[0.5, 0.3, 0.2], shrinkage="auto", pooling=0.2), "labelled"),
    "qda-unsolved": (es.QDA(), "labelled"),
    "cca": (es.CCA(), "frames"),
    "cca-prepared": (es.CCA(shrinkage=0.1, prepare=SCALED, prepare_y=CHOSEN), "paired"),
    "cca-edited": (es.CCA(), "paired"),
    "cca-unsolved": (es.CCA(), "paired"),
    "cca-short": (es.CCA(shrinkage=0.5), "short-paired"),
    "pls": (es.PLSSVD(standardize=True), "paired"),
    "pls-prepared": (es.PLSSVD(prepare_y=es.Prepare(scale="std")), "paired"),
    "pls-edited": (es.PLSSVD(prepare_y=CHOSEN), "paired"),
    "pls-short": (es.PLSSVD(), "short-paired"),
    "tica": (es.TICA(3, lag=2), "frame"),
    "tica-edited": (es.TICA(3, kinetic_map=False), "blank"),
    "tica-unsolved": (es.TICA(3, lag=2), "plain"),
    "kernel-pca": (es.KernelPCA(2, n_landmarks=12, prepare=SCALED), "plain"),
    "kernel-pca-given": (es.KernelPCA(2, landmarks=X[:12]), "plain"),
    "kernel-pca-sparse": (es.KernelPCA(2, kernel="poly", landmarks=SPARSE[:12]), "sparse"),
    "kernel-pca-unsolved": (es.KernelPCA(2, landmarks=X[:12]), "plain"),
    "kernel-lda": (es.KernelLDA(n_landmarks=12, priors="balanced"), "text"),
    "kernel-lda-given": (es.KernelLDA(landmarks=X[:12], gamma=0.05), "labelled"),
    "kernel-lda-sparse": (es.KernelLDA(landmarks=SPARSE[:12]), "sparse-labelled"),
    "isomap": (es.Isomap(n_landmarks=20, prepare=SCALED), "plain"),
    "lle": (es.LocallyLinearEmbedding(n_landmarks=20), "frame"),
    "laplacian": (es.LaplacianEigenmaps(n_landmarks=20), "sparse"),
}
SAMPLES = {"grid": ["time"], "image": [1, 2]}
UNFITTED = ["qda-pooled", "cca-prepared", "pls-edited", "tica", "pca-varimax", "kernel-pca-sparse"]
# These cannot take more rows.
FINAL = ("mean", "regressed", "gram", "krylov", "isomap", "lle", "laplacian")
LEARNERS = [
    name
    for name in MODELS
    if not {*FINAL} & {*name.split("-")} and name not in ("pca-sketch", "pca-single")
]
both_forms = pytest.mark.parametrize("form", ["npz", "pickle"])


def inputs(name, rows=slice(None)):
    """Return some rows of a model's input, or all of one whose samples lie along other axes."""
    kind = MODELS[name][1]
    if kind in SAMPLES:
        return (es.open(INPUTS[kind][0], samples=SAMPLES[kind]),)
    return tuple(part[rows] for part in INPUTS[kind])


def unpickled(name):
    return pickle.loads((FOLDER / "pickles" / f"{name}.pickle").read_bytes())


def opened(name, form):
    return unpickled(name) if form == "pickle" else es.load(FOLDER / "models" / f"{name}.npz")


def answer(model, name, question):
    """Return an attribute, or the result of a method, as an array."""
    if not question.endswith("()"):
        found = getattr(model, question)
        return found.toarray() if scipy.sparse.issparse(found) else np.asarray(found)
    method, data = getattr(model, question.removesuffix("()")), inputs(name, slice(6))
    if question == "maps()":
        return np.asarray(method())
    if question == "inverse_transform()":
        return np.asarray(method(np.eye(model.n_components_)))
    if question == "transform()" and isinstance(model, es.CCA | es.PLSSVD):
        return np.hstack(method(*data))
    return np.asarray(method(data[0]))[:6]


def assert_same(found, expected, message=""):
    assert found.shape == expected.shape, message
    if expected.dtype.kind == "f":
        tolerance = 1e-3 if expected.dtype == np.float32 else 1e-9
        assert found.dtype == expected.dtype, message
        assert_allclose(found, expected, rtol=tolerance, atol=tolerance, err_msg=message)
    else:
        assert_array_equal(found, expected, message)


def assert_answers(model, name):
    questions = [key.partition("/")[2] for key in ANSWERS if key.startswith(f"{name}/")]
    assert {"transform()", "predict_proba()"} & {*questions}
    for question in questions:
        assert_same(answer(model, name, question), ANSWERS[f"{name}/{question}"], question)


def assert_parameters(model, expected):
    assert type(model) is type(expected)
    found = model.get_params()
    for key, value in expected.get_params().items():
        if key == "landmarks" and value is not None:
            assert abs(scipy.sparse.csr_array(found[key] - value)).sum() == 0
        else:
            assert_array_equal(found[key], value, key)


@both_forms
@pytest.mark.parametrize("name", MODELS)
def test_a_model_answers_as_it_did_and_after_it_is_stored_again(name, form):
    model = opened(name, form)
    model.save("again.npz")
    for copy in (es.load("again.npz"), pickle.loads(pickle.dumps(model)), model):
        assert_parameters(copy, MODELS[name][0])
        assert_answers(copy, name)


def with_steps_of(model):
    """Return an unfitted model with the same parameters, learned steps and landmarks."""
    fixed = ("prepare", "prepare_y", "landmarks")
    given = [key for key in fixed if key in model.get_params()]
    return clone(model).set_params(**{key: getattr(model, f"{key}_") for key in given})


def results(model, name):
    """Return what a model makes of some rows, whatever the signs of its directions."""
    question = "predict_proba()" if hasattr(model, "predict_proba") else "transform()"
    return abs(answer(model, name, question))


@cache
def fitted_afresh(name):
    """Return a model of the rows that the stored one has, and one of some more rows."""
    unfitted = with_steps_of(opened(name, "npz"))
    weights = {"sample_weight": WEIGHTS} if name == "pca-weighted" else {}
    whole = clone(unfitted).fit(*inputs(name), **weights)
    return whole, unfitted.fit(*inputs(name, slice(50)))


@both_forms
@pytest.mark.parametrize("name", LEARNERS)
def test_a_model_goes_on_learning_as_a_fresh_one_does(name, form):
    fresh, other = fitted_afresh(name)
    ends = []
    for model in (opened(name, form), pickle.loads(pickle.dumps(fresh))):
        model.partial_fit(*inputs(name, slice(3, 10)))
        model.forget(0.5)
        model.merge(other).save("later.npz", overwrite=True)
        ends.append(es.load("later.npz"))
    assert ends[0].n_samples_seen_ == pytest.approx(ends[1].n_samples_seen_, rel=1e-12)
    assert_same(*(results(end, name) for end in ends))


@both_forms
@pytest.mark.parametrize(
    "name", ["pca", "pca-edited", "pca-unsolved", "pca-short", "lda-text", "lda-unsolved"]
)
def test_a_model_that_went_on_equals_scikit_learn(name, form):
    model, more = opened(name, form), inputs(name, slice(9))
    model = model.partial_fit(*more).merge(opened(name, form))
    whole = [np.concatenate(parts) for parts in zip(inputs(name), more, inputs(name), strict=True)]
    (assert_same_lda if name.startswith("lda") else assert_same_pca)(model, *whole)


@both_forms
def test_a_sketch_goes_on_within_its_bound(form):
    model = opened("pca-sketch", form).partial_fit(WIDE[:30]).merge(opened("pca-sketch", form))
    true = np.linalg.eigvalsh(np.cov(np.r_[WIDE, WIDE[:30], WIDE].T))[:-3:-1]
    shortfall = true - model.explained_variance_
    assert 0 <= shortfall.min() <= shortfall.max() <= model.error_bound_ < true[-1] / 10


@both_forms
def test_a_model_remembers_which_axes_count_rows(form):
    for name in ("pca-grid", "pca-image"):
        scores = opened(name, form).transform(*INPUTS[MODELS[name][1]])
        assert_same(np.asarray(scores).reshape(-1, 3)[:6], ANSWERS[f"{name}/transform()"])
    maps = opened("pca-grid", form).maps()
    assert maps.dims[1:] == ("lat", "lon")
    assert (maps.lat.values.tolist(), maps.lon.values.tolist()) == ([-30, 0, 60], [10, 20])


@pytest.mark.parametrize("name", UNFITTED)
def test_an_unfitted_model_can_be_fitted(name):
    model = unpickled(f"unfitted-{name}")
    assert_parameters(model, MODELS[name][0])
    with pytest.raises(NotFittedError):
        model.save("unfitted.npz")
    expected = clone(MODELS[name][0]).fit(*inputs(name))
    assert_same(results(model.fit(*inputs(name)), name), results(expected, name))


class Mine(es.PCA):
    """Stands for the subclass in a user's script."""


def test_a_subclass_keeps_its_class_and_its_own_attributes(monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "Mine", Mine, raising=False)
    model = unpickled("subclass")
    assert (type(model), model.note) == (Mine, "mine")
    assert_answers(model, "pca")
    assert_same_pca(model.partial_fit(X[:9]), np.r_[X, X[:9]])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_pipeline_predicts_as_it_did():
    assert_same(unpickled("pipeline").predict_proba(X[:6]), ANSWERS["pipeline"])


def scatter(rows):
    return np.cov(rows.T) * (len(rows) - 1)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("plain", "plain"),
        ("labelled", "text"),
        ("per-class", "labelled"),
        ("factored", "short"),
        ("factored-labelled", "short-labelled"),
    ],
)
def test_moments_hold_their_sums_and_add(name, kind):
    data, per_class = INPUTS[kind], name == "per-class"
    more = es.accumulate(*(part[:5] for part in data), per_class=per_class)
    moments = pickle.loads(pickle.dumps(unpickled(f"moments-{name}"))) + more
    rows, *labels = (np.concatenate([part, part[:5]]) for part in data)
    assert moments.count == len(rows)
    assert_same(moments.total_scatter, scatter(rows))
    assert_same_pca(es.PCA(2).fit_moments(moments), rows)
    if labels:
        classes = {label: rows[labels[0] == label] for label in np.unique(labels)}
        assert moments.classes.tolist() == list(classes)
        assert_same(moments.class_means, np.array([own.mean(0) for own in classes.values()]))
        assert_same(moments.within_scatter, sum(map(scatter, classes.values())))
    if per_class:
        assert_same(moments.class_scatter(1), scatter(classes[1]))


def test_learned_steps_are_not_learned_again():
    steps, moments = unpickled("prepare"), unpickled("moments-scaled")
    assert_same(es.PCA(3, prepare=steps).fit(X).transform(X[:6]), ANSWERS["pca-scaled/transform()"])
    parts = [es.accumulate(part, prepare=steps) for part in (X[:30], X[30:])]
    assert_same((parts[0] + parts[1]).total_scatter, moments.total_scatter)
    model = es.PCA(3, prepare=steps).fit_moments(moments + parts[0] + parts[1])
    assert_same(model.transform(X[:6]), ANSWERS["pca-scaled/transform()"])


def assert_contains(found, expected):
    """Two trees of JSON match, but for keys that only the first has."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(found[key], value)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_contains(*pair)
    elif not isinstance(expected, float):
        assert found == expected
    else:
        assert found == pytest.approx(expected, rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("name", ["comparison", "diagnosis"])
def test_a_pickled_result_says_what_it_said(name):
    assert_contains(
        json.loads(json.dumps(unpickled(name).to_dict())), json.loads(ANSWERS[name].item())
    )


def logged(rows, reads, name="rows"):
    """Return a Dask array that notes the first row of each chunk read.

    A checkpoint knows such an array by its name and first rows, which are the same anywhere.
    """

    def read(start):
        reads.append(start)
        return rows[start : start + CHUNK]

    starts = range(0, len(rows), CHUNK)
    graph = {(name, i, 0): (read, start) for i, start in enumerate(starts)}
    chunks = da.core.normalize_chunks((CHUNK, -1), rows.shape)
    return da.Array(graph, name, chunks, meta=rows[:0])


def scores(model, *rest, **named):
    """Return a job that fits the model, and returns what it makes of the first rows."""

    def job(rows, sample):
        fitted = clone(model).fit(rows, *rest, **named)
        return (getattr(fitted, "predict_proba", None) or fitted.transform)(sample)

    return job


def carried_on(rows, sample):
    return opened("pca", "npz").partial_fit(rows).transform(sample)


def advice(rows, _):
    found = es.diagnose(rows, y).to_dict()
    return np.r_[found["explained_variance"], found["held_out_variance_kept"]]


# Each job, and its rows. It was stopped in its last pass, or "krylov" in an early one.
ONE_PASS = {
    "pca": (scores(es.PCA(3)), X),
    "weighted": (scores(es.PCA(3), sample_weight=WEIGHTS), X),
    "drop": (scores(es.PCA(3, missing="drop")), np.r_[X[:6], GAPPY[6:]]),
    "blank": (scores(es.PCA(3)), BLANK),
    "lda": (scores(es.LDA(priors=[0.5, 0.3, 0.2]), TEXT), X),
    "qda": (scores(es.QDA(), y), X[:, :3]),
    "short": (scores(es.PCA(2)), WIDE[:, np.arange(130) % 40][:25]),
    "short-lda": (scores(es.LDA(shrinkage=0.3), y[:25]), WIDE[:, np.arange(130) % 40][:25]),
    "accumulate": (lambda rows, _: es.accumulate(rows).total_scatter, X),
    "per-class": (lambda rows, _: es.accumulate(rows, y, per_class=True).class_scatter(1), X),
    "partial-fit": (carried_on, X[::-1].copy()),
    "sketch": (scores(es.PCA(2, solver="sketch")), X),
    "cca": (scores(es.CCA(prepare_y=CHOSEN), Y), X),
    "pls": (scores(es.PLSSVD(), Y), X),
    "tica": (scores(es.TICA(3, lag=2)), X),
    "landmarks": (scores(es.KernelPCA(2, landmarks=X[:6])), X),
    "isomap": (scores(es.Isomap(n_landmarks=20)), X),
}
SEVERAL_PASSES = {
    "mean": (scores(es.PCA(3, missing="mean")), GAPPY),
    "scaled": (scores(es.PCA(3, prepare=SCALED)), X),
    "gram": (scores(es.PCA(2, solver="gram")), WIDE[:40]),
    "krylov": (scores(es.PCA(2, solver="krylov")), X),
    "kernel-pca": (scores(es.KernelPCA(2, n_landmarks=6)), X),
    "kernel-lda": (scores(es.KernelLDA(n_landmarks=6), y), X),
    "diagnose": (advice, X),
}
JOBS = ONE_PASS | SEVERAL_PASSES
IN_MEMORY = ["pca", "lda", "short", "cca", "tica", "gram"]


def resumed(name, folder, rows):
    job, whole = JOBS[name]
    shutil.copytree(FOLDER / "checkpoints" / folder, "checkpoint")
    with es.options(checkpoint="checkpoint"):
        found = job(rows, whole[:6])
    assert not list(Path().glob("checkpoint/*"))
    assert_same(found, job(whole, whole[:6]))
    assert_same(found, ANSWERS[f"checkpoint {name}"])


@pytest.mark.parametrize("name", JOBS)
def test_a_checkpoint_resumes_to_the_unbroken_result(name):
    rows, reads = JOBS[name][1], []
    resumed(name, name, logged(rows, reads))
    # Empty columns are found by a pass that is given up, and which may read any chunk.
    if name in {*ONE_PASS, "mean"} - {"blank"}:
        # The first chunk tells whether the data is the same, and the first pairs lie in two.
        done = set(range((1 + (name == "tica")) * CHUNK, ANSWERS[f"checkpoint {name} row"], CHUNK))
        assert done and not done & set(reads)


@pytest.mark.parametrize("name", IN_MEMORY)
def test_a_checkpoint_of_rows_in_memory_resumes(name):
    resumed(name, f"{name}-in-memory", JOBS[name][1])


def test_a_checkpoint_still_counts_the_rows_that_it_left_out():
    rows = JOBS["drop"][1]
    with pytest.warns(es.EigenstreamWarning) as said:
        resumed("drop", "drop", logged(rows, []))
    assert f"{np.isnan(rows).any(axis=1).sum()} of 400 rows have gaps" in str(said[0].message)


@pytest.mark.parametrize(
    ("model", "rows", "reason"),
    [(es.PCA(2), X, "different settings"), (es.PCA(3), X + 1, "different data")],
)
def test_a_checkpoint_still_refuses_another_fit(model, rows, reason):
    shutil.copytree(FOLDER / "checkpoints" / "pca-in-memory", "checkpoint")
    with es.options(checkpoint="checkpoint"), pytest.raises(es.InputError, match=reason):
        model.fit(rows)

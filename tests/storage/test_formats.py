"""Files of every format version open, whole. Those in `formats` are never made again."""

import io
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import eigenstream as es
from eigenstream.moments.accumulator import SumsReduction
from eigenstream.prepare.nan_means import NanMeansReduction
from eigenstream.prepare.step_statistics import StepStatisticsReduction
from eigenstream.records import record
from tests.support.reference import assert_same_lda, assert_same_pca

VERSION_1 = Path(__file__).parent / "formats" / "1"
VERSION_2 = VERSION_1.with_name("2")
PREPARE = es.Prepare("l2", True, [3, 0, 2], [1.0, 2.0, 0.5])
MODELS = sorted(path.stem for path in (VERSION_1 / "models").glob("*.npz"))

# The classes that came after format 2.
NEWER = {"PLSRegression"}


@pytest.fixture
def rows():
    """The rows X and labels y that the files were made from, and each model's scores of X."""
    with np.load(VERSION_1 / "rows.npz") as arrays:
        return dict(arrays)


def test_every_estimator_has_a_file():
    files = [*VERSION_1.glob("models/*.npz"), *VERSION_2.glob("methods/*.npz")]
    kinds = {type(es.load(file)).__name__ for file in files}
    assert kinds == {name for name in es.__all__ if hasattr(getattr(es, name), "fit")} - NEWER


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_the_scores_that_it_gave(name, rows):
    model = es.load(VERSION_1 / "models" / f"{name}.npz")
    np.testing.assert_allclose(model.transform(rows["X"]), rows[name], atol=1e-9)


def test_models_go_on_learning(rows):
    X, y = rows["X"], rows["y"]
    pca, lda = (es.load(VERSION_1 / "models" / f"{name}.npz") for name in ("pca", "lda"))
    assert_same_pca(pca.partial_fit(X[:9]), np.vstack([X, X[:9]]))
    assert_same_lda(lda.partial_fit(X[:9], y[:9]), np.vstack([X, X[:9]]), np.append(y, y[:9]))


def test_a_checkpoint_is_resumed(rows, monkeypatch):
    shutil.copytree(VERSION_1 / "checkpoint", "checkpoint")
    monkeypatch.setattr(SumsReduction, "start", lambda *_: pytest.fail("the rows were added again"))
    with es.options(checkpoint="checkpoint"):
        assert_same_lda(es.LDA().fit(rows["X"], rows["y"]), rows["X"], rows["y"])


def unpickled(name):
    return pickle.loads((VERSION_1 / "pickles" / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", MODELS)
def test_a_pickled_model_gives_the_scores_that_it_gave(name, rows):
    model = unpickled(name)
    np.testing.assert_allclose(model.transform(rows["X"]), rows[name], atol=1e-9)
    again = pickle.dumps(model)
    np.testing.assert_array_equal(
        pickle.loads(again).transform(rows["X"]), model.transform(rows["X"])
    )
    # No later move can matter: every global is a function that rebuilds, or a library's.
    assert {*_Globals.of(again)} <= {"eigenstream.pickles", "eigenstream.records"}


class _Globals(pickle.Unpickler):
    @classmethod
    def of(cls, data):
        reader = cls(io.BytesIO(data))
        reader.modules = []
        reader.load()
        return [module for module in reader.modules if module.startswith("eigenstream")]

    def find_class(self, module, name):
        self.modules.append(module)
        return super().find_class(module, name)


def test_pickled_moments_steps_and_waiting_rows_open(rows):
    X, y = rows["X"], rows["y"]
    assert unpickled("prepare") == unpickled("unfitted").prepare == PREPARE
    assert_same_lda(unpickled("waiting"), X, y)
    moments = pickle.loads(pickle.dumps(unpickled("moments")))
    assert_same_lda(es.LDA().fit_moments(moments), X, y)
    own = X[y == y[0]]
    np.testing.assert_allclose(moments.class_scatter(y[0]), np.cov(own.T) * (len(own) - 1))


def test_a_checkpoint_with_steps_is_resumed(rows, monkeypatch):
    expected = es.PCA(2, prepare=PREPARE).fit(rows["X"]).explained_variance_
    shutil.copytree(VERSION_1 / "checkpoint-prepared", "checkpoint")
    for kind in (SumsReduction, NanMeansReduction):
        monkeypatch.setattr(kind, "start", lambda *_: pytest.fail("the rows were read again"))
    with es.options(checkpoint="checkpoint"):
        model = es.PCA(2, prepare=PREPARE, missing="mean").fit(rows["X"])
    np.testing.assert_allclose(model.explained_variance_, expected)


@pytest.mark.parametrize("name", ["cca", "pls", "qda", "tica"])
def test_a_newer_method_gives_what_a_fresh_fit_does(name, rows):
    X, y = (
        (rows["X"][:, :4], rows["X"][:, 4:]) if name in ("cca", "pls") else (rows["X"], rows["y"])
    )
    model = es.load(VERSION_2 / "methods" / f"{name}.npz")
    fresh, method = clone(model).fit(X, y), "predict_proba" if name == "qda" else "transform"
    np.testing.assert_allclose(getattr(model, method)(X), getattr(fresh, method)(X), atol=1e-9)


@pytest.mark.parametrize("kind", ["model", "pickle", "checkpoint"])
def test_learned_steps_and_a_rotation_give_the_scores_that_they_gave(kind, rows, monkeypatch):
    frame = pd.DataFrame(rows["X"], columns=list("abcdef")).assign(batch=rows["y"])
    folder = VERSION_2 / "steps"
    model = es.load(folder / "pca.npz")
    if kind == "pickle":
        model = pickle.loads((folder / "pca.pickle").read_bytes())
    if kind == "checkpoint":
        shutil.copytree(folder / "checkpoint", "checkpoint")
        monkeypatch.setattr(StepStatisticsReduction, "start", lambda *_: pytest.fail("read again"))
        with es.options(checkpoint="checkpoint"):
            model = clone(model).fit(frame)
    np.testing.assert_allclose(model.transform(frame), np.load(folder / "scores.npy"), atol=1e-9)


def test_a_record_tag_is_used_once():
    with pytest.raises(TypeError, match="'sums' belongs to Sums"):
        record("sums")(type("Other", (), {}))

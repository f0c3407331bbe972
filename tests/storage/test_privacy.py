"""What is saved or pickled depends on the sums alone, and so gives no row away."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import eigenstream as es
from tests.support.reference import normal

TALL, SHORT = normal(400, 5), normal(40, 300)
MODELS = [
    (es.PCA(2), TALL),
    (es.PCA(2), SHORT),
    (es.PCA(2, prepare=es.Prepare(scale="std")), TALL),
    (es.PCA(2, missing="mean"), TALL),
    *((es.PCA(2, solver=solver), SHORT) for solver in ("gram", "krylov", "sketch")),
    (es.LDA(), TALL),
    (es.LDA(shrinkage=0.5), SHORT),
    (es.QDA(), TALL),
    (es.CCA(), TALL),
    (es.PLSSVD(), SHORT),
    (es.TICA(2), TALL),
]


def beside(model, X):
    return X[:, ::-1] ** 2 if hasattr(model, "prepare_y") else np.arange(len(X)) % 4


def assert_holds_no_value_of(X, stored):
    stored.save("stored.npz", overwrite=True)
    for content in (Path("stored.npz").read_bytes(), pickle.dumps(stored)):
        found = [
            np.frombuffer(content[at:][: (len(content) - at) // 8 * 8], "u8") for at in range(8)
        ]
        values, found = np.sort(X.view("u8"), axis=None), np.concatenate(found)
        assert not (values.take(values.searchsorted(found), mode="clip") == found).any()


@pytest.mark.parametrize(("model", "X"), MODELS, ids=lambda it: str(getattr(it, "shape", it)))
def test_a_stored_model_holds_no_value_of_any_row(model, X):
    y = beside(model, X)
    assert_holds_no_value_of(X, fitted := clone(model).fit(X, y))
    if getattr(model, "solver", "") not in ("gram", "krylov") and model.missing == "error":
        assert_holds_no_value_of(X, fitted.partial_fit(X[:3].copy(), y[:3]))


@pytest.mark.parametrize("X", [TALL, SHORT], ids=["tall", "short"])
def test_stored_moments_hold_no_value_of_any_row(X):
    assert_holds_no_value_of(X, es.accumulate(X, np.arange(len(X)) % 4))


def test_a_model_of_an_earlier_release_is_saved_again_without_its_rows():
    folder = Path(__file__).parent / "formats" / "2" / "release"
    answers = np.load(folder / "answers.npz")
    rows = [row.tobytes() for row in (*answers["X"], *answers["short"])]
    files = folder.glob("pickles/[plq][cd]a*")
    leaky = [file for file in files if any(map(file.read_bytes().count, rows))]
    assert leaky
    for file in leaky:
        again = pickle.dumps(pickle.loads(file.read_bytes()))
        assert not any(map(again.count, rows)), file.name

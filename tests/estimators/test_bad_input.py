"""Each refusal names its cause, and leaves the model as it was."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import eigenstream as es
from tests.support.reference import assert_same_lda, blobs

X, y = blobs()


def spoiled(value, values=X, place=(412, 3)):
    values = values.astype(object if value is None or isinstance(value, str) else float)
    values[place] = value
    return values


BAD = {
    "NaN": ((spoiled(np.nan), y), 'row 412, column 3 is NaN. Pass missing="drop"'),
    "None": ((spoiled(None), y), "row 412, column 3 is NaN"),
    "infinity": ((spoiled(-np.inf), y), "row 412, column 3 is infinite"),
    "lazy NaN": ((da.from_array(spoiled(np.nan), 100), y), "row 412, column 3 is NaN"),
    "streamed NaN": ((iter(np.split(spoiled(np.nan), 6)), y), "batch 4: row 12, column 3 is NaN"),
    "huge value": ((spoiled(1e200), y), "row 412, column 3 is 1e.200, whose square overflows"),
    "huge sum": ((X * 1e153, y), "overflows"),
    "complex": ((X + 1j, y), "Complex data"),
    "text": ((X.astype(str), y), "holds text"),
    "a word": ((spoiled("n/a"), y), "row 412 holds 'n/a'"),
    "one axis": ((X[:, 0], y), "Reshape your data"),
    "a list of batches": (([X[:300], X[300:]], y), r"iter\(X\)"),
    "short labels": ((X, y[1:]), "600 rows and y has 599"),
    "long labels for a stream": ((iter([X[:-1]]), y), "y is longer than X"),
    "no labels": ((X, None), "requires y"),
    "a missing label": ((X, spoiled(np.nan, y, 7)), "y: row 7 has no label"),
    "a missing name": ((X, ["a", "b", np.nan] * 200), "y: row 2 has no label"),
    "continuous labels": ((X, spoiled(0.5, y, 7)), "row 7 .* continuous"),
    "mixed labels": ((X, ["a", 1] * 300), "row 1 .*one kind"),
    "one-hot labels": ((X, np.eye(3)[y]), "one value for each row"),
    "labels as an iterator": ((X, iter(y)), "pairs"),
    "an empty path": (("", y), "is empty"),
    "a wrong path": (("nowhere.zarr", y), "nowhere.zarr does not exist"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_data(case):
    (rows, labels), cause = BAD[case]
    model = es.LDA().fit(X, y)
    for learn in (model.fit, model.partial_fit)[: 1 if hasattr(rows, "__next__") else 2]:
        with pytest.raises(es.InputError, match=cause):
            learn(rows, labels)
    assert_same_lda(model, X, y)


@pytest.mark.parametrize("weight", [-1, np.nan, np.inf])
def test_bad_weights(weight):
    with pytest.raises(es.InputError, match="sample_weight: row 9 has the weight"):
        es.PCA().fit(X, sample_weight=spoiled(weight, np.ones(600), 9))


def test_too_little_is_refused_by_fit_and_results_but_not_by_partial_fit():
    for model, rows, labels, cause in [
        (es.PCA(), X[:0], None, "no rows"),
        (es.PCA(), X[:1], None, "1 sample"),
        (es.PCA(5), X[:3], None, "n_components=5.*3 sample"),
        (es.LDA(), X[:0], [], "no rows"),
        (es.LDA(), X, ["a"] * 600, "only one class, 'a'"),
        (es.LDA(2), X, y % 2, "at most 1"),
    ]:
        with pytest.raises(es.InputError, match=cause):
            model.fit(rows, labels)
        model.partial_fit(rows, labels)
        with pytest.raises(es.InputError, match=cause):
            model.transform(X)


@pytest.mark.parametrize(
    "model",
    [
        *(es.PCA(k) for k in (0, -1, 7, 1.0, 2.5, True, "all")),
        *(es.LDA(k) for k in (0, 3, 0.5)),
        es.PCA(precision="half"),
        es.PCA(missing="skip"),
        es.LDA(shrinkage=2),
        es.LDA(objective="ratio"),
        es.LDA(priors=[0.5, 0.5]),
        es.LDA(priors=[1, 1, -1]),
    ],
    ids=repr,
)
def test_bad_parameters(model):
    name = repr(model)[4:].split("=")[0]
    with pytest.raises(es.InputError, match=name):
        model.fit(X, y)


def test_changed_columns():
    frame = pd.DataFrame(X, columns=list("abcdef"))
    model = es.LDA().fit(frame, y)
    assert model.feature_names_in_.tolist() == list("abcdef")
    renamed = frame.rename(columns={"a": "z"})
    with pytest.raises(es.InputError, match="lacks 1 of the 6 columns that are used: 'a'"):
        model.partial_fit(renamed, y)
    with pytest.raises(es.InputError, match="only one has the columns 'a', 'z'"):
        model.merge(es.LDA().fit(renamed, y))
    with pytest.raises(es.InputError, match="5 features, but LDA is expecting 6"):
        model.predict(X[:, :5])
    with pytest.raises(es.InputError, match="batch 1 does not have the columns of the first"):
        es.PCA().fit(iter([X, X[:, :5]]))
    with pytest.raises(es.InputError, match=r"shape \(2, 3\) in one and \(3, 2\)"):
        es.PCA().fit(X.reshape(-1, 2, 3)).transform(X.reshape(-1, 3, 2))
    assert_same_lda(model, X, y)


def test_labels_of_another_kind_than_before():
    model = es.LDA().partial_fit(X, y)
    for use in (model.partial_fit, model.score):
        with pytest.raises(es.InputError, match="mix text and numbers"):
            use(X, y.astype(str))
    assert_same_lda(model, X, y)


def test_models_of_two_kinds_do_not_merge():
    with pytest.raises(es.InputError, match="PCA cannot merge with a LDA"):
        es.PCA().fit(X).merge(es.LDA().fit(X, y))


@pytest.mark.parametrize("factor", [0, -1, 2, np.nan, "half"])
def test_a_bad_factor(factor):
    with pytest.raises(es.InputError, match="factor"):
        es.PCA().fit(X).forget(factor)


def test_fit_transform_refuses_an_iterator_before_reading_it():
    batches = iter([X])
    with pytest.raises(es.InputError, match="only once"):
        es.PCA().fit_transform(batches)
    assert next(batches) is X


def test_weights_that_sum_to_one_are_refused_however_they_round():
    with pytest.raises(es.InputError, match="scale small ones up"):
        es.PCA().fit(X, sample_weight=np.full(600, (1 + 1e-15) / 600))

import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr

import eigenstream as es
from tests.support.commands import command, facts, refusal
from tests.support.reference import (
    assert_same_lda,
    assert_same_pca,
    blobs,
    reference_lda,
    reference_pca,
)

X, y = blobs()
NAMES = np.array(["cat", "[bold]dog", "=eel"])[y]


@pytest.fixture(autouse=True)
def files(in_a_fresh_folder):
    for name, rows in (("all", slice(None)), ("a", slice(250)), ("b", slice(250, None))):
        with h5py.File(f"{name}.h5", "w") as file:
            file["X"], file["y"], file["w"] = X[rows], NAMES[rows].astype(object), 1 + y[rows]


def test_pca_prints_saves_and_writes_scores():
    printed = facts("pca", "a.h5", "b.h5", "-k", 2, "-o", "pca.npz", "--scores", "scores.zarr")
    expected = reference_pca(X, 2)
    assert [printed[key] for key in ("n_samples_seen", "n_features_in", "n_components")] == [
        600,
        6,
        2,
    ]
    for key in ("explained_variance", "explained_variance_ratio"):
        np.testing.assert_allclose(printed[key], getattr(expected, f"{key}_"))
    np.testing.assert_allclose(zarr.open_array("scores.zarr")[:], expected.transform(X))
    assert facts("info", "pca.npz") == printed


def test_the_table_lists_the_components():
    outcome, expected = command("pca", "all.h5", "-k", 2), reference_pca(X, 2)
    assert "600 rows × 6 columns" in outcome.out
    assert f"{expected.explained_variance_[1]:.10g}" in outcome.out
    assert f"{expected.explained_variance_ratio_.sum():.2%}" in outcome.out
    assert (outcome.err, command("pca", "all.h5", "--quiet").out) == ("", "")


@pytest.mark.parametrize(
    ("flags", "model"),
    [
        ("pca -k 0.8 --whiten --standardize", es.PCA(0.8, whiten=True, standardize=True)),
        (
            "pca -k mle --no-center --precision single",
            es.PCA("mle", center=False, precision="single"),
        ),
        ("lda --labels y -k 1 --priors .2,.3,.5", es.LDA(1, priors=[0.2, 0.3, 0.5])),
        ("lda --labels y --shrinkage auto", es.LDA(shrinkage="auto")),
        ("lda --labels y --objective trace_ratio", es.LDA(objective="trace_ratio")),
    ],
)
def test_flags_are_the_parameters(flags, model):
    facts(*flags.split(), "all.h5", "--weights", "w", "--memory", "64MB", "--workers", 1, "-o", "m")
    saved = es.load("m")
    assert saved.get_params() == model.get_params()
    np.testing.assert_allclose(saved.transform(X), model.fit_transform(X, NAMES, 1 + y), atol=1e-4)


def test_transform_and_predict():
    facts("lda", "all.h5", "--labels", "y", "-o", "lda.npz")
    assert facts("transform", "lda.npz", "all.h5", "-o", "scores.npy")["shape"] == [600, 2]
    facts("predict", "lda.npz", "all.h5/X", "-o", "classes.h5")
    facts("predict", "lda.npz", "all.h5", "-o", "probabilities.npy", "--proba")
    expected = reference_lda(X, NAMES)
    np.testing.assert_allclose(np.abs(np.load("scores.npy")), np.abs(expected.transform(X)))
    np.testing.assert_allclose(np.load("probabilities.npy"), expected.predict_proba(X), atol=1e-9)
    with h5py.File("classes.h5") as file:
        assert file["data"].asstr()[:].tolist() == expected.predict(X).tolist()


def test_update_and_merge_give_the_fit_of_all_the_rows():
    for name in "ab":
        facts("lda", f"{name}.h5", "--labels", "y", "-o", f"lda-{name}.npz")
    assert "named twice" in refusal("merge", "lda-*.npz", "lda-*.npz", "-o", "both.npz")
    assert facts("merge", "lda-*.npz", "-o", "both.npz")["n_samples_seen"] == 600
    assert_same_lda(es.load("both.npz"), X, NAMES)
    facts("update", "lda-a.npz", "b.h5", "--labels", "y")
    assert_same_lda(es.load("lda-a.npz"), X, NAMES)


def test_info_describes_data():
    assert facts("info", "?.h5")["shape"] == [600, 6]
    assert "600 rows × 6 columns, float64" in command("info", "all.h5").out


def test_warnings_go_to_standard_error():
    np.save("flat.npy", np.ones((9, 2)))
    outcome = command("pca", "flat.npy", "--json")
    assert outcome.err.startswith("Warning: Every column is constant")
    assert outcome.out.startswith("{")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("pca nothing.zarr", "all.h5"),
        ("pca all.h5/Z", "'X', 'w', 'y'"),
        ("pca all.h5 -k 99", "n_components=99"),
        ("pca all.h5 -k many", "n_components='many'"),
        ("pca all.h5 --memory plenty", "not a size"),
        ("pca all.h5 -o pca.npz", "already exists"),
        ("pca all.h5 -o new.npz --scores all.h5 --overwrite", "the input"),
        ("pca all.h5 -o new.npz --scores scores.xyz", "names a format"),
        ("lda all.h5 --labels species", "nothing named 'species'"),
        ("lda all.h5 --labels b.h5/y", "600 rows and b.h5/y has 350"),
        ("predict pca.npz all.h5 -o out.npy", "no classes"),
        ("transform all.h5 all.h5 -o out.npy", "not an eigenstream model"),
        ("update pca.npz all.h5/y", "text"),
        ("info pca.npz pca.npz", "Give it alone"),
    ],
)
def test_bad_input_ends_with_one_message_and_changes_nothing(line, cause):
    es.PCA(2).fit(X).save("pca.npz")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    message = refusal(*line.split())
    assert cause in message
    assert message.count("\n") == 1
    assert {path: path.read_bytes() for path in before} == before
    assert {path for path in Path().iterdir() if not path.name.endswith(".lock")} == set(before)


def test_the_demo_goes_from_a_file_to_a_model_to_scores():
    assert "Accuracy" in command("demo", "kept").out
    digits = zarr.open_array("kept/train.zarr/X")[:].reshape(-1, 64)
    assert_same_pca(es.load("kept/pca.npz"), digits)
    scores = reference_pca(digits, 10).transform(digits)
    np.testing.assert_allclose(zarr.open_array("kept/scores.zarr")[:], scores, atol=1e-8)


def test_help_imports_no_numerical_library():
    arguments = [sys.executable, "-X", "importtime", "-m", "eigenstream", "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "Exact PCA and LDA" in done.stdout
    assert not {"numpy", "dask", "sklearn"} & set(done.stderr.split())


@pytest.mark.parametrize("flag", ["--output", "--weights", "--rows", "--samples", "--ids"])
def test_an_empty_flag_is_refused_by_name(flag):
    assert f"{flag} is empty" in refusal("pca", "X.npy", flag, "")


@pytest.mark.parametrize("flag", ["--rows", "--select", "--feature-weights"])
@pytest.mark.parametrize("value", [",", "none.npy"])
def test_a_list_of_nothing_is_refused(flag, value):
    np.save("eye.npy", np.eye(3)), np.save("none.npy", np.zeros(0, int))
    assert refusal("pca", "eye.npy", flag, value).startswith("Error: ")

import numpy as np
import pytest
import zarr

import eigenstream as es
from tests.support.commands import command, facts, refusal
from tests.support.reference import blobs, normal

X, Y = normal(600, 4) + blobs(600, 4)[0] / 3, blobs(600, 4)[1]


@pytest.fixture(autouse=True)
def data(in_a_fresh_folder):
    for name, part in {"all": slice(None), "a": slice(300), "b": slice(300, None)}.items():
        group = zarr.open_group(f"{name}.zarr")
        group["X"], group["y"] = X[part], Y[part]


@pytest.mark.parametrize(
    ("flags", "model"),
    [
        ("kernel-pca --kernel poly --degree 2", es.KernelPCA(kernel="poly", degree=2)),
        ("kernel-lda --labels y --shrinkage 0.1", es.KernelLDA(shrinkage=0.1)),
        ("isomap --n-neighbors 7", es.Isomap(n_neighbors=7)),
        ("lle --reg 0.01", es.LocallyLinearEmbedding(reg=0.01)),
        ("laplacian --random-state 3", es.LaplacianEigenmaps(random_state=3)),
    ],
)
def test_each_method_gives_what_the_library_does(flags, model):
    expected = model.set_params(n_components=2, n_landmarks=60).fit_transform(X, Y)
    line = f"embed all.zarr/X -k 2 --n-landmarks 60 -o m.npz --scores s.npy --method {flags}"
    fitted = facts(*line.split())
    facts("transform", "m.npz", "all.zarr/X", "-o", "t.npy")
    np.testing.assert_allclose([np.load("s.npy"), np.load("t.npy")], [expected] * 2, atol=1e-9)
    assert facts("info", "m.npz") == fitted
    assert f"{type(model).__name__} of 600 rows × 4 columns" in command("info", "m.npz").out


def test_kernel_models_update_merge_and_predict():
    embed = ["embed", "--method", "kernel-lda", "--labels", "y"]
    facts(*embed, "a.zarr/X", "--n-landmarks", 40, "-o", "a.npz")
    facts(*embed, "b.zarr/X", "--n-landmarks", 40, "-o", "own.npz")
    facts(*embed, "b.zarr/X", "--landmarks", "a.npz", "-o", "b.npz")
    assert "--landmarks MODEL" in refusal("merge", "a.npz", "own.npz", "-o", "both.npz")
    facts("merge", "a.npz", "b.npz", "-o", "both.npz")
    facts("update", "a.npz", "b.zarr/X", "--labels", "y")
    expected = es.KernelLDA(landmarks=es.load("a.npz").landmarks_).fit(X, Y).predict(X)
    for model in ("a.npz", "both.npz"):
        facts("predict", model, "all.zarr/X", "-o", "p.npy", "--overwrite")
        np.testing.assert_array_equal(np.load("p.npy"), expected)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("embed all.zarr/X --method isomap --gamma 1", "does not take --gamma"),
        ("embed all.zarr/X --method kernel-pca --labels y", "does not take --labels"),
        ("embed all.zarr/X --method kernel-lda", "Add --labels"),
        ("embed all.zarr/X --method kernel-pca --landmarks pca.npz", "has no landmarks"),
        ("update isomap.npz all.zarr/X", "cannot take in more rows"),
        ("predict isomap.npz all.zarr/X -o p.npy", "no classes to predict"),
    ],
)
def test_mistakes_are_named(line, message):
    es.PCA().fit(X).save("pca.npz")
    es.Isomap(n_landmarks=30).fit(X).save("isomap.npz")
    assert message in refusal(*line.split())

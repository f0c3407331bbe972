import io
import json
import os
import tracemalloc
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import eigenstream as es
from eigenstream.records import class_of
from tests.support.commands import refusal
from tests.support.reference import blobs

X, y = blobs(n=60, d=4)
MODELS = {
    "pca": lambda: es.PCA(2, prepare=es.Prepare(select=[0, 1, 3])).fit(X),
    "lda": lambda: es.LDA(priors=[0.2, 0.3, 0.5]).fit(X, y.astype(str)),
}
kinds = st.sampled_from(sorted(MODELS))


@cache
def saved(kind):
    """Return the bytes of a model file, and the scores that it gives."""
    model = MODELS[kind]()
    model.save("model.npz", overwrite=True)
    return Path("model.npz").read_bytes(), model.transform(X)


def loaded(data):
    """Return the model in these bytes, or its refusal. Either must take little memory."""
    Path("model.npz").write_bytes(data)
    tracemalloc.start()
    try:
        outcome = es.load("model.npz")
    except es.InputError as error:
        outcome = str(error)
        assert outcome.startswith("model.npz ")
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 2**24
    return outcome


@cache
def members(kind):
    with zipfile.ZipFile(io.BytesIO(saved(kind)[0])) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def repacked(kind, changes, compression=zipfile.ZIP_STORED):
    """Return a model file with some members changed, and every checksum right."""
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        for name, data in (members(kind) | changes).items():
            archive.writestr(name, data)
    return file.getvalue()


def as_npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def header_of(kind):
    return json.loads(np.load(io.BytesIO(members(kind)["eigenstream.npy"])).tobytes())


def with_header(kind, text):
    return repacked(kind, {"eigenstream.npy": as_npy(np.frombuffer(text.encode(), np.uint8))})


@pytest.fixture(autouse=True, scope="module")
def imports_done():
    """An unknown tag is looked for in every module, and to import is slow under tracemalloc."""
    _ = es.load
    with pytest.raises(KeyError):
        class_of("unknown")


@settings(max_examples=60)
@given(kinds, st.data())
def test_a_truncated_model_is_refused(kind, data):
    whole = saved(kind)[0]
    assert "damaged" in loaded(whole[: data.draw(st.integers(0, len(whole) - 1))])


@settings(max_examples=200)
@given(kinds, st.integers(0, 2**32), st.integers(1, 8))
def test_a_model_with_altered_bytes_is_refused_or_gives_the_same_scores(kind, seed, length):
    (whole, scores), rng = saved(kind), np.random.default_rng(seed)
    at = rng.integers(len(whole))
    outcome = loaded(whole[:at] + rng.bytes(length) + whole[at + length :])
    if not isinstance(outcome, str):
        np.testing.assert_array_equal(outcome.transform(X), scores)


def places_in(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(value, dict | list):
            yield from places_in(value)


ODD = [None, -1, 10**9, 1e300, "os.system", [], {"tuple": [10**9]}, {"array": "array1"}, {"a": 1}]


@settings(max_examples=200)
@given(kinds, st.integers(0, 2**32))
@pytest.mark.slow
def test_any_value_in_the_header_is_loaded_or_refused_in_little_memory(kind, seed):
    header, rng = header_of(kind), np.random.default_rng(seed)
    places = list(places_in(header))
    tree, key = places[rng.integers(len(places))]
    tree[key] = ODD[rng.integers(len(ODD))]
    assert isinstance(loaded(with_header(kind, json.dumps(header))), str | es.PCA | es.LDA)


@pytest.mark.parametrize(("shape", "dtype"), [((10**5, 10**5), "<f8"), ((10**12,), "<U0")])
@pytest.mark.parametrize("name", ["array1.npy", "eigenstream.npy"])
def test_an_array_that_claims_an_absurd_size_is_refused(name, shape, dtype):
    header = {"descr": dtype, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    assert "claims the shape" in loaded(repacked("lda", {name: file.getvalue()}))


def test_an_absurd_width_or_depth_is_refused():
    text = json.dumps(header_of("lda"))
    assert '"row_shape": {"tuple": [4]}' in text
    assert "damaged" in loaded(with_header("lda", text.replace("[4]", "[200000000]")))
    assert "damaged" in loaded(with_header("lda", "[" * 10**5))


def test_a_compressed_model_loads_unless_it_would_unpack_to_far_more():
    assert isinstance(loaded(repacked("pca", {}, zipfile.ZIP_DEFLATED)), es.PCA)
    bomb = repacked("pca", {"array1.npy": as_npy(np.zeros(2**22))}, zipfile.ZIP_DEFLATED)
    assert "claims to hold 33.6 MB" in loaded(bomb)


def test_a_newer_format_is_refused_by_its_number():
    message = loaded(with_header("pca", json.dumps({"format_version": 99})))
    assert "format version 99" in message
    assert "Upgrade eigenstream" in message


class Trap:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("name", ["array1.npy", "eigenstream.npy"])
def test_loading_never_runs_code(name):
    assert "pickled" in loaded(repacked("pca", {name: as_npy(np.array([Trap()]))}))
    call = {"record": "os.mkdir", "fields": {"path": "ran"}}
    assert "damaged" in loaded(with_header("pca", json.dumps(header_of("pca") | {"content": call})))
    assert not Path("ran").exists()


def test_the_commands_explain_a_model_that_is_cut_short_absent_or_something_else():
    Path("model.npz").write_bytes(saved("pca")[0][:-50])
    np.savez("data.npz", X=X), np.save("X.npy", X)
    assert "model.npz is damaged" in refusal("info", "model.npz")
    assert "not an eigenstream model" in refusal("update", "data.npz", "X.npy")
    assert "holds 'X.npy', 'data.npz', 'model.npz'" in refusal("update", "modle.npz", "X.npy")
    assert not list(Path().glob(".*"))

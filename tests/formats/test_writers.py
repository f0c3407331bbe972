import os
from pathlib import Path

import dask.array as da
import h5py
import numpy as np
import pytest
import zarr

import eigenstream as es
from tests.support.reference import blobs, normal

X, y = blobs(n=300, d=6)
PATHS = ["out.zarr", "out.zarr/a/b", "out.h5", "out.hdf5/a/b", "out.npy"]
WORDS = np.array(["ant", "bée", "=1+1", ""])[np.arange(300) % 4]
GAPS = np.arange(300) % 7 == 0


def read_back(path):
    """Return a result as its format's own library reads it."""
    name, _, inner = path.partition("/")
    if name.endswith(".npy"):
        return np.load(name)
    if name.endswith(".zarr"):
        return (zarr.open_group(name, mode="r")[inner] if inner else zarr.open(name, mode="r"))[:]
    with h5py.File(name) as file:
        dataset = file[inner or "data"]
        return (dataset.asstr() if dataset.dtype.kind == "O" else dataset)[:]


def files():
    return {
        it: it.read_bytes() for it in Path().rglob("*") if it.is_file() and it.suffix != ".lock"
    }


def uncounted(values):
    return da.from_array(values, 64)[da.from_array(~GAPS, 64)]


RESULTS = {
    "floats": (lambda: X.astype("f4"), X.astype("f4")),
    "images": (lambda: da.from_array(X.reshape(-1, 2, 3), (70, 1, 2)), X.reshape(-1, 2, 3)),
    "booleans": (lambda: y == 1, y == 1),
    "big-endian": (lambda: X.astype(">f8"), X),
    "text": (lambda: da.from_array(WORDS, 64), WORDS),
    "objects": (lambda: WORDS.astype(object), WORDS),
    "masked numbers": (lambda: np.ma.array(y, mask=GAPS), np.where(GAPS, np.nan, y)),
    "masked text": (lambda: np.ma.array(WORDS, mask=GAPS), np.where(GAPS, "", WORDS)),
    "empty": (lambda: X[:0], X[:0]),
    "empty and uncounted": (lambda: iter([X[:0]]), X[:0]),
    "no columns": (lambda: iter([X[:, :0]]), X[:, :0]),
    "batches": (lambda: iter(np.split(X, [0, 1, 200, 200])), X),
    "uncounted": (lambda: uncounted(X), X[~GAPS]),
    "uncounted text": (lambda: uncounted(WORDS), WORDS[~GAPS]),
}


@pytest.mark.parametrize("path", ["out.zarr", "out.h5", "out.npy"])
@pytest.mark.parametrize("kind", RESULTS)
def test_a_result_reads_back_through_its_own_library(kind, path):
    make, expected = RESULTS[kind]
    es.write(make(), path)
    stored = read_back(path)
    assert stored.shape == expected.shape
    np.testing.assert_array_equal(stored.tolist(), expected.tolist())
    assert expected.dtype.kind == "U" or stored.dtype.newbyteorder("=") == expected.dtype
    assert es.open(path.replace(".h5", ".h5/data")).warnings() == []
    assert [it.name for it in Path().iterdir()] == [path]


def test_a_zarr_result_has_every_chunk_and_a_checksum_in_each():
    values = np.zeros((5, 2**17))
    values[4] = normal(2**17)
    es.write(iter(values[:, None]), "out.zarr")
    np.testing.assert_array_equal(read_back("out.zarr"), values)
    assert es.open("out.zarr").warnings() == []
    chunk = Path("out.zarr/c/2/0")
    data = bytearray(chunk.read_bytes())
    data[len(data) // 2] ^= 1
    chunk.write_bytes(data)
    with pytest.raises(es.InputError, match="rows 4 to 4"):
        list(es.open("out.zarr").read(4, 5, 2))


def test_longer_text_in_a_later_batch_is_never_cut():
    batches = [np.array(["a"]), np.array(["longer"])]
    for path in ("out.zarr", "out.h5"):
        es.write(iter(batches), path)
        assert read_back(path).tolist() == ["a", "longer"]
    with pytest.raises(es.InputError, match=r"Row 1 .* longer text"):
        es.write(iter(batches), "out.npy")
    assert not Path("out.npy").exists()


def test_text_that_hdf5_would_cut_is_refused():
    with pytest.raises(es.InputError, match="NUL character"):
        es.write(np.array(["a\0b"]), "out.h5")


@pytest.mark.parametrize("path", PATHS)
def test_nothing_is_overwritten_unless_asked(path):
    es.write(normal(3, 2**17), path)
    before = files()
    with pytest.raises(es.InputError, match=r"already exists.*overwrite"):
        es.write(X, path)
    assert files() == before
    es.write(X, path, overwrite=True)
    np.testing.assert_array_equal(read_back(path), X)
    assert sum(map(len, files().values())) < 2 * X.nbytes or path == "out.hdf5/a/b"


@pytest.mark.parametrize("path", ["out.zarr", "out.h5", "out.npy"])
def test_a_result_that_appears_during_a_write_is_kept(path):
    def blocks():
        yield X
        es.write(y, path)

    with pytest.raises(es.InputError, match="already exists"):
        es.write(blocks(), path)
    np.testing.assert_array_equal(read_back(path), y)


@pytest.mark.parametrize("path", ["in.zarr", "in.zarr/X", "in.zarr/X/c", "link.zarr/X", "in.h5/Z"])
def test_the_input_is_never_overwritten(path):
    es.write(X, "in.zarr/X"), es.write(X, "in.h5/X")
    Path("link.zarr").symlink_to("in.zarr")
    before, scores = files(), es.PCA(2).fit(X).transform(["in.zarr/X", "in.h5/X"])
    with pytest.raises(es.InputError, match="overlaps, the input"):
        es.write(scores, path, overwrite=True)
    assert files() == before


@pytest.mark.parametrize(
    "held",
    [["notes.txt"], ["2020/1", "2021/1"], ["c/thesis.tex"], ["zarr.json", "0/zarr.json", "0/c/0"]],
    ids=str,
)
@pytest.mark.parametrize("path", ["out.zarr", "out.npy"])
def test_a_folder_that_is_not_a_result_is_never_replaced(path, held):
    for name in held:
        Path(path, name).parent.mkdir(parents=True, exist_ok=True)
        Path(path, name).write_text("{}")
    before = files()
    with pytest.raises(es.InputError, match="folder that is not a result"):
        es.write(X, path, overwrite=True)
    with pytest.raises(es.InputError, match="folder that is not a result"):
        es.PCA().fit(X).save(path, overwrite=True)
    assert files() == before


@pytest.mark.parametrize("name", ["out.zarr", "out.h5"])
def test_a_result_joins_what_its_container_holds(name):
    es.write(X, f"{name}/a/X"), es.write(y, f"{name}/a/y")
    for inner, problem in [("a", "not a result|is a group"), ("a/X/z", "cannot hold another")]:
        with pytest.raises(es.InputError, match=problem):
            es.write(X, f"{name}/{inner}", overwrite=True)
    np.testing.assert_array_equal(read_back(f"{name}/a/X"), X)
    np.testing.assert_array_equal(read_back(f"{name}/a/y"), y)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_a_result_is_seen_in_a_consolidated_group_of_either_version(version):
    zarr.create_group("data.zarr", zarr_format=version).create_array("X", data=X)
    zarr.consolidate_metadata("data.zarr")
    es.write(es.PCA(2).fit_transform("data.zarr/X"), "data.zarr/more/scores")
    es.write(WORDS, "data.zarr/more/scores", overwrite=True)
    assert read_back("data.zarr/more/scores").tolist() == WORDS.tolist()


def test_a_folder_is_replaced_where_two_cannot_be_swapped(monkeypatch):
    monkeypatch.setattr("eigenstream.io.atomic._exchanged", lambda *_: False)
    es.write(y, "out.zarr")
    es.write(X, "out.zarr", overwrite=True)
    np.testing.assert_array_equal(read_back("out.zarr"), X)
    assert os.listdir() == ["out.zarr"]  # noqa: PTH208


def test_replacing_a_file_keeps_its_permissions_and_the_links_to_it():
    es.write(y, "out.npy")
    Path("out.npy").chmod(0o600)
    Path("link.npy").symlink_to("out.npy")
    es.write(X, "link.npy", overwrite=True)
    np.testing.assert_array_equal(np.load("out.npy"), X)
    assert Path("out.npy").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("path", "problem"),
    [("out.txt", "Use one of '.zarr'"), ("out.npy/X", "Leave off /X"), ("file/a.npy", "cannot be")],
)
def test_a_path_that_cannot_serve_is_explained(path, problem):
    Path("file").touch()
    with pytest.raises(es.InputError, match=problem):
        es.write(X, path)


@pytest.mark.parametrize("path", ["out/*.npy", "*/s.zarr", "part-*.h5/scores"])
def test_a_pattern_is_not_taken_for_a_name(path):
    with pytest.raises(es.InputError, match="is a pattern"):
        es.write(X, path)
    assert not list(Path().iterdir())


def test_an_array_holds_the_variances_of_its_model():
    model = es.PCA(2).fit(X)
    for path in ("s.zarr", "s.h5"):
        es.write(model.transform(X), path, model=model)
    with h5py.File("s.h5") as file:
        for attrs in (zarr.open_array("s.zarr").attrs, file["data"].attrs):
            np.testing.assert_array_equal(attrs["explained_variance"], model.explained_variance_)


def test_a_function_is_not_taken_for_a_wish_to_see_progress():
    with (
        pytest.raises(es.InputError, match=r"progress=.*True or False"),
        es.options(progress=print),
    ):
        es.write(X, "s.npy")

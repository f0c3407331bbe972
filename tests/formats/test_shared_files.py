"""A write loses nothing of anyone else's: no data, owner, permission or link."""

import os
import struct
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr

import eigenstream as es

X = np.random.default_rng(0).normal(size=(12, 6))
HDF5 = ["e.h5/scores", "e.h5", "e.h5ad/obsm/X_pca", "e.nc"]
PATHS = ["e.h5/scores", "e.npy", "e.zarr"]


def written(path):
    """Write a first result, and return its file or folder."""
    if path.endswith(".nc"):
        pytest.importorskip("h5netcdf")
    es.write(X, path)
    return Path(path.split("/")[0])


def interrupted_by(action):
    yield X[:6]
    action()
    yield X[6:]


@pytest.mark.parametrize("locking", [True, False])
@pytest.mark.parametrize("path", HDF5)
def test_a_file_that_is_open_for_writing_is_refused(path, locking):
    name = written(path)
    with h5py.File(name, "r+", locking=locking) as file:
        with pytest.raises(es.InputError, match=r"open for writing.*Close it"):
            es.write(X, path, overwrite=True)
        file["more"] = [2]
    with h5py.File(name) as file:
        assert file["more"][0] == 2


def test_an_open_file_is_known_after_a_change_of_folder(monkeypatch):
    name = written("e.h5/a")
    with h5py.File(name, "r+", locking=False):
        Path("other").mkdir()
        monkeypatch.chdir("other")
        written("e.h5/a")
        es.write(X + 1, "e.h5/b")
        with pytest.raises(es.InputError, match="open for writing"):
            es.write(X + 1, "../e.h5/b")
    with h5py.File(name) as file:
        assert np.array_equal(file["b"], X + 1)


def test_a_file_that_is_open_for_reading_is_added_to():
    with h5py.File(written("e.h5/a")) as file:
        es.write(X + 1, "e.h5/b")
        assert np.array_equal(file["a"], X)
    with h5py.File("e.h5") as file:
        assert list(file) == ["a", "b"]


@pytest.mark.parametrize("still_open", [False, True])
@pytest.mark.parametrize("path", HDF5)
def test_a_dataset_that_is_added_during_a_write_stays(path, still_open):
    name, handles = written(path), []

    def add():
        handles.append(h5py.File(name, "r+"))
        if not still_open:
            with handles.pop() as file:
                file["more"] = [2]

    with pytest.raises(es.InputError, match=r"another program|open for writing"):
        es.write(interrupted_by(add), path, like=X, overwrite=True)
    for file in handles:
        with file:
            file["more"] = [2]
    with h5py.File(name) as file:
        assert file["more"][0] == 2


def test_a_file_that_appears_during_a_write_stays():
    def make():
        with h5py.File("e.h5", "w") as file:
            file["more"] = [2]

    with pytest.raises(es.InputError, match="another program"):
        es.write(interrupted_by(make), "e.h5/scores")
    with h5py.File("e.h5") as file:
        assert list(file) == ["more"]


def test_a_file_that_is_put_into_a_zarr_result_during_a_write_stays():
    note = written("e.zarr") / "note.txt"
    with pytest.raises(es.InputError, match="not a result"):
        es.write(interrupted_by(note.touch), "e.zarr", overwrite=True)
    assert note.exists()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_array_that_arrives_while_metadata_is_consolidated_is_listed(monkeypatch):
    group, consolidate = zarr.create_group("g.zarr"), zarr.consolidate_metadata
    consolidate("g.zarr")

    def overtaken(store):
        consolidate(store)
        group.require_array("theirs", shape=(1,), dtype="f8")

    monkeypatch.setattr(zarr, "consolidate_metadata", overtaken)
    es.write(X, "g.zarr/ours")
    assert set(zarr.open_consolidated("g.zarr")) == {"ours", "theirs"}


@pytest.mark.parametrize("path", PATHS)
def test_what_is_read_only_is_refused(path):
    name = written(path)
    name.chmod(0o555)
    with pytest.raises(es.InputError, match="read-only"):
        es.write(X + 1, path, overwrite=True)
    name.chmod(0o755)
    es.write(X + 1, path, overwrite=True)


def test_a_file_with_a_hard_link_is_refused():
    os.link(written("e.h5/scores"), "link.h5")
    with pytest.raises(es.InputError, match="hard link"):
        es.write(X, "e.h5/more")
    (model := es.PCA(2).fit(X)).save("m.npz")
    os.link("m.npz", "link.npz")
    with pytest.raises(es.InputError, match="hard link"):
        model.save("m.npz", overwrite=True)
    assert Path("e.h5").samefile("link.h5") and Path("m.npz").samefile("link.npz")


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="only root gives files away")
@pytest.mark.parametrize("path", PATHS)
def test_the_owner_is_kept_or_the_write_refused(path, monkeypatch):
    os.chown(name := written(path), 1234, 5678)
    es.write(X + 1, path, overwrite=True)
    owners = {(it.stat().st_uid, it.stat().st_gid) for it in (name, *name.rglob("*"))}
    assert owners == {(1234, 5678)}

    def forbidden(*_, **__):
        raise PermissionError

    before = name.stat().st_ino
    monkeypatch.setattr(os, "chown", forbidden)
    with pytest.raises(es.InputError, match="as its owner"):
        es.write(X, path, overwrite=True)
    assert name.stat().st_ino == before


@pytest.mark.skipif(sys.platform != "linux", reason="Python reaches ACLs only on Linux")
@pytest.mark.parametrize("path", PATHS)
def test_an_acl_is_kept(path):
    # The kernel's form of u::rwx,u:1234:r,g::-,m::r,o::-
    entries = [(1, 7, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(name := written(path), "system.posix_acl_access", acl)
    except OSError:
        pytest.skip("this file system has no ACLs")
    es.write(X + 1, path, overwrite=True)
    assert os.getxattr(name, "system.posix_acl_access") == acl


@pytest.mark.parametrize("inner", ["far/scores", "far/a/scores", "far", "soft/scores", "lost/s"])
def test_a_write_under_a_link_out_of_the_file_is_refused(inner):
    es.write(X, "other.h5/g/X")
    with h5py.File("e.h5", "w") as file:
        file["far"], file["soft"] = h5py.ExternalLink("other.h5", "/g"), h5py.SoftLink("/far")
        file["lost"], file["near"] = h5py.SoftLink("/nothing"), h5py.SoftLink("/g")
        file.create_group("g")
    remedy = "Write to other.h5/g" if inner.startswith("far") else "Use another name"
    with pytest.raises(es.InputError, match=f"is a link.*{remedy}"):
        es.write(X, f"e.h5/{inner}", overwrite=True)
    es.write(X, "e.h5/near/scores")
    with h5py.File("e.h5") as file:
        assert np.array_equal(file["g/scores"], X)

"""Real kills and real write failures, each in a process of its own."""

import multiprocessing
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import eigenstream as es
from tests.support import children
from tests.support.commands import command
from tests.support.contract import rows_of
from tests.support.reference import assert_same_pca, normal

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="signals are POSIX's")

OLD, NEW = normal(50, 200), normal(4000, 200, seed=1)
FIRST, LATER = OLD[:, :20], NEW[:, :20]
RESULTS = ["out.zarr", "out.zarr/a", "out.h5", "out.h5/a", "out.npy"]


@pytest.fixture(scope="module")
def start():
    """Starts a function of `tests.support.children` in a process that has the imports done."""
    context = multiprocessing.get_context("forkserver")
    ours = ["cli.fitting", "cli.models", "formats.hdf5.writer", "formats.anndata.writer"]
    modules = ["tests.support.children", "dask.array", *(f"eigenstream.{name}" for name in ours)]
    context.set_forkserver_preload(modules)

    def started(function, *arguments):
        process = context.Process(target=children.run, args=(Path.cwd(), function, arguments))
        process.start()
        return process

    return started


def ended(process):
    process.join(120)
    return process.exitcode


def visible():
    return sorted(it.name for it in Path().iterdir() if not it.name.startswith("."))


def drafts():
    return list(Path().rglob("*.partial"))


@pytest.mark.parametrize("path", RESULTS)
@pytest.mark.parametrize("earlier", [False, True])
def test_a_kill_during_a_write_leaves_the_earlier_result_or_none(start, path, earlier):
    if earlier:
        es.write(OLD, path)
    assert ended(start(children.write_until_killed, NEW, path)) == -signal.SIGKILL
    if earlier:
        np.testing.assert_array_equal(rows_of(es.open(path)), OLD)
    else:
        assert not Path(path).exists()
    (left,) = drafts()
    if not path.startswith("out.h5"):
        with pytest.raises(es.InputError):
            es.open(next(left.iterdir()))
    es.write(NEW[:9], path, overwrite=earlier)
    np.testing.assert_array_equal(rows_of(es.open(path)), NEW[:9])
    assert not drafts()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_a_kill_while_scores_go_into_an_anndata_loses_nothing(start, kind):
    anndata, path = pytest.importorskip("anndata"), f"cells.{kind}"
    getattr(anndata.AnnData(NEW[:, :3], obsm={"X_pca": NEW[:, :2]}), f"write_{kind}")(path)
    entry, read = f"{path}/obsm/X_pca", getattr(anndata, f"read_{kind}")
    assert ended(start(children.add_until_killed, NEW, entry, path)) == -signal.SIGKILL
    np.testing.assert_array_equal(read(path).X, NEW[:, :3])
    np.testing.assert_array_equal(read(path).obsm["X_pca"], NEW[:, :2])
    es.write(NEW, entry, overwrite=True)
    np.testing.assert_array_equal(read(path).obsm["X_pca"], NEW)
    assert not drafts()


@pytest.mark.parametrize("path", RESULTS)
def test_a_full_disk_during_a_write_leaves_the_earlier_result(start, path):
    es.write(OLD, path)
    assert ended(start(children.write_without_room, NEW, path)) == 0
    assert (
        f"{path.removesuffix('/a' if '.h5' in path else '')} cannot be written" in children.said()
    )
    assert "Make room" in children.said()
    np.testing.assert_array_equal(rows_of(es.open(path)), OLD)
    assert not drafts()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux swaps two folders in one step")
def test_a_zarr_result_is_there_at_every_moment_of_its_replacement(start):
    es.write(OLD, "out.zarr")
    assert ended(start(children.write_while_watching, NEW, "out.zarr")) == 0
    assert children.said() == "{True}"
    np.testing.assert_array_equal(rows_of(es.open("out.zarr")), NEW)


@pytest.mark.parametrize("fatal", [False, True], ids=["full disk", "kill"])
@pytest.mark.parametrize(
    "verb", [["update", "model.npz"], ["pca", "--overwrite", "-o", "model.npz"]]
)
def test_a_save_or_update_that_stops_halfway_leaves_the_earlier_model(start, verb, fatal):
    es.PCA(3).fit(FIRST).save("model.npz")
    np.save("X.npy", LATER[:100])
    before = Path("model.npz").read_bytes()
    status = ended(start(children.command_without_room, [*verb, "X.npy"], len(before) // 2, fatal))
    assert status == (-signal.SIGXFSZ if fatal else 1)
    assert fatal or "model.npz cannot be written" in children.said()
    assert Path("model.npz").read_bytes() == before
    assert visible() == ["X.npy", "model.npz"]
    assert command("update", "model.npz", "X.npy").status == 0
    assert_same_pca(es.load("model.npz"), np.vstack([FIRST, LATER[:100]]))
    assert not drafts()


@pytest.mark.parametrize(
    "second", [["update", "link.npz", "b.npy"], ["merge", "model.npz", "b.npz"]]
)
def test_two_updates_at_once_lose_no_rows(start, second, monkeypatch):
    monkeypatch.setattr("eigenstream.io.locks.warn", lambda _: Path(".go").touch())
    es.PCA(3).fit(FIRST).save("model.npz")
    Path("link.npz").symlink_to("model.npz")
    np.save("a.npy", LATER[:100]), np.save("b.npy", LATER[100:300])
    es.PCA(3).fit("b.npy").save("b.npz")
    # The first stops between loading and saving, until the second says that it is waiting.
    first = start(children.command_that_pauses, ["update", "model.npz", "a.npy"])
    children.wait_for(".paused")
    flags = ["-o", "model.npz", "--overwrite"] if second[0] == "merge" else []
    outcome = command(*second, *flags)
    Path(".go").touch()
    assert (ended(first), outcome.status) == (0, 0)
    assert_same_pca(es.load("model.npz"), np.vstack([FIRST, LATER[:300]]))

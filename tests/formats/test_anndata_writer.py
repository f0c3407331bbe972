"""Scores written into an AnnData, as anndata itself reads them back."""

import shutil
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import eigenstream as es
from tests.support.cells import counts
from tests.support.commands import facts, refusal
from tests.support.memory import peak_above
from tests.support.reference import reference_pca

anndata = pytest.importorskip("anndata")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:(zarr|anndata)")

COUNTS = counts(60, 8).astype(float)
X, KEPT = COUNTS.toarray(), np.arange(60) % 4 > 0
CELLS, GENES = [f"cell{i}" for i in range(60)], [f"g{j}" for j in range(8)]


def cells():
    obs = pd.DataFrame({"good": KEPT, "kind": pd.Categorical(list("abc") * 20)}, CELLS)
    var = pd.DataFrame({"wanted": np.arange(8) > 1}, GENES)
    return anndata.AnnData(COUNTS, obs, var, {"note": "mine"}, obsm={"X_old": X[:, :3].copy()})


def read(path):
    return (anndata.read_zarr if path.endswith(".zarr") else anndata.read_h5ad)(path)


def files():
    found = (path for path in Path().rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: path.read_bytes() for path in found}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    cells().write_h5ad(folder / "cells.h5ad")
    for name, version in [("cells.zarr", 2), ("v3.zarr", 3)]:
        root = zarr.open_group(folder / name, zarr_format=version)
        anndata.io.write_elem(root, "/", cells())
        zarr.consolidate_metadata(root.store)
    return folder


@pytest.fixture(params=["cells.h5ad", "cells.zarr", "v3.zarr"])
def path(request, originals):
    original = originals / request.param
    (shutil.copytree if original.is_dir() else shutil.copy)(original, request.param)
    return request.param


def test_scores_go_into_the_input_and_nothing_else_changes(path):
    line = f"pca {path} -k 3 --rows good --select wanted --scores {path}/obsm/X_pca".split()
    facts(*line)
    found, before, expected = read(path), cells(), reference_pca(X[KEPT, 2:], 3)
    assert_allclose(found.obsm["X_pca"][KEPT], expected.transform(X[KEPT, 2:]), atol=1e-10)
    assert np.isnan(found.obsm["X_pca"][~KEPT]).all()
    assert_allclose(found.varm["PCs"], np.pad(expected.components_.T, ((2, 0), (0, 0))), atol=1e-10)
    assert_allclose(found.uns["pca"]["variance"], expected.explained_variance_)
    assert_allclose(found.uns["pca"]["variance_ratio"], expected.explained_variance_ratio_)
    assert_array_equal(found.X.toarray(), X)
    assert_array_equal(found.obsm["X_old"], before.obsm["X_old"])
    assert found.obs.astype(str).to_dict() == before.obs.astype(str).to_dict()
    assert found.var.to_dict() == before.var.to_dict() and found.uns["note"] == "mine"

    written = files()
    assert "already exists" in refusal(*line)
    assert files() == written
    facts(*line, "-k", 2, "--overwrite", "--dtype", "float32")
    again = read(path)
    assert again.obsm["X_pca"].dtype == "f4" and again.varm["PCs"].shape == (8, 2)


def test_loadings_that_exist_need_overwrite_too():
    old = cells()
    old.varm["PCs"] = np.ones((8, 2))
    old.write_h5ad("cells.h5ad")
    model, before = es.PCA(3).fit("cells.h5ad"), files()
    with pytest.raises(es.InputError, match="varm/PCs already exists"):
        es.write(model.transform("cells.h5ad"), "cells.h5ad/obsm/X_pca", model=model)
    assert files() == before


def test_what_the_job_reads_is_not_replaced(path):
    before, old = files(), f"{path}/obsm/X_old"
    for line in (
        f"pca {old} --scores {old}",
        f"pca {old} --rows good --scores {old}",
        f"pca {path} --scores {path}",
        f"pca {path} --scores {path}/X",
        f"lda {path} --labels kind --scores {path}/obs/kind",
    ):
        refusal(*line.split(), "--overwrite")
    model = es.PCA(2).fit(old)
    for scores in (model.transform(X[:, :3]), es.PCA(2).fit(X[:, :3]).transform([old])[:60]):
        with pytest.raises(es.InputError, match="the input"):
            es.write(
                scores, old, overwrite=True, model=model if type(scores) is np.ndarray else None
            )
    assert files() == before
    es.write(model.transform(old), f"{path}/obsm/X_new", model=model)
    assert read(path).obsm["X_new"].shape == (60, 2) and not read(path).varm


def test_cells_and_genes_are_placed_by_name(path):
    order, columns = np.random.default_rng(0).permutation(60)[:40], [5, 1, 3, 0]
    cells()[order, columns].copy().write_h5ad("some.h5ad")
    model, expected = es.PCA(2).fit("some.h5ad"), reference_pca(X[order][:, columns], 2)
    es.write(model.transform("some.h5ad"), f"{path}/obsm/X_pca", model=model)
    found = read(path)
    scores = expected.transform(X[order][:, columns])
    assert_allclose(found.obsm["X_pca"][order], scores, atol=1e-10)
    assert np.isnan(np.delete(found.obsm["X_pca"], order, 0)).all()
    assert_allclose(found.varm["PCs"][columns], expected.components_.T, atol=1e-10)
    with pytest.raises(es.InputError, match="has no cells named"):
        es.write(es.PCA(2).fit_transform(path), "some.h5ad/obsm/X_pca")
    with pytest.raises(es.InputError, match="40 cells and the result has 60"):
        es.write(X, "some.h5ad/obsm/X_pca")


@pytest.mark.parametrize(
    ("last", "cause"), [("G7", None), ("other", "lacks 1 of the 8"), ("g0", "several are named")]
)
@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_loadings_are_left_out_unless_each_gene_is_found_once(last, cause):
    target, model = cells(), es.PCA(2).fit(cells())
    target.var_names = [*GENES[:7], last]
    target.write_h5ad("cells.h5ad")
    with pytest.warns(es.EigenstreamWarning, match=cause) if cause else nullcontext():
        es.write(X[:, :2], "cells.h5ad/obsm/X_pca", model=model)
    assert list(read("cells.h5ad").varm) == ([] if cause else ["PCs"])


@pytest.mark.parametrize("target", ["new.h5ad", "new.h5ad/obsm/X_pca"])
def test_a_new_file_holds_ids_and_results_only(target):
    cells().write_h5ad("cells.h5ad")
    line = ["pca", "cells.h5ad", "-k", 3, "--scores", target]
    facts(*line)
    assert "already exists" in refusal(*line)
    facts(*line, "--overwrite")
    found, expected = read("new.h5ad"), reference_pca(X, 3)
    assert found.X is None and list(found.obs_names) == CELLS and list(found.var_names) == GENES
    assert_allclose(found.obsm["X_pca"], expected.transform(X), atol=1e-10)
    assert_allclose(found.varm["PCs"], expected.components_.T, atol=1e-10)


def test_a_bare_path_never_replaces_data():
    cells().write_h5ad("cells.h5ad")
    before = files()
    with pytest.raises(es.InputError, match=r"would be lost.*cells\.h5ad/obsm/X_pca"):
        es.write(X, "cells.h5ad", overwrite=True)
    assert files() == before


def test_a_failure_part_of_the_way_changes_nothing(path):
    def blocks():
        yield X[:30]
        raise KeyboardInterrupt

    before = files()
    with pytest.raises(KeyboardInterrupt):
        es.write(blocks(), f"{path}/obsm/X_old", like=path, overwrite=True)
    assert files() == before


def test_old_loadings_go_with_the_old_scores(path):
    model = es.PCA(3).fit(X)
    es.write(model.transform(X), f"{path}/obsm/X_pca", model=model)
    es.write(X[:, :3], f"{path}/obsm/X_pca", overwrite=True)
    found = read(path)
    assert_array_equal(found.obsm["X_pca"], X[:, :3])
    assert not found.varm and list(found.uns) == ["note"]


def test_entries_that_only_share_the_name_of_the_scores_stay():
    old = cells()
    old.uns["X_old"], old.varm["X_old"] = {"image": np.eye(2)}, np.ones((8, 5))
    old.write_h5ad("cells.h5ad")
    es.write(X, "cells.h5ad/obsm/X_old", overwrite=True)
    found = read("cells.h5ad")
    assert "X_old" in found.uns and "X_old" in found.varm


def test_the_parameters_that_scanpy_needs_to_map_new_cells_are_there(path):
    model = es.PCA(3).fit(X)
    es.write(model.transform(X), f"{path}/obsm/X_pca", model=model)
    assert read(path).uns["pca"]["params"] == {"zero_center": True, "use_highly_variable": False}


@pytest.mark.slow
def test_cell_names_are_never_all_in_memory():
    names = [f"sample7_ACGTACGTACGTACGT-{i}" for i in range(300_000)]
    for file, index in (("few", names[:50]), ("a", names), ("b", names[::-1])):
        values = np.zeros((len(index), 1), "f4")
        anndata.AnnData(values, pd.DataFrame(index=index)).write_h5ad(f"{file}.h5ad")
    work = """
        with es.options(memory="20MB"):
            for target in ("new_{0}.h5ad", "{0}.h5ad/obsm/X_pca", "{1}.h5ad/obsm/X_other"):
                es.write(np.arange({2}, dtype="f4")[:, None], target, like="{0}.h5ad")
    """
    assert peak_above(work.format("few", "few", 50), work.format("a", "b", len(names))) < 20e6
    assert read("new_a.h5ad").obs_names.tolist() == names
    assert_array_equal(read("b.h5ad").obsm["X_other"][::-1, 0], np.arange(len(names)))

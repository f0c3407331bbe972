import shutil
from pathlib import Path

import anndata
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr

import eigenstream as es
from tests.support.cells import counts, write_before_0_7
from tests.support.commands import facts, refusal
from tests.support.contract import SourceContract, rows_of
from tests.support.reference import assert_same_lda, assert_same_pca, outside_file, reference_pca

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:anndata", "ignore::UserWarning:zarr")
KINDS = np.array(["T cell", "B cell", "μ cell"])


def annotated(X, **obs):
    n, d = X.shape
    return anndata.AnnData(
        X,
        obs=pd.DataFrame(obs, index=[f"c{i}" for i in range(n)]),
        var=pd.DataFrame({"chosen": np.arange(d) % 2 == 0}, index=[f"g{j}" for j in range(d)]),
    )


def in_h5ad(kind, inner="", **options):
    def store(X, y):
        # Where another matrix is asked for, X holds zeros, which would give a wrong result.
        adata = annotated(kind(np.zeros_like(X) if inner else X), kind=pd.Categorical(y))
        if inner == "raw":
            adata.raw = annotated(kind(X))
        elif inner:
            group, name = inner.split("/")
            getattr(adata, group)[name] = kind(X)
        adata.write_h5ad("cells.h5ad", **options)
        return f"cells.h5ad/{inner}", "kind"

    return store


def in_zarr(kind):
    def store(X, y):
        annotated(kind(X), kind=pd.Categorical(y)).write_zarr("cells.zarr")
        return "cells.zarr", "cells.zarr/obs/kind"

    return store


def backed(kind, mode):
    def store(X, y):
        in_h5ad(kind)(X, y)
        return anndata.read_h5ad("cells.h5ad", backed=mode), "kind"

    return store


def in_old_file(X, y):
    write_before_0_7("old.h5ad", X, y, np.arange(3))
    return "old.h5ad", "kind"


def in_many_files(X, y):
    for i, rows in enumerate(np.split(np.arange(len(X)), [200])):
        kinds = pd.Categorical(y[rows], categories=np.roll(range(3), i))
        annotated(sp.csr_array(X[rows]), kind=kinds).write_h5ad(f"sample{i}.h5ad")
    return "sample*.h5ad", "kind"


STORES = {
    "csr": in_h5ad(sp.csr_matrix),
    "csc": in_h5ad(sp.csc_matrix),
    "dense": in_h5ad(np.array),
    "gzip layer": in_h5ad(sp.csr_array, "layers/counts", compression="gzip"),
    "lzf raw": in_h5ad(sp.csr_array, "raw", compression="lzf"),
    "obsm": in_h5ad(np.array, "obsm/X_own"),
    "zarr csr": in_zarr(sp.csr_array),
    "zarr dense": in_zarr(np.array),
    "before 0.7": in_old_file,
    "many files": in_many_files,
    "object": lambda X, y: (annotated(sp.csr_array(X), kind=y), "kind"),
    "object of dask": lambda X, y: (annotated(da.from_array(X, 100), kind=y), "kind"),
    "backed": backed(sp.csr_matrix, "r"),
    "backed dense, writable": backed(np.array, "r+"),
}


class TestAnnData(SourceContract):
    @pytest.fixture(params=STORES)
    def store(self, request):
        def store(X, y):
            given, labels = STORES[request.param](X, y)
            if "backed" in request.param:
                request.addfinalizer(given.file.close)
            return given, labels

        return store


@pytest.fixture(params=["cells.h5ad", "cells.zarr", "object"])
def keep(request):
    """Keeps an AnnData in one of its forms, and returns what to pass as X."""

    def keep(adata):
        if request.param == "object":
            return adata
        with anndata.settings.override(allow_write_nullable_strings=True):
            write = adata.write_h5ad if request.param == "cells.h5ad" else adata.write_zarr
            write(request.param, convert_strings_to_categoricals=False)
        return request.param

    return keep


def listed(source):
    return [it for block in source.read(0, source.n_rows, 7) for it in block[:, 0].tolist()]


def test_every_kind_of_obs_column_reads_as_pandas_has_it(keep):
    expected = {
        "category": ["b", None, "μ", "b"],
        "nothing": [None] * 4,
        "whole": [0, None, 3, 0],
        "flag": [True, False, None, True],
        "text": ["μ", "01", None, "1"],
        "plain": ["μ", "01", "x", "1"],
        "number": [0.5, 1.0, 2.0, 0.0],
    }
    types = [pd.CategoricalDtype(["μ", "unused", "b"]), pd.CategoricalDtype(["a"])]
    types += ["Int64", "boolean", "string", object, float]
    obs = {it: pd.array(expected[it], kind) for it, kind in zip(expected, types, strict=True)}
    source = es.open(keep(annotated(counts(4), **obs)))
    assert {name: listed(source.sibling(name)) for name in expected} == expected
    assert {it: listed(ids) for it, ids in source.row_ids().items()} == {
        "obs_names": ["c0", "c1", "c2", "c3"]
    }


def test_a_cell_with_no_category_is_missing_and_not_the_last_category(keep):
    X, codes = counts(), np.arange(300) % 4 - 1
    cells = keep(annotated(X, kind=pd.Categorical.from_codes(codes, KINDS)))
    with pytest.raises(es.InputError, match="obs/kind: row 0 has no label"):
        es.LDA().fit(cells, "kind")
    with pytest.warns(es.EigenstreamWarning, match="75 of 300 rows"):
        lda = es.LDA(missing="drop").fit(cells, "kind")
    assert_same_lda(lda, X.toarray()[codes >= 0], KINDS[codes[codes >= 0]])


def test_genes_have_names_and_are_selected_by_a_var_column(keep):
    X = counts()
    cells = keep(annotated(X, times=np.arange(300) % 3))
    pca = es.PCA(3, prepare=es.Prepare(select="chosen")).fit(cells, sample_weight="times")
    assert_same_pca(pca, np.repeat(X.toarray()[:, ::2], np.arange(300) % 3, axis=0))
    assert pca.feature_names_in_.tolist() == [f"g{j}" for j in range(20)]
    np.testing.assert_allclose(
        pca.transform(annotated(X)[:, ::-1].copy()), pca.transform(X), atol=1e-5
    )
    with pytest.raises(es.InputError, match=r"var has nothing named 'hvg'.*'chosen'"):
        es.PCA(prepare=es.Prepare(select="hvg")).fit(cells)
    with pytest.raises(es.InputError, match=r"obs has nothing named 'kind'.*'times'"):
        es.LDA().fit(cells, "kind")


def test_raw_has_its_own_genes():
    adata = annotated(counts())
    adata.raw = adata
    adata[:, :5].copy().write_h5ad("cells.h5ad")
    assert es.open("cells.h5ad").feature_names == tuple(adata.var_names[:5])
    for raw in ("cells.h5ad/raw", "cells.h5ad/raw/X", adata[:, :5].raw):
        assert es.open(raw).feature_names == tuple(adata.var_names)
        np.testing.assert_array_equal(rows_of(es.open(raw)), adata.X.toarray())


@pytest.mark.filterwarnings("ignore:.*(old version|without encoding metadata)")
def test_a_file_from_before_0_7_reads_as_anndata_reads_it():
    write_before_0_7("old.h5ad", counts().toarray(), np.arange(300) % 3, KINDS.astype(object))
    adata, source = anndata.read_h5ad("old.h5ad"), es.open("old.h5ad")
    assert listed(source.sibling("kind")) == adata.obs["kind"].tolist()
    assert listed(source.row_ids()["obs_names"]) == adata.obs_names.tolist()
    assert es.open("old.h5ad/raw").feature_names == tuple(adata.raw.var_names)
    np.testing.assert_array_equal(source.column_values("chosen"), adata.var["chosen"])
    np.testing.assert_array_equal(rows_of(es.open("old.h5ad/obsm/X_old")), adata.obsm["X_old"])


@pytest.mark.slow
def test_wu2020_gives_the_known_variances():
    path = outside_file("wu2020_cells.h5ad")
    found = facts("pca", path, "--normalize", "1e4", "--log1p", "-k", "3")
    np.testing.assert_allclose(
        found["explained_variance"], [63.62659995, 45.65630945, 35.52303932], rtol=1e-9
    )


@pytest.mark.filterwarnings("ignore:.*without encoding metadata")
def test_the_columns_of_wu2020_read_as_anndata_reads_them():
    path = outside_file("wu2020_cells.h5ad")
    adata, source = anndata.read_h5ad(path), es.open(path)
    assert listed(es.open(path / "obs/patient")) == adata.obs["patient"].tolist()
    assert source.feature_names == tuple(adata.var_names)


def test_an_anndata_within_another_has_its_own_labels():
    X, codes = counts(), np.arange(300) % 3
    annotated(X, kind=np.sort(codes)).write_h5ad("both.h5mu")
    with h5py.File("both.h5mu", "a") as file:
        anndata.io.write_elem(file.create_group("mod"), "rna", annotated(X, kind=codes))
    assert_same_lda(es.LDA().fit("both.h5mu/mod/rna", "kind"), X.toarray(), codes)


def test_a_backed_object_stays_on_disk_and_uses_its_tables_as_they_now_are(request):
    X = counts()
    annotated(X).write_h5ad("cells.h5ad")
    adata = anndata.read_h5ad("cells.h5ad", backed="r")
    request.addfinalizer(adata.file.close)
    adata.var["first"] = np.arange(20) < 5
    pca = es.PCA(2, prepare=es.Prepare(select="first")).fit(adata)
    assert_same_pca(pca, X.toarray()[:, :5])
    assert isinstance(pca.transform(adata), da.Array)
    assert_same_pca(es.PCA(2).fit(adata.X), X.toarray())
    with pytest.raises(es.InputError, match="view of a backed AnnData"):
        pca.fit(adata[:100])


def test_a_wrong_path_lists_what_is_there():
    adata = annotated(counts(), kind=np.arange(300) % 3)
    adata.layers["counts"], adata.X = adata.X, None
    adata.write_h5ad("cells.h5ad")
    assert "no matrix 'X'. Its matrices are 'layers/counts'" in refusal("pca", "cells.h5ad")
    assert "is a table" in refusal("pca", "cells.h5ad/obs")
    rows = "cells.h5ad/layers/counts"
    assert "as in cells.h5ad/obs/kind" in refusal("lda", rows, "--labels", "cells.h5ad")
    assert "no columns named 'other'" in refusal("pca", rows, "--columns", "g0,other")


@pytest.mark.parametrize("lost", ["X/indices", "X/data", "obs/kind/codes"])
def test_a_lost_chunk_is_refused_or_among_labels_warned_of(lost):
    annotated(counts(), kind=pd.Categorical(np.arange(300) % 3)).write_zarr("cells.zarr")
    group = zarr.open_group("cells.zarr", use_consolidated=False)
    values, attrs = group[lost][:], dict(group[lost].attrs)
    shutil.rmtree(f"cells.zarr/{lost}")
    group.create_array(lost, data=values, chunks=(100,), attributes=attrs)
    next(Path("cells.zarr", lost).rglob("1")).unlink()
    told, kind = (pytest.raises, es.InputError)
    if lost.startswith("obs"):
        told, kind = pytest.warns, es.EigenstreamWarning
    with told(kind, match=f"cells.zarr/{lost}"):
        es.LDA().fit("cells.zarr", "kind")


def test_a_damaged_chunk_is_named_by_the_rows_of_the_matrix():
    annotated(counts()).write_h5ad("cells.h5ad", compression="gzip")
    with h5py.File("cells.h5ad", "a") as file:
        file["X/data"].id.write_direct_chunk((0,), b"not gzip")
    assert "cells.h5ad/X: rows 0 to 299 cannot be read" in refusal("pca", "cells.h5ad")


@pytest.mark.parametrize("path", ["scores.csv", "scores.parquet"])
def test_a_table_of_scores_carries_cell_names_and_kept_columns(path):
    X, kinds = counts(), pd.Categorical.from_codes(np.arange(300) % 4 - 1, KINDS)
    annotated(X, kind=kinds).write_h5ad("cells.h5ad")
    facts("pca", "cells.h5ad", "-k", "2", "--keep", "kind", "--scores", path)
    table = pd.read_csv(path) if path.endswith("csv") else pd.read_parquet(path)
    assert table["obs_names"].tolist() == [f"c{i}" for i in range(300)]
    assert table["kind"].fillna("").tolist() == pd.Series(kinds, dtype=object).fillna("").tolist()
    expected = reference_pca(X.toarray(), 2).transform(X.toarray())
    np.testing.assert_allclose(table[["pca0", "pca1"]], expected, atol=1e-5)


def test_a_result_cannot_replace_the_cells():
    annotated(counts()).write_zarr("cells.zarr")
    assert "cells.zarr" in refusal("pca", "cells.zarr", "--scores", "cells.zarr/obs", "--overwrite")
    assert anndata.read_zarr("cells.zarr").obs_names[0] == "c0"

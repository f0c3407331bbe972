"""Stores whose layout says what the rows are: loom, sgkit, OME-Zarr, and AnnData within others."""

import shutil

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
import zarr

import eigenstream as es
from tests.support.contract import SourceContract, rows_of
from tests.support.reference import assert_same_lda, assert_same_pca, blobs, normal

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:The data type")

X, Y = blobs(n=90, d=7)
GENES = [f"g{j}" for j in range(7)]


def loom(X, y, path="a.loom"):
    with h5py.File(path, "w") as file:
        file.create_dataset("matrix", data=X.T, chunks=(4, 64), compression="gzip")
        file["layers/doubled"] = 2 * X.T
        file["row_attrs/Gene"] = [f"g{j}".encode() for j in range(X.shape[1])]
        file["row_attrs/chosen"] = np.arange(X.shape[1]) % 2 == 0
        file["col_attrs/CellID"] = [f"c{i}".encode() for i in range(len(X))]
        file["col_attrs/kind"] = y
    return path, "kind"


def ome_zarr(image, axes, version=2, labels=None):
    """Write an image whose second level is listed after the first, but is named before it."""

    def pyramid(group, values, axes):
        levels = {"1": values, "0": values[..., ::2, ::2]}
        listed = [{"path": path} for path in levels]
        said = {"multiscales": [{"axes": [{"name": axis} for axis in axes], "datasets": listed}]}
        group.attrs.update(said if version == 2 else {"ome": said})
        for path, level in levels.items():
            group.create_array(path, data=level, chunks=(1,) * (level.ndim - 2) + (16, 4))

    root = zarr.open_group("a.ome.zarr", mode="w", zarr_format=version)
    pyramid(root, image, axes)
    if labels is not None:
        pyramid(root.create_group("labels").create_group("cells"), labels, "yx")
    return "a.ome.zarr"


def cells(X, y):
    obs = pd.DataFrame({"kind": y}, [f"c{i}" for i in range(len(X))])
    return anndata.AnnData(scipy.sparse.csr_matrix(X), obs, obsm={"spatial": normal(len(X), 2)})


def nested(X, y, form):
    if form == "hdf5 group":
        with h5py.File("a.h5", "w") as file:
            anndata.io.write_elem(file.create_group("tables"), "table", cells(X, y))
        return "a.h5/tables/table", "kind"
    if "group" in form:
        group = zarr.open_group("a.zarr", mode="w", zarr_format=2).create_group("tables")
        anndata.io.write_elem(group, "table", cells(X, y))
    else:
        cells(X, y).write_zarr("a.zarr")
    inner = "/tables/table" * ("group" in form)
    if "zip" not in form:
        return f"a.zarr{inner}", "kind"
    shutil.make_archive("a", "zip", *((".", "a.zarr") if "folder" in form else ("a.zarr",)))
    return f"a.zip{inner}", "kind"


class TestContract(SourceContract):
    @pytest.fixture(params=["loom", "ome-zarr", "group", "zip"])
    def store(self, request):
        def keep(X, y):
            if request.param == "ome-zarr":
                path = ome_zarr(X.T.reshape(12, 53, 10), "cyx", labels=y.reshape(53, 10))
                return es.open(path, samples=["y", "x"]), "cells"
            return loom(X, y) if request.param == "loom" else nested(X, y, request.param)

        return keep


class TestLoom:
    def test_cells_are_the_rows_and_keep_their_names(self):
        path, _ = loom(X, Y)
        model = es.PCA(2).fit(path)
        assert_same_pca(model, X)
        assert model.feature_names_in_.tolist() == GENES
        es.write(model.transform(path), "s.csv", like=path)
        assert pd.read_csv("s.csv").CellID.tolist() == [f"c{i}" for i in range(90)]

    def test_layers_attributes_and_genes_are_found(self):
        path, _ = loom(X, Y, "renamed.h5")
        assert_same_pca(es.PCA(2).fit(f"{path}/layers/doubled"), 2 * X)
        assert_same_pca(es.PCA(2, prepare=es.Prepare(select="chosen")).fit(path), X[:, ::2])
        assert_same_pca(es.PCA(2).fit(es.open(path, columns=["g4", "g1"])), X[:, [4, 1]])
        assert_same_lda(es.LDA().fit(f"{path}/matrix", f"{path}/col_attrs/kind"), X, Y)

    def test_samples_names_the_stored_axes(self):
        path, _ = loom(X, Y)
        np.testing.assert_array_equal(rows_of(es.open(path, samples=1)), X)
        np.testing.assert_array_equal(rows_of(es.open(path, samples=0)), X.T)


class TestGenotypes:
    CALLS = np.random.default_rng(0).integers(-1, 3, (50, 20, 2), dtype=np.int8)
    COUNTS = np.where((CALLS < 0).any(2), np.nan, (CALLS > 0).sum(2)).T

    def dataset(self):
        axes = ("variants", "samples", "ploidy")
        return xr.Dataset(
            {
                "call_genotype": (axes, self.CALLS),
                "call_genotype_mask": (axes, self.CALLS < 0),
                "sample_id": ("samples", np.array([f"s{i}" for i in range(20)], object)),
                "cohort": ("samples", np.arange(20) % 2),
            }
        )

    @pytest.mark.parametrize("version", [2, 3])
    def test_a_store_gives_each_sample_its_allele_counts_and_its_id(self, version):
        self.dataset().chunk(variants=16, samples=8).to_zarr("a.zarr", zarr_format=version)
        for given in ("a.zarr", "a.zarr/call_genotype", es.open("a.zarr", samples="samples")):
            np.testing.assert_array_equal(rows_of(es.open(given)), self.COUNTS)
        with pytest.raises(es.InputError, match='missing="mean"'):
            es.PCA(2).fit("a.zarr")
        model = es.PCA(2, missing="mean").fit("a.zarr")
        means = np.nanmean(self.COUNTS, axis=0)
        assert_same_pca(model, np.where(np.isnan(self.COUNTS), means, self.COUNTS))
        es.write(model.transform("a.zarr"), "s.csv", like="a.zarr", keep="cohort")
        assert pd.read_csv("s.csv").sample_id.tolist() == [f"s{i}" for i in range(20)]

    @pytest.mark.parametrize("lazy", [False, True])
    def test_so_does_a_data_array(self, lazy):
        calls = self.dataset().call_genotype
        calls = calls.chunk(variants=16, ploidy=1) if lazy else calls
        np.testing.assert_array_equal(rows_of(es.open(calls)), self.COUNTS)
        scores = es.PCA(2, missing="mean").fit_transform(calls)
        assert scores.sizes == {"samples": 20, "component": 2}

    def test_haplotypes_keep_their_missing_calls(self):
        source = es.open(self.dataset().call_genotype, samples=["samples", "ploidy"])
        expected = np.where(self.CALLS < 0, np.nan, self.CALLS).reshape(50, 40).T
        np.testing.assert_array_equal(rows_of(source), expected)


class TestImages:
    IMAGE = np.random.default_rng(0).integers(0, 4, (1, 3, 20, 12), dtype=np.uint16)
    PIXELS = IMAGE.reshape(3, -1).T

    @pytest.mark.parametrize("version", [2, 3])
    def test_ome_zarr_gives_its_first_level_and_its_axis_names(self, version):
        path = ome_zarr(self.IMAGE, "tcyx", version)
        assert_same_pca(es.PCA(2).fit(es.open(path, samples=["y", "x"])), self.PIXELS)
        assert es.open(f"{path}/0", samples=["t", "y", "x"]).shape == (60, 3)
        with pytest.raises(es.InputError, match=r"samples=\['y', 'x'\]"):
            es.PCA(1).fit(ome_zarr(self.IMAGE[0], "cyx", version))

    def test_the_zeros_of_an_ome_tiff_opened_as_zarr_are_data(self):
        tifffile = pytest.importorskip("tifffile")
        tifffile.imwrite(
            "a.ome.tif", self.IMAGE[0], metadata={"axes": "CYX"}, photometric="minisblack"
        )
        with tifffile.imread("a.ome.tif", aszarr=True) as store:
            source = es.open(zarr.open(store, mode="r"), samples=[1, 2])
            assert_same_pca(es.PCA(2).fit(source), self.PIXELS)


class TestAnnData:
    @pytest.mark.parametrize("form", ["hdf5 group", "zipped folder", "group in a zipped folder"])
    def test_one_in_a_group_or_a_zip_is_fitted_on_its_x(self, form):
        assert_same_lda(es.LDA().fit(*nested(X, Y, form)), X, Y)

    @pytest.mark.parametrize("form", ["hdf5 group", "group"])
    def test_the_store_around_one_is_refused(self, form):
        path = nested(X, Y, form)[0].removesuffix("/tables/table")
        with pytest.raises(es.InputError, match="tables/table/X"):
            es.open(path)
        assert_same_pca(es.PCA(2).fit(f"{path}/tables/table/X"), X)

    def test_a_zip_of_several_stores_asks_which(self):
        for name, factor in (("all/a.zarr", 1), ("all/b.zarr", 2)):
            cells(factor * X, Y).write_zarr(name)
        shutil.make_archive("all", "zip", ".", "all")
        with pytest.raises(es.InputError, match=r"a\.zarr.*b\.zarr"):
            es.open("all.zip")
        for path in ("all.zip/b.zarr", "all.zip/all/b.zarr"):
            assert_same_pca(es.PCA(2).fit(path), 2 * X)

    def test_logarithms_are_not_taken_twice(self):
        data = cells(np.abs(X), Y)
        data.uns["log1p"], data.layers["counts"] = {"base": None}, data.X
        data.write_h5ad("a.h5ad"), data.write_zarr("a.zarr")
        model = es.PCA(2, prepare=es.Prepare(log1p=True))
        for given in (
            data,
            "a.h5ad",
            "a.zarr",
            ["a.h5ad", "a.zarr"],
            es.open("a.h5ad", rows=slice(50)),
        ):
            with pytest.raises(es.InputError, match="already logarithms"):
                model.fit(given)
        assert_same_pca(model.fit("a.h5ad/layers/counts"), np.log1p(np.abs(X)))

    def test_files_that_mark_different_genes_are_refused(self):
        data = cells(X, Y)
        for name, first in (("a.h5ad", 0), ("b.h5ad", 0), ("c.h5ad", 1)):
            data.var["highly_variable"] = np.arange(7) % 2 == first
            data.write_h5ad(name)
        model = es.PCA(2, prepare=es.Prepare(select="highly_variable"))
        assert_same_pca(model.fit(["a.h5ad", "b.h5ad"]), np.vstack([X, X])[:, ::2])
        with pytest.raises(es.InputError, match=r"c\.h5ad/X do not have the same 'highly_var"):
            model.fit("*.h5ad")
        model = es.PCA(2, prepare=es.Prepare(select="c.h5ad/var/highly_variable"))
        assert_same_pca(model.fit("*.h5ad"), np.vstack([X, X, X])[:, 1::2])

    @pytest.mark.skipif(not hasattr(anndata, "WriteCompat"), reason="needs anndata 0.14")
    @pytest.mark.parametrize("path", ["a.h5ad", "a.zarr"])
    def test_the_layout_of_numbered_columns_is_refused_by_name(self, path):
        getattr(cells(X, Y), f"write_{path[2:]}")(path, compat="0.14")
        with pytest.raises(es.InputError, match=r'compat="0\.14"'):
            es.PCA(2).fit(path)

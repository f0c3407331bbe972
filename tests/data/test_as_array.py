"""A source gives its rows as an array: lazily, at once, or to `write`."""

import anndata
import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr

import eigenstream as es
from tests.support.reference import assert_same_pca

X = np.random.default_rng(0).poisson(2, (200, 6)).astype(np.int16)
FRAME = pd.DataFrame(X, columns=list("abcdef"))


def in_npy(values=X):
    np.save("X.npy", values)
    return "X.npy"


def in_csv():
    FRAME.to_csv("X.csv", index=False)
    return "X.csv"


FORMS = {
    "npy": in_npy,
    "images": lambda: in_npy(X.reshape(200, 2, 3).astype(">i2")),
    "csv": in_csv,
    "array": lambda: X,
    "frame": lambda: FRAME,
    "dask frame": lambda: dd.from_pandas(FRAME, npartitions=3),
    "sparse": lambda: anndata.AnnData(sp.csr_matrix(X)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_way_gives_the_same_rows(form):
    source = es.open(FORMS[form](), rows=slice(10, None, 2))
    assert source.to_dask().shape == source.shape
    np.testing.assert_array_equal(source.to_dask().compute(), X[10::2])
    np.testing.assert_array_equal(np.asarray(source), X[10::2])
    es.write(source, "copy.zarr")
    np.testing.assert_array_equal(zarr.open_array("copy.zarr", mode="r"), X[10::2])


def test_a_step_of_ones_own_is_lazy_and_can_be_fitted():
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        roots = es.open(in_npy()).to_dask().map_blocks(np.sqrt, dtype=float)
    assert_same_pca(es.PCA().fit(roots.astype(float)), np.sqrt(X).astype(float))


def test_integers_stay_integers_unless_they_may_have_gaps():
    assert es.open(in_npy()).to_dask().dtype == np.asarray(es.open(X)).dtype == np.int16
    expected = np.where(X == 0, np.nan, X).astype(np.float32)
    for source in (es.open("X.npy", nodata=0), es.open(np.ma.masked_equal(X, 0))):
        np.testing.assert_array_equal(source.to_dask().compute(), expected, strict=True)
        np.testing.assert_array_equal(np.asarray(source), expected, strict=True)


def test_a_table_is_written_with_its_names_and_ids():
    table = FRAME.astype(float).assign(ring=[f"r{i}" for i in range(200)])
    table.to_csv("birds.csv", index=False)
    es.write(es.open("birds.csv"), "birds.parquet", keep="ring")
    pd.testing.assert_frame_equal(pd.read_parquet("birds.parquet")[table.columns], table)
    with pytest.warns(es.EigenstreamWarning, match="left out 'ring'"):
        np.asarray(es.open("birds.csv"))


def test_a_source_never_replaces_itself_nor_outlives_its_file():
    source = es.open(in_npy())
    for result in (source, source.to_dask() + 1):
        with pytest.raises(es.InputError, match=r"X\.npy"):
            es.write(result, "X.npy", overwrite=True)
    np.testing.assert_array_equal(np.load("X.npy"), X)
    lazy = source.to_dask()
    in_npy(X[:100])
    with pytest.raises(es.InputError, match="changed"):
        lazy.compute()

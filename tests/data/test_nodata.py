"""The stored value that marks a gap, in X and in labels."""

import dask.array as da
import netCDF4
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
import zarr

import eigenstream as es
from tests.support.arrays import KINDS, saved
from tests.support.commands import facts, refusal
from tests.support.contract import rows_of
from tests.support.reference import assert_same_lda, assert_same_pca, blobs, reference_lda

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

X, Y = blobs(n=120, d=4)
WHOLE = (100 * X).astype(np.int16)
GAPS = np.arange(120) % 9 == 2
HOLDERS = {
    "array": lambda values: values,
    "dask": lambda values: da.from_array(values, (50, 3)),
    "data array": lambda values: xr.DataArray(values, dims=("time", "band")),
    "lazy data array": lambda values: xr.DataArray(values, dims=("time", "band")).chunk(time=50),
    "frame": lambda values: pd.DataFrame(values, columns=list("abcd")),
    "sparse": scipy.sparse.csr_array,
}


def held(kind, values):
    if kind in ("csv", "parquet"):
        getattr(HOLDERS["frame"](values), f"to_{kind}")(f"t.{kind}", index=False)
        return f"t.{kind}"
    if kind == "files":
        np.save("a.npy", values[:50]), np.save("b.npy", values[50:])
        return ["a.npy", "b.npy"]
    return HOLDERS[kind](values) if kind in HOLDERS else saved(kind, values)


def in_netcdf(values, **attrs):
    with netCDF4.Dataset("a.nc", "w") as file:
        file.createDimension("time", len(values)), file.createDimension("x", 4)
        fill = attrs.pop("_FillValue", None)
        variable = file.createVariable("v", values.dtype, ("time", "x"), fill_value=fill)
        variable[:] = values
        variable.setncatts(attrs)
    return "a.nc"


def marked(values, mark):
    values = values.copy()
    values[GAPS, 1] = mark
    return values


@pytest.mark.parametrize(("values", "mark"), [(WHOLE, -9999), (X.astype("f4"), -999.9)])
@pytest.mark.parametrize("kind", [*KINDS, *HOLDERS, "csv", "parquet", "files"])
def test_the_marked_value_is_a_gap_in_every_format(kind, values, mark):
    source = es.open(held(kind, marked(values, mark)), nodata=mark)
    with pytest.raises(es.InputError, match=rf"column 1\b.*nodata={mark}"):
        es.PCA(2).fit(source)
    with pytest.warns(es.EigenstreamWarning, match="14 of 120 rows"):
        model = es.PCA(2, missing="drop").fit(source)
    # A text file holds the shortest decimals that give the same single-precision numbers.
    kept = values[~GAPS].astype(str).astype(float) if kind == "csv" else values[~GAPS]
    assert_same_pca(model, kept)


@pytest.mark.filterwarnings("ignore:.*rows have gaps")
@pytest.mark.parametrize("kind", ["array", "frame", "files"])
def test_a_model_keeps_it_for_data_that_names_none(kind):
    values = marked(X, -9999)
    data = held(kind, values)
    es.PCA(2, missing="drop").fit(es.open(data, nodata=-9999)).save("model.npz")
    model = es.load("model.npz")
    scores = np.asarray(model.transform(data))
    expected = (values - model.mean_) @ model.components_.T
    assert np.isnan(scores[GAPS]).all()
    np.testing.assert_allclose(scores[~GAPS], expected[~GAPS], atol=1e-12)
    np.testing.assert_allclose(model.transform(es.open(data, nodata="none")), expected, atol=1e-9)
    more = es.PCA(2, missing="drop").partial_fit(es.open(values, nodata=-9999))
    assert_same_pca(more.partial_fit(values), np.tile(values[~GAPS], (2, 1)))


@pytest.mark.parametrize("solver", ["covariance", "gram"])
def test_it_composes_with_axes_and_rows(solver):
    cube = marked(WHOLE, 7777).T.reshape(4, 10, 12)
    source = es.open(saved("zarr", cube), samples=[1, 2], rows=slice(20, None), nodata=7777)
    expected = marked(WHOLE.astype(float), np.nan)[20:]
    expected[np.isnan(expected)] = np.nanmean(expected[:, 1])
    assert_same_pca(es.PCA(2, missing="mean", solver=solver).fit(source), expected)


@pytest.mark.parametrize(
    ("attrs", "rule"),
    [
        ({"_FillValue": 7777}, "_FillValue=7777"),
        ({"missing_value": np.int16(7777)}, "missing_value=7777"),
        ({"valid_range": np.int16([-3000, 3000])}, r"valid_range=\[-3000, 3000\]"),
        ({"nodata": 7777}, "nodata=7777"),
    ],
)
@pytest.mark.parametrize("solver", ["covariance", "gram"])
def test_an_error_names_the_rule_and_none_lifts_it(attrs, rule, solver):
    path = in_netcdf(marked(WHOLE, 7777), **attrs)
    with pytest.raises(es.InputError, match=rf'column 1 .*{rule}.*nodata="none"'):
        es.PCA(2, solver=solver).fit(path)
    assert_same_pca(es.PCA(2, solver=solver).fit(es.open(path, nodata="none")), marked(WHOLE, 7777))
    assert facts("pca", path, "--nodata", "none")["n_samples_seen"] == 120


def test_it_is_the_packed_value_and_takes_the_place_of_the_fill_value():
    values = marked(WHOLE, 7777)
    values[0, 0] = -5555
    path = in_netcdf(values, _FillValue=-5555, scale_factor=0.5)
    expected = np.where(values == 7777, np.nan, values / 2)
    np.testing.assert_array_equal(rows_of(es.open(path, nodata=7777)), expected)


@pytest.mark.parametrize("attrs", [{"nodata": -1}, {"nodatavals": [-1.0] * 4}, {"_FillValue": -1}])
def test_a_store_names_its_own(attrs):
    values = marked(np.abs(WHOLE), -1)
    zarr.create_array("a.zarr", data=values, attributes=attrs)
    np.testing.assert_array_equal(rows_of(es.open("a.zarr")), np.where(values < 0, np.nan, values))


@pytest.mark.parametrize(
    ("values", "nodata", "said"),
    [
        (WHOLE.astype("u1"), -9999, "stored as uint8"),
        (WHOLE, 0.5, "stored as int16"),
        (X, "gap", "stored as float64"),
        (X, [1, 2], "not one value"),
        (scipy.sparse.csr_array(X), 0, "does not store its zeros"),
    ],
)
def test_a_marker_that_can_mark_nothing_is_refused(values, nodata, said):
    with pytest.raises(es.InputError, match=said):
        es.open(values, nodata=nodata)


def test_a_checkpoint_of_another_marker_is_not_resumed():
    path = saved("npy", WHOLE)
    stamps = [es.open(path, nodata=mark).stamp.options for mark in (None, 1, "none")]
    assert stamps == [{}, {"nodata": 1}, {"nodata": "none"}]


@pytest.mark.filterwarnings("ignore:.*have gaps")
class TestLabels:
    LABELS = np.where(GAPS, 0, Y + 1)

    def check(self, model, kept=~GAPS):
        assert_same_lda(model, X[kept], self.LABELS[kept])

    @pytest.mark.parametrize("kind", KINDS)
    def test_zero_can_mean_unlabelled(self, kind):
        path = saved(kind, X, y=self.LABELS)
        labels = es.open(path.replace("X", "y"), nodata=0)
        with pytest.raises(es.InputError, match=r"has no label.*nodata=0"):
            es.LDA().fit(path, labels)
        self.check(es.LDA(missing="drop").fit(path, labels))

    @pytest.mark.parametrize("form", [np.array, pd.Series])
    def test_text_in_memory(self, form):
        words = np.where(GAPS, "unknown", Y.astype(str)).tolist()
        model = es.LDA(missing="drop").fit(X, es.open(form(words), nodata="unknown"))
        assert_same_lda(model, X[~GAPS], Y[~GAPS].astype(str))

    def test_they_follow_chosen_rows(self):
        rows = es.open(saved("hdf5", X, y=self.LABELS), rows=slice(30, None))
        model = es.LDA(missing="drop").fit(rows, es.open("a.h5/y", nodata=0))
        self.check(model, ~GAPS & (np.arange(120) >= 30))

    @pytest.mark.parametrize("kind", ["csv", "parquet"])
    def test_a_column_of_the_same_table_is_no_feature(self, kind):
        frame = HOLDERS["frame"](X).assign(y=self.LABELS)
        getattr(frame, f"to_{kind}")(path := f"t.{kind}", index=False)
        for labels in (es.open(f"{path}/y", nodata=0), es.open(path, columns="y", nodata=0)):
            model = es.LDA(missing="drop").fit(path, labels)
            assert model.feature_names_in_.tolist() == list("abcd")
            assert len(model.classes_) == 3

    @pytest.mark.parametrize("labels", ["y", "a.zarr/y"])
    def test_the_command_line_marks_them_apart_from_the_data(self, labels):
        path = saved("zarr", X.T.reshape(4, 10, 12), y=self.LABELS.reshape(10, 12))
        data = (path, "--samples", "1,2", "--labels", labels, "--labels-nodata", 0)
        assert "nodata=0" in refusal("lda", *data)
        facts("lda", *data, "--missing", "drop", "-o", "m.npz")
        self.check(es.load("m.npz"))
        kept = X[~GAPS], self.LABELS[~GAPS]
        accuracy = facts("score", "m.npz", *data)["accuracy"]
        assert accuracy == pytest.approx(reference_lda(*kept).score(*kept))
        assert "--labels NAME" in refusal("report", path, "--labels-nodata", 0)

    def test_held_out_labels_are_marked_too(self):
        for name in ("train", "test"):
            np.savez(name, X=X, y=self.LABELS)
        flags = ("--labels", "y", "--labels-nodata", 0, "--test", "test.npz")
        found = facts("report", "train.npz", *flags, "--missing", "drop")
        assert any("test.npz/X: 14 of 120" in warning for warning in found["warnings"])

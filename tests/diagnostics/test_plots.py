"""The plots show the model's own numbers."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import eigenstream as es
from eigenstream.diagnostics import density
from tests.support.commands import facts, refusal
from tests.support.reference import blobs, normal, reference_pca

X, y = blobs()


@pytest.fixture
def ax():
    return Figure().subplots()


def test_the_scree_plot_has_the_variances_and_their_intervals(ax):
    model = es.PCA(3).fit(X)
    errors = es.standard_errors(model, X)
    assert es.plot_scree(model, errors, ax=ax) is ax
    variances = reference_pca(X, 3).explained_variance_
    assert_allclose(ax.lines[0].get_ydata(), variances)
    tops = [segment[1, 1] for segment in ax.collections[0].get_segments()]
    assert_allclose(tops, variances + scipy.stats.t.ppf(0.975, 19) * errors.explained_variance)
    with pytest.raises(es.InputError, match="not the model's"):
        es.plot_scree(es.PCA(2).fit(X), errors, ax=ax)


def test_a_grid_is_a_map_with_latitude_upright(ax):
    places = {"lon": np.arange(7.0), "lat": np.arange(5.0)}
    field = xr.DataArray(normal(50, 35).reshape(50, 7, 5), places, ("time", "lon", "lat"))
    model = es.PCA(2).fit(field)
    es.plot_components(model, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("lon", "lat")
    assert_allclose(ax.collections[0].get_array(), model.maps()[0].T)


def test_wavelengths_are_curves_here_and_in_the_report(ax):
    waves = np.arange(900, 1100, 10)
    spectra = pd.DataFrame(normal(60, 20), columns=[f"{wave} nm" for wave in waves])
    model = es.PCA(2).fit(spectra)
    es.plot_components(model, ax=ax)
    assert_array_equal(ax.lines[1].get_xydata().T, [waves, model.components_[0]])
    es.diagnose(spectra).to_html("page.html")
    assert "which are in order" in Path("page.html").read_text()


def test_other_columns_are_bars_and_names_stay_text(ax):
    names = ["$\\bad{$", "_first", *(f"x{j}" for j in range(X.shape[1] - 2))]
    frame = pd.DataFrame(X, columns=names)
    model = es.PCA(1).fit(frame)
    es.plot_components(model, ax=ax)
    drawn = {
        text.get_text(): bar.get_width()
        for text, bar in zip(ax.get_yticklabels(), ax.patches, strict=True)
    }
    assert drawn == dict(zip(names, model.components_[0], strict=True))
    other = es.plot_scores(model, frame, np.array(names)[y % 2], ax=ax.figure.add_subplot())
    assert [text.get_text() for text in other.get_legend().get_texts()] == names[:2]
    ax.figure.savefig(io.BytesIO(), format="png")


def test_few_rows_are_points(ax):
    model = es.LDA().fit(X, y)
    es.plot_scores(model, X, y, ax=ax)
    for label, points in enumerate(ax.collections):
        assert_allclose(points.get_offsets(), model.transform(X)[y == label, :2], atol=1e-12)


def test_many_rows_are_all_counted_and_a_wild_one_does_not_hide_them(ax, monkeypatch):
    monkeypatch.setattr(density, "_MOST_CELLS", 4000)
    rows = normal(30_000, 3) * [9, 1, 0.1]
    model = es.PCA(2).fit(rows)
    rows[20_000] = 1e4
    es.plot_scores(model, iter(np.split(rows, 10)), ax=ax)
    corners, counts = ax.collections[0].get_coordinates(), ax.collections[0].get_array()
    expected = np.histogram2d(*model.transform(rows).T, [corners[0, :, 0], corners[:, 0, 1]])[0]
    assert_array_equal(counts.filled(0).T, expected)
    assert min(counts.shape) > 30
    assert ax.get_title("right") == "30,000 rows, of which 1 lie outside"


def test_the_command_draws_and_replaces_only_a_picture():
    np.save("X.npy", X)
    es.PCA(2).fit(X).save("pca.npz")
    facts("plot", "pca.npz", "X.npy", "-o", "figure.png")
    assert Path("figure.png").read_bytes().startswith(b"\x89PNG")
    assert "already exists" in refusal("plot", "pca.npz", "-o", "figure.png")
    Path("notes.svg").write_text("notes")
    assert "no picture replaces it" in refusal("plot", "pca.npz", "-o", "notes.svg", "--overwrite")
    assert "Add DATA" in refusal("plot", "pca.npz", "--kind", "scores", "-o", "other.png")

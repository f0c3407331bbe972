"""The page, in a browser, and the command that writes it."""

import shutil
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import eigenstream as es
from eigenstream.diagnostics.plots import plane_of
from tests.support.commands import command, facts, refusal
from tests.support.reference import blobs, normal, outside_file

NAMES = ["<script>alert(1)</script>", "$\\frac{ 5$", "{{ 7 * 7 }}", '"><img src=x>', "名前 &amp;"]
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# The share of each picture's pixels that are coloured, as axes, grids and text are not.
INK = """images => images.map(image => {
    const canvas = new OffscreenCanvas(300, 200).getContext("2d");
    canvas.drawImage(image, 0, 0, 300, 200);
    const values = canvas.getImageData(0, 0, 300, 200).data;
    let coloured = 0;
    for (let i = 0; i < values.length; i += 4)
        coloured += values[i + 3] > 200 && Math.abs(values[i] - values[i + 2]) > 60;
    return coloured / 60000;
})"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or pytest.skip("chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


def opened(browser, diagnosis, pictures):
    """Open the report, check what every report promises, and return its text."""
    diagnosis.to_html("report.html")
    address, events = Path("report.html").resolve().as_uri(), []
    page = browser.new_page(offline=True)
    page.on("request", lambda it: it.url.startswith(("data:", address)) or events.append(it.url))
    for trouble in ("pageerror", "console", "dialog"):
        page.on(trouble, lambda it: events.append(it))
    page.goto(address)
    ink = page.eval_on_selector_all("img", INK)
    assert len(ink) == pictures and min(ink) > 0.001
    assert not events and not page.query_selector("script")
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width
    assert Path("report.html").stat().st_size < 1e6
    text = page.inner_text("main")
    page.close()
    return text


@pytest.mark.slow
def test_names_stay_text(browser):
    X, y = blobs(300, 5, classes=5)
    found = es.diagnose(pd.DataFrame(X, columns=NAMES), np.array(NAMES)[y])
    text = opened(browser, found, pictures=7)
    assert text.index(found.reason) < text.index("How many components")
    # Each is in the legend, twice in the confusion table, in the F scores and in six axes.
    assert [text.count(name) for name in NAMES] == [10] * 5


def test_images_have_their_loadings_drawn(browser):
    X, y = blobs(200, 6 * 7 * 3, classes=2)
    text = opened(browser, es.diagnose(X.reshape(200, 6, 7, 3), y), pictures=7 + 6 + 1)
    assert "[:, :, " in text


@pytest.mark.slow
def test_a_thousand_classes_stay_legible(browser):
    text = opened(browser, es.diagnose(*blobs(4000, 10, classes=1000)), pictures=7)
    assert "990 other classes" in text and len(text) < 6000


@pytest.mark.slow
def test_wide_noise_without_labels_stays_legible(browser):
    text = opened(browser, es.diagnose(normal(40, 1500)), pictures=5)
    assert "Not worth reducing" in text and len(text) < 4000


def test_a_wind_field_has_its_loadings_drawn(browser):
    opened(browser, es.diagnose(outside_file("wind_packed.nc") / "u"), pictures=5 + 6)


def test_maps_are_drawn_north_up():
    rising = np.broadcast_to(np.arange(5.0)[:, None], (5, 8))
    for latitudes in (rising, rising[::-1], rising.T):
        np.testing.assert_array_equal(plane_of(latitudes, latitudes)[0], rising[::-1])


def test_a_notebook_shows_the_same_page_in_a_frame():
    found, tags = es.diagnose(*blobs()), []
    found.to_html("report.html")
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)["srcdoc"]))
    parser.feed(found._repr_html_())
    assert tags == [("iframe", Path("report.html").read_text(encoding="utf-8"))]


def test_only_the_page_needs_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    np.save("X.npy", normal(50, 3))
    assert facts("report", "X.npy")["worth_reducing"] is False
    assert es.diagnose("X.npy")._repr_html_() is None
    assert '".[report]"' in refusal("report", "X.npy", "-o", "report.html")


def test_the_command():
    X, y = blobs()
    for name, values in {"X": X, "y": y, "test": X[:50], "test_y": y[:50]}.items():
        np.save(name, values)
    arguments = ["report", "X.npy", "--labels", "y.npy", "--standardize"]
    outcome = command(*arguments, "-o", "report.html")
    expected = es.diagnose("X.npy", "y.npy", standardize=True)
    assert outcome.out == f"{expected}\nThe report is in report.html.\n"
    assert Path("report.html").read_text(encoding="utf-8").startswith("<!doctype html>")
    assert facts(*arguments) == expected.to_dict() | {"warnings": []}
    tested = facts(*arguments, "--test", "test.npy", "--test-labels", "test_y.npy")
    assert tested["n_test_samples"] == 50

    assert "already exists" in refusal(*arguments, "-o", "report.html")
    for kept in ("X.npy", "y.npy"):
        assert "no report replaces it" in refusal(*arguments, "-o", kept, "--overwrite")
    assert "--test-labels" in refusal(*arguments, "--test", "test.npy")
    assert "Give all three" in refusal(*arguments, "--test-labels", "y.npy")

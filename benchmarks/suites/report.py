"""A whole report, page included, against one fit of the same 1 GiB."""

import numpy as np

import eigenstream as es
from benchmarks.harness import Bench, table

WIDTH, CLASSES = 512, 10


def run(bench: Bench) -> None:
    n, rng = bench.rows(2**30 // (4 * WIDTH)), np.random.default_rng(0)
    path, y = bench.folder / "X.npy", rng.integers(CLASSES, size=n)
    means = rng.normal(scale=0.1, size=(CLASSES, WIDTH)).astype("f4")
    spreads = np.arange(1, WIDTH + 1, dtype="f4") ** -0.5
    X = np.lib.format.open_memmap(path, "w+", np.float32, (n, WIDTH))
    for start in range(0, n, 2**14):
        labels = y[start : start + 2**14]
        noise = rng.standard_normal((len(labels), WIDTH), np.float32)
        X[start : start + len(labels)] = (noise + means[labels]) * spreads
    X.flush()
    del X

    page = bench.folder / "report.html"
    es.diagnose(means, np.arange(CLASSES) % 2).to_html(page)
    timings = bench.in_turns(
        {
            "PCA.fit": lambda: es.PCA().fit(path),
            "report, no labels": lambda: es.diagnose(path).to_html(page, overwrite=True),
            "LDA.fit": lambda: es.LDA().fit(path, y),
            "report, with labels": lambda: es.diagnose(path, y).to_html(page, overwrite=True),
        }
    )
    seconds = [timing.seconds for timing in timings.values()]
    table(
        f"Reports on {n:,} × {WIDTH} float32 in a .npy file, with {CLASSES} classes",
        ["job", "seconds", "× PCA.fit", "× LDA.fit"],
        [
            [name, f"{it:.2f}", f"{it / seconds[0]:.2f}", f"{it / seconds[2]:.2f}"]
            for name, it in zip(timings, seconds, strict=True)
        ],
    )

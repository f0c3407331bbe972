"""Sums by group against a plain pass."""

from functools import partial

import numpy as np

import eigenstream as es
from benchmarks.data import labelled_rows
from benchmarks.harness import Bench, table


def run(bench: Bench) -> None:
    X, y = labelled_rows(bench.rows(400_000), 64)
    keys = np.random.default_rng(0).integers(100, size=len(X))
    contenders = {
        "a plain pass": partial(es.accumulate, X),
        "100 groups, shuffled": partial(es.accumulate, X, by=keys),
        "100 groups, sorted": partial(es.accumulate, X, by=np.sort(keys)),
        "100 groups of 10 classes, shuffled": partial(es.accumulate, X, y, by=keys),
    }
    times = {name: it.seconds for name, it in bench.in_turns(contenders).items()}
    rows = [(name, f"{it:.3f}", f"{it / times['a plain pass']:.2f}") for name, it in times.items()]
    table("400,000 × 64 of float32, in memory", ["job", "seconds", "× a plain pass"], rows)

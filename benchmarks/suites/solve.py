"""The top 16 eigenpairs of a 4,096 × 4,096 covariance: Lanczos and its check, against `eigh`."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.data import K, error, labelled_rows
from benchmarks.harness import Bench, table
from eigenstream.methods.eigen import leading_eigenpairs
from eigenstream.methods.lanczos import lanczos_eigenpairs, largest_eigenpairs

D = 4096
HEADINGS = ["the variances", "seconds", "without the check", "eigh", "eigh ÷ ours", "error / λ₁"]


def run(bench: Bench) -> None:
    d, rows = max(bench.rows(D), 768), []
    for name, covariance in _covariances(d):
        # `eigh` is slow, so it runs just once.
        once = Bench(bench.folder, repeats=1)
        eigh = once.in_turns({"": partial(_on_a_copy, leading_eigenpairs, covariance)})[""]
        solvers = {"ours": largest_eigenpairs, "unchecked": lanczos_eigenpairs}
        ours, unchecked = bench.in_turns(
            {it: partial(_on_a_copy, solver, covariance) for it, solver in solvers.items()}
        ).values()
        times = [f"{it.seconds:.2f}" for it in (ours, unchecked, eigh)]
        ratio = f"{eigh.seconds / ours.seconds:.1f}"
        rows.append([name, *times, ratio, error(ours.result[0], eigh.result[0])])
    table(f"The top {K} eigenpairs at d = {d:,}, the solve alone", HEADINGS, rows)


def _covariances(d: int) -> Iterator[tuple[str, np.ndarray]]:
    """Yield those of the other suites' rows, of a steeper spectrum, and of the worst case."""
    yield "fall slowly", np.cov(labelled_rows(2 * d, d)[0].T)
    noise = np.cov(np.random.default_rng(0).standard_normal((d, 2 * d)))
    deviations = 1 / np.arange(1, d + 1)
    yield "fall as 1/i²", noise * np.outer(deviations, deviations)
    yield "are equal: white noise", noise


def _on_a_copy(solver, covariance: np.ndarray) -> object:
    return solver(covariance.copy(), K)

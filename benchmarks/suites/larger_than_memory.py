"""32 GiB, fitted and transformed from the command line within --memory 256MB.

Each block of rows is W·diag(s)·H plus a mean, where the columns of W and the rows of H are
orthogonal vectors of ±1 and s is whole numbers. Float32 holds every value exactly, so the variances
are d·s²·n/(n−1) and the scores are ±√d·s·W.
"""

import contextlib
import io
import json
import shutil
from functools import partial

import h5py
import numpy as np
import scipy.linalg
import zarr

from benchmarks.data import GIB_VALUES, K, error
from benchmarks.harness import Bench, in_fresh_process, megabytes, table

D, BLOCK = 512, 4096


def run(bench: Bench) -> None:
    n = BLOCK * bench.rows(32 * GIB_VALUES // D // BLOCK)
    if shutil.disk_usage(bench.folder).free < 1.1 * 4 * n * D:
        raise SystemExit(f"{bench.folder} has no room for {megabytes(4 * n * D)}. Use --folder.")
    sizes = np.maximum(60 - 3 * np.arange(D), 1)
    latent = scipy.linalg.hadamard(BLOCK, np.float64)[:, 1 : D + 1] * sizes
    block = (latent @ scipy.linalg.hadamard(D) + 10_000).astype(np.float32)
    data, scores = bench.folder / "X.h5", bench.folder / "scores.zarr"
    with h5py.File(data, "w") as file:
        rows = file.create_dataset("X", (n, D), np.float32)
        for i in range(n // BLOCK):
            rows[i * BLOCK : (i + 1) * BLOCK] = np.roll(block, i, axis=0)

    flags = ["pca", str(data), "-k", str(K), "--memory", "256MB", "--scores", str(scores), "--json"]
    took = in_fresh_process(partial(_command, flags))

    written, expected = zarr.open_array(scores, mode="r"), np.sqrt(D) * latent[:, :K]
    expected *= np.sign(written[0] * expected[0])
    worst = max(
        np.abs(written[i * BLOCK : (i + 1) * BLOCK] - np.roll(expected, i, axis=0)).max()
        for i in range(n // BLOCK)
    )
    variances = error(took.result["explained_variance"], D * sizes[:K] ** 2 * n / (n - 1))
    row = (f"{n:,} × {D}", f"{took.seconds:.0f}", megabytes(took.peak), variances)
    headings = ["data", "seconds", "whole process", "error / λ₁", "score error / largest"]
    title = f"Fit, transform and write of {4 * n * D / 2**30:g} GiB with --memory 256MB"
    table(title, headings, [(*row, f"{worst / expected.max():.0e}")])


def _command(arguments: list[str]) -> dict:
    from eigenstream.cli.app import app

    with contextlib.redirect_stdout(io.StringIO()) as printed:
        app(arguments, standalone_mode=False)
    return json.loads(printed.getvalue())

"""Fits on Parquet and CSV against pyarrow's bare read plus the products, and their memory."""

import gzip
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import eigenstream as es
from benchmarks.harness import Bench, in_fresh_process, megabytes, table

WIDTH = 128
# The file's name, its rows at full scale, and the rows in each Parquet row group.
FILES = {
    "Parquet, a list column": ("lists.parquet", 1_000_000, 2**16),
    "Parquet, a list column, one row group": ("lists-whole.parquet", 1_000_000, 2**26),
    "Parquet, number columns": ("columns.parquet", 1_000_000, 2**16),
    "Parquet, number columns, one row group": ("columns-whole.parquet", 1_000_000, 2**26),
    "CSV": ("columns.csv", 200_000, None),
    "CSV, gzip": ("columns.csv.gz", 100_000, None),
}


def run(bench: Bench) -> None:
    lines = []
    for title, (name, full, group) in FILES.items():
        rows = np.random.default_rng(0).standard_normal((bench.rows(full), WIDTH), np.float32)
        path, tenth = bench.folder / name, bench.folder / f"tenth-{name}"
        store(rows, path, group)
        store(rows[: len(rows) // 10], tenth, group)
        timings = bench.in_turns(
            {
                "fit": partial(fit, path),
                "read": partial(bare_read, path),
                "products": partial(products, rows),
            }
        )
        ours, read, multiply = (timing.seconds for timing in timings.values())
        peaks = [in_fresh_process(partial(fit, it)).peak for it in (tenth, path)]
        seconds = [f"{it:.2f} s" for it in (ours, read, multiply)]
        ratio = f"{ours / (read + multiply):.2f}×"
        lines.append([title, f"{len(rows):,}", *seconds, ratio, *map(megabytes, peaks)])
        path.unlink()
    headings = ["file", "rows", "fit", "bare read", "products", "fit ÷ both"]
    table(f"PCA of {WIDTH} columns", [*headings, "peak, a tenth of the rows", "peak"], lines)


def store(rows: np.ndarray, path: Path, group: int | None) -> None:
    if "lists" in path.name:
        columns = {"embedding": pa.FixedSizeListArray.from_arrays(rows.ravel(), WIDTH)}
    else:
        columns = {f"c{j}": column for j, column in enumerate(np.ascontiguousarray(rows.T))}
    if group is not None:
        pq.write_table(pa.table(columns), path, row_group_size=group)
        return
    with gzip.open(path, "wb", 1) if path.suffix == ".gz" else path.open("wb") as file:
        pyarrow.csv.write_csv(pa.table(columns), file)


def fit(path: Path) -> None:
    es.PCA(16).fit(path)


def bare_read(path: Path) -> None:
    """Decode the whole file into memory, on all cores."""
    (pq.read_table if path.suffix == ".parquet" else pyarrow.csv.read_csv)(path)


def products(rows: np.ndarray) -> None:
    """Form XᵀX in float64 from rows that are already in memory, on all cores."""
    for at in range(0, len(rows), 4096):
        block = rows[at : at + 4096].astype(np.float64)
        np.dot(block.T, block)

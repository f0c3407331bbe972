"""Peak memory against the budget, and against ten times the rows."""

from functools import partial

import zarr

from benchmarks.data import GIB_VALUES, labelled_rows
from benchmarks.harness import Bench, in_fresh_process, megabytes, table

CASES = [(64, 1, "128MB"), (512, 1, "128MB"), (2048, 1, "192MB"), (512, 1, None), (512, 10, None)]


def run(bench: Bench) -> None:
    rows = []
    for d, times, budget in CASES:
        n = bench.rows(GIB_VALUES // 4 // d)
        path, tiny = _stored(bench, n, d, times), _stored(bench, 40, 8, 1)
        took = in_fresh_process(partial(_job, path, budget), partial(_job, tiny, None))
        sizes = megabytes(took.added), megabytes(took.peak)
        rows.append((f"{n * times:,} × {d:,}", budget or "default", *sizes, f"{took.seconds:.1f}"))
    headings = ["data", "memory=", "peak above a tiny job", "whole process", "seconds"]
    table("LDA fit, transform and write, from Zarr with stored labels", headings, rows)


def _stored(bench: Bench, n: int, d: int, times: int) -> str:
    path = bench.folder / f"{n}x{d}x{times}.zarr"
    if not path.exists():
        X, y = labelled_rows(n, d)
        group, chunks = zarr.create_group(path), (min(2**22 // d, n), d)
        rows, labels = (
            group.create_array("X", data=X, chunks=chunks),
            group.create_array("y", data=y),
        )
        for _ in range(times - 1):
            rows.append(X)
            labels.append(y)
    return str(path)


def _job(path: str, budget: str | None) -> None:
    import eigenstream as es

    with es.options(memory=budget):
        model = es.LDA().fit(path, "y")
        es.write(model.transform(path), f"{path}-scores.zarr", overwrite=True)
